# RUN: %python %s %t
# REQUIRES: mpi
"""Shards and replicas train to the weights that one process gets."""

from dataclasses import replace

import numpy as np

from support import layers
from support.compare import assert_same
from support.decoder import Decoder
from support.graph import Graph
from support.runner import run_tests
from support.tools import run_command, run_tool
from support.training import (
    KEEP_GRADIENTS,
    compile_step,
    dropping_model,
    labelled,
    train,
)

# Three ranks repeat a head of keys and values, and pad the vocabulary.
DECODER = Decoder(37, width=16, heads=6, head_size=4, mlp_width=24, layer_count=1)
SGD = (*KEEP_GRADIENTS, "--learning-rate=0.1")


def test_shards_and_replicas(folder):
    model, whole = DECODER.model(), labelled(DECODER, length=6, past=1, rows=4)
    halves = [{n: x[rows] for n, x in whole.items()} for rows in ([0, 1], [2, 3])]
    step = compile_step(model, folder, *SGD)
    alone = train(step, [whole], folder / "alone", "--steps=3")

    def check(run):
        assert_same(run.state, alone.state)
        assert np.allclose(run.losses, alone.losses[-len(run.losses) :], rtol=1e-5)

    check(train(step, halves, folder, "--steps=3", ranks=2))
    step = compile_step(model, folder, *SGD, "--tensor-parallel=2", "--recompute")
    early = train(step, halves, folder / "early", "--steps=2", ranks=4)
    resume = f"--resume={early.checkpoint}"
    check(train(step, halves, folder, resume, ranks=4))
    step = compile_step(model, folder, *SGD, "--tensor-parallel=3")
    check(train(step, [whole], folder, resume, ranks=3))


def test_prodigy_sums_over_shards(folder):
    model, batches = replace(DECODER, tied_head=False).model(), [labelled(DECODER, 6)]
    runs = []
    for ranks in (1, 3):
        flags = ("--optimizer=prodigy", f"--tensor-parallel={ranks}")
        step = compile_step(model, folder, *flags, "--lm-head-chunk=off")
        runs.append(train(step, batches, folder, "--steps=8", ranks=ranks))
    alone, sharded = (run.state["prodigy.growth"] for run in runs)
    assert alone > 1e-5
    assert np.isclose(sharded, alone, rtol=1e-2, atol=0)


def mlp(drops=False):
    """The gradient of `scale` has the zeros of the mask behind the sharded part."""
    g = Graph()
    x = g.input("x", [1, 1, 128])
    hidden = layers.gelu_erf(g, layers.linear(g, "up", x, 128, 130))
    y = g.op("Add", x, layers.linear(g, "down", hidden, 130, 128))
    y = g.op("Dropout", y, 0.5, np.bool_(drops))
    y = g.op("Mul", y, g.weight("scale", [128]))
    g.output(g.op("ReduceSum", y, keepdims=0), "loss", [])
    return g.model(), [{"x": np.linspace(-1, 1, 128, dtype=np.float32)[None, None]}]


def test_resuming_sharded_int8_state(folder):
    model, batches = mlp()
    step = compile_step(model, folder, "--tensor-parallel=2", "--optimizer-state=int8")
    unbroken = train(step, batches, folder, "--steps=3", ranks=2)
    assert "up.weight on 2 shards" in unbroken.part("coded mean")
    early = train(step, batches, folder, "--steps=2", ranks=2)
    resumed = train(step, batches, folder, f"--resume={early.checkpoint}", ranks=2)
    assert_same(resumed.state, unbroken.state, 0)
    whole = compile_step(model, folder, "--optimizer-state=int8")
    command = run_command(whole, folder, f"--resume={early.checkpoint}")
    assert "on 2 shards" in run_tool(*command, status=1).stderr


def test_recomputing_bf16_shards_with_dropout(folder):
    model, batches = mlp(drops=True)
    exact = train(compile_step(model, folder, *KEEP_GRADIENTS), batches, folder / "f32")
    flags = "--tensor-parallel=2", "--autocast=bf16", "--recompute"
    step = compile_step(model, folder, *KEEP_GRADIENTS, *flags)
    narrow = train(step, batches, folder, ranks=2).part("velocity")
    for name, gradient in exact.part("velocity").items():
        assert np.linalg.norm(narrow[name] - gradient) < 0.03 * np.linalg.norm(gradient)


def test_shards_drop_the_same(folder):
    model, batches = mlp(drops=True)
    alone = train(compile_step(model, folder, *KEEP_GRADIENTS), batches, folder)
    assert 32 < np.count_nonzero(alone.part("velocity")["scale"]) < 96
    step = compile_step(model, folder, *KEEP_GRADIENTS, "--tensor-parallel=2")
    assert_same(train(step, batches, folder, ranks=2).state, alone.state)


def test_replicas_drop_differently(folder):
    step = compile_step(dropping_model(4096, 0.5), folder, *KEEP_GRADIENTS)
    run = train(step, [{"x": np.ones(4096, np.float32)}] * 2, folder, ranks=2)
    # The mean of two masks of 0 and 2.
    shares = [(run.part("velocity")["a"] == mean).mean() for mean in (0, 1, 2)]
    assert np.allclose(shares, [0.25, 0.5, 0.25], atol=0.04), shares


run_tests(globals())
