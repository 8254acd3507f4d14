# RUN: %python %s %t
"""weft.Generator and weft.Chat give the tokens that ONNX Runtime's logits choose."""

import os
import signal
import sys
import warnings
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np

import weft
from support import stateful
from support.runner import run_tests
from support.text_model import (
    BOS,
    CONTEXT,
    assert_raises,
    compute_logits,
    continue_greedily,
    decode,
    encode,
    encode_turns,
    write_folder,
)

FOLDER = write_folder(Path(sys.argv[1], "model"))
GENERATOR = weft.Generator(FOLDER, threads=1)
QUESTIONS = ["Hi", "¿Qué tal? 🙂", "a", "A rather longer question", "Hi there"]


def check(answer, prompt, count, **options):
    expected = continue_greedily(prompt, count, **options)
    assert answer.prompt_tokens == prompt, (answer.prompt_tokens, prompt)
    assert answer.tokens == expected, (answer.tokens, expected)
    assert answer.text == decode(expected), (answer.text, decode(expected))


def test_kinds_of_prompt(_):
    for question in QUESTIONS:
        check(GENERATOR.generate(question, max_new_tokens=9), encode_turns(question), 9)
    messages = [{"role": "system", "content": "S"}, {"role": "user", "content": "U"}]
    answer = GENERATOR.generate(messages, max_new_tokens=5)
    check(answer, encode_turns("U", system="S"), 5)
    answer = GENERATOR.generate("Once", raw=True, max_new_tokens=5)
    check(answer, [BOS, *b"Once"], 5)


def test_endings(_):
    prompt = encode_turns("Hi")
    tokens = continue_greedily(prompt, CONTEXT - len(prompt) + 1, stop=[])
    assert GENERATOR.capacity == CONTEXT
    full = GENERATOR.generate("Hi", stop_tokens=[])
    assert (full.tokens, full.end, full.text) == (tokens, "cache_full", decode(tokens))
    assert GENERATOR.generate("Hi", stop_tokens=[], max_new_tokens=3).end == "length"
    stop = next(token for token in tokens[2:] if 32 < token < 127)
    before = tokens[: tokens.index(stop)]
    stopped = GENERATOR.generate("Hi", stop_tokens=[stop])
    assert (stopped.tokens, stopped.end) == ([*before, stop], "stop")
    assert stopped.text == decode(before)
    too_long = f"has {CONTEXT + 1} tokens, and the cache holds {CONTEXT}"
    assert_raises(weft.Error, too_long, GENERATOR.stream, "x" * CONTEXT, raw=True)
    assert len(GENERATOR.generate("x" * (CONTEXT - 1), raw=True).tokens) == 1


def test_a_prompt_that_is_too_long_fails_alone(_):
    prompts = ["x" * CONTEXT, *QUESTIONS[:2], "y" * 200, *QUESTIONS[2:]]
    for batch_size in (1, 2, 8):
        answers = GENERATOR.generate_batch(
            prompts, batch_size=batch_size, max_new_tokens=6
        )
        for prompt, answer in zip(prompts, answers, strict=True):
            if prompt in QUESTIONS:
                check(answer, encode_turns(prompt), 6)
            else:
                assert (answer.end, answer.tokens) == ("prompt_too_long", [])
    assert GENERATOR.generate_batch(prompts[:1])[0].end == "prompt_too_long"
    assert GENERATOR.generate_batch([]) == []


def test_repetition_penalty(_):
    prompt = encode_turns("Hi")
    assert continue_greedily(prompt, 30, penalty=3) != continue_greedily(prompt, 30)
    answer = GENERATOR.generate("Hi", max_new_tokens=30, repetition_penalty=3)
    check(answer, prompt, 30, penalty=3)


def test_samples_follow_the_distribution(_):
    logits, draws = compute_logits([BOS, *b"a"]), 600
    for temperature, top_k, top_p in [(0.5, 4, 1), (0.3, 0, 0.5), (2, 6, 0.6)]:
        likeliest = np.argsort(-logits)[: top_k or None]
        weights = np.exp(logits[likeliest] / temperature)
        weights = weights[
            : 1 + np.searchsorted(weights.cumsum() / weights.sum(), top_p)
        ]
        answers = GENERATOR.generate_batch(
            ["a"] * draws,
            raw=True,
            max_new_tokens=1,
            temperature=temperature,
            top_k=top_k,
            top_p=top_p,
            seed=2**64 - 5,
        )
        counts = Counter(answer.tokens[0] for answer in answers)
        assert set(counts) == set(likeliest[: len(weights)])
        for token, share in zip(likeliest, weights / weights.sum(), strict=False):
            assert abs(counts[token] - draws * share) < 4 * np.sqrt(draws * share)


def test_seeds(_):
    def sample(**options):
        return GENERATOR.generate("Hi", max_new_tokens=12, top_k=99, **options).tokens

    assert sample(seed=1) == sample(seed=1) != sample(seed=2)
    assert sample() != sample()
    assert sample(temperature=0) == continue_greedily(encode_turns("Hi"), 12)


