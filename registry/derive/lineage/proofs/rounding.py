"""Rounds values as a cast or a quantiser does, and tests whether one model is another rounded."""

from collections.abc import Iterator
from functools import lru_cache
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from registry.formats.models import gguf
from registry.formats.models.dtypes import DTYPES
from registry.formats.models.samples import Layout, Samples, Values

#: The types that a model may have been held in on its way, without a file to show it.
HALVES = ("bfloat16", "float16")
#: The bits of each type's mantissa, and the exponent of its least normal number.
_PRECISION = {
    "float32": (23, -126),
    "float16": (10, -14),
    "bfloat16": (7, -126),
    "float8_e4m3fn": (3, -6),
    "float8_e5m2": (2, -14),
}
#: This many values in a row share their scale, in each of llama.cpp's types.
_GROUP = 16


class Detour(NamedTuple):
    """A file in half precision that a model went through, and that is not on record."""

    dtype: str
    #: A GGUF file in half precision keeps its vectors in float32.
    has_vectors: bool

    def apply(self, values: Values, layout: Layout) -> Values:
        """Round values as saving them in an intermediate half-precision file would."""
        return np.where(layout.is_matrix | self.has_vectors, rounded(values, self.dtype), values)


DETOURS = [Detour(dtype, has_vectors) for has_vectors in (False, True) for dtype in HALVES]


def is_quantised(layout: Layout) -> bool:
    """Return whether any of a model's tensors is in one of llama.cpp's block types."""
    return any(dtype not in DTYPES for dtype in layout.by_dtype)


def has_searched_scales(layout: Layout) -> bool:
    """Return whether a model uses a quantisation, such as Q4_K, that we cannot recompute."""
    return any(dtype not in DTYPES and not gguf.can_quantise(dtype) for dtype in layout.by_dtype)


def spacing(values: Values, dtype: str) -> Values:
    """Return the gap between the numbers that a float type can hold, at each value."""
    bits, least = _PRECISION.get(dtype, _PRECISION["float32"])
    exponents = np.where(values == 0, least, np.frexp(values)[1] - 1)
    gaps: Values = np.ldexp(1.0, np.maximum(exponents, least) - bits)
    return gaps


def rounded(values: Values, dtype: str | None) -> Values:
    """Round values to the nearest that a float type can hold. None leaves them as they are."""
    if dtype is None:
        return values
    gaps = spacing(values, dtype)
    return np.rint(values / gaps) * gaps


@lru_cache(64)
def narrowest_type(model: Samples) -> str:
    """Return the narrowest float type that holds all the values of a model's matrices."""
    values = model.values[model.layout.is_matrix]
    return next((half for half in HALVES if (rounded(values, half) == values).all()), "float32")


@lru_cache(64)
def rounding_error(model: Samples) -> Values:
    """Return the most by which saving a model can have moved each of its values."""
    values, layout = model.values, model.layout
    errors = np.where(layout.is_matrix, spacing(values, narrowest_type(model)), 0)
    for dtype, at in layout.by_dtype.items():
        errors[at] = np.maximum(errors[at], spacing(values[at], dtype))
    return errors / 2


def converted(values: Values, layout: Layout) -> Values:
    """Cast or quantise sampled weights, a row for each model, to the dtypes in `layout`.

    Values stay as they are for a type whose quantiser searches for its scales.
    """
    result = values.copy()
    for dtype, at in layout.by_dtype.items():
        own = values[..., at]
        if dtype in DTYPES:
            result[..., at] = rounded(own, dtype)
        elif (blocks := gguf.quantised(np.nan_to_num(own), dtype)) is not None:
            result[..., at] = np.where(np.isnan(own), np.nan, blocks)
    return result


def misses(child: Values, parent: Values, layout: Layout) -> NDArray[np.bool_]:
    """Return a mask of the child's values that differ from a converted parent's, ignoring NaN.

    `parent` may have a row for each of several models.
    """
    found: NDArray[np.bool_] = np.abs(parent - child) > 0
    for dtype, at in layout.by_dtype.items():
        if dtype not in DTYPES and not gguf.can_quantise(dtype):
            found[..., at] = _is_nearer_another_level(child[at], parent[..., at], dtype)
    if layout.architecture is not None:
        # The converter adds 1 to the norms of some architectures, such as Gemma.
        found &= layout.is_matrix | ((parent + 1).astype(np.float32) != child)
    return found


def _is_nearer_another_level(child: Values, parent: Values, dtype: str) -> NDArray[np.bool_]:
    """Return a mask of the parent's values that would quantise to another level than the child's.

    A K-quant's scales are found by a search, but its last step rounds each value to the nearest
    level. The child's values in a group are some of that group's levels.
    """
    levels = child.reshape(-1, _GROUP)
    values = parent.reshape(*parent.shape[:-1], *levels.shape)
    # IQ4_NL rounds its scale to float16 only after it has chosen the levels.
    slack = np.abs(levels).max(axis=1, keepdims=True) * (2**-10 if dtype == "IQ4_NL" else 2**-20)
    nearest = np.abs(values[..., None] - levels[:, None, :]).min(axis=-1)
    is_nearer: NDArray[np.bool_] = np.abs(values - levels) > nearest + slack
    return is_nearer.reshape(parent.shape)


def covers(child: Samples, parent: Values) -> bool:
    """Return whether a parent has all the child's tensors. `parent` has its sampled values, NaN
    where it lacks one."""
    if child.layout.architecture is not None:
        # The converter splits, stacks or transposes some tensors, which then cannot be compared.
        return bool(np.isnan(parent[child.layout.is_matrix]).mean() <= 0.5)
    return all(_is_repeat(child, span) for span in _lacking(child.layout, parent))


def _lacking(layout: Layout, parent: Values) -> Iterator[slice]:
    """Yield the slice of sampled values of each tensor that the parent lacks."""
    if np.isnan(parent).any():
        yield from (span for _, span in layout.spans() if np.isnan(parent[span.start]))


def _is_repeat(model: Samples, span: slice) -> bool:
    """Return whether a tensor's values repeat another's in the model, as with tied embeddings."""
    values = model.readings[0]
    others = (other for _, other in model.layout.spans() if other != span)
    return any(np.array_equal(values[other], values[span]) for other in others)


def is_conversion(child: Samples, parent: Values, detour: Detour | None = None) -> bool:
    """Return whether casting or quantising the parent's sampled values reproduces the child's."""
    result = converted(detour.apply(parent, child.layout) if detour else parent, child.layout)
    return not misses(child.values, result, child.layout).any() and covers(child, parent)
