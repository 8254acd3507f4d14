"""Measure SmolLM2's prefill on several MPI ranks against one process.

  tensor    --tensor-parallel on one row, with and without the split of all-reduces
  pipeline  --pipeline-stages on a batch in micro-batches, and each stage's predicted
            share of the time beside its share of the ranks' measured busy time

utils/python.sh benchmark/parallel.py tensor
utils/python.sh benchmark/parallel.py pipeline
"""

import argparse
import json
from pathlib import Path

import numpy as np

from benchmark.measure import contest
from benchmark.models.workloads import random_tokens
from benchmark.report.tables import mib, print_table
from examples.real_models import models
from examples.script import make_parser, positive, run_main
from support.tensors import write_inputs
from support.tools import compile_model


class Prefill:
    """One batch of prompts, and the ways of running it. The first is one process."""

    def __init__(
        self, args: argparse.Namespace, folder: Path, logits: str, *shape: int
    ) -> None:
        self.title = f"SmolLM2, {shape[0]} x {shape[1]}, --logits={logits}"
        self._args = args
        self._logits = logits
        self._folder = folder / logits
        self._source = models.smollm2_folder(args.export_python) / "model.onnx"
        ids = random_tokens(*shape)
        inputs = models.prefill_inputs(self._source, ids, np.ones_like(ids))
        write_inputs(self._folder / "inputs", inputs, "npy")
        self._engines: dict[str, contest.Native] = {}
        self.add("1 rank", 1)

    def add(self, name: str, ranks: int, *flags: str) -> contest.Native:
        library = self._folder / f"{len(self._engines)}.so"
        compile_model(self._source, library, f"--logits={self._logits}", *flags)
        inputs = self._folder / "inputs"
        self._engines[name] = contest.Native(library, inputs, self._args.threads, ranks)
        return self._engines[name]

    def measure(self) -> None:
        (_, alone), *others = self._engines.items()
        expected = alone.outputs()
        for name, engine in others:
            contest.check_outputs(f"{self.title}, {name}", engine.outputs(), expected)
        times = contest.take_turns(self._engines, self._args.rounds)
        rows = [
            [
                *contest.speed_cells(times, name),
                mib(*engine.by_rank("weight_bytes")),
                mib(*engine.by_rank("peak_bytes")),
            ]
            for name, engine in self._engines.items()
        ]
        memory = ("each rank's weights, MiB", "each rank's peak, MiB")
        print_table((self.title, "ms", "speed-up", *memory), rows)


def measure_tensor(args: argparse.Namespace, folder: Path) -> None:
    sharded = f"--tensor-parallel={args.ranks}"
    unsplit = "--skip=split-all-reduce"
    for logits in dict.fromkeys(args.logits or ("all", "last")):
        prefill = Prefill(args, folder, logits, 1, args.length or 512)
        prefill.add(f"{args.ranks} ranks", args.ranks, sharded)
        prefill.add(f"{args.ranks} ranks, {unsplit}", args.ranks, sharded, unsplit)
        prefill.measure()


def print_stages(report: Path, busy: list[float]) -> None:
    rows = []
    stages = json.loads(report.read_text())["stages"]
    for index, (stage, milliseconds) in enumerate(zip(stages, busy, strict=True)):
        predicted, measured = stage["predicted_share"], milliseconds / sum(busy)
        rows.append(
            [
                *(str(index), str(stage["layers"]), mib(stage["weight_bytes"])),
                *(f"{predicted:.1%}", f"{measured:.1%}"),
                f"{predicted / measured - 1:+.1%}",
            ]
        )
    shares = ("predicted share", "measured share", "relative error")
    print_table(("stage", "layers", "weights, MiB", *shares), rows)


def measure_pipeline(args: argparse.Namespace, folder: Path) -> None:
    report = folder / "report.json"
    flags = (f"--pipeline-stages={args.ranks}", f"--report={report}")
    name = f"{args.ranks} stages, {args.micro_batches} micro-batches"
    for logits in dict.fromkeys(args.logits or ("all",)):
        prefill = Prefill(args, folder, logits, args.micro_batches, args.length or 128)
        staged = prefill.add(name, args.ranks, *flags)
        staged.flags = (f"--micro-batches={args.micro_batches}",)
        prefill.measure()
        print_stages(report, staged.by_rank("busy_ms"))


MODES = {"tensor": measure_tensor, "pipeline": measure_pipeline}


def main() -> None:
    parser = make_parser(__doc__)
    contest.add_timing_options(parser, rounds=3, threads=1)
    add = parser.add_argument
    add("mode", choices=MODES)
    add("--ranks", type=positive, default=2)
    add("--length", type=positive, help="default: 512 for tensor, 128 for pipeline")
    add("--micro-batches", type=positive, default=8, help="of one row each")
    add(
        "--logits",
        nargs="+",
        choices=("all", "last"),
        help="default: both for tensor, all for pipeline",
    )
    args = parser.parse_args()
    with contest.scratch_folder(args.threads) as folder:
        MODES[args.mode](args, folder)


if __name__ == "__main__":
    run_main(main)
