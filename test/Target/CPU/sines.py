# RUN: %python %s %t
"""Native code has formulas of its own for the sine and the cosine."""

import numpy as np

from support.check_model import save_model
from support.graph import Graph
from support.runner import run_tests
from support.tools import compile_model, run_model


def test_against_numpy_in_f64(folder):
    g = Graph()
    angle = g.input("x", ["n"])
    for name in ("Sin", "Cos"):
        g.output(g.op(name, angle), name, ["n"])
    library = compile_model(save_model(g.model(), folder), folder / "model.so")
    sizes = np.r_[
        np.linspace(0, 20, 50_001),
        np.arange(200_000) * np.pi / 2,
        np.geomspace(1e-37, 3.4e38, 100_000),
        np.inf,
    ]
    x = np.r_[sizes, -sizes, np.nan].astype(np.float32)
    outputs = run_model(library, {"x": x}, folder)
    with np.errstate(invalid="ignore"):
        for name, function in {"Sin": np.sin, "Cos": np.cos}.items():
            exact = function(x.astype(np.float64))
            np.testing.assert_allclose(outputs[name], exact, rtol=1.2e-7)
            assert np.nanmax(np.abs(outputs[name])) == 1
    assert list(np.signbit(outputs["Sin"][x == 0])) == list(np.signbit(x[x == 0]))


run_tests(globals())
