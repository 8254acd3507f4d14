# RUN: %python %s %t
"""A file that parses as ONNX but contradicts itself is refused, with the cause."""

import onnx

from support.caps import capped
from support.external_data import WEIGHT, affine_model, point_at, write
from support.refusals import assert_refused
from support.runner import run_tests


def check_refused(model, folder, *phrases):
    source = write(folder / "model.onnx", model)
    command = capped("opt-tool", source, "-o", folder / "out.mlir")
    assert_refused(command, folder, source.name, *phrases)


def with_weight_sizes(*sizes):
    model = affine_model()
    model.graph.initializer[0].dims[:] = sizes
    return model


def test_sizes_that_disagree_with_the_bytes(folder):
    for rows in (47, 49, 0, 2**40):
        check_refused(with_weight_sizes(rows, 40), folder, "'weight'")


def test_sizes_that_disagree_with_a_typed_field(folder):
    for count in (0, WEIGHT.size - 1, WEIGHT.size + 1):
        model = affine_model()
        model.graph.initializer[0].ClearField("raw_data")
        model.graph.initializer[0].float_data[:] = [1.0] * count
        check_refused(model, folder, "'weight'")


def test_sizes_whose_product_wraps_to_the_right_count(folder):
    for sizes in [(2**61 + 48, 40), (2**59 + 48, 40), (-48, -40)]:
        check_refused(with_weight_sizes(*sizes), folder, "'weight'")


def test_input_whose_size_overflows(folder):
    text = """<ir_version: 10, opset_import: ["" : 21]>
    g (float[4294967296, 4294967296, 4] x) => (float[a, b] y) { y = Flatten (x) }"""
    check_refused(onnx.parser.parse_model(text), folder, "'x'")


def test_node_whose_size_overflows(folder):
    for node in ("Expand (x, s)", "Tile (x, s)", "ConstantOfShape (s)"):
        text = f"""<ir_version: 10, opset_import: ["" : 21]>
        g (float[1, 1, 4] x) => (float[a, b, c] y)
        <int64[3] s = {{4294967296, 4294967296, 4}}> {{ y = {node} }}"""
        check_refused(onnx.parser.parse_model(text), folder, "'y'")


def test_offsets_and_lengths_that_cannot_be(folder):
    for key, values in [
        ("offset", [-4, "ten", 2**63 - 1, 2**64 - 4, 2**64]),
        ("length", [-4, "ten", WEIGHT.nbytes - 4, WEIGHT.nbytes + 4, 2**64 - 1]),
    ]:
        for value in values:
            model = affine_model()
            data = point_at(model.graph.initializer[0], location="d", **{key: value})
            write(folder / "d", data + bytes(8))
            check_refused(model, folder, "'weight'")


def test_location_that_is_no_file(folder):
    (folder / "sub").mkdir()
    (folder / "dangling").symlink_to("nowhere")
    for entries in [{}, *({"location": name} for name in ("", "sub", "dangling"))]:
        model = affine_model()
        point_at(model.graph.initializer[0], **entries)
        check_refused(model, folder, "'weight'")


def test_backslashes_or_a_link_that_leave_the_folder(folder):
    (folder / "model").mkdir()
    (folder / "model" / "link").symlink_to("../data")
    for location in ("..\\data", "link"):
        model = affine_model()
        write(folder / "data", point_at(model.graph.initializer[0], location=location))
        check_refused(model, folder / "model", "outside the model's folder")


def test_node_that_reads_its_own_output(folder):
    model = affine_model()
    model.graph.node[1].input[0] = "y"
    check_refused(model, folder, "cycle")


def test_operands_and_attributes_that_do_not_fit(folder):
    image, grid = "float[1, 1, 3, 3] x", "float[1, 2, 2, 2] g"
    for inputs, node, phrase in [
        (
            "int8[2, 16] x, float[2, 1] s",
            "DequantizeLinear <block_size = 4> (x, s)",
            "scale for each block",
        ),
        (f"{image}, float[1, 2, 2, 3] g", "GridSample (x, g)", "coordinate"),
        (
            "float[2, 2] x, int64[2] n",
            f"ReverseSequence <batch_axis = -2, time_axis = {1 - 2**63}> (x, n)",
            "first two axes",
        ),
        (
            "float[1, 1, 48] x, int32[1] n, int32 t",
            "com.microsoft.GroupQueryAttention "
            f'<num_heads = 1, kv_num_heads = {2**63 - 1}> (x, "", "", "", "", n, t)',
            "heads",
        ),
        (f"{image}, {grid}", 'GridSample <padding_mode = "zero"> (x, g)', "unknown"),
        (
            "float[3, 1, 2] x, float[1, 2, 2] w",
            'RNN <hidden_size = 2, direction = "back"> (x, w, w)',
            "'back'",
        ),
        (
            "float[1, 1, 4] x, float[1, 1, 3] w",
            "ConvTranspose <kernel_shape = [2]> (x, w)",
            "kernel_shape",
        ),
        (
            "float[2, 2] x, float[2, 2, 2] w, float b",
            "com.microsoft.MoE (x, x, w, b, w)",
            "rank 2",
        ),
    ]:
        text = f"""<ir_version: 10, opset_import: ["" : 21, "com.microsoft" : 1]>
        g ({inputs}) => (float[] y) {{ y = {node} }}"""
        check_refused(onnx.parser.parse_model(text), folder, phrase)


def calling(*bodies):
    """A model that calls f0, the first of the functions with these bodies."""
    opsets = 'opset_import: ["" : 21, "local" : 1]'
    text = f"<ir_version: 10, {opsets}>"
    text += "g (float[4] x) => (float[4] y) { y = local.f0 (x) }"
    for index, body in enumerate(bodies):
        text += f'<domain: "local", {opsets}> f{index} (a) => (b) {{ {body} }}'
    return onnx.parser.parse_model(text)


def test_recursive_functions(folder):
    for bodies in [
        ["b = local.f0 (a)"],
        ["b = local.f1 (a)", "b = local.f0 (a)"],
        ["c = local.f0 (a) b = local.f0 (c)"],
    ]:
        check_refused(calling(*bodies), folder, "calls itself")


run_tests(globals())
