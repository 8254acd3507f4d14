# RUN: %python %s %t
"""A decoder keeps its values on several ranks, each of which holds only its part."""

import numpy as np

from support.check_model import MODEL_TOLERANCE
from support.compare import assert_same
from support.decoder import Decoder, pad_inputs
from support.ranks import Job, check_placed, place
from support.reference import Reference
from support.runner import run_tests
from support.tools import count_ops

# ONNX Runtime computes runs of f16 ops in f32, so it rounds in other places.
F16_TOLERANCE = 2e-2


def check(decoder, folder, *flags, **placement):
    data_sets = [
        decoder.inputs(length=5, left_padding=(0, 2, 1)),
        decoder.inputs(length=1, past=7),
        decoder.inputs(length=9, past=2, left_padding=(0, 3, 1, 0, 2)),
    ]
    check_placed(decoder.model(), folder, data_sets, *flags, **placement)


def test_nine_and_three_heads(folder):
    decoder = Decoder(heads=9, kv_heads=3, head_size=8, mlp_width=50, layer_count=1)
    for shards in (2, 3, 4):
        check(decoder, folder / str(shards), shards=shards)
        assert count_ops(folder / str(shards) / "out.mlir")["all_reduce"] == 3


def test_one_key_head(folder):
    check(
        Decoder(heads=5, kv_heads=1, layer_count=1, tied_head=False), folder, shards=2
    )


def test_f16(folder):
    decoder = Decoder(dtype=np.float16)
    check(decoder, folder, shards=2, stages=2, tolerance=F16_TOLERANCE)


def test_autocast(folder):
    flag = "--autocast=f16"
    check(Decoder(), folder, flag, shards=2, stages=2, tolerance=F16_TOLERANCE)


def test_each_rank_maps_its_own_weights(folder):
    # Shards of these sizes need no padding when they are packed.
    decoder = Decoder(vocabulary=256, width=128, head_size=64, mlp_width=256)
    model = decoder.model()
    whole = sum(len(weight.raw_data) for weight in model.graph.initializer)
    with Job(place(model, folder, shards=2, stages=2), shards=2, stages=2) as job:
        job.run(decoder.inputs(length=2))
        held = [rank.weight_bytes() for rank in job.ranks]
    table = 256 * 128 * 4
    layer = (whole - table) / 2
    for found, expected in zip(held, [table + layer] * 2 + [layer] * 2, strict=True):
        assert abs(found / (expected / 2) - 1) < 0.1, held


def test_only_hidden_states_cross_a_cut(folder):
    decoder = Decoder()
    with Job(
        place(decoder.model(), folder, "--kv-cache=40", stages=2), stages=2
    ) as job:
        step = decoder.inputs(length=30, past=4, left_padding=(0, 2, 3))
        logits = job.run(pad_inputs(step, 40))["logits"]
        expected = Reference(decoder.model()).run(step)["logits"]
        assert_same({"logits": logits}, {"logits": expected}, MODEL_TOLERANCE)
        for rank in job.ranks:
            # For each row, three sizes and then the values.
            assert rank.sent == [3 * 8, 30 * decoder.width * 4] * 3


run_tests(globals())
