# REQUIRES: older-onnxruntime
# RUN: %python %s %t
"""--verify fails on output that ONNX Runtime cannot load, if it runs the source."""

import os
from pathlib import Path

import onnx.parser

from support.check_model import save_model
from support.refusals import assert_refused
from support.runner import run_tests
from support.tools import run_tool


def test_opset_that_is_too_new(folder):
    model = onnx.parser.parse_model("""<ir_version: 8, opset_import: ["": 18]>
        g (float[n] x) => (float[n] y) { y = Tanh(x) }""")
    (library,) = Path(os.environ["OLDER_ONNXRUNTIME"]).rglob("libonnxruntime.so.*")
    # A damaged heap can hang the handler of crashes.
    command = ["timeout", "--signal=KILL", "120"]
    command += ["env", f"WEFT_ONNXRUNTIME={library}", "opt-tool", "--verify"]
    command += [save_model(model, folder), "-o", folder / "out.onnx"]
    assert_refused([*command, "--opset=23"], folder, "does not load the output")
    assert "the output in ONNX Runtime" in run_tool(*command).stderr


run_tests(globals())
