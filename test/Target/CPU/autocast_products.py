# RUN: %python %s %t
"""16-bit products sum in f32, with the CPU's bf16 dot products or without."""

import numpy as np
from ml_dtypes import bfloat16

from support.check_model import save_model
from support.compare import assert_same
from support.graph import Graph
from support.layers import tied_head
from support.precision import load_for_cpu
from support.runner import run_tests

ROW_COUNTS = (1, 2, 7, 67, 0)
random = np.random.default_rng(0)


def whole_numbers(*shape):
    """Their products sum exactly in f32, in any order, but not in 16 bits."""
    return random.integers(-15, 16, shape).astype(np.float32)


def rounded(values, dtype=bfloat16):
    return values.astype(dtype).astype(np.float32)


def load(model, folder, *flags):
    return load_for_cpu(save_model(model, folder), *flags)


def check_linears(folder, narrow, dtype):
    sizes = ((1, 300), (2, 131), (33, 17), (66, 49), (1030, 1), (1030, 70))
    g, weights = Graph(), {}
    for depth, width in sizes:
        name = f"{depth}x{width}"
        weights[name] = weight = whole_numbers(depth, width)
        x = g.input(f"x{name}", [f"rows{name}", depth])
        if width % 2:
            y = g.op("Gemm", x, g.constant(weight.T.copy()), transB=1)
        else:
            y = g.op("MatMul", x, g.constant(weight))
        g.output(y, name, [f"rows{name}", width])
    with load(g.model(), folder, f"--autocast={narrow}") as library:
        for rows in ROW_COUNTS:
            inputs = {f"x{n}": whole_numbers(rows, len(w)) for n, w in weights.items()}
            expected = {
                name: rounded(inputs[f"x{name}"] @ weight, dtype)
                for name, weight in weights.items()
            }
            actual = library.run(inputs)
            actual = {name: rounded(value, dtype) for name, value in actual.items()}
            assert_same(actual, expected, tolerance=0)


def test_bf16_linears(folder):
    check_linears(folder, "bf16", bfloat16)


def test_f16_linears(folder):
    check_linears(folder, "f16", np.float16)


def test_chunked_tied_head(folder):
    for width in (34, 33):
        # These logits are exact in bf16 too.
        values = random.integers(-1, 2, (211, width)).astype(np.float32)
        g = Graph()
        table = g.constant(values)
        x = g.op("Gather", table, g.input("ids", ["batch", "length"], np.int64))
        g.output(tied_head(g, x, table), "logits", ["batch", "length", 211])
        flags = ("--autocast=bf16", "--head=logprobs", "--lm-head-chunk=50")
        with load(g.model(), folder / str(width), *flags) as library:
            for rows in ROW_COUNTS:
                ids, labels = random.integers(211, size=(2, 1, rows))
                logits = (values[ids] @ values.T).astype(np.float64)
                picked = np.take_along_axis(logits, labels[..., None], -1)[..., 0]
                scores = picked - np.log(np.exp(logits).sum(-1))
                actual = library.run({"ids": ids, "labels": labels})
                assert_same(actual, {"logprobs": scores.astype(np.float32)})


run_tests(globals())
