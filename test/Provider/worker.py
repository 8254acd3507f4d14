# RUN: %python %s %t
"""Whatever becomes of the process that compiles, the host gets right values."""

import os
import shutil
import signal
import sys
from pathlib import Path

import numpy as np
import onnx.parser

from support.provider import Session
from support.runner import run_tests

MODEL = onnx.parser.parse_model("""<ir_version: 10, opset_import: ["": 18]>
    g (float[n] x) => (float[n] y) { y = Tanh(x) }""")

# The provider looks for its worker beside itself, so a copy gets a stand-in.
ORIGINAL, COPY = Path(os.environ["WEFT_PROVIDER"]), Path(sys.argv[1], "lib").absolute()
WORKER = COPY / "weft/compile-worker"
WORKER.parent.mkdir(parents=True, exist_ok=True)
os.environ["WEFT_PROVIDER"] = shutil.copy(ORIGINAL, COPY)
REAL_WORKER = f'exec "{ORIGINAL.parent}/weft/compile-worker" "$@"'


def open_with_worker(script, folder, flags=None):
    WORKER.write_text(f"#!/bin/sh\nulimit -c 0\n{script}\n")
    WORKER.chmod(0o755)
    os.environ["TMPDIR"] = str(folder)
    session = Session(MODEL, flags)
    session.check(MODEL, {"x": np.float32([1, 2])})
    assert not list(folder.glob("weft*")), "temporary files are left"
    return session


def test_crash_and_kill(folder):
    for name in ("SEGV", "KILL"):
        session = open_with_worker(f"echo last words >&2; kill -{name} $$", folder)
        assert "ended without a result: last words" in session.log, session.log
        assert session.split == (1, 0)


def test_full_disk(folder):
    script = f"ulimit -f 8; {REAL_WORKER}"
    assert open_with_worker(script, folder, {"cached": "false"}).split == (1, 0)


def test_host_that_ignores_its_children(folder):
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    session = open_with_worker(REAL_WORKER, folder, {"cached": "false"})
    assert session.split == (0, 1), session.log


run_tests(globals())
