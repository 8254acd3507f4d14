"""Holds Weft against ONNX Runtime on the random graph of each seed.

A graph that fails is shrunk and printed, and stays in the scratch folder.
"""

import argparse
import os
import shlex
import shutil
import sys
from pathlib import Path

import onnx

from support.random_blocks.command_line import seed_range
from support.random_graphs.case import Case
from support.random_graphs.grow import random_case
from support.random_graphs.routes import Failure, Route
from support.random_graphs.shrink import shrink
from support.tensors import write_inputs

COMMAND = ("utils/python.sh", "test/Properties/random_graphs.py")


def explain(case: Case, route: Route, failure: Failure, folder: Path) -> str:
    """Leaves the shrunk model and its inputs in `folder`, and describes them."""

    def fails(smaller: Case) -> bool:
        found = route.check(smaller, folder)
        return found is not None and found.stage == failure.stage

    case = shrink(case, fails)
    shutil.rmtree(folder, ignore_errors=True)
    last = route.check(case, folder) or failure
    text = onnx.printer.to_text(case.model())
    (folder / "model.onnxtxt").write_text(text)
    lines = [f"{last.stage}: {last.message}", text]
    for run in case.runs:
        inputs = case.inputs(run)
        write_inputs(folder / f"inputs{run}", inputs, "pb")
        lines += [f"run {run}: {name} is {list(x.shape)}" for name, x in inputs.items()]
    return "\n".join(lines)


def main(default_seeds: str) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("scratch", type=Path)
    parser.add_argument(
        "--seeds",
        type=seed_range,
        default=os.environ.get("WEFT_SEEDS", default_seeds),
        metavar="FIRST:END",
        help="default: WEFT_SEEDS, or else %(default)s",
    )
    parser.add_argument("--via", choices=("so", "onnx"), help="default: both")
    arguments = parser.parse_args()

    failed = []
    for seed in arguments.seeds:
        case = random_case(seed)
        for via in [arguments.via] if arguments.via else ["so", "onnx"]:
            route = Route(via)
            if failure := route.check(case, arguments.scratch / "work"):
                failed.append(f"{seed}-{via}")
                folder = arguments.scratch / failed[-1]
                flags = (f"--seeds={seed}:{seed + 1}", f"--via={via}")
                print(
                    f"--- seed {seed}, via {via}, in {folder}",
                    explain(case, route, failure, folder),
                    shlex.join([*COMMAND, str(arguments.scratch), *flags]),
                    sep="\n",
                    file=sys.stderr,
                )
    if failed:
        sys.exit(f"failed: {', '.join(failed)}")
