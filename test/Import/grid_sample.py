# RUN: %python %s %t
"""GridSample in each mode, at points inside the image and far outside it."""

from itertools import product

import numpy as np

from support.check_model import check_model
from support.contrib import normal
from support.graph import Graph
from support.runner import run_tests


def check(folder, modes, *image_sizes):
    rank = len(image_sizes[0])
    g, points = Graph(opset=20), [f"points_{axis}" for axis in range(rank)]
    g.input("x", ["batch", 2, *(f"side_{axis}" for axis in range(rank))])
    g.input("grid", ["batch", *points, rank])
    for mode, padding, corners in product(
        modes, ("zeros", "border", "reflection"), (0, 1)
    ):
        options = {"mode": mode, "padding_mode": padding, "align_corners": corners}
        y = g.op("GridSample", "x", "grid", **options)
        g.output(y, f"{mode}_{padding}_{corners}", ["batch", 2, *points])
    random = np.random.default_rng(0)
    data_sets = {
        "x".join(map(str, sizes)): {
            "x": normal(random, 2, 2, *sizes),
            "grid": 1.5 * normal(random, 2, *range(3, 3 + rank), rank),
        }
        for sizes in image_sizes
    }
    check_model(g.model(), folder, {"opaque": 0}, data_sets)


def test_images(folder):
    check(folder, ("nearest", "linear"), (4, 5), (2, 3))


def test_cubic(folder):
    check(folder, ("cubic",), (4, 5), (2, 3))


def test_volumes(folder):
    check(folder, ("linear",), (2, 3, 4))


run_tests(globals())
