# RUN: %python %s %t
"""--rank writes one rank's work and weights, and the ranks together are the model."""

import numpy as np
import onnx

from support.check_model import MODEL_TOLERANCE, save_model
from support.compare import assert_same
from support.decoder import Decoder, pad_inputs, trim_caches
from support.quantization import with_rounded_weights
from support.rank_files import (
    load_onnx,
    load_stage,
    read_manifest,
    run_manifest,
    write_ranks,
)
from support.reference import Reference
from support.refusals import assert_refused
from support.runner import run_tests
from support.tools import compile_model, run_tool
from support.xla import read_weights

SHARDS = "--tensor-parallel=2"
EMITS = ("--emit=weft", "--emit=linalg", "--emit=stablehlo")
STEP = {"length": 5, "past": 3, "left_padding": (2, 0)}


def read_initializers(path):
    tensors = onnx.load(path).graph.initializer
    return {each.name: onnx.numpy_helper.to_array(each) for each in tensors}


def matrices(weights):
    return {name: w for name, w in weights.items() if w.ndim == 2 and w.size >= 1024}


def store_in_each_output(source, *flags):
    """Yields the matrices that each kind of output stores."""
    for emit in EMITS:
        output = compile_model(source, source.with_name("out.mlir"), emit, *flags)
        yield matrices(read_weights(output))
    output = compile_model(source, source.with_name("out.onnx"), *flags)
    yield matrices(read_initializers(output))


def cut(name, whole, shard):
    """The part of a weight of `Decoder()` that one of two shards holds."""
    if name.startswith("embedding"):
        return np.pad(whole, [(0, 128 - len(whole)), (0, 0)])[64 * shard :][:64]
    return np.split(whole, 2, 0 if ".out." in name or ".down." in name else 1)[shard]


def test_each_output_stores_only_its_parts(folder):
    source = save_model(Decoder(layer_count=1).model(), folder)
    whole = matrices(read_initializers(source))
    for shard in range(2):
        parts = {
            f"{name}.shard{shard}": cut(name, w, shard) for name, w in whole.items()
        }
        for stored in store_in_each_output(source, SHARDS, f"--rank={shard}"):
            assert_same(stored, parts, 0)


def test_quantised_weights_stay_quantised(folder):
    source = save_model(Decoder(layer_count=1).model(), folder)
    whole = matrices(read_initializers(source))
    expected = sum(cut(name, w, 1).size for name, w in whole.items())
    for stored in store_in_each_output(source, SHARDS, "--rank=1", "--quantize=int8"):
        assert sum(w.nbytes for w in stored.values()) == expected


def test_narrowed_weights_are_cut(folder):
    source = save_model(Decoder(layer_count=1).model(), folder)
    whole = matrices(read_initializers(source))
    expected = 2 * sum(cut(name, w, 1).size for name, w in whole.items())
    for stored in store_in_each_output(source, SHARDS, "--rank=1", "--autocast=f16"):
        assert sum(w.nbytes for w in stored.values()) == expected


def test_a_stage_stores_only_its_layers(folder):
    source = save_model(Decoder().model(), folder)
    whole = matrices(read_initializers(source))
    parts = {
        f"{name}.shard0": cut(name, w, 0)
        for name, w in whole.items()
        if name.startswith("layers.1.")
    }
    flags = (SHARDS, "--pipeline-stages=2", "--rank=2")
    for emit in EMITS:
        output = compile_model(source, folder / "out.mlir", emit, *flags)
        assert_same(matrices(read_weights(output)), parts, 0)
        assert "stretch1" in output.read_text()
        assert "stretch2" not in output.read_text()
        assert len(read_manifest(output)["stretches"]) == 3
    compile_model(source, folder / "out.onnx", *flags)
    (segment,) = folder.glob("out.*.onnx")
    assert_same(matrices(read_initializers(segment)), parts, 0)


def run_shards(source, shards, inputs, *flags):
    files = write_ranks(source, shards, ".onnx", f"--tensor-parallel={shards}", *flags)
    return load_stage(files, load_onnx)("main", inputs)


def test_repeated_heads_and_padded_columns(folder):
    decoder = Decoder(heads=9, kv_heads=3, head_size=8, mlp_width=50, layer_count=1)
    source, inputs = save_model(decoder.model(), folder), decoder.inputs(**STEP)
    for shards in (1, 2, 4):
        actual = run_shards(source, shards, inputs)
        assert_same(actual, Reference(source).run(inputs), MODEL_TOLERANCE)


