"""Times Weft and ONNX Runtime on one model. Both leave out loading and a warm-up."""

import json
import statistics
import time
from pathlib import Path

import onnxruntime

from support.reference import run_session
from support.tensors import Tensors
from support.tools import run_command, run_tool


def time_weft(library: Path, folder: Path, threads: int, repeat: int) -> float:
    """Median milliseconds for a run on the inputs that `folder` holds."""
    flags = ("--threads", str(threads), "--repeat", str(repeat))
    done = run_tool(*run_command(library, folder, *flags))
    return float(json.loads(done.stdout.splitlines()[-1])["median_ms"])


def time_onnx_runtime(
    model: Path, inputs: Tensors, threads: int, repeat: int
) -> tuple[float, Tensors]:
    """Median milliseconds for a run, and its outputs.

    The session ends with this call, so its threads cannot spin during Weft's turn.
    """
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_ALL
    options.intra_op_num_threads = threads
    options.log_severity_level = 3
    session = onnxruntime.InferenceSession(
        model, options, providers=["CPUExecutionProvider"]
    )
    # The first run records a memory plan, and the second allocates it.
    for _ in range(2):
        session.run(None, inputs)

    seconds = []
    for _ in range(repeat):
        start = time.perf_counter()
        session.run(None, inputs)
        seconds.append(time.perf_counter() - start)
    return 1000 * statistics.median(seconds), run_session(session, inputs)
