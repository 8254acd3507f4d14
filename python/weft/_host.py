"""Shares tensors in the host's memory with other frameworks, through DLPack.

NumPy does that too, but not for bf16 and fp8.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np

from weft import _dlpack
from weft._types import Array, get_dtype

_ELEMENTS = {described: element for element, described in _dlpack.TYPES.items()}
# DLPack's codes for the types that NumPy does not export.
_NARROW_CODES = {
    "bfloat16": 4,
    "float8_e4m3fn": 10,
    "float8_e4m3fnuz": 11,
    "float8_e5m2": 12,
    "float8_e5m2fnuz": 13,
    "float8_e8m0fnu": 14,
}


class _Loan:
    """Keeps a tensor alive, and shows NumPy its elements as unsigned integers."""

    def __init__(self, value: Any) -> None:
        try:
            self._capsule = value.__dlpack__(max_version=(1, 0))
        except TypeError:
            # It follows a DLPack from before 1.0.
            self._capsule = value.__dlpack__()
        tensor = _dlpack.read(self._capsule)
        if tensor.device_type not in (_dlpack.HOST, _dlpack.PINNED_HOST):
            raise BufferError("it is not in the host's memory")
        element = _ELEMENTS.get((tensor.code, tensor.bits))
        if element is None or tensor.lanes != 1:
            raise BufferError("Weft does not take its element type")
        self.dtype = get_dtype(element)

        width = self.dtype.itemsize
        strides = tensor.strides[: tensor.rank] if tensor.strides else ()
        # An empty tensor may have no address, which NumPy would refuse.
        address = (tensor.data or width) + tensor.byte_offset
        self.__array_interface__ = {
            "version": 3,
            "data": (address, not _dlpack.is_writable(self._capsule)),
            "typestr": f"=u{width}",
            "shape": tuple(tensor.shape[: tensor.rank]),
            "strides": tuple(stride * width for stride in strides) or None,
        }


def view(value: object) -> Array:
    """As `np.asarray`, which it falls back on for what cannot be lent."""
    if not isinstance(value, np.ndarray) and hasattr(value, "__dlpack__"):
        try:
            loan = _Loan(value)
            return np.asarray(loan).view(loan.dtype)
        except _dlpack.REFUSALS:
            if not hasattr(value, "__array__"):
                raise
    return np.asarray(value)


def is_lent(array: Array) -> bool:
    """Whether `array` shows another framework's tensor, and not a copy of it."""
    owner: object = array
    while isinstance(owner, np.ndarray):
        owner = owner.base
    return isinstance(owner, _Loan)


class _NarrowArray(np.ndarray[Any, Any]):
    """Differs from a plain array only in that DLPack can export it."""

    def __dlpack__(self, /, **options: Any) -> Any:
        plain = np.asarray(self)
        if self.dtype.name not in _NARROW_CODES:
            return plain.__dlpack__(**options)
        capsule = plain.view(f"u{self.itemsize}").__dlpack__(**options)
        _dlpack.read(capsule).code = _NARROW_CODES[self.dtype.name]
        return capsule

    def __array_wrap__(
        self, array: Any, context: Any = None, return_scalar: bool = False, /
    ) -> Any:
        return np.asarray(array)[()] if array.ndim == 0 else np.asarray(array)

    def __reduce_ex__(self, protocol: Any, /) -> Any:
        return np.asarray(self).__reduce_ex__(protocol)


def allocate(shape: Sequence[int], dtype: np.dtype[Any]) -> Array:
    array = np.empty(shape, dtype)
    # A type's name is slow to get, and NumPy's own types are built in.
    is_narrow = dtype.isbuiltin != 1 and dtype.name in _NARROW_CODES
    return array.view(_NarrowArray) if is_narrow else array
