"""DLPack's structs and capsules, through which frameworks share tensors."""

import ctypes
from collections.abc import Sequence
from ctypes import POINTER, c_char_p, c_int32, c_int64, c_uint8, c_void_p, py_object
from typing import Any

import numpy as np

HOST, CUDA, PINNED_HOST = 1, 2, 3
#: What frameworks raise for a tensor that they cannot lend.
REFUSALS = BufferError, RuntimeError, TypeError, ValueError
#: How DLPack and the driver both name CUDA's default stream.
DEFAULT_STREAM = 1

#: DLPack's code and bits for each of ONNX's element types that it has.
TYPES = {
    1: (2, 32),
    2: (1, 8),
    3: (0, 8),
    4: (1, 16),
    5: (0, 16),
    6: (0, 32),
    7: (0, 64),
    9: (6, 8),
    10: (2, 16),
    11: (2, 64),
    12: (1, 32),
    13: (1, 64),
    16: (4, 16),
    17: (10, 8),
    18: (11, 8),
    19: (12, 8),
    20: (13, 8),
    24: (14, 8),
}


class DLTensor(ctypes.Structure):
    _fields_ = (
        ("data", c_void_p),
        ("device_type", c_int32),
        ("device", c_int32),
        ("rank", c_int32),
        ("code", c_uint8),
        ("bits", c_uint8),
        ("lanes", ctypes.c_uint16),
        ("shape", POINTER(c_int64)),
        ("strides", POINTER(c_int64)),
        ("byte_offset", ctypes.c_uint64),
    )

    def is_dense(self) -> bool:
        expected = 1
        for axis in reversed(range(self.rank if self.strides else 0)):
            if self.shape[axis] > 1 and self.strides[axis] != expected:
                return 0 in self.shape[: self.rank]
            expected *= self.shape[axis]
        return True


class _VersionedTensor(ctypes.Structure):
    _fields_ = (
        ("major", ctypes.c_uint32),
        ("minor", ctypes.c_uint32),
        ("context", c_void_p),
        ("deleter", c_void_p),
        ("flags", ctypes.c_uint64),
        ("tensor", DLTensor),
    )


_READ_ONLY, _COPIED = 1, 2


def describe(
    address: int | None, place: tuple[int, int], element: int, shape: Sequence[int]
) -> DLTensor:
    sizes = (c_int64 * len(shape))(*shape)
    # A type that DLPack lacks is refused where it is used.
    return DLTensor(address, *place, len(shape), *TYPES.get(element, (0, 0)), 1, sizes)


_open_capsule = ctypes.PYFUNCTYPE(c_void_p, py_object, c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)
_is_capsule = ctypes.PYFUNCTYPE(ctypes.c_int, py_object, c_char_p)(
    ("PyCapsule_IsValid", ctypes.pythonapi)
)


def _read_versioned(capsule: object) -> _VersionedTensor | None:
    if not _is_capsule(capsule, b"dltensor_versioned"):
        return None
    return _VersionedTensor.from_address(_open_capsule(capsule, b"dltensor_versioned"))


class _Carrier(np.ndarray[Any, Any]):
    """An array of no use but to keep an exported tensor's owner alive."""

    owner: object


def export(tensor: DLTensor, owner: object) -> object:
    """NumPy makes the capsule, and the dense `tensor` then replaces the one in it.

    A capsule may be dropped while an exception is raised, when no deleter that is
    written in Python can run.
    """
    carrier = np.empty((0,) * tensor.rank).view(_Carrier)
    carrier.owner = owner
    capsule = carrier.__dlpack__()
    exported = read(capsule)
    # NumPy frees the shape, so it must stay NumPy's.
    for axis in range(tensor.rank):
        exported.shape[axis] = tensor.shape[axis]
    for field, _ in DLTensor._fields_:
        if field != "shape":
            setattr(exported, field, getattr(tensor, field))
    return capsule


def read(capsule: object) -> DLTensor:
    """The result is valid for as long as the capsule lives."""
    if versioned := _read_versioned(capsule):
        tensor: DLTensor = versioned.tensor
        return tensor
    return DLTensor.from_address(_open_capsule(capsule, b"dltensor"))


def is_writable(capsule: object) -> bool:
    """Whether writing is allowed, and changes the tensor that was exported."""
    versioned = _read_versioned(capsule)
    return versioned is None or not versioned.flags & (_READ_ONLY | _COPIED)
