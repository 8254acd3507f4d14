# RUN: %python %s %t
"""out.mlir and its side file are stable, readable by opt-tool, and self-contained."""

from support.check_model import MODEL_TOLERANCE, save_model
from support.compare import assert_same
from support.decoder import Decoder
from support.reference import Reference
from support.runner import run_tests
from support.tools import compile_model, run_model, run_tool

DECODER = Decoder(vocabulary=1000, layer_count=1)
MODEL = DECODER.model()
SIDE_FILE = "out.weights.safetensors"


def compile_into(source, folder):
    folder.mkdir()
    return compile_model(source, folder / "out.mlir")


def test_writes_two_files_and_says_so(folder):
    source = save_model(MODEL, folder / "source")
    (folder / "result").mkdir()
    done = run_tool("opt-tool", source, "-o", folder / "result" / "out.mlir")

    written = {file.name for file in (folder / "result").iterdir()}
    assert written == {"out.mlir", SIDE_FILE}, written
    assert all(name in done.stderr for name in written), done.stderr
    assert done.stdout == ""
    embedding_bytes = 4 * DECODER.vocabulary * DECODER.width
    assert (folder / "result" / "out.mlir").stat().st_size < embedding_bytes


def test_parses_back_and_prints_the_same(folder):
    first = compile_into(save_model(MODEL, folder), folder / "first")
    second = compile_into(first, folder / "second")
    assert first.read_text() == second.read_text()


def test_is_identical_from_run_to_run(folder):
    source = save_model(MODEL, folder)
    runs = [compile_into(source, folder / f"run{index}") for index in range(3)]
    assert len({mlir.read_bytes() for mlir in runs}) == 1
    assert len({mlir.with_name(SIDE_FILE).read_bytes() for mlir in runs}) == 1


def test_runs_after_a_move_without_its_source(folder):
    source = save_model(MODEL, folder)
    compile_into(source, folder / "before")
    source.unlink()
    moved = (folder / "before").rename(folder / "after the move")

    inputs = DECODER.inputs(length=5, past=2)
    outputs = run_model(moved / "out.mlir", inputs, folder)
    assert_same(outputs, Reference(MODEL).run(inputs), MODEL_TOLERANCE)


run_tests(globals())
