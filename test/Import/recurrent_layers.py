# RUN: %python %s %t
"""Linear attention, the causal convolution and their companions keep their values."""

import numpy as np
from onnx.reference import ReferenceEvaluator

from support.check_model import save_model
from support.compare import assert_same
from support.contrib import CONTRIB, normal
from support.graph import Graph
from support.library import CPU_FLAGS, Library
from support.onnx_output import write_onnx
from support.precision import check_autocast
from support.reference import Reference
from support.refusals import assert_model_refused
from support.runner import run_tests
from support.tools import compile_model, count_ops, run_model

# The CPU takes chunks of up to 6 positions, and CUDA of 16.
STEPS = (2, 1), (1, 2), (1, 6), (3, 17), (1, 37)
ROWS = ["batch", "length"]


class Nodes(Graph):
    """Independent nodes in one model, so that they are compiled at once."""

    def __init__(self, opset=18, domain=CONTRIB):
        super().__init__(opset)
        self._domain, self._draws = domain, {}

    def random(self, shape, change=lambda x: x):
        name = self.input(f"x{len(self._draws)}", shape)
        self._draws[name] = shape, change
        return name

    def add(self, op_type, operands, shapes, **attributes):
        results = self.op_with_results(
            len(shapes), op_type, *operands, domain=self._domain, **attributes
        )
        for result, shape in zip(results, shapes, strict=True):
            self.output(result, result.replace(":", "."), shape)

    def draw(self, batch, length):
        random, sizes = (
            np.random.default_rng(length),
            {"batch": batch, "length": length},
        )
        return {
            name: change(normal(random, *(sizes.get(size, size) for size in shape)))
            for name, (shape, change) in self._draws.items()
        }

    def data_sets(self):
        return {f"{b}x{n}": self.draw(b, n) for b, n in STEPS}


def check(g, folder, op_counts, expect=None, via_onnx=True):
    model, data_sets = g.model(), g.data_sets()
    source, expect = save_model(model, folder), expect or Reference(model).run
    found = count_ops(compile_model(source, folder / "out.mlir"))
    assert {op: found[op] for op in op_counts} == op_counts and not found["opaque"]
    path = compile_model(source, folder / "model.so", *CPU_FLAGS)
    with Library(path, threads=2) as library:
        for inputs in data_sets.values():
            assert_same(library.run(inputs), expect(inputs))
    if via_onnx:
        write_onnx(source).check_values(model, data_sets)


def add_attention(g, rule, heads, sizes, per_row=False, has_state=True, **attributes):
    """`heads` are those of the queries, keys and values."""
    (queries, keys, values), (depth, width) = heads, sizes
    state = ["batch", values, depth, width]
    operands = [
        g.random([*ROWS, queries * depth]),
        # The delta rule is stable for keys that are no longer than 1.
        g.random([*ROWS, keys * depth], lambda x: np.tanh(x) * depth**-0.5),
        g.random([*ROWS, values * width]),
        g.random(state) if has_state else "",
        "",
        "",
    ]
    if "gated" in rule:
        operands[4] = g.random([*ROWS, values * depth**per_row], lambda x: -abs(x) / 4)
    if "delta" in rule:
        operands[5] = g.random([*ROWS, values], lambda x: abs(np.tanh(x)))
    attributes = {"q_num_heads": queries, "kv_num_heads": values} | attributes
    shapes = [*ROWS, max(queries, values) * width], state
    g.add("LinearAttention", operands, shapes, update_rule=rule, **attributes)


def add_convolution(g, channels, taps, has_bias=True, has_state=True, **attributes):
    history = (taps - 1) * attributes.get("dilation", 1)
    shapes = [["batch", channels, size] for size in ("length", history)]
    if attributes.get("channels_last"):
        shapes = [[batch, size, channels] for batch, _, size in shapes]
    operands = (
        g.random(shapes[0]),
        g.weight("filter", [channels, 1, taps]),
        g.weight("bias", [channels]) if has_bias else "",
        g.random(shapes[1]) if has_state else "",
    )
    g.add("CausalConvWithState", operands, shapes, **attributes)


def both_layers(opset=18, domain=CONTRIB):
    g = Nodes(opset, domain)
    add_attention(g, "gated_delta", (4, 2, 2), (5, 7))
    add_attention(g, "gated", (1, 1, 1), (3, 2), per_row=True)
    add_convolution(g, 5, 4, activation="silu")
    return g


def test_linear_attention(folder):
    g = Nodes()
    add_attention(g, "linear", (2, 2, 2), (4, 5), has_state=False)
    add_attention(g, "gated", (6, 2, 2), (7, 3), per_row=True, scale=0.7)
    add_attention(g, "gated", (1, 1, 1), (1, 1))
    add_attention(g, "delta", (2, 1, 6), (3, 17))
    add_attention(g, "gated_delta", (2, 2, 4), (33, 70))
    add_attention(g, "gated_delta", (8, 2, 4), (9, 5), per_row=True)
    check(g, folder, {"linear_attention": 6})


def test_decay_that_forgets_everything(folder):
    g = Nodes()
    shapes = [*ROWS, 6], ["batch", 2, 3, 3]
    operands = [g.random(shape) for shape in (*[shapes[0]] * 3, shapes[1])]
    operands.append(
        g.random([*ROWS, 2], lambda x: np.where(x > 1, -np.inf, -90 * x**2))
    )
    heads = {"q_num_heads": 2, "kv_num_heads": 2}
    g.add("LinearAttention", operands, shapes, update_rule="gated", **heads)
    check(g, folder, {"linear_attention": 1})


