"""Measure experts and linear attention against ONNX Runtime's own fused operators.

The models have random f32 weights, and are kept under $WEFT_CACHE/benchmark/modern.
The rows are a decode step and a prompt for each of two decoders, and one layer of
experts in two spellings. Each timed run gets other tokens, so that it reads other
experts. weft-run cannot do that, so the compiled library runs in a weft.Session.

The share of the bandwidth counts only the matrices that a token is multiplied by,
and neither the cache nor the recurrent state.

To see what fusing the gathered layer gains, add --gathered-skip=fuse-moe. The
matrices gathered for 512 tokens then take up to 12 GiB.

utils/python.sh benchmark/modern.py
utils/python.sh benchmark/modern.py --tiny --rows 'decode|layer'
"""

import argparse
import re
import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from benchmark.engines.sessions import OrtSession, Rotation, Session, WeftSession
from benchmark.measure import contest
from benchmark.measure.machine import Machine
from benchmark.models.modern_models import FULL, TINY, Decoder, Experts, count_weights
from benchmark.models.sources import cached
from benchmark.report.tables import Row, print_table, speed_up, spread
from examples.script import make_parser, run_main
from support.tensors import Tensors
from support.tools import compile_model

CACHED = 128
PROMPT = 512
CAPACITY = PROMPT
CHECKED_STEPS = 3
# Timed runs in a turn, by their number of tokens.
DECODER_REPEATS = {1: 12, PROMPT: 1}
LAYER_REPEATS = {1: 48, PROMPT: 3}
ROWS = {
    "experts": {"experts-decode": 1, "experts-prompt": PROMPT},
    "hybrid": {"hybrid-decode": 1, "hybrid-prompt": PROMPT},
    "layer": {"layer-1": 1, f"layer-{PROMPT}": PROMPT},
}

ORT, WEFT, GATHERED, READING = "ONNX Runtime", "Weft", "Weft, gathered", "reading"


@dataclass(frozen=True)
class ReadLimit:
    """Takes turns like an engine, with the time that reading so many bytes takes."""

    machine: Machine
    size: int

    def time(self, repeat: int) -> float:
        return 1000 * self.size / self.machine.bytes_per_second()


def check(title: str, sessions: Mapping[str, Session], runs: Sequence[Tensors]) -> None:
    """Makes the runs in order from empty state, and compares with ONNX Runtime."""
    outputs = {}
    for name, session in sessions.items():
        session.reset()
        outputs[name] = {f"run {i}": session.prepare(x)() for i, x in enumerate(runs)}
    expected = outputs.pop(ORT)
    if not all(np.isfinite(x).all() for x in expected.values()):
        sys.exit(f"{title}: {ORT}'s outputs are not finite")
    for name, actual in outputs.items():
        contest.check_outputs(f"{title}, {name}", actual, expected)


