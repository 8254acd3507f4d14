"""The check for models on which a careless compiler would never finish."""

from collections.abc import Sequence
from pathlib import Path

import onnx

from support.caps import capped
from support.check_model import MODEL_TOLERANCE, save_model
from support.compare import assert_same
from support.reference import Reference, both_ways
from support.tensors import Tensors
from support.tools import run_model, run_tool


def check_capped(
    model: onnx.ModelProto, folder: Path, data_sets: Sequence[Tensors], via: str = "so"
) -> None:
    """The model compiles under the caps, and gives ONNX Runtime's values."""
    output, reference = folder / f"out.{via}", Reference(model)
    expected = [reference.run(inputs) for inputs in data_sets]
    run_tool(*capped("opt-tool", save_model(model, folder), "-o", output))
    for inputs, wanted in zip(data_sets, expected, strict=True):
        if via == "onnx":
            results = [session.run(inputs) for session in both_ways(output).values()]
        else:
            results = [run_model(output, inputs, folder)]
        for actual in results:
            assert_same(actual, wanted, MODEL_TOLERANCE)
