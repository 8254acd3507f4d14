# RUN: %python %s %t
"""Linear layers with each epilogue, at shapes around the edges of kernel tiles."""

import numpy as np

from support import layers
from support.check_model import check_model
from support.graph import Graph
from support.runner import run_tests

# Inputs, outputs, whether there is a bias, and what follows.
LAYERS = [
    (3, 2, True, None),
    (17, 15, False, lambda g, y: g.op("Relu", y)),
    (64, 64, True, layers.gelu_erf),
    (67, 97, True, layers.gelu_tanh),
    (33, 200, False, layers.silu),
    (1100, 49, True, None),
]
RESIDUAL_WIDTH = 50


def check_layers(g, folder):
    widths = {}
    for index, (inputs, outputs, bias, activation) in enumerate(LAYERS):
        x = g.input(f"x{index}", ["rows", inputs])
        widths[x] = inputs
        y = layers.linear(g, f"layer{index}", x, inputs, outputs, bias)
        g.output(activation(g, y) if activation else y, f"y{index}", ["rows", outputs])

    x = g.input("stream", ["rows", RESIDUAL_WIDTH])
    widths[x] = RESIDUAL_WIDTH
    y = layers.linear(g, "residual", x, RESIDUAL_WIDTH, RESIDUAL_WIDTH)
    g.output(g.op("Add", y, x), "with_residual", ["rows", RESIDUAL_WIDTH])
    # An epilogue must not swallow a value that is also needed as it is.
    g.output(y, "before_residual", ["rows", RESIDUAL_WIDTH])

    random = np.random.default_rng(0)
    data_sets = {
        f"{rows}_rows": {
            name: random.standard_normal((rows, width), np.float32)
            for name, width in widths.items()
        }
        for rows in (0, 1, 5, 7, 17, 67, 200)
    }
    counts = {"linear": len(LAYERS) + 1, "lm_head": 0}
    check_model(g.model(), folder, counts, data_sets, threads=(1, 3))


def test_f32_weights(folder):
    check_layers(Graph(), folder)


def test_weights_that_are_exact_bf16(folder):
    check_layers(Graph(bf16_weights=True), folder)


run_tests(globals())
