# RUN: %python %s %t
"""The test of random graphs finds a planted fault, and shrinks the graph to it."""

from collections import Counter

import numpy as np
import onnx

from support import layers
from support.faulty import REVERSE_ROPE
from support.random_graphs.command_line import explain
from support.random_graphs.grow import grow, random_case
from support.random_graphs.routes import Route
from support.random_graphs.traced import TracedGraph
from support.runner import run_tests

ROTATION = Counter(Slice=2, Neg=1, Concat=1, Mul=2, Add=1)


def buried_rotation():
    g = TracedGraph(seed=0)
    x = g.op("Tanh", g.new_input(["b", 2, "n", 8], np.float32))
    angles = g.new_input(["b", 1, "n", 4], np.float32)
    angles = g.op("Concat", angles, angles, axis=-1)
    cos, sin = g.op("Erf", angles), g.op("Sigmoid", angles)
    g.pool.append(g.op("Neg", layers.rotate_halves(g, x, cos, sin, 8)))
    return g.case(grow(g, 8))


def test_planted_fault(folder):
    case = buried_rotation()
    route = Route("onnx", ("test-opt-tool", *REVERSE_ROPE))
    assert Route("onnx", ("test-opt-tool", REVERSE_ROPE[0])).check(case, folder) is None
    failure = route.check(case, folder)
    assert failure.stage.startswith("values"), failure

    report = explain(case, route, failure, folder)
    text = (folder / "model.onnxtxt").read_text()
    assert text in report
    nodes = onnx.parser.parse_model(text).graph.node
    assert Counter(node.op_type for node in nodes) == ROTATION, report


def test_a_seed_gives_one_graph(_):
    assert random_case(1).model() == random_case(1).model() != random_case(2).model()


def test_sizes_and_types_vary(_):
    values = [v for seed in range(4) for v in random_case(seed).values.values()]
    dynamic = [v.sizes(a) for v in values for a in range(v.rank) if not v.shape[a]]
    assert {0, 1} <= {size for sizes in dynamic for size in sizes}
    assert {value.dtype.kind for value in values} >= {"b", "f", "i"}


run_tests(globals())
