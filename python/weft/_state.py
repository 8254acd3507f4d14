"""The state that a session keeps from run to run, where it is not fed."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager

import numpy as np

from weft._device import DeviceArray
from weft._library import Library, State, Tensor
from weft._port import Fed, Port
from weft._tools import Error


class KeptState:
    """Inputs are known by their places. The caller holds the library's lock."""

    def __init__(
        self, library: Library, inputs: Sequence[Port], states: Mapping[int, State]
    ) -> None:
        self._library, self._inputs, self._states = library, inputs, states
        self._size_sources = {
            (source.input, source.axis)
            for place, state in states.items()
            for source in state.sizes[: len(inputs[place].shape)]
            if source.input >= 0
        }
        self._arrays: dict[int, Fed] = {}
        # Their views last while the sizes that they follow from do.
        self._views: dict[int, Tensor] = {}
        self._sizes: list[tuple[int, ...]] = []

    def clear(self) -> None:
        self._arrays, self._views = {}, {}

    @contextmanager
    def complete(self, fed: Mapping[int, Fed]) -> Iterator[list[Tensor]]:
        """Yields all the inputs of a run. New state is kept if the run succeeds."""
        sizes = [fed[i].shape[axis : axis + 1] for i, axis in self._size_sources]
        known = self._views if sizes == self._sizes else {}
        unfed = (i for i in self._states if i not in fed and i not in known)
        own = {i: self._get_array(i, fed) for i in unfed}
        views = known | {i: self._inputs[i].view(x) for i, x in {**fed, **own}.items()}
        yield [views[i] for i in range(len(self._inputs))]
        self._arrays |= own
        self._views = known | {i: views[i] for i in own}
        self._sizes = sizes

    def _get_array(self, place: int, fed: Mapping[int, Fed]) -> Fed:
        port = self._inputs[place]
        shape = list(port.shape)
        for axis, source in enumerate(self._states[place].sizes[: len(shape)]):
            if shape[axis] >= 0:
                continue
            if source.input < 0:
                raise Error(f"no other input tells the size of '{port.name}'; feed it")
            other, array = self._inputs[source.input], fed[source.input]
            if len(array.shape) != len(other.shape):
                raise Error(
                    f"the input '{other.name}' must have rank {len(other.shape)}, "
                    f"not {len(array.shape)}"
                )
            shape[axis] = array.shape[source.axis]

        kept = self._arrays.get(place)
        if kept is None and self._library.is_on_gpu:
            return DeviceArray(self._library, port.code, port.dtype, shape)
        if kept is None:
            try:
                return np.zeros(shape, port.dtype)
            except (MemoryError, ValueError) as error:
                raise Error(f"out of memory for '{port.name}': {error}") from error
        if list(kept.shape) != shape:
            raise Error(
                f"the session keeps '{port.name}' with shape {list(kept.shape)}, "
                f"and these inputs need {shape}; call reset() first"
            )
        return kept
