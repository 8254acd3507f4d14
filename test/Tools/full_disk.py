# RUN: %python %s %t
"""A write that fails names its file, leaves nothing, and spoils no earlier output."""

from support.caps import on_full_disk
from support.check_model import save_model
from support.decoder import Decoder
from support.refusals import assert_refused
from support.runner import run_tests
from support.tensors import write_inputs
from support.tools import compile_model, run_command, run_tool

DECODER = Decoder(layer_count=1)
CAUSE = "too large"


def check_output(folder, name, *flags):
    source = save_model(DECODER.model(), folder)
    compile_model(source, folder / name, *flags)
    outputs = list(folder.glob("out.*"))
    largest = max(file.stat().st_size for file in outputs)
    for file in outputs:
        file.write_text("from an earlier run")
    command = ["opt-tool", source, *flags, "-o", folder / name]
    for room in (0, 4096, largest - 1):
        # A library is linked from scratch files, which are the first not to fit.
        written = "model.o" if name == "out.so" and room <= 4096 else "out."

        assert_refused(on_full_disk(room, *command), folder, written, CAUSE)


def test_mlir_and_its_side_file(folder):
    check_output(folder, "out.mlir")


def test_mlir_with_inline_weights(folder):
    check_output(folder, "out.mlir", "--weights=inline")


def test_onnx(folder):
    check_output(folder, "out.onnx")


def test_onnx_and_its_data(folder):
    check_output(folder, "out.onnx", "--weights=file")


def test_library(folder):
    check_output(folder, "out.so")


def test_stdout(folder):
    source = save_model(DECODER.model(), folder)
    command = ["sh", "-c", 'opt-tool "$0" > /dev/full', source]
    assert "No space left" in run_tool(*command, status=1).stderr


def test_outputs_of_a_run(folder):
    library = compile_model(save_model(DECODER.model(), folder), folder / "model.so")
    write_inputs(folder / "inputs", DECODER.inputs(8), "npy")
    # The caches fit, and the logits do not.
    command = on_full_disk(2048, *run_command(library, folder))
    assert_refused(command, folder, "logits.npy", CAUSE)


run_tests(globals())
