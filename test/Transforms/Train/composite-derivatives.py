# RUN: %python %s %t
"""The derivative of each composite op agrees with finite differences."""

from functools import partial

import numpy as np

from support.derivatives import Cases
from support.runner import run_tests


def softmax(x, axis=-1):
    powers = np.exp(x - x.max(axis, keepdims=True))
    return powers / powers.sum(axis, keepdims=True)


def test_projections(folder):
    cases = Cases()
    x, w, bias = cases.normal(2, 3, 4), cases.normal(4, 5), cases.normal(5)
    for op in ("linear", "lm_head"):
        text = f"weft.{op} $0, $1 {{}} : #0, #1 to #r"
        cases.add(text.format(""), np.matmul, x, w)
        cases.add(text.format("bias($2 : #2)"), lambda x, w, b: x @ w + b, x, w, bias)
        cases.add(text.format("transposed"), lambda x, w: x @ w.T, x[0], w.T)
    cases.add(
        "weft.lm_head $0, $1 transposed bias($2 : #2)"
        " {scale = 0.5 : f32, softcap = 2.0 : f32} : #0, #1 to #r",
        lambda x, w, b: 2 * np.tanh((x @ w.T + b) * 0.5 / 2),
        x,
        w.T,
        bias,
    )
    ids = np.array([[4, 0, 4], [-1, 2, 2]])
    cases.add("weft.embedding $0[$1] : #0, #1 to #r", lambda w, i: w[i], w.T, ids)
    cases.add(
        "%$a = weft.embedding $0[$1] : #0, #1 to tensor<2x3x4xf64>\n"
        "weft.lm_head %$a, $0 transposed : tensor<2x3x4xf64>, #0 to #r",
        lambda w, i: w[i] @ w.T,
        w.T,
        ids,
    )
    cases.add(
        "%$a = weft.linear $0, $1 : #0, #1 to #r\nweft.linear %$a, $1 : #r, #1 to #r",
        lambda x, w: x @ w @ w,
        x,
        w[:, :4],
    )
    cases.check(folder)


def norm(x, scale=1, bias=0, *, kind):
    x = x - x.mean(-1, keepdims=True) if kind == "layer" else x
    return x / np.sqrt((x * x).mean(-1, keepdims=True) + 0.125) * scale + bias


def convolve(x, filters, stride, dilation, groups):
    reach = (np.array(filters.shape[2:]) - 1) * dilation + 1
    windows = np.lib.stride_tricks.sliding_window_view(x, reach, (2, 3))
    windows = windows[:, :, ::stride, ::stride, ::dilation, ::dilation]
    pairs = zip(np.split(windows, groups, 1), np.split(filters, groups), strict=True)
    return np.concatenate([np.einsum("bchwij,ocij->bohw", *p) for p in pairs], 1)


