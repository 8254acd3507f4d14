"""A decoder with routed experts and norms of each head, as Qwen3's mixtures are."""

from dataclasses import dataclass

import numpy as np

from support import layers
from support.decoder import Decoder
from support.graph import Graph


@dataclass(frozen=True)
class Mixture(Decoder):
    """`mlp_width` is that of one expert."""

    experts: int = 8
    # How many experts each token takes.
    slots: int = 2

    def _project_heads(self, g: Graph, name: str, x: str, heads: int) -> str:
        y = super()._project_heads(g, name, x, heads)
        if name == "v":
            return y
        return layers.rms_norm(g, f"{name}_norm", y, self.head_size)

    def _route(self, g: Graph, rows: str) -> tuple[str, str]:
        logits = layers.linear(g, "router", rows, self.width, self.experts, bias=False)
        scores = g.op("Softmax", g.cast(logits, np.float32))
        shares, chosen = g.op_with_results(2, "TopK", scores, [self.slots])
        shares = g.op("Div", shares, g.op("ReduceSum", shares, [-1]))
        return g.cast(shares, g.dtype), chosen

    def _mlp(self, g: Graph, x: str) -> str:
        with g.scope("mlp"):
            x = layers.rms_norm(g, "norm", x, self.width)
            rows = g.op("Reshape", x, [-1, self.width])
            shares, chosen = self._route(g, rows)

            def project(name: str, y: str, inputs: int, outputs: int) -> str:
                shape = self.experts, outputs, inputs
                stack = g.weight(f"experts.{name}_proj", shape, inputs**-0.5)
                matrices = g.op("Gather", stack, chosen)
                return g.op("MatMul", y, g.op("Transpose", matrices, perm=[0, 1, 3, 2]))

            y = g.op("Unsqueeze", rows, [1, 2])
            y = project("gate_up", y, self.width, 2 * self.mlp_width)
            gate, up = g.op_with_results(2, "Split", y, axis=-1, num_outputs=2)
            y = g.op("Mul", layers.silu(g, gate), up)
            y = g.op("Squeeze", project("down", y, self.mlp_width, self.width), [2])
            y = g.op("Mul", y, g.op("Unsqueeze", shares, [2]))
            y = g.op("ReduceSum", y, [1], keepdims=0)
            return g.op("Reshape", y, g.op("Shape", x))
