"""The schemes of --quantize, stated in NumPy."""

import json
from pathlib import Path

import ml_dtypes
import numpy as np
import onnx

from support.tensors import Array, Tensors
from support.tools import compile_model

SCHEMES = ("int8", "int4", "fp8", "ternary")
BITS = {"int8": 8, "int4": 4, "fp8": 8, "ternary": 2}
BLOCK = 32

_E4M3 = ml_dtypes.float8_e4m3fn
_SIDE_FILE_TYPES = {"I8": np.int8, "F8_E4M3": _E4M3, "F16": "<f2", "F32": "<f4"}


def read_stored(source: Path, *flags: str) -> Tensors:
    """The tensors in the side file of MLIR output."""
    mlir = compile_model(source, source.with_name("stored.mlir"), *flags)
    contents = mlir.with_suffix(".weights.safetensors").read_bytes()
    start = 8 + int.from_bytes(contents[:8], "little")
    return {
        name: np.frombuffer(
            contents[start:][slice(*entry["data_offsets"])],
            _SIDE_FILE_TYPES[entry["dtype"]],
        ).reshape(entry["shape"])
        for name, entry in json.loads(contents[8:start]).items()
        if entry.get("dtype") in _SIDE_FILE_TYPES
    }


def _divide(x: Array, scales: Array) -> Array:
    return np.asarray(x / np.where(scales == 0, 1, scales))


def _round_by_peak(x: Array, axis: int, is_float: bool) -> Array:
    """The largest magnitude along `axis` becomes the largest int8 or E4M3."""
    scales = np.abs(x).max(axis, keepdims=True) / np.float32(448 if is_float else 127)
    steps = _divide(x, scales)
    if is_float:
        return np.asarray(steps.clip(-448, 448).astype(_E4M3).astype(x.dtype) * scales)
    return np.asarray(np.rint(steps) * scales)


def round_to_int4(weight: Array, block_scales: Array) -> Array:
    scales = block_scales.astype(np.float32).repeat(BLOCK, axis=0)[: len(weight)]
    return np.asarray(np.rint(_divide(weight, scales)).clip(-8, 7) * scales)


def _round_to_ternary(weight: Array) -> Array:
    sizes = np.abs(weight)
    if ((sizes == 0) | (sizes == sizes.max(axis=0))).all():
        return weight
    mean = np.float32(sizes.mean(dtype=np.float64))
    return np.asarray(np.rint(weight / mean).clip(-1, 1) * mean)


def round_weight(weight: Array, scheme: str, name: str, stored: Tensors) -> Array:
    """Of a [depth, columns] matrix. Only int4's free choice of scales is read."""
    weight = weight.astype(np.float32)
    if scheme == "int4":
        return round_to_int4(weight, stored[f"{name}.int4.scales"])
    if scheme == "ternary":
        return _round_to_ternary(weight)
    return _round_by_peak(weight, 0, scheme == "fp8")


def hadamard(x: Array, block: int) -> Array:
    """weft.hadamard along the last axis."""
    matrix: Array = np.ones((1, 1))
    signs, other_signs = np.ones(1), np.ones(1)
    while len(matrix) < block:
        matrix = np.kron([[1, 1], [1, -1]], matrix)
        # This is the recurrence of the Rudin-Shapiro sequence.
        signs, other_signs = np.r_[signs, other_signs], np.r_[signs, -other_signs]
    matrix = signs[:, None] * matrix / np.sqrt(block)
    return np.asarray(x.reshape(-1, block) @ matrix).reshape(x.shape)


def round_activations(x: Array, scheme: str, threshold: float = 6) -> Array:
    """Of a [rows, depth] matrix, as --quantize-activations=narrow does."""
    x = x.astype(np.float32)
    if scheme == "int4":
        blocks = np.split(x, range(BLOCK, x.shape[1], BLOCK), axis=1)
        return np.hstack([_round_by_peak(block, 1, False) for block in blocks])
    is_outlier = (np.abs(x) > threshold).any(axis=0)
    is_outlier &= scheme == "int8" and threshold > 0
    rounded = _round_by_peak(np.where(is_outlier, 0, x), 1, scheme == "fp8")
    return np.where(is_outlier, x, rounded)


def with_rounded_weights(source: Path, scheme: str) -> onnx.ModelProto:
    """A Decoder's float model, with the weights that the scheme leaves it."""
    stored = read_stored(source, f"--quantize={scheme}") if scheme == "int4" else {}
    model = onnx.load(source)
    for tensor in model.graph.initializer:
        name, weight = tensor.name, onnx.numpy_helper.to_array(tensor)
        if name == "embedding":
            rounded = round_weight(weight.T, "int8", name, stored).T
        elif weight.ndim == 2:
            chosen = "int8" if name == "lm_head.weight" else scheme
            rounded = round_weight(weight, chosen, name, stored)
        else:
            continue
        tensor.raw_data = rounded.astype(weight.dtype).tobytes()
    return model


def relative_error(actual: Array, expected: Array) -> float:
    expected = expected.astype(np.float64)
    return float(np.linalg.norm(actual - expected) / np.linalg.norm(expected))
