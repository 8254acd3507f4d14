"""Scaled dot-product attention on [batch, heads, positions, size]."""

import math

import numpy as np

from support.random_blocks.masks import Masks
from support.random_blocks.speller import Speller, Value


def attend(s: Speller, q: Value, k: Value, v: Value, masks: Masks) -> Value:
    s.op_counts["attention"] += 1
    scale = q.static_size() ** -0.5
    place = s.pick("scale on", "product", "product", "q", "k", "both", "nothing")
    if place in ("q", "both"):
        q = s.scale(q, math.sqrt(scale) if place == "both" else scale)
    if place in ("k", "both"):
        k = s.scale(k, math.sqrt(scale) if place == "both" else scale)

    scores = s.intermediate("the product", _multiply(s, "scores", q, k))
    scores = _adjust(s, q, scores, scale if place == "product" else None, masks)
    s.intermediate("the scores", scores)
    return _multiply(s, "weighing", _probabilities(s, scores, masks), v)


def _root_of_size(s: Speller, q: Value) -> Value:
    size = s.scalar(s.graph.size(q.name, -1))
    return s.apply("Sqrt", s.cast(size, q.dtype))


def _adjust(
    s: Speller, q: Value, scores: Value, scale: float | None, masks: Masks
) -> Value:
    late_scale = scale and s.breaks("scale after the mask")
    if scale and s.chance("scale from the shape", 0.2) and not late_scale:
        scores = s.apply("Div", scores, _root_of_size(s, q))
    elif scale and not late_scale:
        scores = s.scale(scores, -scale if s.breaks("negative scale") else scale)
    has_cap = s.chance("soft cap", 0.25)
    late_cap = has_cap and s.breaks("cap after the mask")
    if has_cap and not late_cap:
        scores = s.soft_cap(scores, 2.0)
    if s.breaks("scale varies by key"):
        keys = s.cast(s.iota(scores.shape[3], 1), scores.dtype)
        scores = s.apply("Div", scores, keys)

    # ONNX Runtime adds f16 in f32, where the lowest f16 absorbs no bias.
    if scores.dtype != np.float16 and s.chance("bias after the mask", 0.3):
        scores = masks.add_bias(masks.apply(scores))
    else:
        scores = masks.apply(masks.add_bias(scores))
    if scale and late_scale:
        scores = s.scale(scores, scale)
    return s.soft_cap(scores, 2.0) if late_cap else scores


def _probabilities(s: Speller, scores: Value, masks: Masks) -> Value:
    dtype, shape = scores.dtype, scores.shape
    has_sinks = s.chance("sinks", 0.2)
    sink_first = has_sinks and s.breaks("the wrong column dropped")
    if has_sinks:
        sinks = s.constant(s.normal([1, scores.static_size(1), 1, 1], 1), dtype)
        parts = [scores, s.expand(sinks, *scores.shape_with(-1, 1))]
        scores = s.concat(parts[::-1] if sink_first else parts)
        if s.chance("maximum subtracted first"):
            scores = s.sub(scores, s.reduce("ReduceMax", scores))
    if s.chance("wide softmax", 0.7 if dtype == np.float16 else 0.2):
        scores = s.widen(scores)
    p = s.cast(_softmax(s, scores), dtype)
    if has_sinks:
        p = s.node("Slice", p, shape, [0], [-1], [3])

    s.intermediate("the probabilities", p)
    gives_nan = masks.may_hide_rows and masks.fill == -math.inf and not has_sinks
    if gives_nan or s.chance("needless NaN guard", 0.1):
        value = 0.25 if s.breaks("guard gives another value") else 0
        p = s.apply("Where", s.apply("IsNaN", p), value, p)
    return s.mul(p, p) if s.breaks("probabilities squared") else p


def _softmax(s: Speller, x: Value) -> Value:
    if s.chance("softmax by Exp", 0.2):
        powers = s.apply("Exp", s.sub(x, s.reduce("ReduceMax", x)))
        axis = -2 if s.breaks("sum over the queries") else -1
        total = s.intermediate("the sum", s.reduce("ReduceSum", powers, axis))
        total = s.add(total, 1) if s.breaks("one added to the sum") else total
        return s.apply("Div", powers, total)
    if s.breaks("softmax over the queries"):
        return s.node("Softmax", x, x.shape, axis=2)
    if s.breaks("softmax over the heads"):
        return s.node("Softmax", x, x.shape, axis=1)
    return s.on_rows("Softmax", x, lambda x: s.node("Softmax", x, x.shape, axis=-1))


def _multiply(s: Speller, name: str, a: Value, b: Value) -> Value:
    """Queries times keys, or probabilities times values. b may have fewer heads."""
    with s.scope(name):
        batch, heads, length = a.shape[0], a.static_size(1), a.shape[2]
        kv_heads, is_scores = b.static_size(1), name == "scores"
        shape = batch, heads, length, b.shape[2 if is_scores else 3]

        def matmul(a: Value, b: Value) -> Value:
            return s.matmul(a, s.swap_last_axes(b) if is_scores else b)

        if heads > kv_heads and s.chance("heads by broadcast", 0.25):
            if kv_heads == 1:
                return matmul(a, b)
            groups = s.reshape(a, *a.shape_with(1, kv_heads, heads // kv_heads))
            return s.reshape(matmul(groups, s.unsqueeze(b, 2)), *shape)
        b = _repeat_heads(s, b, heads)
        match s.pick("batched product", "MatMul", "MatMul", "Einsum", "merged batch"):
            case "MatMul":
                return matmul(a, b)
            case "Einsum":
                return s.einsum("bhij", a, "bhkj" if is_scores else "bhjk", b, "bhik")
        merged = s.size_product(batch, heads)
        a, b = (s.reshape(x, merged, *x.shape[2:]) for x in (a, b))
        return s.reshape(matmul(a, b), *shape)


def _repeat_heads(s: Speller, x: Value, heads: int) -> Value:
    kv_heads = x.static_size(1)
    group = heads // kv_heads
    if group == 1:
        return x
    axis = 1 if s.breaks("heads repeated in the other order") else 2
    spelling = s.pick("repeat", "Expand", "Expand", "Tile", "Concat", "Gather")
    if spelling == "Gather":
        indices = np.arange(heads)
        return s.gather(x, indices // group if axis == 2 else indices % kv_heads, 1)
    single = s.unsqueeze(x, axis)
    shape = single.shape_with(axis, group)
    if spelling == "Expand":
        repeated = s.expand(single, *shape)
    elif spelling == "Tile":
        repeats = [group if index == axis else 1 for index in range(5)]
        repeated = s.node("Tile", single, shape, repeats)
    else:
        repeated = s.concat([single] * group, axis)
    return s.reshape(repeated, *x.shape_with(1, heads))
