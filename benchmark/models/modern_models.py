"""A decoder with experts, a hybrid decoder with linear attention, and one MoE layer."""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
import onnx

from benchmark.models.genai import EPSILON, TOKENS, GenaiGraph
from support import layers
from support.tensors import Array, Tensors

linear = partial(layers.linear, bias=False)
CONV_TAPS = 4
ATTENTION_EVERY = 4


@dataclass(frozen=True)
class Experts:
    """SwiGLU experts, weighted by a softmax over the scores of those chosen."""

    width: int = 1024
    expert_width: int = 512
    count: int = 32
    per_token: int = 4

    def _draw(self, g: GenaiGraph) -> tuple[Array, Array]:
        """The rows of the first matrix alternate between gate and up."""
        outer, inner = self.width, self.expert_width
        return (
            g.normal([self.count, 2 * inner, outer], outer**-0.5),
            g.normal([self.count, outer, inner], inner**-0.5),
        )

    def fused(self, g: GenaiGraph, x: str) -> str:
        scores = linear(g, "router", x, self.width, self.count)
        gate_up, down = self._draw(g)
        (y,) = g.contrib(
            1,
            "MoE",
            x,
            g.op("Reshape", scores, [-1, self.count]),
            g.store("gate_up_proj.weight", gate_up),
            "",
            g.store("down_proj.weight", down),
            activation_type="swiglu",
            activation_alpha=1.0,
            activation_beta=0.0,
            swiglu_fusion=1,
            k=self.per_token,
            normalize_routing_weights=1,
            use_sparse_mixer=0,
        )
        return y

    def gathered(self, g: GenaiGraph, x: str) -> str:
        """The same values, as PyTorch exports Mixtral: a matrix for each choice."""
        rows = g.op("Reshape", x, [-1, self.width])
        scores = linear(g, "router", rows, self.width, self.count)
        gate_up, down = self._draw(g)
        gate_up = np.concatenate([gate_up[:, 0::2], gate_up[:, 1::2]], axis=1)

        shares, chosen = g.op_with_results(
            2, "TopK", g.op("Softmax", scores, axis=-1), [self.per_token], axis=-1
        )
        shares = g.op("Div", shares, g.op("ReduceSum", shares, [-1]))
        chosen = g.op("Clip", g.op("Reshape", chosen, [-1]), 0, self.count - 1)
        chosen = g.op("Unsqueeze", chosen, [-1])

        def project(name: str, weights: Array, vectors: str) -> str:
            matrices = g.op("GatherND", g.store(name, weights), chosen)
            columns = g.op("MatMul", matrices, g.op("Unsqueeze", vectors, [-1]))
            return g.op("Squeeze", columns, [-1])

        y = g.op("Expand", g.op("Unsqueeze", rows, [1]), [1, self.per_token, 1])
        y = g.op("Reshape", y, [-1, self.width])
        y = project("gate_up_proj.weight", gate_up, y)
        gate, up = g.op_with_results(2, "Split", y, axis=1, num_outputs=2)
        y = project("down_proj.weight", down, g.op("Mul", layers.silu(g, gate), up))
        y = g.op("Mul", y, g.op("Unsqueeze", g.op("Reshape", shares, [-1]), [-1]))
        y = g.op("Reshape", y, [-1, self.per_token, self.width])
        y = g.op("ReduceSum", y, [1], keepdims=0)
        return g.op("Reshape", y, g.op("Shape", x))

    def write(self, file: Path, gathered: bool) -> None:
        g = GenaiGraph(file)
        shape = (*TOKENS, self.width)
        build = self.gathered if gathered else self.fused
        g.save(build(g, g.input("x", shape)), "y", shape)


