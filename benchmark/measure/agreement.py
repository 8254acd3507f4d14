"""How near a whole model's outputs must be to the reference's."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from support.tensors import Array, Tensors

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


@dataclass(frozen=True)
class Agreement:
    """Limits the norm of each output's error, as a share of the output's norm."""

    tolerance: float
    view: Callable[[Array], Array] = _values
    # The share by which a dimension may differ, if the view evens that out.
    stretch: float = 0

    def check(self, actual: Tensors, expected: Tensors) -> float:
        """The largest error among the outputs."""
        if names := sorted(actual.keys() ^ expected.keys()):
            raise DisagreementError(f"only one side has the output {names[0]}")
        return max(self._error(x, actual[x], expected[x]) for x in expected)

    def _error(self, name: str, actual: Array, expected: Array) -> float:
        alike = (actual.dtype, actual.ndim) == (expected.dtype, expected.ndim)
        if not (alike and np.allclose(actual.shape, expected.shape, self.stretch, 0)):
            found, wanted = _describe(actual), _describe(expected)
            raise DisagreementError(f"{name} is {found}, expected {wanted}")
        reference = self.view(expected)
        distance = np.linalg.norm(self.view(actual) - reference)
        error = float(distance / (np.linalg.norm(reference) or 1))
        # Written so that NaN fails.
        if not error <= self.tolerance:
            raise DisagreementError(
                f"{name} is off by {error:.1e}, more than {self.tolerance:g}"
            )
        return error


CLOSE = Agreement(1e-3)
# Where activations are rounded to int8, a last bit can move one by a whole step.
ROUNDED = Agreement(0.1)
# A vocoder that sums its pitch into a phase makes other samples from a last bit's
# difference, but much the same sound.
SOUND = Agreement(0.1, _loudness)
# Rounding can also change how long a phoneme lasts.
ROUNDED_SOUND = Agreement(0.2, _loudness, stretch=0.03)
