"""Measure scoring with --head=logprobs: a chunked head, a whole one, ONNX Runtime.

The model is a random embedding, a norm and the tied head, so the head is nearly all
of the work. Memory is a whole process's peak, given as a share of the full logits in
f32: first less the weights, and then less the peak for a single position, which also
takes away the program itself.

utils/python.sh benchmark/head.py
utils/python.sh benchmark/head.py --weight bf16 --slices 1024 4096 16384 --no-ort
"""

import argparse
import sys
from pathlib import Path

import ml_dtypes
import numpy as np
import onnx

from benchmark.engines.ort_engine import OnnxRuntime
from benchmark.measure import contest, process_cost
from benchmark.report.tables import mib, print_table
from examples.script import make_parser, positive, run_main
from support import layers
from support.graph import Graph
from support.reference import Reference
from support.tensors import Array, Tensors, write_inputs
from support.tools import Word, compile_model

TYPES = {"f32": np.float32, "bf16": ml_dtypes.bfloat16, "f16": np.float16}


def build_model(table: Array, scores: bool) -> onnx.ModelProto:
    """Ends at the logits or, with `scores`, at what --head=logprobs makes of them."""
    vocabulary, width = table.shape
    g = Graph()
    ids = g.input("input_ids", ["batch", "length"], np.int64)
    embedding = g.constant(table, "embedding")
    x = g.cast(g.op("Gather", embedding, ids), np.float32)
    x = layers.rms_norm(g, "norm", x, width)
    if table.dtype != np.float32:
        embedding = g.cast(embedding, np.float32)
    logits = layers.tied_head(g, x, embedding)
    if scores:
        labels = g.input("labels", ["batch", "length"], np.int64)
        every = g.op("LogSoftmax", logits, axis=-1)
        chosen = g.op("GatherElements", every, g.op("Unsqueeze", labels, [2]), axis=2)
        g.output(g.op("Squeeze", chosen, [2]), "logprobs", ["batch", "length"])
    else:
        g.output(logits, "logits", ["batch", "length", vocabulary])
    return g.model()


def expected_scores(model: Path, inputs: Tensors, threads: int) -> Tensors:
    """Positions are independent here, so a few at a time need little memory."""
    reference = Reference(model, threads)
    pieces = [
        reference.run({name: x[:, start : start + 512] for name, x in inputs.items()})
        for start in range(0, inputs["labels"].shape[1], 512)
    ]
    return {"logprobs": np.hstack([piece["logprobs"] for piece in pieces])}


def parse_arguments() -> argparse.Namespace:
    parser = make_parser(__doc__, exports=False)
    contest.add_timing_options(parser, rounds=3)
    add = parser.add_argument
    add("--positions", type=positive, default=4096)
    add("--vocabulary", type=positive, default=128_000)
    add("--width", type=positive, default=256)
    add("--weight", choices=TYPES, default="f32", help="the embedding's type")
    add("--slices", type=positive, nargs="+", default=[], help="sizes beside auto")
    add("--no-ort", action="store_true", help="do not measure ONNX Runtime")
    return parser.parse_args()


def measure(args: argparse.Namespace, folder: Path) -> None:
    random = np.random.default_rng(0)
    table = random.normal(0, args.width**-0.5, (args.vocabulary, args.width))
    table = table.astype(TYPES[args.weight])
    source, scoring = folder / "logits.onnx", folder / "scores.onnx"
    onnx.save(build_model(table, scores=False), source)
    onnx.save(build_model(table, scores=True), scoring)

    ids, labels = random.integers(args.vocabulary, size=(2, 1, args.positions))
    inputs = {"input_ids": ids, "labels": labels}
    many, one = folder / "many", folder / "one"
    write_inputs(many, inputs, "npy")
    write_inputs(one, {name: x[:, :1] for name, x in inputs.items()}, "npy")

    engines: dict[str, contest.Engine] = {}
    commands: dict[str, tuple[Word, ...]] = {}
    if args.no_ort:
        expected = expected_scores(scoring, inputs, args.threads)
    else:
        peer = OnnxRuntime(scoring, inputs, args.threads)
        expected = peer.warm_up()
    for size in ("off", "auto", *args.slices):
        name = f"--lm-head-chunk={size}"
        library = compile_model(source, folder / f"{size}.so", "--head=logprobs", name)
        engines[name] = native = contest.Native(library, many, args.threads)
        commands[name] = "weft-run", library
        contest.check_outputs(name, native.outputs(), expected)
    if not args.no_ort:
        engines["ONNX Runtime"] = peer
        commands["ONNX Runtime"] = (
            sys.executable,
            "-m",
            "benchmark.engines.ort_run",
            scoring,
        )
    times = contest.take_turns(engines, args.rounds)

    logits_bytes = 4 * args.positions * args.vocabulary
    rows = []
    for name, command in commands.items():
        command += (f"--threads={args.threads}", "--inputs")
        peak, floor = (
            process_cost.measure(*command, each).peak_bytes for each in (many, one)
        )
        shares = (
            f"{(peak - less) / logits_bytes:.1%}" for less in (table.nbytes, floor)
        )
        rows.append([*contest.speed_cells(times, name), mib(peak), *shares])

    print(f"Logits: {mib(logits_bytes)} MiB. Weights: {mib(table.nbytes)} MiB.")
    title = f"{args.positions} x {args.vocabulary}, width {args.width}, {args.weight}"
    memory = ("peak MiB", "beyond the weights", "beyond one position")
    print_table((title, "ms", "speed-up", *memory), rows)


def main() -> None:
    args = parse_arguments()
    with contest.scratch_folder(args.threads) as folder:
        measure(args, folder)


if __name__ == "__main__":
    run_main(main)
