"""Measure Weft against ONNX Runtime on real models, and print Markdown tables.

The two take turns for several rounds, so that a machine whose speed drifts
affects both alike. Each figure is the median over rounds of a turn's median.

utils/setup.sh examples/real_models/requirements.txt
utils/python.sh benchmark/run.py
"""

import argparse
import os
import platform
import re
import shutil
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path

import onnxruntime

from benchmark import compile_cost
from benchmark.engines import time_onnx_runtime, time_weft
from benchmark.workloads import WORKLOADS, Workload
from examples.real_models import models
from support.compare import differences
from support.tensors import read_outputs, write_inputs
from support.tools import ToolError

# Both sides reorder their sums, through as many as 30 layers.
TOLERANCE = 1e-3

Row = Sequence[str]


def cpu_name() -> str:
    listing = ""
    if shutil.which("lscpu"):
        listing = subprocess.check_output(["env", "LC_ALL=C", "lscpu"], text=True)
    name = re.search(r"^\s*Model name:\s*(.+)", listing, re.MULTILINE)
    return name[1] if name else platform.machine()


def print_table(heading: Row, rows: list[Row]) -> None:
    rule = ["---"] + ["---:"] * (len(heading) - 1)
    print()
    for row in (heading, rule, *rows):
        print(f"| {' | '.join(row)} |")


def compile_row(model: str, source: Path, output: Path) -> Row:
    print(f"{model}: writing {output.name}", file=sys.stderr)
    cost = compile_cost.measure(source, output)
    command = f"{model}, `opt-tool -o {output.name}`"
    return command, f"{cost.seconds:.2f}", f"{cost.peak_mib:.0f}"


def speed_row(
    workload: Workload, source: Path, library: Path, args: argparse.Namespace
) -> Row:
    title = f"{workload.model}, {workload.description}"
    inputs = workload.make_inputs(source)
    folder = library.parent / "run"
    write_inputs(folder / "inputs", inputs, "npy")
    repeat = args.repeat or workload.repeat

    ours, theirs = [], []
    for round_index in range(args.rounds):
        ours.append(time_weft(library, folder, args.threads, repeat))
        actual = read_outputs(folder / "outputs", "npy")
        # Or the kernel would flush these files to disk during the other's turn.
        shutil.rmtree(folder / "outputs")
        milliseconds, expected = time_onnx_runtime(source, inputs, args.threads, repeat)
        theirs.append(milliseconds)
        if round_index == 0 and (found := differences(actual, expected, TOLERANCE)):
            sys.exit("\n".join([f"{title}: the outputs disagree", *found]))
        print(f"{title}: {ours[-1]:.1f} against {theirs[-1]:.1f} ms", file=sys.stderr)
    shutil.rmtree(folder)

    ratios = [b / a for a, b in zip(ours, theirs, strict=True)]
    weft, other = statistics.median(ours), statistics.median(theirs)
    spread = f"{min(ratios):.2f} to {max(ratios):.2f}"
    return title, f"{weft:.1f}", f"{other:.1f}", f"{other / weft:.2f}", spread


def positive(text: str) -> int:
    if int(text) < 1:
        raise argparse.ArgumentTypeError("must be at least 1")
    return int(text)


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--workloads", nargs="+", choices=WORKLOADS, default=WORKLOADS)
    parser.add_argument(
        "--threads", type=positive, default=len(os.sched_getaffinity(0))
    )
    parser.add_argument("--rounds", type=positive, default=3)
    parser.add_argument("--repeat", type=positive, help="timed runs in each turn")
    parser.add_argument(
        "--export-python", default=sys.executable, help="a Python that has PyTorch"
    )
    return parser.parse_args()


def find_model(name: str, export_python: str) -> Path:
    if name == "SmolLM2":
        return models.smollm2_folder(export_python) / "model.onnx"
    return models.minilm_file("onnx/model.onnx")


def main() -> None:
    args = parse_arguments()
    chosen = [WORKLOADS[name] for name in args.workloads]
    speeds: list[Row] = []
    costs: list[Row] = []
    for model in dict.fromkeys(workload.model for workload in chosen):
        source = find_model(model, args.export_python)
        with tempfile.TemporaryDirectory() as folder:
            library = Path(folder, "model.so")
            costs.append(compile_row(model, source, Path(folder, "out.mlir")))
            costs.append(compile_row(model, source, library))
            # The weights just written must not be flushed during a timed run.
            os.sync()
            for workload in chosen:
                if workload.model == model:
                    speeds.append(speed_row(workload, source, library, args))

    print(f"{cpu_name()}; threads: {args.threads}; rounds: {args.rounds}.")
    print(f"ONNX Runtime {onnxruntime.__version__} with all its optimisations.")
    print_table(
        ("work", "Weft, ms", "ONNX Runtime, ms", "speed-up", "by round"), speeds
    )
    print_table(("compiling", "seconds", "peak resident MiB"), costs)


if __name__ == "__main__":
    try:
        main()
    except ToolError as error:
        sys.exit(str(error))
