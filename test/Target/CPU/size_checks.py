# RUN: %python %s %t
"""Hand-written MLIR states no assumptions, yet sizes that disagree end the run."""

import numpy as np

from support.compare import assert_same
from support.refusals import assert_inputs_refused
from support.runner import run_tests
from support.tools import compile_model, run_model

SUM = """
func.func @main(%x: tensor<?xf32>, %y: tensor<?xf32>) -> tensor<?xf32> {
  %0 = weft.add %x, %y : tensor<?xf32>
  return %0 : tensor<?xf32>
}
"""

# As many elements of x as y has, from the third on.
SLICE = """
func.func @main(%x: tensor<?xf32>, %y: tensor<?xf32>) -> tensor<?xf32> {
  %c0 = arith.constant 0 : index
  %c2 = arith.constant 2 : index
  %n = tensor.dim %y, %c0 : tensor<?xf32>
  %0 = weft.slice %x axis 0 from %c2 sizes(%n) : tensor<?xf32> to tensor<?xf32>
  return %0 : tensor<?xf32>
}
"""

PRODUCT = """
func.func @main(%x: tensor<?xf32>, %y: tensor<?xf32>) -> tensor<2xf32> {
  %w = weft.reshape %y : tensor<?xf32> to tensor<3x2xf32>
  %0 = weft.linear %x, %w : tensor<?xf32>, tensor<3x2xf32> to tensor<2xf32>
  return %0 : tensor<2xf32>
}
"""


def build(text, folder):
    (folder / "model.mlir").write_text(text)
    return compile_model(folder / "model.mlir", folder / "model.so")


def ramps(*lengths):
    return {f"input_{i}": np.arange(n, dtype=np.float32) for i, n in enumerate(lengths)}


def assert_gives(model, inputs, folder, values):
    expected = {"output_0": np.array(values, np.float32)}
    assert_same(run_model(model, inputs, folder), expected)


def test_operands_of_two_sizes(folder):
    model = build(SUM, folder)
    assert_gives(model, ramps(3, 3), folder / "good", [0, 2, 4])
    message = "input_1.shape[0] must equal input_0.shape[0]"
    assert_inputs_refused(model, ramps(3, 4), folder / "longer", message)
    # A dynamic size of 1 does not broadcast.
    assert_inputs_refused(model, ramps(3, 1), folder / "one", message)


def test_reshape_and_product(folder):
    model = build(PRODUCT, folder)
    assert_gives(model, ramps(3, 6), folder / "good", [10, 13])
    assert_inputs_refused(model, ramps(3, 5), folder / "count", "input_1.shape[0]", "6")
    assert_inputs_refused(model, ramps(2, 6), folder / "depth", "input_0.shape[0]", "3")


def test_slice_past_the_end(folder):
    model = build(SLICE, folder)
    assert_gives(model, ramps(5, 3), folder / "good", [2, 3, 4])
    assert_inputs_refused(model, ramps(5, 4), folder / "past", "reaches outside")


run_tests(globals())
