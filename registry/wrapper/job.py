"""What the wrapper's two threads share: the one that runs the command, and the recorder."""

import os
import threading
import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field

from registry.base.wording import printable


@dataclass
class Job:
    """What the wrapper knows of the command's process. The recorder reads it from its thread."""

    command: Sequence[str]
    journal: str
    outputs: Sequence[str]
    started_at: float = field(default_factory=time.time)
    #: The names of the signals that came while it ran.
    signals: list[str] = field(default_factory=list)
    #: Negative if a signal killed it. It is set before `has_ended`.
    exit_status: int | None = None
    has_ended: threading.Event = field(default_factory=threading.Event)


def warn(message: str) -> None:
    """Print a line on standard error, which may be closed."""
    with suppress(OSError):
        os.write(2, f"registry run: {printable(message)}\n".encode(errors="replace"))
