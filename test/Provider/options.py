# RUN: %python %s %t
"""Weft's flags are the provider's options."""

import numpy as np
import onnx.parser

from support.compare import assert_same
from support.decoder import Decoder
from support.provider import Session
from support.quantization import relative_error
from support.reference import Reference
from support.runner import run_tests
from support.text_model import assert_raises

DECODER = Decoder(layer_count=1)
MODEL, INPUTS = DECODER.model(), DECODER.inputs(5, past=3)
SMALL = onnx.parser.parse_model("""<ir_version: 10, opset_import: ["": 18]>
    g (float[n] x) => (float[n] y) { y = Tanh(x) }""")


def test_quantize_and_remarks(folder):
    flags = {"quantize": "int8", "quantize_activations": "float", "remarks": "true"}
    session = Session(MODEL, flags)
    assert "node 'layers.0.attention.Softmax': fused attention" in session.log
    logits = (x.run(INPUTS)["logits"] for x in (session, Reference(MODEL)))
    assert 1e-4 < relative_error(*logits) < 0.05


def test_last_logits(folder):
    expected = Reference(MODEL).run(INPUTS)
    expected["logits"] = expected["logits"][:, -1:]
    assert_same(Session(MODEL, {"logits": "last"}).run(INPUTS), expected, 1e-4)


def test_fixed_size(folder):
    session = Session(SMALL, {"dim": "n=2"})
    session.check(SMALL, {"x": np.float32([1, 2])})
    assert_raises(Exception, "size 2", session.run, {"x": np.float32([1])})


def test_wrong_options(folder):
    for flags, phrase in (
        ({"quantise": "int8"}, "there is no option 'quantise'"),
        ({"quantize": "int3"}, "not 'int3'"),
        ({"emit": "linalg"}, "needs MLIR output"),
        ({"cpu": "abacus"}, "the CPU 'abacus' is unknown"),
        ({"device": "first"}, "a GPU's number"),
        ({"device": "1"}, "runs on the CPU"),
    ):
        assert_raises(Exception, phrase, Session, SMALL, flags)


def test_options_that_change_the_interface(folder):
    for flags in ({"kv_cache": "16"}, {"head": "argmax"}):
        assert_raises(Exception, "must not change", Session, MODEL, flags)


run_tests(globals())
