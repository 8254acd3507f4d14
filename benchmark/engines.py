"""Times Weft and ONNX Runtime on one model. Both leave out loading and a warm-up."""

import statistics
import time
from pathlib import Path

import onnxruntime

from examples.ranks import time_runs
from support.reference import run_session
from support.tensors import Tensors


def time_weft(library: Path, folder: Path, threads: int, repeat: int) -> float:
    """Median milliseconds for a run on the inputs that `folder` holds."""
    files = ("--inputs", folder / "inputs", "--outputs", folder / "outputs")
    return time_runs(library, repeat, *files, f"--threads={threads}").median_ms


class OnnxRuntime:
    """One model with all of ONNX Runtime's optimisations, and the inputs to time."""

    def __init__(self, model: Path, inputs: Tensors, threads: int) -> None:
        options = onnxruntime.SessionOptions()
        levels = onnxruntime.GraphOptimizationLevel
        options.graph_optimization_level = levels.ORT_ENABLE_ALL
        options.intra_op_num_threads = threads
        options.log_severity_level = 3
        # Its threads spin within a run as usual, but not during another's turn.
        options.add_session_config_entry("session.force_spinning_stop", "1")
        self._inputs = inputs
        self._session = onnxruntime.InferenceSession(
            model, options, providers=["CPUExecutionProvider"]
        )

    def warm_up(self) -> Tensors:
        """The first run records a memory plan, and the second allocates it."""
        self._session.run(None, self._inputs)
        return run_session(self._session, self._inputs)

    def time_one_run(self) -> float:
        start = time.perf_counter()
        self._session.run(None, self._inputs)
        return 1000 * (time.perf_counter() - start)

    def time(self, repeat: int) -> float:
        return statistics.median(self.time_one_run() for _ in range(repeat))


def time_in_turns(
    sessions: dict[str, OnnxRuntime], repeat: int, first: int
) -> dict[str, float]:
    """Median milliseconds of each. They alternate run by run, in rotating order."""
    names = list(sessions)
    times: dict[str, list[float]] = {name: [] for name in names}
    for lap in range(first, first + repeat):
        start = lap % len(names)
        for name in names[start:] + names[:start]:
            times[name].append(sessions[name].time_one_run())
    return {name: statistics.median(each) for name, each in times.items()}
