# RUN: %python %s %t
"""What --quantize stores for a weight, and what it says about it."""

import json
import re

import numpy as np

from support.check_model import save_model
from support.decoder import Decoder
from support.graph import Graph
from support.quantization import (
    BITS,
    BLOCK,
    SCHEMES,
    read_stored,
    relative_error,
    round_to_int4,
    round_weight,
)
from support.refusals import assert_refused
from support.runner import run_tests
from support.tools import run_tool

DEPTH, COLUMNS = 150, 67
NORMAL = np.random.default_rng(0).normal(0, 0.05, (DEPTH, COLUMNS)).astype(np.float32)


def save_linear(weight, folder):
    g = Graph()
    x = g.input("x", ["rows", len(weight)])
    product = g.op("MatMul", x, g.constant(weight.astype(np.float32), "w"))
    g.output(g.op("Relu", product), "y", ["rows", weight.shape[1]])
    return save_model(g.model(), folder)


def summarise(source, *flags):
    return run_tool("opt-tool", source, *flags, "-o", source.with_name("o.mlir")).stderr


def expand(stored, scheme):
    """Fields of a byte start at its lowest bits, and are in two's complement."""
    values, scales = stored[f"w.{scheme}"], stored[f"w.{scheme}.scales"]
    if (bits := BITS[scheme]) < 8:
        fields = [values << 8 - bits - at >> 8 - bits for at in range(0, 8, bits)]
        values = np.stack(fields, axis=-1).reshape(DEPTH, -1)[:, :COLUMNS]
    spread = scales.repeat(BLOCK if scheme == "int4" else DEPTH, axis=0)[:DEPTH]
    return values.astype(np.float32) * spread.astype(np.float32)


def test_stored_values_and_their_report(folder):
    source, report = save_linear(NORMAL, folder), folder / "report.json"
    for scheme in SCHEMES:
        stored = read_stored(source, f"--quantize={scheme}", f"--report={report}")
        rounded = round_weight(NORMAL, scheme, "w", stored)
        np.testing.assert_array_equal(expand(stored, scheme), rounded)

        size = DEPTH * -(-COLUMNS * BITS[scheme] // 8)
        size += COLUMNS * (2 * -(-DEPTH // BLOCK) if scheme == "int4" else 4)
        assert sum(tensor.nbytes for tensor in stored.values()) == size
        error = relative_error(rounded, NORMAL)
        assert {
            "kind": "fused",
            "what": f"{scheme} weight",
            "node": "MatMul",
            "message": f"'w' has {size} bytes, from {NORMAL.nbytes}; error {error:.2%}",
        } in json.loads(report.read_text())["remarks"]


def test_int4_scales_beat_those_of_q4_0(folder):
    """Q4_0 puts the element of the largest magnitude at -8, with an f16 scale."""
    random = np.random.default_rng(1)
    shape = (8 * BLOCK, 64)
    for weight in (
        random.normal(0, 0.05, shape),
        random.standard_t(3, shape),
        random.uniform(0, 1, shape),
    ):
        weight = weight.astype(np.float32)
        blocks = weight.reshape(-1, BLOCK, shape[1])
        places = np.abs(blocks).argmax(axis=1, keepdims=True)
        simple = (np.take_along_axis(blocks, places, 1)[:, 0] / -8).astype(np.float16)
        stored = read_stored(save_linear(weight, folder), "--quantize=int4")
        ours, theirs = (
            np.square(round_to_int4(weight, scales) - weight).reshape(blocks.shape)
            for scales in (stored["w.int4.scales"], simple)
        )
        assert ours.sum() < theirs.sum()
        shares = np.sqrt(blocks**2 + np.mean(blocks**2, axis=1, keepdims=True))
        # In one block, rounding the scale to f16 may favour either.
        assert ((shares * ours).sum(1) <= (shares * theirs).sum(1) * 1.01).all()


def test_int4_scales_beyond_f16(folder):
    for factor in (1e-20, 1e-4, 1e7, 1e30):
        weight = NORMAL * np.float32(factor)
        stored = read_stored(save_linear(weight, folder), "--quantize=int4")
        assert relative_error(expand(stored, "int4"), weight) < 0.1, factor


def test_weight_of_zeros(folder):
    source = save_linear(np.zeros_like(NORMAL), folder)
    for scheme in SCHEMES:
        assert not expand(read_stored(source, f"--quantize={scheme}"), scheme).any()


def test_ternary_weights_convert_exactly(folder):
    signs = np.sign(np.rint(NORMAL * 20))
    for scales in (np.float32(0.037), np.abs(NORMAL[0]) * (NORMAL[1] > -0.05)):
        source = save_linear(signs * scales, folder)
        stored = read_stored(source, "--quantize=ternary")
        np.testing.assert_array_equal(expand(stored, "ternary"), signs * scales)
        summary = summarise(source, "--quantize=ternary")
        assert "error 0.00%" in summary and "warning" not in summary, summary


def test_other_weights_get_a_ternary_warning(folder):
    error = relative_error(round_weight(NORMAL, "ternary", "w", {}), NORMAL)
    summary = summarise(save_linear(NORMAL, folder), "--quantize=ternary")
    expected = f"warning: the weights were not ternary, and are off by {error:.0%}"
    assert expected in summary, summary


def test_summary_counts_a_tied_table_once(folder):
    for is_tied, tables in ((True, "1 matrix has"), (False, "2 matrices have")):
        source = save_model(Decoder(tied_head=is_tied).model(), folder)
        summary = summarise(source, "--quantize=int4")
        count = int(tables[0])
        size, before = count * 101 * (64 + 4), count * 101 * 64 * 4
        assert f"int8: {tables} {size} bytes, from {before};" in summary, summary
        weights = 2 * 64 * (64 + 32 + 32 + 64 + 3 * 96)
        size = weights // BLOCK * 18
        assert f"int4: 14 matrices have {size} bytes, from {weights * 4};" in summary
        assert "missed: nothing" in summary, summary


def test_keep_wide(folder):
    source = save_model(Decoder().model(), folder)
    flags = ("--keep-wide=lm_head", r"--keep-wide=layers\.1\.mlp\.(up|down)")
    stored = read_stored(source, "--quantize=int4", *flags)
    wide = [
        name
        for name, tensor in stored.items()
        if tensor.ndim == 2 and not re.search(r"\.int[48]", name)
    ]
    # The head keeps the table that it is tied to.
    assert wide == ["embedding", "layers.1.mlp.down.weight", "layers.1.mlp.up.weight"]
    assert "embedding.int8" not in stored


def test_bad_flags(folder):
    source = save_linear(NORMAL, folder)
    for *flags, phrase in (
        ("--quantize=int3", "int3"),
        ("--quantize-activations=float", "needs --quantize"),
        ("--outlier-threshold=3", "needs --quantize"),
        ("--quantize=int8", "--outlier-threshold=-1", "not negative"),
        ("--quantize=int8", "--outlier-threshold=nan", "not negative"),
    ):
        command = ["opt-tool", source, *flags, "-o", folder / "out.mlir"]
        assert_refused(command, folder, phrase)


run_tests(globals())
