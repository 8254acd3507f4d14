"""Export a Hugging Face language model to ONNX, with its key/value cache.

This is an ordinary PyTorch export: nothing in it is specific to Weft.
"""

import argparse
from pathlib import Path
from typing import Any

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer, DynamicCache


class FlatCache(torch.nn.Module):
    """Passes the cache as plain tensors, which is all that ONNX can take."""

    def __init__(self, model: Any) -> None:
        super().__init__()
        self.model = model

    def forward(
        self,
        input_ids: torch.Tensor,
        attention_mask: torch.Tensor,
        position_ids: torch.Tensor,
        past: list[torch.Tensor],
    ) -> tuple[torch.Tensor, ...]:
        cache = DynamicCache()
        for layer in range(len(past) // 2):
            cache.update(past[2 * layer], past[2 * layer + 1], layer)
        result = self.model(
            input_ids=input_ids,
            attention_mask=attention_mask,
            position_ids=position_ids,
            past_key_values=cache,
            use_cache=True,
        )
        layers = result.past_key_values.layers
        return result.logits, *(t for x in layers for t in (x.keys, x.values))


def export(checkpoint: str, folder: Path) -> None:
    model = AutoModelForCausalLM.from_pretrained(checkpoint, dtype=torch.float32)
    config = model.config
    heads = config.num_attention_heads
    kv_heads = getattr(config, "num_key_value_heads", heads)
    head_size = getattr(config, "head_dim", None) or config.hidden_size // heads
    caches = [
        f"{layer}.{kind}"
        for layer in range(config.num_hidden_layers)
        for kind in ("key", "value")
    ]

    rows, new, cached = 2, 3, 5
    sample = (
        torch.ones(rows, new, dtype=torch.int64),
        torch.ones(rows, cached + new, dtype=torch.int64),
        torch.arange(cached, cached + new).repeat(rows, 1),
        [torch.zeros(rows, kv_heads, cached, head_size) for _ in caches],
    )
    folder.mkdir(parents=True, exist_ok=True)
    torch.onnx.export(
        FlatCache(model).eval(),
        sample,
        folder / "model.onnx",
        input_names=["input_ids", "attention_mask", "position_ids"]
        + [f"past_key_values.{name}" for name in caches],
        output_names=["logits"] + [f"present.{name}" for name in caches],
        dynamic_shapes=(
            {0: "batch", 1: "sequence"},
            {0: "batch", 1: "total"},
            {0: "batch", 1: "sequence"},
            [{0: "batch", 2: "past"} for _ in caches],
        ),
        opset_version=18,
        dynamo=True,
    )
    AutoTokenizer.from_pretrained(checkpoint).save_pretrained(folder)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("checkpoint", help="a name on Hugging Face, or a folder")
    parser.add_argument("folder", type=Path, help="where model.onnx is written")
    args = parser.parse_args()
    export(args.checkpoint, args.folder)


if __name__ == "__main__":
    main()
