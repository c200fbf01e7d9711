"""GGUF files, as llama.cpp writes them.

The header is read here, since the `gguf` package's reader needs a local file and has no limits.
That package, which is slow to load, knows the tensor types and how the converter names tensors.
"""

import math
import struct
from functools import cache, lru_cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from registry.base import limits
from registry.errors import FormatError
from registry.formats.models import names
from registry.formats.models.contents import Contents
from registry.formats.models.dtypes import DTYPES, DType
from registry.formats.models.source import Blob, Budget, Region
from registry.formats.models.tensor import Shape, Tensor, sizes
from registry.formats.models.values import NotAModel

MAGIC = b"GGUF"
#: The `struct` code of each type of number in the metadata.
_NUMBERS = dict(zip((*range(8), 10, 11, 12), "BbHhIif?Qqd", strict=True))
_STRING, _ARRAY = 8, 9
_PLAIN_TYPES = {
    **{f"F{bits}": f"float{bits}" for bits in (16, 32, 64)},
    **{f"I{bits}": f"int{bits}" for bits in (8, 16, 32, 64)},
    "BF16": "bfloat16",
}


class _Header:
    """Reads the values at the start of a file, one after the other."""

    def __init__(self, blob: Blob) -> None:
        self._blob = blob
        self.at = len(MAGIC)
        self._budget = Budget(
            limits.MODEL_HEADER_VALUES,
            f"the GGUF header has more than {limits.MODEL_HEADER_VALUES:,} values",
        )

    def number(self, code: str) -> Any:
        return struct.unpack(f"<{code}", self._take(struct.calcsize(code)))[0]

    def text(self) -> str:
        return str(self._take(self.number("Q")), "utf-8", "replace")

    def value(self, kind: int, depth: int = 0) -> Any:
        """Read a value of the metadata. A long list, such as a vocabulary, gives None."""
        self._budget.spend(1)
        if kind in _NUMBERS:
            number = self.number(_NUMBERS[kind])
            # As it was written in the config: 1e-06, and not 9.999999974752427e-07.
            return float(str(np.float32(number))) if _NUMBERS[kind] == "f" else number
        if kind == _STRING:
            return self.text()
        if kind != _ARRAY or depth > limits.VALUE_NESTING:
            raise FormatError("the GGUF header is damaged: a value is of no known type")
        kind, count = self.number("I"), self.number("Q")
        if count <= limits.VALUE_LIST_ITEMS:
            return [self.value(kind, depth + 1) for _ in range(count)]
        if kind in _NUMBERS:
            self._take(count * struct.calcsize(_NUMBERS[kind]))
        else:
            for _ in range(count):
                self.value(kind, depth + 1)
        return None

    def _take(self, count: int) -> memoryview:
        """Read the next `count` bytes of the header, within its size limit."""
        start, self.at = self.at, self.at + count
        if self.at > self._blob.size:
            raise FormatError("the file is cut off")
        if self.at > limits.MODEL_HEADER_BYTES:
            raise FormatError(
                f"the GGUF header is larger than the limit of {limits.MODEL_HEADER_BYTES:,} bytes"
            )
        return self._blob.read(start, count)


def read_gguf(blob: Blob) -> Contents:
    """List the metadata and the tensors in a GGUF file. Shapes are in the order that torch uses."""
    header = _Header(blob)
    if (version := header.number("I")) not in (2, 3):
        kind = "is big-endian" if version % 2**16 == 0 else f"has version {version}"
        raise NotAModel(f"the GGUF file {kind}, which is not read")
    tensor_count, value_count = header.number("Q"), header.number("Q")
    if tensor_count > limits.TENSORS:
        raise FormatError(f"the model has more than {limits.TENSORS:,} tensors")
    metadata = {header.text(): header.value(header.number("I")) for _ in range(value_count)}
    listed = []
    for _ in range(tensor_count):
        name, rank = header.text(), min(header.number("I"), limits.TENSOR_RANK + 1)
        shape = sizes([header.number("Q") for _ in range(rank)])[::-1]
        listed.append((name, shape, _dtype(header.number("I")), header.number("Q")))
    alignment = metadata.get("general.alignment", 32)
    if type(alignment) is not int or alignment <= 0:
        raise FormatError("the GGUF header is damaged: its alignment is no positive number")
    data_start = header.at + -header.at % alignment
    contents = Contents("gguf", root={k: v for k, v in metadata.items() if v is not None})
    for name, shape, dtype, offset in listed:
        if math.prod(shape[-1:]) % dtype.block:
            raise FormatError(f"the rows of {name[:100]!r} are no whole blocks of {dtype.name}")
        size = math.prod(shape) // dtype.block * dtype.width
        contents.add(name, Tensor(dtype, shape, Region(blob, data_start + offset, size)))
    return contents


