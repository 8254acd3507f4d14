# RUN: %python %s %t
"""With int8, ONNX output multiplies bytes, and gives what NumPy does for them."""

import numpy as np
import onnx

from support import bert, layers
from support.check_model import save_model
from support.decoder import Decoder
from support.graph import Graph
from support.onnx_output import write_onnx
from support.quantization import hadamard, relative_error, round_activations
from support.reference import Reference, both_ways
from support.runner import run_tests
from support.runtimes import older_release, run_in_older_onnxruntime

DEPTH = 128
INT8 = "--quantize=int8"


def save_linear(folder, norm=False, residual=False, depth=DEPTH, dtype=np.float32):
    g = Graph(opset=17, dtype=dtype)
    y = x = g.input("x", ["batch", "length", depth])
    if norm:
        y = g.op("LayerNormalization", x, np.ones(depth, dtype), epsilon=1e-5)
    y = g.op("MatMul", y, g.weight("weight", [depth, depth], 0.1))
    y = g.op("Add", y, g.weight("bias", [depth], 3))
    g.output(g.op("Add", y, x) if residual else y, "y", ["batch", "length", depth])
    return save_model(g.model(), folder)


def read_initializers(model):
    initializers = model.graph.initializer
    return {each.name: onnx.numpy_helper.to_array(each) for each in initializers}


def read_codes(output):
    arrays = read_initializers(output.model).values()
    (codes,) = (array for array in arrays if array.dtype == np.int8)
    return codes.reshape(DEPTH, DEPTH).astype(np.float64)


def read_layer(source, block):
    """The transformed weight and the bias."""
    stored = read_initializers(onnx.load(source))
    return hadamard(stored["weight"].T, block).T, stored["bias"]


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
    cases = (usual, outliers, zero_row, usual[:1, :1], np.zeros_like(usual))
    return [each.astype(np.float32) for each in cases]


def normalize(x):
    return (x - x.mean(-1, keepdims=True)) / np.sqrt(x.var(-1, keepdims=True) + 1e-5)


def round_rows(x):
    return round_activations(x.reshape(-1, DEPTH), "int8", 0).reshape(x.shape)


def round_whole(x):
    return round_activations(x.reshape(1, -1), "int8", 0).reshape(x.shape)


def check_values(folder, block, round_input, norm=False, residual=False):
    source = save_linear(folder, norm, residual)
    weight, bias = read_layer(source, block)
    output = write_onnx(source, INT8)
    assert output.op_counts()["MatMulInteger"] == 1, output.op_counts()
    matrix = read_codes(output) * find_scales(weight)
    for way, session in both_ways(output.path).items():
        for number, x in enumerate(inputs()):
            rows = round_input(hadamard(normalize(x) if norm else x, block))
            expected = rows @ matrix + bias + residual * x
            error = relative_error(session.run({"x": x})["y"], expected)
            assert error < 1e-4, (way, number, error)


def test_each_row_has_a_scale(folder):
    check_values(folder, 16, round_rows)


def test_rows_share_a_scale_in_a_residual_block(folder):
    check_values(folder, 64, round_whole, norm=True, residual=True)


def test_a_last_norm_has_a_scale_for_each_row(folder):
    check_values(folder, 64, round_rows, norm=True)


def test_a_row_that_is_not_finite_shows_and_spoils_no_other(folder):
    for norm, residual in (False, False), (True, False), (True, True):
        source = save_linear(folder, norm, residual)
        for way, session in both_ways(write_onnx(source, INT8).path).items():
            for number in np.nan, np.inf, -np.inf:
                for place in (0, 0, 0), (0, 3, 50), (1, 6, DEPTH - 1):
                    case = norm, residual, way, number, place
                    x = inputs()[0]
                    expected = Reference(onnx.load(source)).run({"x": x})["y"]
                    x[place] = number
                    actual = session.run({"x": x})["y"].copy()
                    assert not np.isfinite(actual[place[:2]]).all(), case
                    actual[place[:2]] = expected[place[:2]]
                    assert relative_error(actual, expected) < 0.02, case


def check_worst_row(folder, g, x):
    output = write_onnx(save_model(g.model(), folder), INT8)
    assert output.op_counts()["MatMulInteger"]
    expected = Reference(g.model()).run({"x": x})["y"]
    for session in both_ways(output.path).values():
        errors = np.linalg.norm(session.run({"x": x})["y"] - expected, axis=-1)
        assert (errors < 0.03 * np.linalg.norm(expected, axis=-1)).all()


def test_a_large_gain_does_not_coarsen_other_rows(folder):
    g, gains, x = Graph(opset=23), np.ones(DEPTH, np.float32), inputs()[0]
    gains[5], x[..., 5], x[0, 3, 5] = 100, 0, 900
    stream = g.input("x", x.shape)
    y = g.op("RMSNormalization", stream, gains)
    y = g.op("MatMul", y, g.weight("weight", [DEPTH, DEPTH], 1))
    g.output(g.op("Add", y, stream), "y", x.shape)
    check_worst_row(folder, g, x)


def test_a_norm_of_all_rows_together_leaves_them_uneven(folder):
    g, x = Graph(opset=17), inputs()[0]
    x[0, 3] *= 300
    stream = g.op("Reshape", g.input("x", x.shape), [2, -1])
    normed = g.op("LayerNormalization", stream, np.ones(7 * DEPTH, np.float32))
    weight = g.weight("weight", [DEPTH, DEPTH], 1)
    y = g.op("MatMul", g.op("Reshape", normed, list(x.shape)), weight)
    y = g.op("Add", g.op("Reshape", y, [2, -1]), normed)
    g.output(g.op("Reshape", y, list(x.shape)), "y", x.shape)
    check_worst_row(folder, g, x)


