"""Checks that a tool turns bad input down: status 1, the cause, and no output."""

from collections.abc import Sequence
from pathlib import Path

from support.tensors import Layout, Tensors, write_inputs
from support.tools import Word, run_command, run_tool

LFS_POINTER = f"""\
version https://git-lfs.github.com/spec/v1
oid sha256:{"0" * 64}
size 90387606
"""


def assert_refused(command: Sequence[Word], folder: Path, *phrases: str) -> None:
    """`folder` holds all that the command reads and all that it would write."""

    def contents() -> dict[Path, bytes]:
        return {file: file.read_bytes() for file in folder.rglob("*") if file.is_file()}

    before = contents()
    stderr = run_tool(*command, status=1).stderr
    # The folder is named after the test, and might itself contain a phrase.
    message = stderr.replace(str(folder), "")
    for phrase in phrases:
        assert phrase in message, f"{phrase!r} is not in the message:\n{stderr}"
    assert contents() == before, "the refused run added or changed a file"


def assert_model_refused(model: Path, folder: Path, *phrases: str) -> None:
    assert_refused(["opt-tool", model, "-o", folder / "out.mlir"], folder, *phrases)


def assert_inputs_refused(
    model: Path, inputs: Tensors, folder: Path, *phrases: str, layout: Layout = "npy"
) -> None:
    write_inputs(folder / "inputs", inputs, layout)
    assert_refused(run_command(model, folder), folder, *phrases)
