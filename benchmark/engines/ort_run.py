"""Run a model once in ONNX Runtime, as weft-run would, to see its peak memory."""

import argparse
from pathlib import Path

from benchmark.engines.ort_engine import OnnxRuntime
from support.tensors import read_npy


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path)
    parser.add_argument("--inputs", type=Path, required=True, help="has NAME.npy")
    parser.add_argument("--threads", type=int, required=True)
    args = parser.parse_args()
    OnnxRuntime(args.model, read_npy(args.inputs), args.threads).time(1)


if __name__ == "__main__":
    main()
