"""ONNX's element types, as NumPy and ONNX Runtime name them."""

from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from weft._tools import Error

Array: TypeAlias = NDArray[Any]

# NumPy's names for ONNX's element types.
_TYPE_NAMES = {
    1: "float32",
    2: "uint8",
    3: "int8",
    4: "uint16",
    5: "int16",
    6: "int32",
    7: "int64",
    9: "bool",
    10: "float16",
    11: "float64",
    12: "uint32",
    13: "uint64",
}
# These are the names in ml_dtypes, which also keeps an element in a byte at least.
_NARROW_NAMES = {
    16: "bfloat16",
    17: "float8_e4m3fn",
    18: "float8_e4m3fnuz",
    19: "float8_e5m2",
    20: "float8_e5m2fnuz",
    21: "uint4",
    22: "int4",
    23: "float4_e2m1fn",
    24: "float8_e8m0fnu",
    25: "uint2",
    26: "int2",
}
_ONNX_NAMES = {
    "float32": "float",
    "float64": "double",
    "float4_e2m1fn": "float4e2m1",
    "float8_e8m0fnu": "float8e8m0",
}


def get_dtype(code: int) -> np.dtype[Any]:
    if code in _TYPE_NAMES:
        return np.dtype(_TYPE_NAMES[code])
    name = _NARROW_NAMES[code]
    try:
        import ml_dtypes
    except ImportError as error:
        raise Error(f"{name} inputs and outputs need the ml_dtypes package") from error
    dtype: np.dtype[Any] = np.dtype(getattr(ml_dtypes, name))
    return dtype


def spell_type(dtype: np.dtype[Any]) -> str:
    element = _ONNX_NAMES.get(dtype.name, dtype.name.replace("_", ""))
    return f"tensor({element})"
