"""Runs opt-tool on a file or on a model in memory."""

from __future__ import annotations

import logging
import os
import shutil
import sys
import tempfile
from pathlib import Path
from typing import TYPE_CHECKING, TypeAlias, Unpack, overload

from weft._flags import Flags, StrPath
from weft._keywords import spell
from weft._tools import Error, run_tool

if TYPE_CHECKING:
    from onnx import ModelProto

    Serialized: TypeAlias = bytes | bytearray | memoryview
    Model: TypeAlias = StrPath | Serialized | ModelProto

_LARGEST_PROTOBUF = 2**31 - 1
_logger = logging.getLogger("weft")


def _save(model: Serialized | ModelProto, path: Path) -> None:
    if isinstance(model, bytes | bytearray | memoryview):
        path.write_bytes(model)
        return
    # Whoever has a ModelProto has imported onnx.
    onnx = sys.modules.get("onnx")
    if onnx is None or not isinstance(model, onnx.ModelProto):
        kind = type(model).__name__
        raise TypeError(f"a model is bytes, a path or an onnx.ModelProto, not {kind}")
    if sum(len(t.raw_data) for t in model.graph.initializer) < _LARGEST_PROTOBUF // 2:
        path.write_bytes(model.SerializeToString())
        return
    # Saving moves the weights out of the message, which is the caller's.
    copy = onnx.ModelProto()
    copy.CopyFrom(model)
    onnx.save(copy, path, save_as_external_data=True)


def _compile_file(source: StrPath, output: StrPath, flags: Flags) -> tuple[bytes, str]:
    # An absolute path is never taken for a flag, a response file or a stream.
    paths = [str(Path(source).absolute()), "-o", str(Path(output).absolute())]
    return run_tool("opt-tool", [*paths, *spell(flags)])


def compile_model(model: Model, output: StrPath, flags: Flags) -> Path:
    """Returns where the result is: at `output` or, under `cached`, in Weft's cache."""
    if isinstance(model, str | os.PathLike):
        printed, messages = _compile_file(model, output, flags)
    else:
        with tempfile.TemporaryDirectory(prefix="weft-") as folder:
            source = Path(folder, "model.onnx")
            _save(model, source)
            name = f"<{type(model).__name__}>"
            try:
                printed, messages = _compile_file(source, output, flags)
            except Error as error:
                raise Error(str(error).replace(str(source), name)) from None
            messages = messages.replace(str(source), name)

    if flags.get("remarks"):
        print(messages, file=sys.stderr)
    else:
        for line in messages.splitlines():
            _logger.log(logging.WARNING if "warning: " in line else logging.INFO, line)
    cached = flags.get("cached") and os.fsdecode(printed.removesuffix(b"\n"))
    return Path(cached or output)


def _copy_out(library: Path, output: Path) -> None:
    """Through a link, a later write to the output would change the cache."""
    try:
        # A process that has loaded the old file must keep its contents.
        output.unlink(missing_ok=True)
        shutil.copy(library, output)
    except OSError as error:
        raise Error(f"{output} cannot be written: {error.strerror}") from error


@overload
def optimize(
    model: Model, output: None = None, **flags: Unpack[Flags]
) -> ModelProto: ...
@overload
def optimize(model: Model, output: StrPath, **flags: Unpack[Flags]) -> None: ...
def optimize(
    model: Model, output: StrPath | None = None, **flags: Unpack[Flags]
) -> ModelProto | None:
    """Does what `opt-tool model -o output` does, with these `Flags`.

    The output's name chooses MLIR, ONNX (.onnx) or native code (.so). Without an
    output, the optimised ModelProto is returned, which needs the onnx package.
    The tool's summary goes to the logger "weft", or with `remarks` to stderr.
    Raises `Error` with the tool's message if it fails.
    """
    if output is not None:
        result = compile_model(model, output, flags)
        if result.resolve() != Path(output).resolve():
            _copy_out(result, Path(output))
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
