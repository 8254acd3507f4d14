# RUN: %python %s %t
"""Points at which the usual formula for a derivative fails."""

import numpy as np

from support.check_model import save_model
from support.compare import assert_same
from support.derivatives import Cases
from support.graph import Graph
from support.runner import run_tests
from support.tools import compile_model
from support.training import KEEP_GRADIENTS, train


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


def test_the_first_of_equal_taps_wins_a_max_pool(folder):
    g = Graph()
    y = g.op("Mul", g.input("x", [1, 1, 6]), g.constant(np.ones(6, np.float32), "w"))
    y = g.op("MaxPool", y, kernel_shape=[3], strides=[3])
    g.output(g.op("ReduceSum", y, keepdims=0), "loss", [])
    source = save_model(g.model(), folder)
    step = compile_model(source, folder / "step.so", "--train", *KEEP_GRADIENTS)
    gradients = train(step, [{"x": np.float32([[[2, 2, 2, 1, 3, 3]]])}], folder)
    assert_same(gradients.part("velocity"), {"w": np.float32([2, 0, 0, 0, 3, 0])})


run_tests(globals())
