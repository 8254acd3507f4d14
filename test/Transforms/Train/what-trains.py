# RUN: %python %s %t
"""Which weights train, which of them as one, and that no run is overwritten."""

import numpy as np

from support.decoder import Decoder
from support.graph import Graph
from support.refusals import assert_refused
from support.runner import run_tests
from support.tools import run_command
from support.training import KEEP_GRADIENTS, compile_step, labelled, train

RANDOM = np.random.default_rng(0)
BATCH = {"x": RANDOM.standard_normal((2, 8), np.float32)}


def summed(g, y):
    g.output(g.op("ReduceSum", y, keepdims=0), "loss", [])
    return g.model()


def equal_layers():
    g, start = Graph(), np.linspace(-1, 1, 64, dtype=np.float32).reshape(8, 8)
    y = g.input("x", [2, 8])
    for name in "first", "second":
        y = g.op("Tanh", g.op("MatMul", y, g.constant(start, name)))
    return summed(g, y)


def gradients(model, folder, *flags, batch=BATCH):
    step = compile_step(model, folder, *KEEP_GRADIENTS, *flags)
    return train(step, [batch], folder).part("velocity")


def test_equal_layers_train_apart_unless_tied(folder):
    apart = gradients(equal_layers(), folder)
    assert not np.allclose(apart["first"], apart["second"])
    (tied,) = gradients(equal_layers(), folder, "--tie-weights").values()
    assert np.allclose(tied, apart["first"] + apart["second"], atol=1e-6)


def test_head_and_embedding_stay_tied(folder):
    counts = []
    for tied in True, False:
        decoder = Decoder(layer_count=1, tied_head=tied)
        found = gradients(decoder.model(), folder, batch=labelled(decoder, 4))
        counts.append(len(found))
    assert counts[0] == counts[1] - 1


def test_scales_of_resize_stay_fixed(folder):
    g = Graph()
    y = g.op("Mul", g.input("x", [2, 8]), g.weight("gain", [8]))
    scales = g.constant(np.array([1, 2], np.float32), "scales")
    assert set(gradients(summed(g, g.op("Resize", y, "", scales)), folder)) == {"gain"}


def test_slopes_at_zero(folder):
    for operator, slope in ("Softplus", 0.5), ("Asinh", 1), ("Atanh", 1):
        g = Graph()
        y = g.op(operator, g.constant(np.zeros(8, np.float32), "w"))
        found = gradients(summed(g, g.op("Mul", y, g.input("x", [2, 8]))), folder)
        assert np.allclose(found["w"], slope * BATCH["x"].sum(0), atol=1e-6), operator


def test_new_run_spares_a_checkpoint(folder):
    step = compile_step(equal_layers(), folder)
    checkpoint = train(step, [BATCH], folder, "--steps=3").checkpoint
    command = run_command(step, folder, "--steps=1", f"--checkpoint={checkpoint}")
    assert_refused(command, folder, "--resume", "--replace-checkpoint")


run_tests(globals())
