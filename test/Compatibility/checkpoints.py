# RUN: %python %s %t
"""A checkpoint that release 0.1.0 saved resumes, and gives its weights."""

from pathlib import Path

import numpy as np
import onnx

from support.check_model import MODEL_TOLERANCE, save_model
from support.checkpoint import read_checkpoint
from support.compare import assert_same
from support.reference import Reference
from support.released import BATCHES, DECODER, TWINS, with_twins
from support.runner import run_tests
from support.tools import compile_model
from support.training import Training, compile_step, cross_entropy, train, with_weights

FILES = Path(__file__).parent / "Inputs/0.1.0"
MODEL = with_twins(onnx.load(FILES / "model.onnx"))
CHECKPOINT = FILES / "twins.checkpoint"


def trained_model():
    weights = Training(CHECKPOINT, read_checkpoint(CHECKPOINT), []).part("weight")
    (shared,) = weights.keys() & TWINS
    return Reference(
        with_weights(MODEL, weights | dict.fromkeys(TWINS, weights[shared]))
    )


def test_resumes(folder):
    step = compile_step(MODEL, folder, "--tie-weights")
    resumed = train(step, BATCHES, folder, "--steps=1", f"--resume={CHECKPOINT}")
    inputs = dict(BATCHES[2])
    labels = inputs.pop("labels")
    expected = cross_entropy(trained_model().run(inputs)["logits"], labels)
    np.testing.assert_allclose(resumed.losses, [expected], rtol=1e-4)
    # The optimiser's state counts too.
    assert_same(resumed.state, train(step, BATCHES, folder, "--steps=3").state, 1e-4)


def test_trained_weights(folder):
    flag = f"--trained-weights={CHECKPOINT}"
    output = compile_model(save_model(MODEL, folder), folder / "trained.onnx", flag)
    inputs = DECODER.inputs(length=5)
    expected = trained_model().run(inputs)
    assert_same(Reference(output).run(inputs), expected, MODEL_TOLERANCE)


run_tests(globals())
