# RUN: %python %s %t
"""The kinds of model and of tensor file that weft-run takes, and what it prints."""

import json

import numpy as np
import onnx

from support.check_model import save_model
from support.compare import assert_same
from support.graph import Graph
from support.runner import run_tests
from support.tensors import read_outputs, write_inputs
from support.tools import compile_model, run_command, run_model, run_tool

INPUTS = {
    "x": np.array([[1.5, -2, 3], [0, 4, -0.25]], np.float32),
    "y": np.array([[1, 2, 3], [4, 5, 6]], np.float32),
    "half": np.array([0.5, -3], np.float16),
    "flags": np.array([True, False, True]),
    "scalar": np.array(7, np.int64),
}
EXPECTED = {
    "difference": INPUTS["x"] - INPUTS["y"],
    "half.negated": -INPUTS["half"],
    "inverted": ~INPUTS["flags"],
    "successor": np.array(INPUTS["scalar"] + 1),
}


def write_model(folder):
    g = Graph()
    x, y = (g.input(name, ["rows", 3]) for name in ("x", "y"))
    half = g.input("half", [2], np.float16)
    flags = g.input("flags", ["count"], np.bool_)
    scalar = g.input("scalar", [], np.int64)
    g.output(g.op("Sub", x, y), "difference", ["rows", 3])
    g.output(g.op("Neg", half), "half.negated", [2], np.float16)
    g.output(g.op("Not", flags), "inverted", ["count"], np.bool_)
    g.output(g.op("Add", scalar, 1), "successor", [], np.int64)
    return save_model(g.model(), folder)


def write_library(folder):
    return compile_model(write_model(folder), folder / "model.so")


def test_onnx_and_mlir_models(folder):
    source = write_model(folder)
    for model in (source, compile_model(source, folder / "out.mlir")):
        assert_same(run_model(model, INPUTS, folder), EXPECTED)


def test_npy_in_gives_npy_out(folder):
    outputs = run_model(write_library(folder), INPUTS, folder, layout="npy")
    assert_same(outputs, EXPECTED)


def test_pb_inputs_go_by_name_and_outputs_in_order(folder):
    shuffled = dict(reversed(INPUTS.items()))
    outputs = run_model(write_library(folder), shuffled, folder, layout="pb")
    assert_same(outputs, EXPECTED)
    assert list(outputs) == list(EXPECTED)


def test_pb_inputs_without_names_go_by_position(folder):
    (folder / "inputs").mkdir()
    for index, array in enumerate(INPUTS.values()):
        # Unlike from_array, this fills the typed fields and not raw_data.
        element = onnx.helper.np_dtype_to_tensor_dtype(array.dtype)
        tensor = onnx.helper.make_tensor("", element, array.shape, array.flatten())
        onnx.save_tensor(tensor, folder / "inputs" / f"input_{index}.pb")
    run_tool(*run_command(write_library(folder), folder))
    assert_same(read_outputs(folder / "outputs", "pb"), EXPECTED)


def test_repeat_ends_in_json_and_keeps_the_values(folder):
    write_inputs(folder / "inputs", INPUTS, "npy")
    done = run_tool(*run_command(write_library(folder), folder, "--repeat", "3"))
    report = json.loads(done.stdout.splitlines()[-1])
    assert isinstance(report["median_ms"], int | float), report
    assert_same(read_outputs(folder / "outputs", "npy"), EXPECTED)


run_tests(globals())
