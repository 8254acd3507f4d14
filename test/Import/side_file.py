# RUN: %python %s %t
"""out.mlir is read back only with its own, whole side file, in a known version."""

from support.check_model import save_model
from support.decoder import Decoder
from support.refusals import LFS_POINTER, assert_refused
from support.runner import run_tests
from support.tools import compile_model, run_tool

SIDE_FILE = "out.weights.safetensors"


def write_model(folder, **options):
    source = save_model(Decoder(layer_count=1, **options).model(), folder)
    return compile_model(source, folder / "out.mlir"), folder / SIDE_FILE


def replace_once(file, old, new):
    contents = file.read_bytes()
    assert contents.count(old) == 1, f"{file} does not hold {old!r} once"
    file.write_bytes(contents.replace(old, new))


def assert_unreadable(mlir, *phrases):
    folder = mlir.parent
    assert_refused(["opt-tool", mlir, "-o", folder / "again.mlir"], folder, *phrases)


def test_newer_mlir_even_if_it_does_not_parse(folder):
    mlir, _ = write_model(folder)
    replace_once(mlir, b"weft.version = 1", b"weft.version = 9")
    replace_once(mlir, b"weft.attention", b"weft.invented_later")
    assert_unreadable(mlir, "out.mlir", "version 9", "newer")


def test_newer_side_file(folder):
    mlir, side = write_model(folder)
    replace_once(side, b'"weft.version":"1"', b'"weft.version":"9"')
    assert_unreadable(mlir, SIDE_FILE, "newer format version")


def test_missing(folder):
    mlir, side = write_model(folder)
    side.unlink()
    assert_unreadable(mlir, SIDE_FILE, "does not exist")


def test_cut_short_in_the_data_or_the_header(folder):
    mlir, side = write_model(folder)
    contents = side.read_bytes()
    for length in (len(contents) - 1, 40, 4):
        side.write_bytes(contents[:length])
        assert_unreadable(mlir, SIDE_FILE, "cut short")


def test_lfs_pointer(folder):
    mlir, side = write_model(folder)
    side.write_text(LFS_POINTER)
    assert_unreadable(mlir, SIDE_FILE, "Git LFS")


def test_from_a_model_with_the_same_names_and_shapes(folder):
    mlir, side = write_model(folder / "ours")
    _, foreign = write_model(folder / "theirs", bf16_weights=True)
    foreign.replace(side)
    assert_unreadable(mlir, SIDE_FILE, "belongs to another model")


def test_is_found_after_the_mlir_is_renamed(folder):
    mlir, side = write_model(folder)
    renamed = mlir.rename(folder / "renamed.mlir")
    run_tool("opt-tool", renamed, "-o", folder / "again.mlir")
    assert (folder / "again.weights.safetensors").read_bytes() == side.read_bytes()


run_tests(globals())
