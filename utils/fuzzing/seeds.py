"""Writes valid files for utils/fuzz.sh to start from."""

import json
import struct
import sys
from pathlib import Path

import numpy as np
from onnx.backend.test.case.node import collect_testcases

LARGEST_SEED = 4096


def write_models(folder: Path) -> None:
    for case in collect_testcases(None):
        if case.model and case.model.ByteSize() <= LARGEST_SEED:
            (folder / case.name).write_bytes(case.model.SerializeToString())


def write_side_file(folder: Path) -> None:
    header = json.dumps(
        {
            "__metadata__": {"weft.version": "1", "weft.weights": "0"},
            "ids": {"dtype": "I64", "shape": [4], "data_offsets": [0, 32]},
            "weight": {"dtype": "F32", "shape": [2, 3], "data_offsets": [32, 56]},
        }
    ).encode()
    (folder / "seed").write_bytes(struct.pack("<Q", len(header)) + header + bytes(56))


def write_arrays(folder: Path) -> None:
    for index, dtype in enumerate(["<f4", ">i8", "?", ">f2"]):
        array = np.ones((2, 3, 2), dtype, order="F" if index % 2 else "C")
        np.save(folder / str(index), array)


if __name__ == "__main__":
    for name, write in [
        ("onnx", write_models),
        ("safetensors", write_side_file),
        ("npy", write_arrays),
    ]:
        folder = Path(sys.argv[1]) / name
        if not folder.exists():
            folder.mkdir(parents=True)
            write(folder)
