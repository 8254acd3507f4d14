# RUN: %python %s %t
"""Decoders under --autocast: values, casts, positions and narrow caches."""

import numpy as np
from ml_dtypes import bfloat16

from support import layers
from support.check_model import save_model
from support.compare import assert_same
from support.decoder import Decoder, cache_from_outputs, pad_inputs, trim_caches
from support.graph import Graph
from support.library import Library
from support.onnx_output import write_onnx
from support.precision import (
    TOLERANCES,
    check_autocast,
    find_cancelling_casts,
    load_for_cpu,
    result_types,
    run_native,
)
from support.reference import Reference
from support.runner import run_tests
from support.tools import compile_model

DECODER = Decoder(layer_count=1)


def convert(tensors, dtype):
    return {
        name: value if value.dtype == np.int64 else value.astype(dtype)
        for name, value in tensors.items()
    }


def test_positions_that_16_bits_cannot_tell_apart(folder):
    inputs = DECODER.inputs(length=9, past=2, left_padding=(0, 5))
    inputs["position_ids"] += 4097
    for narrow in TOLERANCES:
        check_autocast(DECODER.model(), folder / narrow, inputs, narrow)
    check_autocast(DECODER.model(), folder, inputs, "bf16", "--skip=fuse-rope")


def test_prompts_of_several_blocks_of_keys(folder):
    source = save_model(DECODER.model(), folder)
    with load_for_cpu(source, "--autocast=bf16") as library:
        for length, past in ((130, 0), (101, 30), (40, 152)):
            inputs = DECODER.inputs(length=length, past=past, left_padding=(0, 5))
            expected = Reference(source).run(inputs)
            assert_same(library.run(inputs), expected, TOLERANCES["bf16"])


def test_indices_that_pass_through_floats(folder):
    g = Graph()
    places = g.op("Add", g.op("Mul", g.input("places", ["rows"]), 2.0), 1.0)
    x = g.op("Gather", g.weight("table", [600, 8]), g.cast(places, np.int64))
    g.output(layers.linear(g, "out", x, 8, 8), "y", ["rows", 8])
    inputs = {"places": np.array([0, 128, 257, 299], np.float32)}
    check_autocast(g.model(), folder, inputs, "bf16")


def test_no_casts_cancel(folder):
    for dtype in (np.float32, np.float16):
        source = save_model(Decoder(dtype=dtype).model(), folder)
        for flag in ("--io-types=keep", "--io-types=narrow", "--skip=fuse-norm"):
            mlir = compile_model(source, folder / "out.mlir", "--autocast=bf16", flag)
            ir = mlir.read_text()
            assert not find_cancelling_casts(ir), (flag, find_cancelling_casts(ir))
            assert {*result_types(ir, "linear").values()} == {"bf16"}


def test_f16_source_to_bf16(folder):
    decoder = Decoder(layer_count=1, dtype=np.float16)
    inputs = decoder.inputs(length=5, past=2, left_padding=(0, 4))
    check_autocast(decoder.model(), folder, inputs, "bf16")


def test_narrow_inputs_and_outputs(folder):
    source = save_model(DECODER.model(), folder)
    inputs = DECODER.inputs(length=3, past=4, left_padding=(0, 5))
    expected = convert(Reference(source).run(inputs), np.float16)
    inputs = convert(inputs, np.float16)
    flags = ("--autocast=f16", "--io-types=narrow")
    for actual in (
        run_native(source, inputs, *flags),
        Reference(write_onnx(source, *flags).path).run(inputs),
    ):
        assert_same(actual, expected, TOLERANCES["f16"])


def test_fixed_caches_stay_in_place_in_either_type(folder):
    source = save_model(DECODER.model(), folder)
    step = DECODER.inputs(length=2, past=5, left_padding=(0, 6))
    expected = Reference(source).run(step)
    for types, dtype in (("keep", np.float32), ("narrow", bfloat16)):
        inputs = convert(pad_inputs(step, 12, filler=np.nan), dtype)
        flags = ("--autocast=bf16", f"--io-types={types}", "--kv-cache=12")
        with Library(compile_model(source, folder / f"{types}.so", *flags)) as library:
            outputs = library.run(inputs)
        assert_same(
            trim_caches(outputs, 7), convert(expected, dtype), TOLERANCES["bf16"]
        )
        for name, cache in cache_from_outputs(outputs).items():
            assert cache.ctypes.data == inputs[name].ctypes.data


def cross_attention_decoder():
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


def test_narrow_cache_of_cross_attention(folder):
    source = save_model(cross_attention_decoder(), folder)
    reference, random = Reference(source), np.random.default_rng(0)

    def normal(*shape):
        return random.standard_normal(shape).astype(np.float16)

    own = ("past_key_values.key", "past_key_values.value")
    cross = ("cross_cache.0", "cross_cache.1")
    caches = {name: normal(2, 2, 12, 8) for name in own}
    caches |= {name: normal(2, 2, 5, 8) for name in cross}
    past, states = dict.fromkeys(own, normal(2, 2, 0, 8)), normal(2, 5, 16)
    flags = ("--autocast=f16", "--io-types=narrow", "--kv-cache=12")
    with Library(compile_model(source, folder / "model.so", *flags)) as library:
        for start, count in ((0, 3), (3, 1)):
            step = {"x": normal(2, count, 16), "encoder_hidden_states": states}
            expected = reference.run(convert(step | past, np.float32))
            expected = convert(expected, np.float16)
            past = cache_from_outputs(expected)
            if start > 0:
                step["encoder_hidden_states"] = np.full_like(states, np.nan)
            outputs = library.run(step | caches | {"past_length": np.array(start)})
            for name in cross:
                assert outputs.pop(f"{name}.updated").ctypes.data == (
                    caches[name].ctypes.data
                )
            actual = trim_caches(outputs, start + count)
            assert_same(actual, expected, TOLERANCES["f16"])


run_tests(globals())
