# RUN: %python %s %t
"""The portable kernels give ONNX Runtime's values. KERNELS_FOR names other ones."""

import os
import platform
from contextlib import contextmanager
from functools import partial

import numpy as np

from support.check_model import save_model
from support.graph import Graph
from support.kernel_suite import (
    check_convolutions,
    check_decoders,
    check_long_attention,
    check_products,
)
from support.library import Library, runs_here
from support.runner import run_tests
from support.tools import compile_model, run_model

IS_X86 = platform.machine() == "x86_64"
CPU = os.environ.get("KERNELS_FOR", "x86-64" if IS_X86 else "generic")


@contextmanager
def load(cpu, source, *flags):
    # The loader would take a second library of the same name for the first.
    name = f"{len(list(source.parent.glob('*.so')))}.so"
    path = compile_model(source, source.with_name(name), f"--cpu={cpu}", *flags)
    with Library(path, threads=2) as library:
        yield library.run


def is_usable(cpu, folder):
    g = Graph()
    g.output(g.op("Neg", g.input("x", [1])), "y", [1])
    source = save_model(g.model(), folder)
    path = compile_model(source, folder / f"{cpu}.so", f"--cpu={cpu}")
    return runs_here(path)


def test_values(folder):
    for check in (
        check_convolutions,
        check_decoders,
        check_long_attention,
        check_products,
    ):
        check(partial(load, CPU), folder)


def test_features_that_no_code_uses_are_not_asked_for(folder):
    # These have protection keys and the like, which hypervisors often hide.
    for cpu in ("haswell", "alderlake", "cooperlake", "znver2") if IS_X86 else [CPU]:
        if is_usable(cpu, folder):
            inputs = {"x": np.array([2], np.float32)}
            assert run_model(folder / f"{cpu}.so", inputs, folder)["y"] == -2


run_tests(globals())
