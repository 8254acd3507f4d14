# RUN: %python %s %t
"""Embeddings and heads that are split by tokens ignore their padding rows."""

import numpy as np

from support import layers
from support.blocks_for_ranks import WIDTH, mlp
from support.check_model import MODEL_TOLERANCE
from support.compare import assert_same
from support.graph import Graph
from support.library import RunError
from support.ranks import Job, check_placed, place
from support.reference import Reference
from support.runner import run_tests
from support.tools import count_ops

# Four ranks hold 16, 16, 5 and 0 tokens.
TOKENS = 37
IDS = {"ids": np.array([[0, 15, 16, 31, 32, 36], [-1, -37, -5, -6, -21, -22]])}


def build(tokens=TOKENS, finish=None, bias=None):
    """All logits are far below the zero that a padding row gives."""
    g = Graph()
    ids = g.input("ids", ["batch", "length"], np.int64)
    table = g.weight("embedding", [tokens, WIDTH], 0.2)
    length = g.op("Squeeze", g.size(ids, 1), [0])
    places = g.op(
        "Gather", g.weight("places", [40, WIDTH]), g.op("Range", 0, length, 1)
    )
    x = g.op("Add", g.op("Gather", table, ids), places)
    x = layers.layer_norm(g, "norm", g.op("Add", x, mlp(g, x)), WIDTH)
    if bias is None:
        bias = g.weight("bias", [tokens], mean=-20)
    logits = g.op("Add", layers.tied_head(g, x, table), bias)
    if finish:
        finish(g, logits)
    else:
        g.output(logits, "logits", ["batch", "length", tokens])
    return g.model()


def test_logits_and_ids_at_the_borders(folder):
    check_placed(build(), folder, [IDS], shards=4)
    # One for both embeddings, and one for the MLP.
    assert count_ops(folder / "out.mlir")["all_reduce"] == 2

    with Job(folder / "model.so", shards=4) as job:
        job.run(IDS)
        # Each rank finds the mistake by itself, before it waits for another.
        for rank in job.ranks:
            for wrong in (TOKENS, 47, 63, 64, -TOKENS - 1, 2**40):
                try:
                    rank.run({"ids": np.array([[1, wrong]])})
                    message = "no error"
                except RunError as error:
                    message = str(error)
                assert "Gather" in message, f"id {wrong}: {message}"


def test_heads(folder):
    logits = Reference(build()).run(IDS)["logits"].astype(np.float64)
    labels = np.array([[0, 15, 16, -100, 32, 36], [36, 31, -100, 1, 17, 33]])
    scores = logits - np.log(np.exp(logits).sum(-1, keepdims=True))
    picked = np.take_along_axis(scores, labels.clip(0)[..., None], -1)[..., 0]
    picked[labels == -100] = 0
    for head, expected, chunk in (
        ("argmax", logits.argmax(-1), "auto"),
        ("argmax", logits.argmax(-1), "off"),
        ("logprobs", picked.astype(np.float32), "7"),
        ("loss", np.array(-picked.sum() / (labels >= 0).sum(), np.float32), "auto"),
    ):
        flags = (f"--head={head}", f"--lm-head-chunk={chunk}")
        with Job(place(build(), folder / head / chunk, *flags, shards=4), 4) as job:
            actual = job.run(IDS | {"labels": labels})
            assert_same(actual, {head: expected}, MODEL_TOLERANCE)


def test_ranks_exchange_no_logits(folder):
    for head, chunk in (("argmax", "auto"), ("logprobs", "auto"), ("loss", "off")):
        flags = (f"--head={head}", f"--lm-head-chunk={chunk}")
        with Job(place(build(4000), folder / head, *flags, shards=2), 2) as job:
            job.run(IDS | {"labels": np.ones((2, 6), np.int64)})
            assert sum(job.ranks[1].sent) < 2000 * 4, (head, job.ranks[1].sent)
            # A tied table is held once.
            assert job.ranks[0].weight_bytes() < 0.6 * 4000 * WIDTH * 4


def test_top_k_beyond_a_shard(folder):
    def finish(g, logits):
        for count in (3, 20):
            values, places = g.op_with_results(2, "TopK", logits, [count])
            g.output(values, f"values{count}", ["batch", "length", count])
            g.output(places, f"places{count}", ["batch", "length", count], np.int64)

    check_placed(build(finish=finish), folder, [IDS], shards=4)


def test_softmax(folder):
    def finish(g, logits):
        g.output(g.op("Softmax", logits), "chances", ["batch", "length", TOKENS])

    check_placed(build(finish=finish), folder, [IDS], shards=2)


def test_the_first_of_equal_logits_wins(folder):
    # This bias absorbs the product.
    bias = np.full(TOKENS, -np.inf, np.float32)
    bias[[20, 21, 33]] = -1e30
    for name, values, best in (("some", bias, 20), ("none", bias - np.inf, 0)):
        path = place(build(bias=values), folder / name, "--head=argmax", shards=4)
        with Job(path, shards=4) as job:
            assert_same(job.run(IDS), {"argmax": np.full((2, 6), best)})


run_tests(globals())
