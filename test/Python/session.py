# RUN: %python %s %t
"""weft.Session stands in for ONNX Runtime's InferenceSession."""

import os
import signal
import warnings
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import ml_dtypes
import numpy as np
import onnx
import onnxruntime

import weft
from support.compare import assert_same
from support.decoder import Decoder
from support.reference import Reference, run_session
from support.runner import run_tests

DECODER = Decoder(layer_count=1)
MODEL = DECODER.model()
REFERENCE = Reference(MODEL)
SESSION = weft.Session(MODEL, threads=2)
CAPACITY = 8
CACHED = weft.Session(MODEL, threads=1, kv_cache=CAPACITY)


def assert_refused(phrase, function, *arguments, **flags):
    try:
        function(*arguments, **flags)
    except weft.Error as error:
        assert phrase in str(error), error
    else:
        raise AssertionError(f"no error said {phrase!r}")


def parse(graph):
    return onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["" : 20]> {graph}')


def unary(op):
    return parse(f"g (float[n] x) => (float[n] y) {{ y = {op}(x) }}")


def step(ids, past):
    batch, length = ids.shape
    return {
        "input_ids": ids,
        "attention_mask": np.ones((batch, CAPACITY), np.int64),
        "position_ids": np.tile(np.arange(past, past + length), (batch, 1)),
        "past_length": past,
    }


def test_describes_as_onnx_runtime(folder):
    peer = onnxruntime.InferenceSession(MODEL.SerializeToString())
    ours = SESSION.get_inputs() + SESSION.get_outputs()
    for got, want in zip(ours, peer.get_inputs() + peer.get_outputs(), strict=True):
        shape = [size if isinstance(size, int) else None for size in want.shape]
        assert (got.name, got.type, got.shape) == (want.name, want.type, shape)


def test_results_are_the_callers(folder):
    feeds = [DECODER.inputs(length, past) for length, past in [(5, 0), (1, 5), (2, 3)]]
    results = [run_session(SESSION, inputs) for inputs in feeds]
    for inputs, outputs in zip(feeds, results, strict=True):
        assert_same(outputs, REFERENCE.run(inputs), 1e-4)
    names = ["present.0.value", "logits"]
    chosen = dict(zip(names, SESSION.run(names, feeds[0]), strict=True))
    assert_same(chosen, {name: results[0][name] for name in names})


def test_types_and_layouts(folder):
    model = parse("""
        g (float[n, m] x, int32 k, bool[n] keep)
            => (float[n, m] same, bfloat16[n, m] narrow, int32 twice, bool[n] drop) {
          same = Identity(x)
          narrow = Cast<to = 16>(x)
          twice = Add(k, k)
          drop = Not(keep)
        }""")
    session = weft.Session(model, threads=1)
    dense = np.arange(6, dtype=np.float32).reshape(2, 3)
    for x in (dense, dense.T, dense[:, ::-2], dense[:0]):
        keep = [True, False, True][: len(x)]
        outputs = run_session(session, {"x": x, "k": 21, "keep": keep})
        expected = {
            "same": x,
            "narrow": x.astype(ml_dtypes.bfloat16),
            "twice": np.array(42, np.int32),
            "drop": ~np.array(keep, bool),
        }
        assert_same(outputs, expected)
        assert not np.shares_memory(outputs["same"], dense)
    feeds = {"x": dense, "k": 1, "keep": [True, True]}
    for phrase, change in [
        ("int32, not float64", {"k": 1.5}),
        ("cannot be read", {"k": 2**40}),
        ("cannot be read", {"x": [[1], [2, 3]]}),
        ("float32, not >f4", {"x": dense.astype(">f4")}),
    ]:
        assert_refused(phrase, session.run, None, feeds | change)


def test_narrow_types(_):
    for name, dtype, values in [
        ("float8e4m3fn", ml_dtypes.float8_e4m3fn, [-448, 0.5, 3]),
        ("float4e2m1", ml_dtypes.float4_e2m1fn, [-6, 0.5, 3]),
        ("int4", ml_dtypes.int4, [-8, -1, 7]),
        ("int2", ml_dtypes.int2, [-2, -1, 1]),
    ]:
        model = parse(f"""g ({name}[n] x, float[n] y) => (float[n] a, {name}[n] b) {{
            a = CastLike(x, y) b = CastLike(y, x) }}""")
        model.opset_import[0].version = 25
        x, y = np.array(values, dtype), np.float32(values)
        with weft.Session(model, threads=1) as session:
            assert session.get_inputs()[0].type == f"tensor({name})"
            assert_same(run_session(session, {"x": x, "y": y}), {"a": y, "b": x})


def test_bad_feeds(folder):
    inputs = DECODER.inputs(3)
    ids = inputs["input_ids"]
    for phrase, change in [
        ("no input 'ids'", {"ids": ids}),
        ("int64, not int32", {"input_ids": ids.astype(np.int32)}),
        ("must have rank 2", {"input_ids": ids[0]}),
        ("out of range", {"input_ids": ids + DECODER.vocabulary}),
    ]:
        assert_refused(phrase, SESSION.run, None, inputs | change)
    assert_refused("'input_ids' is missing", SESSION.run, None, {})
    assert_refused("no output 'scores'", SESSION.run, ["scores"], inputs)
    assert_same(run_session(SESSION, inputs), REFERENCE.run(inputs), 1e-4)


