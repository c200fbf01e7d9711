"""A log file of which an ingest reads only the new end.

The part that was read before is still checksummed, so that a change to an earlier point is seen.
"""

import hashlib
from abc import ABC, abstractmethod
from collections import Counter

from registry.plugins import logs
from registry.plugins.cache import Note
from registry.plugins.files import RunFiles, cache_of
from registry.plugins.logs import LaunchLog, LogNote


class LogFile(ABC):
    """A file that may be a log. Of a long one, only the new points are at hand at first."""

    def __init__(self, files: RunFiles, path: str) -> None:
        self._cache, self.path = cache_of(files), path
        self._points: logs.PointsByLaunch = []
        #: What the cache holds of the file, with the `LogNote` as its value.
        self._cached = self._read(from_top=False)

    @abstractmethod
    def _read(self, *, from_top: bool) -> Note:
        """Read the whole file if `from_top`, else what was appended. Returns its cache entry."""

    @property
    def _note(self) -> LogNote:
        """Return the cached summary of the log."""
        note: LogNote = self._cached["value"]
        return note

    def launch_logs(self) -> list[LaunchLog]:
        """Return each launch's part of the log."""
        found = logs.training_logs(self._note, self._points)
        seen: Counter[str] = Counter()
        for log in found:
            seen[log.key] += 1
            log.key = f"{self.path} {log.key} {seen[log.key] - 1}"
        return found

    def store_as(self, destination: object) -> bool:
        """Make sure that all points to be stored are loaded, reading the whole log again if the new
        ones are not enough.

        `destination` identifies the launches and curve names that the points go to. New points are
        enough if it is the same as at the last ingest, and not None. Returns False on failure.
        """
        key = destination and hashlib.sha256(ascii(destination).encode()).hexdigest()[:16]
        is_whole = not any(curve.start for log in self.launch_logs() for curve in log.curves)
        if not is_whole and (key is None or key != self._cached.get("stored_as")):
            self._cached = self._read(from_top=True)
            if "problem" in self._cached or not self._cached.get("value"):
                self._cached["value"] = None  # its points are not at hand, so none may count
                return False
        self._cached["stored_as"] = key
        return True
