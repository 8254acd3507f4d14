"""Runs an exported decoder's ONNX graph in PyTorch, so that autograd follows it."""

from collections.abc import Callable
from typing import Any

import onnx
import torch
from torch.nn import functional

Values = dict[str, torch.Tensor]

TYPES = {
    onnx.TensorProto.FLOAT: torch.float32,
    onnx.TensorProto.INT32: torch.int32,
    onnx.TensorProto.INT64: torch.int64,
    onnx.TensorProto.BOOL: torch.bool,
}


def to_torch(tensor: onnx.TensorProto) -> torch.Tensor:
    return torch.tensor(onnx.numpy_helper.to_array(tensor))


def _gather(x: Any, indices: Any, axis: int = 0) -> Any:
    return x[(slice(None),) * (axis % x.ndim) + (indices,)]


def _gather_nd(x: Any, indices: Any, batch_dims: int = 0) -> Any:
    assert batch_dims == 0
    return x[indices.unbind(-1)]


def _gemm(
    x: Any,
    weight: Any,
    bias: Any = 0,
    alpha: float = 1,
    beta: float = 1,
    **transposes: int,
) -> Any:
    x = x.T if transposes.get("transA") else x
    weight = weight.T if transposes.get("transB") else weight
    return alpha * x @ weight + beta * bias


def _layer_norm(
    x: Any, scale: Any, bias: Any, axis: int = -1, epsilon: float = 1e-5, **_: int
) -> Any:
    return functional.layer_norm(x, x.shape[axis:], scale, bias, epsilon)


def _mean(x: Any, axes: Any, keepdims: int = 1, **_: int) -> Any:
    return x.mean([int(axis) for axis in axes], keepdim=bool(keepdims))


def _reshape(x: Any, shape: Any, allowzero: int = 0) -> Any:
    sizes = enumerate(shape.tolist())
    return x.reshape([size if size or allowzero else x.shape[i] for i, size in sizes])


def _slice(x: Any, starts: Any, ends: Any, axes: Any = None, steps: Any = None) -> Any:
    index = [slice(None)] * x.ndim
    for i, (start, end) in enumerate(zip(starts.tolist(), ends.tolist(), strict=True)):
        step = 1 if steps is None else int(steps[i])
        axis = i if axes is None else int(axes[i])
        index[axis] = slice(*slice(start, end, step).indices(x.shape[axis]))
    return x[tuple(index)]


def _softmax(x: Any, axis: int = -1) -> Any:
    # Exports replace the NaN of a row that sees nothing. Its gradient must be 0.
    is_blind = x.isneginf().all(axis, keepdim=True)
    return x.masked_fill(is_blind, 0).softmax(axis).masked_fill(is_blind, torch.nan)


def _split(x: Any, sizes: Any = None, axis: int = 0, num_outputs: int = 0) -> Any:
    return x.chunk(num_outputs, axis) if num_outputs else x.split(sizes.tolist(), axis)


def _unsqueeze(x: Any, axes: Any) -> Any:
    for axis in sorted(axis % (x.ndim + len(axes)) for axis in axes.tolist()):
        x = x.unsqueeze(axis)
    return x


# Each takes a node's inputs, and its attributes by name.
OPERATORS: dict[str, Callable[..., Any]] = {
    "Add": torch.add,
    "And": torch.logical_and,
    "Cast": lambda x, to: x.to(TYPES[to]),
    "Concat": lambda *parts, axis: torch.cat(parts, axis),
    "Constant": lambda value: to_torch(value),
    "ConstantOfShape": lambda shape, value: to_torch(value)[0].expand(shape.tolist()),
    # A rotation's frequencies are no parameters in the model that was exported.
    "Cos": lambda x: x.detach().cos(),
    "Sin": lambda x: x.detach().sin(),
    "Div": lambda x, y: x.div(
        y, rounding_mode=None if x.is_floating_point() else "trunc"
    ),
    "Equal": torch.eq,
    "Expand": lambda x, to: x.expand(torch.broadcast_shapes(x.shape, to.tolist())),
    "Flatten": lambda x, axis=1: x.reshape(x.shape[:axis].numel(), -1),
    "Gather": _gather,
    "GatherND": _gather_nd,
    "Gemm": _gemm,
    "Identity": lambda x: x,
    "IsNaN": torch.isnan,
    "LayerNormalization": _layer_norm,
    "LessOrEqual": torch.le,
    "MatMul": torch.matmul,
    "Max": torch.maximum,
    "Mul": torch.mul,
    "Neg": torch.neg,
    "Pow": torch.pow,
    "Range": lambda *bounds: torch.arange(*(bound.item() for bound in bounds)),
    "Reciprocal": torch.reciprocal,
    "ReduceMean": _mean,
    "Reshape": _reshape,
    "Shape": lambda x, start=0, end=None: torch.tensor(x.shape[start:end]),
    "Sigmoid": torch.sigmoid,
    "Slice": _slice,
    "Softmax": _softmax,
    "Split": _split,
    "Sqrt": torch.sqrt,
    "Squeeze": lambda x, axes=None: (
        x.squeeze() if axes is None else x.squeeze(axes.tolist())
    ),
    "Sub": torch.sub,
    "Tanh": torch.tanh,
    "Transpose": lambda x, perm: x.permute(perm),
    "Unsqueeze": _unsqueeze,
    "Where": torch.where,
}


class TorchModel:
    """Equal or transposed matrices are one parameter, as before the export."""

    def __init__(self, model: onnx.ModelProto) -> None:
        self.nodes = model.graph.node
        self.parameters: list[torch.Tensor] = []
        self.constants: Values = {}
        # For each weight's name, its parameter and whether it is the transpose.
        self.weights: dict[str, tuple[torch.Tensor, bool]] = {}
        for initializer in model.graph.initializer:
            tensor = to_torch(initializer)
            if tensor.is_floating_point() and tensor.numel() > 1:
                self.weights[initializer.name] = self._find_parameter(tensor)
            else:
                self.constants[initializer.name] = tensor

    def _find_parameter(self, tensor: torch.Tensor) -> tuple[torch.Tensor, bool]:
        for parameter in self.parameters:
            if tensor.ndim == 2 and parameter.equal(tensor):
                return parameter, False
            if tensor.ndim == 2 and parameter.equal(tensor.T):
                return parameter, True
        self.parameters.append(tensor.requires_grad_())
        return tensor, False

    def run(self, inputs: Values) -> Values:
        values = {**self.constants, **inputs}
        for name, (parameter, is_transposed) in self.weights.items():
            values[name] = parameter.T if is_transposed else parameter
        for node in self.nodes:
            results = OPERATORS[node.op_type](
                *(values[name] if name else None for name in node.input),
                **{a.name: onnx.helper.get_attribute_value(a) for a in node.attribute},
            )
            results = results if isinstance(results, tuple) else [results]
            values.update(zip(node.output, results, strict=True))
        return values
