"""Builds a family's model, with flat tensor inputs and outputs."""

from __future__ import annotations

from typing import Any

import torch
import transformers
from transformers.models.bloom import modeling_bloom
from transformers.models.falcon import modeling_falcon

from .family import (
    HEADS,
    LAYERS,
    MLP_WIDTH,
    POSITIONS,
    VOCABULARY,
    WIDTH,
    Family,
    Variant,
)

# Falcon multiplies its slopes in bf16, which ONNX Runtime cannot do on a CPU.
# Bloom's function uses f32, and gives the same values at these sizes.
modeling_falcon.build_alibi_tensor = modeling_bloom.build_alibi_tensor

PAD_ID = 1
PAST_NAMES = [
    f"past_key_values.{i}.{part}" for i in range(LAYERS) for part in ("key", "value")
]
PRESENT_NAMES = [name.replace("past_key_values", "present") for name in PAST_NAMES]

# A configuration takes those of these settings that it knows.
COMMON_CONFIG = {
    "vocab_size": VOCABULARY,
    "hidden_size": WIDTH,
    "intermediate_size": MLP_WIDTH,
    "num_hidden_layers": LAYERS,
    "num_attention_heads": HEADS,
    "max_position_embeddings": POSITIONS,
    "encoder_ffn_dim": MLP_WIDTH,
    "decoder_ffn_dim": MLP_WIDTH,
    "decoder_layers": LAYERS,
    "decoder_attention_heads": HEADS,
    "pad_token_id": PAD_ID,
    "bos_token_id": 0,
    "eos_token_id": 2,
    "decoder_start_token_id": 2,
}


class Flattened(torch.nn.Module):  # type: ignore[misc, unused-ignore]
    """Calls a model with tensors in the order of `input_names`, and returns a tuple."""

    def __init__(
        self, family: Family, variant: Variant, input_names: list[str]
    ) -> None:
        super().__init__()
        self.family = family
        self.cached = variant.cache
        self.input_names = input_names
        self.output_names = [*family.outputs, *(PRESENT_NAMES if variant.cache else [])]
        self.model = build_model(family, variant)
        self.eval()

    def forward(self, *tensors: torch.Tensor) -> tuple[torch.Tensor, ...]:
        inputs: dict[str, Any] = dict(zip(self.input_names, tensors, strict=True))
        if self.family.kind == "block":
            padding = inputs["attention_mask"] == 0
            return (self.model(inputs["hidden_states"], src_key_padding_mask=padding),)
        if self.family.kind in ("decoder", "encoder-decoder", "speech"):
            inputs["use_cache"] = self.cached
        if self.cached:
            inputs["past_key_values"] = make_cache(
                [inputs.pop(name) for name in PAST_NAMES]
            )
        result = self.model(**inputs)
        outputs = [result[name] for name in self.family.outputs]
        if self.cached:
            for layer in result.past_key_values.layers:
                outputs += [layer.keys, layer.values]
        return tuple(outputs)


def make_cache(past: list[torch.Tensor]) -> Any:
    """A cache that keeps every position: a sliding window lies in the mask alone."""
    cache = transformers.DynamicCache()
    for layer in range(LAYERS):
        cache.update(past[2 * layer], past[2 * layer + 1], layer)
    return cache


def past_shapes(family: Family, variant: Variant) -> list[torch.Size]:
    """The shapes of the cache's tensors after one token."""
    result = build_model(family, variant)(
        input_ids=torch.tensor([[0]]),
        past_key_values=transformers.DynamicCache(),
        use_cache=True,
    )
    return [
        t.shape
        for layer in result.past_key_values.layers
        for t in (layer.keys, layer.values)
    ]


def build_model(family: Family, variant: Variant) -> Any:
    torch.manual_seed(0)
    if family.kind == "block":
        layer = torch.nn.TransformerEncoderLayer(
            WIDTH, HEADS, MLP_WIDTH, batch_first=True
        )
        model = torch.nn.TransformerEncoder(
            layer, LAYERS, torch.nn.LayerNorm(WIDTH), enable_nested_tensor=False
        )
    else:
        model_class = getattr(transformers, family.model_class)
        model = model_class(make_config(model_class.config_class, family, variant))
    randomize(model)
    return model.eval()


def make_config(config_class: Any, family: Family, variant: Variant) -> Any:
    defaults = config_class()
    common = COMMON_CONFIG | {"num_key_value_heads": family.kv_heads}
    settings = {
        config_class.attribute_map.get(key, key): value
        for key, value in common.items()
        if hasattr(defaults, key)
    }
    return config_class(
        **settings | family.config, attn_implementation=variant.attention
    )


def randomize(model: torch.nn.Module) -> None:
    """Gives scores of order one, no zero bias and no unit norm weight."""
    with torch.no_grad():
        for name, parameter in model.named_parameters():
            if not parameter.requires_grad:  # A table of sines and cosines.
                continue
            if parameter.dim() == 1 or "norm" in name.lower():
                parameter.add_(0.2 * torch.randn_like(parameter))
            else:
                parameter.normal_(std=parameter[0].numel() ** -0.5)
        for name, buffer in model.named_buffers():
            if name.endswith("logits_bias"):
                buffer.normal_(std=0.2)
