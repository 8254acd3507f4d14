"""Compiles a model for one task's sizes with IREE's own importer, and runs it."""

import re
import subprocess
import sys
import time
import zlib
from functools import cache, partial
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np
import onnx

from benchmark.engines.ort_engine import median_ms
from benchmark.engines.task import CannotRunError, Task
from benchmark.measure.machine import AVX2_CPU
from benchmark.models.sources import cached
from examples.real_models.models import require
from support.tensors import Tensors
from support.tools import Word, run_tool

# Its importer takes nothing older.
LEAST_OPSET = 17
# It refuses some models' kernels under its default limit.
STACK_BYTES = 2**21


def _call(tool: str, *words: Word, deadline: float) -> None:
    # The package's own entry points would leave a child running after a time-out.
    binaries = require("iree.compiler.tools.binaries")
    command = {
        "import": [sys.executable, "-m", "iree.compiler.tools.import_onnx"],
        "compile": [binaries.find_tool("iree-compile")],
    }[tool]
    done = subprocess.run(
        [*command, *map(str, words)],
        capture_output=True,
        text=True,
        errors="replace",
        timeout=max(deadline - time.monotonic(), 0),
        check=False,
    )
    if done.returncode:
        cause = re.search(r"(?i)error: .*", done.stderr)
        reason = cause[0] if cause else f"status {done.returncode}"
        raise CannotRunError(f"its {tool} fails with {reason}")


def _with_fixed_sizes(task: Task) -> Path:
    model = onnx.load(task.source)
    del model.graph.value_info[:]
    for value in model.graph.input:
        sizes = task.inputs[value.name].shape
        for axis, size in zip(value.type.tensor_type.shape.dim, sizes, strict=True):
            axis.dim_value = size
    if model.opset_import[0].version < LEAST_OPSET:
        model = onnx.version_converter.convert_version(model, LEAST_OPSET)
    file = task.folder / "iree.onnx"
    onnx.save(model, file)
    return file


def _compile(task: Task, cpu: str, output: Path) -> None:
    """A failure is kept too, as it can take minutes: it leaves its reason."""
    seconds = task.setting.iree_seconds
    deadline = time.monotonic() + seconds
    mlir, reason = task.folder / "iree.mlir", ""
    weights = "--externalize-params", "--save-params-to", output.with_suffix(".irpa")
    target = "--iree-hal-target-device=local", f"--iree-llvmcpu-target-cpu={cpu}"
    backend = "--iree-hal-local-target-device-backends=llvm-cpu"
    stack = f"--iree-llvmcpu-stack-allocation-limit={STACK_BYTES}"
    tuning = "--iree-opt-level=O3", "--iree-opt-data-tiling", stack
    code = "-o", output.with_suffix(".vmfb")
    try:
        source = _with_fixed_sizes(task)
        _call("import", source, *weights, "-o", mlir, deadline=deadline)
        _call("compile", mlir, *target, backend, *tuning, *code, deadline=deadline)
    except subprocess.TimeoutExpired:
        reason = f"compiling takes over {seconds} s"
    except CannotRunError as error:
        reason = str(error)
    if reason:
        output.with_suffix(".irpa").unlink(missing_ok=True)
    output.write_text(reason)


def compile_for(task: Task) -> Path:
    """The code. Its weights lie beside it."""
    cpu = AVX2_CPU if task.setting.avx2 else "host"
    features = run_tool(
        "grep", "-m1", "-E", "^(flags|Features)", "/proc/cpuinfo"
    ).stdout
    # The cache may outlive the machine.
    target = f"host-{zlib.crc32(features.encode()):08x}" if cpu == "host" else cpu
    title = re.sub(r"\W+", "-", task.workload.title)
    name = f"iree-{version('iree-base-compiler')}/{target}/{title}.txt"
    outcome = cached(name, partial(_compile, task, cpu))
    if reason := outcome.read_text():
        raise CannotRunError(reason)
    return outcome.with_suffix(".vmfb")


@cache
def _configuration(threads: int) -> Any:
    runtime = require("iree.runtime")
    runtime.flags.parse_flags(
        f"--task_topology_group_count={threads}",
        f"--task_worker_stack_size={2 * STACK_BYTES}",
    )
    return runtime.Config("local-task")


class Iree:
    def __init__(self, task: Task) -> None:
        code = compile_for(task)
        runtime, config = require("iree.runtime"), _configuration(task.setting.threads)
        weights = runtime.ParameterIndex()
        weights.load(str(code.with_suffix(".irpa")))
        provider = weights.create_provider(scope="model")
        module = runtime.VmModule.mmap(config.vm_instance, str(code))
        *_, bound = runtime.load_vm_modules(
            runtime.create_io_parameters_module(config.vm_instance, provider),
            runtime.create_hal_module(config.vm_instance, config.device),
            module,
            config=config,
        )
        graph = onnx.load(task.source, load_external_data=False).graph
        arrays = [task.inputs[value.name] for value in graph.input]
        on_device = [runtime.asdevicearray(config.device, x) for x in arrays]
        self._names = [value.name for value in graph.output]
        self._run = partial(bound[module.function_names[0].split("$")[0]], *on_device)

    def outputs(self) -> Tensors:
        results = self._run()
        results = results if isinstance(results, tuple) else (results,)
        arrays = (np.array(result.to_host()) for result in results)
        return dict(zip(self._names, arrays, strict=True))

    def time(self, repeat: int) -> float:
        return median_ms(self._run, repeat)
