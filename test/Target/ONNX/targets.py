# RUN: %python %s %t
"""--onnx-target chooses the opset and the operators that a runtime has."""

import onnx

from support import bert
from support.check_model import MODEL_TOLERANCE, save_model
from support.decoder import Decoder
from support.onnx_output import write_onnx
from support.reference import Reference
from support.runner import run_tests
from support.tools import run_tool


def write_decoder(folder, *flags):
    decoder = Decoder(layer_count=1)
    output = write_onnx(save_model(decoder.model(), folder), *flags)
    steps = {"prefill": decoder.inputs(5), "decode": decoder.inputs(1, 7)}
    output.check_values(decoder.model(), steps, MODEL_TOLERANCE)
    return output


def contrib_operators(output):
    types = output.op_counts()
    return {name for name in types if output.nodes(name)[0].domain}


def test_ort_keeps_the_opset_of_the_source(folder):
    model = bert.build()
    output = write_onnx(save_model(model, folder), "--onnx-target=ort")
    assert output.opsets()[""] == model.opset_import[0].version
    assert contrib_operators(output) == {"MultiHeadAttention", "Gelu"}
    output.check_values(model, bert.data_sets(), MODEL_TOLERANCE)


def test_each_release_gets_only_its_operators(folder):
    expected = set()
    for release, added in (
        (15, set()),
        (16, {"MultiHeadAttention"}),
        (17, {"RotaryEmbedding"}),
        (22, {"GroupQueryAttention"}),
    ):
        expected |= added
        output = write_decoder(folder, f"--onnx-target=ort-1.{release}")
        assert contrib_operators(output) == expected, release
        assert output.opsets()[""] == 18


def test_rotation_of_an_empty_batch(folder):
    decoder = Decoder(layer_count=1)
    output = write_decoder(folder, "--onnx-target=ort")
    inputs = {name: x[:0] for name, x in decoder.inputs(5).items()}
    assert Reference(output.path).run(inputs)["logits"].shape == (0, 5, 101)


def test_attention_has_four_axes(folder):
    for node in write_decoder(folder).nodes("Attention"):
        assert "q_num_heads" not in {each.name for each in node.attribute}


def test_other_runtimes_get_no_branch_and_no_contrib_operator(folder):
    for target in ("openvino", "tensorrt"):
        output = write_decoder(folder, f"--onnx-target={target}")
        assert output.nodes("Attention") and not output.nodes("If"), target
        assert output.opsets() == {"": 23}


def test_refusals_name_the_cause(folder):
    source, output = save_model(bert.build(), folder), folder / "never.onnx"
    for flags, words in (
        (["--onnx-target=ort-1.9"], "from ort-1.14 on"),
        (["--onnx-target=coreml"], "--onnx-target needs one of"),
        (["--onnx-target=ort-1.16", "--opset=23"], "23"),
    ):
        done = run_tool("opt-tool", source, *flags, "-o", output, status=1)
        assert words in done.stderr and not output.exists(), done.stderr


def test_ir_version_suits_an_old_release(folder):
    model = write_decoder(folder, "--onnx-target=ort-1.14").model
    assert model.ir_version <= onnx.IR_VERSION_2021_7_30


run_tests(globals())