def test_kept_state(folder):
    assert [output.name for output in CACHED.get_outputs()] == ["logits"]
    assert {info.name for info in CACHED.get_inputs()} == set(step(np.eye(1), 0))
    for rows in [(0,), (0, 0)]:
        CACHED.reset()
        inputs = DECODER.inputs(6, left_padding=rows)
        ids, expected = inputs["input_ids"], REFERENCE.run(inputs)
        [first] = CACHED.run(None, step(ids[:, :4], 0))
        assert_refused("the cache is full", CACHED.run, None, step(ids, 4))
        rest, keys = CACHED.run(["logits", "present.0.key"], step(ids[:, 4:], 4))
        actual = {"logits": np.hstack([first, rest]), "present.0.key": keys[:, :, :6]}
        assert_same(actual, {name: expected[name] for name in actual}, 1e-4)
    assert_refused("call reset()", CACHED.run, None, step(ids[:1], 0))
    CACHED.reset()
    [keys] = CACHED.run(["present.0.key"], step(ids[:, :1], 0))
    assert not keys[:, :, 1:].any()


def test_fed_state(folder):
    inputs = DECODER.inputs(3)
    caches = {s.name: np.zeros([1, *s.shape[1:]], s.dtype) for s in CACHED.get_states()}
    feeds = step(inputs["input_ids"], 0) | caches
    CACHED.run(None, feeds)
    name = "past_key_values.0.key"
    expected = REFERENCE.run(inputs)["present.0.key"]
    assert_same({name: caches[name][:, :, :3]}, {name: expected}, 1e-4)
    assert_refused(
        "in place", CACHED.run, None, feeds | {name: caches[name][..., ::-1]}
    )
    caches[name].flags.writeable = False
    assert_refused("in place", CACHED.run, None, feeds)


def test_threads_take_turns(folder):
    feeds = [DECODER.inputs(length) for length in range(1, 25)]
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(lambda inputs: run_session(SESSION, inputs), feeds))
    for inputs, outputs in zip(feeds, results, strict=True):
        assert_same(outputs, REFERENCE.run(inputs), 1e-4)


def test_fork(folder):
    warnings.filterwarnings("ignore", ".*fork", DeprecationWarning)
    if (child := os.fork()) == 0:
        status = 1
        try:
            signal.alarm(10)
            assert_refused("fork", SESSION.run, None, DECODER.inputs(2))
            SESSION.close()
            status = 0
        finally:
            os._exit(status)
    assert os.waitpid(child, 0)[1] == 0


def test_files(folder):
    library, feeds = folder / "model.so", {"x": np.float32([-1, 2])}
    weft.optimize(unary("Neg"), library)
    first = weft.Session(library, threads=1)
    weft.optimize(unary("Abs"), library)
    weft.optimize(unary("Relu"), folder / "model.mlir")
    with first, weft.Session(library) as second:
        assert first.run(None, feeds)[0].tolist() == [1, -2]
        assert second.run(None, feeds)[0].tolist() == [1, 2]
    assert weft.Session(folder / "model.mlir").run(None, feeds)[0].tolist() == [0, 2]
    assert str(library) not in Path("/proc/self/maps").read_text()
    assert_refused("closed", first.run, None, feeds)
    first.close()

    assert_refused("compiled already", weft.Session, library, kv_cache=4)
    assert_refused("No such file", weft.Session, folder / "absent.so")
    for size in (0, 4096):
        (folder / "short.so").write_bytes(library.read_bytes()[:size])
        assert_refused("cut short", weft.Session, folder / "short.so")


def test_several_ranks(folder):
    assert_refused("needs 2 ranks", weft.Session, MODEL, tensor_parallel=2)


def test_one_array_for_several_states(folder):
    feed = step(np.array([[3, 4]]), 0)
    states = CACHED.get_states()
    shared = np.zeros([size or 1 for size in states[0].shape], np.float32)
    feed |= {state.name: shared for state in states}
    assert_refused("cannot share its memory", CACHED.run, None, feed)


def test_inputs_with_defaults(folder):
    model = parse("""
        g (float[n] x, float[1] gain) => (float[n] y) <float[1] gain = {3}> {
          y = Mul(x, gain)
        }""")
    session, x = weft.Session(model), np.array([1, 2], np.float32)
    assert [each.name for each in session.get_inputs()] == ["x"]
    assert [each.name for each in session.get_overridable_initializers()] == ["gain"]
    for feed, gain in ({"gain": [5]}, 5), ({}, 3):
        assert (session.run(None, {"x": x} | feed)[0] == gain * x).all()
    fixed = weft.Session(model, defaults="weights")
    assert_refused("defaults='inputs'", fixed.run, None, {"x": x, "gain": [5]})


run_tests(globals())
