# RUN: %python %s %t
"""Decoders whose weights or activations are narrower than f32."""

import numpy as np

from support.check_model import check_model
from support.decoder import Decoder
from support.runner import run_tests

# ONNX Runtime computes runs of f16 ops in f32, so it rounds in other places.
F16_TOLERANCE = 2e-2


def check_decoder(decoder, folder, left_padding, **options):
    data_sets = {
        "prefill": decoder.inputs(length=67, left_padding=left_padding),
        "decode": decoder.inputs(length=1, past=17, left_padding=(0, 5)),
    }
    counts = decoder.fused_op_counts()
    check_model(decoder.model(), folder, counts, data_sets, **options)


def test_f16_with_nan_guard(folder):
    check_decoder(Decoder(dtype=np.float16), folder, (0, 7), tolerance=F16_TOLERANCE)


def test_f16_with_lowest_fill(folder):
    # No row is fully masked: what -65504 leaves of a score depends on the rounding.
    decoder = Decoder(dtype=np.float16, mask_fill=None, layer_count=1)
    check_decoder(decoder, folder, (0, 0), tolerance=F16_TOLERANCE)


def test_f32_weights_that_are_exact_bf16_lose_nothing(folder):
    decoder = Decoder(bf16_weights=True, width=72, mlp_width=201)
    check_decoder(decoder, folder, (0, 7))


run_tests(globals())
