"""Measures the time and the peak memory of one command."""

import json
import resource
import subprocess
import sys
import time
from dataclasses import dataclass

from support.tools import Word, run_tool


@dataclass(frozen=True)
class Cost:
    seconds: float
    peak_bytes: int


def measure(*command: Word) -> Cost:
    # A child's peak starts from its parent's, so a small process must start it.
    return Cost(*json.loads(run_tool(sys.executable, __file__, *command).stdout))


def main() -> None:
    start = time.perf_counter()
    status = subprocess.call(sys.argv[1:], stdout=subprocess.DEVNULL)
    seconds = time.perf_counter() - start
    peak_kib = resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss
    print(json.dumps([seconds, peak_kib * 1024]))
    sys.exit(status)


if __name__ == "__main__":
    main()
