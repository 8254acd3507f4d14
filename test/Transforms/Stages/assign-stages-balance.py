# RUN: %python %s %t
"""The automatic cut is the best of all cuts, and an impossible one is explained."""

import itertools

from support import layers
from support.blocks_for_ranks import WIDTH, layer, model_of
from support.check_model import save_model
from support.decoder import Decoder
from support.ranks import read_report
from support.refusals import assert_refused
from support.runner import run_tests
from support.tools import compile_model

WIDTHS = [WIDTH, 300, 200, 40, 500, 90, WIDTH]
LAYER_BYTES = [4 * a * b for a, b in itertools.pairwise(WIDTHS)]


def chain(g, x):
    for inputs, outputs in itertools.pairwise(WIDTHS):
        x = g.op("Relu", layers.linear(g, "linear", x, inputs, outputs, bias=False))
    return x


def forecast(source, *flags):
    folder = source.parent
    compile_model(source, folder / "out.mlir", f"--report={folder}/report.json", *flags)
    stages = read_report(folder)["stages"]
    return {key: [stage[key] for stage in stages] for key in stages[0]}


def all_cuts(source, count, stages, least):
    cuts = itertools.product(range(least, count + 1), repeat=stages)
    return [
        forecast(source, f"--layers-per-stage={','.join(map(str, cut))}")
        for cut in cuts
        if sum(cut) == count
    ]


def slowest(cut):
    return max(cut["predicted_ms"])


def test_unequal_layers_with_and_without_a_limit(folder):
    source = save_model(model_of(chain), folder)
    cuts = all_cuts(source, len(LAYER_BYTES), 3, least=1)
    for cut in cuts:
        ends = list(itertools.accumulate(cut["layers"]))
        spans = itertools.pairwise([0, *ends])
        assert cut["weight_bytes"] == [sum(LAYER_BYTES[a:b]) for a, b in spans]
        assert cut["sent_bytes"] == [128 * WIDTHS[end] * 4 for end in ends]
        assert abs(sum(cut["predicted_share"]) - 1) < 1e-9

    flag = "--pipeline-stages=3"
    assert slowest(forecast(source, flag)) == min(map(slowest, cuts))
    limits = sorted({max(cut["weight_bytes"]) for cut in cuts})
    for limit in limits[:3]:
        found = forecast(source, flag, f"--stage-memory={limit}")
        fitting = [cut for cut in cuts if max(cut["weight_bytes"]) <= limit]
        assert max(found["weight_bytes"]) <= limit
        assert slowest(found) == min(map(slowest, fitting))

    too_little = f"--stage-memory={limits[0] - 1}"
    command = ["opt-tool", source, flag, too_little, "-o", folder / "refused.mlir"]
    assert_refused(
        command, folder, f"within {limits[0] - 1} bytes", f"needs {limits[0]}"
    )


def test_rates_move_the_cut(folder):
    source = save_model(model_of(chain), folder)

    def cut(*flags):
        return forecast(source, "--pipeline-stages=3", *flags)

    # With a slow link the narrowest tensors are sent, and else the work counts.
    assert cut("--send-rate=1e6")["layers"] == [3, 2, 1]
    assert cut("--send-rate=1e15")["layers"][0] == 2
    for flag, work in (("--operation-rate", 2 * 128 / 4), ("--read-rate", 1)):
        found = cut("--send-rate=1e6", f"{flag}=1")
        assert found["layers"][0] == 2
        for time, size in zip(
            found["predicted_ms"], found["weight_bytes"], strict=True
        ):
            assert time >= 1000 * work * size


def test_a_large_head_counts(folder):
    for tied, expected in ((True, [0, 3]), (False, [3, 0])):
        decoder = Decoder(vocabulary=4000, layer_count=3, tied_head=tied)
        source = save_model(decoder.model(), folder / str(tied))
        found = forecast(source, "--pipeline-stages=2", "--head=argmax")
        assert found["layers"] == expected


def test_a_decoder_against_all_cuts(folder):
    source = save_model(Decoder(vocabulary=800, layer_count=4).model(), folder)
    best = min(map(slowest, all_cuts(source, 4, 2, least=0)))
    assert slowest(forecast(source, "--pipeline-stages=2")) == best


def test_refusals(folder):
    source = save_model(model_of(lambda g, x: layer(g, layer(g, x))), folder)
    for flags, *phrases in (
        (["--layers-per-stage=1,2"], "add up to 3", "has 2 layers"),
        (["--layers-per-stage=3,-1"], "from 0 to 2"),
        (["--layers-per-stage=1,1", "--pipeline-stages=3"], "3 stages", "not 2"),
        (["--pipeline-stages=3"], "cannot fill 3 stages", "at most 2"),
        (["--pipeline-stages=0"], "above 0"),
        (["--pipeline-stages=-2"], "above 0"),
        (["--layers-per-stage=2,0", "--stage-memory=1000"], "stage 0 needs", "1000"),
        (["--pipeline-stages=2", "--stage-memory=lots"], "number of bytes"),
        (["--pipeline-stages=2", "--operation-rate=0"], "above 0"),
        (["--pipeline-stages=2", "--read-rate=nan"], "above 0"),
        (["--pipeline-stages=2", "--send-rate=fast"], "needs a number"),
        (["--tensor-parallel=0"], "above 0"),
        (["--tensor-parallel=-1"], "above 0"),
    ):
        command = ["opt-tool", source, *flags, "-o", folder / "out.mlir"]
        assert_refused(command, folder, *phrases)


run_tests(globals())
