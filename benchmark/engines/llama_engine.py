"""Runs SmolLM2 in llama.cpp, through llama_driver.c."""

import os
import re
import statistics
import subprocess
import weakref
from functools import cache
from pathlib import Path
from tempfile import TemporaryFile

import numpy as np

from benchmark.engines.gguf_file import smollm2_gguf
from benchmark.engines.task import CannotRunError, Setting, Task
from support.tensors import Array, Tensors
from support.tools import run_tool


@cache
def _driver(setting: Setting) -> Path:
    """Prefers what install_llama.sh builds to any other installation."""
    names = "llama.cpp-avx2" if setting.avx2 else "llama.cpp-native", "llama.cpp"
    for prefix in (Path(os.environ["WEFT_CACHE"], name) for name in names):
        if (prefix / "include/llama.h").exists():
            source = Path(__file__).with_name("llama_driver.c")
            driver = setting.folder / source.stem
            paths = f"-I{prefix}/include", f"-L{prefix}/lib", f"-Wl,-rpath,{prefix}/lib"
            run_tool("clang-22", "-O1", source, *paths, "-lllama", "-o", driver)
            return driver
    raise CannotRunError("not installed; run benchmark/install_llama.sh")


def describe_build(setting: Setting) -> str:
    """The instruction sets that it was built with."""
    features = re.findall(r"(\w+) = 1", run_tool(_driver(setting)).stdout)
    text = f"built with {' '.join(features)}"
    if {"AVX2", "NEON"}.isdisjoint(features):
        text += "; WITHOUT AVX2, so its times are unfair: see install_llama.sh"
    return text


class LlamaProcess:
    """A driver that has run its step once, and waits to run it again."""

    def __init__(
        self, kind: str, tokens: Array, cached: int, flash: bool, setting: Setting
    ) -> None:
        rows, total = tokens.shape
        files = setting.folder / "llama.tokens", setting.folder / "llama.logits"
        tokens.astype(np.int32).tofile(files[0])
        sizes = setting.threads, rows, cached, total - cached
        # f16 is its default, but would take the f32 model out of f32.
        cache_type = "f32" if kind == "F32" else "f16"
        words = _driver(setting), smollm2_gguf(kind), *sizes, cache_type, int(flash)
        self._log = TemporaryFile("w+", errors="replace")  # noqa: SIM115
        self._process = subprocess.Popen(
            [str(word) for word in (*words, *files)],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=self._log,
            bufsize=0,
        )
        # The driver ends when its input does.
        weakref.finalize(self, self._process.communicate)
        self.first_ms = self._read_time()
        self.logits = np.fromfile(files[1], np.float32).reshape(rows, sizes[-1], -1)
        files[1].unlink()

    def _read_time(self) -> float:
        assert self._process.stdout
        if line := self._process.stdout.readline():
            return float(line)
        self._log.seek(0)
        raise CannotRunError(self._log.read().strip().rpartition("\n")[2])

    def outputs(self) -> Tensors:
        return {"logits": self.logits}

    def time(self, repeat: int) -> float:
        assert self._process.stdin
        self._process.stdin.write(b"\n" * repeat)
        return statistics.median(self._read_time() for _ in range(repeat))


def start_llama(kind: str, task: Task) -> LlamaProcess:
    """With flash attention or without, whichever is faster for this task."""
    work = task.workload
    if work.model != "SmolLM2":
        raise CannotRunError("runs only the decoder here")
    return min(
        (
            LlamaProcess(kind, work.tokens(), work.cached, flash, task.setting)
            for flash in ((True, False) if task.timed else (True,))
        ),
        key=lambda each: each.time(work.repeat) if work.cached else each.first_ms,
    )
