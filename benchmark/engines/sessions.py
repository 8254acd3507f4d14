"""Weft and ONNX Runtime in this process, with state kept from one run to the next.

Unlike weft-run --repeat, these can give each timed run other inputs.
"""

from collections.abc import Callable, Iterable
from itertools import cycle
from pathlib import Path
from typing import Protocol

import numpy as np
import onnxruntime

import weft
from benchmark.engines.ort_engine import median_ms, open_session
from examples.real_models.models import with_fixed_cache
from support.tensors import Array, Tensors

# Gives the model's first output.
Run = Callable[[], Array]


class Session(Protocol):
    def prepare(self, inputs: Tensors) -> Run:
        """Takes the source model's inputs, other than its state."""

    def reset(self) -> None:
        """Sets the state to zeros."""


class WeftSession:
    """`capacity` is the library's --kv-cache, if it has one."""

    def __init__(self, library: Path, threads: int, capacity: int = 0) -> None:
        self._session = weft.Session(library, threads)
        self._capacity = capacity

    def prepare(self, inputs: Tensors) -> Run:
        if self._capacity:
            inputs = with_fixed_cache(inputs, self._capacity)
        return lambda: np.asarray(self._session.run(None, inputs)[0])

    def reset(self) -> None:
        self._session.reset()


class OrtSession:
    """Binds each past and its present to one buffer, as onnxruntime-genai does."""

    def __init__(self, model: Path, threads: int, capacity: int = 0) -> None:
        self._session = open_session(model, threads)
        sizes = {"batch_size": 1, "past_sequence_length": capacity}
        self._state = {
            past.name: np.zeros([sizes.get(x, x) for x in past.shape], np.float32)
            for past in self._session.get_inputs()
            if past.name.startswith("past")
        }

    def prepare(self, inputs: Tensors) -> Run:
        binding = self._session.io_binding()
        binding.bind_output(self._session.get_outputs()[0].name)
        for name, array in inputs.items():
            binding.bind_cpu_input(name, array)
        for name, array in self._state.items():
            buffer = onnxruntime.OrtValue.ortvalue_from_numpy(array)
            binding.bind_ortvalue_input(name, buffer)
            binding.bind_ortvalue_output(f"present.{name.partition('.')[2]}", buffer)

        def run() -> Array:
            self._session.run_with_iobinding(binding)
            return np.array(binding.get_outputs()[0].numpy())

        return run

    def reset(self) -> None:
        for array in self._state.values():
            array.fill(0)


class Rotation:
    """Times a session, giving each run the next of these inputs."""

    def __init__(self, session: Session, inputs: Iterable[Tensors]) -> None:
        self._runs = cycle([session.prepare(each) for each in inputs])

    def time(self, repeat: int) -> float:
        return median_ms(lambda: next(self._runs)(), repeat)