def race(
    sessions: Mapping[str, Session],
    runs: Sequence[Tensors],
    repeat: int,
    limit: ReadLimit | None,
) -> contest.Times:
    """Each round takes the next `repeat` of the runs."""
    engines: dict[str, contest.Engine] = {}
    for name, session in sessions.items():
        # ONNX Runtime allocates its memory plan in the run after the check's.
        session.prepare(runs[-1])()
        engines[name] = Rotation(session, runs)
    if limit:
        engines[READING] = limit
    return contest.take_turns(engines, len(runs) // repeat, repeat)


def cells(title: str, times: contest.Times, *others: str) -> Row:
    """Weft's time, each other engine's with Weft's speed-up, and Weft's share."""
    row = [title, spread(times[WEFT], 2)]
    for name in others:
        row += spread(times[name], 2), speed_up(times[name], times[WEFT])
    return *row, speed_up(times[READING], times[WEFT]) if READING in times else ""


def print_rows(title: str, rows: Sequence[Row], *others: str) -> None:
    columns = [cell for name in others for cell in (f"{name}, ms", "speed-up")]
    print_table((title, "Weft, ms", *columns, "share of the bandwidth"), rows)


@dataclass(frozen=True)
class Benchmark:
    size: str
    threads: int
    rounds: int
    machine: Machine

    def _name(self, model: str) -> str:
        return f"modern/{model}-{self.size}/model.onnx"

    def _compile(self, source: Path, *flags: str, capacity: int = 0) -> WeftSession:
        if capacity:
            flags += (f"--kv-cache={capacity}",)
        # A loaded library outlives its file.
        with TemporaryDirectory() as folder:
            library = compile_model(source, Path(folder, "model.so"), *flags)
            return WeftSession(library, self.threads, capacity)

    def _limit(self, source: Path, length: int) -> ReadLimit | None:
        _, used = count_weights(source)
        return ReadLimit(self.machine, 4 * used) if length == 1 else None

    def decoder(self, name: str, model: Decoder, lengths: Sequence[int]) -> None:
        source = cached(self._name(name), model.write)
        sessions: dict[str, Session] = {
            WEFT: self._compile(source, capacity=CAPACITY),
            ORT: OrtSession(source, self.threads, CAPACITY),
        }
        rows = []
        for length in lengths:
            step = partial(model.step, np.random.default_rng(length))
            if length == 1:
                title, past = f"decode, {CACHED} cached", CACHED
                checked = [step(past, 0)]
                checked += [step(1, past + i) for i in range(CHECKED_STEPS)]
            else:
                title, past = f"prompt of {length}", 0
                checked = [step(length, 0)]
            check(f"{name}, {title}", sessions, checked)
            # Every run rewinds the KV cache. Recurrent state moves on, at equal cost.
            repeat = DECODER_REPEATS[length]
            runs = [step(length, past) for _ in range(self.rounds * repeat)]
            times = race(sessions, runs, repeat, self._limit(source, length))
            rows.append(cells(title, times, ORT))
        total, used = (f"{count / 1e6:.1f}M" for count in count_weights(source))
        print_rows(f"{name}, {total} weights, {used} for a token", rows, ORT)

    def layer(self, model: Experts, skip: str | None, lengths: Sequence[int]) -> None:
        flags = [f"--skip={skip}"] if skip else []
        fused = cached(self._name("layer"), partial(model.write, gathered=False))
        gathered = cached(self._name("gathered"), partial(model.write, gathered=True))
        sessions: dict[str, Session] = {
            WEFT: self._compile(fused),
            GATHERED: self._compile(gathered, *flags),
            ORT: OrtSession(fused, self.threads),
        }
        rows = []
        for length in lengths:
            title = f"{length} token{'s' * (length > 1)}"
            repeat = LAYER_REPEATS[length]
            shape = self.rounds * repeat, 1, length, model.width
            values = np.random.default_rng(length).standard_normal(shape, np.float32)
            runs = [{"x": x} for x in values]
            check(f"layer, {title}", sessions, runs[-1:])
            times = race(sessions, runs, repeat, self._limit(fused, length))
            rows.append(cells(title, times, GATHERED, ORT))
        title = f"one MoE layer, {model.per_token} of {model.count} experts"
        if skip:
            title += f", gathered without {skip}"
        print_rows(title, rows, GATHERED, ORT)


def parse_arguments() -> argparse.Namespace:
    parser = make_parser(__doc__, exports=False)
    contest.add_timing_options(parser, rounds=5, threads=2)
    names = [name for rows in ROWS.values() for name in rows]
    add = parser.add_argument
    add("--rows", type=re.compile, default="", metavar="REGEX", help=", ".join(names))
    add("--tiny", action="store_true", help="tiny models, to try the script")
    add("--gathered-skip", metavar="PASSES", help="--skip for the gathered layer")
    args = parser.parse_args()
    if not any(map(args.rows.search, names)):
        parser.error(f"--rows matches none of {', '.join(names)}")
    return args


def main() -> None:
    args = parse_arguments()
    size = TINY if args.tiny else FULL
    with contest.scratch_folder(args.threads) as folder:
        machine = Machine(args.threads, False, folder)
        print(f"Reads {machine.bytes_per_second() / 1e9:.1f} GB/s.")
        benchmark = Benchmark(size.name, args.threads, args.rounds, machine)
        measures = {
            "experts": partial(benchmark.decoder, "experts", size.experts),
            "hybrid": partial(benchmark.decoder, "hybrid", size.hybrid),
            "layer": partial(benchmark.layer, size.experts.experts, args.gathered_skip),
        }
        for model, rows in ROWS.items():
            if lengths := [n for name, n in rows.items() if args.rows.search(name)]:
                measures[model](lengths)


if __name__ == "__main__":
    run_main(main)
