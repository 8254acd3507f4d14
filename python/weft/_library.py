"""The C interface of a compiled model, as weft/Runtime/Model.h declares it."""

import ctypes
import os
import tempfile
from ctypes import POINTER, c_char_p, c_int, c_int64, c_void_p
from pathlib import Path
from typing import TypeVar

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
    """A loaded model with one session. `signature` is valid until `close`."""

    def __init__(self, path: Path, threads: int) -> None:
        try:
            self._code = _load(path)
        except OSError as error:
            cause = error.strerror or error
            raise Error(f"{path}: the file cannot be loaded: {cause}") from error
        self._process = os.getpid()
        self._session: c_void_p | None = None
        try:
            self._code.weftGetSignature.restype = POINTER(Signature)
            self.signature: Signature = self._code.weftGetSignature().contents
            self._check()
            self._start(threads)
        except BaseException:
            self.close()
            raise

    def _check(self) -> None:
        if self.signature.version != _VERSION:
            age = "a newer" if self.signature.version > _VERSION else "an older"
            raise Error(f"the model was compiled by {age} Weft; compile it again")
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

    def _start(self, threads: int) -> None:
        self._code.weftCreateSession.restype = c_void_p
        self._code.weftRun.restype = c_char_p
        self._code.weftDestroySession.restype = None
        session = self._code.weftCreateSession(c_int64(threads))
        if not session:
            raise Error(f"cannot start {threads or 'the'} threads")
        self._session = c_void_p(session)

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

    def get_fixed_inputs(self) -> list[str]:
        """The source's inputs that were compiled as weights."""
        return [
            entry.value.decode(errors="surrogateescape")
            for entry in self._list("weftGetProperties", Property)
            if entry.key == b"fixed input"
        ]

    def set_optional_inputs(self, inputs: list[Tensor]) -> None:
        """Those that `inputs` do not name take their defaults."""
        given = (Tensor * len(inputs))(*inputs)
        self._code.weftGetMessage.restype = c_char_p
        if self._code.weftSetOptionalInputs(self._session, c_int64(len(inputs)), given):
            message = self._code.weftGetMessage(self._session)
            raise Error(message.decode(errors="replace"))

    def run(self, inputs: list[Tensor]) -> list[Tensor]:
        """The outputs point to memory that the next run reuses."""
        given = (Tensor * len(inputs))(*inputs)
        outputs = (Tensor * self.signature.output_count)()
        if message := self._code.weftRun(self._session, given, outputs):
            raise Error(message.decode(errors="replace"))
        return list(outputs)

    def close(self) -> None:
        if self.is_inherited():
            return
        if self._session:
            self._code.weftDestroySession(self._session)
        # ctypes never unloads, and so would hold a deleted file's disk space.
        unload = ctypes.CFUNCTYPE(c_int, c_void_p)(("dlclose", ctypes.CDLL(None)))
        unload(self._code._handle)
