# RUN: %python %s %t
"""Neither --weight-storage nor a count of threads above the cores changes a result."""

import os
from pathlib import Path

import numpy as np

from support.check_model import save_model
from support.compare import assert_same
from support.graph import Graph
from support.library import Library
from support.reference import Reference
from support.runner import run_tests
from support.tools import compile_model, run_model

WIDTH = 512
INPUTS = {"x": np.random.default_rng(0).standard_normal((70, WIDTH), np.float32)}


def save_projection(folder):
    g = Graph(bf16_weights=True)
    weight = g.weight("weight", [WIDTH, WIDTH], WIDTH**-0.5)
    y = g.op("MatMul", g.input("x", ["rows", WIDTH]), weight)
    g.output(y, "y", ["rows", WIDTH])
    return save_model(g.model(), folder)


def test_weight_storage(folder):
    source, sizes = save_projection(folder), {}
    for storage in ("exact", "f32"):
        library = compile_model(source, folder / "m.so", f"--weight-storage={storage}")
        assert_same(run_model(library, INPUTS, folder), Reference(source).run(INPUTS))
        sizes[storage] = library.stat().st_size
    # Two bytes for each number, less a few pages.
    assert sizes["f32"] - sizes["exact"] > 1.9 * WIDTH**2


def count_threads():
    return len(list(Path("/proc/self/task").iterdir()))


def test_threads_follow_the_affinity(folder):
    library = compile_model(save_projection(folder), folder / "m.so")
    cpus, before = os.sched_getaffinity(0), count_threads()
    os.sched_setaffinity(0, {min(cpus)})
    for threads in (0, 8):
        with Library(library, threads) as session:
            session.run(INPUTS)
            assert count_threads() <= before
    os.sched_setaffinity(0, cpus)


def test_more_threads_than_cores(folder):
    source = save_projection(folder)
    outputs = run_model(source, INPUTS, folder, f"--threads={4 * os.cpu_count() + 1}")
    assert_same(outputs, Reference(source).run(INPUTS))


run_tests(globals())
