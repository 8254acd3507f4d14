"""Runs a model as native code on NumPy arrays."""

from __future__ import annotations

import ctypes
import os
import tempfile
import weakref
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self, TypeAlias, Unpack

import numpy as np
from numpy.typing import ArrayLike, NDArray

from weft import _dlpack
from weft._device import DeviceArray
from weft._flags import Flags, StrPath
from weft._keywords import spell
from weft._library import Library, Tensor
from weft._optimize import compile_model
from weft._tools import Error

if TYPE_CHECKING:
    from onnx import ModelProto

Array: TypeAlias = NDArray[Any]

# NumPy's names for ONNX's element types.
_TYPE_NAMES = {
    1: "float32",
    2: "uint8",
    3: "int8",
    4: "uint16",
    5: "int16",
    6: "int32",
    7: "int64",
    9: "bool",
    10: "float16",
    11: "float64",
    12: "uint32",
    13: "uint64",
}
# These are the names in ml_dtypes, which also keeps an element in a byte at least.
_NARROW_NAMES = {
    16: "bfloat16",
    17: "float8_e4m3fn",
    18: "float8_e4m3fnuz",
    19: "float8_e5m2",
    20: "float8_e5m2fnuz",
    21: "uint4",
    22: "int4",
    23: "float4_e2m1fn",
    24: "float8_e8m0fnu",
    25: "uint2",
    26: "int2",
}
_ONNX_NAMES = {
    "float32": "float",
    "float64": "double",
    "float4_e2m1fn": "float4e2m1",
    "float8_e8m0fnu": "float8e8m0",
}


@dataclass(frozen=True)
class TensorInfo:
    """An input or output, as ONNX Runtime's NodeArg describes one."""

    name: str
    #: As in "tensor(float)".
    type: str
    #: A dynamic size is None.
    shape: list[int | None]
    dtype: np.dtype[Any]


def _get_dtype(code: int) -> np.dtype[Any]:
    if code in _TYPE_NAMES:
        return np.dtype(_TYPE_NAMES[code])
    name = _NARROW_NAMES[code]
    try:
        import ml_dtypes
    except ImportError as error:
        raise Error(f"{name} inputs and outputs need the ml_dtypes package") from error
    dtype: np.dtype[Any] = np.dtype(getattr(ml_dtypes, name))
    return dtype


class _Borrowed:
    """A tensor on a GPU that another framework lends for the length of a run."""

    def __init__(self, value: Any, stream: int | None) -> None:
        self._capsule = value.__dlpack__(stream=stream or _dlpack.DEFAULT_STREAM)
        self.tensor = _dlpack.read(self._capsule)
        self.shape: tuple[int, ...] = tuple(self.tensor.shape[: self.tensor.rank])
        self.address: int = (self.tensor.data or 0) + self.tensor.byte_offset


_Fed: TypeAlias = Array | DeviceArray | _Borrowed


def _is_on_gpu(value: object) -> bool:
    get_place = getattr(value, "__dlpack_device__", None)
    return get_place is not None and get_place()[0] == _dlpack.CUDA


class _Port:
    """What the signature says of an input or output."""

    def __init__(self, tensor: Tensor) -> None:
        self.name: str = tensor.name.decode(errors="surrogateescape")
        self.code: int = tensor.type
        self.shape: list[int] = tensor.shape[: tensor.rank]
        self.dtype = _get_dtype(self.code)

    def describe(self) -> TensorInfo:
        element = _ONNX_NAMES.get(self.dtype.name, self.dtype.name.replace("_", ""))
        shape = [None if size < 0 else size for size in self.shape]
        return TensorInfo(self.name, f"tensor({element})", shape, self.dtype)

    def convert(self, value: ArrayLike) -> Array:
        """Copies only what is not yet a dense row-major array."""
        try:
            array = np.asarray(value)
            # Python's numbers have no width of their own.
            is_plain = type(value) in (list, tuple, bool, int, float)
            kinds = {"b": "b", "i": "biu", "u": "biu"}.get(self.dtype.kind, "biuf")
            if is_plain and (array.dtype.kind in kinds or array.size == 0):
                array = np.asarray(value, self.dtype)
        except (OverflowError, TypeError, ValueError) as error:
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
        if array is not value or not array.flags.writeable:
            raise Error(
                f"the input '{self.name}' is updated in place, "
                "so it must be a writable C-contiguous array"
            )
        return array

    def borrow(self, value: object, stream: int | None) -> _Borrowed:
        try:
            borrowed = _Borrowed(value, stream)
        except (BufferError, RuntimeError, TypeError) as error:
            raise Error(f"the input '{self.name}' cannot be read: {error}") from error
        if (borrowed.tensor.code, borrowed.tensor.bits) != _dlpack.TYPES.get(self.code):
            raise Error(f"the input '{self.name}' must have type {self.dtype}")
        if not borrowed.tensor.is_dense():
            raise Error(
                f"the input '{self.name}' is on a GPU, so it must be contiguous"
            )
        return borrowed

    def view(self, array: _Fed) -> Tensor:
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
            else np.empty(shape, self.dtype)
        )
        library.copy(self.view(array).data, tensor.data, array.nbytes)
        return array


