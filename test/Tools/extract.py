# RUN: %python %s %t
"""--extract computes, from the tensors where it cuts, what the whole model does."""

import onnx

from support.check_model import MODEL_TOLERANCE, save_model
from support.compare import assert_same
from support.decoder import Decoder
from support.onnx_output import write_onnx
from support.reference import Reference
from support.refusals import assert_refused
from support.runner import run_tests
from support.tools import compile_model, run_model

DECODER = Decoder()
MODEL = DECODER.model()
# These names hold colons, as the flag does.
EMBEDDED = "Gather:0"
ATTENDED = "layers.0.Add:0"
LAYER_0 = "layers.0.Add_1:0"
GATE = "layers.0.mlp.gate.MatMul:0"


def tensors_of_whole_model(names):
    exposed = onnx.ModelProto()
    exposed.CopyFrom(MODEL)
    inputs = DECODER.inputs(length=5, past=3, left_padding=(0, 2))
    known = {*inputs, *(output.name for output in MODEL.graph.output)}
    exposed.graph.output.extend(onnx.ValueInfoProto(name=n) for n in set(names) - known)
    return inputs | Reference(exposed).run(inputs)


def check_cut(folder, starts, ends, inputs, outputs=None):
    outputs = outputs or ends
    flag = f"--extract={','.join(starts)}:{','.join(ends)}"
    part = write_onnx(save_model(MODEL, folder), flag)
    graph = part.model.graph
    assert {value.name for value in graph.input} == set(inputs), graph.input
    assert [value.name for value in graph.output] == outputs, graph.output

    whole = tensors_of_whole_model([*inputs, *outputs])
    actual = Reference(part.path).run({name: whole[name] for name in inputs})
    assert_same(actual, {name: whole[name] for name in outputs}, MODEL_TOLERANCE)
    return part


def test_middle_with_two_results(folder):
    part = check_cut(folder, [ATTENDED], [LAYER_0, GATE], [ATTENDED])
    assert len(part.nodes("MatMul")) == 3 and len(part.nodes("RMSNormalization")) == 1
    labels = [d.dim_param for d in part.model.graph.input[0].type.tensor_type.shape.dim]
    assert labels == ["batch", "length", ""]


def test_inputs_that_are_still_needed_stay(folder):
    needed = ["attention_mask", "position_ids"]
    needed += ["past_key_values.0.key", "past_key_values.0.value"]
    part = check_cut(folder, [EMBEDDED], [ATTENDED], [EMBEDDED, *needed])
    assert len(part.nodes("Attention")) == 1


def test_from_the_inputs(folder):
    check_cut(folder, [], [EMBEDDED], ["input_ids"])


def test_to_an_output(folder):
    last = "layers.1.Add_1:0"
    check_cut(folder, [last], ["logits"], [last])


def test_native_code(folder):
    source = save_model(MODEL, folder)
    part = compile_model(source, folder / "part.so", f"--extract={ATTENDED}:{LAYER_0}")
    whole = tensors_of_whole_model([ATTENDED, LAYER_0])
    actual = run_model(part, {ATTENDED: whole[ATTENDED]}, folder)
    assert_same(actual, {LAYER_0: whole[LAYER_0]}, MODEL_TOLERANCE)


def test_bad_ranges(folder):
    command = ["opt-tool", save_model(MODEL, folder), "-o", folder / "out.onnx"]
    for text, phrase in [
        ("logits", "FROM:TO"),
        ("nowhere:logits", "no tensor 'nowhere'"),
        ("input_ids:logits,nowhere", "no tensor 'nowhere'"),
        (f"{ATTENDED}:nowhere", "no tensor 'nowhere'"),
        (f"nowhere:{ATTENDED}", "no tensor 'nowhere'"),
    ]:
        assert_refused([*command, f"--extract={text}"], folder, phrase)


run_tests(globals())
