"""A graph together with the values that all its tensors take."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx
from onnx import helper

from support.graph import onnx_type
from support.tensors import Array, Tensors


@dataclass(frozen=True)
class Value:
    """A tensor in each run. In `shape`, a dynamic size is a label or None."""

    runs: tuple[Array, ...]
    shape: tuple[int | str | None, ...]
    # No engine rounds it, so that it may be compared, sorted or made an integer.
    exact: bool = True
    # It was computed in f16, or from something that was.
    coarse: bool = False

    @property
    def dtype(self) -> np.dtype[Any]:
        return self.runs[0].dtype

    @property
    def rank(self) -> int:
        return len(self.shape)

    def sizes(self, axis: int) -> list[int]:
        return [array.shape[axis] for array in self.runs]

    def declare(self, name: str, with_sizes: bool = True) -> onnx.ValueInfoProto:
        shape = self.shape if with_sizes else [None] * self.rank
        return helper.make_tensor_value_info(name, onnx_type(self.dtype), shape)


@dataclass(frozen=True)
class Case:
    """What is read, but is neither a constant nor given by a node, is an input."""

    opset: int
    nodes: tuple[onnx.NodeProto, ...]
    constants: Mapping[str, onnx.TensorProto]
    values: Mapping[str, Value]
    outputs: tuple[str, ...]
    runs: tuple[int, ...]

    def live_nodes(self) -> list[onnx.NodeProto]:
        needed, live = set(self.outputs), []
        for node in reversed(self.nodes):
            if needed & set(node.output):
                needed |= set(node.input)
                live.append(node)
        return live[::-1]

    def _leaves(self) -> list[str]:
        nodes = self.live_nodes()
        computed = {"", *(name for node in nodes for name in node.output)}
        read = dict.fromkeys(name for node in nodes for name in node.input)
        return [name for name in read if name not in computed]

    def inputs(self, run: int) -> Tensors:
        names = (name for name in self._leaves() if name not in self.constants)
        return {name: self.values[name].runs[run] for name in names}

    def model(self) -> onnx.ModelProto:
        graph = helper.make_graph(
            self.live_nodes(),
            "main",
            [self.values[name].declare(name) for name in self.inputs(0)],
            [self.values[name].declare(name, False) for name in self.outputs],
            [self.constants[n] for n in self._leaves() if n in self.constants],
        )
        opsets = [helper.make_opsetid("", self.opset)]
        return helper.make_model_gen_version(graph, opset_imports=opsets)
