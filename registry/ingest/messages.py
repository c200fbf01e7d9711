"""All that the two halves of an ingest say to each other. Every value can go through JSON."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import Literal, NamedTuple, Protocol

from registry.base import locations
from registry.base.bugs import describe_bug, describe_error
from registry.base.traits import Traits
from registry.curves.metrics import Direction
from registry.plugins.cache import Source, Tensors, Weights
from registry.plugins.folder import Entries
from registry.plugins.lm_eval import Results
from registry.plugins.records import Run
from registry.results import IngestedRun

Role = Literal["trainer", "tracker", "models", "export"]


class Part(NamedTuple):
    """One of the records that make up a tied run. Its paths start at the run's folder."""

    location: str
    folder: str
    reader: str
    role: Role
    paths: tuple[str, ...]
    #: For an export, the file whose weights it has.
    twin: str | None = None


@dataclass(slots=True)
class FoundRun:
    """A run as the scan found it. The first fields mean what they mean in `RunRow`."""

    location: str
    folder: str
    found_at: str
    name: str
    project: str
    reader: str
    listing: str = ""
    signature: str | None = None
    #: The project was asked for, and so replaces a stored one.
    relabels: bool = False
    #: Metrics and directions from registry.toml.
    rankings: tuple[tuple[str | None, Direction], ...] = ()
    #: Paths in it that were excluded or unreadable: what is stored about them stays as it is.
    hidden: tuple[str, ...] = ()
    #: Stored runs that are runs no more, and whose folder has files in common with this one.
    overlaps: tuple[int, ...] = ()
    #: Empty unless several records are tied.
    parts: tuple[Part, ...] = ()
    #: Other locations by which a child can have named it.
    places: tuple[str, ...] = ()
    #: Configs and the like in folders that its ingestor does not read. Its models may need them.
    support: Entries = field(default_factory=dict)
    #: By path, the regular expression that registry.toml gives for a log's metric lines.
    patterns: dict[str, str] = field(default_factory=dict)

    @property
    def is_loose(self) -> bool:
        """Return whether the run is a single file or a database row, and not a folder."""
        return self.location != self.folder

    def hides(self, path: str) -> bool:
        """Return whether a path lies in a part of the run that the scan could not see."""
        return any(locations.is_within(path, hidden) for hidden in self.hidden)


@dataclass
class Reading:
    """What a run's files say now."""

    found: FoundRun
    run: Run
    traits: Traits
    is_built_in: bool
    sources: list[Source]
    problems: dict[str, str]
    tensors: dict[str, Tensors]
    weights: dict[str, Weights]
    cache: bytes
    #: It leaves out what this run has stored already, and so holds for no other.
    only_for: int | None = None
    #: By `Source.key`: whether a file that an earlier ingest read is still there, or has grown.
    checked: dict[str, bool] = field(default_factory=dict)
    #: By path: what each file looks like that seems to be output, and is in no record.
    unread: dict[str, str] = field(default_factory=dict)
    witness: str | None = None
    #: The masked content of each small file of a model that was read now, by the file's hash.
    small_files: dict[str, bytes] = field(default_factory=dict)
    #: False if it was read without hashing, and so without its checkpoints' support files.
    has_support_files: bool = True
    #: The samples of the weights that were read now, by the digest of those weights.
    samples: dict[str, bytes] = field(default_factory=dict)

    @cached_property
    def by_path(self) -> dict[str, Source]:
        """Return the files that were read, by path."""
        return {source.path: source for source in self.sources}

    @property
    def points(self) -> int:
        """Count the metric points that were read."""
        launches = (launch for behavior in self.run.behaviors for launch in behavior.launches)
        return sum(len(curve.steps) for launch in launches for curve in launch.curves)

    def has(self, earlier: Source) -> bool | None:
        """Return whether a file still holds all that an earlier ingest read from it, or None if
        that is unknown."""
        now = self.by_path.get(earlier.path)
        if now is None:
            is_in_doubt = earlier.path in self.problems or self.found.hides(earlier.path)
            return False if is_in_doubt else self.checked.get(earlier.key)
        if None in (now.digest, earlier.digest):
            return now.key == earlier.key or self.checked.get(earlier.key)
        if now.digest == earlier.digest:
            return now.size >= earlier.size or now.kind != "events"
        may_have_grown = now.size > earlier.size and earlier.kind in ("table", "other")
        return self.checked.get(earlier.key) if may_have_grown else False


def host_of(location: str, host: str) -> str:
    """Return the machine that a location is on: `host`, or "" for a URL."""
    return "" if locations.is_url(location) else host


class KnownRun(NamedTuple):
    run_id: int
    name: str
    location: str
    folder: str
    found_at: str
    presence: str
    forgotten: bool
    reader: str | None
    listing: str | None
    signature: str | None
    running_until: float | None
    host: str
    witness: str | None


