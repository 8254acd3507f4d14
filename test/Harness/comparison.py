# RUN: %python %s %t
"""Every value test rests on this comparison, so it must see each kind of fault."""

import numpy as np

from support.compare import differences
from support.runner import run_tests

EXPECTED = np.array([0.5, -2, 0, 1, 1e30, np.inf, np.nan], np.float32)


def differs(actual, expected=EXPECTED):
    return bool(differences({"y": actual}, {"y": expected}))


def changed(index, value):
    actual = EXPECTED.copy()
    actual[index] = value
    return actual


def test_rounding_errors_pass(_):
    assert not differs(EXPECTED * np.float32(1 + 1e-6))


def test_one_large_value_hides_no_error(_):
    assert differs(changed(0, 0.501))


def test_nan_and_infinity_must_be_in_place(_):
    for index, value in [(0, np.nan), (0, np.inf), (5, -np.inf), (5, 1e30), (6, 0)]:
        assert differs(changed(index, value)), (index, value)


def test_type_and_shape_count(_):
    assert differs(EXPECTED.astype(np.float64))
    assert differs(EXPECTED[None])


def test_integers_are_exact(_):
    assert differs(np.array(2**60 + 1), np.array(2**60))


def test_missing_and_extra_outputs_count(_):
    assert len(differences({"a": EXPECTED}, {"b": EXPECTED})) == 2


run_tests(globals())
