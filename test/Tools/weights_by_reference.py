# RUN: %python %s %t
"""--weights=reference leaves the weights in the input's files."""

import json

import onnx

from support.compare import assert_same
from support.decoder import Decoder
from support.external_data import (
    EXPECTED,
    WEIGHT,
    X,
    affine_model,
    check_values,
    point_at,
    write,
    write_with_data,
)
from support.reference import Reference
from support.refusals import assert_inputs_refused, assert_refused
from support.runner import run_tests
from support.tools import compile_model, run_model

FLAG = "--weights=reference"
DATA = "tensors.bin"


def refer(source, output):
    output.parent.mkdir(exist_ok=True)
    before = set(output.parent.iterdir())
    compile_model(source, output, FLAG)
    assert set(output.parent.iterdir()) - before == {output}
    return output


def referring_mlir(folder):
    return refer(write_with_data(folder / "model.onnx", gap=3), folder / "out.mlir")


def test_data_at_unaligned_offsets(folder):
    mlir = referring_mlir(folder)
    assert DATA in mlir.read_text()
    (folder / "model.onnx").unlink()
    check_values(mlir, folder)


def check_side_file(model, folder, names):
    source = write(folder / "model.onnx", model)
    mlir = compile_model(source, folder / "out.mlir", FLAG)
    content = (folder / "out.weights.safetensors").read_bytes()
    header = json.loads(content[8 : 8 + int.from_bytes(content[:8], "little")])
    assert header.keys() - {"__metadata__"} == names
    check_values(mlir, folder)
    return mlir


def test_weights_inside_the_model(folder):
    """The bias has under 256 bytes, so it was read with the graph."""
    assert "model.onnx" in check_side_file(affine_model(), folder, {"bias"}).read_text()


def test_weight_in_a_typed_field(folder):
    model = affine_model()
    model.graph.initializer[0].ClearField("raw_data")
    model.graph.initializer[0].float_data[:] = WEIGHT.ravel()
    check_side_file(model, folder, {"weight", "bias"})


def test_a_file_for_each_weight(folder):
    model = affine_model()
    for weight in model.graph.initializer:
        location = f"poids à part/{weight.name}"
        write(folder / location, point_at(weight, location=location))
    source = write(folder / "model.onnx", model)
    check_values(refer(source, folder / "out.mlir"), folder)


def test_decoder_with_a_tied_head(folder):
    decoder, source = Decoder(layer_count=1), folder / "model.onnx"
    onnx.save(decoder.model(), source, save_as_external_data=True, location=DATA)
    inputs = decoder.inputs(5, past=2)
    expected = Reference(source).run(inputs)
    mlir, exported = (refer(source, folder / name) for name in ("out.mlir", "out.onnx"))
    assert_same(run_model(mlir, inputs, folder), expected)
    assert_same(Reference(exported).run(inputs), expected)


def test_folder_moves_as_a_whole(folder):
    source = write_with_data(folder / "before" / "source" / "model.onnx")
    refer(source, folder / "before" / "optimised" / "out.mlir")
    (folder / "before").rename(folder / "after")
    check_values(folder / "after" / "optimised" / "out.mlir", folder)


def test_hugging_face_cache(folder):
    source = write_with_data(folder / "snapshots" / "5d41402a" / "model.onnx")
    (folder / "blobs").mkdir()
    for file, blob in [(source, "a1"), (source.with_name(DATA), "b2")]:
        file.rename(folder / "blobs" / blob)
        file.symlink_to(f"../../blobs/{blob}")
    check_values(refer(source, folder / "out.mlir"), folder)


def test_reference_to_a_side_file_and_again_from_another_folder(folder):
    first = compile_model(write(folder / "m.onnx", affine_model()), folder / "a.mlir")
    second = refer(first, folder / "b.mlir")
    check_values(refer(second, folder / "sub" / "c.mlir"), folder)


def test_default_output_owns_its_weights_again(folder):
    copy = compile_model(referring_mlir(folder), folder / "copy.mlir")
    (folder / DATA).unlink()
    check_values(copy, folder)


def test_onnx_output_points_at_the_data(folder):
    source = write_with_data(folder / "before" / "model.onnx", gap=4)
    output = refer(source, folder / "before" / "out.onnx")
    weights = onnx.load(output, load_external_data=False).graph.initializer
    entries = [entry for weight in weights for entry in weight.external_data]
    assert {entry.value for entry in entries if entry.key == "location"} == {DATA}
    moved = output.parent.rename(folder / "after") / output.name
    assert_same(Reference(moved).run({"x": X}), EXPECTED)
    check_values(moved, folder)


def test_onnx_output_cannot_point_out_of_its_folder(folder):
    """No reader of ONNX would follow such a location."""
    source = write_with_data(folder / "source" / "model.onnx")
    (folder / "optimised").mkdir()
    command = ["opt-tool", source, FLAG, "-o", folder / "optimised" / "out.onnx"]
    assert_refused(command, folder, DATA, "folder")


def check_unusable(mlir, folder, *phrases):
    assert_inputs_refused(mlir, {"x": X}, folder, DATA, *phrases)
    assert_refused(["opt-tool", mlir, "-o", folder / "out.so"], folder, DATA, *phrases)


def test_missing_data(folder):
    mlir = referring_mlir(folder)
    (folder / DATA).unlink()
    check_unusable(mlir, folder, "does not exist")


def test_short_data(folder):
    mlir = referring_mlir(folder)
    write(folder / DATA, (folder / DATA).read_bytes()[:-1])
    check_unusable(mlir, folder, "short")


def test_other_data_of_the_same_size(folder):
    mlir = referring_mlir(folder)
    write(folder / DATA, (folder / DATA).read_bytes()[::-1])
    check_unusable(mlir, folder, "changed")


def test_the_same_data_written_again(folder):
    mlir = referring_mlir(folder)
    write(folder / "copy", (folder / DATA).read_bytes()).replace(folder / DATA)
    check_values(mlir, folder)


def test_output_over_the_data(folder):
    for name in ("out.mlir", "out.onnx"):
        source = write_with_data(folder / "model.onnx", name)
        command = ["opt-tool", source, FLAG, "-o", folder / name]
        assert_refused(command, folder, name, "is an input")


def test_output_over_a_file_that_the_mlir_refers_to(folder):
    source = write(folder / "model.onnx", affine_model())
    mlir = compile_model(source, folder / "out.mlir", FLAG)
    assert_refused(["opt-tool", mlir, "-o", source], folder, source.name, "is an input")


run_tests(globals())
