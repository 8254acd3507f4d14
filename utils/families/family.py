"""What describes a model family and one way of exporting it."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any, Literal

LAYERS = 2
WIDTH = 64
HEADS = 4
MLP_WIDTH = 96
VOCABULARY = 331
POSITIONS = 48
WINDOW = 4
IMAGE_SIZE = 16
MEL_BINS = 8
MEL_FRAMES = 24

Kind = Literal[
    "decoder", "encoder", "encoder-decoder", "speech", "vision", "audio", "block"
]


@dataclass(frozen=True)
class Variant:
    """One way of exporting a model."""

    exporter: Literal["torchscript", "dynamo"]
    attention: Literal["eager", "sdpa"]
    opset: int
    cache: bool = False


@dataclass(frozen=True)
class Family:
    """An architecture, and the operations that it holds however it is exported.

    `config` overrides the common tiny sizes. A count that is a pair is a range.
    """

    name: str
    note: str
    model_class: str
    variants: tuple[Variant, ...]
    config: dict[str, Any] = field(default_factory=dict)
    kind: Kind = "decoder"
    outputs: tuple[str, ...] = ("logits",)
    norms: int | tuple[int, int] = 2 * LAYERS + 1
    rotary: bool = False
    takes_positions: bool = True
    kv_heads: int = HEADS

    def folder_name(self, variant: Variant) -> str:
        name = f"{self.name}-{variant.exporter}-{variant.attention}"
        return f"{name}{'-cache' if variant.cache else ''}-opset{variant.opset}"

    def facts(self, variant: Variant) -> dict[str, Any]:
        two_stacks = self.kind in ("encoder-decoder", "speech")
        has_head = "logits" in self.outputs
        return {
            "note": self.note,
            "exporter": variant.exporter,
            "opset": variant.opset,
            "kind": self.kind,
            "layers": 2 * LAYERS if two_stacks else LAYERS,
            "heads": HEADS,
            "kv_heads": self.kv_heads,
            "tolerance": 1e-4,
            "rope": 2 * LAYERS if self.rotary else 0,
            "attention": 3 * LAYERS if two_stacks else LAYERS,
            "norms": self.norms,
            "lm_head": int(has_head),
            "kv_caches": 2 * LAYERS if variant.cache else 0,
            "left_padded": self.kind == "decoder",
        }
