"""Steps that compute: each adds a few nodes after `x`, and returns their result."""

import numpy as np
import onnx
from numpy.typing import DTypeLike

from support import layers
from support.random_graphs.case import Value
from support.random_graphs.traced import Step, TracedGraph, require

TYPES = (np.float32, np.float16, np.float64, np.int64, np.int32, np.uint8, np.bool_)


def _broadcasts_to(small: Value, large: Value) -> bool:
    """Only a fixed 1 stretches: Weft may refuse a computed size that is 1."""
    return small.rank <= large.rank and all(
        small.shape[axis] == 1 or small.sizes(axis) == large.sizes(axis)
        for axis in range(-small.rank, 0)
    )


def partner(g: TracedGraph, x: str, dtype: DTypeLike | None = None) -> str:
    """An earlier tensor, an input or a constant that broadcasts to `x`."""
    value = g.values[x]
    dtype = np.dtype(value.dtype if dtype is None else dtype)
    earlier = [name for name in g.pool if g.values[name].dtype == dtype]
    earlier = [name for name in earlier if _broadcasts_to(g.values[name], value)]
    kind = g.pick("input", "constant", *["earlier"] * 2 * bool(earlier))
    if kind == "earlier":
        return g.pick(*earlier)
    shape = [g.pick(size, size, 1) or 1 for size in value.shape[g.pick(0, 0, 1, 9) :]]
    if kind == "input":
        return g.new_input(shape, dtype)
    return g.constant(g.draw([s if isinstance(s, int) else 1 for s in shape], dtype))


def unary(g: TracedGraph, x: str) -> str:
    exact = ("Abs", "Ceil", "Floor", "Neg", "Not", "Relu", "Round", "Sign")
    return g.op(g.pick(*exact, "Erf", "Sigmoid", "Softplus", "Tanh"), x)


def binary(g: TracedGraph, x: str) -> str:
    kind = g.pick("Add", "Sub", "Mul", "Max", "Min", "And", "Or", "Xor")
    return g.op(kind, *g.choices.sample([x, partner(g, x)], 2))


def divide(g: TracedGraph, x: str) -> str:
    dtype = g.values[x].dtype
    if dtype.kind == "f":
        return g.op("Div", x, g.op("Add", g.op("Abs", partner(g, x)), 1.0))
    divisor = np.array(g.pick(1, 2, 3, -2)).astype(dtype)
    if g.pick(True, False):
        return g.op("Div", x, divisor)
    return g.op("Mod", x, divisor, fmod=g.pick(0, 1))


def compare(g: TracedGraph, x: str) -> str:
    return g.op(g.pick("Equal", "Greater", "LessOrEqual"), x, partner(g, x))


def select(g: TracedGraph, x: str) -> str:
    sides = g.choices.sample([x, partner(g, x)], 2)
    return g.op("Where", partner(g, x, np.bool_), *sides)


def cast(g: TracedGraph, x: str) -> str:
    dtype = g.pick(np.float32, *TYPES)
    # A negative float has no defined value as an unsigned integer.
    require(dtype != np.uint8 or g.values[x].dtype.kind != "f")
    return g.cast(x, dtype)


def reduce(g: TracedGraph, x: str) -> str:
    axis, keep = g.axis(x), g.pick(0, 1)
    kind = g.pick("ReduceSum", "ReduceMean", "ReduceMax", "ReduceMin", "ArgMax")
    require(kind == "ReduceSum" or all(g.values[x].sizes(axis)))
    if kind == "ArgMax":
        return g.op(kind, x, axis=axis, keepdims=keep, select_last_index=g.pick(0, 1))
    return g.op(kind, x, [axis], keepdims=keep)


def along_axis(g: TracedGraph, x: str) -> str:
    axis, flag = g.axis(x), g.pick(0, 1)
    kind = g.pick("CumSum", "TopK", "Softmax", "LogSoftmax")
    if kind == "CumSum":
        return g.op(kind, x, axis, exclusive=flag, reverse=g.pick(0, 1))
    if kind == "TopK":
        count = [g.pick(1, 2)]
        return g.pick(*g.op_with_results(2, kind, x, count, axis=axis, largest=flag))
    return g.op(kind, x, axis=axis)


def loop(g: TracedGraph, x: str) -> str:
    """Two carried tensors that trade places in each turn."""
    body = onnx.parser.parse_graph("""
        body (int64 turn, bool go, a, b) => (bool on, sum, old) {
          on = Identity (go)
          sum = Add (a, b)
          old = Identity (a)
        }""")
    for value in (*body.input[2:], *body.output[1:]):
        value.CopyFrom(g.values[x].declare(value.name, with_sizes=False))
    turns = g.op("Min", g.op("Abs", g.new_input([], np.int64)), 3)
    start = (x, g.op("Abs", x))
    return g.pick(*g.op_with_results(2, "Loop", turns, np.True_, *start, body=body))


def _width(g: TracedGraph, x: str) -> int:
    value = g.values[x]
    require(value.dtype.kind == "f" and value.rank > 1)
    width = value.shape[-1]
    require(isinstance(width, int) and width > 0)
    return value.sizes(-1)[0]


def linear(g: TracedGraph, x: str) -> str:
    y = g.op("MatMul", x, g.weight("w", [_width(g, x), g.pick(1, 4, 8, 17)], 0.3))
    y = g.op("Add", y, partner(g, y))
    return layers.silu(g, y) if g.pick(True, False) else y


def norm(g: TracedGraph, x: str) -> str:
    scale, last = g.weight("scale", [_width(g, x)]), [g.values[x].rank - 1]
    if g.pick(True, False):
        x = g.op("Sub", x, g.op("ReduceMean", x, last))
    variance = g.op("ReduceMean", g.op("Mul", x, x), last)
    # A small epsilon would magnify the rounding errors of a row of equal values.
    return g.op("Mul", g.op("Div", x, g.op("Sqrt", g.op("Add", variance, 0.25))), scale)


def attend(g: TracedGraph, x: str) -> str:
    width, rank = _width(g, x), g.values[x].rank
    batch = [size or 1 for size in g.values[x].shape[:-2]]
    other = g.new_input([*batch, g.pick_size("n", "m", 1, 3), width], g.dtype)
    keys, swap = g.pick(x, other), [*range(rank - 2), rank - 1, rank - 2]
    scores = g.op("MatMul", x, g.op("Transpose", keys, perm=swap))
    scores = g.op("Mul", scores, g.pick(0.25, -0.125))
    if g.pick(True, False):
        scores = g.op("Add", scores, partner(g, scores))
    if g.pick(True, False):
        scores = g.op(
            "Where", partner(g, scores, np.bool_), scores, g.pick(-4.0, -99.0)
        )
    return g.op("MatMul", g.op("Softmax", scores, axis=-1), keys)


STEPS: list[Step] = [unary, binary, binary, binary, divide, compare, select, cast]
STEPS += [reduce, along_axis, loop, linear, norm, attend]
