# RUN: %python %s %t
"""--calibrate rounds as GPTQ does, and spends its budget where rounding harms most."""

import numpy as np
import onnx

from support import layers
from support.calibration import calibrate_flag
from support.check_model import save_model
from support.graph import Graph
from support.quantization import BLOCK, read_stored, relative_error
from support.reference import Reference
from support.runner import run_tests
from support.tools import compile_model, run_model, run_tool

# More than two bands each, with remainders.
DEPTH, COLUMNS = 150, 134
DAMPING = 0.3
RANDOM = np.random.default_rng(0)
MIXER = RANDOM.normal(size=(12, DEPTH)) * RANDOM.uniform(0.1, 1, DEPTH)
WEIGHT = RANDOM.normal(size=(DEPTH, COLUMNS)).astype(np.float32)
PLAIN = "--quantize-activations=float"


def correlated(rows, seed):
    random = np.random.default_rng(seed)
    x = random.normal(size=(rows, 12)) @ MIXER + random.normal(0, 0.1, (rows, DEPTH))
    return {"x": x.astype(np.float32)}


def linear(folder, transposed=False, depth=DEPTH):
    g = Graph()
    w = g.constant(WEIGHT[:depth].T if transposed else WEIGHT[:depth], "w")
    y = g.op("Gemm", g.input("x", ["rows", depth]), w, transB=int(transposed))
    g.output(y, "y", ["rows", COLUMNS])
    return save_model(g.model(), folder)


def applied_weight(source, folder, *flags):
    library = compile_model(source, folder / "model.so", PLAIN, *flags)
    return run_model(library, {"x": np.eye(DEPTH, dtype=np.float32)}, folder)["y"]


