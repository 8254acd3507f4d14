# RUN: %python %s %t
"""With int8, ONNX output multiplies bytes, and gives what NumPy does for them."""

import numpy as np
import onnx

from support.check_model import save_model
from support.decoder import Decoder
from support.graph import Graph
from support.onnx_output import write_onnx
from support.quantization import relative_error, round_activations
from support.reference import both_ways
from support.runner import run_tests

DEPTH, COLUMNS = 96, 80
THRESHOLD = 32
INT8 = "--quantize=int8"


def save_linear(folder):
    g = Graph()
    x = g.input("x", ["batch", "length", DEPTH])
    product = g.op("MatMul", x, g.weight("weight", [DEPTH, COLUMNS], 0.1))
    y = g.op("Add", product, g.weight("bias", [COLUMNS], 3))
    g.output(y, "y", ["batch", "length", COLUMNS])
    return save_model(g.model(), folder)


def read_initializers(model):
    return [onnx.numpy_helper.to_array(each) for each in model.graph.initializer]


def read_codes(output):
    (codes,) = (a for a in read_initializers(output.model) if a.dtype == np.int8)
    return codes.reshape(DEPTH, COLUMNS).astype(np.float64)


def find_scales(weight):
    """The least for which each weight fits a byte, and each pair's sum is 128."""
    pairs = np.abs(weight[0::2] + weight[1::2]).max(axis=0)
    return np.maximum(np.abs(weight).max(axis=0), pairs) / 127


def inputs():
    random = np.random.default_rng(0)
    usual = random.normal(0, 1, (2, 7, DEPTH)) * random.uniform(0.01, 5, (2, 7, 1))
    outliers, zero_row = usual.copy(), usual.copy()
    outliers[0, 3, 5], outliers[1, 0, 70] = 900, -40
    zero_row[1, 2] = 0
    cases = (usual, outliers, zero_row, usual[:1, :1], np.full_like(usual, 31))
    return [each.astype(np.float32) for each in cases]


def check_values(folder, threshold, *flags):
    source = save_linear(folder)
    weight, bias = read_initializers(onnx.load(source))
    output = write_onnx(source, INT8, *flags)
    assert output.op_counts()["MatMulInteger"] == 1, output.op_counts()
    matrix = read_codes(output) * find_scales(weight)
    for way, session in both_ways(output.path).items():
        for number, x in enumerate(inputs()):
            rows = round_activations(x.reshape(-1, DEPTH), "int8", threshold)
            expected = (rows @ matrix + bias).reshape(*x.shape[:2], COLUMNS)
            error = relative_error(session.run({"x": x})["y"], expected)
            assert error < 1e-4, (way, number, error)
    return output


def test_default_threshold(folder):
    assert check_values(folder, THRESHOLD).nodes("If")


def test_lower_threshold(folder):
    check_values(folder, 6, "--outlier-threshold=6")


def test_no_threshold_needs_no_branch(folder):
    assert not check_values(folder, 0, "--outlier-threshold=0").nodes("If")


def test_pairs_of_products_fit_16_bits(folder):
    source = save_linear(folder)
    weight, _ = read_initializers(onnx.load(source))
    codes = read_codes(write_onnx(source, INT8))
    assert np.abs(codes[0::2] + codes[1::2]).max() * 255 <= np.iinfo(np.int16).max
    assert np.abs(codes - weight / find_scales(weight)).max() < 0.501


def test_a_language_model_gets_them_only_if_asked(folder):
    source = save_model(Decoder(layer_count=1).model(), folder)
    assert not write_onnx(source, INT8).op_counts()["MatMulInteger"]
    counts = write_onnx(source, INT8, "--quantize-activations=narrow").op_counts()
    assert counts["MatMulInteger"] >= 7


def test_near_misses(folder):
    source = save_linear(folder)
    for flag in (
        "--quantize-activations=float",
        "--onnx-target=openvino",
        "--onnx-target=tensorrt",
    ):
        counts = write_onnx(source, INT8, flag).op_counts()
        assert counts["DequantizeLinear"] == 1 and not counts["MatMulInteger"], flag


run_tests(globals())