@dataclass
class Known:
    #: When the scan began, and the time now, by the storing half's clock.
    scanned_at: float
    now: float
    runs: list[KnownRun] = field(default_factory=list)
    #: Groups of present runs that may be untouched copies of each other, here or elsewhere.
    twins: list[list[KnownRun]] = field(default_factory=list)
    #: The locations of the problems that belong to no run, wherever they are.
    problems: list[str] = field(default_factory=list)


class Memory(NamedTuple):
    run_id: int
    cache: bytes | None
    sources: list[Source]


class Probed(NamedTuple):
    location: str
    probe: str
    stamp: str
    verdict: str | None


@dataclass
class Batch:
    readings: list[Reading]
    host: str
    scanned_at: float
    dry_run: bool = False
    #: For each place that was asked about: True if it is unchanged or cannot be seen, False if
    #: it holds no run, else what it holds.
    places: dict[str, Reading | bool] = field(default_factory=dict)


@dataclass
class Question:
    """What must be known before the reading of `location` can be stored."""

    location: str
    #: Sources to add to `Reading.checked`.
    check: list[Source] = field(default_factory=list)
    #: It has to be read with nothing left out.
    in_full: bool = False


class Failure(NamedTuple):
    location: str
    cause: str
    is_bug: bool = False


def describe(location: str, reader: str, error: BaseException, *, is_bug: bool) -> Failure:
    """Turn an exception into a `Failure`, blamed on the registry if `is_bug`, else on a plug-in."""
    if is_bug:
        return Failure(location, describe_bug(error), is_bug=True)
    return Failure(location, f"the {reader} ingestor failed: {describe_error(error)}")


Outcome = Literal[
    "added", "changed", "moved", "unchanged", "missing", "superseded", "forgotten", "removed"
]


@dataclass
class Receipt:
    outcomes: list[tuple[Outcome, IngestedRun]] = field(default_factory=list)
    failures: list[Failure] = field(default_factory=list)
    checkpoints_added: int = 0
    points_added: int = 0
    #: These readings were not stored. Send them again with the answers, and with `look_at` seen.
    questions: list[Question] = field(default_factory=list)
    look_at: list[KnownRun] = field(default_factory=list)
    #: Runs to read once more, though their files are unchanged.
    read_again: list[KnownRun] = field(default_factory=list)

    def __add__(self, other: "Receipt") -> "Receipt":
        return Receipt(**{name: part + getattr(other, name) for name, part in vars(self).items()})


@dataclass
class Closing:
    """What the scan saw besides runs."""

    host: str
    scanned_at: float
    dry_run: bool
    #: The folders that were scanned, and those of them in which nothing was left out.
    roots: list[str]
    whole_roots: list[str]
    #: Runs that lie outside of the roots, where links led.
    elsewhere: list[str]
    has_read: int
    #: Runs to derive anew, though nothing about them has changed.
    rederive: list[int]
    vanished: list[IngestedRun]
    #: Those of them whose files are all there, but are not taken for a run any more.
    mistaken: list[int]
    #: Unchanged, and silent for too long to count as running.
    gone_quiet: list[int]
    problems: dict[str, str]
    #: The same as `Reading.unread`, for the files of no run, by location.
    unread: dict[str, str]
    #: Locations of problems that a tree has left behind in moving.
    left_behind: list[str]
    probed: list[Probed]
    #: The target of each symbolic link.
    symlinks: dict[str, str]
    #: What each file of results states that names its own model, by location.
    result_files: dict[str, Results] = field(default_factory=dict)


@dataclass
class Summary:
    receipt: Receipt
    #: All that stand under the roots, by location.
    problems: dict[str, str] = field(default_factory=dict)
    unread: dict[str, str] = field(default_factory=dict)


class Receiver(Protocol):
    """The storing half, in this process or behind a server. It keeps nothing between calls."""

    def probed(self, folder: str) -> list[Probed]:
        """Return the cached results of earlier scans' checks on the files below a folder."""

    def known(self, roots: list[str], elsewhere: list[str], scan_seconds: float) -> Known:
        """Return the stored runs at or below the roots, and those at the locations `elsewhere`."""

    def adopt(self, run_ids: list[int], host: str) -> None:
        """Assign these runs to `host`, a machine that has turned out to share their disk."""

    def memories(self, run_ids: list[int]) -> list[Memory]:
        """Return what earlier ingests read from each of these runs' files."""

    def store(self, batch: Batch) -> Receipt:
        """Store a batch of runs in one transaction. A fault in one run costs only that run."""

    def finish(self, closing: Closing) -> Summary:
        """End an ingest: mark vanished runs as missing, and update scores and lineage."""
