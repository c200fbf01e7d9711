"""Reads the samples that `sampling.py` took, and lines up those of two models value by value."""

import json
import math
import re
import zlib
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property, lru_cache
from itertools import takewhile
from typing import Any, TypeAlias

import numpy as np
import xxhash
from numpy.typing import NDArray

from registry.base import limits
from registry.formats.models import dtypes, gguf, names
from registry.formats.models.sampling import BLOCK, VERSION, Sampled

Values: TypeAlias = NDArray[np.floating[Any]]
SIGNATURE_BITS = 2 * BLOCK

_LARGEST_HEADER = 4 * limits.MIB
_MOST_VALUES = 1024 * 1024
_NUMBER = re.compile(r"\d+")


class Layout:
    """Says which tensor each of a model's sampled values is from. Equal models share one."""

    def __init__(self, architecture: str | None, tensors: Iterable[Sampled]) -> None:
        #: Only a GGUF file has one.
        self.architecture = architecture
        self.tensors = tuple(tensors)
        self.size = sum(tensor.size for tensor in self.tensors)

    def spans(self) -> Iterator[tuple[Sampled, slice]]:
        """Yield each tensor with the slice that its values take in the model's array of samples."""
        start = 0
        for tensor in self.tensors:
            yield tensor, slice(start, start + tensor.size)
            start += tensor.size

    def per_value(self, of_tensors: list[Any]) -> NDArray[Any]:
        """Expand a list with an item per tensor to an array with one per sampled value."""
        return np.repeat(of_tensors, [tensor.size for tensor in self.tensors])

    @cached_property
    def is_matrix(self) -> NDArray[np.bool_]:
        """Return a mask of the sampled values that come from matrices."""
        return self.per_value([tensor.is_matrix for tensor in self.tensors])

    @cached_property
    def is_update(self) -> NDArray[np.bool_]:
        """Return a mask of the sampled values that come from a LoRA adapter's B @ A."""
        return self.per_value([tensor.is_update for tensor in self.tensors])

    @cached_property
    def is_adapter(self) -> bool:
        return any(tensor.is_update for tensor in self.tensors)

    @cached_property
    def by_dtype(self) -> dict[str, NDArray[np.intp]]:
        """Return the positions of the values of each type."""
        found = self.per_value([tensor.dtype for tensor in self.tensors])
        return {str(name): np.flatnonzero(found == name) for name in np.unique(found)}

    @cached_property
    def dtype(self) -> str:
        """Return the dtype that most of the model's matrices have."""
        return Counter(t.dtype for t in self.tensors if t.is_matrix).most_common(1)[0][0]

    @cached_property
    def row_lengths(self) -> list[int]:
        """Return the row lengths of the model's matrices, the commonest first."""
        counts = Counter(math.prod(t.shape[1:]) for t in self.tensors if t.is_matrix)
        return sorted(counts, key=lambda length: (-counts[length], length))

    @cached_property
    def _signature_terms(self) -> tuple[NDArray[np.intp], NDArray[np.float64]]:
        """Return the indices of each matrix's first sampled values, and the sign that it gets in
        the model's signature."""
        starts, signs = [], []
        for tensor, span in self.spans():
            if tensor.is_matrix and tensor.size >= BLOCK and not names.is_expert(tensor.name):
                layer = _NUMBER.findall(tensor.name)[:1]
                starts.append(span.start)
                signs.append(xxhash.xxh32_intdigest(f"{layer} {tensor.shape}".encode()) % 2 * 2 - 1)
        return np.add.outer(np.array(starts, np.intp), np.arange(BLOCK)), np.array(signs, float)


@dataclass(eq=False)
class Samples:
    """The sampled values of one model."""

    layout: Layout
    #: One row. An adapter has a second if its base may store its matrices transposed.
    readings: NDArray[np.float32]

    @property
    def values(self) -> Values:
        return np.asarray(self.readings[0], np.float64)

    def like(self, layout: Layout, reading: int = 0) -> Values:
        """Return the sampled values lined up with another model's layout, with NaN for those that
        this model lacks."""
        at = positions(self.layout, layout)
        return np.where(at < 0, np.nan, self.readings[reading][at].astype(np.float64))

    def signature(self) -> int:
        """Return a 64-bit similarity hash of the weights. Related models agree in most bits.

        They are the signs of sums over the matrices, and so do not depend on names or order.
        """
        at, signs = self.layout._signature_terms
        blocks = self.values[at]
        blocks /= np.maximum(np.linalg.norm(blocks, axis=1, keepdims=True), 1e-30)
        bits = np.concatenate([blocks.sum(axis=0), signs @ blocks]) > 0
        return int(np.packbits(bits).view("<i8")[0])


