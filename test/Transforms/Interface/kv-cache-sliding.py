# RUN: %python %s %t
"""A sliding cache stays right as its buffer wraps, and its memory stays flat."""

import ctypes

from support.library import Library
from support.runner import run_tests
from support.stateful import (
    CachedSteps,
    attention,
    check_steps,
    compile_cached,
    group_query_attention,
    language_model,
    random_ids,
)

MODELS = {
    "trimmed": language_model(attention(window=5)),
    "buffer": language_model(group_query_attention(window=4)),
}


class Measured(Library):
    def arena_bytes(self):
        self._code.weftGetArenaBytes.restype = ctypes.c_int64
        return self._code.weftGetArenaBytes(self._session)


def test_buffer_wraps(folder):
    # Writes wrap a little after each multiple of 512: first in single steps, and then
    # in the middle of a piece.
    pieces = [2, 1, 509, *[1] * 12, 490, 40, 512, 1, 1]
    for model in MODELS.values():
        with Library(compile_cached(model, folder, "--kv-cache=2048")) as library:
            check_steps(model, library, pieces)


def measure(model, folder, capacity):
    """The bytes of the state and of the arena, at several positions."""
    sizes = set()
    with Measured(compile_cached(model, folder, f"--kv-cache={capacity}")) as library:
        steps = CachedSteps(library, 1)
        for position in (8, 600, 2000, 4000):
            steps.lengths[:] = position
            steps.step(random_ids(1, 1))
            state = sum(array.nbytes for array in steps.state.values())
            sizes.add((state, library.arena_bytes()))
    return sizes


def test_memory_stays_flat(folder):
    for name, model in MODELS.items():
        short, long = (measure(model, folder, size) for size in (4096, 1 << 18))
        assert len(short) == len(long) == 1, (name, short, long)
        (state, arena), (long_state, long_arena) = *short, *long
        assert long_state == state, (name, short, long)
        # The other model sums a mask that is as long as --kv-cache.
        if name == "trimmed":
            assert long_arena == arena, (short, long)


run_tests(globals())
