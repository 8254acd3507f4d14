"""The graphs that ONNX Runtime's own tools make of a model, kept in the cache."""

from collections.abc import Callable
from functools import partial
from pathlib import Path

import onnxruntime

from benchmark.engines import ort_tools
from benchmark.models.sources import cached
from benchmark.models.workloads import find_architecture

_blocks = partial(ort_tools.quantize_blocks, accuracy_level=4)
QUANTISERS: dict[str, Callable[[Path, Path], None]] = {
    "dynamic-int8": ort_tools.quantize_dynamic,
    "blocks-8": partial(_blocks, bits=8),
    # It quantises an embedding only to 4 bits.
    "blocks-4": partial(_blocks, bits=4, embedding=True),
}


def _cached(model: str, variant: str, make: Callable[[Path], None]) -> Path:
    return cached(f"onnxruntime-{onnxruntime.__version__}/{model}-{variant}.onnx", make)


def fused(model: str, source: Path) -> Path:
    shape = find_architecture(model)
    fuse = partial(
        ort_tools.fuse,
        source,
        kind=shape.ort_kind,
        heads=shape.heads,
        width=shape.width,
    )
    return _cached(model, "fused", fuse)


def fused_and_quantized(model: str, source: Path) -> Path:
    def make(output: Path) -> None:
        ort_tools.quantize_dynamic(fused(model, source), output)

    return _cached(model, "fused-int8", make)


def quantized(quantiser: str, model: str, source: Path) -> Path:
    def make(output: Path) -> None:
        ort_tools.fold_constants(source, output)
        QUANTISERS[quantiser](output, output)

    return _cached(model, quantiser, make)
