# RUN: %python %s %t
"""The import is the same for training, so an imported model trains like its source."""

import numpy as np

from support.check_model import save_model
from support.compare import assert_same
from support.graph import Graph
from support.runner import run_tests
from support.tools import compile_model
from support.training import KEEP_GRADIENTS, train

X = np.arange(20, dtype=np.float32)


def model():
    g = Graph()
    x = g.input("x", [20])
    first = g.constant(np.ones(20, np.float32), "first")
    second = g.op("Identity", first)
    small = g.op("ReduceSum", g.constant(np.float32([1, 2]), "small"))
    y = g.op("Add", g.op("Mul", x, first), g.op("Mul", g.op("Mul", x, x), second))
    g.output(g.op("ReduceSum", g.op("Mul", y, small), keepdims=0), "loss", [])
    return g.model(), second


def test_by_way_of_mlir(folder):
    onnx_model, second = model()
    source = save_model(onnx_model, folder)
    imported = compile_model(source, folder / "imported.mlir", "--O0")
    assert 'parameter "small"' in imported.read_text()
    expected = {
        "first": 3 * X,
        second: 3 * X * X,
        "small": np.full(2, (X + X * X).sum()),
    }
    for start in (source, imported):
        step = compile_model(start, folder / "step.so", "--train", *KEEP_GRADIENTS)
        assert_same(train(step, [{"x": X}], folder).part("velocity"), expected)


def test_optional_inputs_train_unless_asked_to_stay(folder):
    g = Graph()
    y = g.op("Mul", g.input("x", [20]), g.constant(np.ones(20, np.float32), "first"))
    large = g.input(g.constant(np.full(20, 2, np.float32), "large"), ["n"])
    small = g.input(g.constant(np.float32([3]), "gain.weight"), [1])
    y = g.op("Mul", g.op("Mul", y, large), small)
    g.output(g.op("ReduceSum", y, keepdims=0), "loss", [])
    source = save_model(g.model(), folder)
    expected = {"first": 6 * X, "large": 3 * X, "gain.weight": 2 * X.sum(keepdims=True)}
    for start in (source, compile_model(source, folder / "imported.mlir", "--O0")):
        step = compile_model(start, folder / "step.so", "--train", *KEEP_GRADIENTS)
        assert_same(train(step, [{"x": X}], folder).part("velocity"), expected)

    flags = "--train", "--defaults=inputs", *KEEP_GRADIENTS
    step = compile_model(source, folder / "step.so", *flags)
    assert_same(train(step, [{"x": X}], folder).part("velocity"), {"first": 6 * X})


def test_without_training_the_names_go(folder):
    source = save_model(model()[0], folder)
    text = compile_model(source, folder / "out.mlir").read_text()
    assert "parameter" not in text
    assert text.count("weft.weight ") == 1


run_tests(globals())
