"""Time Weft's provider in ONNX Runtime against native code and ONNX Runtime alone.

The files are those of published.py: MiniLM on a padded batch of 8, and SmolLM2 from
optimum on a prompt of 512 and on one step with 128 positions cached. The provider and
native code have the default flags, so both take and give the whole cache, and give all
logits. A ratio above 1 means that the provider is faster.

utils/python.sh benchmark/provider.py
"""

import argparse
import re
import shutil
import sys
from collections.abc import Callable
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from benchmark.engines.ort_engine import OnnxRuntime
from benchmark.measure import contest
from benchmark.models.published_models import MODELS, Exporters
from benchmark.report.tables import Row, print_table, speed_up, spread
from examples.real_models.models import prefill_inputs, read_tokens
from examples.script import make_parser, run_main
from support.tensors import Tensors, read_npy, write_inputs
from support.tools import ToolError, compile_model

SOURCE, NATIVE, PROVIDER = "ONNX Runtime", "native", "provider"
PREFILL = 512
# A turn has as many runs as ONNX Runtime makes in this time.
TURN_MS = 500


def published_inputs(model: Path) -> Tensors:
    return read_npy(model.with_name("inputs"))


def prompt(model: Path) -> Tensors:
    ids = read_tokens(model)[None, :PREFILL].astype(np.int64)
    return prefill_inputs(model, ids, np.ones_like(ids))


#: For each published file, the names and the inputs of its rows.
TASKS: dict[str, dict[str, Callable[[Path], Tensors]]] = {
    "minilm-f32": {"MiniLM": published_inputs},
    "smollm2-optimum": {
        "SmolLM2, prefill": prompt,
        "SmolLM2, decoding": published_inputs,
    },
}


def find_provider() -> Path:
    tool = Path(shutil.which("opt-tool") or "build/bin/opt-tool").resolve()
    library = tool.parent.parent / "lib/libWeftExecutionProvider.so"
    if not library.is_file():
        raise ToolError(f"{library} is missing; utils/build.sh builds it")
    return library


def race(name: str, engines: dict[str, contest.Engine], rounds: int) -> Row:
    print(name, file=sys.stderr)
    repeat = max(1, round(TURN_MS / engines[SOURCE].time(1)))
    times = contest.take_turns(engines, rounds, repeat)
    return (
        name,
        *(spread(times[x], 1) for x in (SOURCE, NATIVE, PROVIDER)),
        *(speed_up(times[x], times[PROVIDER]) for x in (SOURCE, NATIVE)),
    )


def measure(file: str, args: argparse.Namespace, scratch: Path) -> list[Row]:
    tasks = {x: make for x, make in TASKS[file].items() if args.rows.search(x)}
    if not tasks:
        return []
    source = MODELS[file].fetch(Exporters(args.optimum_python, sys.executable))
    library = compile_model(source, scratch / "model.so")
    plain = OnnxRuntime(source, {}, args.threads)
    provided = OnnxRuntime(source, {}, args.threads, find_provider())
    rows = []
    for name, make_inputs in tasks.items():
        with TemporaryDirectory(dir=scratch) as folder:
            inputs = make_inputs(source)
            write_inputs(Path(folder, "inputs"), inputs, "npy")
            native = contest.Native(library, Path(folder, "inputs"), args.threads)
            peer, provider = plain.with_inputs(inputs), provided.with_inputs(inputs)
            contest.check_outputs(name, provider.warm_up(), peer.warm_up())
            engines: dict[str, contest.Engine]
            engines = {SOURCE: peer, NATIVE: native, PROVIDER: provider}
            rows.append(race(name, engines, args.rounds))
    return rows


def main() -> None:
    parser = make_parser(__doc__, exports=False)
    contest.add_timing_options(parser, rounds=3, threads=2)
    parser.add_argument("--rows", type=re.compile, default="", metavar="REGEX")
    parser.add_argument(
        "--optimum-python", default=sys.executable, help="has optimum-onnx"
    )
    args = parser.parse_args()
    if not any(args.rows.search(name) for rows in TASKS.values() for name in rows):
        parser.error("--rows matches no row")
    with contest.scratch_folder(args.threads) as scratch:
        rows = [row for file in TASKS for row in measure(file, args, scratch)]
    times = (f"{name}, ms" for name in (SOURCE, NATIVE, PROVIDER))
    print_table(("task", *times, f"against {SOURCE}", f"against {NATIVE}"), rows)


if __name__ == "__main__":
    run_main(main)
