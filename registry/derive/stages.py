"""Brings scores, edges, totals and findings up to date with the stored facts and the rules."""

# The stages are imported on use, since a command that only reads needs none of them.

from collections.abc import Callable

import sqlalchemy as sa

from registry.base.bugs import describe_bug
from registry.store import rows
from registry.store.database import Database, Transaction
from registry.store.rows import Test, among
from registry.store.tables import AliasRow, ProblemRow, ProtectionRow, RuleRow, RunRow, Stale

_BATCH = 400
_EARLIEST = sa.select(sa.func.min(RunRow.stale)).where(RunRow.stale > Stale.NOTHING)
#: A location, and what went wrong there.
Bug = tuple[str, str]


def redo(connection: sa.Connection, test: Test, stage: int = Stale.CHANGED) -> None:
    """Mark the runs that pass an SQL test for recomputing, from this stage on."""
    is_past = (RunRow.stale == Stale.NOTHING) | (RunRow.stale > stage)
    again = RunRow.table.update().values(stale=stage)
    connection.execute(again.where(test, is_past, ~RunRow.forgotten))


def recheck_promoted(connection: sa.Connection) -> None:
    """Mark the findings of runs with a protected alias as stale.

    A result of any other run may apply to their weights too.
    """
    protected = sa.select(AliasRow.run_id).join(
        ProtectionRow.table, ProtectionRow.alias == AliasRow.alias
    )
    is_promoted = RunRow.run_id.in_(protected.where(AliasRow.replaced_at.is_(None)))
    redo(connection, is_promoted, Stale.FINDINGS)


def derive(database: Database) -> list[Bug]:
    """Bring all stale scores, lineage and findings up to date, and return any bugs met.

    It uses short transactions, so that other writers get their turn.
    """
    with database.read() as connection:
        if not (_newer_rules(connection) or connection.scalar(_EARLIEST)):
            return []
    with database.write(repeatable=True) as transaction:
        adopt_rules(transaction.connection)
    bugs: list[Bug] = []
    while True:
        with database.write(repeatable=True) as transaction:
            if not _advance(transaction, bugs):
                return bugs


def adopt_rules(connection: sa.Connection) -> None:
    """Mark all runs for recomputing if a rule has a newer version than was last applied."""
    if raised := _newer_rules(connection):
        if "secrets" in raised:
            from registry.derive.stored_secrets import mask_stored

            mask_stored(connection)
        redo(connection, sa.true(), min(stage for _, stage in raised.values()))
        rows.put(connection, [RuleRow(rule=k, version=v) for k, (v, _) in raised.items()])


def derive_now(transaction: Transaction) -> None:
    """Bring all stale scores, lineage and findings up to date within this transaction."""
    while _advance(transaction, []):
        pass


def _newer_rules(connection: sa.Connection) -> dict[str, tuple[int, int]]:
    """Return the rules whose version is newer than the one that the database last applied."""
    from registry.derive import findings, lineage, scores, stored_secrets

    current = {
        "secrets": (stored_secrets.VERSION, Stale.SCORES),
        "scores": (scores.VERSION, Stale.SCORES),
        **{name: (version, Stale.CHANGED) for name, version in lineage.VERSIONS.items()},
        **{name: (rule.version, Stale.FINDINGS) for name, rule in findings.RULES.items()},
    }
    stored = {row.rule: row.version for row in rows.load(connection, RuleRow)}
    return {name: rule for name, rule in current.items() if rule[0] > stored.get(name, 0)}


def _advance(transaction: Transaction, bugs: list[Bug]) -> bool:
    """Recompute a batch of stale runs in the earliest pending stage. False if none is left."""
    from registry.derive import findings, scores
    from registry.derive.lineage import descent, edges, search_keys

    work: dict[int, Callable[[Transaction, list[int]], None]] = {
        Stale.SCORES: scores.update_scores,
        Stale.CHANGED: search_keys.mark_affected_runs,
        Stale.EDGES: edges.update_edges,
        Stale.TOTALS: descent.update_descent,
        Stale.FINDINGS: findings.update_findings,
    }
    connection = transaction.connection
    stage = connection.scalar(_EARLIEST)
    if stage is None:
        return False
    waiting = sa.select(RunRow.run_id).where(RunRow.stale == stage).order_by(RunRow.run_id)
    # Totals flow from parent to child, so that stage needs all its runs at once.
    batch = None if stage == Stale.TOTALS else waiting.where(RunRow.kind != "model").limit(_BATCH)
    # Models come last and together, since those of a family share their proofs.
    ids = list(connection.scalars(batch)) if batch is not None else []
    ids = ids or list(connection.scalars(waiting))
    _attempt(transaction, work[stage], ids, bugs)
    following = stage + 1 if stage + 1 in work else Stale.NOTHING
    connection.execute(
        RunRow.table.update().where(among(RunRow.run_id, ids)).values(stale=following)
    )
    return True


def _attempt(
    transaction: Transaction,
    work: Callable[[Transaction, list[int]], None],
    run_ids: list[int],
    bugs: list[Bug],
) -> None:
    """Run a stage on these runs. If it raises, find the run at fault and record a problem.

    Trying again is safe, since a stage writes nothing before its end.
    """
    try:
        work(transaction, run_ids)
    except sa.exc.DBAPIError:
        raise
    except Exception as error:
        if len(run_ids) > 1:
            for half in (run_ids[: len(run_ids) // 2], run_ids[len(run_ids) // 2 :]):
                _attempt(transaction, work, half, bugs)
            return
        connection = transaction.connection
        (run,) = rows.load_by(connection, RunRow, "run_id", run_ids)
        bugs.append((run.location, describe_bug(error)))
        rows.put(
            connection, [ProblemRow(location=run.location, run_id=run.run_id, cause=bugs[-1][1])]
        )
        run.signature = None  # so that the next ingest tries again
        rows.update(connection, [run])
