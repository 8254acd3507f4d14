"""Linear layers, and the projections into and out of attention heads."""

import numpy as np

from support.random_blocks.speller import Speller, Value
from support.tensors import Array


def linear(s: Speller, name: str, x: Value, outputs: int) -> Value:
    with s.scope(name):
        s.op_counts["linear"] += 1
        matrix = _matrix(s, x.static_size(), outputs)
        transposed = s.chance("transposed weight")
        weight = _weight(s, x, matrix.T if transposed else matrix)
        return project(s, x, weight, transposed)


def _matrix(s: Speller, inputs: int, outputs: int) -> Array:
    return s.normal([inputs, outputs], inputs**-0.5)


def _weight(s: Speller, x: Value, values: Array) -> Value:
    stored = np.float16 if s.chance("narrow weight", 0.1) else x.dtype
    return s.cast(s.constant(values, stored), x.dtype)


def project(s: Speller, x: Value, weight: Value, transposed: bool = False) -> Value:
    """x times an [inputs, outputs] matrix, or its transpose, and perhaps a bias."""
    batch, length, inputs = x.shape
    outputs = weight.static_size(0 if transposed else 1)
    bias = None
    if s.chance("bias"):
        bias = s.constant(s.normal([outputs], 0.3), x.dtype)

    spelling = s.pick("product", "MatMul", "flat MatMul", "Gemm", "Einsum")
    if spelling == "Einsum":
        y = s.einsum("bsi", x, "oi" if transposed else "io", weight, "bso")
    elif spelling == "MatMul":
        y = s.matmul(x, s.swap_last_axes(weight) if transposed else weight)
    else:
        rows = s.reshape(x, s.size_product(batch, length), inputs)
        if spelling == "Gemm":
            y = _gemm(s, rows, weight, transposed, bias)
            bias = None
        else:
            y = s.matmul(rows, s.swap_last_axes(weight) if transposed else weight)
        y = s.reshape(y, batch, length, outputs)
    if bias is None:
        return y
    s.intermediate("the product", y)
    return s.apply("Sub", bias, y) if s.breaks("bias minus product") else s.add(y, bias)


def _gemm(
    s: Speller, rows: Value, weight: Value, transposed: bool, bias: Value | None
) -> Value:
    shape = rows.shape[0], weight.shape[0 if transposed else 1]
    rest = [weight, bias] if bias else [weight]
    alpha = 0.5 if s.breaks("Gemm's alpha") else 1.0
    beta = 0.5 if bias and s.breaks("Gemm's beta") else 1.0
    return s.node("Gemm", rows, shape, *rest, transB=transposed, alpha=alpha, beta=beta)


def _to_heads(s: Speller, name: str, x: Value, heads: int, size: int) -> Value:
    if not s.chance("Einsum into heads", 0.15):
        return s.reshape(linear(s, name, x, heads * size), *x.shape[:2], heads, size)
    with s.scope(name):
        s.op_counts["linear"] += 1
        matrix = _matrix(s, x.static_size(), heads * size).reshape(-1, heads, size)
        return s.einsum("bsi", x, "ihd", _weight(s, x, matrix), "bshd")


def from_heads(s: Speller, x: Value, outputs: int) -> Value:
    """Projects [batch, heads, length, size] to [batch, length, outputs]."""
    heads, size = x.static_size(1), x.static_size(3)
    x = s.transpose(x, 0, 2, 1, 3)
    if not s.chance("Einsum out of heads", 0.15):
        return linear(s, "out", s.reshape(x, *x.shape[:2], heads * size), outputs)
    s.op_counts["linear"] += 1
    matrix = _matrix(s, heads * size, outputs).reshape(heads, size, outputs)
    return s.einsum("bshd", x, "hdo", _weight(s, x, matrix), "bso")


def project_qkv(
    s: Speller, x: Value, memory: Value, heads: int, kv_heads: int, size: int
) -> list[Value]:
    """Queries from x, keys and values from memory: [batch, length, heads, size]."""
    packings = ["apart", "keys with values"]
    if memory is x:
        packings += ["end to end", "by heads", "by groups"]
        packings += ["stacked", "head by head"] if heads == kv_heads else []
    packing = s.pick("packing", *packings)
    rows, counts = memory.shape[:2], [heads, kv_heads, kv_heads]

    if packing == "apart":
        sources = zip("qkv", (x, memory, memory), counts, strict=True)
        return [_to_heads(s, name, y, count, size) for name, y, count in sources]
    if packing == "keys with values":
        packed = linear(s, "kv", memory, 2 * kv_heads * size)
        pair = s.unstack(s.reshape(packed, *rows, 2, kv_heads, size), 2)
        return [_to_heads(s, "q", x, heads, size), *pair]

    packed = linear(s, "qkv", x, sum(counts) * size)
    match packing:
        case "by heads":
            return s.split(s.reshape(packed, *rows, sum(counts), size), counts, 2)
        case "stacked":
            return s.unstack(s.reshape(packed, *rows, 3, heads, size), 2)
        case "head by head":
            return s.split(s.reshape(packed, *rows, heads, 3 * size), [size] * 3)
        case "by groups":
            group = heads // kv_heads
            grouped = s.reshape(packed, *rows, kv_heads, group + 2, size)
            parts = s.split(grouped, [group, 1, 1], 3)
        case _:
            parts = s.split(packed, [count * size for count in counts])
    return [s.reshape(p, *rows, n, size) for p, n in zip(parts, counts, strict=True)]
