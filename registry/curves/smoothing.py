"""The level of a noisy curve, and its standard error."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from registry.curves.line_fits import Numbers, fit_lines

#: A longer curve is first averaged down to this many points.
_MOST_POINTS = 2000
#: A curve may bend at this many evenly spaced places, and at its ends and its jumps.
_BLOCKS = 32
#: With fewer points, neighbours say too little of the noise, and several amounts are weighed.
_FEW_POINTS = 16
#: Those amounts, as multiples of the variance that neighbours show. Bends inflate that.
_SHARES = (4, 1, 1 / 6, 1 / 100)

#: Of the curve's range: no curve counts as smoother than this.
_FLOOR = 1e-6
#: In variances: what lies further out is a jump or an outlier, and says nothing of the noise.
_FAR = 12
#: How many neighbours it takes to tell the noise at a point.
_NEIGHBOURS = 31
#: A curve's end is its last eighth, or else this many points.
_END_POINTS = 5


class Level(NamedTuple):
    value: float
    #: Its standard error, from the curve's own noise.
    error: float

    def exceeds(self, other: "Level", errors: float) -> bool:
        """Return whether this smoothed value is above `other` by more than `errors` standard errors
        of the difference."""
        return self.value - other.value > errors * math.hypot(self.error, other.error)


class SteadyCurve:
    """A curve without its noise. Its points are finite and sorted by step, with no step twice."""

    def __init__(self, points: Sequence[tuple[int, float]] | Numbers) -> None:
        self._logged, values = np.asarray(points, float).reshape(-1, 2).T
        smooth = _smooth_ratios if spans_magnitudes(values) else _smooth
        self._steps, self._levels, self._errors = smooth(self._logged, values)
        gaps = np.diff(self._logged)
        if len(gaps):
            usual = max(np.sort(gaps)[len(gaps) // 2], gaps.sum() / 50)
            self._reach = max(usual, min(gaps[-1], gaps.mean() * 2))
        else:
            self._reach = max(1, self._logged.sum() / 10)

    def at(self, step: int) -> Level | None:
        """Return the smoothed value at a step, or None if no logged point is near it."""
        after = int(self._logged.searchsorted(float(step)))
        near = self._logged[max(after - 1, 0) : after + 1].tolist()
        reach = self._reach * (5 if len(near) == 2 else 1)
        if not any(abs(each - step) <= reach for each in near):
            return None
        value, error = (np.interp(step, self._steps, each) for each in (self._levels, self._errors))
        return Level(float(value), float(error))

    def extreme(self, sign: int) -> int:
        """Return the step with the highest smoothed value, or with `sign` -1 the lowest.

        The last on a tie.
        """
        step = self._steps[::-1][np.argmax(sign * self._levels[::-1])]
        return int(self._logged[min(self._logged.searchsorted(step), len(self._logged) - 1)])


def spans_magnitudes(values: Numbers) -> bool:
    """Return whether values span orders of magnitude, so that their noise scales with them."""
    if len(values) < 3 or values.min() <= 0:
        return False
    is_early = values.argmax() < len(values) / 4
    return bool(values.max() / (10 if is_early else 1000) > np.sort(values)[len(values) // 2])


def _smooth_ratios(steps: Numbers, values: Numbers) -> tuple[Numbers, Numbers, Numbers]:
    """Smooth a positive curve on a log scale. Returns steps, smoothed values and errors."""
    steps, logarithms, errors = _smooth(steps, np.log(values))
    levels = np.exp(np.minimum(logarithms, math.log(values.max()) - 1e-12))
    return steps, levels, levels * np.minimum(errors, 1)


def _smooth(steps: Numbers, values: Numbers) -> tuple[Numbers, Numbers, Numbers]:
    """Smooth a curve. Returns steps, with the smoothed value and its error at each."""
    if len(values) < 2 or values.min() == values.max():
        return steps, values, np.zeros_like(values)
    # Numbers near the largest that there is must not overflow.
    size = np.abs(values).max()
    y = values / size
    if len(y) == 2:
        return steps, values, np.full(2, abs(y[1] - y[0]) / 2 * size)
    if len(y) > _MOST_POINTS:
        edges = np.linspace(0, len(y), _MOST_POINTS + 1).astype(np.intp)
        steps, y = (np.add.reduceat(each, edges[:-1]) / np.diff(edges) for each in (steps, y))
    ordered = np.sort(y)
    middle, tail = ordered[len(y) // 2], len(y) // 50
    span = ordered[-1 - tail] - ordered[tail] or ordered[-1] - ordered[0] or 1
    x = (steps - steps[0]) / (steps[-1] - steps[0] or 1)
    at, levels, errors = _fit(x, np.clip((y - middle) / span, -1e6, 1e6))
    levels = np.clip(levels * span + middle, ordered[0], ordered[-1])
    levels = _without_overshoot(at, levels, y)
    return steps[at], levels * size, np.minimum(errors * span, 1) * size


def _without_overshoot(at: NDArray[np.intp], levels: Numbers, y: Numbers) -> Numbers:
    """Clip the end of a fitted curve to the logged values, since a line overshoots a plateau."""
    begin = len(y) - min(max(_END_POINTS, len(y) // 8), len(y) // 2 + 1)
    fitted = np.interp(np.arange(begin, len(y)), at, levels)
    sign = 1 if fitted[-1] > fitted[0] else -1
    fitted, logged = sign * fitted, sign * y[begin:]
    most = min(logged.max(), fitted[-1] - (fitted - logged).mean())
    return np.where(at >= begin, sign * np.minimum(sign * levels, most), levels)


def _fit(x: Numbers, y: Numbers) -> tuple[NDArray[np.intp], Numbers, Numbers]:
    """Smooth a curve that is scaled to about 1. Returns positions, values and their errors."""
    variance = variances(y)
    if len(y) < _FEW_POINTS:
        edges = np.arange(len(y) + 1)
        fits = fit_lines(x, y, np.outer(_SHARES, variance), edges, 1)
    else:
        y = without_outliers(y, variance)
        edges = _edges(y, variance)
        # Points that share their noise count for less, and stray further than neighbours show.
        shared = math.sqrt(redundancy(y, variance))
        fits = fit_lines(x, y, np.outer(shared, variance), edges, 1 / shared)
    chances = np.exp(fits.evidence - fits.evidence.max())
    chances /= chances.sum()
    levels = chances @ fits.levels
    errors = np.sqrt(chances @ (fits.variances + (fits.levels - levels) ** 2)) + 1e-9
    at, once = np.unique(np.column_stack([edges[:-1], edges[1:] - 1]), return_index=True)
    return at, levels[once], errors[once]


def _edges(y: Numbers, variance: Numbers) -> NDArray[np.intp]:
    """Choose where the fitted line may bend: evenly, densely near the ends, and at jumps."""
    count = len(y)
    if count <= 1.5 * _BLOCKS:
        return np.arange(count + 1)
    width = max(count // _BLOCKS, 4)
    ends = 2 ** np.arange(width.bit_length())
    edges = [np.arange(_BLOCKS + 1) * count // _BLOCKS, ends, count - ends]
    sums = np.concatenate([[0], np.cumsum(y)])
    jumps = (sums[2 * width :] - 2 * sums[width:-width] + sums[: -2 * width]) / width
    jumps = np.abs(jumps - np.median(jumps)) / np.sqrt(2 * variance[width - 1 : -width] / width)
    for _ in range(4):
        at = int(jumps.argmax())
        if jumps[at] > 3:
            edges.append(at + width + np.arange(-2, 3))
            jumps[max(at - width, 0) : at + width] = 0
    return np.unique(np.concatenate(edges))


def variances(values: Numbers) -> Numbers:
    """Estimate the variance of the noise at each point, from the second differences around it."""
    squares = np.diff(values, 2) ** 2 / 6
    squares = np.concatenate([squares[:1], squares, squares[-1:]])
    count = len(squares)
    width = min(max(_NEIGHBOURS, count // 12), count)
    starts = np.clip(np.arange(count) - width // 2, 0, count - width)
    window, local = np.full(width, 1 / width), np.full(count, np.inf)
    for share in (1, 0.5, 0.5, 1):
        local = np.convolve(np.minimum(squares, share * _FAR * local), window, "valid")[starts]
    # A stretch can be calm by chance, as where rewards are rare.
    floored: Numbers = np.maximum(local, max(np.median(local) / 25, _FLOOR**2))
    return floored


def without_outliers(values: Numbers, variance: Numbers) -> Numbers:
    """Pull lone points in towards their neighbours. Jumps and trends stay as they are."""
    padded = np.concatenate([values[2:0:-1], values, values[-2:-4:-1]])
    around = np.sort([padded[at : at + len(values)] for at in range(5)], axis=0)[2]
    reach = 3 * np.sqrt(variance)
    # At the ends, only a trend that the next points bear out is no outlier.
    for end, inner in ((0, 1), (-1, -1)):
        near = values[end::inner][:5]
        for at in (1, 0):
            ahead = near[at + 1] + np.median(near[at + 1 : at + 3] - near[at + 2 : at + 4])
            around[end + at * inner] = np.median([near[at], near[at + 1], ahead])
    return np.clip(values, around - reach, around + reach)


def redundancy(values: Numbers, variance: Numbers) -> float:
    """Estimate by what factor correlated noise inflates the variance of a long average.

    It is 1 for independent points, and large for a running mean. The means of ever longer batches
    show it (the method of batch means), until they stop gaining on independent ones.
    """
    sums = np.concatenate([[0], np.cumsum(values)])
    found, size = [1.0], 2
    while size <= max(len(values) // 10, 2) and len(values) >= 8 * size:
        batches = sums[size:] - sums[:-size]
        bends = batches[2 * size :] - 2 * batches[size:-size] + batches[: -2 * size]
        squares = bends**2 / (6 * size * variance[size + size // 2 :][: len(bends)])
        typical = np.sort(squares)[len(squares) // 2] / 0.455  # the median of a normal's square
        ratio = float(np.minimum(squares, 6 * typical).mean()) / 0.974
        # Noise gains at most fourfold when batches double. A bend of the curve gains more.
        if ratio > 8 * found[-1] or (len(found) > 1 and ratio < 1.3 * found[-2]):
            break
        found.append(ratio)
        size *= 2
    return max(found)
