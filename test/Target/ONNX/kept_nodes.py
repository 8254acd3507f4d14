# RUN: %python %s %t
"""A node that Weft does not improve comes out as it went in."""

from pathlib import Path

import numpy as np
import onnx

from support.check_model import save_model
from support.contrib import contrib_op, normal
from support.graph import Graph
from support.onnx_output import OnnxOutput, write_onnx
from support.runner import run_tests

KEPT = ("ConvTranspose", "LeakyRelu", "MatMulInteger", "LSTM", "FusedGemm")


def assert_kept(source: onnx.ModelProto, output: OnnxOutput, *op_types: str) -> None:
    def describe(model: onnx.ModelProto, op_type: str) -> list[object]:
        return [
            (node.domain, list(node.attribute), [bool(name) for name in node.input])
            for node in model.graph.node
            if node.op_type == op_type
        ]

    for op_type in op_types:
        wanted = describe(source, op_type)
        assert wanted, op_type
        assert describe(output.model, op_type) == wanted, (op_type, output.op_counts())


def unimproved_graph() -> Graph:
    g = Graph(opset=17)
    x = g.input("x", ["batch", 4, "length"])
    wide = g.op("ConvTranspose", x, g.weight("taps", [4, 3, 4]), strides=[2])
    g.output(g.op("LeakyRelu", wide, alpha=0.25), "wide", ["batch", 3, "samples"])

    matrix = np.random.default_rng(0).integers(-64, 64, (6, 5), np.int8)
    rows = g.input("rows", ["batch", 6])
    rounded, scale, zero = g.op_with_results(3, "DynamicQuantizeLinear", rows)
    sums = g.cast(g.op("MatMulInteger", rounded, matrix, zero), np.float32)
    g.output(g.op("Mul", sums, scale), "product", ["batch", 5])

    steps = g.op("Transpose", x, perm=[2, 0, 1])
    weights = g.weight("w", [1, 12, 4]), g.weight("r", [1, 12, 3])
    states = g.op("LSTM", steps, *weights, hidden_size=3)
    g.output(states, "states", ["length", 1, "batch", 3])

    operands = rows, g.weight("dense", [6, 2])
    dense = contrib_op(g, "FusedGemm", *operands, activation="Tanh")
    g.output(dense, "activated", ["batch", 2])
    return g


def add_attention(g: Graph) -> None:
    heads = g.input("heads", ["batch", 2, "length", 4])
    scores = g.op("Einsum", heads, heads, equation="bhqd,bhkd->bhqk")
    weights = g.op("Softmax", g.op("Mul", scores, 0.5), axis=-1)
    attended = g.op("Einsum", weights, heads, equation="bhqk,bhkd->bhqd")
    g.output(attended, "attended", ["batch", 2, "length", 4])


def check_values(model: onnx.ModelProto, output: OnnxOutput) -> None:
    random = np.random.default_rng(1)
    data_sets = {}
    for batch, length in ((2, 5), (1, 1)):
        inputs = {
            "x": normal(random, batch, 4, length),
            "rows": normal(random, batch, 6),
            "heads": normal(random, batch, 2, length, 4),
        }
        data_sets[f"{batch}x{length}"] = {
            value.name: inputs[value.name] for value in model.graph.input
        }
    output.check_values(model, data_sets)


def test_unimproved_nodes_are_kept(folder: Path) -> None:
    model = unimproved_graph().model()
    output = write_onnx(save_model(model, folder))
    assert_kept(model, output, *KEPT)
    assert len(output.model.graph.node) == len(model.graph.node), output.op_counts()
    assert "operators are written as in the source" in output.summary, output.summary
    check_values(model, output)


def test_beside_an_attention_that_raises_the_opset(folder: Path) -> None:
    g = unimproved_graph()
    add_attention(g)
    model = g.model()
    output = write_onnx(save_model(model, folder), "--verify")
    assert output.opsets()[""] >= 23
    assert_kept(model, output, *KEPT)
    counts = output.op_counts()
    assert (counts["Attention"], counts["Einsum"]) == (1, 0), counts
    assert "verif" in output.summary, output.summary
    check_values(model, output)


