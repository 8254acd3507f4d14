# RUN: %python %s %t
"""Graphs of many forms keep their values in stages, natively and as ONNX files."""

import itertools
import json
import re

import numpy as np
import onnx

from support import layers
from support.blocks_for_ranks import (
    STATES,
    WIDTH,
    attention,
    layer,
    mlp,
    model_of,
    normal,
    project,
)
from support.check_model import MODEL_TOLERANCE, save_model
from support.compare import assert_same
from support.decoder import Decoder, pad_inputs, trim_caches
from support.graph import Graph
from support.ranks import Job, check_placed, read_report
from support.reference import Reference
from support.runner import run_tests
from support.tools import compile_model

DATA_SETS = [{"x": normal(*shape, WIDTH)} for shape in ((3, 4), (1, 1), (5, 7))]


def run_chain(folder, inputs):
    manifest = json.loads((folder / "out.stages.json").read_text())
    values = {name: inputs[name] for name in manifest["inputs"]}
    for stretch in manifest["stretches"]:
        onnx.checker.check_model(folder / stretch["file"], full_check=True)
        given = {name: values[name] for name in stretch["inputs"]}
        outputs = Reference(folder / stretch["file"]).run(given)
        assert list(outputs) == stretch["outputs"]
        values |= outputs
    return {output["name"]: values[output["from"]] for output in manifest["outputs"]}


def check(model, folder, stages, *flags, data_sets=DATA_SETS):
    """Returns the stage of each stretch."""
    check_placed(model, folder, data_sets, *flags, stages=stages)
    flags += (f"--pipeline-stages={stages}",)
    compile_model(folder / "model.onnx", folder / "out.onnx", *flags)
    expected = Reference(model).run(data_sets[0])
    assert_same(run_chain(folder, data_sets[0]), expected, MODEL_TOLERANCE)
    found = re.findall(r"weft\.stage (\d+)", (folder / "out.mlir").read_text())
    return [int(stage) for stage in found]


def layer_counts(folder):
    return [stage["layers"] for stage in read_report(folder)["stages"]]


def test_a_tied_head_returns_to_the_first_stage(folder):
    decoder = Decoder()
    data_sets = [decoder.inputs(4, 3, (0, 2)), decoder.inputs(6)]
    flag = "--layers-per-stage=0,1,0,1"
    assert check(decoder.model(), folder, 4, flag, data_sets=data_sets) == [0, 1, 3, 0]
    assert layer_counts(folder) == [0, 1, 0, 1]


def test_onnx_files_with_a_fixed_cache(folder):
    decoder = Decoder(tied_head=False)
    source = save_model(decoder.model(), folder)
    compile_model(source, folder / "out.onnx", "--pipeline-stages=2", "--kv-cache=9")
    step = decoder.inputs(4, 3, (0, 2))
    actual = trim_caches(run_chain(folder, pad_inputs(step, 9)), 7)
    assert_same(actual, Reference(source).run(step), MODEL_TOLERANCE)


def test_repeated_weights_stay_on_their_stage(folder):
    def body(g, x):
        blocks = [[g.weight("w", [WIDTH, WIDTH], 0.2) for _ in "ab"] for _ in "ab"]
        for up, down in blocks * 3:
            y = g.op("MatMul", g.op("Relu", g.op("MatMul", x, up)), down)
            x = g.op("Add", x, y)
        return x

    assert check(model_of(body), folder, 2) == [0, 1] * 3
    held = [stage["weight_bytes"] for stage in read_report(folder)["stages"]]
    assert held == [2 * WIDTH * WIDTH * 4] * 2


def test_an_encoder_reaches_every_decoder_stage(folder):
    g = Graph()
    states, x = g.input("source", ["batch", "sources", WIDTH]), g.input("x", STATES)
    states = layer(g, layer(g, states))
    g.output(layer(g, layer(g, x, states), states), "y", STATES)
    data_sets = [
        {"source": normal(rows, sources, WIDTH), "x": normal(rows, length, WIDTH)}
        for rows, sources, length in ((2, 5, 3), (3, 2, 6))
    ]
    flag = "--layers-per-stage=2,1,1"
    assert check(g.model(), folder, 3, flag, data_sets=data_sets) == [0, 1, 2]


def test_no_repeated_layers(folder):
    def body(g, x):
        widths = [WIDTH, 31, 40, 17, WIDTH]
        for inputs, outputs in itertools.pairwise(widths):
            x = g.op("Tanh", layers.linear(g, "linear", x, inputs, outputs))
        return x

    assert check(model_of(body), folder, 3) == [0, 1, 2]


