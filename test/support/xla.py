"""Runs the output of --emit=stablehlo in XLA, on the CPU."""

import json
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import jax
import numpy as np
from jax._src import compiler
from jax._src.interpreters import mlir
from jax.extend.backend import get_backend
from jaxlib import xla_client
from jaxlib.mlir import ir, passmanager
from jaxlib.mlir.dialects import stablehlo

from support.tensors import Array, Tensors

MOST_REPLICAS = 4

jax.config.update("jax_platforms", "cpu")
jax.config.update("jax_num_cpu_devices", MOST_REPLICAS)
jax.config.update("jax_enable_x64", True)
stablehlo.register_stablehlo_passes()

DTYPES = {
    "BOOL": "bool",
    "BF16": "bfloat16",
    "F8_E4M3": "float8_e4m3fn",
    **{f"F{bits}": f"float{bits}" for bits in (16, 32, 64)},
    **{f"I{bits}": f"int{bits}" for bits in (8, 16, 32, 64)},
    **{f"U{bits}": f"uint{bits}" for bits in (8, 16, 32, 64)},
}


def read_weights(model: Path) -> Tensors:
    """The tensors of the side file, or none if there is no such file."""
    side_file = model.with_suffix(".weights.safetensors")
    if not side_file.exists():
        return {}
    contents = side_file.read_bytes()
    start = 8 + int.from_bytes(contents[:8], "little")
    header = json.loads(contents[8:start])
    header.pop("__metadata__", None)
    weights = {}
    for name, entry in header.items():
        begin, end = (start + offset for offset in entry["data_offsets"])
        values = np.frombuffer(contents[begin:end], DTYPES[entry["dtype"]])
        weights[name] = values.reshape(entry["shape"])
    return weights


@contextmanager
def parsed(text: str) -> Iterator[Any]:
    """The module, which StableHLO's own verifier has accepted."""
    with mlir.make_ir_context(), ir.Location.unknown():
        yield ir.Module.parse(text)


def write_function(function: Callable[..., Any], inputs: Any, path: Path) -> Path:
    """Exports a JAX function, and prints it in generic form as the manual says."""
    text = jax.export.export(jax.jit(function))(*inputs).mlir_module()
    with parsed(text) as module:
        path.write_text(module.operation.get_asm(print_generic_op_form=True))
    return path


def _names(function: Any, table: str, count: int, key: str) -> list[str | None]:
    if table not in function.attributes:
        return [None] * count
    return [x[key].value if key in x else None for x in function.attributes[table]]


def _fix_sizes(module: Any, arguments: Sequence[Array]) -> None:
    types = ",".join(
        str(ir.RankedTensorType.get(value.shape, mlir.dtype_to_ir_type(value.dtype)))
        for value in arguments
    )
    passmanager.PassManager.parse(
        "builtin.module(func.func(stablehlo-legalize-composite-to-call),"
        f"stablehlo-refine-arguments{{types='{types}'}},stablehlo-refine-shapes,"
        "func.func(stablehlo-canonicalize-dynamism,stablehlo-check-shape-assertions))"
    ).run(module.operation)


class XlaModel:
    """Compiles `main` once for each set of sizes, since XLA takes only fixed ones.

    With `refines=False`, XLA gets the file as it is.
    """

    def __init__(self, model: Path, *, refines: bool = True) -> None:
        self._text = model.read_text()
        self._weights = read_weights(model)
        self._refines = refines
        self._programs: dict[object, Any] = {}
        with parsed(self._text) as module:
            (main,) = (op for op in module.body if op.sym_name.value == "main")
            inputs, outputs = len(main.type.inputs), len(main.type.results)
            self._input_names = _names(main, "arg_attrs", inputs, "weft.name")
            self._weight_names = _names(main, "arg_attrs", inputs, "weft.weight")
            self.output_names = [
                name or f"output_{index}"
                for index, name in enumerate(
                    _names(main, "res_attrs", outputs, "weft.name")
                )
            ]
            self._shapes = [tuple(each.shape) for each in main.type.inputs]
            count = "mhlo.num_replicas"
            known = module.operation.attributes
            self.replicas: int = known[count].value if count in known else 1

    def arguments(self, inputs: Tensors, replica: int = 0) -> list[Array]:
        """Inputs go by their names where the file has names, and else by order."""
        in_order = iter(inputs.values())
        arguments = []
        for name, weight, shape in zip(
            self._input_names, self._weight_names, self._shapes, strict=True
        ):
            if weight and self._weights[weight].shape != shape:
                arguments.append(self._weights[weight][replica : replica + 1])
            elif weight:
                arguments.append(self._weights[weight])
            else:
                arguments.append(inputs[name] if name else next(in_order))
        return arguments

    def compile(self, arguments: Sequence[Array]) -> Any:
        key = tuple(value.shape for value in arguments)
        if key not in self._programs:
            with parsed(self._text) as module:
                if self._refines:
                    _fix_sizes(module, arguments)
                text = str(module)
            backend = get_backend("cpu")
            devices = xla_client.DeviceList(tuple(backend.devices()[: self.replicas]))
            options = compiler.get_compile_options(self.replicas, 1)
            self._programs[key] = backend.compile_and_load(text, devices, options)
        return self._programs[key]

    def run_replicas(self, arguments: Sequence[Sequence[Array]]) -> list[Tensors]:
        """Takes all of `main`'s arguments for each replica, and gives its outputs."""
        devices = jax.devices()[: self.replicas]
        # XLA's Python API wants one array whose pieces lie on the devices.
        mesh = jax.sharding.Mesh(np.array(devices), "replica")
        everywhere = jax.sharding.NamedSharding(mesh, jax.sharding.PartitionSpec())
        spread = [
            jax.make_array_from_single_device_arrays(
                values[0].shape,
                everywhere,
                # A copy, since XLA may write over an aliased argument.
                [
                    jax.device_put(np.array(value), device)
                    for value, device in zip(values, devices, strict=True)
                ],
            )
            for values in zip(*arguments, strict=True)
        ]
        results = self.compile(arguments[0]).execute_sharded(spread)
        pieces = results.disassemble_into_single_device_arrays()
        return [
            {
                name: np.array(values[replica])
                for name, values in zip(self.output_names, pieces, strict=True)
            }
            for replica in range(self.replicas)
        ]

    def run_all(self, inputs: Tensors) -> list[Tensors]:
        """The outputs of each replica, when all get the same inputs."""
        return self.run_replicas(
            [self.arguments(inputs, replica) for replica in range(self.replicas)]
        )

    def run(self, inputs: Tensors) -> Tensors:
        return self.run_all(inputs)[0]
