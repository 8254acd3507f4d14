"""Writes a decoder with heads of a real size, and a graph of the other kernels."""

import numpy as np
import onnx

from support.decoder import Decoder
from support.graph import Graph

decoder = Decoder(width=256, head_size=128, mlp_width=512, layer_count=1)
onnx.save(decoder.model(), "decoder.onnx")

g = Graph(opset=22)
indices = g.input("indices", ["n"], np.int64)
for dtype in (np.float32, np.float64):
    name = np.dtype(dtype).name
    x = y = g.input(name, ["n"], dtype)
    for op in ("Sin", "Cos", "Exp", "Log", "Atan", "Tanh", "Erf", "Round", "Sqrt"):
        y = g.op(op, y)
    y = g.op("Mod", g.op("Pow", y, x), x, fmod=1)
    y = g.op("ScatterElements", g.op("CumSum", y, 0), indices, x, reduction="max")
    g.output(g.op("Softmax", y), f"shares_{name}", ["n"], dtype)
    g.output(g.op("ArgMax", y), f"best_{name}", [1], np.int64)
onnx.save(g.model(), "primitives.onnx")
