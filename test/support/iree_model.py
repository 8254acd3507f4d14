"""Compiles the output of --emit=linalg with IREE, unchanged, and runs it."""

import json
from pathlib import Path

import numpy as np
from iree import compiler, runtime  # type: ignore[import-untyped]

from support.tensors import Array, Tensors

DTYPES = {"F32": "float32", "I64": "int64", "BOOL": "bool"}


def read_side_file(mlir: Path) -> Tensors:
    contents = mlir.with_suffix(".weights.safetensors").read_bytes()
    start = 8 + int.from_bytes(contents[:8], "little")
    header = json.loads(contents[8:start])
    header.pop("__metadata__", None)
    weights = {}
    for name, entry in header.items():
        begin, end = (start + offset for offset in entry["data_offsets"])
        values = np.frombuffer(contents[begin:end], DTYPES[entry["dtype"]])
        weights[name] = values.reshape(entry["shape"])
    return weights


class IreeModel:
    """Sets a global for each weight in the side file."""

    def __init__(self, mlir: Path) -> None:
        code = compiler.compile_file(
            str(mlir),
            target_backends=["llvm-cpu"],
            extra_args=["--iree-llvmcpu-target-cpu=host"],
        )
        self._module = runtime.load_vm_flatbuffer(code, driver="local-sync")
        for name, values in read_side_file(mlir).items():
            self._module[f"global${name}$set"](values)

    def run(self, inputs: Tensors) -> list[Array]:
        """Takes and gives tensors in the function's order."""
        outputs = self._module["main"](*inputs.values())
        if not isinstance(outputs, tuple):
            outputs = (outputs,)
        return [np.array(output) for output in outputs]