def other_parts(name: str, metadata: dict[str, Any]) -> list[str]:
    """Return the names of the files that go with the first one of a split model."""
    count = metadata.get("split.count")
    if type(count) is not int or count < 2 or metadata.get("split.no") != 0:
        return []
    ending = f"-00001-of-{count:05}.gguf"
    if not name.lower().endswith(ending):
        raise FormatError(
            f"it is the first of {count} parts, but its name does not end in {ending}"
        )
    before, after = name[: 1 - len(ending)], name[6 - len(ending) :]
    return [f"{before}{number:05}{after}" for number in range(2, count + 1)]


@cache
def _dtype(code: int) -> DType:
    """Return the tensor type that has this number in a file."""
    import gguf

    if code not in gguf.GGML_QUANT_SIZES:
        raise NotAModel(f"the GGUF tensor type {code} is not known. Upgrade the package gguf")
    kind = gguf.GGMLQuantizationType(code)
    if kind.name in _PLAIN_TYPES:
        return DTYPES[_PLAIN_TYPES[kind.name]]
    block, size = gguf.GGML_QUANT_SIZES[kind]
    return DType(kind.name, 8 * size, block=block)


def first_values(tensor: Tensor, count: int) -> NDArray[np.float32] | None:
    """Dequantise the first values of a tensor. Returns None if its type cannot be."""
    import gguf

    dtype, count = tensor.dtype, min(count, tensor.elements)
    data = np.frombuffer(tensor.blob.read(0, -(-count // dtype.block) * dtype.width), np.uint8)
    try:
        with np.errstate(all="ignore"):
            values = gguf.dequantize(data, gguf.GGMLQuantizationType[dtype.name])
    except NotImplementedError:
        return None
    return values[:count].astype(np.float32)


def quantised(values: NDArray[Any], dtype: str) -> NDArray[np.float32] | None:
    """Quantise and dequantise values as llama.cpp does. Returns None for a type that the `gguf`
    package cannot produce."""
    import gguf

    try:
        kind = gguf.GGMLQuantizationType[dtype]
        with np.errstate(all="ignore"):
            return gguf.dequantize(gguf.quantize(values.astype(np.float32), kind), kind)
    except (KeyError, NotImplementedError, gguf.QuantError):
        return None


@cache
def can_quantise(dtype: str) -> bool:
    """Return whether `quantised` can round to a type."""
    return quantised(np.ones(256), dtype) is not None


def converted_name(tail: str, architecture: str) -> str | None:
    """Return a tensor's name in GGUF, given the end of its original name, or None."""
    module, _, leaf = tail.rpartition(".")
    layers = [part for part in module.split(".") if part.isdigit()]
    pattern = module.replace(f".{layers[0]}.", ".0.", 1) if layers else module
    name = _converted_names(architecture).get(f"{pattern}.weight")
    if name is None:
        return None
    return f"{name.replace('blk.0.', f'blk.{layers[0]}.') if layers else name}.{leaf}"


@lru_cache(16)
def _converted_names(architecture: str) -> dict[str, str]:
    """Map the ends of the names that layer 0 has in any framework to its names in GGUF."""
    import gguf

    known = {name: number for number, name in gguf.MODEL_ARCH_NAMES.items()}
    mapping = gguf.get_tensor_name_map(known.get(architecture, gguf.MODEL_ARCH.LLAMA), 1).mapping
    return {names.tail(f"{theirs}.weight"): own for theirs, (_, own) in mapping.items()}


def values_left_in_place(name: str, shape: Shape) -> int:
    """Count the leading values of a tensor that llama.cpp's converter never reorders.

    For some architectures it reorders the rows of queries and keys, all but the first.
    """
    return math.prod(shape[1:] if ".attn_q" in name or ".attn_k" in name else shape)
