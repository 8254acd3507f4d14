# RUN: %python %s %t
"""A GPT-2 style decoder is fused, and keeps its values."""

from support.check_model import check_model
from support.gpt2 import LAYER_COUNT, build, data_sets
from support.runner import run_tests


def test_fusions_and_logits(folder):
    counts = {
        "rope": 0,
        "attention": LAYER_COUNT,
        "norm": 2 * LAYER_COUNT + 1,
        "linear": 4 * LAYER_COUNT,
        "lm_head": 1,
    }
    check_model(build(), folder, counts, data_sets())


run_tests(globals())
