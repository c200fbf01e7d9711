"""The storing half of an ingest, as `messages.Receiver` describes it."""

import json
import math
import time
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import asdict, replace
from itertools import count
from typing import Any

import sqlalchemy as sa

from registry.base import locations
from registry.derive import stages
from registry.errors import DatabaseError
from registry.ingest import messages
from registry.ingest.messages import (
    Batch,
    Known,
    KnownRun,
    Memory,
    Probed,
    Reading,
    Receipt,
    describe,
)
from registry.ingest.storing.finishing import finish
from registry.results import IngestedRun
from registry.store import rows, values
from registry.store.database import Database
from registry.store.engine import is_about_values
from registry.store.rows import among, within
from registry.store.tables import (
    CacheRow,
    CheckpointRow,
    KeyMatrixRow,
    ProbeRow,
    ProblemRow,
    ReaderRow,
    RootRow,
    RunRow,
    SamplesRow,
    ShapesRow,
    SmallFileRow,
    SourcesRow,
    SymlinkRow,
    TensorRow,
    WeightsRow,
)

_KNOWN = sa.select(*(RunRow.table.c[name] for name in KnownRun._fields))
_LOOSE_PROBLEMS = sa.select(ProblemRow.location).where(ProblemRow.run_id.is_(None))


class DatabaseReceiver:
    """The database is created by the first call that has something to write."""

    def __init__(self, database: Database, *, is_pushed: bool = False) -> None:
        self._database = database
        self._is_pushed = is_pushed
        self._exists = database.exists()

    def probed(self, folder: str) -> list[Probed]:
        """Return the cached results of earlier scans' checks on the files below a folder."""
        if not self._exists:
            return []
        with self._database.read() as connection:
            query = sa.select(ProbeRow.table).where(within(ProbeRow.location, folder))
            return list(map(Probed._make, connection.execute(query)))

    def known(self, roots: list[str], elsewhere: list[str], scan_seconds: float) -> Known:
        """Return the stored runs under the roots and at `elsewhere`, and their possible copies."""
        now = time.time()
        known = Known(now - scan_seconds, now)
        if not self._exists:
            return known
        scopes = [among(RunRow.location, elsewhere), *(within(RunRow.location, at) for at in roots)]
        is_run = RunRow.merged_into.is_(None) & (RunRow.presence != "superseded")
        is_linked = RunRow.found_at != RunRow.location
        with self._database.read() as connection:
            runs = {}
            for scope in (*scopes, is_linked):
                for run in map(KnownRun._make, connection.execute(_KNOWN.where(is_run, scope))):
                    runs[run.run_id] = run
            known.runs, known.twins = list(runs.values()), _twins(connection, scopes)
            if not self._is_pushed:  # so that a server may open what its own machine has read
                pushed = set(connection.scalars(sa.select(RunRow.run_id).where(RunRow.is_pushed)))
                known.runs = [
                    r._replace(signature=None) if r.run_id in pushed else r for r in known.runs
                ]
            known.problems = list(connection.scalars(_LOOSE_PROBLEMS))
        return known

    def adopt(self, run_ids: list[int], host: str) -> None:
        """Assign these runs to `host`, a machine that has turned out to share their disk."""
        with self._database.write(repeatable=True) as transaction:
            adopt(transaction.connection, run_ids, host)

    def memories(self, run_ids: list[int]) -> list[Memory]:
        """Return what earlier ingests read from each of these runs' files."""
        from registry.ingest.storing.merge.context import parse_sources

        with self._database.read() as connection:
            caches = rows.by_key(rows.load_by(connection, CacheRow, "run_id", run_ids))
            sources = rows.by_key(rows.load_by(connection, SourcesRow, "run_id", run_ids))
        return [
            Memory(
                run_id,
                caches[run_id].cache if run_id in caches else None,
                parse_sources(sources[run_id].files) if run_id in sources else [],
            )
            for run_id in run_ids
        ]

    def store(self, batch: Batch) -> Receipt:
        """Store a batch.

        If that fails, its runs are tried singly, so one bad run costs only itself.
        """
        if batch.dry_run:
            return self._preview(batch)
        self._database.open(create=True)
        self._exists = True
        try:
            return self._store(batch)
        except Exception as error:
            if isinstance(error, DatabaseError) and not is_about_values(error):
                raise
            if len(batch.readings) > 1:
                singly = (replace(batch, readings=[reading]) for reading in batch.readings)
                return sum(map(self.store, singly), Receipt())
            (reading,), cause = batch.readings, error.__cause__ or error
            where = reading.found.location, reading.found.reader
            return Receipt(failures=[describe(*where, cause, is_bug=reading.is_built_in)])

    def _store(self, batch: Batch) -> Receipt:
        """Merge and write a batch in one transaction."""
        from registry.ingest.storing.batch import BatchMerge
        from registry.store.points import write_points

        with self._database.write(repeatable=True) as transaction:
            connection = transaction.connection
            stages.adopt_rules(connection)
            work = BatchMerge(connection, batch, transaction.new_id, transaction.now)
            readings = work.merged.values()
            if self._is_pushed:
                for run in work.changes.runs():
                    run.is_pushed = True
            for run_id in work.merged:
                work.changes[run_id].run.is_pushed = self._is_pushed
            _store_weights(connection, list(readings))
            _store_small_files(connection, list(readings))
            work.receipt.outcomes = work.changes.save(transaction)
            _store_samples(connection, list(readings))
            write_points(connection, work.points)
            kept = {i: r for i, r in work.merged.items() if not work.changes[i].run.forgotten}
            rows.put(connection, [CacheRow(run_id=i, cache=r.cache) for i, r in kept.items()])
            traits = {reading.found.reader: reading.traits for reading in readings}
            readers = [ReaderRow(reader=k, traits=json.dumps(asdict(v))) for k, v in traits.items()]
            stored = rows.load_by(connection, ReaderRow, "reader", traits)
            if stored and not all(row in readers for row in stored):
                stages.redo(connection, among(RunRow.reader, traits))
            rows.write(connection, stored, readers)
        return work.receipt

    def _preview(self, batch: Batch) -> Receipt:
        """Work out what storing a batch would change, for a dry run."""
        from registry.ingest.storing.batch import BatchMerge

        if not self._exists:
            names = ((r.run.name or r.found.name, r.found.location) for r in batch.readings)
            return Receipt([("added", IngestedRun(None, *each)) for each in names])
        with self._database.read() as connection:
            ids = count(-1, -1)
            work = BatchMerge(connection, batch, lambda kind: next(ids), time.time())
        outcomes = [
            (how, replace(run, run_id=None) if how == "added" else run)
            for how, run in work.changes.outcomes()
        ]
        return replace(work.receipt, outcomes=outcomes, checkpoints_added=0, points_added=0)

    def finish(self, closing: messages.Closing) -> messages.Summary:
        """End an ingest: mark vanished runs as missing, and update scores and lineage."""
        if closing.dry_run and not self._exists:
            return messages.Summary(Receipt())
        self._database.open(create=True)
        return finish(self._database, closing)


