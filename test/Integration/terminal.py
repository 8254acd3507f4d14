# RUN: %python %s %t
"""Progress is shown on a terminal only, and leaves nothing behind."""

import contextlib
import os
import pty
import subprocess

from support.check_model import save_model
from support.decoder import Decoder
from support.runner import run_tests
from support.tools import run_tool

ERASE = "\033[K"


def run_on_terminal(*command, term="xterm", status=0):
    """Returns what a terminal on standard error gets."""
    screen, terminal = pty.openpty()
    process = subprocess.Popen(
        command,
        stdout=subprocess.DEVNULL,
        stderr=terminal,
        env={**os.environ, "TERM": term},
    )
    os.close(terminal)
    received = b""
    # Linux ends the reading with an error once the other side is closed.
    with contextlib.suppress(OSError):
        while more := os.read(screen, 4096):
            received += more
    os.close(screen)
    assert process.wait() == status, received
    return received.decode().replace("\r\n", "\n")


def split_progress(text):
    """Returns the lines that were erased, and the text that stays."""
    *erased, last = text.split("\r" + ERASE)
    parts = [part.rpartition("\n") for part in erased]
    stays = "".join(before + newline for before, newline, _ in parts) + last
    assert "\r" not in stays, "a progress line was never erased"
    return [line for _, _, line in parts], stays


def save_decoder(folder):
    return save_model(Decoder(layer_count=1).model(), folder)


def test_steps_are_shown_and_erased(folder):
    command = ["opt-tool", save_decoder(folder), "-o", folder / f"{'long' * 30}.mlir"]
    steps, stays = split_progress(run_on_terminal(*command))
    assert steps[0] == "reading ..."
    assert "weft-fuse-attention ..." in steps
    assert steps[-1].startswith("writing ")
    assert max(map(len, steps)) < 80
    assert stays == run_tool(*command).stderr


def test_pipes_and_dumb_terminals_get_none(folder):
    command = ["opt-tool", save_decoder(folder), "-o", folder / "out.mlir"]
    piped = run_tool("env", "TERM=xterm", *command).stderr
    assert "..." not in piped and ERASE not in piped
    assert run_on_terminal(*command, term="dumb") == piped


def test_errors_start_on_a_clean_line(folder):
    source = save_decoder(folder)
    for arguments in (
        [folder / "missing.onnx"],
        [source, "--lm-head-chunk=some"],
        [source, "--emit=linalg", "--keep=ropes"],
        [source, "-o", folder / "missing" / "out.mlir"],
    ):
        _, stays = split_progress(run_on_terminal("opt-tool", *arguments, status=1))
        assert "error" in stays, stays


def test_weft_run_says_that_it_compiles(folder):
    flags = "--no-cache", "--prompt=1,2", "--generate=1"
    command = ["weft-run", save_decoder(folder), *flags]
    steps, _ = split_progress(run_on_terminal(*command))
    assert steps == ["compiling ..."]
    assert "compiling" not in run_tool(*command).stderr


run_tests(globals())
