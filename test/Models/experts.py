# RUN: %python %s %t
"""Each spelling of routed experts becomes one op, and keeps its values."""

import os
import re
from dataclasses import replace
from functools import partial

import numpy as np

from support import layers
from support.check_model import save_model
from support.experts import (
    Experts,
    check_experts,
    clamped,
    clamped_late,
    gated,
    relu,
    spell,
)
from support.graph import Graph
from support.onnx_output import write_onnx
from support.precision import TOLERANCES
from support.ranks import check_placed
from support.reference import Reference
from support.refusals import assert_inputs_refused
from support.runner import run_tests
from support.tools import count_ops
from support.training import (
    KEEP_GRADIENTS,
    compile_step,
    initializers,
    slope,
    train,
    with_weights,
)

# Or ONNX Runtime rounds the input of a QMoE that has blocks of 8 bits.
os.environ["ORT_QMOE_CPU_QNBIT_GEMM"] = "0"

PLAIN = Experts()
BIASED = Experts(has_bias=True)
# QMoE's blocks must divide both widths.
WHOLE_BLOCKS = Experts(width=32, hidden=96, has_bias=True)
PRIMITIVE = ("gathered", "scattered", "dense", "unrolled")


def test_spellings(folder):
    check_experts(spell(BIASED, *PRIMITIVE, "moe"), folder, BIASED.data_sets(crowd=40))


def test_one_slot_and_widths_of_several_tiles(folder):
    experts = Experts(width=67, hidden=301, count=3, slots=1)
    check_experts(spell(experts, *PRIMITIVE), folder, experts.data_sets())


def test_grouped_matmul(folder):
    """ONNX Runtime lacks the operator, and runs the gathered spelling."""
    cases = {"biased": BIASED, "no_up": replace(PLAIN, has_up=False)}
    model = PLAIN.model({name: e.grouped for name, e in cases.items()}, opset=29)
    same = Reference(PLAIN.model({name: e.gathered for name, e in cases.items()}))
    check_experts(model, folder, PLAIN.data_sets(), expected=same.run)


def test_given_indices(folder):
    """Unlike a router's, they may repeat and count from the end."""

    class Given(Experts):
        def route(self, g):
            shape = ["tokens", self.slots]
            return g.input("shares", shape), g.input("indices", shape, np.int32)

    inputs = PLAIN.inputs(3) | {
        "shares": np.float32([[1, -2], [0, 3], [0.5, 0.5]]),
        "indices": np.int32([[-1, 4], [2, 2], [-5, 1]]),
    }
    check_experts(spell(Given(), "gathered"), folder, {"given": inputs})
    inputs["indices"][1, 0] = PLAIN.count
    assert_inputs_refused(
        folder / "model.so", inputs, folder, "index 5 is out of range"
    )


def test_weighted_input(folder):
    model = spell(replace(PLAIN, weighs_input=True), *PRIMITIVE)
    check_experts(model, folder, PLAIN.data_sets())


def test_weighted_input_with_biases(folder):
    model = spell(replace(BIASED, weighs_input=True), "gathered", "scattered")
    check_experts(model, folder, PLAIN.data_sets(crowd=40))


def test_biases_of_experts_that_were_not_chosen(folder):
    """With an input of zeros they still add their biases, so they are not routed."""
    model = spell(replace(BIASED, weighs_input=True), "dense", "unrolled")
    check_experts(model, folder, PLAIN.data_sets(), fused=0)


def test_activations(folder):
    def without_up(function):
        return replace(BIASED, activation=gated(function), has_up=False)

    cases = {
        "relu": without_up(relu),
        "relu_squared": without_up(lambda g, x: g.op("Pow", relu(g, x), 2.0)),
        "gelu": without_up(layers.gelu_erf),
        "geglu": replace(PLAIN, activation=gated(layers.gelu_tanh)),
        "bilinear": replace(PLAIN, activation=gated(lambda g, x: x)),
        "clamped": replace(BIASED, activation=clamped),
        "clamped_late": replace(PLAIN, activation=clamped_late),
    }
    model = PLAIN.model({name: each.gathered for name, each in cases.items()})
    check_experts(model, folder, PLAIN.data_sets(crowd=40))


QMOE = {
    "rows_2": {"bits": 2, "has_zeros": True},
    "rows_4": {"bits": 4},
    "rows_4_zeros": {"bits": 4, "has_zeros": True},
    "rows_8": {"bits": 8, "has_zeros": True},
    "blocks_2": {"bits": 2, "block": 16},
    "blocks_4": {"bits": 4, "block": 32, "swiglu_limit": 0.8, "activation_beta": 1.0},
    "blocks_4_zeros": {"bits": 4, "block": 16, "has_zeros": True},
    "blocks_8": {"bits": 8, "block": 32, "has_zeros": True},
    "given_shares": {"bits": 4, "router_weights": "logits"},
}


def qmoe_model(*names):
    builders = {name: partial(WHOLE_BLOCKS.qmoe, **QMOE[name]) for name in names}
    return WHOLE_BLOCKS.model(builders)


def test_qmoe(folder):
    check_experts(qmoe_model(*QMOE), folder, WHOLE_BLOCKS.data_sets(crowd=9))


def on_grid(lowest, highest):
    """Draws matrices that quantise exactly: each block reaches both ends."""

    def draw(random, *shape):
        steps = random.integers(lowest, highest + 1, shape)
        steps[:, 0::32], steps[:, 1::32] = lowest, highest
        scales = 2.0 ** random.integers(-3, -1, (shape[0], 1, shape[2])) / (highest + 1)
        return (steps * scales).astype(np.float32)

    return draw


