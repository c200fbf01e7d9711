"""What a rule yields."""

from typing import Literal, NamedTuple


class Alert(NamedTuple):
    """What a rule reports. It is stored as a finding."""

    severity: Literal["info", "warning", "error"]
    #: The numbers, then what to do.
    message: str
