"""Runs what --rank and stages write for other compilers, in those compilers."""

import json
import re
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from threading import Barrier, BrokenBarrierError
from typing import Any

import numpy as np
import onnx
from iree import compiler, runtime  # type: ignore[import-untyped]
from onnx.reference import ReferenceEvaluator
from onnx.reference.op_run import OpRun

from support.ranks import PATIENCE_SECONDS
from support.tensors import Array, Tensors
from support.tools import compile_model
from support.xla import parsed, read_weights

#: Runs `main`, or the graph segment of that name.
Program = Callable[[str, Tensors], Tensors]


def write_ranks(source: Path, count: int, suffix: str, *flags: str) -> list[Path]:
    return [
        compile_model(
            source, source.with_name(f"rank{rank}{suffix}"), *flags, f"--rank={rank}"
        )
        for rank in range(count)
    ]


def read_manifest(output: Path) -> Any:
    return json.loads(output.with_suffix(".stages.json").read_text())


class Group:
    """The shards of a stage, each of which runs in a thread."""

    def __init__(self, size: int) -> None:
        self._parts: dict[int, Array] = {}
        self._barrier = Barrier(size, timeout=PATIENCE_SECONDS)

    def exchange(self, shard: int, part: Array) -> list[Array]:
        self._parts[shard] = part
        self._barrier.wait()
        parts = [self._parts[each] for each in sorted(self._parts)]
        self._barrier.wait()
        return parts

    def run(self, shards: Sequence[Program], name: str, inputs: Tensors) -> Tensors:
        """The outputs, which must be the same on all shards."""

        def run_shard(shard: Program) -> Tensors:
            try:
                return shard(name, inputs)
            except Exception:
                self._barrier.abort()
                raise

        with ThreadPoolExecutor(len(shards)) as pool:
            runs = [pool.submit(run_shard, shard) for shard in shards]
        runs.sort(key=lambda run: isinstance(run.exception(), BrokenBarrierError))
        first, *others = (run.result() for run in runs)
        for outputs in others:
            np.testing.assert_equal(outputs, first)
        return first


Exchange = Callable[[Array], list[Array]]


def load_onnx(path: Path, exchange: Exchange) -> Program:
    """ONNX Runtime's CPU build has no collectives, so this is onnx's evaluator."""

    class AllReduce(OpRun):
        op_domain = "com.microsoft"

        def _run(self, x: Array) -> tuple[Array]:
            return (np.sum(exchange(x), axis=0, dtype=x.dtype),)

    class AllGather(OpRun):
        op_domain = "com.microsoft"

        def _run(self, x: Array, axis: int, group_size: int) -> tuple[Array]:
            parts = exchange(x)
            assert len(parts) == group_size
            return (np.concatenate(parts, axis),)

    def run(name: str, inputs: Tensors) -> Tensors:
        model = onnx.load(path if name == "main" else path.with_suffix(f".{name}.onnx"))
        evaluator = ReferenceEvaluator(model, new_ops=[AllReduce, AllGather])
        outputs = evaluator.run(None, inputs)
        return dict(zip(evaluator.output_names, outputs, strict=True))

    return run


def _link_collectives(text: str, device: Any, exchange: Exchange) -> Any:
    def call(axis: int | None, argument: Any) -> Any:
        view = argument.deref(runtime.HalBufferView)
        parts = exchange(np.array(runtime.DeviceArray(device, view).to_host()))
        whole = np.sum(parts, axis=0) if axis is None else np.concatenate(parts, axis)
        return device.allocator.allocate_buffer_copy(
            runtime.MemoryType.DEVICE_LOCAL,
            runtime.BufferUsage.DEFAULT,
            device,
            whole,
            view.element_type,
        ).ref

    module = runtime.PyModuleInterface("weft_ranks", lambda _: None)
    for name, rest in re.findall(r"func\.func private @weft_ranks\.(\w+)(.*)", text):
        axis = re.search(r"axis = (\d+)", rest)
        bound = partial(call, int(axis[1]) if axis else None)
        module.export(name, "0r_r", lambda _, argument, bound=bound: bound(argument))
    return module.create()


def _read_signatures(text: str) -> dict[str, tuple[list[str], list[str]]]:
    """The names of the arguments and of the results of each public function."""
    if "func.func @" not in text:
        with parsed(text) as module:
            text = str(module)
    names = re.compile(r'weft\.(?:name|weight) = "(.*?)"').findall
    lines = re.findall(r"func\.func @(\w+)(.*) -> (.*)", text)
    return {name: (names(left), names(right)) for name, left, right in lines}


def load_in_iree(path: Path, exchange: Exchange) -> Program:
    """Takes linalg, whose weights are globals, or StableHLO."""
    text, weights = path.read_text(), read_weights(path)
    is_linalg = "stablehlo." not in text
    code = compiler.compile_file(
        str(path),
        target_backends=["llvm-cpu"],
        input_type="auto" if is_linalg else "stablehlo",
        extra_args=["--iree-llvmcpu-target-cpu=host", "--mlir-disable-threading"],
    )
    config = runtime.Config(device=runtime.get_device("local-sync", cache=False))
    _, module = runtime.load_vm_modules(
        _link_collectives(text, config.device, exchange),
        runtime.VmModule.copy_buffer(config.vm_instance, code),
        config=config,
    )
    for name, values in weights.items() if is_linalg else ():
        module[f"global${name}$set"](values)
    signatures = _read_signatures(text)

    def run(name: str, inputs: Tensors) -> Tensors:
        arguments, results = signatures[name]
        outputs = module[name](*((inputs | weights)[each] for each in arguments))
        outputs = outputs if isinstance(outputs, tuple) else (outputs,)
        return dict(zip(results, map(np.array, outputs), strict=True))

    return run


def load_stage(
    paths: Sequence[Path], load: Callable[[Path, Exchange], Program]
) -> Program:
    """Takes the file of each shard."""
    group = Group(len(paths))
    shards = [load(path, partial(group.exchange, i)) for i, path in enumerate(paths)]
    return partial(group.run, shards)


def run_manifest(manifest: Any, stages: Sequence[Program], inputs: Tensors) -> Tensors:
    """Runs each graph segment on its stage."""
    tensors = {name: inputs[name] for name in manifest["inputs"]}
    for segment in manifest["stretches"]:
        given = {name: tensors[name] for name in segment["inputs"]}
        name = segment.get("function") or segment["file"].split(".")[-2]
        outputs = stages[segment["stage"]](name, given)
        assert list(outputs) == segment["outputs"]
        tensors |= outputs
    return {each["name"]: tensors[each["from"]] for each in manifest["outputs"]}
