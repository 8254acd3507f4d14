"""Plain and gated MLPs, and their activations."""

import math

from support.random_blocks.linears import linear
from support.random_blocks.speller import Speller, Value


def mlp(s: Speller, x: Value) -> Value:
    inner = s.pick("inner width", 12, 40, 33)
    match s.pick("gating", "none", "apart", "packed"):
        case "none":
            y = _activation(s, linear(s, "up", x, inner))
        case "apart":
            gate, up = linear(s, "gate", x, inner), linear(s, "up", x, inner)
            y = s.mul(_activation(s, gate), up)
        case _:
            gate, up = s.split(linear(s, "gate_up", x, 2 * inner), [inner, inner])
            y = s.mul(_activation(s, gate), up)
    return linear(s, "down", y, x.static_size())


def _activation(s: Speller, x: Value) -> Value:
    with s.scope("activation"):
        kind = s.pick("activation", "silu", "gelu", "gelu_tanh")
        s.op_counts[kind] += 1
        if kind == "silu":
            return _silu(s, x)
        if s.chance("one node", 0.15):
            return s.apply("Gelu", x, approximate="none" if kind == "gelu" else "tanh")
        return _gelu(s, x, _erf(s, x) if kind == "gelu" else _tanh(s, x))


def _constant(s: Speller, name: str, value: float) -> float:
    return value * 1.05 if s.breaks(f"another {name}") else value


def _silu(s: Speller, x: Value) -> Value:
    argument = s.mul(x, 1.702) if s.breaks("steeper sigmoid") else x
    if s.chance("sigmoid by Exp", 0.2):
        negated = argument if s.breaks("no minus") else s.negate(argument)
        divisor = s.add(s.apply("Exp", negated), _constant(s, "one", 1))
        return s.apply("Div", x, divisor)
    return s.mul(x, s.intermediate("the sigmoid", s.apply("Sigmoid", argument)))


def _erf(s: Speller, x: Value) -> Value:
    return s.apply("Erf", s.scale(x, _constant(s, "slope", math.sqrt(0.5))))


def _tanh(s: Speller, x: Value) -> Value:
    slope = _constant(s, "slope", math.sqrt(2 / math.pi))
    cubic = _constant(s, "cubic term", 0.044715)
    match s.pick("cubic", "Pow", "Mul", "factored"):
        case "Pow":
            power = s.apply("Pow", x, 2 if s.breaks("square for cube") else 3)
            argument = s.mul(s.add(x, s.mul(power, cubic)), slope)
        case "Mul":
            argument = s.mul(s.add(x, s.product(x, x, x, cubic)), slope)
        case _:
            argument = s.product(x, slope, s.add(s.product(x, x, cubic), 1))
    return s.apply("Tanh", argument)


def _gelu(s: Speller, x: Value, step: Value) -> Value:
    s.intermediate("the step", step)
    step = s.negate(step) if s.breaks("step negated") else step
    half = _constant(s, "half", 0.5)
    match s.pick("gelu", "three factors", "three factors", "shifted half", "sum"):
        case "three factors":
            return s.product(x, s.add(step, _constant(s, "one", 1)), half)
        case "shifted half":
            return s.mul(x, s.add(s.scale(step, half), 0.5))
    halved = s.scale(x, half)
    return s.add(halved, s.mul(halved, step))
