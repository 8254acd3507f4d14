# RUN: %python %s %t
"""No output may replace a file that the model is read from."""

import onnx

from support.check_model import save_model
from support.decoder import Decoder
from support.refusals import assert_refused
from support.runner import run_tests


def make_model():
    return Decoder(layer_count=1).model()


def test_the_model_by_any_path(folder):
    source = save_model(make_model(), folder)
    (folder / "sub").mkdir()
    (folder / "link.onnx").symlink_to(source.name)
    for start, output in [
        (source, source),
        (source, folder / "sub" / ".." / source.name),
        (folder / "link.onnx", source),
    ]:
        assert_refused(["opt-tool", start, "-o", output], folder, "is an input")


def test_external_data(folder):
    for data, flags in [
        ("out.onnx.data", ["-o", folder / "out.onnx", "--weights=file"]),
        ("out.weights.safetensors", ["-o", folder / "out.mlir"]),
        ("data.json", ["-o", folder / "out.mlir", f"--report={folder / 'data.json'}"]),
    ]:
        source = folder / "model.onnx"
        onnx.save(make_model(), source, save_as_external_data=True, location=data)
        assert_refused(["opt-tool", source, *flags], folder, data, "is an input")


run_tests(globals())
