# RUN: %python %s %t
"""--logits and --head give what NumPy makes of the logits from ONNX Runtime."""

import numpy as np

from support.check_model import MODEL_TOLERANCE, save_model
from support.compare import assert_same
from support.decoder import Decoder, pad_inputs, trim_caches
from support.library import Library
from support.onnx_output import write_onnx
from support.reference import Reference
from support.refusals import assert_inputs_refused, assert_refused
from support.runner import run_tests
from support.tools import compile_model, run_model

DECODER = Decoder(layer_count=1)
INPUTS = DECODER.inputs(length=4, past=2, left_padding=(0, 1))
LABELS = np.array([[0, -100, 100, 31], [32, 96, -100, -100]])
CHUNK = "--lm-head-chunk=32"


def expect(head, labels=None, last=False):
    outputs = Reference(DECODER.model()).run(INPUTS)
    logits = outputs.pop("logits")[:, -1 if last else 0 :]
    if head in ("logits", "argmax"):
        return outputs | {head: logits if head == "logits" else logits.argmax(-1)}
    wide, counts = logits.astype(np.float64), labels != -100
    scores = wide - np.log(np.exp(wide).sum(-1, keepdims=True))
    picked = np.take_along_axis(scores, (labels * counts)[..., None], -1)[..., 0]
    picked *= counts
    value = picked if head == "logprobs" else -picked.sum() / max(counts.sum(), 1)
    return outputs | {head: np.array(value, np.float32)}


def check(folder, head, *flags, label_sets=(None,)):
    source = save_model(DECODER.model(), folder)
    flags = (f"--head={head}", *flags)
    exported = Reference(write_onnx(source, *flags).path)
    with Library(compile_model(source, folder / "model.so", *flags)) as library:
        for labels in label_sets:
            inputs = INPUTS if labels is None else INPUTS | {"labels": labels}
            expected = expect(head, labels, last="--logits=last" in flags)
            for target in (library, exported):
                assert_same(target.run(inputs), expected, MODEL_TOLERANCE)


def test_last_logits(folder):
    check(folder, "logits", "--logits=last")


def test_argmax(folder):
    check(folder, "argmax", CHUNK)


def test_logprobs(folder):
    check(folder, "logprobs", CHUNK, label_sets=(LABELS, np.full_like(LABELS, -100)))


def test_last_logprobs_unchunked(folder):
    flags = ("--logits=last", "--lm-head-chunk=off")
    check(folder, "logprobs", *flags, label_sets=(LABELS[:, -1:],))


def test_loss(folder):
    check(folder, "loss", CHUNK, label_sets=(LABELS, np.full_like(LABELS, -100)))


def test_with_a_fixed_cache_through_mlir(folder):
    source = save_model(DECODER.model(), folder)
    flags = ("--head=logprobs", "--kv-cache=8", CHUNK)
    mlir = compile_model(source, folder / "out.mlir", *flags)
    outputs = run_model(mlir, pad_inputs(INPUTS, 8) | {"labels": LABELS}, folder)
    assert_same(trim_caches(outputs, 6), expect("logprobs", LABELS), MODEL_TOLERANCE)


def test_bad_labels(folder):
    source = save_model(DECODER.model(), folder)
    for chunk in ("off", "32"):
        flags = ("--head=loss", f"--lm-head-chunk={chunk}")
        library = compile_model(source, folder / "model.so", *flags)
        for name, labels, phrase in (
            ("negative", np.where(LABELS == 31, -1, LABELS), "from 0 to 100, or -100"),
            ("large", LABELS + (LABELS == 100), "from 0 to 100, or -100"),
            ("short", LABELS[:, :3], "labels.shape[1]"),
        ):
            inputs = INPUTS | {"labels": labels}
            assert_inputs_refused(library, inputs, folder / chunk / name, phrase)


def test_refused_flags(folder):
    source = save_model(DECODER.model(), folder)
    for flag, phrase in (
        ("--lm-head-chunk=0", "above 0"),
        ("--lm-head-chunk=-8", "above 0"),
        ("--lm-head-chunk=16k", "a number"),
        ("--head=softmax", "softmax"),
        ("--logits=first", "first"),
    ):
        command = ["opt-tool", source, flag, "-o", folder / "out.mlir"]
        assert_refused(command, folder, phrase)


run_tests(globals())
