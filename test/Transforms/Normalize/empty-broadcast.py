# RUN: %python %s %t
"""Normalising ends, also on views of a broadcast to a fixed size of 0."""

import numpy as np

from support.bounded import check_capped
from support.graph import Graph
from support.runner import run_tests


def test_transposes(folder):
    g = Graph()
    empty = g.op("Expand", g.input("x", [3, 5]), [0, 3, 5])
    for name, perm in (("inner", [0, 2, 1]), ("outer", [1, 0, 2]), ("all", [2, 1, 0])):
        g.output(g.op("Transpose", empty, perm=perm), name, [None] * 3)
    check_capped(g.model(), folder, [{"x": np.ones((3, 5), np.float32)}])


run_tests(globals())
