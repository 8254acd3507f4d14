"""Runs the test_* functions of a Python test, each in an empty folder of its own.

The command line is a scratch folder, then optionally the names of tests to run.
"""

import shutil
import sys
import traceback
from pathlib import Path
from typing import Any


def run_tests(namespace: dict[str, Any]) -> None:
    if len(sys.argv) < 2:
        sys.exit(f"usage: {sys.argv[0]} SCRATCH_FOLDER [TEST_NAME ...]")
    names = sys.argv[2:] or [name for name in namespace if name.startswith("test_")]
    if not names:
        sys.exit("the file has no test_* function")

    failed = []
    for name in names:
        folder = Path(sys.argv[1], name).absolute()
        shutil.rmtree(folder, ignore_errors=True)
        folder.mkdir(parents=True)
        try:
            namespace[name](folder)
        except Exception:
            print(f"--- {name}, in {folder}", file=sys.stderr)
            traceback.print_exc()
            failed.append(name)
    if failed:
        sys.exit(f"failed: {', '.join(failed)}")
