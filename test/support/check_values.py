"""Compile an ONNX model, run it on seeded inputs and compare with ONNX Runtime.

This is lit's %check-values. Giving --dim several sizes, or repeating --input or
--shape for one name, makes several data sets: the k-th takes the k-th choice, or
the last where there are fewer. All of them run on one compiled model. ONNX output
runs twice: with ONNX Runtime's optimisations off, and with its default options.
"""

import argparse
import json
import shlex
import shutil
import sys
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import onnx

from support.compare import differences
from support.reference import Reference, both_ways
from support.tensors import Array, Tensors
from support.tools import TARGET, ToolError, compile_model, run_model, run_tool

Choices = dict[str, list[str]]


def parse_choices(options: list[str], separator: str | None = None) -> Choices:
    choices: Choices = defaultdict(list)
    for option in options:
        name, _, value = option.rpartition("=")
        choices[name] += value.split(separator) if separator else [value]
    return dict(choices)


def pick(choices: list[str], data_set: int) -> str:
    return choices[min(data_set, len(choices) - 1)]


@dataclass
class InputPlan:
    """What the command line says about the inputs of a graph."""

    graph: onnx.GraphProto
    dims: Choices
    shapes: Choices
    ranges: Choices
    values: Choices

    def inputs(self) -> list[onnx.ValueInfoProto]:
        weights = {weight.name for weight in self.graph.initializer}
        return [value for value in self.graph.input if value.name not in weights]

    def labels(self) -> list[str]:
        shapes = (value.type.tensor_type.shape for value in self.inputs())
        return list(dict.fromkeys(d.dim_param for s in shapes for d in s.dim))

    def unknown_names(self) -> set[str]:
        named = {*self.shapes, *self.ranges, *self.values}
        inputs = {value.name for value in self.inputs()}
        return (named - inputs) | (set(self.dims) - set(self.labels()))

    def data_set_count(self) -> int:
        groups = (self.dims, self.shapes, self.ranges, self.values)
        return max(
            (len(each) for group in groups for each in group.values()), default=1
        )

    def make(self, data_set: int) -> Tensors:
        random = np.random.default_rng(data_set)
        return {v.name: self._tensor(v, data_set, random) for v in self.inputs()}

    def _size(self, dim: onnx.TensorShapeProto.Dimension, data_set: int) -> int:
        if dim.HasField("dim_value"):
            return dim.dim_value
        if dim.dim_param in self.dims:
            return int(pick(self.dims[dim.dim_param], data_set))
        # Each label gets a size of its own, so that swapped axes show.
        return 3 + 2 * self.labels().index(dim.dim_param)

    def _tensor(
        self, value: onnx.ValueInfoProto, data_set: int, random: np.random.Generator
    ) -> Array:
        name, tensor_type = value.name, value.type.tensor_type
        dtype = onnx.helper.tensor_dtype_to_np_dtype(tensor_type.elem_type)
        if name in self.values:
            return np.array(json.loads(pick(self.values[name], data_set)), dtype)
        if name in self.shapes:
            shape = [int(n) for n in pick(self.shapes[name], data_set).split("x")]
        else:
            shape = [self._size(dim, data_set) for dim in tensor_type.shape.dim]

        limits = {"b": "0:2", "u": "0:17", "i": "-8:9"}.get(dtype.kind)
        if name in self.ranges:
            limits = pick(self.ranges[name], data_set)
        if limits is None:
            return np.array(random.standard_normal(shape), dtype)
        low, high = limits.split(":")
        if dtype.kind in "bui":
            return np.array(random.integers(int(low), int(high), shape), dtype)
        return np.array(random.uniform(float(low), float(high), shape), dtype)


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path)
    for option, form, meaning in (
        ("--dim", "LABEL=N[,N...]", "the size of each input axis with this label"),
        ("--shape", "NAME=AxB", "an input's shape, whatever its labels are"),
        ("--range", "NAME=LOW:HIGH", "draw an input from [LOW, HIGH)"),
        ("--input", "NAME=JSON", "an input's values; NaN and Infinity are allowed"),
    ):
        parser.add_argument(
            option, action="extend", nargs="+", default=[], metavar=form, help=meaning
        )
    parser.add_argument(
        "--via",
        choices=("mlir", "so", "onnx"),
        help="what opt-tool writes (default: mlir for one data set, so for more)",
    )
    parser.add_argument("--flags", default="", help="passed on to opt-tool")
    parser.add_argument("--tolerance", type=float, help="default: by element type")
    parser.add_argument("--scratch", type=Path, required=True, help="is emptied first")
    return parser.parse_args()


def open_onnx_outputs(
    source: Path, output: Path, flags: list[str]
) -> dict[str, Reference]:
    """A source that comes out whole is also written with Weft's own nodes."""
    summary = run_tool("opt-tool", source, *flags, "-o", output).stderr
    onnx.checker.check_model(output, full_check=True)
    sessions = dict(both_ways(output))
    if "kept: all" in summary:
        opset = next(x.version for x in onnx.load(output).opset_import if not x.domain)
        flags = [*flags, f"--opset={max(opset, 18)}"]
        own = open_onnx_outputs(source, output.with_stem("expanded"), flags)
        sessions |= {f"expanded, {way}": session for way, session in own.items()}
    return sessions


def check(args: argparse.Namespace) -> list[str]:
    model = onnx.load(args.model)
    plan = InputPlan(
        model.graph,
        dims=parse_choices(args.dim, ","),
        shapes=parse_choices(args.shape),
        ranges=parse_choices(args.range),
        values=parse_choices(args.input),
    )
    if unknown := plan.unknown_names():
        return [f"the model has no input or label named {name}" for name in unknown]

    shutil.rmtree(args.scratch, ignore_errors=True)
    args.scratch.mkdir(parents=True)
    via = args.via or ("mlir" if plan.data_set_count() == 1 and not TARGET else "so")
    flags = shlex.split(args.flags)
    compiled = args.scratch / f"out.{via}"
    sessions = {}
    if via == "onnx":
        sessions = open_onnx_outputs(args.model, compiled, flags)
    else:
        compile_model(args.model, compiled, *flags)

    reference = Reference(model)
    problems = []
    for data_set in range(plan.data_set_count()):
        inputs = plan.make(data_set)
        if via == "onnx":
            results = {way: session.run(inputs) for way, session in sessions.items()}
        else:
            folder = args.scratch / f"data{data_set}"
            results = {"native": run_model(compiled, inputs, folder)}
        expected = reference.run(inputs)
        for way, actual in results.items():
            found = differences(actual, expected, args.tolerance)
            problems += [f"data set {data_set}, {way}, {line}" for line in found]
    return problems


def main() -> None:
    try:
        problems = check(parse_arguments())
    except ToolError as error:
        problems = [str(error)]
    if problems:
        sys.exit("\n".join(problems))


if __name__ == "__main__":
    main()
