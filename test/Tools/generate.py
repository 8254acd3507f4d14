# RUN: %python %s %t
"""weft-run continues prompts as a loop around ONNX Runtime does."""

import re
import subprocess

import numpy as np

from support.check_model import save_model
from support.decoder import Decoder
from support.reference import Reference
from support.refusals import assert_refused
from support.runner import run_tests
from support.tools import compile_model, run_tool

# With random weights, a tied head mostly repeats the last token.
DECODER = Decoder(layer_count=1, tied_head=False)
REFERENCE = Reference(DECODER.model())
PROMPT = [5, 9, 33, 2, 71]


def next_logits(row):
    inputs = DECODER.inputs(length=len(row)) | {"input_ids": np.array([row])}
    return REFERENCE.run(inputs)["logits"][0, -1]


def greedy(prompt, count):
    row = list(prompt)
    for _ in range(count):
        row.append(int(next_logits(row).argmax()))
    return row[len(prompt) :]


def spell(*rows):
    return ";".join(",".join(map(str, row)) for row in rows)


def parse(line):
    """The tokens of each row, with None after it has ended."""
    steps = (step.split(";") for step in line.split())
    rows = zip(*steps, strict=True)
    return [[None if word == "-" else int(word) for word in row] for row in rows]


def build(folder, *flags):
    source = save_model(DECODER.model(), folder)
    return compile_model(source, folder / "model.so", "--kv-cache=16", *flags)


def command(model, rows, count, *flags):
    prompt = f"--prompt={spell(*rows)}"
    return ["weft-run", model, prompt, f"--generate={count}", "--threads=1", *flags]


def generate(*arguments):
    return parse(run_tool(*command(*arguments)).stdout)


def test_greedy_from_onnx(folder):
    done = run_tool(*command(save_model(DECODER.model(), folder), [PROMPT], 8))
    assert parse(done.stdout) == [greedy(PROMPT, 8)]
    assert re.search(r"prefill: 5 tokens, [\d.]+ tokens/s", done.stderr)
    assert re.search(r"decode: 7 tokens, [\d.]+ tokens/s", done.stderr)


def test_rows_in_pieces_and_stop_tokens(folder):
    model, rows = build(folder), [PROMPT, [4, 7], [11]]
    expected = [greedy(row, 8) for row in rows]
    for piece in (1, 2, 512):
        assert generate(model, rows, 8, f"--prefill={piece}") == expected

    stops = [row[place] for row, place in zip(expected, (2, 5, 0), strict=True)]
    ends = [1 + min(row.index(t) for t in stops if t in row) for row in expected]
    assert generate(model, rows, 8, f"--stop={spell(stops)}") == [
        row[:end] + [None] * (max(ends) - end)
        for row, end in zip(expected, ends, strict=True)
    ]


def test_sampling(folder):
    model = build(folder, "--logits=last")
    sample = (model, [PROMPT], 10, "--temperature=2")
    first = generate(*sample, "--seed=1")
    assert generate(*sample, "--seed=1") == first
    assert generate(*sample, "--seed=2") != first
    assert generate(*sample, "--top-k=1") == [greedy(PROMPT, 10)]

    draws, temperature = 2000, 0.25
    flags = (f"--temperature={temperature}", "--top-k=4")
    tokens = np.ravel(generate(model, [PROMPT] * draws, 1, *flags))
    logits = next_logits(PROMPT)
    best = np.argsort(-logits)[:4]
    chances = np.exp(logits[best] / temperature)
    chances /= chances.sum()
    assert set(tokens) <= set(best)
    shares = (tokens == best[:, None]).mean(axis=1)
    assert (abs(shares - chances) < 4 * np.sqrt(chances * (1 - chances) / draws)).all()


def test_top_p(folder):
    model, draws, temperature = build(folder), 2000, 0.25
    chances = np.exp(next_logits(PROMPT).astype(np.float64) / temperature)
    order = np.argsort(-chances)
    sample = (model, [PROMPT] * draws, 1, f"--temperature={temperature}")
    # The share is of what top-k keeps. It is passed by the third token.
    for count in (len(order), 4):
        sums = np.cumsum(chances[order[:count]]) / chances[order[:count]].sum()
        flags = (f"--top-k={count}", f"--top-p={sums[1:3].mean()}")
        assert set(np.ravel(generate(*sample, *flags))) == set(order[:3])
    assert set(np.ravel(generate(*sample, "--top-p=0"))) == {order[0]}


