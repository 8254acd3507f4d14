"""Runs weft-run on one rank or several, and reads the figures that it prints."""

import json
import os
import shutil
from dataclasses import dataclass
from pathlib import Path

from support.tools import ToolError, Word, run_tool


@dataclass(frozen=True)
class Rank:
    busy_ms: float
    weight_bytes: int
    peak_bytes: int


@dataclass(frozen=True)
class Timing:
    median_ms: float
    ranks: list[Rank]


def launcher(ranks: int) -> list[str]:
    """The words that go before weft-run."""
    if ranks == 1:
        return []
    if shutil.which("mpirun") is None:
        raise ToolError("mpirun is not on PATH; install Open MPI")
    as_root = ["--allow-run-as-root"] if os.geteuid() == 0 else []
    return ["mpirun", *as_root, "--oversubscribe", "-n", str(ranks)]


def weft_run(library: Path, *flags: Word, ranks: int = 1) -> str:
    """Returns the standard output."""
    return run_tool(*launcher(ranks), "weft-run", library, *flags).stdout


def time_runs(library: Path, repeat: int, *flags: Word, ranks: int = 1) -> Timing:
    """Leaves out loading and a warm-up."""
    output = weft_run(library, f"--repeat={repeat}", *flags, ranks=ranks)
    figures = json.loads(output.splitlines()[-1])
    return Timing(
        figures["median_ms"],
        [
            Rank(rank["busy_ms"], rank["weight_bytes"], rank["peak_bytes"])
            for rank in figures.get("ranks", [])
        ],
    )
