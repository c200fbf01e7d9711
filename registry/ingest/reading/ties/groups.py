"""Keeps track of the records that the scan found and their ties, and makes a run of each group."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from registry.base import locations
from registry.ingest.messages import FoundRun, Part, Role
from registry.ingest.reading.probes import Probes
from registry.ingestors import catalog
from registry.plugins import Ties, layout
from registry.plugins.folder import Entries, is_event_file
from registry.plugins.support import is_support

_LOG = re.compile(
    r"(metric|log|progress|history|result|monitor|scalar|loss)[^/\0]*\.(csv|tsv|jsonl|ndjson)\0"
)
_DEPLOYED = re.compile(r"(?<![a-z])(deploy|prod(uction)?(?![a-z])|release|serving|staging)")
_OPENED = re.compile(r"tfevents\.(\d+)\.")


@dataclass(eq=False, slots=True)
class FoundRecord:
    """One thing that the scan found, before it is known whether that is a whole run."""

    found: FoundRun
    entries: Entries
    #: Only a tracker has them.
    ties: Ties | None = None
    #: Those of a tracker's model files that are symbolic links, with their targets.
    links: dict[str, str] = field(default_factory=dict)
    location: str = field(init=False)
    #: No trainer was recognised, so the folder may be a whole project's.
    is_generic: bool = field(init=False)
    has_log: bool = field(init=False)
    #: Saved models, with no sign of the training that made them.
    is_bare: bool = field(init=False)

    def __post_init__(self) -> None:
        self.location, self.is_generic = self.found.location, self.found.reader == catalog.GENERIC
        names = "\0".join(self.entries) + "\0"
        has_known_log = any(name in names for name in ("tfevents", *catalog.listed("log_files")))
        self.has_log = self.ties is not None or has_known_log or bool(_LOG.search(names))
        has_config = not self.is_generic and (".yaml\0" in names or ".yml\0" in names)
        self.is_bare = not (self.has_log or has_config or self.found.is_loose)

    def event_times(self) -> list[int]:
        """Return the times at which the folder's event files were opened, from their names."""
        paths = (path for path in self.entries if is_event_file(layout.base_name(path)))
        return [int(named[1]) for path in paths if (named := _OPENED.search(path))]

    def place(self, path: str) -> str:
        """Return the absolute location of one of this folder's files."""
        return locations.join(self.found.folder, path)

    def models(self, probes: Probes) -> Iterator[str]:
        """Yield the paths of the model files in this folder."""
        return (path for path in sorted(self.entries) if self.is_model(path, probes))

    def is_model(self, path: str, probes: Probes) -> bool:
        name = layout.base_name(path)
        if layout.is_index(path):
            return False
        if layout.surely_model(name) or name.endswith(catalog.listed("model_endings")):
            return True
        if not layout.maybe_model(name) or layout.is_companion(name):
            return False
        return probes.peek(self.place(path), self.entries[path], layout.probe_container) is not None


def is_deployed(location: str) -> bool:
    """Return whether a folder's name says that it holds models in use, such as `production`.

    Such copies stay separate runs, so that the registry knows what they were copied from.
    """
    return bool(_DEPLOYED.search("/".join(location.lower().split("/")[-2:])))


def nearness(first: str, second: str) -> int:
    """Count the folders that two locations have in common at their start."""
    return locations.shared(first.split("/"), second.split("/"))


def levels_apart(first: str, second: str) -> tuple[int, int]:
    """Return how far each of two locations lies below the folder that holds both."""
    common = nearness(first, second)
    return first.count("/") + 1 - common, second.count("/") + 1 - common


class _Transfer(NamedTuple):
    """A file that the scan found in one record, and that belongs to another."""

    giver: FoundRecord
    path: str
    taker: FoundRecord
    #: For an export, the location of the file whose weights it has.
    twin: str | None


