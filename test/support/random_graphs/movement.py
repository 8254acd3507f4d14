"""Steps that move elements: each adds a few nodes after `x`, and returns the result."""

import numpy as np

from support.graph import Operand
from support.layers import INT64_MAX
from support.random_graphs.traced import Step, TracedGraph, require


def _any_size(g: TracedGraph) -> str:
    other = g.pick(*g.pool)
    return g.size(other, g.axis(other))


def transpose(g: TracedGraph, x: str) -> str:
    rank = g.values[x].rank
    require(rank > 1)
    return g.op("Transpose", x, perm=g.choices.sample(range(rank), rank))


def expand(g: TracedGraph, x: str) -> str:
    rank = g.values[x].rank
    require(rank < 4)
    axis = g.pick(*range(rank + 1))
    x = g.op("Unsqueeze", x, [axis])
    sizes: list[str | int] = [1] * (rank + 1)
    sizes[axis] = g.pick_size(_any_size(g), g.pick(0, 1, 2, 3))
    return g.op("Expand", x, g.shape(*sizes))


def reshape(g: TracedGraph, x: str) -> str:
    axis = g.axis(x)
    sizes: list[str | int] = [g.size(x, each) for each in range(g.values[x].rank)]
    how = g.pick("merge", "halve", "shuffle")
    if how == "merge":
        require(axis > 0)
        product = g.op("Mul", sizes[axis - 1], sizes[axis])
        sizes[axis - 1 : axis + 1] = [product]
    elif how == "halve":
        require(len(sizes) < 5)
        sizes[axis : axis + 1] = [g.op("Div", sizes[axis], [2]), 2]
    else:
        g.choices.shuffle(sizes)
    return g.op("Reshape", x, g.shape(*sizes), allowzero=1)


def slice_axis(g: TracedGraph, x: str) -> str:
    axis, step = g.axis(x), g.pick(1, 1, 2, -1, -2)
    if step < 0:
        start, end = g.pick(-1, -2, 2), g.pick(-INT64_MAX, -INT64_MAX, 0)
        return g.op("Slice", x, [start], [end], [axis], [step])
    size = _any_size(g)
    starts: list[Operand] = [[0], [1], [-2], g.op("Neg", size), g.op("Div", size, [2])]
    ends: list[Operand] = [[INT64_MAX], [-1], [3], size]
    return g.op("Slice", x, g.pick(*starts), g.pick(*ends), [axis], [step])


def concat(g: TracedGraph, x: str) -> str:
    axis, value = g.axis(x), g.values[x]
    shape = [size or 1 for size in value.shape]
    shape[axis] = g.pick_size("n", "m", 1, 2)
    name = g.pick(x, g.pick(*g.pool), g.new_input(shape, value.dtype))
    other = g.values[name]
    # ONNX Runtime overlooks the other sizes of an empty operand.
    require(other.rank == value.rank)
    require(
        all(a == axis or other.sizes(a) == value.sizes(a) for a in range(other.rank))
    )
    return g.op("Concat", *g.choices.sample([x, name], 2), axis=axis)


def pad(g: TracedGraph, x: str) -> str:
    axis, mode = g.axis(x), g.pick("constant", "edge", "reflect")
    require(mode == "constant" or min(g.values[x].sizes(axis)) > 2)
    return g.op("Pad", x, [g.pick(0, 1, 2), g.pick(0, 1)], "", [axis], mode=mode)


def tile(g: TracedGraph, x: str) -> str:
    axis = g.axis(x)
    return g.op("Tile", x, [1 + (each == axis) for each in range(g.values[x].rank)])


def triangle(g: TracedGraph, x: str) -> str:
    return g.op("Trilu", x, g.pick(-1, 0, 1), upper=g.pick(0, 1))


def positions(g: TracedGraph, x: str, axis: int | None = None) -> str:
    """A range within an axis, which may skip, fall or repeat."""
    size = g.op("Squeeze", g.size(x, g.axis(x) if axis is None else axis), [0])
    if g.pick(True, False, False):
        places = g.op("Range", g.op("Sub", size, 1), -1, -1)
    else:
        places = g.op("Range", g.pick(0, 0, 1), size, g.pick(1, 1, 2))
    return g.op("Tile", places, [2]) if g.pick(True, False, False) else places


def gather(g: TracedGraph, x: str) -> str:
    axis = g.axis(x)
    if g.pick(True, False):
        return g.op("Gather", x, positions(g, x, axis), axis=axis)
    require(all(g.values[x].sizes(axis)))
    shape = [g.pick_size("n", "m", 1, 2)][: g.pick(0, 1)]
    places = g.op("Mod", g.new_input(shape, np.int64), g.size(x, axis))
    return g.op("Gather", x, places, axis=axis)


def nonzero(g: TracedGraph, x: str) -> str:
    require(g.values[x].rank)
    return g.op("NonZero", x)


STEPS: list[Step] = [transpose, expand, reshape, slice_axis, slice_axis, concat, pad]
STEPS += [tile, triangle, positions, gather, nonzero]
