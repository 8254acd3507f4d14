# RUN: %python %s %t
"""Sharded attentions and MLPs keep their values, with the same bits on all ranks."""

import numpy as np

from support import layers
from support.blocks_for_ranks import (
    HEAD_SIZE,
    HEADS,
    WIDTH,
    attend,
    attention,
    mlp,
    model_of,
    normal,
    project,
)
from support.graph import Graph
from support.ranks import Job, check_placed, place, read_report
from support.runner import run_tests
from support.tools import count_ops


def check(body, folder, shards, reductions, shapes=((2, 5), (1, 1))):
    data_sets = [{"x": normal(*shape, WIDTH)} for shape in shapes]
    check_placed(model_of(body), folder, data_sets, shards=shards)
    found = count_ops(folder / "out.mlir")["all_reduce"]
    assert found == reductions, f"{found} reductions"


def missed_nodes(folder):
    return [
        remark["node"]
        for remark in read_report(folder)["remarks"]
        if (remark["kind"], remark["what"]) == ("missed", "split")
    ]


def fused_qkv(g, x, *axes):
    packed = layers.linear(g, "qkv", x, WIDTH, 3 * WIDTH)
    return g.op("Reshape", packed, [0, 0, *axes])


def whole_parts(g, x):
    return g.op_with_results(3, "Split", fused_qkv(g, x, -1), axis=2, num_outputs=3)


def axis_before_heads(g, x):
    packed = fused_qkv(g, x, 3, HEADS, HEAD_SIZE)
    return [g.op("Gather", packed, i, axis=2) for i in range(3)]


def axis_after_heads(g, x):
    packed = fused_qkv(g, x, HEADS, 3, HEAD_SIZE)
    return [g.op("Gather", packed, i, axis=3) for i in range(3)]


def parts_in_each_head(g, x):
    packed = fused_qkv(g, x, HEADS, 3 * HEAD_SIZE)
    return g.op_with_results(3, "Split", packed, axis=3, num_outputs=3)


def interleaved_lanes(g, x):
    packed = fused_qkv(g, x, -1)
    return [g.op("Slice", packed, [i], [3 * WIDTH], [2], [3]) for i in range(3)]


def test_packings_of_qkv(folder):
    packings = (
        whole_parts,
        axis_before_heads,
        axis_after_heads,
        parts_in_each_head,
        interleaved_lanes,
    )

    def body(g, x):
        for packing in packings:
            with g.scope(packing.__name__):
                parts = (g.op("Reshape", p, [0, 0, WIDTH]) for p in packing(g, x))
                x = g.op("Add", x, project(g, "out", attend(g, *parts)))
        return x

    check(body, folder, shards=2, reductions=len(packings))
    assert missed_nodes(folder) == []


def test_more_ranks_than_heads(folder):
    check(attention, folder, shards=4, reductions=1)


def test_a_bias_for_each_head(folder):
    def body(g, x):
        bias = g.weight("bias", [1, HEADS, 1, 1])
        length = g.op("Squeeze", g.size(x, 1), [0])
        distance = g.cast(g.op("Range", 0, length, 1), np.float32)
        qkv = (project(g, name, x) for name in "qkv")
        return project(g, "out", attend(g, *qkv, g.op("Mul", bias, distance)))

    check(body, folder, shards=2, reductions=1)


def test_odd_widths_and_fused_gate_and_up(folder):
    def body(g, x):
        for inner in (37, 2):
            x = g.op("Add", x, mlp(g, x, inner))
        both = layers.linear(g, "gate_up", x, WIDTH, 2 * 17)
        gate, up = g.op_with_results(2, "Split", both, axis=2, num_outputs=2)
        x = g.op("Mul", layers.silu(g, gate), up)
        return layers.linear(g, "down", x, 17, WIDTH)

    check(body, folder, shards=3, reductions=3)


def test_padding_columns_give_no_nan(folder):
    def body(g, x):
        y = layers.linear(g, "up", x, WIDTH, 7)
        y = g.op("Log", g.op("Mul", y, y))
        return layers.linear(g, "down", g.op("Max", y, -3.0), 7, WIDTH)

    check(body, folder, shards=2, reductions=1)


def test_parallel_attention_and_mlp_reduce_once(folder):
    def body(g, x):
        y = layers.layer_norm(g, "norm", x, WIDTH)
        return g.op("Add", g.op("Add", x, attention(g, y)), mlp(g, y))

    check(body, folder, shards=2, reductions=1, shapes=((2, 5), (1, 200)))


def test_a_norm_across_heads(folder):
    def body(g, x):
        q, k = (layers.rms_norm(g, "norm", project(g, n, x), WIDTH) for n in "qk")
        return project(g, "out", attend(g, q, k, project(g, "v", x)))

    check(body, folder, shards=3, reductions=1)
    assert len(missed_nodes(folder)) == 2


def test_a_norm_inside_an_mlp_keeps_it_whole(folder):
    def body(g, x):
        y = layers.rms_norm(g, "norm", project(g, "up", x), WIDTH)
        return project(g, "down", y)

    check(body, folder, shards=2, reductions=0)
    assert len(missed_nodes(folder)) == 2


def test_a_split_value_that_is_an_output(folder):
    g = Graph()
    x = g.input("x", ["rows", WIDTH])
    hidden = g.op("Relu", layers.linear(g, "up", x, WIDTH, 37))
    g.output(hidden, "hidden", ["rows", 37])
    g.output(layers.linear(g, "down", hidden, 37, WIDTH), "y", ["rows", WIDTH])
    data_sets = [{"x": normal(rows, WIDTH)} for rows in (3, 0, 1)]
    check_placed(g.model(), folder, data_sets, shards=3)
    assert count_ops(folder / "out.mlir")["all_reduce"] == 1


def test_long_inputs_go_in_pieces(folder):
    shapes = ((1, 191), (1, 192), (1, 193), (3, 131), (200, 2), (1, 3))
    check(lambda g, x: g.op("Add", x, mlp(g, x)), folder, 3, 1, shapes)
    with Job(folder / "model.so", shards=3) as job:
        job.run({"x": normal(1, 1000, WIDTH)})
        assert max(job.ranks[0].sent) <= 192 * WIDTH * 4


def test_f16_reduces_through_f32(folder):
    g = Graph(dtype=np.float16)
    x = g.input("x", ["rows", 4])
    x = g.op("Relu", g.op("MatMul", x, np.eye(4, dtype=np.float16)))
    # Each rank's product is beyond f16, and their sum is not.
    down = np.array([[40000], [40000], [-40000], [-39968]], np.float16)
    g.output(g.op("MatMul", x, np.tile(down, 2)), "y", ["rows", 2])
    with Job(place(g.model(), folder, shards=2), shards=2) as job:
        assert job.run({"x": np.ones((1, 4), np.float16)})["y"].tolist() == [[32, 32]]
    assert count_ops(folder / "out.mlir")["all_reduce"] == 1


run_tests(globals())
