"""Runs a decoder in llama.cpp, through llama_driver.c."""

import os
import re
import statistics
import subprocess
import weakref
from functools import cache
from pathlib import Path
from tempfile import TemporaryFile

import numpy as np

from benchmark.engines.gguf_file import float_gguf
from benchmark.engines.task import CannotRunError, Setting, Task
from benchmark.models import calibration
from benchmark.models.sources import cached
from support.tensors import Tensors
from support.tools import run_tool


@cache
def _driver(setting: Setting, program: str = "llama_driver.c") -> Path:
    """Prefers what install_llama.sh builds to any other installation."""
    names = "llama.cpp-avx2" if setting.avx2 else "llama.cpp-native", "llama.cpp"
    for prefix in (Path(os.environ["WEFT_CACHE"], name) for name in names):
        if (prefix / "include/llama.h").exists():
            source = Path(__file__).with_name(program)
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


def find_gguf(kind: str, task: Task) -> Path:
    """Of the kinds that llama.cpp quantises, IQ4_NL gets an importance matrix."""
    model = task.workload.model
    if not task.workload.architecture.key_width:
        raise CannotRunError("runs only decoders here")
    if kind in ("F32", "BF16"):
        return float_gguf(model, task.source, kind)

    def quantize(file: Path) -> None:
        words = [_driver(task.setting, "llama_quantize.c"), find_gguf("F32", task)]
        if kind == "IQ4_NL":
            tokens = task.setting.folder / "llama.tokens"
            calibration.read_passages(task.source).astype(np.int32).tofile(tokens)
            run_tool(*words, file, kind, tokens, str(calibration.LENGTH))
        else:
            run_tool(*words, file, kind)

    return cached(f"gguf/{model}-{kind}.gguf", quantize)


class LlamaProcess:
    """A driver that has run its step once, and waits to run it again."""

    def __init__(self, kind: str, task: Task, flash: bool) -> None:
        model, setting = find_gguf(kind, task), task.setting
        tokens, past = task.workload.tokens(), task.workload.cached
        rows, total = tokens.shape
        files = setting.folder / "llama.tokens", setting.folder / "llama.logits"
        tokens.astype(np.int32).tofile(files[0])
        sizes = setting.threads, rows, past, total - past
        # f16 is its default, but would take the f32 model out of f32.
        cache_type = "f32" if kind == "F32" else "f16"
        words = _driver(setting), model, *sizes, cache_type, int(flash)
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
    return min(
        (
            LlamaProcess(kind, task, flash)
            for flash in ((True, False) if task.timed else (True,))
        ),
        key=lambda each: each.time(work.repeat) if work.cached else each.first_ms,
    )