def test_softmax_norm_and_conv(folder):
    cases = Cases()
    x, scale, bias = cases.normal(2, 3, 4), cases.normal(4), cases.normal(4)
    for axis in (1, 2):
        cases.add(f"weft.softmax $0 axis {axis} : #r", partial(softmax, axis=axis), x)
    for kind in ("rms", "layer"):
        text = f"weft.norm {kind} $0 @ {{epsilon = 0.125 : f32}} : #r"
        function = partial(norm, kind=kind)
        cases.add(text.replace("@", ""), function, x)
        text = text.replace("@", "scale($1 : #1) bias($2 : #2)")
        cases.add(text, function, x, scale, bias)
    for stride, dilation, groups in ((1, 1, 1), (2, 1, 1), (2, 2, 2)):
        cases.add(
            f"weft.conv $0, $1 strides {[stride] * 2} dilations {[dilation] * 2}"
            f" groups {groups} : #0, #1 to #r",
            partial(convolve, stride=stride, dilation=dilation, groups=groups),
            cases.normal(2, 4, 6, 5),
            cases.normal(4, 4 // groups, 2, 2),
        )
    cases.check(folder)


def rotate(x, cos, sin, positions=None, *, layout, width, sign=1):
    if positions is not None:
        cos, sin = cos[positions], sin[positions]
    lanes = np.arange(width)
    halves = layout == "halves"
    first, second = lanes.reshape(2, -1) if halves else lanes.reshape(-1, 2).T
    a, b = (first, second) if cos.shape[-1] == width else (slice(None),) * 2
    y = x.copy()
    y[..., first] = x[..., first] * cos[..., a] - sign * x[..., second] * sin[..., a]
    y[..., second] = x[..., second] * cos[..., b] + sign * x[..., first] * sin[..., b]
    return y


def test_rope(folder):
    cases = Cases()
    x, positions = cases.normal(2, 3, 6), np.array([[4, 0, 4]])
    for layout in ("halves", "interleaved"):
        for width, entries, sign in ((6, 3, 1), (6, 6, 1), (4, 2, -1), (4, 4, -1)):
            function = partial(rotate, layout=layout, width=width, sign=sign)
            rest = f"width {width} {'reversed' * (sign < 0)} : #0, #1"
            tables = cases.normal(2, 1, 3, entries)
            text = f"weft.rope {layout} $0, $1, $2 {rest}"
            cases.add(text, function, x, *tables, fixed=[1, 2])
            tables = cases.normal(2, 5, entries)
            text = f"weft.rope {layout} $0, $1, $2 positions($3 : #3) {rest}"
            cases.add(text, function, x, *tables, positions, fixed=[1, 2])
        # Tables have a gradient if a product gives them.
        cases.add(
            "%$a = weft.matmul $1, $2 : #1, #2 to #1\n"
            f"weft.rope {layout} $0, %$a, %$a width 6 : #0, #1",
            lambda x, a, b, way=layout: rotate(x, a @ b, a @ b, layout=way, width=6),
            x,
            *cases.normal(2, 1, 3, 3),
        )
    cases.check(folder)


def attend(q, k, v, mask=True, bias=0, sinks=None, **settings):
    k, v = (np.repeat(x, q.shape[1] // k.shape[1], 1) for x in (k, v))
    scores = 0.5 * q @ k.swapaxes(2, 3)
    if cap := settings.get("softcap"):
        scores = cap * np.tanh(scores / cap)
    keys = np.arange(k.shape[2])
    places = np.arange(q.shape[2])[:, None] + k.shape[2] - q.shape[2]
    mask = mask & (keys > places - settings.get("window", np.inf))
    if settings.get("causal"):
        mask = mask & (keys <= places)
    scores = np.where(mask, scores, settings.get("fill", -np.inf)) + bias
    if sinks is not None:
        column = np.broadcast_to(sinks[:, None, None], (*scores.shape[:3], 1))
        scores = np.concatenate([scores, column], -1)
    with np.errstate(invalid="ignore"):
        shares = softmax(scores)[..., keys]
    return (np.nan_to_num(shares) if settings.get("nan_guard") else shares) @ v


def add_attention(cases, queries, keys, kv_heads=2, extras=None, **settings):
    extras = extras or {}
    attributes = ["scale = 0.5 : f32"]
    for name, value in settings.items():
        form, suffix = ("e", " : f32") if isinstance(value, float) else ("", "")
        attributes.append(name if value is True else f"{name} = {value:{form}}{suffix}")
    named = " ".join(f"{name}(${i} : #{i})" for i, name in enumerate(extras, 3))
    cases.add(
        f"weft.attention $0, $1, $2 {named} {{{', '.join(attributes)}}}"
        " : #0, #1, #2 to #r",
        lambda q, k, v, *rest: attend(
            q, k, v, **dict(zip(extras, rest, strict=True)), **settings
        ),
        cases.normal(2, 2, queries, 4),
        cases.normal(2, kv_heads, keys, 4),
        cases.normal(2, kv_heads, keys, 3),
        *extras.values(),
    )


def test_attention(folder):
    cases = Cases()
    add = partial(add_attention, cases)
    add(3, 5)
    add(3, 5, kv_heads=1, causal=True, window=2, softcap=1.5)
    add(1, 5, causal=True, extras={"sinks": cases.normal(2)})
    mask = cases.normal(2, 1, 3, 5) > 0
    mask[0, 0, 1] = False
    add(3, 5, extras={"mask": mask}, fill=-2.0, causal=True)
    add(3, 5, extras={"bias": cases.normal(1, 2, 3, 5)})
    cases.check(folder)


def test_attention_with_rows_that_see_nothing(folder):
    cases = Cases()
    mask = np.arange(4) >= np.array([0, 2]).reshape(2, 1, 1, 1)
    add = partial(add_attention, cases, causal=True)
    add(4, 4, extras={"mask": mask}, nan_guard=True)
    add(4, 4, extras={"mask": mask}, fill=-3.0e38)
    add(4, 4, extras={"mask": mask, "sinks": cases.normal(2)})
    add(5, 3, nan_guard=True)
    cases.check(folder)


def test_attention_in_several_slices(folder):
    cases = Cases()
    add = partial(add_attention, cases)
    add(200, 203, kv_heads=1, causal=True, extras={"bias": cases.normal(1, 2, 1, 203)})
    extras = {
        "mask": cases.normal(2, 1, 130, 130) > -1,
        "bias": cases.normal(1, 1, 130, 130),
        "sinks": cases.normal(2),
    }
    add(130, 130, extras=extras, causal=True, window=50, softcap=1.5)
    add(97, 4, extras={"bias": cases.normal(2, 1, 97, 4)})
    cases.check(folder)


def test_later_keys_in_several_slices(folder):
    cases = Cases()
    add = partial(add_attention, cases, kv_heads=1, causal=True, fill=-3.0e38)
    lengths = np.array([110, 90]).reshape(2, 1, 1, 1)
    add(110, 110, extras={"mask": np.arange(110) < lengths})
    add(110, 110, extras={"mask": np.arange(110) >= 110 - lengths})
    add(110, 105)
    cases.check(folder)


run_tests(globals())
