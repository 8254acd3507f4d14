# RUN: %python %s %t
"""The kernel keeps the whole meaning of weft.attention, as NumPy states it."""

from dataclasses import dataclass, replace

import numpy as np
from ml_dtypes import bfloat16

from support.compare import assert_same
from support.library import Library
from support.runner import run_tests
from support.tools import compile_model

# The weights and the result are each rounded once.
TYPES = {
    "f32": (np.float32, 1e-5),
    "f16": (np.float16, 2**-9),
    "bf16": (bfloat16, 2**-6),
}
SCALE = 0.25


@dataclass(frozen=True)
class Attention:
    type: str = "f16"
    heads: int = 6
    key_heads: int = 2
    size: int = 16
    value_size: int = 16
    causal: bool = False
    window: int | None = None
    # Whether it has a row for each query.
    mask: bool | None = None
    bias: bool = False
    sinks: bool = False
    softcap: float | None = None
    fill: float | None = None
    nan_guard: bool = False

    def mlir(self):
        def tensor(*sizes, element=self.type):
            return f"tensor<{'x'.join(map(str, sizes))}x{element}>"

        types = {
            "q": tensor("?", self.heads, "?", self.size),
            "k": tensor("?", self.key_heads, "?", self.size),
            "v": tensor("?", self.key_heads, "?", self.value_size),
            "mask": tensor("?", 1, "?" if self.mask else 1, "?", element="i1"),
            "bias": tensor(1, self.heads, "?", "?"),
            "sinks": tensor(self.heads),
            "length": "tensor<i64>",
        }
        has = {"mask": self.mask is not None, "bias": self.bias, "sinks": self.sinks}
        terms = " ".join(f"{x}(%{x} : {types[x]})" for x in has if has[x])
        attributes = [f"scale = {SCALE} : f32", "selects"]
        attributes += [x for x in ("causal", "nan_guard") if getattr(self, x)]
        attributes += [f"window = {self.window}"] * bool(self.window)
        for name in ("softcap", "fill"):
            if (value := getattr(self, name)) is not None:
                attributes.append(f"{name} = {value:e} : f32")
        result = tensor("?", self.heads, "?", self.value_size)
        arguments = (f'%{x}: {t} {{weft.name = "{x}"}}' for x, t in types.items())
        return f"""
          func.func @main({", ".join(arguments)}) -> ({result} {{weft.name = "y"}}) {{
            %n = weft.to_size %length : tensor<i64>
            %y = weft.attention %q, %k, %v {terms} length %n {{{", ".join(attributes)}}}
                : {types["q"]}, {types["k"]}, {types["v"]} to {result}
            return %y : {result}
          }}"""

    def inputs(self, queries, length):
        """Three positions lie beyond the length, and the second row is padded."""
        random, keys = np.random.default_rng(length), length + 3
        shapes = {
            "q": (2, self.heads, queries, self.size),
            "k": (2, self.key_heads, keys, self.size),
            "v": (2, self.key_heads, keys, self.value_size),
            "bias": (1, self.heads, queries, keys),
            "sinks": self.heads,
        }
        dtype = TYPES[self.type][0]
        x = {name: random.normal(size=s).astype(dtype) for name, s in shapes.items()}
        x["k"][:, :, length:] = x["v"][:, :, length:] = x["bias"][..., length:] = np.nan
        x["mask"] = random.random((2, 1, queries if self.mask else 1, keys)) < 0.8
        if self.mask is not None:
            x["mask"][1, ..., : length * 2 // 3] = False
            x["k"][1, :, : length * 2 // 3 : 7] = np.inf
        return x | {"length": np.array(length)}

    def expect(self, x):
        length, queries = int(x["length"]), x["q"].shape[2]
        k, v = (
            x[name][:, :, :length].astype(float).repeat(self.heads // self.key_heads, 1)
            for name in "kv"
        )
        scores = SCALE * x["q"].astype(float) @ k.swapaxes(2, 3)
        if self.softcap:
            scores = self.softcap * np.tanh(scores / self.softcap)
        distance = np.arange(length - queries, length)[:, None] - np.arange(length)
        sees = ((distance >= 0) | (not self.causal)) & (
            distance < (self.window or np.inf)
        )
        if self.mask is not None:
            sees = sees & x["mask"][..., :length]
        scores = np.where(sees, scores, -np.inf if self.fill is None else self.fill)
        if self.bias:
            scores += x["bias"][..., :length].astype(float)
        sinks = x["sinks"].astype(float)[:, None, None] if self.sinks else -np.inf
        peak = np.maximum(scores.max(-1, keepdims=True, initial=-np.inf), sinks)
        weights = np.exp(scores - peak)
        weights /= weights.sum(-1, keepdims=True) + np.exp(sinks - peak)
        return (np.nan_to_num(weights) if self.nan_guard else weights) @ v


def check(folder, attention, sizes=((1, 300), (30, 70), (5, 0))):
    source = folder / f"{len(list(folder.glob('*.so')))}.mlir"
    source.write_text(attention.mlir())
    with Library(compile_model(source, source.with_suffix(".so"))) as library:
        for queries, length in sizes:
            inputs = attention.inputs(queries, length)
            actual = library.run(inputs)["y"].astype(float)
            with np.errstate(invalid="ignore"):
                expected = attention.expect(inputs)
            name = f"{attention}, {queries} of {length}"
            assert_same({name: actual}, {name: expected}, TYPES[attention.type][1])


def test_types_and_sizes(folder):
    for name in TYPES:
        base = Attention(name, heads=2, key_heads=1, causal=True)
        for size, value_size in ((64, 64), (10, 21), (256, 136)):
            shaped = replace(base, size=size, value_size=value_size)
            check(folder, shaped, ((1, 130), (35, 40)))


def test_window(folder):
    check(folder, Attention(causal=True, window=40), ((1, 300), (150, 150)))
    check(folder, Attention("f32", window=3))


def test_padding_and_rows_that_see_nothing(folder):
    for nan_guard in (False, True):
        check(folder, Attention(causal=True, mask=False, nan_guard=nan_guard))
    check(folder, Attention("f32", mask=True, nan_guard=True))


def test_hidden_keys_with_a_finite_score(folder):
    for fill in (-1e4, -2.0, float(np.finfo(np.float32).min)):
        check(folder, Attention("f32", causal=True, mask=False, fill=fill))
    check(folder, Attention(causal=True, window=9, fill=-3.0, bias=True))


def test_bias_sinks_and_soft_cap(folder):
    check(folder, Attention("bf16", bias=True, sinks=True, softcap=1.5, mask=True))
    check(folder, Attention("f32", sinks=True, softcap=1e6, causal=True, mask=False))


run_tests(globals())
