"""What opt-tool makes of the pass and the op of examples/fusion_plugin."""

import os
import re
from contextlib import chdir
from pathlib import Path

from support.check_model import MODEL_TOLERANCE, save_model
from support.compare import assert_same
from support.decoder import Decoder
from support.library import Library
from support.reference import Reference
from support.refusals import assert_model_refused
from support.runner import run_tests
from support.tools import compile_model, run_tool

PLUGIN = os.environ["FUSION_PLUGIN"]
FUSE = (f"--load-pass-plugin={PLUGIN}", "--after=fuse:my-fuse-swiglu")
DECODER = Decoder(layer_count=1)
INPUTS = DECODER.inputs(length=5, past=3, left_padding=(2, 0))


def test_the_dialect_plugin_reads_the_output(folder):
    source, fused = save_model(DECODER.model(), folder), folder / "fused.mlir"
    assert "1 swiglu" in run_tool("opt-tool", source, *FUSE, "-o", fused).stderr
    assert_model_refused(fused, folder, "my.swiglu")
    code = compile_model(fused, folder / "model.so", f"--load-dialect-plugin={PLUGIN}")
    with Library(code) as library:
        assert_same(library.run(INPUTS), Reference(source).run(INPUTS), MODEL_TOLERANCE)


def test_later_phases_see_the_op(folder):
    source = save_model(DECODER.model(), folder)
    flags = ("--tensor-parallel=2", "--autocast=bf16")
    text = compile_model(source, folder / "out.mlir", *FUSE, *flags).read_text()
    assert re.search(rf"my\.swiglu .*x{DECODER.mlp_width // 2}xbf16>", text)


def test_stablehlo_has_a_composite(folder):
    source = save_model(DECODER.model(), folder)
    output = compile_model(source, folder / "out.mlir", *FUSE, "--emit=stablehlo")
    assert re.search(r'stablehlo\.composite.* name = "my\.swiglu"', output.read_text())


def test_linalg_keeps_a_call(folder):
    source = save_model(DECODER.model(), folder)
    flags = ("--emit=linalg", "--keep=my.swiglu")
    text = compile_model(source, folder / "out.mlir", *FUSE, *flags).read_text()
    assert re.search(r"call @\w*swiglu", text)


def test_a_second_name_in_the_working_folder(folder):
    source = save_model(DECODER.model(), folder)
    with chdir(Path(PLUGIN).parent):
        flag = f"--load-pass-plugin={Path(PLUGIN).name}"
        assert "my.swiglu" in run_tool("opt-tool", source, flag, *FUSE).stdout


def test_onnx_has_the_decomposition(folder):
    source = save_model(DECODER.model(), folder)
    actual = Reference(compile_model(source, folder / "out.onnx", *FUSE)).run(INPUTS)
    assert_same(actual, Reference(source).run(INPUTS), MODEL_TOLERANCE)


run_tests(globals())
