# RUN: %python %s %t
"""Products with quantised weights give what NumPy's statement of each scheme does."""

from itertools import product

import numpy as np

from support.library import CPU_FLAGS, Library
from support.quantization import SCHEMES
from support.quantized_layers import SHAPES, Layers, few_outliers, zero_rows_and_columns
from support.runner import run_tests
from support.tools import run_model


def check_library(layers, path, **scheme):
    with Library(path, threads=2) as library:
        layers.check_all(library.run, path.name, **scheme)


def test_default_activations(folder):
    for scheme in SCHEMES:
        layers = Layers(folder, scheme)
        check_library(layers, layers.compile(), is_narrow=scheme != "fp8")


def test_float_activations(folder):
    for scheme in ("int8", "int4", "ternary"):
        layers = Layers(folder, scheme, "--quantize-activations=float")
        check_library(layers, layers.compile(), is_narrow=False)


def test_fp8_activations(folder):
    layers = Layers(folder, "fp8", "--quantize-activations=narrow")
    check_library(layers, layers.compile())


def test_outlier_threshold(folder):
    for threshold in (0, 2.5):
        layers = Layers(folder, "int8", f"--outlier-threshold={threshold}")
        check_library(layers, layers.compile(), threshold=threshold)


def test_f16_model(folder):
    for scheme in SCHEMES:
        layers = Layers(folder, scheme, dtype=np.float16, shapes=SHAPES[1:3])
        check_library(layers, layers.compile(), is_narrow=scheme != "fp8")


def test_family_of_kernels(folder):
    for scheme, kind in product(SCHEMES, ("narrow", "float")):
        if (scheme, kind) == ("fp8", "narrow"):
            continue
        flag = f"--quantize-activations={kind}"
        layers = Layers(folder, scheme, flag, shapes=SHAPES[1:3])
        path = layers.compile(f"{scheme}-{kind}.so", *CPU_FLAGS)
        check_library(layers, path, is_narrow=kind == "narrow")


def test_plain_path(folder):
    def spoil(x):
        zero_rows_and_columns(x)
        few_outliers(x)
        x[4, 7] = np.nan

    for scheme in SCHEMES:
        flag = "--quantize-activations=narrow"
        layers = Layers(folder, scheme, flag, shapes=SHAPES[2:3])
        mlir = layers.compile("out.mlir")

        def run(inputs, mlir=mlir):
            return run_model(mlir, inputs, mlir.parent, "--plain")

        layers.check(run, layers.inputs(7, spoil), "plain")
        layers.check(run, layers.inputs(0), "plain")


run_tests(globals())
