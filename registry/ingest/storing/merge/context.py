"""What the steps of a merge share, above all which of the run's files were lost.

While every file that was ever read whole is still there, or has only grown, the newest reading
knows all that the earlier ones knew, and replaces them. So nothing stays of a half-written moment,
or of an older reader's mistake. A stored row outlives the files' word only if files were lost just
when they stopped saying it. It is then marked as `remembered`.
"""

import json
from collections.abc import Callable
from typing import Protocol

from registry.ingest.messages import Reading
from registry.plugins.cache import Source
from registry.store.points import NewPoints
from registry.store.run_rows import RunRows
from registry.store.tables import FileRow, SourcesRow


class Remembered(Protocol):
    @property
    def remembered(self) -> bool:
        """Return whether the row is from an earlier ingest, and no longer in the files."""


def sources_of(stored: RunRows) -> list[Source]:
    """Return the files that a stored run was read from."""
    return [source for row in stored[SourcesRow] for source in parse_sources(row.files)]


def parse_sources(files: str) -> list[Source]:
    """Parse the stored JSON list of the files that a run was read from."""
    return [Source(*cells) for cells in json.loads(files)]


def set_sources(stored: RunRows, sources: list[Source]) -> None:
    """Record the files that a run was read from."""
    stored[SourcesRow] = [SourcesRow(run_id=stored.run.run_id, files=json.dumps(sources))]


class FileHistory:
    """Which of the files that earlier ingests read are intact, and which are lost."""

    def __init__(self, stored: RunRows, reading: Reading) -> None:
        earlier = sources_of(stored)
        self.intact = [source for source in earlier if reading.has(source)]
        self.just_lost = [s for s in earlier if not s.is_lost and not reading.has(s)]
        # One lost version of a path is enough to know that it has lost something.
        lost = {s.path: s for s in earlier if s.is_lost and not reading.has(s)}
        lost |= {source.path: source._replace(is_lost=True) for source in self.just_lost}
        self.has_lost = bool(lost)
        self.sources = [*reading.sources, *lost.values()]
        there = [*self.intact, *reading.sources]
        self._there = {(s.path, digest) for s in there for digest in (s.digest, None)}

    def trusts(self, row: Remembered) -> bool:
        """Return whether a stored row should stay, because the files that gave it were lost."""
        return bool(self.just_lost) or (self.has_lost and row.remembered)

    def is_there(self, file: FileRow) -> bool:
        """Return whether a file that was read whole is still on disk, as it was or longer."""
        return (file.path, file.sha256 and file.sha256[:16]) in self._there


class Merge:
    """What the steps of merging one reading into one stored run share."""

    def __init__(self, stored: RunRows, reading: Reading, new_id: Callable[[str], int]) -> None:
        #: A copy of the stored rows, which each step changes.
        self.rows = stored.copy()
        self.run_id = stored.run.run_id
        self.found = reading.found
        self.has_support_files = reading.has_support_files
        self.file_history = FileHistory(stored, reading)
        self.new_id = new_id
        self.points: list[NewPoints] = []
        #: For each checkpoint that is dropped: the one that it turned out to be, if any.
        self.successors: dict[int, int | None] = {}
