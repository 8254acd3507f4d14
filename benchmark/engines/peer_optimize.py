"""Optimises a model with a peer: peer_optimize.py PEER MODEL OUTPUT.

Each peer imports only its own package, since they may be in different environments.
"""

import sys
from pathlib import Path


def with_onnxruntime(model: Path, output: Path) -> None:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    # The highest level whose output does not depend on the host.
    levels = onnxruntime.GraphOptimizationLevel
    options.graph_optimization_level = levels.ORT_ENABLE_EXTENDED
    options.optimized_model_filepath = str(output)
    options.add_session_config_entry(
        "session.optimized_model_external_initializers_file_name", f"{output.name}.data"
    )
    # Packing weights prepares for a run, and is no part of optimising the graph.
    options.add_session_config_entry("session.disable_prepacking", "1")
    onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])


def with_onnxscript(model: Path, output: Path) -> None:
    from onnxscript import ir, optimizer

    # Weights are mapped on demand, and the output names the input's data file.
    ir.save(optimizer.optimize(ir.load(model)), output)


if __name__ == "__main__":
    peers = {"onnxruntime": with_onnxruntime, "onnxscript": with_onnxscript}
    peers[sys.argv[1]](Path(sys.argv[2]), Path(sys.argv[3]))
