"""ONNX Runtime, set up as the source of expected values."""

from pathlib import Path
from typing import Any

import onnx
import onnxruntime

from support.tensors import Tensors


def run_session(session: Any, inputs: Tensors) -> Tensors:
    names = [output.name for output in session.get_outputs()]
    return dict(zip(names, session.run(names, inputs), strict=True))


class Reference:
    """Runs a model node by node, with none of ONNX Runtime's own rewrites."""

    def __init__(self, model: Path | onnx.ModelProto, threads: int = 1) -> None:
        options = onnxruntime.SessionOptions()
        levels = onnxruntime.GraphOptimizationLevel
        options.graph_optimization_level = levels.ORT_DISABLE_ALL
        options.intra_op_num_threads = threads
        options.log_severity_level = 3
        # Buffer reuse trusts dimension labels, which some tests misuse on purpose.
        options.enable_mem_reuse = False
        source = model if isinstance(model, Path) else model.SerializeToString()
        self._session = onnxruntime.InferenceSession(
            source, options, providers=["CPUExecutionProvider"]
        )

    def run(self, inputs: Tensors) -> Tensors:
        return run_session(self._session, inputs)
