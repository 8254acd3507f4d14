# RUN: %python %s %t
"""DFT and STFT agree with NumPy's transforms in f64."""

import numpy as np

from support.check_model import save_model
from support.compare import assert_same
from support.contrib import normal
from support.graph import Graph
from support.runner import run_tests
from support.tools import compile_model, run_model


def as_pairs(spectrum):
    return np.stack([spectrum.real, spectrum.imag], -1).astype(np.float32)


def test_dft(folder):
    g = Graph(opset=20)
    g.input("real", ["rows", "columns", 1])
    g.input("pairs", ["rows", "columns", 2])
    for name in ("length", "axis"):
        g.input(name, [], np.int64)
    for name, y in {
        "forward": g.op("DFT", "pairs"),
        "inverse": g.op("DFT", "pairs", "length", "axis", inverse=1),
        "half": g.op("DFT", "real", "length", 1, onesided=1),
    }.items():
        g.output(y, name, [None, None, 2])
    library = compile_model(save_model(g.model(), folder), folder / "model.so")

    random = np.random.default_rng(0)
    # The length cuts the signal, pads it, and is 1.
    for shape, length, axis in [((3, 7), 4, 1), ((5, 2), 9, 0), ((1, 1), 1, 1)]:
        real, pairs = normal(random, *shape, 1), normal(random, *shape, 2)
        signal = pairs.astype(float) @ [1, 1j]
        expected = {
            "forward": as_pairs(np.fft.fft(signal)),
            "inverse": as_pairs(np.fft.ifft(signal, length, axis)),
            "half": as_pairs(np.fft.rfft(real[..., 0].astype(float), length)),
        }
        inputs = {"real": real, "pairs": pairs}
        inputs |= {"length": np.array(length), "axis": np.array(axis)}
        assert_same(run_model(library, inputs, folder), expected)


def test_stft(folder):
    g, window = Graph(), np.hanning(7).astype(np.float32)
    g.input("x", ["batch", "samples", 1])
    g.input("step", [], np.int64)
    g.output(g.op("STFT", "x", "step", window), "half", ["batch", None, 4, 2])
    whole = g.op("STFT", "x", "step", "", 7, onesided=0)
    g.output(whole, "whole", ["batch", None, 7, 2])
    g.output(g.op("STFT", g.op("Identity", "x"), "step", window), "flat", [None] * 4)
    # PyTorch exports a signal of rank 2, which ONNX's checker would refuse.
    model = g.model()
    flatten = next(node for node in model.graph.node if node.op_type == "Identity")
    flatten.op_type = "Flatten"
    library = compile_model(save_model(model, folder), folder / "model.so")

    random = np.random.default_rng(0)
    for samples, step in [(21, 3), (7, 2), (30, 9)]:
        x = normal(random, 2, samples, 1)
        slide = np.lib.stride_tricks.sliding_window_view
        frames = slide(x[..., 0].astype(float), 7, axis=1)[:, ::step]
        expected = {
            "half": as_pairs(np.fft.rfft(frames * window)),
            "whole": as_pairs(np.fft.fft(frames)),
            "flat": as_pairs(np.fft.rfft(frames * window)),
        }
        actual = run_model(library, {"x": x, "step": np.array(step)}, folder)
        assert_same(actual, expected)


run_tests(globals())
