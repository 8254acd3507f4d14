# RUN: %python %s %t
"""A decoder's gradients follow ONNX Runtime's loss, whatever flags save memory."""

import json
import re
from dataclasses import replace

import numpy as np

from support.check_model import save_model
from support.compare import assert_same
from support.decoder import Decoder
from support.graph import Graph
from support.reference import Reference
from support.runner import run_tests
from support.tools import compile_model, count_ops, run_command, run_tool
from support.training import (
    IGNORED_LABEL,
    KEEP_GRADIENTS,
    compile_step,
    cross_entropy,
    initializers,
    labelled,
    slope,
    train,
    with_weights,
)

DECODER = Decoder(vocabulary=37, width=16, head_size=4, mlp_width=24, layer_count=1)
BATCH = labelled(DECODER, length=7, past=2)


def check_gradients(model, step, batch, folder, tolerance=2e-3):
    """Moves each weight along a mix of its gradient and a random direction."""
    inputs = {name: value for name, value in batch.items() if name != "labels"}

    def loss(weights):
        logits = Reference(with_weights(model, weights)).run(inputs)["logits"]
        return cross_entropy(logits, batch["labels"])

    run, start = train(step, [batch], folder), initializers(model)
    assert np.isclose(run.losses[0], loss({}), rtol=tolerance / 20)
    random = np.random.default_rng(0)
    for name, gradient in run.part("velocity").items():
        size = np.linalg.norm(gradient)
        noise = random.normal(size=gradient.shape)
        direction = gradient / size + noise / np.linalg.norm(noise)
        expected = slope(loss, {name: start[name]}, name, direction, 5e-3)
        actual = (gradient * direction).sum()
        assert np.isclose(actual, expected, tolerance, 2e-5), (name, actual, expected)
    return run


def test_whole_head_and_tied_weights(folder):
    model = DECODER.model()
    step = compile_step(model, folder, *KEEP_GRADIENTS, "--lm-head-chunk=off")
    run = check_gradients(model, step, BATCH, folder)
    learned = {name for name in initializers(model) if name.endswith(".weight")}
    assert set(run.part("weight")) == learned | {"embedding"}


def test_sliced_head_and_recomputed_layers(folder):
    decoder = replace(DECODER, layer_count=2, tied_head=False)
    model, batch = decoder.model(), labelled(decoder, length=100, past=3)
    batch["attention_mask"][1, :5] = 0
    flags = ("--recompute", "--lm-head-chunk=48")
    step = compile_step(model, folder, *KEEP_GRADIENTS, *flags)
    check_gradients(model, step, batch, folder)

    batch["labels"][:] = IGNORED_LABEL
    run = train(step, [batch], folder)
    assert run.losses == [0]
    assert not any(gradient.any() for gradient in run.part("velocity").values())


def test_sliced_head_with_bias_scale_and_softcap(folder):
    g = Graph()
    ids = g.input("input_ids", ["batch", "length"], np.int64)
    x = g.op("Gather", g.weight("table", [37, 8]), ids)
    x = g.op(
        "Add", g.op("MatMul", x, g.weight("head", [8, 37])), g.weight("bias", [37])
    )
    x = g.op("Mul", g.op("Tanh", g.op("Div", g.op("Mul", x, 0.5), 3.0)), 3.0)
    g.output(x, "logits", ["batch", "length", 37])
    model = g.model()
    step = compile_step(model, folder, *KEEP_GRADIENTS, "--lm-head-chunk=4")
    batch = {name: BATCH[name] for name in ("input_ids", "labels")}
    run = check_gradients(model, step, batch, folder)
    assert set(run.part("weight")) == {"table", "head", "bias"}
    fused = compile_model(folder / "model.onnx", folder / "fused.mlir").read_text()
    assert re.search(r"lm_head.*bias\(.*scale.*softcap", fused)


def test_autocast_keeps_f32_weights(folder):
    model = DECODER.model()
    step = compile_step(model, folder, *KEEP_GRADIENTS, "--autocast=bf16")
    run = check_gradients(model, step, BATCH, folder, tolerance=5e-2)
    start = initializers(model)
    expected = {n: start[n] - 1e-3 * g for n, g in run.part("velocity").items()}
    assert len(expected) == 11
    assert_same(run.part("weight"), expected, 1e-7)


def test_trainable(folder):
    model = DECODER.model()
    flags = (r"--trainable=mlp\.(up|down)", "--trainable=embedding")
    step = compile_step(model, folder, *KEEP_GRADIENTS, *flags)
    assert set(check_gradients(model, step, BATCH, folder).part("weight")) == {
        "layers.0.mlp.up.weight",
        "layers.0.mlp.down.weight",
        "embedding",
    }


def test_a_weight_inside_a_sine(folder):
    g = Graph()
    y = g.op("MatMul", g.input("x", [2, 4]), g.weight("w", [4, 4]))
    y = g.op("Sin", g.op("Mul", y, g.weight("alpha", [4])))
    time, ladder = g.input("time", [2, 1]), 0.1 ** np.arange(4, dtype=np.float32)
    angles = g.op("Mul", time, g.constant(ladder, "ladder"))
    angles = g.op("Add", angles, g.op("Mul", time, g.weight("learned", [4])))
    y = g.op("Mul", y, g.op("Cos", angles))
    g.output(g.op("ReduceSum", y, keepdims=0), "loss", [])
    source, step = save_model(g.model(), folder), folder / "step.mlir"
    summary = run_tool("opt-tool", source, "-o", step, "--train").stderr
    assert "weight:learned" in step.read_text()
    assert "weight:alpha" in step.read_text()
    assert "'ladder' stays fixed" in summary


def test_recomputing_saves_memory(folder):
    decoder = replace(DECODER, layer_count=3, mlp_width=512)
    source, batch = save_model(decoder.model(), folder), labelled(decoder, 64)
    flags = ("--train", *KEEP_GRADIENTS)
    kept = compile_model(source, folder / "kept.mlir", *flags)
    again = compile_model(source, folder / "again.mlir", *flags, "--recompute")
    tidied = compile_model(again, folder / "tidied.mlir", "--cse", "--weft-normalize")
    assert count_ops(tidied)["linear"] == count_ops(again)["linear"]
    assert count_ops(tidied)["linear"] > count_ops(kept)["linear"]

    gradients, arenas = [], []
    for mlir in (kept, tidied):
        step = compile_model(mlir, mlir.with_suffix(".so"))
        gradients.append(train(step, [batch], folder).part("velocity"))
        report = run_tool(*run_command(step, folder, "--repeat=1")).stdout
        arenas.append(json.loads(report)["ranks"][0]["arena_bytes"])
    assert_same(*gradients, 1e-6)
    assert arenas[1] < 0.75 * arenas[0], arenas


run_tests(globals())
