"""Small language models that carry each kind of state, and loops that step them."""

from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np
import onnx

from support import layers
from support.check_model import MODEL_TOLERANCE, save_model
from support.compare import assert_same
from support.contrib import CONTRIB, contrib_op
from support.graph import Graph, Shape
from support.library import Library
from support.reference import Reference
from support.tensors import Array, Tensors
from support.tools import compile_model

VOCABULARY, WIDTH, HEADS, HEAD_SIZE = 53, 32, 2, 16
CACHE_SHAPE: Shape = ["batch", HEADS, "past", HEAD_SIZE]


class Builder(Graph):
    """The graph of a model, with what its layers share."""

    def __init__(self, opset: int) -> None:
        super().__init__(opset)
        self.ids = self.input("input_ids", ["batch", "length"], np.int64)
        self.mask: str | None = None
        #: The keys and values that the latest attention read.
        self.attended: Sequence[str] = ()

    def past(self, name: str, shape: Shape, dtype: type | None = None) -> str:
        return self.input(f"past.{self._scope[0]}.{name}", shape, dtype)

    def present(
        self, value: str, name: str, shape: Shape, dtype: type | None = None
    ) -> None:
        shape = ["present" if size == "past" else size for size in shape]
        self.output(value, f"present.{self._scope[0]}.{name}", shape, dtype)

    def project(self, x: str, outputs: int = WIDTH, inputs: int = WIDTH) -> str:
        return layers.linear(self, "linear", x, inputs, outputs, bias=False)

    def heads(self, x: str) -> str:
        return layers.split_heads(self, self.project(x), HEAD_SIZE)

    def attention_mask(self) -> str:
        if self.mask is None:
            self.mask = self.input("attention_mask", ["batch", "total"], np.int64)
        return self.mask

    def attend(self, x: str, past: str, window: int | None = None) -> str:
        """Causal attention on `attended`, of which `past` positions are cached."""
        keys, values = self.attended
        cached, length = (self.op("Squeeze", n, [0]) for n in (past, self.size(x, 1)))
        sees = layers.causal_condition(self, past, self.size(x, 1))
        if window:
            total = self.op("Add", cached, length)
            queries = self.op("Unsqueeze", self.op("Range", cached, total, 1), [1])
            distance = self.op("Sub", queries, self.op("Range", 0, total, 1))
            sees = self.op("And", sees, self.op("Less", distance, window))
        mask = self.op("Where", sees, 0.0, -np.inf)
        keys = self.op("Transpose", keys, perm=[0, 1, 3, 2])
        y = layers.eager_attention(self, self.heads(x), keys, values, mask, HEAD_SIZE)
        return self.project(layers.merge_heads(self, y))


Layer = Callable[[Builder, str], str]


def language_model(*mixers: Layer, opset: int = 18) -> onnx.ModelProto:
    g = Builder(opset)
    x = g.op("Gather", g.weight("embedding", [VOCABULARY, WIDTH], 0.3), g.ids)
    for number, mixer in enumerate(mixers):
        with g.scope(str(number)):
            x = g.op("Add", x, mixer(g, layers.rms_norm(g, "norm", x, WIDTH)))
    logits = g.project(layers.rms_norm(g, "norm", x, WIDTH), VOCABULARY)
    g.output(logits, "logits", ["batch", "length", VOCABULARY])
    return g.model()


def convolution(g: Builder, x: str) -> str:
    shape: Shape = ["batch", WIDTH, 3]
    x = g.op("Transpose", g.project(x), perm=[0, 2, 1])
    operands = x, g.weight("filter", [WIDTH, 1, 4]), "", g.past("conv", shape)
    y, state = g.op_with_results(
        2, "CausalConvWithState", *operands, domain=CONTRIB, activation="silu"
    )
    g.present(state, "conv", shape)
    return g.project(g.op("Transpose", y, perm=[0, 2, 1]))


def spelt_convolution(g: Builder, x: str) -> str:
    shape: Shape = ["batch", WIDTH, 2]
    x = g.op("Transpose", g.project(x), perm=[0, 2, 1])
    both = g.op("Concat", g.past("conv", shape), x, axis=2)
    g.present(g.op("Slice", both, [-2], [layers.INT64_MAX], [2]), "conv", shape)
    y = g.op("Conv", both, g.weight("filter", [WIDTH, 1, 3]), group=WIDTH)
    return g.project(g.op("Transpose", y, perm=[0, 2, 1]))


