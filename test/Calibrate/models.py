# RUN: %python %s %t
"""--calibrate on whole models, with other flags, and with bad samples."""

import numpy as np

from support import bert
from support.calibration import calibrate_flag
from support.check_model import MODEL_TOLERANCE, save_model
from support.compare import assert_same
from support.decoder import Decoder, pad_inputs
from support.graph import Graph
from support.reference import Reference
from support.refusals import assert_refused
from support.runner import run_tests
from support.tensors import write_inputs
from support.tools import compile_model, run_model, run_tool

DECODER = Decoder(layer_count=3)
PROMPTS = [DECODER.inputs(60, left_padding=(0, 9)), DECODER.inputs(31, past=4)]
INT4 = "--quantize=int4"


def errors(model, folder, samples, inputs, output):
    """Without and with calibration, against ONNX Runtime."""
    source, expected = save_model(model, folder), Reference(model).run(inputs)[output]
    for flags in [INT4], [INT4, calibrate_flag(folder, samples)]:
        library = compile_model(source, folder / "model.so", *flags)
        yield np.linalg.norm(run_model(library, inputs, folder)[output] - expected)


def test_decoder(folder):
    inputs = DECODER.inputs(50)
    plain, calibrated = errors(DECODER.model(), folder, PROMPTS, inputs, "logits")
    assert calibrated < 0.95 * plain


def test_encoder_with_padding(folder):
    samples = bert.data_sets().values()
    plain, calibrated = errors(
        bert.build(), folder, samples, bert.right_padded(90), "hidden"
    )
    assert calibrated < 0.95 * plain


def test_samples_are_the_sources_inputs_under_any_flags(folder):
    source, inputs = save_model(DECODER.model(), folder), DECODER.inputs(5, past=3)
    flags = INT4, "--quantize-activations=float", calibrate_flag(folder, PROMPTS)
    exported = compile_model(source, folder / "out.onnx", *flags)
    expected = Reference(exported).run(inputs)["logits"]

    changes = "--kv-cache=16", "--logits=last"
    library = compile_model(source, folder / "model.so", *flags, *changes)
    actual = run_model(library, pad_inputs(inputs, 16), folder)["logits"]
    assert_same({"logits": actual}, {"logits": expected[:, -1:]}, MODEL_TOLERANCE)


def test_a_weight_that_layers_share(folder):
    g = Graph(dtype=np.float16)
    x, w = g.input("x", ["rows", 64]), g.weight("w", [64, 64], 0.1)
    for _ in range(3):
        x = g.op("Add", x, g.op("Tanh", g.op("MatMul", x, w)))
    g.output(x, "y", ["rows", 64])
    random = np.random.default_rng(0)
    rows = random.normal(size=(400, 3)) @ random.normal(size=(3, 64))
    sample, other = ({"x": half.astype(np.float16)} for half in np.split(rows, 2))
    plain, calibrated = errors(g.model(), folder, [sample], other, "y")
    assert calibrated < 0.7 * plain


def test_one_sample_needs_no_folder_of_its_own(folder):
    source = save_model(Decoder(layer_count=1).model(), folder)
    write_inputs(folder / "sample", Decoder(layer_count=1).inputs(9), "npy")
    flags = INT4, f"--calibrate={folder / 'sample'}", "-o", folder / "out.mlir"
    assert "7 matrices on 1 sample" in run_tool("opt-tool", source, *flags).stderr


def test_refusals(folder):
    source = save_model(DECODER.model(), folder)

    def refuse(*flags, phrases):
        command = "opt-tool", source, *flags, "-o", folder / "out.mlir"
        assert_refused(command, folder, *phrases)

    refuse(INT4, f"--calibrate={folder / 'nowhere'}", phrases=["does not exist"])
    refuse(INT4, f"--calibrate={folder}", phrases=["lacks the input 'input_ids'"])
    good, ids = PROMPTS[0], PROMPTS[0]["input_ids"]
    for bad, phrase in (ids.astype(np.float32), "must have type"), (ids + 999, "index"):
        calibrate = calibrate_flag(folder, [good, good | {"input_ids": bad}])
        refuse(INT4, calibrate, phrases=["the sample '/samples/1'", phrase])
    refuse(calibrate, phrases=["--calibrate needs --quantize or --autocast=f16"])
    refuse(INT4, "--bit-budget=5", phrases=["needs --quantize=int4 and --calibrate"])
    refuse(INT4, calibrate, "--bit-budget=4", phrases=["from 4.5 to 16"])


run_tests(globals())
