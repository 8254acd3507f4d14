"""Compare the outputs that weft-run wrote with ONNX Runtime's for the same inputs."""

import argparse
import sys
from pathlib import Path

from support.compare import differences, largest_error
from support.reference import Reference
from support.tensors import read_npy

TOLERANCE = 1e-4


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="has model.onnx, inputs and outputs")
    parser.add_argument(
        "--expected",
        type=Path,
        help="compare with these outputs of one process instead",
    )
    args = parser.parse_args()
    folder = args.folder

    if args.expected:
        peer, expected = "one process", read_npy(args.expected)
    else:
        peer = "ONNX Runtime"
        expected = Reference(folder / "model.onnx").run(read_npy(folder / "inputs"))
    actual = read_npy(folder / "outputs")
    if not expected:
        sys.exit("There are no outputs to compare with.")
    if found := differences(actual, expected, TOLERANCE):
        sys.exit("\n".join([f"Weft and {peer} disagree:", *found]))
    for name, values in expected.items():
        error = largest_error(actual[name], values)
        print(f"{name:16} {list(values.shape)!s:16} largest error {error:.1e}")
    print(f"Weft agrees with {peer}.")


if __name__ == "__main__":
    main()
