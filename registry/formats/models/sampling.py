"""Takes the samples of a model's weights on which lineage does its arithmetic.

A sample is the first values of a tensor. Those are whole blocks of any quantised type, lie in one
row, and can be read without reading the rest. Every layer is sampled, so that a change to a few
layers shows. Of a LoRA adapter, the sample is that of the update B @ A which it adds to its base.
`samples.py` reads the result.
"""

import json
import math
import re
import zlib
from functools import lru_cache
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from registry.base import limits
from registry.formats.models import gguf, names
from registry.formats.models.dtypes import DTYPES, decode
from registry.formats.models.source import Budget
from registry.formats.models.tensor import Shape, Tensor

VERSION = 1
#: The values of a matrix are taken in blocks of this size, up to `_MOST_VALUES`.
BLOCK = 32
_MOST_VALUES = 256
#: A large matrix gets a block for this many of its elements.
_ELEMENTS_PER_BLOCK = 32_768
#: A model with few matrices gets up to four blocks of each, until it has this many.
_BLOCKS = 64
_VECTOR_VALUES = 8
_MOST_TENSORS = 1024
_MOST_CONSIDERED = 32 * _MOST_TENSORS
_LARGEST_FACTOR = 64 * limits.MIB
_FACTOR = re.compile(r"(.+)\.lora_(A|B|down|up)(?:\.[^.]+)??(?:\.weight)?")
#: GPT-2 stores these matrices transposed, and other models with the same names do not.
_MAY_BE_TRANSPOSED = re.compile(r"\.c_(attn|fc|proj)\.weight$")


class Sampled(NamedTuple):
    """One sampled tensor."""

    name: str
    dtype: str
    shape: Shape
    #: How many of its first values the sample has.
    size: int
    #: It is an adapter's update to the tensor of this name.
    is_update: bool = False

    @property
    def is_matrix(self) -> bool:
        return _is_matrix(self.shape)


class _Factor(NamedTuple):
    """The first columns of an adapter's A, or of its B transposed. Each has a row for each rank."""

    dtype: str
    length: int
    columns: NDArray[np.float32]


class Sampler:
    """Collects samples while a model's tensors are read."""

    def __init__(self) -> None:
        #: By name: the tensor's type and shape, the type of the values that were read, and those.
        self._starts: dict[str, tuple[str, Shape, str, bytes]] = {}
        self._factors: dict[tuple[str, bool], _Factor] = {}

    def add(self, name: str, tensor: Tensor, budget: Budget) -> None:
        """Read the start of a tensor, if it holds weights."""
        dtype, shape = tensor.dtype, tensor.shape
        is_full = len(self._starts) + len(self._factors) >= _MOST_CONSIDERED
        if is_full or not tensor.elements or names.is_table(name):
            return
        if dtype.is_float and "lora_" in name and (factor := _FACTOR.fullmatch(name)):
            self._add_factor(factor[1], tensor, budget, is_input=factor[2] in ("A", "down"))
        elif dtype.is_float:
            count = _MOST_VALUES if _is_matrix(shape) else _VECTOR_VALUES
            data = bytes(tensor.first(min(count, tensor.elements)))
            self._starts[name] = dtype.name, shape, dtype.name, data
        elif dtype.block > 1 and (values := gguf.first_values(tensor, _MOST_VALUES)) is not None:
            self._starts[name] = dtype.name, shape, "float32", values.astype("<f4").tobytes()

    def _add_factor(self, module: str, tensor: Tensor, budget: Budget, *, is_input: bool) -> None:
        """Keep the part of a LoRA adapter's A or B matrix that is needed to sample B @ A."""
        if len(tensor.shape) != 2 or tensor.size > _LARGEST_FACTOR:
            return
        budget.spend(tensor.size)
        matrix = decode(tensor.dtype, b"".join(tensor.chunks(budget))).reshape(tensor.shape)
        matrix = matrix if is_input else matrix.T
        columns = matrix[:, :_MOST_VALUES].astype(np.float32)
        self._factors[module, is_input] = _Factor(tensor.dtype.name, matrix.shape[1], columns)

    def encode(self, architecture: str | None) -> bytes | None:
        """Pack the samples. Returns None for a model without matrices.

        `architecture` is that of a GGUF file, which decides what its tensors' names mean.
        """
        updates = self._updates()
        found = [(name, start[0], start[1], False) for name, start in self._starts.items()]
        found += [(name, dtype, shape, True) for name, (dtype, shape, _) in updates.items()]
        chosen = _choose(tuple(found))
        if not any(each.is_matrix for each in chosen):
            return None
        types = {self._starts[each.name][2] for each in chosen if not each.is_update}
        stored = types.pop() if len(types) == 1 and not updates else "float32"
        readings = 2 if any(map(_MAY_BE_TRANSPOSED.search, updates)) else 1
        pieces = []
        for is_transposed in (False, True)[:readings]:
            for each in chosen:
                if each.is_update:
                    update = updates[each.name][2]
                    values = (update.T if is_transposed else update).reshape(-1)
                    pieces.append(values[: each.size].astype("<f4").tobytes())
                else:
                    pieces.append(self._first_values(each, stored))
        return _header(architecture, stored, chosen) + b"".join(pieces)

    def _first_values(self, sampled: Sampled, stored: str) -> bytes:
        """Return a tensor's sample as values of the type `stored`."""
        _, _, dtype, data = self._starts[sampled.name]
        data = data[: sampled.size * DTYPES[dtype].width]
        if dtype == stored:
            return data
        with np.errstate(all="ignore"):
            return decode(DTYPES[dtype], data).astype("<f4").tobytes()

    def _updates(self) -> dict[str, tuple[str, Shape, NDArray[np.float32]]]:
        """Compute the top left corner of B @ A for each LoRA layer. Returns it with its dtype and
        full shape, by tensor name."""
        found: dict[str, tuple[str, Shape, NDArray[np.float32]]] = {}
        for (module, is_input), a in self._factors.items():
            b = self._factors.get((module, False))
            if is_input and b is not None and len(a.columns) == len(b.columns):
                with np.errstate(all="ignore"):
                    found[f"{module}.weight"] = (
                        a.dtype,
                        (b.length, a.length),
                        b.columns.T @ a.columns,
                    )
        return found


def _is_matrix(shape: Shape) -> bool:
    return len(shape) - shape.count(1) >= 2


@lru_cache(16)
def _choose(tensors: tuple[tuple[str, str, Shape, bool], ...]) -> tuple[Sampled, ...]:
    """Decide which tensors to sample, and how many values of each. Experts are left out first."""
    ranked = sorted(tensors, key=lambda each: (names.is_expert(each[0]), names.order(each[0])))
    ranked = ranked[:_MOST_TENSORS]
    matrices = sum(_is_matrix(shape) for _, _, shape, _ in ranked)
    least = min(max(_BLOCKS // max(matrices, 1), 1), 4)
    chosen = []
    for name, dtype, shape, is_update in ranked:
        elements = math.prod(shape)
        blocks = max(least, elements // _ELEMENTS_PER_BLOCK)
        size = min(BLOCK * blocks, _MOST_VALUES) if _is_matrix(shape) else _VECTOR_VALUES
        chosen.append(Sampled(name, dtype, shape, min(size, elements), is_update))
    return tuple(chosen)


@lru_cache(16)
def _header(architecture: str | None, stored: str, tensors: tuple[Sampled, ...]) -> bytes:
    """Pack the description of the samples, with its length before it."""
    packed = zlib.compress(json.dumps([VERSION, architecture, stored, tensors]).encode())
    return len(packed).to_bytes(4, "little") + packed
