# RUN: %python %s %t
"""Mixtures of experts, as the contrib MoE op and as PyTorch exports the routing."""

import numpy as np

from support import layers
from support.check_model import save_model
from support.contrib import check_contrib, contrib_op, normal
from support.graph import Graph
from support.runner import run_tests
from support.tools import compile_model, run_model

WIDTH, INNER_WIDTH, EXPERTS = 8, 12, 4


def data_sets():
    random = np.random.default_rng(0)
    sets = {
        name: {
            "x": normal(random, tokens, WIDTH),
            "logits": normal(random, tokens, EXPERTS),
        }
        for name, tokens in {"many": 19, "one_token": 1, "idle_expert": 6}.items()
    }
    sets["idle_expert"]["logits"][:, 1] = -20
    return sets


def graph():
    g = Graph()
    g.input("x", ["tokens", WIDTH])
    g.input("logits", ["tokens", EXPERTS])
    return g


def moe(g, x, activation, bias=True, **attributes):
    rows = INNER_WIDTH * (2 if activation == "swiglu" else 1)
    return contrib_op(
        g,
        "MoE",
        x,
        "logits",
        g.weight("up", [EXPERTS, rows, WIDTH], WIDTH**-0.5),
        g.weight("up_bias", [EXPERTS, rows], 0.3) if bias else "",
        g.weight("down", [EXPERTS, WIDTH, INNER_WIDTH], INNER_WIDTH**-0.5),
        g.weight("down_bias", [EXPERTS, WIDTH], 0.3) if bias else "",
        activation_type=activation,
        **attributes,
    )


def test_contrib_op(folder):
    g = graph()
    clamp = {"swiglu_limit": 0.8, "activation_alpha": 1.702, "activation_beta": 1.0}
    results = {
        "relu": moe(g, "x", "relu", bias=False),
        "gelu": moe(g, "x", "gelu", k=2, normalize_routing_weights=1),
        "every_expert": moe(g, "x", "identity", k=EXPERTS),
        "swiglu": moe(g, "x", "swiglu", k=2, swiglu_fusion=1),
        "clamped": moe(g, "x", "swiglu", k=2, swiglu_fusion=1, **clamp),
    }
    for name, y in results.items():
        g.output(y, name, ["tokens", WIDTH])
    batched = moe(g, g.op("Unsqueeze", "x", [0]), "silu", k=3)
    g.output(batched, "batched", [1, "tokens", WIDTH])
    check_contrib(g.model(), folder, {}, data_sets(), via_onnx=True)


def test_close_scores_in_f16(folder):
    g, eye = Graph(dtype=np.float16), np.eye(8, dtype=np.float16)
    weights = np.stack([eye, eye]), "", np.stack([eye, -eye])
    inputs = g.input("x", [1, 8]), g.input("logits", [1, 2])
    y = contrib_op(g, "MoE", *inputs, *weights, normalize_routing_weights=1)
    g.output(y, "y", [1, 8])
    library = compile_model(save_model(g.model(), folder), folder / "model.so")
    given = {"x": eye[:1], "logits": np.float16([[0, 1e-4]])}
    assert np.array_equal(run_model(library, given, folder)["y"], -eye[:1])


def add_by_elements(g, total, tokens, rows):
    """index_add_ from the TorchScript exporter."""
    indices = g.op("Expand", g.op("Unsqueeze", tokens, [1]), g.op("Shape", rows))
    return g.op("ScatterElements", total, indices, rows, axis=0, reduction="add")


def add_by_rows(g, total, tokens, rows):
    """index_add_ from the dynamo exporter."""
    indices = g.op("Unsqueeze", tokens, [-1])
    return g.op("ScatterND", total, indices, rows, reduction="add")


def check_routing(folder, index_add):
    """Mixtral's block: each expert gathers its tokens, however many there are."""
    g = graph()
    shares, chosen = g.op_with_results(2, "TopK", g.op("Softmax", "logits"), [2])
    shares = g.op("Div", shares, g.op("ReduceSum", shares, [-1]))
    one_hot = g.op("OneHot", chosen, EXPERTS, [0, 1])
    masks = g.op("Transpose", one_hot, perm=[2, 1, 0])
    total = g.op("ConstantOfShape", g.op("Shape", "x"))
    for expert in range(EXPERTS):
        places = g.op("NonZero", g.op("Gather", masks, expert))
        ranks, tokens = (g.op("Gather", places, axis) for axis in (0, 1))
        rows = g.op("Gather", "x", tokens)
        rows = layers.silu(g, layers.linear(g, "up", rows, WIDTH, INNER_WIDTH))
        rows = layers.linear(g, "down", rows, INNER_WIDTH, WIDTH)
        flat = g.op("Add", g.op("Mul", tokens, 2), ranks)
        share = g.op("Gather", g.op("Reshape", shares, [-1, 1]), flat)
        total = index_add(g, total, tokens, g.op("Mul", rows, share))
    g.output(total, "y", ["tokens", WIDTH])
    check_contrib(g.model(), folder, {}, data_sets(), via_onnx=True)


def test_routing_with_scatter_elements(folder):
    check_routing(folder, add_by_elements)


def test_routing_with_scatter_nd(folder):
    check_routing(folder, add_by_rows)


run_tests(globals())
