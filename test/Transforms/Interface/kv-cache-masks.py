# RUN: %python %s %t
"""--kv-cache keeps the values where more than attention reads the mask or the past."""

import numpy as np

from support import layers
from support.check_model import save_model
from support.compare import assert_same
from support.decoder import pad_inputs, trim_caches
from support.graph import Graph
from support.onnx_output import write_onnx
from support.precision import TOLERANCES, run_native
from support.reference import Reference
from support.runner import run_tests

FLAG = "--kv-cache=12"
CACHES = ("past_key_values.key", "past_key_values.value")


class Step:
    """An embedding and one attention, over a cache of the type `stored`."""

    def __init__(self, stored=np.float32):
        self.g = g = Graph(opset=21)
        self.stored = stored
        ids = g.input("input_ids", ["batch", "length"], np.int64)
        self.mask = g.input("attention_mask", ["batch", "total"], np.int64)
        for name in CACHES:
            g.input(name, ["batch", 2, "past", 8], stored)
        self.x = g.op("Gather", g.weight("tokens", [50, 16]), ids)
        self.past, self.length = g.size(CACHES[0], 2), g.size(ids, 1)
        self.total = g.op("Add", self.past, self.length)
        self.causal = layers.causal_condition(g, self.past, self.length)

    def add_positions(self, positions):
        rows = self.g.op("Gather", self.g.weight("positions", [20, 16]), positions)
        self.x = self.g.op("Add", self.x, rows)

    def model(self):
        g, cached = self.g, []

        def heads(name):
            return layers.split_heads(g, layers.linear(g, name, self.x, 16, 16), 8)

        for name in CACHES:
            cached.append(g.op("Concat", g.cast(name, g.dtype), heads(name), axis=2))
            present = name.replace("past_key_values", "present")
            shape = ["batch", 2, "kept", 8]
            g.output(g.cast(cached[-1], self.stored), present, shape, self.stored)
        is_token = g.op("Unsqueeze", g.cast(self.mask, np.bool_), [1, 2])
        mask = g.op("Where", g.op("And", self.causal, is_token), 0.0, -1e30)
        keys = g.op("Transpose", cached[0], perm=[0, 1, 3, 2])
        y = layers.eager_attention(g, heads("q"), keys, cached[1], mask, 8)
        g.output(layers.merge_heads(g, y), "y", ["batch", "length", 16])
        return g.model()

    def check(self, folder, tolerance=None):
        source, random = save_model(self.model(), folder), np.random.default_rng(0)
        inputs = {
            "input_ids": random.integers(50, size=(2, 2)),
            "attention_mask": (np.arange(6) >= [[0], [1]]).astype(np.int64),
        }
        for name in CACHES:
            inputs[name] = random.normal(size=(2, 2, 4, 8)).astype(self.stored)
        expected, padded = Reference(source).run(inputs), pad_inputs(inputs, 12, 9)
        output = write_onnx(source, FLAG)
        for actual in (
            Reference(output.path).run(padded),
            run_native(source, padded, FLAG),
        ):
            assert_same(trim_caches(actual, 6), expected, tolerance)
        return output.summary


def test_positions_counted_along_the_mask(folder):
    step = Step()
    counts = step.g.op("Mul", step.g.op("CumSum", step.mask, 1), step.mask)
    step.add_positions(step.g.op("Slice", counts, step.past, [layers.INT64_MAX], [1]))
    step.check(folder)


def test_positions_sliced_from_the_end_of_the_mask(folder):
    step = Step()
    counts, start = step.g.op("CumSum", step.mask, 1), step.g.op("Neg", step.length)
    step.add_positions(step.g.op("Slice", counts, start, [layers.INT64_MAX], [1]))
    step.check(folder)


def test_sum_of_the_mask(folder):
    step = Step()
    step.add_positions(step.g.op("ReduceSum", step.mask, [1]))
    step.check(folder)


def test_position_table_shorter_than_the_cache(folder):
    step = Step()
    table = step.g.weight("positions", [8, 16])
    rows = step.g.op("Slice", table, step.past, step.total, [0])
    step.x = step.g.op("Add", step.x, rows)
    step.check(folder)


def test_causal_table_shorter_than_the_cache(folder):
    step = Step()
    starts, ends = step.g.shape(step.past, 0), step.g.shape(step.total, step.total)
    table = np.tril(np.ones((1, 1, 8, 8), np.bool_))
    step.causal = step.g.op("Slice", table, starts, ends, [2, 3])
    step.check(folder)


def test_cache_stored_in_f16(folder):
    summary = Step(np.float16).check(folder, TOLERANCES["f16"])
    assert "rounded to the cache's type" in summary, summary


run_tests(globals())
