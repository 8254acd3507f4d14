"""Compile SmolLM2-135M and check that it writes the same text as ONNX Runtime.

utils/setup.sh examples/real_models/requirements.txt
utils/python.sh examples/real_models/smollm2.py
"""

import argparse
import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path

from examples.real_models import models
from examples.script import make_parser, run_main
from support.decoder import cache_from_outputs
from support.reference import Reference
from support.tensors import Tensors
from support.tools import compile_model, count_ops, run_model


def greedy_tokens(
    run: Callable[[Tensors], Tensors], prompt: list[int], cache: Tensors, count: int
) -> list[int]:
    tokens: list[int] = []
    while len(tokens) < count:
        outputs = run(models.decoder_inputs(tokens[-1:] or prompt, cache))
        tokens.append(int(outputs["logits"][0, -1].argmax()))
        cache = cache_from_outputs(outputs)
    return tokens


def parse_arguments() -> argparse.Namespace:
    parser = make_parser(__doc__)
    parser.add_argument("--prompt", default="Explain in detail how a loom works.")
    parser.add_argument("--tokens", type=int, default=32, help="how many to generate")
    parser.add_argument("--folder", type=Path, default=Path("build/smollm2"))
    return parser.parse_args()


def main() -> None:
    args = parse_arguments()
    export = models.smollm2_folder(args.export_python)
    source = export / "model.onnx"
    tokenizer = models.load_tokenizer(export / "tokenizer.json")
    prompt = tokenizer.encode(models.chat_turn(args.prompt)).ids
    cache = models.empty_cache(source)

    args.folder.mkdir(parents=True, exist_ok=True)
    fused = count_ops(compile_model(source, args.folder / "out.mlir"))["rope"]
    # Each layer caches two tensors and rotates two: its queries and its keys.
    rotations = len(cache)
    print(f"{args.folder / 'out.mlir'}: {fused} of {rotations} rotations fused")

    library = compile_model(source, args.folder / "model.so")
    run_weft = partial(run_model, library, folder=args.folder, layout="npy")
    actual = greedy_tokens(run_weft, prompt, cache, args.tokens)
    print(f"Weft:         {tokenizer.decode(actual)!r}")
    expected = greedy_tokens(Reference(source).run, prompt, cache, args.tokens)
    print(f"ONNX Runtime: {tokenizer.decode(expected)!r}")

    if actual != expected:
        sys.exit(f"The tokens differ:\n{actual}\n{expected}")
    print(f"All {args.tokens} tokens are the same.")
    if fused != rotations:
        sys.exit(f"Expected {rotations} weft.rope ops, but found {fused}.")


if __name__ == "__main__":
    run_main(main)
