"""Fetches the real models that the examples and the benchmark use."""

import importlib
import os
import shutil
import subprocess
import sys
from pathlib import Path
from types import ModuleType

import numpy as np
import onnx

from support.tensors import Tensors

SMOLLM2 = "HuggingFaceTB/SmolLM2-135M-Instruct"
MINILM = "Xenova/all-MiniLM-L6-v2"
HERE = Path(__file__).parent


def require(package: str) -> ModuleType:
    """Imports a package that the build does not install, or says how to get it."""
    try:
        return importlib.import_module(package)
    except ModuleNotFoundError:
        sys.exit(f"{package} is missing; run: utils/setup.sh {HERE}/requirements.txt")


def minilm_file(name: str) -> Path:
    return Path(require("huggingface_hub").hf_hub_download(MINILM, name))


def smollm2_folder(export_python: str = sys.executable) -> Path:
    """Has model.onnx and tokenizer.json. The first call exports them."""
    folder = Path(os.environ["WEFT_CACHE"], "models", "smollm2")
    if folder.exists():
        return folder

    probe = [export_python, "-c", "import onnxscript, torch, transformers"]
    if not shutil.which(export_python) or subprocess.call(
        probe, stderr=subprocess.DEVNULL
    ):
        sys.exit(
            "Exporting SmolLM2 needs PyTorch. Either run\n"
            f"  utils/setup.sh {HERE}/requirements-export.txt\n"
            "or give --export-python a Python that has those packages."
        )
    print(f"Exporting {SMOLLM2}; this takes a few minutes, once", file=sys.stderr)
    # Renamed last, so that an interrupted export is never taken for a whole one.
    partial = folder.with_suffix(".partial")
    shutil.rmtree(partial, ignore_errors=True)
    export = [export_python, str(HERE / "export_decoder.py"), SMOLLM2, str(partial)]
    if subprocess.call(export, stdout=sys.stderr):
        sys.exit("The export failed.")
    return partial.rename(folder)


def empty_cache(decoder: Path) -> Tensors:
    """The decoder's past keys and values for one row, before any token."""
    cache: Tensors = {}
    for value in onnx.load(decoder, load_external_data=False).graph.input:
        if value.name.startswith("past_key_values"):
            _, heads, _, size = value.type.tensor_type.shape.dim
            shape = (1, heads.dim_value, 0, size.dim_value)
            cache[value.name] = np.zeros(shape, np.float32)
    return cache


def decoder_inputs(tokens: list[int], cache: Tensors) -> Tensors:
    past = next(iter(cache.values())).shape[2]
    total = past + len(tokens)
    return {
        "input_ids": np.array([tokens], np.int64),
        "attention_mask": np.ones((1, total), np.int64),
        "position_ids": np.arange(past, total, dtype=np.int64)[None],
        **cache,
    }
