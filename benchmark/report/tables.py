"""Prints measurements as Markdown."""

import platform
import re
import shutil
import statistics
import subprocess
from collections.abc import Sequence

Row = Sequence[str]


def cpu_name() -> str:
    listing = ""
    if shutil.which("lscpu"):
        listing = subprocess.check_output(["env", "LC_ALL=C", "lscpu"], text=True)
    name = re.search(r"^\s*Model name:\s*(.+)", listing, re.MULTILINE)
    return name[1] if name else platform.machine()


def print_table(heading: Row, rows: Sequence[Row]) -> None:
    rule = ["---"] + ["---:"] * (len(heading) - 1)
    print()
    for row in (heading, rule, *rows):
        print(f"| {' | '.join(row)} |", flush=True)


def spread(values: list[float], digits: int) -> str:
    """The median and the range."""
    figures = statistics.median(values), min(values), max(values)
    return "{} ({} to {})".format(*(f"{figure:.{digits}f}" for figure in figures))


def speed_up(peer: list[float], times: list[float]) -> str:
    """Compares the times of each round."""
    return spread([theirs / ours for theirs, ours in zip(peer, times, strict=True)], 2)


def mib(*sizes: float) -> str:
    return ", ".join(f"{size / 2**20:.0f}" for size in sizes)
