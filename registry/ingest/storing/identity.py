"""Decides which stored run a folder is. See "Which run is this?" in the manual.

Marks are an event file's name and first record, a tracker's id, a status entry's step and time, and
the times of a YOLO run's first epochs. A run without marks is known by its whole set of files, here
or elsewhere. A damaged model file still counts, if the log is the same.
"""

from collections.abc import Collection
from dataclasses import dataclass, field
from functools import cached_property

import xxhash

from registry.base import locations
from registry.ingest.messages import FoundRun, Reading
from registry.ingest.storing.merge.context import FileHistory, sources_of
from registry.ingest.storing.merge.curves import continues_log
from registry.plugins.cache import Source
from registry.store import values
from registry.store.run_rows import RunRows
from registry.store.tables import (
    BehaviorRow,
    CheckpointRow,
    EdgeRow,
    MarkRow,
    PlaceRow,
    RunRow,
    SeriesRow,
)


@dataclass
class Verdict:
    """Which stored run a reading is, and what that means for other stored runs."""

    #: None for a new run.
    same: RunRows | None = None
    #: The present run whose place this one has taken.
    displaced: RunRows | None = None
    #: Stored runs that were only parts, or an early sight, of this one.
    parts: list[RunRows] = field(default_factory=list)


def marks_of(reading: Reading) -> set[str]:
    """Return the keys of the fingerprints that a run's folder shares only with its copies."""
    return {values.label(mark.key) for mark in reading.run.marks}


def launch_keys(reading: Reading) -> list[str]:
    """Return the key of each launch that was read, as the database stores it."""
    return [
        values.label(each.key) for behavior in reading.run.behaviors for each in behavior.launches
    ]


def lookup_keys(reading: Reading) -> set[str]:
    """Return all keys under which a stored run with this folder's files may be found."""
    digests = (source.digest for source in reading.sources if source.digest)
    return {_names_and_sizes_key(reading), reading.found.listing, *digests, *launch_keys(reading)}


def _names_and_sizes_key(reading: Reading) -> str:
    """Hash a run's file names and sizes, to recognise a copy even if no file can be read."""
    if reading.sources:
        return reading.found.listing
    saved = (c for behavior in reading.run.behaviors for c in behavior.checkpoints)
    sizes = {file.path: file.size for checkpoint in saved for file in checkpoint.files}
    outline = sorted((dict.fromkeys(reading.problems) | sizes).items())
    return xxhash.xxh3_128_hexdigest(ascii(outline or reading.found.listing).encode())


def lookup_key(stored: RunRows, reading: Reading) -> str:
    """Choose the key to find a run by: the one that other runs are least likely to share."""
    if reading.run.marks and stored[MarkRow]:
        return max(stored[MarkRow], key=lambda mark: (mark.made_at or 0, mark.mark)).mark
    # A whole model file stays as it is, where a log grows, or turns up in a better format.
    hashed = sorted((-s.size, s.digest, s.kind) for s in reading.sources if s.digest)
    models = [digest for _, digest, kind in hashed if kind == "weights"]
    keys = models or launch_keys(reading) or [digest for _, digest, _ in hashed]
    return keys[0] if keys else _names_and_sizes_key(reading)


def likeness(run: RunRow, found: FoundRun) -> tuple[int, ...]:
    """Return a sort key for how likely a stored run is to be the found one, by location and name.

    A run that was still there at the last ingest goes before one that went missing earlier.
    """
    return (
        run.location == found.location,
        run.presence != "missing",
        run.listing == found.listing,
        locations.leaf(run.location) == locations.leaf(found.location),
        -run.run_id,
    )


def _has_output(stored: RunRows) -> bool:
    """Return whether a stored run has any curve or checkpoint."""
    return len(stored[SeriesRow]) + len(stored[CheckpointRow]) > 0


