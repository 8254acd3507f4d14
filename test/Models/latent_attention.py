# RUN: %python %s %t
"""Attention to a cached latent keeps its values, and does not expand the past."""

import re
from dataclasses import dataclass

import numpy as np

from support import layers
from support.check_model import MODEL_TOLERANCE, save_model
from support.compare import assert_same
from support.contrib import normal
from support.decoder import cache_from_outputs, trim_caches
from support.graph import Graph
from support.library import Library
from support.onnx_output import write_onnx
from support.precision import check_autocast
from support.ranks import check_placed
from support.reference import Reference
from support.runner import run_tests
from support.tools import compile_model, count_ops

WIDTH, HEADS, DEPTH, KEY_SIZE, VALUE_SIZE, CAPACITY = 24, 4, 13, 10, 7, 83


@dataclass(frozen=True)
class Latent:
    """One projection of the latent gives each head's keys and values."""

    #: How many lanes of the keys all heads share. They have a cache of their own.
    shared: int = 6
    shared_come_first: bool = False
    normalises_past: bool = False
    has_bias: bool = False

    def model(self):
        g = Graph()
        x = g.input("x", ["batch", "length", WIDTH])
        latent = self._cache(g, "key", x, DEPTH)
        if self.normalises_past:
            latent = layers.rms_norm(g, "norm", latent, DEPTH)
        size = KEY_SIZE + VALUE_SIZE
        both = g.op("Squeeze", latent, [1])
        both = layers.linear(g, "up", both, DEPTH, HEADS * size, self.has_bias)
        both = layers.split_heads(g, both, size)
        k, v = g.op_with_results(2, "Split", both, [KEY_SIZE, VALUE_SIZE], axis=3)
        if self.shared:
            shared = self._cache(g, "value", x, self.shared)
            shared = g.op("Expand", shared, [1, HEADS, 1, 1])
            parts = (shared, k) if self.shared_come_first else (k, shared)
            k = g.op("Concat", *parts, axis=3)

        size = KEY_SIZE + self.shared
        q = layers.split_heads(g, layers.linear(g, "q", x, WIDTH, HEADS * size), size)
        past = g.size("past_key_values.0.key", 2)
        mask = g.op(
            "Where", layers.causal_condition(g, past, g.size(x, 1)), 0.0, -np.inf
        )
        k = g.op("Transpose", k, perm=[0, 1, 3, 2])
        y = layers.merge_heads(g, layers.eager_attention(g, q, k, v, mask, size))
        y = layers.linear(g, "out", y, HEADS * VALUE_SIZE, WIDTH)
        g.output(y, "y", ["batch", "length", WIDTH])
        return g.model()

    def inputs(self, batch, length, past):
        random = np.random.default_rng([batch, length, past])
        return {"x": normal(random, batch, length, WIDTH)} | {
            f"past_key_values.0.{name}": normal(random, batch, 1, past, size)
            for name, size in {"key": DEPTH, "value": self.shared}.items()
            if size
        }

    def data_sets(self):
        sizes = {"prompt": (2, 19, 0), "step": (3, 1, 70), "chunk": (1, 5, 3)}
        return {name: self.inputs(*each) for name, each in sizes.items()}

    def _cache(self, g, name, x, size):
        past = g.input(f"past_key_values.0.{name}", ["batch", 1, "past", size])
        new = g.op("Unsqueeze", layers.linear(g, name, x, WIDTH, size), [1])
        present = g.op("Concat", past, new, axis=2)
        g.output(present, f"present.0.{name}", ["batch", 1, "total", size])
        return present


def products_over_the_past(source, *flags):
    """Only the past has 70 positions or more, and the sizes are static."""
    sizes = ["batch=1", "length=1"] + ["past=70"] * (not flags)
    flags += tuple(f"--dim={size}" for size in sizes)
    ir = compile_model(source, source.with_name("step.mlir"), *flags).read_text()
    assert "weft.attention" in ir
    long = rf"[<x](70|71|{CAPACITY}|\?)x"
    return re.findall(rf"weft\.(?:linear|matmul) .*{long}", ir)


def check(latent, folder, folds=True):
    source = save_model(latent.model(), folder)
    assert bool(products_over_the_past(source)) != folds
    reference = Reference(source)
    with Library(compile_model(source, folder / "model.so"), threads=2) as library:
        for inputs in latent.data_sets().values():
            assert_same(library.run(inputs), reference.run(inputs), MODEL_TOLERANCE)


def test_shared_lanes(folder):
    check(Latent(), folder)


def test_shared_lanes_first_and_a_norm(folder):
    check(Latent(shared_come_first=True, normalises_past=True), folder)


def test_no_shared_lanes(folder):
    check(Latent(shared=0), folder)


def test_bias(folder):
    check(Latent(has_bias=True), folder, folds=False)


def check_steps(latent, folder):
    """A prompt, a chunk and steps, in caches whose unused positions hold NaN."""
    source, flag = save_model(latent.model(), folder), f"--kv-cache={CAPACITY}"
    assert not products_over_the_past(source, flag)
    reference, inputs = Reference(source), latent.inputs(2, 0, 0)
    caches = {k: v * np.nan for k, v in latent.inputs(2, 0, CAPACITY).items()}
    with Library(compile_model(source, folder / "model.so", flag), 2) as library:
        past = 0
        for length in (CAPACITY - 7, 5, 1, 1):
            x = {"x": latent.inputs(2, length, past)["x"]}
            expected = reference.run(inputs | x)
            actual = library.run(caches | x | {"past_length": np.array(past)})
            past += length
            assert_same(trim_caches(actual, past), expected, MODEL_TOLERANCE)
            inputs, caches = cache_from_outputs(expected), cache_from_outputs(actual)


def test_kv_cache(folder):
    check_steps(Latent(), folder)


def test_kv_cache_with_a_norm(folder):
    check_steps(Latent(shared=0, normalises_past=True), folder)


def test_sharded(folder):
    latent = Latent()
    check_placed(latent.model(), folder, [*latent.data_sets().values()], shards=2)
    assert count_ops(folder / "out.mlir")["all_reduce"] == 1
    ir = (folder / "out.mlir").read_text()
    assert re.search(
        rf"weft\.attention .* to tensor<\?x{HEADS // 2}x\?x{DEPTH}xf32>", ir
    )


def test_autocast(folder):
    check_autocast(Latent().model(), folder, Latent().inputs(2, 3, 9), "f16")


def test_onnx_output(folder):
    model = Latent().model()
    output = write_onnx(save_model(model, folder))
    output.check_values(model, Latent().data_sets(), MODEL_TOLERANCE)


run_tests(globals())
