# RUN: %python %s %t
"""A file that is no model is refused with its name and the likely cause."""

from support.decoder import Decoder
from support.refusals import LFS_POINTER, assert_model_refused, assert_refused
from support.runner import run_tests
from support.tools import run_command

MODEL_BYTES = Decoder(layer_count=1).model().SerializeToString()


def check_refused(content, folder, *phrases):
    model = folder / "download.onnx"
    model.write_bytes(content)
    assert_model_refused(model, folder, model.name, *phrases)


def test_missing_file(folder):
    assert_model_refused(folder / "absent.onnx", folder, "absent.onnx")


def test_empty_file(folder):
    check_refused(b"", folder, "is empty")


def test_interrupted_download(folder):
    among_nodes, among_weights, at_the_end = 100, len(MODEL_BYTES) // 2, -1
    for end in (among_nodes, among_weights, at_the_end):
        check_refused(MODEL_BYTES[:end], folder, "cut short")


def test_endless_number(folder):
    check_refused(MODEL_BYTES + b"\x08" + b"\x80" * 20 + b"\x00", folder)


def test_git_lfs_pointer(folder):
    check_refused(LFS_POINTER.encode(), folder, "Git LFS pointer")


def test_saved_web_page(folder):
    for start in (b"<!DOCTYPE html>\n<html>", b"\n<!doctype html><html>", b"<html>"):
        check_refused(start + b"<body>model.onnx</body></html>\n", folder, "web page")


def test_earlier_output_survives(folder):
    (folder / "out.mlir").write_text("// from an earlier run\n")
    (folder / "out.weights.safetensors").write_text("its weights")
    check_refused(MODEL_BYTES[:-1], folder, "cut short")


def test_weft_run_names_the_cause_too(folder):
    model = folder / "download.onnx"
    model.write_text(LFS_POINTER)
    (folder / "inputs").mkdir()
    assert_refused(run_command(model, folder), folder, model.name, "Git LFS pointer")


run_tests(globals())
