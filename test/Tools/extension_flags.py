# RUN: env NO_PLUGIN=%mlir_lib_dir/libmlir_float16_utils.so %python %s %t
"""--after and the plugin flags. outside-compiler.test loads a real plugin."""

import json
import os

from support.check_model import save_model
from support.decoder import Decoder
from support.refusals import assert_refused
from support.runner import run_tests
from support.tools import compile_model, count_ops, run_tool

MODEL = Decoder(layer_count=1).model()


def passes(folder, *flags):
    report = folder / "report.json"
    source = save_model(MODEL, folder)
    compile_model(source, folder / "out.mlir", f"--report={report}", *flags)
    return [each["name"] for each in json.loads(report.read_text())["passes"]]


def test_passes_run_after_their_phase(folder):
    names = passes(
        folder,
        "--tensor-parallel=2",
        "--after=place:symbol-dce",
        "--after=fuse:cse,canonicalize",
        "--after=import:strip-debuginfo",
    )
    order = ["strip-debuginfo", "weft-normalize", "weft-fuse-lm-head", "cse"]
    order += ["canonicalize", "weft-shard", "symbol-dce"]
    assert sorted(order, key=names.index) == order


def test_a_pass_sees_what_its_phase_made(folder):
    for phase, ropes in (("normalize", 2), ("fuse", 0)):
        passes(folder, f"--after={phase}:weft-decompose{{ops=rope,linear}}")
        found = count_ops(folder / "out.mlir")
        assert (found["rope"], found["attention"]) == (ropes, 1)


def test_a_phase_that_does_not_run_warns(folder):
    flags = ("--after=place:cse", "--stop-after=fuse")
    done = run_tool("opt-tool", save_model(MODEL, folder), *flags)
    assert "the run stops before --after=place:cse" in done.stderr


def test_refusals(folder):
    source, library = save_model(MODEL, folder), os.environ["NO_PLUGIN"]
    for flag, *phrases in (
        ("--after=fuse", "PHASE:PASSES"),
        ("--after=fusion:cse", "PHASE:PASSES", "normalize, fuse"),
        ("--after=fuse:absent", "'absent' does not refer to a registered pass"),
        (f"--load-pass-plugin={folder}/absent.so", "absent.so", "No such file"),
        (f"--load-dialect-plugin={folder}/absent.so", "absent.so", "No such file"),
        (f"--load-pass-plugin={library}", "entry point not found"),
        (f"--load-dialect-plugin={library}", "entry point not found"),
    ):
        command = ["opt-tool", source, flag, "-o", folder / "out.mlir"]
        assert_refused(command, folder, *phrases)


run_tests(globals())
