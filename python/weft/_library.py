"""The C interface of a compiled model, as weft/Runtime/Model.h declares it."""

import ctypes
import os
import sys
import tempfile
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from ctypes import POINTER, c_char_p, c_int, c_int64, c_void_p
from pathlib import Path
from typing import TypeVar

from weft import _dlpack
from weft._tools import Error

_VERSION = 2
_LAST_BYTES = b"WEFTWGTS"
_Entry = TypeVar("_Entry", bound=ctypes.Structure)


class Tensor(ctypes.Structure):
    _fields_ = (
        ("name", c_char_p),
        ("type", c_int64),
        ("rank", c_int64),
        ("shape", POINTER(c_int64)),
        ("data", c_void_p),
    )


class Property(ctypes.Structure):
    _fields_ = (("key", c_char_p), ("value", c_char_p))


class Axis(ctypes.Structure):
    _fields_ = (("input", c_int64), ("axis", c_int64))


class State(ctypes.Structure):
    _fields_ = (
        ("input", c_int64),
        ("output", c_int64),
        ("position_axis", c_int64),
        ("sizes", POINTER(Axis)),
        ("stage", c_int64),
        ("shard_axis", c_int64),
        ("whole_size", c_int64),
        ("positions", POINTER(c_int64)),
    )


class Signature(ctypes.Structure):
    _fields_ = (
        ("version", c_int64),
        ("input_count", c_int64),
        ("inputs", POINTER(Tensor)),
        ("output_count", c_int64),
        ("outputs", POINTER(Tensor)),
        ("features", c_char_p),
        ("state_count", c_int64),
        ("states", POINTER(State)),
        ("stages", c_int64),
        ("shards", c_int64),
    )


_Progress = ctypes.CFUNCTYPE(None, c_void_p, c_int64, c_int64)


class SessionOptions(ctypes.Structure):
    _fields_ = (
        ("size", c_int64),
        ("threads", c_int64),
        ("pool", c_void_p),
        ("communicator", c_void_p),
        ("device", c_int64),
        ("stream", c_void_p),
        ("progress", _Progress),
        ("context", c_void_p),
    )


def _show_progress(context: int, done: int, total: int) -> None:
    if sys.stderr and sys.stderr.isatty():
        text = f"copying the weights to the GPU: {done // 10**6} of {total // 10**6} MB"
        print("\033[K" + (text if done < total else ""), end="\r", file=sys.stderr)


def load_nvidia_wheels() -> None:
    """The model finds a library by its name once that is loaded."""
    for folder in filter(os.path.isabs, sys.path):
        for file in Path(folder).glob("nvidia/*/lib/libcublasLt.so.1[23]"):
            ctypes.CDLL(str(file))


def _load(path: Path) -> ctypes.CDLL:
    # The loader would crash on a library that is cut short.
    with path.open("rb") as file:
        file.seek(max(0, file.seek(0, os.SEEK_END) - len(_LAST_BYTES)))
        if file.read() != _LAST_BYTES:
            raise Error(
                f"{path}: the file is cut short, was stripped, "
                "or was not compiled by Weft"
            )
    # For a name that it knows, the loader returns the old code of a replaced file.
    with tempfile.TemporaryDirectory(prefix="weft-") as folder:
        link = Path(folder, path.name)
        link.symlink_to(path.absolute())
        return ctypes.CDLL(str(link), mode=os.RTLD_LOCAL)


