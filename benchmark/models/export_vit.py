"""Export a Hugging Face image classifier to ONNX: export_vit.py CHECKPOINT FOLDER."""

import sys
from pathlib import Path

import torch
from transformers import AutoModelForImageClassification


def export(checkpoint: str, folder: Path) -> None:
    model = AutoModelForImageClassification.from_pretrained(checkpoint)
    side = model.config.image_size
    folder.mkdir(parents=True, exist_ok=True)
    torch.onnx.export(
        model.eval(),
        (torch.zeros(2, 3, side, side),),
        folder / "model.onnx",
        input_names=["pixel_values"],
        output_names=["logits"],
        dynamic_shapes=({0: "batch"},),
        opset_version=18,
        dynamo=True,
    )


if __name__ == "__main__":
    export(sys.argv[1], Path(sys.argv[2]))
