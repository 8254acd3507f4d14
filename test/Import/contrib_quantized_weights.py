# RUN: %python %s %t
"""Contrib ops whose weights are quantised. Any bytes are valid, so they are random."""

from math import ceil

import numpy as np
from onnx import TensorProto, helper

from support.contrib import check_contrib, contrib_op, normal
from support.graph import Graph
from support.runner import run_tests

COLUMNS = 7
INT4, UINT4 = map(
    helper.tensor_dtype_to_np_dtype, (TensorProto.INT4, TensorProto.UINT4)
)


def random_bytes(random, *shape):
    return random.integers(256, size=shape, dtype=np.uint8)


def scales(random, bits, *shape):
    return (random.uniform(0.2, 0.6, shape) / 2**bits).astype(np.float32)


def activations(**widths):
    random = np.random.default_rng(1)
    return {
        f"{batch}x{rows}": {
            name: normal(random, batch, rows, width) for name, width in widths.items()
        }
        for batch, rows in [(2, 5), (1, 1)]
    }


def test_matmul_nbits(folder):
    """Three blocks leave a row of packed zero points half full."""
    random = np.random.default_rng(0)
    g = Graph()
    widths = {"whole": 96, "ragged": 40}
    for name, width in widths.items():
        g.input(name, ["batch", "rows", width])

    def product(name, x, bits, block, zeros=None, bias=False, flat=False):
        blocks = ceil(widths[x] / block)
        shape = [COLUMNS * blocks] if flat else [COLUMNS, blocks]
        zero_points = ""
        if zeros == "packed":
            zero_points = random_bytes(random, COLUMNS, ceil(blocks * bits / 8))
            zero_points = zero_points.ravel() if flat else zero_points
        elif zeros == "float":
            zero_points = random.uniform(0, 2**bits, shape).astype(np.float32)
        y = contrib_op(
            g,
            "MatMulNBits",
            x,
            random_bytes(random, COLUMNS, blocks, block * bits // 8),
            scales(random, bits, *shape),
            zero_points,
            "",
            normal(random, COLUMNS) if bias else "",
            K=widths[x],
            N=COLUMNS,
            bits=bits,
            block_size=block,
        )
        g.output(y, f"{name}_{bits}", ["batch", "rows", COLUMNS])

    for bits in (2, 4, 8):
        product("symmetric", "whole", bits, 32)
        product("packed_zeros", "whole", bits, 32, "packed", bias=True)
        product("short_last_block", "ragged", bits, 16, "packed", flat=True)
    product("float_zeros", "ragged", 4, 16, "float", bias=True)
    product("one_short_block", "whole", 4, 128, flat=True)
    check_contrib(g.model(), folder, {"matmul": 0}, activations(**widths), True)


def test_matmul_bnb4(folder):
    """Blocks run on from one row of the weight into the next."""
    random = np.random.default_rng(0)
    g = Graph()
    widths = {"even": 48, "odd": 21}
    for x, width in widths.items():
        g.input(x, ["batch", "rows", width])
        for quant_type, name in enumerate(["fp4", "nf4"]):
            y = contrib_op(
                g,
                "MatMulBnb4",
                x,
                random_bytes(random, ceil(COLUMNS * width / 2)),
                scales(random, 0, ceil(COLUMNS * width / 32)),
                K=width,
                N=COLUMNS,
                block_size=32,
                quant_type=quant_type,
            )
            g.output(y, f"{x}_{name}", ["batch", "rows", COLUMNS])
    check_contrib(g.model(), folder, {"matmul": 0}, activations(**widths))


def test_gather_block_quantized(folder):
    random = np.random.default_rng(0)
    g = Graph(opset=21)
    ids = g.input("ids", ["batch", "length"], np.int64)
    rows, width, blocks = 20, 48, 3

    def gather(name, bits, table, scale_shape, zeros="", **attributes):
        operands = table, ids, scales(random, bits, *scale_shape), zeros
        attributes.update(bits=bits, block_size=16)
        y = contrib_op(g, "GatherBlockQuantized", *operands, **attributes)
        g.output(y, name, ["batch", "length", width])

    for name, dtype, low in (("int4", INT4, -8), ("uint4", UINT4, 0)):
        table, zeros = (
            random.integers(low, low + 16, (rows, size)).astype(dtype)
            for size in (width, blocks)
        )
        gather(name, 4, table, [rows, blocks])
        gather(f"{name}_zeros", 4, table, [rows, blocks], zeros)
    gather("blocks_of_rows", 4, table, [2, width], quantize_axis=0)
    for bits in (2, 4, 8):
        table = random_bytes(random, rows, width * bits // 8)
        zeros = random_bytes(random, rows, ceil(blocks * bits / 8))
        gather(f"packed_{bits}", bits, table, [rows, blocks])
        gather(f"packed_{bits}_zeros", bits, table, [rows, blocks], zeros)

    data_sets = {
        "from_both_ends": {"ids": random.integers(-rows, rows, (3, 5))},
        "last": {"ids": np.array([[rows - 1]])},
    }
    check_contrib(g.model(), folder, {}, data_sets, via_onnx=True)


def test_integer_matmuls(folder):
    """Signed weights have seven bits: with eight, some CPUs saturate their sums."""
    random = np.random.default_rng(0)
    g = Graph()
    width = 24
    x = g.input("x", ["batch", "rows", width])
    a, a_scale, a_zero = g.op_with_results(3, "DynamicQuantizeLinear", x)
    signed = random.integers(-64, 64, (width, COLUMNS), np.int8)
    unsigned = random_bytes(random, width, COLUMNS)
    bias = normal(random, COLUMNS)
    variants = {
        "symmetric": (signed, scales(random, 7), "", ""),
        "per_tensor": (unsigned, scales(random, 8), np.uint8(121), bias),
        "per_column": (signed, scales(random, 7, COLUMNS), signed[0] // 8, bias),
    }
    for name, (b, scale, zero, bias) in variants.items():
        dynamic = contrib_op(g, "DynamicQuantizeMatMul", x, b, scale, zero, bias)
        g.output(dynamic, f"dynamic_{name}", ["batch", "rows", COLUMNS])
        operands = a, b, a_scale, scale, a_zero, zero, bias
        to_float = contrib_op(g, "MatMulIntegerToFloat", *operands)
        g.output(to_float, f"to_float_{name}", ["batch", "rows", COLUMNS])
    check_contrib(g.model(), folder, {}, activations(x=width), via_onnx=True)


run_tests(globals())
