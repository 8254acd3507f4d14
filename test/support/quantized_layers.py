"""Quantised linears, and their check against NumPy's statement of each scheme."""

from collections.abc import Callable, Sequence
from itertools import product
from pathlib import Path

import numpy as np

from support.check_model import save_model
from support.graph import Graph
from support.kernel_suite import Run
from support.quantization import read_stored, round_activations, round_weight
from support.tensors import Array, Tensors
from support.tools import compile_model

ROWS = (0, 1, 2, 5, 7, 13, 200)
# Depths and columns: less than a word, whole blocks, and remainders of everything.
SHAPES = ((3, 131), (96, 64), (301, 77), (563, 2))


def zero_rows_and_columns(x: Array) -> None:
    x[::3] = x[:, ::5] = x[:, 64:96] = 0


def few_outliers(x: Array) -> None:
    x[0, 0], x[-1, -1] = 50, -6.5
    # The threshold itself is no outlier.
    x[0, 1] = 6


def hundreds_of_outliers(x: Array) -> None:
    x[-1, 9:] = np.resize([20, -7, 9], x[-1, 9:].shape)


def only_outliers(x: Array) -> None:
    x[0] = -11


def extreme_steps(x: Array) -> None:
    x[:] = np.sign(x)


def not_a_number(x: Array) -> None:
    x[0, -1] = np.nan


def not_a_number_in_a_later_outlier(x: Array) -> None:
    x[-1, 2], x[0, 2] = 9, np.nan


def infinity(x: Array) -> None:
    x[0, 0], x[-1, 2] = np.inf, -np.inf


SPECIAL_CASES = (
    zero_rows_and_columns,
    few_outliers,
    hundreds_of_outliers,
    only_outliers,
    extreme_steps,
    not_a_number,
    not_a_number_in_a_later_outlier,
    infinity,
)


class Layers:
    """Linears side by side, each with an input of its own."""

    def __init__(
        self,
        folder: Path,
        scheme: str,
        *flags: str,
        dtype: type[np.floating] = np.float32,
        shapes: Sequence[tuple[int, int]] = SHAPES,
    ) -> None:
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
            matrix = g.constant(weight.T if i % 2 else weight, f"w{i}")
            y = g.op("Gemm", x, matrix, bias, transB=i % 2)
            g.output(y, f"y{i}", ["rows", columns])
            weights.append(weight)
            self.biases.append(bias)
        self.source = save_model(g.model(), self.folder)
        stored = read_stored(self.source, *self.flags) if scheme == "int4" else {}
        self.weights = [
            round_weight(weight, scheme, f"w{i}", stored).astype(np.float64)
            for i, weight in enumerate(weights)
        ]

    def compile(self, name: str = "model.so", *flags: str) -> Path:
        return compile_model(self.source, self.folder / name, *self.flags, *flags)

    def inputs(
        self, rows: int, spoil: Callable[[Array], None] | None = None
    ) -> Tensors:
        random, inputs = np.random.default_rng(rows), {}
        for i, weight in enumerate(self.weights):
            x = random.uniform(-3, 3, (rows, len(weight)))
            x *= random.uniform(0.01, 1, (rows, 1))
            if spoil:
                spoil(x)
            inputs[f"x{i}"] = x.astype(self.dtype)
        return inputs

    def check(
        self,
        run: Run,
        inputs: Tensors,
        what: str,
        is_narrow: bool = True,
        threshold: float = 6,
    ) -> None:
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
            assert actual.dtype == self.dtype, where
            assert actual.shape == expected.shape, where
            is_right = np.where(np.isfinite(expected), is_close, ~np.isfinite(actual))
            assert is_right.all(), f"{where}: at {np.argwhere(~is_right)[0]}"

    def check_all(
        self, run: Run, what: str, is_narrow: bool = True, threshold: float = 6
    ) -> None:
        # Special cases come first: the session must forget their outliers.
        for spoil, rows in product(SPECIAL_CASES, (1, 7)):
            case = f"{what}, {spoil.__name__}"
            self.check(run, self.inputs(rows, spoil), case, is_narrow, threshold)
        for rows in ROWS:
            self.check(run, self.inputs(rows), what, is_narrow, threshold)
