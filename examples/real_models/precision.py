"""Check --autocast on real weights and padded batches, against ONNX Runtime in f32.

  minilm   every sentence's embedding keeps a cosine of 0.999
  smollm2  the perplexity of a fixed text moves by under 1%
  t5       t5-small gives finite logits; their error is shown

Any NaN or infinity fails, even at a padded position.

utils/python.sh examples/real_models/precision.py
"""

import sys
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from examples.real_models import minilm, models
from examples.script import make_parser, run_main
from support.compare import largest_error
from support.reference import Reference
from support.tensors import Array, Tensors
from support.tools import compile_model, run_model

LEAST_COSINE = 0.999
LARGEST_PERPLEXITY_CHANGE = 0.01

PARAGRAPHS = [
    "A loom holds one set of threads, the warp, under tension, so that a second set, "
    "the weft, can be passed across them. The weaver lifts some of the warp threads "
    "and leaves the others down, throws the shuttle through the gap, and beats the "
    "new thread into place. Which threads are lifted on each pass decides the "
    "pattern. In a plain weave every second thread rises, while in a twill the choice "
    "moves along by one each time and leaves a diagonal line in the cloth. For "
    "centuries a complicated design needed a child, who sat on top of the loom and "
    "pulled the cords by hand. Punched cards later took over that work, and the same "
    "idea went on to feed numbers and instructions to the first computers.",
    "The river rose during the night, and by morning the lower road was under water. "
    "The baker, who had been awake since four, carried his sacks of flour upstairs "
    "and then went to knock on his neighbours' doors. Nobody was hurt. When the water "
    "fell three days later, it left a line of mud on every wall in the street, and "
    "the council promised once again to repair the old bank.",
    "To make the soup, chop two onions and cook them slowly in butter until they are "
    "soft. Add 500 grams of potatoes and a litre of stock, bring it to the boil, and "
    "let it simmer for about 20 minutes.",
    "Why is the sky blue? Air scatters short waves of light more than long ones.",
]
TRANSLATIONS = {
    "The weaver works at the loom from early in the morning until late at night.": (
        "Der Weber arbeitet vom frühen Morgen bis spät in die Nacht am Webstuhl."
    ),
    "The house by the river is very old.": "Das Haus am Fluss ist sehr alt.",
    "It rained.": "Es regnete.",
}


@dataclass(frozen=True)
class Check:
    source: Path
    inputs: Tensors
    output: str
    # Takes Weft's output and the reference. Gives the verdict and the figures.
    judge: Callable[[Array, Array], tuple[bool, str]]


def padded(tokenizer: Any, texts: list[str], side: str) -> tuple[Array, Array]:
    """The ids and the mask."""
    tokenizer.enable_padding(direction=side)
    rows = tokenizer.encode_batch(texts)
    return (
        np.array([row.ids for row in rows], np.int64),
        np.array([row.attention_mask for row in rows], np.int64),
    )


def check_minilm(_export_python: str) -> Check:
    inputs = minilm.tokenize(minilm.SENTENCES + PARAGRAPHS)
    mask = inputs["attention_mask"]

    def judge(actual: Array, expected: Array) -> tuple[bool, str]:
        ours = minilm.sentence_embeddings(actual.astype(np.float64), mask)
        theirs = minilm.sentence_embeddings(expected.astype(np.float64), mask)
        cosine = float((ours * theirs).sum(axis=1).min())
        return cosine >= LEAST_COSINE, f"smallest cosine {cosine:.6f}"

    source = models.minilm_file("onnx/model.onnx")
    return Check(source, inputs, "last_hidden_state", judge)


def perplexity(logits: Array, ids: Array, mask: Array) -> float:
    """Over each real token that follows a real token."""
    counted = (mask[:, :-1] & mask[:, 1:]).astype(bool)
    scores = logits[:, :-1][counted].astype(np.float64)
    scores -= scores.max(axis=1, keepdims=True)
    chosen = scores[np.arange(len(scores)), ids[:, 1:][counted]]
    return float(np.exp(np.mean(np.log(np.exp(scores).sum(axis=1)) - chosen)))


def check_smollm2(export_python: str) -> Check:
    export = models.smollm2_folder(export_python)
    tokenizer = models.load_tokenizer(export / "tokenizer.json")
    # Padding on the left gives rows of scores that are all masked.
    ids, mask = padded(tokenizer, PARAGRAPHS, "left")

    def judge(actual: Array, expected: Array) -> tuple[bool, str]:
        ours, theirs = perplexity(actual, ids, mask), perplexity(expected, ids, mask)
        change = ours / theirs - 1
        figures = f"perplexity {ours:.4f} against {theirs:.4f}, {change:+.3%}"
        return abs(change) < LARGEST_PERPLEXITY_CHANGE, figures

    source = export / "model.onnx"
    return Check(source, models.prefill_inputs(source, ids, mask), "logits", judge)


def check_t5(export_python: str) -> Check:
    export = models.t5_folder(export_python)
    tokenizer = models.load_tokenizer(export / "tokenizer.json")
    tasks = [f"translate English to German: {text}" for text in TRANSLATIONS]
    ids, mask = padded(tokenizer, tasks, "right")
    targets, is_target = padded(tokenizer, list(TRANSLATIONS.values()), "right")
    # The decoder starts from the padding token, which is 0.
    shifted = np.pad(targets[:, :-1], [(0, 0), (1, 0)])
    inputs = {"input_ids": ids, "attention_mask": mask, "decoder_input_ids": shifted}

    def judge(actual: Array, expected: Array) -> tuple[bool, str]:
        same = (actual.argmax(-1) == expected.argmax(-1))[is_target == 1]
        return True, (
            f"largest error {largest_error(actual, expected):.2g} in logits of up to "
            f"{np.abs(expected).max():.0f}, same token at {same.sum()} of {same.size}"
        )

    return Check(export / "model.onnx", inputs, "logits", judge)


CHECKS = {"minilm": check_minilm, "smollm2": check_smollm2, "t5": check_t5}


def judge_type(
    check: Check, expected: Array, kind: str, folder: Path
) -> tuple[bool, str]:
    folder.mkdir(parents=True, exist_ok=True)
    flags = [] if kind == "f32" else [f"--autocast={kind}"]
    library = compile_model(check.source, folder / "model.so", *flags)
    actual = run_model(library, check.inputs, folder, layout="npy")[check.output]
    if actual.shape != expected.shape:
        return False, f"the shape is {actual.shape}, expected {expected.shape}"
    if broken := np.count_nonzero(~np.isfinite(actual)):
        return False, f"{broken} of {actual.size} values are NaN or infinite"
    return check.judge(actual, expected)


def main() -> None:
    parser = make_parser(__doc__)
    add = parser.add_argument
    add("--models", nargs="+", choices=CHECKS, default=CHECKS)
    add("--types", nargs="+", choices=("f16", "bf16", "f32"), default=("f16", "bf16"))
    add("--folder", type=Path, default=Path("build/precision"))
    args = parser.parse_args()

    missed = []
    for model in args.models:
        check = CHECKS[model](args.export_python)
        expected = Reference(check.source).run(check.inputs)[check.output]
        for kind in args.types:
            name = f"{model}-{kind}"
            passed, figures = judge_type(check, expected, kind, args.folder / name)
            print(f"{name:13} {'ok' if passed else 'MISS':4} {figures}", flush=True)
            if not passed:
                missed.append(name)
    if missed:
        sys.exit(f"Missed: {', '.join(missed)}. Their files are in {args.folder}.")


if __name__ == "__main__":
    run_main(main)
