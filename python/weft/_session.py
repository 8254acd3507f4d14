"""Runs a model as native code on NumPy arrays."""

from __future__ import annotations

import os
import tempfile
import weakref
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self, Unpack

from numpy.typing import ArrayLike

from weft import _dlpack
from weft._device import DeviceArray
from weft._flags import Flags
from weft._keywords import spell
from weft._library import Library
from weft._metadata import ModelMetadata, Source
from weft._optimize import compile_model
from weft._port import Borrowed, Fed, Port, TensorInfo, is_on_gpu
from weft._state import KeptState
from weft._tools import Error

if TYPE_CHECKING:
    from weft._optimize import Model


def _open(model: Model, threads: int, device: int, flags: Flags) -> Library:
    if isinstance(model, str | os.PathLike) and Path(model).suffix.lower() == ".so":
        if words := spell(flags):
            raise Error(f"{model} is compiled already, so {words[0]} cannot apply")
        return Library(Path(model), threads, device)
    # A loaded library outlives its file.
    with tempfile.TemporaryDirectory(prefix="weft-") as folder:
        library = compile_model(model, Path(folder, "model.so"), flags)
        return Library(library, threads, device)


class Session:
    """Runs a model as native code, in the manner of ONNX Runtime's InferenceSession.

    `model` is a ModelProto, its bytes, or an .onnx or .mlir file, which is compiled
    with these `Flags`, or an .so file from opt-tool. 0 `threads` means one for each
    CPU. Under `target="cuda"`, `device` is the number of the GPU.

    State, such as the caches under `kv_cache`, is left out of `get_inputs` and
    `get_outputs`. The session keeps it from run to run, starting with zeros. If it
    is fed, the caller's array is updated in place instead.

    Threads may share a session, and take turns in it. Separate sessions run at
    the same time, as a run does not hold the interpreter's lock.
    """

    def __init__(
        self,
        model: Model,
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

        signature = self._library.signature
        source = self._source = Source(self._library)
        inputs = signature.inputs[: signature.input_count]
        outputs = signature.outputs[: signature.output_count]
        optional = self._library.get_optional_inputs()
        self._inputs = [Port(x, source.input_labels) for x in inputs]
        self._outputs = [Port(y, source.output_labels) for y in outputs]
        self._optional = [Port(x, source.input_labels) for x in optional]
        states = signature.states[: signature.state_count]
        self._states = {state.input: state for state in states}
        self._kept = KeptState(self._library, self._inputs, self._states)
        updated = {state.output for state in states}
        self._results = [i for i in range(len(self._outputs)) if i not in updated]
        self._fixed_names = set(self._library.get_properties("fixed input"))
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

    def get_modelmeta(self) -> ModelMetadata:
        """What the ONNX file says about itself."""
        return self._source.describe()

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

        Another framework's tensors are read in place, through DLPack.

        A model for a GPU also takes tensors that are there. If one that is no state
        is, the outputs are `DeviceArray`s. `stream` is the handle of the CUDA stream
        to work on. The run has ended when this returns.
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
            isinstance(array, Borrowed) and i not in self._states
            for i, array in arrays.items()
        )
        library = self._library
        with self._hold(), self._work_on(stream):
            with self._kept.complete(arrays) as views:
                if self._optional:
                    given = [port.view(array) for port, array in optional]
                    library.set_optional_inputs(given)
                run = library.run_on_device if stays_on_gpu else library.run
                outputs = run(views)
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

    def get_arena_bytes(self) -> int:
        """The memory that the runs so far have needed between their kernels."""
        with self._library.hold():
            return self._library.get_arena_bytes()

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
        self, port: Port, value: Any, stream: int | None, is_state: bool = False
    ) -> Fed:
        if self._library.is_on_gpu and is_on_gpu(value):
            return port.borrow(value, stream)
        return port.check_state(value) if is_state else port.convert(value)

    def _read_feed(self, feed: Mapping[str, Any], stream: int | None) -> dict[int, Fed]:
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
