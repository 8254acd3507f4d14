"""Check that SmolLM2 writes the same tokens on several MPI ranks as in one process.

A layout SxT has S pipeline stages, each split over T ranks. Each rank's weights are
given as a share of those of one process; in 1x2, more than 60% fails.

utils/python.sh examples/real_models/parallel.py
"""

import shutil
import sys
from pathlib import Path

from examples.ranks import time_runs, weft_run
from examples.real_models import models
from examples.script import make_parser, positive, run_main
from support.tensors import write_inputs
from support.tools import compile_model

LAYOUTS = {"1x2": (1, 2), "2x1": (2, 1), "4x1": (4, 1), "2x2": (2, 2)}
LARGEST_SHARES = {"1x2": 0.6}


def run_layout(
    source: Path, prompt: list[int], count: int, folder: Path, layout: tuple[int, int]
) -> tuple[list[int], list[int]]:
    """The greedy tokens, and the bytes of weights that each rank maps."""
    stages, shards = layout
    ranks = stages * shards
    capacity = len(prompt) + count
    flags = [f"--kv-cache={capacity}", "--logits=last"]
    if stages > 1:
        flags.append(f"--pipeline-stages={stages}")
    if shards > 1:
        flags.append(f"--tensor-parallel={shards}")
    folder.mkdir(parents=True, exist_ok=True)
    library = compile_model(source, folder / "model.so", *flags)

    generate = (f"--generate={count}", f"--prompt={','.join(map(str, prompt))}")
    tokens = weft_run(library, *generate, "--threads=1", ranks=ranks).split()

    inputs = folder / "inputs"
    shutil.rmtree(inputs, ignore_errors=True)
    step = models.decoder_inputs(prompt[:1], models.empty_cache(source))
    write_inputs(inputs, models.with_fixed_cache(step, capacity), "npy")
    timing = time_runs(library, 1, "--inputs", inputs, "--threads=1", ranks=ranks)
    return list(map(int, tokens)), [rank.weight_bytes for rank in timing.ranks]


def main() -> None:
    parser = make_parser(__doc__)
    add = parser.add_argument
    add("--layouts", nargs="+", choices=LAYOUTS, default=LAYOUTS)
    add("--prompt", default="Explain in detail how a loom works.")
    add("--tokens", type=positive, default=32, help="how many to generate")
    add("--folder", type=Path, default=Path("build/parallel"))
    args = parser.parse_args()

    export = models.smollm2_folder(args.export_python)
    source = export / "model.onnx"
    tokenizer = models.load_tokenizer(export / "tokenizer.json")
    prompt = tokenizer.encode(models.chat_turn(args.prompt)).ids
    expected, (whole,) = run_layout(source, prompt, args.tokens, args.folder, (1, 1))
    print(f"1x1: {whole / 2**20:.0f} MiB of weights; {tokenizer.decode(expected)!r}")

    missed = []
    for name in args.layouts:
        tokens, weights = run_layout(
            source, prompt, args.tokens, args.folder, LAYOUTS[name]
        )
        shares = ", ".join(f"{size / whole:.1%}" for size in weights)
        text = "the same" if tokens == expected else repr(tokenizer.decode(tokens))
        print(f"{name}: weights {shares}; {text}", flush=True)
        if tokens != expected:
            missed.append(f"{name} gives other tokens:\n{tokens}\n{expected}")
        if name in LARGEST_SHARES and max(weights) > LARGEST_SHARES[name] * whole:
            missed.append(f"A rank of {name} holds over {LARGEST_SHARES[name]:.0%}.")
    if missed:
        sys.exit("\n".join(missed))


if __name__ == "__main__":
    run_main(main)
