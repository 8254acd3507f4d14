# RUN: %python %s %t
"""A decoder's prefill and decode steps, for each way of sharing key/value heads."""

import numpy as np

from support.check_model import MODEL_TOLERANCE, check_model, save_model
from support.compare import assert_same
from support.decoder import Decoder, cache_from_outputs
from support.reference import Reference
from support.runner import run_tests
from support.tools import compile_model, run_model


def check_steps(decoder, folder):
    steps = {
        "one_token_on_empty_cache": decoder.inputs(length=1),
        "prefill": decoder.inputs(length=17, left_padding=(0, 0)),
        "prefill_on_cache": decoder.inputs(length=5, past=7, left_padding=(0, 2)),
        "decode": decoder.inputs(length=1, past=67, left_padding=(0, 9, 66)),
    }
    check_model(decoder.model(), folder, decoder.fused_op_counts(), steps)


def test_grouped_heads(folder):
    check_steps(Decoder(heads=6, kv_heads=2), folder)


def test_one_shared_head(folder):
    check_steps(Decoder(kv_heads=1, layer_count=1), folder)


def test_no_shared_heads_and_untied_head(folder):
    check_steps(Decoder(kv_heads=4, layer_count=1, tied_head=False), folder)


def test_token_by_token_equals_one_prefill(folder):
    decoder = Decoder()
    source = save_model(decoder.model(), folder)
    library = compile_model(source, folder / "model.so")
    whole = decoder.inputs(length=7, left_padding=(0, 2))

    inputs, logits = dict(whole), []
    for start, end in [(0, 4), (4, 5), (5, 6), (6, 7)]:
        inputs["input_ids"] = whole["input_ids"][:, start:end]
        inputs["position_ids"] = whole["position_ids"][:, start:end]
        inputs["attention_mask"] = whole["attention_mask"][:, :end]
        outputs = run_model(library, inputs, folder / f"up_to_{end}")
        inputs |= cache_from_outputs(outputs)
        logits.append(outputs["logits"])

    outputs["logits"] = np.concatenate(logits, axis=1)
    assert_same(outputs, Reference(source).run(whole), MODEL_TOLERANCE)


run_tests(globals())
