# RUN: %python %s %t
"""A vision transformer is fused, and keeps its values."""

from support.check_model import check_model
from support.runner import run_tests
from support.vision import LAYER_COUNT, build, data_sets


def test_fusions_and_scores(folder):
    counts = {
        "rope": 0,
        "attention": LAYER_COUNT,
        "norm": 2 * LAYER_COUNT + 1,
        "linear": 6 * LAYER_COUNT + 1,
        "lm_head": 0,
    }
    check_model(build(), folder, counts, data_sets())


run_tests(globals())
