"""Writes the benchmark's decoders as GGUF, for llama.cpp, in f32 or bf16."""

import json
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import onnx

from benchmark.models.drawn_models import find_sizes
from benchmark.models.sources import cached
from examples.real_models import models
from support.decoder import Decoder
from support.tensors import Array

# Each has the name and the axes that it has in transformers.
Weights = Iterator[tuple[str, Array]]
MODULES = {
    "attention.norm": "input_layernorm",
    "attention.out": "self_attn.o_proj",
    "mlp.norm": "post_attention_layernorm",
    **{f"attention.{x}": f"self_attn.{x}_proj" for x in "qkv"},
    **{f"mlp.{x}": f"mlp.{x}_proj" for x in ("gate", "up", "down")},
}


def _download(name: str) -> Path:
    return Path(models.require("huggingface_hub").hf_hub_download(models.SMOLLM2, name))


def _read_bf16(file: Path) -> Weights:
    contents = file.read_bytes()
    start = 8 + int.from_bytes(contents[:8], "little")
    header = json.loads(contents[8:start])
    header.pop("__metadata__", None)
    for name, entry in header.items():
        begin, end = entry["data_offsets"]
        bits = np.frombuffer(contents, np.uint16, (end - begin) // 2, start + begin)
        wide = (bits.astype(np.uint32) << 16).view(np.float32)
        yield name, wide.reshape(entry["shape"])


def _read_drawn(source: Path) -> Weights:
    for tensor in onnx.load(source, load_external_data=False).graph.initializer:
        if tensor.name == "embedding":
            yield "model.embed_tokens.weight", _read(tensor, source)
        elif tensor.name.endswith(".weight"):
            name = tensor.name
            for ours, theirs in MODULES.items():
                name = name.replace(f".{ours}.", f".{theirs}.")
            yield f"model.{name}", _read(tensor, source).T


def _read(tensor: onnx.TensorProto, source: Path) -> Array:
    place = onnx.external_data_helper.ExternalDataInfo(tensor)
    file, shape = source.with_name(place.location), tuple(tensor.dims)
    return np.memmap(file, np.float32, "r", place.offset or 0, shape)


def _describe(sizes: Decoder) -> dict[str, Any]:
    return {
        "num_hidden_layers": sizes.layer_count,
        "max_position_embeddings": 8192,
        "hidden_size": sizes.width,
        "intermediate_size": sizes.mlp_width,
        "num_attention_heads": sizes.heads,
        "num_key_value_heads": sizes.kv_heads,
        "rms_norm_eps": 1e-5,
        "rope_theta": 10000.0,
        "vocab_size": sizes.vocabulary,
    }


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


def _write(model: str, source: Path, kind: str, file: Path) -> None:
    gguf = models.require("gguf")
    if isinstance(sizes := find_sizes(model), Decoder):
        config, weights = _describe(sizes), _read_drawn(source)
    else:
        config = json.loads(_download("config.json").read_text())
        weights = _read_bf16(_download("model.safetensors"))
    head_size = config["hidden_size"] // config["num_attention_heads"]
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config["num_hidden_layers"])
    writer = gguf.GGUFWriter(file, "llama")
    _add_sizes(writer, config)
    for name, weight in weights:
        if "q_proj" in name or "k_proj" in name:
            weight = _interleave(weight, head_size)
        dtype = gguf.GGMLQuantizationType["F32" if weight.ndim == 1 else kind]
        stored = gguf.quantize(np.ascontiguousarray(weight), dtype)
        name = names.get_name(name, try_suffixes=[".weight"])
        writer.add_tensor(name, stored, raw_dtype=dtype)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def float_gguf(model: str, source: Path, kind: str) -> Path:
    """`kind` is F32 or BF16."""
    return cached(f"gguf/{model}-{kind}.gguf", partial(_write, model, source, kind))
