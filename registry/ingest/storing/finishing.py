"""Ends an ingest: marks what has vanished or gone quiet, and stores what else the scan saw."""

from dataclasses import replace

import sqlalchemy as sa

from registry.derive import result_files, stages
from registry.ingest.messages import Closing, Failure, Outcome, Receipt, Summary, host_of
from registry.results import IngestedRun
from registry.store import rows, values
from registry.store.database import Database, Transaction
from registry.store.rows import among, within
from registry.store.run_rows import RunRows
from registry.store.tables import (
    LABELS,
    LinkRow,
    ProbeRow,
    ProblemRow,
    ResultFileRow,
    RootRow,
    RunRow,
    Stale,
    SymlinkRow,
)
from registry.store.tables.declare import AnyRow


def finish(database: Database, closing: Closing) -> Summary:
    """Store the scan's findings, update all that is derived, and sum up the problems.

    Nothing is written if nothing has changed.
    """
    receipt = Receipt()
    with database.read() as connection:
        problems = _problems(connection, closing)
        old_links, new_links = _symlinks(connection, closing)
        old_files, new_files = _result_files(connection, closing)
    if closing.dry_run:
        receipt.outcomes = [("missing", run) for run in closing.vanished]
        return _summary(receipt, [row for row in problems if row.run_id])
    loose = rows.by_key([row for row in problems if row.run_id is None])
    has_news = closing.has_read or closing.vanished or closing.gone_quiet or closing.probed
    expected = _problems_outside_of_runs(_with_unread_results(closing, new_files), problems)
    has_other_problems = loose != rows.by_key(expected)
    if has_news or has_other_problems or old_links != new_links or old_files != new_files:
        with database.write(repeatable=True) as transaction:
            receipt.outcomes = _mark_runs(transaction, closing)
            _note_scan(transaction, _store_results(transaction, closing))
            stages.redo(
                transaction.connection, among(RunRow.run_id, closing.rederive), Stale.SCORES
            )
            stages.recheck_promoted(transaction.connection)
    if closing.has_read >= 100:
        database.analyze()
    receipt.failures = [Failure(*bug, is_bug=True) for bug in stages.derive(database)]
    with database.read() as connection:
        return _summary(receipt, _problems(connection, closing))


def _summary(receipt: Receipt, problems: list[ProblemRow]) -> Summary:
    """Build an ingest's summary, with problems and unread files apart."""
    summary = Summary(receipt)
    for row in problems:
        (summary.unread if row.is_unread else summary.problems)[row.location] = row.cause
    return summary


def _problems_outside_of_runs(closing: Closing, stored: list[ProblemRow]) -> list[ProblemRow]:
    """Make rows for the scan's problems and unread files that no run has reported."""
    of_runs = {row.location for row in stored if row.run_id is not None}
    return [
        ProblemRow(
            location=values.text(location),
            run_id=None,
            cause=values.text(cause),
            is_unread=location not in closing.problems,
            host=host_of(location, closing.host),
        )
        for location, cause in (closing.unread | closing.problems).items()
        if location not in of_runs
    ]


def _below(connection: sa.Connection, kind: type[AnyRow], roots: list[str]) -> list[AnyRow]:
    """Load the rows of a table whose location is under one of these roots."""
    location = kind.table.c.location
    return [row for root in roots for row in rows.load(connection, kind, within(location, root))]


def _problems(connection: sa.Connection, closing: Closing) -> list[ProblemRow]:
    """Load the stored problems in the places that this scan covered."""
    outside = sa.select(RunRow.run_id).where(among(RunRow.location, closing.elsewhere))
    linked = rows.load(connection, ProblemRow, ProblemRow.run_id.in_(outside))
    named = [*closing.problems, *closing.unread, *closing.elsewhere]
    stated = rows.load_by(connection, ProblemRow, "location", named)
    return _on_this_host(
        [*_below(connection, ProblemRow, closing.roots), *linked, *stated], closing
    )


def _on_this_host(found: list[AnyRow], closing: Closing) -> list[AnyRow]:
    """Return the rows that belong to the scanning machine, or to none."""
    return [row for row in found if vars(row)["host"] in ("", closing.host)]


def _symlinks(connection: sa.Connection, closing: Closing) -> list[dict[str, SymlinkRow]]:
    """Return the symbolic links as they are stored, and as they are now.

    Where a scan has gaps, no link is taken for gone.
    """
    before = _below(connection, SymlinkRow, closing.whole_roots)
    before += rows.load_by(connection, SymlinkRow, "location", closing.symlinks)
    links, before = closing.symlinks, _on_this_host(before, closing)
    after = [SymlinkRow(location=at, target=links[at], host=closing.host) for at in links]
    return [rows.by_key(before), rows.by_key(after)]


