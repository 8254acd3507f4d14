# RUN: %python %s %t
"""Products with quantised weights give what NumPy's statement of each scheme does."""

import ctypes
import platform
from itertools import product

import numpy as np

from support.check_model import save_model
from support.graph import Graph
from support.library import Library
from support.quantization import SCHEMES, read_stored, round_activations, round_weight
from support.runner import run_tests
from support.tools import compile_model, run_model

ROWS = (0, 1, 2, 5, 7, 13, 200)
# Depths and columns: less than a word, whole blocks, and remainders of everything.
SHAPES = ((3, 131), (96, 64), (301, 77), (563, 2))
CPUS = ("x86-64", "x86-64-v3", "x86-64-v4", "alderlake", "cascadelake")


class Layers:
    """Linears side by side, each with an input of its own."""

    def __init__(self, folder, scheme, *flags, dtype=np.float32, shapes=SHAPES):
        self.scheme, self.dtype = scheme, dtype
        self.flags = (f"--quantize={scheme}", *flags)
        self.folder = folder / "".join(self.flags).strip("-")
        random = np.random.default_rng(0)
        g, weights, self.biases = Graph(dtype=dtype), [], []
        for i, (depth, columns) in enumerate(shapes):
            weight = random.normal(size=(depth, columns)) / depth**0.5
            weight = (weight * random.uniform(0.2, 2, columns)).astype(dtype)
            weight[1] = weight[32:64] = weight[:, 2::17] = 0
            bias = random.normal(size=columns).astype(dtype)
            x = g.input(f"x{i}", ["rows", depth])
            # Every other weight is stored transposed.
            stored = g.constant(weight.T if i % 2 else weight, f"w{i}")
            y = g.op("Gemm", x, stored, bias, transB=i % 2)
            g.output(y, f"y{i}", ["rows", columns])
            weights.append(weight)
            self.biases.append(bias)
        self.source = save_model(g.model(), self.folder)
        stored = read_stored(self.source, *self.flags) if scheme == "int4" else {}
        self.weights = [
            round_weight(weight, scheme, f"w{i}", stored).astype(np.float64)
            for i, weight in enumerate(weights)
        ]

    def compile(self, name="model.so", *flags):
        return compile_model(self.source, self.folder / name, *self.flags, *flags)

    def inputs(self, rows, spoil=None):
        random, inputs = np.random.default_rng(rows), {}
        for i, weight in enumerate(self.weights):
            x = random.uniform(-3, 3, (rows, len(weight)))
            x *= random.uniform(0.01, 1, (rows, 1))
            if spoil:
                spoil(x)
            inputs[f"x{i}"] = x.astype(self.dtype)
        return inputs

    def check(self, run, inputs, what, is_narrow=True, threshold=6):
        outputs = run(inputs)
        for i, (weight, bias) in enumerate(zip(self.weights, self.biases, strict=True)):
            x, actual = inputs[f"x{i}"], outputs[f"y{i}"]
            where = f"{self.folder.name}, {what}, {len(x)} rows, {weight.shape}"
            with np.errstate(invalid="ignore"):
                x = round_activations(x, self.scheme, threshold) if is_narrow else x
                expected = x @ weight + bias
                # An f32 sum's error follows its terms. Then the result is rounded.
                bound = 2e-6 * (np.abs(x) @ np.abs(weight) + np.abs(bias))
                bound += np.finfo(self.dtype).eps * np.abs(expected)
                is_close = np.abs(actual - expected) <= bound
            assert (actual.dtype, actual.shape) == (self.dtype, expected.shape), where
            is_right = np.where(np.isfinite(expected), is_close, ~np.isfinite(actual))
            assert is_right.all(), f"{where}: at {np.argwhere(~is_right)[0]}"


def zero_rows_and_columns(x):
    x[::3] = x[:, ::5] = x[:, 64:96] = 0


def few_outliers(x):
    x[0, 0], x[-1, -1] = 50, -6.5
    # The threshold itself is no outlier.
    x[0, 1] = 6


def hundreds_of_outliers(x):
    x[-1, 9:] = np.resize([20, -7, 9], x[-1, 9:].shape)


def only_outliers(x):
    x[0] = -11


def extreme_steps(x):
    x[:] = np.sign(x)


def not_a_number(x):
    x[0, -1] = np.nan


def infinity(x):
    x[0, 0], x[-1, 2] = np.inf, -np.inf


SPECIAL_CASES = (
    zero_rows_and_columns,
    few_outliers,
    hundreds_of_outliers,
    only_outliers,
    extreme_steps,
    not_a_number,
    infinity,
)


def check_library(layers, path, **scheme):
    with Library(path, threads=2) as library:
        # Special cases come first: the session must forget their outliers.
        for spoil, rows in product(SPECIAL_CASES, (1, 7)):
            what = f"{path.name}, {spoil.__name__}"
            layers.check(library.run, layers.inputs(rows, spoil), what, **scheme)
        for rows in ROWS:
            layers.check(library.run, layers.inputs(rows), path.name, **scheme)


def runs_here(path):
    return ctypes.CDLL(str(path)).weftCheckHost(None) == 0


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


def test_each_family_of_kernels(folder):
    cpus = CPUS if platform.machine() == "x86_64" else ["generic"]
    for scheme, kind in product(SCHEMES, ("narrow", "float")):
        if (scheme, kind) == ("fp8", "narrow"):
            continue
        flag = f"--quantize-activations={kind}"
        layers = Layers(folder, scheme, flag, shapes=SHAPES[1:3])
        # The last two differ from the others only in their integer dot products.
        for cpu in cpus if kind == "narrow" else cpus[:3]:
            path = layers.compile(f"{cpu}.so", f"--cpu={cpu}")
            if runs_here(path):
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
