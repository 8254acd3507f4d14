# RUN: %python %s %t
"""Indices that repeat a range, or stop short, are not taken for a whole axis."""

import numpy as np

from support import layers
from support.check_model import MODEL_TOLERANCE, save_model
from support.compare import assert_same
from support.graph import Graph
from support.reference import Reference
from support.runner import run_tests
from support.tools import compile_model, run_model

# Enough for the head to be chunked with no flag.
VOCABULARY = 5000
random = np.random.default_rng(0)


def check(g, folder, inputs, *flags):
    model = g.model()
    library = compile_model(save_model(model, folder), folder / "model.so", *flags)
    expected = Reference(model).run(inputs)
    assert_same(run_model(library, inputs, folder), expected, MODEL_TOLERANCE)


def count_to(g, size):
    return g.op("Range", 0, g.op("Squeeze", size, [0]), 1)


def check_picked_rows(folder, make_rows, row_count, *flags):
    g = Graph()
    ids, labels = g.input("ids", ["n"], np.int64), g.input("labels", ["m"], np.int64)
    table = g.weight("table", [VOCABULARY, 4])
    logits = layers.tied_head(g, g.op("Gather", table, ids), table)
    rows = make_rows(g, g.size(ids, 0))
    pairs = g.op("Concat", *(g.op("Unsqueeze", x, [1]) for x in (rows, labels)), axis=1)
    g.output(g.op("GatherND", g.op("LogSoftmax", logits), pairs), "y", ["m"])
    inputs = {
        "ids": random.integers(VOCABULARY, size=6),
        "labels": random.integers(VOCABULARY, size=row_count),
    }
    check(g, folder, inputs, *flags)


def first_third_thrice(g, size):
    return g.op("Tile", count_to(g, g.op("Div", size, [3])), [3])


def test_as_many_repeated_rows_as_the_head_has(folder):
    check_picked_rows(folder, first_third_thrice, 6)


def test_repeated_rows_with_small_chunks(folder):
    check_picked_rows(folder, first_third_thrice, 6, "--lm-head-chunk=700")


def test_every_row_twice(folder):
    check_picked_rows(folder, lambda g, size: g.op("Tile", count_to(g, size), [2]), 12)


def test_leading_rows_only(folder):
    check_picked_rows(folder, lambda g, size: count_to(g, g.op("Sub", size, [2])), 4)


def test_leading_columns_in_a_stage(folder):
    g = Graph()
    wide, narrow = g.input("wide", ["b", "n"]), g.input("narrow", ["b", "m"])
    places = g.op("Expand", count_to(g, g.size(narrow, 1)), g.op("Shape", narrow))
    columns = g.op("GatherElements", wide, places, axis=1)
    g.output(g.op("Mul", columns, narrow), "y", ["b", "m"])
    inputs = {
        "wide": random.standard_normal((3, 6), np.float32),
        "narrow": random.standard_normal((3, 2), np.float32),
    }
    check(g, folder, inputs, "--pipeline-stages=1")


run_tests(globals())
