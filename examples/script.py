"""The command line and the error handling that examples and benchmarks share."""

import argparse
import os
import sys
from collections.abc import Callable
from pathlib import Path

from support.tools import ToolError


def positive(text: str) -> int:
    if int(text) < 1:
        raise argparse.ArgumentTypeError("must be at least 1")
    return int(text)


def use_tools_from(folder: str) -> str:
    """Puts the folder first on PATH, where the helpers look for the tools."""
    for tool in ("opt-tool", "weft-run"):
        if not Path(folder, tool).is_file():
            raise argparse.ArgumentTypeError(f"{folder} has no {tool}")
    os.environ["PATH"] = f"{Path(folder).absolute()}{os.pathsep}{os.environ['PATH']}"
    return folder


def make_parser(description: str, exports: bool = True) -> argparse.ArgumentParser:
    """`exports` says that the script may have to export a model."""
    parser = argparse.ArgumentParser(
        description=description, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument(
        "--bin", type=use_tools_from, help="the tools' folder; default: build/bin"
    )
    if exports:
        parser.add_argument(
            "--export-python", default=sys.executable, help="a Python that has PyTorch"
        )
    return parser


def run_main(main: Callable[[], None]) -> None:
    try:
        main()
    except ToolError as error:
        sys.exit(str(error))
    except KeyboardInterrupt:
        sys.exit(130)
