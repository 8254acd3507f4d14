"""The check that whole-model tests make: the right fusions and the right values."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import onnx

from support.compare import differences
from support.reference import Reference
from support.tensors import Tensors
from support.tools import compile_model, count_ops, run_model

# Rounding errors add up over a model's layers.
MODEL_TOLERANCE = 1e-4


def save_model(model: onnx.ModelProto, folder: Path) -> Path:
    folder.mkdir(parents=True, exist_ok=True)
    onnx.save(model, folder / "model.onnx")
    return folder / "model.onnx"


def check_model(
    model: onnx.ModelProto,
    folder: Path,
    op_counts: Mapping[str, int],
    data_sets: Mapping[str, Tensors],
    threads: Sequence[int] = (2,),
    tolerance: float = MODEL_TOLERANCE,
) -> None:
    """Reports every wrong count and every wrong output, not only the first."""
    source = save_model(model, folder)
    found = count_ops(compile_model(source, folder / "out.mlir"))
    problems = [
        f"out.mlir has {found[op]} weft.{op}, expected {count}"
        for op, count in op_counts.items()
        if found[op] != count
    ]

    library = compile_model(source, folder / "model.so")
    reference = Reference(model)
    for name, inputs in data_sets.items():
        expected = reference.run(inputs)
        for count in map(str, threads):
            actual = run_model(library, inputs, folder / name, "--threads", count)
            lines = differences(actual, expected, tolerance)
            problems += [f"{name}, --threads {count}, {line}" for line in lines]
    if problems:
        raise AssertionError("\n".join(problems))
