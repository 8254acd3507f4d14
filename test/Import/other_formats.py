# RUN: %python %s %t
"""Checkpoints of other tools are named for what they are, whatever their suffix."""

import io
import json
import pickle
import struct
import zipfile

from support.refusals import assert_model_refused
from support.runner import run_tests


def check_refused(content, folder, own_name, phrase):
    for name in ("model.onnx", own_name):
        (folder / name).write_bytes(content)
        assert_model_refused(folder / name, folder, name, phrase)


def test_pytorch(folder):
    archive = io.BytesIO()
    with zipfile.ZipFile(archive, "w") as members:
        members.writestr("model/data.pkl", pickle.dumps({}, protocol=2))
    check_refused(archive.getvalue(), folder, "model.pt", "PyTorch")


def test_pytorch_before_zip_archives(folder):
    magic = pickle.dumps(0x1950A86A20F9469CFC6C, protocol=2)
    check_refused(magic + pickle.dumps(1001, 2), folder, "model.bin", "PyTorch")


def test_safetensors(folder):
    header = json.dumps({"w": {"dtype": "F32", "shape": [2], "data_offsets": [0, 8]}})
    # The header's length comes first, and some lengths look like ONNX's first field.
    for length in (64, 0x108, 0x708):
        content = struct.pack("<Q", length) + header.ljust(length).encode() + bytes(8)
        check_refused(content, folder, "model.st", "safetensors")


def test_gguf(folder):
    check_refused(b"GGUF" + struct.pack("<IQQ", 3, 0, 0), folder, "model.gguf", "GGUF")


run_tests(globals())
