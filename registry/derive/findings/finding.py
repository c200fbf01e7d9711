"""What a rule yields, and the wording that rules share."""

from collections.abc import Sequence
from typing import Literal, NamedTuple


class Alert(NamedTuple):
    """What a rule reports. It is stored as a finding."""

    severity: Literal["info", "warning", "error"]
    #: The numbers, then what to do.
    message: str


def some(items: Sequence[object]) -> str:
    """List the first three items for a message, and count the rest."""
    shown = ", ".join(map(str, items[:3]))
    return shown if len(items) <= 3 else f"{shown} and {len(items) - 3} more"
