# RUN: %python %s %t
"""A decoder with cross-attention, with and without a past, merged as Optimum does.

An If on use_cache_branch holds both graphs, which share the outer graph's weights.
"""

import numpy as np
from onnx import helper

from support import layers
from support.contrib import check_contrib, normal
from support.graph import Graph
from support.runner import run_tests

VOCABULARY, HEADS, HEAD_SIZE = 31, 2, 8
WIDTH = HEADS * HEAD_SIZE
KINDS = ("key", "value")


def cache_shape(positions):
    return ["batch", HEADS, positions, HEAD_SIZE]


def heads(g, name, x):
    return layers.split_heads(g, layers.linear(g, name, x, WIDTH, WIDTH), HEAD_SIZE)


def attend(g, name, x, key, value, mask=None):
    key = g.op("Transpose", key, perm=[0, 1, 3, 2])
    mixed = layers.eager_attention(g, heads(g, name, x), key, value, mask, HEAD_SIZE)
    return g.op("Add", x, layers.merge_heads(g, mixed))


def decoder(with_past):
    g = Graph()
    ids = g.input("input_ids", ["batch", "length"], np.int64)
    encoded = g.input("encoder_hidden_states", ["batch", "source", WIDTH])
    for part in ("decoder", "encoder"):
        for kind in KINDS:
            g.input(f"past.{part}.{kind}", cache_shape(f"{part}_past"))

    x = g.op("Gather", g.weight("embedding", [VOCABULARY, WIDTH]), ids)
    own = [heads(g, kind, x) for kind in KINDS]
    # Both graphs draw every weight, so that they get the same values.
    cross = [heads(g, f"cross_{kind}", encoded) for kind in KINDS]
    cross_presents, cross_shape, past = cross, cache_shape("source"), [0]
    if with_past:
        past = g.size("past.decoder.key", 2)
        own = [
            g.op("Concat", f"past.decoder.{kind}", new, axis=2)
            for kind, new in zip(KINDS, own, strict=True)
        ]
        cross = [f"past.encoder.{kind}" for kind in KINDS]
        # The caller keeps the first step's, so these are empty stand-ins.
        cross_shape = [0, HEADS, 1, HEAD_SIZE]
        empty = helper.make_tensor("empty", helper.TensorProto.FLOAT, cross_shape, [])
        cross_presents = [g.op("Constant", value=empty) for _ in KINDS]

    visible = layers.causal_condition(g, past, g.size(ids, 1))
    x = attend(g, "query", x, *own, g.op("Where", visible, 0.0, -1e30))
    x = attend(g, "cross_query", x, *cross)
    logits = layers.linear(g, "lm_head", x, WIDTH, VOCABULARY)
    g.output(logits, "logits", ["batch", "length", VOCABULARY])
    for kind, present, cross_present in zip(KINDS, own, cross_presents, strict=True):
        g.output(present, f"present.decoder.{kind}", cache_shape("past + length"))
        g.output(cross_present, f"present.encoder.{kind}", cross_shape)
    return g.model()


def merged():
    model, with_past = decoder(False), decoder(True)
    graph, weights = model.graph, {}
    branches = {}
    for side, branch in (("else_branch", graph), ("then_branch", with_past.graph)):
        names = {}
        for weight in branch.initializer:
            content = (weight.data_type, tuple(weight.dims), weight.raw_data)
            old, weight.name = weight.name, f"{side}.{weight.name}"
            names[old] = weights.setdefault(content, weight).name
        for node in branch.node:
            node.input[:] = [names.get(name, name) for name in node.input]
        branches[side] = helper.make_graph(branch.node, side, [], branch.output)

    flag = helper.make_tensor_value_info(
        "use_cache_branch", helper.TensorProto.BOOL, [1]
    )
    results = [output.name for output in graph.output]
    choice = helper.make_node("If", [flag.name], results, "optimum::if", **branches)
    inputs = [*graph.input, flag]
    whole = helper.make_graph(
        [choice], "merged", inputs, graph.output, weights.values()
    )
    return helper.make_model_gen_version(whole, opset_imports=model.opset_import)


def inputs(use_cache, length, decoder_past, encoder_past):
    random = np.random.default_rng(0)
    batch = 2
    tensors = {
        "input_ids": random.integers(VOCABULARY, size=(batch, length)),
        "encoder_hidden_states": normal(random, batch, 6, WIDTH),
    }
    for part, past in (("decoder", decoder_past), ("encoder", encoder_past)):
        for kind in KINDS:
            tensors[f"past.{part}.{kind}"] = normal(
                random, batch, HEADS, past, HEAD_SIZE
            )
    return {**tensors, "use_cache_branch": np.array([use_cache])}


def test_both_branches(folder):
    data_sets = {
        "dummy_past": inputs(False, 4, 1, 1),
        "empty_past": inputs(False, 4, 0, 0),
        "next_token": inputs(True, 1, 4, 6),
        "several_tokens": inputs(True, 3, 5, 6),
    }
    check_contrib(merged(), folder, {"attention": 4}, data_sets, via_onnx=True)


run_tests(globals())
