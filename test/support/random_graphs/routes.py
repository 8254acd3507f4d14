"""Runs a case through Weft, and says how the result departs from ONNX Runtime's."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import onnx

from support.caps import capped
from support.check_model import save_model
from support.compare import differences
from support.random_graphs.case import Case
from support.reference import Reference, both_ways
from support.tensors import Tensors
from support.tools import ToolError, run_model, run_tool

TOLERANCE, COARSE_TOLERANCE = 1e-3, 5e-2


@dataclass(frozen=True)
class Failure:
    """A shrunk case must fail at the same stage, or it may show another fault."""

    stage: str
    message: str


def _wrong_values(case: Case, actual: Tensors, expected: Tensors) -> Iterator[str]:
    if list(actual) != list(expected):
        yield f"the outputs are {list(actual)}, expected {list(expected)}"
        return
    for name in expected:
        tolerance = COARSE_TOLERANCE if case.values[name].coarse else TOLERANCE
        yield from differences({name: actual[name]}, {name: expected[name]}, tolerance)


def _run_onnx(case: Case, path: Path, expected: dict[int, Tensors]) -> Failure | None:
    stage = "loading"
    try:
        onnx.checker.check_model(path, full_check=True)
        for way, session in both_ways(path).items():
            for run in case.runs:
                stage = f"running with {way}"
                actual = session.run(case.inputs(run))
                for line in _wrong_values(case, actual, expected[run]):
                    return Failure(f"values with {way}", f"run {run}, {line}")
    # ONNX Runtime's exceptions have no common base but this.
    except Exception as error:
        return Failure(stage, str(error))
    return None


def _run_native(case: Case, path: Path, expected: dict[int, Tensors]) -> Failure | None:
    for run in case.runs:
        folder = path.with_name(f"run{run}")
        try:
            actual = run_model(path, case.inputs(run), folder, "--threads", "2")
        except ToolError as error:
            return Failure("running", str(error))
        for line in _wrong_values(case, actual, expected[run]):
            return Failure("values", f"run {run}, {line}")
    return None


def _source_survives_rewrites(case: Case, expected: dict[int, Tensors]) -> bool:
    try:
        session = Reference(case.model(), optimised=True)
        results = {run: session.run(case.inputs(run)) for run in case.runs}
    except Exception:
        return False
    return not any(any(_wrong_values(case, results[i], expected[i])) for i in results)


@dataclass(frozen=True)
class Route:
    """`via` is what the compiler writes: "so" or "onnx"."""

    via: str
    compiler: tuple[str, ...] = ("opt-tool",)

    def check(self, case: Case, folder: Path) -> Failure | None:
        model, output = case.model(), folder / f"out.{self.via}"
        reference = Reference(model)
        expected = {run: reference.run(case.inputs(run)) for run in case.runs}
        try:
            run_tool(*capped(*self.compiler, save_model(model, folder), "-o", output))
        except ToolError as error:
            return Failure("compiling", str(error))
        if self.via == "so":
            return _run_native(case, output, expected)
        failure = _run_onnx(case, output, expected)
        # ONNX Runtime's own rewrites break some sources, too.
        if failure and failure.stage.endswith("default options"):
            return failure if _source_survives_rewrites(case, expected) else None
        return failure
