"""Optimise ONNX transformer graphs, and run them as native code.

fused = weft.optimize("model.onnx", verify=True)
outputs = weft.Session("model.onnx").run(None, feeds)
"""

from typing import TYPE_CHECKING

from weft._flags import Flags
from weft._optimize import optimize
from weft._tools import Error, get_plugin_path

__all__ = [
    "DeviceArray",
    "Error",
    "Flags",
    "Session",
    "TensorInfo",
    "get_plugin_path",
    "optimize",
]

if TYPE_CHECKING:
    from weft._device import DeviceArray
    from weft._session import Session, TensorInfo
else:
    # The console scripts import this package, and should not wait for NumPy.
    def __getattr__(name: str) -> object:
        if name in ("DeviceArray", "Session", "TensorInfo"):
            from weft import _session

            return getattr(_session, name)
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
