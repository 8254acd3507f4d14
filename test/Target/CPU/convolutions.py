# RUN: %python %s %t
"""The kernels for convolutions, on which transposed ones run by phases."""

import re
from pathlib import Path
from typing import Any

import numpy as np

from support.check_model import save_model
from support.contrib import check_contrib, normal
from support.graph import Graph
from support.runner import run_tests
from support.tensors import Array
from support.tools import compile_model, run_model, run_tool

#: By the name of its output, a filter's shape and its node's attributes.
Cases = dict[str, tuple[list[int], dict[str, Any]]]


def check(folder: Path, op_type: str, cases: Cases, *shapes: tuple[int, ...]) -> None:
    g = Graph()
    axes = ["height", "width"][4 - len(shapes[0]) :]
    x = g.input("x", ["batch", shapes[0][1], *axes])
    for name, (shape, attributes) in cases.items():
        weight = g.weight("filter", shape, np.prod(shape[1:]) ** -0.5)
        outputs = (
            shape[0] if op_type == "Conv" else shape[1] * attributes.get("group", 1)
        )
        y = g.op(op_type, x, weight, g.weight("bias", [outputs]), **attributes)
        g.output(y, name, ["batch", outputs, *(f"{name}_{axis}" for axis in axes)])
    random = np.random.default_rng(0)
    data_sets = {
        "x".join(map(str, shape)): {"x": normal(random, *shape)} for shape in shapes
    }
    check_contrib(g.model(), folder, {}, data_sets, via_onnx=True)


def test_the_kernel_is_chosen(folder: Path) -> None:
    g = Graph()
    x = g.input("x", [1, 4, "length"])
    for op_type in ("Conv", "ConvTranspose"):
        y = g.op(op_type, x, g.weight("filter", [4, 4, 4]), strides=[2])
        g.output(y, op_type.lower(), [1, 4, op_type])
    source = save_model(g.model(), folder)
    program = run_tool("opt-tool", source, "--emit=exec").stdout
    assert program.count("exec.launch @weftConvolution") == 2, program


def test_lines(folder: Path) -> None:
    cases: Cases = {
        "pointwise": ([5, 6, 1], {}),
        "halved": ([7, 6, 3], {"strides": [2], "pads": [1, 2]}),
        "sparse": ([13, 6, 2], {"strides": [5], "dilations": [3]}),
        "grouped": ([9, 2, 3], {"group": 3, "dilations": [2]}),
        "depthwise": ([6, 1, 5], {"group": 6, "pads": [2, 2]}),
    }
    check(folder, "Conv", cases, (2, 6, 211), (1, 6, 5), (0, 6, 9))


def test_images(folder: Path) -> None:
    cases: Cases = {
        "padded": ([5, 4, 3, 3], {"pads": [1, 1, 1, 1]}),
        "patches": ([7, 4, 4, 4], {"strides": [4, 4]}),
        "uneven": ([3, 4, 2, 3], {"strides": [3, 2], "dilations": [2, 1]}),
        "grouped": ([6, 2, 3, 2], {"group": 2, "dilations": [1, 3]}),
        "depthwise": ([8, 1, 3, 3], {"group": 4, "strides": [2, 1]}),
    }
    check(folder, "Conv", cases, (2, 4, 13, 37), (1, 4, 23, 4), (0, 4, 5, 5))


def test_groups_of_few_outputs(folder: Path) -> None:
    cases: Cases = {
        "padded": ([4, 1, 7, 7], {"group": 4, "pads": [3] * 4}),
        "halved": ([4, 1, 3, 3], {"group": 4, "strides": [2, 2], "pads": [1] * 4}),
        "uneven": ([6, 2, 2, 3], {"group": 2, "strides": [1, 2], "dilations": [2, 1]}),
        "single": ([1, 4, 3, 3], {"dilations": [1, 40], "pads": [0, 40, 0, 40]}),
    }
    shapes = (2, 4, 70, 45), (1, 4, 3, 3), (1, 4, 9, 7), (1, 4, 4, 4300)
    check(folder, "Conv", cases, *shapes)


def test_more_than_one_block_of_depth_and_outputs(folder: Path) -> None:
    cases: Cases = {
        "deep": ([7, 89, 3, 3], {}),
        "wide": ([263, 89, 1, 2], {}),
        "both": ([259, 89, 3, 3], {"strides": [1, 2]}),
    }
    check(folder, "Conv", cases, (2, 89, 7, 19))


def list_kernels(folder: Path) -> list[str]:
    program = run_tool("opt-tool", folder / "model.onnx", "--emit=exec").stdout
    return sorted(re.findall(r"exec.launch @weftConvolution(\w*)", program))


def test_winograd_and_its_near_misses(folder: Path) -> None:
    cases: Cases = {
        "padded": ([19, 17, 3, 3], {"pads": [1, 1, 1, 1]}),
        "plain": ([16, 17, 3, 3], {}),
        "halved": ([16, 17, 3, 3], {"strides": [1, 2]}),
        "dilated": ([16, 17, 3, 3], {"dilations": [2, 1], "pads": [1, 0, 1, 0]}),
        "few": ([15, 17, 3, 3], {}),
        "oblong": ([16, 17, 3, 2], {}),
    }
    sizes = (3, 3), (4, 4), (7, 10), (20, 15), (3, 301)
    check(
        folder,
        "Conv",
        cases,
        (2, 17, 9, 9),
        (0, 17, 5, 5),
        *((1, 17, *s) for s in sizes),
    )
    assert list_kernels(folder) == ["Packed"] * 4 + ["Winograd"] * 2


