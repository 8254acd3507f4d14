"""Models that are too wide or too deep to keep in the repository."""

import math
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import onnx
from numpy.typing import DTypeLike
from onnx.external_data_helper import set_external_data

from support.decoder import Decoder
from support.graph import Graph, onnx_type
from support.tensors import Array

DATA_FILE = "model.onnx.data"
RANDOM_ELEMENTS = 4096


class ExternalGraph(Graph):
    """Writes its weights to a file beside the model's, one at a time."""

    def __init__(self, file: Path, dtype: DTypeLike) -> None:
        super().__init__(dtype=dtype)
        self._file = file
        self._data = file.with_name(DATA_FILE)
        self._data.write_bytes(b"")

    def _store(self, name: str, shape: Sequence[int], values: Array) -> str:
        """What the values do not fill is a hole in the file."""
        offset = self._data.stat().st_size
        length = math.prod(shape) * self.dtype.itemsize
        with self._data.open("ab") as file:
            file.write(values.data)
            file.truncate(offset + length)

        tensor = self._proto.initializer.add(
            name=self._fresh_name(name),
            data_type=onnx_type(self.dtype),
            dims=shape,
            raw_data=b"",
        )
        set_external_data(tensor, DATA_FILE, offset, length)
        tensor.ClearField("raw_data")
        return str(tensor.name)

    def _check(self, model: onnx.ModelProto) -> None:
        # ONNX's checker finds external data only from a model's file.
        self._file.write_bytes(model.SerializeToString())
        onnx.checker.check_model(self._file)


class DenseGraph(ExternalGraph):
    """Weights are full f32 values, so that no engine can store them in 16 bits."""

    def __init__(self, file: Path) -> None:
        super().__init__(file, np.float32)

    def normal(self, shape: Sequence[int], spread: float) -> Array:
        return self._random.standard_normal(shape, np.float32) * np.float32(spread)

    def store(self, name: str, values: Array) -> str:
        return self._store(name, values.shape, values.ravel().view(np.uint8))

    def weight(
        self, name: str, shape: Sequence[int], spread: float = 1, mean: float = 0
    ) -> str:
        return self.store(name, self.normal(shape, spread) + np.float32(mean))


class SparseGraph(ExternalGraph):
    """Weights start with random values, so that they differ, and the rest is a hole."""

    def weight(
        self, name: str, shape: Sequence[int], spread: float = 1, mean: float = 0
    ) -> str:
        count = min(math.prod(shape), RANDOM_ELEMENTS)
        values = self._random.normal(mean, spread, count).astype(self.dtype)
        return self._store(name, shape, values.view(np.uint8))


def write_llama(file: Path, layers: int, dtype: DTypeLike) -> None:
    """With 32 layers, this has the shape of Llama 2 7B."""
    decoder = Decoder(
        vocabulary=32000,
        width=4096,
        heads=32,
        kv_heads=32,
        head_size=128,
        mlp_width=11008,
        layer_count=layers,
        tied_head=False,
    )
    file.write_bytes(decoder.model(SparseGraph(file, dtype)).SerializeToString())


def deep_decoder(layers: int) -> onnx.ModelProto:
    return Decoder(width=32, head_size=8, mlp_width=48, layer_count=layers).model()


def elementwise_chain(nodes: int) -> onnx.ModelProto:
    """No two neighbours cancel or merge."""
    g = Graph()
    x = y = g.input("x", ["rows", 8])
    steps = [("Sin",), ("Add", x), ("Tanh",), ("Mul", x)]
    for index in range(nodes):
        op_type, *others = steps[index % len(steps)]
        y = g.op(op_type, y, *others)
    g.output(y, "y", ["rows", 8])
    return g.model()
