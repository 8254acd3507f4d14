"""Measure Weft on an NVIDIA GPU, beside PyTorch, ONNX Runtime and the card's limits.

The models have random bf16 weights in published shapes, so nothing is downloaded. The
peers are transformers in eager PyTorch, the same under torch.compile with a static
cache and CUDA graphs, and ONNX Runtime's CUDA provider if it is installed.

Each engine's values are checked against eager PyTorch's. The engines then take turns
for several rounds. A speed-up is over the faster PyTorch way, within a round. gpu.md
and gpu.json are written again after each row. The status is 1 if Weft fails in a row.

Run it with a Python that has PyTorch, transformers 5.17 or later, and onnx. The 8B
model needs 40 GB in $TMPDIR and the experts 55, and torch.compile takes most of the
time.

python3 benchmark/gpu.py
python3 benchmark/gpu.py --rows '^8b-decode-128$' --layers 4 --engines weft eager
python3 benchmark/gpu.py --smoke
"""

import argparse
import gc
import json
import os
import re
import sys
from collections.abc import Iterator
from contextlib import redirect_stdout
from dataclasses import asdict, replace
from itertools import groupby
from pathlib import Path
from tempfile import TemporaryDirectory

# utils/python.sh would do this, but its Python has no PyTorch.
sys.path.extend(str(Path(__file__).parents[1] / x) for x in ("", "test", "python"))

import torch
import transformers

from benchmark.engines.gpu_engines import GpuTask, Twins
from benchmark.measure.card import Card, measure_card
from benchmark.measure.gpu_heat import PYTORCH, Entry, GpuHeat, noting_failure, run_heat
from benchmark.measure.gpu_rows import ROWS, GpuRow
from benchmark.models.twins import make_twins
from benchmark.report.gpu_results import Result, judge, print_details, print_summary
from examples.script import make_parser, positive, run_main

PEERS = (*PYTORCH, "ort")
ENGINES = ("weft", *PEERS)


def free_memory() -> None:
    """Other engines cannot use what PyTorch keeps for later."""
    gc.collect()
    torch.cuda.empty_cache()


def measure_model(
    rows: list[GpuRow], folder: Path, device: str, args: argparse.Namespace
) -> Iterator[tuple[GpuRow, GpuHeat]]:
    """Rows of the same work share a heat, so that the peers compile once."""
    twins, source = None, folder / "model.onnx"
    for work, group in groupby(rows, lambda row: row.work):
        own = list(group)
        print(f"\n{', '.join(row.name for row in own)}", file=sys.stderr)
        names = [row.ours for row in own if "weft" in args.engines]
        heat = {x: Entry() for x in names + [x for x in PEERS if x in args.engines]}
        with noting_failure(*heat.values()):
            free_memory()
            twins = twins or Twins(make_twins(work.model, source, device), source)
            run_heat(GpuTask(work, twins), heat, args.rounds)
        yield from ((row, heat) for row in own)


def write_results(
    folder: Path, notes: list[str], card: Card, results: list[Result]
) -> None:
    with (folder / "gpu.md").open("w") as file, redirect_stdout(file):
        print_summary(notes, results)
        for result in results:
            print_details(result)
    # Of a Decoder, only the sizes apply.
    unused = ("dtype", "bf16_weights", "mask_fill")
    rows = [
        asdict(result, dict_factory=lambda x: {k: v for k, v in x if k not in unused})
        for result in results
    ]
    figures = {"notes": notes, "card": asdict(card), "rows": rows}
    (folder / "gpu.json").write_text(json.dumps(figures, indent=1) + "\n")


def parse_arguments() -> argparse.Namespace:
    parser = make_parser(__doc__, exports=False)
    names = ", ".join(row.name for row in ROWS)
    add = parser.add_argument
    add("--rows", type=re.compile, default="", metavar="REGEX", help=names)
    add("--engines", nargs="+", choices=ENGINES, default=ENGINES)
    add("--layers", type=positive, help="the most that a model has")
    add("--rounds", type=positive, help="default: 5, or 1 with --smoke")
    add("--smoke", action="store_true", help="tiny shapes, on the CPU and simulator")
    add("--folder", type=Path, default=Path("build/benchmark"), help="for the results")
    args = parser.parse_args()
    if not any(args.rows.search(row.name) for row in ROWS):
        parser.error(f"--rows matches none of {names}")
    if not args.smoke and not torch.cuda.is_available():
        parser.error("PyTorch finds no GPU; --smoke runs without one")
    if not args.bin:
        tools = Path(__file__).parents[1] / "build" / "bin"
        os.environ["PATH"] = f"{tools}{os.pathsep}{os.environ['PATH']}"
    args.rounds = args.rounds or (1 if args.smoke else 5)
    return args


def main() -> None:
    args = parse_arguments()
    args.folder.mkdir(parents=True, exist_ok=True)
    torch.set_grad_enabled(False)
    device = "cpu" if args.smoke else "cuda"
    card = measure_card(device)
    notes = [
        f"{card.name}: reads {card.bytes_per_second / 1e9:.0f} GB/s; "
        f"{card.flops_per_second / 1e12:.0f} TFLOP/s in bf16",
        f"PyTorch {torch.__version__}; transformers {transformers.__version__}",
    ]
    rows = [row for row in ROWS if args.rows.search(row.name)]
    if args.smoke:
        rows = [replace(row, work=row.work.tiny()) for row in rows]
        notes.append("Tiny shapes, and Weft in its simulator: the times mean nothing")
    if args.layers:
        rows = [replace(row, work=row.work.with_layers(args.layers)) for row in rows]
        notes.append(f"Layers are cut to {args.layers}; the aims are for whole models")
    print(*notes, sep="\n", file=sys.stderr)

    results = []
    for _, group in groupby(rows, lambda row: row.work.model):
        with TemporaryDirectory() as folder:
            for row, heat in measure_model(list(group), Path(folder), device, args):
                results.append(judge(row, heat, card))
                print_details(results[-1])
                write_results(args.folder, notes, card, results)
    print_summary(notes, results)
    sys.exit(any("failed" in result.short_in for result in results))


if __name__ == "__main__":
    run_main(main)
