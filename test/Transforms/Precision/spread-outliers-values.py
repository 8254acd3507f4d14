# RUN: %python %s %t
"""Transforming both factors of a linear keeps its value."""

from support import bert
from support.check_model import MODEL_TOLERANCE, save_model
from support.compare import differences
from support.reference import Reference
from support.runner import run_tests
from support.tools import compile_model, count_ops, run_model


def test_an_encoder(folder):
    model = bert.build()
    source = save_model(model, folder)
    spread = compile_model(source, folder / "out.mlir", "--weft-spread-outliers")
    # Each layer has 3 inputs and 5 weights whose depth suits, and a classifier follows.
    assert count_ops(spread)["hadamard"] == 8 * bert.LAYER_COUNT + 2
    library = compile_model(spread, folder / "model.so")
    for name, inputs in bert.data_sets().items():
        actual = run_model(library, inputs, folder / name)
        assert not differences(actual, Reference(model).run(inputs), MODEL_TOLERANCE)


run_tests(globals())
