"""A Llama-style decoder with a key/value cache and random weights, and its inputs."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import onnx
from numpy.typing import DTypeLike

from support import layers
from support.graph import Graph
from support.tensors import Array, Tensors


@dataclass(frozen=True)
class Decoder:
    vocabulary: int = 101
    width: int = 64
    heads: int = 4
    kv_heads: int = 2
    head_size: int = 16
    mlp_width: int = 96
    layer_count: int = 2
    dtype: DTypeLike = np.float32
    bf16_weights: bool = False
    tied_head: bool = True
    # Added to masked scores. -inf comes with a NaN guard; None is the type's lowest.
    mask_fill: float | None = -np.inf

    def model(self, graph: Graph | None = None) -> onnx.ModelProto:
        g = graph or Graph(dtype=self.dtype, bf16_weights=self.bf16_weights)
        ids = g.input("input_ids", ["batch", "length"], np.int64)
        padding = g.input("attention_mask", ["batch", "total"], np.int64)
        positions = g.input("position_ids", ["batch", "length"], np.int64)
        for cache in self._caches():
            g.input(f"past_key_values.{cache}", self._cache_shape("past"))

        embedding = g.weight("embedding", [self.vocabulary, self.width], 0.2)
        x = g.op("Gather", embedding, ids)
        mask = self._mask(g, ids, padding)
        tables = self._rotation_tables(g, positions)
        for layer in range(self.layer_count):
            with g.scope(f"layers.{layer}"):
                x = g.op("Add", x, self._attention(g, layer, x, mask, tables))
                x = g.op("Add", x, self._mlp(g, x))

        x = layers.rms_norm(g, "norm", x, self.width)
        if self.tied_head:
            x = layers.tied_head(g, x, embedding)
        else:
            x = layers.linear(g, "lm_head", x, self.width, self.vocabulary, bias=False)
        g.output(x, "logits", ["batch", "length", self.vocabulary])
        return g.model()

    def inputs(
        self, length: int, past: int = 0, left_padding: Sequence[int] = (0,)
    ) -> Tensors:
        """One row for each entry of `left_padding`: its count of masked positions."""
        batch = len(left_padding)
        random = np.random.default_rng([batch, length, past])
        mask = np.arange(past + length) >= np.array(left_padding)[:, None]
        inputs: Tensors = {
            "input_ids": random.integers(self.vocabulary, size=(batch, length)),
            "attention_mask": mask.astype(np.int64),
            "position_ids": np.maximum(mask.cumsum(axis=1) - 1, 0)[:, past:],
        }
        for cache in self._caches():
            values = random.normal(size=(batch, self.kv_heads, past, self.head_size))
            inputs[f"past_key_values.{cache}"] = values.astype(self.dtype)
        return inputs

    def fused_op_counts(self) -> dict[str, int]:
        return {
            "rope": 2 * self.layer_count,
            "attention": self.layer_count,
            "norm": 2 * self.layer_count + 1,
            "linear": 7 * self.layer_count,
            "lm_head": 1,
        }

    def _caches(self) -> list[str]:
        kinds = ("key", "value")
        return [f"{i}.{kind}" for i in range(self.layer_count) for kind in kinds]

    def _cache_shape(self, positions: str) -> list[int | str]:
        return ["batch", self.kv_heads, positions, self.head_size]

    def _mask(self, g: Graph, ids: str, padding: str) -> str:
        with g.scope("mask"):
            past = g.size("past_key_values.0.key", 2)
            causal = layers.causal_condition(g, past, g.size(ids, 1))
            is_token = g.op("Unsqueeze", g.cast(padding, np.bool_), [1, 2])
            fill = self.mask_fill or np.finfo(g.dtype).min
            return g.op("Where", g.op("And", causal, is_token), 0.0, float(fill))

    def _rotation_tables(self, g: Graph, positions: str) -> tuple[str, str]:
        with g.scope("rotary"):
            exponents = np.arange(0, self.head_size, 2) / self.head_size
            column = (10000**-exponents).astype(np.float32).reshape(1, -1, 1)
            frequencies = g.op("Expand", column, g.shape(g.size(positions, 0), 1, 1))
            row = g.cast(g.op("Unsqueeze", positions, [1]), np.float32)
            angles = g.op("Transpose", g.op("MatMul", frequencies, row), perm=[0, 2, 1])
            angles = g.op("Concat", angles, angles, axis=-1)
            cos, sin = (
                g.op("Unsqueeze", g.cast(g.op(function, angles), g.dtype), [1])
                for function in ("Cos", "Sin")
            )
            return cos, sin

    def _project_heads(self, g: Graph, name: str, x: str, heads: int) -> str:
        x = layers.linear(g, name, x, self.width, heads * self.head_size, bias=False)
        return layers.split_heads(g, x, self.head_size)

    def _append_to_cache(self, g: Graph, cache: str, new: str) -> str:
        """Returns all positions, each cached head repeated for its group of queries."""
        present = g.op("Concat", f"past_key_values.{cache}", new, axis=-2)
        g.output(present, f"present.{cache}", self._cache_shape("past + length"))
        group = self.heads // self.kv_heads
        if group == 1:
            return present
        batch, total = g.size(present, 0), g.size(present, 2)
        grouped = g.shape(batch, self.kv_heads, group, total, self.head_size)
        repeated = g.op("Expand", g.op("Unsqueeze", present, [2]), grouped)
        merged = g.shape(batch, self.heads, total, self.head_size)
        return g.op("Reshape", repeated, merged)

    def _attention(
        self, g: Graph, layer: int, x: str, mask: str, tables: tuple[str, str]
    ) -> str:
        with g.scope("attention"):
            x = layers.rms_norm(g, "norm", x, self.width)
            q = self._project_heads(g, "q", x, self.heads)
            k = self._project_heads(g, "k", x, self.kv_heads)
            v = self._project_heads(g, "v", x, self.kv_heads)
            q = layers.rotate_halves(g, q, *tables, self.head_size)
            k = layers.rotate_halves(g, k, *tables, self.head_size)
            k = self._append_to_cache(g, f"{layer}.key", k)
            v = self._append_to_cache(g, f"{layer}.value", v)
            k = g.op("Transpose", k, perm=[0, 1, 3, 2])
            guarded = self.mask_fill == -np.inf
            attend = layers.guarded_attention if guarded else layers.eager_attention
            x = layers.merge_heads(g, attend(g, q, k, v, mask, self.head_size))
            merged_width = self.heads * self.head_size
            return layers.linear(g, "out", x, merged_width, self.width, bias=False)

    def _mlp(self, g: Graph, x: str) -> str:
        with g.scope("mlp"):
            x = layers.rms_norm(g, "norm", x, self.width)
            gate = layers.linear(g, "gate", x, self.width, self.mlp_width, bias=False)
            up = layers.linear(g, "up", x, self.width, self.mlp_width, bias=False)
            x = g.op("Mul", layers.silu(g, gate), up)
            return layers.linear(g, "down", x, self.mlp_width, self.width, bias=False)


def cache_from_outputs(outputs: Tensors) -> Tensors:
    """One step's `present` outputs, named as the next step's inputs."""
    return {
        name.replace("present", "past_key_values"): value
        for name, value in outputs.items()
        if name.startswith("present")
    }


def pad_inputs(inputs: Tensors, capacity: int, filler: float = 0) -> Tensors:
    """What --kv-cache takes in their place. Unused cache positions hold `filler`."""

    def pad(array: Array, axis: int, value: float) -> Array:
        widths = [(0, 0)] * array.ndim
        widths[axis] = (0, capacity - array.shape[axis])
        return np.pad(array, widths, constant_values=value)

    padded = dict(inputs)
    # Only past_length says that these positions are not in use.
    padded["attention_mask"] = pad(inputs["attention_mask"], 1, 1)
    for name, array in inputs.items():
        if name.startswith("past_key_values"):
            padded[name] = pad(array, 2, filler)
            padded["past_length"] = np.array(array.shape[2])
    return padded


def trim_caches(outputs: Tensors, length: int) -> Tensors:
    return {
        name: value[:, :, :length] if name.startswith("present") else value
        for name, value in outputs.items()
    }
