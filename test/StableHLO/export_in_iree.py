# RUN: %python %s %t
"""IREE compiles --emit=stablehlo as it is, if --dim has fixed the sizes."""

import numpy as np
from iree import compiler, runtime

from support import blocks_for_ranks as blocks
from support.check_model import MODEL_TOLERANCE, save_model
from support.compare import assert_same
from support.decoder import Decoder
from support.reference import Reference
from support.runner import run_tests
from support.tools import compile_model
from support.xla import XlaModel


def check_with_iree(model, folder, inputs, *flags):
    source = save_model(model, folder)
    sizes = {
        axis.dim_param: size
        for value in model.graph.input
        for axis, size in zip(
            value.type.tensor_type.shape.dim, inputs[value.name].shape, strict=True
        )
        if axis.dim_param
    }
    flags += tuple(f"--dim={label}={size}" for label, size in sizes.items())
    output = compile_model(source, folder / "out.mlir", "--emit=stablehlo", *flags)
    code = compiler.compile_file(
        str(output),
        target_backends=["llvm-cpu"],
        extra_args=["--iree-llvmcpu-target-cpu=host"],
    )
    main = runtime.load_vm_flatbuffer(code, driver="local-sync")["main"]
    signature = XlaModel(output)
    results = main(*signature.arguments(inputs))
    results = results if isinstance(results, tuple) else (results,)
    actual = dict(zip(signature.output_names, map(np.asarray, results), strict=True))
    assert_same(actual, Reference(model).run(inputs), MODEL_TOLERANCE)


def test_decoder(folder):
    decoder = Decoder(layer_count=1, vocabulary=32, width=32, mlp_width=32, head_size=8)
    inputs = decoder.inputs(4, past=4, left_padding=(0, 2))
    check_with_iree(decoder.model(), folder, inputs)


def test_encoder_with_inline_weights(folder):
    inputs = {"x": blocks.normal(1, 4, blocks.WIDTH)}
    check_with_iree(blocks.model_of(blocks.layer), folder, inputs, "--weights=inline")


run_tests(globals())
