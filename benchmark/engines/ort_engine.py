"""Times ONNX Runtime on one model, leaving out loading and a warm-up."""

import copy
import statistics
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, Self

import onnxruntime

from support.provider import add_provider
from support.reference import run_session
from support.tensors import Tensors


def median_ms(run: Callable[[], object], repeat: int) -> float:
    times = []
    for _ in range(repeat):
        start = time.perf_counter()
        run()
        times.append(1000 * (time.perf_counter() - start))
    return statistics.median(times)


def open_session(model: Path, threads: int, provider: Path | None = None) -> Any:
    """Given the library of Weft's provider, every node must run there."""
    options = onnxruntime.SessionOptions()
    levels = onnxruntime.GraphOptimizationLevel
    options.graph_optimization_level = levels.ORT_ENABLE_ALL
    options.intra_op_num_threads = threads
    options.log_severity_level = 3
    # Its threads spin within a run as usual, but not during another's turn.
    options.add_session_config_entry("session.force_spinning_stop", "1")
    if provider:
        options.add_session_config_entry("session.disable_cpu_ep_fallback", "1")
        add_provider(options, {}, provider)
        return onnxruntime.InferenceSession(model, options, enable_fallback=False)
    return onnxruntime.InferenceSession(
        model, options, providers=["CPUExecutionProvider"]
    )


class OnnxRuntime:
    """One model with all of ONNX Runtime's optimisations, and the inputs to time."""

    def __init__(
        self, model: Path, inputs: Tensors, threads: int, provider: Path | None = None
    ) -> None:
        self._inputs = inputs
        self._session = open_session(model, threads, provider)

    def with_inputs(self, inputs: Tensors) -> Self:
        """Shares the session, which is slow to load."""
        other = copy.copy(self)
        other._inputs = inputs
        return other

    def outputs(self) -> Tensors:
        return run_session(self._session, self._inputs)

    def warm_up(self) -> Tensors:
        """The first run records a memory plan, and the second allocates it."""
        self.time(1)
        return self.outputs()

    def time(self, repeat: int) -> float:
        return median_ms(lambda: self._session.run(None, self._inputs), repeat)
