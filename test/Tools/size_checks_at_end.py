# RUN: %python %s %t
"""A long list of size checks is printed last, and still runs before any other op."""

import numpy as np

from support.check_model import save_model
from support.compare import assert_same
from support.graph import Graph
from support.reference import Reference
from support.refusals import assert_inputs_refused
from support.runner import run_tests
from support.tools import compile_model, run_model

COUNT = 12
GOOD = {f"x{i}": np.full((3, 4), i, np.float32) for i in range(COUNT)}
# Unchecked, the concatenation would read far past the end of this one.
BAD = {name: np.ones((100_000, 4), np.float32) for name in GOOD} | {"x7": GOOD["x7"]}
MESSAGE = "x7.shape[0]"


def write_mlir(folder, count=COUNT):
    g = Graph()
    parts = [g.input(f"x{i}", [f"rows{i}", 4]) for i in range(count)]
    joined = g.op("Concat", *(g.op("Tanh", part) for part in parts), axis=1)
    g.output(joined, "y", ["rows0", 4 * count])
    source = save_model(g.model(), folder)
    return source, compile_model(source, folder / "out.mlir")


def test_only_a_long_list_moves(folder):
    few = write_mlir(folder, 3)[1].read_text()
    assert few.rindex("weft.assume") < few.index("weft.tanh")
    many = write_mlir(folder)[1].read_text()
    assert many.count("weft.assume") == COUNT - 1
    assert many.index("weft.assume") > many.index("weft.concat")


def test_native_code(folder):
    source, mlir = write_mlir(folder)
    code = compile_model(mlir, folder / "model.so")
    assert_same(run_model(code, GOOD, folder / "good"), Reference(source).run(GOOD))
    assert_inputs_refused(code, BAD, folder, MESSAGE)


def test_onnx(folder):
    source, mlir = write_mlir(folder)
    written = Reference(compile_model(mlir, folder / "out.onnx"))
    assert_same(written.run(GOOD), Reference(source).run(GOOD))
    with np.testing.assert_raises_regex(Exception, "input_sizes_must_agree"):
        written.run(BAD)


def test_linalg(folder):
    _, mlir = write_mlir(folder)
    text = compile_model(mlir, folder / "linalg.mlir", "--emit=linalg").read_text()
    assert text.count("cf.assert") == COUNT - 1
    assert text.rindex("cf.assert") < text.index("linalg.")


def test_stablehlo(folder):
    _, mlir = write_mlir(folder)
    text = compile_model(mlir, folder / "hlo.mlir", "--emit=stablehlo").read_text()
    assert text.count("shape_assertion") == COUNT - 1
    assert text.rindex("shape_assertion") < text.index("stablehlo.tanh")


run_tests(globals())
