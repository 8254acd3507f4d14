# RUN: %python %s %t
"""--autocast narrows each weight once, as NumPy does, unless it cannot fit."""

import json
import re

import numpy as np
import onnx
from ml_dtypes import bfloat16, finfo

from support import layers
from support.check_model import save_model
from support.graph import Graph
from support.onnx_output import write_onnx
from support.precision import check_autocast, result_types
from support.runner import run_tests
from support.tools import run_tool

TYPES = {"f16": np.float16, "bf16": bfloat16}


def product(weight):
    g = Graph(opset=21, dtype=weight.dtype)
    x = g.input("x", ["rows", weight.shape[0]])
    y = g.op("MatMul", x, g.constant(weight, "w"))
    g.output(y, "y", ["rows", weight.shape[1]])
    return g.model()


def stored_matrices(source, *flags):
    model = onnx.load(write_onnx(source, *flags).path)
    arrays = map(onnx.numpy_helper.to_array, model.graph.initializer)
    return [array for array in arrays if array.ndim == 2]


def finite_numbers(dtype):
    """Every one from 0 up, in order."""
    last = np.array(finfo(dtype).max, dtype).view(np.uint16)
    return np.arange(int(last) + 1, dtype=np.uint16).view(dtype)


def assert_same_bits(folder, values, narrow):
    # Each column has one number, so that no sum can overflow.
    weight = np.kron([[1, 0], [0, -1]], np.ones(len(values))).astype(values.dtype)
    weight[weight != 0] *= np.tile(values, 2)
    source = save_model(product(weight), folder)
    (stored,) = stored_matrices(source, f"--autocast={narrow}")
    expected = weight.astype(np.float32).astype(TYPES[narrow])
    assert stored.dtype == expected.dtype
    wrong = stored.ravel().view(np.uint16) != expected.ravel().view(np.uint16)
    assert not wrong.any(), weight.ravel()[wrong]


def test_every_number_and_every_tie_rounds_as_in_numpy(folder):
    for narrow, dtype in TYPES.items():
        exact = finite_numbers(dtype).astype(np.float32)
        ties = exact[:-1] + np.diff(exact) / 2
        beside = [np.nextafter(ties, np.float32(side)) for side in (0, np.inf)]
        values = np.concatenate([exact, ties, *beside, [np.float32(np.inf)]])
        assert_same_bits(folder / narrow, values, narrow)


def test_every_f16_weight_converts_to_bf16(folder):
    assert_same_bits(folder, finite_numbers(np.float16), "bf16")


def test_a_tied_weight_is_stored_once(folder):
    values = np.random.default_rng(0).standard_normal((101, 32), np.float32)
    for twice in (False, True):
        g = Graph()
        table = g.constant(values, "table")
        x = g.op("Gather", table, g.input("ids", ["batch", "length"], np.int64))
        x = layers.rms_norm(g, "norm", x, 32)
        if twice:
            logits = g.op("MatMul", x, g.constant(values.T.copy(), "head"))
        else:
            logits = layers.tied_head(g, x, table)
        g.output(logits, "logits", ["batch", "length", 101])
        stored = stored_matrices(save_model(g.model(), folder), "--autocast=f16")
        assert [(each.dtype, each.size) for each in stored] == [
            (np.float16, values.size)
        ]


def test_a_weight_too_large_for_f16_stays_wide(folder):
    weight = np.random.default_rng(0).standard_normal((32, 32), np.float32)
    weight[3, 5] = -65520
    model = product(weight)
    check_autocast(model, folder, {"x": np.eye(32, dtype=np.float32)}, "f16")
    source = save_model(model, folder)
    done = run_tool("opt-tool", source, "--autocast=f16")
    assert "stays f32: the weight 'w' reaches 6.6e+04" in done.stderr, done.stderr
    assert stored_matrices(source, "--autocast=f16")[0].dtype == np.float32
    assert stored_matrices(source, "--autocast=bf16")[0].dtype == bfloat16


def test_a_result_that_overflows_stays_wide_and_is_reported(folder):
    g = Graph()
    x = layers.rms_norm(g, "norm", g.input("x", ["rows", 32]), 32)
    for name, spread in (("first", 200), ("second", 200), ("third", 1e-6)):
        with g.scope(name):
            x = g.op("MatMul", x, g.weight("weight", [32, 32], spread))
    g.output(x, "y", ["rows", 32])
    inputs = {"x": np.random.default_rng(0).standard_normal((3, 32), np.float32)}
    check_autocast(g.model(), folder, inputs, "f16")

    report = folder / "report.json"
    flags = ("--autocast=f16", f"--report={report}", "-o", folder / "out.mlir")
    run_tool("opt-tool", folder / "model.onnx", *flags)
    assert result_types((folder / "out.mlir").read_text(), "linear") == {
        "first.MatMul": "f16",
        "second.MatMul": "f32",
        "third.MatMul": "f32",
    }
    remarks = json.dumps(json.loads(report.read_text())["remarks"])
    assert re.findall(
        r"'(\w+).MatMul' stays f32: (its result|an operand)", remarks
    ) == [
        ("second", "its result"),
        ("third", "an operand"),
    ]


run_tests(globals())
