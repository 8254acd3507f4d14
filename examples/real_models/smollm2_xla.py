"""Take SmolLM2-135M from ONNX to XLA, and check it against ONNX Runtime's tokens.

utils/setup.sh examples/real_models/requirements.txt
utils/python.sh examples/real_models/smollm2_xla.py

XLA compiles for fixed sizes. With a cache of a fixed length, it compiles twice:
for the prompt, and for all later steps.
"""

import argparse
import re
import sys
from collections import Counter
from pathlib import Path

from examples.real_models import models
from examples.real_models.smollm2 import greedy_tokens
from examples.script import make_parser, positive, run_main
from support.reference import Reference
from support.tensors import Tensors
from support.tools import compile_model
from support.xla import XlaModel


def run_with_fixed_cache(model: XlaModel, inputs: Tensors, capacity: int) -> Tensors:
    """Takes and gives caches of the source's form, which grow."""
    total = inputs["attention_mask"].shape[1]
    outputs = model.run(models.with_fixed_cache(inputs, capacity))
    return {
        name: values[:, :, :total] if name.startswith("present") else values
        for name, values in outputs.items()
    }


def parse_arguments() -> argparse.Namespace:
    parser = make_parser(__doc__)
    parser.add_argument("--prompt", default="Explain in detail how a loom works.")
    parser.add_argument("--tokens", type=positive, default=32, help="how many to make")
    parser.add_argument(
        "--export", type=Path, help="a folder that has model.onnx and tokenizer.json"
    )
    parser.add_argument("--folder", type=Path, default=Path("build/smollm2_xla"))
    return parser.parse_args()


def main() -> None:
    args = parse_arguments()
    export = args.export or models.smollm2_folder(args.export_python)
    source = export / "model.onnx"
    tokenizer = models.load_tokenizer(export / "tokenizer.json")
    prompt = tokenizer.encode(models.chat_turn(args.prompt)).ids
    cache = models.empty_cache(source)
    capacity = len(prompt) + args.tokens

    args.folder.mkdir(parents=True, exist_ok=True)
    flags = "--emit=stablehlo", f"--kv-cache={capacity}", "--logits=last"
    output = compile_model(source, args.folder / "out.mlir", *flags)
    composites = Counter(re.findall(r' name = "(weft\.\w+)"', output.read_text()))
    print(f"{output}:", ", ".join(f"{n} {name}" for name, n in composites.items()))

    model = XlaModel(output)
    actual = greedy_tokens(
        lambda inputs: run_with_fixed_cache(model, inputs, capacity),
        prompt,
        cache,
        args.tokens,
    )
    print(f"XLA:          {tokenizer.decode(actual)!r}")
    expected = greedy_tokens(Reference(source).run, prompt, cache, args.tokens)
    print(f"ONNX Runtime: {tokenizer.decode(expected)!r}")

    if actual != expected:
        sys.exit(f"The tokens differ:\n{actual}\n{expected}")
    print(f"All {args.tokens} tokens are the same.")


if __name__ == "__main__":
    run_main(main)
