"""A small model for test-opt-tool to spoil, and the flags that spoil it."""

import onnx

from support import layers
from support.graph import Graph

# Sound passes stand on both sides of the wrong one.
REVERSE_ROPE = ("--weft-fuse-rope", "--test-reverse-rope", "--cse")


def rotation_model() -> onnx.ModelProto:
    """One RoPE, with a little unrelated work before it and after it."""
    g = Graph()
    x = g.op("Tanh", g.input("x", ["batch", 2, "length", 8]))
    angles = g.input("angles", ["batch", 1, "length", 4])
    angles = g.op("Concat", angles, angles, axis=-1)
    x = layers.rotate_halves(g, x, g.op("Cos", angles), g.op("Sin", angles), 8)
    g.output(g.op("Exp", x), "y", ["batch", 2, "length", 8])
    return g.model()
