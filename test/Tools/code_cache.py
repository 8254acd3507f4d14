# RUN: %python %s %t
"""weft-run uses compiled code again only for the very same model."""

import os

from support.compare import assert_same
from support.external_data import (
    BIAS,
    EXPECTED,
    LOCATION,
    WEIGHT,
    X,
    affine_model,
    check_values,
    write,
    write_with_data,
)
from support.runner import run_tests
from support.tools import compile_model, run_model


def use_cache(folder):
    os.environ["WEFT_CACHE_DIR"] = str(folder / "cache")


def entries(folder):
    """An entry that is written again gets another inode."""
    return {file: file.stat().st_ino for file in folder.glob("cache/*.so")}


def test_hit_and_no_cache(folder):
    use_cache(folder)
    model = write_with_data(folder / "model.onnx")
    assert_same(run_model(model, {"x": X}, folder, "--no-cache"), EXPECTED)
    assert not (folder / "cache").exists()
    check_values(model, folder)
    kept = entries(folder)
    assert len(kept) == 1
    check_values(model, folder)
    check_values(write_with_data(folder / "elsewhere/copy.onnx"), folder)
    assert entries(folder) == kept
    assert_same(run_model(model, {"x": X}, folder, "--plain"), EXPECTED)
    assert len(entries(folder)) == 2


def check_changed_byte(model, file, folder):
    """Flips the sign of a weight, and keeps the file's size and time."""
    use_cache(folder)
    check_values(model, folder)
    content, status = bytearray(file.read_bytes()), file.stat()
    content[content.index(WEIGHT.tobytes()) + 3] ^= 0x80
    file.write_bytes(content)
    os.utime(file, ns=(status.st_atime_ns, status.st_mtime_ns))
    weight = WEIGHT.copy()
    weight[0, 0] *= -1
    assert_same(run_model(model, {"x": X}, folder), {"y": X @ weight + BIAS})


def test_changed_model(folder):
    model = write(folder / "model.onnx", affine_model())
    check_changed_byte(model, model, folder)


def test_changed_data_file(folder):
    model = write_with_data(folder / "model.onnx")
    check_changed_byte(model, folder / LOCATION, folder)


def test_changed_side_file(folder):
    source = write(folder / "model.onnx", affine_model())
    model = compile_model(source, folder / "out.mlir", "--weights=file")
    check_changed_byte(model, folder / "out.weights.safetensors", folder)


def test_same_mlir_with_other_weights(folder):
    use_cache(folder)
    source = write(folder / "model.onnx", affine_model())
    first = compile_model(source, folder / "a.mlir", "--weights=file")
    check_values(first, folder)
    content = (folder / "a.weights.safetensors").read_bytes()
    negated = content.replace(WEIGHT.tobytes(), (-WEIGHT).tobytes())
    write(folder / "b.weights.safetensors", negated)
    second = write(folder / "b.mlir", first.read_bytes())
    assert_same(run_model(second, {"x": X}, folder), {"y": X @ -WEIGHT + BIAS})


def test_damaged_entry(folder):
    use_cache(folder)
    model = write(folder / "model.onnx", affine_model())
    check_values(model, folder)
    (entry,) = entries(folder)
    good = entry.read_bytes()
    for damaged in (b"", b"not a library", good[: len(good) // 2]):
        entry.write_bytes(damaged)
        check_values(model, folder)
        assert len(entry.read_bytes()) == len(good)


def test_folder_that_cannot_be_made(folder):
    use_cache(folder)
    write(folder / "cache", b"a file")
    check_values(write(folder / "model.onnx", affine_model()), folder)
    assert (folder / "cache").read_bytes() == b"a file"


run_tests(globals())
