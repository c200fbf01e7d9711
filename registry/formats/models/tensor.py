"""A tensor in a file, and its values in row-major order within bounded memory."""

import math
from collections.abc import Iterator, Sequence
from functools import lru_cache
from operator import mul
from typing import Any

import numpy as np
from numpy.typing import NDArray

from registry.base import limits
from registry.errors import FormatError
from registry.formats.models.dtypes import DType, component, decode
from registry.formats.models.source import CHUNK, Blob, Budget

TINY = 32  # elements of a tensor that may be read as a plain value
_NEARBY = 16_384  # elements that cost less to read at once than a few of them one by one
_BLOCK = 64 * limits.MIB  # of a strided view, gathered at once

Shape = tuple[int, ...]


class Tensor:
    """A view of a blob. Offset and strides count elements; without strides it is contiguous."""

    __slots__ = (
        "_numbers",
        "big_endian",
        "blob",
        "dtype",
        "elements",
        "offset",
        "shape",
        "size",
        "strides",
    )

    def __init__(
        self,
        dtype: DType,
        shape: Shape,
        blob: Blob,
        offset: int = 0,
        strides: Shape | None = None,
        big_endian: bool = False,
    ) -> None:
        self.dtype = dtype
        self.shape = shape
        self.blob = blob
        self.offset = offset
        self.strides = strides
        self.big_endian = big_endian
        self.elements = math.prod(shape)
        self.size = (self.elements // dtype.block * dtype.bits + 7) // 8
        self._numbers: list[Any] | None = None
        if self.elements >= 1 << 63:
            raise FormatError("a tensor has more elements than 64 bits can count")

    @property
    def position(self) -> int:
        """Return roughly where its data begins in the file."""
        return self.blob.position + self.offset * self.dtype.width

    @property
    def view(self) -> tuple[object, ...]:
        """Return a key that is equal for tensors which share their data, as tied weights do."""
        return id(self.blob), self.offset, self.shape, self.strides, self.dtype.name

    def transposed(self) -> "Tensor":
        """Return the transposed view of a contiguous matrix."""
        rows, columns = self.shape
        return Tensor(self.dtype, (columns, rows), self.blob, self.offset, (1, columns))

    def numbers(self) -> list[Any]:
        """Return the values of a tiny tensor of real numbers, and an empty list for any other."""
        if self._numbers is None:
            self._numbers = []
            if 0 < self.elements <= TINY and (self.dtype.native or self.dtype.is_float):
                self._numbers = decode(self.dtype, self.first(self.elements)).tolist()
        return self._numbers

    def first(self, count: int) -> memoryview:
        """Return the first elements in row-major order, as little-endian bytes."""
        if self.strides is None or _is_contiguous(self.shape, self.strides):
            return self._little_endian(self._read(self.offset, count))
        places = np.transpose(np.unravel_index(np.arange(count), self.shape)) @ self.strides
        if (extent := int(places.max()) + 1) <= _NEARBY:
            elements = np.frombuffer(self._read(self.offset, extent), f"V{self.dtype.width}")
            data = elements[places].tobytes()
        else:
            data = b"".join(self._read(self.offset + int(place), 1) for place in places)
        return self._little_endian(memoryview(data))

    def chunks(self, budget: Budget) -> Iterator[memoryview]:
        """Yield the elements as little-endian bytes. A strided view is charged to the budget."""
        if not self.elements:
            return
        if self.strides is None or _is_contiguous(self.shape, self.strides):
            start, size = self.offset * self.dtype.width, self.size
            for at in range(0, size, CHUNK):
                yield self._little_endian(self.blob.read(start + at, min(CHUNK, size - at)))
            return
        # A dimension of one element may have any stride at all.
        shape, strides = zip(
            *((n, step) for n, step in zip(self.shape, self.strides, strict=True) if n > 1),
            strict=True,
        )
        capacity = _BLOCK // self.dtype.width
        room = np.empty(min(capacity, self.elements), f"V{self.dtype.width}")
        for offset, part in _blocks(self.offset, shape, strides, capacity):
            block = room[: math.prod(part)]
            self._gather(block.reshape(part), offset, strides[-len(part) :], budget)
            data = block.view(np.uint8).data
            for at in range(0, len(data), CHUNK):
                yield self._little_endian(data[at : at + CHUNK])

    def _gather(self, out: NDArray[Any], offset: int, strides: Shape, budget: Budget) -> None:
        """Copy a strided view into `out`, halving it until each read is small."""
        width = self.dtype.width
        count = span(out.shape, strides)
        if count * width <= CHUNK:
            budget.spend(count * width)
            data = self._read(offset, count)
            out[...] = np.ndarray(out.shape, out.dtype, data, 0, [n * width for n in strides])
            return
        axis = max(range(out.ndim), key=lambda axis: (out.shape[axis] - 1) * strides[axis])
        half = out.shape[axis] // 2
        first, second = np.split(out, [half], axis)
        self._gather(first, offset, strides, budget)
        self._gather(second, offset + half * strides[axis], strides, budget)

    def _read(self, offset: int, count: int) -> memoryview:
        """Read `count` elements of its storage, from the element `offset` on."""
        return self.blob.read(offset * self.dtype.width, count * self.dtype.width)

    def _little_endian(self, data: memoryview) -> memoryview:
        if not self.big_endian:
            return data
        words = np.frombuffer(data, f"u{component(self.dtype).width}")
        return words.byteswap().view(np.uint8).data


def sizes(value: object) -> Shape:
    """Check that a value is a valid shape or strides, and return it as a tuple."""
    if not isinstance(value, (list, tuple)):
        raise FormatError("a tensor's shape is damaged")
    if len(value) > limits.TENSOR_RANK:
        raise FormatError(f"a tensor has more than {limits.TENSOR_RANK} dimensions")
    for size in value:
        if type(size) is not int or not 0 <= size < 1 << 63:
            raise FormatError("a tensor's shape is damaged")
    return tuple(value)


def span(shape: Sequence[int], strides: Sequence[int]) -> int:
    """Count the storage elements from a view's first to its last. The view must not be empty."""
    return 1 + sum(map(mul, shape, strides)) - sum(strides)


@lru_cache(1024)
def _is_contiguous(shape: Shape, strides: Shape) -> bool:
    expected = 1
    for size, stride in zip(shape[::-1], strides[::-1], strict=True):
        if size != 1 and stride != expected:
            return False
        expected *= size
    return True


def _blocks(offset: int, shape: Shape, strides: Shape, limit: int) -> Iterator[tuple[int, Shape]]:
    """Cut a view into consecutive parts of at most `limit` elements."""
    rows = limit // math.prod(shape[1:])
    for row in range(0, shape[0], max(rows, 1)):
        start = offset + row * strides[0]
        if rows:
            yield start, (min(rows, shape[0] - row), *shape[1:])
        else:
            yield from _blocks(start, shape[1:], strides[1:], limit)
