"""Lists results on benchmarks: as a leaderboard, for one run, or along lineage edges."""

import math
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

import sqlalchemy as sa

from registry.query import benchmarks, paging, selection
from registry.query.fields import RUNS
from registry.query.paging import Key
from registry.query.refs import Target
from registry.query.runs import filter_condition
from registry.query.to_result import to_result
from registry.results import Benchmark, Edge, Evaluation, Rows
from registry.store import rows, values
from registry.store.facts import Facts, StoredBehavior, current_values
from registry.store.tables import BehaviorRow, CheckpointRow, EvaluationRow, RunRow


def rank_checkpoints(
    connection: sa.Connection,
    benchmark: str,
    *,
    missing: bool = False,
    where: str | None = None,
    limit: int | None = None,
    cursor: str | None = None,
) -> Rows[Evaluation]:
    """Rank checkpoints on a benchmark. `missing` lists the available ones with no result."""
    result_id = benchmarks.current_result(benchmark, CheckpointRow.table, "evaluation_id")
    query = (
        sa.select(CheckpointRow.run_id, CheckpointRow.checkpoint_id, result_id)
        .select_from(CheckpointRow.table.join(BehaviorRow.table).join(RunRow.table))
        .where(filter_condition(connection, where, CheckpointRow.table))
    )
    if missing:
        known = benchmarks.lookup(connection, benchmark)
        direction, keys = known.direction if known else None, []
        query = query.where(result_id.is_(None), ~CheckpointRow.is_stray)
        query = query.where(CheckpointRow.on_disk | CheckpointRow.is_kept)
    else:
        direction = benchmarks.direction(connection, benchmark)
        keys = [
            Key(
                benchmarks.current_result(benchmark, CheckpointRow.table),
                descends=direction == "max",
            )
        ]
        query = query.where(result_id.is_not(None))
    keys.append(Key(CheckpointRow.checkpoint_id))
    order = f"{missing} {benchmark}"
    found, more = paging.page(connection, query, keys, order=order, limit=limit, cursor=cursor)
    facts = Facts(connection, {run_id for run_id, _, _ in found})
    ids = [result for _, _, result in found if result]
    results = rows.by_key(rows.load_by(connection, EvaluationRow, "evaluation_id", ids))
    saved = rows.by_key([c for i in {row[0] for row in found} for c in facts.of(CheckpointRow, i)])
    described = [
        _describe(facts, saved[i], benchmark, direction, results.get(r)) for _, i, r in found
    ]
    if not missing:
        value = benchmarks.current_result(benchmark, CheckpointRow.table)
        # On the first page, no other result is better than these.
        above = connection.scalars(query.with_only_columns(value)) if cursor else ()
        sign = -1 if direction == "max" else 1
        every = sorted(sign * each for each in [*above] or [e.value or 0 for e in described])
        described = [
            replace(e, rank=1 + bisect_left(every, sign * (e.value or 0))) for e in described
        ]
    return Rows(Evaluation, described, more)


def benchmarks_of_runs(connection: sa.Connection, where: str) -> Rows[Benchmark]:
    """List the benchmarks on which a run that passes a filter, or a copy of it, has a result."""
    saved = CheckpointRow.table.alias()
    passing = sa.select(RunRow.run_id).select_from(RUNS).where(filter_condition(connection, where))
    contents = sa.select(saved.c.content).where(saved.c.run_id.in_(passing))
    is_theirs = CheckpointRow.run_id.in_(passing) | CheckpointRow.content.in_(contents)
    theirs = sa.select(CheckpointRow.checkpoint_id).where(is_theirs)
    return benchmarks.list_benchmarks(connection, EvaluationRow.checkpoint_id.in_(theirs))


def _describe(
    facts: Facts,
    saved: CheckpointRow,
    name: str,
    direction: str | None,
    result: EvaluationRow | None,
) -> Evaluation:
    """Build the public `Evaluation` of a checkpoint. With no result, it has no value."""
    return to_result(
        Evaluation,
        saved,
        ref=facts.checkpoint_ref(saved),
        benchmark=name,
        value=result.value if result else None,
        standard_error=result.standard_error if result else None,
        direction=direction,
        run=facts.run(saved.run_id).name,
        weights_finite=facts.behavior(saved.run_id, saved.behavior).is_finite(saved),
        actor=result.actor if result else None,
        source=result.source if result else None,
        created_at=values.moment(result.created_at) if result else None,
        replaced_at=None,
    )


