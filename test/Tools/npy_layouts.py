# RUN: %python %s %t
"""weft-run reads an array however NumPy stored it, and refuses a damaged file."""

import numpy as np

from support.check_model import save_model
from support.compare import assert_same
from support.graph import Graph
from support.refusals import LFS_POINTER, assert_refused
from support.runner import run_tests
from support.tensors import read_outputs
from support.tools import run_command, run_tool

VALUES = np.arange(1, 25).reshape(2, 3, 4)
TYPES = ["float16", "float32", "float64", "int32", "int64"]


def write_model(folder, types):
    g = Graph()
    for name in types:
        x = g.input(name, ["rows", 3, 4], name)
        g.output(g.op("Neg", x), f"minus_{name}", ["rows", 3, 4], name)
    (folder / "inputs").mkdir()
    return save_model(g.model(), folder)


def check_reads(folder, order="C", byte_order="<", version=None):
    model = write_model(folder, TYPES)
    for name in TYPES:
        array = VALUES.astype(np.dtype(name).newbyteorder(byte_order), order=order)
        with (folder / "inputs" / f"{name}.npy").open("wb") as file:
            np.lib.format.write_array(file, array, version)
    run_tool(*run_command(model, folder))
    expected = {f"minus_{name}": -VALUES.astype(name) for name in TYPES}
    assert_same(read_outputs(folder / "outputs", "npy"), expected)


def test_fortran_order(folder):
    check_reads(folder, order="F")


def test_big_endian(folder):
    check_reads(folder, byte_order=">")


def test_both_in_the_latest_version(folder):
    check_reads(folder, order="F", byte_order=">", version=(3, 0))


def test_damaged_files(folder):
    model, file = write_model(folder, ["float32"]), folder / "inputs" / "float32.npy"
    np.save(file, VALUES.astype(np.float32))
    whole = file.read_bytes()
    huge = f"({2**62 + 2}, 3, 4), }}".encode()
    overflowing = whole.replace(b"(2, 3, 4), }".ljust(len(huge)), huge)
    longer = whole + whole[-4:]
    for content in (
        b"",
        whole[:20],
        whole[:-1],
        longer,
        overflowing,
        LFS_POINTER.encode(),
    ):
        file.write_bytes(content)
        assert_refused(run_command(model, folder), folder, file.name)


run_tests(globals())
