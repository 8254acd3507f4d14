"""What every engine is given, and what it must offer."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Protocol

from benchmark.models.workloads import Workload
from support.tensors import Tensors


class CannotRunError(Exception):
    """An engine is missing, or it refuses or fails the work."""


@dataclass(frozen=True)
class Setting:
    threads: int
    avx2: bool
    # For files that last as long as the benchmark's run.
    folder: Path
    iree_seconds: int = 300


@dataclass(frozen=True)
class Task:
    workload: Workload
    source: Path
    setting: Setting
    # For files that last as long as this task.
    folder: Path
    # If not, an engine need not look for its fastest settings.
    timed: bool = True

    @cached_property
    def inputs(self) -> Tensors:
        return self.workload.make_inputs(self.source)


class Runner(Protocol):
    def outputs(self) -> Tensors:
        """An engine that keeps the cache itself gives only the logits."""

    def time(self, repeat: int) -> float:
        """The median milliseconds of that many runs."""
