"""Reads a checkpoint of training, which is a safetensors file, without loading it."""

import json
from pathlib import Path

import numpy as np

from support.tensors import Tensors

TYPES = {"F32": "<f4", "F64": "<f8", "I64": "<i8", "I8": "i1", "U8": "u1"}


def read_checkpoint(file: Path) -> Tensors:
    data = np.memmap(file, mode="r")
    start = 8 + int.from_bytes(data[:8].tobytes(), "little")
    header = json.loads(data[8:start].tobytes())
    del header["__metadata__"]
    return {
        name: data[start:][slice(*entry["data_offsets"])]
        .view(TYPES[entry["dtype"]])
        .reshape(entry["shape"])
        for name, entry in header.items()
    }
