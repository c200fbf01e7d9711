"""A few kilobytes by which the weights of two files are compared without the files.

A sketch has three parts, one for each question:
- samples at fixed places of a few matrices, for `similarity` and `distance`;
- a short digest of every varied float tensor, for finding one model within another;
- digests of samples from every float tensor, rounded to each half precision, for finding casts.
"""

import base64
import statistics
import struct
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import Literal, NamedTuple

import numpy as np
import xxhash
from numpy.typing import NDArray

SAMPLES = 128  # of a matrix
MATRICES = 8
MEMBERS = 192  # with more tensors than this, a sketch has only one digest for all of them
HALVES = ("float16", "bfloat16")

_VERSION = 1
# Version, matrices, members, half precisions in use (a bit each), whether anything is wider;
# digests of all members, of the samples, and of the samples rounded to each half precision.
_HEADER = struct.Struct("<BBHBBQQQQ")
_MATRIX = struct.Struct("<IIB")


class Matrix(NamedTuple):
    by_name: int  # 32-bit keys by which it is matched with a matrix of another sketch
    by_shape: int
    samples: bytes  # little-endian float32


def encode(
    matrices: Sequence[Matrix], members: set[bytes], samples: Sequence[bytes], dtypes: set[str]
) -> str:
    """Pack a sketch, the small sample of a model's weights by which it is compared, as base64 text.

    `members` are digests of tensors. `samples` and `dtypes` are those of all float tensors.
    """
    short = {digest[:4] for digest in members} if len(members) <= MEMBERS else set()
    header = _HEADER.pack(
        _VERSION,
        len(matrices),
        len(short),
        sum(1 << bit for bit, half in enumerate(HALVES) if half in dtypes),
        not dtypes.issubset(HALVES),
        xxhash.xxh3_64_intdigest(b"".join(sorted(members))),
        *_rounded_digests(samples),
    )
    keys = [_MATRIX.pack(m.by_name, m.by_shape, len(m.samples) // 4) for m in matrices]
    data = b"".join((header, *keys, *sorted(short), *(matrix.samples for matrix in matrices)))
    return base64.b64encode(data).decode("ascii")


def similarity(a: str, b: str) -> float | None:
    """Return the median correlation of the matrices in two models' weight samples, or None."""
    first, second = _decode(a), _decode(b)
    if first is None or second is None or not (pairs := _match(first, second)):
        return None
    rows, columns = pairs
    correlations = np.einsum("ij,ij->i", first.unit[rows], second.unit[columns]).tolist()
    return max(-1.0, min(1.0, float(statistics.median(correlations))))


def distance(a: str, b: str) -> float | None:
    """Return |a - b| / |a| over the samples of the matrices that two sketches share."""
    first, second = _decode(a), _decode(b)
    if first is None or second is None or not (pairs := _match(first, second)):
        return None
    values = first.values[pairs[0]]
    return float(np.linalg.norm(values - second.values[pairs[1]]) / np.linalg.norm(values))


def relation(a: str, b: str) -> Literal["subset", "cast"] | None:
    """Tell from two models' weight samples whether `a` is a subset or a cast of `b`.

    "subset": each of its weights is bit for bit among b's, as in an export, or in an equal model.

    "cast": it is b converted to float16 or bfloat16.
    """
    first, second = _decode(a), _decode(b)
    # All diverged models look alike.
    if first is None or second is None or not (first.usable and second.usable):
        return None
    if first.whole == second.whole or (first.members and first.members <= second.members):
        return "subset"
    for bit in range(len(HALVES)):
        # Two neighbouring checkpoints in one half precision may differ in no sample.
        narrowed = second.has_wider or not second.halves >> bit & 1
        same_types = (first.halves, first.has_wider) == (second.halves, second.has_wider)
        if not (first.halves >> bit & 1 and narrowed) or same_types:
            continue
        if first.rounded[bit] == second.rounded[bit] and (
            first.has_wider or first.exact == first.rounded[bit]
        ):
            return "cast"
    return None


class SketchIndex:
    """Compares sketches with many others at once, by one matrix product for each sampled matrix."""

    def __init__(self, sketches: Sequence[str]) -> None:
        self._count = len(sketches)
        self._matrices = _by_matrix(sketches)

    def related(self, sketches: Sequence[str | None], least: float) -> Iterator[list[int]]:
        """Yield, for each model's weight sample, the positions of the indexed models related to it.

        Two are related if half of the matrices that they share correlate by `least` or more.
        """
        at_once = max(1, 2**22 // max(self._count, 1))
        for start in range(0, len(sketches), at_once):
            part = sketches[start : start + at_once]
            shared, alike = np.zeros((2, len(part), self._count), np.int8)
            for key, (rows, samples) in _by_matrix(part).items():
                if key in self._matrices:
                    columns, indexed = self._matrices[key]
                    shared[np.ix_(rows, columns)] += 1
                    alike[np.ix_(rows, columns)] += samples @ indexed.T >= least
            for row in (alike > 0) & (2 * alike >= shared):
                yield np.flatnonzero(row).tolist()


def _by_matrix(sketches: Sequence[str | None]) -> dict[int, tuple[list[int], NDArray[np.float32]]]:
    """Index weight samples by matrix: the positions of the models with it, and their values."""
    found = defaultdict(list)
    for position, text in enumerate(sketches):
        if sketch := _decode(text or ""):
            for key, row in (sketch.by_name | sketch.by_shape).items():
                found[key].append((position, sketch.unit[row]))
    return {
        key: ([position for position, _ in pairs], np.array([row for _, row in pairs], np.float32))
        for key, pairs in found.items()
    }


@dataclass
class _Sketch:
    halves: int
    has_wider: bool
    whole: int
    exact: int
    rounded: list[int]
    member_bytes: bytes
    by_name: dict[int, int]  # to the row; only usable matrices
    by_shape: dict[int, int]
    values: NDArray[np.float64]  # a row for each matrix, padded with zeros
    unit: NDArray[np.float64]  # the same, centred and of length 1

    @property
    def usable(self) -> bool:
        """Return whether the sketch has any sampled matrix to compare."""
        return bool(self.by_name)

    @cached_property
    def members(self) -> frozenset[int]:
        """Return the short digests of the model's tensors."""
        return frozenset(np.frombuffer(self.member_bytes, "<u4").tolist())


@lru_cache(1024)
def _decode(text: str) -> _Sketch | None:
    """Unpack a sketch. Returns None for one of another version, or for text that is no sketch."""
    try:
        data = base64.b64decode(text)
        version, count, members, halves, wider, whole, exact, *rounded = _HEADER.unpack_from(data)
        if version != _VERSION:
            return None
        at = _HEADER.size + count * _MATRIX.size
        keys = list(_MATRIX.iter_unpack(data[_HEADER.size : at]))
        lengths = np.array([length for _, _, length in keys]).reshape(-1, 1)
        filled = np.arange(SAMPLES) < lengths
        values = np.zeros((count, SAMPLES))
        with np.errstate(all="ignore"):
            values[filled] = np.frombuffer(data, "<f4", offset=at + 4 * members)
            centred = (values - values.sum(axis=1, keepdims=True) / lengths) * filled
            norms = np.sqrt(np.einsum("ij,ij->i", centred, centred))
            unit = centred / norms[:, None]
    except (ValueError, IndexError, struct.error):
        return None
    rows = [row for row, norm in enumerate(norms.tolist()) if norm > 0]
    by_name = {keys[row][0]: row for row in rows}
    by_shape = {keys[row][1]: row for row in rows}
    member_bytes = data[at : at + 4 * members]
    return _Sketch(
        halves, bool(wider), whole, exact, rounded, member_bytes, by_name, by_shape, values, unit
    )


def _match(first: _Sketch, second: _Sketch) -> tuple[list[int], list[int]] | None:
    """Pair the matrices of two sketches, by name and then by shape, as two lists of rows."""
    pairs = {row: second.by_name[k] for k, row in first.by_name.items() if k in second.by_name}
    taken = set(pairs.values())
    for key, row in first.by_shape.items():
        other = second.by_shape.get(key)
        if other is not None and row not in pairs and other not in taken:
            pairs[row] = other
    return (list(pairs), list(pairs.values())) if pairs else None


def _rounded_digests(samples: Sequence[bytes]) -> list[int]:
    """Hash the samples as they are, and as rounded to each half precision."""
    hashers = [xxhash.xxh3_64() for _ in range(1 + len(HALVES))]
    for at in range(0, len(samples), 4096):
        values = np.frombuffer(b"".join(samples[at : at + 4096]), "<f4")
        bits = values.view("<u4")
        with np.errstate(all="ignore"):
            float16 = values.astype(np.float16).astype("<f4")
        bfloat16 = ((bits + 0x7FFF + (bits >> 16 & 1)) & 0xFFFF0000).astype("<u4")
        for hasher, array in zip(hashers, (values, float16, bfloat16), strict=True):
            hasher.update(array.tobytes())
    return [hasher.intdigest() for hasher in hashers]
