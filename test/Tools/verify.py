# RUN: %python %s %t
"""--verify accepts what is right, and names the pass that made something wrong."""

import re

import numpy as np
import onnx

from support.check_model import save_model
from support.decoder import Decoder
from support.faulty import REVERSE_ROPE, rotation_model
from support.reference import Reference
from support.refusals import assert_refused
from support.runner import run_tests
from support.tensors import write_inputs
from support.tools import run_tool

MODEL = rotation_model()
random = np.random.default_rng(0)
INPUTS = {
    "x": random.standard_normal((2, 2, 3, 8), np.float32),
    "angles": random.standard_normal((2, 1, 3, 4), np.float32),
}


def figures(stderr):
    """The error and the cosine that were printed last for each output."""
    lines = re.findall(r"^  (\S+): error (\S+), cosine ([-.\d]+)", stderr, re.M)
    return {name: (float(error), float(cosine)) for name, error, cosine in lines}


def assert_verified(stderr, model):
    found = figures(stderr)
    assert set(found) == {output.name for output in model.graph.output}, stderr
    assert all(error < 1e-4 and cosine > 0.9999 for error, cosine in found.values())
    assert "tolerance 0.0001" in stderr and "MISMATCH" not in stderr, stderr


def test_decoder_on_made_up_inputs(folder):
    model = Decoder(layer_count=1).model()
    source = save_model(model, folder)
    done = run_tool("opt-tool", source, "--verify", "-o", folder / "out.onnx")
    assert_verified(done.stderr, model)
    assert "verify: 4 runs" in done.stderr, "the model refused some made-up inputs"
    assert (folder / "out.onnx").exists()


def test_other_kinds_of_output(folder):
    source = save_model(MODEL, folder)
    for output in (folder / "out.mlir", folder / "model.so"):
        done = run_tool("opt-tool", source, "--verify", "-o", output)
        assert_verified(done.stderr, MODEL)
        assert output.exists()

    done = run_tool("opt-tool", source, "--verify")
    assert_verified(done.stderr, MODEL)
    assert "weft.rope" in done.stdout and "cosine" not in done.stdout


def test_given_inputs_and_outputs(folder):
    write_inputs(folder / "data", INPUTS, "pb")
    y = onnx.numpy_helper.from_array(Reference(MODEL).run(INPUTS)["y"], "y")
    onnx.save_tensor(y, folder / "data" / "output_0.pb")
    source = save_model(MODEL, folder)
    done = run_tool("opt-tool", source, f"--verify-inputs={folder / 'data'}")
    assert_verified(done.stderr, MODEL)
    assert "1 run " in done.stderr and "against the given outputs" in done.stderr


def test_given_outputs_that_differ(folder):
    right = Reference(MODEL).run(INPUTS)["y"]
    wrong = right + np.float32(0.5)
    write_inputs(folder / "data", INPUTS | {"y": wrong}, "npy")
    source = save_model(MODEL, folder)
    command = ["opt-tool", source, f"--verify-inputs={folder / 'data'}"]
    command += ["-o", folder / "out.mlir"]
    assert_refused(command, folder, "MISMATCH", "not with the outputs in")

    stderr = run_tool(*command, "--verify-tolerance=0.6").stderr
    error, cosine = figures(stderr)["y"]
    assert np.isclose(error, 0.5 / np.abs(wrong).max(), rtol=0.05), stderr
    lengths = np.linalg.norm(right) * np.linalg.norm(wrong)
    assert np.isclose(cosine, np.vdot(right, wrong) / lengths, atol=1e-5), stderr


def test_given_inputs_that_are_incomplete(folder):
    write_inputs(folder / "data", {"x": INPUTS["x"]}, "npy")
    source = save_model(MODEL, folder)
    command = ["opt-tool", source, f"--verify-inputs={folder / 'data'}"]
    assert_refused([*command, "-o", folder / "out.mlir"], folder, "angles")


def test_wrong_pass_is_named_and_nothing_is_written(folder):
    source = save_model(MODEL, folder)
    (folder / "out.onnx").write_text("an earlier result")
    command = ["test-opt-tool", source, *REVERSE_ROPE, "--verify"]
    command += ["-o", folder / "out.onnx", f"--report={folder / 'report.json'}"]
    assert_refused(command, folder, "MISMATCH", "first in the pass 'test-reverse-rope'")


def test_wrong_pass_prints_no_ir(folder):
    source = save_model(MODEL, folder)
    done = run_tool("test-opt-tool", source, *REVERSE_ROPE, "--verify", status=1)
    assert done.stdout == ""


def test_flags_that_cannot_verify(folder):
    command = ["opt-tool", save_model(MODEL, folder), "-o", folder / "out.mlir"]
    assert_refused([*command, "--verify-tolerance=-1"], folder, "not negative")
    assert_refused([*command, "--verify", "--emit=linalg"], folder, "linalg")


run_tests(globals())
