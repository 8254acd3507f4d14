"""Measure the optimiser's time and memory on a 7B model, and on ever deeper graphs.

ONNX Runtime's optimiser and onnxscript's run beside it, and their times include
starting Python. The depths take turns, and each figure is the median of the rounds;
the 7B model is run once. The models are in $TMPDIR.

utils/python.sh benchmark/scale.py --onnxscript-python PYTHON
"""

import argparse
import itertools
import shutil
import sys
import tempfile
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import onnx

from benchmark.measure.process_cost import Cost, measure
from benchmark.models import large_models
from benchmark.report.tables import cpu_name, mib, print_table
from examples.script import make_parser, positive, run_main
from support.tools import ToolError, Word

MOST_SECONDS = 120
MOST_BYTES = 12e9


@dataclass(frozen=True)
class Optimiser:
    name: str
    # The input goes between these two, and the output after them.
    command: list[Word]
    output_flags: list[str]
    suffix: str
    copies_weights: bool

    def run(self, model: Path) -> Cost | str:
        """The cost, or why there is none."""
        folder = model.parent
        if self.copies_weights and not has_room(folder, size_of_files(folder)):
            return "skipped: the disk lacks room"
        before = set(folder.iterdir())
        words = [*self.command, model, *self.output_flags, folder / f"out{self.suffix}"]
        try:
            cost = measure(*words, most_seconds=MOST_SECONDS, most_bytes=MOST_BYTES)
        except ToolError as error:
            print(f"{self.name}: {error}", file=sys.stderr)
            return "failed"
        finally:
            for output in set(folder.iterdir()) - before:
                output.unlink()
        if not cost.stopped:
            return cost
        late = cost.seconds >= MOST_SECONDS
        return f"over {MOST_SECONDS} s" if late else f"over {MOST_BYTES / 1e9:.0f} GB"


def size_of_files(folder: Path) -> int:
    return sum(file.stat().st_size for file in folder.iterdir())


def has_room(folder: Path, size: int) -> bool:
    return shutil.disk_usage(folder).free > size + 2**30


def optimisers(args: argparse.Namespace) -> dict[str, Optimiser]:
    def weft(name: str, weights: str) -> Optimiser:
        flags = [f"--weights={weights}", "-o"]
        return Optimiser(name, ["opt-tool"], flags, ".mlir", weights == "file")

    def peer(name: str, python: Word, package: str, copies: bool) -> Optimiser:
        script = Path(__file__).parent / "engines/peer_optimize.py"
        return Optimiser(name, [python, script, package], [], ".onnx", copies)

    known = {
        "reference": weft("Weft, --weights=reference", "reference"),
        "file": weft("Weft, side file", "file"),
        "onnxruntime": peer("ONNX Runtime", sys.executable, "onnxruntime", True),
        "onnxscript": peer("onnxscript", args.onnxscript_python, "onnxscript", False),
    }
    return {key: known[key] for key in args.optimisers}


def cells(result: Cost | str) -> list[str]:
    if isinstance(result, str):
        return [result, ""]
    return [f"{result.seconds:.2f}", mib(result.peak_bytes)]


def growth(shallow: Cost | str | None, deep: Cost | str) -> str:
    if isinstance(shallow, Cost) and isinstance(deep, Cost):
        return f"{deep.seconds / shallow.seconds:.1f}"
    return ""


def median_run(results: list[Cost | str]) -> Cost | str:
    costs = [result for result in results if isinstance(result, Cost)]
    if len(costs) < len(results):
        return results[-1]
    return sorted(costs, key=lambda cost: cost.seconds)[len(costs) // 2]


def measure_size(layers: int, entrants: list[Optimiser], folder: Path) -> None:
    source = folder / "model.onnx"
    dtype: np.dtype[Any] = np.dtype(np.float32)
    large_models.write_llama(source, layers, dtype)
    if not has_room(folder, size_of_files(folder)):
        print("The weights are f16, as the disk has no room for a copy in f32.")
        dtype = np.dtype(np.float16)
        large_models.write_llama(source, layers, dtype)
    data = folder / large_models.DATA_FILE
    billions = data.stat().st_size / dtype.itemsize / 1e9
    print_table(
        (f"Llama, {billions:.1f}B weights in {dtype}, sparse", "s", "peak MiB"),
        [[each.name, *cells(each.run(source))] for each in entrants],
    )
    data.unlink()


def measure_depth(
    title: str,
    make: Callable[[int], onnx.ModelProto],
    depths: list[int],
    entrants: list[Optimiser],
    rounds: int,
    folder: Path,
) -> None:
    sources = {depth: folder / f"{depth}.onnx" for depth in depths}
    for depth, source in sources.items():
        source.write_bytes(make(depth).SerializeToString())
    runs: dict[tuple[str, int], list[Cost | str]] = defaultdict(list)
    for each, _, depth in itertools.product(entrants, range(rounds), depths):
        earlier = runs[each.name, depth]
        if all(isinstance(result, Cost) for result in earlier):
            earlier.append(each.run(sources[depth]))
    results = {key: median_run(each) for key, each in runs.items()}

    rows = []
    for each, depth in itertools.product(entrants, depths):
        result, tenth = results[each.name, depth], results.get((each.name, depth // 10))
        rows.append([each.name, str(depth), *cells(result), growth(tenth, result)])
    print_table((title, "depth", "s", "peak MiB", "times a tenth's"), rows)


def main() -> None:
    parser = make_parser(__doc__, exports=False)
    for flag, names in [
        ("--tables", ["size", "layers", "chain"]),
        ("--optimisers", ["reference", "file", "onnxruntime", "onnxscript"]),
    ]:
        parser.add_argument(flag, nargs="+", choices=names, default=names)
    parser.add_argument("--rounds", type=positive, default=5)
    parser.add_argument("--llama-layers", type=positive, default=32)
    parser.add_argument("--layers", type=positive, nargs="+", default=[32, 320, 3200])
    parser.add_argument("--nodes", type=positive, nargs="+", default=[20000, 200000])
    parser.add_argument("--onnxscript-python", default=sys.executable, metavar="PYTHON")
    args = parser.parse_args()

    entrants = list(optimisers(args).values())
    print(f"{cpu_name()}.")
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        if "size" in args.tables:
            measure_size(args.llama_layers, entrants, folder)
        for table, title, make, depths in [
            ("layers", "Decoder layers", large_models.deep_decoder, args.layers),
            ("chain", "Elementwise nodes", large_models.elementwise_chain, args.nodes),
        ]:
            if table in args.tables:
                measure_depth(title, make, depths, entrants, args.rounds, folder)


if __name__ == "__main__":
    run_main(main)
