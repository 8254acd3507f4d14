# RUN: %python %s %t
"""Masks of each kind and spelling keep the source's values under --autocast."""

import numpy as np

from support import layers
from support.check_model import save_model
from support.graph import Graph
from support.precision import check_autocast
from support.runner import run_tests
from support.tools import compile_model, count_ops

LOWEST = float(np.finfo(np.float32).min)
KINDS = ("padding", "dense", "causal", "cross", "window")
SPELLINGS = ("multiply", "select", "add", "sum")
UNFUSED = "--skip=fuse-attention"
HEADS = ["batch", 2, "length", 8]


class Attentions:
    """Attentions that share their products, with an output for each mask."""

    def __init__(self):
        self.g = g = Graph()
        self.q = g.input("q", HEADS)
        g.input("k", HEADS)
        g.input("source", ["batch", 2, "source", 8])
        g.input("padding", ["batch", "length"], np.int64)
        g.input("dense", ["batch", "length", "length"], np.int64)
        g.input("cross", ["batch", "source"], np.int64)

    def conditions(self, kind):
        """A query sees a key where all of these hold."""
        g = self.g
        if kind in ("padding", "dense", "cross"):
            return [g.op("Unsqueeze", kind, [1] if kind == "dense" else [1, 2])]
        steps = g.op("Range", 0, g.op("Squeeze", g.size("q", 2), [0]), 1)
        age = g.op("Sub", g.op("Unsqueeze", steps, [1]), steps)
        visible = g.op("GreaterOrEqual", age, 0)
        if kind == "window":
            visible = g.op("And", visible, g.op("Less", age, 3))
        return [visible, *self.conditions("padding")]

    def apply(self, scores, conditions, spelling, fill):
        g = self.g
        conditions = [g.cast(each, np.bool_) for each in conditions]
        if spelling == "sum":
            biases = (g.op("Where", each, 0.0, fill) for each in conditions)
            return g.op("Add", scores, g.op("Sum", *biases))
        visible = g.op("And", *conditions) if conditions[1:] else conditions[0]
        if spelling == "select":
            return g.op("Where", visible, scores, fill)
        if spelling == "add":
            return g.op("Add", scores, g.op("Where", visible, 0.0, fill))
        hidden = g.op("Sub", 1.0, g.cast(visible, np.float32))
        return g.op("Add", scores, g.op("Mul", hidden, fill))

    def add(self, kind, spelling, fill, guard=False):
        g, keys = self.g, "source" if kind == "cross" else "k"
        name = f"{kind}_{spelling}_{fill:g}"
        # A scale of its own keeps each product from being shared.
        self.q = g.op("Mul", self.q, 0.9)
        scores = g.op("MatMul", self.q, g.op("Transpose", keys, perm=[0, 1, 3, 2]))
        scores = self.apply(scores, self.conditions(kind), spelling, fill)
        weights = g.op("Softmax", scores, axis=-1)
        if guard:
            weights = g.op("Where", g.op("IsNaN", weights), 0.0, weights)
        g.output(g.op("MatMul", weights, keys), name, HEADS)
        return self


def make_inputs():
    """The second sequence is padded on the left, and the third is all padding."""
    random = np.random.default_rng(0)
    inputs = {
        name: random.standard_normal((3, 2, length, 8), np.float32)
        for name, length in (("q", 7), ("k", 7), ("source", 5))
    }
    inputs["padding"] = (np.arange(7) >= [[0], [3], [7]]).astype(np.int64)
    inputs["cross"] = (np.arange(5) < [[5], [2], [0]]).astype(np.int64)
    inputs["dense"] = random.integers(2, size=(3, 7, 7))
    inputs["dense"][:, 2] = 0
    return inputs


def check_masks(folder, cases, narrow, guard=False):
    attentions = Attentions()
    for case in cases:
        attentions.add(*case, guard)
    model = attentions.g.model()
    check_autocast(model, folder / "fused", make_inputs(), narrow)
    check_autocast(model, folder / "unfused", make_inputs(), narrow, UNFUSED)


def every_kind(fill, first):
    """Over the four values of `first`, each kind takes each spelling."""
    return [(kind, SPELLINGS[(first + i) % 4], fill) for i, kind in enumerate(KINDS)]


def test_lowest(folder):
    check_masks(folder, every_kind(LOWEST, 0), "f16")


def test_lowest_in_bf16(folder):
    check_masks(folder, every_kind(LOWEST, 1), "bf16")


def test_minus_1e4(folder):
    check_masks(folder, every_kind(-1e4, 2), "f16")


def test_minus_1e9(folder):
    check_masks(folder, every_kind(-1e9, 3), "f16")


def test_minus_infinity_with_a_guard(folder):
    cases = [("padding", "select"), ("causal", "sum"), ("dense", "add")]
    check_masks(folder, [(*case, -np.inf) for case in cases], "f16", guard=True)


def test_layers_share_one_mask(folder):
    g = Graph()
    x = g.input("x", HEADS)
    padding = g.op("Unsqueeze", g.input("padding", ["batch", "length"]), [1, 2])
    for _ in range(3):
        mask = g.op("Mul", g.op("Sub", 1.0, padding), LOWEST)
        keys = g.op("Transpose", x, perm=[0, 1, 3, 2])
        x = layers.eager_attention(g, x, keys, x, mask, 8)
    g.output(x, "y", HEADS)
    source = save_model(g.model(), folder)
    for flags in ([], [UNFUSED]):
        mlir = compile_model(source, folder / "out.mlir", "--autocast=f16", *flags)
        assert count_ops(mlir)["sub"] == 1


run_tests(globals())
