# RUN: %python %s %t
"""Valid models, named, stored and annotated in the ways that users' are."""

import os

import onnx

from support.external_data import (
    affine_model,
    check_values,
    point_at,
    write,
    write_with_data,
)
from support.runner import run_tests
from support.tools import compile_model, run_tool


def check_loads(model, folder):
    check_values(compile_model(model, folder / "out.mlir"), folder)


def test_a_file_for_each_weight_with_no_offset_or_length(folder):
    model = affine_model()
    for weight in model.graph.initializer:
        write(folder / weight.name, point_at(weight, location=weight.name))
    check_loads(write(folder / "model.onnx", model), folder)


def test_one_file_with_offsets_but_no_lengths(folder):
    model, data = affine_model(), b"\xff"
    for weight in model.graph.initializer:
        data += point_at(weight, location="data", offset=len(data))
    write(folder / "data", data)
    check_loads(write(folder / "model.onnx", model), folder)


def test_locations_from_windows(folder):
    model = affine_model()
    for weight, start in zip(model.graph.initializer, ["", ".\\"], strict=True):
        data = point_at(weight, location=f"{start}weights\\{weight.name}")
        write(folder / "weights" / weight.name, data)
    check_loads(write(folder / "model.onnx", model), folder)


def test_suffixes_in_capitals(folder):
    model = write_with_data(folder / "MODEL.ONNX")
    check_values(model, folder)
    output = compile_model(model, folder / "OUT.ONNX")
    onnx.checker.check_model(onnx.load(output, format="protobuf"))


def test_spaces_and_accents(folder):
    folder = folder / "mes modèles (été) 模型"
    model = write_with_data(folder / "mon modèle.onnx", "poids à part.bin")
    for suffix in (".mlir", ".onnx", ".so"):
        output = folder / f"déjà optimisé{suffix}"
        check_values(compile_model(model, output), folder)


def test_linked_folder(folder):
    write_with_data(folder / "other disk" / "model.onnx")
    (folder / "models").symlink_to("other disk")
    check_loads(folder / "models" / "model.onnx", folder)


def test_bare_name_in_the_working_folder(folder):
    write_with_data(folder / "model.onnx")
    run_tool("env", "-C", folder, "opt-tool", "model.onnx", "-o", "out.mlir")
    check_values(folder / "out.mlir", folder)


def check_piped(script, folder):
    source, output = write(folder / "model.onnx", affine_model()), folder / "out.mlir"
    run_tool("timeout", "60", "bash", "-c", script, "bash", source, output)
    check_values(output, folder)


def test_pipe_to_stdin(folder):
    check_piped('cat "$1" | opt-tool /dev/stdin -o "$2"', folder)


def test_process_substitution(folder):
    check_piped('opt-tool <(cat "$1") -o "$2"', folder)


def test_named_pipe(folder):
    os.mkfifo(folder / "model.onnx.pipe.onnx")
    check_piped('cat "$1" > "$1.pipe.onnx" & opt-tool "$1.pipe.onnx" -o "$2"', folder)


def test_stale_annotation_between_nodes(folder):
    model = affine_model()
    product = model.graph.node[0].output[0]
    for name, element, shape in [
        (product, onnx.TensorProto.FLOAT, [1, 40]),
        (product, onnx.TensorProto.FLOAT16, [7, 7, 7]),
        ("removed", onnx.TensorProto.FLOAT, [2]),
    ]:
        del model.graph.value_info[:]
        stale = onnx.helper.make_tensor_value_info(name, element, shape)
        model.graph.value_info.append(stale)
        check_loads(write(folder / "model.onnx", model), folder)


def test_stale_annotation_of_an_output(folder):
    model = affine_model()
    for shape in ([1, 40], ["rows", 64], [40], None):
        stale = onnx.helper.make_tensor_value_info("y", onnx.TensorProto.FLOAT, shape)
        model.graph.output[0].CopyFrom(stale)
        check_loads(write(folder / "model.onnx", model), folder)


def test_nodes_without_names_or_with_the_same(folder):
    model = affine_model()
    for name in ("", "node"):
        for node in model.graph.node:
            node.name = name
        source = write(folder / "model.onnx", model)
        check_loads(source, folder)
        check_values(compile_model(source, folder / "out.onnx"), folder)


run_tests(globals())
