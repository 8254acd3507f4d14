# RUN: %python %s %t
"""Decoders keep their values in ONNX Runtime, for each target and opset."""

import numpy as np

from support import layers
from support.check_model import MODEL_TOLERANCE, save_model
from support.decoder import Decoder
from support.graph import Graph
from support.onnx_output import write_onnx
from support.runner import run_tests

ORT = "--onnx-target=ort"
VARIANTS = [(), (ORT,), ("--opset=13",), ("--opset=17",), ("--opset=23",)]
VARIANTS += [(ORT, "--opset=17")]
FUSED = ("RotaryEmbedding", "Attention", "RMSNormalization", "GroupQueryAttention")
# ONNX Runtime computes runs of f16 ops in f32, so it rounds in other places.
F16_TOLERANCE = 2e-2


def steps_where_each_query_sees_a_key(decoder):
    holes = decoder.inputs(length=17, past=67, left_padding=(0, 0))
    holes["attention_mask"][0, 1::3] = 0
    holes["attention_mask"][1, 70:] = 0
    right_padding = decoder.inputs(length=9, left_padding=(0, 0))
    right_padding["attention_mask"][1, 4:] = 0
    return {
        "one_token_on_empty_cache": decoder.inputs(length=1),
        "batch_of_one_token": decoder.inputs(length=1, left_padding=(0, 0, 0)),
        "prefill": decoder.inputs(length=17),
        "right_padding": right_padding,
        "prefill_on_cache": decoder.inputs(length=5, past=7, left_padding=(0, 2, 7)),
        "decode": decoder.inputs(length=1, past=67, left_padding=(0, 9, 66)),
        "holes": holes,
    }


def all_steps(decoder):
    return steps_where_each_query_sees_a_key(decoder) | {
        "left_padding": decoder.inputs(length=7, left_padding=(0, 3, 7)),
        "long_padding": decoder.inputs(length=200, left_padding=(131, 1)),
        "padding_beyond_cache": decoder.inputs(length=5, past=3, left_padding=(6, 0)),
        "decode_with_no_key": decoder.inputs(length=1, past=4, left_padding=(5, 2)),
        "first_token_masked": decoder.inputs(length=1, left_padding=(1, 0)),
    }


def check_variants(model, folder, data_sets, tolerance=MODEL_TOLERANCE):
    source = save_model(model, folder)
    for flags in VARIANTS:
        write_onnx(source, *flags).check_values(model, data_sets, tolerance)


def check_decoder(decoder, folder, steps=all_steps, **options):
    check_variants(decoder.model(), folder, steps(decoder), **options)


def test_infinite_fill_with_nan_guard(folder):
    check_decoder(Decoder(heads=6), folder)


def test_lowest_fill(folder):
    check_decoder(Decoder(mask_fill=None, layer_count=1), folder)


def test_finite_fill(folder):
    # Adding -1e4 rounds an f32 score to a multiple of 2**-10, either way.
    check_decoder(Decoder(mask_fill=-1e4, layer_count=1), folder, tolerance=2e-3)


def test_no_shared_heads_and_untied_head(folder):
    check_decoder(Decoder(kv_heads=4, layer_count=1, tied_head=False), folder)


def test_one_shared_head_of_an_odd_size(folder):
    decoder = Decoder(width=50, heads=3, kv_heads=1, head_size=22, layer_count=1)
    check_decoder(decoder, folder)


def test_f16_with_nan_guard(folder):
    decoder = Decoder(dtype=np.float16, layer_count=1)
    check_decoder(decoder, folder, tolerance=F16_TOLERANCE)


def test_f16_with_lowest_fill(folder):
    # What -65504 leaves of a score in a fully masked row depends on the rounding.
    decoder = Decoder(dtype=np.float16, mask_fill=None, layer_count=1)
    steps = steps_where_each_query_sees_a_key
    check_decoder(decoder, folder, steps, tolerance=F16_TOLERANCE)


def block_without_cache(is_padded, fill):
    g = Graph()
    x = g.input("x", ["batch", "length", 32])
    visible = layers.causal_condition(g, g.shape(0), g.size(x, 1))
    if is_padded:
        padding = g.input("is_token", ["batch", "length"], np.bool_)
        visible = g.op("And", visible, g.op("Unsqueeze", padding, [1, 2]))
    x = layers.layer_norm(g, "norm", x, 32)
    q, k, v = (
        layers.split_heads(g, layers.linear(g, name, x, 32, 32), 8, name == "k")
        for name in "qkv"
    )
    attend = layers.guarded_attention if fill == -np.inf else layers.eager_attention
    x = attend(g, q, k, v, g.op("Where", visible, 0.0, float(fill)), 8)
    g.output(
        layers.gelu_tanh(g, layers.merge_heads(g, x)), "y", ["batch", "length", 32]
    )
    return g.model()


def test_no_cache(folder):
    random = np.random.default_rng(0)
    for is_padded in (False, True):
        data_sets = {}
        for batch, length in [(1, 1), (3, 1), (3, 19)]:
            inputs = {"x": random.standard_normal((batch, length, 32), np.float32)}
            if is_padded:
                inputs["is_token"] = np.arange(length) >= np.c_[[0, 4, 19][:batch]]
            data_sets[f"{batch}x{length}"] = inputs
        for fill in (-np.inf, np.finfo(np.float32).min):
            model = block_without_cache(is_padded, fill)
            check_variants(model, folder / f"{is_padded}{fill}", data_sets)


def fused_counts(output):
    counts = output.op_counts()
    return {op: counts[op] for op in FUSED if counts[op]}


def test_fused_ops_become_standard_operators(folder):
    output = write_onnx(save_model(Decoder().model(), folder))
    expected = {"RotaryEmbedding": 4, "Attention": 2, "RMSNormalization": 5}
    assert fused_counts(output) == expected, output.op_counts()
    assert not output.nodes("Softmax")
    assert output.opsets() == {"": 23}
    assert "opset: raised from 18 to 23" in output.summary


def test_ort_target_uses_group_query_attention(folder):
    output = write_onnx(save_model(Decoder().model(), folder), ORT)
    domains = [node.domain for node in output.nodes("GroupQueryAttention")]
    assert domains == ["com.microsoft"] * 2, output.op_counts()
    assert output.opsets()["com.microsoft"] == 1


def test_older_opset_decomposes_and_says_so(folder):
    source = save_model(Decoder().model(), folder)
    for opset in (13, 17, 18):
        output = write_onnx(source, f"--opset={opset}")
        assert output.opsets() == {"": opset}
        assert not fused_counts(output), output.op_counts()
        assert "raised" not in output.summary
        assert "written as primitives" in output.summary


def test_output_can_be_optimised_again(folder):
    decoder = Decoder(layer_count=1)
    model = decoder.model()
    first = write_onnx(save_model(model, folder))
    second = write_onnx(first.path, "--opset=23")
    assert fused_counts(second) == fused_counts(first)
    assert "raised" not in second.summary
    second.check_values(model, all_steps(decoder), MODEL_TOLERANCE)


run_tests(globals())
