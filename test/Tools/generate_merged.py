# RUN: %python %s %t
"""A merged encoder-decoder generates with nothing given but the encoder's states."""

import numpy as np
import onnx
from onnx import helper

from support import layers
from support.contrib import normal
from support.graph import Graph
from support.reference import Reference
from support.runner import run_tests
from support.stateful import compile_cached
from support.tensors import write_inputs
from support.tools import run_tool

VOCABULARY, WIDTH, HEAD_SIZE, COUNT = 53, 16, 8, 6
CACHES = [f"{side}.{x}" for side in ("decoder", "encoder") for x in ("key", "value")]
PROMPTS = [[5, 9, 33], [4], [7, 1], [4]]
STATES = normal(np.random.default_rng(0), len(PROMPTS), 5, WIDTH)


def cache_shape(positions):
    return ["batch", WIDTH // HEAD_SIZE, positions, HEAD_SIZE]


def branch(has_past):
    """One side of optimum's If. Both draw the same weights."""
    g = Graph()
    ids = g.input("input_ids", ["batch", "length"], np.int64)
    states = g.input("encoder_hidden_states", ["batch", "source", WIDTH])
    past = [
        g.input(f"past_key_values.0.{x}", cache_shape(x.split(".")[0])) for x in CACHES
    ]
    g.input("use_cache_branch", [1], np.bool_)

    def heads(x):
        y = layers.linear(g, "linear", x, WIDTH, WIDTH, bias=False)
        return layers.split_heads(g, y, HEAD_SIZE)

    def attend(x, keys, values, mask=None):
        keys = g.op("Transpose", keys, perm=[0, 1, 3, 2])
        y = layers.eager_attention(g, heads(x), keys, values, mask, HEAD_SIZE)
        return g.op("Add", x, layers.merge_heads(g, y))

    with g.scope("with_past" if has_past else "first"):
        x = g.op("Gather", g.weight("embedding", [VOCABULARY, WIDTH]), ids)
        own, cross, mask = [heads(x), heads(x)], [heads(states), heads(states)], None
        presents = cross
        if has_past:
            # This side is traced on one token, so it has no mask.
            own = [g.op("Concat", past[i], own[i], axis=2) for i in (0, 1)]
            empty = np.zeros([0, *cache_shape(1)[1:]], np.float32)
            cross, presents = past[2:], [g.op("Identity", empty) for _ in cross]
        else:
            sees = layers.causal_condition(g, g.shape(0), g.size(ids, 1))
            mask = g.op("Where", sees, 0.0, -np.inf)
        x = attend(attend(x, *own, mask), *cross)
        logits = layers.linear(g, "head", x, WIDTH, VOCABULARY, bias=False)
        g.output(logits, f"{logits}.out", ["batch", "length", VOCABULARY])
        for cache in own + presents:
            g.output(cache, f"{cache}.out", [None] * 4)
    return g.model()


def merged_model():
    model, first = branch(has_past=True), branch(has_past=False)
    names = ["logits", *(f"present.0.{cache}" for cache in CACHES)]
    outputs = [
        helper.make_value_info(name, value.type)
        for name, value in zip(names, first.graph.output, strict=True)
    ]
    inputs = list(model.graph.input)
    for side in (model, first):
        side.graph.ClearField("input")
    sides = {"then_branch": model.graph, "else_branch": first.graph}
    node = helper.make_node("If", ["use_cache_branch"], names, **sides)
    model.graph.CopyFrom(helper.make_graph([node], "merged", inputs, outputs))
    onnx.checker.check_model(model)
    return model


MODEL = merged_model()
REFERENCE = Reference(MODEL)


def greedy(prompt, states):
    empty = np.zeros([1, *cache_shape(0)[1:]], np.float32)
    inputs = {f"past_key_values.0.{cache}": empty for cache in CACHES}
    inputs["encoder_hidden_states"], tokens = states[None], []
    while len(tokens) < COUNT:
        inputs["input_ids"] = np.array([tokens[-1:] or prompt])
        inputs["use_cache_branch"] = np.array([bool(tokens)])
        outputs = REFERENCE.run(inputs)
        for cache in CACHES[:2] if tokens else CACHES:
            inputs[f"past_key_values.0.{cache}"] = outputs[f"present.0.{cache}"]
        tokens.append(int(outputs["logits"][0, -1].argmax()))
    return tokens


def check(folder, *flags):
    expected = [greedy(*row) for row in zip(PROMPTS, STATES, strict=True)]
    assert expected[1] != expected[3], "the encoder's states must matter"
    library = compile_cached(MODEL, folder, "--kv-cache=16", *flags)
    write_inputs(folder / "inputs", {"encoder_hidden_states": STATES}, "npy")
    words = f"--inputs={folder}/inputs", f"--prompt={PROMPTS}", f"--generate={COUNT}"
    for batch in (1, 2, 4):
        done = run_tool("weft-run", library, *words, f"--batch={batch}", "--threads=1")
        rows = zip(*(step.split(";") for step in done.stdout.split()), strict=True)
        tokens = [[int(word) for word in row if word != "-"] for row in rows]
        assert tokens == expected, (batch, tokens, expected)


def test_scalar_past_length(folder):
    check(folder)


def test_row_lengths(folder):
    check(folder, "--row-lengths")


def test_verify(folder):
    compile_cached(MODEL, folder, "--kv-cache=64", "--verify")


run_tests(globals())
