"""Finds the few models of a family that a model is a linear mix of, and their weights."""

import math
from collections.abc import Iterator
from itertools import permutations

import numpy as np
from numpy.typing import NDArray

from registry.derive.lineage.proofs import rounding
from registry.derive.lineage.proofs.rounding import rounded, spacing
from registry.derive.lineage.relatives import Table
from registry.formats.models.samples import Samples, Values

_MOST_STEPS = 64
#: A parent must explain this many times the variance that is left: ten standard errors.
_NEEDED = 100
#: Estimated weights are a little off, which takes some values just past their rounding.
_ESTIMATE_SLACK = 1.2
#: With more parents than this, only one order of adding them up is tried.
_MOST_PERMUTED = 4
_FLOAT32_ERROR = 2.0**-24


def shortlist(
    child: Values, table: Table, is_allowed: NDArray[np.bool_], noise: float
) -> list[int]:
    """Pick the few models (rows of `table`) whose weighted sum comes nearest to the child.

    This is orthogonal least squares: each step takes the row that explains most of what is left.
    `noise` is the sum of squares that rounding alone leaves. Some of the rows may be needless.
    """
    rows, norms = table.values, table.norms
    lengths, is_open = norms.copy(), is_allowed.copy()
    chance = 2 * math.log(len(rows) + 1) + 8
    residual, basis, chosen = child, np.empty((0, len(child))), list[int]()
    for _ in range(min(_MOST_STEPS, len(child) // 4)):
        is_open &= lengths > 1e-14 * norms
        left = float(residual @ residual)
        gains = np.where(is_open, (rows @ residual) ** 2 / np.maximum(lengths, 1e-300), 0)
        row = int(gains.argmax())
        if gains[row] * len(child) <= left * (chance if left <= 16 * noise else 6):
            break
        direction = rows[row]
        for _ in range(2):  # once is not exact enough for rows that are nearly equal
            direction = direction - basis.T @ (basis @ direction)
        direction = direction / np.linalg.norm(direction)
        basis, residual = (
            np.vstack([basis, direction]),
            residual - direction * (direction @ residual),
        )
        lengths -= (rows @ direction) ** 2
        is_open[row] = False
        chosen.append(row)
    return chosen if residual @ residual <= 100 * noise else []


class Mix:
    """A child's matrices beside those of some possible parents, a row for each."""

    def __init__(self, child: Samples, parents: list[Samples]) -> None:
        rows = np.array([parent.like(child.layout) for parent in parents])
        self._is_covered = all(rounding.covers(child, row) for row in rows)
        # Statistics such as a batch norm's are often computed anew after an average.
        is_compared = child.layout.is_matrix & ~np.isnan(rows).any(axis=0)
        self._child, self._rows = child.values[is_compared], rows[:, is_compared]
        self._dtype = rounding.narrowest_type(child)
        self._rounding = rounding.rounding_error(child)[is_compared]
        self._largest = np.maximum(np.abs(self._rows).max(axis=0), np.abs(self._child))

    def _scaled(self) -> tuple[Values, Values]:
        """Return the parents and the child for least squares, in units of rounding error."""
        unit = spacing(np.maximum(self._largest, self._largest.mean() / 100), self._dtype)
        return (self._rows / unit).T, self._child / unit

    def needed(self) -> list[int]:
        """Return the indices of the parents without which the mix fits clearly worse."""
        columns, child = self._scaled()
        q, r = np.linalg.qr(columns)
        target = q.T @ child
        variance = max(float(np.mean((child - q @ target) ** 2)), 1e-3)
        kept = list(range(len(self._rows)))
        while kept:
            inverse = np.linalg.pinv(r[:, kept], rcond=1e-13)
            losses = (inverse @ target) ** 2 / np.maximum((inverse**2).sum(axis=1), 1e-300)
            if losses.min() > _NEEDED * variance:
                break
            del kept[int(losses.argmin())]
        return kept

    def weights(self) -> list[float] | None:
        """Return the simplest coefficients of the parents that reproduce the child, or None."""
        if not self._is_covered:
            return None
        estimate = np.linalg.lstsq(*self._scaled(), rcond=1e-13)[0]
        uniform = np.full(len(estimate), 1 / len(estimate))
        for weights in (uniform, *(estimate.round(digits) for digits in range(1, 7))):
            if weights.all() and self.fits(weights.tolist()):
                return [float(weight) for weight in weights]
        return estimate.tolist() if self._is_within(estimate, _ESTIMATE_SLACK) else None

    def fits(self, weights: list[float]) -> bool:
        """Return whether the parents' sum with these coefficients rounds to the child."""
        if self._is_within(np.array(weights), 1):
            return True
        sums = () if self._dtype == "float32" else self._sums_in_half_precision(weights)
        return any(np.array_equal(total, self._child) for total in sums)

    def _is_within(self, weights: Values, slack: float) -> bool:
        """Return whether the parents' weighted sum is within `slack` rounding errors of each of the
        child's values."""
        error = np.abs(weights @ self._rows - self._child)
        return bool((error <= slack * self._rounding + self._float32_error(weights)).all())

    def _float32_error(self, weights: Values) -> Values:
        """Return the most that adding up the parents in float32 can be off by."""
        steps = (len(weights) + 2) * max(float(np.abs(weights).sum()), 1)
        return np.asarray(steps * _FLOAT32_ERROR * self._largest)

    def _sums_in_half_precision(self, weights: list[float]) -> Iterator[Values]:
        """Yield the parents' weighted sum as torch computes it in half precision, for each likely
        order of adding."""
        rows, count = rounded(self._rows, self._dtype), len(weights)

        def round_to_dtype(values: Values) -> Values:
            return rounded(values.astype(np.float32).astype(np.float64), self._dtype)

        def sum_in_order(terms: Values, order: tuple[int, ...]) -> Values:
            found: Values = terms[order[0]]
            for row in order[1:]:
                found = round_to_dtype(found + terms[row])
            return found

        products = round_to_dtype(np.array(weights, np.float32)[:, None] * rows)
        orders = permutations(range(count)) if count <= _MOST_PERMUTED else [tuple(range(count))]
        for order in orders:
            yield sum_in_order(products, order)
            if len(set(weights)) == 1:
                yield round_to_dtype(sum_in_order(rows, order) / count)

    def could_be_computed(self, weights: list[float], row: int) -> bool:
        """Return whether one parent could as well have been computed from the child and the rest.

        It could not if it would be further from the result than its own rounding explains.
        """
        given = np.array(weights)
        error = np.abs(given @ self._rows - self._child) - self._float32_error(given)
        allowed = 1.25 * spacing(self._largest, self._dtype) / 2
        return bool((error <= abs(weights[row]) * allowed).all())