def list_evaluations(
    target: Target, benchmark: str | None = None, *, history: bool = False
) -> Rows[Evaluation]:
    """List the results of a checkpoint, or of a run's. `history` adds the replaced ones."""
    facts, everything = target.facts, [c for b in target.behaviors for c in b.own(CheckpointRow)]
    saved = rows.by_key([target.checkpoint] if target.checkpoint else everything)
    query = (
        sa.select(CheckpointRow.checkpoint_id.label("of"), EvaluationRow.table)
        .select_from(CheckpointRow.table)
        .join(
            EvaluationRow.table, benchmarks.result_applies(CheckpointRow.table, EvaluationRow.table)
        )
        .where(rows.among(CheckpointRow.checkpoint_id, saved))
        .order_by(CheckpointRow.step.nulls_first(), "of", EvaluationRow.benchmark)
        .order_by(EvaluationRow.result_id, EvaluationRow.evaluation_id)
    )
    series: dict[tuple[int, str], list[EvaluationRow]] = defaultdict(list)
    for checkpoint_id, *cells in facts.connection.execute(query):
        (result,) = rows.as_rows(EvaluationRow, [cells])
        if benchmark in (None, result.benchmark):
            earlier = series[checkpoint_id, result.benchmark]
            if not earlier or earlier[-1].result_id != result.result_id:
                earlier.append(result)
    is_listed = rows.among(EvaluationRow.benchmark, {name for _, name in series})
    directions = {
        each.benchmark: each.direction
        for each in benchmarks.list_benchmarks(facts.connection, is_listed)
    }
    found = []
    for (checkpoint_id, name), results in series.items():
        ends = [*(values.moment(result.created_at) for result in results[1:]), None]
        for result, end in zip(results, ends, strict=False):
            each = _describe(facts, saved[checkpoint_id], name, directions[name], result)
            if history or end is None:
                found.append(replace(each, replaced_at=end))
    return Rows(Evaluation, found)


def add_results_to_edges(
    target: Target, edges: Sequence[Edge], name: str, *, is_one_line: bool
) -> Rows[Edge]:
    """Add the parent's and the child's last result on a benchmark to each edge.

    The parent's is the last up to the fork. The child's is its last of all, unless the edges are
    one line of ancestors: then it is the last before that line leaves the child.
    """
    connection = target.facts.connection
    benchmarks.find(connection, name)
    facts = Facts(connection, {i for e in edges for i in (e.child_run_id, e.parent_run_id) if i})
    by_step = sorted(
        edges, key=lambda edge: math.inf if edge.parent_step is None else edge.parent_step
    )
    # Where the line leaves each behavior: at a step, or else at a checkpoint.
    exits: dict[tuple[int | None, str | None], tuple[int | None, int | None]] = {}
    if is_one_line:
        for edge in by_step:
            exits[edge.parent_run_id, edge.parent_behavior] = _parent_checkpoint(edge)
        if saved := target.checkpoint:
            exits[target.run_id, saved.behavior or None] = saved.step, saved.checkpoint_id
    found = []
    for edge in edges:
        child = facts.behavior(edge.child_run_id, edge.behavior or "")
        step, checkpoint_id = exits.get((edge.child_run_id, edge.behavior), (None, None))
        value, at = _last_result(child, name, step, checkpoint_id)
        edge = replace(edge, child_value=value, child_value_step=at)
        if edge.parent_run_id is not None and _parent_checkpoint(edge) != (None, None):
            parent = facts.behavior(edge.parent_run_id, edge.parent_behavior or "")
            value, at = _last_result(parent, name, *_parent_checkpoint(edge))
            edge = replace(edge, parent_value=value, parent_value_step=at)
        found.append(edge)
    return Rows(Edge, found)


def _parent_checkpoint(edge: Edge) -> tuple[int | None, int | None]:
    """Return the step and the checkpoint id at which an edge leaves its parent."""
    return edge.parent_step, edge.parent_checkpoint_id


def _last_result(
    behavior: StoredBehavior, name: str, end: int | None, checkpoint_id: int | None
) -> tuple[float | None, int | None]:
    """Return the result and step of the latest evaluated checkpoint up to step `end`.

    Without a step, a checkpoint that is given has only its own result.
    """
    connection = behavior.facts.connection
    if end is None and checkpoint_id is not None:
        return current_values(connection, name, [checkpoint_id]).get(checkpoint_id), None
    saved = [c for c in behavior.checkpoints if end is None or (c.step or 0) <= end]
    results = current_values(connection, name, rows.by_key(saved))
    last = selection.newest([c for c in saved if c.checkpoint_id in results])
    return (results[last.checkpoint_id], last.step) if last else (None, None)
