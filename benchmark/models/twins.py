"""Models with random bf16 weights, each both in transformers and in ONNX.

The shapes are the published ones. RoPE's frequencies and the norms' epsilon are those
of the tests' graphs, which changes no work.
"""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, Literal

import ml_dtypes
import numpy as np
import onnx
import torch
import transformers

from benchmark.models.large_models import ExternalGraph
from benchmark.models.mixture import Mixture
from support import layers
from support.decoder import Decoder
from support.graph import Graph


@dataclass(frozen=True)
class Model:
    # A head is a Llama without layers, whose logits are scored.
    kind: Literal["llama", "bert", "head"]
    sizes: Decoder


LLAMA_1B = Model("llama", Decoder(128256, 2048, 32, 8, 64, 8192, 16))
LLAMA_8B = Model("llama", Decoder(128256, 4096, 32, 8, 128, 14336, 32, tied_head=False))
# Of its 48 layers, 20 fit on a disk of 64 GB, as both a source and a library.
QWEN3_30B_A3B = Model(
    "llama",
    Mixture(151936, 2048, 32, 4, 128, 768, 20, tied_head=False, experts=128, slots=8),
)
BERT_BASE = Model("bert", Decoder(30522, 768, 12, 12, 64, 3072, 12))
HEAD = Model("head", Decoder(128000, 4096, 32, 8, 128, 14336, 0, tied_head=False))

BERT_POSITIONS = 512
# From the names of Decoder's weights to those of transformers.
_RENAMINGS = {
    r"^embedding$": "model.embed_tokens.weight",
    r"^(layers|norm)\.": r"model.\1.",
    r"attention\.norm": "input_layernorm",
    r"mlp\.norm": "post_attention_layernorm",
    r"attention\.(q|k|v|o)(ut)?\.": r"self_attn.\1_proj.",
    r"attention\.(q|k)_norm": r"self_attn.\1_norm",
    r"mlp\.(gate|up|down)": r"mlp.\1_proj",
    r"mlp\.router": "mlp.gate",
}


class _TwinGraph(ExternalGraph):
    """Draws each weight into the module's parameter, and stores those very bits."""

    def __init__(self, file: Path, module: Any, model: Model) -> None:
        super().__init__(file, ml_dtypes.bfloat16)
        self._model = model
        self.undrawn = dict(module.named_parameters())

    def _distribution(
        self, key: str, spread: float, mean: float
    ) -> tuple[float, float]:
        """Such that a fault shows in the outputs, and rounding does not grow."""
        # With a mean of 1 in the last norm, a tied head would echo its input.
        if key in ("model.embed_tokens.weight", "model.norm.weight"):
            return 0, 1
        # Otherwise all of BERT's positions would end nearly alike.
        if re.search(r"bias|LayerNorm", key):
            spread /= 8
        # Otherwise attention would be nearly the mean of a long cache.
        if key.endswith("q_norm.weight"):
            return 3 * mean, 3 * spread
        if re.search(r"q_proj|query", key):
            spread *= 3
        if re.search(r"(o|down)_proj|output\.dense", key):
            spread *= self._model.sizes.layer_count**-0.5
        return mean, spread

    def weight(
        self, name: str, shape: Sequence[int], spread: float = 1, mean: float = 0
    ) -> str:
        key = ".".join([*self._scope, name])
        if self._model.kind != "bert":
            for pattern, replacement in _RENAMINGS.items():
                key = re.sub(pattern, replacement, key)
        values = self.undrawn.pop(key).normal_(*self._distribution(key, spread, mean))
        if len(shape) == 2 and "embed" not in key:
            values = values.T
        assert list(values.shape) == list(shape), key
        bits = values.contiguous().view(torch.uint8).cpu().numpy()
        return self._store(name, shape, bits)


def _head(g: Graph, s: Decoder) -> onnx.ModelProto:
    ids = g.input("input_ids", ["batch", "length"], np.int64)
    x = g.op("Gather", g.weight("embedding", [s.vocabulary, s.width]), ids)
    x = layers.rms_norm(g, "norm", x, s.width)
    x = layers.linear(g, "lm_head", x, s.width, s.vocabulary, bias=False)
    g.output(x, "logits", ["batch", "length", s.vocabulary])
    return g.model()


