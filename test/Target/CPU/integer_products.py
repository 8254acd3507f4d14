# RUN: %python %s %t
"""MatMulInteger with stored weights is exact, also at the ends of a byte's range.

NumPy gives the sums, since ONNX Runtime's saturate on some CPUs.
"""

import os
import platform
from itertools import product
from pathlib import Path

import numpy as np

from support.check_model import save_model
from support.compare import assert_same
from support.graph import Graph
from support.runner import run_tests
from support.tensors import Array
from support.tools import compile_model, run_model, run_tool

DEPTH, WIDTH = 72, 19
TYPES = {"signed": np.int8, "unsigned": np.uint8}
ZEROS = {"signed": np.int8(-5), "unsigned": np.uint8(131)}
FLAGS = [f"--cpu={cpu}"] if (cpu := os.environ.get("KERNELS_FOR")) else []


def draw(random: np.random.Generator, kind: str, rows: int) -> Array:
    """The first rows hold only the lowest value, the highest and zero."""
    limits = np.iinfo(TYPES[kind])
    values = random.integers(limits.min, limits.max + 1, (rows, DEPTH))
    values[:3] = np.array([[limits.min], [limits.max], [0]])[:rows]
    return values.astype(TYPES[kind])


def test_all_signs(folder: Path) -> None:
    random = np.random.default_rng(0)
    g = Graph()
    for kind, dtype in TYPES.items():
        g.input(kind, ["rows", DEPTH], dtype)
    cases = {}
    for left, right, has_zeros in product(TYPES, TYPES, (False, True)):
        weight = draw(random, right, WIDTH).T
        zeros = (ZEROS[left], ZEROS[right]) if has_zeros else ()
        sums = g.op("MatMulInteger", left, weight, *zeros)
        name = f"{left}_by_{right}" + "_shifted" * has_zeros
        # Sums that become floats, as in a quantised layer, may take the tuned kernel.
        dtype = np.float32 if has_zeros or left != right else np.int32
        g.output(g.cast(sums, dtype), name, ["rows", WIDTH], dtype)
        cases[name] = left, weight, zeros or (0, 0), dtype
    library = compile_model(save_model(g.model(), folder), folder / "model.so", *FLAGS)

    for rows in (1, 13):
        inputs = {kind: draw(random, kind, rows) for kind in TYPES}
        expected = {}
        for name, (left, weight, (zero, weight_zero), dtype) in cases.items():
            centred = inputs[left].astype(np.int64) - zero
            sums = centred @ (weight.astype(np.int64) - weight_zero)
            expected[name] = sums.astype(dtype)
        assert_same(run_model(library, inputs, folder), expected, tolerance=0)


def test_a_zero_point_that_is_an_input(folder: Path) -> None:
    """Less one at either end, a byte needs nine bits."""
    random = np.random.default_rng(0)
    for kind, dtype in TYPES.items():
        g = Graph()
        x, zero = g.input("x", ["rows", DEPTH], dtype), g.input("zero", [], dtype)
        weight = draw(random, "unsigned", WIDTH).T
        sums = g.op("MatMulInteger", x, weight, zero, ZEROS["unsigned"])
        g.output(g.cast(sums, np.float32), "y", ["rows", WIDTH])
        source = save_model(g.model(), folder)
        library = compile_model(source, folder / "model.so", *FLAGS)
        rows = draw(random, kind, 13)
        for point in rows[:4, 0]:
            inputs = {"x": rows, "zero": np.array(point)}
            centred = rows.astype(np.int64) - point
            expected = centred @ (weight.astype(np.int64) - ZEROS["unsigned"])
            actual = run_model(library, inputs, folder)
            assert_same(actual, {"y": expected.astype(np.float32)}, tolerance=0)


def test_one_product_is_enough_without_a_dot_product(folder: Path) -> None:
    g = Graph()
    weight = draw(np.random.default_rng(0), "signed", WIDTH).T
    x, zero = g.input("x", ["rows", DEPTH], np.uint8), g.input("zero", [], np.uint8)
    sums = g.op("MatMulInteger", x, weight, zero)
    g.output(g.cast(sums, np.float32), "y", ["rows", WIDTH])
    source = save_model(g.model(), folder)
    cpus = {
        "x86_64": ("haswell", "alderlake"),
        "aarch64": ("cortex-a53", "neoverse-n1"),
    }
    for count, cpu in enumerate(cpus[platform.machine()], 1):
        program = run_tool("opt-tool", source, "--emit=exec", f"--cpu={cpu}").stdout
        assert program.count("exec.launch @weftLinear") == count, program


if __name__ == "__main__":
    run_tests(globals())
