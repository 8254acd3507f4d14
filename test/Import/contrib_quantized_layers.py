# RUN: %python %s %t
"""Whole layers as ONNX Runtime's quantisers write them."""

from pathlib import Path

import numpy as np

from support.check_model import save_model
from support.compare import assert_same
from support.contrib import CONTRIB, check_contrib, contrib_op, normal
from support.graph import Graph
from support.onnx_output import write_onnx
from support.runner import run_tests
from support.tools import compile_model, run_model


def test_attention(folder: Path) -> None:
    random = np.random.default_rng(0)
    g = Graph()
    x = g.input("x", ["batch", "length", 16], np.uint8)
    mask = g.input("mask", ["batch", "length"], np.int32)
    # Without VNNI, ONNX Runtime's sums saturate for weights of more than 7 bits.
    weight = random.integers(-64, 64, (16, 48), np.int8)
    per_column = random.uniform(0.002, 0.006, 48).astype(np.float32)
    for name, scale, zero, padding in (
        ("padded", 0.005, np.int8(3), mask),
        ("causal", per_column, np.zeros(48, np.int8), ""),
    ):
        y = contrib_op(
            g,
            "QAttention",
            *(x, weight, g.weight("bias", [48]), 0.01, scale),
            *(padding, np.uint8(120), zero),
            num_heads=2,
            unidirectional=int(name == "causal"),
        )
        g.output(y, name, ["batch", "length", 16])
    inputs = {
        "x": random.integers(0, 256, (2, 5, 16), np.uint8),
        "mask": np.array([[1, 1, 1, 1, 1], [1, 1, 1, 0, 0]], np.int32),
    }
    check_contrib(g.model(), folder, {"attention": 2}, {"data": inputs}, via_onnx=True)


def test_lstm(folder: Path) -> None:
    random = np.random.default_rng(0)
    g = Graph()
    w, r = (random.integers(-64, 64, (2, n, 12), np.int8) for n in (5, 3))
    scales = random.uniform(0.005, 0.01, (2, 12)).astype(np.float32)
    y = contrib_op(
        g,
        "DynamicQuantizeLSTM",
        *(g.input("x", ["steps", 2, 5]), w, r, g.weight("bias", [2, 24])),
        *("", "", "", ""),
        *(scales, np.zeros((2, 12), np.int8), scales[:, 0], np.zeros(2, np.int8)),
        hidden_size=3,
        direction="bidirectional",
    )
    g.output(y, "y", ["steps", 2, 2, 3])
    data_sets = {"data": {"x": normal(random, 4, 2, 5)}}
    check_contrib(g.model(), folder, {}, data_sets, via_onnx=True)


def test_reduce_mean(folder: Path) -> None:
    """ONNX Runtime defines this operator, but has no kernel for it."""
    g = Graph()
    x = g.input("x", ["rows", 7], np.uint8)
    operands = x, 0.03137, np.uint8(120), 0.01271, np.uint8(131)
    y = contrib_op(g, "QLinearReduceMean", *operands, axes=[1], keepdims=0)
    g.output(y, "y", ["rows"], np.uint8)
    library = compile_model(save_model(g.model(), folder), folder / "model.so")

    values = np.random.default_rng(0).integers(0, 256, (20, 7), np.uint8)
    means = ((values - 120.0) * 0.03137).mean(1)
    expected = np.clip(np.rint(means / 0.01271) + 131, 0, 255).astype(np.uint8)
    assert_same(run_model(library, {"x": values}, folder), {"y": expected})


def test_group_indices(folder: Path) -> None:
    """ONNX Runtime ignores packed zero points under g_idx, so NumPy decides."""
    random = np.random.default_rng(0)
    depth, width, block = 64, 6, 16
    values = random.integers(0, 16, (width, depth), np.uint8)
    zeros = random.integers(0, 16, (width, depth // block), np.uint8)
    scales = random.uniform(0.02, 0.1, zeros.shape).astype(np.float32)
    groups = random.permutation(depth).astype(np.int32) // block
    x = normal(random, 3, depth)

    g = Graph()
    g.input("x", ["rows", depth])
    packed, packed_zeros = (n[:, ::2] | n[:, 1::2] << 4 for n in (values, zeros))
    expected = {}
    for name, stored, zero in (
        ("centred", "", 8.0),
        ("shifted", packed_zeros.ravel(), zeros[:, groups].astype(np.float64)),
    ):
        operands = packed.reshape(width, -1, block // 2), scales.ravel(), stored, groups
        attributes = {"K": depth, "N": width, "bits": 4, "block_size": block}
        y = g.op("MatMulNBits", "x", *operands, domain=CONTRIB, **attributes)
        g.output(y, name, ["rows", width])
        weight = (values - zero) * scales[:, groups]
        expected[name] = (x @ weight.T).astype(np.float32)
    source = save_model(g.model(), folder)

    library = compile_model(source, folder / "model.so")
    assert_same(run_model(library, {"x": x}, folder), expected)
    # ONNX output gives what its source does, since the nodes are kept.
    write_onnx(source).check_values(g.model(), {"data": {"x": x}})


if __name__ == "__main__":
    run_tests(globals())
