# RUN: %python %s %t
"""Native code has a formula of its own for erf."""

import math

import numpy as np

from support.check_model import save_model
from support.graph import Graph
from support.runner import run_tests
from support.tools import compile_model, run_model


def test_against_the_c_library(folder):
    g = Graph()
    g.output(g.op("Erf", g.input("x", ["n"])), "y", ["n"])
    library = compile_model(save_model(g.model(), folder), folder / "model.so")
    sizes = np.r_[np.linspace(0, 5, 200_001), np.geomspace(1e-30, 3e38, 999), np.inf]
    x = np.r_[sizes, -sizes, np.nan].astype(np.float32)
    y = run_model(library, {"x": x}, folder)["y"]
    np.testing.assert_allclose(y, [math.erf(each) for each in x], rtol=5e-7)
    assert np.nanmax(np.abs(y)) == 1
    # GELU multiplies what is left of 1 by any large number.
    assert np.all(np.abs(y[np.abs(x) > 4]) == 1)


run_tests(globals())
