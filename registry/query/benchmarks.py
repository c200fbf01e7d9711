"""Looks up benchmarks and their directions, and builds SQL for a checkpoint's current result."""

import difflib
import shlex
from collections import defaultdict
from typing import Any

import sqlalchemy as sa

from registry.errors import InvalidInputError, NotFoundError
from registry.results import Benchmark, Rows
from registry.store import rows
from registry.store.tables import BenchmarkRow, CheckpointRow, EvaluationRow

_STATED = sa.select(BenchmarkRow.direction).where(BenchmarkRow.benchmark == EvaluationRow.benchmark)
#: A person's word on the direction goes before what a name suggests.
_DIRECTION = sa.func.coalesce(_STATED.scalar_subquery(), sa.func.min(EvaluationRow.direction))


def result_applies(checkpoint: sa.FromClause, result: sa.FromClause) -> rows.Test:
    """Build the condition that a result belongs to this checkpoint or to a copy of it."""
    copy = CheckpointRow.table.alias()
    is_same = (copy.c.checkpoint_id == checkpoint.c.checkpoint_id) | (
        copy.c.content == checkpoint.c.content
    )
    copies = sa.select(copy.c.checkpoint_id).where(is_same).correlate_except(copy)
    return result.c.checkpoint_id.in_(copies) & ~result.c.is_stale


def current_result(
    name: str, checkpoint: sa.FromClause, column: str = "value"
) -> sa.ColumnElement[Any]:
    """Build a subquery for a column of a checkpoint's latest result on a benchmark."""
    result = EvaluationRow.table.alias()
    # Adding nothing to a column keeps the planner from walking its index, past every checkpoint.
    latest = (
        sa.select(result.c[column])
        .where(result_applies(checkpoint, result), result.c.benchmark + "" == name)
        .order_by(result.c.result_id.desc(), result.c.evaluation_id + 0)
        .limit(1)
        .correlate_except(result)
        .scalar_subquery()
    )
    # The test is worked out once. Without it, each of many unscored copies would visit all others.
    return sa.case((_is_scored(checkpoint, name), latest))


def _is_scored(checkpoint: sa.FromClause, name: str) -> rows.Test:
    """Build a cheap condition that is false only for checkpoints with no result."""
    owner, result = CheckpointRow.table.alias(), EvaluationRow.table.alias()
    scored = owner.join(result, owner.c.checkpoint_id == result.c.checkpoint_id)
    contents = sa.select(owner.c.content).select_from(scored).where(result.c.benchmark == name)
    return checkpoint.c.content.is_(None) | checkpoint.c.content.in_(contents.correlate(None))


def list_benchmarks(connection: sa.Connection, *tests: rows.Test) -> Rows[Benchmark]:
    """List the benchmarks that have results, with their direction and checkpoint count."""
    count = sa.func.count(EvaluationRow.checkpoint_id.distinct())
    query = sa.select(EvaluationRow.benchmark, _DIRECTION, count).where(
        ~EvaluationRow.is_stale, *tests
    )
    found = connection.execute(query.group_by(EvaluationRow.benchmark))
    described = (Benchmark(benchmark=b, direction=d, checkpoints=n) for b, d, n in sorted(found))
    return Rows(Benchmark, described)


def by_run(connection: sa.Connection) -> defaultdict[int, list[str]]:
    """Map each run to the benchmarks on which it, or a copy of its weights, has a result.

    Benchmarks with no known direction are left out.
    """
    saved = CheckpointRow.table
    names = {each.benchmark for each in list_benchmarks(connection) if each.direction}
    results = sa.select(saved.c.run_id, saved.c.content, EvaluationRow.benchmark).distinct()
    results = results.join_from(saved, EvaluationRow.table)
    of_runs, of_contents = defaultdict(set), defaultdict(set)
    for run_id, content, name in connection.execute(results):
        if name in names:
            of_runs[run_id].add(name)
            of_contents[content].add(name)
    is_copy = rows.among(saved.c.content, set(filter(None, of_contents)))
    for run_id, content in connection.execute(
        sa.select(saved.c.run_id, saved.c.content).where(is_copy)
    ):
        of_runs[run_id] |= of_contents[content]
    return defaultdict(list, {run_id: sorted(each) for run_id, each in of_runs.items()})


def lookup(connection: sa.Connection, name: str) -> Benchmark | None:
    """Return the benchmark of this name, or None if it has no results."""
    return next(iter(list_benchmarks(connection, EvaluationRow.benchmark == name)), None)


def find(connection: sa.Connection, name: str) -> Benchmark:
    """Return the benchmark of this name, or raise `NotFoundError` with suggestions."""
    if found := lookup(connection, name):
        return found
    known = [each.benchmark for each in list_benchmarks(connection)]
    close = difflib.get_close_matches(name[:400], known, 3) or known[:10]
    hint = f"Try {', '.join(close)}." if close else "`registry score REF BENCHMARK VALUE` adds one."
    raise NotFoundError(f"No checkpoint has a result on '{name}'. {hint}", close)


def direction(connection: sa.Connection, name: str) -> str:
    """Return "max" or "min" for a benchmark, or raise an error if that is unknown."""
    if way := find(connection, name).direction:
        return way
    raise InvalidInputError(
        f"Nothing says whether a higher {name} is better. Say so with `registry score --benchmark "
        f"{shlex.quote(name)} --higher-is-better`, or with --lower-is-better."
    )
