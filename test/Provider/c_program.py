# RUN: %python %s %t
"""The example in C runs wholly on Weft, in ONNX Runtime's own library."""

import os
from pathlib import Path

import numpy as np

from support import bert
from support.check_model import save_model
from support.provider import TOLERANCE, find_onnxruntime
from support.reference import Reference
from support.runner import run_tests
from support.tools import run_tool

EXAMPLE = Path(__file__).parents[2] / "examples/provider/embed.c"
INPUTS = {
    "input_ids": np.array([[1, 5, 9, 2]]),
    "attention_mask": np.ones((1, 4), np.int64),
    "token_type_ids": np.zeros((1, 4), np.int64),
}


def test_example(folder):
    # The Python package lacks the name that the loader looks for.
    library = folder / "libonnxruntime.so.1"
    library.symlink_to(find_onnxruntime())
    run_tool(
        *("clang", "-std=c11", "-Wall", "-Wextra", "-Werror", EXAMPLE, library),
        *("-isystem", os.environ["ONNXRUNTIME_HEADERS"], f"-Wl,-rpath,{folder}"),
        *("-o", folder / "embed"),
    )
    source = save_model(bert.build(), folder)
    printed = run_tool(folder / "embed", source, os.environ["WEFT_PROVIDER"]).stdout
    expected = next(iter(Reference(source).run(INPUTS).values())).ravel()[:4]
    assert np.allclose(np.float32(printed.split()), expected, atol=TOLERANCE)


run_tests(globals())
