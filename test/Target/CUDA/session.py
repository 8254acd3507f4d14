# RUN: %python %s %t
"""weft.Session on a GPU, with the host's arrays and the device's."""

import copy
import gc
import weakref
from contextlib import suppress

import numpy as np
import onnx

import weft
from support.check_model import MODEL_TOLERANCE
from support.compare import assert_same
from support.decoder import Decoder
from support.reference import Reference
from support.runner import run_tests
from support.tools import TARGET

# It doubles x, and adds that to its state.
COUNTER = """
!t = tensor<2xf32>
func.func @main(%x: !t {weft.name = "x"}, %sum: !t {weft.name = "sum", weft.tied = 1})
    -> (!t {weft.name = "y"}, !t {weft.name = "next"}) {
  %y = weft.add %x, %x : !t
  %next = weft.add %sum, %y : !t
  return %y, %next : !t, !t
}"""


def counter(folder):
    (folder / "counter.mlir").write_text(COUNTER)
    return weft.Session(folder / "counter.mlir", target=TARGET)


def assert_refused(phrase, function, *arguments):
    try:
        function(*arguments)
    except weft.Error as error:
        assert phrase in str(error), error
    else:
        raise AssertionError(f"no error said {phrase!r}")


def test_keeps_a_cache_between_runs(folder):
    decoder = Decoder(layer_count=1)
    whole = decoder.inputs(length=6)
    expected = Reference(decoder.model()).run(whole)
    session = weft.Session(decoder.model(), target=TARGET, kv_cache=8)
    for step in range(6):
        feeds = {x: whole[x][:, step : step + 1] for x in ("input_ids", "position_ids")}
        feeds |= {"attention_mask": np.ones((1, 8), np.int64), "past_length": step}
        logits, keys = session.run(["logits", "present.0.key"], feeds)
        wanted = expected["logits"][:, step : step + 1]
        assert_same({"y": logits}, {"y": wanted}, MODEL_TOLERANCE)
    assert_same(
        {"y": keys[:, :, :6]}, {"y": expected["present.0.key"]}, MODEL_TOLERANCE
    )


def test_outputs_stay_where_the_inputs_are(folder):
    session = counter(folder)
    (y,) = session.run(None, {"x": session.to_device("x", [1, 2])})
    assert isinstance(y, weft.DeviceArray)
    z, total = session.run(["y", "next"], {"x": y}, stream=0)
    (on_host,) = session.run(["next"], {"x": [0.5, 0.5]})
    assert on_host.tolist() == [7, 13]
    # An array outlives its session.
    session.close()
    del session
    gc.collect()
    assert [x.numpy().tolist() for x in (y, z, total)] == [[2, 4], [4, 8], [6, 12]]


def test_state_of_the_callers_is_updated_in_place(folder):
    session = counter(folder)
    on_host, on_gpu = np.ones(2, np.float32), session.to_device("x", [1, 1])
    for state in (on_host, on_gpu):
        (y,) = session.run(None, {"x": [1.0, 2.0], "sum": state})
        assert y.tolist() == [2, 4]
    assert on_host.tolist() == on_gpu.numpy().tolist() == [3, 5]


def test_a_lent_array_is_let_go(folder):
    session = counter(folder)
    x = session.to_device("x", [1, 2])
    reference, capsule = weakref.ref(x), x.__dlpack__()
    session.run(None, {"x": x})
    # These drop a capsule while an exception is raised.
    with suppress(ZeroDivisionError):
        print(x.__dlpack__(), 1 / 0)
    assert_refused("must have type", session.run, None, {"x": x, "sum": np.ones(2)})
    del x
    gc.collect()
    assert reference() is not None
    del capsule
    assert reference() is None


def test_a_copy_has_its_own_memory(folder):
    session = counter(folder)
    x = session.to_device("x", [1, 2])
    copies = [copy.copy(x), copy.deepcopy(x)]
    session.run(None, {"x": [1.0, 1.0], "sum": x})
    assert [y.numpy().tolist() for y in (x, *copies)] == [[3, 4], [1, 2], [1, 2]]


def test_a_failed_run_keeps_an_output_that_it_was_fed(folder):
    model = onnx.parser.parse_model("""<ir_version: 10, opset_import: ["" : 20]>
        g (float[n] x, int64[m] i) => (float[m] y) { y = Gather(x, i) }""")
    session = weft.Session(model, target=TARGET)
    library, (values, indices) = session._library, session._inputs
    x, order = np.float32([1, 2, 3]), np.int64([2, 0, 1])
    (y,) = library.run([values.view(x), indices.view(order)])
    y.shape = values.view(x).shape
    for bad in (np.full(3, 9), np.full(4000, 9)):
        assert_refused("out of range", library.run, [y, indices.view(bad)])
    (z,) = library.run([y, indices.view(order)])
    assert values.copy(library, z, to_gpu=False).tolist() == [2, 3, 1]


def test_optional_inputs(folder):
    model = onnx.parser.parse_model("""<ir_version: 10, opset_import: ["" : 20]>
        g (float[2] x, float[2] b) => (float[2] y) <float[2] b = {10, 20}>
        { y = Add(x, b) }""")
    session = weft.Session(model, target=TARGET)
    for given, expected in (
        ({}, [11, 22]),
        ({"b": [1.0, 1.0]}, [2, 3]),
        ({"b": session.to_device("x", [2, 2])}, [3, 4]),
    ):
        assert session.run(None, {"x": [1.0, 2.0]} | given)[0].tolist() == expected


def test_bad_inputs_leave_it_usable(folder):
    session = counter(folder)
    x = session.to_device("x", [1, 2])
    assert_refused("share its memory", session.run, None, {"x": x, "sum": x})
    assert session.run(None, {"x": x})[0].numpy().tolist() == [2, 4]


run_tests(globals())
