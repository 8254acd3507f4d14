# RUN: %python %s %t
"""weft-run's steps and checkpoints, and the model that --trained-weights writes."""

import numpy as np
import onnx

from support.caps import on_full_disk
from support.check_model import save_model
from support.compare import assert_same
from support.external_data import affine_model
from support.graph import Graph
from support.reference import Reference
from support.refusals import assert_refused
from support.runner import run_tests
from support.tensors import read_npy
from support.tools import compile_model, run_command, run_tool
from support.training import (
    compile_step,
    cross_entropy,
    initializers,
    train,
    with_weights,
    write_batches,
)

_random = np.random.default_rng(0)
BATCHES = [
    {name: _random.integers(19, size=(2, length)) for name in ("ids", "labels")}
    for length in range(1, 12)
]
IDS = {"ids": BATCHES[4]["ids"]}


def bigram_model(width=8, dtype=np.float32, stores_head=False):
    g = Graph(dtype=dtype)
    table = np.random.default_rng(1).normal(size=(19, width)).astype(dtype)
    embedding = g.constant(table, "embedding")
    x = g.op("Gather", embedding, g.input("ids", ["batch", "length"], np.int64))
    x = g.op("Tanh", g.op("Add", x, g.weight("bias", [width])))
    head = g.constant(table.T, "head") if stores_head else g.op("Transpose", embedding)
    g.output(g.op("MatMul", x, head), "logits", ["batch", "length", 19])
    return g.model()


def test_batches_go_round_in_numeric_order(folder):
    model = bigram_model()
    step = compile_step(model, folder, "--learning-rate=0")
    run, reference = train(step, BATCHES, folder, "--steps=13"), Reference(model)
    expected = [
        cross_entropy(reference.run({"ids": batch["ids"]})["logits"], batch["labels"])
        for batch in BATCHES + BATCHES[:2]
    ]
    assert np.allclose(run.losses, expected, rtol=1e-5)
    assert_same(read_npy(folder / "outputs"), {"loss": np.float32(expected[-1])})


def test_resuming_equals_an_unbroken_run(folder):
    for flag in ("--optimizer=prodigy", "--optimizer-state=int8"):
        step = compile_step(bigram_model(4096), folder, flag)
        unbroken = train(step, BATCHES, folder, "--steps=5")
        early = train(step, BATCHES, folder, "--steps=3")
        late = train(step, BATCHES, folder, "--steps=2", f"--resume={early.checkpoint}")
        assert early.losses + late.losses == unbroken.losses
        assert_same(late.state, unbroken.state, 0)


def test_a_failed_step_leaves_the_last_checkpoint(folder):
    step = compile_step(bigram_model(), folder)
    batches = [*BATCHES[:3], BATCHES[3] | {"labels": BATCHES[3]["labels"] + 19}]
    expected = train(step, batches, folder, "--steps=2").checkpoint.read_bytes()
    flags = ("--steps=4", f"--checkpoint={folder}/last", "--checkpoint-every=2")
    stderr = run_tool(*run_command(step, folder, *flags), status=1).stderr
    assert "in step 4" in stderr
    assert (folder / "last").read_bytes() == expected

    flags = ("--resume", folder / "last", "--checkpoint", folder / "last")
    command = on_full_disk(len(expected) - 1, *run_command(step, folder, *flags))
    assert_refused(command, folder, "last", "too large")


def test_a_loss_that_is_not_finite(folder):
    flags = ("--optimizer=sgd", "--learning-rate=1e39")
    step = compile_step(bigram_model(), folder, *flags)
    write_batches(folder, BATCHES[:1])
    command = run_command(step, folder, "--steps=3", f"--checkpoint={folder}/new")
    assert_refused(command, folder, "step 2 is not finite")


def test_bad_checkpoints(folder):
    step = compile_step(bigram_model(), folder)
    good = train(step, BATCHES, folder).checkpoint.read_bytes()

    def foreign(model, *flags):
        other = compile_step(model, folder / "other", *flags)
        return train(other, BATCHES, folder / "other").checkpoint.read_bytes()

    bad, version = folder / "bad", b'"weft.checkpoint":"1"'
    assert version in good
    resume = run_command(step, folder, f"--resume={bad}")
    load = ["opt-tool", folder / "model.onnx", f"--trained-weights={bad}"]
    load += ["-o", folder / "trained.onnx"]
    for content, phrase in (
        (b"", "the checkpoint '/bad'"),
        (good[:40], "the checkpoint '/bad'"),
        (good[:-1], "the checkpoint '/bad'"),
        (good.replace(version, version.replace(b"1", b"9")), "newer"),
        (good.replace(version, version.replace(b"w", b"l")), "no checkpoint"),
        (foreign(bigram_model(6)), "another model"),
    ):
        bad.write_bytes(content)
        assert_refused(resume, folder, phrase)
        assert_refused(load, folder, phrase)
    bad.write_bytes(foreign(bigram_model(), "--optimizer=sgd"))
    assert_refused(resume, folder, "other flags", "mean:")
    bad.unlink()
    assert_refused(resume, folder, "the checkpoint '/bad'")


def test_the_models_files_stay(folder):
    source = save_model(bigram_model(512), folder)
    step = compile_model(source, folder / "step.mlir", "--train")
    files = {file: file.read_bytes() for file in folder.iterdir()}
    assert folder / "step.weights.safetensors" in files
    run = train(step, BATCHES, folder, "--steps=2")
    for file in files:
        command = run_command(step, folder, f"--checkpoint={file}")
        assert_refused(command, folder, file.name, "not replaced")
    assert files == {file: file.read_bytes() for file in files}
    command = ["opt-tool", source, "--trained-weights", run.checkpoint]
    assert_refused([*command, "-o", run.checkpoint], folder, run.checkpoint.name)


def check_trained(folder, model, *flags):
    step = compile_step(model, folder, "--learning-rate=0.1", *flags)
    run = train(step, BATCHES[4:5], folder, "--steps=5")
    assert run.losses[-1] < 0.9 * run.losses[0]
    weights = run.part("weight")
    if "head" in initializers(model):
        assert len(weights) == 2
        table = weights["embedding"] if "embedding" in weights else weights["head"].T
        weights |= {"embedding": table, "head": table.T}
    trained = folder / "trained.onnx"
    compile_model(folder / "model.onnx", trained, f"--trained-weights={run.checkpoint}")
    onnx.checker.check_model(trained, full_check=True)
    expected = Reference(with_weights(model, weights)).run(IDS)
    assert_same(Reference(trained).run(IDS), expected)


def test_trained_weights(folder):
    check_trained(folder, bigram_model(), "--trainable=bias")
    check_trained(folder, bigram_model(64, stores_head=True))
    check_trained(folder, bigram_model(dtype=np.float16))


def test_flags_that_need_a_step(folder):
    library = compile_model(save_model(affine_model(), folder), folder / "model.so")
    write_batches(folder, BATCHES[:1])
    for flag in ("--steps=2", f"--checkpoint={folder}/new", f"--resume={folder}/new"):
        assert_refused(run_command(library, folder, flag), folder, "--train")
    step = compile_step(bigram_model(), folder)
    for flag, phrase in (
        ("--steps=0", "--steps"),
        ("--steps=-1", "steps"),
        ("--checkpoint-every=2", "--checkpoint"),
        (f"--checkpoint={folder}/model.so/new", "model.so"),
    ):
        assert_refused(run_command(step, folder, flag), folder, phrase)
    command = ["weft-run", step, "--prompt=1", "--generate=1"]
    assert_refused(command, folder, "cannot generate")


run_tests(globals())
