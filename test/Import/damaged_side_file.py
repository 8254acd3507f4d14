# RUN: %python %s %t
"""A side file whose header does not describe its data is refused."""

import json
import struct

from support.caps import capped
from support.external_data import affine_model, write
from support.refusals import assert_refused
from support.runner import run_tests
from support.tools import compile_model

SIDE_FILE = "out.weights.safetensors"


def header_and_data(folder):
    compile_model(write(folder / "model.onnx", affine_model()), folder / "out.mlir")
    content = (folder / SIDE_FILE).read_bytes()
    end = 8 + struct.unpack_from("<Q", content)[0]
    return content[8:end], content[end:]


def check_refused(folder, header, data, length=None):
    write(folder / SIDE_FILE, struct.pack("<Q", length or len(header)) + header + data)
    command = capped("opt-tool", folder / "out.mlir", "-o", folder / "again.mlir")
    assert_refused(command, folder, SIDE_FILE)


def test_header_length(folder):
    header, data = header_and_data(folder)
    for length in (1, len(header) + 16, 2**63, 2**64 - 1):
        check_refused(folder, header, data, length)


def test_header_that_is_no_json_object(folder):
    _, data = header_and_data(folder)
    for header in (b"", b"[]", b"{}", b'{"weight":', bytes(64), b"\xff" * 64):
        check_refused(folder, header, data)


def test_header_deeper_than_the_stack(folder):
    check_refused(folder, b'{"weight":' + b"[" * 10**6, header_and_data(folder)[1])


def test_entries(folder):
    header, data = header_and_data(folder)
    for key, values in [
        ("dtype", ["I32", "F99", 4, None]),
        ("shape", [[40, 48], [-48, -40], [2**61 + 48, 40], "48x40", None]),
        ("data_offsets", [[0], [0, 4], [7680, 0], [-8, 7672], [2**62, 2**62 + 7680]]),
    ]:
        for value in values:
            entries = json.loads(header)
            entries["weight"][key] = value
            check_refused(folder, json.dumps(entries).encode(), data)


def test_weights_that_overlap(folder):
    header, data = header_and_data(folder)
    entries = json.loads(header)
    start = entries["weight"]["data_offsets"][0]
    entries["bias"]["data_offsets"] = [start, start + 160]
    check_refused(folder, json.dumps(entries).encode(), data)


run_tests(globals())
