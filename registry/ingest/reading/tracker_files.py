"""Finds trackers' runs in their databases, and the files that they keep outside their folders."""

import os
from dataclasses import asdict

from registry.base import locations
from registry.base.opening import DatabaseFault, open_database
from registry.ingest.messages import FoundRun
from registry.ingest.reading.probes import Probes
from registry.ingest.reading.scan import TreeScanner
from registry.ingestors import catalog
from registry.plugins import Folder, Ties
from registry.plugins.folder import Entries

_SUBJECT = "rows"


def runs_in_database(folder: Folder, name: str, probes: Probes) -> list[tuple[str, Ties, str]]:
    """List the runs in a tracker's SQLite file, each as its ingestor's name, its ids and paths, and
    a stamp that changes with it.

    Each has the location `<file>#<its id>`. Raises `DatabaseFault` if the database cannot be read.
    """
    location = locations.join(folder.location, name)
    if not name.endswith(locations.DATABASE_ENDINGS):
        return []
    readers = catalog.having("claim_rows")
    stamp = str([folder.databases.get(name + ending) for ending in ("", "-wal")])
    if not probes.has(location, _SUBJECT, stamp):
        try:
            with open_database(location) as connection:
                found = [
                    (reader, asdict(ties), row_stamp)
                    for reader, claim_rows in readers.items()
                    for ties, row_stamp in claim_rows(connection, folder.location)
                ]
        except DatabaseFault:
            if probes.noted(location, _SUBJECT) or any(each in name.lower() for each in readers):
                raise
            return []
        probes.note(location, _SUBJECT, found, stamp)
    known = probes.noted(location, _SUBJECT) or ()
    return [(reader, Ties(**ties), row_stamp) for reader, ties, row_stamp in known]


class OutsideFiles:
    """Looks up files in what the scan has listed, and on a local disk outside of that too."""

    def __init__(
        self, scanner: TreeScanner, roots: list[Folder], unseen_below: dict[str, list[str]]
    ) -> None:
        self._scanner, self._unseen_below = scanner, unseen_below
        self._listed = {folder.location: folder for root in roots for _, folder in root.walk()}
        #: The scan of a single file leaves out subfolders.
        self._whole = [root.location for root in roots if root.folders]

    def add_to_run(self, found: FoundRun, entries: Entries, ties: Ties, unseen: set[str]) -> None:
        """Add to `entries` the files that its tracker keeps elsewhere, such as artifacts."""
        places = set(ties.aliases)
        for need in dict.fromkeys(ties.needs):
            path = locations.relative(need, found.folder)
            if unseen and not unseen.isdisjoint(locations.upwards(need)):
                found.hidden += (path,)
                continue
            if need not in self._listed and self._is_outside(need):
                self._list(need)
            above = self._listed.get(locations.parent(need))
            if (folder := self._listed.get(need)) is not None:
                places.add(locations.parent(need))
                for prefix, inner in folder.walk(f"{path}/"):
                    entries |= {prefix + name: entry for name, entry in inner.files.items()}
                hidden = self._unseen_below.get(need, ())
                found.hidden += tuple(locations.relative(each, found.folder) for each in hidden)
            elif above is not None and (entry := above.files.get(locations.leaf(need))):
                entries[path] = entry
        found.places = tuple(sorted(places - {found.location}))

    def _is_outside(self, location: str) -> bool:
        """Return whether a location is on a local disk, and outside of what was scanned."""
        is_listed = any(locations.is_within(location, root) for root in self._whole)
        return not is_listed and not locations.is_url(location)

    def _list(self, location: str) -> None:
        """Scan a folder outside of the scanned ones, or the folder that holds such a file."""
        above = locations.parent(location)
        if os.path.isdir(locations.on_disk(location)):
            self._listed[location] = self._scanner.local(location).root
        elif above not in self._listed and os.path.isfile(locations.on_disk(location)):
            self._listed[above] = self._scanner.local(above, ()).root
