# RUN: %python %s %t
"""opt-tool --cached prints where the library is, and compiles it only once."""

import os
from pathlib import Path

from support.compare import assert_same
from support.external_data import EXPECTED, X, write_with_data
from support.refusals import assert_refused
from support.runner import run_tests
from support.tools import run_model, run_tool


def compile_cached(folder, *flags, cache="cache"):
    """Returns the library, and whether it was there already."""
    os.environ["WEFT_CACHE_DIR"] = str(folder / cache)
    source = write_with_data(folder / "model.onnx")
    done = run_tool("opt-tool", source, "--cached", *flags, "-o", folder / "out.so")
    library = Path(done.stdout.strip())
    assert_same(run_model(library, {"x": X}, folder), EXPECTED)
    return library, "compiled before" in done.stderr


def test_hits_and_misses(folder):
    library, is_hit = compile_cached(folder)
    assert library.parent == folder / "cache" and not is_hit
    assert compile_cached(folder) == (library, True)
    other, is_hit = compile_cached(folder, "--weight-storage=f32")
    assert other != library and not is_hit
    assert not (folder / "out.so").exists()
    assert compile_cached(folder, "--remarks") == (folder / "out.so", False)


def test_cache_that_cannot_be_used(folder):
    (folder / "file").touch()
    assert compile_cached(folder, cache="file/cache") == (folder / "out.so", False)


def test_only_native_code(folder):
    source = write_with_data(folder / "model.onnx")
    command = ["opt-tool", source, "--cached", "-o", folder / "out.mlir"]
    assert_refused(command, folder, "--cached")


run_tests(globals())
