# RUN: %python %s %t
"""Models written in JAX get the fused ops, and keep JAX's values."""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np

from support.check_model import MODEL_TOLERANCE
from support.compare import assert_same
from support.runner import run_tests
from support.tools import compile_model, count_ops, run_model
from support.xla import XlaModel, write_function

jax.config.update("jax_enable_x64", False)

TOKENS, WIDTH, HEADS, KV_HEADS, SIZE, HIDDEN = 53, 32, 4, 2, 8, 48
IDS = np.random.default_rng(0).integers(TOKENS, size=(2, 7), dtype=np.int32)
# The second row is padded on the left, so its first queries see no key.
MASK = (np.arange(7) >= np.array([[0], [2]])).astype(np.int32)


def random_weights(**shapes):
    random = np.random.default_rng(1)
    return {
        name: random.normal(0, 0.3, shape).astype(np.float32)
        for name, shape in shapes.items()
    }


def rms_norm(x, scale):
    return x * jax.lax.rsqrt(jnp.mean(x * x, -1, keepdims=True) + 1e-5) * scale


def rotate(x):
    frequencies = 10000.0 ** (-jnp.arange(0, SIZE, 2) / SIZE)
    angles = (jnp.arange(x.shape[1])[:, None] * frequencies)[:, None]
    cos, sin = jnp.cos(angles), jnp.sin(angles)
    low, high = jnp.split(x, 2, axis=-1)
    return jnp.concatenate([low * cos - high * sin, high * cos + low * sin], -1)


def causal_mask(mask):
    positions = jnp.arange(mask.shape[1])
    return (positions[:, None] >= positions) & (mask[:, None] != 0)


def decoder(w, ids, mask):
    """Rope, query heads in groups, a gated MLP and a tied head."""
    batch, length = ids.shape
    x = jnp.asarray(w["table"])[ids]
    h = rms_norm(x, w["scale"])
    q, k, v = ((h @ w[name]).reshape(batch, length, -1, SIZE) for name in "qkv")
    q = rotate(q).reshape(batch, length, KV_HEADS, -1, SIZE)
    scores = jnp.einsum("bqhgd,bkhd->bhgqk", q, rotate(k)) / SIZE**0.5
    scores = jnp.where(causal_mask(mask)[:, None, None], scores, -1e30)
    mixed = jnp.einsum("bhgqk,bkhd->bqhgd", jax.nn.softmax(scores), v)
    x += mixed.reshape(batch, length, WIDTH) @ w["out"]
    h = rms_norm(x, w["mlp_scale"])
    x += (jax.nn.silu(h @ w["gate"]) * (h @ w["up"])) @ w["down"]
    return x @ w["table"].T


DECODER_WEIGHTS = random_weights(
    table=(TOKENS, WIDTH),
    scale=WIDTH,
    q=(WIDTH, HEADS * SIZE),
    k=(WIDTH, KV_HEADS * SIZE),
    v=(WIDTH, KV_HEADS * SIZE),
    out=(WIDTH, WIDTH),
    mlp_scale=WIDTH,
    gate=(WIDTH, HIDDEN),
    up=(WIDTH, HIDDEN),
    down=(HIDDEN, WIDTH),
)
DECODER_OPS = {
    **{"embedding": 1, "norm": 2, "rope": 2, "attention": 1},
    **{"linear": 7, "silu": 1, "lm_head": 1},
}


def keras_encoder(w, ids, mask):
    """Kernels with an axis for the heads, and Keras's layer norm and softmax."""
    x = jnp.take(w["table"], ids, axis=0)
    q, k, v = (jnp.einsum("abc,cde->abde", x, w[name]) for name in "qkv")
    scores = jnp.einsum("aecd,abcd->acbe", k, q * SIZE**-0.5)
    visible = causal_mask(mask)[:, None]
    weights = jax.nn.softmax(jnp.where(visible, scores, -1e9)) * visible
    mixed = jnp.einsum("acbe,aecd->abcd", weights, v)
    x += jnp.einsum("abcd,cde->abe", mixed, w["out"])
    mean, variance = jnp.mean(x, -1, keepdims=True), jnp.var(x, -1, keepdims=True)
    gain = jax.lax.rsqrt(variance + 1e-5) * w["scale"]
    x = x * gain + (-mean * gain + w["shift"])
    return jax.nn.gelu(x @ w["up"] + w["bias"])


ENCODER_WEIGHTS = random_weights(
    table=(TOKENS, WIDTH),
    **dict.fromkeys("qkv", (WIDTH, HEADS, SIZE)),
    out=(HEADS, SIZE, WIDTH),
    scale=WIDTH,
    shift=WIDTH,
    up=(WIDTH, HIDDEN),
    bias=HIDDEN,
)
ENCODER_OPS = {"embedding": 1, "attention": 1, "norm": 1, "linear": 5, "gelu_tanh": 1}


def check(model, weights, ops, folder, *, has_constants, is_symbolic):
    function = partial(model, weights) if has_constants else model
    fixed = [] if has_constants else [weights]
    shape = jax.export.symbolic_shape("b, s") if is_symbolic else IDS.shape
    types = [*fixed, *[jax.ShapeDtypeStruct(shape, np.int32)] * 2]
    source = write_function(function, types, folder / "model.mlir")

    fused = compile_model(source, folder / "out.mlir")
    counts = count_ops(fused)
    wanted = ops | {"matmul": 0, "opaque": 0}
    assert {op: counts[op] for op in wanted} == wanted, counts

    values = jax.tree.leaves([*fixed, IDS, MASK])
    inputs = {f"input_{index}": value for index, value in enumerate(values)}
    expected = {"output_0": np.asarray(jax.jit(model)(weights, IDS, MASK))}
    assert_same(run_model(fused, inputs, folder), expected, MODEL_TOLERANCE)
    return source, inputs, expected


def test_decoder_with_constants(folder):
    model = decoder, DECODER_WEIGHTS, DECODER_OPS
    check(*model, folder, has_constants=True, is_symbolic=False)


def test_decoder_with_arguments_and_back_to_xla(folder):
    model = decoder, DECODER_WEIGHTS, DECODER_OPS
    source, inputs, expected = check(
        *model, folder, has_constants=False, is_symbolic=True
    )
    output = compile_model(source, folder / "hlo.mlir", "--emit=stablehlo")
    assert_same(XlaModel(output).run(inputs), expected, MODEL_TOLERANCE)


def test_keras_spellings_with_constants(folder):
    model = keras_encoder, ENCODER_WEIGHTS, ENCODER_OPS
    check(*model, folder, has_constants=True, is_symbolic=True)


def test_keras_spellings_with_arguments(folder):
    model = keras_encoder, ENCODER_WEIGHTS, ENCODER_OPS
    check(*model, folder, has_constants=False, is_symbolic=False)


run_tests(globals())
