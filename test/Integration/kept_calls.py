# RUN: %python %s %t
"""What --emit=linalg leaves to its user: weights as globals, and --keep's calls."""

import re
from collections import Counter

import numpy as np
import onnx

from support.check_model import save_model
from support.decoder import Decoder
from support.iree_model import read_side_file
from support.refusals import assert_refused
from support.runner import run_tests
from support.tools import compile_model, run_tool

DECODER = Decoder()


def emit(folder, *flags):
    """Returns the output as stock mlir-opt prints it."""
    source = save_model(DECODER.model(), folder)
    output = compile_model(source, folder / "out.mlir", "--emit=linalg", *flags)
    return run_tool("mlir-opt", output).stdout


def count_calls(text):
    ops = dict(re.findall(r'func\.func private @(\w+).*weft\.op = "(\w+)"', text))
    called = re.findall(r"call @(\w+)", text)
    assert set(called) == set(ops)
    return Counter(ops[name] for name in called)


def assert_emit_refused(folder, flag, *phrases):
    source = save_model(DECODER.model(), folder)
    command = ["opt-tool", source, "--emit=linalg", flag, "-o", folder / "out.mlir"]
    assert_refused(command, folder, *phrases)


def test_globals_are_named_in_the_side_file(folder):
    text = emit(folder)
    assert not count_calls(text)
    weights = read_side_file(folder / "out.mlir")
    assert set(re.findall(r"ml_program\.global .*@(\S+)", text)) == set(weights)
    for tensor in DECODER.model().graph.initializer:
        if len(tensor.dims) == 2:
            expected = onnx.numpy_helper.to_array(tensor)
            np.testing.assert_array_equal(weights[tensor.name], expected)


def test_inline_weights_need_no_globals(folder):
    assert "ml_program" not in emit(folder, "--weights=inline")
    assert not list(folder.glob("*.safetensors"))


def test_each_fused_op_can_be_kept(folder):
    expected = DECODER.fused_op_counts()
    assert count_calls(emit(folder, f"--keep={','.join(expected)}")) == expected


def test_equal_calls_share_a_declaration(folder):
    text = emit(folder, "--keep=weft.rope", "--keep=attention")
    assert count_calls(text) == {"rope": 4, "attention": 2}
    # Queries and keys have different numbers of heads.
    assert text.count("private @weft_rope_") == 2
    (attention,) = re.findall(r"private @weft_attention_.*", text)
    assert "causal" in attention
    assert f"scale = {DECODER.head_size**-0.5:e}" in attention


def test_shards_keep_their_collectives(folder):
    text = emit(folder, "--tensor-parallel=2", "--keep=shard,all_reduce,all_gather")
    calls = count_calls(text)
    # The embedding has one sum, and each layer has two.
    assert calls["all_reduce"] == 1 + 2 * DECODER.layer_count
    # Each cache is an output, and so are the logits.
    assert calls["all_gather"] == 2 * DECODER.layer_count + 1
    assert "weft.ranks = 2" in text


def test_collectives_must_be_kept(folder):
    assert_emit_refused(folder, "--tensor-parallel=2", "must be kept as a call")


def test_names_that_cannot_be_kept(folder):
    for name in ("ropes", "weight", "constant", "arith.addi"):
        assert_emit_refused(folder, f"--keep=norm,{name}", f"no op '{name}' to keep")


def test_other_outputs_warn(folder):
    source = save_model(DECODER.model(), folder)
    assert "--keep has no effect" in run_tool("opt-tool", source, "--keep=rope").stderr


run_tests(globals())
