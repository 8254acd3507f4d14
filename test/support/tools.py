"""Calls opt-tool and weft-run, found on PATH, the way a user would."""

import os
import re
import shlex
import shutil
import subprocess
from collections import Counter
from pathlib import Path

from support.tensors import Layout, Tensors, read_outputs, write_inputs

Word = str | Path

#: What native code is compiled for, where a test does not say.
TARGET = os.environ.get("WEFT_TARGET")


class ToolError(Exception):
    """A tool is missing, or it ended with an unexpected status."""


def run_tool(*words: Word, status: int = 0) -> subprocess.CompletedProcess[str]:
    command = [str(word) for word in words]
    if shutil.which(command[0]) is None:
        raise ToolError(f"{command[0]} is not on PATH; utils/build.sh builds it")
    done = subprocess.run(
        command, capture_output=True, text=True, errors="replace", check=False
    )
    if done.returncode != status:
        raise ToolError(
            f"exit status {done.returncode} instead of {status} from\n"
            f"  {shlex.join(command)}\n{done.stderr}"
        )
    return done


def compile_model(source: Path, output: Path, *flags: str) -> Path:
    chooses = any(x.startswith(("--target", "--cpu", "--train")) for x in flags)
    if TARGET and output.suffix == ".so" and not chooses:
        flags += (f"--target={TARGET}",)
    run_tool("opt-tool", source, *flags, "-o", output)
    return output


def run_command(model: Path, folder: Path, *flags: str) -> list[Word]:
    """The command that turns folder/inputs into folder/outputs."""
    inputs, outputs = folder / "inputs", folder / "outputs"
    return ["weft-run", model, "--inputs", inputs, "--outputs", outputs, *flags]


def run_model(
    model: Path, inputs: Tensors, folder: Path, *flags: str, layout: Layout = "pb"
) -> Tensors:
    """Runs once. The files stay in `folder`, so that a failure can be replayed."""
    for earlier in (folder / "inputs", folder / "outputs"):
        shutil.rmtree(earlier, ignore_errors=True)
    write_inputs(folder / "inputs", inputs, layout)
    run_tool(*run_command(model, folder, *flags))
    return read_outputs(folder / "outputs", layout)


def count_ops(mlir: Path) -> Counter[str]:
    """How often each op of the weft dialect defines a value, by its short name."""
    return Counter(re.findall(r'^\s*%[^=\n]+= "?weft\.(\w+)', mlir.read_text(), re.M))
