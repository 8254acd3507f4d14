"""Compiles a task's model with opt-tool, and runs it with weft-run."""

import json
import shutil
import subprocess
import sys
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path
from tempfile import mkdtemp

from benchmark.engines.task import Setting, Task
from benchmark.measure.machine import AVX2_CPU
from examples.ranks import weft_run
from examples.real_models import models
from support.tensors import Tensors, read_npy, write_inputs
from support.tools import compile_model

# Keeps f32 weights in 32 bits even where 16 would hold them exactly.
WIDE_STORAGE = "--weight-storage=f32"
# Room for every decoding workload.
CAPACITY = 1280
FIXED_CACHE = f"--kv-cache={CAPACITY}"


@cache
def compiled(
    source: Path, suffix: str, flags: tuple[str, ...], setting: Setting
) -> Path:
    """Alone in its folder, with any side file."""
    if setting.avx2 and suffix == ".so":
        flags += (f"--cpu={AVX2_CPU}",)
    output = Path(mkdtemp(dir=setting.folder), f"model{suffix}")
    return compile_model(source, output, *flags)


@dataclass(frozen=True)
class Memory:
    peak: int
    weights: int
    cache: int
    # None if weft-run does not say.
    arena: int | None


class Weft:
    """Each turn is a fresh weft-run, which leaves out loading and a warm-up."""

    def __init__(self, flags: tuple[str, ...], task: Task) -> None:
        self._in_place = FIXED_CACHE in flags
        inputs = task.inputs
        if self._in_place:
            inputs = models.with_fixed_cache(inputs, CAPACITY)
        folder = task.folder / ("fixed-inputs" if self._in_place else "inputs")
        if not folder.exists():
            write_inputs(folder, inputs, "npy")
        self._outputs = task.folder / "outputs"
        self._library = compiled(task.source, ".so", flags, task.setting)
        self._arguments = f"--inputs={folder}", f"--threads={task.setting.threads}"
        self._cache_bytes = task.workload.cache_bytes(
            CAPACITY if self._in_place else task.workload.cached
        )
        self.memory: Memory | None = None

    def outputs(self) -> Tensors:
        weft_run(self._library, *self._arguments, "--outputs", self._outputs)
        outputs = read_npy(self._outputs)
        shutil.rmtree(self._outputs)
        return {"logits": outputs["logits"]} if self._in_place else outputs

    def time(self, repeat: int) -> float:
        output = weft_run(self._library, *self._arguments, f"--repeat={repeat}")
        figures = json.loads(output.splitlines()[-1])
        (rank,) = figures["ranks"]
        sizes = rank["peak_bytes"], rank["weight_bytes"], self._cache_bytes
        self.memory = Memory(*sizes, rank.get("arena_bytes"))
        return float(figures["median_ms"])


class CrowdedWeft(Weft):
    """Runs beside a process that never rests, on the task's threads or on one."""

    def __init__(self, alone: bool, task: Task) -> None:
        setting = replace(task.setting, threads=1) if alone else task.setting
        super().__init__((), replace(task, setting=setting))

    def time(self, repeat: int) -> float:
        # Long enough for many of the scheduler's turns.
        steps = 40 * repeat
        with subprocess.Popen([sys.executable, "-c", "while True: pass"]) as busy:
            try:
                output = weft_run(self._library, *self._arguments, f"--repeat={steps}")
            finally:
                busy.kill()
        # A median would leave out the steps that were held up.
        return float(json.loads(output.splitlines()[-1])["mean_ms"])
