# RUN: %python %s %t
"""IREE runs a decoder's stages and shards, and gives ONNX Runtime's values."""

from support import blocks_for_ranks as blocks
from support.check_model import MODEL_TOLERANCE, save_model
from support.compare import assert_same
from support.decoder import Decoder
from support.rank_files import (
    load_in_iree,
    load_stage,
    read_manifest,
    run_manifest,
    write_ranks,
)
from support.reference import Reference
from support.runner import run_tests
from support.tools import compile_model

STEP = {"length": 5, "past": 3, "left_padding": (2, 0)}
# IREE compiles a decoder of fixed sizes in half the time.
SIZES = [f"--dim={size}" for size in ("batch=2", "length=5", "past=3", "total=8")]


def check_stages(folder, emit):
    decoder = Decoder()
    source, inputs = save_model(decoder.model(), folder), decoder.inputs(**STEP)
    flags = ("--pipeline-stages=2", emit, *SIZES)
    output = compile_model(source, folder / "out.mlir", *flags)
    manifest = read_manifest(output)
    # The tied head returns to the embedding's stage.
    assert [each["stage"] for each in manifest["stretches"]] == [0, 1, 0]
    actual = run_manifest(manifest, [load_stage([output], load_in_iree)] * 2, inputs)
    assert_same(actual, Reference(source).run(inputs), MODEL_TOLERANCE)


def test_stages_in_stablehlo(folder):
    check_stages(folder, "--emit=stablehlo")


def test_stages_in_linalg(folder):
    check_stages(folder, "--emit=linalg")


def test_shards_in_linalg(folder):
    decoder = Decoder(heads=6, kv_heads=3, layer_count=1)
    source, inputs = save_model(decoder.model(), folder), decoder.inputs(**STEP)
    flags = ("--tensor-parallel=2", "--emit=linalg", *SIZES)
    run = load_stage(write_ranks(source, 2, ".mlir", *flags), load_in_iree)
    assert_same(run("main", inputs), Reference(source).run(inputs), MODEL_TOLERANCE)


def test_shards_and_stages_of_dynamic_sizes(folder):
    model = blocks.model_of(lambda g, x: blocks.mlp(g, blocks.mlp(g, x)))
    flags = ("--tensor-parallel=2", "--pipeline-stages=2", "--emit=linalg")
    files = write_ranks(save_model(model, folder), 4, ".mlir", *flags)
    stages = [load_stage(shards, load_in_iree) for shards in (files[:2], files[2:])]
    for sizes in ((1, 1), (3, 17)):
        inputs = {"x": blocks.normal(*sizes, blocks.WIDTH)}
        actual = run_manifest(read_manifest(files[0]), stages, inputs)
        assert_same(actual, Reference(model).run(inputs), MODEL_TOLERANCE)


run_tests(globals())
