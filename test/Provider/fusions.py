# RUN: %python %s %t
"""The provider finds every rotation and attention, whatever ONNX Runtime did first."""

import re

import onnx
import onnxruntime

from support import bert
from support.check_model import save_model
from support.decoder import Decoder
from support.provider import Session
from support.runner import run_tests

DECODER = Decoder()
DATA_SETS = [
    DECODER.inputs(1),
    DECODER.inputs(17, left_padding=(0, 0)),
    DECODER.inputs(5, past=7, left_padding=(0, 2)),
    DECODER.inputs(1, past=67, left_padding=(0, 9, 66)),
]


def assert_fused(session, rope, attention):
    (summary,) = re.findall(r"^fused: (.*)", session.log, re.M)
    counts = {name: int(count) for count, name in re.findall(r"(\d+) (\w+)", summary)}
    assert (counts.get("rope", 0), counts["attention"]) == (rope, attention), summary
    assert session.split == (0, 1), session.log


def open_anew(model, optimised=False):
    """A hit in the cache would print no summary."""
    return Session(model, {"cached": "false"}, optimised=optimised)


def optimise(model, folder):
    """Returns the file that ONNX Runtime saves, and its contrib operators."""
    path = folder / "optimised.onnx"
    options = onnxruntime.SessionOptions()
    levels = onnxruntime.GraphOptimizationLevel
    options.graph_optimization_level = levels.ORT_ENABLE_EXTENDED
    options.optimized_model_filepath = str(path)
    onnxruntime.InferenceSession(save_model(model, folder), options)
    return path, {node.op_type for node in onnx.load(path).graph.node if node.domain}


def test_decoder_with_optimisations_off_and_on(folder):
    model = DECODER.model()
    for optimised in (False, True):
        session = open_anew(model, optimised)
        assert_fused(session, rope=4, attention=2)
        session.check(model, *DATA_SETS)


def test_decoder_that_was_optimised_before(folder):
    path, contrib = optimise(DECODER.model(), folder)
    assert contrib, "ONNX Runtime fused nothing"
    session = open_anew(path, optimised=True)
    assert_fused(session, rope=4, attention=2)
    session.check(DECODER.model(), *DATA_SETS)


def test_encoder_that_was_optimised_before(folder):
    model = bert.build()
    path, contrib = optimise(model, folder)
    assert contrib, "ONNX Runtime fused nothing"
    session = open_anew(path, optimised=True)
    layers = sum(node.op_type == "Softmax" for node in model.graph.node)
    assert_fused(session, rope=0, attention=layers)
    session.check(model, *bert.data_sets().values())


run_tests(globals())