class PossibleRun:
    """A stored run that a reading may be, with the evidence for and against."""

    def __init__(self, stored: RunRows, reading: Reading, *, overlaps: bool = False) -> None:
        self.stored, self.run = stored, stored.run
        self._reading = reading
        self._files = FileHistory(stored, reading)
        self.marks = {mark.mark for mark in stored[MarkRow]}
        self.shared = self.marks & marks_of(reading)
        self.is_at_place = self.run.location == reading.found.location
        self.is_here = self.is_at_place and self.run.presence == "present"
        #: Its folder is part of this one, or was before both were moved.
        self.overlaps = overlaps or self.run.run_id in reading.found.overlaps
        #: All the files that it had when it was last read are in this folder.
        self.is_intact = not self._files.just_lost or self._has_only_damaged_models()
        if self._files.has_lost and all(source.kind == "other" for source in self._files.intact):
            # All that was left of it is a config, which any repeat of the training has too.
            self.is_intact &= self._has_nothing_else()

    def _has_only_damaged_models(self) -> bool:
        """Return whether the stored run has only lost model files to damage, while its log
        continues in the folder."""
        lost, damaged = self._files.just_lost, self._reading.problems
        is_there = all(source.kind == "weights" and source.path in damaged for source in lost)
        return is_there and continues_log(self.stored, self._reading.run.behaviors)

    def unchecked(self) -> list[Source]:
        """List the run's earlier files that still have to be checked for being intact."""
        return [s for s in sources_of(self.stored) if self._reading.has(s) is None]

    @cached_property
    def is_same_training(self) -> bool | None:
        """Return whether the folder holds this run's training or another, or None if unclear."""
        stored, reading = self.stored, self._reading
        kinds = {source.kind for source in self._files.intact}
        has_output = self.run.forgotten or _has_output(stored)
        is_whole = self.is_intact and (kinds or not has_output)
        if (
            self.shared
            or is_whole
            or self.run.listing == reading.found.listing
            or self._is_resumed()
        ):
            return True
        if any(reading.found.hides(source.path) for source in self._files.just_lost):
            return None
        if self.marks and reading.run.marks:
            return False
        if kinds - {"other"} or continues_log(stored, reading.run.behaviors):
            return True
        return False if self.run.forgotten or self._is_replaced() else None

    def _is_resumed(self) -> bool:
        """Return whether the folder's first launch resumes after this run ended."""
        reached = {row.behavior: row.steps for row in self.stored[BehaviorRow]}
        for behavior in self._reading.run.behaviors:
            steps = reached.get(behavior.name or "")
            if not steps or not behavior.launches:
                continue
            first = behavior.launches[0]
            begin = first.first_logged_step if first.start_step is None else first.start_step
            is_later = (first.started_at or 0) >= (self.run.ended_at or 0) - 1
            if is_later and (first.resumed or (first.resumed is None and (begin or 0) > steps)):
                return True
        return False

    def _is_replaced(self) -> bool:
        """Return whether the folder's log and models both differ from the stored run's."""
        old = [c for c in self.stored[CheckpointRow] if c.is_complete or c.weights]
        new = [
            checkpoint
            for behavior in self._reading.run.behaviors
            for checkpoint in behavior.checkpoints
            if any(file.on_disk and not file.damaged for file in checkpoint.files)
        ]
        if {c.weights for c in old} & {f.weights for c in new for f in c.files if f.weights}:
            return False
        if self.stored[SeriesRow]:
            return self._reading.points > 0 and bool(new or not old)
        # Without a log, only steps that went back tell a new training from a rolling save.
        reached, now = (max((c.step or 0 for c in each), default=0) for each in (old, new))
        return 0 < now < reached

    def may_be_it(self, marks_in_place: set[str]) -> bool:
        """Return whether the folder can be the stored run, at its old location or after a move."""
        if self.is_here:
            return self.is_same_training is not False
        if self.is_at_place:
            return bool(self.shared) or (
                self.run.presence == "missing" and bool(self.is_same_training)
            )
        if self.overlaps:
            return self.is_part()
        if not self.marks:
            return self._is_traced() and (self.is_twin or self._has_name_or_log())
        if not self._reading.run.marks:
            # The files that had its marks were lost before it moved.
            return self._is_traced() and self._has_nothing_else() and self._has_name_or_log()
        # A folder that lacks the run's latest training is a copy of something older.
        is_only_heir = 2 * len(self.shared) >= len(self.marks) and not self.shared & marks_in_place
        return self.has_latest_training or is_only_heir

    @property
    def has_latest_training(self) -> bool:
        """Return whether the folder holds the run's latest training, judged by its files."""
        if not self.marks:
            return self.is_intact and _has_output(self.stored)
        return max(self.stored[MarkRow], key=lambda mark: mark.made_at or 0).mark in self.shared

    def _is_traced(self) -> bool:
        """Return whether the folder has the stored run's files intact, and enough to tell by.

        A run of which little or nothing could be read would be intact in any folder.
        """
        file_history, reading = self._files, self._reading
        return self.is_intact and (
            self.run.lookup_key in lookup_keys(reading)
            or self.run.listing == reading.found.listing
            or (bool(file_history.intact) and not file_history.has_lost)
            or bool(file_history.just_lost)  # only to damage
        )

    def _has_name_or_log(self) -> bool:
        """Return whether the folder has the run's name, or continues its log."""
        names = {locations.leaf(each.location) for each in (self.run, self._reading.found)}
        return len(names) == 1 or continues_log(self.stored, self._reading.run.behaviors)

    def is_part(self, places: Collection[str] = ()) -> bool:
        """Return whether this stored run is only a part of the run in the folder.

        `places` are where the whole run was before.
        """
        if self.overlaps and self.run.presence == "present":
            is_there = self.is_intact or bool(self._files.intact or self.shared)
            return is_there and not self._only_surrounds()
        was_beneath = self.run.presence == "superseded" and self.run.location in places
        return self.is_intact and (self.overlaps or self.is_at_place or was_beneath)

    def _only_surrounds(self) -> bool:
        """Return whether the folder lies inside this run's, and has none of its files."""
        paths = {source.path for source in self._files.intact}
        is_inside = locations.is_within(self._reading.found.location, self.run.location)
        return is_inside and bool(paths) and paths.isdisjoint(self._reading.by_path)

    @property
    def is_twin(self) -> bool:
        """Return whether the folder is only a copy of the stored run, with nothing new in it."""
        if self.marks:
            return bool(self.shared) and self.shared == marks_of(self._reading)
        return self.is_intact and self._has_nothing_else()

    def _has_nothing_else(self) -> bool:
        """Return whether every file in the folder is one of the run's, at its old size."""
        intact = {source.path: source.size for source in self._files.intact}
        return all(intact.get(s.path) == s.size for s in self._reading.sources)

    def rank(self) -> tuple[int, ...]:
        """Return a sort key that puts last the stored run that the folder most likely is."""
        is_own = self.is_here and bool(self.is_same_training)
        evidence = (len(self.shared), is_own, self.is_intact, self.is_here, -len(self.marks))
        return *evidence, len(self._files.intact), *likeness(self.run, self._reading.found)


