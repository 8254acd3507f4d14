"""Models with random weights, whose sizes nothing was tuned for.

"decoder-7" and "encoder-7" have sizes drawn from the seed 7. "Llama-1B" has those of
Llama 3.2 1B.
"""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from benchmark.models.large_models import DenseGraph
from support import bert, layers
from support.decoder import Decoder

LLAMA_1B = "Llama-1B"
# The workloads' token ids are below this.
SMALLEST_VOCABULARY = 30000
MOST_POSITIONS = 512


@dataclass(frozen=True)
class Encoder:
    vocabulary: int
    heads: int
    head_size: int
    mlp_width: int
    layer_count: int

    @property
    def width(self) -> int:
        return self.heads * self.head_size

    def write(self, file: Path) -> None:
        g = DenseGraph(file)
        ids, padding = (
            g.input(name, ["batch", "length"], np.int64)
            for name in ("input_ids", "attention_mask")
        )
        is_token = g.cast(g.op("Unsqueeze", padding, [1, 2]), np.float32)
        mask = g.op("Mul", g.op("Sub", 1.0, is_token), np.finfo(np.float32).min)
        words = g.op("Gather", g.weight("words", [self.vocabulary, self.width]), ids)
        table = g.weight("positions", [MOST_POSITIONS, self.width])
        x = g.op("Add", words, g.op("Slice", table, [0], g.size(ids, 1), [0]))
        x = layers.layer_norm(g, "norm", x, self.width)
        sizes = self.width, self.head_size, self.mlp_width
        for layer in range(self.layer_count):
            with g.scope(f"layers.{layer}"):
                x = bert.encoder_layer(g, x, mask, *sizes)
        g.output(x, "last_hidden_state", ["batch", "length", self.width])
        file.write_bytes(g.model().SerializeToString())


def _draw_encoder(random: np.random.Generator) -> Encoder:
    head_size = int(random.choice([32, 48, 64]))
    heads = int(random.integers(320, 768)) // head_size
    return Encoder(
        vocabulary=int(random.integers(SMALLEST_VOCABULARY, 50000)),
        heads=heads,
        head_size=head_size,
        mlp_width=int(heads * head_size * random.uniform(3, 4.5)) // 32 * 32,
        layer_count=6,
    )


def _draw_decoder(random: np.random.Generator) -> Decoder:
    head_size = int(random.choice([48, 64, 80, 96, 128]))
    group = int(random.integers(1, 5))
    kv_heads = max(int(random.integers(512, 1152)) // (head_size * group), 1)
    width = head_size * group * kv_heads
    mlp_width = int(width * random.uniform(2.5, 4)) // 32 * 32
    return Decoder(
        vocabulary=int(random.integers(SMALLEST_VOCABULARY, 60000)),
        width=width,
        heads=group * kv_heads,
        kv_heads=kv_heads,
        head_size=head_size,
        mlp_width=mlp_width,
        # Several times what any cache holds.
        layer_count=int(1.2e8 / (width * (3 * width + 3 * mlp_width))),
    )


def find_sizes(name: str) -> Decoder | Encoder | None:
    """None for a model that is not one of these."""
    if name == LLAMA_1B:
        return Decoder(128256, 2048, 32, 8, 64, 8192, 16)
    kind, _, seed = name.partition("-")
    if kind not in ("decoder", "encoder"):
        return None
    random = np.random.default_rng(int(seed))
    return _draw_decoder(random) if kind == "decoder" else _draw_encoder(random)


def write_model(sizes: Decoder | Encoder, file: Path) -> None:
    if isinstance(sizes, Encoder):
        sizes.write(file)
    else:
        file.write_bytes(sizes.model(DenseGraph(file)).SerializeToString())
