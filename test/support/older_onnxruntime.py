"""The process in which support.runtimes runs a file, given its path and a release.

It reads pickled sets of inputs, and writes the outputs. It imports little, since
the tests start it for each file.
"""

import pickle
import sys

import onnxruntime


def main(model: str, release: str) -> None:
    if not onnxruntime.__version__.startswith(f"{release}."):
        sys.exit(f"found ONNX Runtime {onnxruntime.__version__}, not {release}")
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    # Or a product with a DequantizeLinear rounds its input to int8.
    options.add_session_config_entry("session.qdq_matmulnbits_accuracy_level", "1")
    session = onnxruntime.InferenceSession(
        model, options, providers=["CPUExecutionProvider"]
    )
    names = [output.name for output in session.get_outputs()]
    outputs = [
        dict(zip(names, session.run(names, inputs), strict=True))
        for inputs in pickle.load(sys.stdin.buffer)
    ]
    pickle.dump(outputs, sys.stdout.buffer)


if __name__ == "__main__":
    main(*sys.argv[1:])
