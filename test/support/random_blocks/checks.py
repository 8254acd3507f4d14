"""Checks blocks against Weft, and shrinks one that fails."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path

from support.check_model import save_model
from support.compare import differences
from support.random_blocks.block import build
from support.random_blocks.choices import Recipe
from support.random_blocks.inputs import RUN_SIZES
from support.reference import Reference
from support.tensors import Tensors
from support.tools import ToolError, compile_model, count_ops, run_model

COUNTED_OPS = ("rope", "attention", "norm", "linear", "lm_head")
ACTIVATIONS = ("silu", "gelu", "gelu_tanh")

# Returns a line for each problem.
Check = Callable[[Sequence[Recipe], Path], list[str]]


def check_counts(recipes: Sequence[Recipe], folder: Path) -> list[str]:
    model, blocks = build(recipes)
    try:
        found = count_ops(compile_model(save_model(model, folder), folder / "out.mlir"))
    except ToolError as error:
        return [str(error)]
    return [
        f"weft.{op}: found {found[op]}, expected {expected}"
        for op in COUNTED_OPS + ACTIVATIONS
        if found[op] != (expected := sum(block.op_counts[op] for block in blocks))
    ]


def check_values(recipes: Sequence[Recipe], folder: Path) -> list[str]:
    model, blocks = build(recipes)
    reference = Reference(model)
    problems = []
    try:
        library = compile_model(save_model(model, folder), folder / "model.so")
        for run in range(len(RUN_SIZES)):
            inputs: Tensors = {}
            for block in blocks:
                inputs |= block.inputs.values(run)
            expected = reference.run(inputs)
            actual = run_model(library, inputs, folder / f"run{run}", "--threads", "2")
            for block in blocks:
                got, wanted = (
                    {name: tensors[name] for name in block.outputs}
                    for tensors in (actual, expected)
                )
                lines = differences(got, wanted, block.tolerance)
                problems += [f"{line}, in run {run}" for line in lines]
    except ToolError as error:
        problems.append(str(error))
    return problems


def shrink(recipe: Recipe, check: Check, folder: Path) -> Recipe:
    """Makes as many decisions plain as can be, while the check still fails."""

    def decisions(recipe: Recipe) -> list[str]:
        return list(build([recipe])[1][0].choices.taken)

    kept = decisions(recipe)
    step = len(kept)
    while step > 1:
        step, start = (step + 1) // 2, 0
        while start < len(kept):
            fewer = replace(recipe, only=frozenset(kept[:start] + kept[start + step :]))
            if check([fewer], folder):
                recipe, kept = fewer, decisions(fewer)
            else:
                start += step
    return recipe