def test_a_skip_goes_straight_to_its_user(folder):
    def body(g, x):
        x = skip = mlp(g, x)
        for _ in range(2):
            x = mlp(g, x)
        return g.op("Mul", x, skip)

    check(model_of(body), folder, 3, "--layers-per-stage=1,1,1")
    with Job(folder / "model.so", stages=3) as job:
        job.run({"x": normal(1, 5, WIDTH)})
        assert [rank.sent.count(5 * WIDTH * 4) for rank in job.ranks] == [2, 1, 1]


def test_sizes_that_depend_on_data_cross_a_cut(folder):
    g = Graph()
    x = g.input("x", ["rows", WIDTH])
    keep = g.input("keep", ["rows"], np.bool_)
    kept = g.op("Compress", project(g, "first", x), keep, axis=0)
    for _ in range(2):
        kept = project(g, "next", g.op("Tanh", kept))
    g.output(kept, "y", ["kept", WIDTH])
    g.output(g.op("Shape", kept), "shape", [2], np.int64)
    data_sets = [
        {"x": normal(len(row), WIDTH), "keep": np.array(row, np.bool_)}
        for row in ([1, 0, 1], [0, 0], [1] * 9)
    ]
    assert check(g.model(), folder, 3, data_sets=data_sets) == [0, 1, 2]


def test_outputs_that_need_no_work_or_come_twice(folder):
    g = Graph()
    x = g.input("x", STATES)
    g.input("unused", ["batch"])
    middle = mlp(g, x)
    y = mlp(g, middle)
    for name, value in (("same", x), ("middle", middle), ("y", y), ("again", y)):
        g.output(g.op("Identity", value), name, STATES)
    data_sets = [each | {"unused": normal(len(each["x"]))} for each in DATA_SETS]
    check(g.model(), folder, 2, data_sets=data_sets)


def test_uneven_micro_batches(folder):
    model = model_of(lambda g, x: mlp(g, mlp(g, x)))
    check_placed(model, folder, [], stages=2)
    reference = Reference(model)
    with Job(folder / "model.so", stages=2) as job:
        for rows, wanted in ((7, 3), (2, 5), (7, 1), (300, 300), (0, 2), (9, 0)):
            for rank in job.ranks:
                rank.set_micro_batches(wanted)
            inputs = {"x": normal(rows, 2, WIDTH)}
            assert_same(job.run(inputs), reference.run(inputs), MODEL_TOLERANCE)
            if 0 < rows < 10:
                parts = [size / (2 * WIDTH * 4) for size in job.ranks[0].sent[1::2]]
                assert len(parts) == min(rows, wanted or 8)
                assert sum(parts) == rows and max(parts) - min(parts) <= 1


def test_many_stretches(folder):
    def body(g, x):
        for _ in range(8):
            x = g.op("Tanh", project(g, "linear", x))
        return x

    assert check(model_of(body), folder, 8) == list(range(8))


def test_an_input_that_is_named_like_a_link(folder):
    g = Graph()
    x = g.input("stretch0.0", STATES)
    g.output(g.op("Add", mlp(g, mlp(g, x)), x), "y", STATES)
    check(g.model(), folder, 2, data_sets=[{x: normal(2, 3, WIDTH)}])


def test_layers_of_different_widths(folder):
    def body(g, x):
        for inner in (30, 30, 50, 70):
            x = g.op("Add", x, attention(g, x))
            x = g.op("Add", x, mlp(g, x, inner))
        return x

    assert check(model_of(body), folder, 2, "--layers-per-stage=3,1") == [0, 1]


def row_numbers(g, x):
    numbers = g.op("Range", 0, g.op("Squeeze", g.size(x, 0), [0]), 1)
    return g.op("Unsqueeze", g.cast(numbers, np.float32), [1, 2])


def test_rows_that_depend_on_others_are_not_split(folder):
    for name, mix in {
        "mean": lambda g, x: g.op("ReduceMean", x, [0]),
        "reversed": lambda g, x: g.op("Slice", x, [-1], [-(2**62)], [0], [-1]),
        "size": lambda g, x: g.cast(g.size(x, 0), np.float32),
        "number": row_numbers,
    }.items():

        def body(g, x, mix=mix):
            x = project(g, "first", x)
            return project(g, "second", g.op("Tanh", g.op("Add", x, mix(g, x))))

        check_placed(model_of(body), folder / name, DATA_SETS, stages=2)


run_tests(globals())
