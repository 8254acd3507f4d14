"""Measures the time and the peak memory of one command."""

import json
import math
import resource
import subprocess
import sys
import threading
import time
from dataclasses import dataclass
from pathlib import Path

from support.tools import Word, run_tool


@dataclass(frozen=True)
class Cost:
    seconds: float
    peak_bytes: int
    # The command passed a cap, and was ended there.
    stopped: bool = False


def measure(
    *command: Word, most_seconds: float = math.inf, most_bytes: float = math.inf
) -> Cost:
    # A child's peak starts from its parent's, so a small process must start it.
    launcher = [sys.executable, __file__, str(most_seconds), str(most_bytes)]
    return Cost(*json.loads(run_tool(*launcher, *command).stdout))


def resident_bytes(process: int) -> int:
    try:
        pages = Path(f"/proc/{process}/statm").read_text().split()[1]
    except OSError:
        return 0
    return int(pages) * resource.getpagesize()


def main() -> None:
    most_seconds, most_bytes = map(float, sys.argv[1:3])
    start = time.perf_counter()
    child = subprocess.Popen(sys.argv[3:], stdout=subprocess.DEVNULL)
    stopped = threading.Event()

    # An rlimit would also count mapped weights that are never read.
    def enforce_caps() -> None:
        while (
            time.perf_counter() - start < most_seconds
            and resident_bytes(child.pid) < most_bytes
        ):
            time.sleep(0.1)
        stopped.set()
        child.kill()

    if min(most_seconds, most_bytes) < math.inf:
        threading.Thread(target=enforce_caps, daemon=True).start()
    status = child.wait()
    seconds = time.perf_counter() - start
    peak_kib = resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss
    print(json.dumps([seconds, peak_kib * 1024, stopped.is_set()]))
    sys.exit(0 if stopped.is_set() else status)


if __name__ == "__main__":
    main()
