"""Compares a scan with this machine's stored runs, to decide what to read and what has vanished."""

import os
from collections import defaultdict
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cache
from itertools import takewhile

from registry.base import locations
from registry.ingest.messages import FoundRun, Known, KnownRun, Part
from registry.ingest.reading.discover import Survey
from registry.ingestors import catalog
from registry.plugins.folder import Entries

_UNHASHED = " unhashed"
#: A run to read, with the stored run that it is expected to be.
Job = tuple[FoundRun, KnownRun | None]


@dataclass
class Plan:
    #: Runs at places that no stored run has, and the others that have to be read.
    arrivals: list[Job] = field(default_factory=list)
    changed: list[Job] = field(default_factory=list)
    unchanged: list[KnownRun] = field(default_factory=list)
    vanished: list[KnownRun] = field(default_factory=list)
    #: What looks like a run, inside a stored run that cannot be read now.
    held_back: list[str] = field(default_factory=list)


def sign(found: FoundRun, survey: Survey, *, hashing: bool) -> None:
    """Record the readers' versions and the options on a run, so that a change rereads it.

    A run with an unreadable part gets no signature, and so is read again.
    """
    hidden = (locations.join(found.folder, path) for path in found.hidden)
    if survey.failures and not survey.failures.keys().isdisjoint(hidden):
        found.signature = None
        return
    options = [found.rankings, found.hidden, found.relabels and found.project]
    version = version_of(found.reader, found.parts)
    found.signature = f"{version} {options!a}" if any(options) else version
    if not hashing:
        found.signature += _UNHASHED


def version_of(reader: str, parts: tuple[Part, ...]) -> str:
    """Return the combined version of all the ingestors that read a run."""
    if not parts:
        return catalog.readers()[reader].version
    names = dict.fromkeys([reader, *(part.reader for part in parts)])
    return " + ".join(catalog.readers()[name].version for name in names)


def is_gone(location: str, surveys: list[Survey]) -> bool:
    """Return whether nothing is left at a location. In doubt, returns False."""
    file = locations.without_row(location)
    if locations.is_url(location) or file != location:
        is_absent = any(s.covers(location) and location not in s.runs for s in surveys)
        if is_absent or locations.is_url(location):
            return is_absent
    try:
        os.stat(locations.on_disk(file))
    except OSError as error:
        return isinstance(error, FileNotFoundError | NotADirectoryError)
    return False


def make_plan(surveys: list[Survey], known: Known, *, reread: bool) -> Plan:
    """Sort runs into new, changed, unchanged and vanished ones."""
    found: dict[str, FoundRun] = {}
    for each in surveys:
        found |= {at: run for at, run in each.runs.items() if at not in found}
    present = {run.location: run for run in known.runs if run.presence == "present"}
    # A run that has an unreadable part may not be recognised, or only in pieces.
    unjudged = present.keys() & {
        folder
        for location in (location for each in surveys for location in each.failures)
        for folder in takewhile(lambda at: at not in found, locations.upwards(location))
    }
    bereft = _copies_of_vanished_runs(surveys, known)
    plan, changed, by_listing = Plan(), [], {}
    for location, stored in present.items():
        run = found.get(location)
        if run is not None and not reread and _is_current(stored, run) and location not in bereft:
            plan.unchanged.append(stored)
        elif run is not None:
            by_listing[stored.listing] = stored
            changed.append((run, stored))
        elif location not in unjudged and _has_vanished(stored, surveys):
            by_listing[stored.listing] = stored
            plan.vanished.append(stored)
    plan.changed = [
        (run, stored if run.listing == stored.listing else by_listing.get(run.listing, stored))
        for run, stored in sorted(changed, key=lambda pair: pair[0].location)
    ]
    arrivals, torn = [], {location for each in surveys for location in each.torn}
    for location, run in found.items():
        if location in torn or (unjudged and unjudged.intersection(locations.upwards(location))):
            if location not in present:
                plan.held_back.append(location)
        elif location not in present:
            arrivals.append((run, by_listing.get(run.listing)))
    # A moved run goes before its copies, so that it is the one to keep its id.
    names = {locations.leaf(run.location) for run in plan.vanished}
    plan.arrivals = sorted(
        arrivals, key=lambda pair: (pair[1] is None, locations.leaf(pair[0].location) not in names)
    )
    _note_overlaps(plan, surveys, known)
    return plan


def _is_current(stored: KnownRun, found: FoundRun) -> bool:
    """Return whether a stored run was read from the same files, readers and options."""
    if found.signature is None or stored.listing != found.listing:
        return False
    return stored.signature in (found.signature, found.signature.removesuffix(_UNHASHED))


