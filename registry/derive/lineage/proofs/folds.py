"""Tests whether a model is a base with a LoRA adapter folded in: base + scale * B @ A."""

import math

import numpy as np

from registry.derive.lineage.proofs import rounding
from registry.derive.lineage.proofs.rounding import HALVES, rounded
from registry.formats.models.samples import Layout, Samples, Values, positions

#: The bare base must miss this many of the child's values. A few can be met by chance.
_DECISIVE = 16
#: The relative error of a product of matrices in float32.
_PRODUCT_ERROR = 2e-6
_F16_GGUF = rounding.Detour("float16", has_vectors=False)


def updates(adapter: Samples, layout: Layout, reading: int) -> Values:
    """Return a LoRA's B @ A lined up with a model's sampled values, and 0 where it adds nothing."""
    at = positions(adapter.layout, layout)
    return np.where((at >= 0) & adapter.layout.is_update[at], adapter.like(layout, reading), 0)


def fold_scale(child: Samples, base: Samples, adapter: Samples, reading: int) -> float | None:
    """Return the scale for which child = base + scale * B @ A of a LoRA adapter, or None."""
    layout = child.layout
    update, saved = updates(adapter, layout, reading), adapter.like(layout, reading)
    # An adapter can replace whole tensors too, such as a classifier's head.
    is_replaced = ~np.isnan(saved) & ~adapter.layout.is_update[positions(adapter.layout, layout)]
    start = np.where(is_replaced, saved, base.like(layout))
    if not rounding.covers(child, start):
        return None
    for loaded_as in (None, *HALVES):
        loaded = rounded(start, loaded_as)
        if rounding.is_quantised(layout):
            scale = _scale_before_quantising(child, loaded, update, loaded_as)
        else:
            scale = _scale_within_rounding(child, loaded, update, adapter.layout.dtype)
        if scale is not None:
            return scale
    return None


def _scale_within_rounding(
    child: Samples, base: Values, update: Values, adapter_dtype: str
) -> float | None:
    """Find the scale with the fewest digits for which base + scale * update rounds to the child."""
    is_compared = child.layout.is_matrix & ~np.isnan(base)
    change, allowed = child.values - base, rounding.rounding_error(child)
    if (np.abs(change) > allowed)[is_compared].sum() < _DECISIVE:
        return None
    vectors = np.where(child.layout.is_matrix, np.nan, base)
    if rounding.misses(child.values, rounding.converted(vectors, child.layout), child.layout).any():
        return None
    change, allowed, update = change[is_compared], allowed[is_compared], update[is_compared]
    # The update may have been rounded too, before and after it was scaled.
    most = np.abs(change) + allowed
    for dtype in {rounding.narrowest_type(child), adapter_dtype}:
        allowed = allowed + rounding.spacing(most, dtype)
    allowed += _PRODUCT_ERROR * np.abs(change).max()
    is_updated = update != 0
    if not is_updated.any() or (np.abs(change) > allowed)[~is_updated].any():
        return None
    # Each value allows an interval of scales.
    centres = change[is_updated] / update[is_updated]
    margins = allowed[is_updated] / np.abs(update[is_updated])
    low, high = float((centres - margins).max()), float((centres + margins).min())
    if not 0 < low <= high:
        return None
    roundest = (float(f"{(low + high) / 2:.{digits}g}") for digits in range(1, 18))
    return next(scale for scale in roundest if low <= scale <= high)


def _scale_before_quantising(
    child: Samples, base: Values, update: Values, dtype: str | None
) -> float | None:
    """Find the scale for which base + scale * update quantises to the child, or None. Only powers
    of two are tried, since LoRA's alpha / r nearly always is one.

    `dtype` is the type that the fold was done in.
    """
    layout, values = child.layout, child.values
    slope = np.nansum((values - base) * update) / max(float(update @ update), 1e-300)
    if slope <= 0:
        return None
    if rounding.misses(values, rounding.converted(base, layout), layout).sum() < _DECISIVE:
        return None
    power = math.log2(slope)
    for scale in (2.0 ** math.floor(power), 2.0 ** math.ceil(power)):
        for added in (scale * update, rounded(scale * update, dtype)):
            folded = rounded(base + added, dtype or "float32")
            if any(rounding.is_conversion(child, folded, via) for via in (None, _F16_GGUF)):
                return scale
    return None
