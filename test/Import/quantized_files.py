# RUN: %python %s %t
"""A small encoder, as each mode of onnxruntime.quantization leaves it.

It is small because an activation that lies between two steps could round either way.
Signed weights have seven bits: with eight, some CPUs saturate their sums.
"""

import numpy as np
import onnx
from onnxruntime import quantization
from onnxruntime.quantization import QuantFormat, QuantType

from support import layers
from support.check_model import save_model
from support.compare import assert_same
from support.contrib import check_contrib
from support.graph import Graph
from support.onnx_output import write_onnx
from support.reference import both_ways
from support.runner import run_tests

VOCABULARY, WIDTH, HEAD_SIZE, CLASSES = 23, 16, 8, 5


def encoder():
    g = Graph()
    ids = g.input("ids", ["batch", "length"], np.int64)
    x = g.op("Gather", g.weight("embedding", [VOCABULARY, WIDTH]), ids)
    q, k, v = (
        layers.split_heads(
            g, layers.linear(g, name, x, WIDTH, WIDTH), HEAD_SIZE, name == "k"
        )
        for name in "qkv"
    )
    mixed = layers.merge_heads(g, layers.eager_attention(g, q, k, v, None, HEAD_SIZE))
    x = g.op("Add", x, layers.linear(g, "out", mixed, WIDTH, WIDTH))
    x = layers.layer_norm(g, "norm", x, WIDTH)
    inner = layers.silu(g, layers.linear(g, "up", x, WIDTH, 2 * WIDTH))
    x = g.op("Add", x, layers.linear(g, "down", inner, 2 * WIDTH, WIDTH))
    g.output(x, "hidden", ["batch", "length", WIDTH])
    head = g.weight("head", [CLASSES, WIDTH], 0.3), g.weight("head_bias", [CLASSES])
    classes = g.op("Gemm", g.op("Gather", x, 0, axis=1), *head, transB=1)
    g.output(classes, "classes", ["batch", CLASSES])
    return g.model()


def tokens(batch, length):
    random = np.random.default_rng([batch, length])
    return {"ids": random.integers(VOCABULARY, size=(batch, length))}


class Calibration(quantization.CalibrationDataReader):
    def __init__(self):
        self._batches = iter([tokens(4, 6)])

    def get_next(self):
        return next(self._batches, None)


def check(folder, quantize, expected_ops, via_onnx=False, **options):
    source, quantized = save_model(encoder(), folder / "float"), folder / "int8.onnx"
    quantize(source, quantized, **options)
    model = onnx.load(quantized)
    assert expected_ops <= {node.op_type for node in model.graph.node}
    data_sets = {"2x3": tokens(2, 3), "1x1": tokens(1, 1)}
    check_contrib(model, folder, {}, data_sets, via_onnx)


def static(source, output, **options):
    quantization.quantize_static(source, output, Calibration(), **options)


QDQ_OPS = {"QuantizeLinear", "DequantizeLinear"}
DYNAMIC_OPS = {"DynamicQuantizeLinear", "MatMulInteger"}
PER_CHANNEL = {"per_channel": True, "reduce_range": True}


def test_qdq_per_tensor(folder):
    check(folder, static, QDQ_OPS)
    # ONNX Runtime's integer kernels round otherwise, in the source as in the output.
    source = folder / "model.onnx"
    outputs = both_ways(write_onnx(source).path)
    for way, reference in both_ways(source).items():
        for inputs in tokens(2, 3), tokens(1, 1):
            assert_same(outputs[way].run(inputs), reference.run(inputs))


def test_qdq_per_channel(folder):
    check(folder, static, QDQ_OPS, activation_type=QuantType.QUInt8, **PER_CHANNEL)


def test_dynamic_per_tensor(folder):
    quantize = quantization.quantize_dynamic
    check(folder, quantize, DYNAMIC_OPS, via_onnx=True, weight_type=QuantType.QUInt8)


def test_dynamic_per_channel(folder):
    check(folder, quantization.quantize_dynamic, DYNAMIC_OPS, **PER_CHANNEL)


def test_qoperator(folder):
    check(
        folder,
        static,
        {"QLinearMatMul", "QLinearAdd", "QLinearSoftmax", "QGemm"},
        quant_format=QuantFormat.QOperator,
        activation_type=QuantType.QUInt8,
        weight_type=QuantType.QUInt8,
    )


run_tests(globals())
