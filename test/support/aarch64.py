"""Compiles models for AArch64, and runs them under qemu-user."""

import subprocess
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO

import numpy as np
import onnx

from support.graph import onnx_type
from support.kernel_suite import Run
from support.tensors import Array, Tensors
from support.tools import compile_model, run_tool

TRIPLE = "aarch64-linux-gnu"
SYSROOT = Path("/usr", TRIPLE)
ROOT = Path(__file__).parents[2]
CLANG = ("clang-22", f"--target={TRIPLE}", f"-I{ROOT}/include", "-O2")
# As in lib/Runtime/CMakeLists.txt.
RUNTIME_FLAGS = (
    *("-std=c++17", "-fPIC", "-fno-exceptions", "-fno-rtti", "-fno-math-errno"),
    *("-fvisibility=hidden", "-DNDEBUG", "-DWEFT_LANES=4", "-DWEFT_REGISTERS=32"),
    "-mno-outline-atomics",
)


def _send(pipe: IO[bytes], array: Array) -> None:
    words = onnx_type(array.dtype), array.ndim, *array.shape
    pipe.write(np.array(words, np.int64).tobytes() + array.tobytes())


def _receive(pipe: IO[bytes]) -> Array:
    kind, rank = np.frombuffer(pipe.read(16), np.int64)
    shape = np.frombuffer(pipe.read(8 * rank), np.int64)
    dtype = onnx.helper.tensor_dtype_to_np_dtype(int(kind))
    return np.frombuffer(pipe.read(shape.prod() * dtype.itemsize), dtype).reshape(shape)


def build_runtime(folder: Path) -> list[Path]:
    """Returns all that a model's code is linked with."""
    files = [SYSROOT / "lib" / x for x in ("libm.so.6", "libc.so.6", "libgcc_s.so.1")]
    runtime = ROOT / "lib" / "Runtime"
    for source in (*runtime.glob("Core/*.cpp"), *runtime.glob("CPU/**/*.cpp")):
        files.append(folder / f"{source.stem}.o")
        run_tool(*CLANG, *RUNTIME_FLAGS, "-c", source, "-o", files[-1])
    return files


@contextmanager
def emulate(runtime: list[Path], cpu: str, source: Path, *flags: str) -> Iterator[Run]:
    cross = f"--triple={TRIPLE}", f"--cpu={cpu}", *(f"--link={x}" for x in runtime)
    library = compile_model(source, source.with_name(f"{cpu}.so"), *flags, *cross)
    program = library.with_suffix("")
    server = ROOT / "test" / "Inputs" / "serve.c"
    run_tool(*CLANG, "-fuse-ld=lld", server, library, "-o", program)
    command = "qemu-aarch64", "-cpu", cpu, "-L", SYSROOT, program
    with subprocess.Popen(
        command, stdin=subprocess.PIPE, stdout=subprocess.PIPE
    ) as qemu:
        requests, replies = qemu.stdin, qemu.stdout
        assert requests
        assert replies
        input_names, output_names = (replies.readline().decode().split() for _ in "io")

        def run(inputs: Tensors) -> Tensors:
            for name in input_names:
                _send(requests, inputs[name])
            requests.flush()
            return {name: _receive(replies) for name in output_names}

        yield run
