"""Calls a compiled model through its C interface, on the caller's own arrays."""

import ctypes
import os
from ctypes import POINTER, c_char_p, c_int64, c_void_p
from pathlib import Path
from typing import Self

import numpy as np
import onnx

from support.graph import onnx_type
from support.tensors import Array, Tensors

# The kernels-*.test files set this to run a test on another family of kernels.
CPU_FLAGS = [f"--cpu={cpu}"] if (cpu := os.environ.get("KERNELS_FOR")) else []


class RunError(Exception):
    """weftRun returned a message."""


class _Tensor(ctypes.Structure):
    _fields_ = (
        ("name", c_char_p),
        ("type", c_int64),
        ("rank", c_int64),
        ("shape", POINTER(c_int64)),
        ("data", c_void_p),
    )


class _State(ctypes.Structure):
    _fields_ = (
        ("input", c_int64),
        ("output", c_int64),
        ("position_axis", c_int64),
        ("sizes", c_void_p),
        ("stage", c_int64),
        ("shard_axis", c_int64),
        ("whole_size", c_int64),
        ("positions", c_void_p),
    )


class _Signature(ctypes.Structure):
    _fields_ = (
        ("version", c_int64),
        ("input_count", c_int64),
        ("inputs", POINTER(_Tensor)),
        ("output_count", c_int64),
        ("outputs", POINTER(_Tensor)),
        ("features", c_char_p),
        ("state_count", c_int64),
        ("states", POINTER(_State)),
    )


def _shapes(tensors: list[_Tensor]) -> dict[str, list[int]]:
    return {tensor.name.decode(): tensor.shape[: tensor.rank] for tensor in tensors}


def _read(tensor: _Tensor, inputs: list[Array]) -> Array:
    dtype = onnx.helper.tensor_dtype_to_np_dtype(tensor.type)
    shape = tensor.shape[: tensor.rank]
    for array in inputs:
        if array.size and array.ctypes.data == tensor.data:
            return array.reshape(shape)
    size = int(np.prod(shape)) * dtype.itemsize
    memory = (ctypes.c_char * size).from_address(tensor.data or 0)
    return np.frombuffer(memoryview(memory), dtype).reshape(shape).copy()


def runs_here(path: Path) -> bool:
    return not ctypes.CDLL(str(path)).weftCheckHost(None)


class Library:
    """One session, for a `with` block. An output in an input's memory is no copy."""

    def __init__(self, path: Path, threads: int = 1) -> None:
        self._code = code = ctypes.CDLL(str(path))
        code.weftGetSignature.restype = POINTER(_Signature)
        code.weftCreateSession.restype = c_void_p
        code.weftRun.restype = c_char_p
        signature = code.weftGetSignature().contents
        self.inputs = _shapes(signature.inputs[: signature.input_count])
        self.outputs = _shapes(signature.outputs[: signature.output_count])
        inputs, outputs = list(self.inputs), list(self.outputs)
        # For each input that is updated in place, its output and its position axis.
        self.states = {
            inputs[state.input]: (outputs[state.output], state.position_axis)
            for state in signature.states[: signature.state_count]
        }
        self._session = c_void_p(code.weftCreateSession(c_int64(threads)))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self._code.weftDestroySession(self._session)

    def run(self, inputs: Tensors) -> Tensors:
        arrays = [np.asarray(inputs[name], order="C") for name in self.inputs]
        given = (_Tensor * len(arrays))()
        for tensor, array in zip(given, arrays, strict=True):
            tensor.type, tensor.rank = onnx_type(array.dtype), array.ndim
            tensor.shape = (c_int64 * array.ndim)(*array.shape)
            tensor.data = array.ctypes.data
        results = (_Tensor * len(self.outputs))()
        if message := self._code.weftRun(self._session, given, results):
            raise RunError(message.decode())
        outputs = (_read(result, arrays) for result in results)
        return dict(zip(self.outputs, outputs, strict=True))
