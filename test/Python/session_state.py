# RUN: %python %s %t
"""weft.Session keeps recurrent state from run to run, beside caches."""

import numpy as np

import weft
from support import stateful
from support.check_model import MODEL_TOLERANCE
from support.compare import assert_same
from support.runner import run_tests
from support.stateful import SourceSteps, language_model, random_ids

MODEL = language_model(stateful.convolution, stateful.attention(), stateful.gated_delta)
SESSION = weft.Session(MODEL, threads=1, kv_cache=16, row_lengths=True)


def check_step(sources, past, length, **state):
    ids = random_ids(len(sources), length, seed=length)
    (logits,) = SESSION.run(None, {"input_ids": ids, "past_length": past, **state})
    expected = np.stack([row.step(x) for row, x in zip(sources, ids, strict=True)])
    assert_same({"logits": logits}, {"logits": expected}, MODEL_TOLERANCE)


def test_state_is_no_input(folder):
    assert [x.name for x in SESSION.get_inputs()] == ["input_ids", "past_length"]
    assert {x.name for x in SESSION.get_states()} == set(SourceSteps(MODEL).state)


def test_state_is_kept_until_a_reset(folder):
    for batch in (2, 2, 1):
        SESSION.reset()
        sources = [SourceSteps(MODEL) for _ in range(batch)]
        for past, length in ((0, 7), (7, 1), (8, 2)):
            check_step(sources, [past] * batch, length)


def test_a_caller_replaces_a_row_in_its_own_arrays(folder):
    SESSION.reset()
    state = {
        x.name: np.zeros([size or 2 for size in x.shape], x.dtype)
        for x in SESSION.get_states()
    }
    sources = [SourceSteps(MODEL) for _ in range(2)]
    check_step(sources, [0, 0], 5, **state)
    sources[1] = SourceSteps(MODEL)
    recurrent = "past.0.conv", "past.2.recurrent"
    for name in recurrent:
        state[name][1] = 0
    check_step(sources, [5, 0], 3, **state)
    assert_same(
        {name: state[name] for name in recurrent},
        {name: np.concatenate([x.state[name] for x in sources]) for name in recurrent},
    )


def test_a_refused_run_leaves_the_state_alone(folder):
    SESSION.reset()
    sources = [SourceSteps(MODEL)]
    check_step(sources, [0], 7)
    try:
        SESSION.run(None, {"input_ids": random_ids(1, 10), "past_length": [7]})
    except weft.Error as error:
        assert "the cache is full" in str(error), error
    else:
        raise AssertionError("17 positions were accepted")
    check_step(sources, [7], 1)


run_tests(globals())
