"""How near a whole model's outputs must be to the reference's."""

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import onnx
from onnx import numpy_helper

from support.tensors import Array, Tensors

TOLERANCE, NOISE_MARGIN = 1e-3, 2
# Smaller tensors may have to be exact, like Pow's exponent or Resize's scales.
FEWEST_WEIGHTS = 9
WINDOW, HOP = 512, 128
PERIODS, BANDS = 32, 32


class DisagreementError(Exception):
    """The outputs are not those of the reference."""


def _values(array: Array) -> Array:
    return array.astype(np.float64)


def _loudness(wave: Array) -> Array:
    """A coarse spectrogram, of one size whatever the sound's length."""
    frames = np.lib.stride_tricks.sliding_window_view(wave.ravel(), WINDOW)[::HOP]
    # The root keeps a few loud clicks from outweighing the rest.
    spectra = np.sqrt(np.abs(np.fft.rfft(frames * np.hanning(WINDOW))))
    periods = np.array([x.mean(axis=0) for x in np.array_split(spectra, PERIODS)])
    return np.array([x.mean(axis=1) for x in np.array_split(periods, BANDS, axis=1)])


def _describe(array: Array) -> str:
    return f"{array.dtype}{list(array.shape)}"


def nudge_weights(source: Path, target: Path, seed: int) -> None:
    """Copies a model, with each f32 weight moved to a float next to it."""
    model = onnx.load(source)
    random = np.random.default_rng(seed)
    for tensor in model.graph.initializer:
        if tensor.data_type != tensor.FLOAT or math.prod(tensor.dims) < FEWEST_WEIGHTS:
            continue
        values = numpy_helper.to_array(tensor)
        # Zeros stay, since their neighbours are subnormal.
        goals = np.where(random.integers(2, size=values.shape, dtype=bool), values, 0)
        nudged = np.nextafter(values, 2 * goals)
        tensor.CopyFrom(numpy_helper.from_array(nudged, tensor.name))
    onnx.save(model, target)


def make_real_bins_exact(source: Path, target: Path) -> None:
    """Copies a model with one one-sided STFT, of an even length.

    The first and last bins of a real signal are real. ONNX Runtime leaves noise in
    their imaginary parts, whose sign decides between phases of pi and -pi.
    """
    model = onnx.load(source)
    nodes = model.graph.node
    ((place, stft),) = (x for x in enumerate(nodes) if x[1].op_type == "STFT")
    (length,) = (x for x in model.graph.initializer if x.name == stft.input[3])
    factors = np.ones((numpy_helper.to_array(length).item() // 2 + 1, 2), np.float32)
    factors[[0, -1], 1] = 0
    model.graph.initializer.append(numpy_helper.from_array(factors, "bin_factors"))
    exact = onnx.helper.make_node("Mul", ["noisy_bins", "bin_factors"], stft.output)
    stft.output[0] = "noisy_bins"
    nodes.insert(place + 1, exact)
    onnx.save(model, target)


def unsign_weights(source: Path, target: Path) -> None:
    """The same products: without VNNI, ONNX Runtime saturates those of signed bytes."""
    model = onnx.load(source)
    operands = {
        name
        for node in model.graph.node
        if node.op_type == "MatMulInteger"
        for name in node.input[1::2]  # The weight and its zero point
    }
    for weight in model.graph.initializer:
        if weight.name in operands and weight.data_type == onnx.TensorProto.INT8:
            shifted = numpy_helper.to_array(weight).view(np.uint8) ^ 128
            weight.CopyFrom(numpy_helper.from_array(shifted, weight.name))
    del model.graph.value_info[:]
    onnx.save(model, target)


@dataclass(frozen=True)
class Agreement:
    """Limits the norm of each output's error, as a share of the output's norm."""

    # The model amplifies rounding, so its limit follows from its measured noise.
    is_noisy: bool = False
    view: Callable[[Array], Array] = _values
    # The share by which a dimension may differ, if the view evens that out.
    stretch: float = 0

    def measure_noise(self, runs: Iterable[Tensors], expected: Tensors) -> float:
        """The largest distance of any output in runs with nudged weights."""
        distances = [self._distance(x[y], expected[y]) for x in runs for y in expected]
        if not np.isfinite(distances).all():
            raise DisagreementError("the source's noise is not finite")
        return max(distances)

    def check(self, actual: Tensors, expected: Tensors, noise: float = 0) -> float:
        """The largest error among the outputs."""
        if names := sorted(actual.keys() ^ expected.keys()):
            raise DisagreementError(f"only one side has the output {names[0]}")
        limit = max(TOLERANCE, NOISE_MARGIN * noise)
        return max(self._error(x, actual[x], expected[x], limit) for x in expected)

    def _distance(self, actual: Array, expected: Array) -> float:
        reference = self.view(expected)
        distance = np.linalg.norm(self.view(actual) - reference)
        return float(distance / (np.linalg.norm(reference) or 1))

    def _error(self, name: str, actual: Array, expected: Array, limit: float) -> float:
        alike = (actual.dtype, actual.ndim) == (expected.dtype, expected.ndim)
        if not (alike and np.allclose(actual.shape, expected.shape, self.stretch, 0)):
            found, wanted = _describe(actual), _describe(expected)
            raise DisagreementError(f"{name} is {found}, expected {wanted}")
        error = self._distance(actual, expected)
        # Written so that NaN fails.
        if not error <= limit:
            raise DisagreementError(
                f"{name} is off by {error:.1e}, more than {limit:.1e}"
            )
        return error


CLOSE = Agreement()
# Where activations are rounded to int8, a last bit can move one by a whole step.
ROUNDED = Agreement(is_noisy=True)
# A vocoder that sums its pitch into a phase makes other samples from a last bit's
# difference, but much the same sound.
SOUND = Agreement(is_noisy=True, view=_loudness)
# Rounding can also change how long a phoneme lasts.
ROUNDED_SOUND = Agreement(is_noisy=True, view=_loudness, stretch=0.03)
