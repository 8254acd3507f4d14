# RUN: %python %s %t
"""Each import rule gives XLA's values, and an op without a rule travels through."""

import jax
import jax.numpy as jnp
import jaxlib
import numpy as np
from jax import lax

from support.compare import assert_same
from support.refusals import assert_refused
from support.runner import run_tests
from support.tools import compile_model, count_ops, run_model, run_tool
from support.xla import XlaModel, write_function

jax.config.update("jax_enable_x64", False)

RANDOM = np.random.default_rng(0)
X = RANDOM.normal(size=(2, 7, 4)).astype(np.float32)
# Some of these are out of range as indices, and as distances of a shift.
N = np.array([[0, 3, -2, 6, 40, 1, 3], [5, -9, 2, 2, 7, 31, 4]], np.int32)
INPUTS = {"input_0": X, "input_1": N}
FILTER = RANDOM.normal(size=(3, 2, 6)).astype(np.float32)


def elementwise(x, n):
    edges = jnp.array([np.inf, -np.inf, np.nan, 0], np.float32) * x
    positive = jnp.abs(x) + 0.5
    return [
        *(f(x) for f in (jnp.cbrt, jnp.ceil, jnp.floor, jnp.sin, jnp.cos, jnp.tan)),
        *(f(x) for f in (jnp.tanh, jnp.exp, jnp.arctan, lax.erf, lax.logistic)),
        *(f(positive) for f in (jnp.log, jnp.sqrt, lax.rsqrt, jnp.log1p, jnp.expm1)),
        # Without care these two would lose all their digits.
        *(f(x * 1e-10) * 1e10 for f in (jnp.log1p, jnp.expm1)),
        *(f(edges) for f in (jnp.sign, jnp.isfinite, jnp.isnan)),
        *(f(x, x[::-1]) for f in (jnp.arctan2, lax.rem, jnp.minimum, jnp.greater)),
        *(f(n / 2) for f in (jnp.round, lax.round)),
        *(f(n, 3) for f in (jnp.floor_divide, jnp.mod, jnp.bitwise_xor)),
        *(f(n, n[::-1]) for f in (lax.shift_left, lax.shift_right_logical)),
        lax.shift_right_arithmetic(n, n[::-1]),
        positive**x,
        lax.clamp(-0.5, x, 1.0),
        ~n & 6 | 1,
        (x * 3).astype(np.int32),
        *(edges.astype(t) for t in (np.int32, np.uint8)),
        *((x * 200).astype(t) for t in (np.int8, np.uint8)),
        (x * 3e9).astype(np.int32),
    ]


def layout(x, n):
    return [
        x[:, 1::2, ::-1],
        x.transpose(2, 0, 1).reshape(4, -1),
        jnp.concatenate([x, x[:, :2]], 1),
        lax.pad(x, 0.5, [(0, 0, 0), (2, -1, 0), (0, 1, 2)]),
        lax.dynamic_slice_in_dim(x, n[0, 4], 2, 1),
        lax.dynamic_update_slice_in_dim(x, x[:, :2], n[0, 1], 1),
        lax.broadcasted_iota(np.int32, x.shape, 1) * x.shape[1],
    ]


def indexing(x, n):
    return [
        x[:, n[0]],
        jnp.take_along_axis(x, n[..., None], 1),
        jax.vmap(lambda rows, start: lax.dynamic_slice_in_dim(rows, start, 2))(
            x, n[:, 1]
        ),
        x.at[:, n[1]].add(x),
        x.at[:, n[0, :2]].set(1.0),
        *lax.top_k(x, 2),
        jnp.argmax(x, 1),
        jnp.argmin(n, 1),
        *(f(n > 2, 1) for f in (jnp.argmax, jnp.argmin)),
    ]


def sums(x, n):
    convolve = lax.conv_general_dilated
    layouts = "NWC", "WIO", "NWC"
    return [
        *(f(x, 1) for f in (jnp.sum, jnp.prod, jnp.max, jnp.min, jnp.cumsum)),
        *(f(n > 2, 1) for f in (jnp.any, jnp.all)),
        lax.cummax(x, 1, reverse=True),
        lax.reduce_window(x, -np.inf, lax.max, (1, 3, 1), (1, 2, 1), "VALID"),
        jnp.einsum("bsd,btd->tbs", x, x),
        jnp.einsum("bsd,bse->de", x, x),
        convolve(x, FILTER, [2], [(1, 2)], None, [2], layouts, feature_group_count=2),
    ]


