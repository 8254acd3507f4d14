"""Masks and position biases, applied to scores of [batch, heads, queries, keys]."""

import math
from functools import reduce

import numpy as np

from support.random_blocks.inputs import MAX_POSITIONS, Inputs, below, padding
from support.random_blocks.speller import Size, Speller, Value


class Masks:
    def __init__(self, s: Speller, inputs: Inputs, past: Size, keys: str) -> None:
        """`keys` is the number of keys, as `inputs` writes sizes."""
        self._s, self._inputs, self._past, self._keys = s, inputs, past, keys
        # The score of a hidden key, once a mask is applied.
        self.fill = 0.0
        self.may_hide_rows = False

    def add_bias(self, scores: Value) -> Value:
        s, heads = self._s, scores.static_size(1)
        kind = s.pick("position bias", "none", "none", "none", "ALiBi", "relative")
        if kind == "none":
            return scores
        query, key = self._positions(scores)
        distance = s.apply("Sub", key, query)
        if kind == "ALiBi":
            slopes = s.constant(0.5 ** np.arange(2, heads + 2), scores.dtype)
            column = s.reshape(slopes, 1, heads, 1, 1)
            span = s.cast(s.apply("Abs", distance), scores.dtype)
            return s.sub(scores, s.mul(column, span))
        buckets = s.add(s.apply("Min", s.apply("Max", distance, -4), 4), 4)
        table = s.constant(s.normal([9, heads], 1), scores.dtype)
        bias = s.transpose(s.gather(table, buckets, 0), 2, 0, 1)
        return s.add(scores, s.unsqueeze(bias, 0))

    def apply(self, scores: Value) -> Value:
        s = self._s
        conditions = self._conditions(scores)
        if not conditions:
            return scores
        lowest = float(np.finfo(scores.dtype).min)
        # ONNX Runtime adds f16 in f32, so it is no reference for what such sums absorb.
        is_narrow = scores.dtype == np.float16
        fills = {"-inf": -math.inf, "lowest": lowest, "-1e4": -1e4, "-1e9": -1e9}
        self.fill = fills[s.pick("fill", *list(fills)[: 2 if is_narrow else None])]
        if s.breaks("a mask that lets some through"):
            self.fill = -3.0
        if not s.chance("masks one by one", 0.3):
            conditions = [reduce(lambda a, b: s.apply("And", a, b), conditions)]
        for visible in conditions:
            scores = self._hide(scores, visible, is_narrow and self.fill == lowest)
        return scores

    def _hide(self, scores: Value, visible: Value, must_select: bool) -> Value:
        s, fill = self._s, self._s.constant(self.fill, scores.dtype)
        styles = ["select", "masked fill"]
        if not must_select:
            styles += ["add", "add"] + ["arithmetic"] * math.isfinite(self.fill)
        if s.breaks("mask inverted"):
            visible = s.apply("Not", visible)
        if s.chance("expanded mask", 0.3):
            visible = s.expand(visible, *scores.shape_with(1, 1))
        match s.pick("mask", *styles):
            case "select":
                return s.apply("Where", visible, scores, fill)
            case "masked fill":
                return s.apply("Where", s.apply("Not", visible), fill, scores)
            case "add":
                return s.add(scores, s.apply("Where", visible, 0, fill))
        hidden = s.apply("Sub", 1, s.cast(visible, scores.dtype))
        return s.add(scores, s.mul(hidden, fill))

    def _conditions(self, scores: Value) -> list[Value]:
        """Tensors that are true where a query may see a key."""
        s, found = self._s, []
        if self._keys != "memory" and s.chance("causal", 0.7):
            found.append(self._causal(scores))
            if s.chance("window", 0.4):
                found.append(self._window(scores))
        if s.chance("padding", 0.6):
            self.may_hide_rows = True
            dtype = s.pick("padding type", "int64", "bool", "float32")
            tokens = self._inputs.declare(
                "padding", dtype, "batch", self._keys, fill=padding
            )
            row = s.unsqueeze(s.unsqueeze(tokens, 1), 1)
            found.append(s.cast(row, np.bool_))
        if s.chance("dense mask", 0.15):
            self.may_hide_rows = True
            shape = "batch", 1, "length", self._keys
            found.append(self._inputs.declare("mask", bool, *shape, fill=below(2)))
        return found

    def _positions(self, scores: Value) -> tuple[Value, Value]:
        s = self._s
        start = 0 if s.breaks("positions ignore the cache") else self._past
        query, key = s.iota(scores.shape[2], start), s.iota(scores.shape[3])
        return s.unsqueeze(query, 1), s.unsqueeze(key, 0)

    def _at_most(self, a: Value, b: Value) -> Value:
        s = self._s
        if s.breaks("mask one short"):
            return s.apply("Less", a, b)
        if s.breaks("mask one long"):
            b = s.add(b, 1)
        match s.pick("comparison", "<=", ">=", "not >", "< next"):
            case "<=":
                return s.apply("LessOrEqual", a, b)
            case ">=":
                return s.apply("GreaterOrEqual", b, a)
            case "not >":
                return s.apply("Not", s.apply("Greater", a, b))
        return s.apply("Less", a, s.add(b, 1))

    def _causal(self, scores: Value) -> Value:
        s = self._s
        match s.pick("causal by", "positions", "positions", "Trilu", "stored triangle"):
            case "positions":
                query, key = self._positions(scores)
                return self._at_most(key, query)
            case "Trilu":
                return self._trilu(scores)
        triangle = np.tri(MAX_POSITIONS, dtype=bool)
        if s.breaks("one entry of the triangle"):
            triangle[4, 1] = False
        starts = s.shape_vector([self._past, 0])
        ends = s.shape_vector([scores.shape[3]] * 2)
        return s.node("Slice", s.constant(triangle), scores.shape[2:], starts, ends)

    def _trilu(self, scores: Value) -> Value:
        s = self._s
        ones = s.expand(s.constant(1, np.float32), *scores.shape[2:])
        diagonal = s.scalar(self._past)
        if s.breaks("another diagonal"):
            diagonal = s.add(diagonal, 1)
        upper = s.breaks("upper triangle")
        return s.cast(s.node("Trilu", ones, ones.shape, diagonal, upper=upper), bool)

    def _window(self, scores: Value) -> Value:
        s = self._s
        query, key = self._positions(scores)
        size = s.pick("window size", 3, 1, 20)
        if s.chance("window by distance"):
            return s.apply("Less", s.apply("Sub", query, key), size)
        return self._at_most(query, s.add(key, size - 1))
