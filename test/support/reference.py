"""ONNX Runtime, set up as the source of expected values and as users run it."""

from pathlib import Path
from typing import Any

import onnx
import onnxruntime

from support.tensors import Tensors


def run_session(session: Any, inputs: Tensors) -> Tensors:
    names = [output.name for output in session.get_outputs()]
    return dict(zip(names, session.run(names, inputs), strict=True))


class Reference:
    """Runs a model node by node or, if `optimised`, with ONNX Runtime's rewrites."""

    def __init__(
        self, model: Path | onnx.ModelProto, threads: int = 1, optimised: bool = False
    ) -> None:
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = threads
        # Errors come as exceptions too.
        options.log_severity_level = 4
        if optimised:
            # A product with a DequantizeLinear is still fused, but does not round its
            # input to int8, which would hide small errors.
            options.add_session_config_entry(
                "session.qdq_matmulnbits_accuracy_level", "1"
            )
        else:
            levels = onnxruntime.GraphOptimizationLevel
            options.graph_optimization_level = levels.ORT_DISABLE_ALL
            # Buffer reuse trusts dimension labels, which some tests misuse on purpose.
            options.enable_mem_reuse = False
        source = model if isinstance(model, Path) else model.SerializeToString()
        self._session = onnxruntime.InferenceSession(
            source, options, providers=["CPUExecutionProvider"]
        )

    def run(self, inputs: Tensors) -> Tensors:
        return run_session(self._session, inputs)

    def output_shapes(self) -> dict[str, list[int | str | None]]:
        """As far as ONNX Runtime infers them before a run."""
        return {output.name: output.shape for output in self._session.get_outputs()}


def both_ways(model: Path | onnx.ModelProto) -> dict[str, Reference]:
    """The sessions in which Weft's ONNX output must be right, by name."""
    return {
        "optimisations off": Reference(model),
        "default options": Reference(model, optimised=True),
    }
