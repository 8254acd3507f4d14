"""Builds ONNX graphs with random weights, one call for each node."""

from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
import onnx
from numpy.typing import DTypeLike
from onnx import helper

from support.tensors import Array

# A string names a value. Anything else becomes a constant: Python's floats take
# the graph's float type, and its integers are int64.
Operand = str | float | Sequence[int] | np.generic | Array
Shape = Sequence[int | str]


def onnx_type(dtype: DTypeLike) -> int:
    return helper.np_dtype_to_tensor_dtype(np.dtype(dtype))


def truncate_to_bf16(values: Array) -> Array:
    bits = values.astype(np.float32).view(np.uint32)
    return (bits & np.uint32(0xFFFF0000)).view(np.float32)


class Graph:
    def __init__(
        self,
        opset: int = 18,
        dtype: DTypeLike = np.float32,
        bf16_weights: bool = False,
        seed: int = 0,
    ) -> None:
        self.opset = opset
        self.dtype: np.dtype[Any] = np.dtype(dtype)
        self._bf16_weights = bf16_weights
        self._random = np.random.default_rng(seed)
        self._proto = onnx.GraphProto(name="main")
        self._scope: list[str] = []
        self._name_uses: Counter[str] = Counter()
        self._output_names: dict[str, str] = {}

    @contextmanager
    def scope(self, name: str) -> Iterator[None]:
        """Prefixes the names of nodes and weights, as a PyTorch module does."""
        self._scope.append(name)
        try:
            yield
        finally:
            self._scope.pop()

    def input(self, name: str, shape: Shape, dtype: DTypeLike | None = None) -> str:
        self._proto.input.append(self._value_info(name, shape, dtype))
        return name

    def output(
        self, value: str, name: str, shape: Shape, dtype: DTypeLike | None = None
    ) -> None:
        self._output_names[value] = name
        self._proto.output.append(self._value_info(name, shape, dtype))

    def constant(self, values: Array, name: str = "constant") -> str:
        name = self._fresh_name(name)
        self._proto.initializer.append(onnx.numpy_helper.from_array(values, name))
        return name

    def weight(
        self, name: str, shape: Sequence[int], spread: float = 1, mean: float = 0
    ) -> str:
        values = self._random.normal(mean, spread, shape)
        if self._bf16_weights:
            values = truncate_to_bf16(values)
        return self.constant(values.astype(self.dtype), name)

    def op(self, op_type: str, *operands: Operand, **attributes: Any) -> str:
        return self.op_with_results(1, op_type, *operands, **attributes)[0]

    def op_with_results(
        self, count: int, op_type: str, *operands: Operand, **attributes: Any
    ) -> list[str]:
        inputs = [self._value(operand) for operand in operands]
        name = self._fresh_name(op_type)
        results = [f"{name}:{index}" for index in range(count)]
        node = helper.make_node(op_type, inputs, results, name, **attributes)
        self._proto.node.append(node)
        return results

    def cast(self, value: str, dtype: DTypeLike) -> str:
        return self.op("Cast", value, to=onnx_type(dtype))

    def size(self, value: str, axis: int) -> str:
        """The size of one axis, as a vector of one element."""
        return self.op("Gather", self.op("Shape", value), [axis])

    def shape(self, *sizes: str | int) -> str:
        parts = (size if isinstance(size, str) else [size] for size in sizes)
        return self.op("Concat", *parts, axis=0)

    def model(self) -> onnx.ModelProto:
        opsets = [helper.make_opsetid("", self.opset)]
        model = helper.make_model_gen_version(self._proto, opset_imports=opsets)
        for domain in sorted({node.domain for node in model.graph.node} - {""}):
            model.opset_import.append(helper.make_opsetid(domain, 1))
        for node in model.graph.node:
            for names in (node.input, node.output):
                names[:] = [self._output_names.get(name, name) for name in names]
        self._check(model)
        return model

    def _check(self, model: onnx.ModelProto) -> None:
        onnx.checker.check_model(model, full_check=True)

    def _fresh_name(self, name: str) -> str:
        name = ".".join([*self._scope, name])
        earlier = self._name_uses[name]
        self._name_uses[name] += 1
        return f"{name}_{earlier}" if earlier else name

    def _value(self, operand: Operand) -> str:
        if isinstance(operand, str):
            return operand
        dtype = self.dtype if type(operand) is float else None
        return self.constant(np.array(operand, dtype))

    def _value_info(
        self, name: str, shape: Shape, dtype: DTypeLike | None
    ) -> onnx.ValueInfoProto:
        element = onnx_type(self.dtype if dtype is None else dtype)
        return helper.make_tensor_value_info(name, element, shape)
