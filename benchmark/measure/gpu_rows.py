"""The work that gpu.py measures, what it must cost at least, and the aims."""

from dataclasses import dataclass, replace

import numpy as np

from benchmark.models.mixture import Mixture
from benchmark.models.twins import (
    BERT_BASE,
    HEAD,
    LLAMA_1B,
    LLAMA_8B,
    QWEN3_30B_A3B,
    Model,
)
from support.tensors import Tensors


@dataclass(frozen=True)
class Work:
    """Steps of `length` positions. A decoder's follow each other, after `cached`."""

    model: Model
    batch: int = 1
    length: int = 1
    # Of the longest row. The others have evenly fewer, and are padded on the left.
    cached: int = 0
    steps: int = 16
    # Of Weft's cache. Work that agrees in this shares a library.
    capacity: int | None = None

    @property
    def end(self) -> int:
        return self.cached + self.steps * self.length

    @property
    def spans(self) -> list[slice]:
        starts = range(self.cached, self.end, self.length)
        return [slice(start, start + self.length) for start in starts]

    @property
    def row_lengths(self) -> list[int]:
        return [self.cached * (row + 1) // self.batch for row in range(self.batch)]

    def make_inputs(self) -> Tensors:
        """For the cached positions and all steps."""
        random, shape = np.random.default_rng(0), (self.batch, self.end)
        ids, labels = random.integers(self.model.sizes.vocabulary, size=(2, *shape))
        padding = self.cached - np.array(self.row_lengths)[:, None]
        mask = (np.arange(self.end) >= padding).astype(np.int64)
        common = {"input_ids": ids, "attention_mask": mask}
        return {
            "llama": common | {"position_ids": np.maximum(mask.cumsum(axis=1) - 1, 0)},
            "bert": common | {"token_type_ids": random.integers(2, size=shape)},
            "head": {"input_ids": ids, "labels": labels},
        }[self.model.kind]

    def _matrix_elements(self) -> tuple[int, int]:
        """Those of the layers that one token uses, and those of the head."""
        s, is_bert = self.model.sizes, self.model.kind == "bert"
        attention = 2 * (s.heads + s.kv_heads) * s.head_size
        mlp = (2 if is_bert else 3) * s.mlp_width
        if isinstance(s, Mixture):
            mlp = s.slots * mlp + s.experts
        head = 0 if is_bert else s.vocabulary * s.width
        return s.layer_count * s.width * (attention + mlp), head

    def bytes_read(self, int4: bool) -> float:
        """By the mean step: the matrices, and the cache without its padding."""
        s, (body, head) = self.model.sizes, self._matrix_elements()
        positions = sum(self.row_lengths) + self.batch * (self.steps + 1) / 2
        cache = 2 * s.layer_count * s.kv_heads * s.head_size * positions
        # int4 has a 16-bit scale for 32 weights, and its head is int8.
        return (body * 4.5 / 8 + head if int4 else 2 * (body + head)) + 2 * cache

    def cache_bytes(self) -> int:
        """At its capacity, in bf16."""
        s = self.model.sizes
        positions = self.batch * (self.capacity or 0)
        return 2 * 2 * s.layer_count * s.kv_heads * s.head_size * positions

    def flops(self) -> float:
        """Of a step with nothing cached. Causal attention needs half of its scores."""
        s, (body, head) = self.model.sizes, self._matrix_elements()
        attention = 2 * s.layer_count * s.heads * s.head_size * self.length
        if self.model.kind == "llama":
            return 2 * self.batch * (self.length * (body + attention / 2) + head)
        return 2 * self.batch * self.length * (body + attention + head)

    def with_layers(self, most: int) -> "Work":
        sizes = self.model.sizes
        sizes = replace(sizes, layer_count=min(sizes.layer_count, most))
        return replace(self, model=replace(self.model, sizes=sizes))

    def tiny(self) -> "Work":
        """Small enough for the simulator."""
        s = self.model.sizes
        kv_heads = max(4 * s.kv_heads // s.heads, 1)
        sizes = replace(
            s,
            vocabulary=512,
            width=64,
            heads=4,
            kv_heads=kv_heads,
            head_size=16,
            mlp_width=128,
        )
        if isinstance(sizes, Mixture):
            sizes = replace(sizes, experts=8, slots=4)
        return Work(
            replace(
                self.model, sizes=replace(sizes, layer_count=min(s.layer_count, 2))
            ),
            min(self.batch, 3),
            min(self.length, 24),
            self.cached.bit_length() * 3,
            min(self.steps, 3),
            self.capacity and 48,
        )


@dataclass(frozen=True)
class GpuRow:
    name: str
    work: Work
    # The aims: over the faster PyTorch way, of the card's limit, and of the f32 logits.
    speed_up: float
    share: float | None = None
    memory: float | None = None
    ours: str = "weft"


_SHORT = Work(LLAMA_8B, cached=128, capacity=8208)
_LONG = replace(_SHORT, cached=8192)
_PREFILL = replace(_SHORT, length=2048, cached=0, steps=1)
_BATCH = Work(LLAMA_8B, batch=32, cached=1024, capacity=1040)
ROWS = (
    GpuRow("1b-decode-128", replace(_SHORT, model=LLAMA_1B), 1.4, 0.7),
    GpuRow("8b-decode-128", _SHORT, 1.15, 0.85),
    GpuRow("8b-decode-128-int4", _SHORT, 2.5, 0.7, ours="weft-int4"),
    GpuRow("8b-decode-8192", _LONG, 1.15, 0.85),
    GpuRow("8b-decode-8192-int4", _LONG, 2.5, 0.7, ours="weft-int4"),
    GpuRow("8b-prefill-2048", _PREFILL, 1.1, 0.8),
    GpuRow("8b-decode-32-rows", _BATCH, 1.2, 0.75),
    GpuRow("experts-decode-128", replace(_SHORT, model=QWEN3_30B_A3B), 2, 0.55),
    GpuRow("bert-1x128", Work(BERT_BASE, length=128), 1.3),
    GpuRow("bert-64x256", Work(BERT_BASE, batch=64, length=256), 1.1),
    GpuRow("logprobs-8192", Work(HEAD, length=8192, steps=4), 1, memory=0.05),
)