def control_flow(x, n):
    def add_row(index, total):
        return total + lax.dynamic_slice_in_dim(x, index, 1, 1) * x

    return [
        lax.cond(n[0, 0] > 0, jnp.sin, jnp.cos, x),
        lax.switch(n[0, 5], [jnp.sin, jnp.cos, jnp.exp], x),
        lax.fori_loop(0, n[0, 1], add_row, x),
        lax.scan(lambda state, row: (state + row,) * 2, x[:, 0], x.swapaxes(0, 1))[1],
    ]


def export(function, folder, is_symbolic=False):
    """Returns the file, and JAX's outputs."""
    sizes = N.shape
    if is_symbolic:
        sizes = jax.export.symbolic_shape("b, s", constraints=["b >= 2", "s >= 7"])
    types = [jax.ShapeDtypeStruct((*sizes, *x.shape[2:]), x.dtype) for x in (X, N)]
    outputs = jax.jit(function)(X, N)
    return write_function(function, types, folder / "model.mlir"), {
        f"output_{index}": np.asarray(value) for index, value in enumerate(outputs)
    }


def check(folder, *groups, is_symbolic):
    source, expected = export(
        lambda x, n: [y for group in groups for y in group(x, n)], folder, is_symbolic
    )
    assert_same(
        run_model(compile_model(source, folder / "out.mlir"), INPUTS, folder), expected
    )


def test_elementwise(folder):
    check(folder, elementwise, is_symbolic=False)


def test_fixed_sizes(folder):
    check(folder, layout, indexing, sums, control_flow, is_symbolic=False)


def test_symbolic_sizes(folder):
    check(folder, layout, indexing, sums, control_flow, is_symbolic=True)


def check_in_xla(function, folder, is_symbolic=False):
    source, expected = export(function, folder, is_symbolic)
    output = compile_model(source, folder / "hlo.mlir", "--emit=stablehlo")
    assert_same(XlaModel(output).run(INPUTS), expected)


def test_slice_from_a_computed_start_keeps_known_sizes(folder):
    def function(x, n):
        return [lax.dynamic_slice_in_dim(x, n[0, 1], 2, 1)]

    check_in_xla(function, folder, is_symbolic=True)


def test_argmax_with_another_initial_value(folder):
    def pick(a, b):
        wins = (a[0] > b[0]) | (a[0] != a[0])
        is_first = wins | ((a[0] == b[0]) & (a[1] < b[1]))
        return lax.select(wins, a[0], b[0]), lax.select(is_first, a[1], b[1])

    def function(x, n):
        operands = x, lax.broadcasted_iota(np.int32, x.shape, 1)
        return [lax.reduce(operands, (np.float32(9), np.int32(0)), pick, (1,))[1]]

    check_in_xla(function, folder)


def test_unknown_ops(folder):
    def function(x, n):
        # Complex numbers pass between unknown ops.
        spectrum = jnp.abs(jnp.fft.fft(jax.nn.silu(x)))
        return jax.nn.softmax(spectrum), lax.population_count(n)

    source, expected = export(function, folder)
    counts = count_ops(compile_model(source, folder / "out.mlir"))
    assert (counts["silu"], counts["softmax"]) == (1, 1), counts
    # By way of Weft's own MLIR, which must hold the ops too.
    output = compile_model(folder / "out.mlir", folder / "hlo.mlir", "--emit=stablehlo")
    assert_same(XlaModel(output, refines=False).run(INPUTS), expected)
    command = ["opt-tool", source, "-o", folder / "model.so"]
    assert_refused(command, folder, "stablehlo.fft", "stablehlo.popcnt", "native code")


def test_other_forms_get_a_line_of_python_that_works(folder):
    exported = jax.export.export(jax.jit(jnp.tanh))(X)
    (folder / "default.mlir").write_text(exported.mlir_module())
    (folder / "versioned.mlirbc").write_bytes(exported.mlir_module_serialized)
    for name in ("default.mlir", "versioned.mlirbc"):
        message = run_tool("opt-tool", folder / name, status=1).stderr
        line = message.split("print it with: ")[1].splitlines()[0]
        text = eval(line, {"jax": jax, "jaxlib": jaxlib, "exported": exported})
        (folder / "generic.mlir").write_text(text)
        assert "weft.tanh" in run_tool("opt-tool", folder / "generic.mlir").stdout


run_tests(globals())
