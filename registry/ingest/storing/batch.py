"""Works out what a batch of readings changes: which run each one is, and that run's new rows."""

from collections import defaultdict
from collections.abc import Callable, Iterable

import sqlalchemy as sa

from registry.base import locations
from registry.derive.scores import score_run, set_tasks
from registry.ingest.messages import (
    Batch,
    FoundRun,
    KnownRun,
    Question,
    Reading,
    Receipt,
    describe,
    host_of,
)
from registry.ingest.storing import identity, presence
from registry.ingest.storing.changes import Changes
from registry.ingest.storing.identity import PossibleRun, Verdict
from registry.ingest.storing.merge import merge_run
from registry.ingest.storing.merge.context import set_sources
from registry.ingest.storing.merge.curves import PointsAreMissing
from registry.ingest.storing.moves import FormerPart, parts_before_moves
from registry.store import rows, values
from registry.store.points import NewPoints
from registry.store.run_rows import RunRows
from registry.store.tables import (
    CheckpointRow,
    FileRow,
    LaunchRow,
    LinkRow,
    MarkRow,
    PlaceRow,
    ProblemRow,
    RootRow,
    RunRow,
)

#: Of more runs than this that are gone and fit one folder, only the likeliest are looked at.
_MOST_CANDIDATES = 20


def as_known_run(run: RunRow) -> KnownRun:
    return KnownRun(*(getattr(run, name) for name in KnownRun._fields))


def _seen_from(stored: RunRows, found: FoundRun) -> RunRows:
    """Return a stored run with its paths relative to the folder where it is now found.

    That matters for a tied run of which only another part is left, since its files have not moved.
    """
    places = {place.location for place in stored[PlaceRow]} - {stored.run.location}
    if found.location not in places or found.reader == stored.run.reader:
        return stored
    result = presence.rebased(stored, found.folder)
    result[PlaceRow] = stored.copy()[PlaceRow]
    return result


