# RUN: %python %s %t
"""Products of few rows and of many, with weights of every kind."""

from contextlib import contextmanager

import numpy as np

from support.check_model import save_model
from support.compare import assert_same
from support.graph import Graph
from support.kernel_suite import check_products
from support.library import Library
from support.quantization import SCHEMES
from support.quantized_layers import Layers
from support.runner import run_tests
from support.tools import compile_model

random = np.random.default_rng(0)


@contextmanager
def load(source, *flags):
    # The loader would take a second library of the same name for the first.
    name = f"{len(list(source.parent.glob('*.so')))}.so"
    with Library(compile_model(source, source.with_name(name), *flags)) as library:
        yield library.run


def test_floats(folder):
    check_products(load, folder)


def test_quantised(folder):
    for scheme in SCHEMES:
        layers = Layers(folder, scheme)
        with load(layers.source, *layers.flags) as run:
            for rows in (0, 1, 7, 32, 33):
                layers.check(run, layers.inputs(rows), scheme, is_narrow=False)


def test_a_projection_stays_wide_among_narrow_ones(folder):
    graph = Graph()
    x = graph.input("x", [2, 64])
    for factor, scope in enumerate(["narrow", "wide", "wide"], 1):
        with graph.scope(scope):
            stored = graph.constant(np.eye(64, dtype=np.int8) * np.int8(factor))
            scales = graph.constant(np.ones(64, np.float32))
            weight = graph.op("DequantizeLinear", stored, scales, axis=1)
            heads = graph.op("Reshape", graph.op("MatMul", x, weight), [2, 2, 32])
            graph.output(heads, f"y{factor}", [2, 2, 32])
    source = save_model(graph.model(), folder)
    with load(source, "--autocast=bf16", "--keep-wide=wide") as run:
        outputs = run({"x": np.full((2, 64), 1 + 2**-10, np.float32)})
    firsts = [float(y.flat[0]) for y in outputs.values()]
    assert firsts == [1, 2 + 2**-9, 3 + 3 * 2**-10], firsts


def test_rounded_activations(folder):
    layers = Layers(folder, "int8", "--quantize-activations=narrow", shapes=[(96, 64)])
    with load(layers.source, *layers.flags) as run:
        layers.check_all(run, "narrow")


def linear(weight):
    g = Graph(dtype=weight.dtype)
    y = g.op("MatMul", g.input("x", ["rows", len(weight)]), g.constant(weight))
    g.output(y, "y", ["rows", weight.shape[1]])
    return g.model()


def test_f16_is_summed_in_f32(folder):
    # A sum in f16 would stop at 2048.
    with load(save_model(linear(np.ones((4096, 3), np.float16)), folder)) as run:
        for rows in (1, 40):
            assert (run({"x": np.ones((rows, 4096), np.float16)})["y"] == 4096).all()


def test_tf32_only_by_its_flag(folder):
    factor = np.float32(1 + 2**-13)
    source = save_model(linear(factor * np.eye(256, dtype=np.float32)), folder)
    for flags, expected in (([], factor), (["--tf32"], 1)):
        with load(source, *flags) as run:
            assert (run({"x": np.ones((256, 256), np.float32)})["y"] == expected).all()


def test_batches_of_every_layout_and_type(folder):
    for dtype in (np.float16, np.float64, np.int32):
        g = Graph(dtype=dtype)
        a, b = g.input("a", [3, "rows", 21]), g.input("b", [3, 21, 35])
        g.output(g.op("MatMul", a, b), "plain", [3, "rows", 35])
        turned = g.op("Transpose", a, perm=[0, 2, 1])
        g.output(g.op("MatMul", turned, a), "turned", [3, 21, 21])
        g.output(
            g.op("MatMul", a, g.op("Slice", b, [1], [2], [0])),
            "shared",
            [3, "rows", 35],
        )
        with load(save_model(g.model(), folder)) as run:
            for rows in (0, 1, 70):
                x, y = (random.integers(-3, 4, s) for s in ((3, rows, 21), (3, 21, 35)))
                sums = {
                    "plain": x @ y,
                    "turned": x.swapaxes(1, 2) @ x,
                    "shared": x @ y[1],
                }
                expected = {name: value.astype(dtype) for name, value in sums.items()}
                assert_same(
                    run({"a": x.astype(dtype), "b": y.astype(dtype)}), expected, 0
                )


run_tests(globals())
