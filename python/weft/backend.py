"""ONNX's backend interface, on native code. It needs the package onnx.

(y,) = weft.backend.prepare(model).run([x])
"""

import shutil
import tempfile
import weakref
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, TypeAlias, cast

import numpy as np
import onnx
from numpy.typing import NDArray
from onnx import helper, numpy_helper
from onnx.backend import base

from weft._flags import Flags
from weft._optimize import compile_model
from weft._tools import Error, run_tool

Value: TypeAlias = NDArray[Any] | np.generic | onnx.TensorProto
Inputs: TypeAlias = Value | Sequence[Value] | Mapping[str, Value]

# ONNX's test runner passes these to every backend along with its flags.
_RUNNER_OPTIONS = ("rtol", "atol")
_OLDEST_OPSET = 7


def _make_tensor(name: str, value: Value) -> onnx.TensorProto:
    tensor = onnx.TensorProto()
    if isinstance(value, onnx.TensorProto):
        tensor.CopyFrom(value)
    else:
        try:
            tensor = numpy_helper.from_array(np.asarray(value))
        except (NotImplementedError, TypeError, ValueError) as error:
            raise Error(f"the input '{name}' cannot be read: {error}") from error
    tensor.name = name
    return tensor


def _name_inputs(names: Sequence[str], inputs: Inputs) -> dict[str, onnx.TensorProto]:
    if isinstance(inputs, Mapping):
        for name in names:
            if name not in inputs:
                raise Error(f"the input '{name}' is missing")
        return {name: _make_tensor(name, value) for name, value in inputs.items()}
    values = inputs if isinstance(inputs, Sequence) else [inputs]
    if len(values) != len(names):
        raise Error(f"{len(values)} inputs were given for [{', '.join(names)}]")
    return {n: _make_tensor(n, value) for n, value in zip(names, values, strict=True)}


class BackendRep(base.BackendRep):
    """A compiled model.

    Each run starts weft-run on .pb files, which can hold every element type.
    """

    def __init__(self, model: onnx.ModelProto, threads: int, flags: Flags) -> None:
        weights = {tensor.name for tensor in model.graph.initializer}
        self._inputs = [i.name for i in model.graph.input if i.name not in weights]
        self._threads = [f"--threads={threads}"] if threads else []
        folder = tempfile.mkdtemp(prefix="weft-")
        remove = weakref.finalize(self, shutil.rmtree, folder, ignore_errors=True)
        self._library = Path(folder, "model.so").absolute()
        try:
            compile_model(model, self._library, flags)
        except BaseException:
            remove()
            raise

    def run(self, inputs: Inputs, **kwargs: Any) -> tuple[NDArray[Any], ...]:
        """Takes inputs in order or by name, and so may the outputs be looked up."""
        tensors = _name_inputs(self._inputs, inputs)
        with tempfile.TemporaryDirectory(dir=self._library.parent) as folder:
            for i, tensor in enumerate(tensors.values()):
                onnx.save_tensor(tensor, Path(folder, f"input_{i}.pb"))
            if not tensors:
                # With no input to go by, weft-run writes .pb only if it finds this.
                Path(folder, "output_0.pb").touch()
            results = Path(folder, "outputs")
            folders = [f"--inputs={folder}", f"--outputs={results}"]
            try:
                run_tool("weft-run", [str(self._library), *folders, *self._threads])
            except Error as error:
                message = str(error).replace(folder, "<inputs>")
                raise Error(
                    message.replace(str(self._library), "<ModelProto>")
                ) from None
            count = len(list(results.glob("output_*.pb")))
            outputs = [
                onnx.load_tensor(results / f"output_{i}.pb") for i in range(count)
            ]
        named = base.namedtupledict("Outputs", [tensor.name for tensor in outputs])
        return named(*map(numpy_helper.to_array, outputs))


class Backend(base.Backend):
    """Keyword arguments are `threads` and `weft.Flags`. Refusals are `weft.Error`."""

    @classmethod
    def supports_device(cls, device: str) -> bool:
        return device in ("CPU", "CPU:0")

    @classmethod
    def prepare(
        cls, model: onnx.ModelProto, device: str = "CPU", **kwargs: Any
    ) -> BackendRep:
        if not cls.supports_device(device):
            raise Error(f"the device must be CPU, not {device}")
        threads = kwargs.pop("threads", 0)
        flags = {k: v for k, v in kwargs.items() if k not in _RUNNER_OPTIONS}
        return BackendRep(model, threads, cast(Flags, flags))

    @classmethod
    def run_node(
        cls,
        node: onnx.NodeProto,
        inputs: Inputs,
        device: str = "CPU",
        outputs_info: Sequence[tuple[np.dtype[Any], tuple[int, ...]]] | None = None,
        **kwargs: Any,
    ) -> tuple[NDArray[Any], ...]:
        """Runs one node at `opset_version`, by default its op's newest version."""
        version = kwargs.pop("opset_version", None)
        if version is None:
            is_known = onnx.defs.has(node.op_type, node.domain)
            schema = is_known and onnx.defs.get_schema(node.op_type, node.domain)
            version = schema.since_version if schema else 1
            if not node.domain:
                version = max(version, _OLDEST_OPSET)
        opsets = {"": onnx.defs.onnx_opset_version(), node.domain: version}

        tensors = _name_inputs([name for name in node.input if name], inputs)
        names = [name for name in node.output if name]
        outputs = [onnx.ValueInfoProto(name=name) for name in names]
        for output, (dtype, shape) in zip(outputs, outputs_info or (), strict=False):
            element = helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
            output.type.CopyFrom(helper.make_tensor_type_proto(element, shape))
        declared = [
            helper.make_tensor_value_info(name, tensor.data_type, tensor.dims)
            for name, tensor in tensors.items()
        ]
        model = helper.make_model(
            helper.make_graph([node], node.op_type, declared, outputs),
            opset_imports=[helper.make_opsetid(*opset) for opset in opsets.items()],
        )
        return cls.prepare(model, device, **kwargs).run(tensors)


# ONNX's test runner takes a module for a backend.
is_compatible = Backend.is_compatible
prepare = Backend.prepare
run_model = Backend.run_model
run_node = Backend.run_node
supports_device = Backend.supports_device