class BatchMerge:
    """Matches a batch of readings with stored runs and merges them, without writing."""

    def __init__(
        self, connection: sa.Connection, batch: Batch, new_id: Callable[[str], int], now: float
    ) -> None:
        self._connection = connection
        self._batch = batch
        self._new_id = new_id
        self._now = now
        self.receipt = Receipt()
        self.points: list[NewPoints] = []
        #: The readings that were merged, by run.
        self.merged: dict[int, Reading] = {}
        self._runs_with: dict[str, set[int]] = defaultdict(set)
        self._runs: dict[int, RunRow] = {}
        #: By the location of a tied run, what `parts_before_moves` found for it.
        self._former_parts: dict[str, list[FormerPart]] = {}
        self._witnesses = {reading.witness for reading in batch.readings} - {None}
        related = self._find_related()
        asked = [
            r for r in self._runs.values() if isinstance(batch.places.get(r.location), Reading)
        ]
        self.changes = Changes(connection, [*asked, *(run for runs in related for run in runs)])
        parents = {locations.parent(reading.found.location) for reading in batch.readings}
        above = {up for folder in parents for up in locations.upwards(folder)}
        roots = rows.load_by(connection, RootRow, "location", above)
        self._roots = rows.by_key([root for root in roots if root.host in ("", batch.host)])
        waiting = {question.location for question in self.receipt.questions}
        # A whole folder has the first claim on a run that a damaged one may be too.
        pairs = zip(batch.readings, related, strict=True)
        for reading, runs in sorted(pairs, key=lambda pair: bool(pair[0].problems and pair[1])):
            if reading.found.location not in waiting:
                self._add(reading, runs)

    def _find_related(self) -> list[list[RunRow]]:
        """List, for each folder that was read, the stored runs that it may be.

        Where such a run may still be at its own place, the reading half is asked to look there.
        """
        connection, readings = self._connection, self._batch.readings
        traces = [identity.marks_of(r) | identity.lookup_keys(r) for r in readings]
        marks = {mark for reading in readings for mark in identity.marks_of(reading)}
        for row in rows.load_by(connection, MarkRow, "mark", marks):
            self._runs_with[row.mark].add(row.run_id)
        # The model file that a run is looked up by may be the damaged one.
        damaged = [r for r in readings if r.problems and not r.run.marks]
        launches = {key for reading in damaged for key in identity.launch_keys(reading)}
        for launch in rows.load_by(connection, LaunchRow, "key", launches):
            self._runs_with[launch.key].add(launch.run_id)
        ids = {i for r in readings for i in r.found.overlaps}.union(*self._runs_with.values())
        found = rows.load_by(connection, RunRow, "run_id", ids)
        found += rows.load_by(connection, RunRow, "lookup_key", set().union(*traces))
        found += rows.load_by(connection, RunRow, "location", [r.found.location for r in readings])
        # Where files were unreadable, the key rests on the others, and may not hold for the whole.
        is_namesake = rows.among(RunRow.name, [values.label(r.found.name) for r in readings])
        half_read = rows.load(connection, RunRow, is_namesake & RunRow.signature.is_(None))
        self._runs = {run.run_id: run for run in (*found, *half_read) if run.merged_into is None}
        namesakes: dict[str, set[int]] = defaultdict(set)
        for run in half_read:
            if run.run_id in self._runs and not self._is_untouched(run):
                namesakes[run.name].add(run.run_id)
        loose: dict[str | None, set[int]] = defaultdict(set)
        for run in self._runs.values():
            if not self._is_untouched(run):
                loose[run.lookup_key].add(run.run_id)
        for mark, run_ids in self._runs_with.items():
            loose[mark] |= {i for i in run_ids if not self._is_untouched(self._runs[i])}
        at = defaultdict(set)
        for run in self._runs.values():
            at[run.location].add(run.run_id)
        related, unknown = [], dict[int, RunRow]()
        for reading, keys in zip(readings, traces, strict=True):
            place = reading.found
            near = at[place.location] | (self._runs.keys() & set(place.overlaps))
            ids = namesakes[values.label(place.name)].union(*(loose[k] for k in keys if k in loose))
            ids |= self._find_former_parts(place, near | ids)
            far = [self._runs[i] for i in ids - near]
            present = (run for run in far if run.presence == "present")
            if ask := {r.run_id: r for r in present if r.location not in self._batch.places}:
                unknown |= ask
                self.receipt.questions.append(Question(place.location))
            far.sort(key=lambda run: identity.likeness(run, place), reverse=True)
            related.append(
                [] if ask else [*map(self._runs.__getitem__, near), *far[:_MOST_CANDIDATES]]
            )
        self.receipt.look_at = list(map(as_known_run, unknown.values()))
        return related

    def _find_former_parts(self, found: FoundRun, run_ids: set[int]) -> set[int]:
        """Find the stored runs that were at this multi-folder run's folders before it moved, and
        return their ids."""
        parts = parts_before_moves(self._connection, found, run_ids)
        parts = [part for part in parts if not self._is_untouched(part.run)]
        self._former_parts[found.location] = parts
        self._runs |= {part.run.run_id: part.run for part in parts}
        return {part.run.run_id for part in parts}

    def _left_behind(self, reading: Reading, same: RunRows) -> list[PossibleRun]:
        """List the stored runs that were separate folders of this run before it moved, and have
        gone from there."""
        found = {}
        for part in self._former_parts[reading.found.location]:
            run = self.changes.run(part.run.run_id)
            is_unchanged = run and (run.location, run.merged_into) == (part.run.location, None)
            if not is_unchanged or part.whole != same.run.run_id or part.run.forgotten:
                continue
            if not self._is_in_place(part.run.run_id):
                stored = presence.rebased(self.changes[part.run.run_id], part.folder)
                found[part.run.run_id] = PossibleRun(stored, reading, overlaps=True)
        return list(found.values())

    def _is_foreign(self, run: RunRow) -> bool:
        """Return whether a run is on another machine's disk, as far as is known."""
        return run.host not in ("", self._batch.host) and run.witness not in self._witnesses

    def _is_untouched(self, run: RunRow) -> bool:
        """Return whether a stored run is surely at its location, without comparing files."""
        was_seen = (run.seen_at or 0) >= self._batch.scanned_at
        is_there = was_seen or self._batch.places.get(run.location) is True
        return run.presence == "present" and (is_there or self._is_foreign(run))

    def _is_in_place(self, run_id: int) -> bool:
        """Return whether a run is still at its stored location."""
        run = self.changes.run(run_id) or self._runs[run_id]
        there = self._batch.places.get(run.location, True)
        if run.presence != "present" or self._is_untouched(run) or isinstance(there, bool):
            return run.presence == "present" and (self._is_untouched(run) or there is True)
        return bool(PossibleRun(self.changes[run_id], there).is_same_training)

    def _candidates(self, reading: Reading, runs: Iterable[RunRow]) -> list[PossibleRun]:
        """List the stored runs that a folder may be: those stored at its location, and those gone
        from their own."""
        found, candidates = reading.found, []
        for stored in (self.changes[run.run_id] for run in runs):
            run = stored.run
            if run.merged_into is not None:
                continue
            # Where one run is now seen as several, the first of them has become that run.
            is_taken = run.presence == "present" and (run.seen_at or 0) >= self._batch.scanned_at
            if run.run_id in found.overlaps and not is_taken:
                candidates.append(PossibleRun(presence.rebased(stored, found.folder), reading))
            elif run.location == found.location or not self._is_in_place(run.run_id):
                candidates.append(PossibleRun(_seen_from(stored, found), reading))
        return candidates

    def _add(self, reading: Reading, runs: list[RunRow]) -> None:
        """Work out which stored run a folder is, if any, and merge in what was read from it.

        If more must be read first, or the merge fails, the receipt says so instead.
        """
        location = reading.found.location
        try:
            candidates = self._candidates(reading, runs)
            if self._asks_about_files(location, candidates):
                return
            own = [each for each in candidates if not self._is_foreign(each.run)]
            if not any(each.is_here for each in own):
                own += [
                    each for each in candidates if each not in own and each.has_latest_training
                ][:1]
            ids = {each.run.run_id for each in own}
            marks = identity.marks_of(reading) if candidates else set()
            elsewhere = {m for m in marks if any(map(self._is_in_place, self._runs_with[m] - ids))}
            verdict = identity.identify(own, elsewhere)
            if verdict.displaced is not None and self._is_foreign(verdict.displaced.run):
                verdict.displaced = None
            if verdict.same is not None and not verdict.same.run.forgotten:
                left = self._left_behind(reading, verdict.same)
                if self._asks_about_files(location, left):
                    return
                taken = {each.run.run_id for each in (verdict.same, *verdict.parts)}
                verdict.parts += [
                    c.stored for c in left if c.run.run_id not in taken and c.is_part()
                ]
            self._apply(reading, verdict)
        except PointsAreMissing:
            if reading.only_for is None:
                error = ValueError("a curve's `start` is past the points that are stored")
                self._fail(reading, error)
            else:
                self.receipt.questions.append(Question(location, in_full=True))
        except sa.exc.DBAPIError:
            raise
        except Exception as error:
            self._fail(reading, error)

    def _asks_about_files(self, location: str, candidates: list[PossibleRun]) -> bool:
        """Queue a request for the reading side to check these runs' files in a folder. Returns
        False if none needs checking."""
        if unchecked := [source for each in candidates for source in each.unchecked()]:
            self.receipt.questions.append(Question(location, unchecked))
        return bool(unchecked)

    def _fail(self, reading: Reading, error: Exception) -> None:
        """Record in the receipt that a run could not be stored."""
        found = reading.found
        failure = describe(found.location, found.reader, error, is_bug=reading.is_built_in)
        self.receipt.failures.append(failure)

    def _apply(self, reading: Reading, verdict: Verdict) -> None:
        """Merge what was read into the stored run that `verdict` names, or into a new one.

        Nothing is changed until all that can fail is done.
        """
        found, same, seen_at = reading.found, verdict.same, self._batch.scanned_at
        if reading.only_for not in (None, same and same.run.run_id):
            raise PointsAreMissing
        if same is None:
            scans = map(self._roots.get, locations.upwards(locations.parent(found.location)))
            absent_at = max((root.scanned_at for root in scans if root), default=None)
            same = presence.new_run(self._new_id("run"), found, seen_at, absent_at)
        stored = presence.arrived(same, found, reading.run.name)
        successors: dict[int, int | None] = {}
        for part in verdict.parts:
            stored, doubles = presence.joined(stored, part)
            successors |= doubles
        others = [presence.removed(part, stored.run.run_id) for part in verdict.parts]
        taken = {each.run.run_id for each in (stored, *others)}
        stored[LinkRow] = [link for link in stored[LinkRow] if link.parent_run_id not in taken]
        beneath = self.changes.overwritten_at(found.location, self._batch.host)
        earlier = [each for each in beneath if each.run.run_id not in taken]
        if verdict.displaced is not None:
            earlier.append(presence.left(verdict.displaced, "superseded", self._now))
        has_moved = same.run.location != found.location and same.run.presence != "superseded"
        along = self._moved_along(same.run.location, reading) if has_moved else []
        earlier += [each for each in along if each.run.run_id not in taken]
        if stored.run.forgotten:
            set_sources(stored, reading.sources)
        else:
            earlier, own = presence.assign_overwritten_files(earlier, reading)
            merge = merge_run(stored, own, self._new_id, self._now)
            stored = merge.rows
            stored[PlaceRow] = presence.places(stored, reading.traits, seen_at)
            set_tasks(stored, reading.traits)
            score_run(self._connection, stored, merge.points)
            successors = {
                old: merge.successors.get(new or 0, new) for old, new in successors.items()
            }
            self.changes.successors |= successors | merge.successors
            self.points += merge.points
            self.receipt.points_added += sum(len(points.steps) for points in merge.points)
            had = {c.checkpoint_id for r in (same, *verdict.parts) for c in r[CheckpointRow]}
            self.receipt.checkpoints_added += len(rows.by_key(stored[CheckpointRow]).keys() - had)
        run = stored.run
        run.listing, run.signature, run.seen_at = found.listing, found.signature, seen_at
        run.lookup_key, run.witness = identity.lookup_key(stored, reading), reading.witness
        run.host = host_of(found.location, self._batch.host)
        for problem in stored[ProblemRow]:
            problem.host = run.host
        self.changes.put(*others, *earlier, stored)
        self.merged[run.run_id] = reading
        # What has moved along may turn out to be part of the run.
        if along:
            self.receipt.read_again.append(as_known_run(run))
        if same.run.presence == "superseded" and same.run.location != found.location:
            # An overwritten run lives on in a copy, so what it left behind needs a new owner.
            heirs = rows.load_by(self._connection, RunRow, "location", [same.run.location])
            self.receipt.read_again += [as_known_run(r) for r in heirs if r.presence == "present"]

    def _moved_along(self, location: str, reading: Reading) -> list[RunRows]:
        """Move overwritten runs that still have files on disk to their folder's new location."""
        moved = [r.copy() for r in self.changes.overwritten_at(location, self._batch.host)]
        for each in moved:
            each.run.location, each.run.folder = reading.found.location, reading.found.folder
        return [each for each in moved if any(file.on_disk for file in each[FileRow])]
