"""Runs ONNX files in OpenVINO, and in the older ONNX Runtime that setup.sh installs."""

import os
import pickle
import subprocess
import sys
from collections.abc import Callable, Sequence
from importlib import metadata
from pathlib import Path

import onnx

from support.tensors import Tensors

#: Loads a file once, and returns its outputs for each set of inputs.
Runtime = Callable[[Path, Sequence[Tensors]], list[Tensors]]


def run_in_openvino(model: Path, runs: Sequence[Tensors]) -> list[Tensors]:
    # Importing OpenVINO reports usage, unless this package cannot be imported.
    sys.modules["openvino_telemetry"] = None  # type: ignore[assignment]
    import openvino

    options = {
        "INFERENCE_NUM_THREADS": 1,
        # By default some CPUs round to bf16, and a quantised product's input to int8.
        "INFERENCE_PRECISION_HINT": "f32",
        "DYNAMIC_QUANTIZATION_GROUP_SIZE": 0,
    }
    compiled = openvino.Core().compile_model(model, "CPU", options)
    # An output also has the names of other values that turned out to be the same.
    names = [output.name for output in onnx.load(model).graph.output]
    results = (compiled(inputs) for inputs in runs)
    return [{name: outputs[name] for name in names} for outputs in results]


def older_release() -> str:
    """Such as "1.19"."""
    folder = os.environ["OLDER_ONNXRUNTIME"]
    (package,) = metadata.distributions(name="onnxruntime", path=[folder])
    return package.version.rpartition(".")[0]


def run_in_older_onnxruntime(model: Path, runs: Sequence[Tensors]) -> list[Tensors]:
    """Starts a process, since this one has the current release loaded."""
    folders = [os.environ["OLDER_ONNXRUNTIME"], str(Path(__file__).parents[1])]
    done = subprocess.run(
        [sys.executable, "-m", "support.older_onnxruntime", model, older_release()],
        input=pickle.dumps(runs),
        env=os.environ | {"PYTHONPATH": os.pathsep.join(folders)},
        capture_output=True,
        check=False,
    )
    if done.returncode:
        errors = done.stderr.decode(errors="replace")
        raise RuntimeError(f"exit status {done.returncode} for {model}\n{errors}")
    outputs: list[Tensors] = pickle.loads(done.stdout)
    return outputs
