# RUN: %python %s %t
"""An initializer that is also an input is an input that may be left out."""

import numpy as np
import onnx

from support.check_model import save_model
from support.compare import assert_same
from support.graph import Graph
from support.onnx_output import write_onnx
from support.reference import Reference
from support.refusals import assert_inputs_refused
from support.runner import run_tests
from support.tools import compile_model, run_model, run_tool

RANDOM = np.random.default_rng(0)
PLAIN = {"x": RANDOM.standard_normal((3, 8), np.float32)}
ADAPTED = PLAIN | {
    "down": RANDOM.standard_normal((8, 2), np.float32),
    "up": RANDOM.standard_normal((2, 8), np.float32),
}
WEIGHTED = PLAIN | {"w": RANDOM.standard_normal((8, 8), np.float32)}


def adaptable_layer():
    """A LoRA adapter whose default has rank 0."""
    g = Graph()
    x = g.input("x", ["n", 8])
    for name, shape in ("down", [8, "rank"]), ("up", ["rank", 8]):
        sizes = [0 if size == "rank" else size for size in shape]
        g.input(g.constant(np.zeros(sizes, np.float32), name), shape)
    change = g.op("MatMul", g.op("MatMul", x, "down"), "up")
    y = g.op("Add", g.op("MatMul", x, g.weight("w", [8, 8])), change)
    g.output(y, "y", ["n", 8])
    return g.model()


def layer_that_lists_its_weights():
    g = Graph()
    x, w = g.input("x", ["n", 8]), g.input(g.weight("w", [8, 8]), [8, 8])
    g.output(g.op("MatMul", x, w), "y", ["n", 8])
    return g.model()


def test_given_or_left_out(folder):
    model = adaptable_layer()
    source = save_model(model, folder)
    library = compile_model(compile_model(source, folder / "m.mlir"), folder / "m.so")
    for inputs in PLAIN, ADAPTED:
        actual = run_model(library, inputs, folder, layout="npy")
        assert_same(actual, Reference(model).run(inputs))
    write_onnx(source).check_values(model, {"plain": PLAIN, "adapted": ADAPTED})
    run_tool("opt-tool", source, "--verify", "-o", folder / "verified.onnx")


def test_file_that_lists_all_its_weights(folder):
    model = layer_that_lists_its_weights()
    source, library = save_model(model, folder), folder / "m.so"
    assert "--defaults=inputs" in run_tool("opt-tool", source, "-o", library).stderr
    assert_inputs_refused(library, WEIGHTED, folder, "'w'", "--defaults=inputs")

    compile_model(source, library, "--defaults=inputs")
    for inputs in PLAIN, WEIGHTED:
        actual = run_model(library, inputs, folder, layout="npy")
        assert_same(actual, Reference(model).run(inputs))


def test_old_files_had_to_list_them(folder):
    model = layer_that_lists_its_weights()
    model.ir_version, model.opset_import[0].version = 3, 8
    output = compile_model(save_model(model, folder), folder / "out.onnx")
    assert [each.name for each in onnx.load(output).graph.input] == ["x"]


run_tests(globals())
