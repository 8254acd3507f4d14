"""A model's inputs and outputs, and the values that pass through them."""

import ctypes
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from weft import _dlpack, _host
from weft._device import DeviceArray
from weft._library import Library, Tensor
from weft._tools import Error
from weft._types import Array, get_dtype, spell_type


@dataclass(frozen=True)
class TensorInfo:
    """An input or output, as ONNX Runtime's NodeArg describes one."""

    name: str
    #: As in "tensor(float)".
    type: str
    #: A dynamic size is None.
    shape: list[int | None]
    dtype: np.dtype[Any]
    #: The source's name for each dynamic axis, such as "batch", or else None.
    labels: list[str | None] = field(default_factory=list)


class Borrowed:
    """A tensor on a GPU that another framework lends for the length of a run."""

    def __init__(self, value: Any, stream: int | None) -> None:
        self._capsule = value.__dlpack__(stream=stream or _dlpack.DEFAULT_STREAM)
        self.tensor = _dlpack.read(self._capsule)
        self.shape: tuple[int, ...] = tuple(self.tensor.shape[: self.tensor.rank])
        self.address: int = (self.tensor.data or 0) + self.tensor.byte_offset


Fed: TypeAlias = Array | DeviceArray | Borrowed


def is_on_gpu(value: object) -> bool:
    get_place = getattr(value, "__dlpack_device__", None)
    return get_place is not None and get_place()[0] == _dlpack.CUDA


class Port:
    """What the signature says of an input or output."""

    def __init__(self, tensor: Tensor, labels: Mapping[str, Sequence[str]]) -> None:
        self.name: str = tensor.name.decode(errors="surrogateescape")
        self.code: int = tensor.type
        self.shape: list[int] = tensor.shape[: tensor.rank]
        self.dtype = get_dtype(self.code)
        self._labels = labels.get(self.name, ())

    def describe(self) -> TensorInfo:
        shape = [None if size < 0 else size for size in self.shape]
        # Flags can change a tensor's rank, or fix a size that the source labels.
        named = self._labels if len(self._labels) == len(shape) else [""] * len(shape)
        labels = [
            label if label and size is None else None
            for label, size in zip(named, shape, strict=True)
        ]
        return TensorInfo(self.name, spell_type(self.dtype), shape, self.dtype, labels)

    def convert(self, value: ArrayLike) -> Array:
        """Copies only what is not yet a dense row-major array."""
        try:
            array = _host.view(value)
            # Python's numbers have no width of their own.
            is_plain = type(value) in (list, tuple, bool, int, float)
            kinds = {"b": "b", "i": "biu", "u": "biu"}.get(self.dtype.kind, "biuf")
            if is_plain and (array.dtype.kind in kinds or array.size == 0):
                array = np.asarray(value, self.dtype)
        except (OverflowError, *_dlpack.REFUSALS) as error:
            raise Error(f"the input '{self.name}' cannot be read: {error}") from error
        if array.dtype != self.dtype:
            raise Error(
                f"the input '{self.name}' must have type {self.dtype}, "
                f"not {array.dtype}"
            )
        if array.flags.c_contiguous and array.flags.aligned:
            return array
        return array.copy(order="C")

    def check_state(self, value: ArrayLike) -> Array:
        array = self.convert(value)
        is_shared = array is value or _host.is_lent(array)
        if not is_shared or not array.flags.writeable:
            raise Error(
                f"the input '{self.name}' is updated in place, "
                "so it must be a writable C-contiguous array"
            )
        return array

    def borrow(self, value: object, stream: int | None) -> Borrowed:
        try:
            borrowed = Borrowed(value, stream)
        except _dlpack.REFUSALS as error:
            raise Error(f"the input '{self.name}' cannot be read: {error}") from error
        if (borrowed.tensor.code, borrowed.tensor.bits) != _dlpack.TYPES.get(self.code):
            raise Error(f"the input '{self.name}' must have type {self.dtype}")
        if not borrowed.tensor.is_dense():
            raise Error(
                f"the input '{self.name}' is on a GPU, so it must be contiguous"
            )
        return borrowed

    def view(self, array: Fed) -> Tensor:
        rank = len(array.shape)
        name = self.name.encode(errors="surrogateescape")
        address = array.ctypes.data if isinstance(array, np.ndarray) else array.address
        return Tensor(
            name, self.code, rank, (ctypes.c_int64 * rank)(*array.shape), address
        )

    def copy(self, library: Library, tensor: Tensor, to_gpu: bool) -> Any:
        shape = tensor.shape[: tensor.rank]
        array = (
            DeviceArray(library, self.code, self.dtype, shape)
            if to_gpu
            else _host.allocate(shape, self.dtype)
        )
        library.copy(self.view(array).data, tensor.data, array.nbytes)
        return array
