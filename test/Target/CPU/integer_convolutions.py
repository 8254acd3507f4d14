# RUN: %python %s %t
"""Convolutions of bytes, whose sums must be exact on every kernel."""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from support.check_model import save_model
from support.graph import Graph
from support.runner import run_tests
from support.tools import compile_model, run_model, run_tool

RANDOM = np.random.default_rng(0)


def random_bytes(shape, dtype):
    limits = np.iinfo(dtype)
    return RANDOM.integers(limits.min, limits.max, shape, dtype, endpoint=True)


def convolve(x, w, pads=(0, 0, 0, 0), strides=(1, 1), dilations=(1, 1), group=1):
    x = np.pad(x, [(0, 0), (0, 0), pads[::2], pads[1::2]])
    span = (np.array(w.shape[2:]) - 1) * dilations + 1
    windows = sliding_window_view(x, span, (2, 3))
    windows = windows[:, :, :: strides[0], :: strides[1]]
    windows = windows[..., :: dilations[0], :: dilations[1]]
    parts = zip(np.split(windows, group, 1), np.split(w, group), strict=True)
    return np.concatenate([np.einsum("bcyxij,ocij->boyx", *p) for p in parts], 1)


def count_launches(folder, kernel):
    source = folder / "model.onnx"
    return run_tool("opt-tool", source, "--emit=exec").stdout.count(kernel)


def check_sums(folder, x, x_zero, cases):
    """`cases` has a filter, its zero points and the attributes for each output."""
    g = Graph()
    given = g.input("x", ["batch", x.shape[1], "height", "width"], x.dtype)
    zero = g.input("zero", [], x.dtype)
    for name, (w, w_zero, attributes) in cases.items():
        sums = g.op("ConvInteger", given, w, zero, w_zero, **attributes)
        g.output(sums, name, ["batch", len(w), f"{name}_y", f"{name}_x"], np.int32)
    library = compile_model(save_model(g.model(), folder), folder / "model.so")
    outputs = run_model(library, {"x": x, "zero": np.array(x_zero, x.dtype)}, folder)
    for name, (w, w_zero, attributes) in cases.items():
        centered = w.astype(np.int64) - np.reshape(w_zero, (-1, 1, 1, 1))
        expected = convolve(x.astype(np.int64) - x_zero, centered, **attributes)
        np.testing.assert_array_equal(outputs[name], expected, name)


def make_case(shape, dtype, per_output=False, **attributes):
    zero = random_bytes(shape[:1] if per_output else (), dtype)
    return random_bytes(shape, dtype), zero, attributes


def test_windows(folder):
    cases = {
        "pointwise": make_case((13, 6, 1, 1), np.int8),
        "padded": make_case((7, 6, 3, 3), np.uint8, True, pads=(1, 2, 0, 1)),
        "halved": make_case((6, 6, 3, 3), np.int8, strides=(2, 2), pads=(1,) * 4),
        "sparse": make_case((5, 6, 1, 3), np.int8, strides=(1, 3), dilations=(1, 2)),
        "grouped": make_case((8, 3, 2, 3), np.uint8, group=2),
        "odd": make_case((8, 3, 3, 3), np.uint8, group=2),
        "depthwise": make_case((6, 1, 3, 3), np.int8, True, group=6),
    }
    check_sums(folder, random_bytes((2, 6, 9, 45), np.uint8), 37, cases)
    check_sums(folder, random_bytes((1, 6, 3, 5), np.int8), -101, cases)
    assert count_launches(folder, "@weftConvolution") == len(cases)


def test_sums_that_f32_would_round(folder):
    cases = {
        "slices": make_case((19, 400, 3, 3), np.uint8),
        "single": make_case((1, 400, 3, 3), np.uint8),
        "odd": make_case((16, 25, 3, 5), np.uint8, group=16),
    }
    check_sums(folder, random_bytes((1, 400, 5, 23), np.uint8), 0, cases)
    assert count_launches(folder, "@weftConvolutionI16") == 2


def test_sums_that_winograd_would_round(folder):
    w = RANDOM.integers(250, 256, (16, 27, 3, 3), np.uint8)
    x = RANDOM.integers(250, 256, (1, 27, 8, 8), np.uint8)
    check_sums(folder, x, 0, {"y": (w, np.uint8(0), {})})
    assert count_launches(folder, "Winograd") == 0


def test_the_largest_sums(folder):
    w = np.full((6, 33024, 1, 1), 255, np.uint8)
    x = np.zeros((1, 33024, 1, 3), np.uint8)
    check_sums(folder, x, 255, {"y": (w, np.uint8(0), {})})
    assert count_launches(folder, "@weftConvolutionI16") == 1


def check_dequantized(folder, x_axis, w_axis):
    """An axis of None stands for one scale."""
    g = Graph()
    x, w = random_bytes((2, 8, 7, 11), np.uint8), random_bytes((80, 8, 3, 3), np.int8)

    def dequantize(operand, numbers, axis):
        shape = () if axis is None else numbers.shape[axis]
        scale = RANDOM.uniform(0.01, 0.02, shape).astype(np.float32)
        zero = random_bytes(shape, numbers.dtype)
        along = [-1 if i == axis else 1 for i in range(4)]
        real = (numbers.astype(np.float64) - zero.reshape(along)) * scale.reshape(along)
        return g.op("DequantizeLinear", operand, scale, zero, axis=axis or 0), real

    image, real_x = dequantize(g.input("x", x.shape, x.dtype), x, x_axis)
    weight, real_w = dequantize(w, w, w_axis)
    g.output(g.op("Conv", image, weight, pads=[1] * 4), "y", [2, 80, 7, 11])
    library = compile_model(save_model(g.model(), folder), folder / "model.so")
    expected = convolve(real_x, real_w, pads=(1,) * 4)
    actual = run_model(library, {"x": x}, folder)["y"]
    np.testing.assert_allclose(actual, expected, atol=2e-6 * np.abs(expected).max())
    program = run_tool("opt-tool", folder / "model.onnx", "--emit=exec").stdout
    return "@weftConvolutionI16" in program


def test_scales_that_leave_the_sum(folder):
    check_dequantized(folder, None, None)
    check_dequantized(folder, None, 0)


def test_scales_that_vary_within_a_sum(folder):
    assert not check_dequantized(folder, 1, None)
    assert not check_dequantized(folder, None, 1)


run_tests(globals())