def test_unfinished_streams(_):
    for _ in GENERATOR.stream("dropped"):
        break
    streams = [GENERATOR.stream(x, max_new_tokens=20) for x in QUESTIONS[:3]]
    starts = [next(stream) for stream in streams]
    streams[2].close()
    assert list(streams[2]) == [] and streams[2].answer.end is None
    check(GENERATOR.generate("b", max_new_tokens=4), encode_turns("b"), 4)
    for question, start, stream in zip(QUESTIONS[:2], starts, streams, strict=False):
        assert start + "".join(stream) == stream.answer.text
        check(stream.answer, encode_turns(question), 20)


def test_threads_take_turns(_):
    questions = [f"Question {number}" for number in range(16)]
    with ThreadPoolExecutor(4) as pool:
        answers = pool.map(lambda x: GENERATOR.generate(x, max_new_tokens=8), questions)
    for question, answer in zip(questions, answers, strict=True):
        check(answer, encode_turns(question), 8)


def test_a_chat_remembers_and_then_forgets(_):
    chat, turns = weft.Chat(GENERATOR, system="S", max_new_tokens=4), []
    has_forgotten = False
    for question in [f"Question {number}" for number in range(7)]:
        turns.append(question)
        answer = chat.send(question)
        if len(encode_turns(*turns, system="S")) + 4 > CONTEXT:
            has_forgotten = True
            while len(encode_turns(*turns, system="S")) > CONTEXT // 2:
                del turns[:2]
        check(answer, encode_turns(*turns, system="S"), 4)
        turns.append(answer.text)
        assert [message["content"] for message in chat.messages] == ["S", *turns]
    assert has_forgotten
    assert_raises(weft.Error, "the cache holds", chat.send, "x" * CONTEXT)
    assert [message["content"] for message in chat.messages] == ["S", *turns]


def test_a_chat_keeps_what_was_read(_):
    chat = weft.Chat(GENERATOR)
    stream = chat.stream("Hi")
    start = next(stream)
    check(chat.send("Go", max_new_tokens=3), encode_turns("Hi", start, "Go"), 3)
    assert list(stream) == []


def test_bad_calls(_):
    for name, values in {
        "max_new_tokens": [0, 1.5, 2**63, True],
        "temperature": [-1, float("nan"), float("inf"), "1"],
        "top_k": [-1],
        "top_p": [0, 1.1],
        "repetition_penalty": [0],
        "seed": [-1, 2**64],
        "stop_tokens": [3, "</s>", [-1]],
    }.items():
        for value in values:
            options = {name: value}
            assert_raises(weft.Error, f"{name} must", GENERATOR.stream, "a", **options)
    assert_raises(TypeError, "mean 'top_k'", GENERATOR.stream, "a", topk=1)
    assert_raises(TypeError, "generate_batch", GENERATOR.generate, ["a", "b"])
    assert_raises(TypeError, "not a string", GENERATOR.generate_batch, "ab")
    assert_raises(weft.Error, "batch_size", GENERATOR.generate_batch, [], batch_size=0)
    assert_raises(weft.Error, "needs messages", GENERATOR.generate, [])
    assert_raises(weft.Error, "surrogate", GENERATOR.generate, "\udc80")


def test_close_and_fork(_):
    warnings.filterwarnings("ignore", ".*fork", DeprecationWarning)
    with weft.Generator(FOLDER, threads=2) as generator:
        stream = generator.stream("Hi")
        next(stream)
        if (child := os.fork()) == 0:
            status = 1
            try:
                signal.alarm(10)
                assert_raises(weft.Error, "fork", generator.generate, "Hi")
                generator.close()
                status = 0
            finally:
                os._exit(status)
        assert os.waitpid(child, 0)[1] == 0
    assert_raises(weft.Error, "closed", stream.read)
    generator.close()


def test_a_model_that_refuses_row_lengths(_):
    generator = weft.Generator(FOLDER, threads=1, dim={"batch": 1})
    answers = generator.generate_batch(QUESTIONS, max_new_tokens=5)
    for question, answer in zip(QUESTIONS, answers, strict=True):
        check(answer, encode_turns(question), 5)


def test_recurrent_state_and_a_failed_run(folder):
    model = stateful.language_model(stateful.convolution, stateful.attention())
    changes = {"model.onnx": model, "chat_template.jinja": "{{ messages[0].content }}"}
    generator = weft.Generator(write_folder(folder, changes), threads=1)

    def predict(tokens):
        return stateful.SourceSteps(model).step(tokens)[-1].copy()

    for text in ("123", "1234 0", "12"):
        answer = generator.generate(text, max_new_tokens=5)
        check(answer, encode(text), 5, predict=predict)
        # This model's vocabulary ends at "4".
        assert_raises(weft.Error, "out of range", generator.generate, "125")


run_tests(globals())
