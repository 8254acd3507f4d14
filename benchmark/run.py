"""Measure Weft against ONNX Runtime on real models, and print Markdown tables.

  native   Weft's native code beside ONNX Runtime on the original model
  onnx     ONNX Runtime on Weft's ONNX, for each target, beside the same original
  compile  the time and memory that opt-tool takes

The engines take turns for several rounds, so that a machine whose speed drifts
affects all alike. A time is the median over rounds. A speed-up compares times
from one round, and is given as its median and its range over rounds.

utils/setup.sh examples/real_models/requirements.txt
utils/python.sh benchmark/run.py
"""

import argparse
import os
import shutil
import statistics
import sys
import tempfile
from collections import defaultdict
from pathlib import Path

import onnxruntime

from benchmark import process_cost
from benchmark.contest import Times, check_outputs
from benchmark.engines import OnnxRuntime, time_in_turns, time_weft
from benchmark.tables import Row, cpu_name, mib, print_table, speed_up
from benchmark.workloads import WORKLOADS, Workload, find_model
from examples.script import make_parser, positive, run_main
from support.tensors import read_outputs, write_inputs

TABLES = ("native", "onnx", "compile")
ONNX_TARGETS = ("standard", "ort")


def compile_row(model: str, source: Path, output: Path, *flags: str) -> Row:
    command = " ".join(["opt-tool", *flags, "-o", output.name])
    print(f"{model}: {command}", file=sys.stderr)
    cost = process_cost.measure("opt-tool", source, *flags, "-o", output)
    return f"{model}, `{command}`", f"{cost.seconds:.2f}", mib(cost.peak_bytes)


def compile_all(model: str, source: Path, folder: Path, tables: Row) -> list[Row]:
    """Writes the files that the tables need into `folder`."""
    rows = []
    if "compile" in tables:
        rows.append(compile_row(model, source, folder / "out.mlir"))
    if "compile" in tables or "native" in tables:
        rows.append(compile_row(model, source, folder / "model.so"))
    if "compile" in tables or "onnx" in tables:
        for target in ONNX_TARGETS:
            output = folder / f"{target}.onnx"
            rows.append(compile_row(model, source, output, f"--onnx-target={target}"))
    # The weights just written must not be flushed during a timed run.
    os.sync()
    return rows


def measure(
    workload: Workload, source: Path, folder: Path, args: argparse.Namespace
) -> Times:
    """The engines are "original", "native" and the ONNX targets."""
    inputs = workload.make_inputs(source)
    sessions = {"original": OnnxRuntime(source, inputs, args.threads)}
    expected = sessions["original"].warm_up()
    for target in ONNX_TARGETS if "onnx" in args.tables else ():
        sessions[target] = OnnxRuntime(folder / f"{target}.onnx", inputs, args.threads)
        check_outputs(
            f"{workload.title}, {target}", sessions[target].warm_up(), expected
        )

    run = folder / "run"
    write_inputs(run / "inputs", inputs, "npy")
    repeat = args.repeat or workload.repeat
    times: Times = defaultdict(list)
    for index in range(args.rounds or workload.rounds):
        if "native" in args.tables:
            library = folder / "model.so"
            times["native"].append(time_weft(library, run, args.threads, repeat))
            if index == 0:
                actual = read_outputs(run / "outputs", "npy")
                check_outputs(f"{workload.title}, native", actual, expected)
            # Or the kernel would flush these files to disk during another's turn.
            shutil.rmtree(run / "outputs")
        for name, milliseconds in time_in_turns(sessions, repeat, index).items():
            times[name].append(milliseconds)
        latest = ", ".join(f"{name} {each[-1]:.1f}" for name, each in times.items())
        print(f"{workload.title}: {latest} ms", file=sys.stderr)
    shutil.rmtree(run)
    return times


def speed_row(title: str, times: Times, engines: Row) -> Row:
    row = [title, f"{statistics.median(times['original']):.1f}"]
    for engine in engines:
        row += [
            f"{statistics.median(times[engine]):.1f}",
            speed_up(times["original"], times[engine]),
        ]
    return row


def print_speeds(subject: str, speeds: dict[str, Times], engines: Row) -> None:
    heading = [subject, "original in ONNX Runtime, ms"]
    for engine in engines:
        heading += [f"{engine}, ms", "speed-up"]
    print_table(
        heading, [speed_row(title, times, engines) for title, times in speeds.items()]
    )


def parse_arguments() -> argparse.Namespace:
    parser = make_parser(__doc__)
    parser.add_argument("--tables", nargs="+", choices=TABLES, default=TABLES)
    parser.add_argument("--workloads", nargs="+", choices=WORKLOADS, default=WORKLOADS)
    parser.add_argument(
        "--threads", type=positive, default=len(os.sched_getaffinity(0))
    )
    parser.add_argument("--rounds", type=positive, help="default: by workload")
    parser.add_argument("--repeat", type=positive, help="timed runs in each round")
    return parser.parse_args()


def main() -> None:
    args = parse_arguments()
    chosen = [WORKLOADS[name] for name in args.workloads]
    speeds: dict[str, Times] = {}
    costs: list[Row] = []
    for model in dict.fromkeys(workload.model for workload in chosen):
        source = find_model(model, args.export_python)
        with tempfile.TemporaryDirectory() as scratch:
            folder = Path(scratch)
            costs += compile_all(model, source, folder, args.tables)
            for workload in chosen:
                if workload.model == model and {"native", "onnx"} & set(args.tables):
                    speeds[workload.title] = measure(workload, source, folder, args)

    print(f"{cpu_name()}; threads: {args.threads}.")
    print(f"ONNX Runtime {onnxruntime.__version__} with all its optimisations.")
    if "native" in args.tables:
        print_speeds("Weft's native code", speeds, ["native"])
    if "onnx" in args.tables:
        print_speeds("Weft's ONNX in ONNX Runtime", speeds, ONNX_TARGETS)
    if "compile" in args.tables:
        print_table(("compiling", "seconds", "peak resident MiB"), costs)


if __name__ == "__main__":
    run_main(main)
