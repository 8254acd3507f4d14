# RUN: %python %s %t
"""Every flag applies to a decoder of contrib ops, as ONNX Runtime's tools build it."""

from dataclasses import dataclass

import numpy as np
import onnx

from support import layers
from support.check_model import MODEL_TOLERANCE, save_model
from support.compare import assert_same
from support.contrib import CONTRIB, check_contrib, contrib_op
from support.decoder import Decoder, pad_inputs, trim_caches
from support.graph import Graph
from support.precision import check_autocast
from support.ranks import check_placed
from support.reference import Reference
from support.runner import run_tests
from support.tools import compile_model, count_ops, run_model, run_tool

CAPACITY = 16


@dataclass(frozen=True)
class ContribDecoder(Decoder):
    #: Whether GroupQueryAttention rotates, or RotaryEmbedding does by position ids.
    rotates_inside: bool = True

    def inputs(self, *arguments, **options):
        inputs = super().inputs(*arguments, **options)
        if self.rotates_inside:
            del inputs["position_ids"]
        return inputs

    def model(self):
        g = Graph(opset=21)
        ids = g.input("input_ids", ["batch", "length"], np.int64)
        mask = g.input("attention_mask", ["batch", "total"], np.int64)
        if not self.rotates_inside:
            g.input("position_ids", ["batch", "length"], np.int64)
        last = g.op("Sub", g.op("ReduceSum", mask, [1]), [1])
        total = g.op("Gather", g.op("Shape", mask), 1)
        lengths = g.cast(last, np.int32), g.cast(total, np.int32)
        rates = 10000 ** -(np.arange(0, self.head_size, 2) / self.head_size)
        angles = np.outer(np.arange(64), rates).astype(np.float32)
        tables = g.constant(np.cos(angles)), g.constant(np.sin(angles))

        x = g.op("Gather", g.weight("embedding", [self.vocabulary, self.width]), ids)
        normed = layers.rms_norm(g, "norm", x, self.width)
        for layer in range(self.layer_count):
            with g.scope(f"layers.{layer}"):
                mixed = self._attend(g, layer, normed, lengths, tables)
                normed, x = self._add_and_norm(g, x, mixed)
                up = self._linear(g, "up", normed, self.width, self.mlp_width)
                up = layers.silu(g, up)
                down = self._linear(g, "down", up, self.mlp_width, self.width)
                normed, x = self._add_and_norm(g, x, down)
        logits = self._linear(g, "lm_head", normed, self.width, self.vocabulary)
        g.output(logits, "logits", ["batch", "length", self.vocabulary])
        return g.model()

    def _linear(self, g, name, x, *widths):
        return layers.linear(g, name, x, *widths, bias=False)

    def _add_and_norm(self, g, x, skip):
        scale = g.weight("scale", [self.width], 0.1, 1)
        normed, _, _, total = g.op_with_results(
            4, "SkipSimplifiedLayerNormalization", x, skip, scale, domain=CONTRIB
        )
        return normed, total

    def _attend(self, g, layer, x, lengths, tables):
        counts = self.heads, self.kv_heads, self.kv_heads
        q, k, v = (
            self._linear(g, name, x, self.width, heads * self.head_size)
            for name, heads in zip("qkv", counts, strict=True)
        )
        if not self.rotates_inside:
            q, k = (
                contrib_op(g, "RotaryEmbedding", each, "position_ids", *tables)
                for each in (q, k)
            )
        names = [f"{layer}.key", f"{layer}.value"]
        pasts = [
            g.input(f"past_key_values.{name}", self._cache_shape("past"))
            for name in names
        ]
        operands = [q, k, v, *pasts, *lengths, *tables * self.rotates_inside]
        mixed, *presents = g.op_with_results(
            3,
            "GroupQueryAttention",
            *operands,
            domain=CONTRIB,
            num_heads=self.heads,
            kv_num_heads=self.kv_heads,
            do_rotary=int(self.rotates_inside),
        )
        for name, present in zip(names, presents, strict=True):
            g.output(present, f"present.{name}", self._cache_shape("total"))
        return self._linear(g, "out", mixed, self.heads * self.head_size, self.width)


