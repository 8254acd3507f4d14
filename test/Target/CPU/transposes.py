# RUN: %python %s %t
"""Copies and formulas that read a transposed tensor go through one kernel."""

import itertools

import numpy as np

from support.check_model import save_model
from support.graph import Graph
from support.runner import run_tests
from support.tools import compile_model, run_model, run_tool

AXES = np.array(list("abcd"))


def test_every_order_of_four_axes(folder):
    g = Graph()
    x = g.input("x", AXES.tolist())
    orders = list(itertools.permutations(range(4)))[1:]
    for i, order in enumerate(orders):
        shape, moved = AXES[list(order)].tolist(), g.op("Transpose", x, perm=order)
        g.output(moved, f"copy{i}", shape)
        g.output(g.op("Neg", moved), f"negated{i}", shape)
    library = compile_model(save_model(g.model(), folder), folder / "model.so")
    for shape in (2, 17, 3, 49), (35, 2, 16, 9), (1, 1, 70, 1), (3, 0, 20, 20):
        numbers = np.arange(np.prod(shape), dtype=np.float32).reshape(shape)
        outputs = run_model(library, {"x": numbers}, folder)
        for i, order in enumerate(orders):
            expected = numbers.transpose(order)
            np.testing.assert_array_equal(outputs[f"copy{i}"], expected)
            np.testing.assert_array_equal(outputs[f"negated{i}"], -expected)


def test_when_the_kernel_is_chosen(folder):
    def is_chosen(shape, dtype=np.float32):
        g = Graph(dtype=dtype)
        moved = g.op("Transpose", g.input("x", shape), perm=[0, 2, 1])
        g.output(g.op("Neg", moved), "y", [shape[0], shape[2], shape[1]])
        program = run_tool("opt-tool", save_model(g.model(), folder), "--emit=exec")
        return "@weftTranspose" in program.stdout

    assert is_chosen(["batch", "length", 64])
    assert not is_chosen(["batch", "length", 3])
    assert not is_chosen(["batch", "length", 64], np.float64)


run_tests(globals())
