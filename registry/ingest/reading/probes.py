"""Looks into files for the scan, and keeps the verdicts so that no file is opened twice."""

import io
import json
import re
from collections import defaultdict
from collections.abc import Callable
from typing import Any

import xxhash

from registry.base import locations
from registry.base.opening import open_file
from registry.errors import FormatError
from registry.ingest.messages import Probed
from registry.ingestors import catalog
from registry.plugins.folder import NOT_REGULAR, Entry, Folder, Probe
from registry.plugins.manifests import might_be_report

#: Where a folder has at least the first number of text files, they are noted in groups of about
#: the second.
_MANY, _GROUP = 8, 256
#: Every report has a key in quotes, and every log a decimal. Most other texts have neither.
_KEY_OR_DECIMAL = re.compile(rb"""[.:](?:(?<=\d\.)\d|(?<=["'\s]:))""")


class Probes:
    """A cache of what small looks into files have shown, which is kept between ingests."""

    def __init__(self, recall: Callable[[str], list[Probed]] = lambda folder: []) -> None:
        self._recall = recall
        self._known: dict[tuple[str, str], Probed] = {}
        self._loaded: set[str] = set()
        # Any reader may have asked, so a verdict holds only while none of them changes.
        versions = [reader.version for reader in catalog.readers().values()]
        self._versions = xxhash.xxh32_hexdigest(ascii(versions).encode())
        self.fresh: list[Probed] = []
        #: Files that could not be opened, with the cause.
        self.unreadable: dict[str, str] = {}

    def load(self, folder: str) -> None:
        """Fetch what earlier scans found out about the files below a folder, once."""
        if self._loaded.isdisjoint(locations.upwards(folder)):
            self._loaded.add(folder)
            for each in self._recall(folder):
                self._known.setdefault((each.location, each.probe), each)

    def peek(self, location: str, entry: Entry, probe: Probe) -> str | None:
        """Call `probe` on the opened file, and cache its result until the file changes."""
        if entry[0] == NOT_REGULAR:
            return None
        name = f"{probe.__module__}.{probe.__qualname__}"
        stamp = f"{entry[0]} {entry[1]} {self._versions}"
        known = self._known.get((location, name))
        if known is not None and known.stamp == stamp:
            return known.verdict
        try:
            with open_file(location) as stream:
                verdict = probe(stream)
        except FileNotFoundError:
            return None
        except OSError as error:
            self.unreadable[location] = f"cannot be read: {error.strerror or error}"
            return None
        except FormatError:
            verdict = None
        self._known[location, name] = Probed(location, name, stamp, verdict)
        self.fresh.append(self._known[location, name])
        return verdict

    def no_reports(self, folder: Folder) -> set[str]:
        """Return the text files of a large folder that can be skipped, since they are no load
        manifest or status file.

        A dataset has thousands. One note stands for a whole group of them, until any of these
        changes.
        """
        if len(folder.files) < _MANY:
            return set()
        names = [
            name for name, (size, _) in folder.files.items() if size and might_be_report(name, size)
        ]
        if len(names) < _MANY:
            return set()
        count, groups = 1 << (len(names) // _GROUP).bit_length(), defaultdict(list)
        for name in sorted(names):
            groups[xxhash.xxh32_intdigest(name.encode("utf-8", "replace")) % count].append(name)
        found = set(names)
        for number, group in groups.items():
            listing = ascii([(name, folder.files[name]) for name in group])
            subject, stamp = f"reports {number}", xxhash.xxh3_64_hexdigest(listing.encode())
            if not self.has(folder.location, subject, stamp):
                worth = [name for name in group if _is_worth_a_look(folder, name)]
                self.note(folder.location, subject, {"worth": worth}, stamp)
            found.difference_update(self.noted(folder.location, subject)["worth"])
        return found

    def has(self, location: str, subject: str, stamp: str) -> bool:
        """Return whether a value is cached for this location and subject, and the file's `stamp`
        has not changed."""
        known = self._known.get((location, subject))
        return known is not None and known.stamp == f"{stamp} {self._versions}"

    def noted(self, location: str, subject: str) -> Any:
        """Return the value cached for a location and a subject, or None."""
        known = self._known.get((location, subject))
        return json.loads(known.verdict) if known and known.verdict else None

    def note(self, location: str, subject: str, value: object, stamp: str = "") -> None:
        """Cache a value for later scans under a location and a subject. `stamp` dates it."""
        verdict = json.dumps(value) if value else None
        old = self._known.get((location, subject))
        new = Probed(location, subject, f"{stamp} {self._versions}", verdict)
        self._known[location, subject] = new
        # With a new stamp for nothing, the registry's own database would never be at rest.
        if old is None or (new != old and (new.verdict or old.verdict)):
            self.fresh.append(new)


def _is_worth_a_look(folder: Folder, name: str) -> bool:
    """Return whether a text file may be a manifest or a status file.

    So may one that cannot be read now. The closer look then reports it.
    """
    size = folder.files[name][0]
    try:
        with open_file(f"{folder.location.rstrip('/')}/{name}") as stream:
            data = stream.read(2 * size + 4096)
        if not _KEY_OR_DECIMAL.search(data.replace(b"\0", b"")):
            return False
        return any(probe(io.BytesIO(data)) for probe in catalog.REPORT_PROBES.values())
    except (OSError, FormatError):
        return True
