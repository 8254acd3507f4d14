# RUN: %python %s %t
"""The default pipeline repairs a mask that overflows a file's own 16-bit type."""

import numpy as np
from ml_dtypes import bfloat16

from support.check_model import save_model
from support.compare import assert_same
from support.graph import Graph
from support.onnx_output import write_onnx
from support.precision import TOLERANCES, run_native
from support.reference import Reference
from support.runner import run_tests
from support.tools import run_tool

LOWEST = np.finfo(np.float32).min
HEADS = ["batch", 2, "length", 8]
INPUTS = {
    # Quarters are exact in either 16-bit type, and so are their products.
    "x": np.random.default_rng(0).integers(-4, 5, (3, 2, 6, 8)).astype(np.float32) / 4,
    "padding": (np.arange(6) < [[6], [2], [0]]).astype(np.int64),
}


def attention(make_mask, dtype=np.float16, wide_softmax=False):
    g = Graph(opset=21, dtype=dtype)
    x = g.cast(g.input("x", HEADS, np.float32), dtype)
    padding = g.input("padding", ["batch", "length"], np.int64)
    mask = make_mask(g, g.op("Unsqueeze", padding, [1, 2]))
    scores = g.op("MatMul", x, g.op("Transpose", x, perm=[0, 1, 3, 2]))
    scores = g.op("Add", scores, mask)
    if wide_softmax:
        scores = g.cast(scores, np.float32)
    y = g.op("MatMul", g.cast(g.op("Softmax", scores, axis=-1), dtype), x)
    g.output(g.cast(y, np.float32), "y", HEADS, np.float32)
    return g.model()


def hidden(g, padding):
    return g.op("Sub", 1.0, g.cast(padding, g.dtype))


def cast_mask(g, padding):
    wide = g.op("Sub", np.float32(1), g.cast(padding, np.float32))
    return g.cast(g.op("Mul", wide, LOWEST), g.dtype)


def cast_constant(g, padding):
    return g.op("Mul", hidden(g, padding), g.cast(g.constant(LOWEST), g.dtype))


def converted_constant(g, padding):
    return g.op("Mul", hidden(g, padding), -np.inf)


def two_lowest_masks(g, padding):
    mask = g.op("Mul", hidden(g, padding), -65504.0)
    return g.op("Add", mask, g.op("Where", g.cast(padding, np.bool_), 0.0, -65504.0))


def intended(make_mask=cast_mask):
    return Reference(attention(make_mask, np.float32)).run(INPUTS)


def check_repair(folder, model, expected, narrow="f16"):
    source = save_model(model, folder)
    for flags in ([], ["--skip=fuse-attention"]):
        assert_same(run_native(source, INPUTS, *flags), expected, TOLERANCES[narrow])
        output = write_onnx(source, *flags)
        assert "mask: repaired" in output.summary, output.summary
        if narrow == "f16":
            actual = Reference(output.path).run(INPUTS)
            assert_same(actual, expected, TOLERANCES[narrow])


def test_exported_under_autocast(folder):
    check_repair(folder, attention(cast_mask, wide_softmax=True), intended())


def test_exported_under_autocast_in_bf16(folder):
    check_repair(folder, attention(cast_constant, bfloat16), intended(), "bf16")


def test_spoilt_by_a_converter(folder):
    model = attention(converted_constant)
    assert np.isnan(Reference(model).run(INPUTS)["y"]).any()
    check_repair(folder, model, intended())


def test_the_same_input_gives_nan_without_the_hoist(folder):
    source = save_model(attention(cast_constant), folder)
    flags = ("--autocast=f16",)
    assert_same(run_native(source, INPUTS, *flags), intended(), TOLERANCES["f16"])
    flags += ("--skip=hoist-mask",)
    assert np.isnan(run_native(source, INPUTS, *flags)["y"]).any()
    assert np.isnan(Reference(write_onnx(source, *flags).path).run(INPUTS)["y"]).any()


def test_two_masks_that_overflow_together(folder):
    check_repair(folder, attention(two_lowest_masks), intended(two_lowest_masks))


def test_a_sound_mask_is_left_alone(folder):
    model = attention(lambda g, padding: g.op("Mul", hidden(g, padding), -1e4))
    assert "repaired" not in write_onnx(save_model(model, folder)).summary


def test_verify_accepts_the_repair(folder):
    source = save_model(attention(converted_constant), folder)
    stderr = run_tool("opt-tool", source, "--verify").stderr
    assert "mask: repaired" in stderr and "y: error" in stderr, stderr


run_tests(globals())
