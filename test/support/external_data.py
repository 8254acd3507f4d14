"""A small model whose two weights can be put in files in any layout."""

from pathlib import Path

import numpy as np
import onnx

from support.compare import assert_same
from support.graph import Graph
from support.tools import run_model

_random = np.random.default_rng(0)
WEIGHT = _random.standard_normal((48, 40), np.float32)
BIAS = _random.standard_normal(40, np.float32)
X = _random.standard_normal((3, 48), np.float32)
EXPECTED = {"y": X @ WEIGHT + BIAS}
LOCATION = "tensors.bin"


def affine_model() -> onnx.ModelProto:
    g = Graph()
    product = g.op("MatMul", g.input("x", ["rows", 48]), g.constant(WEIGHT, "weight"))
    g.output(g.op("Add", product, g.constant(BIAS, "bias")), "y", ["rows", 40])
    return g.model()


def point_at(weight: onnx.TensorProto, **entries: object) -> bytes:
    """Makes the weight external, with these entries unchecked, and gives its bytes."""
    data = bytes(weight.raw_data)
    weight.ClearField("raw_data")
    weight.data_location = onnx.TensorProto.EXTERNAL
    for key, value in entries.items():
        weight.external_data.add(key=key, value=str(value))
    return data


def write(file: Path, content: bytes | onnx.ModelProto) -> Path:
    file.parent.mkdir(parents=True, exist_ok=True)
    if isinstance(content, onnx.ModelProto):
        content = content.SerializeToString()
    file.write_bytes(content)
    return file


def model_and_data(location: str = LOCATION, gap: int = 0) -> tuple[bytes, bytes]:
    """The bytes of both files, with `gap` unused bytes before each weight."""
    model, data = affine_model(), b""
    for weight in model.graph.initializer:
        data += b"\xff" * gap
        length = len(weight.raw_data)
        data += point_at(weight, location=location, offset=len(data), length=length)
    return model.SerializeToString(), data


def write_with_data(file: Path, location: str = LOCATION, gap: int = 0) -> Path:
    model, data = model_and_data(location, gap)
    write(file.parent / location, data)
    return write(file, model)


def check_values(model: Path, folder: Path) -> None:
    assert_same(run_model(model, {"x": X}, folder), EXPECTED)
