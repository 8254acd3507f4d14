# RUN: %python %s %t
"""Points at which the usual formula for a derivative fails."""

import numpy as np

from support.derivatives import Cases
from support.runner import run_tests


def test_zero_to_the_power_of_zero(folder):
    cases = Cases()
    cases.add("weft.pow $0, $1 : #r", np.power, np.zeros(4), np.arange(4.0), fixed=[1])
    cases.check(folder)


def test_an_overwritten_update(folder):
    cases = Cases()
    cases.add(
        "weft.scatter $0[$1], $2 : #0, [#1], #2",
        lambda x, _, updates: np.array([x[0], updates[1], x[2]]),
        cases.normal(3),
        np.array([1, 1]),
        cases.normal(2),
    )
    cases.check(folder)


run_tests(globals())
