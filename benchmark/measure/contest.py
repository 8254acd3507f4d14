"""Runs several engines on one task in turns, so that a drifting machine hits all."""

import argparse
import os
import shutil
import statistics
import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Protocol

from benchmark.report.tables import Row, cpu_name, speed_up, spread
from examples.ranks import Timing, time_runs, weft_run
from examples.script import positive
from support.compare import differences
from support.tensors import Tensors, read_npy
from support.tools import Word

# Both sides reorder their sums, through as many as 30 layers.
TOLERANCE = 1e-3

# Each engine's milliseconds in each round.
Times = dict[str, list[float]]


class Engine(Protocol):
    def time(self, repeat: int) -> float:
        """The median milliseconds of that many runs."""


@dataclass
class Native:
    """A compiled model and a folder of inputs. Each turn is a fresh weft-run."""

    library: Path
    inputs: Path
    threads: int
    ranks: int = 1
    flags: tuple[str, ...] = ()
    timings: list[Timing] = field(default_factory=list)

    @property
    def arguments(self) -> tuple[Word, ...]:
        return "--inputs", self.inputs, f"--threads={self.threads}", *self.flags

    def outputs(self) -> Tensors:
        folder = self.library.with_suffix(".outputs")
        weft_run(self.library, *self.arguments, "--outputs", folder, ranks=self.ranks)
        outputs = read_npy(folder)
        shutil.rmtree(folder)
        return outputs

    def time(self, repeat: int) -> float:
        timing = time_runs(self.library, repeat, *self.arguments, ranks=self.ranks)
        self.timings.append(timing)
        return timing.median_ms

    def by_rank(self, figure: str) -> list[float]:
        """Each rank's median over the turns, for a field of `Rank`."""
        return [
            statistics.median(getattr(turn, figure) for turn in turns)
            for turns in zip(*(timing.ranks for timing in self.timings), strict=True)
        ]


def add_timing_options(
    parser: argparse.ArgumentParser, rounds: int | None, threads: int | None = None
) -> None:
    threads = threads or len(os.sched_getaffinity(0))
    parser.add_argument("--threads", type=positive, default=threads)
    parser.add_argument("--rounds", type=positive, default=rounds)


@contextmanager
def scratch_folder(threads: int) -> Iterator[Path]:
    """Also prints the line that goes above a benchmark's tables."""
    print(f"{cpu_name()}; threads in each process: {threads}.", flush=True)
    with TemporaryDirectory() as folder:
        yield Path(folder)


def check_outputs(title: str, actual: Tensors, expected: Tensors) -> None:
    if found := differences(actual, expected, TOLERANCE):
        sys.exit("\n".join([f"{title}: the outputs disagree", *found]))


def take_turns(engines: Mapping[str, Engine], rounds: int, repeat: int = 1) -> Times:
    """Each round starts with another engine."""
    # The files just written must not be flushed during a timed run.
    os.sync()
    names = list(engines)
    times: Times = {name: [] for name in names}
    for index in range(rounds):
        start = index % len(names)
        for name in names[start:] + names[:start]:
            times[name].append(engines[name].time(repeat))
        latest = "; ".join(f"{name}: {each[-1]:.1f}" for name, each in times.items())
        print(f"{latest} ms", file=sys.stderr)
    return times


def speed_cells(times: Times, name: str) -> Row:
    """An engine's name, its time, and its speed-up over the first engine."""
    peer = next(iter(times))
    gain = "1" if name == peer else speed_up(times[peer], times[name])
    return name, spread(times[name], 1), gain