def test_convolution(folder):
    g = Nodes()
    add_convolution(g, 131, 4, activation="silu")
    add_convolution(g, 3, 3, has_bias=False, dilation=4)
    add_convolution(g, 17, 2, channels_last=1, activation="swish")
    add_convolution(g, 1, 5, has_state=False)
    add_convolution(g, 2, 1)
    check(g, folder, {"causal_conv": 5})


def test_opset_27(folder):
    check(both_layers(27, ""), folder, {"linear_attention": 2, "causal_conv": 1})


def test_opset_29(folder):
    """ONNX Runtime lacks it, so the values come from ONNX's NumPy code."""
    g = Nodes(29, "")
    add_attention(g, "gated_delta", (2, 2, 6), (5, 3), kv_num_heads=2, v_num_heads=6)
    add_convolution(g, 5, 3, dilation=2)
    evaluator = ReferenceEvaluator(g.model())

    def expect(inputs):
        outputs = evaluator.run(None, inputs)
        return dict(zip(evaluator.output_names, outputs, strict=True))

    check(g, folder, {"linear_attention": 1, "causal_conv": 1}, expect, via_onnx=False)


def test_gated_delta_net(folder):
    g = Nodes()
    for gate, rows in (("softplus", []), ("sigmoid", [5])):
        shapes = [*ROWS, 4, 3], ["batch", 4, 3, 5]
        operands = [g.random([*ROWS, 2, 5]), g.random([*ROWS, 2, 5])]
        operands += g.random(shapes[0]), "", g.random([*ROWS, 4, *rows])
        operands += g.random([*ROWS, 4]), g.random(shapes[1])
        operands += g.weight("a_log", [4]), g.weight("dt_bias", [4, *rows])
        activations = {"gate_activation": gate, "beta_activation": "sigmoid"}
        g.add("GatedDeltaNet", operands, shapes, qk_l2_norm=1, **activations)
    check(g, folder, {"linear_attention": 2})


def test_gates_and_gated_norms(folder):
    g, shape = Nodes(), [*ROWS, 15]
    # A softplus must not overflow.
    operands = [g.random(shape, lambda x: 60 * x), g.weight("dt_bias", [15])]
    operands += g.weight("scale", [15]), g.random(shape)
    g.add("LinearAttentionGate", operands, [shape, shape])
    g.add("LinearAttentionGate", operands[:3], [shape])
    for activation, size in (("silu", 5), ("sigmoid", 15)):
        operands = g.random(shape), g.weight("scale", [size]), g.random(shape)
        g.add("GatedRMSNorm", operands, [shape], activation=activation, epsilon=0.01)
    g.add("GatedAdd", [g.random(shape), g.random(shape), g.random([*ROWS, 1])], [shape])
    check(g, folder, {"norm": 2})


def test_multimodal_rotation(folder):
    g = Nodes()
    positions = g.cast(g.random([3, *ROWS], lambda x: abs(x) * 30 % 40), np.int64)
    for shape, sections, attributes in (
        ([*ROWS, 32], [2, 3, 3], {}),
        ([*ROWS, 32], [4, 2, 2], {"mrope_layout": 1, "interleaved": 1}),
        (["batch", 2, "length", 16], [0, 3, 1], {"rotary_embedding_dim": 8}),
        (["batch", 2, "length", 10], [3, 1, 1], {"mrope_layout": 1, "scale": 0.5}),
    ):
        tables = (g.weight(name, [40, sum(sections)]) for name in ("cos", "sin"))
        operands = g.random(shape), positions, *tables
        attributes |= {"mrope_section": sections, "num_heads": 2}
        g.add("MRotaryEmbedding", operands, [shape], **attributes)
    check(g, folder, {"rope": 4})


def test_without_tuned_kernels(folder):
    g = both_layers()
    source, inputs = save_model(g.model(), folder), g.draw(2, 7)
    actual = run_model(source, inputs, folder, "--plain")
    assert_same(actual, Reference(source).run(inputs))


def test_autocast(folder):
    g = both_layers()
    for narrow in ("f16", "bf16"):
        check_autocast(g.model(), folder, g.draw(2, 17), narrow)


def test_refusals(folder):
    for phrase, attributes in (
        ("the update rule 'other' is unknown", {"update_rule": "other"}),
        ("lacks an input that its update rule needs", {"update_rule": "gated"}),
        ("a window of states is not supported", {"state_window": 2}),
    ):
        g = Nodes()
        operands = [g.random([*ROWS, 4])] * 3
        attributes |= {"q_num_heads": 2, "kv_num_heads": 2}
        g.add(
            "LinearAttention", operands, [[*ROWS, 4], ["batch", 2, 2, 2]], **attributes
        )
        source = save_model(g.model(), folder)
        assert_model_refused(source, folder, "LinearAttention", phrase)
    g = Nodes()
    add_convolution(g, 2, 3, activation="relu")
    source = save_model(g.model(), folder)
    assert_model_refused(source, folder, "the activation 'relu' is unknown")


run_tests(globals())