def identify(candidates: list[PossibleRun], marks_in_place: set[str]) -> Verdict:
    """Decide which stored run a folder is, which it has overwritten, and which are its parts.

    `candidates` are or were at this place, or are gone from their own. `marks_in_place` are those
    that a run elsewhere still has.
    """
    fitting = sorted((c for c in candidates if c.may_be_it(marks_in_place)), key=PossibleRun.rank)
    same = fitting.pop() if fitting else None
    parts = []
    if same is not None and same.is_here:
        if original := next((c for c in reversed(fitting) if _was_moved(c, same)), None):
            same, parts = original, [same]
    others = [c for c in candidates if c is not same and c not in parts]
    if same is None or not same.run.forgotten:
        places = {place.location for place in same.stored[PlaceRow] if place.since} if same else ()
        parts += [c for c in others if c.is_part(places) and not c.run.forgotten]
    displaced = next((c.stored for c in others if c.is_here and c not in parts), None)
    return Verdict(same.stored if same else None, displaced, [part.stored for part in parts])


def _was_moved(original: PossibleRun, copy: PossibleRun) -> bool:
    """Return whether a run that was stored as a copy is really its original, moved.

    A move to another disk is a copy and then a deletion, and an ingest may come in between.
    """
    if original.run.presence == "superseded" or original.run.forgotten or copy.run.forgotten:
        return False
    # It would have been known again at once, had its files not come back a few at a time.
    was_gone = original.run.gone_at is not None and original.run.gone_at <= copy.run.first_seen_at
    if was_gone and not original.marks:
        return True
    if not original.is_twin or not _has_output(original.stored):
        return False

    def is_copy(child: PossibleRun, parent: PossibleRun) -> bool:
        edges = child.stored[EdgeRow]
        return any((e.kind, e.parent_run_id) == ("copied", parent.run.run_id) for e in edges)

    came_first = original.run.first_seen_at <= copy.run.first_seen_at
    return is_copy(copy, original) or (came_first and not is_copy(original, copy))
