"""Runs %check-values on native code and on ONNX output, for one model or several.

The command line is a scratch folder, then the arguments for each model with `--and`
between them. Starting Python takes longer than most checks, so they share a process.
"""

import sys
from itertools import groupby
from pathlib import Path

from support.check_values import check, parse_arguments
from support.tools import ToolError


def main() -> None:
    program, scratch, *words = sys.argv
    groups = groupby(words, lambda word: word == "--and")
    models = [list(group) for is_separator, group in groups if not is_separator]
    problems = []
    for arguments in models:
        for output, flags in (("native", []), ("onnx", ["--via", "onnx"])):
            name = f"{Path(arguments[0]).stem}-{output}"
            sys.argv = [program, *arguments, *flags, f"--scratch={scratch}/{name}"]
            try:
                problems += [f"{name}: {line}" for line in check(parse_arguments())]
            except ToolError as error:
                problems.append(f"{name}: {error}")
    if problems or not models:
        sys.exit("\n".join(problems) or __doc__)


if __name__ == "__main__":
    main()
