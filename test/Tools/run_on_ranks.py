# REQUIRES: mpi
# RUN: %python %s %t
"""Under mpirun, weft-run gives what one process would, or ends the whole job."""

import json

import numpy as np
import onnx

from support.blocks_for_ranks import WIDTH, normal
from support.check_model import MODEL_TOLERANCE, save_model
from support.compare import assert_same
from support.decoder import Decoder, pad_inputs, trim_caches
from support.graph import Graph
from support.ranks import mpirun
from support.reference import Reference
from support.refusals import assert_refused
from support.runner import run_tests
from support.tensors import read_npy, write_inputs
from support.tools import compile_model, count_ops, run_command, run_tool

# With random weights, a tied head mostly repeats the last token.
DECODER = Decoder(heads=9, kv_heads=3, head_size=8, tied_head=False)
REFERENCE = Reference(DECODER.model())


def build(folder, *flags, name="model.so"):
    return compile_model(save_model(DECODER.model(), folder), folder / name, *flags)


def greedy(prompt, count):
    row = list(prompt)
    for _ in range(count):
        inputs = DECODER.inputs(length=len(row)) | {"input_ids": np.array([row])}
        row.append(int(REFERENCE.run(inputs)["logits"][0, -1].argmax()))
    return row[len(prompt) :]


def check_generation(model, ranks):
    command = ["weft-run", model, "--prompt=5,9,33,2,71;4,7;100", "--generate=6"]
    printed = run_tool(*mpirun((ranks, [*command, "--prefill=3"]))).stdout
    rows = (greedy(row, 6) for row in ([5, 9, 33, 2, 71], [4, 7], [100]))
    steps = zip(*rows, strict=True)
    assert printed.split() == [";".join(map(str, step)) for step in steps]


def test_whole_caches_and_generation(folder):
    model = build(folder, "--tensor-parallel=2", "--pipeline-stages=2", "--kv-cache=12")
    step = DECODER.inputs(length=3, past=4, left_padding=(0, 2, 1))
    write_inputs(folder / "inputs", pad_inputs(step, 12, filler=7), "npy")
    command = run_command(model, folder, "--repeat=1", "--micro-batches=2")
    printed = run_tool(*mpirun((4, command))).stdout

    outputs = read_npy(folder / "outputs")
    assert_same(trim_caches(outputs, 7), REFERENCE.run(step), MODEL_TOLERANCE)
    assert (outputs["present.1.value"][:, :, 7:] == 7).all()
    (line,) = printed.splitlines()
    ranks = json.loads(line)["ranks"]
    assert len(ranks) == 4 and all(rank["weight_bytes"] > 0 for rank in ranks)
    check_generation(model, 4)


def test_generation_with_an_argmax_head(folder):
    flags = ("--tensor-parallel=3", "--kv-cache=12", "--head=argmax")
    check_generation(build(folder, *flags), 3)


def test_stages_from_mlir(folder):
    model = build(folder, "--pipeline-stages=2", name="out.mlir")
    step = DECODER.inputs(length=3, past=4, left_padding=(0, 2, 1))
    write_inputs(folder / "inputs", step, "npy")
    run_tool(*mpirun((2, run_command(model, folder))))
    assert_same(read_npy(folder / "outputs"), REFERENCE.run(step), MODEL_TOLERANCE)


def test_the_wrong_number_of_ranks(folder):
    write_inputs(folder / "inputs", DECODER.inputs(length=2), "npy")
    command = run_command(build(folder, "--tensor-parallel=2"), folder)
    assert_refused(command, folder, "needs 2 ranks", "has 1", "mpirun -n 2")
    assert_refused(mpirun((3, command)), folder, "needs 2 ranks", "has 3")
    command = run_command(build(folder, name="one.so"), folder)
    assert_refused(mpirun((2, command)), folder, "is for one process", "2 ranks")


def test_one_failing_rank_ends_the_job(folder):
    model = build(folder, "--pipeline-stages=2")
    inputs = DECODER.inputs(length=2)
    # Only the first stage looks ids up, while the second waits for it.
    inputs["input_ids"][0, 1] = DECODER.vocabulary
    write_inputs(folder / "inputs", inputs, "npy")
    command = run_command(model, folder)
    assert_refused(mpirun((2, command)), folder, "Gather")
    missing = run_command(folder / "missing.so", folder)
    assert_refused(mpirun((1, command), (1, missing)), folder, "missing.so")


def presharded(up, down, bias):
    g = Graph()
    x = g.input("x", ["rows", WIDTH])
    partial = g.op("MatMul", g.op("Relu", g.op("MatMul", x, up)), down)
    y = g.op("Add", g.op("Add", g.op("Identity", partial), bias), x)
    g.output(y, "y", ["rows", WIDTH])
    model = g.model()
    (node,) = (node for node in model.graph.node if node.op_type == "Identity")
    node.op_type, node.domain = "AllReduce", "com.microsoft"
    model.opset_import.append(onnx.helper.make_opsetid("com.microsoft", 1))
    return model


def test_files_that_are_sharded_already(folder):
    up, down, bias = normal(WIDTH, 30) / 5, normal(30, WIDTH) / 5, normal(WIDTH)
    x = normal(200, WIDTH)
    write_inputs(folder / "inputs", {"x": x}, "npy")
    sources = [
        save_model(presharded(up[:, part], down[part], bias), folder / str(rank))
        for rank, part in enumerate((slice(0, 19), slice(19, 30)))
    ]
    run_tool(*mpirun(*((1, run_command(source, folder)) for source in sources)))
    expected = np.maximum(x @ up, 0) @ down + bias + x
    assert_same(read_npy(folder / "outputs"), {"y": expected}, MODEL_TOLERANCE)

    mlir = compile_model(sources[0], folder / "out.mlir")
    assert count_ops(mlir)["all_reduce"] == 1 and "rows = 192" in mlir.read_text()
    written = onnx.load(compile_model(sources[0], folder / "out.onnx"))
    nodes = [(node.domain, node.op_type) for node in written.graph.node]
    assert nodes.count(("com.microsoft", "AllReduce")) == 1
    again = ["opt-tool", sources[0], "--tensor-parallel=2", "-o", folder / "again.mlir"]
    assert_refused(again, folder, "sharded or staged already")


run_tests(globals())
