# RUN: env MLIR_LIB_DIR=%mlir_lib_dir %python %s %t
"""A chunked head gives ONNX Runtime's values, for each consumer and each target."""

import numpy as np
from ml_dtypes import bfloat16

from support.check_model import MODEL_TOLERANCE, save_model
from support.compare import assert_same
from support.graph import Graph
from support.layers import INT64_MAX, tied_head
from support.library import Library
from support.linalg import run_linalg
from support.onnx_output import write_onnx
from support.reference import Reference
from support.refusals import assert_inputs_refused
from support.runner import run_tests
from support.tools import compile_model, run_tool

VOCABULARY, WIDTH = 37, 8
ROWS = ["batch", "length"]
# Four whole slices and one of five tokens.
CHUNK = "--lm-head-chunk=8"
# Tiles of 8 tokens and 3 positions.
SMALL_TILES = "--weft-chunk-lm-head=size=8 budget=96"


class Head:
    """An embedding and a head. Small whole numbers make ties common, and exact."""

    def __init__(self, stored=np.float32, tied=False, spread=1.0, dtype=np.float32):
        self.g = g = Graph(opset=21, dtype=dtype)
        random = np.random.default_rng(0)

        def weight(name, shape):
            values = spread * random.integers(-1, 2, shape)
            return g.cast(g.constant(values.astype(stored), name), dtype)

        table = weight("table", [VOCABULARY, WIDTH])
        x = g.op("Gather", table, g.input("ids", ROWS, np.int64))
        if tied:
            self.logits = tied_head(g, x, table)
        else:
            self.logits = g.op("MatMul", x, weight("head", [WIDTH, VOCABULARY]))
        self.label_range = None

    def apply(self, op_type, *operands):
        self.logits = self.g.op(op_type, self.logits, *operands)

    def labels(self, low=0):
        if self.label_range is None:
            self.g.input("labels", ROWS, np.int64)
            self.label_range = (low, VOCABULARY)
        return "labels"

    def add_argmax(self, last=0):
        best = self.g.op(
            "ArgMax", self.logits, axis=-1, keepdims=0, select_last_index=last
        )
        self.g.output(best, f"argmax{last}", ROWS, np.int64)

    def add_top_k(self, count, **attributes):
        g = self.g
        best, places = g.op_with_results(2, "TopK", self.logits, [count], **attributes)
        g.output(best, f"best{count}", [*ROWS, count])
        g.output(places, f"places{count}", [*ROWS, count], np.int64)

    def add_scores(self, op_type="LogSoftmax", low=0):
        g = self.g
        columns = g.op("Unsqueeze", self.labels(low), [2])
        scores = g.op(op_type, self.logits, axis=-1)
        g.output(g.op("GatherElements", scores, columns, axis=2), op_type, [*ROWS, 1])

    def add_loss(self, reduction, *weights, ignored=-100):
        g = self.g
        loss = g.op(
            "SoftmaxCrossEntropyLoss",
            g.op("Reshape", self.logits, [-1, VOCABULARY]),
            g.op("Reshape", self.labels(), [-1]),
            *weights,
            ignore_index=ignored,
            reduction=reduction,
        )
        g.output(loss, reduction, ["rows"] if reduction == "none" else [])

    def inputs(self, batch=2, length=19):
        random = np.random.default_rng(1)
        inputs = {"ids": np.arange(batch * length).reshape(batch, length) % VOCABULARY}
        if self.label_range:
            inputs["labels"] = random.integers(*self.label_range, (batch, length))
        return inputs

    def check(self, folder, in_loop, *data_sets, flag=CHUNK, linalg=False):
        """`in_loop` is what the summary must say of the consumers, or None."""
        source = save_model(self.g.model(), folder)
        data_sets = data_sets or (self.inputs(), self.inputs(1, 1))
        reference = Reference(source)
        summary = run_tool("opt-tool", source, flag, "-o", folder / "model.so").stderr
        phrase = f"with {in_loop} in the loop" if in_loop else "logits exist whole"
        assert "slices of" in summary, summary
        assert phrase in summary, summary
        with Library(folder / "model.so", threads=2) as library:
            for inputs in data_sets:
                assert_same(library.run(inputs), reference.run(inputs))

        output = write_onnx(source, flag)
        assert output.op_counts()["Loop"] > 0
        output.check_values(self.g.model(), dict(enumerate(data_sets)))

        if linalg:
            flags = (flag, "--emit=linalg", "--weights=inline")
            mlir = compile_model(source, folder / "out.mlir", *flags)
            assert "scf.for" in mlir.read_text()
            expected = reference.run(data_sets[0])
            actual = dict(zip(expected, run_linalg(mlir, data_sets[0]), strict=True))
            assert_same(actual, expected, MODEL_TOLERANCE)


