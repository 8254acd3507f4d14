# RUN: %python %s %t
"""A folder includes only those before it, and the neutral ones name no device."""

import re
from pathlib import Path

from support.runner import run_tests

ROOT = Path(__file__).resolve().parents[2]
# The runtime's headers say what compiled code looks like, and include no others.
ORDER = [
    "Runtime",
    "Support",
    "Dialect",
    "Weights",
    "Analysis",
    "Transforms",
    "Linalg",
    "StableHLO",
    "Import",
    "Exec",
    "Target",
    "Run",
    "Verify",
    "Calibrate",
    "Report",
    "Compiler",
]


def sources(folder):
    for tree in ("lib", "include/weft"):
        yield from (p for p in (ROOT / tree / folder).rglob("*") if p.is_file())


def test_no_cycles(folder):
    assert {p.name for p in (ROOT / "lib").iterdir() if p.is_dir()} == set(ORDER)
    for place, name in enumerate(ORDER):
        for file in sources(name):
            used = re.findall(r'include "weft/(\w+)/', file.read_text())
            later = set(used) - set(ORDER[: place + 1])
            assert not later, f"{file} includes from {later}"


def test_neutral_folders_name_no_device(folder):
    files = [*sources("Exec"), *sources("Runtime/Core")]
    assert files
    for file in files:
        found = re.search(r"cpu|cuda|x86|avx|aarch64", file.read_text(), re.I)
        assert not found, f"{file} says {found[0]}"


run_tests(globals())
