# RUN: %python %s %t
"""Sizes, threads, buffers and memory of the provider's runs."""

import os
import re
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import onnx.parser
from onnxruntime import OrtValue

from support import stateful
from support.check_model import save_model
from support.compare import assert_same
from support.decoder import Decoder
from support.graph import Graph
from support.provider import TOLERANCE, Session
from support.reference import Reference
from support.runner import run_tests
from support.text_model import assert_raises

DECODER = Decoder(layer_count=1)
MODEL = DECODER.model()


def parse(text):
    return onnx.parser.parse_model('<ir_version: 10, opset_import: ["": 18]>' + text)


def product(width):
    g = Graph()
    y = g.op("MatMul", g.input("x", ["n", width]), g.weight("w", [width, width]))
    g.output(y, "y", ["n", width])
    return g.model()


def test_one_compile_for_all_sizes(folder):
    def children_time():
        return os.times().children_user + os.times().children_system

    session = Session(MODEL)
    before = children_time()
    for length, past, rows in (1, 0, 1), (33, 0, 2), (1, 70, 3), (4, 5, 1):
        session.check(MODEL, DECODER.inputs(length, past, (0,) * rows))
    assert children_time() == before


def test_empty_tensors_and_sizes_from_values(folder):
    model = parse("""g (float[n] x) => (float[n] y, int64[1, m] z, int64 count) {
      y = Relu(x)
      z = NonZero(y)
      count = Size(z)
    }""")
    session = Session(model)
    session.check(model, *({"x": np.float32(x)} for x in ([], [-1], [1, 0, 2], [])))
    assert session.split == (0, 1)


def test_a_failed_run_leaves_the_session_usable(folder):
    session, inputs = Session(MODEL), DECODER.inputs(2)
    wrong = inputs | {"input_ids": np.array([[0, DECODER.vocabulary]])}
    assert_raises(Exception, "index", session.run, wrong)
    session.check(MODEL, inputs)


def test_concurrent_runs(folder):
    session, reference = Session(MODEL, threads=2), Reference(MODEL)
    data_sets = [DECODER.inputs(1 + 5 * i, past=i) for i in range(8)]
    expected = [reference.run(inputs) for inputs in data_sets]
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(session.run, data_sets * 10))
    for actual, wanted in zip(results, expected * 10, strict=True):
        assert_same(actual, wanted, TOLERANCE)


def test_only_the_threads_of_the_session_work(folder):
    def list_threads():
        return set(Path("/proc/self/task").iterdir())

    model, inputs = product(512), {"x": np.ones((512, 512), np.float32)}
    # A thread that spins would seem to work.
    config = {"session.intra_op.allow_spinning": "0"}
    for threads in range(1, min(2, len(os.sched_getaffinity(0))) + 1):
        before = list_threads()
        session = Session(model, config=config, threads=threads)
        total, own = time.process_time(), time.thread_time()
        for _ in range(30):
            session.run(inputs)
        share = (time.thread_time() - own) / (time.process_time() - total)
        assert len(list_threads() - before) == threads - 1
        assert (share > 0.97) == (threads == 1), share


def run_bound(session, inputs, outputs):
    """Both map names to arrays, which ONNX Runtime uses in place."""
    binding = session.session.io_binding()
    for name, array in inputs.items():
        binding.bind_ortvalue_input(name, OrtValue.ortvalue_from_numpy(array))
    for name, array in outputs.items():
        binding.bind_ortvalue_output(name, OrtValue.ortvalue_from_numpy(array))
    session.session.run_with_iobinding(binding)


def test_input_and_output_in_one_buffer(folder):
    model = parse("""g (float[n, n] x) => (float[n, n] y, float[n, n] z) {
      y = Transpose(x)
      z = Sub(x, y)
    }""")
    x = np.arange(10000, dtype=np.float32).reshape(100, 100)
    buffer, z = x.copy(), np.zeros_like(x)
    run_bound(Session(model), {"x": buffer}, {"y": buffer, "z": z})
    assert (buffer == x.T).all() and (z == x - x.T).all()


def test_past_and_present_in_one_buffer(folder):
    """As onnxruntime-genai binds them: the past's length is a capacity."""
    model = stateful.language_model(stateful.group_query_attention())
    session, source = Session(model), stateful.SourceSteps(model)
    shape = (1, stateful.HEADS, 16, stateful.HEAD_SIZE)
    pasts = {name: np.zeros(shape, np.float32) for name in source.state}
    names = [x.name for x in model.graph.output if x.name != "logits"]
    presents = dict(zip(names, pasts.values(), strict=True))
    total = 0
    for length in (5, 1, 1):
        ids, total = stateful.random_ids(1, length, total), total + length
        inputs = {"input_ids": ids, "attention_mask": np.ones((1, total), np.int64)}
        logits = np.zeros((1, length, stateful.VOCABULARY), np.float32)
        run_bound(session, inputs | pasts, {"logits": logits} | presents)
        assert np.allclose(logits[0], source.step(ids[0]), atol=TOLERANCE)


def test_weights_are_held_once(folder):
    def resident_bytes():
        """A page that is mapped twice counts once."""
        totals = Path("/proc/self/smaps_rollup").read_text()
        return 1024 * int(re.search(r"^Pss:\s*(\d+)", totals, re.M)[1])

    width = 4096
    source = save_model(product(width), folder)
    before = resident_bytes()
    session = Session(source, {"cached": "false"}, optimised=True)
    with ThreadPoolExecutor(3) as pool:
        list(pool.map(session.run, [{"x": np.ones((1, width), np.float32)}] * 9))
    copies = (resident_bytes() - before) / source.stat().st_size
    source.unlink()
    assert copies < 1.5, copies


run_tests(globals())
