"""Export a Hugging Face encoder and decoder, such as T5, as one ONNX graph.

This is an ordinary PyTorch export: nothing in it is specific to Weft.
"""

import argparse
from pathlib import Path
from typing import Any

import torch
from transformers import AutoModelForSeq2SeqLM, AutoTokenizer


class LogitsOnly(torch.nn.Module):  # type: ignore[misc]
    def __init__(self, model: Any) -> None:
        super().__init__()
        self.model = model

    def forward(
        self,
        input_ids: torch.Tensor,
        attention_mask: torch.Tensor,
        decoder_input_ids: torch.Tensor,
    ) -> torch.Tensor:
        return self.model(
            input_ids=input_ids,
            attention_mask=attention_mask,
            decoder_input_ids=decoder_input_ids,
            use_cache=False,
        ).logits


def export(checkpoint: str, folder: Path) -> None:
    # PyTorch 2.13 fails to export T5's default attention, on the strides of a view.
    model = AutoModelForSeq2SeqLM.from_pretrained(
        checkpoint, dtype=torch.float32, attn_implementation="eager"
    )
    rows, source, target = 2, 5, 3
    sample = tuple(
        torch.ones(rows, length, dtype=torch.int64)
        for length in (source, source, target)
    )
    folder.mkdir(parents=True, exist_ok=True)
    torch.onnx.export(
        LogitsOnly(model).eval(),
        sample,
        folder / "model.onnx",
        input_names=["input_ids", "attention_mask", "decoder_input_ids"],
        output_names=["logits"],
        dynamic_shapes=(
            {0: "batch", 1: "source"},
            {0: "batch", 1: "source"},
            {0: "batch", 1: "target"},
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
