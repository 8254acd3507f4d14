"""Measure the speed and the memory of --autocast against Weft's own f32.

The error is the first output's largest, against ONNX Runtime in f32, as a share of
its largest value. SmolLM2's weights are exact bf16 values, which Weft stores in 16
bits even without --autocast; MiniLM's are not.

utils/python.sh benchmark/precision.py
"""

import argparse
import sys
from pathlib import Path

import numpy as np

from benchmark.measure import contest
from benchmark.models.sources import find_model
from benchmark.models.workloads import WORKLOADS
from benchmark.report.tables import mib, print_table
from examples.script import make_parser, run_main
from support.compare import largest_error
from support.reference import Reference
from support.tensors import write_inputs
from support.tools import compile_model

TOLERANCES = {"f32": contest.TOLERANCE, "bf16": 0.15, "f16": 0.02}
NARROW_TYPES = ("bf16", "f16")
REPEATS = {"prefill-512": 1, "decode": 12, "minilm": 3}


def measure(name: str, args: argparse.Namespace, folder: Path) -> None:
    workload = WORKLOADS[name]
    source = find_model(workload.model, args.export_python)
    inputs = workload.make_inputs(source)
    write_inputs(folder / name, inputs, "npy")
    output, expected = next(iter(Reference(source, args.threads).run(inputs).items()))

    engines, errors = {}, {}
    for kind in ("f32", *args.types):
        library = folder / f"{workload.model}-{kind}.so"
        if not library.exists():
            flags = [] if kind == "f32" else [f"--autocast={kind}"]
            compile_model(source, library, *flags)
        engines[kind] = contest.Native(library, folder / name, args.threads)
        actual = engines[kind].outputs()[output]
        errors[kind] = largest_error(actual, expected) / np.abs(expected).max()
        # Written this way round so that NaN fails.
        if not errors[kind] <= TOLERANCES[kind]:
            sys.exit(f"{workload.title}, {kind}: the error is {errors[kind]:.1e}")
    times = contest.take_turns(engines, args.rounds, REPEATS[name])

    rows = [
        [
            *contest.speed_cells(times, kind),
            mib(*engine.by_rank("weight_bytes")),
            mib(*engine.by_rank("peak_bytes")),
            f"{errors[kind]:.1e}",
        ]
        for kind, engine in engines.items()
    ]
    heading = (workload.title, "ms", "speed-up", "weights, MiB", "peak MiB", "error")
    print_table(heading, rows)


def main() -> None:
    parser = make_parser(__doc__)
    contest.add_timing_options(parser, rounds=4)
    parser.add_argument("--workloads", nargs="+", choices=REPEATS, default=REPEATS)
    parser.add_argument(
        "--types", nargs="+", choices=NARROW_TYPES, default=NARROW_TYPES
    )
    args = parser.parse_args()
    with contest.scratch_folder(args.threads) as folder:
        for name in dict.fromkeys(args.workloads):
            measure(name, args, folder)


if __name__ == "__main__":
    run_main(main)
