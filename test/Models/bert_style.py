# RUN: %python %s %t
"""A BERT-style encoder is fused, and keeps its values."""

from support.bert import LAYER_COUNT, build, data_sets
from support.check_model import check_model
from support.runner import run_tests


def test_fusions_and_values(folder):
    counts = {
        "rope": 0,
        "attention": LAYER_COUNT,
        "norm": 2 * LAYER_COUNT + 1,
        "linear": 6 * LAYER_COUNT + 1,
        "lm_head": 0,
    }
    check_model(build(), folder, counts, data_sets(), threads=(1, 3))


run_tests(globals())
