"""A graph that runs each node as it is added, and so needs no shape rules."""

import random
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import numpy as np
import onnx
from numpy.typing import DTypeLike
from onnx import helper

from support.graph import Graph, Operand, Shape
from support.random_graphs.case import Case, Value
from support.reference import Reference
from support.tensors import Array

T = TypeVar("T")

# Each label's size in each run.
SIZES = {"b": (2, 1, 3, 2), "n": (5, 1, 0, 17), "m": (3, 4, 1, 0)}
RUNS = tuple(range(4))
MOST_ELEMENTS = 5000

# Their results jump where an operand crosses a threshold.
JUMPING = {"ArgMax", "ArgMin", "Ceil", "Equal", "Floor", "Greater", "LessOrEqual"}
JUMPING |= {"Round", "Sign", "TopK"}
PRODUCTS = {"Loop", "MatMul", "Mul"}
ROUNDING = {"Div", "Erf", "LogSoftmax", "Pow", "ReduceMean", "Sigmoid", "Softmax"}
ROUNDING |= {"Softplus", "Sqrt", "Tanh"}


class UnfitError(Exception):
    """ONNX Runtime does not run this node, or engines may differ on its result."""


def require(condition: object) -> None:
    if not condition:
        raise UnfitError


def _trace(
    op_type: str, operands: Sequence[Value], runs: Sequence[Array], shape: Sequence[Any]
) -> Value:
    dtype, exact = runs[0].dtype, all(value.exact for value in operands)
    coarse = dtype == np.float16 or any(value.coarse for value in operands)
    numbers = np.concatenate([array.ravel() for array in runs]).astype(np.float64)
    require(all(array.size <= MOST_ELEMENTS for array in runs))
    require((np.abs(numbers) <= 100).all())
    if op_type in JUMPING or dtype.kind != "f":
        require(exact or op_type == "Shape")
        exact, coarse = True, False
    else:
        # Even f16 holds all sixteenths up to 100.
        exact &= op_type not in ROUNDING and not (numbers * 16 % 1).any()
        exact &= not (coarse and op_type in PRODUCTS)
        # A large value's error would stand out once the value cancels.
        require(exact or not coarse or (np.abs(numbers) <= 8).all())
    inferred = shape if len(shape) == runs[0].ndim else [None] * runs[0].ndim
    sizes = (
        size if size in SIZES or all(a.shape[axis] == size for a in runs) else None
        for axis, size in enumerate(inferred)
    )
    return Value(tuple(runs), tuple(sizes), exact, coarse)


class TracedGraph(Graph):
    def __init__(self, seed: int) -> None:
        self.choices = random.Random(seed)
        super().__init__(opset=self.pick(18, 21, 23), seed=seed)
        self.values: dict[str, Value] = {}
        # The tensors that a later step may read.
        self.pool: list[str] = []

    def pick(self, *options: T) -> T:
        require(options)
        return self.choices.choice(options)

    def axis(self, x: str) -> int:
        require(self.values[x].rank)
        return self.choices.randrange(self.values[x].rank)

    def pick_size(self, *options: int | str) -> int | str:
        return self.choices.choice(options)

    def draw(self, shape: Sequence[int], dtype: DTypeLike) -> Array:
        kind = np.dtype(dtype).kind
        low, high = {"b": (0, 2), "u": (0, 9)}.get(kind, (-6, 7))
        numbers = self._random.integers(low, high, shape)
        return np.array(numbers / 4 if kind == "f" else numbers, dtype)

    def new_input(self, shape: Shape, dtype: DTypeLike) -> str:
        name = self._fresh_name("x")
        shapes = (
            [SIZES[s][i] if isinstance(s, str) else s for s in shape] for i in RUNS
        )
        runs = tuple(self.draw(each, dtype) for each in shapes)
        self.values[name] = Value(runs, tuple(shape))
        return name

    def constant(self, values: Array, name: str = "c") -> str:
        name = super().constant(values, name)
        exact = values.dtype.kind != "f" or not (values * 16 % 1).any()
        self.values[name] = Value((values,) * len(RUNS), values.shape, exact)
        return name

    def op_with_results(
        self, count: int, op_type: str, *operands: Operand, **attributes: Any
    ) -> list[str]:
        results = super().op_with_results(count, op_type, *operands, **attributes)
        node = self._proto.node[-1]
        node.ClearField("name")
        read = [self.values[name] for name in node.input if name]
        try:
            session = Reference(self._alone(node))
            given = set(node.input) - {"", *self._constants()}
            runs = [
                session.run({name: self.values[name].runs[i] for name in given})
                for i in RUNS
            ]
        # ONNX Runtime's exceptions have no common base but this.
        except Exception as error:
            raise UnfitError from error
        for name, shape in session.output_shapes().items():
            arrays = [run[name] for run in runs]
            require(len({array.ndim for array in arrays}) == 1)
            self.values[name] = _trace(op_type, read, arrays, shape)
        return results

    def case(self, outputs: Sequence[str]) -> Case:
        nodes, constants = tuple(self._proto.node), self._constants()
        return Case(self.opset, nodes, constants, self.values, tuple(outputs), RUNS)

    def _constants(self) -> dict[str, onnx.TensorProto]:
        return {tensor.name: tensor for tensor in self._proto.initializer}

    def _alone(self, node: onnx.NodeProto) -> onnx.ModelProto:
        constants, names = self._constants(), sorted(set(node.input) - {""})
        graph = helper.make_graph(
            [node],
            "node",
            [
                self.values[name].declare(name)
                for name in names
                if name not in constants
            ],
            [onnx.ValueInfoProto(name=name) for name in node.output],
            [constants[name] for name in names if name in constants],
        )
        opsets = [helper.make_opsetid("", self.opset)]
        return helper.make_model_gen_version(graph, opset_imports=opsets)


Step = Callable[[TracedGraph, str], str]
