# RUN: %python %s %t
"""A session uses fewer threads while others need the CPUs, with the same results."""

import os
import subprocess
import sys
import time
from contextlib import ExitStack

import numpy as np

import weft
from support.check_model import MODEL_TOLERANCE, save_model
from support.compare import assert_same
from support.decoder import Decoder
from support.reference import Reference
from support.runner import run_tests
from support.tools import compile_model

# Three heads of keys, so that two threads share the middle one.
DECODER = Decoder(width=96, heads=6, kv_heads=3, mlp_width=60, layer_count=1)
# Enough for the session to back off, and to try all its threads again.
SECONDS = 1


def test_every_bit_stays(folder):
    os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:2])
    model = DECODER.model()
    library = compile_model(save_model(model, folder), folder / "model.so")
    session = weft.Session(library)
    cases = [DECODER.inputs(1, past=700), DECODER.inputs(27, past=5)]
    first = [np.array(session.run(["logits"], inputs)[0]) for inputs in cases]
    for logits, inputs in zip(first, cases, strict=True):
        expected = {"logits": Reference(model).run(inputs)["logits"]}
        assert_same({"logits": logits}, expected, MODEL_TOLERANCE)

    with ExitStack() as stack:
        busy = subprocess.Popen([sys.executable, "-c", "while True: pass"])
        stack.enter_context(busy)
        stack.callback(busy.kill)
        end = time.monotonic() + SECONDS
        while time.monotonic() < end:
            for logits, inputs in zip(first, cases, strict=True):
                assert np.array_equal(session.run(["logits"], inputs)[0], logits)


run_tests(globals())
