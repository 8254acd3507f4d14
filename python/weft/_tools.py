"""Finds and starts Weft's programs."""

import importlib.util
import os
import shutil
import signal
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import NoReturn


class Error(Exception):
    """Weft refused a model, a flag or an input, or could not do its work."""


def _find_in_package(package: str, pattern: str) -> Path | None:
    """Does not import the package."""
    try:
        spec = importlib.util.find_spec(package)
    except ValueError:
        # A stand-in, such as a mock, has been put among the imported modules.
        return None
    folders = (spec and spec.submodule_search_locations) or ()
    files = (file for folder in folders for file in sorted(Path(folder).glob(pattern)))
    return next(filter(Path.is_file, files), None)


def _find_bundled(file: str) -> Path | None:
    return _find_in_package("_weft_tools", file)


def _make_environment() -> dict[str, str]:
    """Tells --verify where ONNX Runtime is, unless the user has."""
    library = _find_in_package("onnxruntime", "capi/libonnxruntime.so*")
    return ({"WEFT_ONNXRUNTIME": str(library)} if library else {}) | dict(os.environ)


def find_tool(name: str) -> Path:
    """The wheel's own copy or, for a package used from a checkout, that on PATH."""
    if found := _find_bundled(f"bin/{name}") or shutil.which(name):
        return Path(found)
    raise Error(f"{name} is neither in this package nor on PATH")


def find_library(name: str, purpose: str) -> Path:
    library = find_tool("opt-tool").resolve().parent.parent / "lib" / name
    if not library.is_file():
        raise Error(f"this Weft was built without its {purpose}, {library}")
    return library


def get_plugin_path() -> Path:
    """The file for mlir-opt's --load-dialect-plugin and --load-pass-plugin."""
    return find_library("WeftPlugin.so", "plugin")


def get_provider_path() -> str:
    """The library of "WeftExecutionProvider", for ONNX Runtime to register.

    It is a string because ONNX Runtime takes no Path there.
    """
    return str(find_library("libWeftExecutionProvider.so", "execution provider"))


def run_tool(name: str, arguments: Sequence[str]) -> tuple[bytes, str]:
    """Returns the tool's output and its messages, or raises those if it fails."""
    try:
        done = subprocess.run(
            [find_tool(name), *arguments],
            stdin=subprocess.DEVNULL,
            capture_output=True,
            env=_make_environment(),
            check=False,
        )
    except OSError as error:
        raise Error(f"{name} cannot be started: {error}") from error
    messages = done.stderr.decode(errors="replace").strip()
    if done.returncode == 0:
        return done.stdout, messages
    if done.returncode < 0:
        cause = signal.strsignal(-done.returncode)
        messages = f"{name} was ended by a signal: {cause}\n{messages}".strip()
    elif "error while loading shared libraries" in messages:
        messages += (
            "\nWeft needs the system's MLIR 22 and protobuf. On Debian 12, run:"
            " apt-get install libmlir-22 libprotobuf-lite32 lld-22"
        )
    raise Error(messages or f"{name} ended with status {done.returncode}")


def _become(name: str) -> NoReturn:
    # What PATH has under this name may be this very script.
    tool = _find_bundled(f"bin/{name}")
    if tool is None:
        sys.exit(f"error: the weft package has lost its {name}; install it again")
    # Python ignores these, and the tool would inherit that.
    for number in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(number, signal.SIG_DFL)
    os.execve(tool, [str(tool), *sys.argv[1:]], _make_environment())


def opt_tool() -> NoReturn:
    _become("opt-tool")


def weft_run() -> NoReturn:
    _become("weft-run")
