# RUN: %python %s %t
"""With samples, --autocast=f16 keeps wide what the range analysis cannot foresee."""

import numpy as np
from onnx import TensorProto, helper

from support import layers
from support.calibration import calibrate_flag
from support.check_model import save_model
from support.compare import assert_same
from support.decoder import Decoder
from support.graph import Graph
from support.reference import Reference
from support.runner import run_tests
from support.tools import compile_model, run_model, run_tool

F16 = "--autocast=f16"
F16_TOLERANCE = 0.02
X = np.random.default_rng(0).standard_normal((9, 32), np.float32)


def gated():
    """The product of two linears grows with the square of the input."""
    g = Graph()
    x = g.input("x", ["rows", 32])
    gate, up = (layers.linear(g, name, x, 32, 48) for name in ("gate", "up"))
    large = layers.linear(g, "down", g.op("Mul", gate, up), 48, 32)
    g.output(large, "large", ["rows", 32])
    y = layers.linear(g, "last", layers.layer_norm(g, "norm", large, 32), 32, 32)
    g.output(y, "y", ["rows", 32])
    return g.model()


def test_what_overflows_stays_wide(folder):
    model, inputs = gated(), {"x": 1000 * X}
    source, library = save_model(model, folder), folder / "model.so"
    compile_model(source, library, F16)
    assert not np.isfinite(run_model(library, inputs, folder)["y"]).any()

    flags = F16, calibrate_flag(folder, [{"x": X}, inputs])
    summary = run_tool("opt-tool", source, *flags, "-o", library).stderr
    assert "'Mul' stays f32, and so does what reads it: the samples" in summary
    assert "3 products in f16" in summary
    expected = Reference(model).run(inputs)
    assert_same(run_model(library, inputs, folder), expected, F16_TOLERANCE)


def test_large_inputs_and_outputs_keep_their_types(folder):
    model, inputs = gated(), {"x": 1e5 * X}
    flags = F16, "--narrow-io", calibrate_flag(folder, [inputs])
    library = compile_model(save_model(model, folder), folder / "model.so", *flags)
    actual = run_model(library, inputs, folder)
    assert actual["y"].dtype == np.float16
    actual["y"] = actual["y"].astype(np.float32)
    assert_same(actual, Reference(model).run(inputs), F16_TOLERANCE)


def branching():
    """Each branch has a product of two linears, and a weight of its own."""
    g = Graph()
    x, is_first = g.input("x", ["rows", 32]), g.input("is_first", [], np.bool_)
    branches = {}
    for name in "then_branch", "else_branch":
        weight = g.weight(f"{name}.weight", [32, 32], 0.2)
        nodes = [
            helper.make_node("MatMul", [x, weight], [f"{name}.y"]),
            helper.make_node("Mul", [f"{name}.y"] * 2, [f"{name}.square"]),
            helper.make_node("Softsign", [f"{name}.square"], [name]),
        ]
        output = helper.make_tensor_value_info(name, TensorProto.FLOAT, ["rows", 32])
        branches[name] = helper.make_graph(nodes, name, [], [output])
    g.output(g.op("If", is_first, **branches), "y", ["rows", 32])
    return g.model()


def test_branches(folder):
    model = branching()
    source, library = save_model(model, folder), folder / "model.so"
    first, second = ({"x": 1e5 * X, "is_first": np.array(x)} for x in (True, False))
    flags = F16, "--quantize=int4", calibrate_flag(folder, [first])
    summary = run_tool("opt-tool", source, *flags, "-o", library).stderr
    assert "branches that no sample takes; products there: 1" in summary
    assert "calibrated: 1 matrix on" in summary and "not calibrated: 1" in summary

    compile_model(source, library, F16, calibrate_flag(folder, [first, second]))
    for inputs in first, second:
        expected = Reference(model).run(inputs)
        assert_same(run_model(library, inputs, folder), expected, F16_TOLERANCE)


def test_a_cache_that_a_branch_extends_keeps_its_type(folder):
    g = Graph()
    x, past = g.input("x", ["rows", 32]), g.input("past", ["cached", 32])
    keys = layers.linear(g, "keys", x, 32, 32)
    branches = {}
    for name, parts in ("then_branch", [keys]), ("else_branch", [past, keys]):
        node = helper.make_node("Concat", parts, [name], axis=0)
        output = helper.make_tensor_value_info(name, TensorProto.FLOAT, [None, 32])
        branches[name] = helper.make_graph([node], name, [], [output])
    is_first = g.input("is_first", [], np.bool_)
    g.output(g.op("If", is_first, **branches), "present", ["total", 32])
    model = g.model()
    first = {"x": 1e5 * X, "past": X[:0], "is_first": np.array(True)}
    flags = F16, "--narrow-io", calibrate_flag(folder, [first])
    library = compile_model(save_model(model, folder), folder / "model.so", *flags)
    later = first | {"past": 1e5 * X, "is_first": np.array(False)}
    expected = Reference(model).run(later)
    assert_same(run_model(library, later, folder), expected, F16_TOLERANCE)


def test_masks_are_no_overflow(folder):
    decoder = Decoder(mask_fill=None)
    source = save_model(decoder.model(), folder)
    calibrate = calibrate_flag(folder, [decoder.inputs(9, left_padding=(0, 4))])
    plain, calibrated = (
        compile_model(source, folder / "out.mlir", F16, *flags).read_text()
        for flags in ([], [calibrate])
    )
    assert calibrated == plain


run_tests(globals())
