# RUN: env MLIR_LIB_DIR=%mlir_lib_dir %python %s %t
"""A whole decoder goes through stock MLIR tools, and gives ONNX Runtime's values."""

import json
import os
import re
from pathlib import Path

import numpy as np

from support.check_model import MODEL_TOLERANCE, save_model
from support.compare import assert_same
from support.decoder import Decoder
from support.reference import Reference
from support.runner import run_tests
from support.tools import compile_model, run_tool

DECODER = Decoder(vocabulary=11, width=16, head_size=4, mlp_width=24, layer_count=1)
ELEMENTS = {"float32": "f32", "int64": "i64"}

TO_LLVM = [
    "--one-shot-bufferize=bufferize-function-boundaries",
    "--convert-linalg-to-loops",
    "--memref-expand",
    "--expand-strided-metadata",
    "--lower-affine",
    "--convert-scf-to-cf",
    "--convert-math-to-libm",
    "--convert-to-llvm",
    "--reconcile-unrealized-casts",
]


def emit_linalg(folder, *flags):
    source = save_model(DECODER.model(), folder)
    output = folder / "out.mlir"
    return compile_model(source, output, "--emit=linalg", "--weights=inline", *flags)


def make_caller(signature, inputs):
    """A function that calls the model on constants and prints all its results."""
    arguments, results = (
        re.findall(r"tensor<.*?>", part) for part in signature.split("->")
    )
    lines = ["func.func private @printMemrefF32(tensor<*xf32>)", "func.func @run() {"]
    for i, (array, dynamic) in enumerate(zip(inputs.values(), arguments, strict=True)):
        shape = "x".join(map(str, array.shape))
        static = f"tensor<{shape}x{ELEMENTS[array.dtype.name]}>"
        lines += [
            f'%data{i} = arith.constant dense<"0x{array.tobytes().hex()}"> : {static}',
            f"%input{i} = tensor.cast %data{i} : {static} to {dynamic}",
        ]
    operands = ", ".join(f"%input{i}" for i in range(len(arguments)))
    function_type = f"({', '.join(arguments)}) -> ({', '.join(results)})"
    lines += [f"%outputs:{len(results)} = call @main({operands}) : {function_type}"]
    for i, result in enumerate(results):
        lines += [
            f"%output{i} = tensor.cast %outputs#{i} : {result} to tensor<*xf32>",
            f"call @printMemrefF32(%output{i}) : (tensor<*xf32>) -> ()",
        ]
    return "\n".join([*lines, "return", "}", ""])


def parse_printed(text):
    """Each tensor is a line that describes it, and then a nested list."""
    lists = re.split(r"Unranked Memref.*", text)[1:]
    return [np.array(json.loads(each), np.float32) for each in lists]


def test_has_only_upstream_ops_and_no_side_file(folder):
    generic = run_tool("mlir-opt", emit_linalg(folder), "--mlir-print-op-generic")
    assert '"linalg.generic"' in generic.stdout
    assert '"weft.' not in generic.stdout
    assert not list(folder.glob("*.safetensors"))


def check_in_mlir_runner(folder, *flags):
    inputs = DECODER.inputs(length=3, past=2, left_padding=(0, 1))
    text = run_tool("mlir-opt", emit_linalg(folder, *flags)).stdout
    main = re.search(r".*func\.func @main.*", text)[0]
    program, lowered = folder / "program.mlir", folder / "lowered.mlir"
    program.write_text(text.replace(main, make_caller(main, inputs) + main))

    run_tool("mlir-opt", program, *TO_LLVM, "-o", lowered)
    libraries = Path(os.environ["MLIR_LIB_DIR"])
    done = run_tool(
        "mlir-runner",
        lowered,
        "-e=run",
        "--entry-point-result=void",
        f"--shared-libs={libraries / 'libmlir_runner_utils.so'}",
        f"--shared-libs={libraries / 'libmlir_c_runner_utils.so'}",
    )
    expected = Reference(DECODER.model()).run(inputs)
    actual = dict(zip(expected, parse_printed(done.stdout), strict=True))
    assert_same(actual, expected, MODEL_TOLERANCE)


def test_runs_with_fixed_sizes(folder):
    check_in_mlir_runner(folder, "--dim=batch=2,length=3,past=2,total=5")


def test_runs_with_dynamic_sizes(folder):
    check_in_mlir_runner(folder)


run_tests(globals())
