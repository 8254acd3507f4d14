"""RMS and layer normalisation of the last axis."""

import numpy as np

from support.random_blocks.speller import Speller, Value


def norm(s: Speller, name: str, x: Value) -> Value:
    with s.scope(name):
        s.op_counts["norm"] += 1
        centred = s.chance("layer norm")
        # A norm's epsilon is an f32, also in a block of f64.
        epsilon = float(np.float32(s.pick("epsilon", 1e-5, 1e-6, 1e-2)))
        if s.chance("one node", 0.15):
            return _one_node(s, x, centred, epsilon)

        dtype = x.dtype
        if dtype == np.float16 or s.chance("wide norm", 0.2):
            x = s.widen(x)
        y = _normalise(s, x, centred, epsilon)
        if not s.chance("wide scale"):
            y = s.cast(y, dtype)
        return s.cast(_scale_and_shift(s, y), dtype)


def _one_node(s: Speller, x: Value, centred: bool, epsilon: float) -> Value:
    op = "LayerNormalization" if centred else "RMSNormalization"
    scale = s.constant(s.normal([x.static_size()], 0.2, mean=1), x.dtype)
    return s.on_rows(op, x, lambda x: s.node(op, x, x.shape, scale, epsilon=epsilon))


def _mean(s: Speller, x: Value) -> Value:
    axis = -2 if s.breaks("mean over another axis") else -1
    if not s.chance("mean by sum", 0.3):
        return s.reduce("ReduceMean", x, axis)
    count = x.static_size() - s.breaks("unbiased mean")
    return s.scale(s.reduce("ReduceSum", x, axis), 1 / count)


def _mean_square(s: Speller, x: Value) -> Value:
    match s.pick("square", "Pow", "Pow", "Mul", "Mul", "ReduceSumSquare"):
        case "Pow":
            return _mean(s, s.apply("Pow", x, 4 if s.breaks("fourth power") else 2))
        case "Mul":
            return _mean(s, s.mul(x, x))
    return s.scale(s.reduce("ReduceSumSquare", x), 1 / x.static_size())


def _normalise(s: Speller, x: Value, centred: bool, epsilon: float) -> Value:
    if not centred:
        variance = _mean_square(s, x)
    else:
        source, mean = x, s.intermediate("the mean", _mean(s, x))
        x = s.add(x, mean) if s.breaks("mean added") else s.sub(x, mean)
        s.intermediate("the centred input", x)
        if s.breaks("variance about zero"):
            variance = _mean_square(s, source)
        elif s.chance("variance from moments", 0.15):
            variance = s.sub(_mean_square(s, source), s.mul(mean, mean))
        else:
            again = s.chance("centre twice", 0.2)
            variance = _mean_square(s, s.sub(source, mean) if again else x)
        x = source if s.breaks("only the variance centred") else x

    s.intermediate("the variance", variance)
    if s.breaks("epsilon outside the root"):
        return s.apply("Div", x, s.add(s.apply("Sqrt", variance), epsilon))
    variance = s.add(variance, epsilon)
    spelling = s.pick("root", "Div", "Reciprocal", "1 over", "Pow -0.5", "Pow 0.5")
    if spelling == "Pow -0.5":
        power = -0.4 if s.breaks("another root") else -0.5
        return s.mul(x, s.apply("Pow", variance, power))
    if spelling == "Pow 0.5":
        return s.apply("Div", x, s.apply("Pow", variance, 0.5))
    root = s.intermediate("the root", s.apply("Sqrt", variance))
    if s.breaks("times the root"):
        return s.mul(x, root)
    if spelling == "Div":
        return s.apply("Div", x, root)
    if spelling == "Reciprocal":
        return s.mul(x, s.apply("Reciprocal", root))
    return s.mul(x, s.apply("Div", 1, root))


def _scale_and_shift(s: Speller, y: Value) -> Value:
    s.intermediate("the unscaled norm", y)
    shape = [y.static_size()]
    if isinstance(y.shape[-2], int) and s.breaks("weights vary by row"):
        shape.insert(0, y.shape[-2])
    bias = s.constant(s.normal(shape, 0.3), y.dtype) if s.chance("bias") else None
    if bias and s.breaks("bias before scale"):
        y, bias = s.add(y, bias), None
    match s.pick("scale", "none", "w", "w", "1 + w"):
        case "w":
            y = s.mul(y, s.constant(s.normal(shape, 0.2, mean=1), y.dtype))
        case "1 + w":
            y = s.mul(y, s.add(s.constant(s.normal(shape, 0.2), y.dtype), 1))
    return s.add(y, bias) if bias else y
