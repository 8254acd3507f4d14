"""What the files in Compatibility/Inputs were made from."""

import onnx

from support.decoder import Decoder
from support.training import initializers, labelled, with_weights

DECODER = Decoder(vocabulary=37, width=32, heads=2, head_size=8, mlp_width=34)
BATCHES = [labelled(DECODER, length) for length in (5, 6, 7, 8)]
CAPACITY = 16

MLIR_FLAGS = {
    "imported": ["--O0"],
    "fused": [],
    "cached": [f"--kv-cache={CAPACITY}", "--weights=inline"],
    "kept-wide": [r"--keep-wide=layers\.1\.mlp"],
    "quantised": ["--quantize=int8", "--quantize-activations=float"],
    "placed": ["--tensor-parallel=2", "--pipeline-stages=2"],
}
NATIVE_FLAGS = {"cached": [f"--kv-cache={CAPACITY}"], "step": ["--train"]}
TWINS = ("layers.0.attention.k.weight", "layers.0.attention.v.weight")


def with_twins(model: onnx.ModelProto) -> onnx.ModelProto:
    """Release 0.1.0 trained equal weights as one."""
    return with_weights(model, {TWINS[1]: initializers(model)[TWINS[0]]})
