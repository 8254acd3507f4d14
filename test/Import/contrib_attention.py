# RUN: %python %s %t
"""The contrib Attention op, which projects its input as well."""

import numpy as np

from support.contrib import CONTRIB, check_contrib, normal
from support.graph import Graph
from support.runner import run_tests

INPUT_WIDTH, HEADS, HEAD_SIZE = 20, 3, 8
WIDTH = HEADS * HEAD_SIZE


def attention(g, name, *operands, value_width=WIDTH, bias=True, present=False, **more):
    columns = 2 * WIDTH + value_width
    results = g.op_with_results(
        1 + present,
        "Attention",
        "x",
        g.weight("weight", [INPUT_WIDTH, columns], INPUT_WIDTH**-0.5),
        g.weight("bias", [columns], 0.3) if bias else "",
        *operands,
        domain=CONTRIB,
        num_heads=HEADS,
        **more,
    )
    g.output(results[0], name, ["batch", "new", value_width])
    if present:
        shape = [2, "batch", HEADS, f"{name}_total", HEAD_SIZE]
        g.output(results[1], f"{name}_present", shape)


def inputs(model, batch, new, past):
    """No query is left without a key."""
    random = np.random.default_rng(0)
    total = past + new
    ends = random.integers(1, total + 1, batch, np.int32)
    padding = random.integers(2, size=(batch, total), dtype=np.int32)
    pairs = random.integers(2, size=(batch, new, total), dtype=np.int32)
    padding[:, 0] = pairs[..., 0] = 1
    tensors = {
        "x": normal(random, batch, new, INPUT_WIDTH),
        "past": normal(random, 2, batch, HEADS, past, HEAD_SIZE),
        "ends": ends,
        "ends_and_starts": np.concatenate([ends, ends // 2]),
        "padding": padding,
        "pairs": pairs,
        "scores": normal(random, 1, HEADS, new, total),
    }
    return {each.name: tensors[each.name] for each in model.graph.input}


def test_masks_and_widths(folder):
    g = Graph()
    g.input("x", ["batch", "new", INPUT_WIDTH])
    attention(g, "plain", bias=False, scale=0.2)
    attention(g, "narrow", value_width=12, qkv_hidden_sizes=[WIDTH, WIDTH, 12])
    attention(g, "by_end", g.input("ends", ["batch"], np.int32))
    attention(g, "by_range", g.input("ends_and_starts", ["twice"], np.int32))
    attention(g, "by_key", g.input("padding", ["batch", "new"], np.int32))
    attention(g, "by_pair", g.input("pairs", ["batch", "new", "new"], np.int32))
    attention(g, "biased", "ends", "", g.input("scores", [1, HEADS, "new", "new"]))
    attention(g, "causal", unidirectional=1)
    model = g.model()
    data_sets = {f"{b}x{new}": inputs(model, b, new, 0) for b, new in [(3, 7), (1, 1)]}
    check_contrib(model, folder, {"attention": 8, "matmul": 0}, data_sets, True)


def test_past(folder):
    g = Graph()
    g.input("x", ["batch", "new", INPUT_WIDTH])
    past = g.input("past", [2, "batch", HEADS, "past", HEAD_SIZE])
    padding = g.input("padding", ["batch", "total"], np.int32)
    attention(g, "first", present=True, unidirectional=1)
    attention(g, "cached", "", past, present=True)
    attention(g, "causal", padding, past, present=True, unidirectional=1)
    model = g.model()
    sizes = {"prompt": (2, 5, 0), "next_token": (2, 1, 9), "second_prompt": (3, 4, 2)}
    data_sets = {name: inputs(model, *each) for name, each in sizes.items()}
    check_contrib(model, folder, {"attention": 3, "matmul": 0}, data_sets)


run_tests(globals())