def check_quantised(folder, scheme, draw):
    experts = Experts(width=38, hidden=70, has_bias=True, draw=draw)
    model, flag = spell(experts, "gathered", "scattered", "moe"), f"--quantize={scheme}"
    data_sets = experts.data_sets(crowd=40)
    exact = folder / "exact"
    check_experts(model, exact, data_sets, flag, "--quantize-activations=float")
    ir = (exact / "out.mlir").read_text()
    assert not re.search(r"weft\.weight .*[<x](38x70|70x38|140x38)xf32", ir)
    # Rounding to int8 is as coarse as rounding to bf16.
    check_experts(model, folder, data_sets, flag, tolerance=TOLERANCES["bf16"])


def test_int8(folder):
    check_quantised(folder, "int8", on_grid(-127, 127))


def test_int4(folder):
    check_quantised(folder, "int4", on_grid(-8, 7))


def test_autocast(folder):
    model = spell(BIASED, "gathered", "scattered", "moe")
    for narrow, tolerance in TOLERANCES.items():
        flag, data_sets = f"--autocast={narrow}", BIASED.data_sets(crowd=40)
        check_experts(model, folder / narrow, data_sets, flag, tolerance=tolerance)
        ir = (folder / narrow / "out.mlir").read_text()
        assert ir.count(f"tensor<5x37x19x{narrow}>) gate_bias") == 3


def check_sharded(model, folder, experts, shards, *flags):
    data_sets = [experts.inputs(tokens) for tokens in (23, 1)]
    check_placed(model, folder, data_sets, *flags, shards=shards)
    counts, count = count_ops(folder / "out.mlir"), len(model.graph.output)
    assert (counts["moe"], counts["all_reduce"]) == (count, count), counts


def test_sharded(folder):
    experts = replace(BIASED, hidden=48)
    check_sharded(spell(experts, "gathered", "scattered", "moe"), folder, experts, 2)


def test_sharded_unevenly(folder):
    check_sharded(spell(BIASED, "dense"), folder, BIASED, 3)


def test_sharded_qmoe(folder):
    check_sharded(qmoe_model("rows_4_zeros", "blocks_4"), folder, WHOLE_BLOCKS, 3)


def test_onnx_output_of_primitives(folder):
    model = spell(replace(BIASED, activation=clamped), *PRIMITIVE)
    output = write_onnx(save_model(model, folder))
    output.check_values(model, BIASED.data_sets())
    assert "com.microsoft" not in output.opsets()


def test_onnx_output_keeps_moe(folder):
    builders = {
        "swiglu": partial(BIASED.moe, swiglu_limit=0.8, activation_alpha=1.702),
        "unnormalised": partial(PLAIN.moe, normalize_routing_weights=0),
        "gelu": partial(replace(BIASED, has_up=False).moe, activation_type="gelu"),
    }
    model = PLAIN.model(builders)
    output = write_onnx(save_model(model, folder))
    output.check_values(model, PLAIN.data_sets())
    assert output.op_counts()["MoE"] == len(builders), output.op_counts()


def test_onnx_output_keeps_qmoe(folder):
    names = ("rows_4", "blocks_2", "blocks_4", "blocks_4_zeros")
    output = write_onnx(save_model(qmoe_model(*names), folder))
    assert output.op_counts()["QMoE"] == len(names), output.op_counts()


def test_onnx_output_quantises_each_expert_apart(folder):
    experts = Experts(width=38, hidden=70, draw=on_grid(-127, 127))
    model = spell(experts, "moe")
    output = write_onnx(save_model(model, folder), "--quantize=int8")
    output.check_values(model, experts.data_sets())
    assert output.op_counts()["DequantizeLinear"] == 3 * experts.count


def test_onnx_output_of_qmoe(folder):
    model = qmoe_model(*QMOE)
    write_onnx(save_model(model, folder)).check_values(model, WHOLE_BLOCKS.data_sets())


def training_model(build, experts):
    g = Graph()
    g.input("x", ["tokens", experts.width])
    g.input("logits", ["tokens", experts.count])
    y = g.op("Mul", build(g), g.input("target", ["tokens", experts.width]))
    g.output(g.op("ReduceSum", y, keepdims=0), "loss", [])
    return g.model()


def check_gradients(folder, build):
    model, batch = training_model(build, BIASED), BIASED.inputs(6)
    batch["target"] = np.cos(batch["x"])
    batch["logits"][:, 2] = -3  # An idle expert.
    step = compile_step(model, folder, *KEEP_GRADIENTS)
    gradients = train(step, [batch], folder).part("velocity")
    weights = {k: v for k, v in initializers(model).items() if v.size >= BIASED.width}
    random = np.random.default_rng(0)

    def loss(changed):
        return float(Reference(with_weights(model, changed)).run(batch)["loss"])

    for name, weight in weights.items():
        direction = random.normal(size=weight.shape)
        expected = slope(loss, weights, name, direction, 1e-3)
        actual = (gradients[name] * direction).sum()
        assert np.isclose(actual, expected, 1e-2, 1e-2), (name, actual, expected)


def test_gradients_of_gathered(folder):
    check_gradients(folder, BIASED.gathered)


def test_gradients_of_scattered(folder):
    check_gradients(folder, BIASED.scattered)


def test_gradients_of_moe(folder):
    check_gradients(folder, BIASED.moe)


run_tests(globals())
