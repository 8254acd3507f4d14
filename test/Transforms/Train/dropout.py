# RUN: %python %s %t
"""Dropout drops the given share, and its gradient has the mask of its result."""

import numpy as np

from support.runner import run_tests
from support.training import KEEP_GRADIENTS, compile_step, dropping_model, train

COUNT, RATE = 4096, 0.25
BATCH = {"x": np.ones(COUNT, np.float32)}


def test_masks(folder):
    model = dropping_model(COUNT, RATE)
    step = compile_step(model, folder, *KEEP_GRADIENTS, "--learning-rate=0")
    run = train(step, [BATCH], folder)
    first = run.part("velocity")
    # The weights are ones, so the loss is the sum of its gradients.
    assert np.isclose(run.losses[0], sum(g.sum() for g in first.values()), rtol=1e-4)
    later = train(step, [BATCH], folder, "--steps=2")
    seeded = train(step, [BATCH], folder, "--seed=1").part("velocity")
    masks = []
    for gradient in (
        first["a"],
        first["b"],
        later.part("velocity")["a"] - 0.5 * first["a"],
        seeded["a"],
    ):
        masks.append(gradient > 0.5)
        assert np.allclose(gradient, masks[-1] / (1 - RATE), atol=1e-6)
        assert abs(masks[-1].mean() - (1 - RATE)) < 4 * np.sqrt(RATE / COUNT)
    masks.append(np.roll(masks[0], 1))
    assert np.abs(np.corrcoef(masks) - np.eye(len(masks))).max() < 4 / np.sqrt(COUNT)

    train(step, [BATCH], folder, "--seed=1")
    resumed = train(step, [BATCH], folder, f"--resume={run.checkpoint}")
    unbroken = train(step, [BATCH], folder, "--seed=1", "--steps=2")
    assert np.array_equal(resumed.part("velocity")["a"], unbroken.part("velocity")["a"])


run_tests(globals())
