# RUN: %python %s %t
"""Types of 8 bits or fewer are decoded and encoded as ml_dtypes does."""

import ml_dtypes
import numpy as np
import onnx

from support.check_model import save_model
from support.graph import Graph, onnx_type
from support.runner import run_tests
from support.tools import compile_model, run_model

EIGHT_BITS = ["float8_e4m3fn", "float8_e4m3fnuz", "float8_e5m2", "float8_e5m2fnuz"]
FLOATS = [*EIGHT_BITS, "float4_e2m1fn"]
INTEGERS = ["int4", "uint4", "int2", "uint2"]
SCALE = "float8_e8m0fnu"


def every_code(name):
    dtype = np.dtype(getattr(ml_dtypes, name))
    info = ml_dtypes.iinfo if name in INTEGERS else ml_dtypes.finfo
    return np.arange(2 ** info(dtype).bits).astype(np.uint8).view(dtype)


def check(g, folder, inputs, expected, via="so"):
    """Values match exactly, and so do the signs of zeros."""
    compiled = compile_model(save_model(g.model(), folder), folder / f"out.{via}")
    if via == "onnx":
        onnx.checker.check_model(compiled, full_check=True)
    outputs = run_model(compiled, inputs, folder)
    for name, wanted in expected.items():
        assert outputs[name].dtype == wanted.dtype, name
        actual, wanted = outputs[name].astype(float), wanted.astype(float)
        np.testing.assert_array_equal(actual, wanted, name, strict=True)
        zeros = wanted == 0
        assert (np.signbit(actual[zeros]) == np.signbit(wanted[zeros])).all(), name


def test_every_code_is_decoded(folder):
    """From an input by native code, and from a constant by whatever folds it."""
    g, inputs, expected = Graph(opset=25), {}, {}
    for name in [*FLOATS, SCALE, *INTEGERS]:
        inputs[name] = codes = every_code(name)
        sources = g.input(name, [f"{name}_count"], codes.dtype), g.constant(codes)
        for kind, source in zip(("given", "stored"), sources, strict=True):
            g.output(g.cast(source, np.float32), f"{kind}_{name}", [None])
            expected[f"{kind}_{name}"] = codes.astype(np.float32)
    check(g, folder, inputs, expected)


def sweep(name):
    """Each value, each tie, the floats on both sides of those, and far outliers."""
    values = every_code(name).astype(np.float32)
    values = np.unique(values[np.isfinite(values)])
    beyond = 2 * values[-1] - values[-2]
    values = np.float32([-beyond, *values, beyond])
    points = np.concatenate([values, (values[1:] + values[:-1]) / 2])
    near = [np.nextafter(points, np.float32(side)) for side in (-np.inf, np.inf)]
    special = [-0.0, 1e-30, -1e-30, 1e30, -1e30]
    special += [np.inf, -np.inf, np.nan] * (name in EIGHT_BITS)
    return np.concatenate([points, *near, np.float32(special)])


def test_a_sweep_is_encoded(folder):
    g, inputs, expected = Graph(opset=25), {}, {}
    for name in FLOATS:
        dtype = every_code(name).dtype
        inputs[g.input(name, [f"{name}_count"])] = x = sweep(name)
        top = float(ml_dtypes.finfo(dtype).max)
        for saturate in (1, 0) if name in EIGHT_BITS else (1,):
            y = g.op("Cast", name, to=onnx_type(dtype), saturate=saturate)
            g.output(y, f"{name}_{saturate}", [None], dtype)
            limited = x.clip(-top, top) if saturate else x
            expected[f"{name}_{saturate}"] = limited.astype(dtype)
    check(g, folder, inputs, expected)


def test_scales_are_rounded_up(folder):
    g, dtype = Graph(opset=25), every_code(SCALE).dtype
    powers = 2.0 ** np.arange(-126, 127)[:, None]
    x = (powers * [1, 1.001, 1.5, 1.999]).astype(np.float32)
    g.output(g.cast(g.input("x", ["powers", 4]), dtype), "y", ["powers", 4], dtype)
    check(g, folder, {"x": x}, {"y": (powers * [1, 2, 2, 2]).astype(dtype)})


def check_packed(folder, names, *outputs):
    """They are too large to stand in the IR, and their last byte is partly used."""
    random = np.random.default_rng(0)
    g, expected, rows = Graph(opset=25), {}, np.array([12, 0, 7])
    g.input("rows", ["count"], np.int64)
    for name in names:
        for width in (5, 131):
            weight = random.choice(every_code(name), (13, width))
            for field in ("raw", "typed"):
                label = f"{name}_{width}_{field}"
                stored = g.constant(weight)
                if field == "typed":
                    tensor = g._proto.initializer[-1]
                    tensor.int32_data[:] = tensor.raw_data
                    tensor.ClearField("raw_data")
                y = g.op("Gather", g.cast(stored, np.float32), "rows")
                g.output(y, label, ["count", width])
                expected[label] = weight.astype(np.float32)[rows]
    for via in outputs:
        check(g, folder, {"rows": rows}, expected, via)


def test_packed_integers(folder):
    check_packed(folder, INTEGERS, "so", "mlir", "onnx")


def test_packed_floats(folder):
    check_packed(folder, ["float4_e2m1fn"], "so", "mlir", "onnx")


run_tests(globals())
