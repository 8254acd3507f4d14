# REQUIRES: x86-64
# RUN: %python %s %t
"""Models that release 0.1.0 compiled run in today's weft-run."""

import lzma
from pathlib import Path

import numpy as np

from support.check_model import MODEL_TOLERANCE
from support.compare import assert_same
from support.decoder import pad_inputs, trim_caches
from support.reference import Reference
from support.released import BATCHES, CAPACITY, DECODER
from support.runner import run_tests
from support.tools import run_model
from support.training import cross_entropy, train

FILES = Path(__file__).parent / "Inputs/0.1.0"
SOURCE = Reference(FILES / "model.onnx")


def unpack(name, folder):
    (folder / name).write_bytes(lzma.decompress((FILES / f"{name}.xz").read_bytes()))
    return folder / name


def test_decoder(folder):
    inputs = DECODER.inputs(length=5, past=3, left_padding=(0, 2))
    library = unpack("cached.so", folder)
    actual = run_model(library, pad_inputs(inputs, CAPACITY), folder)
    assert_same(trim_caches(actual, 8), SOURCE.run(inputs), MODEL_TOLERANCE)


def test_step_of_training(folder):
    inputs = dict(BATCHES[0])
    labels = inputs.pop("labels")
    first, second = train(
        unpack("step.so", folder), BATCHES[:1], folder, "--steps=2"
    ).losses
    expected = cross_entropy(SOURCE.run(inputs)["logits"], labels)
    np.testing.assert_allclose(first, expected, rtol=1e-4)
    assert second < first


run_tests(globals())