def _open(
    model: StrPath | ModelProto, threads: int, device: int, flags: Flags
) -> Library:
    if isinstance(model, str | os.PathLike) and Path(model).suffix.lower() == ".so":
        if words := spell(flags):
            raise Error(f"{model} is compiled already, so {words[0]} cannot apply")
        return Library(Path(model), threads, device)
    # A loaded library outlives its file.
    with tempfile.TemporaryDirectory(prefix="weft-") as folder:
        compile_model(model, Path(folder, "model.so"), flags)
        return Library(Path(folder, "model.so"), threads, device)


class Session:
    """Runs a model as native code, in the manner of ONNX Runtime's InferenceSession.

    `model` is a ModelProto or an .onnx or .mlir file, which is compiled with these
    `Flags`, or an .so file from opt-tool. 0 `threads` means one for each CPU.
    Under `target="cuda"`, `device` is the number of the GPU.

    State, such as the caches under `kv_cache`, is left out of `get_inputs` and
    `get_outputs`. The session keeps it from run to run, starting with zeros. If it
    is fed, the caller's array is updated in place instead.

    Threads may share a session, and take turns in it. Separate sessions run at
    the same time, as a run does not hold the interpreter's lock.
    """

    def __init__(
        self,
        model: StrPath | ModelProto,
        threads: int = 0,
        *,
        device: int = 0,
        **flags: Unpack[Flags],
    ) -> None:
        if threads < 0:
            raise Error(f"the number of threads must not be negative: {threads}")
        self._library = _open(model, threads, device, flags)
        self._release = weakref.finalize(self, self._library.close)
        # A daemon thread may still be in a run when the interpreter ends.
        self._release.atexit = False
        self._kept: dict[int, _Fed] = {}
        # Their views last while the sizes that they follow from do.
        self._kept_views: dict[int, Tensor] = {}
        self._kept_for: list[tuple[int, ...]] = []

        signature = self._library.signature
        self._inputs = list(map(_Port, signature.inputs[: signature.input_count]))
        self._outputs = list(map(_Port, signature.outputs[: signature.output_count]))
        states = signature.states[: signature.state_count]
        self._states = {state.input: state for state in states}
        self._state_sources = {
            (source.input, source.axis)
            for state in states
            for source in state.sizes[: len(self._inputs[state.input].shape)]
            if source.input >= 0
        }
        updated = {state.output for state in states}
        self._results = [i for i in range(len(self._outputs)) if i not in updated]
        self._optional = list(map(_Port, self._library.get_optional_inputs()))
        self._fixed_names = set(self._library.get_fixed_inputs())
        self._input_names = {port.name for port in self._inputs + self._optional}
        self._output_places = {port.name: i for i, port in enumerate(self._outputs)}

    def get_inputs(self) -> list[TensorInfo]:
        """The inputs that each run must be fed."""
        ports = enumerate(self._inputs)
        return [port.describe() for i, port in ports if i not in self._states]

    def get_overridable_initializers(self) -> list[TensorInfo]:
        """The inputs that have a default, which a run takes unless they are fed."""
        return [port.describe() for port in self._optional]

    def get_outputs(self) -> list[TensorInfo]:
        """The outputs that `run(None, feeds)` returns."""
        return [self._outputs[i].describe() for i in self._results]

    def get_states(self) -> list[TensorInfo]:
        """The inputs that a run updates in place, and that need not be fed."""
        return [self._inputs[i].describe() for i in self._states]

    def run(
        self,
        output_names: Sequence[str] | None,
        input_feed: Mapping[str, Any],
        *,
        stream: int | None = None,
    ) -> list[Any]:
        """Returns new arrays for these outputs, or for those of `get_outputs`.

        Naming the output of a state, such as "present.0.key", gives a copy of it.
        The session stays usable after an `Error`.

        A model for a GPU also takes tensors that are there, through DLPack. If one
        that is no state is, the outputs are `DeviceArray`s. `stream` is the handle
        of the CUDA stream to work on. The run has ended when this returns.
        """
        places = self._find_outputs(output_names)
        if stream is not None and not self._library.is_on_gpu:
            raise Error("the model runs on the CPU, which has no streams")
        arrays = self._read_feed(input_feed, stream)
        optional = [
            (port, self._read(port, input_feed[port.name], stream))
            for port in self._optional
            if port.name in input_feed
        ]
        stays_on_gpu = any(
            isinstance(array, _Borrowed) and i not in self._states
            for i, array in arrays.items()
        )
        library = self._library
        with self._hold(), self._work_on(stream):
            sizes = [
                arrays[i].shape[axis : axis + 1] for i, axis in self._state_sources
            ]
            known = self._kept_views if sizes == self._kept_for else {}
            unfed = (i for i in self._states if i not in arrays and i not in known)
            own = {i: self._get_own_state(i, arrays) for i in unfed}
            placed = known | {
                i: self._inputs[i].view(x) for i, x in (arrays | own).items()
            }
            views = [placed[i] for i in range(len(self._inputs))]
            if self._optional:
                given = [port.view(array) for port, array in optional]
                library.set_optional_inputs(given)
            outputs = (library.run_on_device if stays_on_gpu else library.run)(views)
            self._kept |= own
            self._kept_views = known | {i: placed[i] for i in own}
            self._kept_for = sizes
            return [
                self._outputs[i].copy(library, outputs[i], stays_on_gpu) for i in places
            ]

    def to_device(self, name: str, value: ArrayLike) -> DeviceArray:
        """Copies a value for the input `name` to the session's GPU."""
        port = next((x for x in self._inputs + self._optional if x.name == name), None)
        if port is None:
            raise Error(f"the model has no input '{name}'")
        if not self._library.is_on_gpu:
            raise Error("the model runs on the CPU, which takes NumPy's arrays")
        array = port.convert(value)
        with self._hold():
            copy: DeviceArray = port.copy(self._library, port.view(array), to_gpu=True)
        return copy

    def reset(self) -> None:
        """Drops the state that the session keeps, so that its sizes may change."""
        with self._library.hold():
            self._kept.clear()
            self._kept_views = {}

    def close(self) -> None:
        """Frees the threads, memory and code now, rather than at collection.

        A `DeviceArray` stays valid, and keeps the code loaded until it is dropped.
        """
        if self._library.is_inherited():
            return
        with self._library.hold():
            self._kept.clear()
            self._release()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.close()

    @contextmanager
    def _hold(self) -> Iterator[None]:
        with self._library.hold():
            if not self._release.alive:
                raise Error("the session is closed")
            yield

    @contextmanager
    def _work_on(self, stream: int | None) -> Iterator[None]:
        if stream is not None:
            self._library.set_stream(stream or _dlpack.DEFAULT_STREAM)
        try:
            yield
        finally:
            # The caller may destroy its stream.
            if stream is not None:
                self._library.set_stream(None)

    def _find_outputs(self, names: Sequence[str] | None) -> list[int]:
        if isinstance(names, str):
            raise TypeError("the output names are a list, not a string")
        for name in names or ():
            if name not in self._output_places:
                known = ", ".join(self._output_places)
                raise Error(f"the model has no output '{name}'; it has {known}")
        return [self._output_places[name] for name in names] if names else self._results

    def _read(
        self, port: _Port, value: Any, stream: int | None, is_state: bool = False
    ) -> _Fed:
        if self._library.is_on_gpu and _is_on_gpu(value):
            return port.borrow(value, stream)
        return port.check_state(value) if is_state else port.convert(value)

    def _read_feed(
        self, feed: Mapping[str, Any], stream: int | None
    ) -> dict[int, _Fed]:
        for name in feed:
            if name in self._fixed_names:
                raise Error(
                    f"'{name}' was compiled as a weight; "
                    "to feed it, compile with defaults='inputs'"
                )
            if name not in self._input_names:
                known = ", ".join(port.name for port in self._inputs)
                raise Error(f"the model has no input '{name}'; it has {known}")
        arrays = {}
        for i, port in enumerate(self._inputs):
            if port.name in feed:
                arrays[i] = self._read(port, feed[port.name], stream, i in self._states)
            elif i not in self._states:
                raise Error(f"the input '{port.name}' is missing")
        return arrays

    def _get_own_state(self, place: int, fed: Mapping[int, _Fed]) -> _Fed:
        port = self._inputs[place]
        shape = list(port.shape)
        for axis, source in enumerate(self._states[place].sizes[: len(shape)]):
            if shape[axis] >= 0:
                continue
            if source.input < 0:
                raise Error(f"no other input tells the size of '{port.name}'; feed it")
            other, array = self._inputs[source.input], fed[source.input]
            if len(array.shape) != len(other.shape):
                raise Error(
                    f"the input '{other.name}' must have rank {len(other.shape)}, "
                    f"not {len(array.shape)}"
                )
            shape[axis] = array.shape[source.axis]

        kept = self._kept.get(place)
        if kept is None and self._library.is_on_gpu:
            return DeviceArray(self._library, port.code, port.dtype, shape)
        if kept is None:
            try:
                return np.zeros(shape, port.dtype)
            except (MemoryError, ValueError) as error:
                raise Error(f"out of memory for '{port.name}': {error}") from error
        if list(kept.shape) != shape:
            raise Error(
                f"the session keeps '{port.name}' with shape {list(kept.shape)}, "
                f"and these inputs need {shape}; call reset() first"
            )
        return kept
