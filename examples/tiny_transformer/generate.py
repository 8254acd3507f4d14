"""Write a small Llama-style decoder with random weights, and inputs for it.

The graph is spelt in primitive ops, as an exporter leaves it: rotations, norms
and attention are there for Weft to find. Batch, length and cache are dynamic.
"""

import argparse
import shutil
from pathlib import Path

import onnx

from support.decoder import Decoder
from support.tensors import write_inputs

DECODER = Decoder(
    vocabulary=512,
    width=128,
    heads=4,
    kv_heads=2,
    head_size=32,
    mlp_width=352,
    layer_count=2,
)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="gets model.onnx and inputs/*.npy")
    folder = parser.parse_args().folder
    folder.mkdir(parents=True, exist_ok=True)

    model = DECODER.model()
    onnx.save(model, folder / "model.onnx")
    print(f"Wrote {folder / 'model.onnx'}: {len(model.graph.node)} nodes")

    shutil.rmtree(folder / "inputs", ignore_errors=True)
    inputs = DECODER.inputs(length=12, past=5, left_padding=(0, 3))
    write_inputs(folder / "inputs", inputs, "npy")
    print(f"Wrote {folder / 'inputs'}: 12 tokens after 5 cached, in two rows")


if __name__ == "__main__":
    main()
