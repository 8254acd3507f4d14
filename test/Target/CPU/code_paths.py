# RUN: %python %s %t
"""The plain path gives ONNX Runtime's values too."""

from support.check_model import MODEL_TOLERANCE, save_model
from support.compare import assert_same
from support.decoder import Decoder
from support.reference import Reference
from support.runner import run_tests
from support.tools import compile_model, run_model

# No size is a multiple of a vector's width, so every kernel has a remainder.
DECODER = Decoder(width=38, head_size=10, mlp_width=53, layer_count=1)
MODEL = DECODER.model()
PREFILL = DECODER.inputs(length=19, past=3, left_padding=(0, 5))


def check(model, inputs, folder, *flags):
    actual = run_model(model, inputs, folder, *flags)
    assert_same(actual, Reference(MODEL).run(inputs), MODEL_TOLERANCE)


def test_plain_path_from_onnx(folder):
    check(save_model(MODEL, folder), PREFILL, folder, "--plain")


def test_plain_path_decomposes_fused_ops(folder):
    fused = compile_model(save_model(MODEL, folder), folder / "out.mlir")
    check(fused, PREFILL, folder, "--plain")


run_tests(globals())
