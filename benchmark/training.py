"""Measure one AdamW step of SmolLM2-135M in f32, beside PyTorch.

PyTorch has its default SDPA attention and the fused AdamW. Each contestant is a fresh
process that makes two steps and then the timed ones. The loss is that of the second
step, so it depends on an update. Memory is the whole process's peak.

utils/python.sh benchmark/training.py --torch-python PYTHON
"""

import argparse
import json
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

import numpy as np

from benchmark.measure import contest
from benchmark.report.tables import mib, print_table
from examples.ranks import time_runs
from examples.real_models import models
from examples.script import make_parser, positive, run_main
from support.checkpoint import read_checkpoint
from support.tensors import write_inputs
from support.tools import Word, compile_model, run_tool

LEARNING_RATE = "--learning-rate=1e-5"
KEEPING, RECOMPUTING = "Weft, chunked head", "Weft, and recomputation"
VARIANTS = {
    "Weft, everything off": ("--lm-head-chunk=off",),
    KEEPING: (),
    RECOMPUTING: ("--recompute",),
    "Weft, and int8 state": ("--recompute", "--optimizer-state=int8"),
}
GRADIENT_TOLERANCE = 1e-4


@dataclass
class PyTorch:
    python: str
    flags: tuple[Word, ...]
    version: str = ""
    loss: float = 0
    peaks: list[int] = field(default_factory=list)

    def time(self, repeat: int) -> float:
        script = Path(__file__).parent / "engines/torch_training.py"
        flags = *self.flags, LEARNING_RATE, f"--repeat={repeat}"
        output = run_tool(self.python, script, models.SMOLLM2, *flags).stdout
        figures = json.loads(output.splitlines()[-1])
        self.version, self.loss = figures["version"], figures["loss"]
        self.peaks.append(figures["peak_bytes"])
        return float(figures["median_ms"])


@dataclass
class Weft:
    library: Path
    flags: tuple[Word, ...]
    checkpoint: Path | None
    loss: float = 0
    peaks: list[int] = field(default_factory=list)

    def time(self, repeat: int) -> float:
        outputs = self.library.with_suffix(".outputs")
        flags = [*self.flags, "--outputs", outputs]
        # It is on the disk before the timed steps start.
        if self.checkpoint and not self.checkpoint.exists():
            flags += ["--checkpoint", self.checkpoint]
        timing = time_runs(self.library, repeat, *flags)
        self.loss = float(np.load(outputs / "loss.npy"))
        self.peaks.append(timing.ranks[0].peak_bytes)
        return timing.median_ms


def compile_step(source: Path, folder: Path, name: str) -> Path:
    library = folder / f"{list(VARIANTS).index(name)}.so"
    return compile_model(source, library, "--train", LEARNING_RATE, *VARIANTS[name])


def compare_gradients(actual_file: Path, expected_file: Path) -> float:
    """The worst weight's relative difference in Adam's mean of the gradients."""
    actual, expected = read_checkpoint(actual_file), read_checkpoint(expected_file)
    errors = [
        np.linalg.norm(actual[name] - mean) / np.linalg.norm(mean)
        for name, mean in expected.items()
        if name.startswith("mean:")
    ]
    return float(np.max(errors))


def parse_arguments() -> argparse.Namespace:
    parser = make_parser(__doc__, exports=False)
    contest.add_timing_options(parser, rounds=1)
    add = parser.add_argument
    add("--torch-python", default=sys.executable, help="a Python that has PyTorch")
    add("--tokens", type=positive, default=1024)
    add("--steps", type=positive, default=2, help="before the timed steps")
    add("--repeat", type=positive, default=1, help="timed steps in each round")
    return parser.parse_args()


def measure(args: argparse.Namespace, folder: Path) -> None:
    source = models.smollm2_folder(args.torch_python) / "model.onnx"
    tokens = models.read_tokens(source)[: args.tokens + 1]
    batch = folder / "batch"
    write_inputs(batch, models.training_inputs(source, tokens), "npy")
    flags = "--inputs", batch, f"--threads={args.threads}", f"--steps={args.steps}"

    peer = PyTorch(args.torch_python, flags)
    engines: dict[str, PyTorch | Weft] = {"PyTorch": peer}
    checkpoints = {KEEPING: folder / "kept", RECOMPUTING: folder / "recomputed"}
    with ThreadPoolExecutor(args.threads) as pool:
        libraries = pool.map(partial(compile_step, source, folder), VARIANTS)
    for name, library in zip(VARIANTS, libraries, strict=True):
        engines[name] = Weft(library, flags, checkpoints.get(name))
    times = contest.take_turns(engines, args.rounds, args.repeat)

    rows = [
        [
            *contest.speed_cells(times, name),
            mib(max(engine.peaks)),
            f"{max(engine.peaks) / max(peer.peaks):.0%}",
            f"{engine.loss:.5f}",
        ]
        for name, engine in engines.items()
    ]
    title = f"1 x {len(tokens) - 1} tokens, PyTorch {peer.version}"
    print_table((title, "ms", "speed-up", "peak MiB", "of PyTorch's", "loss"), rows)
    cost = np.median(np.divide(times[RECOMPUTING], times[KEEPING])) - 1
    error = compare_gradients(checkpoints[RECOMPUTING], checkpoints[KEEPING])
    print(f"\nRecomputation: {cost:+.0%} time; the gradients differ by {error:.1e}.")

    for name, engine in engines.items():
        if not abs(engine.loss / peer.loss - 1) < contest.TOLERANCE:
            sys.exit(f"{name}: the loss disagrees with PyTorch's")
    if not error < GRADIENT_TOLERANCE:
        sys.exit("Recomputation changed the gradients.")


def main() -> None:
    args = parse_arguments()
    with contest.scratch_folder(args.threads) as folder:
        measure(args, folder)


if __name__ == "__main__":
    run_main(main)
