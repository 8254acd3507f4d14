"""Export Whisper's encoder and decoder to ONNX: export_whisper.py CHECKPOINT FOLDER."""

import sys
from pathlib import Path
from typing import Any

import torch
from transformers import (
    DynamicCache,
    EncoderDecoderCache,
    WhisperForConditionalGeneration,
)


class CachedDecoder(torch.nn.Module):  # type: ignore[misc]
    """Passes the cache of self-attention as plain tensors."""

    def __init__(self, model: Any) -> None:
        super().__init__()
        self.decoder, self.head = model.model.decoder, model.proj_out

    def forward(
        self,
        input_ids: torch.Tensor,
        position_ids: torch.Tensor,
        encoder_hidden_states: torch.Tensor,
        past: list[torch.Tensor],
    ) -> tuple[torch.Tensor, ...]:
        cache = DynamicCache()
        for layer in range(len(past) // 2):
            cache.update(past[2 * layer], past[2 * layer + 1], layer)
        hidden = self.decoder(
            input_ids=input_ids,
            position_ids=position_ids,
            encoder_hidden_states=encoder_hidden_states,
            past_key_values=EncoderDecoderCache(cache, DynamicCache()),
            use_cache=True,
        ).last_hidden_state
        return self.head(hidden), *(t for x in cache.layers for t in (x.keys, x.values))


def export_encoder(model: Any, file: Path) -> None:
    frames = 2 * model.config.max_source_positions
    torch.onnx.export(
        model.model.encoder.eval(),
        (torch.zeros(2, model.config.num_mel_bins, frames),),
        file,
        input_names=["input_features"],
        output_names=["last_hidden_state"],
        dynamic_shapes=({0: "batch"},),
        opset_version=18,
        dynamo=True,
    )


def export_decoder(model: Any, file: Path) -> None:
    config = model.config
    heads = config.decoder_attention_heads
    caches = [
        f"{layer}.{kind}"
        for layer in range(config.decoder_layers)
        for kind in ("key", "value")
    ]
    rows, new, cached = 2, 3, 5
    sample = (
        torch.ones(rows, new, dtype=torch.int64),
        torch.arange(cached, cached + new).repeat(rows, 1),
        torch.zeros(rows, config.max_source_positions, config.d_model),
        [torch.zeros(rows, heads, cached, config.d_model // heads) for _ in caches],
    )
    torch.onnx.export(
        CachedDecoder(model).eval(),
        sample,
        file,
        input_names=["input_ids", "position_ids", "encoder_hidden_states"]
        + [f"past_key_values.{name}" for name in caches],
        output_names=["logits"] + [f"present.{name}" for name in caches],
        dynamic_shapes=(
            {0: "batch", 1: "sequence"},
            {0: "batch", 1: "sequence"},
            {0: "batch"},
            [{0: "batch", 2: "past"} for _ in caches],
        ),
        opset_version=18,
        dynamo=True,
    )


def export(checkpoint: str, folder: Path) -> None:
    model = WhisperForConditionalGeneration.from_pretrained(checkpoint)
    folder.mkdir(parents=True, exist_ok=True)
    export_encoder(model, folder / "encoder.onnx")
    export_decoder(model, folder / "decoder.onnx")


if __name__ == "__main__":
    export(sys.argv[1], Path(sys.argv[2]))
