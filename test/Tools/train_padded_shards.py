# RUN: %python %s %t
# REQUIRES: mpi
"""The zeros that pad a shard of a weight stay zeros while the weight trains."""

from support.compare import assert_same
from support.decoder import Decoder
from support.runner import run_tests
from support.training import compile_step, labelled, train


def test_repeated_heads(folder):
    # The third rank repeats the second's heads, and has zeros for their outputs.
    decoder = Decoder(37, width=16, heads=6, head_size=4, mlp_width=24, layer_count=1)
    batches, runs = [labelled(decoder, length=6, past=1)], []
    for ranks in (1, 3):
        flags = ("--optimizer=sgd", "--learning-rate=0.1", f"--tensor-parallel={ranks}")
        step = compile_step(decoder.model(), folder, *flags)
        runs.append(train(step, batches, folder, "--steps=3", ranks=ranks))
    assert_same(runs[1].state, runs[0].state)


run_tests(globals())