def decode(data: bytes) -> Samples | None:
    """Unpack samples. Returns None if they are of another version, damaged or not finite."""
    end = 4 + int.from_bytes(data[:4], "little")
    try:
        layout, stored = _read_header(data[4:end])
        with np.errstate(all="ignore"):
            values = dtypes.decode(dtypes.DTYPES[stored], data[end:]).astype(np.float32)
        readings = values.reshape(-1, layout.size)
    except (ValueError, TypeError, LookupError, RecursionError, zlib.error):
        return None
    is_usable = 1 <= len(readings) <= 2 and np.isfinite(readings).all()
    return Samples(layout, readings) if is_usable else None


@lru_cache(256)
def _read_header(packed: bytes) -> tuple[Layout, str]:
    """Return the layout that a header describes, and the type that the values are stored in."""
    text = zlib.decompressobj().decompress(packed, _LARGEST_HEADER)
    version, architecture, stored, listed = json.loads(text)
    tensors = [
        Sampled(str(name), str(dtype), tuple(map(int, shape)), int(size), bool(is_update))
        for name, dtype, shape, size, is_update in listed
    ]
    layout = Layout(architecture and str(architecture), tensors)
    is_sound = all(0 < tensor.size <= math.prod(tensor.shape) < 2**63 for tensor in tensors)
    if version != VERSION or not is_sound or layout.size > _MOST_VALUES:
        raise ValueError("the samples are of another version")
    if not layout.is_matrix.any() or not dtypes.DTYPES[stored].is_float:
        raise ValueError("the samples are damaged")
    return layout, stored


@lru_cache(256)
def thinned(layout: Layout, count: int) -> Layout:
    """Return a smaller layout with about `count` sampled values, spread over all matrices."""
    matrices = [tensor for tensor in layout.tensors if tensor.is_matrix]
    most = math.ceil(count / len(matrices))
    return Layout(layout.architecture, (t._replace(size=min(t.size, most)) for t in matrices))


@lru_cache(256)
def excerpts(layout: Layout) -> tuple[Layout, Layout]:
    """Return two tiny layouts for a quick first comparison of models: the last vector, and the
    start of the last matrices."""
    matrices = [tensor for tensor in layout.tensors if tensor.is_matrix]
    vectors = [tensor for tensor in layout.tensors if not tensor.is_matrix]
    blocks = [tensor._replace(size=min(tensor.size, BLOCK)) for tensor in matrices[-4:]]
    return Layout(layout.architecture, vectors[-1:]), Layout(layout.architecture, blocks)


@lru_cache(1024)
def positions(source: Layout, target: Layout) -> NDArray[np.intp]:
    """Return where each value of the layout `target` lies in `source`, or -1 if it is not there.

    Tensors are paired by shape and by the end of their names, since wrappers add prefixes.
    """
    is_renamed = target.architecture is not None and source.architecture is None
    wanted = defaultdict(list)
    for tensor, span in target.spans():
        name = tensor.name if is_renamed else _tail(tensor)
        wanted[name].append((tensor, span))
    found = np.full(target.size, -1, np.intp)
    best: dict[int, tuple[bool, int]] = {}
    for own, own_span in source.spans():
        name = _tail(own)
        if is_renamed:
            name = gguf.converted_name(name, target.architecture or "") or ""
        shapes = (own.shape, own.shape[::-1]) if own.is_update else (own.shape,)
        fitting = [pair for pair in wanted.get(name, ()) if pair[0].shape in shapes]
        if not fitting:
            continue
        tensor, span = max(fitting, key=lambda pair: _common_ending(own.name, pair[0].name))
        rank = own.is_update, _common_ending(own.name, tensor.name)
        if rank > best.get(span.start, (False, -1)):
            best[span.start] = rank
            count = min(own.size, tensor.size)
            if is_renamed:
                count = min(count, gguf.values_left_in_place(tensor.name, tensor.shape))
            found[span] = -1
            found[span.start : span.start + count] = own_span.start + np.arange(count)
    return found


def _tail(tensor: Sampled) -> str:
    """Return the end of a tensor's name. PEFT's prefix would be part of one such as `3.weight`."""
    return names.tail(tensor.name.removeprefix("base_model.model."))


def _common_ending(first: str, second: str) -> int:
    """Count the dotted parts that two names share at their ends."""
    pairs = zip(reversed(first.split(".")), reversed(second.split(".")), strict=False)
    return len(list(takewhile(lambda pair: pair[0] == pair[1], pairs)))
