"""A layer of routed experts in each of its spellings, and its inputs.

A layer reads the inputs `x` and `logits`, so that a test decides the routing.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import onnx

from support import layers
from support.check_model import save_model
from support.compare import differences
from support.contrib import contrib_op, normal
from support.graph import Graph
from support.library import Library
from support.reference import Reference
from support.tensors import Array, Tensors
from support.tools import compile_model, count_ops

#: Gives an expert's hidden values, from its gate and its up projection if any.
Activation = Callable[[Graph, str, str], str]
Builder = Callable[[Graph], str]


def gated(function: Callable[[Graph, str], str]) -> Activation:
    def activate(g: Graph, gate: str, up: str) -> str:
        return g.op("Mul", function(g, gate), up) if up else function(g, gate)

    return activate


def relu(g: Graph, x: str) -> str:
    return g.op("Relu", x)


def clamped(g: Graph, gate: str, up: str) -> str:
    gate, up = g.op("Clip", gate, "", 0.75), g.op("Clip", up, -0.75, 0.75)
    gate = g.op("Mul", gate, g.op("Sigmoid", g.op("Mul", gate, 1.702)))
    return g.op("Mul", g.op("Add", up, 1.0), gate)


def clamped_late(g: Graph, gate: str, up: str) -> str:
    gate = g.op("Min", layers.silu(g, gate), 0.5)
    return g.op("Mul", gate, g.op("Clip", up, -0.5, 0.5))


def random_matrices(random: np.random.Generator, *shape: int) -> Array:
    return normal(random, *shape) / np.float32(shape[1] ** 0.5)


@dataclass(frozen=True)
class Experts:
    """With the same seed, all spellings but `qmoe` have the same values."""

    width: int = 19
    hidden: int = 37
    count: int = 5
    slots: int = 2
    activation: Activation = gated(layers.silu)  # noqa: RUF009
    has_up: bool = True
    has_bias: bool = False
    weighs_input: bool = False
    seed: int = 0
    #: Draws a stack of [experts, inputs, outputs].
    draw: Callable[..., Array] = random_matrices

    def model(self, builders: Mapping[str, Builder], **options: Any) -> onnx.ModelProto:
        """Has an output for each builder. `options` are those of the Graph."""
        g = Graph(**options)
        g.input("x", ["tokens", self.width])
        g.input("logits", ["tokens", self.count])
        for name, build in builders.items():
            with g.scope(name):
                g.output(build(g), name, ["tokens", self.width])
        return g.model()

    def inputs(self, tokens: int, dtype: Any = np.float32) -> Tensors:
        """The logits are far enough apart that no rounding changes a choice."""
        random = np.random.default_rng(tokens)
        ranks = random.random((tokens, self.count)).argsort(axis=1)
        logits = (ranks * 0.25).astype(dtype)
        return {"x": normal(random, tokens, self.width).astype(dtype), "logits": logits}

    def data_sets(
        self, dtype: Any = np.float32, crowd: int = 150
    ) -> dict[str, Tensors]:
        sizes = {"mixed": 23, "one_token": 1, "idle_ends": 7, "crowded": crowd}
        sets = {name: self.inputs(size, dtype) for name, size in sizes.items()}
        sets["idle_ends"]["logits"][:, [0, -1]] = -3, -4
        sets["crowded"]["logits"][:, 1] = self.count * 0.25
        return sets

    def weights(self) -> Tensors:
        random = np.random.default_rng(self.seed)
        inward, outward = (self.width, self.hidden), (self.hidden, self.width)
        weights = {}
        for name, shape in {"gate": inward, "up": inward, "down": outward}.items():
            if name != "up" or self.has_up:
                weights[name] = self.draw(random, self.count, *shape)
                if self.has_bias:
                    weights[f"{name}_bias"] = normal(random, self.count, shape[1]) / 3
        return weights

    def route(self, g: Graph) -> tuple[str, str]:
        # As from a router, there is provably a row for each token.
        logits = g.op("Reshape", "logits", g.shape(g.size("x", 0), self.count))
        scores = g.op("Softmax", logits)
        shares, chosen = g.op_with_results(2, "TopK", scores, [self.slots])
        return g.op("Div", shares, g.op("ReduceSum", shares, [-1])), chosen

    def gathered(self, g: Graph) -> str:
        """Each token gathers its experts' matrices."""
        shares, chosen = self.route(g)

        def pick(name: str, stack: Array) -> str:
            stack = stack if stack.ndim == 3 else stack[:, None]
            return g.op("Gather", g.constant(stack, name), chosen)

        x, shares = g.op("Unsqueeze", "x", [1, 2]), g.op("Unsqueeze", shares, [2, 3])
        terms = g.op("Squeeze", self._apply(g, x, shares, pick), [2])
        return g.op("ReduceSum", terms, [1], keepdims=0)

    def scattered(self, g: Graph) -> str:
        """Each expert finds its tokens with a NonZero, and adds to them."""
        shares, chosen = self.route(g)
        one_hot = g.op("OneHot", chosen, self.count, [0, 1])
        masks = g.op("Transpose", one_hot, perm=[2, 1, 0])
        total = g.op("Expand", 0.0, g.op("Shape", "x"))
        for expert in range(self.count):
            places = g.op("NonZero", g.op("Gather", masks, expert))
            slots, tokens = (g.op("Gather", places, axis) for axis in (0, 1))
            flat = g.op("Add", g.op("Mul", tokens, self.slots), slots)
            share = g.op("Gather", g.op("Reshape", shares, [-1, 1]), flat)
            rows = self._apply_one(g, expert, g.op("Gather", "x", tokens), share)
            indices = g.op("Unsqueeze", tokens, [1])
            total = g.op("ScatterND", total, indices, rows, reduction="add")
        return total

    def dense(self, g: Graph) -> str:
        """All experts take all tokens in one product, and most weigh nothing."""
        shares, chosen = self.route(g)
        zeros = g.op("Expand", 0.0, g.op("Shape", "logits"))
        table = g.op("ScatterElements", zeros, chosen, shares, axis=1)
        table = g.op("Unsqueeze", g.op("Transpose", table), [2])

        def pick(name: str, stack: Array) -> str:
            return g.constant(stack if stack.ndim == 3 else stack[:, None], name)

        x = g.op("Expand", "x", [self.count, 1, 1])
        return g.op("ReduceSum", self._apply(g, x, table, pick), [0], keepdims=0)

    def unrolled(self, g: Graph) -> str:
        """As `dense`, but one expert after another."""
        shares, chosen = self.route(g)
        total = ""
        for expert in range(self.count):
            is_chosen = g.cast(g.op("Equal", chosen, expert), g.dtype)
            share = g.op("ReduceSum", g.op("Mul", is_chosen, shares), [1])
            term = self._apply_one(g, expert, "x", share)
            total = g.op("Add", total, term) if total else term
        return total

    def grouped(self, g: Graph) -> str:
        """With GroupedMatMul, which needs opset 29. Each slot is a row."""
        shares, chosen = self.route(g)
        chosen = g.op("Reshape", chosen, [-1, 1])
        rows = g.op("Expand", g.op("Unsqueeze", "x", [1]), [1, self.slots, 1])
        weights = {k: g.constant(v, k) for k, v in self.weights().items()}

        def project(name: str, x: str) -> str:
            x = g.op("Reshape", x, [-1, self.hidden if name == "down" else self.width])
            bias = [weights[f"{name}_bias"]] if self.has_bias else []
            return g.op("GroupedMatMul", x, weights[name], chosen, *bias)

        up = project("up", rows) if self.has_up else ""
        y = project("down", self.activation(g, project("gate", rows), up))
        y = g.op("Reshape", y, [-1, self.slots, self.width])
        y = g.op("Mul", y, g.op("Unsqueeze", shares, [2]))
        return g.op("ReduceSum", y, [1], keepdims=0)

    def moe(self, g: Graph, **attributes: Any) -> str:
        """ONNX Runtime's operator. `attributes` say what the activation is."""
        operands = [
            "" if array is None else array.astype(g.dtype)
            for pair in self._interleaved()
            for array in pair
        ]
        attributes = self._attributes() | attributes
        return contrib_op(g, "MoE", "x", "logits", *operands, **attributes)

    def qmoe(
        self,
        g: Graph,
        bits: int,
        block: int = 0,
        has_zeros: bool = False,
        router_weights: str = "",
        **attributes: Any,
    ) -> str:
        """ONNX Runtime's quantised operator, with random bytes for matrices."""
        random = np.random.default_rng([bits, block])
        operands: list[Any] = []
        zeros: list[Any] = []
        for stack, bias in self._interleaved():
            _, rows, depth = stack.shape
            groups = (self.count, rows, depth // block) if block else (self.count, rows)
            scales = random.uniform(1, 2, groups) / 2 ** (bits - 1) / depth**0.5
            packed = (self.count, rows, depth * bits // 8)
            operands += [
                random.integers(256, size=packed, dtype=np.uint8),
                scales.astype(g.dtype),
                "" if bias is None else bias.astype(g.dtype),
            ]
            packed_zeros = (*groups[:-1], -(-groups[-1] * bits // 8))
            points = random.integers(256, size=packed_zeros, dtype=np.uint8)
            zeros.append(points if has_zeros else "")
        operands += ["", "", "", *zeros, "", router_weights]
        attributes = self._attributes() | {"expert_weight_bits": bits} | attributes
        attributes |= {"block_size": block} if block else {}
        return contrib_op(g, "QMoE", "x", "logits", *operands, **attributes)

    def _attributes(self) -> dict[str, Any]:
        common = {"k": self.slots, "normalize_routing_weights": 1}
        if self.has_up:
            return common | {"activation_type": "swiglu", "swiglu_fusion": 1}
        return common | {"activation_type": "silu"}

    def _interleaved(self) -> list[tuple[Array, Array | None]]:
        """Two stacks of [experts, outputs, inputs], each with its bias."""
        weights = self.weights()

        def join(names: list[str]) -> Array:
            both = np.stack([weights[name] for name in names], axis=-1)
            return both.reshape(*both.shape[:-2], -1)

        return [
            (
                join(names).swapaxes(1, 2),
                join([f"{name}_bias" for name in names]) if self.has_bias else None,
            )
            for names in (["gate", "up"][: 1 + self.has_up], ["down"])
        ]

    def _apply_one(self, g: Graph, expert: int, x: str, share: str) -> str:
        with g.scope(str(expert)):
            return self._apply(
                g, x, share, lambda name, stack: g.constant(stack[expert], name)
            )

    def _apply(
        self, g: Graph, x: str, share: str, pick: Callable[[str, Array], str]
    ) -> str:
        weights = {k: pick(k, v.astype(g.dtype)) for k, v in self.weights().items()}

        def project(name: str, x: str) -> str:
            y = g.op("MatMul", x, weights[name])
            return g.op("Add", y, weights[f"{name}_bias"]) if self.has_bias else y

        x = g.op("Mul", x, share) if self.weighs_input else x
        up = project("up", x) if self.has_up else ""
        y = project("down", self.activation(g, project("gate", x), up))
        return y if self.weighs_input else g.op("Mul", y, share)


def spell(experts: Experts, *spellings: str, **options: Any) -> onnx.ModelProto:
    """An output for each spelling. Their weights differ, or they would be merged."""
    builders = {
        name: getattr(replace(experts, seed=seed), name)
        for seed, name in enumerate(spellings)
    }
    return experts.model(builders, **options)


def check_experts(
    model: onnx.ModelProto,
    folder: Path,
    data_sets: Mapping[str, Tensors],
    *flags: str,
    expected: Callable[[Tensors], Tensors] | None = None,
    fused: int | None = None,
    tolerance: float | None = None,
) -> None:
    """Each output is one `weft.moe`, and has ONNX Runtime's values or `expected`."""
    source = save_model(model, folder)
    fused = len(model.graph.output) if fused is None else fused
    found = count_ops(compile_model(source, folder / "out.mlir", *flags))["moe"]
    problems = [f"{found} weft.moe, expected {fused}"] * (found != fused)
    expected = expected or Reference(model).run
    with Library(compile_model(source, folder / "model.so", *flags), 2) as library:
        for name, inputs in data_sets.items():
            lines = differences(library.run(inputs), expected(inputs), tolerance)
            problems += [f"{name}, {line}" for line in lines]
        # ONNX Runtime cannot run every spelling without tokens.
        outputs = library.run({name: array[:0] for name, array in inputs.items()})
        problems += differences(outputs, dict.fromkeys(outputs, inputs["x"][:0]))
    if problems:
        raise AssertionError("\n".join(problems))
