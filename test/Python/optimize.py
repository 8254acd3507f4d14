# RUN: %python %s %t
"""weft.optimize gives opt-tool its flags, and raises its messages."""

import contextlib
import io
import json
import re
import subprocess
import sys
import unittest

import onnx

import weft
from support.check_model import save_model
from support.compare import assert_same
from support.decoder import Decoder
from support.onnx_output import all_nodes
from support.reference import Reference, run_session
from support.runner import run_tests
from support.tools import count_ops, run_tool

DECODER = Decoder(layer_count=1)
MODEL = DECODER.model()


def assert_raises(kind, phrase, *arguments, **flags):
    try:
        weft.optimize(*arguments, **flags)
    except kind as error:
        assert phrase in str(error), error
    else:
        raise AssertionError(f"no error said {phrase!r}")


def test_returns_a_model(folder):
    inputs, before = DECODER.inputs(length=3, past=2), MODEL.SerializeToString()
    expected = Reference(MODEL).run(inputs)
    for source, weights in [(MODEL, None), (save_model(MODEL, folder), "file")]:
        fused = weft.optimize(source, weights=weights)
        assert "Attention" in {node.op_type for node in all_nodes(fused.graph)}
        assert_same(Reference(fused).run(inputs), expected, 1e-4)
    assert MODEL.SerializeToString() == before


def test_each_kind_of_flag(folder):
    output, report = folder / "out.mlir", folder / "a report.json"
    with contextlib.redirect_stderr(io.StringIO()) as stderr:
        result = weft.optimize(
            MODEL,
            output,
            dim={"batch": 3, "length": 7},
            decompose=["rope", "norm"],
            report=report,
            remarks=True,
            verify=False,
            autocast=None,
        )
    assert result is None
    assert "remark" in stderr.getvalue()
    assert "tensor<3x7xi64>" in output.read_text()
    ops = count_ops(output)
    assert (ops["attention"], ops["rope"], ops["norm"]) == (1, 0, 0)
    assert json.loads(report.read_text())


def test_flags_mirror_the_tool(folder):
    listed = set(
        re.findall(r"^  --([\w-]+)", run_tool("opt-tool", "--help").stdout, re.M)
    )
    for_shells = {"help", "help-list", "version"}
    for_lit = {"split-input-file", "verify-diagnostics"}
    keywords = {name.replace("_", "-") for name in weft.Flags.__annotations__}
    assert not keywords ^ (listed - for_shells - for_lit), keywords ^ listed


def test_names_are_only_names(folder):
    with contextlib.chdir(folder):
        onnx.save(MODEL, "-a $b.onnx")
        weft.optimize("-a $b.onnx", "@c; d.mlir")
    assert count_ops(folder / "@c; d.mlir")["attention"] == 1


def test_cached(folder):
    source, inputs = save_model(MODEL, folder), DECODER.inputs(length=3)
    weft.optimize(source, folder / "first.so", cached=True)
    with unittest.TestCase().assertLogs("weft", "INFO") as logs:
        weft.optimize(source, folder / "second.so", cached=True)
    assert "compiled before" in " ".join(logs.output), logs.output
    expected = Reference(MODEL).run(inputs)
    for model, cached in (folder / "second.so", None), (source, True):
        session = weft.Session(model, threads=1, cached=cached)
        assert_same(run_session(session, inputs), expected, 1e-4)


def test_errors(folder):
    assert_raises(weft.Error, "does not exist", folder / "absent.onnx")
    assert_raises(weft.Error, "<ModelProto>", onnx.ModelProto())
    assert_raises(weft.Error, "f8", MODEL, autocast="f8")
    assert_raises(weft.Error, "give an output", Decoder().model(), pipeline_stages=2)
    assert_raises(TypeError, "did you mean 'kv_cache'", MODEL, kvcache=8)
    assert_raises(TypeError, "not GraphProto", MODEL.graph)


def test_paths_need_neither_onnx_nor_numpy(folder):
    script = (
        "import sys, weft; weft.optimize(*sys.argv[1:]);"
        "assert not {'onnx', 'numpy'} & set(sys.modules)"
    )
    paths = [save_model(MODEL, folder), folder / "out.onnx"]
    subprocess.run([sys.executable, "-c", script, *paths], check=True)


run_tests(globals())
