# RUN: %python %s %t
"""--reproducer cuts a failure down to a lit test that fails in the same way."""

import re
import shlex

from support.check_model import save_model
from support.decoder import Decoder
from support.faulty import REVERSE_ROPE, rotation_model
from support.runner import run_tests
from support.tools import count_ops, run_tool


def reproduce(model, folder, *flags):
    """Returns the test, moved away from its model."""
    source = save_model(model, folder)
    flags = (*flags, f"--reproducer={folder / 'saved'}", "-o", folder / "out.mlir")
    done = run_tool("test-opt-tool", source, *flags, status=1)
    assert str(folder / "saved" / "reproducer.mlir") in done.stderr, done.stderr
    source.unlink()
    assert [file.name for file in folder.iterdir()] == ["saved"]
    return (folder / "saved").rename(folder / "moved") / "reproducer.mlir"


def run_line(test):
    """The command as lit would expand it, for the tool that has the wrong passes."""
    # The brackets keep lit from taking this line for a command of its own.
    (line,) = re.findall(r"^// RUN[:] opt-tool (.*)", test.read_text(), re.M)
    paths = {"%s": test, "%S": test.parent, "%t": test.parent / "scratch"}
    words = (re.sub("%.", lambda key: str(paths[key[0]]), w) for w in shlex.split(line))
    return ["test-opt-tool", *words]


def computing_ops(test):
    return {op: count for op, count in count_ops(test).items() if op != "constant"}


def test_mismatch(folder):
    test = reproduce(rotation_model(), folder, *REVERSE_ROPE, "--verify")
    assert computing_ops(test) == {"rope": 1}, test.read_text()
    command = run_line(test)
    assert "the pass 'test-reverse-rope'" in run_tool(*command, status=1).stderr
    # The test passes once the pass is mended.
    run_tool(*(word.replace("test-reverse-rope", "cse") for word in command))


def test_crash(folder):
    flags = ("--weft-fuse-attention", "--test-crash-on-attention")
    test = reproduce(Decoder().model(), folder, *flags)
    assert computing_ops(test) == {"attention": 1}, test.read_text()
    command = run_line(test)
    run_tool("not", "--crash", "env", "LLVM_DISABLE_SYMBOLIZATION=1", *command)
    run_tool(*(word.replace("test-crash-on-attention", "cse") for word in command))


def test_success_saves_nothing(folder):
    source = save_model(rotation_model(), folder)
    run_tool("opt-tool", source, f"--reproducer={folder / 'saved'}")
    assert not (folder / "saved").exists()


run_tests(globals())
