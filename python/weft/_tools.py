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


def _find_bundled(file: str) -> Path | None:
    spec = importlib.util.find_spec("_weft_tools")
    for folder in (spec and spec.submodule_search_locations) or ():
        if Path(folder, file).is_file():
            return Path(folder, file)
    return None


def find_tool(name: str) -> Path:
    """The wheel's own copy or, for a package used from a checkout, that on PATH."""
    if found := _find_bundled(f"bin/{name}") or shutil.which(name):
        return Path(found)
    raise Error(f"{name} is neither in this package nor on PATH")


def get_plugin_path() -> Path:
    """The file for mlir-opt's --load-dialect-plugin and --load-pass-plugin."""
    plugin = find_tool("opt-tool").resolve().parent.parent / "lib" / "WeftPlugin.so"
    if not plugin.is_file():
        raise Error(f"this Weft was built without its plugin, {plugin}")
    return plugin


def run_tool(name: str, arguments: Sequence[str]) -> str:
    """Returns the tool's messages, or raises them if it fails."""
    try:
        done = subprocess.run(
            [find_tool(name), *arguments],
            stdin=subprocess.DEVNULL,
            capture_output=True,
            encoding="utf-8",
            errors="replace",
            check=False,
        )
    except OSError as error:
        raise Error(f"{name} cannot be started: {error}") from error
    messages = done.stderr.strip()
    if done.returncode == 0:
        return messages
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
    os.execv(tool, [str(tool), *sys.argv[1:]])


def opt_tool() -> NoReturn:
    _become("opt-tool")


def weft_run() -> NoReturn:
    _become("weft-run")
