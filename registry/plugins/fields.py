"""Takes typed values out of documents that may hold anything."""

import math
from datetime import UTC, datetime
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    import numpy as np
    from numpy.typing import NDArray

#: How many seconds, milliseconds, microseconds and nanoseconds make a second.
_TIME_UNITS = (1, 1e3, 1e6, 1e9)


def mapping(value: object) -> dict[str, Any]:
    """Return the value if it is a dict, and else an empty one."""
    return value if isinstance(value, dict) else {}


def sequence(value: object) -> list[Any]:
    """Return the value if it is a list, and else an empty one."""
    return value if isinstance(value, list) else []


def real(value: object) -> float | None:
    """Return a number, also one written as text. NaN and infinities are kept."""
    if isinstance(value, bool) or not isinstance(value, int | float | str):
        return None
    try:
        return float(value)
    except (ValueError, OverflowError):
        return None


def whole(value: object) -> int | None:
    """Return a count that fits in 64 bits, also one written as 5e5 or as text."""
    if type(value) is not int:
        number = real(value)
        if number is None or not math.isfinite(number) or not number.is_integer():
            return None
        value = int(number)
    return value if abs(value) < 2**63 else None


def moment(value: object) -> float | None:
    """Return a timestamp as seconds since 1970, or None if it is no plausible one.

    It may be in seconds, milliseconds, microseconds or nanoseconds. Its size tells which.
    """
    number = real(value) or 0
    return next((number / unit for unit in _TIME_UNITS if _is_plausible(number / unit)), None)


def moments(timestamps: Any) -> "NDArray[np.float64]":
    """Convert an array of timestamps to seconds since 1970, with NaN for implausible ones."""
    import numpy as np

    given = np.asarray(timestamps, np.float64)
    seconds = np.full(len(given), np.nan)
    for unit in _TIME_UNITS:
        fits = _is_plausible(scaled := given / unit)
        if fits.all():
            return scaled
        seconds[fits] = scaled[fits]
    return seconds


def _is_plausible(seconds: Any) -> Any:
    """Return whether a time, or each of an array, lies between the years 2001 and 2286."""
    return (seconds >= 1e9) & (seconds < 1e10)


def utc_time(value: object) -> float | None:
    """Return an ISO date as seconds since 1970. One without a time zone is taken as UTC."""
    try:
        date = datetime.fromisoformat(str(value))
    except ValueError:
        return None
    return date.replace(tzinfo=date.tzinfo or UTC).timestamp()


def words(value: object) -> str | None:
    """Return a value as text, also a name that looked like a number to its writer."""
    if isinstance(value, bool) or not isinstance(value, str | int | float):
        return None
    return str(value) or None


def flag(value: object) -> bool | None:
    """Read a boolean, also one written as "true", "false", 0 or 1. Anything else gives None."""
    if isinstance(value, str):
        return {"true": True, "false": False}.get(value.lower())
    return bool(value) if value in (True, False) else None