@dataclass(frozen=True, kw_only=True)
class Decoder(ABC):
    """Gives the logits of the last position only."""

    vocabulary: int = 32000
    width: int = 1024
    layer_count: int
    heads: int
    kv_heads: int
    head_size: int

    @abstractmethod
    def _mix_positions(
        self, g: GenaiGraph, layer: int, x: str, lengths: list[str], rope: list[str]
    ) -> str: ...

    @abstractmethod
    def _feed_forward(self, g: GenaiGraph, x: str) -> str: ...

    @abstractmethod
    def _rope(self, g: GenaiGraph) -> list[str]:
        """The operands that all layers' rotations share."""

    def write(self, file: Path) -> None:
        g = GenaiGraph(file)
        ids = g.input("input_ids", TOKENS, np.int64)
        lengths, rope = g.mask_lengths(), self._rope(g)
        table = g.weight("embed_tokens.weight", [self.vocabulary, self.width])
        residual = g.op("Gather", table, ids)
        x = g.norm(residual, self.width)
        for layer in range(self.layer_count):
            with g.scope(f"layers.{layer}"):
                if layer:
                    x, residual = g.skip_norm(residual, x, self.width)
                x = self._mix_positions(g, layer, x, lengths, rope)
                x, residual = g.skip_norm(residual, x, self.width)
                x = self._feed_forward(g, x)
        x = g.last_norm(residual, x, self.width)
        logits = linear(g, "lm_head", x, self.width, self.vocabulary)
        g.save(logits, "logits", ["batch_size", 1, self.vocabulary])

    def step(self, random: np.random.Generator, length: int, past: int) -> Tensors:
        """The inputs other than state, for random tokens after `past` others."""
        return {
            "input_ids": random.integers(self.vocabulary, size=(1, length)),
            "attention_mask": np.ones((1, past + length), np.int64),
        }


@dataclass(frozen=True, kw_only=True)
class ExpertDecoder(Decoder):
    experts: Experts

    def _rope(self, g: GenaiGraph) -> list[str]:
        return g.rope_tables(self.head_size)

    def _mix_positions(
        self, g: GenaiGraph, layer: int, x: str, lengths: list[str], rope: list[str]
    ) -> str:
        heads, size = (self.heads, self.kv_heads), self.head_size
        packed = (self.heads + 2 * self.kv_heads) * size
        qkv = linear(g, "qkv_proj", x, self.width, packed)
        y = g.attention(layer, [qkv, "", ""], lengths, heads, size, rope)
        return linear(g, "o_proj", y, self.heads * size, self.width)

    def _feed_forward(self, g: GenaiGraph, x: str) -> str:
        with g.scope("moe"):
            return self.experts.fused(g, x)