def test_nodes_that_share_indices_or_get_simpler_are_kept(folder: Path) -> None:
    g = Graph(opset=17)
    x, rows = g.input("x", ["batch", 4, "length"]), g.input("rows", ["batch", 6])
    picks = g.cast(g.op("Less", rows, 0.0), np.int64)
    for number, name in enumerate(("Tanh", "Sigmoid")):
        image = g.op("Unsqueeze", g.op(name, x), [1])
        scales = np.array([1, 1, 2, 2], np.float32)
        larger = g.op("Elu", g.op("Resize", image, "", scales, mode="linear"))
        g.output(larger, f"larger{number}", ["batch", 1, 8, "samples"])
        picked = g.op("GatherElements", g.op(name, rows), picks, axis=1)
        g.output(picked, f"picked{number}", ["batch", 6])
    model = g.model()
    output = write_onnx(save_model(model, folder), "--opset=18")
    assert_kept(model, output, "Resize", "Elu", "GatherElements")
    check_values(model, output)


def test_a_node_whose_attributes_were_renamed_is_kept(folder: Path) -> None:
    g = Graph(opset=17)
    add_attention(g)
    image = g.op("Unsqueeze", g.input("x", ["batch", 4, "length"]), [1])
    grid = g.op("Reshape", g.input("rows", ["batch", 6]), [-1, 1, 3, 2])
    g.output(g.op("GridSample", image, grid, mode="bicubic"), "y", ["batch", 1, 1, 3])
    model = g.model()
    output = write_onnx(save_model(model, folder))
    (node,) = output.nodes("GridSample")
    assert output.opsets()[""] >= 23 and node.attribute[0].s == b"cubic"
    check_values(model, output)


def test_a_node_whose_axes_became_an_input_is_kept(folder: Path) -> None:
    g = Graph(opset=17)
    add_attention(g)
    x = g.input("x", ["batch", 4, "length"])
    g.output(g.op("ReduceLogSumExp", x, axes=[1]), "y", ["batch", 1, "length"])
    output = write_onnx(save_model(g.model(), folder))
    assert output.opsets()[""] >= 23 and output.nodes("ReduceLogSumExp")
    check_values(g.model(), output)


def test_nodes_that_only_move_data_or_read_integers_are_kept(folder: Path) -> None:
    g = Graph(opset=17)
    x, rows = g.input("x", ["batch", 4, "length"]), g.input("rows", ["batch", 6])
    image = g.op("DepthToSpace", g.op("Unsqueeze", x, [2]), blocksize=2)
    padded = g.op("Pad", g.op("Tile", image, [1, 2, 3, 1]), [0, 0, 1, 0, 0, 0, 1, 0])
    g.output(padded, "padded", ["batch", 2, 8, "samples"])
    picks = g.cast(g.op("Less", rows, 0.0), np.int64)
    counts = g.op("CumSum", picks, np.array(0))
    sums = g.op("ScatterElements", counts, picks, counts, axis=1, reduction="add")
    g.output(sums, "sums", ["batch", 6], np.int64)
    model = g.model()
    output = write_onnx(save_model(model, folder), "--opset=18")
    assert_kept(
        model, output, "DepthToSpace", "Tile", "Pad", "CumSum", "ScatterElements"
    )
    check_values(model, output)


def test_a_tile_of_keys_is_not_kept(folder: Path) -> None:
    g = Graph(opset=17)
    heads = g.input("heads", ["batch", 2, "length", 4])
    shared = g.op("Slice", heads, [0], [1], [1])
    key, value = (g.op("Tile", shared, [1, 2, 1, 1]) for _ in range(2))
    scores = g.op("MatMul", heads, g.op("Transpose", key, perm=[0, 1, 3, 2]))
    y = g.op("MatMul", g.op("Softmax", scores, axis=-1), value)
    g.output(y, "y", ["batch", 2, "length", 4])
    output = write_onnx(save_model(g.model(), folder))
    counts = output.op_counts()
    assert (counts["Attention"], counts["Tile"]) == (1, 0), counts
    check_values(g.model(), output)