def test_whole_logits(folder):
    head = Head()
    head.g.output(head.logits, "logits", [*ROWS, VOCABULARY])
    head.check(folder, None, head.inputs(), head.inputs(1, 1), head.inputs(2, 0))


def test_argmax_breaks_ties_either_way(folder):
    head = Head()
    head.add_argmax(last=0)
    head.add_argmax(last=1)
    expected = Reference(head.g.model()).run(head.inputs())
    assert (expected["argmax0"] // 8 != expected["argmax1"] // 8).any()
    head.check(folder, "argmax, argmax", linalg=True)


def test_top_k_below_and_above_the_slice(folder):
    head = Head()
    for count in (3, 11, VOCABULARY):
        head.add_top_k(count)
    head.check(folder, "top 3, top 11, top 37")


def test_smallest_k_keeps_the_logits(folder):
    head = Head()
    head.add_top_k(3, largest=0)
    head.check(folder, None)


def test_gathers_count_negative_indices_from_the_end(folder):
    head = Head(tied=True)
    head.add_scores("LogSoftmax", low=-VOCABULARY)
    head.add_scores("Softmax")
    head.check(folder, "log-sum-exp, gather")


def test_large_logits_do_not_overflow(folder):
    head = Head(spread=16)
    head.add_scores()
    head.check(folder, "log-sum-exp, gather")


def test_cross_entropy(folder):
    head = Head()
    for reduction in ("mean", "sum", "none"):
        head.add_loss(reduction)
    some, every = head.inputs(), head.inputs()
    some["labels"][:, ::3] = every["labels"][:] = -100
    head.check(folder, "log-sum-exp, gather", some, every, head.inputs(), linalg=True)


def test_cross_entropy_with_class_weights_and_an_ignored_token(folder):
    head = Head()
    head.add_loss("mean", head.g.weight("classes", [VOCABULARY], 0.1, 1), ignored=5)
    inputs = head.inputs()
    inputs["labels"][0, :4] = 5
    head.check(folder, "log-sum-exp, gather", inputs)


def test_label_outside_the_vocabulary(folder):
    head = Head()
    head.add_scores()
    source = save_model(head.g.model(), folder)
    library = compile_model(source, folder / "model.so", CHUNK)
    for label in (VOCABULARY, -VOCABULARY - 1):
        inputs = head.inputs()
        inputs["labels"][1, 2] = label
        assert_inputs_refused(library, inputs, folder / str(label), "GatherElements")


def banned_tokens(allowed):
    bias = np.full(VOCABULARY, -np.inf, np.float32)
    bias[allowed] = 0
    return bias


def test_whole_slices_of_minus_infinity(folder):
    head = Head()
    head.apply("Add", banned_tokens([17, 18, 33]))
    head.add_argmax(last=0)
    head.add_argmax(last=1)
    head.add_top_k(10)
    head.add_scores()
    inputs = head.inputs()
    inputs["labels"][0] = 18
    head.check(folder, "log-sum-exp, argmax, argmax, top 10, gather", inputs)


def test_all_logits_are_minus_infinity(folder):
    head = Head()
    head.apply("Add", banned_tokens([]))
    head.add_argmax(last=0)
    head.add_argmax(last=1)
    head.add_top_k(10)
    head.check(folder, "argmax, argmax, top 10")


def test_bias_scale_and_soft_cap(folder):
    head = Head()
    head.apply("Add", head.g.weight("bias", [VOCABULARY]))
    for step in (("Mul", 0.5), ("Div", 3.0), ("Tanh",), ("Mul", 3.0)):
        head.apply(*step)
    head.add_argmax()
    head.add_scores()
    head.check(folder, "log-sum-exp, argmax, gather")


def test_many_rows_with_a_temperature_for_each(folder):
    head = Head()
    row = head.g.op("Add", head.g.cast("ids", np.float32), 1.0)
    head.apply("Div", head.g.op("Unsqueeze", row, [2]))
    head.add_top_k(2)
    head.add_scores()
    data_sets = (head.inputs(), head.inputs(2, 3), head.inputs(1, 1))
    in_loop = "log-sum-exp, top 2, gather"
    head.check(folder, in_loop, *data_sets, flag=SMALL_TILES, linalg=True)


def test_slices_of_one_token_and_of_all(folder):
    head = Head()
    head.add_top_k(2)
    head.add_scores()
    for size in (1, 16384):
        flag = f"--lm-head-chunk={size}"
        head.check(folder / str(size), "log-sum-exp, top 2, gather", flag=flag)


def test_narrow_weights(folder):
    for stored, tied in ((np.float16, False), (bfloat16, True)):
        head = Head(stored, tied, spread=0.75)
        head.add_argmax()
        head.add_scores()
        head.check(folder / np.dtype(stored).name, "log-sum-exp, argmax, gather")


def test_f16_model(folder):
    head = Head(np.float16, dtype=np.float16, spread=0.75)
    head.add_argmax()
    head.add_scores()
    head.check(folder, "log-sum-exp, argmax, gather")


def check_either_way(head, folder):
    """The values must hold whether or not the consumers join the loop."""
    source = save_model(head.g.model(), folder)
    with Library(compile_model(source, folder / "model.so", CHUNK)) as library:
        assert_same(library.run(head.inputs()), Reference(source).run(head.inputs()))


def test_shift_that_absorbs_the_logits_with_two_users(folder):
    head = Head()
    head.g.output(head.g.op("ReduceMax", head.logits, [-1]), "peak", [*ROWS, 1])
    head.apply("Add", 1e9)
    head.add_argmax()
    check_either_way(head, folder)


def test_masked_rows_with_two_users(folder):
    head = Head()
    head.add_argmax()
    shifts = head.g.op("Mul", head.g.cast("ids", np.float32), -1e8)
    head.apply("Add", head.g.op("Unsqueeze", shifts, [2]))
    head.add_scores()
    check_either_way(head, folder)


def test_gather_reads_fewer_rows(folder):
    head = Head()
    g = head.g
    shifted = g.op(
        "Slice", g.op("Unsqueeze", head.labels(), [2]), [1], [INT64_MAX], [1]
    )
    scores = g.op(
        "GatherElements", g.op("LogSoftmax", head.logits, axis=-1), shifted, axis=2
    )
    g.output(scores, "scores", ["batch", "kept", 1])
    check_either_way(head, folder)


def test_selected_positions(folder):
    selections = {
        "last": lambda g, x: g.op("Slice", x, [-1], [INT64_MAX], [1]),
        "backwards": lambda g, x: g.op("Slice", x, [-2], [-INT64_MAX], [1], [-3]),
        "gathered": lambda g, x: g.op("Gather", x, [-1, 0, 0], axis=1),
    }
    for name, select in selections.items():
        head = Head()
        head.apply("Add", head.g.weight("bias", [VOCABULARY]))
        head.logits = select(head.g, head.logits)
        head.g.output(head.logits, "logits", ["batch", "kept", VOCABULARY])
        head.check(folder / name, None)


def test_tied_weight_is_stored_once_and_stays_narrow(folder):
    def library_size(vocabulary):
        g = Graph(opset=21)
        values = np.random.default_rng(0).normal(size=(vocabulary, 64))
        table = g.cast(g.constant(values.astype(np.float16)), np.float32)
        x = g.op("Gather", table, g.input("ids", ROWS, np.int64))
        g.output(tied_head(g, x, table), "logits", [*ROWS, vocabulary])
        source = save_model(g.model(), folder)
        flags = ("--head=argmax", "--lm-head-chunk=1000")
        return compile_model(source, folder / "model.so", *flags).stat().st_size

    added_bytes = 8192 * 64 * 2
    assert library_size(2 * 8192) - library_size(8192) < 1.25 * added_bytes


run_tests(globals())
