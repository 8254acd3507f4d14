# RUN: %python %s %t
"""A squeeze of a dynamic axis gives a rank that depends on the input."""

import numpy as np
import onnx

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
    model = g.model() if isinstance(g, Graph) else g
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
    # From MLIR, no node comes out as it went in.
    stored = compile_model(source, folder / "stored.mlir")
    write_onnx(stored).check_values(model, {str(n): rows(n, *sizes) for n in native})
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
    source = check(folder, g, (6,), native=(1, 2, 5))
    output = write_onnx(source, "--verify", "--opset=21")
    assert "verify:" in output.summary and "rank:" not in output.summary
    output.check_values(g.model(), {str(n): rows(n, 6) for n in (1, 3)})


def test_every_axis_of_an_output_may_be_one(folder):
    g = Graph()
    wave = g.op("Tanh", g.input("x", ["batch", 1, "samples"]))
    g.output(g.op("Squeeze", wave), "y", ["batch", "samples"])
    g.output(g.op("Squeeze", wave, [1]), "whole", ["batch", "samples"])
    for samples in (1, 4):
        check(folder, g, (1, samples), native=(1, 2))


def test_one_axis_of_an_output_is_squeezed(folder):
    model = onnx.parser.parse_model("""
        <ir_version: 8, opset_import: ["" : 17]>
        main (float[batch, 1, length] x) => (float[batch, 1, length] y)
          <int64[1] first = {0}, int64[1] one = {1}> {
          rows = Shape <end = 1> (x)
          isSingle = Equal (rows, one)
          squeezed = If (isSingle) <
            then_branch = drop () => (float[1, ?] row) { row = Squeeze (x, first) },
            else_branch = keep () => (float[?, 1, ?] all) { all = Identity (x) }>
          y = Softmax <axis = 1> (squeezed)
        }""")
    for length in (1, 4):
        check(folder, model, (1, length), native=(1, 2))


def test_scores_of_tokens(folder):
    g = Graph()
    x = g.input("x", ["batch", "length", 6])
    scores = g.op("Squeeze", g.op("MatMul", x, g.weight("w", [6, 1])))
    g.output(g.op("Sigmoid", g.op("Mul", scores, 2.0)), "y", ["batch", "length"])
    g.output(scores, "scores", ["batch", "length"])
    for length in (1, 3):
        check(folder, g, (length, 6), native=(1, 2))


def test_a_vector_puts_an_axis_back(folder):
    g = Graph()
    scores = g.op("Squeeze", g.input("x", ["batch", 1]))
    g.output(g.op("Mul", scores, np.array([2], np.float32)), "y", ["batch"])
    check(folder, g, (1,), native=(1, 2))


def test_a_normalised_embedding(folder):
    g = Graph(opset=17)
    x = g.op("Squeeze", g.input("x", ["batch", 1, 6]))
    length = g.op("Expand", g.op("ReduceL2", x, axes=[-1]), g.op("Shape", x))
    g.output(g.op("Div", x, length), "y", ["batch", 6])
    check(folder, g, (1, 6), native=(1, 2))


def test_a_vector_is_one_row_of_a_gemm(folder):
    g = Graph()
    x = g.op("Squeeze", g.input("x", ["batch", 1, 6]))
    y = g.op("Gemm", x, g.weight("w", [4, 6]), g.weight("b", [4]), transB=1)
    g.output(y, "y", ["batch", 4])
    check(folder, g, (1, 6), native=(1, 2))


def test_a_second_squeeze_asks_for_the_shape_of_the_first(folder):
    model = onnx.parser.parse_model("""
        <ir_version: 8, opset_import: ["" : 17]>
        main (float[batch, 3, 1] x) => (float[batch, 3] y)
          <int64[1] first = {0}, int64[1] one = {1}> {
          rows = Shape <end = 1> (x)
          isSingle = Equal (rows, one)
          squeezed = If (isSingle) <
            then_branch = drop () => (float[3, 1] row) { row = Squeeze (x, first) },
            else_branch = keep () => (float[?, 3, 1] all) { all = Identity (x) }>
          width = Shape <start = -1> (squeezed)
          isThin = Equal (width, one)
          y = If (isThin) <
            then_branch = drop () => (float[] thin) {
              last = Constant <value = int64[1] {-1}> ()
              thin = Squeeze (squeezed, last)
            },
            else_branch = keep () => (float[] wide) { wide = Identity (squeezed) }>
        }""")
    check(folder, model, (3, 1), native=(1, 2))


def test_the_batch_is_put_back_if_the_rank_lacks_it(folder):
    model = onnx.parser.parse_model("""
        <ir_version: 8, opset_import: ["" : 17]>
        main (float[batch, 4, 1] x) => (float[batch, 4] y)
          <int64[1] first = {0}, int64 one = {1}> {
          squeezed = Squeeze (x)
          sizes = Shape (squeezed)
          rank = Size (sizes)
          isVector = Equal (rank, one)
          matrix = If (isVector) <
            then_branch = add () => (float[] row) { row = Unsqueeze (squeezed, first) },
            else_branch = keep () => (float[] all) { all = Identity (squeezed) }>
          y = Softmax <axis = 0> (matrix)
        }""")
    check(folder, model, (4, 1), native=(1, 2))


def test_sizes_of_two_squeezes(folder):
    g = Graph()
    x = g.input("x", ["batch", "length", 4])
    sizes = [
        g.size(g.op("Squeeze", g.op("ReduceMax", x, [axis])), 0) for axis in (0, 1)
    ]
    g.output(g.op("Add", *sizes), "y", [1], np.int64)
    for length in (1, 3):
        check(folder, g, (length, 4), native=(1, 2))


def test_an_output_that_is_declared_without_the_batch(folder):
    g = Graph(opset=11)
    g.output(g.op("Tanh", g.op("Squeeze", g.input("x", ["batch", 6]))), "y", [6])
    check(folder, g, (6,), native=(1, 3))


def add_layers(g, count):
    y = g.op("Squeeze", g.input("x", ["batch", 1, 6]))
    for layer in range(count):
        y = g.op("Tanh", g.op("MatMul", y, g.weight(f"w{layer}", [6, 6])))
    g.output(y, "y", ["batch", 6])
    return g


def test_a_head_after_a_squeeze(folder):
    check(folder, add_layers(Graph(), 8), (1, 6), native=(1, 2))


def test_ranks_that_never_agree_are_assumed(folder):
    g = add_layers(Graph(), 33)
    source = check(folder, g, (1, 6), native=(2,), refused=(1,), exported=(2,))
    assert count_ops(compile_model(source, folder / "out.mlir"))["linear"] == 33


def test_an_output_whose_rank_changes_by_two(folder):
    g = Graph()
    x = g.op("Squeeze", g.input("x", ["batch", 6]))
    picks = g.cast(g.op("Less", x, 0.5), np.int64)
    g.output(g.op("Gather", x, picks), "y", ["batch", 6, 6])
    source = check(folder, g, (6,), native=(2,), refused=(1,))
    assert "rank: sizes of 1" in write_onnx(source, "--opset=21").summary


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