def gptq(x, scales, lowest, highest):
    """The paper's own form, with the inverse, and the strongest inputs first."""
    gram = x.T.astype(np.float64) @ x
    powers = np.diag(gram)
    gram = gram + np.diag(DAMPING * (powers + np.sort(powers)[DEPTH // 2]))
    order = np.argsort(powers)[::-1]
    factor = np.linalg.cholesky(np.linalg.inv(gram[order][:, order])).T
    rest, result = WEIGHT[order].astype(np.float64), np.empty_like(WEIGHT)
    for i, k in enumerate(order):
        result[k] = np.rint(rest[i] / scales[k]).clip(lowest, highest) * scales[k]
        rest[i:] -= np.outer(factor[i, i:], (rest[i] - result[k]) / factor[i, i])
    return result


def test_as_gptq(folder):
    samples = [correlated(rows, rows) for rows in (200, 0, 77)]
    x = np.concatenate([each["x"] for each in samples])
    calibrate = calibrate_flag(folder, samples)
    for scheme, block, limits, transposed in (
        ("int4", BLOCK, (-8, 7), False),
        ("int4", BLOCK, (-8, 7), True),
        ("int8", DEPTH, (-127, 127), False),
    ):
        source, flags = linear(folder, transposed), (f"--quantize={scheme}", calibrate)
        scales = read_stored(source, *flags)[f"w.{scheme}.scales"].astype(np.float32)
        expected = gptq(x, scales.repeat(block, axis=0), *limits)
        actual = applied_weight(source, folder, *flags)
        # A near tie may fall either way, which changes the rest of its column.
        assert np.isclose(actual, expected, rtol=1e-6).all(axis=0).mean() > 0.9


def test_other_inputs_gain(folder):
    source, x = linear(folder), correlated(300, seed=1)["x"]
    calibrate = calibrate_flag(folder, [correlated(300, seed=2)], "pb")
    for scheme in "--quantize=int4", "--quantize=fp8":
        plain, calibrated = (
            np.linalg.norm(x @ (applied_weight(source, folder, *flags) - WEIGHT))
            for flags in ([scheme], [scheme, calibrate])
        )
        assert calibrated < 0.5 * plain


def test_integer_products_in_onnx_gain(folder):
    depth = 144
    source, x = linear(folder, depth=depth), correlated(300, seed=1)["x"][:, :depth]
    sample = {"x": correlated(300, seed=2)["x"][:, :depth].copy()}
    errors = []
    for flags in (), (calibrate_flag(folder, [sample]),):
        output = compile_model(source, folder / "out.onnx", "--quantize=int8", *flags)
        # The exporter checks the pairs' limit, and uses floats where it does not hold.
        assert b"MatMulInteger" in output.read_bytes()
        y = Reference(onnx.load(output)).run({"x": x.copy()})["y"]
        errors.append(relative_error(y, x @ WEIGHT[:depth]))
    assert errors[1] < 0.8 * errors[0] < 0.02, errors


def test_samples_that_say_nothing(folder):
    source = linear(folder)
    plain = applied_weight(source, folder, "--quantize=int4")
    for filler in 0, np.nan, 3e30:
        sample = {"x": np.full((5, DEPTH), filler, np.float32)}
        flags = "--quantize=int4", calibrate_flag(folder, [sample])
        assert np.array_equal(applied_weight(source, folder, *flags), plain)
        summary = run_tool("opt-tool", source, *flags, "-o", folder / "out.mlir").stderr
        assert "not calibrated: 1 matrix" in summary


def test_inputs_without_names_keep_their_samples(folder):
    matrix, rows = f"tensor<{DEPTH}x{COLUMNS}xf32>", f"tensor<?x{DEPTH}xf32>"
    result = f"tensor<?x{COLUMNS}xf32>"
    source = folder / "unnamed.mlir"
    source.write_text(f"""
      func.func @main(%unused: {rows}, %x: {rows}) -> {result} {{
        %w = weft.constant dense<"0x{WEIGHT.tobytes().hex()}"> : {matrix}
        %y = weft.linear %x, %w : {rows}, {matrix} to {result}
        return %y : {result}
      }}""")
    x = correlated(300, seed=2)["x"]
    flags = (
        "--quantize=int8",
        calibrate_flag(folder, [{"input_0": 0 * x, "input_1": x}]),
    )
    stored = read_stored(source, *flags)
    scales = stored["constant.int8.scales"]
    expected = gptq(x, scales.repeat(DEPTH, axis=0), -127, 127)
    assert np.isclose(stored["constant.int8"] * scales, expected).all(0).mean() > 0.9


def test_an_unknown_operator_after_the_last_layer(folder):
    g = Graph()
    y = g.op("MatMul", g.input("x", ["rows", DEPTH]), g.constant(WEIGHT, "w"))
    g.output(g.op("Det", g.op("Reshape", y, [-1, 2, 2])), "y", ["count"])
    source = save_model(g.model(), folder)
    flags = "--quantize=int4", calibrate_flag(folder, [correlated(40, seed=2)])
    summary = run_tool("opt-tool", source, *flags, "-o", folder / "out.onnx").stderr
    assert "calibrated: 1 matrix" in summary and "narrow weights" not in summary


def test_budget(folder):
    """Eight equal matrices, of which the fourth counts most."""
    g = Graph()
    x = g.input("x", ["rows", 64])
    for number in range(8):
        change = layers.linear(g, f"layer{number}", x, 64, 64, bias=False)
        x = g.op("Add", x, g.op("Mul", g.op("Tanh", change), 0.1 + (number == 3)))
    g.output(x, "y", ["rows", 64])
    source = save_model(g.model(), folder)
    sample = {"x": RANDOM.standard_normal((300, 64), np.float32)}
    flags = "--quantize=int4", calibrate_flag(folder, [sample])

    def wider(*budget):
        return [x for x in read_stored(source, *flags, *budget) if x.endswith("int8")]

    assert wider() == ["layer3.weight.int8"]
    assert wider("--bit-budget=4.9") == []
    assert len(wider("--bit-budget=6.6")) == 4
    summary = run_tool("opt-tool", source, *flags, "-o", folder / "out.mlir").stderr
    assert "8 matrices on 1 sample, at 5.00 bits for each weight" in summary


run_tests(globals())
