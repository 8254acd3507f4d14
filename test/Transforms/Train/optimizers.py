# RUN: %python %s %t
"""Steps of each optimiser agree with a NumPy statement of its algorithm."""

import numpy as np

from support.compare import assert_same
from support.graph import Graph
from support.runner import run_tests
from support.training import compile_step, initializers, train

STEPS = 8
IDS = np.array([3, 70, 3, 11])


def bowl(**shapes):
    """Half the squared distance of the weights from inputs, which are the batches.

    Of a `table`, only the rows that `ids` picks count.
    """
    g, random, terms, targets = Graph(), np.random.default_rng(1), [], {}
    for name, shape in shapes.items():
        x = g.weight(name, shape)
        if name == "table":
            x = g.op("Gather", x, g.input("ids", [len(IDS)], np.int64))
            shape = (len(IDS), shape[1])
        gap = g.op("Sub", x, g.input(f"{name}_target", shape))
        terms.append(g.op("ReduceSum", g.op("Mul", gap, gap), keepdims=0))
        targets[f"{name}_target"] = random.normal(4, 1, (3, *shape)).astype(np.float32)
    g.output(g.op("Mul", g.op("Sum", *terms), 0.5), "loss", [])
    ids = {"ids": IDS} if "table" in shapes else {}
    return g.model(), [ids | {n: t[i] for n, t in targets.items()} for i in range(3)]


def sgd(w, gradient, rate=1e-3, momentum=0, decay=0):
    velocity = 0
    for step in range(STEPS):
        velocity = momentum * velocity + gradient(w, step) + decay * w
        w = w - rate * velocity
    return w


def adagrad(w, gradient, rate=1e-2, epsilon=1e-10, decay=0):
    squares = 0
    for step in range(STEPS):
        g = gradient(w, step) + decay * w
        squares = squares + g * g
        w = w - rate * g / (np.sqrt(squares) + epsilon)
    return w


def adam(w, gradient, rate=1e-3, betas=(0.9, 0.999), epsilon=1e-8, decay=0, shrink=0):
    m = v = 0
    for step in range(STEPS):
        g = gradient(w, step) + decay * w
        m = betas[0] * m + (1 - betas[0]) * g
        v = betas[1] * v + (1 - betas[1]) * g * g
        mean, square = (
            m / (1 - betas[0] ** (step + 1)),
            v / (1 - betas[1] ** (step + 1)),
        )
        w = w - rate * (mean / (np.sqrt(square) + epsilon) + shrink * w)
    return w


def prodigy(w, gradient, rate=1, betas=(0.9, 0.999), epsilon=1e-8, decay=0, steps=24):
    """Algorithm 4 of Mishchenko and Defazio."""
    start, d, root = w, 1e-6, np.sqrt(betas[1])
    m = v = r = s = 0
    for step in range(steps):
        g = gradient(w, step)
        m = betas[0] * m + (1 - betas[0]) * d * g
        v = betas[1] * v + (1 - betas[1]) * (d * g) ** 2
        r = root * r + (1 - root) * rate * d * d * g @ (start - w)
        s = root * s + (1 - root) * rate * d * d * g
        pace, d = rate * d, max(d, r / np.abs(s).sum())
        w = w - pace * (m / (np.sqrt(v) + d * epsilon) + decay * w)
    return w


def check(folder, flags, algorithm, steps=STEPS, tolerance=None, **settings):
    model, batches = bowl(a=(3, 5), b=(7,))

    def join(tensors, suffix=""):
        parts = [tensors[name + suffix].ravel() for name in "ab"]
        return np.concatenate(parts, dtype=np.float64)

    def gradient(w, step):
        return w - join(batches[step % len(batches)], "_target")

    start = join(initializers(model))
    step = compile_step(model, folder, *flags.split())
    run = train(step, batches, folder, f"--steps={steps}")
    expected = algorithm(start, gradient, **settings)
    assert np.abs(expected - start).max() > 5e-3
    actual = {"weights": join(run.part("weight"))}
    assert_same(actual, {"weights": expected}, tolerance or 2e-6)
    assert run.state["training.step"] == steps
    assert np.isclose(run.losses[0], (gradient(start, 0) ** 2).sum() / 2)


def test_usual_settings(folder):
    check(folder, "--optimizer=sgd", sgd)
    check(folder, "--optimizer=adagrad", adagrad)
    check(folder, "--optimizer=adam", adam)
    check(folder, "", adam, shrink=0.01)


def test_given_settings(folder):
    flags = "--learning-rate=0.1 --weight-decay=0.2 --optimizer="
    check(folder, flags + "sgd --momentum=0.8", sgd, rate=0.1, decay=0.2, momentum=0.8)
    flags = "--epsilon=0.5 " + flags
    check(folder, flags + "adagrad", adagrad, rate=0.1, decay=0.2, epsilon=0.5)
    flags = "--betas=0.7,0.9 " + flags
    settings = {"rate": 0.1, "epsilon": 0.5, "betas": (0.7, 0.9)}
    check(folder, flags + "adam", adam, decay=0.2, **settings)
    check(folder, flags + "adamw", adam, shrink=0.2, **settings)


def test_prodigy(folder):
    # Its first moves are about ten f32 units long, and set the size of later ones.
    check(folder, "--optimizer=prodigy", prodigy, 24, 2e-2)
    flags = "--optimizer=prodigy --learning-rate=2 --betas=0.8,0.99 --weight-decay=0.1"
    check(folder, flags, prodigy, 24, 2e-2, rate=2, betas=(0.8, 0.99), decay=0.1)


def test_int8_state(folder):
    # The large weight ends in the middle of a block.
    model, batches = bowl(large=(67, 71), small=(4095,), table=(128, 64))
    start = initializers(model)["large"]

    def gradient(w, step):
        return w - batches[step % len(batches)]["large_target"]

    for flags, expected, roles in (
        ("sgd --momentum=0.9", sgd(start, gradient, momentum=0.9), ["velocity"]),
        ("adagrad", adagrad(start, gradient), ["square"]),
        ("adam", adam(start, gradient), ["mean", "square"]),
    ):
        flags = f"--optimizer-state=int8 --optimizer={flags}".split()
        step = compile_step(model, folder, *flags)
        run = train(step, batches, folder, f"--steps={STEPS}")
        error = run.part("weight")["large"] - expected
        assert np.linalg.norm(error) < 0.02 * np.linalg.norm(expected - start)
        for role in roles:
            assert set(run.part(role)) == {"small", "table"}
            assert set(run.part(f"coded {role}")) == {"large"}
            size = sum(
                run.state[f"{k} {role}:large"].nbytes for k in ("coded", "peaks of")
            )
            assert size < 0.3 * start.nbytes


def test_int8_state_of_zeros_and_outliers(folder):
    model, _ = bowl(large=(16, 256))
    start = initializers(model)["large"]
    gaps = np.ones_like(start)
    gaps[0], gaps[1, 0] = 0, 1e6
    step = compile_step(model, folder, "--optimizer=adam", "--optimizer-state=int8")
    run = train(step, [{"large_target": start + gaps}], folder, f"--steps={STEPS}")
    moves = run.part("weight")["large"] - start
    assert not moves[0].any()
    assert (moves[1:] > 0).all()
    assert moves.max() < 1.1e-3 * STEPS


run_tests(globals())
