"""Builds and checks graphs that hold ONNX Runtime's contrib ops."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import onnx

from support.check_model import check_model
from support.graph import Graph, Operand
from support.onnx_output import write_onnx
from support.tensors import Array, Tensors

CONTRIB = "com.microsoft"


def contrib_op(g: Graph, op_type: str, *operands: Operand, **attributes: Any) -> str:
    return g.op(op_type, *operands, domain=CONTRIB, **attributes)


def normal(random: np.random.Generator, *shape: int) -> Array:
    return random.standard_normal(shape, np.float32)


def check_contrib(
    model: onnx.ModelProto,
    folder: Path,
    op_counts: Mapping[str, int],
    data_sets: Mapping[str, Tensors],
    via_onnx: bool = False,
) -> None:
    """No op stays opaque, and the values are as close as those of a single op."""
    check_model(model, folder, {"opaque": 0, **op_counts}, data_sets, tolerance=1e-5)
    if via_onnx:
        write_onnx(folder / "model.onnx").check_values(model, data_sets)
