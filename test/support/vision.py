"""A vision transformer: convolution patches, a class token and unmasked attention."""

import numpy as np
import onnx

from support import layers
from support.graph import Graph
from support.tensors import Tensors

CHANNELS, IMAGE_HEIGHT, IMAGE_WIDTH, PATCH, CLASSES = 3, 12, 24, 4, 10
WIDTH, HEAD_SIZE, MLP_WIDTH, LAYER_COUNT = 40, 8, 84, 2
TOKENS = 1 + (IMAGE_HEIGHT // PATCH) * (IMAGE_WIDTH // PATCH)


def patch_tokens(g: Graph, image: str) -> str:
    kernel = g.weight("patch.weight", [WIDTH, CHANNELS, PATCH, PATCH], 0.15)
    bias = g.weight("patch.bias", [WIDTH], 0.3)
    x = g.op("Conv", image, kernel, bias, strides=[PATCH, PATCH])
    x = g.op("Transpose", g.op("Reshape", x, [0, WIDTH, -1]), perm=[0, 2, 1])
    class_token = g.weight("class_token", [1, 1, WIDTH])
    first = g.op("Expand", class_token, g.shape(g.size(image, 0), 1, 1))
    x = g.op("Concat", first, x, axis=1)
    return g.op("Add", x, g.weight("positions", [1, TOKENS, WIDTH]))


def encoder_layer(g: Graph, x: str) -> str:
    y = layers.layer_norm(g, "norm1", x, WIDTH)
    q, k, v = (
        layers.split_heads(g, layers.linear(g, name, y, WIDTH, WIDTH), HEAD_SIZE)
        for name in ("query", "key", "value")
    )
    k = g.op("Transpose", k, perm=[0, 1, 3, 2])
    y = layers.merge_heads(g, layers.eager_attention(g, q, k, v, None, HEAD_SIZE))
    x = g.op("Add", layers.linear(g, "out", y, WIDTH, WIDTH), x)
    y = layers.layer_norm(g, "norm2", x, WIDTH)
    y = g.op("Gelu", layers.linear(g, "up", y, WIDTH, MLP_WIDTH))
    return g.op("Add", layers.linear(g, "down", y, MLP_WIDTH, WIDTH), x)


def build() -> onnx.ModelProto:
    g = Graph(opset=20)
    image = g.input("pixels", ["batch", CHANNELS, IMAGE_HEIGHT, IMAGE_WIDTH])
    x = patch_tokens(g, image)
    for layer in range(LAYER_COUNT):
        with g.scope(f"layers.{layer}"):
            x = encoder_layer(g, x)
    first = g.op("Gather", layers.layer_norm(g, "norm", x, WIDTH), 0, axis=1)
    scores = layers.linear(g, "classifier", first, WIDTH, CLASSES)
    g.output(scores, "scores", ["batch", CLASSES])
    return g.model()


def data_sets() -> dict[str, Tensors]:
    random = np.random.default_rng(0)
    shape = (CHANNELS, IMAGE_HEIGHT, IMAGE_WIDTH)
    return {
        f"batch_of_{batch}": {
            "pixels": random.standard_normal((batch, *shape), np.float32)
        }
        for batch in (1, 5)
    }