def gated_delta(g: Builder, x: str) -> str:
    shape: Shape = ["batch", HEADS, 6, HEAD_SIZE]
    q, k = (g.op("Mul", g.project(x, HEADS * 6), 0.3) for _ in range(2))
    steepness = g.constant(np.linspace(-0.1, -0.3, HEADS, dtype=np.float32))
    gates = g.project(x, HEADS), g.weight("dt", [HEADS]), steepness, g.project(x, HEADS)
    decay, rate = g.op_with_results(2, "LinearAttentionGate", *gates, domain=CONTRIB)
    y, state = g.op_with_results(
        2,
        "LinearAttention",
        *(q, k, g.project(x), g.past("recurrent", shape), decay, rate),
        domain=CONTRIB,
        q_num_heads=HEADS,
        kv_num_heads=HEADS,
    )
    g.present(state, "recurrent", shape)
    scale = g.weight("scale", [HEAD_SIZE], 0.2, mean=1)
    return g.project(contrib_op(g, "GatedRMSNorm", y, scale, g.project(x)))


def attention(
    window: int | None = None, stored: type = np.float32, rounded: type | None = None
) -> Layer:
    """With a `window`, the model trims its caches, whose type is `stored`.

    New keys and values pass through the type `rounded`, or else through that one.
    """

    def build(g: Builder, x: str) -> str:
        g.attended, label = [], f"past_{window}" if window else "past"
        shape: Shape = ["batch", HEADS, label, HEAD_SIZE]
        for name in ("key", "value"):
            past = g.past(name, shape, stored)
            new = g.cast(g.heads(x), rounded or stored)
            both = g.op("Concat", *(g.cast(p, g.dtype) for p in (past, new)), axis=2)
            g.attended = [*g.attended, both]
            if window:
                both = g.op("Slice", both, [1 - window], [layers.INT64_MAX], [2])
            kept: Shape = ["batch", HEADS, f"after_{label}", HEAD_SIZE]
            g.present(g.cast(both, stored), name, kept, stored)
        return g.attend(x, g.size(past, 2), window)

    return build


def shared_attention(g: Builder, x: str) -> str:
    """Reads the caches of the attention before it."""
    return g.attend(x, g.op("Sub", g.size(g.attended[0], 2), g.size(x, 1)))


def stacked_attention(g: Builder, x: str) -> str:
    shape: Shape = [2, *CACHE_SHAPE]
    past = g.past("both", shape)
    g.attended = [
        g.op("Concat", g.op("Gather", past, half), g.heads(x), axis=2)
        for half in (0, 1)
    ]
    halves = (g.op("Unsqueeze", half, [0]) for half in g.attended)
    g.present(g.op("Concat", *halves, axis=0), "both", shape)
    return g.attend(x, g.size(past, 3))


def side_by_side_attention(g: Builder, x: str) -> str:
    shape: Shape = ["batch", HEADS, "past", 2 * HEAD_SIZE]
    past, new = g.past("both", shape), g.op("Concat", g.heads(x), g.heads(x), axis=3)
    both = g.op("Concat", past, new, axis=2)
    g.present(both, "both", shape)
    g.attended = g.op_with_results(2, "Split", both, axis=3, num_outputs=2)
    return g.attend(x, g.size(past, 2))


