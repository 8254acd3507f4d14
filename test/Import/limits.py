# RUN: %python %s %t
"""Small files that ask for much end within a cap on memory and time."""

import numpy as np
import onnx

from support.caps import capped
from support.check_model import save_model
from support.compare import assert_same
from support.external_data import write
from support.graph import Graph
from support.reference import Reference
from support.refusals import assert_refused
from support.runner import run_tests
from support.tools import count_ops, run_model, run_tool

OPSETS = 'opset_import: ["" : 21, "local" : 1]'
X = np.arange(4, dtype=np.float32)


def command(content, folder, name="model.onnxtxt"):
    source = write(folder / name, content)
    return capped("opt-tool", source, "-o", folder / "out.mlir")


def text(nodes, constants="", x="[4]", y="[4]"):
    signature = f"g (float{x} x) => (float{y} y) <{constants}>".removesuffix("<>")
    return f"<ir_version: 10, {OPSETS}> {signature} {{ {nodes} }}".encode()


def nested_functions(depth, body="b = local.{0} (a)"):
    bodies = [*(body.format(f"f{i}") for i in range(1, depth)), "b = Neg (a)"]
    header = f'<domain: "local", {OPSETS}>'
    functions = (f"{header} f{i} (a) => (b) {{ {s} }}" for i, s in enumerate(bodies))
    return text("y = local.f0 (x)") + "\n".join(functions).encode()


def nested_branches(depth):
    start = "v{0} = If (c) <else_branch = e () => (float[4] e{0}) {{ e{0} = Abs (x) }},"
    start += "then_branch = t () => (float[4] v{1}) {{"
    nodes = "s = ReduceSum <keepdims = 0> (x) c = Cast <to = 9> (s) "
    nodes += "".join(start.format(i, i + 1) for i in range(depth))
    return text(nodes + f"v{depth} = Neg (x)" + "}>" * depth + " y = Identity (v0)")


def check_negates(content, folder):
    run_tool(*command(content, folder))
    assert_same(run_model(folder / "out.mlir", {"x": X}, folder), {"y": -X})


def test_functions_within_the_limit(folder):
    check_negates(nested_functions(60), folder)


def test_functions_beyond_the_limit(folder):
    for depth in (70, 5000):
        assert_refused(command(nested_functions(depth), folder), folder, "64")


def test_functions_that_double_at_each_level(folder):
    content = nested_functions(40, "c = local.{0} (a) b = local.{0} (c)")
    assert_refused(command(content, folder), folder, "model.onnxtxt")


def test_branches_within_the_limit(folder):
    check_negates(nested_branches(60), folder)


def test_branches_within_the_limit_in_a_binary_file(folder):
    model = onnx.parser.parse_model(nested_branches(1).decode())
    branch = model.graph.node[2].attribute[1].g
    for level in range(2, 61):
        inner = onnx.parser.parse_model(nested_branches(1).decode()).graph.node[2]
        inner.output[0] = branch.output[0].name
        for attribute in inner.attribute:
            name = f"{attribute.name}{level}"
            attribute.g.node[0].output[0] = attribute.g.output[0].name = name
        branch.node[0].CopyFrom(inner)
        branch = branch.node[0].attribute[1].g
    run_tool(*command(model, folder, "model.onnx"))
    assert_same(run_model(folder / "out.mlir", {"x": X}, folder), {"y": -X})


def test_branches_beyond_the_limit(folder):
    assert_refused(command(nested_branches(70), folder), folder, "64")


def test_branches_deeper_than_the_stack(folder):
    assert_refused(command(nested_branches(50000), folder), folder, "model.onnxtxt")


def test_branches_deeper_than_the_stack_in_a_binary_file(folder):
    def key_and_length(field, length):
        encoded = [field << 3 | 2]
        while length > 127:
            encoded.append(length & 127 | 128)
            length >>= 7
        return bytes([*encoded, length])

    # From the inside: an attribute's graph, a node's attribute, a graph's node.
    prefixes, length = [], 0
    for field in [6, 5, 1] * 100000 + [7]:
        prefixes.append(key_and_length(field, length))
        length += len(prefixes[-1])
    content = b"\x08\x0a" + b"".join(reversed(prefixes))
    assert_refused(command(content, folder, "model.onnx"), folder, "model.onnx")


