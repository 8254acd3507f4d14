# RUN: %python %s %t
"""Left padding leaves rows with no key to see, and each fill treats those its own way.

Padded positions are compared too: fusion must keep the source's values there.
"""

import numpy as np

from support.check_model import check_model
from support.decoder import Decoder
from support.runner import run_tests


def check_padding(fill, folder, **options):
    decoder = Decoder(mask_fill=fill, layer_count=1)
    holes = decoder.inputs(length=17, past=67, left_padding=(0, 0))
    holes["attention_mask"][0, 1::3] = 0
    holes["attention_mask"][1, 70:] = 0
    data_sets = {
        "short": decoder.inputs(length=7, left_padding=(0, 3, 6)),
        "whole_tiles_masked": decoder.inputs(length=200, left_padding=(131, 1)),
        "padding_beyond_cache": decoder.inputs(length=5, past=3, left_padding=(6, 0)),
        "decode_with_no_key": decoder.inputs(length=1, past=4, left_padding=(5, 2)),
        "holes_and_right_padding": holes,
    }
    counts = decoder.fused_op_counts()
    check_model(decoder.model(), folder, counts, data_sets, **options)


def test_lowest_fill_averages_all_values(folder):
    check_padding(None, folder)


def test_finite_fill_keeps_the_softmax(folder):
    # Adding -1e4 rounds an f32 score to a multiple of 2**-10, either way.
    check_padding(-1e4, folder, tolerance=2e-3)


def test_infinite_fill_with_nan_guard_gives_zero(folder):
    check_padding(-np.inf, folder)


run_tests(globals())