def test_winograd_over_several_slices_and_bands(folder: Path) -> None:
    cases: Cases = {"y": ([200, 131, 3, 3], {"pads": [1, 0, 1, 2]})}
    check(folder, "Conv", cases, (1, 131, 17, 21))
    assert list_kernels(folder) == ["Winograd"]


def convolve_extremes(folder: Path, x: Array, w: Array) -> None:
    g = Graph()
    y = g.op("Conv", g.input("x", list(x.shape)), w)
    g.output(y, "y", [1, len(w), x.shape[2] - 2, x.shape[3] - 2])
    library = compile_model(save_model(g.model(), folder), folder / "model.so")
    windows = np.lib.stride_tricks.sliding_window_view(x, (3, 3), (2, 3))
    expected = np.einsum("bcyxij,ocij->boyx", windows, w.astype(np.float64))
    actual = run_model(library, {"x": x}, folder)["y"]
    np.testing.assert_allclose(actual, expected, rtol=1e-3, atol=1e-5)


def test_winograd_keeps_extremes_to_their_windows(folder: Path) -> None:
    random = np.random.default_rng(0)
    x, w = normal(random, 1, 16, 13, 25), normal(random, 17, 16, 3, 3) / 20
    x[0, 3, 1, 2], x[0, 5, 6, 9], x[0, 15, 12, 24] = np.inf, np.nan, -np.inf
    x[0, 7, 9, 2:4] = 3e38
    w[0, 3, 1, 1], w[1, 3, 1, 1], w[2], w[16, 0, 0, 1] = 0, -1e-20, 0, np.inf
    convolve_extremes(folder, x, w)
    assert list_kernels(folder) == ["Winograd"]


def test_a_masked_filter_ignores_what_is_under_its_mask(folder: Path) -> None:
    random = np.random.default_rng(0)
    x, w = normal(random, 1, 16, 4, 25), normal(random, 16, 16, 3, 3) / 20
    w[15, :, 1], x[:, :, 1] = 0, 1e12
    convolve_extremes(folder, x, w)
    assert list_kernels(folder) == ["Packed"]


def test_a_filter_that_is_an_input(folder: Path) -> None:
    g = Graph()
    shapes = {"x": [1, 90, 6, 9], "w": [17, 90, 3, 3]}
    y = g.op("Conv", *(g.input(name, shape) for name, shape in shapes.items()))
    g.output(y, "y", [1, 17, 4, 7])
    random = np.random.default_rng(0)
    inputs = {name: normal(random, *shape) for name, shape in shapes.items()}
    check_contrib(g.model(), folder, {}, {"one": inputs})
    assert list_kernels(folder) == [""]


def test_epilogues(folder: Path) -> None:
    """A residual block, whose sum two convolutions feed, and a gate for each row."""
    g = Graph()
    shape = ["batch", 6, "height", "width"]
    x = g.input("x", shape)
    inner = g.op("Conv", x, g.weight("a", [6, 3, 3, 3], 0.2), group=2, pads=[1] * 4)
    inner = g.op("Mul", inner, g.weight("scale", [6, 1, 1]))
    y = g.op("Relu", g.op("Add", inner, g.op("Conv", x, g.weight("b", [6, 6, 1, 1]))))
    g.output(y, "y", shape)
    gated = g.op("Conv", y, g.weight("c", [2100, 6, 1, 1], 0.1))
    gated = g.op("Mul", gated, g.op("ReduceMax", x, [1, 3]))
    g.output(gated, "z", ["batch", 2100, "height", "width"])
    random = np.random.default_rng(0)
    data_sets = {
        str(batch): {"x": normal(random, batch, 6, 5, width)}
        for batch, width in ((3, 15), (1, 1))
    }
    check_contrib(g.model(), folder, {}, data_sets)


def test_transposed_lines(folder: Path) -> None:
    cases: Cases = {
        "even": ([4, 3, 8], {"strides": [4], "pads": [2, 2]}),
        "ragged": ([4, 3, 5], {"strides": [3], "output_padding": [2]}),
        "gaps": ([4, 2, 2], {"strides": [5], "pads": [1, 0]}),
        "coprime": ([4, 2, 3], {"strides": [3], "dilations": [2]}),
        "common_factor": ([4, 2, 3], {"strides": [4], "dilations": [2], "group": 2}),
        "depthwise": ([4, 1, 3], {"strides": [2], "group": 4, "pads": [1, 1]}),
    }
    check(folder, "ConvTranspose", cases, (2, 4, 19), (1, 4, 1))


def test_transposed_images(folder: Path) -> None:
    mixed = {"dilations": [2, 1], "pads": [2, 0, 1, 3], "output_padding": [1, 0]}
    cases: Cases = {
        "patches": ([4, 3, 2, 2], {"strides": [2, 2]}),
        "mixed": ([4, 3, 3, 4], {"strides": [2, 3], "group": 2, **mixed}),
        "cut": ([4, 2, 4, 3], {"strides": [3, 2], "output_shape": [13, 10]}),
        "extended": ([4, 2, 3, 3], {"strides": [3, 2], "output_shape": [16, 12]}),
    }
    check(folder, "ConvTranspose", cases, (2, 4, 5, 5))


if __name__ == "__main__":
    run_tests(globals())
