# RUN: env MLIR_LIB_DIR=%mlir_lib_dir %python %s %t
"""--quantize goes with the other flags, and its weights stay narrow under each.

The reference is ONNX Runtime on the float model, with weights that NumPy rounded.
"""

import json
from dataclasses import replace

import numpy as np

from support.check_model import MODEL_TOLERANCE, save_model
from support.compare import assert_same
from support.decoder import Decoder, pad_inputs, trim_caches
from support.linalg import run_linalg
from support.precision import TOLERANCES
from support.quantization import BITS, relative_error, with_rounded_weights
from support.ranks import Job
from support.reference import Reference
from support.runner import run_tests
from support.tensors import write_inputs
from support.tools import compile_model, run_command, run_tool

# No width is a multiple of a block, and neither is a shard of one.
DECODER = Decoder(
    width=72, heads=6, kv_heads=3, head_size=10, mlp_width=107, layer_count=1
)
STEP = DECODER.inputs(length=5, past=2, left_padding=(0, 1))
FLOATS = "--quantize-activations=float"
# Rounded activations are off by about 1 % in each of the products on a path.
ROUNDING_ERROR = 0.05


def prepare(folder, scheme, decoder=DECODER):
    """Returns the source and the reference."""
    source = save_model(decoder.model(), folder / scheme)
    return source, Reference(with_rounded_weights(source, scheme))


def start(source, *flags, shards=1, stages=1):
    flags += (f"--tensor-parallel={shards}",) * (shards > 1)
    flags += (f"--pipeline-stages={stages}",) * (stages > 1)
    # A process that loads one path twice gets the first library again.
    path = source.with_name(f"model{len(list(source.parent.glob('*.so')))}.so")
    return Job(compile_model(source, path, *flags), shards, stages)


def check(
    folder,
    *flags,
    exact,
    rounded,
    decoder=DECODER,
    tolerance=MODEL_TOLERANCE,
    **placement,
):
    """One scheme runs on float activations, and one as it does by default.

    A tiny difference can flip a rounding, so only the first has a tight bound.
    """
    steps = [decoder.inputs(5, 2, (0, 1)), decoder.inputs(1, 7)]
    source, reference = prepare(folder, exact, decoder)
    with start(source, f"--quantize={exact}", FLOATS, *flags, **placement) as job:
        for step in steps:
            assert_same(job.run(step), reference.run(step), tolerance)
    source, reference = prepare(folder, rounded, decoder)
    with start(source, f"--quantize={rounded}", *flags, **placement) as job:
        for step in steps:
            assert_near(job.run(step), reference.run(step))


def assert_near(actual, expected):
    for name, wanted in expected.items():
        error = relative_error(actual[name], wanted)
        assert error < ROUNDING_ERROR, (name, error)


def test_f16_model(folder):
    decoder, tolerance = replace(DECODER, dtype=np.float16), TOLERANCES["f16"]
    check(folder, exact="int4", rounded="int8", decoder=decoder, tolerance=tolerance)


def test_autocast(folder):
    flag, tolerance = "--autocast=bf16", TOLERANCES["bf16"]
    check(folder, flag, exact="fp8", rounded="int4", tolerance=tolerance)


def test_two_shards(folder):
    decoder = replace(DECODER, tied_head=False)
    check(folder, exact="int4", rounded="ternary", decoder=decoder, shards=2)


def test_three_shards(folder):
    check(folder, exact="int8", rounded="int4", shards=3)


def test_stages(folder):
    decoder = replace(DECODER, layer_count=2)
    check(folder, exact="ternary", rounded="int8", decoder=decoder, stages=2)


def test_fixed_cache(folder):
    source, reference = prepare(folder, "int4")
    with start(source, "--quantize=int4", FLOATS, "--kv-cache=12") as job:
        actual = trim_caches(job.run(pad_inputs(STEP, 12)), 7)
    assert_same(actual, reference.run(STEP), MODEL_TOLERANCE)


def test_chunked_head(folder):
    source, reference = prepare(folder, "int8")
    labels = np.array([[0, 100, 39, 40, 80], [7, 79, 41, 99, 1]])
    expected = reference.run(STEP)
    logits = expected.pop("logits")
    scores = logits - np.log(np.exp(logits).sum(axis=-1, keepdims=True))
    expected["logprobs"] = np.take_along_axis(scores, labels[..., None], -1)[..., 0]
    flags = ("--quantize=int8", "--lm-head-chunk=40", "--head=logprobs")
    with start(source, *flags, FLOATS) as job:
        assert_same(job.run(STEP | {"labels": labels}), expected, MODEL_TOLERANCE)
    with start(source, *flags) as job:
        assert_near(job.run(STEP | {"labels": labels}), expected)


def test_linalg(folder):
    decoder = Decoder(vocabulary=11, width=36, head_size=4, mlp_width=9, layer_count=1)
    step = decoder.inputs(length=3, past=2, left_padding=(0, 1))
    for scheme in ("int4", "fp8"):
        source, reference = prepare(folder, scheme, decoder)
        flags = (f"--quantize={scheme}", "--emit=linalg", "--weights=inline")
        printed = run_linalg(compile_model(source, folder / "out.mlir", *flags), step)
        expected = reference.run(step)
        assert_near(dict(zip(expected, printed, strict=True)), expected)


def test_verify(folder):
    source = save_model(DECODER.model(), folder)
    command = ("opt-tool", source, "--quantize=int8", "-o", folder / "model.so")
    assert "tolerance 0.2\n" in run_tool(*command, "--verify").stderr
    run_tool(*command, "--verify-tolerance=1e-4", status=1)


def test_native_weights_stay_packed(folder):
    tokens, width, mlp_width = 1536, 384, 768
    source = save_model(Decoder(tokens, width, 6, 6, 64, mlp_width).model(), folder)
    table, in_layers = tokens * width, 2 * width * (4 * width + 3 * mlp_width)
    small = Decoder(16, 16, 6, 6, 2, 16).model()
    runtime = compile_model(save_model(small, folder / "small"), folder / "small.so")
    for scheme, *flags in (
        ("int8", "--autocast=bf16", "--kv-cache=12"),
        ("fp8", "--lm-head-chunk=200", "--head=logprobs"),
        ("int4", "--tensor-parallel=3", "--lm-head-chunk=256", "--head=loss"),
        ("ternary", "--tensor-parallel=2", "--pipeline-stages=2"),
    ):
        flags = [f"--quantize={scheme}", *flags]
        library = compile_model(source, folder / "model.so", *flags)
        size = library.stat().st_size - runtime.stat().st_size
        needed = table + in_layers * (4.5 if scheme == "int4" else BITS[scheme]) / 8
        # A second copy of the table, or one matrix as floats, would be more.
        assert size < needed + table / 2, (flags, size, needed)


def test_no_weight_is_expanded_at_run_time(folder):
    decoder = Decoder(1536, 384, 6, 6, 64, 768)
    source = save_model(decoder.model(), folder)
    write_inputs(folder / "inputs", decoder.inputs(length=1), "npy")
    for scheme in BITS:
        library = compile_model(source, folder / "model.so", f"--quantize={scheme}")
        timing = run_tool(*run_command(library, folder, "--repeat=1")).stdout
        assert json.loads(timing)["ranks"][0]["arena_bytes"] < decoder.width**2


run_tests(globals())
