"""Models that reach every kernel, with sizes that leave remainders, for any CPU."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import replace
from pathlib import Path
from typing import Protocol

import numpy as np
import onnx

from support import layers
from support.check_model import MODEL_TOLERANCE, save_model
from support.compare import assert_same
from support.decoder import Decoder
from support.graph import Graph
from support.reference import Reference
from support.tensors import Tensors

Run = Callable[[Tensors], Tensors]


class Loader(Protocol):
    """Compiles a model with some flags, and loads it."""

    def __call__(self, source: Path, *flags: str) -> AbstractContextManager[Run]: ...


def _check(
    load: Loader, model: onnx.ModelProto, folder: Path, data_sets: list[Tensors]
) -> None:
    reference = Reference(model)
    with load(save_model(model, folder)) as run:
        for inputs in data_sets:
            assert_same(run(inputs), reference.run(inputs), MODEL_TOLERANCE)


def check_decoders(load: Loader, folder: Path) -> None:
    odd = Decoder(width=38, head_size=10, mlp_width=53, layer_count=1)
    for decoder in (odd, replace(odd, head_size=64, bf16_weights=True, mask_fill=None)):
        data_sets = [
            decoder.inputs(length=19, past=3, left_padding=(0, 5)),
            decoder.inputs(length=150),
            decoder.inputs(length=1, past=21),
            decoder.inputs(length=1, past=300, left_padding=(0, 7, 200)),
        ]
        _check(load, decoder.model(), folder, data_sets)


def check_long_attention(load: Loader, folder: Path) -> None:
    """So many queries that panels of them share keys, each from a key of its own."""
    heads, size, window = 6, 10, 130
    shape: list[int | str] = [1, heads, "length", size]
    g = Graph()
    a, b, c = (g.input(name, shape) for name in "abc")
    places = g.op("Range", 0, g.op("Squeeze", g.size(a, 2), [0]), 1)
    distance = g.op("Sub", g.op("Unsqueeze", places, [1]), places)
    causal = g.op("GreaterOrEqual", distance, 0)
    near = g.op("And", causal, g.op("Less", distance, window))
    # The operands take turns, as attentions that share their scores do not fuse.
    for name, sees, (q, k, v) in (
        ("all", None, (a, b, c)),
        ("causal", causal, (b, c, a)),
        ("near", near, (c, a, b)),
    ):
        mask = sees and g.op("Where", sees, 0.0, -np.inf)
        keys = g.op("Transpose", k, perm=[0, 1, 3, 2])
        g.output(layers.eager_attention(g, q, keys, v, mask, size), name, shape)
    random = np.random.default_rng(0)
    data_sets: list[Tensors] = [
        {x: random.standard_normal((1, heads, length, size), np.float32) for x in "abc"}
        for length in (101, 139, 341)
    ]
    _check(load, g.model(), folder, data_sets)


def check_products(load: Loader, folder: Path) -> None:
    """Packed weights, computed ones that lie both ways, and kernels on rows."""
    depth, columns = 801, 70
    g = Graph()
    x, w = g.input("x", ["rows", depth]), g.input("w", [depth, columns])
    y = layers.gelu_erf(g, layers.linear(g, "linear", x, depth, columns))
    g.output(layers.layer_norm(g, "norm", y, columns), "normal", ["rows", columns])
    half = g.constant(np.linspace(-0.1, 0.1, depth * columns, dtype=np.float16))
    half = g.op("Reshape", g.cast(half, np.float32), [depth, columns])
    g.output(g.op("MatMul", x, half), "halved", ["rows", columns])
    y = g.op("MatMul", x, w)
    g.output(g.op("Softmax", y, axis=-1), "shares", ["rows", columns])
    g.output(g.op("Gemm", x, y, transA=1), "left", [depth, columns])
    g.output(g.op("Gemm", y, w, transB=1), "right", ["rows", depth])
    best = g.op_with_results(2, "TopK", x, [3])[1]
    g.output(best, "best", ["rows", 3], np.int64)
    random = np.random.default_rng(0)
    weight = random.standard_normal((depth, columns), np.float32) / depth
    data_sets: list[Tensors] = [
        {"x": random.standard_normal((rows, depth), np.float32), "w": weight}
        for rows in (1, 2, 3, 5, 7, 12, 13, 50, 270)
    ]
    _check(load, g.model(), folder, data_sets)


def check_convolutions(load: Loader, folder: Path) -> None:
    """Each kernel for them, a transposing copy, and sines."""
    channels, random = 34, np.random.default_rng(0)
    g = Graph()
    shape: list[int | str] = [1, channels, "height", "width"]
    x, pixels = g.input("x", shape), g.input("pixels", shape, np.uint8)
    for name, outputs, group, step in (
        ("winograd", 19, 1, 1),
        ("packed", 7, 1, 2),
        ("direct", channels, channels, 1),
    ):
        weight = g.weight(name, [outputs, channels // group, 3, 3], 0.1)
        y = g.op("Conv", x, weight, group=group, strides=[step, step])
        y = g.op("Transpose", g.op("Sin", y), perm=[0, 2, 3, 1])
        g.output(y, name + "_y", [1, name + "_height", name + "_width", outputs])
    for step in 1, 2, 3:
        stored = random.integers(0, 256, (7, channels, 3, 3), np.uint8)
        y = g.op("ConvInteger", pixels, stored, np.uint8(99), strides=[step, step])
        g.output(y, f"sums{step}", [1, 7, f"height{step}", f"width{step}"], np.int32)
    data_sets: list[Tensors] = [
        {
            "x": random.standard_normal((1, channels, *size), np.float32),
            "pixels": random.integers(0, 256, (1, channels, *size), np.uint8),
        }
        for size in ((3, 3), (9, 11), (6, 151), (30, 8))
    ]
    _check(load, g.model(), folder, data_sets)
