"""Element types under torch's names: their width, their values, and which are not finite."""

from dataclasses import dataclass, field
from functools import cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

FINITE, INFINITE, NAN = 0, 1, 2

_FEW_BYTES = 8192  # below this, numpy's fixed costs outweigh its speed
# A float of 16 bits or more is finite if its highest byte is one of these.
_FINITE_HIGH_BYTES = bytes(byte for byte in range(256) if byte & 0x7F < 0x7C)


@dataclass(frozen=True, slots=True)
class DType:
    name: str
    bits: int
    native: str | None = None  # numpy's code for it
    is_float: bool = False  # real, and readable by `decode`
    infinity: int | None = None  # its bit pattern, if laid out as in IEEE 754
    block: int = 1  # elements that are quantised together; `bits` and `width` are then theirs
    width: int = field(init=False)  # bytes of an element; 0 if elements do not fill whole bytes

    def __post_init__(self) -> None:
        object.__setattr__(self, "width", self.bits // 8)


# Mantissa bits, exponent bias, and the codes that mean NaN.
_FLOAT8 = {
    "float8_e4m3fn": (3, 7, (0x7F, 0xFF)),
    "float8_e4m3fnuz": (3, 8, (0x80,)),
    "float8_e5m2": (2, 15, (0x7D, 0x7E, 0x7F, 0xFD, 0xFE, 0xFF)),
    "float8_e5m2fnuz": (2, 16, (0x80,)),
}

DTYPES = {
    dtype.name: dtype
    for dtype in (
        DType("float64", 64, "<f8", True, 0x7FF0 << 48),
        DType("float32", 32, "<f4", True, 0x7F80 << 16),
        DType("float16", 16, "<f2", True, 0x7C00),
        DType("bfloat16", 16, None, True, 0x7F80),
        *(DType(name, 8, None, True) for name in _FLOAT8),
        *(DType(f"int{bits}", bits, f"<i{bits // 8}") for bits in (8, 16, 32, 64)),
        *(DType(f"uint{bits}", bits, f"<u{bits // 8}") for bits in (8, 16, 32, 64)),
        DType("bool", 8, "?"),
        *(DType(f"complex{bits}", bits) for bits in (32, 64, 128)),
        DType("qint32", 32),
        DType("bits16", 16),
        *(DType(name, 8) for name in ("qint8", "quint8", "quint4x2", "quint2x4", "bits8")),
        *(DType(name, 8) for name in ("float8_e8m0fnu", "float4_e2m1fn_x2")),
        *(DType(name, 6) for name in ("float6_e2m3", "float6_e3m2")),
        *(DType(name, 4) for name in ("int4", "uint4", "float4_e2m1")),
        *(DType(name, 2) for name in ("int2", "uint2")),
        DType("string", 0),
    )
}


def component(dtype: DType) -> DType:
    """Return the type of each half of a complex type. Any other type is returned as it is."""
    return DTYPES[f"float{dtype.bits // 2}"] if dtype.name.startswith("complex") else dtype


def decode(dtype: DType, data: bytes | memoryview) -> NDArray[Any]:
    """Convert little-endian bytes to an array of values."""
    if dtype.native:
        return np.frombuffer(data, dtype.native)
    if dtype.name == "bfloat16":
        return (np.frombuffer(data, "<u2").astype(np.uint32) << 16).view(np.float32)
    return _float8_values(dtype.name)[np.frombuffer(data, np.uint8)]


def worst_value(dtype: DType, data: memoryview) -> int:
    """Return NAN if any of the floats is NaN, else INFINITE if any is infinite, else FINITE."""
    if dtype.infinity is not None and len(data) < _FEW_BYTES:
        high_bytes = data.tobytes()[dtype.width - 1 :: dtype.width]
        if not high_bytes.translate(None, _FINITE_HIGH_BYTES):
            return FINITE
    if dtype.infinity is None:
        codes = np.frombuffer(data, np.uint8)
        if dtype.name.endswith("fnuz"):
            return NAN if codes.view(np.int8).min() == -0x80 else FINITE
        infinity = 0x7C if dtype.name == "float8_e5m2" else None
    else:
        codes = np.frombuffer(data, f"<u{dtype.width}")
        infinity = dtype.infinity
    # Read as signed integers the largest is the positive float of most magnitude, and as
    # unsigned ones the negative. Neither needs a copy, nor numpy's slow half-precision loops.
    magnitude = (1 << dtype.bits - 1) - 1
    largest = max(
        int(np.maximum.reduce(codes)) & magnitude,
        int(np.maximum.reduce(codes.view(f"<i{dtype.width}"))),
    )
    if infinity is None:
        return NAN if largest == magnitude else FINITE
    return FINITE if largest < infinity else INFINITE if largest == infinity else NAN


@cache
def _float8_values(name: str) -> NDArray[np.float32]:
    """Build the table of the 256 values of an 8-bit float type."""
    mantissa_bits, bias, nans = _FLOAT8[name]
    codes = np.arange(256)
    exponent = (codes & 0x7F) >> mantissa_bits
    fraction = (codes & (1 << mantissa_bits) - 1) / (1 << mantissa_bits)
    values = (fraction + (exponent > 0)) * 2.0 ** (np.maximum(exponent, 1) - bias)
    if name == "float8_e5m2":
        values[[0x7C, 0xFC]] = np.inf
    values[0x80:] *= -1
    values[list(nans)] = np.nan
    table: NDArray[np.float32] = values.astype(np.float32)
    return table
