"""Every way to run a task: an engine, with its graph, flags or type."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path

from benchmark.engines import ort_graphs
from benchmark.engines.iree_engine import Iree
from benchmark.engines.llama_engine import find_gguf, start_llama
from benchmark.engines.openvino_engine import OpenVino
from benchmark.engines.ort_engine import OnnxRuntime
from benchmark.engines.task import Runner, Task
from benchmark.engines.weft_engine import (
    FIXED_CACHE,
    WIDE_STORAGE,
    CrowdedWeft,
    Weft,
    compiled,
)
from benchmark.models.calibration import calibration_folder


@dataclass(frozen=True)
class Entrant:
    label: str
    start: Callable[[Task], Runner]
    # The model's file, for those whose size is of interest.
    file: Callable[[Task], Path] | None = None
    # Whether it rounds below f32, so that its values can only be roughly right.
    rounds: bool = False


@cache
def ort_session(model: Path, threads: int) -> OnnxRuntime:
    return OnnxRuntime(model, {}, threads)


def _onnx_runtime(
    label: str, graph: Callable[[Task], Path], rounds: bool = False
) -> Entrant:
    def start(task: Task) -> Runner:
        return ort_session(graph(task), task.setting.threads).with_inputs(task.inputs)

    return Entrant(f"ONNX Runtime, {label}", start, graph, rounds)


def _written_by_weft(suffix: str, *flags: str) -> Callable[[Task], Path]:
    return lambda task: compiled(task.source, suffix, flags, task.setting)


def _weft(label: str, *flags: str, rounds: bool = False) -> Entrant:
    return Entrant(label, partial(Weft, flags), _written_by_weft(".so", *flags), rounds)


def _ort_quantised(label: str, quantiser: str) -> Entrant:
    def graph(task: Task) -> Path:
        return ort_graphs.quantized(quantiser, task.workload.model, task.source)

    return _onnx_runtime(label, graph, rounds=True)


def _llama(kind: str) -> Entrant:
    # Its flash attention rounds to 16 bits, even with f32 weights.
    start, rounds = partial(start_llama, kind), True
    return Entrant(f"llama.cpp, {kind}", start, partial(find_gguf, kind), rounds)


def _calibrated() -> Entrant:
    def list_flags(task: Task) -> tuple[str, ...]:
        return "--quantize=int4", f"--calibrate={calibration_folder(task.source)}"

    return Entrant(
        "Weft, int4, calibrated",
        lambda task: Weft(list_flags(task), task),
        lambda task: compiled(task.source, ".so", list_flags(task), task.setting),
        rounds=True,
    )


SCHEMES = ("int8", "int4", "fp8", "ternary")
BASELINE = "ort"
ENTRANTS = {
    "weft": _weft("Weft"),
    "weft-wide": _weft("Weft, stored as f32", WIDE_STORAGE),
    "weft-cache": _weft("Weft, `--kv-cache`", FIXED_CACHE),
    "weft-wide-cache": _weft(
        "Weft, stored as f32, `--kv-cache`", WIDE_STORAGE, FIXED_CACHE
    ),
    "weft-bf16": _weft("Weft, bf16", "--autocast=bf16", rounds=True),
    "weft-int4-calibrated": _calibrated(),
    "weft-crowded": Entrant("Weft", partial(CrowdedWeft, False)),
    "weft-crowded-alone": Entrant("Weft, one thread", partial(CrowdedWeft, True)),
    BASELINE: _onnx_runtime("plain export", lambda task: task.source),
    "ort-fused": _onnx_runtime(
        "its optimiser's graph",
        lambda task: ort_graphs.fused(task.workload.model, task.source),
    ),
    "ort-weft": _onnx_runtime(
        "Weft's graph", _written_by_weft(".onnx", "--onnx-target=ort")
    ),
    "ort-dynamic-int8": _ort_quantised("dynamic int8", "dynamic-int8"),
    "ort-fused-int8": _onnx_runtime(
        "its optimiser's graph in dynamic int8",
        lambda task: ort_graphs.fused_and_quantized(task.workload.model, task.source),
        rounds=True,
    ),
    "ort-blocks-8": _ort_quantised("MatMulNBits, 8 bits", "blocks-8"),
    "ort-blocks-4": _ort_quantised("MatMulNBits, 4 bits", "blocks-4"),
    "openvino": Entrant("OpenVINO", OpenVino),
    "openvino-int8": Entrant(
        "OpenVINO, int8", partial(OpenVino, in_int8=True), rounds=True
    ),
    "iree": Entrant("IREE", Iree),
    **{
        f"llama-{x.lower()}": _llama(x)
        for x in ("F32", "BF16", "Q8_0", "Q4_0", "IQ4_NL")
    },
}
for _scheme in SCHEMES:
    _flag = f"--quantize={_scheme}"
    ENTRANTS[f"weft-{_scheme}"] = _weft(f"Weft, {_scheme}", _flag, rounds=True)
    ENTRANTS[f"weft-{_scheme}-cache"] = _weft(
        f"Weft, {_scheme}, `--kv-cache`", _flag, FIXED_CACHE, rounds=True
    )
    ENTRANTS[f"ort-weft-{_scheme}"] = _onnx_runtime(
        f"Weft's {_scheme}",
        _written_by_weft(".onnx", "--onnx-target=ort", _flag),
        rounds=True,
    )

ENGINES = ("weft", "ort", "openvino", "iree", "llama")


def engine_of(entrant: str) -> str:
    return entrant.partition("-")[0]
