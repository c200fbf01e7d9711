"""Ids, the change feed, tokens, and what scans have met."""

import sqlalchemy as sa

from registry.store.tables.declare import ACTOR, NULL, RUN, Col, TableRow, column, one_of, table


@table("_counters", sa.CheckConstraint("only_row = 1", "one_row"))
class CountersRow(TableRow):
    """The last id of each kind. Writers lock this row, so ids rise in the order of commits."""

    only_row: Col[int] = column(primary_key=True)
    run: Col[int]
    launch: Col[int]
    series: Col[int]
    checkpoint: Col[int]
    manifest: Col[int]
    edge: Col[int]
    annotation: Col[int]
    change: Col[int]
    token: Col[int]
    #: Random. A vault knows its registry by it. None until a vault is first written to.
    registry_id: Col[str | None]


@table("_changes")
class ChangeRow(TableRow):
    sequence: Col[int] = column(
        primary_key=True, public="Rises without gaps. Poll for those above the last one seen."
    )
    run_id: Col[int] = column(RUN, index=True)
    change: Col[str] = column(
        public="Such as added, updated, status, best, moved, missing, lineage or alias."
    )
    changed_at: Col[float] = column(public="When the registry made the change.")
    actor: Col[str | None] = column(public=ACTOR)
    status: Col[str | None] = column(default=None, public="For a status entry: the new status.")
    checkpoint_id: Col[int | None] = column(
        default=None, public="For a best entry: the checkpoint that became the best of its run."
    )
    score: Col[float | None] = column(default=None, public="For a best entry: its score then.")


@table("_problems")
class ProblemRow(TableRow):
    location: Col[str] = column(primary_key=True, public="Absolute path or URL.")
    run_id: Col[int | None] = column(RUN, index=True)
    cause: Col[str] = column(public="Why.")
    #: Nothing is wrong with it, but no reader took it. `cause` then says what it looks like.
    is_unread: Col[bool] = column(default=False)
    host: Col[str] = column(default="", primary_key=True)


@table("_caches")
class CacheRow(TableRow):
    """What was read from each of a run's files, so that none is read twice. Opaque here."""

    run_id: Col[int] = column(RUN, primary_key=True)
    cache: Col[bytes]


@table("_probes")
class ProbeRow(TableRow):
    """What a look into a file told the scan, kept until the file changes."""

    location: Col[str] = column(primary_key=True)
    probe: Col[str] = column(primary_key=True)
    stamp: Col[str]
    verdict: Col[str | None]


@table("_symlinks")
class SymlinkRow(TableRow):
    location: Col[str] = column(primary_key=True)
    target: Col[str]
    host: Col[str] = column(primary_key=True)


@table("_roots")
class RootRow(TableRow):
    """A folder that has been ingested in full, and when such an ingest last changed something."""

    location: Col[str] = column(primary_key=True)
    scanned_at: Col[float]
    host: Col[str]


@table("_tokens", one_of("scope", "read", "push", "write"))
class TokenRow(TableRow):
    token_id: Col[int] = column(primary_key=True)
    name: Col[str]
    scope: Col[str]
    digest: Col[str] = column(unique=True)
    created_at: Col[float]
    revoked_at: Col[float | None] = NULL
