"""Optimise ONNX transformer graphs, and run them as native code.

fused = weft.optimize("model.onnx", verify=True)
outputs = weft.Session("model.onnx").run(None, feeds)
text = weft.Generator("folder").generate("Why is the sky blue?").text
"""

import importlib
from typing import TYPE_CHECKING

from weft._flags import Flags
from weft._optimize import optimize
from weft._tools import Error, get_plugin_path, get_provider_path

__all__ = [
    "Answer",
    "Chat",
    "DeviceArray",
    "Error",
    "Flags",
    "GenerationOptions",
    "Generator",
    "ModelMetadata",
    "Session",
    "Stream",
    "TensorInfo",
    "get_plugin_path",
    "get_provider_path",
    "optimize",
]

if TYPE_CHECKING:
    from weft._device import DeviceArray
    from weft._metadata import ModelMetadata
    from weft._port import TensorInfo
    from weft._session import Session
    from weft._text.chat import Chat
    from weft._text.generator import Generator
    from weft._text.options import GenerationOptions
    from weft._text.stream import Answer, Stream
else:
    # The console scripts import this package, and should not wait for NumPy or Jinja.
    _HOMES = {
        "Answer": "_text.stream",
        "Chat": "_text.chat",
        "DeviceArray": "_device",
        "GenerationOptions": "_text.options",
        "Generator": "_text.generator",
        "ModelMetadata": "_metadata",
        "Session": "_session",
        "Stream": "_text.stream",
        "TensorInfo": "_port",
    }

    def __getattr__(name: str) -> object:
        if name in _HOMES:
            return getattr(importlib.import_module(f"weft.{_HOMES[name]}"), name)
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
