# RUN: %python %s %t
"""--kv-cache carries each kind of state from step to step, as the source does."""

import ml_dtypes
import numpy as np

from support import stateful
from support.check_model import MODEL_TOLERANCE, save_model
from support.compare import assert_same
from support.library import Library, RunError
from support.onnx_output import write_onnx
from support.precision import TOLERANCES
from support.runner import run_tests
from support.stateful import (
    CachedSteps,
    SourceSteps,
    attention,
    check_steps,
    compile_cached,
    group_query_attention,
    language_model,
    random_ids,
)
from support.tools import compile_model, count_ops

PIECES = [7, 1, 1, 13, 1, 2]
RECURRENT = stateful.convolution, stateful.gated_delta, stateful.spelt_convolution
PACKED = stateful.stacked_attention, stateful.side_by_side_attention


def load(model, folder, *flags, capacity=32):
    return Library(compile_cached(model, folder, f"--kv-cache={capacity}", *flags))


def position_axes(library):
    return {name: axis for name, (_, axis) in library.states.items()}


def test_replaced_state_needs_no_attention_and_has_no_limit(folder):
    model = language_model(*RECURRENT)
    with load(model, folder, capacity=4) as library:
        names = "past.0.conv", "past.1.recurrent", "past.2.conv"
        assert position_axes(library) == dict.fromkeys(names, -1)
        check_steps(model, library, PIECES)


def test_keys_and_values_in_one_input(folder):
    model = language_model(*PACKED)
    with load(model, folder) as library:
        assert position_axes(library) == {"past.0.both": 3, "past.1.both": 2}
        check_steps(model, library, PIECES)


def test_caches_behind_casts(folder):
    model = language_model(attention(stored=np.float16))
    with load(model, folder) as library:
        # A key that differs in its last bit may round to the next f16.
        check_steps(model, library, PIECES, np.float16, TOLERANCES["f16"])


def test_shared_caches_are_written_once(folder):
    model = language_model(attention(), stateful.shared_attention)
    with load(model, folder) as library:
        check_steps(model, library, PIECES)
    output = compile_model(folder / "model.onnx", folder / "out.mlir", "--kv-cache=32")
    assert count_ops(output)["kv_update"] == 2


def test_head_size_that_is_a_label(folder):
    model = language_model(group_query_attention(), stateful.gated_delta)
    with load(model, folder) as library:
        assert library.inputs["past.0.key"] == [-1, 2, 32, 16]
        check_steps(model, library, PIECES)


def test_windows_in_a_cache_too_short_to_wrap(folder):
    model = language_model(attention(window=5), group_query_attention(window=4))
    with load(model, folder) as library:
        check_steps(model, library, PIECES)


def check_ragged(model, library, prompts, pieces):
    """Each row reads its prompt alone, and then all go on in one batch."""
    sources = [SourceSteps(model) for _ in prompts]
    batch = CachedSteps(library, len(prompts))
    for row, lengths in enumerate(prompts):
        alone = CachedSteps(library, 1)
        for length in lengths:
            ids = random_ids(1, length, seed=row)
            sources[row].step(ids[0])
            alone.step(ids)
        batch.lengths[row] = sum(lengths)
        for name, state in alone.state.items():
            # A stacked cache has its rows on the second axis.
            place = (slice(None),) * (state.ndim == 5) + (slice(row, row + 1),)
            batch.state[name][place] = state
    for number, length in enumerate(pieces):
        ids, name = random_ids(len(prompts), length, number), f"step {number}"
        expected = [row.step(x) for row, x in zip(sources, ids, strict=True)]
        assert_same(
            {name: batch.step(ids)}, {name: np.stack(expected)}, MODEL_TOLERANCE
        )


def test_rows_of_different_lengths(folder):
    mixers = (*PACKED, group_query_attention(), attention(window=5), RECURRENT[1])
    model = language_model(*mixers)
    with load(model, folder, "--row-lengths") as library:
        assert library.inputs["past_length"] == [-1]
        check_ragged(model, library, [[9], [], [2, 1]], [1, 3, 1, 7])


def test_rows_wrap_around_at_their_own_times(folder):
    model = language_model(attention(window=5), group_query_attention(window=4))
    with load(model, folder, "--row-lengths", capacity=2048) as library:
        check_ragged(model, library, [[512, 3], [2], [500, 500, 28]], [1] * 7 + [9, 1])


def test_a_full_row_is_refused(folder):
    with load(language_model(attention()), folder, "--row-lengths") as library:
        for lengths, phrase in (([0, 31], "cache is full"), ([-1, 3], "negative")):
            steps = CachedSteps(library, 2)
            steps.lengths[:] = lengths
            try:
                steps.step(random_ids(2, 2))
            except RunError as error:
                assert phrase in str(error), error
            else:
                raise AssertionError(f"{lengths} was accepted")


def test_16_bit_caches(folder):
    model = language_model(attention(), group_query_attention(), stateful.convolution)
    for name, dtype in (("f16", np.float16), ("bf16", ml_dtypes.bfloat16)):
        with load(model, folder, f"--cache-type={name}") as library:
            check_steps(model, library, PIECES, dtype, TOLERANCES[name])


def test_8_bit_cache_is_the_source_with_rounded_keys(folder):
    fp8 = ml_dtypes.float8_e4m3fn
    rounded = language_model(attention(rounded=fp8), opset=21)
    with load(language_model(attention()), folder, "--cache-type=fp8") as library:
        check_steps(rounded, library, PIECES, fp8)


def test_verify(folder):
    model = language_model(PACKED[0], RECURRENT[1])
    compile_cached(model, folder, "--verify", "--kv-cache=2048", "--row-lengths")
    model = language_model(attention(window=5), group_query_attention(window=4))
    compile_cached(model, folder, "--verify", "--kv-cache=64")


def test_verify_allows_for_the_caches_type(folder):
    for name in ("f16", "bf16", "fp8"):
        flags = "--verify", "--kv-cache=64", f"--cache-type={name}"
        compile_cached(language_model(attention()), folder, *flags)


def test_verify_onnx_output_with_row_lengths(folder):
    source = save_model(language_model(attention()), folder)
    write_onnx(source, "--kv-cache=64", "--row-lengths", "--verify")


def test_verify_onnx_output(folder):
    source = save_model(language_model(attention()), folder)
    write_onnx(source, "--kv-cache=16", "--verify")


def test_trimmed_cache_behind_casts(folder):
    model = language_model(attention(window=5, stored=np.float16))
    with Library(compile_cached(model, folder, "--kv-cache=32")) as library:
        check_steps(model, library, [7, 1, 1, 13], np.float16, 10 * 2.0**-10)


def test_verify_with_whole_and_trimmed_caches(folder):
    model = language_model(group_query_attention(), attention(window=5))
    compile_cached(model, folder, "--verify", "--kv-cache=64")


run_tests(globals())
