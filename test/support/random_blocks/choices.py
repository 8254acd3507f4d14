"""The random decisions that make a block, named so that they can be replayed."""

import random
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import TypeVar

import numpy as np

Option = TypeVar("Option")


@dataclass(frozen=True)
class Recipe:
    """Everything that a block depends on."""

    seed: int
    # The one detail that is broken.
    fault: str | None = None
    # If given, all other decisions take their first option, which is the plainest.
    only: frozenset[str] | None = None


class Choices:
    """A decision depends on the seed and its own name, not on earlier draws.

    So breaking or simplifying one part of a block leaves the other parts alone.
    """

    def __init__(self, recipe: Recipe) -> None:
        self.recipe = recipe
        # The decisions that did not take their first option.
        self.taken: dict[str, object] = {}
        self.possible_faults: list[str] = []
        self._scope: list[str] = []
        self._uses: Counter[str] = Counter()

    @contextmanager
    def scope(self, name: str) -> Iterator[None]:
        self._scope.append(name)
        try:
            yield
        finally:
            self._scope.pop()

    def pick(self, name: str, *options: Option) -> Option:
        """One of the options. Repeat an option to make it likelier."""
        key = self._key(name)
        option = options[int(self._draw(key) * len(options))]
        if option != options[0]:
            self.taken[key] = option
        return option

    def chance(self, name: str, probability: float = 0.5) -> bool:
        key = self._key(name)
        if self._draw(key) < 1 - probability:
            return False
        self.taken[key] = True
        return True

    def breaks(self, name: str) -> bool:
        """Marks a detail that can be broken, and says whether to break it."""
        key = self._key(name)
        self.possible_faults.append(key)
        return key == self.recipe.fault

    def generator(self, name: str) -> np.random.Generator:
        return np.random.default_rng([self.recipe.seed, *self._key(name).encode()])

    def _key(self, name: str) -> str:
        path = "/".join([*self._scope, name])
        self._uses[path] += 1
        return f"{path}#{self._uses[path]}"

    def _draw(self, key: str) -> float:
        if self.recipe.only is not None and key not in self.recipe.only:
            return 0
        # Of this module's methods, only random() is stable across Python versions.
        return random.Random(f"{self.recipe.seed} {key}").random()
