# RUN: env MLIR_LIB_DIR=%mlir_lib_dir %python %s %t
"""A whole decoder goes through stock MLIR tools, and gives ONNX Runtime's values."""

from support.check_model import MODEL_TOLERANCE, save_model
from support.compare import assert_same
from support.decoder import Decoder, pad_inputs, trim_caches
from support.linalg import run_linalg
from support.reference import Reference
from support.runner import run_tests
from support.tools import compile_model, run_tool

DECODER = Decoder(vocabulary=11, width=16, head_size=4, mlp_width=24, layer_count=1)


def emit_linalg(folder, *flags):
    source = save_model(DECODER.model(), folder)
    output = folder / "out.mlir"
    return compile_model(source, output, "--emit=linalg", "--weights=inline", *flags)


def test_has_only_upstream_ops_and_no_side_file(folder):
    generic = run_tool("mlir-opt", emit_linalg(folder), "--mlir-print-op-generic")
    assert '"linalg.generic"' in generic.stdout
    assert '"weft.' not in generic.stdout
    assert not list(folder.glob("*.safetensors"))


def check_in_mlir_runner(folder, *flags):
    inputs = DECODER.inputs(length=3, past=2, left_padding=(0, 1))
    printed = run_linalg(emit_linalg(folder, *flags), inputs)
    expected = Reference(DECODER.model()).run(inputs)
    actual = dict(zip(expected, printed, strict=True))
    assert_same(actual, expected, MODEL_TOLERANCE)


def test_runs_with_fixed_sizes(folder):
    check_in_mlir_runner(folder, "--dim=batch=2,length=3,past=2,total=5")


def test_runs_with_dynamic_sizes(folder):
    check_in_mlir_runner(folder)


def test_runs_with_a_chunked_head(folder):
    check_in_mlir_runner(folder, "--lm-head-chunk=4")


def test_runs_with_a_fixed_cache(folder):
    inputs = DECODER.inputs(length=3, past=2, left_padding=(0, 1))
    printed = run_linalg(emit_linalg(folder, "--kv-cache=8"), pad_inputs(inputs, 8))
    expected = Reference(DECODER.model()).run(inputs)
    actual = dict(zip(expected, printed, strict=True))
    assert_same(trim_caches(actual, 5), expected, MODEL_TOLERANCE)


run_tests(globals())