def _has_vanished(run: KnownRun, surveys: list[Survey]) -> bool:
    """Return whether a stored run that the scan did not find is gone, and not just out of view."""
    if any(each.covers(run.location) for each in surveys):
        return True
    # It was reached through a symbolic link.
    return any(each.covers(run.found_at) for each in surveys) and is_gone(run.location, surveys)


def _copies_of_vanished_runs(surveys: list[Survey], known: Known) -> set[str]:
    """Find the untouched copies whose original is gone, which means that the run has moved."""
    found: set[str] = set()
    for twins in known.twins:
        left = [run.location for run in twins if not is_gone(run.location, surveys)]
        if len(left) < len(twins):
            found.update(left)
    return found


def moved_outside_of_scan(surveys: list[Survey], known: Known) -> list[str]:
    """List the locations outside of the scanned paths that runs have moved to."""
    heirs = _copies_of_vanished_runs(surveys, known)
    return sorted(at for at in heirs if not any(s.covers(at) or at in s.runs for s in surveys))


def _note_overlaps(plan: Plan, surveys: list[Survey], known: Known) -> None:
    """Record on each new or changed run the vanished runs whose folders now belong to it."""
    former = defaultdict(list)
    for run in [*plan.vanished, *(run for run in known.runs if run.presence == "missing")]:
        former[run.location].append(run.run_id)
    if not former:
        return
    for found, _ in [*plan.arrivals, *plan.changed]:
        paths = next(s.entries[found.location] for s in surveys if found.location in s.runs)
        places = {up for p in paths for up in locations.upwards(locations.join(found.folder, p))}
        nested = sorted(former.keys() & places.union(found.places) - {found.location})
        found.overlaps = tuple(run_id for place in nested for run_id in former[place])


def witness_of(folder: str, entries: Entries) -> str | None:
    """Return the inode and change time of a run's oldest file, by which two machines can tell that
    they share a disk.

    The oldest file is the least likely to change.
    """
    timed = [(stamp, path) for path, (_, stamp) in entries.items() if isinstance(stamp, int)]
    return _file_identity(folder, min(timed)[1]) if timed and not locations.is_url(folder) else None


def _file_identity(folder: str, path: str) -> str | None:
    """Return a file's inode, change time and path as text, or None if it cannot be seen."""
    with suppress(OSError, ValueError):
        seen = os.stat(locations.on_disk(locations.join(folder, path)))
        return f"{seen.st_ino}:{seen.st_ctime_ns} {path}"
    return None


def drop_other_machines(known: Known, surveys: list[Survey], host: str) -> list[int]:
    """Remove other machines' runs from `known`, and return the ids of those that are here too.

    A name cannot tell: containers get a new one at every start, and two machines can have different
    runs at one path. But no copy keeps a file's inode and change time. So where this machine sees
    the very file that another saw, the two share that disk, and with it all the other's runs on it.
    """

    @cache
    def disk(location: str) -> int | None:
        """Return the device that holds a location, or its nearest existing folder."""
        with suppress(OSError, ValueError):
            return os.stat(locations.on_disk(location)).st_dev
        above = locations.parent(location)
        return disk(above) if above not in ("", location) else None

    def sees_same_file(run: KnownRun) -> bool:
        """Return whether this machine sees the very file that the run's last ingest saw."""
        then = run.witness
        return then is not None and then == _file_identity(run.folder, then.partition(" ")[2])

    twins = [run for group in known.twins for run in group]
    runs = [run for run in (*known.runs, *twins) if not locations.is_url(run.location)]
    others = {run.run_id: run for run in runs if run.host != host}
    if not others:
        return []
    taken = {run.location for run in runs if (run.host, run.presence) == (host, "present")}
    listings = {(at, found.listing) for each in surveys for at, found in each.runs.items()}
    shared = {(run.host, disk(run.folder)) for run in others.values() if sees_same_file(run)}
    adopted = []
    for run in list(others.values()):
        is_here = (run.location, run.listing) in listings or (run.host, disk(run.folder)) in shared
        if is_here and (run.presence != "present" or run.location not in taken):
            if run.presence == "present":
                taken.add(run.location)
            adopted.append(others.pop(run.run_id).run_id)
        elif not run.host:
            del others[run.run_id]
    known.runs = [run for run in known.runs if run.run_id not in others]
    known.twins = [[run for run in group if run.run_id not in others] for group in known.twins]
    return adopted
