# RUN: %python %s %t
"""What --train cannot do is refused by name."""

import numpy as np
import onnx

from support.check_model import save_model
from support.decoder import Decoder
from support.external_data import affine_model
from support.graph import Graph
from support.refusals import assert_refused
from support.runner import run_tests
from support.tools import compile_model


def refuse(source, flags, *phrases, output="out.mlir"):
    command = ["opt-tool", source, *flags.split(), "-o", source.with_name(output)]
    assert_refused(command, source.parent, *phrases)


def test_flags(folder):
    source = save_model(Decoder(layer_count=2).model(), folder)
    for flag in (
        "--quantize=int8",
        "--kv-cache=8",
        "--autocast=f16",
        "--io-types=narrow --autocast=bf16",
        "--pipeline-stages=2",
        "--layers-per-stage=1,1",
        "--head=argmax",
        "--verify",
        "--emit=linalg",
    ):
        refuse(source, f"--train {flag}", "--train does not", flag.split("=")[0])
    refuse(source, "--train", "ONNX output", output="out.onnx")
    for flag in ("--optimizer=sgd", "--recompute", "--trainable=q", "--epsilon=1"):
        refuse(source, flag, flag.split("=")[0] + " needs --train")
    for flags, phrase in {
        "--learning-rate=-1": "--learning-rate needs",
        "--weight-decay=nan": "--weight-decay needs",
        "--betas=0.9": "--betas needs",
        "--betas=0.9,1": "below 1",
        "--optimizer=sgd --betas=0.9,0.9": "--betas needs",
        "--momentum=0.9": "--optimizer=sgd",
        "--optimizer=prodigy --optimizer-state=int8": "Prodigy",
        "--trainable=absent": "'absent' matches",
        "--trainable=(": "'('",
    }.items():
        refuse(source, f"--train {flags}", phrase)


def test_no_loss(folder):
    refuse(save_model(affine_model(), folder), "--train", "nothing to train on")


def product_loop(g, x):
    body = onnx.parser.parse_graph("""
        body (int64 round, bool go, float[4] y) => (bool more, float[4] z) {
          more = Identity(go)
          z = Mul(y, y)
        }""")
    return g.op("Loop", g.input("rounds", [], np.int64), np.True_, x, body=body)


def test_ops_without_a_derivative(folder):
    for build, name in (
        (lambda g, x: g.op("ReduceProd", x), "weft.reduce"),
        (lambda g, x: g.op("Det", g.op("Reshape", x, [2, 2])), "'Det'"),
        (product_loop, "Loop"),
    ):
        g = Graph()
        y = build(g, g.op("Mul", g.input("x", [4]), g.weight("early", [4])))
        y = g.op("Mul", y, g.weight("late", [4]))
        g.output(g.op("ReduceSum", y, keepdims=0), "loss", [])
        source = save_model(g.model(), folder)
        refuse(source, "--train", "cannot train through", name)
        step = compile_model(
            source, folder / "step.mlir", "--train", "--trainable=late"
        )
        assert "weight:late" in step.read_text()
        assert "weight:early" not in step.read_text()


run_tests(globals())
