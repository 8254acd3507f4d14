# RUN: %python %s %t
"""An operator that Weft does not know comes out as it went in."""

import numpy as np
import onnx

from support.check_model import save_model
from support.onnx_output import write_onnx
from support.refusals import assert_refused
from support.runner import run_tests
from support.tools import compile_model

random = np.random.default_rng(0)


def assert_passed_through(output, model, op_type):
    def essence(node):
        attributes = {attribute.name: attribute for attribute in node.attribute}
        present = [[bool(name) for name in side] for side in (node.input, node.output)]
        return node.name, node.domain, attributes, present

    expected = [essence(node) for node in model.graph.node if node.op_type == op_type]
    actual = [essence(node) for node in output.nodes(op_type)]
    assert actual == expected, f"{actual}\nis not\n{expected}"


def test_custom_domain(folder):
    model = onnx.parser.parse_model("""
        <ir_version: 10, opset_import: ["" : 21, "vendor" : 3]>
        custom (float[n, 4] x) => (float[n, 4] y, int64[k] extra)
        <float[2] table = {1, 2}, float[n, 4] inner> {
          [negate] negated = Neg (x)
          [mystery] inner, extra = vendor.Mystery <
            level = 3, gain = 0.1, mode = "fast", axes = [1, -1], gains = [0.5, 2.0],
            words = ["a", "b"], seed = int32[2] {7, 8}
          > (negated, "", table)
          [rectify] y = Relu (inner)
        }""")
    source = save_model(model, folder)
    for start in (source, compile_model(source, folder / "between.mlir")):
        output = write_onnx(start)
        assert_passed_through(output, model, "Mystery")
        assert output.opsets() == {"": 21, "vendor": 3}
        assert output.model.graph.output == model.graph.output


def test_contrib_operator_between_fused_ops(folder):
    model = onnx.parser.parse_model("""
        <ir_version: 10, opset_import: ["" : 23, "com.microsoft" : 1]>
        contrib (float[n, 3, 3] x, float[3] w) => (float[n, 3, 3] y)
        <float[n, 3, 3] inverse> {
          normal = RMSNormalization (x, w)
          [invert] inverse = com.microsoft.Inverse (normal)
          y = Add (inverse, x)
        }""")
    output = write_onnx(save_model(model, folder))
    assert_passed_through(output, model, "Inverse")
    x = random.standard_normal((2, 3, 3), np.float32)
    output.check_values(model, {"x": {"x": x, "w": np.array([1, 2, 3], np.float32)}})


def test_result_of_undeclared_type(folder):
    model = onnx.parser.parse_model("""
        <ir_version: 10, opset_import: ["" : 21, "com.microsoft" : 1]>
        undeclared (float[n, 3, 3] x) => (float[n, 3, 3] y) {
          [invert] inverse = com.microsoft.Inverse (x)
          negated = Neg (inverse)
          y = Add (negated, x)
        }""")
    output = write_onnx(save_model(model, folder))
    assert_passed_through(output, model, "Inverse")
    assert "'invert'" in output.summary and "value_info" in output.summary
    x = random.standard_normal((2, 3, 3), np.float32)
    output.check_values(model, {"x": {"x": x}})


DETERMINANT = """
    <ir_version: 8, opset_import: ["" : 17]>
    standard (float[n, 3, 3] x) => (float[n] y) <float epsilon = {1e-5}> {
      squares = Mul (x, x)
      mean = ReduceMean <axes = [-1]> (squares)
      shifted = Add (mean, epsilon)
      root = Sqrt (shifted)
      normal = Div (x, root)
      [determinant] volume = Det (normal)
      y = Abs (volume)
    }"""


def test_standard_operator_crosses_a_revision_that_only_adds_types(folder):
    """Det gained bf16 in opset 22, and RMSNormalization needs 23."""
    model = onnx.parser.parse_model(DETERMINANT)
    output = write_onnx(save_model(model, folder))
    assert_passed_through(output, model, "Det")
    assert output.opsets()[""] == 23
    x = random.standard_normal((2, 3, 3), np.float32)
    output.check_values(model, {"x": {"x": x}})


REGIONS = """
    <ir_version: 8, opset_import: ["" : 14]>
    standard (float[1, 1, 4, 4] x) => (float[1, 1, 1, 1] y)
      <float epsilon = {1e-5}, float[1, 4] box = {0, 0, 2, 3}, int64[1] image = {0}> {
      squares = Mul (x, x)
      mean = ReduceMean <axes = [-1]> (squares)
      shifted = Add (mean, epsilon)
      root = Sqrt (shifted)
      normal = Div (x, root)
      [region] y = RoiAlign (normal, box, image)
    }"""


def test_standard_operator_holds_the_opset_down(folder):
    """RoiAlign's coordinates moved by half a pixel in opset 16."""
    model = onnx.parser.parse_model(REGIONS)
    output = write_onnx(save_model(model, folder))
    assert_passed_through(output, model, "RoiAlign")
    assert output.opsets()[""] < 16
    x = random.standard_normal((1, 1, 4, 4), np.float32)
    output.check_values(model, {"x": {"x": x}})


def test_opset_that_redefines_the_operator_is_refused(folder):
    source = save_model(onnx.parser.parse_model(REGIONS), folder)
    command = ["opt-tool", source, "--opset=23", "-o", folder / "out.onnx"]
    assert_refused(command, folder, "'region'", "RoiAlign", "opsets 14 and 23")


def test_branches_that_give_sequences(folder):
    model = onnx.parser.parse_model("""
        <ir_version: 10, opset_import: ["" : 18]>
        lists (float[n, 2] x, bool flag) => (float[?, 2] joined) {
          list = If (flag) <
            then_branch = a () => (seq(float[n, 2]) two) {
              two = SequenceConstruct (x, x)
            },
            else_branch = b () => (seq(float[n, 2]) one) { one = SequenceConstruct (x) }
          >
          joined = ConcatFromSequence <axis = 0> (list)
        }""")
    x = random.standard_normal((3, 2), np.float32)
    data_sets = {str(flag): {"x": x, "flag": np.array(flag)} for flag in (False, True)}
    write_onnx(save_model(model, folder)).check_values(model, data_sets)


def test_random_operators_are_not_merged(folder):
    model = onnx.parser.parse_model("""
        <ir_version: 10, opset_import: ["" : 21]>
        noise (float[8] x) => (float[8] y) {
          [first] a = RandomNormalLike (x)
          [second] b = RandomNormalLike (x)
          y = Sub (a, b)
        }""")
    output = write_onnx(save_model(model, folder))
    assert len(output.nodes("RandomNormalLike")) == 2, output.op_counts()


run_tests(globals())
