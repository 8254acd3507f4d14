# RUN: %python %s %t
"""With --kv-cache, a decoder writes the caller's buffers and keeps its values."""

import numpy as np

from support import layers
from support.check_model import MODEL_TOLERANCE, save_model
from support.compare import assert_same
from support.decoder import Decoder, cache_from_outputs, pad_inputs, trim_caches
from support.graph import Graph
from support.library import Library, RunError
from support.onnx_output import write_onnx
from support.reference import Reference
from support.refusals import assert_inputs_refused, assert_refused
from support.runner import run_tests
from support.tools import compile_model, run_model, run_tool

CAPACITY = 12
FLAG = f"--kv-cache={CAPACITY}"
DECODER = Decoder(layer_count=1)
# ONNX Runtime computes runs of f16 ops in f32, so it rounds in other places.
F16_TOLERANCE = 2e-2


def build(decoder, folder, *flags, name="model.so"):
    source = save_model(decoder.model(), folder)
    return compile_model(source, folder / name, FLAG, *flags), Reference(source)


def feed_in_pieces(run, inputs, whole, ends):
    """Feeds the sequence `whole` from its start. `inputs` holds the caches."""
    inputs["attention_mask"] = pad_inputs(whole, CAPACITY)["attention_mask"]
    logits = []
    for start, end in zip([0, *ends], ends, strict=False):
        for name in ("input_ids", "position_ids"):
            inputs[name] = whole[name][:, start:end]
        inputs["past_length"] = np.array(start)
        outputs = run(inputs)
        inputs |= cache_from_outputs(outputs)
        logits.append(outputs["logits"])
    return trim_caches(outputs, ends[-1]) | {"logits": np.concatenate(logits, axis=1)}


def test_pieces_with_left_padding_and_a_reset(folder):
    decoder = Decoder()
    path, reference = build(decoder, folder)
    first = decoder.inputs(length=CAPACITY, left_padding=(0, 5))
    second = decoder.inputs(length=6, left_padding=(2, 0))
    inputs = pad_inputs(first, CAPACITY, filler=np.nan)
    with Library(path, threads=2) as library:
        for whole, ends in ((first, [4, 9, 10, 11, 12]), (second, [5, 6])):
            actual = feed_in_pieces(library.run, inputs, whole, ends)
            assert_same(actual, reference.run(whole), MODEL_TOLERANCE)


def test_a_step_writes_only_its_positions_in_place(folder):
    path, reference = build(DECODER, folder)
    step = DECODER.inputs(length=2, past=5, left_padding=(0, 1))
    inputs = pad_inputs(step, CAPACITY, filler=7)
    with Library(path) as library:
        assert library.inputs["past_length"] == []
        assert library.inputs["attention_mask"] == [-1, CAPACITY]
        assert library.states == {
            f"past_key_values.0.{kind}": (f"present.0.{kind}", 2)
            for kind in ("key", "value")
        }
        outputs = library.run(inputs)
        assert_same(trim_caches(outputs, 7), reference.run(step), MODEL_TOLERANCE)
        for name, cache in cache_from_outputs(outputs).items():
            assert cache.ctypes.data == inputs[name].ctypes.data
            assert np.array_equal(cache[:, :, :5], step[name])
            assert (cache[:, :, 7:] == 7).all()


def test_a_refused_step_leaves_the_cache_whole(folder):
    path, reference = build(DECODER, folder)
    step = DECODER.inputs(length=2, past=CAPACITY - 2)
    inputs, before = pad_inputs(step, CAPACITY), pad_inputs(step, CAPACITY)
    with Library(path) as library:
        for length, phrase in (
            (CAPACITY - 1, "the cache is full"),
            (2**40, "the cache is full"),
            (2**63 - 1, "the cache is full"),
            (-1, "must not be negative"),
        ):
            try:
                library.run(inputs | {"past_length": np.array(length)})
                message = "no error"
            except RunError as error:
                message = str(error)
            assert phrase in message, f"past_length {length}: {message}"
            assert_same(inputs, before, tolerance=0)
        assert_same(library.run(inputs), reference.run(step), MODEL_TOLERANCE)


def test_weft_run_gives_the_updated_cache(folder):
    path, reference = build(DECODER, folder, name="out.mlir")
    step = DECODER.inputs(length=3, past=4, left_padding=(0, 2))
    inputs = pad_inputs(step, CAPACITY, filler=np.nan)
    for flag in ("--repeat=2", "--plain"):
        outputs = run_model(path, inputs, folder, flag)
        assert_same(trim_caches(outputs, 7), reference.run(step), MODEL_TOLERANCE)
    inputs["past_length"] = np.array(10)
    assert_inputs_refused(path, inputs, folder / "full", "the cache is full", "12")


def test_masks_that_let_a_padded_row_see_every_key(folder):
    for name, fill in (("lowest", None), ("bias", -1e4)):
        decoder = Decoder(layer_count=1, kv_heads=4, mask_fill=fill)
        path, reference = build(decoder, folder / name)
        # A row that is all masked averages the positions in use, and no others.
        step = decoder.inputs(length=3, past=2, left_padding=(0, 2 if fill else 4))
        with Library(path) as library:
            outputs = library.run(pad_inputs(step, CAPACITY, filler=np.nan))
            assert_same(trim_caches(outputs, 5), reference.run(step), MODEL_TOLERANCE)


