"""Fits a curve with straight pieces, averaged over all the ways to cut it.

This is a product partition model (Barry and Hartigan), summed exactly by dynamic programming. A
calm stretch is averaged as a whole, a trend is followed to its end, and a jump stays a jump.
"""

from typing import NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

Numbers: TypeAlias = NDArray[np.float64]

#: How many points' worth of trust the given noise has, against what a piece itself shows.
_TRUST = 12
#: How many cuts are expected before the curve is seen.
_CUTS = 4.0


class Fits(NamedTuple):
    """A row for each fit, with values at the first and the last point of each block."""

    levels: Numbers
    variances: Numbers
    #: The logarithm of how well each explains the points.
    evidence: Numbers


def fit_lines(
    x: Numbers, y: Numbers, variance: Numbers, edges: NDArray[np.intp], worth: float
) -> Fits:
    """Fit straight pieces to points, averaged over all the ways to cut them at `edges`.

    `x` and `y` span about 1, and `y` is centred. `edges` are positions from 0 to the number of
    points. Each point counts as `worth` independent ones. There is one fit for each row of
    `variance`, which gives the noise at every point.
    """
    starts, sizes = edges[:-1], np.diff(edges)
    blocks, weight = len(starts), worth / variance

    def sum_by_block(values: Numbers) -> Numbers:
        return np.add.reduceat(values, starts, axis=1)

    w = sum_by_block(weight)
    mx, my = (sum_by_block(weight * each) / w for each in (x, y))
    dx, dy = x - mx.repeat(sizes, axis=1), y - my.repeat(sizes, axis=1)
    xx, xy, yy = (sum_by_block(weight * each)[:, None] for each in (dx * dx, dx * dy, dy * dy))

    # From here on, [:, i, j] is the piece from block i to block j. Sums begin at the piece's own
    # start, so that those of a calm piece are not lost in the rounding of a rough one's.
    is_piece = ~np.tri(blocks, k=-1, dtype=bool)
    w, dx, dy = w[:, None], mx[:, None] - mx[..., None], my[:, None] - my[..., None]
    terms = np.array([w + 0 * dx, w * dx, w * dy, xx + w * dx**2, xy + w * dx * dy, yy + w * dy**2])
    total, sx, sy, xx, xy, yy = (terms * is_piece).cumsum(axis=-1)
    total += ~is_piece
    xx, xy, yy = xx - sx * sx / total, xy - sx * sy / total, yy - sy * sy / total
    mx, my = mx[..., None] + sx / total, my[..., None] + sy / total
    first, last = x[starts], x[edges[1:] - 1]
    # Before the points are seen, a piece may rise or fall by the curve's whole range.
    # A single point has no slope. Any firm prior will do there, and a weak one ruins the sums.
    width = last - first[:, None]
    prior = np.where(width > 0, np.maximum(width, 1e-6) ** 2 / 4, 1)
    firmness = np.maximum(xx, 0) + prior
    slope = xy / firmness
    misfit = _TRUST + np.maximum(yy - slope * xy, 0)
    freedom = _TRUST + worth * np.maximum(edges[1:] - starts[:, None] - 1, 0)
    fit = (
        _log_gamma(freedom / 2) - _log_gamma(np.array(_TRUST / 2)) + _TRUST / 2 * np.log(_TRUST / 2)
        - freedom / 2 * np.log(misfit / 2)
        - np.log((1 + total) * firmness / prior) / 2
    )  # fmt: skip
    room = np.concatenate([[len(x) / _CUTS], np.minimum(sizes[1:], sizes[:-1])])
    fit = np.where(is_piece, fit + np.log(_CUTS * room / len(x))[:, None], -np.inf)

    before, after = _sums(fit), _sums(fit[:, ::-1, ::-1].swapaxes(1, 2))[:, ::-1]
    share = before[:, :-1, None] + fit + after[:, None, 1:] - before[:, -1:, None]
    chance = np.exp(np.maximum(share, -200)) * is_piece
    spread, offset = misfit / (freedom - 2), my - slope * mx
    tilt = spread / firmness
    moments = chance * np.array(
        [
            *(offset, slope),
            offset**2 + spread / total + tilt * mx**2,
            2 * (offset * slope - tilt * mx),
            slope**2 + tilt,
            np.ones_like(slope),
        ]
    )
    # Block k lies in the pieces with i <= k <= j.
    covering = (moments.cumsum(axis=-2) * is_piece).sum(axis=-1)
    a, b, c, d, e = (covering[:-1] / covering[-1]).repeat(2, axis=-1)
    at = np.column_stack([first, last]).ravel()
    levels = a + b * at
    evidence = before[:, -1] + worth * np.log(weight).sum(axis=1) / 2
    return Fits(levels, np.maximum(c + d * at + e * at**2 - levels**2, 0), evidence)


def _sums(fit: Numbers) -> Numbers:
    """Return, for each edge, the log evidence summed over all ways to cut the curve up to it."""
    sums, add = np.zeros((len(fit), fit.shape[1] + 1)), np.logaddexp.reduce
    for end in range(1, sums.shape[1]):
        sums[:, end] = add(sums[:, :end] + fit[:, :end, end - 1], axis=1)
    return sums


def _log_gamma(z: Numbers) -> Numbers:
    """Return Stirling's series for the log of the gamma function, without its constant."""
    return (z - 0.5) * np.log(z) - z + 1 / (12 * z)
