"""The points of one metric, as every log reader gives them."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray


@dataclass(slots=True)
class Points:
    """Points in the order in which they were logged. NaN and infinite values are kept."""

    steps: NDArray[np.int64]
    values: NDArray[np.float64]
    #: Seconds since 1970. An unknown time is NaN or 0.
    times: NDArray[np.float64]
    #: Numbers that never fall and order the points of different metrics, such as byte offsets.
    order: NDArray[np.signedinteger[Any]]

    @staticmethod
    def of(steps: Any, values: Any, times: Any = None, order: Any = None) -> "Points":
        """Make points of any sequences. By default they have no times, and count from 0."""
        return Points(
            np.asarray(steps, np.int64),
            np.asarray(values, np.float64),
            np.full(len(steps), np.nan) if times is None else np.asarray(times, np.float64),
            np.arange(len(steps)) if order is None else np.asarray(order, np.int64),
        )

    def __len__(self) -> int:
        return len(self.steps)

    def __getitem__(self, chosen: slice | NDArray[Any]) -> "Points":
        return Points(
            self.steps[chosen], self.values[chosen], self.times[chosen], self.order[chosen]
        )

    def count_before(self, order: int) -> int:
        """Return how many of the points were logged before position `order` in the log."""
        # With a needle of another type, NumPy would convert the whole array for each search.
        return int(self.order.searchsorted(self.order.dtype.type(order)))
