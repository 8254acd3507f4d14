"""Builds graphs with random weights, in the node patterns of onnxruntime-genai."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import onnx

from benchmark.models.large_models import DenseGraph
from support.graph import Operand, Shape
from support.layers import INT64_MAX

CONTRIB = "com.microsoft"
EPSILON = 1e-6
TOKENS = ("batch_size", "sequence_length")
MOST_POSITIONS = 2048


class GenaiGraph(DenseGraph):
    def __init__(self, file: Path) -> None:
        super().__init__(file)
        self.opset = 22

    def contrib(
        self, count: int, op_type: str, *operands: Operand, **attributes: Any
    ) -> list[str]:
        return self.op_with_results(
            count, op_type, *operands, domain=CONTRIB, **attributes
        )

    def split(self, x: str, *sizes: int) -> list[str]:
        return self.op_with_results(len(sizes), "Split", x, sizes, axis=-1)

    def gain(self, width: int) -> str:
        return self.weight("norm.weight", [width], 0.1, mean=1)

    def norm(self, x: str, width: int) -> str:
        attributes = {"epsilon": EPSILON, "axis": -1, "stash_type": 1}
        return self.op(
            "SimplifiedLayerNormalization", x, self.gain(width), **attributes
        )

    def skip_norm(self, residual: str, x: str, width: int) -> tuple[str, str]:
        """The norm of the sum, and the sum."""
        operands = residual, x, self.gain(width)
        normed, _, _, total = self.contrib(
            4, "SkipSimplifiedLayerNormalization", *operands, epsilon=EPSILON
        )
        self._proto.node[-1].output[1:3] = ["", ""]
        return normed, total

    def last_norm(self, residual: str, x: str, width: int) -> str:
        """The norm of the sum, at the last position."""
        operands = residual, x, self.gain(width)
        (normed,) = self.contrib(
            1, "SkipSimplifiedLayerNormalization", *operands, epsilon=EPSILON
        )
        return self.op("Slice", normed, [-1], [INT64_MAX], [1])

    def rope_tables(self, size: int) -> list[str]:
        rates = 1e6 ** -(np.arange(0, size, 2) / size)
        angles = np.outer(np.arange(MOST_POSITIONS), rates)
        return [
            self.store(f"{f.__name__}_cache", f(angles).astype(np.float32))
            for f in (np.cos, np.sin)
        ]

    def mask_lengths(self) -> list[str]:
        """Adds the mask, and gives the two lengths that GroupQueryAttention takes."""
        mask = self.input(
            "attention_mask", ["batch_size", "total_sequence_length"], np.int64
        )
        last = self.op("Sub", self.op("ReduceSum", mask, [1], keepdims=0), [1])
        total = self.op("Gather", self.op("Shape", mask), 1, axis=0)
        return [self.cast(last, np.int32), self.cast(total, np.int32)]

    def attention(
        self,
        layer: int,
        qkv: Sequence[str],
        lengths: Sequence[str],
        heads: tuple[int, int],
        head_size: int,
        rope_tables: Sequence[str] = (),
    ) -> str:
        """Adds the layer's caches. `heads` are those of the queries and of the keys."""

        def shape(length: str) -> Shape:
            return "batch_size", heads[1], f"{length}_sequence_length", head_size

        names = f"{layer}.key", f"{layer}.value"
        pasts = [self.input(f"past_key_values.{x}", shape("past")) for x in names]
        y, *presents = self.contrib(
            3,
            "GroupQueryAttention",
            *qkv,
            *pasts,
            *lengths,
            *rope_tables,
            num_heads=heads[0],
            kv_num_heads=heads[1],
            scale=head_size**-0.5,
            local_window_size=-1,
            softcap=0.0,
            do_rotary=int(bool(rope_tables)),
            rotary_interleaved=0,
        )
        for name, present in zip(names, presents, strict=True):
            self.output(present, f"present.{name}", shape("total"))
        return y

    def save(self, result: str, name: str, shape: Shape) -> None:
        """The result becomes the first output, ahead of the state."""
        self.output(result, name, shape)
        self._proto.output.insert(0, self._proto.output.pop())
        self._file.write_bytes(self.model().SerializeToString())

    def _check(self, model: onnx.ModelProto) -> None:
        """ONNX's checker refuses SimplifiedLayerNormalization in the default domain."""
