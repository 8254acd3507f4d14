# REQUIRES: mpi
# RUN: %python %s %t
"""Ranks that cannot reach each other, or hold different models, say so."""

import numpy as np

from support.check_model import save_model
from support.decoder import Decoder
from support.graph import Graph
from support.ranks import mpirun
from support.refusals import assert_refused
from support.runner import run_tests
from support.tensors import write_inputs
from support.tools import compile_model, run_command, run_model
from support.training import compile_step, dropping_model

X = {"x": np.arange(4, dtype=np.float32)}


def test_ranks_with_other_weights(folder):
    decoder, commands = Decoder(layer_count=1), []
    source = save_model(decoder.model(), folder)
    write_inputs(folder / "inputs", decoder.inputs(4), "npy")
    for name, *flags in ["a.so"], ["b.so", "--quantize=int8"]:
        library = compile_model(source, folder / name, "--tensor-parallel=2", *flags)
        commands.append((1, run_command(library, folder)))
    assert_refused(mpirun(*commands), folder, "different models")


def test_training_under_a_foreign_launcher(folder):
    step = compile_step(dropping_model(4, 0.0), folder)
    write_inputs(folder / "inputs", X, "npy")
    for settings in ["SLURM_PROCID=1", "SLURM_NTASKS=2"], ["PMI_RANK=1", "PMI_SIZE=2"]:
        command = ["env", *settings, *run_command(step, folder, "--steps=1")]
        assert_refused(command, folder, settings[1], "cannot reach")


def test_partial_sum_must_be_asked_for(folder):
    g = Graph()
    g.output(g.op("AllReduce", g.input("x", [4]), domain="com.microsoft"), "y", [4])
    library = compile_model(save_model(g.model(), folder), folder / "m.so")
    write_inputs(folder / "inputs", X, "npy")
    assert_refused(run_command(library, folder), folder, "--partial-sum")
    assert (run_model(library, X, folder, "--partial-sum")["y"] == X["x"]).all()


run_tests(globals())
