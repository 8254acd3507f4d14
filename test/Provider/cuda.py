# REQUIRES: cuda
# RUN: %python %s %t
"""The CUDA target is an option, and tensors stay in the host's memory."""

from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import onnx.parser

from support.decoder import Decoder
from support.provider import Session
from support.runner import run_tests
from support.text_model import assert_raises

HAS_GPU = Path("/dev/nvidiactl").exists()


def test_decoder(folder):
    decoder = Decoder(layer_count=1)
    model = decoder.model()
    session = Session(model, {"target": "cuda" if HAS_GPU else "cuda-sim"})
    assert session.split == (0, 1), session.log
    data_sets = decoder.inputs(3), decoder.inputs(1, past=4, left_padding=(0, 2))
    with ThreadPoolExecutor(2) as pool:
        list(pool.map(lambda inputs: session.check(model, inputs), data_sets))


def test_missing_gpu_is_an_error(folder):
    model = onnx.parser.parse_model("""<ir_version: 10, opset_import: ["": 18]>
        g (float[n] x) => (float[n] y) { y = Tanh(x) }""")
    flags = {"target": "cuda", "device": "999" if HAS_GPU else "0"}
    assert_raises(Exception, "EP_FAIL", Session, model, flags)


run_tests(globals())
