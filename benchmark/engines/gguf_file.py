"""Writes SmolLM2's checkpoint as GGUF, for llama.cpp, in any of its simple types."""

import json
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from benchmark.models.sources import cached
from examples.real_models import models
from support.tensors import Array, Tensors


def _download(name: str) -> Path:
    return Path(models.require("huggingface_hub").hf_hub_download(models.SMOLLM2, name))


def _read_bf16(file: Path) -> Tensors:
    contents = file.read_bytes()
    start = 8 + int.from_bytes(contents[:8], "little")
    header = json.loads(contents[8:start])
    header.pop("__metadata__", None)
    weights: Tensors = {}
    for name, entry in header.items():
        begin, end = entry["data_offsets"]
        bits = np.frombuffer(contents, np.uint16, (end - begin) // 2, start + begin)
        wide = (bits.astype(np.uint32) << 16).view(np.float32)
        weights[name] = wide.reshape(entry["shape"])
    return weights


def _interleave(weight: Array, head_size: int) -> Array:
    """llama.cpp rotates neighbouring lanes, and the checkpoint a head's halves."""
    halves = weight.reshape(-1, 2, head_size // 2, weight.shape[1])
    return halves.swapaxes(1, 2).reshape(weight.shape)


def _add_sizes(writer: Any, config: dict[str, Any]) -> None:
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_head_count(config["num_attention_heads"])
    writer.add_head_count_kv(config["num_key_value_heads"])
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
    writer.add_rope_freq_base(config["rope_theta"])
    writer.add_vocab_size(config["vocab_size"])
    # Every engine is given the same ids.
    writer.add_tokenizer_model("none")


def _write(kind: str, file: Path) -> None:
    gguf = models.require("gguf")
    config = json.loads(_download("config.json").read_text())
    head_size = config["hidden_size"] // config["num_attention_heads"]
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config["num_hidden_layers"])
    writer = gguf.GGUFWriter(file, "llama")
    _add_sizes(writer, config)
    for name, weight in _read_bf16(_download("model.safetensors")).items():
        if "q_proj" in name or "k_proj" in name:
            weight = _interleave(weight, head_size)
        stored = "F32" if weight.ndim == 1 else kind
        # As llama-quantize does for a tied head of this width.
        if "embed_tokens" in name and kind == "Q4_0":
            stored = "Q8_0"
        dtype = gguf.GGMLQuantizationType[stored]
        name = names.get_name(name, try_suffixes=[".weight"])
        writer.add_tensor(name, gguf.quantize(weight, dtype), raw_dtype=dtype)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def smollm2_gguf(kind: str) -> Path:
    """`kind` is F32, BF16, Q8_0 or Q4_0."""
    return cached(f"gguf/SmolLM2-{kind}.gguf", partial(_write, kind))
