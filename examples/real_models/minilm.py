"""Compile MiniLM's published ONNX and check its embeddings against ONNX Runtime's.

utils/setup.sh examples/real_models/requirements.txt
utils/python.sh examples/real_models/minilm.py
"""

import sys
from pathlib import Path

import numpy as np

from examples.real_models import models
from examples.script import make_parser, run_main
from support.compare import largest_error
from support.reference import Reference
from support.tensors import Array, Tensors
from support.tools import compile_model, count_ops, run_model

TOLERANCE = 1e-4
SENTENCES = [
    "The weaver passes the shuttle from one side of the loom to the other.",
    "Cloth is made by interlacing two sets of threads.",
    "A compiler translates a program into machine code, and on the way it looks "
    "for cheaper ways to compute the same results.",
    "It rained.",
]


def tokenize(sentences: list[str]) -> Tensors:
    tokenizer = models.load_tokenizer(models.minilm_file("tokenizer.json"))
    tokenizer.enable_padding()
    rows = tokenizer.encode_batch(sentences)
    return {
        "input_ids": np.array([row.ids for row in rows], np.int64),
        "attention_mask": np.array([row.attention_mask for row in rows], np.int64),
        "token_type_ids": np.array([row.type_ids for row in rows], np.int64),
    }


def sentence_embeddings(tokens: Array, mask: Array) -> Array:
    """The mean over each sentence's real tokens, scaled to unit length."""
    sums = (tokens * mask[..., None]).sum(axis=1)
    return np.asarray(sums / np.linalg.norm(sums, axis=1, keepdims=True))


def main() -> None:
    parser = make_parser(__doc__, exports=False)
    parser.add_argument("--folder", type=Path, default=Path("build/minilm"))
    folder = parser.parse_args().folder
    folder.mkdir(parents=True, exist_ok=True)

    source = models.minilm_file("onnx/model.onnx")
    inputs = tokenize(SENTENCES)
    mlir = compile_model(source, folder / "out.mlir")
    counts = count_ops(mlir)
    fused = (f"{counts[op]} weft.{op}" for op in ("attention", "norm", "linear"))
    print(f"{mlir}: {', '.join(fused)}")

    actual = run_model(mlir, inputs, folder, layout="npy")["last_hidden_state"]
    expected = Reference(source).run(inputs)["last_hidden_state"]
    if actual.shape != expected.shape:
        sys.exit(f"The output's shape is {actual.shape}, expected {expected.shape}.")

    embeddings = sentence_embeddings(actual, inputs["attention_mask"])
    print("Cosine with the first sentence:")
    for cosine, sentence in zip(embeddings @ embeddings[0], SENTENCES, strict=True):
        print(f"  {cosine:6.3f}  {sentence[:70]}")

    error = largest_error(actual, expected)
    print(f"Largest difference from ONNX Runtime in a token's embedding: {error:.1e}")
    # Written this way round so that NaN fails.
    if not error <= TOLERANCE:
        sys.exit(f"That is more than {TOLERANCE:.0e}.")


if __name__ == "__main__":
    run_main(main)
