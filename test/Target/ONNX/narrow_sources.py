# RUN: %python %s %t
"""Quantised files and experts come out as ONNX that loads and keeps their values."""

import numpy as np
import onnx
from onnx import TensorProto, helper

from support import layers
from support.check_model import MODEL_TOLERANCE, save_model
from support.contrib import contrib_op, normal
from support.graph import Graph
from support.onnx_output import write_onnx
from support.runner import run_tests

random = np.random.default_rng(0)


def check(g, folder, inputs, tolerance=MODEL_TOLERANCE):
    model = g.model()
    write_onnx(save_model(model, folder)).check_values(model, {"": inputs}, tolerance)


def random_bytes(*shape):
    return random.integers(256, size=shape, dtype=np.uint8)


def scales(*shape):
    return random.uniform(0.05, 0.2, shape).astype(np.float32)


def test_accuracy_level(folder):
    """At level 4 the input is rounded to int8, which shows in the values."""
    g = Graph()
    x = g.input("x", ["n", 96])
    for level in (0, 4):
        form = {"K": 96, "N": 8, "bits": 4, "block_size": 32, "accuracy_level": level}
        y = contrib_op(
            g, "MatMulNBits", x, random_bytes(8, 3, 16), scales(8, 3), **form
        )
        g.output(y, f"level{level}", ["n", 8])
    check(g, folder, {"x": normal(random, 3, 96)})


def test_tied_table_whose_zero_points_end_in_half_a_byte(folder):
    g, tokens, blocks = Graph(opset=21), 48, 3
    table = g.constant(random_bytes(tokens, blocks, 16))
    steps = g.constant(scales(tokens, blocks))
    zeros = g.constant(random_bytes(tokens, (blocks + 1) // 2))
    ids, form = g.input("ids", ["b", "n"], np.int64), {"bits": 4, "block_size": 32}
    rows = g.op("Reshape", table, [tokens, -1])
    x = contrib_op(g, "GatherBlockQuantized", rows, ids, steps, zeros, **form)
    x = g.op("Tanh", x)
    form |= {"K": 32 * blocks, "N": tokens}
    y = contrib_op(g, "MatMulNBits", x, table, steps, zeros, **form)
    g.output(y, "logits", ["b", "n", tokens])
    check(g, folder, {"ids": random.integers(tokens, size=(2, 3))})


def test_embedding_in_fp8(folder):
    g = Graph(opset=21)
    fp8 = helper.tensor_dtype_to_np_dtype(TensorProto.FLOAT8E4M3FN)
    stored = normal(random, 10, 16).astype(fp8)
    table = g.op("DequantizeLinear", stored, scales(10), axis=0)
    g.output(g.op("Gather", table, g.input("ids", ["n"], np.int64)), "y", ["n", 16])
    check(g, folder, {"ids": np.array([9, 0, -2])})


def test_integer_convolution(folder):
    g = Graph()
    image = g.input("image", ["b", 2, 6, 6], np.uint8)
    zero, kernel = g.input("zero", [], np.uint8), random_bytes(4, 2, 3, 3)
    y = g.op("ConvInteger", image, kernel, zero, np.uint8(100), pads=[1, 0, 1, 0])
    g.output(y, "y", ["b", 4, 6, 4], np.int32)
    check(g, folder, {"image": random_bytes(2, 2, 6, 6), "zero": np.array(9, np.uint8)})


def check_experts(g, folder, tolerance):
    x, router = g.input("x", ["n", 8]), g.input("router", ["n", 3])
    up, down = g.weight("up", [3, 12, 8], 0.3), g.weight("down", [3, 8, 12], 0.3)
    g.output(contrib_op(g, "MoE", x, router, up, "", down, k=2), "y", ["n", 8])
    inputs = {"x": normal(random, 5, 8), "router": normal(random, 5, 3)}
    check(g, folder, {n: x.astype(g.dtype) for n, x in inputs.items()}, tolerance)


def test_experts_in_f16(folder):
    check_experts(Graph(dtype=np.float16), folder, 1e-2)


def test_experts_from_an_old_opset(folder):
    check_experts(Graph(opset=14), folder, MODEL_TOLERANCE)


def test_layers_quantised_inside_branches(folder):
    g = Graph()
    x, choice = g.input("x", ["b", "n", 32]), g.input("choice", [], np.bool_)
    shared, own = (g.weight(name, [32, 32], 0.1) for name in ("shared", "own"))
    x = layers.silu(g, x)
    short = f'short () => (float[b, n, 32] a) {{ a = MatMul ("{x}", {shared}) }}'
    long = f"""long () => (float[b, n, 32] c) {{
        first = MatMul ("{x}", {shared})
        rectified = Relu (first)
        c = MatMul (rectified, {own})
    }}"""
    then, otherwise = map(onnx.parser.parse_graph, (long, short))
    y = g.op("If", choice, then_branch=then, else_branch=otherwise)
    g.output(y, "y", ["b", "n", 32])
    model, values = g.model(), normal(random, 2, 3, 32)
    data_sets = {str(c): {"x": values, "choice": np.array(c)} for c in (True, False)}
    output = write_onnx(save_model(model, folder), "--quantize=int8")
    output.check_values(model, data_sets, 0.03)


run_tests(globals())
