# RUN: %python %s %t
"""Long chains and wide nodes compile under the caps, and give the right values."""

import numpy as np

from support import layers
from support.bounded import check_capped
from support.caps import capped
from support.graph import Graph
from support.refusals import assert_refused
from support.runner import run_tests

# Work that doubles at each link of such a chain never ends.
LINKS = 40
random = np.random.default_rng(0)


def normal(*shape):
    return random.standard_normal(shape, np.float32)


def test_sum_of_inputs_without_labels(folder):
    g = Graph()
    total, *others = names = [g.input(f"x{i}", [None, None]) for i in range(LINKS)]
    for other in others:
        total = g.op("Add", total, other)
    g.output(total, "y", [None, None])
    shapes = [(1, 1), (3, 1), (1, 4), (3, 4)]
    stretched = {name: normal(*shapes[i % 4]) for i, name in enumerate(names)}
    check_capped(g.model(), folder, [stretched, {name: normal(2, 3) for name in names}])


def test_window_that_slides_many_times(folder):
    g = Graph()
    window, news = g.input("window", ["n"]), g.input("news", ["m"])
    for _ in range(LINKS):
        longer = g.op("Concat", window, news, axis=0)
        window = g.op("Slice", longer, [-60], [layers.INT64_MAX])
    g.output(window, "y", [None])
    sizes = ((3, 1), (70, 0), (0, 7))
    data_sets = [{"window": normal(n), "news": normal(m)} for n, m in sizes]
    check_capped(g.model(), folder, data_sets)


def test_tiles_counted_in_floats(folder):
    """An image is padded to whole tiles, which attend, and is then cut back."""
    g = Graph()
    x = g.input("x", ["batch", "height", "width", 8])
    batch, height, width = (g.size(x, axis) for axis in range(3))
    rows, columns = (
        g.cast(g.op("Ceil", g.op("Div", g.cast(size, np.float32), 4.0)), np.int64)
        for size in (height, width)
    )
    tall, wide = (g.op("Mul", count, [4]) for count in (rows, columns))
    below, beside = g.op("Sub", tall, height), g.op("Sub", wide, width)
    padded = g.op("Pad", x, g.shape(0, 0, 0, 0, 0, below, beside, 0))

    def regroup(y, split, merged):
        y = g.op("Transpose", g.op("Reshape", y, split), perm=[0, 1, 3, 2, 4, 5])
        return g.op("Reshape", y, merged)

    tiles = regroup(padded, g.shape(batch, rows, 4, columns, 4, 8), [-1, 16, 8])
    heads = g.op("Reshape", layers.linear(g, "in", tiles, 8, 8), [0, 0, 2, 4])
    q, k = (g.op("Transpose", heads, perm=p) for p in ([0, 2, 1, 3], [0, 2, 3, 1]))
    y = g.op(
        "Transpose", layers.eager_attention(g, q, k, q, None, 4), perm=[0, 2, 1, 3]
    )
    tiles = g.op("Add", tiles, g.op("Reshape", y, [0, 0, 8]))
    y = regroup(tiles, g.shape(-1, rows, columns, 4, 4, 8), g.shape(-1, tall, wide, 8))
    y = g.op("Slice", y, [0, 0], g.shape(height, width), [1, 2])
    g.output(g.op("Add", x, y), "y", [None] * 4)
    data_sets = [{"x": normal(2, 5, 9, 8)}, {"x": normal(1, 4, 1, 8)}]
    check_capped(g.model(), folder, data_sets)


def test_mask_whose_terms_are_shared(folder):
    g = Graph()
    q, k = g.input("q", [1, 2, "n", 4]), g.input("k", [1, 2, 4, "n"])
    seen, extra = (g.input(name, ["n", "n"], np.bool_) for name in ("seen", "extra"))
    for _ in range(LINKS):
        seen = g.op("And", seen, g.op("And", g.op("Or", extra, seen), seen))
    scores = g.op("Where", seen, g.op("MatMul", q, k), -np.inf)
    g.output(g.op("MatMul", g.op("Softmax", scores), q), "y", [1, 2, "n", 4])
    inputs = {"q": normal(1, 2, 5, 4), "k": normal(1, 2, 4, 5)}
    inputs |= {"seen": np.tri(5, dtype=np.bool_), "extra": normal(5, 5) > 0}
    check_capped(g.model(), folder, [inputs])


def test_many_weights_that_are_zero_at_both_ends(folder):
    g = Graph()
    total = x = g.input("x", ["n", 16])
    for _ in range(500):
        weight = np.zeros((16, 16), np.float32)
        weight[tuple(random.integers(1, 15, 2))] = random.choice([-1, 1])
        total = g.op("Add", total, g.op("MatMul", x, g.constant(weight)))
    g.output(total, "y", ["n", 16])
    check_capped(g.model(), folder, [{"x": normal(3, 16)}], via="onnx")


def test_concat_of_many_sizes(folder):
    g = Graph()
    names = [g.input(f"x{i}", [f"n{i}", 2]) for i in range(250)]
    g.output(g.op("Concat", *names, axis=0), "y", [None, 2])
    inputs = {name: normal(i % 4, 2) for i, name in enumerate(names)}
    check_capped(g.model(), folder, [inputs])


def test_sort_of_a_long_row_with_ties(folder):
    g = Graph()
    x = g.input("x", [2, "n"])
    for order, largest in (("rising", 0), ("falling", 1)):
        values, places = g.op_with_results(2, "TopK", x, g.size(x, 1), largest=largest)
        g.output(values, order, [2, None])
        g.output(places, f"{order}_places", [2, None], np.int64)
    data_sets = [{"x": np.round(100 * normal(2, n))} for n in (30011, 1)]
    check_capped(g.model(), folder, data_sets)


def test_depth_without_brackets(folder):
    depth, source = 200000, folder / "deep.mlir"
    aliases = "".join(f"!t{i + 1} = tuple<!t{i}>\n" for i in range(depth))
    for text in (
        f"#map = affine_map<(d) -> ({'-' * depth}d)>",
        f"#map = affine_map<(d)[s] -> (d{' mod s + d' * depth})>",
        f"!t0 = f32\n{aliases}func.func private @f(!t{depth})",
    ):
        source.write_text(text)
        command = capped("opt-tool", source, "-o", folder / "out.mlir")
        assert_refused(command, folder, "1000 deep")


def test_type_deeper_than_the_stack(folder):
    depth, source = 200000, folder / "deep.mlir"
    source.write_text(f"func.func private @f({'tuple<' * depth}f32{'>' * depth})\n")
    command = capped("opt-tool", source, "-o", folder / "out.mlir")
    assert_refused(command, folder, "deep.mlir")


run_tests(globals())