def _bert_layer(g: Graph, s: Decoder, x: str, mask: str) -> str:
    def add_and_norm(scope: str, x: str, y: str, width: int) -> str:
        with g.scope(scope):
            y = layers.linear(g, "dense", y, width, s.width)
            return layers.layer_norm(g, "LayerNorm", g.op("Add", y, x), s.width)

    def project(name: str) -> str:
        y = layers.linear(g, f"attention.self.{name}", x, s.width, s.width)
        return layers.split_heads(g, y, s.head_size, transposed=name == "key")

    q, k, v = map(project, ("query", "key", "value"))
    y = layers.merge_heads(g, layers.eager_attention(g, q, k, v, mask, s.head_size))
    x = add_and_norm("attention.output", x, y, s.width)
    y = layers.linear(g, "intermediate.dense", x, s.width, s.mlp_width)
    return add_and_norm("output", x, layers.gelu_erf(g, y), s.mlp_width)


def _bert(g: Graph, s: Decoder) -> onnx.ModelProto:
    ids, padding, types = (
        g.input(name, ["batch", "length"], np.int64)
        for name in ("input_ids", "attention_mask", "token_type_ids")
    )

    def embed(name: str, rows: int, indices: str) -> str:
        table = g.weight(f"{name}_embeddings.weight", [rows, s.width])
        return g.op("Gather", table, indices)

    with g.scope("embeddings"):
        positions = g.op("Range", 0, g.op("Squeeze", g.size(ids, 1), [0]), 1)
        x = g.op("Add", embed("word", s.vocabulary, ids), embed("token_type", 2, types))
        x = g.op("Add", x, embed("position", BERT_POSITIONS, positions))
        x = layers.layer_norm(g, "LayerNorm", x, s.width)
    is_token = g.op("Unsqueeze", g.cast(padding, np.bool_), [1, 2])
    mask = g.op("Where", is_token, 0.0, torch.finfo(torch.bfloat16).min)
    for layer in range(s.layer_count):
        with g.scope(f"encoder.layer.{layer}"):
            x = _bert_layer(g, s, x, mask)
    g.output(x, "last_hidden_state", ["batch", "length", s.width])
    return g.model()


def _make_module(model: Model) -> Any:
    s = model.sizes
    sizes = {
        "vocab_size": s.vocabulary,
        "hidden_size": s.width,
        "intermediate_size": s.mlp_width,
        "num_hidden_layers": s.layer_count,
        "num_attention_heads": s.heads,
    }
    if model.kind == "bert":
        config = transformers.BertConfig(
            **sizes, max_position_embeddings=BERT_POSITIONS, layer_norm_eps=1e-5
        )
        return transformers.AutoModel.from_config(
            config, dtype=torch.bfloat16, add_pooling_layer=False
        )
    configure = transformers.LlamaConfig
    if isinstance(s, Mixture):
        configure = partial(
            transformers.Qwen3MoeConfig,
            moe_intermediate_size=s.mlp_width,
            num_experts=s.experts,
            num_experts_per_tok=s.slots,
            norm_topk_prob=True,
        )
    config = configure(
        **sizes,
        num_key_value_heads=s.kv_heads,
        head_dim=s.head_size,
        tie_word_embeddings=s.tied_head,
        max_position_embeddings=131072,
        rms_norm_eps=1e-5,
        rope_parameters={"rope_type": "default", "rope_theta": 10000.0},
    )
    return transformers.AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16)


def make_twins(model: Model, file: Path, device: str) -> Any:
    """Writes the ONNX file, and returns the module."""
    torch.manual_seed(0)
    with torch.device(device):
        module = _make_module(model).eval().requires_grad_(False)
    g, s = _TwinGraph(file, module, model), model.sizes
    build = {"bert": _bert, "head": _head}.get(model.kind)
    file.write_bytes((build(g, s) if build else s.model(g)).SerializeToString())
    assert not g.undrawn, list(g.undrawn)
    return module
