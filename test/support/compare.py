"""Decides whether computed tensors agree with the expected ones."""

import numpy as np

from support.tensors import Array, Tensors

# Types that are not listed must match exactly.
DEFAULT_TOLERANCES = {
    "float64": 1e-9,
    "float32": 1e-5,
    "float16": 2e-3,
    "bfloat16": 2e-2,
}


def _far_apart(actual: Array, expected: Array, tolerance: float) -> Array:
    actual, expected = actual.astype(np.float64), expected.astype(np.float64)
    magnitudes = np.abs(expected[np.isfinite(expected)])
    # A sum's rounding error follows the size of its terms, even where they cancel.
    # The median stands for that size: the maximum would let one outlier hide errors.
    typical = max(1.0, float(np.median(magnitudes))) if magnitudes.size else 1.0
    close = np.isclose(
        actual, expected, rtol=tolerance, atol=tolerance * typical, equal_nan=True
    )
    return np.asarray(~close)


def _describe(array: Array) -> str:
    return f"{array.dtype}{list(array.shape)}"


def _difference(actual: Array, expected: Array, tolerance: float | None) -> str | None:
    if _describe(actual) != _describe(expected):
        return f"is {_describe(actual)}, expected {_describe(expected)}"
    default = DEFAULT_TOLERANCES.get(expected.dtype.name)
    if default is None:
        wrong = np.asarray(actual != expected)
    else:
        wrong = _far_apart(
            actual, expected, default if tolerance is None else tolerance
        )
    if not wrong.any():
        return None
    first = np.argwhere(wrong)[0].tolist()
    return (
        f"{np.count_nonzero(wrong)} of {wrong.size} values differ; at {first} "
        f"got {actual[tuple(first)]}, expected {expected[tuple(first)]}"
    )


def differences(
    actual: Tensors, expected: Tensors, tolerance: float | None = None
) -> list[str]:
    """A line for each tensor that differs in name, type, shape, values or NaNs."""
    found = [f"{name}: was not expected" for name in actual if name not in expected]
    for name, wanted in expected.items():
        if name not in actual:
            found.append(f"{name}: is missing")
        elif difference := _difference(actual[name], wanted, tolerance):
            found.append(f"{name}: {difference}")
    return found


def assert_same(
    actual: Tensors, expected: Tensors, tolerance: float | None = None
) -> None:
    if found := differences(actual, expected, tolerance):
        raise AssertionError("\n".join(found))


def largest_error(actual: Array, expected: Array) -> float:
    return float(np.abs(actual.astype(np.float64) - expected).max(initial=0))
