# RUN: clang -shared -fPIC %S/../Inputs/interrupt.c -o %t.so -ldl
# RUN: env INTERRUPTER=%t.so %python %s %t
"""A model and its data change together or not at all, and keep mode and links."""

import itertools
import os
import signal
import stat
import subprocess

import numpy as np

from support.check_model import save_model
from support.graph import Graph
from support.reference import Reference
from support.refusals import assert_refused
from support.runner import run_tests
from support.tools import compile_model, run_tool

X = {"x": np.ones((1, 32), np.float32)}


def save_layer(folder, seed):
    g = Graph(seed=seed)
    y = g.op("MatMul", g.input("x", [1, 32]), g.weight("w", [32, 32]))
    # An old model with new data would give a third result.
    g.output(g.op("Add", y, float(seed)), "y", [1, 32])
    return save_model(g.model(), folder / f"source{seed}")


def compute(model):
    if model.suffix == ".mlir":
        model = compile_model(model, model.parent.parent / "read.onnx")
    return Reference(model).run(X)["y"].tobytes()


def interrupted(how, call, *command):
    settings = {"LD_PRELOAD": os.environ["INTERRUPTER"], how: str(call)}
    return subprocess.run(
        command, env=os.environ | settings, capture_output=True, text=True, check=False
    )


def check_killed(folder, name):
    old, new = save_layer(folder, 1), save_layer(folder, 2)
    output, seen = folder / "out" / name, set()
    output.parent.mkdir()
    for call in itertools.count(1):
        compile_model(old, output, "--weights=file")
        assert len(list(output.parent.iterdir())) == 2, "leftovers were not pruned"
        command = "opt-tool", new, "--weights=file", "-o", output
        if (status := interrupted("KILL_AT", call, *command).returncode) == 0:
            break
        assert status == -signal.SIGKILL
        seen.add(compute(output))
    assert seen == {compute(old), compute(new)}


def test_onnx_is_killed_at_each_step(folder):
    check_killed(folder, "m.onnx")


def test_mlir_is_killed_at_each_step(folder):
    check_killed(folder, "m.mlir")


def test_each_step_fails(folder):
    output = folder / "out" / "m.onnx"
    output.parent.mkdir()
    compile_model(save_layer(folder, 1), output, "--weights=file")
    before = {file: file.read_bytes() for file in output.parent.iterdir()}
    command = "opt-tool", save_layer(folder, 2), "--weights=file", "-o", output
    for call in itertools.count(1):
        if (done := interrupted("FAIL_AT", call, *command)).returncode == 0:
            break
        assert done.returncode == 1 and "Input/output error" in done.stderr
        assert {file: file.read_bytes() for file in output.parent.iterdir()} == before
    # Two files are synced and renamed.
    assert call > 4


def test_mode_and_link_are_kept(folder):
    target, link = folder / "private.onnx", folder / "link.onnx"
    compile_model(save_layer(folder, 1), target).chmod(0o600)
    link.symlink_to(target.name)
    new = save_layer(folder, 2)
    compile_model(new, link)
    assert link.is_symlink() and stat.S_IMODE(target.stat().st_mode) == 0o600
    assert compute(target) == compute(new)


def test_side_file_of_the_input(folder):
    (folder / "out").mkdir()
    source = compile_model(save_layer(folder, 1), folder / "out" / "m.mlir")
    before = compute(source)
    run_tool("opt-tool", source, "--quantize=int8", "-o", source.with_suffix(".int8"))
    assert compute(source) == before

    renamed = source.rename(source.with_name("other.mlir"))
    command = ["opt-tool", renamed, "--quantize=int8", "-o", source]
    assert_refused(command, folder, "m.weights.safetensors", "is an input")


run_tests(globals())
