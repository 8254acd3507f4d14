# RUN: %python %s %t
"""ONNX output keeps f64's digits where ONNX Runtime has no operator for the type."""

import numpy as np

from support.check_model import save_model
from support.graph import Graph
from support.onnx_output import write_onnx
from support.reference import both_ways
from support.runner import run_tests


def check(g, folder, x, expected):
    output = write_onnx(save_model(g.model(), folder))
    for session in both_ways(output.path).values():
        np.testing.assert_allclose(session.run({"x": x})["y"], expected, rtol=1e-14)


def test_atan(folder):
    x = np.array([-np.inf, -1e9, -0.3, 0, 1e-200, 1 / 3, 7, 1e250])
    g = Graph(dtype=np.float64)
    g.output(g.op("Atan", g.input("x", [8])), "y", [8])
    check(g, folder, x, np.arctan(x))


def test_conv(folder):
    x, taps = np.sqrt(np.arange(6.0)), np.array([1 / 3, 1 / 7])
    g = Graph(dtype=np.float64)
    y = g.op("Conv", g.input("x", [1, 1, 6]), taps.reshape(1, 1, 2))
    g.output(y, "y", [1, 1, 5])
    check(g, folder, x.reshape(1, 1, 6), [[np.correlate(x, taps)]])


run_tests(globals())
