# RUN: %python %s %t
"""Primitives at sizes that take several blocks or launches, against ONNX Runtime."""

import numpy as np
import onnx

from support.check_model import save_model
from support.compare import assert_same
from support.graph import Graph
from support.library import Library, RunError
from support.reference import Reference
from support.runner import run_tests
from support.tools import compile_model

random = np.random.default_rng(0)


def check(g, folder, data_sets, tolerance=None):
    path = folder / f"{len(list(folder.glob('*.so')))}.so"
    with Library(compile_model(save_model(g.model(), folder), path)) as library:
        for inputs in data_sets:
            assert_same(
                library.run(inputs), Reference(g.model()).run(inputs), tolerance
            )


def test_sums_and_scans(folder):
    for dtype in (np.float32, np.float64, np.int64):
        g = Graph(dtype=dtype)
        x = g.input("x", ["a", "b", "c"])
        for axes in ([2], [1], [0, 2]):
            shape = [1 if axis in axes else label for axis, label in enumerate("abc")]
            for op in ("ReduceSum", "ReduceMax"):
                g.output(g.op(op, x, axes), f"{op}{axes}", shape)
        g.output(g.op("CumSum", x, 2), "scan", ["a", "b", "c"])
        shapes = ((2, 3, 5000), (1, 700, 5), (1, 1, 1))
        check(
            g,
            folder,
            [{"x": random.integers(-9, 9, s).astype(dtype)} for s in shapes],
            0,
        )


def test_ranking_with_ties(folder):
    for dtype in (np.float32, np.int32):
        g = Graph(dtype=dtype)
        x = g.input("x", [2, "n"])
        for name, count, largest in (("few", [40], 1), ("all", g.size(x, 1), 0)):
            places = g.op_with_results(2, "TopK", x, count, largest=largest)[1]
            g.output(places, name, [2, name], np.int64)
        g.output(g.op("ArgMax", x, axis=1), "best", [2, 1], np.int64)
        rows = (random.integers(-99, 99, (2, n)).astype(dtype) for n in (40, 1500))
        check(g, folder, [{"x": each} for each in rows])


def test_scatters_that_collide(folder):
    for dtype in (np.float32, np.int8, np.int64):
        g = Graph(dtype=dtype)
        x, updates = g.input("x", [5, 7]), g.input("updates", [300, 7])
        indices = g.input("indices", [300, 7], np.int64)
        for reduction in ("none", "add", "max"):
            y = g.op("ScatterElements", x, indices, updates, reduction=reduction)
            g.output(y, reduction, [5, 7])
        inputs = {
            "x": random.integers(-2, 3, (5, 7)).astype(dtype),
            "updates": random.integers(-2, 3, (300, 7)).astype(dtype),
            "indices": random.integers(-5, 5, (300, 7)),
        }
        check(g, folder, [inputs], 0)


def test_functions_of_large_arguments(folder):
    g = Graph()
    x = g.input("x", ["n"])
    for op in ("Sin", "Cos", "Log", "Atan", "Tanh", "Erf", "Sqrt"):
        g.output(g.op(op, x), op, ["n"])
    g.output(g.op("Pow", x, 0.3), "Pow", ["n"])
    g.output(g.op("Mod", x, 0.7, fmod=1), "Mod", ["n"])
    check(g, folder, [{"x": np.geomspace(1e-6, 1e9, 300, dtype=np.float32)}])


def test_powers_in_f64(folder):
    g = Graph(dtype=np.float64)
    x = g.input("x", ["n"])
    g.output(g.op("Exp", x), "exp", ["n"])
    g.output(g.op("Pow", g.constant(np.array(2.0)), x), "pow", ["n"])
    check(g, folder, [{"x": np.array([0, 3, -0.7, 50, -1e40, -1e300, np.nan])}])


def test_a_size_that_depends_on_data(folder):
    g = Graph()
    x = g.input("x", ["n"])
    found = g.op("GatherND", x, g.op("Transpose", g.op("NonZero", g.op("Relu", x))))
    g.output(g.op("Exp", found), "y", ["found"])
    check(
        g,
        folder,
        [{"x": random.normal(size=n).astype(np.float32)} for n in (9, 900, 0)],
    )


def test_an_index_out_of_range(folder):
    g = Graph()
    x, i = g.input("x", [4]), g.input("i", ["n"], np.int64)
    g.output(g.op("Gather", x, i), "y", ["n"])
    values = np.arange(4, dtype=np.float32)
    with Library(
        compile_model(save_model(g.model(), folder), folder / "m.so")
    ) as model:
        try:
            model.run({"x": values, "i": np.array([0] * 500 + [10**12])})
        except RunError as error:
            assert "'i', the index 1000000000000 is out of range" in str(error), error
        else:
            raise AssertionError("the run did not fail")
        assert model.run({"x": values, "i": np.array([-1, 2])})["y"].tolist() == [3, 2]


def test_a_loops_value_is_not_called_an_input(folder):
    model = onnx.parser.parse_model("""<ir_version: 10, opset_import: ["" : 20]>
        g (float[4] x, int64 n) => (float[4] y) {
          y = Loop(n, "", x) <body = b (int64 i, bool go, float[4] a)
              => (bool on, float[4] next) {
            on = Identity(go)
            picked = Gather(a, i)
            next = Add(a, picked)
          }>
        }""")
    with Library(compile_model(save_model(model, folder), folder / "m.so")) as library:
        try:
            library.run({"x": np.ones(4, np.float32), "n": np.array(5)})
        except RunError as error:
            assert "index 4 is out" in str(error) and "input" not in str(error), error
        else:
            raise AssertionError("the run did not fail")


run_tests(globals())
