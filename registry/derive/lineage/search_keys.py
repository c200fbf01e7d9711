"""Tracks which runs a change can affect.

While its edges are worked out, a run collects in `searched_keys` each key that it looked for, such
as a folder name or a counter's value. A run that changes offers its own keys, and only the runs
that wanted one of them are looked at again.
"""

import sqlalchemy as sa

from registry.base import locations
from registry.store import rows, tables, values
from registry.store.database import Transaction
from registry.store.facts import Facts, counters
from registry.store.rows import among
from registry.store.tables import BaseModelRow, BehaviorRow, EdgeRow, RunRow, SearchKeyRow, Stale

_IS_SETTLED = (RunRow.stale == Stale.NOTHING) | (RunRow.stale > Stale.EDGES)
_IS_SETTLED &= ~RunRow.forgotten


def search_key(kind: str, *parts: object) -> str:
    """Join a kind and its parts into a key by which a child can look up its parent."""
    return values.label(" ".join(map(str, (kind, *parts))))


def mark_affected_runs(transaction: Transaction, run_ids: list[int]) -> None:
    """Mark as stale the lineage of every run whose parent may be one of these changed runs."""
    connection = transaction.connection
    facts = Facts(connection, run_ids)
    before = [row for run_id in run_ids for row in facts.of(SearchKeyRow, run_id) if not row.wanted]
    after = [
        SearchKeyRow(run_id=run_id, wanted=False, key=key)
        for run_id in run_ids
        for key in _counter_keys(facts, run_id)
    ]
    if rows.first(connection, RunRow, _IS_SETTLED):
        offers = {key for run_id in run_ids for key in _offered_keys(facts, run_id)}
        affected = sa.union(
            sa.select(EdgeRow.run_id).where(among(EdgeRow.parent_run_id, run_ids)),
            sa.select(BaseModelRow.run_id).where(among(BaseModelRow.base_run_id, run_ids)),
            sa.select(SearchKeyRow.run_id).where(
                among(SearchKeyRow.key, offers), SearchKeyRow.wanted
            ),
        )
        is_affected = among(RunRow.run_id, connection.scalars(affected).all()) & _IS_SETTLED
        connection.execute(RunRow.table.update().where(is_affected).values(stale=Stale.EDGES))
        _mark_relatives(facts, run_ids)
    rows.replace(connection, before, after)


def _mark_relatives(facts: Facts, run_ids: list[int]) -> None:
    """Mark as stale the lineage of runs whose weights are related to those of these runs."""
    saved = [c for run_id in run_ids for c in facts.of(tables.CheckpointRow, run_id) if c.weights]
    if not saved:
        return
    from registry.derive.lineage.relatives import relatives_in

    relatives = relatives_in(facts)
    families = set(filter(None, map(relatives.family_of, saved)))
    is_related = among(RunRow.run_id, {run_id for each in families for run_id in each.run_ids})
    # An adapter is in no family, and may have been folded into any model.
    has_adapter = any(map(relatives.is_adapter, saved))
    is_model = (RunRow.kind == "model") & (sa.true() if has_adapter else is_related)
    has_no_parent = ~sa.exists().where(EdgeRow.run_id == RunRow.run_id)
    may_have_one = sa.exists().where(BehaviorRow.run_id == RunRow.run_id, ~BehaviorRow.cold)
    is_orphan = is_related & has_no_parent & may_have_one & (RunRow.stale == Stale.NOTHING)
    for test, stage in ((is_model & _IS_SETTLED, Stale.EDGES), (is_orphan, Stale.FINDINGS)):
        facts.connection.execute(RunRow.table.update().where(test).values(stale=stage))


def _counter_keys(facts: Facts, run_id: int) -> set[str]:
    """Return the search keys of a run's counters, which no other table has an index on."""
    keys: set[str] = set()
    for behavior in facts.behaviors(run_id):
        for checkpoint in behavior.checkpoints:
            keys.update(search_key("count", *each) for each in counters(checkpoint).items())
        for name, value in behavior.inherited.items():
            if value > 1:
                keys.add(search_key("inherited", name, value))
    return keys


def _offered_keys(facts: Facts, run_id: int) -> set[str]:
    """Return all the search keys by which a child could find this run."""
    places, saved = facts.of(tables.PlaceRow, run_id), facts.of(tables.CheckpointRow, run_id)
    return {
        *_counter_keys(facts, run_id),
        *(search_key("place", place.leaf) for place in places),
        *(search_key("beside", locations.parent(place.location)) for place in places),
        *(search_key("shapes", c.shapes) for c in saved if c.shapes),
        *(search_key("weights", c.weights) for c in saved if c.weights),
        *(search_key("file", f.sha256) for f in facts.of(tables.FileRow, run_id) if f.sha256),
        *(search_key("weights", f.weights) for f in facts.of(tables.FileRow, run_id) if f.weights),
        *(search_key("history", entry.digest) for entry in facts.of(tables.HistoryRow, run_id)),
        *(search_key("matrix", digest) for c in saved for digest in facts.key_matrices(c)),
    }