def _twins(connection: sa.Connection, scopes: list[rows.Test]) -> list[list[KnownRun]]:
    """Group the present runs that share a lookup key with a run in one of the scopes."""
    other = RunRow.table.alias()
    is_twin = (other.c.lookup_key == RunRow.lookup_key) & (other.c.run_id != RunRow.run_id)
    shared = sa.select(RunRow.lookup_key).where(sa.exists().where(is_twin))
    keys = {key for scope in scopes for key in connection.scalars(shared.where(scope))}
    query = _KNOWN.add_columns(RunRow.lookup_key).where(among(RunRow.lookup_key, keys))
    query = query.where(RunRow.presence == "present", ~RunRow.forgotten)
    groups = defaultdict(list)
    for *cells, key in connection.execute(query):
        groups[key].append(KnownRun(*cells))
    return [group for group in groups.values() if len(group) > 1]


def adopt(connection: sa.Connection, run_ids: list[int], host: str) -> None:
    """Assign runs to `host`, a machine that has turned out to share their disk.

    The problems, links and scanned roots around them go along.
    """
    runs = rows.load_by(connection, RunRow, "run_id", run_ids)
    places = {(run.location, run.host) for run in runs}
    there = rows.load_by(connection, RunRow, "location", {run.location for run in runs})
    runs += [r for r in there if r.presence == "superseded" and (r.location, r.host) in places]
    taken = {run.location for run in there if (run.host, run.presence) == (host, "present")}
    moving = {r.run_id for r in runs if r.presence != "present" or r.location not in taken}
    connection.execute(RunRow.table.update().where(among(RunRow.run_id, moving)).values(host=host))
    _rehost(connection, rows.load_by(connection, ProblemRow, "run_id", moving), host)
    # So does what the earlier machine saw around them.
    above = {(up, old) for location, old in places for up in locations.upwards(location)}
    for root in rows.load_by(connection, RootRow, "location", {up for up, _ in above}):
        if (root.location, root.host) in above:
            _rehost(connection, [root], host)
            for kind in (SymlinkRow, ProblemRow):
                theirs = within(kind.location, root.location) & (kind.host == root.host)
                found = rows.load(connection, kind, theirs)
                _rehost(connection, [row for row in found if not vars(row).get("run_id")], host)