def group_query_attention(window: int | None = None) -> Layer:
    """As onnxruntime-genai writes it, with only a label for the caches' head size."""

    def build(g: Builder, x: str) -> str:
        mask = g.attention_mask()
        last = g.op("Sub", g.op("ReduceSum", mask, [1], keepdims=0), 1)
        total = g.op("Gather", g.op("Shape", mask), 1)
        shape: Shape = ["batch", HEADS, "buffer" if window else "past", "kv_cache_dim"]
        angles = np.outer(np.arange(4096), 0.4 ** np.arange(HEAD_SIZE // 2))
        sliding = {"local_window_size": window, "sliding_window_cache": 1}
        y, *caches = g.op_with_results(
            3,
            "GroupQueryAttention",
            *(g.project(x) for _ in range(3)),
            *(g.past(name, shape) for name in ("key", "value")),
            *(g.cast(size, np.int32) for size in (last, total)),
            *(table(angles).astype(np.float32) for table in (np.cos, np.sin)),
            domain=CONTRIB,
            num_heads=HEADS,
            kv_num_heads=HEADS,
            do_rotary=1,
            **(sliding if window else {}),
        )
        for name, cache in zip(("key", "value"), caches, strict=True):
            g.present(cache, name, shape)
        return g.project(y)

    return build


def random_ids(batch: int, length: int, seed: int = 0) -> Array:
    return np.random.default_rng(seed).integers(VOCABULARY, size=(batch, length))


class SourceSteps:
    """Continues one sequence in ONNX Runtime."""

    def __init__(self, model: onnx.ModelProto, reference: Reference | None = None):
        self._reference, self._length = reference or Reference(model), 0
        self._has_mask = any(x.name == "attention_mask" for x in model.graph.input)
        sizes = {"batch": 1, "buffer": 16, "kv_cache_dim": HEAD_SIZE}
        self.state: Tensors = {}
        for value in model.graph.input:
            if value.name.startswith("past"):
                tensor = value.type.tensor_type
                dims = tensor.shape.dim
                shape = [dim.dim_value or sizes.get(dim.dim_param, 0) for dim in dims]
                dtype = onnx.helper.tensor_dtype_to_np_dtype(tensor.elem_type)
                self.state[value.name] = np.zeros(shape, dtype)

    def step(self, ids: Sequence[int] | Array) -> Array:
        """Returns the logits, as [positions, vocabulary]."""
        self._length += len(ids)
        inputs = {"input_ids": np.array([ids]), **self.state}
        if self._has_mask:
            inputs["attention_mask"] = np.ones((1, self._length), np.int64)
        outputs = self._reference.run(inputs)
        self.state = {x: outputs[x.replace("past", "present")] for x in self.state}
        return np.asarray(outputs["logits"][0])


class CachedSteps:
    """Continues a batch in a model that was compiled with --kv-cache."""

    def __init__(self, library: Library, batch: int, dtype: type = np.float32):
        self._library = library
        self.lengths = np.zeros(batch, np.int64)
        self.state: Tensors = {}
        for name, (_, axis) in library.states.items():
            shape = [batch if size < 0 else size for size in library.inputs[name]]
            self.state[name] = np.zeros(shape, dtype if axis >= 0 else np.float32)

    def step(self, ids: Array) -> Array:
        declared = self._library.inputs
        past = self.lengths if declared["past_length"] else self.lengths[0]
        inputs = {"input_ids": ids, "past_length": past, **self.state}
        self.lengths = self.lengths + ids.shape[1]
        if "attention_mask" in declared:
            places = np.arange(declared["attention_mask"][1])
            inputs["attention_mask"] = (places < self.lengths[:, None]).astype(np.int64)
        outputs = self._library.run(inputs)
        # A rank of a pipeline gets only some of the outputs.
        for name, (output, _) in self._library.states.items():
            self.state[name] = outputs.get(output, self.state[name])
        return outputs.get("logits", np.empty(0))


def compile_cached(model: onnx.ModelProto, folder: Path, *flags: str) -> Path:
    # A process that loads one path twice gets the first library again.
    source = save_model(model, folder)
    path = folder / f"model{len(list(folder.glob('*.so')))}.so"
    return compile_model(source, path, *flags)


def check_steps(
    model: onnx.ModelProto,
    library: Library,
    pieces: Sequence[int],
    dtype: type = np.float32,
    tolerance: float = MODEL_TOLERANCE,
) -> None:
    """Feeds two rows in `pieces`, and compares each with the row alone."""
    reference = Reference(model)
    rows = [SourceSteps(model, reference) for _ in range(2)]
    cached = CachedSteps(library, len(rows), dtype)
    for number, length in enumerate(pieces):
        ids, name = random_ids(len(rows), length, number), f"step {number}"
        expected = np.stack([row.step(x) for row, x in zip(rows, ids, strict=True)])
        assert_same({name: cached.step(ids)}, {name: expected}, tolerance)
