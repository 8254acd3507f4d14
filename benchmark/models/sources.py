"""Where the real models lie. The first use downloads or exports each."""

import os
from collections.abc import Callable
from pathlib import Path

from benchmark.models.drawn_models import find_sizes, write_model
from examples.real_models import models

HERE = Path(__file__).absolute().parent

# A model's folder, its checkpoint and the script that exports it.
SMOLLM2 = "smollm2", models.SMOLLM2, "export_decoder.py"
GPT2 = "gpt2", "openai-community/gpt2", "export_decoder.py"
T5 = "t5-small", models.T5, "export_seq2seq.py"
VIT = "vit-base", "google/vit-base-patch16-224", str(HERE / "export_vit.py")
WHISPER = "whisper-tiny", "openai/whisper-tiny", str(HERE / "export_whisper.py")

EXPORTS = {
    "SmolLM2": (SMOLLM2, "model.onnx"),
    "gpt2": (GPT2, "model.onnx"),
    "t5-small": (T5, "model.onnx"),
    "ViT-base": (VIT, "model.onnx"),
    "whisper-encoder": (WHISPER, "encoder.onnx"),
    "whisper-decoder": (WHISPER, "decoder.onnx"),
}


def find_model(name: str, export_python: str) -> Path:
    if name == "MiniLM":
        return models.minilm_file("onnx/model.onnx")
    if sizes := find_sizes(name):
        return cached(f"drawn/{name}/model.onnx", lambda file: write_model(sizes, file))
    export, file = EXPORTS[name]
    return models.exported(*export, export_python) / file


def cached(name: str, make: Callable[[Path], object]) -> Path:
    """A file that is made once. `make` may write others beside it."""
    file = Path(os.environ["WEFT_CACHE"], "benchmark", name)
    # Marked last, so that an interrupted file is never taken for a whole one.
    done = file.with_name(f".{file.name}.done")
    if not (done.exists() and file.exists()):
        file.parent.mkdir(parents=True, exist_ok=True)
        make(file)
        done.touch()
    return file
