# RUN: %python %s %t
"""XLA runs --emit=stablehlo with the source's values, and Weft reads it back."""

import re
from collections import Counter

import numpy as np

from support.check_model import MODEL_TOLERANCE, save_model
from support.compare import assert_same
from support.decoder import Decoder, cache_from_outputs
from support.precision import TOLERANCES
from support.quantization import relative_error, with_rounded_weights
from support.reference import Reference
from support.runner import run_tests
from support.tools import compile_model, count_ops, run_model
from support.xla import XlaModel
from support.zoo import ZOO

DECODER = Decoder(layer_count=1)
STEP = DECODER.inputs(5, past=7, left_padding=(0, 2))
FUSED = {
    *("attention", "causal_conv", "conv", "dequantize", "embedding"),
    *("fake_quantize", "gelu", "gelu_tanh", "kv_update", "linear", "linear_attention"),
    *("lm_head", "moe", "norm", "rope", "silu", "softmax"),
}


def export(source, *flags):
    return compile_model(
        source, source.with_name("hlo.mlir"), "--emit=stablehlo", *flags
    )


def fused_ops(source, name, *flags):
    counts = count_ops(compile_model(source, source.with_name(name), *flags))
    assert not counts["opaque"], f"{name} has an unknown op"
    return Counter({op: counts[op] for op in FUSED})


def check_read_back(source, *flags):
    """Returns Weft's MLIR of what `export` wrote with these flags."""
    direct = fused_ops(source, "direct.mlir", *flags)
    assert fused_ops(source.with_name("hlo.mlir"), "back.mlir") == direct, source
    return source.with_name("back.mlir")


def test_families(folder):
    for name, build in ZOO.items():
        model, data_sets = build()
        source = save_model(model, folder / name)
        inputs = list(data_sets.values())[-1]
        tolerance = TOLERANCES["f16"] if name.endswith("f16") else MODEL_TOLERANCE
        actual = XlaModel(export(source)).run(inputs)
        assert_same(actual, Reference(model).run(inputs), tolerance)
        check_read_back(source)


def test_inline_weights_and_an_empty_past(folder):
    source = save_model(DECODER.model(), folder)
    output = export(source, "--weights=inline")
    assert not list(folder.glob("*.safetensors"))
    composites = Counter(re.findall(r' name = "weft\.(\w+)"', output.read_text()))
    assert composites >= Counter(DECODER.fused_op_counts())
    assert 'loc("layers.0.mlp.down.MatMul")' in output.read_text()

    inputs = DECODER.inputs(6, left_padding=(0, 2))
    expected = Reference(source).run(inputs)
    assert_same(XlaModel(output).run(inputs), expected, MODEL_TOLERANCE)
    back = check_read_back(source)
    assert_same(run_model(back, inputs, folder), expected, MODEL_TOLERANCE)


def test_decomposed_ops_are_no_composites(folder):
    source = save_model(DECODER.model(), folder)
    text = export(source, "--decompose=rope,silu").read_text()
    names = set(re.findall(r' name = "weft\.(\w+)"', text))
    assert names == {"embedding", "norm", "linear", "attention", "lm_head"}, names


def test_fixed_cache_needs_no_refinement(folder):
    capacity, length = 16, 3
    source = save_model(DECODER.model(), folder)
    flags = f"--kv-cache={capacity}", "--dim=batch=2", f"--dim=length={length}"
    output = export(source, *flags)
    assert output.read_text().count("tf.aliasing_output") == 2
    model, reference = XlaModel(output, refines=False), Reference(source)

    cache = cache_from_outputs(reference.run(DECODER.inputs(1, left_padding=(0, 0))))
    fixed = {
        name: np.pad(values, [(0, 0), (0, 0), (0, capacity - 1), (0, 0)])
        for name, values in cache.items()
    }
    for past in (1, 1 + length):
        inputs = DECODER.inputs(length, past, left_padding=(0, 0))
        expected = reference.run(inputs | cache)
        mask = np.pad(inputs["attention_mask"], [(0, 0), (0, capacity - past - length)])
        step = {"attention_mask": mask, "past_length": np.array(past)}
        actual = model.run(inputs | fixed | step)
        assert_same(
            {"logits": actual["logits"]},
            {"logits": expected["logits"]},
            MODEL_TOLERANCE,
        )
        cache, fixed = cache_from_outputs(expected), cache_from_outputs(actual)
    check_read_back(source, *flags)


def test_the_head_stays_a_loop(folder):
    source = save_model(DECODER.model(), folder)
    logits = Reference(source).run(STEP)["logits"]
    logarithms = logits - np.log(np.exp(logits).sum(axis=-1, keepdims=True))
    labels = STEP["input_ids"]
    chosen = np.take_along_axis(logarithms, labels[..., None], -1)[..., 0]
    for head, inputs, expected in (
        ("argmax", STEP, logits.argmax(axis=-1)),
        ("logprobs", STEP | {"labels": labels}, chosen),
    ):
        # The last of the slices is short.
        output = export(source, f"--head={head}", "--lm-head-chunk=32")
        assert "stablehlo.while" in output.read_text()
        back = compile_model(output, folder / "back.mlir")
        for outputs in (XlaModel(output).run(inputs), run_model(back, inputs, folder)):
            (actual,) = (x for name, x in outputs.items() if "present" not in name)
            assert_same({head: actual}, {head: expected}, MODEL_TOLERANCE)


def test_quantised_weights(folder):
    source = save_model(DECODER.model(), folder)
    for scheme in ("int4", "fp8"):
        flags = f"--quantize={scheme}", "--quantize-activations=float"
        expected = Reference(with_rounded_weights(source, scheme)).run(STEP)
        actual = XlaModel(export(source, *flags)).run(STEP)
        assert_same(actual, expected, MODEL_TOLERANCE)
        check_read_back(source, *flags)


def test_rounded_activations(folder):
    source = save_model(DECODER.model(), folder)
    expected = Reference(source).run(STEP)["logits"]
    for flag in ("--autocast=bf16", "--quantize=int8"):
        actual = XlaModel(export(source, flag)).run(STEP)["logits"]
        assert 1e-4 < relative_error(actual, expected) < 0.05, flag
        check_read_back(source, flag)


run_tests(globals())
