# RUN: env WEFT_PLUGIN=%plugin %python %s %t
"""Stock mlir-opt runs the pipeline and its phases on whole models."""

import os
import re

import numpy as np

from support.check_model import MODEL_TOLERANCE, save_model
from support.compare import assert_same
from support.decoder import Decoder, pad_inputs, trim_caches
from support.reference import Reference
from support.runner import run_tests
from support.tools import compile_model, count_ops, run_model, run_tool

DECODER = Decoder()
INPUTS = DECODER.inputs(length=5, past=3, left_padding=(0, 2))
PHASES = ("normalize", "fuse", "interface", "precision", "place")
ALL_OPTIONS = (
    "{logits=last head=argmax kv-cache=16 autocast=bf16 keep-wide=layers.1.mlp"
    " tensor-parallel=2 layers-per-stage=1,1}"
)


def import_decoder(folder):
    source = save_model(DECODER.model(), folder)
    return compile_model(source, folder / "imported.mlir", "--O0")


def run_passes(source, output, *passes, flags=(), attach=True):
    plugin = os.environ["WEFT_PLUGIN"]
    if attach:
        passes = (f"weft-attach-weights{{path={source}}}", *passes)
    run_tool(
        "mlir-opt",
        f"--load-dialect-plugin={plugin}",
        f"--load-pass-plugin={plugin}",
        f"--pass-pipeline=builtin.module({','.join(passes)})",
        *flags,
        source,
        "-o",
        output,
    )
    return output


def assert_fused(mlir):
    counts, expected = count_ops(mlir), DECODER.fused_op_counts()
    assert {op: counts[op] for op in expected} == expected


def test_pipeline_keeps_the_values(folder):
    source = import_decoder(folder)
    expected = Reference(DECODER.model()).run(INPUTS)
    for attach in (True, False):
        output = run_passes(source, folder / "out.mlir", "weft-pipeline", attach=attach)
        assert_fused(output)
        assert_same(run_model(output, INPUTS, folder), expected, MODEL_TOLERANCE)


def test_pipeline_options_change_the_interface(folder):
    pipeline = "weft-pipeline{logits=last head=argmax kv-cache=16 lm-head-chunk=32}"
    output = run_passes(import_decoder(folder), folder / "out.mlir", pipeline)
    assert "scf.for" in output.read_text()
    expected = Reference(DECODER.model()).run(INPUTS)
    tokens = expected.pop("logits")[:, -1:].argmax(axis=-1)
    actual = trim_caches(run_model(output, pad_inputs(INPUTS, 16), folder), 8)
    (name,) = actual.keys() - expected.keys()
    np.testing.assert_array_equal(actual.pop(name), tokens)
    assert_same(actual, expected, MODEL_TOLERANCE)


def test_each_phase_does_its_own_part(folder):
    source = import_decoder(folder)
    marks = {
        "fuse": "weft.attention",
        "interface": '"past_length"',
        "precision": "xbf16>",
        "place": "weft.all_reduce",
    }
    for count, phase in enumerate(PHASES, start=1):
        phases = [f"weft-{name}-phase{ALL_OPTIONS}" for name in PHASES[:count]]
        text = run_passes(source, folder / f"{phase}.mlir", *phases).read_text()
        found = [name for name, mark in marks.items() if mark in text]
        assert found == list(PHASES[1:count]), f"after {phase}: {found}"
    whole = run_passes(source, folder / "whole.mlir", "weft-pipeline" + ALL_OPTIONS)
    assert whole.read_text() == text


def test_train_phase(folder):
    phases = [f"weft-{name}-phase{{train}}" for name in (*PHASES, "train")]
    source = import_decoder(folder)
    text = run_passes(source, folder / "phases.mlir", *phases).read_text()
    assert 'weft.name = "loss"' in text
    whole = run_passes(source, folder / "whole.mlir", "weft-pipeline{train}")
    assert whole.read_text() == text


def test_linalg_with_external_weights(folder):
    lower = "weft-to-linalg{external-weights keep=rope,attention}"
    output = folder / "out.mlir"
    run_passes(import_decoder(folder), output, "weft-pipeline", lower)
    text = run_tool("mlir-opt", output).stdout
    assert "ml_program.global public mutable @embedding : tensor<101x64xf32>" in text
    assert text.count("call @weft_rope_") == 2 * DECODER.layer_count
    assert text.count("call @weft_attention_") == DECODER.layer_count


def test_threads_change_nothing(folder):
    copies = 16
    source = import_decoder(folder)
    text = source.read_text()
    (function,) = re.findall(r"^  func\.func @main.*?^  }.*?\n", text, re.M | re.S)
    functions = (function.replace("@main", f"@copy{i}") for i in range(copies))
    source.write_text(text.replace(function, "".join(functions)))

    for passes in (
        ["weft-pipeline{autocast=bf16 kv-cache=16 tensor-parallel=2}"],
        ["weft-pipeline{lm-head-chunk=32}", "weft-to-linalg{keep=attention}"],
    ):
        serial = ["--mlir-disable-threading"]
        one = run_passes(source, folder / "one.mlir", *passes, flags=serial).read_text()
        attentions = re.findall(r"= (?:weft\.|call @weft_)attention", one)
        assert len(attentions) == copies * DECODER.layer_count
        assert run_passes(source, folder / "many.mlir", *passes).read_text() == one


run_tests(globals())
