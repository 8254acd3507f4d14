"""Puts a whole block together: embedding, attention, MLP and head."""

from collections.abc import Callable, Sequence

import numpy as np
import onnx

from support.check_model import MODEL_TOLERANCE
from support.graph import Graph
from support.random_blocks.attention import attend
from support.random_blocks.choices import Choices, Recipe
from support.random_blocks.inputs import Inputs, below
from support.random_blocks.linears import from_heads, linear, project, project_qkv
from support.random_blocks.masks import Masks
from support.random_blocks.mlps import mlp
from support.random_blocks.norms import norm
from support.random_blocks.rope import Rope
from support.random_blocks.speller import Size, Speller, Value
from support.tensors import Array

# Larger than every other table and width, and the same for all blocks in a graph.
VOCABULARY = 331
F16_TOLERANCE = 5e-2
# A row that -1e4 hides throughout keeps its scores, rounded to about 1e-3.
ROUNDED_SCORES_TOLERANCE = 3e-3


class Block:
    """Adds itself to a graph, with inputs and outputs of its own."""

    def __init__(self, graph: Graph, recipe: Recipe) -> None:
        self.choices = choices = Choices(recipe)
        is_narrow = choices.chance("f16", 0.15)
        self._dtype = np.dtype(np.float16 if is_narrow else np.float32)
        self.tolerance = F16_TOLERANCE if is_narrow else MODEL_TOLERANCE
        self._s = s = Speller(graph, choices, choices.pick("noise", 0, 0.03, 0.1))
        self.op_counts, self.outputs = s.op_counts, s.outputs
        with graph.scope(f"block{recipe.seed}"):
            self.inputs = Inputs(s)
            s.output(self._build())

    def _build(self) -> Value:
        s = self._s
        width = s.pick("width", 8, 24, 32, 50)
        embedding = None
        if s.chance("embedding", 0.35):
            table = s.normal([VOCABULARY, width], 0.5)
            embedding = s.constant(table, self._dtype)
            ids = self.inputs.declare(
                "ids", np.int64, "batch", "length", fill=below(VOCABULARY)
            )
            x = s.gather(embedding, ids, 0)
            x = s.mul(x, 2) if s.chance("scaled embedding") else x
        else:
            x = self.inputs.declare("x", self._dtype, "batch", "length", width)

        if s.chance("attention", 0.95):
            x = self._residual("attention", x, self._attention)
        if s.chance("mlp", 0.9):
            x = self._residual("mlp", x, lambda x: mlp(s, x))
        if embedding and s.chance("head", 0.9):
            with s.scope("head"):
                x = self._head(x, embedding, table)
        return x

    def _residual(self, name: str, x: Value, layer: Callable[[Value], Value]) -> Value:
        s = self._s
        with s.scope(name):
            match s.pick("norm", "none", *["before"] * 6, "after", "after"):
                case "before":
                    return s.add(x, layer(norm(s, "norm", x)))
                case "after":
                    return norm(s, "norm", s.add(x, layer(x)))
            return s.add(x, layer(x))

    def _attention(self, x: Value) -> Value:
        s, inputs = self._s, self.inputs
        heads, kv_heads = s.pick(
            "heads", (2, 2), (4, 2), (6, 2), (3, 1), (3, 3), (1, 1)
        )
        size = s.pick("head size", 8, 16, 24)
        keys = s.pick(
            "keys", "length", "length", "past+length", "past+length", "memory"
        )
        memory = x
        if keys == "memory":
            memory = inputs.declare("memory", x.dtype, "batch", "memory", 20)
        q, k, v = project_qkv(s, x, memory, heads, kv_heads, size)

        caches: list[Value] = []
        past: Size = 0
        if keys == "past+length":
            shape = "batch", kv_heads, "past", size
            caches = [inputs.declare(f"past_{n}", x.dtype, *shape) for n in "kv"]
            past = caches[0].shape[2]
        rope = None
        if keys != "memory" and s.chance("rope", 0.85):
            with s.scope("rope"):
                rope = Rope(s, inputs, x, size, past)
        q, k = self._prepare("q", q, rope), self._prepare("k", k, rope)
        v = s.transpose(v, 0, 2, 1, 3)
        if caches:
            k, v = s.concat([caches[0], k], 2), s.concat([caches[1], v], 2)
            s.output(k)
            s.output(v)

        masks = Masks(s, inputs, past, keys)
        y = attend(s, q, k, v, masks)
        if masks.may_hide_rows and masks.fill == -1e4:
            self.tolerance = ROUNDED_SCORES_TOLERANCE
        return from_heads(s, y, x.static_size())

    def _prepare(self, name: str, x: Value, rope: Rope | None) -> Value:
        """A norm and a rotation, with the head transpose anywhere among them."""
        s = self._s
        steps = ["norm"] * s.chance("head norm", 0.3) + ["rope"]
        steps.insert(s.pick("transpose at", *range(len(steps) + 1)), "transpose")
        head_axis = 2
        for step in steps:
            if step == "transpose":
                x, head_axis = s.transpose(x, 0, 2, 1, 3), 1
            elif step == "norm":
                x = norm(s, f"{name}_norm", x)
            elif rope:
                x = rope.rotate(f"{name}_rope", x, head_axis)
        return x

    def _head(self, x: Value, embedding: Value, table: Array) -> Value:
        s = self._s
        kind = s.pick("head", "tied", "tied", "copy", "untied", "untied", "classifier")
        if kind == "classifier":
            return linear(s, "classifier", x, 3)
        s.op_counts["lm_head"] += 1
        weight, transposed = embedding, True
        if kind != "tied":
            transposed = s.chance("transposed weight")
            matrix = table.T.copy() if kind == "copy" else s.normal(table.T.shape, 0.2)
            if kind == "copy" and s.breaks("one entry of the copy"):
                matrix[1, VOCABULARY // 3] += 1
            weight = s.constant(matrix.T if transposed else matrix, x.dtype)
        logits = project(s, x, weight, transposed)
        s.intermediate("the unscaled logits", logits)
        if s.chance("scaled logits", 0.3):
            logits = s.scale(logits, -0.25 if s.breaks("negative scale") else 0.25)
        return s.soft_cap(logits, 3.0) if s.chance("soft cap", 0.3) else logits


def build(recipes: Sequence[Recipe]) -> tuple[onnx.ModelProto, list[Block]]:
    """One model for several blocks, whose seeds differ."""
    graph = Graph(opset=23)
    blocks = [Block(graph, recipe) for recipe in recipes]
    return graph.model(), blocks
