"""Arrays in a GPU's memory."""

import math
import weakref
from collections.abc import Sequence
from typing import Any, NoReturn

import numpy as np
from numpy.typing import NDArray

from weft import _dlpack
from weft._library import Library


class DeviceArray:
    """A dense array on a session's GPU, which `torch.from_dlpack` and its like take."""

    def __init__(
        self, library: Library, element: int, dtype: np.dtype[Any], shape: Sequence[int]
    ) -> None:
        """Starts as zeros. The caller holds the library's lock."""
        self.dtype, self.shape = dtype, tuple(shape)
        self.nbytes = math.prod(shape) * dtype.itemsize
        self.address = library.allocate(self.nbytes)
        self._library, self._element = library, element
        self._place = _dlpack.CUDA, library.get_device()
        weakref.finalize(self, library.free, self.address, self.nbytes).atexit = False

    def numpy(self) -> NDArray[Any]:
        """Returns a copy on the host."""
        array = np.empty(self.shape, self.dtype)
        with self._library.hold():
            self._library.copy(array.ctypes.data, self.address, self.nbytes)
        return array

    def __array__(self, *options: object, **keywords: object) -> NoReturn:
        raise TypeError("the array is on a GPU; numpy() copies it to the host")

    def __copy__(self) -> "DeviceArray":
        with self._library.hold():
            copy = DeviceArray(self._library, self._element, self.dtype, self.shape)
            self._library.copy(copy.address, self.address, self.nbytes)
        return copy

    def __deepcopy__(self, memo: object) -> "DeviceArray":
        return self.__copy__()

    def __dlpack_device__(self) -> tuple[int, int]:
        return self._place

    def __dlpack__(self, stream: int | None = None) -> object:
        # Whatever wrote it has been waited for, so any stream may read it.
        tensor = _dlpack.describe(self.address, self._place, self._element, self.shape)
        return _dlpack.export(tensor, self)
