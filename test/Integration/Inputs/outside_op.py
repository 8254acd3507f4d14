"""What outside-opt, of examples/outside_compiler, makes of its own op."""

import re

import numpy as np
from onnx import numpy_helper

from support import layers
from support.check_model import save_model
from support.compare import assert_same
from support.graph import Graph
from support.library import Library
from support.precision import TOLERANCES
from support.quantization import round_weight
from support.ranks import Job
from support.reference import Reference
from support.runner import run_tests
from support.tools import compile_model, run_tool

WIDTH, INNER = 64, 128
INPUTS = {"x": np.random.default_rng(0).normal(size=(4, 3, WIDTH)).astype(np.float32)}


def two_mlps():
    g = Graph()
    x = g.input("x", ["batch", "length", WIDTH])
    for name in "ab":
        up = g.op("Relu", layers.linear(g, f"{name}.up", x, WIDTH, INNER, False))
        down = layers.linear(
            g, f"{name}.down", g.op("Mul", up, up), INNER, WIDTH, False
        )
        x = g.op("Add", x, down)
    g.output(x, "y", ["batch", "length", WIDTH])
    return g.model()


EXPECTED = Reference(two_mlps()).run(INPUTS)


def build(folder, *flags):
    """Returns the IR after the passes, and leaves it compiled in model.so."""
    fused = compile_model(save_model(two_mlps(), folder), folder / "fused.mlir")
    own, out = folder / "own.mlir", folder / "out.mlir"
    run_tool("outside-opt", fused, own, "--pass-pipeline=func.func(outside-fuse)")
    run_tool("outside-opt", own, out, *flags)
    run_tool("outside-opt", out, folder / "model.so")
    return out.read_text()


def own_ops(text):
    return re.findall(r"outside\.squared_relu .*", text)


def check_alone(folder, tolerance, expected=EXPECTED):
    with Library(folder / "model.so") as library:
        assert_same(library.run(INPUTS), expected, tolerance)


def test_compiles(folder):
    assert len(own_ops(build(folder, "--verify"))) == 2
    check_alone(folder, 1e-5)


def test_shards(folder):
    first, second = own_ops(build(folder, "--tensor-parallel=2"))
    assert all(f"tensor<{WIDTH}x{INNER // 2}xf32>" in op for op in (first, second))
    with Job(folder / "model.so", shards=2) as job:
        assert_same(job.run(INPUTS), EXPECTED, 1e-5)


def test_autocasts(folder):
    first, second = own_ops(build(folder, "--autocast=bf16"))
    assert all(f"tensor<{WIDTH}x{INNER}xbf16>" in op for op in (first, second))
    check_alone(folder, TOLERANCES["bf16"])


def test_quantises(folder):
    text = build(folder, "--quantize=int8", "--quantize-activations=float")
    weights = re.findall(r"outside\.squared_relu %\w+, (%\w+)", text)
    assert len(weights) == 2
    assert all(f"{weight} = weft.dequantize" in text for weight in weights)
    model = two_mlps()
    for stored in model.graph.initializer:
        rounded = round_weight(numpy_helper.to_array(stored), "int8", stored.name, {})
        stored.CopyFrom(numpy_helper.from_array(rounded, stored.name))
    check_alone(folder, 1e-5, Reference(model).run(INPUTS))


def test_stages(folder):
    stages = build(folder, "--pipeline-stages=2").split("= weft.stage ")[1:]
    assert [len(own_ops(stage)) for stage in stages] == [1, 1]
    with Job(folder / "model.so", stages=2) as job:
        assert_same(job.run(INPUTS), EXPECTED, 1e-5)


run_tests(globals())
