# RUN: %python %s %t
"""GroupQueryAttention: four query heads on two key heads, in every way to call it."""

import numpy as np

from support.contrib import CONTRIB, check_contrib, normal
from support.graph import Graph
from support.runner import run_tests

HEADS, KEY_HEADS, HEAD_SIZE, POSITIONS = 4, 2, 32, 30
WIDTH, KEY_WIDTH = HEADS * HEAD_SIZE, KEY_HEADS * HEAD_SIZE

# New tokens, the size of the past, and each row's length with the new tokens.
STEPS = {
    "prompt": (5, 0, [5, 5]),
    "padded_prompt": (5, 0, [3, 5, 4]),
    "next_token": (1, 6, [7, 7]),
    "ragged_next_token": (1, 6, [3, 7, 2]),
    "second_prompt": (3, 4, [7]),
    "prompt_in_buffer": (3, 12, [3, 3]),
    "next_token_in_buffer": (1, 12, [8, 5]),
}
PROMPTS = ["prompt", "padded_prompt"]


def attention(g, name, packed=False, past=True, rotary=0, extras=(), **attributes):
    """`extras` are the position ids, the bias and the sinks."""
    qkv = [g.op("Concat", "q", "k", "v", axis=2), "", ""] if packed else ["q", "k", "v"]
    cache = ["past_key", "past_value"] if past else ["", ""]
    tables = ["", ""]
    if rotary:
        tables = [g.weight(each, [POSITIONS, rotary // 2]) for each in ("cos", "sin")]
    y, key, value = g.op_with_results(
        3,
        "GroupQueryAttention",
        *[*qkv, *cache, "seqlens_k", "total_length", *tables, *extras],
        domain=CONTRIB,
        num_heads=HEADS,
        kv_num_heads=KEY_HEADS,
        do_rotary=int(rotary > 0),
        **attributes,
    )
    g.output(y, name, ["batch", "new", WIDTH])
    g.output(key, f"{name}_key", ["batch", KEY_HEADS, "present", HEAD_SIZE])
    g.output(value, f"{name}_value", ["batch", KEY_HEADS, "present", HEAD_SIZE])


def graph(past=True):
    g = Graph()
    for name, width in (("q", WIDTH), ("k", KEY_WIDTH), ("v", KEY_WIDTH)):
        g.input(name, ["batch", "new", width])
    for name in ("past_key", "past_value") if past else ():
        g.input(name, ["batch", KEY_HEADS, "past", HEAD_SIZE])
    g.input("seqlens_k", ["batch"], np.int32)
    g.input("total_length", [], np.int32)
    return g


def inputs(model, new, past, lengths):
    random = np.random.default_rng(0)
    batch, total = len(lengths), max(lengths)
    positions = random.integers(POSITIONS, size=(batch, new))
    if new == total:
        # Of a first prompt's positions, ONNX Runtime reads only the first.
        positions = np.tile(np.arange(new) + 4, (batch, 1))
    tensors = {
        "q": normal(random, batch, new, WIDTH),
        "k": normal(random, batch, new, KEY_WIDTH),
        "v": normal(random, batch, new, KEY_WIDTH),
        "past_key": normal(random, batch, KEY_HEADS, past, HEAD_SIZE),
        "past_value": normal(random, batch, KEY_HEADS, past, HEAD_SIZE),
        "seqlens_k": np.array(lengths, np.int32) - 1,
        "total_length": np.array(total, np.int32),
        "positions": positions,
        "bias": normal(random, batch, HEADS, new, total),
        "shared_bias": normal(random, 1, 1, new, total),
    }
    return {each.name: tensors[each.name] for each in model.graph.input}


def check(g, folder, counts, steps=STEPS, via_onnx=False):
    model = g.model()
    data_sets = {name: inputs(model, *STEPS[name]) for name in steps}
    check_contrib(model, folder, counts, data_sets, via_onnx)


def test_packing_scale_window_and_softcap(folder):
    g = graph()
    attention(g, "plain")
    attention(g, "packed", packed=True, scale=0.1)
    attention(g, "windowed", local_window_size=3)
    attention(g, "capped", softcap=1.5)
    check(g, folder, {"attention": 4}, via_onnx=True)


def test_rotary(folder):
    g = graph()
    attention(g, "halves", rotary=HEAD_SIZE)
    attention(g, "interleaved", packed=True, rotary=HEAD_SIZE, rotary_interleaved=1)
    attention(g, "partial", rotary=HEAD_SIZE // 2)
    positions = g.input("positions", ["batch", "new"], np.int64)
    attention(g, "placed", rotary=HEAD_SIZE, extras=[positions])
    check(g, folder, {"attention": 4, "rope": 8})


def test_without_past(folder):
    g = graph(past=False)
    attention(g, "plain", past=False)
    attention(g, "rotated", past=False, packed=True, rotary=HEAD_SIZE)
    attention(g, "bidirectional", past=False, causal=0)
    check(g, folder, {"attention": 3, "rope": 2}, PROMPTS)


def test_bias_and_sinks(folder):
    g = graph()
    bias = g.input("bias", ["batch", HEADS, "new", "total"])
    shared_bias = g.input("shared_bias", [1, 1, "new", "total"])
    attention(g, "biased", extras=["", bias])
    attention(g, "capped_then_biased", extras=["", shared_bias], softcap=1.5)
    attention(g, "with_sinks", extras=["", "", g.weight("sinks", [HEADS])])
    attention(g, "smooth", smooth_softmax=1)
    check(g, folder, {"attention": 4})


run_tests(globals())