DECODER = ContribDecoder()
MODEL = DECODER.model()
STEPS = {
    "prompt": DECODER.inputs(5, left_padding=(0, 0)),
    "next_token": DECODER.inputs(1, past=5, left_padding=(0, 0)),
    "several_tokens": DECODER.inputs(3, past=4),
}


def test_default(folder):
    counts = {"attention": 2, "rope": 4, "norm": 5, "lm_head": 1}
    check_contrib(MODEL, folder, counts, STEPS, via_onnx=True)


def test_kv_cache(folder):
    for decoder in (DECODER, ContribDecoder(rotates_inside=False)):
        source = save_model(decoder.model(), folder)
        library = compile_model(source, folder / "model.so", f"--kv-cache={CAPACITY}")
        for length, past in [(5, 0), (1, 5), (3, CAPACITY - 3)]:
            inputs = decoder.inputs(length, past)
            outputs = run_model(library, pad_inputs(inputs, CAPACITY, 7), folder)
            actual = trim_caches(outputs, past + length)
            assert_same(actual, Reference(source).run(inputs), MODEL_TOLERANCE)


def continue_greedily(prompt, count):
    row, reference = list(prompt), Reference(MODEL)
    for _ in range(count):
        inputs = DECODER.inputs(len(row)) | {"input_ids": np.array([row])}
        row.append(int(reference.run(inputs)["logits"][0, -1].argmax()))
    return row[len(prompt) :]


def generate(folder, *prompts):
    spelled = ";".join(",".join(map(str, prompt)) for prompt in prompts)
    flags = f"--prompt={spelled}", "--generate=6", "--threads=1"
    return ["weft-run", save_model(MODEL, folder), *flags]


def test_generate(folder):
    prompts = [5, 9, 33, 2], [8, 1, 60, 4]
    steps = run_tool(*generate(folder, *prompts)).stdout.split()
    rows = np.array([step.split(";") for step in steps], int).T.tolist()
    assert rows == [continue_greedily(prompt, 6) for prompt in prompts], rows


def test_prompts_of_unequal_length(folder):
    """The operator takes padding to be on the right, so rows are not padded."""
    prompts = [5, 9, 33, 2], [8, 1]
    steps = run_tool(*generate(folder, *prompts)).stdout.split()
    rows = np.array([step.split(";") for step in steps], int).T.tolist()
    assert rows == [continue_greedily(prompt, 6) for prompt in prompts], rows


def test_rows_run_apart_if_the_mask_has_other_uses(folder):
    model = DECODER.model()
    graph, helper = model.graph, onnx.helper
    graph.initializer.append(onnx.numpy_helper.from_array(np.array(1), "along"))
    graph.node.append(helper.make_node("CumSum", ["attention_mask", "along"], ["sums"]))
    graph.output.append(helper.make_tensor_value_info("sums", 7, ["batch", "total"]))
    done = run_tool(
        "weft-run", save_model(model, folder), "--generate=1", "--prompt=5;9,20"
    )
    expected = [continue_greedily(prompt, 1)[0] for prompt in ([5], [9, 20])]
    assert [int(token) for token in done.stdout.split(";")] == expected
    assert "error" not in done.stderr, done.stderr


def test_autocast(folder):
    for narrow in ("bf16", "f16"):
        check_autocast(MODEL, folder / narrow, STEPS["several_tokens"], narrow)


def test_tensor_parallel(folder):
    check_placed(MODEL, folder, list(STEPS.values()), shards=2)
    assert count_ops(folder / "out.mlir")["all_reduce"] >= 2 * DECODER.layer_count


def test_pipeline_stages(folder):
    check_placed(MODEL, folder, list(STEPS.values()), stages=2)


run_tests(globals())