def test_repetition_penalty(folder):
    model = build(folder)
    for penalty in (0.3, 3):
        row = list(PROMPT)
        for _ in range(11):
            logits = next_logits(row)
            logits[row] *= np.where(logits[row] < 0, penalty, 1 / penalty)
            row.append(int(logits.argmax()))
        expected = row[len(PROMPT) :]
        assert expected != greedy(PROMPT, 11), "the penalty changes nothing"
        flag = f"--repetition-penalty={penalty}"
        assert generate(model, [PROMPT], 11, flag) == [expected]


def test_a_prompt_on_each_line(folder):
    chat = [*PROMPT, *greedy(PROMPT, 3), 8, 6]
    prompts = [[PROMPT], [chat], [chat], [[5, 9, 1]], [[3], PROMPT], [[7, 3], [2]]]
    done = subprocess.run(
        command(build(folder), ["-"], 3),
        input="\n\n".join(spell(*rows) for rows in prompts),
        capture_output=True,
        text=True,
        check=True,
    )
    assert [parse(line) for line in done.stdout.splitlines()] == [
        [greedy(row, 3) for row in rows] for rows in prompts
    ]
    # What a prompt shares with the cache is not read again.
    read = re.findall(r"prefill: (\d+)", done.stderr)
    assert read[:4] == ["5", "3", "1", "1"], read


def test_fixed_sizes(folder):
    for length in (1, 4):
        model = build(folder, f"--dim=batch=1,length={length}")
        for prompt in (PROMPT, [4, 7]):
            assert generate(model, [prompt], 6) == [greedy(prompt, 6)]


def test_argmax_head(folder):
    model = build(folder, "--head=argmax", "--lm-head-chunk=32")
    assert generate(model, [PROMPT], 6) == [greedy(PROMPT, 6)]
    sample = command(model, [PROMPT], 6, "--temperature=1")
    assert_refused(sample, folder, "cannot be sampled from")


def test_full_cache_keeps_the_tokens_so_far(folder):
    done = run_tool(*command(build(folder), [PROMPT], 20), status=1)
    assert parse(done.stdout) == [greedy(PROMPT, 12)]
    assert "the cache is full: it holds 16 positions" in done.stderr


def test_a_prompt_that_is_too_long_fails_alone(folder):
    model, rows = build(folder), [PROMPT, [1] * 17, [4, 7]]
    for flags in ([], ["--batch=1"]):
        done = run_tool(*command(model, rows, 3, *flags), status=1)
        tokens = [[x for x in row if x is not None] for row in parse(done.stdout)]
        assert tokens == [greedy(PROMPT, 3), [], greedy([4, 7], 3)]
        assert "it holds 16 positions, and 17 are needed" in done.stderr


def test_refusals(folder):
    model = build(folder)
    plain = compile_model(folder / "model.onnx", folder / "plain.so")
    for words, phrase in (
        (command(plain, [PROMPT], 2), "must be compiled with --kv-cache"),
        (command(model, [[1] * 17], 2), "the cache is full"),
        (command(model, [[1, "two"]], 2), "'two', which is no token id"),
        (command(model, [[1, -2]], 2), "'-2', which is no token id"),
        (command(model, [[1], []], 2), "each row of a prompt needs a token"),
        (command(model, [[101]], 2), "Gather"),
        (command(model, [PROMPT], 2, "--temperature=-1"), "--temperature"),
        (command(model, [PROMPT], 2, "--top-p=1.5"), "top-p"),
        (command(model, [PROMPT], 2, "--repetition-penalty=0"), "penalty"),
        (["weft-run", model, "--generate=2"], "need each other"),
        (["weft-run", model, "--prompt=1"], "need each other"),
    ):
        assert_refused(words, folder, phrase)


def test_lists_and_line_ends(folder):
    model, rows = build(folder), ([5, 9, 33], [4, 7, 1])
    wanted = [greedy(row, 2) for row in rows]
    base = ["weft-run", model, "--generate=2"]
    assert parse(run_tool(*base, f"--prompt={list(rows)}").stdout) == wanted
    for end in "\r", "\r\n":
        text = "".join(spell(row) + end for row in rows).encode()
        done = subprocess.run(
            [*base, "--prompt=-"], input=text, capture_output=True, check=True
        )
        lines = done.stdout.decode().splitlines()
        assert [parse(line)[0] for line in lines] == wanted


run_tests(globals())
