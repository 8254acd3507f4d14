"""The command line that the property tests share.

For a longer run, give --seeds FIRST:END, or set WEFT_SEEDS to the same:

    utils/python.sh test/Properties/respelt_blocks.py /tmp/blocks --seeds 0:500

A block that fails stays in the scratch folder, as a model and its inputs.
"""

import argparse
import os
import shutil
import sys
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

import onnx

from support.random_blocks.block import build
from support.random_blocks.checks import Check, shrink
from support.random_blocks.choices import Recipe

BLOCKS_PER_GRAPH = 4


def seed_range(text: str) -> range:
    first, end = text.split(":")
    seeds = range(int(first), int(end))
    if not seeds or seeds.start < 0:
        raise ValueError(text)
    return seeds


def _parse_arguments(check_names: Sequence[str]) -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("scratch", type=Path)
    parser.add_argument(
        "--seeds",
        type=seed_range,
        default=os.environ.get("WEFT_SEEDS"),
        metavar="FIRST:END",
    )
    parser.add_argument("--only", choices=check_names, help="make just this check")
    parser.add_argument(
        "--shrink", action="store_true", help="simplify each block that fails"
    )
    return parser.parse_args()


def _report(recipes: Sequence[Recipe], check: Check, folder: Path) -> None:
    """Runs the check again, to leave its files in a folder of their own."""
    shutil.rmtree(folder, ignore_errors=True)
    lines = check(recipes, folder)
    model, blocks = build(recipes)
    (folder / "model.onnxtxt").write_text(onnx.printer.to_text(model))
    for recipe, block in zip(recipes, blocks, strict=True):
        if recipe.fault:
            lines.append(f"broken: {recipe.fault}")
        if recipe.only is not None:
            lines += [f"{key} = {value}" for key, value in block.choices.taken.items()]
    print(f"--- {folder}", *lines, sep="\n  ", file=sys.stderr)


def run_property(
    checks: Mapping[str, tuple[Check, range]],
    prepare: Callable[[Recipe], Recipe] = lambda recipe: recipe,
) -> None:
    """Makes each named check on a block for each seed, by default on its own range."""
    arguments = _parse_arguments(list(checks))
    work = arguments.scratch / "work"
    failed = []
    for name in [arguments.only] if arguments.only else checks:
        check, seeds = checks[name]
        seeds = arguments.seeds or seeds
        for start in range(0, len(seeds), BLOCKS_PER_GRAPH):
            recipes = [
                prepare(Recipe(seed))
                for seed in seeds[start : start + BLOCKS_PER_GRAPH]
            ]
            if not check(recipes, work):
                continue
            guilty = [recipe for recipe in recipes if check([recipe], work)]
            if arguments.shrink:
                guilty = [shrink(recipe, check, work) for recipe in guilty]
            # Blocks may also fail only when they share a graph.
            for group in [[recipe] for recipe in guilty] or [recipes]:
                failed.append("-".join([name, *(str(r.seed) for r in group)]))
                _report(group, check, arguments.scratch / failed[-1])
    if failed:
        sys.exit(f"failed: {', '.join(failed)}; add --shrink to simplify them")
