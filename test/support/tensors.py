"""Named tensors, and the two folder layouts that weft-run reads and writes."""

from pathlib import Path
from typing import Any, Literal

import numpy as np
import onnx
from numpy.typing import NDArray

Array = NDArray[Any]
Tensors = dict[str, Array]
Layout = Literal["pb", "npy"]


def write_inputs(folder: Path, tensors: Tensors, layout: Layout) -> None:
    folder.mkdir(parents=True)
    for index, (name, array) in enumerate(tensors.items()):
        if layout == "npy":
            np.save(folder / f"{name}.npy", np.asarray(array, order="C"))
        else:
            tensor = onnx.numpy_helper.from_array(array, name)
            onnx.save_tensor(tensor, folder / f"input_{index}.pb")


def read_npy(folder: Path) -> Tensors:
    return {file.stem: np.load(file) for file in sorted(folder.glob("*.npy"))}


def read_outputs(folder: Path, layout: Layout) -> Tensors:
    if layout == "npy":
        return read_npy(folder)
    count = len(list(folder.glob("output_*.pb")))
    tensors = (onnx.load_tensor(folder / f"output_{i}.pb") for i in range(count))
    return {tensor.name: onnx.numpy_helper.to_array(tensor) for tensor in tensors}
