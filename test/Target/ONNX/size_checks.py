# RUN: %python %s %t
"""ONNX output fails, and gives no other result, where an assumption does not hold."""

import numpy as np
import onnx
import onnxruntime

from support.check_model import save_model
from support.graph import Graph
from support.onnx_output import write_onnx
from support.runner import run_tests


def write_own_nodes(model, folder):
    """With an opset, a model that gains nothing does not come out whole."""
    return write_onnx(save_model(model, folder), "--opset=21")


def test_assumption_that_onnx_would_not_check(folder):
    # In a model with products, Weft lets only the smaller operand's batch be 1.
    model = onnx.parser.parse_model("""
        <ir_version: 10, opset_import: ["" : 21]>
        sum (float[b, s, 4] x, float[n, 1, 4] y) => (float[?, s, 4] z)
          <float[4, 4] same = {1, 0, 0, 0, 0, 1, 0, 0, 0, 0, 1, 0, 0, 0, 0, 1}> {
          total = Add (x, y)
          z = MatMul (total, same)
        }""")
    output = write_own_nodes(model, folder).path
    session = onnxruntime.InferenceSession(output)
    one = np.arange(8, dtype=np.float32).reshape(1, 2, 4)
    three = np.arange(24, dtype=np.float32).reshape(3, 2, 4)

    (total,) = session.run(None, {"x": three, "y": one[:, :1]})
    assert np.array_equal(total, three + one[:, :1])
    try:
        session.run(None, {"x": one, "y": three[:, :1]})
    except onnxruntime.capi.onnxruntime_pybind11_state.Fail as error:
        assert "input_sizes_must_agree" in str(error)
    else:
        raise AssertionError("the run should have failed")


def strided_image():
    """The dynamo exporter computes a convolution's sizes anew for a reshape."""
    g = Graph(opset=18)
    x = g.input("x", ["batch", 2, "height", "width"])
    patches = g.op("Conv", x, g.weight("w", [4, 2, 3, 3]), strides=[2, 2], pads=[1] * 4)
    sides = [
        g.op("Add", g.op("Div", g.op("Sub", g.size(x, axis), [1]), [2]), [1])
        for axis in (2, 3)
    ]
    shape = g.op("Concat", g.size(x, 0), [4], g.op("Mul", *sides), axis=0)
    g.output(g.op("Reshape", patches, shape, allowzero=1), "y", ["batch", 4, None])
    return g.model()


def padded_to_pairs():
    """TorchScript rounds a size up in floats."""
    g = Graph(opset=17)
    x = g.input("x", ["batch", "length", 4])
    half = g.op("Ceil", g.op("Div", g.cast(g.size(x, 1), np.float32), 2.0))
    shape = g.op("Concat", g.size(x, 0), g.cast(half, np.int64), [8], axis=0)
    y = g.op("MatMul", g.op("Reshape", x, shape), g.weight("w", [8, 3]))
    g.output(y, "y", ["batch", None, 3])
    return g.model()


def ones(*shape):
    return {"x": np.ones(shape, np.float32)}


def test_a_strided_size_needs_no_check_and_no_sign(folder):
    model = strided_image()
    output = write_own_nodes(model, folder)
    assert not [x for x in output.model.graph.node if "must_agree" in x.name]
    assert output.op_counts()["Div"] == 2, output.op_counts()
    output.check_values(model, {"odd": ones(2, 2, 5, 1), "even": ones(1, 2, 4, 6)})


def test_a_reshape_still_counts_its_elements(folder):
    model = padded_to_pairs()
    output = write_own_nodes(model, folder)
    assert output.op_counts()["Div"] == 1, output.op_counts()
    output.check_values(model, {"even": ones(2, 6, 4)})
    with np.testing.assert_raises_regex(Exception, "cannot be reshaped"):
        onnxruntime.InferenceSession(output.path).run(None, ones(2, 5, 4))


def test_layers_share_the_test_for_empty_tensors(folder):
    g = Graph()
    y = g.input("x", ["batch", 2, "length", 4])
    for _ in range(3):
        scores = g.op("MatMul", y, g.op("Transpose", y, perm=[0, 1, 3, 2]))
        y = g.op("MatMul", g.op("Softmax", scores, axis=-1), y)
    g.output(y, "y", ["batch", 2, "length", 4])
    output = write_onnx(save_model(g.model(), folder))
    counts = output.op_counts()
    assert (counts["If"], counts["Equal"]) == (3, 1), counts
    output.check_values(g.model(), {"some": ones(1, 2, 3, 4), "none": ones(0, 2, 3, 4)})


run_tests(globals())
