# RUN: %python %s %t
"""A product that leads to a sine or a logarithm is no layer, and is not rounded."""

import numpy as np

from support import layers
from support.check_model import save_model
from support.compare import assert_same
from support.graph import Graph
from support.precision import run_native
from support.reference import Reference
from support.runner import run_tests

random = np.random.default_rng(0)
INPUTS = {
    "places": random.uniform(0, 300, (2, 5, 4)).astype(np.float32),
    # The bands are ever quieter, down to far below what int8 or f16 holds.
    "power": np.float32(random.uniform(1, 2, (2, 5, 64)) * np.logspace(0, -9, 64)),
}


def front_end():
    """Two kinds of features, and a true layer that reads them."""
    g = Graph()
    places, power = g.input("places", ["b", "n", 4]), g.input("power", ["b", "n", 64])
    angles = g.op("MatMul", places, g.weight("frequencies", [4, 16]))
    waves = g.op("Concat", g.op("Cos", angles), g.op("Sin", angles), axis=-1)
    filters = np.repeat(np.eye(32), 2, axis=0) * np.linspace(0.2, 1, 64)[:, None]
    bands = g.op("MatMul", power, filters.astype(np.float32))
    levels = g.op("Mul", g.op("Log", g.op("Max", bands, 1e-12)), 0.1)
    y = layers.linear(g, "layer", g.op("Add", waves, levels), 32, 32)
    for name, value in (("waves", waves), ("levels", levels), ("y", y)):
        g.output(value, name, ["b", "n", 32])
    return g.model()


def check(folder, flag):
    model = front_end()
    actual = run_native(save_model(model, folder), INPUTS, flag)
    # This leaves room for rounding the features themselves, and the layer.
    assert_same(actual, Reference(model).run(INPUTS), 0.06)


def test_fraction(folder):
    g = Graph()
    turns = g.op("MatMul", g.input("places", ["b", "n", 4]), g.weight("rates", [4, 16]))
    g.output(g.op("Sub", turns, g.op("Floor", turns)), "phase", ["b", "n", 16])
    model, inputs = g.model(), {"places": INPUTS["places"]}
    actual = run_native(save_model(model, folder), inputs, "--autocast=bf16")
    assert_same(actual, Reference(model).run(inputs), 0.01)


def test_quantize(folder):
    check(folder, "--quantize=int8")


def test_autocast_to_f16(folder):
    check(folder, "--autocast=f16")


def test_autocast_to_bf16(folder):
    check(folder, "--autocast=bf16")


run_tests(globals())