def test_mlir_deeper_than_the_stack(folder):
    content = b"module {" * 100000 + b"}" * 100000
    assert_refused(command(content, folder, "deep.mlir"), folder, "deep.mlir")


def of_rank(rank):
    shape = str([1] * (rank - 1) + [4])
    return text("y = Neg (x)", x=shape, y=shape)


def test_rank_at_the_limit(folder):
    run_tool(*command(of_rank(32), folder))
    x = X.reshape([1] * 31 + [4])
    assert_same(run_model(folder / "out.mlir", {"x": x}, folder), {"y": -x})


def test_rank_beyond_the_limit(folder):
    assert_refused(command(of_rank(33), folder), folder, "rank", "32")
    assert_refused(command(of_rank(100000), folder), folder, "'x'", "above 32")


def test_rank_from_a_long_shape(folder):
    for node in ("Reshape (x, s)", "Expand (x, s)", "ConstantOfShape (s)"):
        nodes = f"s = ConstantOfShape <value = int64[1] {{1}}> (n) y = {node}"
        content = text(nodes, f"int64[1] n = {{{2**31}}}", x="[1]")
        assert_refused(command(content, folder), folder, "'y'")


def test_large_constants_are_not_folded(folder):
    count = 2**33
    constants = f"int64[1] n = {{{count}}}, float[2] pair = {{1, 2}},"
    constants += f"float zero = {{0}}, float one = {{1}}, float end = {{{count}}},"
    constants += f"int64[2] pads = {{0, {count}}}, int64[2] rows = {{{count}, 1}}"
    doubling = " ".join(f"d{i + 1} = Concat <axis = 0> (d{i}, d{i})" for i in range(33))
    for nodes in [
        "big = ConstantOfShape (n)",
        "big = Range (zero, end, one)",
        "big = Expand (pair, rows)",
        "big = Tile (pair, n)",
        "big = Pad (pair, pads)",
        f"d0 = Neg (pair) {doubling} big = Neg (d33)",
    ]:
        nodes += " s = Sin (big) t = ReduceSum <keepdims = 0> (s) y = Add (x, t)"
        run_tool(*command(text(nodes, constants), folder))
        assert count_ops(folder / "out.mlir")["add"] == 1


def test_long_loop_is_not_unrolled(folder):
    nodes = """y = Loop (n, "", x) <body = b (int64 i, bool c, float[4] a)
        => (bool d, float[4] b) { d = Identity (c) b = Sin (a) }>"""
    run_tool(*command(text(nodes, f"int64 n = {{{2**40}}}"), folder))
    assert count_ops(folder / "out.mlir")["sin"] == 1


def test_size_whose_formula_keeps_growing(folder):
    nodes = "s0 = Shape (x) "
    for i in range(40):
        nodes += f"t{i} = Add (s{i}, one) s{i + 1} = Mul (s{i}, t{i}) "
    nodes += "y = Cast <to = 1> (s40)"
    run_tool(*command(text(nodes, "int64[1] one = {1}", x="[n]", y="[1]"), folder))
    assert count_ops(folder / "out.mlir")["cast"] == 1


def test_a_long_chain_of_crops(folder):
    for end, step in ((-1, 1), (100000, 1), (-2, 2)):
        g = Graph()
        y = g.input("x", ["n"])
        for _ in range(40):
            y = g.op("Slice", y, [1], [end], [0], [step])
        g.output(y, "y", [None])
        source = save_model(g.model(), folder)
        run_tool(*capped("opt-tool", source, "-o", folder / "model.so"))
        for length in (3, 200):
            inputs = {"x": np.arange(length, dtype=np.float32)}
            actual = run_model(folder / "model.so", inputs, folder)
            assert_same(actual, Reference(source).run(inputs))


run_tests(globals())
