# RUN: %python %s %t
"""Recurrent layers are sharded by heads or channels, and count as layers for stages."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np

from support import stateful
from support.check_model import MODEL_TOLERANCE
from support.compare import assert_same
from support.contrib import normal
from support.ranks import Job, check_placed, place
from support.runner import run_tests
from support.stateful import CachedSteps, SourceSteps, language_model, random_ids
from support.tools import count_ops

RECURRENT = language_model(stateful.convolution, stateful.gated_delta)


def data_set(batch, length):
    random = np.random.default_rng(length)
    states = SourceSteps(RECURRENT).state.items()
    inputs = {name: normal(random, batch, *x.shape[1:]) for name, x in states}
    return inputs | {"input_ids": random_ids(batch, length)}


def test_one_sum_for_each_layer(folder):
    with Job(place(RECURRENT, folder, "--kv-cache=8", shards=2), shards=2) as job:
        for rank in job.ranks:
            assert rank.inputs["past.0.conv"] == [-1, 16, 3], rank.inputs
            assert rank.inputs["past.1.recurrent"] == [-1, 1, 6, 16], rank.inputs
        check_steps(RECURRENT, job.ranks)
    # The embedding has the third.
    assert count_ops(folder / "out.mlir")["all_reduce"] == 3


def test_shards_and_stages(folder):
    data_sets = [data_set(3, 7), data_set(1, 1)]
    check_placed(RECURRENT, folder, data_sets, shards=2, stages=2)


def test_a_stage_for_each_kind_of_layer(folder):
    model = language_model(
        stateful.gated_delta, stateful.attention(), stateful.convolution
    )
    with Job(place(model, folder, "--kv-cache=16", stages=3), stages=3) as job:
        check_steps(model, job.ranks)


def check_steps(model, ranks):
    sources = [SourceSteps(model) for _ in range(3)]
    steps = [CachedSteps(rank, len(sources)) for rank in ranks]
    for length in (7, 1, 2):
        ids = random_ids(len(sources), length, seed=length)
        with ThreadPoolExecutor(len(ranks)) as pool:
            logits, *_ = pool.map(CachedSteps.step, steps, [ids] * len(ranks))
        expected = np.stack([row.step(x) for row, x in zip(sources, ids, strict=True)])
        assert_same({"logits": logits}, {"logits": expected}, MODEL_TOLERANCE)


run_tests(globals())
