"""Take real ONNX files through both of Weft's outputs, against ONNX Runtime.

The first run downloads or exports each file into $WEFT_CACHE/benchmark/published/NAME,
as model.onnx with a folder of inputs that weft-run takes. Exporting needs two Pythons
with PyTorch: one with optimum-onnx, onnxruntime and timm, and one with
onnxruntime-genai, onnx-ir and transformers.

Encoders of text get a padded batch of 8, and decoders one step with a filled cache.
A speed-up is over the source in ONNX Runtime. An error is the largest, among the
outputs, of the norm of the difference from that run over the norm of the output.
For Kokoro the outputs are coarse spectrograms, since its samples are not stable.
An error may be 1e-3, or twice the noise if that is more. Noise is measured for the
files that amplify rounding, which are the quantised ones and Kokoro: it is the larger
error of two runs of the source with its f32 weights moved by their last bit.
Native kokoro-f32 is compared with a source whose STFT has its exact zeros, and
native reranker-int8 with one whose sums ONNX Runtime does not saturate.
A file that fails has the message in its row, and makes the exit status 1.

utils/python.sh benchmark/published.py --optimum-python A --builder-python B
utils/python.sh benchmark/published.py --rows 'minilm|piper' --only onnx
"""

import argparse
import re
import sys
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from tempfile import TemporaryDirectory

import onnx

from benchmark.engines.ort_engine import OnnxRuntime
from benchmark.measure import contest
from benchmark.measure.agreement import nudge_weights
from benchmark.models.published_models import MODELS, Exporters, Published
from benchmark.report.tables import Row, print_table, speed_up, spread
from examples.script import make_parser, run_main
from support.tensors import Tensors, read_npy
from support.tools import ToolError, compile_model

SOURCE, ONNX, NATIVE = "source", "ONNX", "native"
SUFFIXES = {ONNX: ".onnx", NATIVE: ".so"}
# A turn has as many runs as the source makes in this time.
TURN_MS = 300
LONGEST_MESSAGE = 200
NUDGED_RUNS = 2


def count_nodes(graph: onnx.GraphProto) -> int:
    """Includes the nodes of branches and loops."""
    attributes = (x for node in graph.node for x in node.attribute)
    return len(graph.node) + sum(count_nodes(x.g) for x in attributes if x.g.node)


def nodes_in(model: Path) -> str:
    return str(count_nodes(onnx.load(model, load_external_data=False).graph))


def one_line(error: Exception) -> str:
    """The part of a message that fits a table's cell."""
    lines = [x for x in str(error).splitlines() if x.strip()] or [repr(error)]
    line = lines[0]
    if isinstance(error, ToolError) and len(lines) > 1:
        # The status and the command come first, and then what the tool printed.
        printed = lines[2:] or [f"{line} {Path(lines[1].split()[0]).name}"]
        line = next((x for x in printed if "error: " in x), printed[-1])
    return line.split("error: ", 1)[-1][:LONGEST_MESSAGE].replace("|", r"\|")


@dataclass
class Result:
    """A row's cells by their headings, as far as it got."""

    name: str
    cells: dict[str, str] = field(default_factory=dict)
    failures: list[str] = field(default_factory=list)

    @contextmanager
    def attempt(self, stage: str) -> Iterator[None]:
        """Notes a failure and carries on."""
        try:
            yield
        # ONNX Runtime's and the hub's exceptions have no narrower base in common.
        except Exception as error:
            print(f"{self.name}, {stage}: {error}", file=sys.stderr)
            self.failures.append(f"{stage}: {one_line(error)}")

    def row(self, headings: Sequence[str]) -> Row:
        cells = (self.cells.get(heading, "") for heading in headings)
        return self.name, *cells, "; ".join(self.failures)


