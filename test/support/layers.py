"""Pieces of transformers, spelt in primitive ops as PyTorch's exporters do."""

import math

import numpy as np

from support.graph import Graph

INT64_MAX = 2**63 - 1


def linear(
    g: Graph, name: str, x: str, inputs: int, outputs: int, bias: bool = True
) -> str:
    with g.scope(name):
        y = g.op("MatMul", x, g.weight("weight", [inputs, outputs], inputs**-0.5))
        return g.op("Add", g.weight("bias", [outputs], 0.3), y) if bias else y


def tied_head(g: Graph, x: str, embedding: str) -> str:
    with g.scope("lm_head"):
        return g.op("MatMul", x, g.op("Transpose", embedding, perm=[1, 0]))


def _mean_of_last_axis(g: Graph, x: str) -> str:
    if g.opset < 18:
        return g.op("ReduceMean", x, axes=[-1])
    return g.op("ReduceMean", x, [-1])


def rms_norm(g: Graph, name: str, x: str, width: int) -> str:
    """Computed in f32 whatever the graph's type; the weight follows the cast back."""
    with g.scope(name):
        wide = g.cast(x, np.float32)
        mean_square = _mean_of_last_axis(g, g.op("Pow", wide, np.float32(2)))
        root = g.op("Sqrt", g.op("Add", mean_square, np.float32(1e-5)))
        normal = g.cast(g.op("Mul", wide, g.op("Reciprocal", root)), g.dtype)
        return g.op("Mul", g.weight("weight", [width], 0.2, mean=1), normal)


def layer_norm(g: Graph, name: str, x: str, width: int) -> str:
    """One node from opset 17, and nine before it."""
    with g.scope(name):
        scale = g.weight("weight", [width], 0.2, mean=1)
        bias = g.weight("bias", [width], 0.3)
        if g.opset >= 17:
            return g.op("LayerNormalization", x, scale, bias, axis=-1, epsilon=1e-5)
        centred = g.op("Sub", x, _mean_of_last_axis(g, x))
        variance = _mean_of_last_axis(g, g.op("Pow", centred, 2.0))
        normal = g.op("Div", centred, g.op("Sqrt", g.op("Add", variance, 1e-5)))
        return g.op("Add", g.op("Mul", normal, scale), bias)


def silu(g: Graph, x: str) -> str:
    return g.op("Mul", x, g.op("Sigmoid", x))


def gelu_erf(g: Graph, x: str) -> str:
    gate = g.op("Add", g.op("Erf", g.op("Div", x, math.sqrt(2))), 1.0)
    return g.op("Mul", g.op("Mul", x, gate), 0.5)


def gelu_tanh(g: Graph, x: str) -> str:
    cubic = g.op("Add", x, g.op("Mul", g.op("Pow", x, 3.0), 0.044715))
    gate = g.op("Add", g.op("Tanh", g.op("Mul", cubic, math.sqrt(2 / math.pi))), 1.0)
    return g.op("Mul", g.op("Mul", x, 0.5), gate)


def split_heads(g: Graph, x: str, head_size: int, transposed: bool = False) -> str:
    """To [batch, heads, length, size], or with the last two axes swapped."""
    split = g.op("Reshape", x, g.shape(g.size(x, 0), g.size(x, 1), -1, head_size))
    return g.op("Transpose", split, perm=[0, 2, 3, 1] if transposed else [0, 2, 1, 3])


def merge_heads(g: Graph, x: str) -> str:
    x = g.op("Transpose", x, perm=[0, 2, 1, 3])
    return g.op("Reshape", x, g.shape(g.size(x, 0), g.size(x, 1), -1))


def rotate_halves(g: Graph, x: str, cos: str, sin: str, head_size: int) -> str:
    first = g.op("Slice", x, [0], [head_size // 2], [-1])
    second = g.op("Slice", x, [head_size // 2], [INT64_MAX], [-1])
    partners = g.op("Concat", g.op("Neg", second), first, axis=-1)
    return g.op("Add", g.op("Mul", x, cos), g.op("Mul", partners, sin))


def eager_attention(
    g: Graph, q: str, k_transposed: str, v: str, mask: str | None, head_size: int
) -> str:
    scores = g.op("Div", g.op("MatMul", q, k_transposed), math.sqrt(head_size))
    if mask is not None:
        scores = g.op("Add", scores, mask)
    return g.op("MatMul", g.op("Softmax", scores, axis=-1), v)


def guarded_attention(
    g: Graph, q: str, k_transposed: str, v: str, mask: str, head_size: int
) -> str:
    """What scaled_dot_product_attention exports: a row that is all -inf gives 0."""
    q, k_transposed = (g.op("Mul", x, head_size**-0.25) for x in (q, k_transposed))
    scores = g.op("Add", g.op("MatMul", q, k_transposed), mask)
    weights = g.op("Softmax", scores, axis=-1)
    return g.op("MatMul", g.op("Where", g.op("IsNaN", weights), 0.0, weights), v)


def causal_condition(g: Graph, past: str, length: str) -> str:
    """[1, 1, length, past + length], true where the query may see the key."""
    past, length = (g.op("Squeeze", size, [0]) for size in (past, length))
    keys = g.op("Range", 0, g.op("Add", past, length), 1)
    queries = g.op("Add", g.op("Range", 0, length, 1), past)
    return g.op(
        "LessOrEqual",
        g.op("Unsqueeze", keys, [0, 1, 2]),
        g.op("Unsqueeze", queries, [0, 1, 3]),
    )
