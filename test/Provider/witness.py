# RUN: %python %s %t
"""--verify asks ONNX Runtime too, which needs the same headers as the provider."""

import numpy as np
import onnx.parser

from support.check_model import save_model
from support.faulty import rotation_model
from support.provider import find_onnxruntime
from support.refusals import assert_refused
from support.runner import run_tests
from support.tensors import write_inputs
from support.tools import run_tool


def command(model, output, *flags, library=None):
    library = find_onnxruntime() if library is None else library
    source = save_model(model, output.parent)
    words = ["opt-tool", source, "--verify", *flags, "-o", output]
    return ["env", f"WEFT_ONNXRUNTIME={library}", *words]


def parse(text):
    return onnx.parser.parse_model('<ir_version: 10, opset_import: ["": 18]>' + text)


def test_it_names_its_witnesses(folder):
    for name in ("out.onnx", "out.so"):
        log = run_tool(*command(rotation_model(), folder / name)).stderr
        assert "against the unoptimised model" in log, log
        assert "against the source in ONNX Runtime 1." in log, log
        assert ("the output in ONNX Runtime 1." in log) == (name == "out.onnx"), log


def test_output_from_mlir_is_run_too(folder):
    *words, output = command(rotation_model(), folder / "out.mlir")
    run_tool(*words, output)
    env = words[:2]
    log = run_tool(*env, "opt-tool", output, "--verify", "-o", folder / "o.onnx").stderr
    assert "the output in ONNX Runtime 1." in log, log


def test_without_the_library(folder):
    model = parse("g (float[n] x) => (float[n] y) { y = Tanh(x) }")
    for library in ("", folder / "missing.so", "libm.so.6"):
        log = run_tool(*command(model, folder / "out.onnx", library=library)).stderr
        assert "ONNX Runtime was no witness; set WEFT_ONNXRUNTIME" in log, log


def test_source_that_onnx_runtime_cannot_run(folder):
    model = parse("g (bfloat16[n] x) => (bfloat16[n] y) { y = Tanh(x) }")
    log = run_tool(*command(model, folder / "out.so")).stderr
    assert "does not run the source" in log, log


def test_values_that_only_onnx_runtime_contradicts(folder):
    """Its Sigmoid rounds otherwise than Weft's, and the modulus magnifies that."""
    model = parse("""g (float[n] x) => (float[n] y)
        <float gain = {16777216}, float modulus = {7}> {
      a = Sigmoid(x)
      b = Mul(a, gain)
      y = Mod<fmod = 1>(b, modulus)
    }""")
    write_inputs(folder / "data", {"x": np.linspace(1, 2, 99, dtype="f")}, "npy")
    given = f"--verify-inputs={folder / 'data'}"
    run_tool(*command(model, folder / "alone.onnx", given, library=""))
    phrases = "MISMATCH", "agrees with the unoptimised model, but ONNX Runtime does not"
    assert_refused(command(model, folder / "out.onnx", given), folder, *phrases)


run_tests(globals())