def test_an_attention_of_the_source_is_kept(folder: Path) -> None:
    g = Graph(opset=23)
    heads = g.input("heads", ["batch", 2, "length", 4])
    scores = g.op("MatMul", heads, g.op("Transpose", heads, perm=[0, 1, 3, 2]))
    y = g.op("Attention", heads, heads, heads, g.op("Less", -1.0, scores))
    g.output(y, "y", ["batch", 2, "length", 4])
    model = g.model()
    output = write_onnx(save_model(model, folder))
    assert len(output.model.graph.node) == len(model.graph.node), output.op_counts()
    check_values(model, output)


def test_a_causal_attention_gives_way_to_a_faster_operator(folder: Path) -> None:
    g = Graph(opset=23)
    heads = g.input("heads", ["batch", 2, "length", 4])
    wide = g.op("Concat", heads, g.op("Tanh", heads), axis=-1)
    y = g.op("Attention", wide, wide, wide, is_causal=1)
    g.output(y, "y", ["batch", 2, "length", 8])
    output = write_onnx(save_model(g.model(), folder), "--onnx-target=ort")
    assert output.nodes("GroupQueryAttention"), output.op_counts()
    check_values(g.model(), output)


def test_an_attention_keeps_its_guard_when_it_is_read_again(folder: Path) -> None:
    g = Graph()
    add_attention(g)
    (folder / "again").mkdir()
    first = write_onnx(save_model(g.model(), folder))
    again = write_onnx(save_model(first.model, folder / "again"))
    again.check_values(g.model(), {"empty": {"heads": np.ones((1, 2, 0, 4), "f4")}})


def test_a_model_that_gains_nothing_comes_out_whole(folder: Path) -> None:
    g = Graph(opset=17)
    # Weft would check that these batches fit, and compute each shape.
    x, rows = g.input("x", ["batch", 4, "length"]), g.input("rows", ["some", 6])
    y = g.op("Mul", g.op("Squeeze", g.op("ReduceMax", x, axes=[1, 2]), [2]), rows)
    g.output(g.op("Unsqueeze", g.op("Tanh", y), [1]), "y", ["batch", 1, 6])
    model = g.model()
    source = save_model(model, folder)
    output = write_onnx(source, "--verify")
    assert "kept: all operators" in output.summary, output.summary
    assert [node.op_type for node in output.model.graph.node] == [
        node.op_type for node in model.graph.node
    ]
    check_values(model, output)
    assert "kept: all" not in write_onnx(source, "--dim=batch=2").summary
    assert "kept:" not in write_onnx(source, "--after=fuse:cse").summary


COLLECTING_LOOP = """
    <ir_version: 8, opset_import: ["" : 17]>
    main (float[batch, 4, length] x) => (float[?, 4, 1] means, float[?, length] all)
      <bool always = {1}, int64 zero = {0}> {
      sizes = Shape (x)
      count = Gather (sizes, zero)
      empty = SequenceEmpty ()
      list, means = Loop (count, always, empty) <
        body = turn (int64 i, bool goesOn, seq(float) before)
            => (bool again, seq(float) after, float[4, 1] mean) {
          again = Identity (goesOn)
          row = Gather (x, i)
          mean = ReduceMean <axes = [1]> (row)
          centred = Sub (row, mean)
          after = SequenceInsert (before, centred)
        }>
      all = ConcatFromSequence <axis = 0> (list)
    }"""


def test_a_loop_is_kept_at_any_opset(folder: Path) -> None:
    model = onnx.parser.parse_model(COLLECTING_LOOP)
    source = save_model(model, folder)
    for flags in ((), ("--opset=23",)):
        output = write_onnx(source, *flags)
        counts = output.op_counts()
        assert (counts["Loop"], counts["SequenceInsert"], counts["Concat"]) == (1, 1, 0)
        check_values(model, output)
    assert not write_onnx(source, "--onnx-target=openvino").nodes("SequenceEmpty")


