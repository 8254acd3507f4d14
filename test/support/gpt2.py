"""A GPT-2 style decoder: Gemm between two Reshapes, packed QKV and a tied head."""

import numpy as np
import onnx

from support import layers
from support.graph import Graph
from support.tensors import Tensors

VOCABULARY, POSITIONS, WIDTH, HEAD_SIZE, LAYER_COUNT = 131, 80, 60, 20, 2


def gemm_linear(g: Graph, name: str, x: str, inputs: int, outputs: int) -> str:
    with g.scope(name):
        weight = g.weight("weight", [inputs, outputs], inputs**-0.5)
        bias = g.weight("bias", [outputs], 0.3)
        y = g.op("Gemm", g.op("Reshape", x, [-1, inputs]), weight, bias)
        return g.op("Reshape", y, g.shape(g.size(x, 0), g.size(x, 1), outputs))


def attention(g: Graph, x: str, mask: str) -> str:
    packed = gemm_linear(g, "qkv", x, WIDTH, 3 * WIDTH)
    parts = g.op_with_results(3, "Split", packed, [WIDTH] * 3, axis=2)
    q, k, v = (layers.split_heads(g, part, HEAD_SIZE) for part in parts)
    k = g.op("Transpose", k, perm=[0, 1, 3, 2])
    x = layers.merge_heads(g, layers.eager_attention(g, q, k, v, mask, HEAD_SIZE))
    return gemm_linear(g, "out", x, WIDTH, WIDTH)


def mlp(g: Graph, x: str) -> str:
    x = layers.gelu_tanh(g, gemm_linear(g, "up", x, WIDTH, 4 * WIDTH))
    return gemm_linear(g, "down", x, 4 * WIDTH, WIDTH)


def build() -> onnx.ModelProto:
    g = Graph(opset=17)
    ids = g.input("input_ids", ["batch", "length"], np.int64)
    length = g.size(ids, 1)
    tokens = g.weight("tokens", [VOCABULARY, WIDTH], 0.2)
    places = g.weight("positions", [POSITIONS, WIDTH], 0.2)
    positions = g.op("Range", 0, g.op("Squeeze", length, [0]), 1)
    x = g.op("Add", g.op("Gather", tokens, ids), g.op("Gather", places, positions))

    causal = layers.causal_condition(g, g.constant(np.array([0])), length)
    mask = g.op("Where", causal, 0.0, np.finfo(np.float32).min)
    for layer in range(LAYER_COUNT):
        with g.scope(f"layers.{layer}"):
            normal = layers.layer_norm(g, "norm1", x, WIDTH)
            x = g.op("Add", attention(g, normal, mask), x)
            x = g.op("Add", x, mlp(g, layers.layer_norm(g, "norm2", x, WIDTH)))

    logits = layers.tied_head(g, layers.layer_norm(g, "norm", x, WIDTH), tokens)
    g.output(logits, "logits", ["batch", "length", VOCABULARY])
    return g.model()


def data_sets() -> dict[str, Tensors]:
    random = np.random.default_rng(0)
    return {
        f"{batch}x{length}": {
            "input_ids": random.integers(VOCABULARY, size=(batch, length))
        }
        for batch, length in [(1, 1), (3, 7), (2, 67), (1, POSITIONS)]
    }
