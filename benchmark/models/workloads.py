"""What the benchmark runs: a model, seeded inputs for it, and the work that it is."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from benchmark.models.drawn_models import Encoder, find_sizes
from examples.real_models import models
from support.decoder import cache_from_outputs
from support.reference import Reference
from support.tensors import Array, Tensors


@dataclass(frozen=True)
class Architecture:
    layers: int
    width: int
    heads: int
    # Weights that every position is multiplied by: in each layer, and outside them.
    layer_weights: int
    other_weights: int
    # Its name in ONNX Runtime's transformer optimiser.
    ort_kind: str
    # The width of a decoder's keys; 0 for an encoder.
    key_width: int = 0

    @property
    def weights(self) -> int:
        return self.layers * self.layer_weights + self.other_weights


ARCHITECTURES = {
    "SmolLM2": Architecture(
        30, 576, 9, 576 * (2 * 576 + 2 * 192 + 3 * 1536), 576 * 49152, "qwen3", 192
    ),
    "MiniLM": Architecture(6, 384, 12, 12 * 384**2, 0, "bert"),
    "ViT-base": Architecture(12, 768, 12, 12 * 768**2, 768 * 3 * 16**2, "vit"),
    # The first convolution sees twice as many positions as the rest.
    "whisper-encoder": Architecture(
        4, 384, 6, 12 * 384**2, 3 * 384 * (2 * 80 + 384), "bart"
    ),
}


def find_architecture(model: str) -> Architecture:
    if not (sizes := find_sizes(model)):
        return ARCHITECTURES[model]
    width = sizes.width
    common = sizes.layer_count, width, sizes.heads
    if isinstance(sizes, Encoder):
        in_layer = width * (4 * width + 2 * sizes.mlp_width)
        return Architecture(*common, in_layer, 0, "bert")
    keys = sizes.kv_heads * sizes.head_size
    in_layer = width * (2 * width + 2 * keys + 3 * sizes.mlp_width)
    return Architecture(*common, in_layer, width * sizes.vocabulary, "qwen3", keys)


def random_tokens(*shape: int) -> Array:
    """Ids of ordinary words in both models' vocabularies."""
    return np.random.default_rng(shape).integers(1000, 30000, shape)


def _blotches(*shape: int) -> Array:
    """Values in [-1, 1] that vary slowly along the last two axes, with some grain."""
    random = np.random.default_rng(shape)
    coarse = random.uniform(-0.9, 0.9, (*shape[:-2], shape[-2] // 8, shape[-1] // 8))
    smooth = coarse.repeat(8, axis=-1).repeat(8, axis=-2)
    return np.asarray(smooth + random.uniform(-0.1, 0.1, shape), np.float32)


def picture() -> Tensors:
    return {"pixel_values": _blotches(1, 3, 224, 224)}


def spectrogram() -> Tensors:
    return {"input_features": _blotches(1, 80, 3000)}


@dataclass(frozen=True)
class Workload:
    model: str
    description: str
    batch: int
    # The new positions in each row, and those before them in a decoder's cache.
    length: int
    cached: int = 0
    # Timed runs of each engine in a round.
    repeat: int = 1
    # Many short rounds follow a drifting machine better than a few long ones.
    rounds: int = 5

    @property
    def title(self) -> str:
        width = f" (width {self.architecture.width})" if find_sizes(self.model) else ""
        return f"{self.model}{width}, {self.description}"

    @property
    def architecture(self) -> Architecture:
        return find_architecture(self.model)

    @property
    def total(self) -> int:
        return self.cached + self.length

    def tokens(self) -> Array:
        return random_tokens(self.batch, self.total)

    def flops(self) -> float:
        """Of matrix products alone. A causal mask hides half of the scores."""
        shape = self.architecture
        keys = self.cached + (self.length + 1) / 2 if shape.key_width else self.length
        attention = 2 * shape.layers * shape.width * keys
        return 2 * self.batch * self.length * (shape.weights + attention)

    def cache_bytes(self, positions: int) -> int:
        shape = self.architecture
        return 4 * 2 * shape.layers * shape.key_width * self.batch * positions

    def bytes_read(self, bits: float) -> float:
        """Every weight and every cached value, once. A head has at least 8 bits."""
        shape = self.architecture
        in_layers = bits * shape.layers * shape.layer_weights
        weights = (in_layers + max(bits, 8) * shape.other_weights) / 8
        return weights + self.cache_bytes(self.cached)

    def make_inputs(self, source: Path) -> Tensors:
        if self.model == "ViT-base":
            return picture()
        if self.model == "whisper-encoder":
            return spectrogram()
        ids = self.tokens()
        mask = np.ones_like(ids)
        if self.model == "MiniLM":
            kinds = np.zeros_like(ids)
            return {"input_ids": ids, "attention_mask": mask, "token_type_ids": kinds}
        if not self.architecture.key_width:
            return {"input_ids": ids, "attention_mask": mask}
        inputs = models.prefill_inputs(source, ids, mask)
        if past := self.cached:
            prompt = models.prefill_inputs(source, ids[:, :past], mask[:, :past])
            inputs |= cache_from_outputs(Reference(source, threads=0).run(prompt))
            for name in ("input_ids", "position_ids"):
                inputs[name] = inputs[name][:, past:].copy()
        return inputs


def decode(cached: int, batch: int = 1, model: str = "SmolLM2") -> Workload:
    rows = f", batch {batch}" if batch > 1 else ""
    return Workload(model, f"decode, {cached} cached{rows}", batch, 1, cached, 6)


def prefill(length: int, rounds: int = 5, model: str = "SmolLM2") -> Workload:
    return Workload(model, f"prefill {length}", 1, length, rounds=rounds)


def encode(batch: int, length: int, repeat: int, model: str = "MiniLM") -> Workload:
    return Workload(model, f"{batch} x {length}", batch, length, repeat=repeat)


WORKLOADS = {
    "decode": decode(128),
    "decode-1024": decode(1024),
    "decode-batch-2": decode(128, batch=2),
    "decode-batch-5": decode(77, batch=5),
    "decode-batch-8": decode(128, batch=8),
    "prefill-37": prefill(37),
    "prefill-333": prefill(333, rounds=3),
    "prefill-512": prefill(512),
    "prefill-2048": prefill(2048, rounds=3),
    "minilm-16": encode(1, 16, repeat=41),
    "minilm-odd": encode(3, 77, repeat=5),
    "minilm": encode(8, 128, repeat=3),
    "vit": Workload("ViT-base", "one picture", 1, 197),
    "whisper": Workload("whisper-encoder", "30 seconds", 1, 1500),
}
