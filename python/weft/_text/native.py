"""The C interface of generation, as weft/Run/CAPI.h declares it."""

import ctypes
import enum
import functools
import os
from collections.abc import Sequence
from ctypes import POINTER, byref, c_char_p, c_double, c_int, c_int64, c_void_p
from pathlib import Path
from typing import Any, NamedTuple

from weft._text.options import Sampling
from weft._tools import Error, find_library


class End(enum.IntEnum):
    NOT_ENDED = 0
    STOP_TOKEN = 1
    TOKEN_LIMIT = 2
    CACHE_FULL = 3
    PROMPT_TOO_LONG = 4


class Request(NamedTuple):
    tokens: Sequence[int]
    sampling: Sampling


class Event(NamedTuple):
    request: int
    token: int | None
    end: End


class _Request(ctypes.Structure):
    _fields_ = (
        ("tokens", POINTER(c_int64)),
        ("token_count", c_int64),
        ("max_new_tokens", c_int64),
        ("stop_tokens", POINTER(c_int64)),
        ("stop_token_count", c_int64),
        ("temperature", c_double),
        ("top_k", c_int64),
        ("top_p", c_double),
        ("repetition_penalty", c_double),
        ("seed", ctypes.c_uint64),
    )


class _Event(ctypes.Structure):
    _fields_ = (("request", c_int64), ("token", c_int64), ("end", c_int))


def _pack(request: Request) -> _Request:
    tokens, sampling = request
    return _Request(
        tokens=(c_int64 * len(tokens))(*tokens),
        token_count=len(tokens),
        max_new_tokens=sampling.max_new_tokens,
        stop_tokens=(c_int64 * len(sampling.stop_tokens))(*sampling.stop_tokens),
        stop_token_count=len(sampling.stop_tokens),
        temperature=sampling.temperature if sampling.do_sample else 0,
        top_k=sampling.top_k,
        top_p=sampling.top_p,
        repetition_penalty=sampling.repetition_penalty,
        seed=sampling.seed,
    )


@functools.cache
def _load() -> ctypes.CDLL:
    path = find_library("libWeft.so", "library for generation")
    try:
        code = ctypes.CDLL(str(path))
    except OSError as error:
        raise Error(f"{path} cannot be loaded: {error}") from error
    signatures: list[tuple[Any, ...]] = [
        ("weftOpenGenerator", c_char_p, c_char_p, c_int64, c_void_p),
        ("weftCloseGenerator", None, c_void_p),
        ("weftGetCapacity", c_int64, c_void_p),
        ("weftStartRequests", c_char_p, c_void_p, c_void_p, c_int64, c_int64),
        ("weftStepRequests", c_char_p, c_void_p, c_void_p, c_void_p),
    ]
    for name, result, *parameters in signatures:
        function = getattr(code, name)
        function.restype, function.argtypes = result, parameters
    return code


def _check(message: bytes | None) -> None:
    if message is not None:
        raise Error(message.decode(errors="replace"))


class NativeGenerator:
    """A decoder and its caches. It takes one call at a time."""

    def __init__(self, library: Path, threads: int) -> None:
        self._code, self._handle = _load(), c_void_p()
        path = os.fsencode(library)
        _check(self._code.weftOpenGenerator(path, threads, byref(self._handle)))
        self.capacity: int = self._code.weftGetCapacity(self._handle)

    def start(self, requests: Sequence[Request], batch_size: int) -> None:
        packed = (_Request * len(requests))(*map(_pack, requests))
        _check(
            self._code.weftStartRequests(self._handle, packed, len(packed), batch_size)
        )

    def step(self) -> list[Event]:
        events, count = POINTER(_Event)(), c_int64()
        _check(self._code.weftStepRequests(self._handle, byref(events), byref(count)))
        return [
            Event(x.request, None if x.token < 0 else x.token, End(x.end))
            for x in events[: count.value]
        ]

    def close(self) -> None:
        self._code.weftCloseGenerator(self._handle)
