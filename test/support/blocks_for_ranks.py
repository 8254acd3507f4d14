"""Small models and blocks for the tests of shards and stages."""

from collections.abc import Callable

import numpy as np
import onnx

from support import layers
from support.graph import Graph
from support.tensors import Array

WIDTH = 24
HEADS = 3
HEAD_SIZE = 8
STATES = ("batch", "length", WIDTH)


def normal(*shape: int) -> Array:
    return np.random.default_rng(shape).standard_normal(shape, np.float32)


def model_of(body: Callable[[Graph, str], str]) -> onnx.ModelProto:
    """From `x` to `y`, both [batch, length, WIDTH]."""
    g = Graph()
    g.output(body(g, g.input("x", STATES)), "y", STATES)
    return g.model()


def mlp(g: Graph, x: str, inner: int = 37) -> str:
    x = layers.gelu_erf(g, layers.linear(g, "up", x, WIDTH, inner))
    return layers.linear(g, "down", x, inner, WIDTH)


def project(g: Graph, name: str, x: str) -> str:
    return layers.linear(g, name, x, WIDTH, WIDTH)


def attend(g: Graph, q: str, k: str, v: str, mask: str | None = None) -> str:
    """Takes and gives [batch, length, WIDTH]."""
    q, v = (layers.split_heads(g, x, HEAD_SIZE) for x in (q, v))
    k = layers.split_heads(g, k, HEAD_SIZE, transposed=True)
    return layers.merge_heads(g, layers.eager_attention(g, q, k, v, mask, HEAD_SIZE))


def attention(g: Graph, x: str, source: str | None = None) -> str:
    k, v = (project(g, name, source or x) for name in "kv")
    return project(g, "out", attend(g, project(g, "q", x), k, v))


def layer(g: Graph, x: str, source: str | None = None) -> str:
    """Attends to itself, and then to `source` if there is one."""
    for states in [None, source] if source else [None]:
        y = attention(g, layers.layer_norm(g, "norm", x, WIDTH), states)
        x = g.op("Add", x, y)
    return g.op("Add", x, mlp(g, layers.layer_norm(g, "norm", x, WIDTH)))
