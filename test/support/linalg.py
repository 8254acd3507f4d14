"""Runs the output of --emit=linalg with stock MLIR tools."""

import json
import os
import re
from pathlib import Path

import numpy as np

from support.tensors import Array, Tensors
from support.tools import run_tool

ELEMENTS = {"float32": "f32", "int64": "i64"}

TO_LLVM = [
    "--one-shot-bufferize=bufferize-function-boundaries allow-return-allocs-from-loops",
    "--convert-linalg-to-loops",
    "--memref-expand",
    "--expand-strided-metadata",
    "--lower-affine",
    "--convert-scf-to-cf",
    "--convert-math-to-libm",
    "--convert-to-llvm",
    "--reconcile-unrealized-casts",
]


def _tensor_types(signature: str) -> tuple[list[str], list[str]]:
    arguments, results = signature.split("->")
    return re.findall(r"tensor<.*?>", arguments), re.findall(r"tensor<.*?>", results)


def _make_caller(signature: str, inputs: Tensors) -> str:
    """A function that calls the model on constants and prints all its results."""
    arguments, results = _tensor_types(signature)
    lines = [
        f"func.func private @printMemref{element.upper()}(tensor<*x{element}>)"
        for element in ELEMENTS.values()
    ]
    lines += ["func.func @run() {"]
    for i, (array, dynamic) in enumerate(zip(inputs.values(), arguments, strict=True)):
        sizes = "".join(f"{size}x" for size in array.shape)
        static = f"tensor<{sizes}{ELEMENTS[array.dtype.name]}>"
        lines += [
            f'%data{i} = arith.constant dense<"0x{array.tobytes().hex()}"> : {static}',
            f"%input{i} = tensor.cast %data{i} : {static} to {dynamic}",
        ]
    operands = ", ".join(f"%input{i}" for i in range(len(arguments)))
    function_type = f"({', '.join(arguments)}) -> ({', '.join(results)})"
    lines += [f"%outputs:{len(results)} = call @main({operands}) : {function_type}"]
    for i, result in enumerate(results):
        element = result[-4:-1]
        unranked = f"tensor<*x{element}>"
        lines += [
            f"%output{i} = tensor.cast %outputs#{i} : {result} to {unranked}",
            f"call @printMemref{element.upper()}(%output{i}) : ({unranked}) -> ()",
        ]
    return "\n".join([*lines, "return", "}", ""])


def _parse_printed(text: str, results: list[str]) -> list[Array]:
    """Each tensor is a line that describes it, and then a nested list."""
    dtypes = {element: dtype for dtype, element in ELEMENTS.items()}
    arrays = []
    printed = re.split(r"Unranked Memref.*", text)[1:]
    for nested, result in zip(printed, results, strict=True):
        array = np.array(json.loads(nested), dtypes[result[-4:-1]])
        arrays.append(array if "x" in result else array.reshape(()))
    return arrays


def run_linalg(mlir: Path, inputs: Tensors) -> list[Array]:
    """Takes and gives tensors in the function's order. Needs MLIR_LIB_DIR."""
    text = run_tool("mlir-opt", mlir).stdout
    (main,) = re.findall(r".*func\.func @main.*", text)
    program, lowered = mlir.with_name("program.mlir"), mlir.with_name("lowered.mlir")
    program.write_text(text.replace(main, _make_caller(main, inputs) + main))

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
    return _parse_printed(done.stdout, _tensor_types(main)[1])
