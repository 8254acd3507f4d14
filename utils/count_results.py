"""Print how many tests passed and failed, from the file that `lit --output` wrote."""

import json
import sys
from pathlib import Path

PASSING = {"PASS", "FLAKYPASS"}
FAILING = {"FAIL", "XPASS", "UNRESOLVED", "TIMEOUT"}


def main() -> None:
    tests = json.loads(Path(sys.argv[1]).read_text())["tests"]
    passed = sum(test["code"] in PASSING for test in tests)
    failed = sum(test["code"] in FAILING for test in tests)
    print(f"{passed} passed, {failed} failed")


if __name__ == "__main__":
    main()
