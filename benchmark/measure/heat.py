"""Checks the entrants' values on one task, and then times them in turns."""

import statistics
import sys
import time
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from benchmark.engines.entrants import BASELINE, ENTRANTS
from benchmark.engines.ort_engine import OnnxRuntime
from benchmark.engines.task import Runner, Setting, Task
from benchmark.engines.weft_engine import Memory, Weft
from benchmark.measure import contest
from benchmark.models.workloads import Workload
from support.compare import differences
from support.tensors import Tensors

# For the first output of an entrant that rounds, once centred. Tokens are random, so
# this only tells a working model from a broken one; quantize.py measures the loss.
LEAST_COSINE = 0.8
# An entrant this many times slower than the baseline, and this slow, gets one turn.
HOPELESS_RATIO = 3
HOPELESS_MS = 1000


@dataclass
class Heat:
    times: contest.Times = field(default_factory=dict)
    # Why an entrant has no times.
    failures: dict[str, str] = field(default_factory=dict)
    memory: dict[str, Memory] = field(default_factory=dict)

    def median(self, name: str) -> float:
        return statistics.median(self.times[name])

    def ratios(self, top: str, bottom: str) -> list[float]:
        """Compares the times of each round that both ran in."""
        pairs = zip(self.times[top], self.times[bottom], strict=False)
        return [above / below for above, below in pairs]


@contextmanager
def open_task(workload: Workload, source: Path, setting: Setting) -> Iterator[Task]:
    with TemporaryDirectory(dir=setting.folder) as folder:
        yield Task(workload, source, setting, Path(folder))


def reason(error: Exception) -> str:
    """Short enough for a table. A tool's own message follows its command."""
    lines = str(error).strip().splitlines() or [type(error).__name__]
    line = lines[2] if lines[0].startswith("exit status") and lines[2:] else lines[0]
    return " ".join(word.rpartition("/")[2] for word in line.split())[:160]


def _wrong_values(actual: Tensors, expected: Tensors, rounds: bool) -> str | None:
    if rounds:
        name = "logits" if "logits" in expected else next(iter(expected))
        ours, theirs = (
            x[name] - x[name].mean(axis=-1, keepdims=True) for x in (actual, expected)
        )
        cosine = np.vdot(ours, theirs) / np.linalg.norm(ours) / np.linalg.norm(theirs)
        return None if cosine >= LEAST_COSINE else f"a cosine of {cosine:.2f}"
    if list(actual) == ["logits"]:
        expected = {"logits": expected["logits"]}
    return next(iter(differences(actual, expected, contest.TOLERANCE)), None)


def _warm_up(runner: Runner) -> Tensors:
    return runner.warm_up() if isinstance(runner, OnnxRuntime) else runner.outputs()


def _admit(
    task: Task, names: Iterable[str], unchecked: Iterable[str], heat: Heat
) -> dict[str, Runner]:
    baseline = ENTRANTS[BASELINE].start(task)
    expected = _warm_up(baseline)
    runners: dict[str, Runner] = {}
    for name in names:
        if name == BASELINE:
            runners[name] = baseline
            continue
        started = time.perf_counter()
        try:
            runner = ENTRANTS[name].start(task)
            actual = _warm_up(runner)
        except Exception as error:  # The engines' errors share no other base.
            heat.failures[name] = f"cannot run: {reason(error)}"
        else:
            wrong = _wrong_values(actual, expected, ENTRANTS[name].rounds)
            if wrong and name not in unchecked:
                heat.failures[name] = f"wrong values: {wrong}"
            else:
                runners[name] = runner
        seconds = time.perf_counter() - started
        outcome = heat.failures.get(name, "ready")
        print(f"  {name}, after {seconds:.0f} s: {outcome}", file=sys.stderr)
    return runners


def run_heat(
    task: Task,
    names: Iterable[str],
    rounds: int | None,
    limits: Mapping[str, contest.Engine],
    unchecked: Iterable[str] = (),
) -> Heat:
    """`limits` take turns too, so that they drift as the entrants do."""
    print(task.workload.title, file=sys.stderr)
    heat = Heat()
    runners = _admit(task, names, unchecked, heat)
    engines: dict[str, contest.Engine] = {**runners, **limits}
    repeat = task.workload.repeat
    heat.times = contest.take_turns(engines, 1, repeat)

    first = {name: times[0] for name, times in heat.times.items()}
    patience = max(HOPELESS_RATIO * first.get(BASELINE, np.inf), HOPELESS_MS / repeat)
    engines = {name: each for name, each in engines.items() if first[name] < patience}
    more = (rounds or task.workload.rounds) - 1
    for name, times in contest.take_turns(engines, more, repeat).items():
        heat.times[name] += times
    for name, runner in runners.items():
        if isinstance(runner, Weft) and runner.memory:
            heat.memory[name] = runner.memory
    return heat
