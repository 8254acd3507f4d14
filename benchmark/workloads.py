"""What the benchmark runs: a model and seeded inputs for it."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np

from examples.real_models import models
from support.decoder import cache_from_outputs
from support.reference import Reference
from support.tensors import Array, Tensors


@dataclass(frozen=True)
class Workload:
    model: str
    description: str
    make_inputs: Callable[[Path], Tensors]
    # Many short rounds follow a drifting machine better than a few long ones.
    rounds: int
    # Timed runs of each engine in a round.
    repeat: int

    @property
    def title(self) -> str:
        return f"{self.model}, {self.description}"


def find_model(name: str, export_python: str) -> Path:
    if name == "SmolLM2":
        return models.smollm2_folder(export_python) / "model.onnx"
    return models.minilm_file("onnx/model.onnx")


def random_tokens(*shape: int) -> Array:
    """Ids of ordinary words in both models' vocabularies."""
    return np.random.default_rng(shape).integers(1000, 30000, shape)


def prefill(length: int, decoder: Path) -> Tensors:
    tokens = random_tokens(length).tolist()
    return models.decoder_inputs(tokens, models.empty_cache(decoder))


def decode(cached: int, decoder: Path) -> Tensors:
    cache = cache_from_outputs(Reference(decoder).run(prefill(cached, decoder)))
    return models.decoder_inputs(random_tokens(1).tolist(), cache)


def encode(batch: int, length: int, _encoder: Path) -> Tensors:
    ids = random_tokens(batch, length)
    return {
        "input_ids": ids,
        "attention_mask": np.ones_like(ids),
        "token_type_ids": np.zeros_like(ids),
    }


WORKLOADS = {
    "decode": Workload("SmolLM2", "decode, 128 cached", partial(decode, 128), 9, 12),
    "prefill-512": Workload("SmolLM2", "prefill 512", partial(prefill, 512), 7, 1),
    "prefill-2048": Workload("SmolLM2", "prefill 2048", partial(prefill, 2048), 3, 1),
    "minilm": Workload("MiniLM", "8 x 128", partial(encode, 8, 128), 31, 1),
}
