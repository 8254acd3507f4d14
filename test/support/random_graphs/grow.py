"""Makes the graph of a seed, one random step after another."""

from contextlib import suppress

import numpy as np

from support.random_graphs import arithmetic, movement
from support.random_graphs.case import Case
from support.random_graphs.traced import SIZES, TracedGraph, UnfitError


def grow(g: TracedGraph, step_count: int) -> list[str]:
    """Returns the new tensors that no step has continued from."""
    ends: list[str] = []
    while step_count:
        x = g.pick(g.pool[-1], g.pick(*g.pool))
        # Python's floats become constants of this type.
        g.dtype = g.values[x].dtype
        with suppress(UnfitError):
            g.pool.append(g.pick(*arithmetic.STEPS, *movement.STEPS)(g, x))
            ends = [*(name for name in ends if name != x), g.pool[-1]]
            step_count -= 1
    return ends


def random_case(seed: int) -> Case:
    g = TracedGraph(seed)
    for dtype in (np.float32, g.pick(*arithmetic.TYPES), g.pick(*arithmetic.TYPES)):
        shape = [g.pick_size(*SIZES, 1, 2) for _ in range(g.pick(1, 2, 3))]
        g.pool.append(g.new_input([*shape, g.pick_size("m", 3, 4, 8)], dtype))
    return g.case(grow(g, 24))
