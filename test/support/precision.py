"""What the tests of mixed precision share: tolerances, and checks of the output."""

import re
from collections.abc import Mapping
from pathlib import Path

import onnx

from support.check_model import save_model
from support.compare import assert_same
from support.library import CPU_FLAGS, Library
from support.onnx_output import write_onnx
from support.reference import Reference
from support.tensors import Tensors
from support.tools import compile_model, run_tool

# Ten times the spacing of each type's numbers above 1.
TOLERANCES = {"f16": 10 * 2.0**-10, "bf16": 10 * 2.0**-7}


def run_native(source: Path, inputs: Tensors, *flags: str) -> Tensors:
    # A process that loads one path twice gets the first library again.
    path = source.with_name(f"model{len(list(source.parent.glob('*.so')))}.so")
    run_tool("opt-tool", source, *flags, "-o", path)
    with Library(path, threads=2) as library:
        return library.run(inputs)


def check_autocast(
    model: onnx.ModelProto, folder: Path, inputs: Tensors, narrow: str, *flags: str
) -> None:
    """Compares native code, and in f16 also ONNX output, with the source."""
    source = save_model(model, folder)
    expected = Reference(model).run(inputs)
    flags = (f"--autocast={narrow}", *flags)
    assert_same(run_native(source, inputs, *flags), expected, TOLERANCES[narrow])
    if narrow == "f16":
        output = write_onnx(source, *flags)
        output.check_values(model, {"inputs": inputs}, TOLERANCES[narrow])


def load_for_cpu(source: Path, *flags: str) -> Library:
    path = compile_model(source, source.with_name("model.so"), *flags, *CPU_FLAGS)
    return Library(path, threads=2)


def result_types(ir: str, op: str) -> Mapping[str, str]:
    """For each node that became this op of the weft dialect, its element type."""
    pattern = rf'= weft\.{op} .*[<x](b?f\d+)> loc\((?:fused(?:<.*?>)?\[)*"([^"]+)"'
    return {node: element for element, node in re.findall(pattern, ir)}


def find_cancelling_casts(ir: str) -> list[str]:
    """The float casts that undo the cast that gives their operand."""
    pattern = r"(%\w+) = weft\.cast (%\w+) : \S*?(b?f\d+)> to \S*?(b?f\d+)>"
    casts = {match[1]: match for match in re.finditer(pattern, ir)}
    return [
        cast[0]
        for cast in casts.values()
        if cast[2] in casts and casts[cast[2]][3] == cast[4]
    ]
