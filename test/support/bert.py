"""A BERT-style encoder: spelt-out LayerNorm, a padding mask and a classifier."""

import numpy as np
import onnx

from support import layers
from support.graph import Graph
from support.tensors import Tensors

VOCABULARY, POSITIONS, SEGMENTS, CLASSES = 131, 200, 2, 3
WIDTH, HEAD_SIZE, MLP_WIDTH, LAYER_COUNT = 72, 24, 150, 2


def embeddings(g: Graph, ids: str, segments: str) -> str:
    stored_positions = np.arange(POSITIONS)[None]
    positions = g.op("Slice", stored_positions, [0], g.size(ids, 1), [1])
    word, segment, place = (
        g.op("Gather", g.weight(name, [rows, WIDTH]), indices)
        for name, rows, indices in [
            ("words", VOCABULARY, ids),
            ("segments", SEGMENTS, segments),
            ("positions", POSITIONS, positions),
        ]
    )
    total = g.op("Add", g.op("Add", word, segment), place)
    return layers.layer_norm(g, "embedding_norm", total, WIDTH)


def encoder_layer(
    g: Graph,
    x: str,
    mask: str,
    width: int = WIDTH,
    head_size: int = HEAD_SIZE,
    mlp_width: int = MLP_WIDTH,
) -> str:
    q, k, v = (
        layers.split_heads(
            g, layers.linear(g, name, x, width, width), head_size, name == "key"
        )
        for name in ("query", "key", "value")
    )
    y = layers.merge_heads(g, layers.eager_attention(g, q, k, v, mask, head_size))
    y = layers.linear(g, "out", y, width, width)
    x = layers.layer_norm(g, "norm1", g.op("Add", y, x), width)
    y = layers.gelu_erf(g, layers.linear(g, "up", x, width, mlp_width))
    y = layers.linear(g, "down", y, mlp_width, width)
    return layers.layer_norm(g, "norm2", g.op("Add", y, x), width)


def build() -> onnx.ModelProto:
    g = Graph(opset=14)
    ids, padding, segments = (
        g.input(name, ["batch", "length"], np.int64)
        for name in ("input_ids", "attention_mask", "token_type_ids")
    )
    is_token = g.cast(g.op("Unsqueeze", padding, [1, 2]), np.float32)
    mask = g.op("Mul", g.op("Sub", 1.0, is_token), np.finfo(np.float32).min)

    x = embeddings(g, ids, segments)
    for layer in range(LAYER_COUNT):
        with g.scope(f"layers.{layer}"):
            x = encoder_layer(g, x, mask)
    g.output(x, "hidden", ["batch", "length", WIDTH])

    first = g.op("Gather", x, 0, axis=1)
    weight = g.weight("classifier.weight", [CLASSES, WIDTH], WIDTH**-0.5)
    scores = g.op(
        "Gemm", first, weight, g.weight("classifier.bias", [CLASSES]), transB=1
    )
    g.output(scores, "scores", ["batch", CLASSES])
    return g.model()


def right_padded(*lengths: int) -> Tensors:
    random = np.random.default_rng(lengths)
    mask = np.arange(max(lengths)) < np.array(lengths)[:, None]
    return {
        "input_ids": random.integers(VOCABULARY, size=mask.shape),
        "attention_mask": mask.astype(np.int64),
        "token_type_ids": random.integers(SEGMENTS, size=mask.shape),
    }


def data_sets() -> dict[str, Tensors]:
    return {
        "one_token": right_padded(1),
        "short": right_padded(7, 5, 1),
        "long": right_padded(POSITIONS, 67),
        "row_of_padding_only": right_padded(17, 0),
    }
