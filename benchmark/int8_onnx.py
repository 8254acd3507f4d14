"""Compare ONNX output under --quantize=int8 with ONNX Runtime's own dynamic int8.

Every file runs in ONNX Runtime, on the inputs that published.py gives it. A speed-up
is over the f32 source. An error is the norm of the first output's difference from the
source's, over the norm of that output.

utils/python.sh benchmark/int8_onnx.py --optimum-python A
"""

import argparse
import re
import sys
from pathlib import Path

import numpy as np

from benchmark.engines import ort_tools
from benchmark.engines.ort_engine import OnnxRuntime
from benchmark.measure import contest
from benchmark.models.published_models import MODELS, Exporters
from benchmark.report.tables import Row, print_table, speed_up, spread
from examples.script import make_parser, run_main
from support.tensors import read_npy
from support.tools import compile_model

FILES = "minilm-f32", "reranker", "flan-t5-encoder", "whisper-encoder", "dinov2"
SOURCE, PEER = "source", "ONNX Runtime's"
WEFT_FLAGS = {"Weft's": (), "Weights only": ("--quantize-activations=float",)}
RUNS_IN_A_TURN = 3


def write_files(source: Path, folder: Path) -> dict[str, Path]:
    files = {SOURCE: source, PEER: folder / "peer.onnx"}
    ort_tools.fold_constants(source, files[PEER])
    ort_tools.quantize_dynamic(files[PEER], files[PEER])
    for number, (name, flags) in enumerate(WEFT_FLAGS.items()):
        output = folder / f"{number}.onnx"
        files[name] = compile_model(source, output, "--quantize=int8", *flags)
    return files


def measure(source: Path, folder: Path, args: argparse.Namespace) -> Row:
    inputs = read_npy(source.with_name("inputs"))
    engines = {
        name: OnnxRuntime(file, inputs, args.threads)
        for name, file in write_files(source, folder).items()
    }
    outputs = {name: next(iter(x.warm_up().values())) for name, x in engines.items()}
    times = contest.take_turns(engines, args.rounds, RUNS_IN_A_TURN)
    expected, cells = outputs.pop(SOURCE), [spread(times[SOURCE], 1)]
    for name, actual in outputs.items():
        error = np.linalg.norm(actual - expected) / np.linalg.norm(expected)
        cells += [speed_up(times[SOURCE], times[name]), f"{error:.1%}"]
    return cells


def main() -> None:
    parser = make_parser(__doc__, exports=False)
    contest.add_timing_options(parser, rounds=9, threads=2)
    add = parser.add_argument
    add("--rows", type=re.compile, default="", metavar="REGEX", help=", ".join(FILES))
    add("--optimum-python", default=sys.executable, help="has optimum-onnx")
    args = parser.parse_args()
    exporters = Exporters(args.optimum_python, sys.executable)
    with contest.scratch_folder(args.threads) as folder:
        rows = [
            (name, *measure(MODELS[name].fetch(exporters), folder, args))
            for name in filter(args.rows.search, FILES)
        ]
    figures = (f"{x}, {y}" for x in (PEER, *WEFT_FLAGS) for y in ("speed-up", "error"))
    print_table(("file", "source, ms", *figures), rows)


if __name__ == "__main__":
    run_main(main)