def _result_files(connection: sa.Connection, closing: Closing) -> list[dict[str, ResultFileRow]]:
    """Return the files of results as they are stored, and as they are now.

    One that is gone stays on record if its results are on a model.
    """
    stored = _below(connection, ResultFileRow, closing.whole_roots)
    stored += rows.load_by(connection, ResultFileRow, "location", closing.result_files)
    before = rows.by_key(_on_this_host(stored, closing))
    after = {key: replace(row, on_disk=False) for key, row in before.items() if not row.unread_as}
    for location, results in closing.result_files.items():
        row = result_files.as_row(location, host_of(location, closing.host), results)
        known = before.get(row.result_file, row)
        after[row.result_file] = replace(known, document=row.document, on_disk=True)
    return [before, after]


def _with_unread_results(closing: Closing, files: dict[str, ResultFileRow]) -> Closing:
    """Add to a scan's unread files the evaluation files whose model was not found."""
    unread = {f.location: f.unread_as for f in files.values() if f.unread_as and f.on_disk}
    return replace(closing, unread=closing.unread | unread)


def _store_results(transaction: Transaction, closing: Closing) -> Closing:
    """Store the evaluation files that a scan found, and attach results to their checkpoints."""
    connection = transaction.connection
    rows.replace(connection, *(found.values() for found in _result_files(connection, closing)))
    result_files.update_results(transaction)
    return _with_unread_results(closing, _result_files(connection, closing)[1])


def _note_scan(transaction: Transaction, closing: Closing) -> None:
    """Store the scan's cached file checks, symbolic links, problems and root folders."""
    connection = transaction.connection
    probed = {(each.location, each.probe): ProbeRow(**each._asdict()) for each in closing.probed}
    rows.put(connection, list(probed.values()))
    rows.replace(connection, *(found.values() for found in _symlinks(connection, closing)))
    stored = _problems(connection, closing)
    loose = _problems_outside_of_runs(closing, stored)
    behind = rows.load_by(connection, ProblemRow, "location", closing.left_behind)
    stored += _on_this_host(behind, closing)
    rows.replace(connection, [row for row in stored if row.run_id is None], loose)
    roots = sorted(set(closing.whole_roots))
    now, host = transaction.now, closing.host
    rows.put(connection, [RootRow(location=root, scanned_at=now, host=host) for root in roots])


def _mark_runs(transaction: Transaction, closing: Closing) -> list[tuple[Outcome, IngestedRun]]:
    """Mark vanished runs as missing, and silent ones as no longer running."""
    from registry.ingest.storing import presence
    from registry.ingest.storing.changes import Changes, move_labels_to_split_runs

    connection, now = transaction.connection, transaction.now
    places = {run.run_id: run.location for run in closing.vanished}
    # Another ingest may have found it after this one's scan began.
    vanished = [
        run
        for run in rows.load_by(connection, RunRow, "run_id", places)
        if (run.presence, run.location) == ("present", places[run.run_id])
        and (run.seen_at or 0) < closing.scanned_at
        and run.host in ("", closing.host)
    ]
    quiet = rows.load_by(connection, RunRow, "run_id", closing.gone_quiet)
    changes = Changes(connection, [*vanished, *quiet])
    for stored in (changes[run.run_id] for run in vanished):
        if stored.run.run_id in closing.mistaken and not _has_annotations(connection, stored):
            changes.put(presence.removed(stored, None))
        else:
            changes.put(presence.left(stored, "missing", now))
        beneath = changes.overwritten_at(stored.run.location, closing.host)
        changes.put(*map(presence.without_files, beneath))
    for run in quiet:
        if run.running_until and run.running_until <= now:
            stored = changes[run.run_id].copy()
            stored.run.status, stored.run.running_until = stored.run.quiet_status, None
            changes.put(stored)
    outcomes = changes.save(transaction)
    move_labels_to_split_runs(transaction)
    return outcomes


def _has_annotations(connection: sa.Connection, stored: RunRows) -> bool:
    """Return whether a person has labelled, linked or forgotten a run."""
    is_linked = rows.first(connection, LinkRow, LinkRow.parent_run_id == stored.run.run_id)
    return bool(is_linked or stored.run.forgotten or any(stored[k] for k in (*LABELS, LinkRow)))
