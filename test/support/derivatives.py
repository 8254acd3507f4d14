"""Checks the gradients of single ops against finite differences of NumPy, in f64.

All cases share one function, whose loss weighs each result by random numbers.
"""

from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np

from support.tensors import Array, Tensors
from support.tools import compile_model
from support.training import slope, train

_ELEMENTS = {"float64": "f64", "int64": "i64", "bool": "i1"}
# Gradients pass through f32 when replicas average them.
_TOLERANCE = 1e-6
_MOST_PLACES = 24


def type_of(array: Array) -> str:
    sizes = "".join(f"{size}x" for size in array.shape)
    return f"tensor<{sizes}{_ELEMENTS[array.dtype.name]}>"


class Cases:
    def __init__(self) -> None:
        self.random = np.random.default_rng(0)
        self._lines = [f"%c{n} = arith.constant {n} : index" for n in range(8)]
        self._lines.append("%sum0 = weft.constant dense<0.0> : tensor<f64>")
        self._inputs: Tensors = {}
        self._cases: list[tuple[str, Tensors, Callable[[Tensors], float]]] = []

    def normal(self, *shape: int) -> Array:
        return self.random.normal(size=shape)

    def add(
        self,
        text: str,
        function: Callable[..., Array],
        *operands: Array,
        fixed: Sequence[int] = (),
    ) -> None:
        """Adds the ops of `text`, which `function` states in NumPy.

        In `text`, $0 is the first operand, #0 its type, and #r the result's type.
        Lines before the last may define %$a and so on. Floats are trained unless
        their position is in `fixed`.
        """
        case, label = len(self._cases), text
        names = [f"v{case}_{index}" for index in range(len(operands))]
        weights = {}
        for index, (name, array) in enumerate(zip(names, operands, strict=True)):
            text = text.replace(f"${index}", f"%{name}")
            text = text.replace(f"#{index}", type_of(array))
            if array.dtype.kind == "f" and index not in fixed:
                weights[name] = array
                source = f"dense_resource<{name}> : {type_of(array)}"
                self._lines.append(f"%{name} = weft.weight {source}")
            else:
                self._inputs[name] = array
        shares = self._inputs[f"shares{case}"] = self.normal(*function(*operands).shape)

        def loss(changed: Tensors) -> float:
            return float((function(*map(changed.get, names, operands)) * shares).sum())

        self._cases.append((label, weights, loss))
        result, one = type_of(shares), type_of(shares.sum(keepdims=True))
        axes = [*range(shares.ndim)]
        *earlier, last = text.replace("#r", result).split("\n")
        lines = [
            *earlier,
            f"%$y = {last}",
            f"%$terms = weft.mul %$y, %shares{case} : {result}",
            f"%$total = weft.reduce add %$terms over {axes} : {result} to {one}",
            f"%$loss = weft.reshape %$total : {one} to tensor<f64>",
            f"%sum{case + 1} = weft.add %sum{case}, %$loss : tensor<f64>",
        ]
        self._lines += [line.replace("%$", f"%case{case}_") for line in lines]

    def _module(self) -> str:
        inputs = ", ".join(
            f'%{name}: {type_of(array)} {{weft.name = "{name}"}}'
            for name, array in self._inputs.items()
        )
        blobs = ", ".join(
            f'{name}: "0x08000000{array.tobytes().hex()}"'
            for _, weights, _ in self._cases
            for name, array in weights.items()
        )
        return "\n".join(
            [
                f"func.func @main({inputs}) -> tensor<f64> {{",
                *self._lines,
                f"return %sum{len(self._cases)} : tensor<f64>",
                "}",
                f"{{-# dialect_resources: {{builtin: {{{blobs}}}}} #-}}",
            ]
        )

    def check(self, folder: Path) -> None:
        source = folder / "model.mlir"
        source.write_text(self._module())
        flag = "--weft-train=optimizer=sgd momentum=0.5"
        step = compile_model(source, folder / "step.so", flag)
        gradients = train(step, [self._inputs], folder).part("velocity")
        problems = []
        for label, weights, loss in self._cases:
            for name, array in weights.items():
                # A weight with no effect on the loss has no state.
                actual = gradients.get(name, np.zeros_like(array))
                for place in self.random.permutation(array.size)[:_MOST_PLACES]:
                    direction = np.zeros_like(array)
                    direction.flat[place] = 1
                    expected = slope(loss, weights, name, direction, 1e-6)
                    got = actual.flat[place]
                    if not np.isclose(got, expected, _TOLERANCE, _TOLERANCE):
                        problems.append(f"{name}[{place}] is {got}, not {expected}:")
                        problems.append(f"  {label}")
                        break
        if problems:
            raise AssertionError("\n".join(problems))