def test_signed_activations_still_load_beside_an_attention(folder: Path) -> None:
    g = Graph(opset=17)
    add_attention(g)
    ids = g.cast(g.op("Less", g.input("rows", ["batch", 6]), 0.0), np.int64)
    table = np.random.default_rng(0).integers(-99, 99, (2, 300), np.int8)
    y = g.op(
        "DequantizeLinear", g.op("Gather", table, ids), np.float32(0.5), np.int8(3)
    )
    y = g.op("Transpose", y, perm=[0, 2, 1])
    g.output(g.op("Conv", y, g.weight("filter", [2, 300, 1])), "y", ["batch", 2, 6])
    model = g.model()
    output = write_onnx(save_model(model, folder))
    assert_kept(model, output, "DequantizeLinear")
    check_values(model, output)


def test_a_cubic_resize_is_not_kept(folder: Path) -> None:
    g, scales = Graph(), np.array([1, 1, 2, 2], np.float32)
    image = g.op("Unsqueeze", g.input("x", ["batch", 4, "length"]), [1])
    larger = g.op("Resize", image, "", scales, mode="cubic")
    g.output(larger, "y", ["batch", 1, 8, "samples"])
    output = write_onnx(save_model(g.model(), folder))
    assert not output.nodes("Resize")
    check_values(g.model(), output)


def test_near_misses_among_kept_nodes_are_named_once(folder: Path) -> None:
    g = Graph()
    heads = g.input("heads", ["batch", 2, "length", 4])
    scores = g.op("Einsum", heads, heads, equation="bhqd,bhkd->bhqk")
    weights = g.op("Softmax", g.op("Sin", scores), axis=-1)
    y = g.op("Einsum", weights, heads, equation="bhqk,bhkd->bhqd")
    g.output(y, "y", ["batch", 2, "length", 4])
    output = write_onnx(save_model(g.model(), folder))
    assert output.nodes("Einsum") and "missed: 1 attention" in output.summary


def test_gemm_is_not_kept_if_it_is_quantised(folder: Path) -> None:
    g = Graph()
    operands = g.weight("w", [32, 64]), g.weight("b", [32])
    y = g.op("Gemm", g.input("x", ["rows", 64]), *operands, transB=1)
    g.output(y, "y", ["rows", 32])
    model = g.model()
    source = save_model(model, folder)
    assert_kept(model, write_onnx(source), "Gemm")

    output = write_onnx(source, "--quantize=int8")
    assert "kept:" not in output.summary, output.summary
    large = [w for w in output.model.graph.initializer if np.prod(w.dims) >= 32 * 64]
    assert [w.data_type in (w.INT8, w.UINT8) for w in large] == [True]


def test_group_query_attention_is_not_kept_if_it_gets_a_cache(folder: Path) -> None:
    g = Graph()
    packed = g.input("packed", [1, "new", 64])
    past = [g.input(f"past.0.{x}", [1, 1, "past", 16]) for x in ("key", "value")]
    total = g.cast(g.op("Add", g.size(past[0], 2), g.size(packed, 1)), np.int32)
    lengths = g.op("Sub", total, np.int32(1)), g.op("Squeeze", total, [0])
    y, *present = g.op_with_results(
        3,
        "GroupQueryAttention",
        *(packed, "", "", *past, *lengths),
        domain="com.microsoft",
        num_heads=2,
        kv_num_heads=1,
    )
    g.output(y, "y", [1, "new", 32])
    for value, name in zip(present, ("key", "value"), strict=True):
        g.output(value, f"present.0.{name}", [1, 1, "total", 16])
    model = g.model()
    source = save_model(model, folder)
    assert_kept(model, write_onnx(source), "GroupQueryAttention")

    output = write_onnx(source, "--kv-cache=8", "--verify")
    assert not output.nodes("GroupQueryAttention"), output.op_counts()


if __name__ == "__main__":
    run_tests(globals())
