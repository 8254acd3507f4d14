# RUN: %python %s %t
"""weft.backend is an ONNX backend."""

import ml_dtypes
import numpy as np
import onnx
from onnx.helper import make_node

import weft
from support.runner import run_tests
from weft import backend

MODEL = onnx.parser.parse_model("""
<ir_version: 10, opset_import: ["" : 20]>
g (float[N] a, float[N] b, float[1] w) => (float[N] less, float[N] scaled)
<float[1] w = {3}> {
  less = Sub(a, b)
  scaled = Mul(a, w)
}""")
PREPARED = backend.prepare(MODEL, threads=1)
A, B = np.float32([1, 2, 4]), np.float32([8, 0, -1])


def assert_refused(phrase, function, *arguments):
    try:
        function(*arguments)
    except weft.Error as error:
        assert phrase in str(error), error
    else:
        raise AssertionError(f"no error said {phrase!r}")


def assert_equal(actual, expected):
    np.testing.assert_array_equal(actual, expected, strict=True)


def test_inputs_in_order_or_by_name(_):
    for inputs in ([A, B], {"b": B, "a": onnx.numpy_helper.from_array(A, "other")}):
        outputs = PREPARED.run(inputs)
        assert_equal(outputs[0], A - B)
        assert_equal(outputs["scaled"], A * 3)


def test_run_model(_):
    assert_equal(backend.run_model(MODEL, [A[::2], B[::2]]).less, (A - B)[::2])


def test_run_node(_):
    narrow = A.astype(ml_dtypes.bfloat16)
    (y,) = backend.run_node(make_node("Mul", ["x", "x"], ["y"]), [narrow, narrow])
    assert_equal(y, narrow * narrow)

    old = make_node("Unsqueeze", ["x"], ["y"], axes=[0])
    info = [(A.dtype, (1, 3))]
    (y,) = backend.run_node(old, A, outputs_info=info, opset_version=11)
    assert_equal(y, A[None])


def test_no_inputs(_):
    node = make_node("Constant", [], ["y"], value=onnx.numpy_helper.from_array(A))
    assert_equal(backend.run_node(node, []).y, A)


def test_devices(_):
    assert backend.supports_device("CPU")
    assert not backend.supports_device("CUDA:0")
    assert_refused("CUDA", backend.prepare, MODEL, "CUDA")


def test_refusals(_):
    assert_refused("1 inputs were given for [a, b]", PREPARED.run, [A])
    assert_refused("'b' is missing", PREPARED.run, {"a": A})
    assert_refused("'b'", PREPARED.run, [A, B.astype(np.int32)])
    unknown = make_node("Unheard", ["x"], ["y"])
    assert_refused("Unheard", backend.run_node, unknown, A, "CPU", [(A.dtype, A.shape)])


run_tests(globals())
