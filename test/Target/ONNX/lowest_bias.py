# RUN: %python %s %t
"""A row of the lowest float needs a guard in ONNX Runtime, and no other bias does."""

import numpy as np

from support.check_model import save_model
from support.graph import Graph
from support.onnx_output import write_onnx
from support.runner import run_tests

SHAPE = [1, 2, 4, 8]


def count_guards(folder, number, look_up):
    g, random = Graph(), np.random.default_rng(0)
    table = random.random((3, 4), np.float32)
    table[1] = number
    x, rows = g.input("x", SHAPE), g.input("rows", [4], np.int64)
    scores = g.op("MatMul", x, g.op("Transpose", x, perm=[0, 1, 3, 2]))
    weights = g.op("Softmax", g.op("Add", scores, look_up(g, table, rows)), axis=-1)
    g.output(g.op("MatMul", weights, x), "y", SHAPE)
    output = write_onnx(save_model(g.model(), folder))
    inputs = {"x": random.random(SHAPE, np.float32), "rows": np.array([0, 1, 2, 1])}
    output.check_values(g.model(), {"masked rows": inputs})
    assert output.op_counts()["Attention"] == 1
    return output.op_counts()["Equal"]


def gather(g, table, rows):
    return g.op("Gather", table, rows)


def multiply(g, table, rows):
    return g.op("MatMul", gather(g, np.eye(3, dtype=np.float32), rows), table)


def test_a_bias_from_normalised_queries(folder):
    for is_normalised in False, True:
        g = Graph(opset=17)
        x = g.input("x", SHAPE)
        if is_normalised:
            x = g.op("LayerNormalization", x, g.weight("scale", [8]))
        bias = g.op(
            "Einsum", x, g.weight("table", [4, 4, 8]), equation="bhqc,qkc->bhqk"
        )
        scores = g.op("MatMul", x, g.op("Transpose", x, perm=[0, 1, 3, 2]))
        weights = g.op("Softmax", g.op("Add", scores, bias), axis=-1)
        g.output(g.op("MatMul", weights, x), "y", SHAPE)
        output = write_onnx(save_model(g.model(), folder))
        inputs = {"x": np.random.default_rng(0).random(SHAPE, np.float32)}
        output.check_values(g.model(), {"random": inputs})
        assert output.op_counts()["Attention"] == 1
        assert output.op_counts()["Equal"] == (not is_normalised)


def test_guards(folder):
    for look_up in gather, multiply:
        assert count_guards(folder, np.finfo(np.float32).min, look_up) == 1
        assert count_guards(folder, -100, look_up) == 0


run_tests(globals())
