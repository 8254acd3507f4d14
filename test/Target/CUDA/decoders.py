# RUN: %python %s %t
"""Whole decoders give ONNX Runtime's values, with each flag that changes them."""

import numpy as np

from support.check_model import MODEL_TOLERANCE, save_model
from support.compare import assert_same
from support.decoder import Decoder, pad_inputs, trim_caches
from support.precision import TOLERANCES
from support.quantization import with_rounded_weights
from support.ranks import check_placed
from support.reference import Reference
from support.runner import run_tests
from support.tools import compile_model, run_model

DECODER = Decoder()
STEPS = [
    DECODER.inputs(length=19, past=3, left_padding=(0, 5)),
    DECODER.inputs(length=1, past=70),
]


def check(folder, decoder, flags, tolerance, reference=None):
    source = save_model(decoder.model(), folder)
    library = compile_model(source, folder / "model.so", "--kv-cache=80", *flags)
    for length, past in ((19, 3), (1, 70)):
        inputs = decoder.inputs(length, past, left_padding=(0, 2))
        actual = run_model(library, pad_inputs(inputs, 80, np.nan), folder)
        expected = Reference(reference or source).run(inputs)
        assert_same(trim_caches(actual, past + length), expected, tolerance)


def test_sizes_that_leave_remainders(folder):
    check(folder, Decoder(width=38, head_size=10, mlp_width=53), [], MODEL_TOLERANCE)


def test_weights_that_are_exact_in_bf16(folder):
    check(folder, Decoder(bf16_weights=True, mask_fill=None), [], MODEL_TOLERANCE)


def test_16_bits(folder):
    check(folder, Decoder(dtype=np.float16), [], TOLERANCES["f16"])
    check(folder, DECODER, ["--autocast=bf16"], TOLERANCES["bf16"])


def test_quantised(folder):
    for scheme in ("int8", "int4"):
        rounded = with_rounded_weights(save_model(DECODER.model(), folder), scheme)
        flag = f"--quantize={scheme}"
        check(folder, DECODER, [flag], MODEL_TOLERANCE, rounded)
        check(folder, DECODER, [flag, "--autocast=bf16"], TOLERANCES["bf16"], rounded)


def test_chunked_head(folder):
    source = save_model(DECODER.model(), folder)
    flags = ("--head=logprobs", "--lm-head-chunk=32")
    library = compile_model(source, folder / "model.so", *flags)
    for inputs in STEPS:
        logits = Reference(source).run(inputs)["logits"]
        labels = logits.argmin(-1)
        expected = logits.min(-1) - np.log(np.exp(logits).sum(-1))
        actual = run_model(library, inputs | {"labels": labels}, folder)["logprobs"]
        assert_same({"y": actual}, {"y": expected}, MODEL_TOLERANCE)


def test_shards_and_stages_on_one_gpu(folder):
    check_placed(DECODER.model(), folder, STEPS, shards=2, stages=2)


def test_shards_whose_messages_grow(folder):
    decoder = Decoder(dtype=np.float16)
    steps = [
        decoder.inputs(length=5, left_padding=(0, 2, 1)),
        decoder.inputs(length=40),
    ]
    check_placed(decoder.model(), folder, steps, shards=2, stages=2, tolerance=2e-2)


def test_verify_and_report(folder):
    flags = ("--verify", "--kv-cache=32", f"--report={folder}/report.json")
    compile_model(save_model(DECODER.model(), folder), folder / "model.so", *flags)
    assert "weft.attention" in (folder / "report.json").read_text()


run_tests(globals())