def test_nan_shows_without_a_residual(folder):
    g = Graph(opset=17)
    x, weight = g.input("x", [2, DEPTH]), g.weight("weight", [DEPTH, DEPTH], 1)
    normed = g.op("LayerNormalization", x, np.ones(DEPTH, np.float32))
    g.output(g.op("Add", normed, x), "beside", [2, DEPTH])
    g.output(g.op("MatMul", normed, weight), "y", [2, DEPTH])
    g.output(g.op("MatMul", g.op("Sqrt", normed), weight), "roots", [2, DEPTH])
    data = np.ones((2, DEPTH), np.float32)
    data[:, 50] = np.nan, -9
    output = write_onnx(save_model(g.model(), folder), INT8)
    for session in both_ways(output.path).values():
        result = session.run({"x": data})
        assert np.isnan(result["y"][0]).all() and np.isnan(result["roots"]).all()


def test_a_norm_that_feeds_no_linear_is_kept(folder):
    g = Graph()
    x, factors = g.input("x", ["batch", 4, 8]), (g.weight(name, [4]) for name in "ab")
    y = g.op("InstanceNormalization", x, *factors)
    g.output(y, "y", ["batch", 4, 8])
    output = write_onnx(save_model(g.model(), folder), INT8)
    assert output.op_counts() == {"InstanceNormalization": 1}, output.op_counts()


def test_no_rows(folder):
    for norm in False, True:
        output = write_onnx(save_linear(folder, norm, residual=True), INT8)
        for session in both_ways(output.path).values():
            x = np.zeros((0, 3, DEPTH), np.float32)
            assert session.run({"x": x})["y"].shape == x.shape


def test_an_outlier_costs_little(folder):
    source, x = save_linear(folder), inputs()[1]
    stored = read_initializers(onnx.load(source))
    weight, bias = stored["weight"], stored["bias"]
    expected = x @ weight + bias
    plain = relative_error(round_rows(x) @ weight + bias, expected)
    for session in both_ways(write_onnx(source, INT8).path).values():
        assert relative_error(session.run({"x": x})["y"], expected) < plain


def test_pairs_of_products_fit_16_bits(folder):
    source = save_linear(folder)
    weight, _ = read_layer(source, 16)
    codes = read_codes(write_onnx(source, INT8))
    assert np.abs(codes[0::2] + codes[1::2]).max() * 255 <= np.iinfo(np.int16).max
    assert np.abs(codes - weight / find_scales(weight)).max() < 0.501


def test_f16_does_not_overflow_in_the_transform(folder):
    source = save_linear(folder, dtype=np.float16)
    stored = read_initializers(onnx.load(source))
    x = np.zeros((1, 1, DEPTH), np.float16)
    x[..., :16] = 3e4 * np.sign(hadamard(np.eye(16), 16)[:, 0])
    expected = x.astype(np.float32) @ stored["weight"] + stored["bias"]
    assert np.abs(expected).max() < 6e4
    for session in both_ways(write_onnx(source, INT8).path).values():
        assert relative_error(session.run({"x": x})["y"], expected) < 0.02


def test_an_encoder_layer(folder):
    g = Graph(opset=17)
    x = layers.layer_norm(g, "first", g.input("x", ["batch", "length", DEPTH]), DEPTH)
    mask = g.input("mask", ["batch", 1, 1, "length"])
    y = bert.encoder_layer(g, x, mask, DEPTH, 32, 4 * DEPTH)
    g.output(y, "y", ["batch", "length", DEPTH])
    source = save_model(g.model(), folder)
    data = {"x": inputs()[1], "mask": np.zeros((2, 1, 1, 7), np.float32)}
    expected = Reference(g.model()).run(data)["y"]

    output = write_onnx(source, INT8, f"--onnx-target=ort-{older_release()}")
    counts = output.op_counts()
    assert (counts["MatMulInteger"], counts["QuantizeLinear"]) == (6, 4), counts
    # Only the GELU's rows have scales of their own.
    assert counts["Div"] == 1, counts
    results = [session.run(data) for session in both_ways(output.path).values()]
    for actual in *results, *run_in_older_onnxruntime(output.path, [data]):
        assert relative_error(actual["y"], expected) < 0.03


def test_a_language_model_gets_them_only_if_asked(folder):
    source = save_model(Decoder(layer_count=1).model(), folder)
    assert not write_onnx(source, INT8).op_counts()["MatMulInteger"]
    counts = write_onnx(source, INT8, "--quantize-activations=narrow").op_counts()
    assert counts["MatMulInteger"] == 7


def test_near_misses(folder):
    source = save_linear(folder)
    for flag in (
        "--quantize-activations=float",
        "--outlier-threshold=6",
        "--onnx-target=openvino",
        "--onnx-target=tensorrt",
    ):
        counts = write_onnx(source, INT8, flag).op_counts()
        assert (counts["DequantizeLinear"], counts["MatMul"]) == (1, 1), flag
    output = write_onnx(save_linear(folder, depth=100), INT8)
    assert not output.op_counts()["MatMulInteger"]
    assert "missed: 1 integer product" in output.summary, output.summary


run_tests(globals())
