"""Measures the machine's peak f32 FLOP/s and its read bandwidth."""

import ctypes
import platform
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import numpy as np

from support.tools import run_tool

AVX2_CPU = "x86-64-v3"
# More than any cache that a few threads can use.
MEMORY_BYTES = 2**30
STEPS = 10_000_000
STREAMS = (1, 2, 4, 8)


def has_feature(*names: str) -> bool:
    """Whether the CPU has any of these."""
    return not set(names).isdisjoint(Path("/proc/cpuinfo").read_text().split())


class Machine:
    def __init__(self, threads: int, avx2: bool, folder: Path) -> None:
        option = "-march" if platform.machine() == "x86_64" else "-mcpu"
        target = f"{option}={AVX2_CPU if avx2 else 'native'}"
        library, source = folder / "machine.so", Path(__file__).with_suffix(".c")
        run_tool("clang-22", "-O2", target, "-shared", "-fPIC", source, "-o", library)
        self._code = code = ctypes.CDLL(str(library))
        code.multiplyAndAdd.restype = code.readMemory.restype = ctypes.c_int64
        code.multiplyAndAdd.argtypes = [ctypes.c_int64]
        code.readMemory.argtypes = [ctypes.c_void_p, ctypes.c_int64, ctypes.c_int64]
        # ctypes lets go of the interpreter's lock, so these threads run at once.
        self._pool = ThreadPoolExecutor(threads)
        size = MEMORY_BYTES // threads
        self._parts = [np.ones(size, np.uint8) for _ in range(threads)]
        self._streams = max(STREAMS, key=lambda n: max(map(self._read, [n] * 3)))

    def _rate(self, jobs: list[Callable[[], int]]) -> float:
        start = time.perf_counter()
        done = sum(self._pool.map(lambda job: job(), jobs))
        return done / (time.perf_counter() - start)

    def _read(self, streams: int) -> float:
        read = self._code.readMemory
        return self._rate(
            [partial(read, x.ctypes.data, x.size, streams) for x in self._parts]
        )

    # A limit is the best of a few tries, as noise can only lower it.
    def flops_per_second(self) -> float:
        job = partial(self._code.multiplyAndAdd, STEPS)
        return max(self._rate([job] * len(self._parts)) for _ in range(2))

    def bytes_per_second(self) -> float:
        return max(self._read(self._streams) for _ in range(2))
