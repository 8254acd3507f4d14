# RUN: %python %s %t
"""The flags that choose passes, and those that show what the passes did."""

import json
import re
from collections import Counter

import onnx

from support.check_model import MODEL_TOLERANCE, save_model
from support.decoder import Decoder
from support.onnx_output import write_onnx
from support.refusals import assert_refused
from support.runner import run_tests
from support.tools import compile_model, count_ops, run_tool

DECODER = Decoder(layer_count=1)
MODEL = DECODER.model()
FUSED = DECODER.fused_op_counts()
STEPS = {"step": DECODER.inputs(length=5, past=2, left_padding=(0, 3))}


def check_fuses(folder, flags, expected):
    source = save_model(MODEL, folder)
    counts = count_ops(compile_model(source, folder / "out.mlir", *flags))
    assert {op for op in FUSED if counts[op]} == expected, counts
    write_onnx(source, *flags).check_values(MODEL, STEPS, MODEL_TOLERANCE)
    return counts


def test_skip(folder):
    flags = ["--skip=fuse-rope,weft-fuse-norm"]
    check_fuses(folder, flags, set(FUSED) - {"rope", "norm"})


def test_decompose(folder):
    flags = ["--decompose=attention,weft.rope"]
    check_fuses(folder, flags, set(FUSED) - {"attention", "rope"})


def test_decompose_what_arrived_fused(folder):
    source = save_model(MODEL, folder)
    for fused in (write_onnx(source).path, compile_model(source, folder / "in.mlir")):
        counts = count_ops(
            compile_model(fused, folder / "out.mlir", "--decompose=norm")
        )
        assert (counts["norm"], counts["attention"]) == (0, 1), counts


def test_stop_after(folder):
    imported = check_fuses(folder, ["-O0"], set())
    assert check_fuses(folder, ["--stop-after=import"], set()) == imported
    assert check_fuses(folder, ["--stop-after=normalize"], set()) != imported
    check_fuses(folder, ["--stop-after=fuse"], set(FUSED))


def test_named_pass_runs_after_the_phases_it_needs(folder):
    check_fuses(folder, ["--weft-fuse-rope"], {"rope"})


def test_pipeline_under_either_anchor(folder):
    mlir = compile_model(save_model(MODEL, folder), folder / "in.mlir", "-O0")
    for anchor in ("builtin.module", "any"):
        flag = f"--pass-pipeline={anchor}(weft-pipeline)"
        counts = count_ops(compile_model(mlir, folder / "out.mlir", flag))
        assert counts["rope"] == FUSED["rope"], anchor


def test_marks_are_no_attributes_of_kept_ops(folder):
    flags = "--emit=linalg", "--autocast=bf16", "--keep-wide=mlp", "--keep=linear"
    text = run_tool("opt-tool", save_model(MODEL, folder), *flags).stdout
    assert "weft.attributes = {}" in text
    assert "weft.wide" not in text


def test_unknown_names_are_refused_with_the_known_ones(folder):
    command = ["opt-tool", save_model(MODEL, folder), "-o", folder / "out.mlir"]
    assert_refused([*command, "--skip=fuse-ropes"], folder, "'fuse-ropes'", "fuse-norm")
    assert_refused([*command, "--stop-after=fusion"], folder, "'fusion'", "normalize")
    assert_refused([*command, "--decompose=ropes"], folder, "'ropes'", "attention")


def test_flags_that_need_an_onnx_input(folder):
    mlir = compile_model(save_model(MODEL, folder), folder / "in.mlir")
    for flag in ("--skip=fuse-rope", "--stop-after=fuse", "--extract=:logits"):
        assert_refused(["opt-tool", mlir, flag], folder, "an ONNX input")


def test_print_ir_after_all(folder):
    done = run_tool("opt-tool", save_model(MODEL, folder), "--mlir-print-ir-after-all")
    _, *parts = re.split(r"// -+// IR Dump After \w+ \((\S+)\).*", done.stderr)
    dumps = dict(zip(parts[::2], parts[1::2], strict=True))
    assert "weft.rope" not in dumps["weft-normalize"]
    assert "weft.rope" in dumps["weft-fuse-rope"]
    assert "IR Dump" not in done.stdout


def report_on(model, folder):
    source, report = save_model(model, folder), folder / "report.json"
    done = run_tool("opt-tool", source, f"--report={report}", "-o", folder / "out.mlir")
    return json.loads(report.read_text()), done.stderr


def test_report_of_rewrites(folder):
    report, _ = report_on(MODEL, folder)
    assert (report["version"], report["input"]) == (1, str(folder / "model.onnx"))
    nodes = {node.name for node in MODEL.graph.node}
    for remark in report["remarks"]:
        kind = "note" if remark["what"] == "head" else "fused"
        assert remark["kind"] == kind, remark
        assert remark["node"] in nodes, remark
    remarks = Counter(remark["what"] for remark in report["remarks"])
    for op in ("rope", "attention", "norm", "lm_head"):
        assert remarks[op] == report["result"]["ops"][f"weft.{op}"] == FUSED[op], op

    passes = {each["name"]: each for each in report["passes"]}
    assert all(each["milliseconds"] >= 0 for each in passes.values())
    rope = passes["weft-fuse-rope"]
    assert "weft.rope" not in rope["before"]["ops"]
    assert rope["after"]["ops"]["weft.rope"] == FUSED["rope"]
    stored = sum(len(weight.raw_data) for weight in MODEL.graph.initializer)
    assert 0.9 * stored < report["result"]["weight_bytes"] <= stored


def test_report_of_a_near_miss(folder):
    model = DECODER.model()
    softmax = next(node for node in model.graph.node if node.op_type == "Softmax")
    shape = ["batch", DECODER.heads, "length", "total"]
    model.graph.output.append(
        onnx.helper.make_tensor_value_info(
            softmax.output[0], onnx.TensorProto.FLOAT, shape
        )
    )
    report, summary = report_on(model, folder)
    (miss,) = (remark for remark in report["remarks"] if remark["kind"] == "missed")
    assert (miss["what"], miss["node"]) == ("attention", softmax.name), miss
    assert "missed: 1 attention" in summary and miss["message"] in summary, summary


def test_report_must_be_json(folder):
    command = ["opt-tool", save_model(MODEL, folder), f"--report={folder / 'r.txt'}"]
    assert_refused(command, folder, ".json")


run_tests(globals())