@dataclass(frozen=True, kw_only=True)
class HybridDecoder(Decoder):
    """Qwen3.5's layers: the gated delta rule, with gated attention in every fourth."""

    mlp_width: int
    linear_heads: int
    linear_head_size: int
    # The rotated pairs that follow each of the three rows of positions.
    rope_sections: tuple[int, int, int]

    def step(self, random: np.random.Generator, length: int, past: int) -> Tensors:
        positions = np.tile(past + np.arange(length), (3, 1, 1))
        return super().step(random, length, past) | {"position_ids": positions}

    def _rope(self, g: GenaiGraph) -> list[str]:
        positions = g.input("position_ids", [3, *TOKENS], np.int64)
        return [positions, *g.rope_tables(2 * sum(self.rope_sections))]

    def _mix_positions(
        self, g: GenaiGraph, layer: int, x: str, lengths: list[str], rope: list[str]
    ) -> str:
        if (layer + 1) % ATTENTION_EVERY:
            return self._linear_attention(g, layer, x)
        return self._gated_attention(g, layer, x, lengths, rope)

    def _feed_forward(self, g: GenaiGraph, x: str) -> str:
        gate = linear(g, "gate_proj", x, self.width, self.mlp_width)
        up = linear(g, "up_proj", x, self.width, self.mlp_width)
        y = g.op("Mul", layers.silu(g, gate), up)
        return linear(g, "down_proj", y, self.mlp_width, self.width)

    def _gated_attention(
        self, g: GenaiGraph, layer: int, x: str, lengths: list[str], rope: list[str]
    ) -> str:
        size = self.head_size
        wide, narrow = self.heads * size, self.kv_heads * size

        def norm_and_rotate(x: str, heads: int) -> str:
            x = g.norm(g.op("Reshape", x, [0, -1, size]), size)
            (rotated,) = g.contrib(
                1,
                "MRotaryEmbedding",
                g.op("Reshape", x, [0, -1, heads * size]),
                *rope,
                interleaved=0,
                rotary_embedding_dim=2 * sum(self.rope_sections),
                num_heads=heads,
                mrope_section=self.rope_sections,
                mrope_layout=1,
                is_packed_batching=0,
            )
            return rotated

        qkv = linear(g, "qkv_proj", x, self.width, 2 * (wide + narrow))
        q, k, v = g.split(qkv, 2 * wide, narrow, narrow)
        halves = g.split(g.op("Reshape", q, [0, 0, self.heads, 2 * size]), size, size)
        q, gate = (g.op("Reshape", half, [0, 0, wide]) for half in halves)
        q, k = norm_and_rotate(q, self.heads), norm_and_rotate(k, self.kv_heads)
        y = g.attention(layer, [q, k, v], lengths, (self.heads, self.kv_heads), size)
        y = g.op("Mul", y, g.op("Sigmoid", gate))
        return linear(g, "o_proj", y, wide, self.width)

    def _convolve(self, g: GenaiGraph, layer: int, x: str, channels: int) -> str:
        shape = "batch_size", channels, CONV_TAPS - 1
        y, present = g.contrib(
            2,
            "CausalConvWithState",
            g.op("Transpose", x, perm=[0, 2, 1]),
            g.weight("conv1d.weight", [channels, 1, CONV_TAPS], CONV_TAPS**-0.5),
            g.weight("conv1d.bias", [channels], 0.1),
            g.input(f"past.{layer}.conv", shape),
            ndim=1,
            activation="silu",
            state_window=0,
        )
        g.output(present, f"present.{layer}.conv", shape)
        return g.op("Transpose", y, perm=[0, 2, 1])

    def _linear_attention(self, g: GenaiGraph, layer: int, x: str) -> str:
        heads, size = self.linear_heads, self.linear_head_size
        inner = heads * size

        def unit_heads(x: str) -> str:
            x = g.op("Reshape", x, [0, 0, heads, size])
            x = g.op("LpNormalization", x, axis=-1, p=2)
            return g.op("Reshape", x, [0, 0, inner])

        qkv = linear(g, "qkv_proj", x, self.width, 3 * inner)
        z = linear(g, "z_proj", x, self.width, inner)
        b = linear(g, "b_proj", x, self.width, heads)
        a = linear(g, "a_proj", x, self.width, heads)
        q, k, v = g.split(self._convolve(g, layer, qkv, 3 * inner), inner, inner, inner)
        q, k = g.op("Mul", unit_heads(q), size**-0.5), unit_heads(k)
        # The heads remember from about one position to some hundreds.
        rates = -np.geomspace(0.01, 4, heads).astype(np.float32)
        bias = g.weight("dt_bias", [heads], 0.3, mean=-1)
        decay, beta = g.contrib(
            2, "LinearAttentionGate", a, bias, g.store("neg_exp_A", rates), b
        )
        shape = "batch_size", heads, size, size
        y, present = g.contrib(
            2,
            "LinearAttention",
            q,
            k,
            v,
            g.input(f"past.{layer}.recurrent", shape),
            decay,
            beta,
            q_num_heads=heads,
            kv_num_heads=heads,
            update_rule="gated_delta",
            scale=1.0,
            state_window=0,
        )
        g.output(present, f"present.{layer}.recurrent", shape)
        (y,) = g.contrib(1, "GatedRMSNorm", y, g.gain(size), z, epsilon=EPSILON)
        return linear(g, "out_proj", y, inner, self.width)


@dataclass(frozen=True)
class Size:
    name: str
    experts: ExpertDecoder
    hybrid: HybridDecoder


FULL = Size(
    "full",
    ExpertDecoder(layer_count=8, heads=16, kv_heads=4, head_size=64, experts=Experts()),
    HybridDecoder(
        layer_count=12,
        heads=8,
        kv_heads=2,
        head_size=256,
        mlp_width=3584,
        linear_heads=16,
        linear_head_size=128,
        rope_sections=(11, 11, 10),
    ),
)
TINY = Size(
    "tiny",
    ExpertDecoder(
        vocabulary=331,
        width=64,
        layer_count=2,
        heads=4,
        kv_heads=2,
        head_size=16,
        experts=Experts(width=64, expert_width=32, count=8, per_token=2),
    ),
    HybridDecoder(
        vocabulary=331,
        width=64,
        layer_count=4,
        heads=4,
        kv_heads=2,
        head_size=32,
        mlp_width=96,
        linear_heads=4,
        linear_head_size=16,
        rope_sections=(2, 1, 1),
    ),
)


def count_weights(source: Path) -> tuple[int, int]:
    """All the weights, and those of the matrices that one token is multiplied by."""
    graph = onnx.load(source, load_external_data=False).graph
    shapes = {x.name: x.dims for x in graph.initializer if x.name.endswith(".weight")}

    def used() -> Iterator[int]:
        for node in graph.node:
            matrices = [shapes[name] for name in node.input if name in shapes]
            if node.op_type == "MatMul":
                yield from map(math.prod, matrices)
            elif node.op_type == "MoE":
                chosen = onnx.helper.get_node_attr_value(node, "k")
                yield from (chosen * math.prod(shape[1:]) for shape in matrices)

    return sum(map(math.prod, shapes.values())), sum(used())
