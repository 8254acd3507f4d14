"""Exports one model, checks the export against PyTorch, and writes its folder."""

from __future__ import annotations

import json
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnxruntime
import torch

from .family import Family, Variant
from .inputs import DATA_SETS, EXAMPLE, Input, make_inputs
from .models import Flattened

Arrays = dict[str, np.ndarray[Any, Any]]


def write_folder(family: Family, variant: Variant, folder: Path) -> None:
    torch.manual_seed(1)
    example = make_inputs(family, variant, EXAMPLE)
    model = Flattened(family, variant, list(example))
    path = folder / "model.onnx"
    export(model, variant, example, path)
    graph = strip_and_check(path, variant.opset).graph
    facts = family.facts(variant) | {"nodes": len(graph.node)}

    session = open_session(path)
    for number, sizes in enumerate(DATA_SETS):
        inputs = {
            name: i.value for name, i in make_inputs(family, variant, sizes).items()
        }
        feed = {i.name: inputs[i.name].numpy() for i in session.get_inputs()}
        outputs = dict(zip(model.output_names, session.run(None, feed), strict=True))
        wanted = [tensor.detach().numpy() for tensor in model(*inputs.values())]
        compare(outputs, dict(zip(outputs, wanted, strict=True)), feed, facts)
        save_tensors(folder / f"test_data_set_{number}", "input", feed)
        save_tensors(folder / f"test_data_set_{number}", "output", outputs)
    (folder / "facts.json").write_text(json.dumps(facts, indent=2) + "\n")


def export(
    model: Flattened, variant: Variant, example: dict[str, Input], path: Path
) -> None:
    options: dict[str, Any]
    if variant.exporter == "dynamo":
        shapes = (tuple(i.axes for i in example.values()),)
        options = {"dynamo": True, "dynamic_shapes": shapes, "external_data": False}
    else:
        options = {
            "dynamo": False,
            "dynamic_axes": {name: i.axes for name, i in example.items()},
        }
    torch.onnx.export(
        model,
        tuple(i.value for i in example.values()),
        path,
        input_names=model.input_names,
        output_names=model.output_names,
        opset_version=variant.opset,
        verbose=False,
        **options,
    )


def strip_and_check(path: Path, opset: int) -> onnx.ModelProto:
    """Drops the nodes' stack traces, which are bulky and name local files."""
    model = onnx.load(path)
    for node in model.graph.node:
        node.ClearField("metadata_props")
        node.ClearField("doc_string")
    onnx.checker.check_model(model)
    if not any(i.domain == "" and i.version == opset for i in model.opset_import):
        raise ValueError(f"the exporter did not write opset {opset}")
    onnx.save(model, path)
    return model


def open_session(path: Path) -> Any:
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = (
        onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    )
    options.intra_op_num_threads = 1
    options.log_severity_level = 4
    return onnxruntime.InferenceSession(path, options)


def compare(
    actual: Arrays, wanted: Arrays, feed: Arrays, facts: dict[str, Any]
) -> None:
    """Refuses an export that does not compute what the model does at real tokens."""
    for name, got in actual.items():
        want = wanted[name]
        if got.shape != want.shape:
            raise ValueError(
                f"{name} has shape {got.shape}, and {want.shape} in PyTorch"
            )
        if not np.isfinite(got).all():
            raise ValueError(f"{name} is not finite")
        error = np.abs(got - want)
        if facts["left_padded"]:
            by_position = np.moveaxis(error, -2, 1)
            error = by_position[feed["attention_mask"][:, -by_position.shape[1] :] == 1]
        if not error.max() <= facts["tolerance"] * max(1, np.abs(want).max()):
            raise ValueError(f"{name} differs from PyTorch's by {error.max():.2g}")


def save_tensors(folder: Path, stem: str, arrays: Arrays) -> None:
    folder.mkdir(exist_ok=True)
    for number, (name, array) in enumerate(arrays.items()):
        onnx.save_tensor(
            onnx.numpy_helper.from_array(array, name), folder / f"{stem}_{number}.pb"
        )
