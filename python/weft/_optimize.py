"""Runs opt-tool on a file or on a model in memory."""

from __future__ import annotations

import logging
import os
import sys
import tempfile
from pathlib import Path
from typing import TYPE_CHECKING, Unpack, overload

from weft._flags import Flags, StrPath
from weft._keywords import spell
from weft._tools import Error, run_tool

if TYPE_CHECKING:
    from onnx import ModelProto

_LARGEST_PROTOBUF = 2**31 - 1
_logger = logging.getLogger("weft")


def _save(model: ModelProto, path: Path) -> None:
    # Whoever has a ModelProto has imported onnx.
    onnx = sys.modules.get("onnx")
    if onnx is None or not isinstance(model, onnx.ModelProto):
        raise TypeError(
            f"a model is a path or an onnx.ModelProto, not {type(model).__name__}"
        )
    if sum(len(t.raw_data) for t in model.graph.initializer) < _LARGEST_PROTOBUF // 2:
        path.write_bytes(model.SerializeToString())
        return
    # Saving moves the weights out of the message, which is the caller's.
    copy = onnx.ModelProto()
    copy.CopyFrom(model)
    onnx.save(copy, path, save_as_external_data=True)


def _compile_file(source: StrPath, output: StrPath, flags: Flags) -> str:
    # An absolute path is never taken for a flag, a response file or a stream.
    paths = [str(Path(source).absolute()), "-o", str(Path(output).absolute())]
    return run_tool("opt-tool", [*paths, *spell(flags)])


def compile_model(model: StrPath | ModelProto, output: StrPath, flags: Flags) -> None:
    if isinstance(model, str | os.PathLike):
        messages = _compile_file(model, output, flags)
    else:
        with tempfile.TemporaryDirectory(prefix="weft-") as folder:
            source = Path(folder, "model.onnx")
            _save(model, source)
            try:
                messages = _compile_file(source, output, flags)
            except Error as error:
                raise Error(str(error).replace(str(source), "<ModelProto>")) from None
            messages = messages.replace(str(source), "<ModelProto>")

    if flags.get("remarks"):
        print(messages, file=sys.stderr)
        return
    for line in messages.splitlines():
        _logger.log(logging.WARNING if "warning: " in line else logging.INFO, line)


@overload
def optimize(
    model: StrPath | ModelProto, output: None = None, **flags: Unpack[Flags]
) -> ModelProto: ...
@overload
def optimize(
    model: StrPath | ModelProto, output: StrPath, **flags: Unpack[Flags]
) -> None: ...
def optimize(
    model: StrPath | ModelProto, output: StrPath | None = None, **flags: Unpack[Flags]
) -> ModelProto | None:
    """Does what `opt-tool model -o output` does, with these `Flags`.

    The output's name chooses MLIR, ONNX (.onnx) or native code (.so). Without an
    output, the optimised ModelProto is returned, which needs the onnx package.
    The tool's summary goes to the logger "weft", or with `remarks` to stderr.
    Raises `Error` with the tool's message if it fails.
    """
    if output is not None:
        compile_model(model, output, flags)
        return None

    try:
        import onnx
    except ImportError as error:
        raise Error(
            "returning a model needs the onnx package; install it, or give an output"
        ) from error
    with tempfile.TemporaryDirectory(prefix="weft-") as folder:
        result = Path(folder, "optimized.onnx")
        compile_model(model, result, flags)
        if not result.exists():
            raise Error("pipeline stages are several ONNX files; give an output")
        return onnx.load(result)
