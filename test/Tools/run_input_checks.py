# RUN: %python %s %t
"""weft-run holds its inputs against the model, and names the one that does not fit."""

import functools
import sys
from pathlib import Path

import numpy as np

from support.check_model import save_model
from support.compare import assert_same
from support.decoder import Decoder
from support.graph import Graph
from support.refusals import assert_inputs_refused
from support.runner import run_tests
from support.tools import compile_model, run_model

ROWS, WIDTH = 10, 4
TABLE = np.arange(ROWS * WIDTH, dtype=np.float32).reshape(ROWS, WIDTH)


@functools.cache
def library():
    """Compiled once for all tests: (TABLE[token_ids] + offsets) @ projection."""
    g = Graph()
    rows = g.op("Gather", TABLE, g.input("token_ids", ["length"], np.int64))
    moved = g.op("Add", rows, g.input("offsets", ["count", WIDTH]))
    projected = g.op("MatMul", moved, g.input("projection", ["depth", 2]))
    g.output(projected, "y", ["length", 2])
    folder = Path(sys.argv[1], "model").absolute()
    return compile_model(save_model(g.model(), folder), folder / "model.so")


def inputs(**changes):
    valid = {
        "token_ids": np.array([0, 3, 9]),
        "offsets": np.full((3, WIDTH), 0.5, np.float32),
        "projection": TABLE[:2].T.copy(),
    }
    return valid | changes


def check_accepted(given, folder):
    expected = (TABLE[given["token_ids"]] + given["offsets"]) @ given["projection"]
    assert_same(run_model(library(), given, folder), {"y": expected})


def test_valid_inputs(folder):
    check_accepted(inputs(), folder)


def test_missing_input(folder):
    given = inputs()
    del given["offsets"]
    for layout in ("npy", "pb"):
        assert_inputs_refused(
            library(), given, folder / layout, "offsets", layout=layout
        )


def test_wrong_type(folder):
    given = inputs(token_ids=np.array([0, 3, 9], np.int32))
    assert_inputs_refused(library(), given, folder, "token_ids")


def test_wrong_type_of_the_same_width(folder):
    given = inputs(offsets=np.zeros((3, WIDTH), np.int32))
    assert_inputs_refused(library(), given, folder, "offsets")


def test_wrong_rank(folder):
    given = inputs(token_ids=np.array([[0, 3, 9]]))
    assert_inputs_refused(library(), given, folder, "token_ids")


def test_wrong_fixed_size(folder):
    given = inputs(offsets=np.zeros((3, WIDTH + 1), np.float32))
    assert_inputs_refused(library(), given, folder, "offsets")


def test_dynamic_size_that_the_graph_fixes(folder):
    given = inputs(projection=np.zeros((WIDTH + 1, 2), np.float32))
    assert_inputs_refused(library(), given, folder, "projection")


def test_sizes_that_must_agree(folder):
    given = inputs(offsets=np.zeros((5, WIDTH), np.float32))
    assert_inputs_refused(library(), given, folder, "token_ids", "offsets")


def test_mask_that_leaves_out_the_cache(folder):
    decoder = Decoder(layer_count=1)
    given = decoder.inputs(length=3, past=4)
    given["attention_mask"] = given["attention_mask"][:, :3]
    model = save_model(decoder.model(), folder)
    assert_inputs_refused(model, given, folder, "attention_mask", "past_key_values")


def test_ids_outside_the_table(folder):
    # The last would be row 1 if only its low 32 bits were read.
    for bad in (ROWS, -ROWS - 1, 2**32 + 1):
        given = inputs(token_ids=np.array([0, bad, 9]))
        assert_inputs_refused(library(), given, folder / f"id{bad}", "out of range")


def test_negative_ids_count_from_the_end(folder):
    check_accepted(inputs(token_ids=np.array([-1, -ROWS, 2])), folder)


run_tests(globals())
