"""Chooses the detail to break in a block."""

import random
from dataclasses import replace

from support.compare import differences
from support.random_blocks.block import build
from support.random_blocks.choices import Recipe
from support.random_blocks.inputs import RUN_SIZES
from support.reference import Reference
from support.tensors import Tensors


def _outputs(recipe: Recipe) -> list[Tensors]:
    model, [block] = build([recipe])
    reference = Reference(model)
    return [reference.run(block.inputs.values(run)) for run in range(len(RUN_SIZES))]


def _kind(fault: str) -> str:
    return fault.rpartition("/")[2].partition("#")[0]


def with_fault(recipe: Recipe) -> Recipe:
    """Breaks a detail that shows in the outputs, so that ignoring it cannot pass."""
    _, [block] = build([recipe])
    intact = _outputs(recipe)

    # Kinds are drawn first, lest those with many places crowd out the others.
    def rank(fault: str) -> list[float]:
        keys = _kind(fault), fault
        return [random.Random(f"{recipe.seed} {key}").random() for key in keys]

    for fault in sorted(block.choices.possible_faults, key=rank):
        broken = replace(recipe, fault=fault)
        pairs = zip(_outputs(broken), intact, strict=True)
        if any(differences(a, b, 2 * block.tolerance) for a, b in pairs):
            return broken
    return recipe
