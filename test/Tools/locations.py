# RUN: %python %s %t
"""Locations say where an op came from, and change nothing that it computes."""

import numpy as np

from support.check_model import save_model
from support.decoder import Decoder
from support.runner import run_tests
from support.tools import compile_model, run_model

DECODER = Decoder(layer_count=1)
STRIP = "--after=normalize:strip-debuginfo"


def test_stripping_them_keeps_every_bit(folder):
    source, inputs = save_model(DECODER.model(), folder), DECODER.inputs(5, past=3)

    def run(*flags):
        library = compile_model(source, folder / "model.so", *flags)
        return run_model(library, inputs, folder)["logits"]

    narrow = "--autocast=bf16", "--quantize=int8"
    kept = run(*narrow, "--keep-wide=mlp")
    assert np.array_equal(run(*narrow, "--keep-wide=mlp", STRIP), kept)
    assert not np.array_equal(run(*narrow), kept)


run_tests(globals())
