"""Writes tensor operations as ONNX nodes, each time in a spelling drawn at random."""

import math
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from support.graph import Graph
from support.layers import INT64_MAX
from support.random_blocks.choices import Choices
from support.tensors import Array

# A dynamic size is the name of a vector of one element.
Size = int | str

COMMUTATIVE = {"Add", "Mul", "And", "Or", "Equal"}
PREDICATES = {"Less", "LessOrEqual", "Greater", "GreaterOrEqual", "Equal", "IsNaN"}


@dataclass(frozen=True)
class Value:
    name: str
    shape: tuple[Size, ...]
    dtype: np.dtype[Any]

    @property
    def rank(self) -> int:
        return len(self.shape)

    def static_size(self, axis: int = -1) -> int:
        size = self.shape[axis]
        assert isinstance(size, int)
        return size

    def shape_with(self, axis: int, *sizes: Size) -> tuple[Size, ...]:
        """The shape in which `sizes` stand for one axis."""
        axis %= self.rank
        return (*self.shape[:axis], *sizes, *self.shape[axis + 1 :])


def _broadcast(values: Sequence[Value]) -> tuple[Size, ...]:
    rank = max(value.rank for value in values)
    padded = [(1,) * (rank - value.rank) + value.shape for value in values]
    return tuple(
        next((size for size in sizes if size != 1), 1)
        for sizes in zip(*padded, strict=True)
    )


