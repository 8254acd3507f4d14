"""Measures how long Weft takes to optimise, compile and start a model."""

from dataclasses import dataclass

from benchmark.engines.task import Task
from benchmark.measure import process_cost
from benchmark.measure.heat import reason
from support.tensors import write_inputs
from support.tools import ToolError, Word


@dataclass(frozen=True)
class StartCost:
    step: str
    aim_seconds: float | None
    # Or why it failed.
    cost: process_cost.Cost | str


def measure_starts(task: Task) -> list[StartCost]:
    """A start includes running the task once."""
    folder, source = task.folder, task.source
    write_inputs(folder / "inputs", task.inputs, "npy")
    files = "--inputs", folder / "inputs", "--outputs", folder / "outputs"
    start = "env", f"WEFT_CACHE_DIR={folder / 'cache'}", "weft-run", source, *files
    in_place = "--weights=reference"
    steps: dict[str, tuple[float | None, tuple[Word, ...]]] = {
        f"optimise, `{in_place}`": (
            1,
            ("opt-tool", source, in_place, "-o", folder / "out.mlir"),
        ),
        "compile to native code": (10, ("opt-tool", source, "-o", folder / "model.so")),
        "`weft-run --no-cache`": (None, (*start, "--no-cache")),
        "`weft-run`, first start": (None, start),
        "`weft-run`, second start": (0.5, start),
    }
    costs = []
    for step, (aim, command) in steps.items():
        try:
            costs.append(StartCost(step, aim, process_cost.measure(*command)))
        except ToolError as error:
            costs.append(StartCost(step, aim, reason(error)))
    return costs
