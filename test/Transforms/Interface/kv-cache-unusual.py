# RUN: %python %s %t
"""--kv-cache serves a decoder that does more than append to its cache, or says no."""

import re
import subprocess

import numpy as np

from support import layers
from support.check_model import save_model
from support.compare import assert_same
from support.decoder import cache_from_outputs
from support.graph import Graph
from support.precision import run_native
from support.reference import Reference
from support.runner import run_tests
from support.tools import run_tool

CAPACITY, TOKENS, WIDTH = 20, 60, 8
KINDS = ("key", "value")


def decoder(keep=lambda g, kind, cache: cache, make_mask=lambda g, ids: None):
    """`keep` gives what the next step gets of a cache."""
    g = Graph()
    ids = g.input("input_ids", ["batch", "length"], np.int64)
    x = g.op("Gather", g.weight("tokens", [TOKENS, WIDTH]), ids)

    def project(name):
        return g.op("Unsqueeze", layers.linear(g, name, x, WIDTH, WIDTH, False), [1])

    caches = []
    for kind in KINDS:
        past = g.input(f"past_key_values.{kind}", ["batch", 1, "past", WIDTH])
        caches.append(g.op("Concat", past, project(kind), axis=2))
    keys, mask = g.op("Transpose", caches[0], perm=[0, 1, 3, 2]), make_mask(g, ids)
    y = layers.eager_attention(g, project("query"), keys, caches[1], mask, WIDTH)
    y = g.op("Sin", g.op("Mul", g.op("Squeeze", y, [1]), 9.0))
    logits = layers.linear(g, "head", y, WIDTH, TOKENS, False)
    g.output(logits, "logits", ["batch", "length", TOKENS])
    for kind, cache in zip(KINDS, caches, strict=True):
        g.output(keep(g, kind, cache), f"present.{kind}", ["batch", 1, "kept", WIDTH])
    return g.model()


def caches_of(length):
    zeros = np.zeros((1, 1, length, WIDTH), np.float32)
    return {f"past_key_values.{kind}": zeros.copy() for kind in KINDS}


def greedy_tokens(model, token, count):
    reference, caches, tokens = Reference(model), caches_of(0), [token]
    for _ in range(count):
        outputs = reference.run({"input_ids": np.array([tokens[-1:]]), **caches})
        caches = cache_from_outputs(outputs)
        tokens.append(int(outputs["logits"].argmax()))
    return tokens[1:]


def check_right_or_refused(model, folder):
    expected = greedy_tokens(model, 7, 12)
    assert expected != greedy_tokens(decoder(), 7, 12), "the change must matter"
    save_model(model, folder)
    command = ["opt-tool", "model.onnx", f"--kv-cache={CAPACITY}", "-o", "model.so"]
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True)
    if done.returncode:
        assert done.returncode == 1, done.stderr
        assert re.search("cache|past|present", done.stderr), done.stderr
        assert not (folder / "model.so").exists()
        return
    done = run_tool("weft-run", folder / "model.so", "--generate=12", "--prompt=7")
    assert list(map(int, done.stdout.split())) == expected, (done.stdout, expected)


def test_cache_that_is_trimmed(folder):
    def last_two(g, kind, cache):
        return g.op("Slice", cache, [-2], [layers.INT64_MAX], [2])

    check_right_or_refused(decoder(last_two), folder)


def test_values_that_fade(folder):
    def fade(g, kind, cache):
        return g.op("Mul", cache, 0.5) if kind == "value" else cache

    check_right_or_refused(decoder(fade), folder)


def test_keys_that_are_multiplied(folder):
    def turn(g, kind, cache):
        matrix = g.weight("turn", [WIDTH, WIDTH], 1) if kind == "key" else None
        return g.op("MatMul", cache, matrix) if matrix else cache

    check_right_or_refused(decoder(turn), folder)


def test_keys_and_values_that_change_places(folder):
    model = decoder()
    names = {"present.key": "present.value", "present.value": "present.key"}
    for node in model.graph.node:
        node.input[:] = [names.get(name, name) for name in node.input]
        node.output[:] = [names.get(name, name) for name in node.output]
    check_right_or_refused(model, folder)


def test_mask_that_covers_only_the_new_positions(folder):
    def square(g, ids):
        table = np.triu(np.full((16, 16), -np.inf, np.float32), 1)
        return g.op("Slice", table, [0, 0], g.shape(g.size(ids, 1), g.size(ids, 1)))

    model, prompt = decoder(make_mask=square), {"input_ids": np.array([[3, 1, 4, 15]])}
    expected = Reference(model).run(prompt | caches_of(0))
    inputs = prompt | caches_of(CAPACITY) | {"past_length": np.array(0)}
    actual = run_native(save_model(model, folder), inputs, f"--kv-cache={CAPACITY}")
    assert_same({"logits": actual["logits"]}, {"logits": expected["logits"]}, 1e-4)


run_tests(globals())
