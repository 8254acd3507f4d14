# RUN: %python %s %t
"""IREE compiles --emit=linalg as it is, and gives ONNX Runtime's values."""

from support import blocks_for_ranks as blocks
from support.check_model import MODEL_TOLERANCE, save_model
from support.compare import assert_same
from support.decoder import Decoder
from support.iree_model import IreeModel
from support.reference import Reference
from support.runner import run_tests
from support.tools import compile_model


def check_with_iree(model, folder, *data_sets):
    source = save_model(model, folder)
    compiled = IreeModel(compile_model(source, folder / "out.mlir", "--emit=linalg"))
    reference = Reference(model)
    for inputs in data_sets:
        expected = reference.run(inputs)
        actual = dict(zip(expected, compiled.run(inputs), strict=True))
        assert_same(actual, expected, MODEL_TOLERANCE)


def test_decoder_with_a_cache(folder):
    decoder = Decoder(layer_count=1)
    check_with_iree(
        decoder.model(),
        folder,
        decoder.inputs(length=7, left_padding=(0, 3)),
        decoder.inputs(length=5, past=3, left_padding=(6, 0)),
        decoder.inputs(length=1, past=9),
    )


def test_encoder(folder):
    data_sets = (
        {"x": blocks.normal(*sizes, blocks.WIDTH)} for sizes in ((1, 1), (3, 17))
    )
    check_with_iree(blocks.model_of(blocks.layer), folder, *data_sets)


run_tests(globals())
