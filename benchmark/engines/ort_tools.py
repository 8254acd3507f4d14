"""ONNX Runtime's own optimiser and quantisers. Each turns one file into another."""

import logging
from pathlib import Path
from typing import Any

import onnx
import onnxruntime

from examples.real_models.models import require


def _tool(name: str) -> Any:
    # They log a line for every node.
    logging.disable(logging.WARNING)
    return require(f"onnxruntime.{name}")


def fuse(source: Path, output: Path, kind: str, heads: int, width: int) -> None:
    """`kind` is one of the transformer optimiser's model types."""
    optimizer = _tool("transformers.optimizer")
    model = optimizer.optimize_model(str(source), kind, heads, width, opt_level=0)
    model.save_model_to_file(str(output))


def fold_constants(source: Path, output: Path) -> None:
    """Without this the quantisers miss a tied head, which is a Transpose's result."""
    options = onnxruntime.SessionOptions()
    levels = onnxruntime.GraphOptimizationLevel
    options.graph_optimization_level = levels.ORT_ENABLE_BASIC
    options.optimized_model_filepath = str(output)
    options.log_severity_level = 3
    whole = onnx.load(source).SerializeToString()
    onnxruntime.InferenceSession(whole, options, providers=["CPUExecutionProvider"])


def to_f16(source: Path, output: Path) -> None:
    convert = _tool("transformers.float16").convert_float_to_float16
    model = _tool("transformers.onnx_model").OnnxModel(
        convert(onnx.load(source), keep_io_types=True)
    )
    model.save_model_to_file(str(output))


def quantize_dynamic(source: Path, output: Path, signed: bool = True) -> None:
    """Integer products, with a scale for each channel of a weight."""
    tool = _tool("quantization")
    model = onnx.load(source)
    # The quantiser infers shapes again, and refuses annotations that differ.
    del model.graph.value_info[:]
    kind = tool.QuantType.QInt8 if signed else tool.QuantType.QUInt8
    # It cannot infer the types of what its own optimiser's operators give.
    options = {"DefaultTensorType": onnx.TensorProto.FLOAT}
    # Its integer convolution is slower than the float one.
    operators = sorted(set(tool.registry.IntegerOpsRegistry) - {"Conv"})
    tool.quantize_dynamic(
        model,
        output,
        operators,
        per_channel=True,
        weight_type=kind,
        extra_options=options,
    )


def quantize_blocks(
    source: Path, output: Path, bits: int, accuracy_level: int, embedding: bool = False
) -> None:
    """MatMulNBits in blocks of 32. Accuracy level 4 makes activations int8."""
    quantizer = _tool("quantization.matmul_nbits_quantizer").MatMulNBitsQuantizer(
        onnx.load(source),
        bits=bits,
        block_size=32,
        is_symmetric=True,
        accuracy_level=accuracy_level or None,
        op_types_to_quantize=("MatMul", "Gather") if embedding else None,
    )
    quantizer.process()
    quantizer.model.save_model_to_file(str(output))


def quantize_bnb4(source: Path, output: Path) -> None:
    tool = _tool("quantization.matmul_bnb4_quantizer").MatMulBnb4Quantizer
    quantizer = tool(onnx.load(source), tool.NF4, block_size=64)
    quantizer.process()
    quantizer.model.save_model_to_file(str(output))
