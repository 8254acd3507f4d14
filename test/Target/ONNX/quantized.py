# RUN: %python %s %t
"""ONNX output stores each quantised weight once, narrow, for DequantizeLinear."""

import math
from collections import Counter

import numpy as np
import onnxruntime
from onnx import TensorProto

from support.check_model import MODEL_TOLERANCE, save_model
from support.decoder import Decoder
from support.onnx_output import write_onnx
from support.precision import TOLERANCES
from support.quantization import BITS, SCHEMES, relative_error, with_rounded_weights
from support.reference import Reference, run_session
from support.runner import run_tests

TYPES = {
    "int8": TensorProto.INT8,
    "int4": TensorProto.INT4,
    "fp8": TensorProto.FLOAT8E4M3FN,
    "ternary": TensorProto.INT2,
}
# ONNX Runtime's own rewrites may round the activations of each product to int8.
ROUNDING_ERROR = 0.05
# Otherwise int8 rounds the activations too; see integer_products.py.
FLOAT_ACTIVATIONS = "--quantize-activations=float"


def count_elements(graph):
    """For each type, the elements of the initializers that are larger than scales."""
    counts = Counter()
    for tensor in graph.initializer:
        if math.prod(tensor.dims) > 500:
            counts[tensor.data_type] += math.prod(tensor.dims)
    return counts


def check(decoder, folder, *flags, tolerance=MODEL_TOLERANCE):
    """Returns each scheme's output."""
    source = save_model(decoder.model(), folder)
    steps = {"prefill": decoder.inputs(5, 2, (0, 1)), "decode": decoder.inputs(1, 7)}
    outputs = {}
    for scheme in SCHEMES:
        rounded = with_rounded_weights(source, scheme)
        output = write_onnx(source, f"--quantize={scheme}", FLOAT_ACTIVATIONS, *flags)
        outputs[scheme] = output
        output.check_values(rounded, steps, tolerance)
        optimised = onnxruntime.InferenceSession(output.path)
        actual = run_session(optimised, steps["prefill"])["logits"]
        expected = Reference(rounded).run(steps["prefill"])["logits"]
        assert relative_error(actual, expected) < ROUNDING_ERROR, scheme
    return outputs


def check_narrow(decoder, outputs):
    (floats,) = count_elements(decoder.model().graph).values()
    tables = decoder.vocabulary * decoder.width * (1 if decoder.tied_head else 2)
    for scheme, output in outputs.items():
        expected = Counter({TensorProto.INT8: tables})
        expected[TYPES[scheme]] += floats - tables
        assert count_elements(output.model.graph) == expected, scheme
        assert output.op_counts()["DequantizeLinear"] == 7 * decoder.layer_count + 1


def test_tied_head(folder):
    decoder = Decoder(layer_count=1)
    outputs = check(decoder, folder)
    check_narrow(decoder, outputs)
    opsets = [output.opsets()[""] for output in outputs.values()]
    assert all(map(int.__ge__, opsets, (13, 21, 19, 25))), opsets


def test_untied_head_for_onnx_runtime(folder):
    decoder = Decoder(layer_count=1, tied_head=False)
    check_narrow(decoder, check(decoder, folder, "--onnx-target=ort"))


def test_rows_that_fill_no_whole_byte(folder):
    decoder = Decoder(width=75, head_size=10, mlp_width=107, layer_count=1)
    for scheme, output in check(decoder, folder).items():
        floats = count_elements(decoder.model().graph)[TensorProto.FLOAT]
        table = decoder.vocabulary * decoder.width
        needed = table + (floats - table) * BITS[scheme] / 8
        stored = sum(each.ByteSize() for each in output.model.graph.initializer)
        assert stored < needed + 8000, (scheme, stored, needed)


def test_f16_model(folder):
    decoder = Decoder(layer_count=1, dtype=np.float16)
    check_narrow(decoder, check(decoder, folder, tolerance=TOLERANCES["f16"]))


def test_autocast(folder):
    decoder = Decoder(layer_count=1)
    outputs = check(decoder, folder, "--autocast=f16", tolerance=TOLERANCES["f16"])
    check_narrow(decoder, outputs)


def test_chunked_head(folder):
    decoder = Decoder(layer_count=1)
    source, step = save_model(decoder.model(), folder), decoder.inputs(5)
    flags = ("--quantize=int4", "--head=argmax", "--lm-head-chunk=40")
    output = write_onnx(source, *flags)
    logits = Reference(with_rounded_weights(source, "int4")).run(step)["logits"]
    assert (Reference(output.path).run(step)["argmax"] == logits.argmax(-1)).all()
    counts = count_elements(output.model.graph)
    assert counts[TensorProto.INT8] == 101 * 64 and TensorProto.FLOAT not in counts


def test_output_is_read_back(folder):
    decoder = Decoder(layer_count=1)
    source = save_model(decoder.model(), folder)
    for scheme in SCHEMES:
        once = write_onnx(source, f"--quantize={scheme}", FLOAT_ACTIVATIONS)
        twice = write_onnx(once.path)
        assert count_elements(twice.model.graph) == count_elements(once.model.graph)
        twice.check_values(once.model, {"": decoder.inputs(5)}, MODEL_TOLERANCE)


run_tests(globals())
