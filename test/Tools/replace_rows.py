# RUN: %python %s %t
"""A row that ends gives its place to the next prompt, and no neighbour notices."""

import numpy as np

from support import stateful
from support.runner import run_tests
from support.stateful import (
    SourceSteps,
    attention,
    compile_cached,
    group_query_attention,
    language_model,
    random_ids,
)
from support.tools import run_tool

COUNT = 7
PROMPTS = [random_ids(1, n, seed=n)[0].tolist() for n in (5, 2, 9, 1, 3)]
# These find the start of their prompt, or all of it, in the row that they take over.
PROMPTS += [[*PROMPTS[4], 8], PROMPTS[3]]


def spell(*rows):
    return ";".join(",".join(map(str, row)) for row in rows)


def greedy(model, prompt):
    steps, tokens = SourceSteps(model), []
    while len(tokens) < COUNT:
        tokens.append(int(steps.step(tokens[-1:] or prompt)[-1].argmax()))
    return tokens


def generate(library, *flags):
    """Each prompt's tokens, and the steps in which it got them."""
    words = f"--prompt={spell(*PROMPTS)}", f"--generate={COUNT}", "--threads=1"
    lines = run_tool("weft-run", library, *words, *flags).stdout.split()
    table = np.array([line.split(";") for line in lines]).T
    tokens = [[int(word) for word in row if word != "-"] for row in table]
    return tokens, [np.flatnonzero(row != "-") for row in table]


def check_greedy(model, library):
    alone = [greedy(model, prompt) for prompt in PROMPTS]
    stops = [alone[0][1], alone[2][3]]
    ends = [
        min([i for i, t in enumerate(row) if t in stops] + [COUNT]) for row in alone
    ]
    expected = [row[: end + 1] for row, end in zip(alone, ends, strict=True)]
    for batch, piece in ((2, 512), (3, 2)):
        flags = f"--batch={batch}", f"--prefill={piece}", f"--stop={spell(stops)}"
        tokens, times = generate(library, *flags)
        assert tokens == expected, (flags, tokens, expected)
        assert np.bincount(np.concatenate(times)).max() == batch
        assert any(old[0] < new[0] <= old[-1] for old in times for new in times), times


def check_sampled(model, library):
    flags = "--temperature=1.5", "--top-k=4", "--seed=3", "--stop=3,11,19,27,35,43"
    alone, _ = generate(library, "--batch=1", *flags)
    assert len(set(map(len, alone))) > 1, "the rows must end at different times"
    for batch in (2, 3, len(PROMPTS)):
        assert generate(library, f"--batch={batch}", *flags)[0] == alone, batch
    ranks = set()
    for prompt, tokens in zip(PROMPTS, alone, strict=True):
        logits = SourceSteps(model).step(prompt + tokens[:-1])[len(prompt) - 1 :]
        ranks |= {(x > x[t]).sum() for x, t in zip(logits, tokens, strict=True)}
    assert ranks == {0, 1, 2, 3}, ranks


def check(folder, mixers, *flags):
    model = language_model(*mixers)
    library = compile_cached(model, folder, "--kv-cache=16", *flags)
    check_greedy(model, library)
    check_sampled(model, library)


def test_row_lengths(folder):
    check(folder, [attention(), group_query_attention()], "--row-lengths")


def test_scalar_past_length(folder):
    check(folder, [attention(), group_query_attention()])


def test_recurrent_state(folder):
    check(folder, [stateful.spelt_convolution, stateful.gated_delta])


def test_stacked_cache(folder):
    check(folder, [stateful.stacked_attention])


def test_all_kinds_with_row_lengths(folder):
    recurrent = stateful.convolution, stateful.gated_delta
    caches = stateful.stacked_attention, attention(window=3)
    check(folder, [*recurrent, *caches], "--row-lengths")


run_tests(globals())