class Speller:
    """Tracks shapes, so that it can put reshapes and casts between any two nodes."""

    def __init__(self, graph: Graph, choices: Choices, noise: float) -> None:
        self.graph = graph
        self.choices = choices
        self.pick, self.chance = choices.pick, choices.chance
        self.breaks = choices.breaks
        # The fused ops that what has been written so far stands for.
        self.op_counts: Counter[str] = Counter()
        self.outputs: list[str] = []
        self._noise = noise

    @contextmanager
    def scope(self, name: str) -> Iterator[None]:
        with self.graph.scope(name), self.choices.scope(name):
            yield

    # Constants, sizes and outputs

    def constant(self, values: ArrayLike, dtype: DTypeLike | None = None) -> Value:
        array = np.asarray(values, dtype)
        return Value(self.graph.constant(array), array.shape, array.dtype)

    def normal(self, shape: Sequence[int], spread: float, mean: float = 0) -> Array:
        return self.choices.generator("weight").normal(mean, spread, shape)

    def size_product(self, *sizes: Size) -> Size:
        factor = math.prod(size for size in sizes if isinstance(size, int))
        names = [size for size in sizes if isinstance(size, str)]
        if not names:
            return factor
        result = names[0]
        for name in names[1:]:
            result = self.graph.op("Mul", result, name)
        return result if factor == 1 else self.graph.op("Mul", result, [factor])

    def size_sum(self, a: Size, b: Size) -> Size:
        if isinstance(a, int) and isinstance(b, int):
            return a + b
        return self.graph.op("Add", self.shape_vector([a]), self.shape_vector([b]))

    def shape_vector(self, sizes: Sequence[Size]) -> str:
        if all(isinstance(size, int) for size in sizes):
            return self.graph.constant(np.array(sizes, np.int64))
        return self.graph.shape(*sizes)

    def scalar(self, size: Size) -> Value:
        if isinstance(size, int):
            return self.constant(size, np.int64)
        return Value(self.graph.op("Squeeze", size, [0]), (), np.dtype(np.int64))

    def iota(self, count: Size, start: Size = 0) -> Value:
        first, end = self.scalar(start), self.scalar(self.size_sum(start, count))
        name = self.graph.op("Range", first.name, end.name, 1)
        return Value(name, (count,), first.dtype)

    def output(self, x: Value) -> None:
        copy = self.graph.op("Identity", x.name)
        name = f"block{self.choices.recipe.seed}_output{len(self.outputs)}"
        labels = [
            size if isinstance(size, int) else f"{name}_axis{axis}"
            for axis, size in enumerate(x.shape)
        ]
        self.graph.output(copy, name, labels, x.dtype)
        self.outputs.append(name)

    def intermediate(self, name: str, x: Value) -> Value:
        """Marks a value that fusion would remove, and that a fault may also output."""
        if self.breaks(f"extra use of {name}"):
            self.output(x)
        return x

    # Layout

    def node(
        self, op: str, x: Value, shape: Sequence[Size], *rest: Any, **attributes: Any
    ) -> Value:
        """Any op whose result has the type of its first operand."""
        names = (item.name if isinstance(item, Value) else item for item in rest)
        name = self.graph.op(op, x.name, *names, **attributes)
        return self._disturb(op, Value(name, tuple(shape), x.dtype))

    def reshape(self, x: Value, *shape: Size) -> Value:
        return self._disturb("Reshape", self._reshape(x, shape))

    def unsqueeze(self, x: Value, axis: int) -> Value:
        shape = list(x.shape)
        shape.insert(axis % (x.rank + 1), 1)
        if self.chance("unsqueeze by reshape", 0.3):
            return self.reshape(x, *shape)
        return self.node("Unsqueeze", x, shape, [axis])

    def transpose(self, x: Value, *order: int) -> Value:
        return self.node("Transpose", x, [x.shape[i] for i in order], perm=order)

    def swap_last_axes(self, x: Value) -> Value:
        return self.transpose(x, *range(x.rank - 2), x.rank - 1, x.rank - 2)

    def expand(self, x: Value, *shape: Size) -> Value:
        return self.node("Expand", x, shape, self.shape_vector(shape))

    def concat(self, parts: Sequence[Value], axis: int = -1) -> Value:
        size = parts[0].shape[axis]
        for part in parts[1:]:
            size = self.size_sum(size, part.shape[axis])
        shape = parts[0].shape_with(axis, size)
        return self.node("Concat", parts[0], shape, *parts[1:], axis=axis)

    def gather(self, x: Value, indices: Value | ArrayLike, axis: int = -1) -> Value:
        if not isinstance(indices, Value):
            indices = self.constant(indices, np.int64)
        shape = x.shape_with(axis, *indices.shape)
        return self.node("Gather", x, shape, indices, axis=axis)

    def slice(self, x: Value, lanes: range, axis: int = -1) -> Value:
        size, start, stop = x.static_size(axis), lanes.start, lanes.stop
        match self.pick("slice", "plain", "open ended", "from the end", "gather"):
            case "gather":
                return self.gather(x, list(lanes), axis)
            case "open ended" if stop >= size:
                stop = INT64_MAX
            case "from the end":
                start -= size
                stop = stop - size if stop < size else stop
        shape = x.shape_with(axis, len(lanes))
        return self.node("Slice", x, shape, [start], [stop], [axis], [lanes.step])

    def split(self, x: Value, sizes: Sequence[int], axis: int = -1) -> list[Value]:
        if self.chance("split by slices"):
            ends = np.cumsum(sizes).tolist()
            return [
                self.slice(x, range(end - size, end), axis)
                for size, end in zip(sizes, ends, strict=True)
            ]
        names = self.graph.op_with_results(
            len(sizes), "Split", x.name, sizes, axis=axis
        )
        return [
            Value(name, x.shape_with(axis, size), x.dtype)
            for name, size in zip(names, sizes, strict=True)
        ]

    def unstack(self, x: Value, axis: int) -> list[Value]:
        count = x.static_size(axis)
        if self.chance("unstack by gather"):
            return [self.gather(x, index, axis) for index in range(count)]
        parts = self.split(x, [1] * count, axis)
        return [self.node("Squeeze", p, x.shape_with(axis), [axis]) for p in parts]

    def stack(self, parts: Sequence[Value], axis: int) -> Value:
        return self.concat([self.unsqueeze(part, axis) for part in parts], axis)

    # Arithmetic

    def cast(self, x: Value, dtype: DTypeLike) -> Value:
        if x.dtype == dtype:
            return x
        return Value(self.graph.cast(x.name, dtype), x.shape, np.dtype(dtype))

    def widen(self, x: Value) -> Value:
        return self.cast(x, np.float32 if x.dtype == np.float16 else np.float64)

    def apply(self, op: str, *operands: Value | float, **attributes: Any) -> Value:
        """An elementwise op. Numbers take the type of the last tensor operand."""
        dtype = [x for x in operands if isinstance(x, Value)][-1].dtype
        values = [
            x if isinstance(x, Value) else self.constant(x, dtype) for x in operands
        ]
        if op in COMMUTATIVE and self.chance(f"commute {op}"):
            values.reverse()
        shape = _broadcast(values)
        dtype = np.dtype(np.bool_) if op in PREDICATES else values[-1].dtype

        def write(values: Sequence[Value]) -> Value:
            name = self.graph.op(op, *(x.name for x in values), **attributes)
            return Value(name, _broadcast(values), dtype)

        can_reshape = shape and all(x.shape in (shape, ()) for x in values)
        if can_reshape and self.chance(f"reshapes around {op}", self._noise):
            other = self._other_shape(shape, keep_rows=False)
            values = [self._reshape(x, other) if x.shape else x for x in values]
            return self._reshape(write(values), shape)
        return self._disturb(op, write(values))

    def add(self, a: Value, b: Value | float) -> Value:
        return self.apply("Add", a, b)

    def mul(self, a: Value, b: Value | float) -> Value:
        return self.apply("Mul", a, b)

    def sub(self, a: Value, b: Value) -> Value:
        if self.chance("subtract by adding", 0.2):
            return self.add(a, self.negate(b))
        return self.apply("Sub", a, b)

    def negate(self, x: Value) -> Value:
        match self.pick("negate", "Neg", "Neg", "times -1", "from 0"):
            case "Neg":
                return self.apply("Neg", x)
            case "times -1":
                return self.mul(x, -1)
        return self.apply("Sub", 0, x)

    def scale(self, x: Value, factor: float) -> Value:
        if self.chance("scale by dividing"):
            return self.apply("Div", x, 1 / factor)
        return self.mul(x, factor)

    def product(self, *factors: Value | float) -> Value:
        """The factors in any order and grouping. At most one is a number."""
        rest = list(factors)
        while len(rest) > 1:
            a = rest.pop(self.pick("factor", *range(len(rest))))
            b = rest.pop(0)
            rest.insert(0, self.apply("Mul", a, b))
        assert isinstance(rest[0], Value)
        return rest[0]

    def soft_cap(self, x: Value, cap: float) -> Value:
        squashed = self.apply("Tanh", self.scale(x, 1 / cap))
        self.intermediate("the tanh", squashed)
        return self.mul(squashed, cap * (1.25 if self.breaks("unequal caps") else 1))

    def reduce(self, op: str, x: Value, axis: int = -1) -> Value:
        """Keeps the axis, with size 1."""

        def write(x: Value) -> Value:
            axes = [axis % x.rank if self.chance("positive axis") else axis]
            if self.chance("drop the axis", 0.2):
                dropped = self.node(op, x, x.shape_with(axis), axes, keepdims=0)
                return self.unsqueeze(dropped, axis)
            return self.node(op, x, x.shape_with(axis, 1), axes)

        return self.on_rows(op, x, write) if axis == -1 else write(x)

    def on_rows(self, op: str, x: Value, write: Callable[[Value], Value]) -> Value:
        """An op along the last axis, which does not care how the rows are laid out."""
        if not self.chance(f"reshapes around {op}", self._noise):
            return write(x)
        y = write(self._reshape(x, self._other_shape(x.shape, keep_rows=True)))
        return self._reshape(y, x.shape_with(-1, y.shape[-1]))

    def matmul(self, a: Value, b: Value) -> Value:
        batch = _broadcast([replace(x, shape=x.shape[:-2]) for x in (a, b)])
        return self.node("MatMul", a, (*batch, a.shape[-2], b.shape[-1]), b)

    def einsum(self, left: str, a: Value, right: str, b: Value, result: str) -> Value:
        sizes = dict(zip(right + left, b.shape + a.shape, strict=True))
        if self.chance("commute Einsum", 0.3):
            left, a, right, b = right, b, left, a
        shape = [sizes[letter] for letter in result]
        return self.node("Einsum", a, shape, b, equation=f"{left},{right}->{result}")

    # Nodes that change nothing

    def _reshape(self, x: Value, shape: Sequence[Size]) -> Value:
        target = list(shape)
        match self.pick("target shape", "in full", "with -1", "with 0"):
            case "with -1":
                target[self.pick("inferred axis", *range(len(target)))] = -1
            case "with 0":
                for axis, size in enumerate(x.shape[: len(target)]):
                    target[axis] = 0 if size == target[axis] else target[axis]
        name = self.graph.op("Reshape", x.name, self.shape_vector(target))
        return Value(name, tuple(shape), x.dtype)

    def _other_shape(self, shape: Sequence[Size], keep_rows: bool) -> list[Size]:
        *leading, last = shape
        kinds = ["matrix", "unit axis"]
        if not keep_rows:
            kinds.append("vector")
            kinds += ["pairs"] if isinstance(last, int) and last % 2 == 0 else []
        match self.pick("other shape", *kinds):
            case "matrix":
                return [self.size_product(*leading), last]
            case "vector":
                return [self.size_product(*shape)]
            case "pairs":
                return [*leading, int(last) // 2, 2]
        return [1, *shape]

    def _disturb(self, op: str, x: Value) -> Value:
        if not x.shape or not self.chance(f"insert after {op}", self._noise):
            return x
        match self.pick("inserted", "reshapes", "reshapes", "casts", "Cast", "swaps"):
            case "casts" if x.dtype in (np.float16, np.float32):
                return self.cast(self.widen(x), x.dtype)
            case "Cast":
                return replace(x, name=self.graph.cast(x.name, x.dtype))
            case "swaps":
                once = self.graph.op("Transpose", x.name)
                return replace(x, name=self.graph.op("Transpose", once))
        other = self._reshape(x, self._other_shape(x.shape, keep_rows=False))
        return self._reshape(other, x.shape)
