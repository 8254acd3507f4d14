# RUN: %python %s %t
"""utils/node_tests.py sees each way in which a stand-in for weft-run fails."""

import os
import subprocess
import sys
from pathlib import Path

from support.runner import run_tests

SCRIPT = Path(__file__).parents[2] / "utils" / "node_tests.py"


def assert_outcome(folder, commands, outcome):
    tool = folder / "weft-run"
    tool.write_text(f"#!/bin/sh\n{commands}\n")
    tool.chmod(0o755)
    failures = folder / "failures.txt"
    done = subprocess.run(
        [sys.executable, SCRIPT, "--only=^test_abs$", f"--failures={failures}"],
        env=os.environ | {"PATH": f"{folder}{os.pathsep}{os.environ['PATH']}"},
        capture_output=True,
        text=True,
        check=False,
    )
    assert done.returncode == 1, done
    assert f"{outcome}: test_abs (Abs)" in done.stdout, done
    assert f"Abs: 1 of 1 did not pass\n  1 {outcome}: " in failures.read_text()


def test_crash(folder):
    assert_outcome(folder, "echo 'error: Abs' >&2; kill -KILL $$", "crashed")


def test_named_refusal(folder):
    assert_outcome(folder, "echo 'error: Abs is too hard' >&2; exit 1", "refused")


def test_unnamed_refusal(folder):
    assert_outcome(folder, "echo 'error: too hard' >&2; exit 1", "wrong")


def test_wrong_values(folder):
    copy = 'mkdir "${3#*=}" && cp "${2#*=}/input_0.pb" "${3#*=}/output_0.pb"'
    assert_outcome(folder, copy, "wrong")


run_tests(globals())
