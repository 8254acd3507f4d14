# RUN: %python %s %t
"""ONNX output fails, and gives no other result, where an assumption does not hold."""

import numpy as np
import onnx
import onnxruntime

from support.check_model import save_model
from support.runner import run_tests
from support.tools import compile_model


def test_assumption_that_onnx_would_not_check(folder):
    # In a model with products, Weft lets only the smaller operand's batch be 1.
    model = onnx.parser.parse_model("""
        <ir_version: 10, opset_import: ["" : 21]>
        sum (float[b, s, 4] x, float[n, 1, 4] y) => (float[?, s, 4] z)
          <float[4, 4] same = {1, 0, 0, 0, 0, 1, 0, 0, 0, 0, 1, 0, 0, 0, 0, 1}> {
          total = Add (x, y)
          z = MatMul (total, same)
        }""")
    output = compile_model(save_model(model, folder), folder / "out.onnx")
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


run_tests(globals())
