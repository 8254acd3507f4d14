"""Measure a step of SmolLM2's decoding at a long context, with and without --kv-cache.

The cached keys and values are random, which spares a long prefill.

utils/python.sh benchmark/kv_cache.py
"""

import argparse
from pathlib import Path

import numpy as np

from benchmark.engines.ort_engine import OnnxRuntime
from benchmark.measure import contest
from benchmark.models.workloads import random_tokens
from benchmark.report.tables import mib, print_table
from examples.real_models import models
from examples.script import make_parser, positive, run_main
from support.tensors import write_inputs
from support.tools import compile_model


def measure(args: argparse.Namespace, folder: Path) -> None:
    source = models.smollm2_folder(args.export_python) / "model.onnx"
    random = np.random.default_rng(0)
    past = args.context - 1
    cache = {
        name: random.standard_normal((*x.shape[:2], past, x.shape[3]), np.float32)
        for name, x in models.empty_cache(source).items()
    }
    inputs = models.decoder_inputs(random_tokens(1).tolist(), cache)
    peer = OnnxRuntime(source, inputs, args.threads)
    expected = peer.warm_up()

    # The step fills the cache, so both variants give the same outputs.
    flag = f"--kv-cache={args.context}"
    variants = {
        "without --kv-cache": (inputs, []),
        flag: (models.with_fixed_cache(inputs, args.context), [flag]),
    }
    natives = {}
    for index, (name, (tensors, flags)) in enumerate(variants.items()):
        library = compile_model(source, folder / f"{index}.so", *flags)
        write_inputs(folder / str(index), tensors, "npy")
        natives[name] = contest.Native(library, folder / str(index), args.threads)
        contest.check_outputs(name, natives[name].outputs(), expected)
    engines: dict[str, contest.Engine] = {**natives, "ONNX Runtime": peer}
    times = contest.take_turns(engines, args.rounds, args.repeat)

    peaks = {name: mib(*each.by_rank("peak_bytes")) for name, each in natives.items()}
    print(f"Cache: {mib(sum(x.nbytes for x in cache.values()))} MiB.")
    print_table(
        (f"SmolLM2, decode, {past} cached", "ms", "speed-up", "peak MiB"),
        [[*contest.speed_cells(times, name), peaks.get(name, "")] for name in times],
    )


def main() -> None:
    parser = make_parser(__doc__)
    contest.add_timing_options(parser, rounds=7)
    parser.add_argument("--context", type=positive, default=4096)
    parser.add_argument("--repeat", type=positive, default=8, help="runs in a turn")
    args = parser.parse_args()
    with contest.scratch_folder(args.threads) as folder:
        measure(args, folder)


if __name__ == "__main__":
    run_main(main)