def _rehost(connection: sa.Connection, found: Sequence[Any], host: str) -> None:
    """Store these rows under another host, in place of any that it has."""
    rows.delete(connection, found)
    rows.put(connection, list(rows.by_key([replace(row, host=host) for row in found]).values()))


def _store_weights(connection: sa.Connection, readings: list[Reading]) -> None:
    """Store the tensor lists, weights and key matrices that the database does not have yet."""
    lists = {digest: tensors for each in readings for digest, tensors in each.tensors.items()}
    shapes, tensors = [], []
    for digest in rows.unknown_keys(connection, ShapesRow.shapes, lists):
        own = [
            TensorRow(
                shapes=digest,
                position=position,
                name=name,
                dtype=dtype,
                shape=json.dumps(shape),
                elements=values.count(math.prod(shape)) or 0,
            )
            for position, (name, dtype, shape) in enumerate(lists[digest])
        ]
        elements = values.count(sum(tensor.elements for tensor in own)) or 0
        shapes.append(ShapesRow(shapes=digest, tensors=len(own), elements=elements))
        tensors += own
    read = {digest: weights for each in readings for digest, weights in each.weights.items()}
    telling = {d: w for each in readings for d, w in each.weights.items() if w.tells_trained}
    read |= telling
    fresh = {
        digest: read[digest] for digest in rows.unknown_keys(connection, WeightsRow.weights, read)
    }
    stored = rows.load_by(connection, KeyMatrixRow, "weights", telling.keys() - fresh.keys())
    outdone = {m.weights for m in stored} - {m.weights for m in stored if m.trained is not None}
    rows.delete(connection, [matrix for matrix in stored if matrix.weights in outdone])
    weights = [
        WeightsRow(weights=digest, shapes=each.shapes, finite=each.finite, sketch=each.sketch)
        for digest, each in fresh.items()
    ]
    matrices = [
        KeyMatrixRow(weights=d, **m) for d in (*fresh, *outdone) for m in read[d].key_matrices
    ]
    for found in (shapes, tensors, weights, matrices):
        rows.write(connection, [], found)


def _store_samples(connection: sa.Connection, readings: list[Reading]) -> None:
    """Store the sampled weights that the database lacks, with their similarity hashes."""
    read = {digest: data for each in readings for digest, data in each.samples.items()}
    if not read:
        return
    from registry.formats.models import samples

    fresh = set(rows.unknown_keys(connection, SamplesRow.weights, read))
    fresh -= set(rows.unknown_keys(connection, WeightsRow.weights, fresh))
    found = [
        SamplesRow(
            weights=digest,
            row_length=decoded.layout.row_lengths[0],
            signature=None if decoded.layout.is_adapter else decoded.signature(),
            samples=read[digest],
        )
        for digest in sorted(fresh)
        if (decoded := samples.decode(read[digest])) is not None
    ]
    rows.insert(connection, found)
    # A run that an earlier release read gets its samples with no change to its own rows.
    sampled = sa.select(CheckpointRow.run_id).where(rows.among(CheckpointRow.weights, fresh))
    stages.redo(connection, RunRow.run_id.in_(sampled))


def _store_small_files(connection: sa.Connection, readings: list[Reading]) -> None:
    """Store the contents of configs and other small files, once for each hash."""
    contents = {sha256: data for each in readings for sha256, data in each.small_files.items()}
    fresh = rows.unknown_keys(connection, SmallFileRow.sha256, contents)
    rows.insert(connection, [SmallFileRow.of(sha256, contents[sha256]) for sha256 in fresh])
