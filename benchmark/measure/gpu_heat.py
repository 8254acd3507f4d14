"""Checks the values of each engine on one piece of work, and then times them."""

import math
import statistics
import sys
import time
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial

import numpy as np

from benchmark.engines import gpu_engines
from benchmark.engines.gpu_engines import GpuEngine, GpuTask
from benchmark.measure import contest
from support.tensors import Array, Tensors

ENTRANTS: dict[str, Callable[[GpuTask], GpuEngine]] = {
    "weft": gpu_engines.Weft,
    "weft-int4": partial(gpu_engines.Weft, int4=True),
    "eager": gpu_engines.Eager,
    "compiled": gpu_engines.Compiled,
    "ort": gpu_engines.OnnxRuntime,
}
PYTORCH = ("eager", "compiled")
# Of the error against eager PyTorch in bf16, where unrelated values have 1 or more.
# Through 32 layers, rounding gives about 0.03, and int4 about 0.23.
TOLERANCE, INT4_TOLERANCE = 0.08, 0.35
# One to compile, one to record a CUDA graph, and one to replay it.
WARM_UP_TURNS = 3
TURNS_PER_ROUND = 3


@dataclass
class Entry:
    # In each round, of one step.
    ms: list[float] = field(default_factory=list)
    error: float | None = None
    # An engine with wrong values is still timed, but is in no ratio.
    failure: str | None = None
    remarks: list[str] = field(default_factory=list)
    # The rest are for Weft only.
    compile_seconds: float = 0
    copy_seconds: float = 0
    new_shape_seconds: float = 0
    device_bytes: int = 0
    needed_bytes: int = 0

    @property
    def median(self) -> float:
        return statistics.median(self.ms)

    @property
    def counts(self) -> bool:
        return bool(self.ms) and not self.failure


GpuHeat = dict[str, Entry]


def _error(actual: Array, expected: Array) -> float:
    """Of the worst row: its distance over the expected values' spread.

    For tokens it is how far the worst one's logit is from the best towards the mean,
    since rounding may decide between two that are close.
    """
    if actual.dtype == np.int64:
        chosen = np.take_along_axis(expected, actual[..., None], -1)[..., 0]
        best = expected.max(-1)
        return float(np.max((best - chosen) / (best - expected.mean(-1))))
    if actual.shape != expected.shape:
        raise ValueError(f"an output has shape {actual.shape}, not {expected.shape}")
    actual, expected = (x.reshape(len(x), -1) for x in (actual, expected))
    distances = np.sqrt(np.square(actual - expected).mean(-1))
    return float(np.max(distances / expected.std(-1)))


@contextmanager
def noting_failure(*entries: Entry) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        if not isinstance(error, ImportError):
            traceback.print_exc()
        lines = str(error).strip().splitlines() or [type(error).__name__]
        for entry in entries:
            entry.failure = entry.failure or lines[0][:200]


def _check(name: str, engine: GpuEngine, entry: Entry, expected: Tensors) -> None:
    """After the warm-up, so that what is checked is what is timed."""
    engine.time(WARM_UP_TURNS)
    if isinstance(engine, gpu_engines.Weft):
        entry.compile_seconds = engine.compile_seconds
        entry.copy_seconds = engine.copy_seconds
        entry.device_bytes = engine.held_bytes()
        entry.needed_bytes = engine.needed_bytes()
        entry.new_shape_seconds = engine.time_new_shape()
    errors = {key: _error(x, expected[key]) for key, x in engine.outputs().items()}
    tolerance = INT4_TOLERANCE if "int4" in name else TOLERANCE
    if all(map(math.isfinite, errors.values())):
        entry.error = max(errors.values())
    if entry.error is None or entry.error > tolerance:
        found = ", ".join(f"{error:.3f} in the {key}" for key, error in errors.items())
        entry.failure = f"wrong values: errors of {found}; {tolerance} is allowed"


@dataclass
class _Guarded:
    """An engine that fails in a round sits out the rest."""

    engine: GpuEngine
    entry: Entry
    has_failed: bool = False

    def time(self, repeat: int) -> float:
        if not self.has_failed:
            with noting_failure(self.entry):
                return self.engine.time(repeat)
        self.has_failed = True
        return math.nan


def run_heat(task: GpuTask, heat: GpuHeat, rounds: int) -> None:
    """Fills in the entries."""
    expected = gpu_engines.Eager(task).reference()
    started: dict[str, GpuEngine] = {}
    ready: dict[str, _Guarded] = {}
    for name, entry in heat.items():
        start = time.perf_counter()
        with noting_failure(entry):
            started[name] = engine = ENTRANTS[name](task)
            _check(name, engine, entry, expected)
            ready[name] = _Guarded(engine, entry)
        state = entry.failure or f"error {entry.error:.3f}"
        seconds = time.perf_counter() - start
        print(f"{name}, after {seconds:.0f} s: {state}", file=sys.stderr)
    times = contest.take_turns(ready, rounds, TURNS_PER_ROUND) if ready else {}
    for name, engine in started.items():
        heat[name].ms = [ms for ms in times.get(name, []) if not math.isnan(ms)]
        with noting_failure(heat[name]):
            heat[name].remarks = engine.remarks()
            engine.close()
