# RUN: %python %s %t
"""What --emit=exec and --mlir-print-ir-* show of a whole decoder."""

import re

from support.check_model import save_model
from support.decoder import Decoder
from support.refusals import assert_refused
from support.runner import run_tests
from support.tools import compile_model, run_tool

DECODER = Decoder(layer_count=2)


def emit(folder, *flags):
    source = save_model(DECODER.model(), folder)
    return compile_model(source, folder / "exec.mlir", "--emit=exec", *flags)


def test_parses_and_prints_the_same(folder):
    for flags in (
        [],
        ["--kv-cache=16", "--head=argmax", "--lm-head-chunk=32", "--autocast=bf16"],
        ["--quantize=int4", "--tensor-parallel=2", "--pipeline-stages=2"],
    ):
        first = emit(folder, *flags)
        (folder / "again").mkdir(exist_ok=True)
        second = compile_model(first, folder / "again" / first.name)
        assert second.read_text() == first.read_text(), flags


def test_is_no_input_of_a_target(folder):
    for name in ("model.so", "out.onnx"):
        command = ["opt-tool", emit(folder), "-o", folder / name]
        assert_refused(command, folder, "can only be printed again")


def test_each_pass_prints(folder):
    source = save_model(DECODER.model(), folder)
    flags = ["--mlir-print-ir-after-all", "-o", folder / "model.so"]
    printed = run_tool("opt-tool", source, *flags).stderr
    _, *parts = re.split(r"// -+// IR Dump After \S+ \((\S+)\).*", printed)
    dumps = dict(zip(parts[::2], parts[1::2], strict=True))
    assert "exec." not in dumps["weft-prepare-for-target"].replace("exec.stage", "")
    assert 'exec.dispatch "attention"' in dumps["weft-form-dispatches"]
    assert "exec.launch @weftAttention" in dumps["weft-lower-dispatches"]
    assert "exec.arena" not in dumps["weft-lower-dispatches"]
    assert "exec.arena" in dumps["weft-plan-memory"]


def test_fixed_caches_are_not_copied(folder):
    text = emit(folder, "--kv-cache=16").read_text()
    caches = re.findall(r"(%\w+) = exec.input .*x16x\d+xf32>", text)
    assert len(caches) == 2 * DECODER.layer_count
    written = re.findall(r"exec.launch .* writes (%\w+)", text)
    assert [written.count(cache) for cache in caches] == [1] * len(caches)
    assert len(re.findall(r"exec.alloc .* output", text)) == 1


def test_more_layers_need_no_more_slots(folder):
    def count_slots(layer_count):
        source = save_model(Decoder(layer_count=layer_count).model(), folder)
        text = run_tool("opt-tool", source, "--emit=exec").stdout
        return len(set(re.findall(r"exec.alloc .* slot (\d+)", text)))

    assert count_slots(6) == count_slots(3) > 0


run_tests(globals())
