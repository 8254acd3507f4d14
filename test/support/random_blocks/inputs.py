"""Declares a block's inputs, and makes values for them at any size."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass

import numpy as np
from numpy.typing import DTypeLike

from support.random_blocks.speller import Size, Speller, Value
from support.tensors import Array, Tensors

Sizes = Mapping[str, int]
Fill = Callable[[np.random.Generator, list[int]], Array]

# A short prompt, a single step, and one that spans several of a kernel's tiles.
RUN_SIZES: list[Sizes] = [
    {"batch": 3, "length": 6, "past": 0, "memory": 6},
    {"batch": 1, "length": 1, "past": 9, "memory": 1},
    {"batch": 2, "length": 37, "past": 35, "memory": 70},
]
MAX_POSITIONS = 80


def gaussian(random: np.random.Generator, shape: list[int]) -> Array:
    return random.normal(size=shape)


def below(limit: int) -> Fill:
    return lambda random, shape: random.integers(limit, size=shape)


def padding(random: np.random.Generator, shape: list[int]) -> Array:
    """Rows padded on the left, on the right, and throughout. 1 marks a token."""
    batch, length = shape
    places = np.arange(length)
    rows = [places >= length * 2 // 3, places <= random.integers(length), places < 0]
    return np.stack(rows[:batch])


@dataclass(frozen=True)
class _Input:
    shape: tuple[int | str, ...]
    dtype: DTypeLike
    fill: Fill


class Inputs:
    """In a shape, a string is a key of RUN_SIZES or a sum such as "past+length"."""

    def __init__(self, s: Speller) -> None:
        self._s = s
        self._prefix = f"block{s.choices.recipe.seed}"
        self._inputs: dict[str, _Input] = {}
        self._sizes: dict[str, Size] = {}
        self._fixed: dict[str, int] = {}
        if not s.chance("dynamic batch", 0.6):
            self._fixed["batch"] = s.pick("batch", 2, 1, 3)
        if not s.chance("dynamic length", 0.6):
            self._fixed["length"] = s.pick("length", 5, 8, 19, 1)
            self._fixed["past"] = s.pick("past", 3, 8)
            self._fixed["memory"] = s.pick("memory", 7, 8)

    def declare(
        self, name: str, dtype: DTypeLike, *shape: int | str, fill: Fill = gaussian
    ) -> Value:
        name = f"{self._prefix}_{name}"
        self._inputs[name] = _Input(shape, dtype, fill)
        axes = [self._evaluate(axis, self._fixed) for axis in shape]
        labels = [a if isinstance(a, int) else f"{self._prefix}_{a}" for a in axes]
        self._s.graph.input(name, labels, dtype)
        for index, axis in enumerate(axes):
            if isinstance(axis, str) and axis not in self._sizes:
                self._sizes[axis] = self._s.graph.size(name, index)
        sizes = (a if isinstance(a, int) else self._sizes[a] for a in axes)
        return Value(name, tuple(sizes), np.dtype(dtype))

    def values(self, run: int) -> Tensors:
        sizes = {**RUN_SIZES[run], **self._fixed}
        random = np.random.default_rng([self._s.choices.recipe.seed, run])
        return {
            name: spec.fill(
                random, [int(self._evaluate(axis, sizes)) for axis in spec.shape]
            ).astype(spec.dtype)
            for name, spec in self._inputs.items()
        }

    @staticmethod
    def _evaluate(axis: int | str, sizes: Sizes) -> int | str:
        if isinstance(axis, str) and set(axis.split("+")) <= sizes.keys():
            return sum(sizes[term] for term in axis.split("+"))
        return axis