@dataclass(frozen=True)
class Benchmark:
    outputs: Sequence[str]
    threads: int
    rounds: int
    exporters: Exporters

    def headings(self) -> list[str]:
        headings = ["source, ms", "source noise", "source nodes"]
        if ONNX in self.outputs:
            headings.append("ONNX nodes")
        figures = "compile, s", "speed-up", "error"
        return headings + [f"{x} {figure}" for x in self.outputs for figure in figures]

    def measure(self, model: Published, scratch: Path) -> Result:
        print(model.name, file=sys.stderr)
        result = Result(model.name)
        with result.attempt("run"), TemporaryDirectory(dir=scratch) as folder:
            self._fill(result, model, Path(folder))
        return result

    def _run_nudged(
        self, source: Path, inputs: Tensors, folder: Path
    ) -> Iterator[Tensors]:
        file = folder / "nudged.onnx"
        for seed in range(NUDGED_RUNS):
            nudge_weights(source, file, seed)
            yield OnnxRuntime(file, inputs, self.threads).outputs()

    def _fill(self, result: Result, model: Published, folder: Path) -> None:
        cells = result.cells
        source = model.fetch(self.exporters)
        cells["source nodes"] = nodes_in(source)
        inputs = read_npy(source.with_name("inputs"))
        reference = OnnxRuntime(source, inputs, self.threads)
        expected = reference.warm_up()
        noise = 0.0
        if model.agreement.is_noisy:
            runs = self._run_nudged(source, inputs, folder)
            noise = model.agreement.measure_noise(runs, expected)
            cells["source noise"] = f"{noise:.1e}"

        goals = dict.fromkeys(SUFFIXES, expected)
        if model.write_exact:
            model.write_exact(source, exact := folder / "exact.onnx")
            goals[NATIVE] = OnnxRuntime(exact, inputs, self.threads).outputs()

        engines: dict[str, contest.Engine] = {SOURCE: reference}
        for name in self.outputs:
            with result.attempt(name):
                start = time.perf_counter()
                file = compile_model(source, folder / f"{name}{SUFFIXES[name]}")
                cells[f"{name} compile, s"] = f"{time.perf_counter() - start:.1f}"
                if name == ONNX:
                    cells["ONNX nodes"] = nodes_in(file)
                    session = OnnxRuntime(file, inputs, self.threads)
                    actual, engines[name] = session.warm_up(), session
                else:
                    native = contest.Native(
                        file, source.with_name("inputs"), self.threads
                    )
                    actual, engines[name] = native.outputs(), native
                cells[f"{name} error"] = "wrong"
                error = model.agreement.check(actual, goals[name], noise)
                cells[f"{name} error"] = f"{error:.1e}" if error else "0"

        repeat = max(1, round(TURN_MS / reference.time(1)))
        times = contest.take_turns(engines, self.rounds, repeat)
        peer = times.pop(SOURCE)
        cells["source, ms"] = spread(peer, 1)
        for name, each in times.items():
            cells[f"{name} speed-up"] = speed_up(peer, each)


def parse_arguments() -> argparse.Namespace:
    parser = make_parser(__doc__, exports=False)
    contest.add_timing_options(parser, rounds=3, threads=2)
    add = parser.add_argument
    add("--rows", type=re.compile, default="", metavar="REGEX", help=", ".join(MODELS))
    add("--only", choices=("onnx", "native"), help="leave out the other output")
    add("--fetch", action="store_true", help="only get the files, and print where")
    add("--optimum-python", default=sys.executable, help="has optimum-onnx")
    add("--builder-python", default=sys.executable, help="has onnxruntime-genai")
    args = parser.parse_args()
    if not any(map(args.rows.search, MODELS)):
        parser.error(f"--rows matches none of {', '.join(MODELS)}")
    return args


def main() -> None:
    args = parse_arguments()
    models = [model for name, model in MODELS.items() if args.rows.search(name)]
    exporters = Exporters(args.optimum_python, args.builder_python)
    if args.fetch:
        for model in models:
            print(model.fetch(exporters), flush=True)
        return

    outputs = [name for name in SUFFIXES if args.only in (None, name.lower())]
    benchmark = Benchmark(outputs, args.threads, args.rounds, exporters)
    with contest.scratch_folder(args.threads) as scratch:
        results = [benchmark.measure(model, scratch) for model in models]
    headings = benchmark.headings()
    print_table(("file", *headings, "failures"), [x.row(headings) for x in results])
    if any(result.failures for result in results):
        sys.exit(1)


if __name__ == "__main__":
    run_main(main)
