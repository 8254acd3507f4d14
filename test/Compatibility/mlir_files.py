# RUN: env WEFT_PLUGIN=%plugin %python %s %t
"""MLIR and side files that release 0.1.0 wrote give the values of their source."""

import os
from pathlib import Path

from support.check_model import MODEL_TOLERANCE
from support.compare import assert_same
from support.decoder import pad_inputs, trim_caches
from support.precision import result_types
from support.quantization import with_rounded_weights
from support.ranks import Job
from support.reference import Reference
from support.released import CAPACITY, DECODER
from support.runner import run_tests
from support.tools import compile_model, run_model, run_tool

FILES = Path(__file__).parent / "Inputs/0.1.0"
INPUTS = DECODER.inputs(length=5, past=3, left_padding=(0, 2))
EXPECTED = Reference(FILES / "model.onnx").run(INPUTS)


def test_run_and_are_written_again(folder):
    for name in ("imported", "fused", "kept-wide"):
        old = FILES / f"{name}.mlir"
        for path in (old, compile_model(old, folder / old.name)):
            assert_same(run_model(path, INPUTS, folder), EXPECTED, MODEL_TOLERANCE)


def test_cache(folder):
    actual = run_model(FILES / "cached.mlir", pad_inputs(INPUTS, CAPACITY), folder)
    assert_same(trim_caches(actual, 8), EXPECTED, MODEL_TOLERANCE)


def test_quantised(folder):
    expected = Reference(with_rounded_weights(FILES / "model.onnx", "int8")).run(INPUTS)
    actual = run_model(FILES / "quantised.mlir", INPUTS, folder)
    assert_same(actual, expected, MODEL_TOLERANCE)


def test_shards_and_stages(folder):
    library = compile_model(FILES / "placed.mlir", folder / "model.so")
    with Job(library, shards=2, stages=2) as job:
        assert_same(job.run(INPUTS), EXPECTED, MODEL_TOLERANCE)


def test_ops_stay_wide(folder):
    plugin = os.environ["WEFT_PLUGIN"]
    load = f"--load-dialect-plugin={plugin}", f"--load-pass-plugin={plugin}"
    pipeline = "--pass-pipeline=builtin.module(weft-precision-phase{autocast=bf16})"
    for command in (
        ["opt-tool", "--autocast=bf16"],
        [
            "mlir-opt",
            *load,
            pipeline,
            "--mlir-print-debuginfo",
            "--mlir-print-local-scope",
        ],
    ):
        types = result_types(
            run_tool(*command, FILES / "kept-wide.mlir").stdout, "linear"
        )
        assert types["layers.0.mlp.up.MatMul"] == "bf16", command[0]
        assert types["layers.1.mlp.up.MatMul"] == "f32", command[0]


run_tests(globals())