def test_argmax_of_a_padded_vocabulary(folder):
    decoder = Decoder(layer_count=1, tied_head=False)
    source, inputs = save_model(decoder.model(), folder), decoder.inputs(**STEP)
    outputs = run_shards(source, 3, inputs, "--head=argmax")
    (tokens,) = (value for value in outputs.values() if value.dtype == np.int64)
    expected = Reference(source).run(inputs)["logits"].argmax(-1)
    np.testing.assert_array_equal(tokens, expected)


def test_quantised_values(folder):
    decoder = Decoder(layer_count=1)
    source, inputs = save_model(decoder.model(), folder), decoder.inputs(**STEP)
    for scheme in ("int8", "int4"):
        flags = (f"--quantize={scheme}", "--quantize-activations=float")
        expected = Reference(with_rounded_weights(source, scheme)).run(inputs)
        assert_same(run_shards(source, 2, inputs, *flags), expected, MODEL_TOLERANCE)


def test_each_rank_has_its_own_heads_of_a_cache(folder):
    decoder = Decoder(layer_count=1)
    source, inputs = save_model(decoder.model(), folder), decoder.inputs(**STEP)
    files = write_ranks(source, 2, ".onnx", SHARDS, "--kv-cache=16")

    def load(path, exchange):
        head, run = files.index(path), load_onnx(path, exchange)

        def run_on_own_head(name, whole):
            outputs = run(name, whole | {c: whole[c][:, [head]] for c in caches})
            return {
                key: value if key == "logits" else np.concatenate(exchange(value), 1)
                for key, value in outputs.items()
            }

        return run_on_own_head

    caches = [name for name in inputs if name.startswith("past_key_values")]
    actual = load_stage(files, load)("main", pad_inputs(inputs, 16))
    assert_same(trim_caches(actual, 8), Reference(source).run(inputs), MODEL_TOLERANCE)


def test_one_rank_in_the_weft_dialect_carries_on(folder):
    decoder = Decoder(layer_count=1)
    source, inputs = save_model(decoder.model(), folder), decoder.inputs(**STEP)
    sharded = compile_model(source, folder / "sharded.mlir", SHARDS)
    files = [
        compile_model(each, each.with_suffix(".onnx"))
        for each in write_ranks(sharded, 2, ".mlir")
    ]
    actual = load_stage(files, load_onnx)("main", inputs)
    assert_same(actual, Reference(source).run(inputs), MODEL_TOLERANCE)


def test_shards_and_stages(folder):
    decoder = Decoder()
    source, inputs = save_model(decoder.model(), folder), decoder.inputs(**STEP)
    files = write_ranks(source, 4, ".onnx", SHARDS, "--pipeline-stages=2")
    stages = [load_stage(shards, load_onnx) for shards in (files[:2], files[2:])]
    assert read_manifest(files[0])["shards"] == 2
    actual = run_manifest(read_manifest(files[0]), stages, inputs)
    assert_same(actual, Reference(source).run(inputs), MODEL_TOLERANCE)


def test_an_empty_stage_is_noted(folder):
    source = save_model(Decoder().model(), folder)
    flags = ("--layers-per-stage=2,0", "--rank=1", "-o", folder / "out.mlir")
    assert "nothing to run" in run_tool("opt-tool", source, *flags).stderr


def test_refusals(folder):
    source = save_model(Decoder().model(), folder)
    one = compile_model(source, folder / "one.mlir", SHARDS, "--rank=1")
    for model, output, flags, phrase in (
        (source, "out.mlir", [SHARDS, "--rank=2"], "no rank 2 among the model's 2"),
        (source, "out.onnx", [SHARDS, "--pipeline-stages=2", "--rank=4"], "model's 4"),
        (source, "out.mlir", ["--rank=1"], "no rank 1 among the model's 1"),
        (source, "out.mlir", [SHARDS, "--rank=-1"], "not negative"),
        (source, "out.mlir", [SHARDS, "--rank=0", "--verify"], "needs all ranks"),
        (source, "out.mlir", [SHARDS, "--rank=0", "--train"], "not work with --rank"),
        (source, "out.so", [SHARDS, "--rank=0"], "takes no --rank"),
        (
            source,
            "out.onnx",
            [SHARDS, "--rank=0", "--onnx-target=openvino"],
            "AllGather",
        ),
        (one, "out.so", [], "written without --rank"),
        (one, "out.mlir", ["--rank=0"], "of one rank already"),
    ):
        assert_refused(
            ["opt-tool", model, *flags, "-o", folder / output], folder, phrase
        )


run_tests(globals())
