# RUN: %python %s %t
"""In models as exporters write them, what trains is what PyTorch would train."""

import numpy as np

from support.check_model import save_model
from support.compare import assert_same
from support.graph import Graph
from support.reference import Reference
from support.runner import run_tests
from support.tools import compile_model, run_command, run_tool
from support.training import (
    KEEP_GRADIENTS,
    compile_step,
    dropping_model,
    initializers,
    train,
    write_batches,
)

random = np.random.default_rng(0)


def normal(*shape):
    return random.standard_normal(shape, np.float32)


def summed(g, y):
    g.output(g.op("ReduceSum", y, keepdims=0), "loss", [])
    return g.model()


def gradients(model, folder, *flags, **batch):
    step = compile_step(model, folder, *KEEP_GRADIENTS, *flags)
    return train(step, [batch], folder).part("velocity")


def test_parameters_that_were_stored_once(folder):
    g, x = Graph(), normal(32)
    first = g.constant(np.zeros(32, np.float32), "first")
    second = g.op("Identity", first)
    y = g.op("Add", g.op("Mul", g.input("x", [32]), first), second)
    found = gradients(summed(g, y), folder, x=x)
    assert_same(found, {first: x, second: np.ones_like(x)})


def test_parameters_that_were_merged(folder):
    g = Graph()
    zeros = g.constant(np.zeros(32, np.float32), "zeros")
    y = g.op("Add", g.op("Tanh", g.op("Add", g.input("x", [32]), zeros)), zeros)
    source = save_model(summed(g, y), folder)
    summary = run_tool("opt-tool", source, "--train", "-o", folder / "step.mlir").stderr
    assert "'zeros' trains as one weight in 2 places" in summary


def test_small_parameters(folder):
    g, x = Graph(), normal(32)
    y = g.op("Mul", g.input("x", [32]), g.op("Gather", g.weight("gates", [24]), 3))
    y = g.op("Add", y, g.weight("head.bias", [1]))
    expected = {"gates": (np.arange(24) == 3) * x.sum(), "head.bias": np.float32([32])}
    assert_same(gradients(summed(g, y), folder, x=x), expected)


def test_statistics_stay_fixed(folder):
    g = Graph()
    parts = [g.weight(n, [4], 0.1, 1) for n in ("scale", "bias", "mean", "variance")]
    y = g.op("BatchNormalization", g.input("x", [2, 4, 3]), *parts)
    assert set(gradients(summed(g, y), folder, x=normal(2, 4, 3))) == {"scale", "bias"}


def test_a_mask_of_zeros_and_ones_stays_fixed(folder):
    g = Graph()
    mask = g.constant(np.tril(np.ones((8, 8), np.float32)), "mask")
    y = g.op("Mul", g.op("MatMul", g.input("x", [8, 8]), g.weight("w", [8, 8])), mask)
    assert set(gradients(summed(g, y), folder, x=normal(8, 8))) == {"w"}


def test_a_row_that_sees_nothing_adds_nothing(folder):
    g = Graph()
    scores = g.op("MatMul", g.input("x", ["rows", 8]), g.weight("w", [8, 4]))
    y = g.op("Softmax", g.op("Add", scores, g.input("mask", ["rows", 4])), axis=-1)
    y = g.op("Where", g.op("IsNaN", y), 0.0, y)
    model, x, mask = summed(g, g.op("Mul", y, y)), normal(3, 8), normal(3, 4)
    mask[0] = -np.inf
    others = gradients(model, folder / "others", x=x[1:], mask=mask[1:])
    assert_same(gradients(model, folder, x=x, mask=mask), others)


def test_a_frequent_token_in_bf16(folder):
    g, count = Graph(), 2048
    x = g.op("Gather", g.weight("types", [2, 8]), g.input("ids", [1, count], np.int64))
    model = summed(g, g.op("MatMul", x, g.weight("w", [8, 8], 0.1, 1)))
    ids = np.zeros((1, count), np.int64)
    row = gradients(model, folder, "--autocast=bf16", ids=ids)["types"][0]
    assert np.allclose(row, count * initializers(model)["w"].sum(1), rtol=2e-2)


def test_a_sharded_head_of_any_name(folder):
    g = Graph()
    ids = g.input("ids", ["batch", "length"], np.int64)
    x = g.op("Tanh", g.op("Gather", g.weight("table", [64, 8]), ids))
    g.output(g.op("MatMul", x, g.weight("head", [8, 64])), "y", ["batch", "length", 64])
    flags = "--train", "--tensor-parallel=2"
    step = compile_model(save_model(g.model(), folder), folder / "step.mlir", *flags)
    assert "weight:head" in step.read_text()


def test_trained_weights_come_without_dropout(folder):
    batch = {"x": normal(64)}
    run = train(compile_step(dropping_model(64, 0.1), folder), [batch], folder)
    flag = f"--trained-weights={run.checkpoint}"
    trained = compile_model(folder / "model.onnx", folder / "trained.onnx", flag)
    expected = sum(run.part("weight").values()) @ batch["x"]
    assert np.isclose(Reference(trained).run(batch)["loss"], expected, 1e-4)


def test_dropout_of_a_constant_goes_too_and_small_weights_verify(folder):
    g = Graph()
    dropped = g.op("Dropout", g.op("Range", 1.0, 5.0, 1.0), 0.5, np.True_)
    scaled = g.op("Mul", g.op("Mul", g.input("x", [4]), g.weight("w", [4])), dropped)
    g.output(g.op("ReduceSum", scaled, keepdims=0), "loss", [])
    batch = {"x": normal(4)}
    run = train(compile_step(g.model(), folder), [batch], folder)
    flags = f"--trained-weights={run.checkpoint}", "--verify"
    trained = compile_model(folder / "model.onnx", folder / "trained.onnx", *flags)
    expected = (run.part("weight")["w"] * batch["x"]) @ [1, 2, 3, 4]
    assert np.isclose(Reference(trained).run(batch)["loss"], expected, 1e-4)


def test_a_broken_update_is_not_saved(folder):
    g = Graph()
    y = g.op("Mul", g.input("x", [4]), g.weight("w", [4]))
    step = compile_step(summed(g, g.op("Sqrt", g.op("Mul", y, y))), folder)
    file = train(step, [{"x": normal(4)}], folder).checkpoint
    saved = file.read_bytes()
    write_batches(folder, [{"x": np.zeros(4, np.float32)}])
    command = run_command(step, folder, f"--resume={file}", f"--checkpoint={file}")
    assert "not finite" in run_tool(*command, status=1).stderr
    assert file.read_bytes() == saved


run_tests(globals())
