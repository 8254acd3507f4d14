# RUN: %python %s %t
"""The derivative of each primitive op agrees with finite differences."""

import math
from functools import partial

import numpy as np

from support.derivatives import Cases
from support.runner import run_tests

erf = np.vectorize(math.erf)


def gelu_tanh(x):
    return x / 2 * (1 + np.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x**3)))


def test_elementwise(folder):
    cases = Cases()
    x, y = 2 * cases.normal(3, 4), 2 * cases.normal(3, 4)
    for name, function in {
        "neg": np.negative,
        "abs": np.abs,
        "exp": np.exp,
        "atan": np.arctan,
        "tanh": np.tanh,
        "erf": erf,
        "sigmoid": lambda x: 1 / (1 + np.exp(-x)),
        "silu": lambda x: x / (1 + np.exp(-x)),
        "gelu": lambda x: x / 2 * (1 + erf(x / math.sqrt(2))),
        "gelu_tanh": gelu_tanh,
        "floor": np.floor,
        "round": np.round,
    }.items():
        cases.add(f"weft.{name} $0 : #r", function, x)
    for name in ("log", "sqrt"):
        cases.add(f"weft.{name} $0 : #r", getattr(np, name), np.abs(x) + 0.1)
    # A weight that gives angles directly is a table of frequencies, and stays.
    for name in ("sin", "cos"):
        cases.add(
            f"%$a = weft.matmul $0, $1 : #0, #1 to #r\nweft.{name} %$a : #r",
            lambda a, b, name=name: getattr(np, name)(a @ b),
            x,
            y.T,
        )
    for name, function in {
        "add": np.add,
        "sub": np.subtract,
        "mul": np.multiply,
        "div": np.divide,
        "rem": np.fmod,
        "min": np.minimum,
        "max": np.maximum,
    }.items():
        cases.add(f"weft.{name} $0, $1 : #r", function, x, y)
    for name, function in {"mul": np.square, "max": np.array}.items():
        cases.add(f"weft.{name} $0, $0 : #r", function, x)
    power = "weft.pow $0, $1 : #r"
    cases.add(power, np.power, np.abs(x) + 0.5, y / 2)
    whole = np.arange(4.0)
    cases.add(power, np.power, np.full(4, -1.5), whole, fixed=[1])
    cases.add(power, np.power, np.zeros(4), whole + 1, fixed=[1])
    cases.add(power, np.power, np.zeros(4), whole + 1, fixed=[0])
    # Finite differences could not see through the rounding.
    cases.add(
        "%$a = weft.cast $0 : #0 to tensor<3x4xf32>\n"
        "weft.cast %$a : tensor<3x4xf32> to #r",
        np.array,
        x,
    )
    cases.add("weft.select $0, $1, $2 : #r", np.where, x > 0, x, y)
    cases.check(folder)


def insert(whole, part):
    return np.concatenate([whole[:, :1], part, whole[:, 3:]], axis=1)


def test_layout(folder):
    cases = Cases()
    x = cases.normal(2, 6, 3)
    cases.add("weft.reshape $0 : #0 to #r", lambda x: x.reshape(4, 9), x)
    cases.add(
        "weft.transpose $0 [1, 2, 0] : #0 to #r", lambda x: x.transpose(1, 2, 0), x
    )
    spread = partial(np.broadcast_to, shape=(2, 4, 3))
    for shape in ((3,), (4, 1), (2, 1, 3), (1, 1, 1), ()):
        cases.add("weft.broadcast $0 : #0 to #r", spread, cases.normal(*shape))
    for text, picked in {
        "%c2": slice(2, 5),
        "%c1 step 2": slice(1, None, 2),
        "%c5 step -1": slice(None, None, -1),
        "%c4 step -3": slice(4, None, -3),
    }.items():
        text = f"weft.slice $0 axis 1 from {text} : #0 to #r"
        cases.add(text, lambda x, picked=picked: x[:, picked], x)
    part = cases.normal(2, 2, 3)
    cases.add(
        "weft.concat $0, $1, $0 axis 1 : #0, #1, #0 to #r",
        lambda a, b: np.concatenate([a, b, a], axis=1),
        x,
        part,
    )
    cases.add("weft.insert $0, $1 axis 1 from %c1 : #0, #1", insert, x, part)
    cases.check(folder)


def overwrite(whole, *operands):
    whole = whole.copy()
    whole[operands[:-1]] = operands[-1]
    return whole


def accumulate(whole, *operands):
    whole = whole.copy()
    np.add.at(whole, operands[:-1], operands[-1])
    return whole


def test_indexing(folder):
    cases = Cases()
    x = cases.normal(3, 4, 3)
    repeated, other = np.array([[2, 0], [2, -1]]), np.array([[1, 0], [1, 2]])
    for axis in range(3):
        text = f"weft.gather $0[$1] axis {axis} : #0, #1 to #r"
        for indices in (repeated, np.array(1)):
            cases.add(text, partial(np.take, axis=axis), x, indices)
    text = "weft.gather $0[$1, $2] axis {} : #0, #1, #2 to #r"
    cases.add(text.format(0), lambda x, i, j: x[i, j], x, repeated, other)
    cases.add(text.format(1), lambda x, i, j: x[:, i, j], x, repeated, other)

    rows, cells = cases.normal(2, 4, 3), cases.normal(2, 2, 3)
    text = "weft.scatter $0[$1], $2 {} : #0, [#1], #2"
    cases.add(text.format(""), overwrite, x, np.array([-1, 0]), rows)
    cases.add(text.format("with add"), accumulate, x, np.array([1, 1]), rows)
    text = "weft.scatter $0[$1, $2], $3 {} : #0, [#1, #2], #3"
    cases.add(text.format(""), overwrite, x, other, np.array([[0, 1], [2, 3]]), cells)
    cases.add(text.format("with add"), accumulate, x, repeated, other, cells)
    cases.check(folder)


def test_reductions_and_products(folder):
    cases = Cases()
    x = cases.normal(2, 3, 4)
    for name, function in {"add": np.sum, "max": np.max, "min": np.min}.items():
        for axes in ([1], [0, 2]):
            reduce = partial(function, axis=tuple(axes), keepdims=True)
            cases.add(f"weft.reduce {name} $0 over {axes} : #0 to #r", reduce, x)
    # At a tie of two, a central difference gives each a half.
    text = "weft.reduce max $0 over [0] : #0 to #r"
    cases.add(text, partial(np.max, keepdims=True), np.array([1.0, 2.0, 2.0]))
    cases.add("weft.scan add $0 : #r", partial(np.cumsum, axis=-1), x)
    text = "weft.matmul $0, $1 : #0, #1 to #r"
    cases.add(text, np.matmul, x, cases.normal(2, 4, 5))
    cases.add(text, np.matmul, x[0], cases.normal(4, 1))
    cases.add("weft.matmul $0, $0 : #0, #0 to #r", lambda x: x @ x, cases.normal(3, 3))
    cases.check(folder)


run_tests(globals())
