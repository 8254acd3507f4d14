"""Fetches the real models that the examples and the benchmark use."""

import importlib
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path
from types import ModuleType
from typing import Any

import numpy as np
import onnx

from support.tensors import Array, Tensors

SMOLLM2 = "HuggingFaceTB/SmolLM2-135M-Instruct"
MINILM = "Xenova/all-MiniLM-L6-v2"
T5 = "google-t5/t5-small"
HERE = Path(__file__).parent
TOM_SAWYER = HERE.parent.parent / "benchmark/models/tom_sawyer.txt"


def require(package: str) -> ModuleType:
    """Imports a package that the build does not install, or says how to get it."""
    try:
        return importlib.import_module(package)
    except ModuleNotFoundError:
        sys.exit(f"{package} is missing; run: utils/setup.sh {HERE}/requirements.txt")


def minilm_file(name: str) -> Path:
    return Path(require("huggingface_hub").hf_hub_download(MINILM, name))


def load_tokenizer(file: Path) -> Any:
    return require("tokenizers").Tokenizer.from_file(str(file))


def read_tokens(decoder: Path, text: Path = TOM_SAWYER) -> Array:
    # A line's end inside a paragraph is no part of the text.
    joined = re.sub(r"(?<!\n)\n(?!\n)", " ", text.read_text())
    tokenizer = load_tokenizer(decoder.with_name("tokenizer.json"))
    return np.array(tokenizer.encode(joined).ids, np.int64)


def smollm2_folder(export_python: str = sys.executable) -> Path:
    return exported("smollm2", SMOLLM2, "export_decoder.py", export_python)


def t5_folder(export_python: str = sys.executable) -> Path:
    return exported("t5-small", T5, "export_seq2seq.py", export_python)


def exported(name: str, checkpoint: str, script: str, export_python: str) -> Path:
    """Has model.onnx and tokenizer.json. The first call exports them."""
    folder = Path(os.environ["WEFT_CACHE"], "models", name)
    if folder.exists():
        return folder

    probe = [export_python, "-c", "import onnxscript, torch, transformers"]
    if not shutil.which(export_python) or subprocess.call(
        probe, stderr=subprocess.DEVNULL
    ):
        sys.exit(
            f"Exporting {checkpoint} needs PyTorch. Either run\n"
            f"  utils/setup.sh {HERE}/requirements-export.txt\n"
            "or give --export-python a Python that has those packages."
        )
    print(f"Exporting {checkpoint}; this takes a few minutes, once", file=sys.stderr)
    # Renamed last, so that an interrupted export is never taken for a whole one.
    partial = folder.with_suffix(".partial")
    shutil.rmtree(partial, ignore_errors=True)
    export = [export_python, str(HERE / script), checkpoint, str(partial)]
    if subprocess.call(export, stdout=sys.stderr):
        sys.exit("The export failed.")
    return partial.rename(folder)


def chat_turn(question: str) -> str:
    """A user's turn in SmolLM2's template, up to where the answer starts."""
    return f"<|im_start|>user\n{question}<|im_end|>\n<|im_start|>assistant\n"


def empty_cache(decoder: Path, rows: int = 1) -> Tensors:
    """The decoder's past keys and values, before any token."""
    cache: Tensors = {}
    for value in onnx.load(decoder, load_external_data=False).graph.input:
        if value.name.startswith("past_key_values"):
            _, heads, _, size = value.type.tensor_type.shape.dim
            shape = (rows, heads.dim_value, 0, size.dim_value)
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


def prefill_inputs(decoder: Path, ids: Array, mask: Array) -> Tensors:
    """A batch of prompts, whose positions start at each row's first real token."""
    return {
        "input_ids": ids,
        "attention_mask": mask,
        "position_ids": np.maximum(mask.cumsum(axis=1) - 1, 0),
        **empty_cache(decoder, len(ids)),
    }


def training_inputs(decoder: Path, tokens: Array) -> Tensors:
    """One row, in which each token but the last is labelled with the next."""
    ids = tokens[None, :-1]
    inputs = prefill_inputs(decoder, ids, np.ones_like(ids))
    return {**inputs, "labels": tokens[None, 1:]}


def with_fixed_cache(inputs: Tensors, capacity: int) -> Tensors:
    """The same step for a decoder that was compiled with --kv-cache=capacity."""
    past = inputs["attention_mask"].shape[1] - inputs["input_ids"].shape[1]
    fixed = {**inputs, "past_length": np.array(past, np.int64)}
    for name, values in inputs.items():
        if name == "attention_mask":
            fixed[name] = np.pad(values, [(0, 0), (0, capacity - values.shape[1])])
        elif name.startswith("past_key_values"):
            fixed[name] = np.pad(values, [(0, 0), (0, 0), (0, capacity - past), (0, 0)])
    return fixed