class Library:
    """A loaded model with one session. `signature` is valid until `close`.

    Whatever uses the session must be within `hold`.
    """

    def __init__(self, path: Path, threads: int, device: int) -> None:
        try:
            self._code = _load(path)
        except OSError as error:
            cause = error.strerror or error
            raise Error(f"{path}: the file cannot be loaded: {cause}") from error
        self._process = os.getpid()
        self._session: c_void_p | None = None
        self._lock = threading.Lock()
        # The session ends when its owner, and all its arrays, are gone.
        self._users = 1
        self._unused: list[tuple[int, int] | None] = []
        get_type = getattr(self._code, "weftGetDeviceType", None)
        self.is_on_gpu = get_type is not None and get_type() == _dlpack.CUDA
        try:
            self._code.weftGetSignature.restype = POINTER(Signature)
            self.signature: Signature = self._code.weftGetSignature().contents
            self._check()
            self._start(threads, device)
        except BaseException:
            self.close()
            raise

    def _check(self) -> None:
        if self.signature.version != _VERSION:
            age = "a newer" if self.signature.version > _VERSION else "an older"
            raise Error(f"the model was compiled by {age} Weft; compile it again")
        if self.is_on_gpu and self._code.weftCheckHost(None) != 0:
            load_nvidia_wheels()
        message = c_char_p()
        if self._code.weftCheckHost(ctypes.byref(message)) != 0:
            raise Error((message.value or b"").decode(errors="replace"))
        ranks = self.signature.stages * self.signature.shards
        if ranks == 0:
            raise Error("the model sums over ranks, and a Session is one; use weft-run")
        if ranks > 1:
            raise Error(
                f"the model needs {ranks} ranks, and a Session is one; use weft-run"
            )

    def _start(self, threads: int, device: int) -> None:
        self._code.weftRun.restype = self._code.weftGetMessage.restype = c_char_p
        self._code.weftDestroySession.restype = None
        message = c_char_p(f"cannot start {threads or 'the'} threads".encode())
        if self.is_on_gpu:
            options = SessionOptions(ctypes.sizeof(SessionOptions), device=device)
            options.progress = _Progress(_show_progress)
            create = self._code.weftCreateSessionWithOptions
            create.restype = self._code.weftAllocate.restype = c_void_p
            session = create(ctypes.byref(options), ctypes.byref(message))
        elif device != 0:
            raise Error("the model runs on the CPU, which is device 0")
        else:
            self._code.weftCreateSession.restype = c_void_p
            session = self._code.weftCreateSession(c_int64(threads))
        if not session:
            raise Error((message.value or b"").decode(errors="replace"))
        self._session = c_void_p(session)

    def _expect(self, has_succeeded: bool) -> None:
        if not has_succeeded:
            raise Error(
                self._code.weftGetMessage(self._session).decode(errors="replace")
            )

    @contextmanager
    def hold(self) -> Iterator[None]:
        if self.is_inherited():
            raise Error("a session does not survive a fork; make one in this process")
        try:
            with self._lock:
                yield
        finally:
            self._collect()

    def is_inherited(self) -> bool:
        """A forked process has the session's memory, but not its threads."""
        return os.getpid() != self._process

    def _list(self, name: str, entry: type[_Entry]) -> list[_Entry]:
        function = getattr(self._code, name, None)
        if function is None:
            return []
        function.restype = POINTER(entry)
        count = c_int64()
        entries: list[_Entry] = function(ctypes.byref(count))[: count.value]
        return entries

    def get_optional_inputs(self) -> list[Tensor]:
        return self._list("weftGetOptionalInputs", Tensor)

    def get_properties(self, key: str) -> list[str]:
        """The values of the properties that have this key."""
        return [
            entry.value.decode(errors="surrogateescape")
            for entry in self._list("weftGetProperties", Property)
            if entry.key == key.encode()
        ]

    def set_optional_inputs(self, inputs: list[Tensor]) -> None:
        """Those that `inputs` do not name take their defaults."""
        given = (Tensor * len(inputs))(*inputs)
        count = c_int64(len(inputs))
        self._expect(self._code.weftSetOptionalInputs(self._session, count, given) == 0)

    def run(self, inputs: list[Tensor]) -> list[Tensor]:
        """The outputs point to memory that the next run reuses."""
        given = (Tensor * len(inputs))(*inputs)
        outputs = (Tensor * self.signature.output_count)()
        if message := self._code.weftRun(self._session, given, outputs):
            raise Error(message.decode(errors="replace"))
        return list(outputs)

    def run_on_device(self, inputs: list[Tensor]) -> list[Tensor]:
        """As `run`, but the outputs stay on the GPU."""
        # The model asks the driver where each tensor really is.
        place = _dlpack.CUDA, self.get_device()
        described = [
            _dlpack.describe(x.data, place, x.type, x.shape[: x.rank]) for x in inputs
        ]
        given = (_dlpack.DLTensor * len(inputs))(*described)
        outputs = (_dlpack.DLTensor * self.signature.output_count)()
        self._expect(self._code.weftRunDLPack(self._session, given, outputs) == 0)
        return [Tensor(None, 0, y.rank, y.shape, y.data) for y in outputs]

    def get_device(self) -> int:
        return int(self._code.weftGetDevice(self._session))

    def get_arena_bytes(self) -> int:
        self._code.weftGetArenaBytes.restype = ctypes.c_int64
        return int(self._code.weftGetArenaBytes(self._session))

    def set_stream(self, stream: int | None) -> None:
        self._expect(self._code.weftSetStream(self._session, c_void_p(stream)) == 0)

    def copy(self, target: int, source: int, size: int) -> None:
        if self.is_on_gpu:
            ends = c_void_p(target), c_void_p(source)
            self._expect(self._code.weftCopy(self._session, *ends, c_int64(size)) == 0)
        elif size:
            ctypes.memmove(target, source, size)

    def allocate(self, size: int) -> int:
        address: int = self._code.weftAllocate(self._session, c_int64(min(size, 2**62)))
        self._expect(address is not None)
        self._users += 1
        return address

    def free(self, address: int, size: int) -> None:
        self._unused.append((address, size))
        self._collect()

    def close(self) -> None:
        self._unused.append(None)
        self._collect()

    def _collect(self) -> None:
        """A finaliser may run during a call, whose `hold` then does its work."""
        while self._unused and not self.is_inherited() and self._lock.acquire(False):
            try:
                while self._unused:
                    if memory := self._unused.pop():
                        address, size = c_void_p(memory[0]), c_int64(memory[1])
                        self._code.weftFree(self._session, address, size)
                    elif self._users > 1:
                        # Its arrays live on, and need no weights.
                        self._code.weftRetireSession(self._session)
                    self._users -= 1
                    if self._users == 0:
                        self._unload()
            finally:
                self._lock.release()

    def _unload(self) -> None:
        if self._session:
            self._code.weftDestroySession(self._session)
        # ctypes never unloads, and so would hold a deleted file's disk space.
        unload = ctypes.CFUNCTYPE(c_int, c_void_p)(("dlclose", ctypes.CDLL(None)))
        unload(self._code._handle)
