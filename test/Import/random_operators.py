# RUN: %python %s %t
"""Runtimes draw other numbers, so only their distribution can be compared."""

from pathlib import Path

import numpy as np
import onnxruntime

from support.check_model import save_model
from support.graph import Graph
from support.onnx_output import write_onnx
from support.reference import both_ways
from support.runner import run_tests
from support.tensors import Tensors
from support.tools import compile_model, run_model

SHAPE = [200, 100]
#: Five standard errors of a mean of numbers whose deviation is 1.
MARGIN = 5 / np.sqrt(np.prod(SHAPE))


def check_draws(drawn: Tensors) -> None:
    assert all(list(values.shape) == SHAPE for values in drawn.values())
    for name, mean, deviation, fourth_moment in (
        ("normal", 3, 2, 3),
        ("uniform", 1, 6 / np.sqrt(12), 1.8),
        ("first", 0, 1, 3),
        ("seeded", 0.5, 1 / np.sqrt(12), 1.8),
    ):
        standard = (drawn[name].astype(np.float64) - mean) / deviation
        assert abs(standard.mean()) < MARGIN, name
        assert abs(standard.std() - 1) < MARGIN, name
        assert abs((standard**4).mean() - fourth_moment) < 10 * MARGIN, name
    assert -2 <= drawn["uniform"].min() <= drawn["uniform"].max() <= 4

    np.testing.assert_array_equal(drawn["seeded"], drawn["same_seed"])
    for one, other in (("first", "second"), ("seeded", "other_seed")):
        correlation = np.corrcoef(drawn[one].ravel(), drawn[other].ravel())[0, 1]
        assert abs(correlation) < MARGIN, (one, other, correlation)


def test_distributions_and_seeds(folder: Path) -> None:
    g = Graph()
    x = g.input("x", ["rows", SHAPE[1]])
    for name, value in {
        "normal": g.op("RandomNormal", shape=SHAPE, mean=3.0, scale=2.0, seed=1.0),
        "uniform": g.op("RandomUniform", shape=SHAPE, low=-2.0, high=4.0, seed=2.0),
    }.items():
        g.output(value, name, SHAPE)
    for name, value in {
        "first": g.op("RandomNormalLike", x),
        "second": g.op("RandomNormalLike", x),
        "seeded": g.op("RandomUniformLike", x, seed=7.0),
        "same_seed": g.op("RandomUniformLike", x, seed=7.0),
        "other_seed": g.op("RandomUniformLike", x, seed=8.0),
    }.items():
        g.output(value, name, ["rows", SHAPE[1]])
    source = save_model(g.model(), folder)
    inputs = {"x": np.zeros(SHAPE, np.float32)}

    library = compile_model(source, folder / "model.so")
    check_draws(run_model(library, inputs, folder))
    onnxruntime.set_seed(0)
    for session in both_ways(write_onnx(source).path).values():
        check_draws(session.run(inputs))


def test_multinomial(folder: Path) -> None:
    chances, count = np.array([[0.1, 0, 0.6, 0.3], [0, 0, 0, 1]]), int(np.prod(SHAPE))
    g = Graph()
    logits = g.op("Log", g.input("x", ["rows", 4]))
    drawn = g.op("Multinomial", logits, sample_size=count, seed=1.0)
    g.output(drawn, "y", ["rows", count], np.int32)
    source, inputs = save_model(g.model(), folder), {"x": 7 * chances.astype("f4")}
    results = [run_model(compile_model(source, folder / "model.so"), inputs, folder)]
    results += [x.run(inputs) for x in both_ways(write_onnx(source).path).values()]
    for result in results:
        shares = np.array([np.bincount(x, minlength=4) for x in result["y"]]) / count
        assert np.abs(shares - chances).max() < MARGIN / 2
        assert not shares[chances == 0].any()


if __name__ == "__main__":
    run_tests(globals())