def test_f16_cache(folder):
    decoder = Decoder(layer_count=1, dtype=np.float16)
    path, reference = build(decoder, folder)
    step = decoder.inputs(length=2, past=6, left_padding=(0, 3))
    inputs = pad_inputs(step, CAPACITY, filler=np.nan)
    with Library(path) as library:
        outputs = library.run(inputs)
        assert_same(trim_caches(outputs, 8), reference.run(step), F16_TOLERANCE)
        for name, cache in cache_from_outputs(outputs).items():
            assert cache.ctypes.data == inputs[name].ctypes.data


def test_fixed_sizes_leave_nothing_dynamic(folder):
    path, reference = build(DECODER, folder, "--dim=batch=2,length=1", name="out.mlir")
    assert "?" not in path.read_text()
    step = DECODER.inputs(length=1, past=7, left_padding=(0, 3))
    outputs = run_model(path, pad_inputs(step, CAPACITY, filler=np.nan), folder)
    assert_same(trim_caches(outputs, 8), reference.run(step), MODEL_TOLERANCE)


def test_onnx_output(folder):
    source = save_model(DECODER.model(), folder)
    whole = DECODER.inputs(length=CAPACITY, left_padding=(0, 5))
    expected = Reference(source).run(whole)
    for target in ("standard", "ort"):
        output = write_onnx(source, FLAG, f"--onnx-target={target}")
        assert output.op_counts()["TensorScatter"] == 2
        inputs = pad_inputs(whole, CAPACITY, filler=7)
        actual = feed_in_pieces(Reference(output.path).run, inputs, whole, [7, 11, 12])
        assert_same(actual, expected, MODEL_TOLERANCE)


def test_verify_with_a_head(folder):
    source = save_model(DECODER.model(), folder)
    flags = (FLAG, "--head=logprobs", "--verify", "-o", folder / "model.so")
    assert "logprobs: error" in run_tool("opt-tool", source, *flags).stderr


def test_refused_flags(folder):
    source = save_model(DECODER.model(), folder)
    for flags, phrase in (
        (["--kv-cache=0"], "positions above 0"),
        (["--kv-cache=-4"], "positions above 0"),
        ([FLAG, "--dim=length=13"], "cannot take 13 at once"),
        ([FLAG, "--dim=past=3"], "must have a dynamic length"),
    ):
        command = ["opt-tool", source, *flags, "-o", folder / "out.onnx"]
        assert_refused(command, folder, phrase)


def cross_attention_decoder():
    """Attends to its own past, and then to the states of an encoder."""
    g = Graph()
    x = g.input("x", ["batch", "length", 16])
    states = g.input("encoder_hidden_states", ["batch", "source", 16])

    def heads(name, source):
        return layers.split_heads(g, layers.linear(g, name, source, 16, 16), 8)

    def attend(q, k, v):
        k = g.op("Transpose", k, perm=[0, 1, 3, 2])
        return layers.merge_heads(g, layers.eager_attention(g, q, k, v, None, 8))

    cached = []
    for kind in ("key", "value"):
        past = g.input(f"past_key_values.{kind}", ["batch", 2, "past", 8])
        cached.append(g.op("Concat", past, heads(kind, x), axis=2))
        g.output(cached[-1], f"present.{kind}", ["batch", 2, "total", 8])
    x = attend(heads("q", x), *cached)
    x = attend(heads("cross_q", x), heads("cross_k", states), heads("cross_v", states))
    g.output(x, "y", ["batch", "length", 16])
    return g.model()


def test_cross_attention_is_computed_once(folder):
    source = save_model(cross_attention_decoder(), folder)
    reference, random = Reference(source), np.random.default_rng(0)

    def normal(*shape):
        return random.standard_normal(shape, np.float32)

    def check_sequence(run, caches):
        states = normal(2, 5, 16)
        past = {f"past_key_values.{k}": normal(2, 2, 0, 8) for k in ("key", "value")}
        for start, count in ((0, 3), (3, 1), (4, 1)):
            step = {"x": normal(2, count, 16), "encoder_hidden_states": states}
            expected = reference.run(step | past)
            past = cache_from_outputs(expected)
            if start > 0:
                step["encoder_hidden_states"] = np.full_like(states, np.nan)
            outputs = run(step | caches | {"past_length": np.array(start)})
            caches |= cache_from_outputs(outputs)
            caches |= {name: outputs.pop(f"{name}.updated") for name in cross}
            assert_same(trim_caches(outputs, start + count), expected, MODEL_TOLERANCE)

    cross = ("cross_cache.0", "cross_cache.1")
    caches = {name: normal(2, 2, 5, 8) for name in cross}
    for kind in ("key", "value"):
        caches[f"past_key_values.{kind}"] = normal(2, 2, CAPACITY, 8)
    with Library(compile_model(source, folder / "model.so", FLAG)) as library:
        assert {*library.states} == {*caches}
        for target in (library, library, Reference(write_onnx(source, FLAG).path)):
            check_sequence(target.run, caches)


run_tests(globals())
