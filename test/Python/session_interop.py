# RUN: %python %s %t
"""weft.Session takes bytes, reports labels and metadata, and speaks DLPack."""

import ctypes
import os
import pickle
import subprocess
import sys
from pathlib import Path

import ml_dtypes
import numpy as np
import onnx
import onnxruntime

import weft
from support.decoder import Decoder
from support.runner import run_tests
from support.text_model import assert_raises

MODEL = onnx.parser.parse_model("""
    <ir_version: 10, opset_import: ["" : 20], producer_name: "maker", domain: "org.x",
     model_version: 7, doc_string: "Négates", metadata_props: ["a": "1", "b c": ""]>
    main (float[rows, 3] x, bfloat16[?] h) => (float[rows, 3] y, bfloat16[?] same) {
      y = Neg(x)
      same = Identity(h)
    }""")
MODEL.graph.doc_string = 'A "graph"\n'
SESSION = weft.Session(MODEL.SerializeToString(), threads=1)
X = np.arange(18, dtype=np.float32).reshape(6, 3)
H = np.array([1, -2.5], ml_dtypes.bfloat16)


class Foreign:
    """A tensor that NumPy can read only through DLPack."""

    def __init__(self, array):
        self.array = array

    def __dlpack__(self, **options):
        return self.array.__dlpack__(**options)

    def __dlpack_device__(self):
        return self.array.__dlpack_device__()


class OldForeign(Foreign):
    def __dlpack__(self, stream=None):
        return self.array.__dlpack__()


def view_bytes(capsule):
    """A DLTensor has its device's type at 8, its code at 20 and its bits at 21."""
    prototype = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)
    address = prototype(("PyCapsule_GetPointer", ctypes.pythonapi))(
        capsule, b"dltensor"
    )
    return (ctypes.c_uint8 * 24).from_address(address)


class Patched(Foreign):
    def __init__(self, array, place, byte):
        self.array, self.place, self.byte = array, place, byte

    def __dlpack__(self):
        capsule = self.array.__dlpack__()
        view_bytes(capsule)[self.place] = self.byte
        return capsule


def test_bytes(_):
    assert (SESSION.run(["y"], {"x": X, "h": H})[0] == -X).all()
    assert_raises(weft.Error, "<bytes>", weft.Session, b"no model")


def test_labels_and_metadata(folder):
    peer = onnxruntime.InferenceSession(MODEL.SerializeToString())
    weft.optimize(MODEL, folder / "model.so")
    for session in (SESSION, weft.Session(folder / "model.so", threads=1)):
        ours = session.get_inputs() + session.get_outputs()
        for got, want in zip(ours, peer.get_inputs() + peer.get_outputs(), strict=True):
            labels = [x if isinstance(x, str) else None for x in want.shape]
            assert got.labels == labels, (got, want.shape)
        for name, value in vars(session.get_modelmeta()).items():
            assert value == getattr(peer.get_modelmeta(), name), (name, value)


def test_dlpack_inputs(_):
    frozen = X.copy()
    frozen.flags.writeable = False
    for x in (X, X[::-2], X[1:3], X[:0], np.asfortranarray(X)):
        for kind in (Foreign, OldForeign):
            assert np.array_equal(SESSION.run(["y"], {"x": kind(x), "h": H})[0], -x)
    feeds = {"x": Foreign(frozen), "h": Patched(H.view(np.uint16), 20, 4)}
    y, same = SESSION.run(None, feeds)
    assert (y == -X).all() and same.tolist() == [1, -2.5]
    for phrase, x in [
        ("float32, not float64", Foreign(X.astype(np.float64))),
        ("element type", Foreign(X.astype(np.complex64))),
        ("not in the host's memory", Patched(X, 8, 2)),
    ]:
        assert_raises(weft.Error, phrase, SESSION.run, None, {"x": x, "h": H})


def test_dlpack_outputs(_):
    y, same = SESSION.run(None, {"x": X, "h": H})
    assert np.shares_memory(np.from_dlpack(y), y)
    capsule = same.__dlpack__()
    assert view_bytes(capsule)[20:22] == [4, 16]
    assert SESSION.run(["same"], {"x": X, "h": Foreign(same)})[0].tolist() == [1, -2.5]
    assert type(same + same) is type(pickle.loads(pickle.dumps(same))) is np.ndarray
    assert type(same.max()) is ml_dtypes.bfloat16


def test_lent_state_is_updated_in_place(_):
    decoder = Decoder(layer_count=1)
    model, inputs = decoder.model(), decoder.inputs(3)
    peer = onnxruntime.InferenceSession(model.SerializeToString())
    [expected] = peer.run(["present.0.key"], inputs)
    session = weft.Session(model, threads=1, kv_cache=3)
    name = "past_key_values.0.key"
    assert session.get_states()[0].labels == ["batch", None, None, None]
    del inputs["past_key_values.0.value"]
    keys = np.zeros_like(expected)
    feeds = inputs | {name: Foreign(keys), "past_length": 0}
    session.run(None, feeds)
    np.testing.assert_allclose(keys, expected, atol=1e-4)
    keys.flags.writeable = False
    assert_raises(weft.Error, "in place", session.run, None, feeds)


def test_the_tools_are_told_where_onnx_runtime_is(folder):
    tool = folder / "opt-tool"
    tool.write_text('#!/bin/sh\necho "$WEFT_ONNXRUNTIME" >&2\n')
    tool.chmod(0o755)
    program = """import sys, weft
weft.optimize("a.onnx", "b.onnx", remarks=True)
assert "onnxruntime" not in sys.modules"""
    [library] = Path(onnxruntime.__file__).parent.glob("capi/libonnxruntime.so*")
    others = {x: y for x, y in os.environ.items() if x != "WEFT_ONNXRUNTIME"}
    for given, expected in ({}, library), ({"WEFT_ONNXRUNTIME": "mine"}, "mine"):
        environment = others | given | {"PATH": str(folder)}
        done = subprocess.run(
            [sys.executable, "-c", program], env=environment, capture_output=True
        )
        assert (done.returncode, done.stderr.decode()) == (0, f"{expected}\n")


run_tests(globals())
