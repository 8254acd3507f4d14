# RUN: %python %s %t
"""Sizes that end part-way through a vector, a tile or a thread's share."""

import numpy as np

from support.check_model import check_model
from support.decoder import Decoder
from support.runner import run_tests


def test_widths_that_are_no_multiple_of_a_vector(folder):
    decoder = Decoder(
        vocabulary=211, width=50, heads=3, kv_heads=1, head_size=22, mlp_width=139
    )
    data_sets = {
        f"{length}_after_{past}": decoder.inputs(length, past)
        for length, past in [(1, 200), (5, 0), (7, 1), (17, 67), (67, 5), (200, 0)]
    }
    counts = decoder.fused_op_counts()
    check_model(decoder.model(), folder, counts, data_sets, threads=(1, 2, 3))


def test_random_sizes(folder):
    for seed in range(2):
        random = np.random.default_rng(seed)

        def between(low, high, random=random):
            return int(random.integers(low, high + 1))

        kv_heads = between(1, 3)
        decoder = Decoder(
            vocabulary=between(400, 600),
            width=between(9, 150),
            heads=kv_heads * between(1, 3),
            kv_heads=kv_heads,
            head_size=2 * between(2, 20),
            mlp_width=between(9, 300),
            layer_count=1,
            bf16_weights=seed % 2 == 1,
        )
        data_sets = {
            f"data{index}": decoder.inputs(
                between(1, 90), between(0, 90), (0, between(0, 40))
            )
            for index in range(4)
        }
        counts = decoder.fused_op_counts()
        check_model(decoder.model(), folder / f"seed{seed}", counts, data_sets)


run_tests(globals())
