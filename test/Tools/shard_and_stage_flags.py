# RUN: %python %s %t
"""What opt-tool says and checks of a model of several ranks, without MPI."""

import re

from support.check_model import save_model
from support.decoder import Decoder
from support.refusals import assert_refused
from support.runner import run_tests
from support.tools import count_ops, run_tool


def test_verify_and_the_summary(folder):
    source = save_model(Decoder(heads=6, kv_heads=3).model(), folder)
    flags = ("--tensor-parallel=2", "--pipeline-stages=2", "--kv-cache=256", "--verify")
    summary = run_tool("opt-tool", source, *flags, "-o", folder / "out.mlir").stderr
    assert "logits: error" in summary
    stages = re.findall(r"stage: (\d) has .*, holds .*, sends .* takes (\d+)%", summary)
    assert [stage for stage, _ in stages] == ["0", "1"]
    assert abs(sum(int(share) for _, share in stages) - 100) <= 1
    assert "idle 50% of the time with one micro-batch" in summary


def test_one_shard_is_no_sharding(folder):
    source = save_model(Decoder(layer_count=1).model(), folder)
    run_tool("opt-tool", source, "--tensor-parallel=1", "-o", folder / "out.mlir")
    assert not {"shard", "all_reduce"} & {*count_ops(folder / "out.mlir")}


def test_shards_are_not_written_as_onnx(folder):
    source = save_model(Decoder().model(), folder)
    for flags in ([], ["--pipeline-stages=2"]):
        command = ["opt-tool", source, "--tensor-parallel=2", *flags]
        command += ["-o", folder / "out.onnx"]
        assert_refused(command, folder, "a sharded model cannot be written as ONNX")


run_tests(globals())