class Groups:
    """The records that were found, and what has been decided about which belong together."""

    def __init__(self, records: list[FoundRecord]) -> None:
        #: By location, without those that are left out.
        self.records = {record.location: record for record in records}
        self._groups: dict[FoundRecord, list[FoundRecord]] = {}
        self._transfers: list[_Transfer] = []
        self._given: dict[FoundRecord, set[str]] = defaultdict(set)
        self._rivals: list[tuple[FoundRecord, FoundRecord]] = []
        #: Each with the record that accounts for it, if one does.
        self._left_out: dict[FoundRecord, FoundRecord | None] = {}

    def of(self, record: FoundRecord) -> list[FoundRecord]:
        """Return all the found folders and files that form one run with this one, itself too."""
        return self._groups.get(record) or [record]

    def is_tied(self, record: FoundRecord) -> bool:
        """Return whether a found folder or file has been joined with others into one run."""
        return record in self._groups

    def the_only(self, records: Iterable[FoundRecord]) -> FoundRecord | None:
        """Return the first folder of the one run that all these folders belong to, or None if there
        is not exactly one."""
        leaders = {self.of(record)[0] for record in records}
        return leaders.pop() if len(leaders) == 1 else None

    def tie(self, *records: FoundRecord) -> None:
        """Join these found folders or files, and all already joined to them, into one run."""
        group = list(dict.fromkeys(member for record in records for member in self.of(record)))
        if len(group) > 1:
            self._groups |= dict.fromkeys(group, group)

    def give(
        self, giver: FoundRecord, path: str, taker: FoundRecord, twin: str | None = None
    ) -> None:
        """Assign the file at `path` in `giver` to the run of `taker`.

        `twin` is the location of a file in that run which holds the same model.
        """
        self._transfers.append(_Transfer(giver, path, taker, twin))
        self._given[giver].add(path)

    def has_given(self, giver: FoundRecord, path: str) -> bool:
        """Return whether the file at `path` in `giver` has been assigned to another run."""
        return path in self._given.get(giver, ())

    def models_left(self, giver: FoundRecord, probes: Probes) -> list[str]:
        """List the model files in `giver` that have not been assigned to another run."""
        return [path for path in giver.models(probes) if not self.has_given(giver, path)]

    def withhold(self, record: FoundRecord, path: str, rival: FoundRecord) -> None:
        """Leave a file out of a run, since `rival` has as good a claim to it."""
        self._given[record].add(path)
        self._rivals.append((record, rival))

    def leave_out(self, record: FoundRecord, owner: FoundRecord | None = None) -> None:
        """Drop a found folder or file as no run of its own. `owner` is the run it is part of."""
        self._left_out[record] = owner
        self.records.pop(record.location, None)

    def partners(self) -> dict[str, set[str]]:
        """Map each location to the others that must be scanned with it to rebuild its run."""
        pairs = [(record, group[0]) for record, group in self._groups.items()]
        pairs += self._rivals
        pairs += [(transfer.giver, transfer.taker) for transfer in self._transfers]
        pairs += [(record, owner) for record, owner in self._left_out.items() if owner]
        found = defaultdict(set)
        for first, second in (pair for pair in pairs if pair[0] is not pair[1]):
            found[first.location].add(second.location)
            found[second.location].add(first.location)
        return found

    def runs(self) -> dict[str, list[FoundRecord]]:
        """Build the merged runs, listed under each location that went into them."""
        taken = defaultdict(list)
        for transfer in self._transfers:
            taken[self.of(transfer.taker)[0]].append(transfer)
        changed = (*self._groups, *taken, *self._given)
        leaders = dict.fromkeys(self.of(r)[0] for r in changed if r not in self._left_out)
        found: dict[str, list[FoundRecord]] = {record.location: [] for record in self._left_out}
        for leader in leaders:
            run = self._build_run(self.of(leader), taken[leader])
            for record in {*self.of(leader), *(transfer.giver for transfer in taken[leader])}:
                found.setdefault(record.location, []).append(run)
        for record, owner in self._left_out.items():
            if owner:
                found[record.location] += found.get(owner.location, [owner])
        return found

    def _build_run(self, members: list[FoundRecord], transfers: list[_Transfer]) -> FoundRecord:
        """Build one run from a group of found folders, and the files assigned to them."""
        host = min(members, key=lambda record: _rank_as_host(record, members))
        folder, entries = host.found.folder, Entries()

        def relative_path(record: FoundRecord, path: str) -> str:
            return locations.relative(record.place(path), folder)

        def add_part(
            record: FoundRecord, paths: list[str], role: Role, twin: str | None = None
        ) -> Part:
            """Describe some of a found folder's files as a part of the merged run, and add them to
            its file list."""
            entries.update({relative_path(record, path): record.entries[path] for path in paths})
            found, own = record.found, tuple(relative_path(record, path) for path in paths)
            twin = twin and locations.relative(twin, folder)
            return Part(found.location, found.folder, found.reader, role, own, twin)

        parts = []
        for record in sorted(members, key=_rank_as_source):
            paths = [path for path in sorted(record.entries) if not self.has_given(record, path)]
            parts.append(add_part(record, paths, _role(record)))
        named = defaultdict(list)
        for transfer in (transfer for transfer in transfers if transfer.twin is None):
            named[transfer.giver].append(transfer.path)
        parts += [add_part(giver, paths, "models") for giver, paths in named.items()]
        parts += [
            add_part(g.giver, [g.path], "export", g.twin) for g in transfers if g.twin is not None
        ]
        places = {place for each in members for place in (each.location, *each.found.places)}
        places |= {transfer.giver.place(transfer.path) for transfer in transfers}
        # A path to a folder that held nothing but this run's exports now means the run.
        exported = (each for each in transfers if each.twin is not None)
        places |= {e.giver.location for e in exported if self._left_out.get(e.giver) is e.taker}
        support = Entries()
        for record in dict.fromkeys([*members, *(transfer.giver for transfer in transfers)]):
            beside = {p: e for p, e in record.entries.items() if is_support(locations.leaf(p))}
            support |= {
                relative_path(record, p): e for p, e in (record.found.support | beside).items()
            }
        found = replace(
            host.found,
            parts=tuple(parts) if len(parts) > 1 else (),
            places=tuple(sorted(places - {host.location})),
            support=support,
            hidden=tuple(
                relative_path(each, path) for each in members for path in each.found.hidden
            ),
        )
        return FoundRecord(found, entries)


def _role(record: FoundRecord) -> Role:
    """Classify a found folder as a tracker's run, a trainer's output, or only saved models."""
    if record.ties is not None:
        return "tracker"
    return "models" if record.is_bare and record.is_generic else "trainer"


def _rank_as_source(record: FoundRecord) -> tuple[object, ...]:
    """Return a sort key for the parts of a run, which puts first the one whose data wins."""
    order = ("trainer", "tracker", "models").index(_role(record))
    started_at = record.ties and record.ties.started_at
    found = record.found
    return order, record.is_bare, record.is_generic, found.reader, started_at or 0, found.location


def _rank_as_host(record: FoundRecord, members: list[FoundRecord]) -> tuple[object, ...]:
    """Return a sort key that puts first the folder whose location the merged run takes.

    That is where the trainer wrote, unless all it left there is models, and no store.
    """
    homes = {member.ties.home for member in members if member.ties}
    return record.location not in homes, record.is_bare, *_rank_as_source(record)
