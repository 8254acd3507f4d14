# RUN: %python %s %t
"""Embeddings and heads have 8 bits under every scheme, with a scale for each token."""

import numpy as np

from support import layers
from support.check_model import save_model
from support.compare import assert_same
from support.graph import Graph
from support.library import Library, RunError
from support.quantization import SCHEMES, round_activations, round_weight
from support.runner import run_tests
from support.tools import compile_model, run_model

TOKENS, WIDTH = 203, 75
IDS = {"ids": np.array([[0, 202, 5, 64, -1], [63, 7, 7, -203, 130]])}


def save_tied_table(folder, dtype=np.float32):
    """Returns the model, and the table as it should be rounded."""
    random = np.random.default_rng(0)
    table = random.normal(size=(TOKENS, WIDTH)) * random.uniform(0.1, 1, (TOKENS, 1))
    table[5], table[7, 3] = 0, 9
    table = table.astype(dtype)
    g = Graph(dtype=dtype)
    name = g.constant(table, "table")
    rows = g.op("Gather", name, g.input("ids", ["batch", "length"], np.int64))
    g.output(rows, "rows", ["batch", "length", WIDTH])
    g.output(layers.tied_head(g, rows, name), "logits", ["batch", "length", TOKENS])
    return save_model(g.model(), folder), round_weight(table.T, "int8", "", {}).T


def expect(table, rounding, dtype=np.float32):
    rows = table[IDS["ids"]].astype(dtype)
    x = rows.reshape(-1, WIDTH)
    x = round_activations(x, rounding) if rounding else x
    logits = (x @ table.T.astype(np.float64)).reshape(2, 5, TOKENS)
    return {"rows": rows, "logits": logits.astype(dtype)}


def run_native(source, name, *flags):
    with Library(compile_model(source, source.with_name(name), *flags), 2) as library:
        return library.run(IDS)


def test_each_scheme(folder):
    source, table = save_tied_table(folder)
    for scheme, rounding in zip(SCHEMES, ("int8", "int4", None, "int8"), strict=True):
        actual = run_native(source, f"{scheme}.so", f"--quantize={scheme}")
        assert_same(actual, expect(table, rounding))


def test_f16_table(folder):
    source, table = save_tied_table(folder, np.float16)
    actual = run_native(source, "model.so", "--quantize=fp8")
    assert_same(actual, expect(table, None, np.float16))


def test_plain_path(folder):
    source, table = save_tied_table(folder)
    mlir = compile_model(source, folder / "out.mlir", "--quantize=int8")
    assert_same(run_model(mlir, IDS, folder, "--plain"), expect(table, "int8"))


def test_id_beyond_the_table(folder):
    source, _ = save_tied_table(folder)
    path = compile_model(source, folder / "model.so", "--quantize=int8")
    with Library(path) as library:
        try:
            library.run({"ids": np.array([[TOKENS]])})
        except RunError:
            return
    raise AssertionError("the id was accepted")


run_tests(globals())
