"""DLPack's structs and capsules, through which frameworks share tensors."""

import ctypes
from collections.abc import Sequence
from ctypes import POINTER, c_char_p, c_int32, c_int64, c_uint8, c_void_p, py_object
from typing import Any

HOST, CUDA = 1, 2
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


def describe(
    address: int | None, place: tuple[int, int], element: int, shape: Sequence[int]
) -> DLTensor:
    sizes = (c_int64 * len(shape))(*shape)
    # A type that DLPack lacks is refused where it is used.
    return DLTensor(address, *place, len(shape), *TYPES.get(element, (0, 0)), 1, sizes)


_Deleter = ctypes.CFUNCTYPE(None, c_void_p)


class _Managed(ctypes.Structure):
    _fields_ = (("tensor", DLTensor), ("context", c_void_p), ("deleter", _Deleter))


def _bind(name: str, result: Any, *parameters: Any) -> Any:
    return ctypes.PYFUNCTYPE(result, *parameters)((name, ctypes.pythonapi))


_new_capsule = _bind("PyCapsule_New", py_object, c_void_p, c_char_p, _Deleter)
_open_capsule = _bind("PyCapsule_GetPointer", c_void_p, c_void_p, c_char_p)
_is_named = _bind("PyCapsule_IsValid", ctypes.c_int, c_void_p, c_char_p)


class _Lender:
    """Keeps each exported tensor, and its owner, until its borrower is done."""

    #: A borrower renames the capsule, and calls the deleter itself.
    name = b"dltensor"

    def __init__(self) -> None:
        self.lent: dict[int, tuple[_Managed, object]] = {}
        self.is_named, self.open = _is_named, _open_capsule
        self.deleter = _Deleter(self.lent.pop)
        self.destructor = _Deleter(self.drop_unused)
        # A borrower may outlive this module as the interpreter ends.
        _bind("Py_IncRef", None, py_object)(self)

    def drop_unused(self, capsule: int) -> None:
        if self.is_named(capsule, self.name):
            del self.lent[self.open(capsule, self.name)]


_lender = _Lender()


def export(tensor: DLTensor, owner: object) -> object:
    managed = _Managed(tensor, None, _lender.deleter)
    _lender.lent[ctypes.addressof(managed)] = managed, owner
    return _new_capsule(ctypes.addressof(managed), _lender.name, _lender.destructor)


def read(capsule: object) -> DLTensor:
    """The result is valid for as long as the capsule lives."""
    return DLTensor.from_address(_open_capsule(id(capsule), _lender.name))
