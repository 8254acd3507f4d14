# RUN: %python %s %t
"""A squeeze of a dynamic axis gives a rank that depends on the input."""

import numpy as np

from support.check_model import save_model
from support.compare import differences
from support.graph import Graph
from support.onnx_output import write_onnx
from support.reference import Reference
from support.runner import run_tests
from support.tools import ToolError, compile_model, count_ops, run_model


def rows(batch, *sizes):
    return {"x": np.random.default_rng(batch).random((batch, *sizes), np.float32)}


def check(folder, g, sizes, native, refused=(), exported=None):
    """Each of the last three lists batches."""
    model = g.model()
    source = save_model(model, folder)
    library = compile_model(source, folder / "model.so")
    for batch in native:
        actual = run_model(library, rows(batch, *sizes), folder)
        assert not differences(actual, Reference(model).run(rows(batch, *sizes)))
    for batch in refused:
        try:
            run_model(library, rows(batch, *sizes), folder)
        except ToolError as error:
            assert "rank" in str(error), error
        else:
            raise AssertionError(f"a batch of {batch} was taken")
    batches = exported or (*native, *refused)
    write_onnx(source).check_values(model, {str(n): rows(n, *sizes) for n in batches})
    return source


def test_ranks_that_agree_again(folder):
    g = Graph()
    squeezed = g.op("Squeeze", g.input("x", ["batch", 1, 6]))
    y = g.op("MatMul", g.op("Softmax", squeezed, axis=0), g.weight("w", [6, 4]))
    g.output(g.op("Reshape", y, [-1, 2]), "y", [None, 2])
    check(folder, g, (1, 6), native=(1, 2, 5))


def test_a_model_that_was_traced_with_one_row(folder):
    g = Graph()
    squeezed = g.op("Squeeze", g.input("x", ["batch", 5, 6]))
    g.output(g.op("Gemm", squeezed, g.weight("w", [6, 4])), "y", [5, 4])
    check(folder, g, (5, 6), native=(1,))


def test_scores_of_a_reranker(folder):
    g = Graph()
    scores = g.op("MatMul", g.input("x", ["batch", 6]), g.weight("w", [6, 1]))
    g.output(g.op("Sigmoid", g.op("Squeeze", scores)), "y", ["batch"])
    source = check(folder, g, (6,), native=(2, 5), refused=(1,))
    assert "verify:" in write_onnx(source, "--verify").summary
    assert "rank: sizes of 1" in write_onnx(source, "--opset=21").summary


def test_an_output_that_is_declared_without_the_batch(folder):
    g = Graph()
    g.output(g.op("Tanh", g.op("Squeeze", g.input("x", ["batch", 6]))), "y", [6])
    check(folder, g, (6,), native=(3,), refused=(1,))


def test_ranks_that_never_agree_are_assumed(folder):
    g = Graph()
    y = g.op("Squeeze", g.input("x", ["batch", 1, 6]))
    for layer in range(8):
        y = g.op("Tanh", g.op("MatMul", y, g.weight(f"w{layer}", [6, 6])))
    g.output(y, "y", ["batch", 6])
    source = check(folder, g, (1, 6), native=(2,), refused=(1,), exported=(2,))
    assert count_ops(compile_model(source, folder / "out.mlir"))["linear"] == 8


def test_a_value_that_is_read_twice(folder):
    g = Graph()
    x = g.op("Squeeze", g.input("x", ["batch", 1, 6]))
    y = g.op("Mul", g.op("Sigmoid", x), g.op("Tanh", x))
    g.output(g.op("Reshape", y, [-1, 3]), "y", [None, 3])
    check(folder, g, (1, 6), native=(1, 2))


def test_two_squeezes_of_one_batch(folder):
    g = Graph()
    x = g.input("x", ["batch", 1, 6])
    y = g.op(
        "Sub", *(g.op("Relu", g.op("Squeeze", g.op(f, x))) for f in ("Exp", "Tanh"))
    )
    g.output(g.op("Reshape", y, [-1, 3]), "y", [None, 3])
    check(folder, g, (1, 6), native=(1, 2))


run_tests(globals())
