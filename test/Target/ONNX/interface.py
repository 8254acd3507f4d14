# RUN: %python %s %t
"""What surrounds the computation: inputs, outputs, metadata, names and files."""

import numpy as np
import onnx
from onnx.external_data_helper import uses_external_data

from support.check_model import MODEL_TOLERANCE, save_model
from support.compare import assert_same
from support.decoder import Decoder
from support.onnx_output import all_nodes, write_onnx
from support.reference import Reference
from support.refusals import assert_refused
from support.runner import run_tests
from support.tools import compile_model, run_tool

DECODER = Decoder(vocabulary=1000, layer_count=1)
STEP = DECODER.inputs(length=5, past=2)


def assert_same_interface(actual, expected):
    for side in ("input", "output"):
        got, wanted = (list(getattr(each.graph, side)) for each in (actual, expected))
        assert got == wanted, f"{got}\nis not\n{wanted}"


def described_decoder():
    model = DECODER.model()
    model.producer_name, model.producer_version = "exporter", "2.1"
    model.domain, model.model_version = "org.example", 7
    model.doc_string = 'Two "lines"\nof text, naïvely.'
    model.graph.name, model.graph.doc_string = "decoder graph", "One layer."
    onnx.helper.set_model_props(model, {"z": "first", "a": "", "eos": '{"id": 2}'})
    return model


def description(model):
    fields = ("producer_name", "producer_version", "domain", "model_version")
    return [
        *(getattr(model, field) for field in fields),
        model.doc_string,
        model.graph.name,
        model.graph.doc_string,
        [(entry.key, entry.value) for entry in model.metadata_props],
    ]


def test_inputs_outputs_and_metadata_are_kept(folder):
    model = described_decoder()
    source = save_model(model, folder)
    mlir = compile_model(source, folder / "between.mlir")
    for start, *flags in [(source,), (source, "--onnx-target=ort"), (mlir,)]:
        output = write_onnx(start, *flags)
        assert_same_interface(output.model, model)
        assert description(output.model) == description(model)
        output.check_values(model, {"step": STEP}, MODEL_TOLERANCE)


def test_node_names_are_kept(folder):
    model = DECODER.model()
    output = write_onnx(save_model(model, folder))
    names = [node.name for node in all_nodes(output.model.graph)]
    assert all(names) and len(set(names)) == len(names), names

    products = {node.name for node in output.nodes("MatMul")}
    for module in ("attention.q", "attention.out", "mlp.gate", "mlp.down"):
        assert f"layers.0.{module}.MatMul" in products, products
    # A fused op is named after one of the nodes that it stands for.
    original = {node.name for node in model.graph.node}
    for op_type in ("Attention", "RotaryEmbedding", "RMSNormalization"):
        fused = {node.name for node in output.nodes(op_type)}
        assert fused and fused <= original, fused


def test_outputs_that_no_node_of_their_own_computes(folder):
    model = onnx.parser.parse_model("""
        <ir_version: 10, opset_import: ["" : 21]>
        outputs (float[n, 2] x, float[3] unused) => (
          float[n, 2] x, float[n, 2] copy, float[2] weight, float[2] folded,
          float[n, 2] first, float[n, 2] second, float[n, 2] same_again,
          int64[2] shape, int64 rows, float[0] empty
        ) <float[2] weight = {1, -2}, int64 zero = {0}, float[0] empty = {}> {
          copy = Identity (x)
          folded = Neg (weight)
          first = Mul (x, weight)
          second = Identity (first)
          same_again = Mul (x, weight)
          shape = Shape (x)
          rows = Gather (shape, zero)
        }""")
    output = write_onnx(save_model(model, folder))
    assert_same_interface(output.model, model)
    x = np.arange(6, dtype=np.float32).reshape(3, 2)
    output.check_values(model, {"x": {"x": x, "unused": np.ones(3, np.float32)}})


def test_one_name_listed_as_two_outputs(folder):
    model = onnx.parser.parse_model("""
        <ir_version: 10, opset_import: ["" : 21]>
        twice (float[2] x) => (float[2] y, float[2] y) { y = Neg (x) }""")
    output = write_onnx(save_model(model, folder))
    assert_same_interface(output.model, model)
    output.check_values(model, {"x": {"x": np.array([1, 2], np.float32)}})


def test_inputs_named_like_nodes_and_weights(folder):
    model = onnx.parser.parse_model("""
        <ir_version: 10, opset_import: ["" : 21]>
        names (float[2] a, float[2] constant) => (float[2] b) <float two = {2}> {
          [a] t = Mul (a, two)
          [b] u = Add (t, constant)
          [constant] b = Sin (u)
        }""")
    output = write_onnx(save_model(model, folder))
    assert_same_interface(output.model, model)
    a = np.array([1, 2], np.float32)
    output.check_values(model, {"a": {"a": a, "constant": -3 * a}})


def test_weights_are_inline_by_default(folder):
    output = write_onnx(save_model(DECODER.model(), folder))
    assert not any(map(uses_external_data, output.model.graph.initializer))
    assert {file.name for file in folder.iterdir()} == {"model.onnx", "out.onnx"}


def test_external_data_moves_with_the_model(folder):
    model = DECODER.model()
    source = save_model(model, folder / "before")
    output = write_onnx(source, "--weights=file")
    assert f"{output.path.name}.data" in output.summary
    assert output.path.stat().st_size < 4 * DECODER.vocabulary * DECODER.width

    source.unlink()
    moved = source.parent.rename(folder / "after") / output.path.name
    assert_same(Reference(moved).run(STEP), Reference(model).run(STEP), MODEL_TOLERANCE)


def test_opsets_that_cannot_be_written(folder):
    command = ["opt-tool", save_model(DECODER.model(), folder), "-o"]
    for opset in (12, 99):
        words = [*command, folder / "out.onnx", f"--opset={opset}"]
        assert_refused(words, folder, "needs an opset from 13", f"not {opset}")


def test_opset_whose_operator_lacks_the_type(folder):
    model = onnx.parser.parse_model("""
        <ir_version: 10, opset_import: ["" : 21]>
        bytes (uint8[2] x) => (uint8[2] y) { [double] y = Add (x, x) }""")
    source = save_model(model, folder)
    command = ["opt-tool", source, "--opset=13", "-o", folder / "out.onnx"]
    assert_refused(command, folder, "'double'", "needs opset 14")


def test_empty_results_of_a_reshape_at_opset_13(folder):
    model = onnx.parser.parse_model("""
        <ir_version: 8, opset_import: ["" : 13]>
        flat (float[a, b, c] x) => (float[?, ?] y) { y = Flatten <axis = 2> (x) }""")
    shapes = (0, 5, 0), (2, 0, 3), (2, 5, 0), (2, 5, 3)
    data_sets = {str(s): {"x": np.indices(s, np.float32).sum(0)} for s in shapes}
    write_onnx(save_model(model, folder), "--opset=13").check_values(
        model, data_sets, 0
    )


def test_onnx_flags_warn_with_other_output(folder):
    source = save_model(DECODER.model(), folder)
    for flag, value in [("--opset", "17"), ("--onnx-target", "ort")]:
        done = run_tool("opt-tool", source, f"{flag}={value}")
        assert f"warning: {flag} has no effect" in done.stderr, done.stderr


run_tests(globals())
