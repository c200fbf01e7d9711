"""Lists runs and projects. Runs are filtered, sorted and paged in the database."""

import difflib
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import Any, get_args

import sqlalchemy as sa

from registry.base.comparable import SCORE_COLUMNS
from registry.base.wording import as_sequence, list_some
from registry.errors import InvalidInputError, NotFoundError
from registry.query import paging
from registry.query.fields import BUILT_IN, PROVENANCE_COLUMNS, RUNS, Expression, Field, Fields
from registry.query.paging import Key
from registry.query.poor_runs import UsualLengths
from registry.query.refs import Ref, find
from registry.query.where import condition, contains, unknown_values
from registry.results import Rows, Run, Severity, Value
from registry.store.facts import StoredBehavior, each_behavior
from registry.store.rows import Test, among
from registry.store.tables import BehaviorRow, FindingRow, RunRow, TagRow
from registry.store.values import moment

SEVERITIES: tuple[Severity, ...] = get_args(Severity)
_MOST_FIELDS = 50
_SCORE_FACTS = ("final_score_name", "score_key", "is_score_borrowed", "is_final_score_borrowed")
_COLUMNS = {name: f.forms[0] for name, f in BUILT_IN.items() if name in Run.__dataclass_fields__}
_COLUMNS |= {"score_direction": BehaviorRow.score_direction, "is_empty": RunRow.is_empty}
_COLUMNS |= {name: PROVENANCE_COLUMNS[name] for name in ("host", "kind")}
_COLUMNS |= {name: BehaviorRow.table.c[name] for name in (*_SCORE_FACTS, "task", "objective")}
_COLUMNS |= {"has_landmarks": BehaviorRow.landmarks.is_not(None)}
_RANKINGS = {"score": BehaviorRow.best_score, "steady": BehaviorRow.steady_score}
_DESCRIBED = (
    sa.select(
        BehaviorRow.behavior, *(value.label(f"c{n}") for n, value in enumerate(_COLUMNS.values()))
    )
    .select_from(RUNS)
    .where(among(RunRow.run_id, key="ids"))
)
_TAGS = sa.select(TagRow.run_id, TagRow.tag).where(
    among(TagRow.run_id, key="ids"), TagRow.checkpoint_id.is_(None)
)
_SEVERITIES = sa.select(FindingRow.run_id, FindingRow.severity).where(
    among(FindingRow.run_id, key="ids")
)
_IS_LEAD = BehaviorRow.behavior == RunRow.lead_behavior
_LEADS = RunRow.table.outerjoin(BehaviorRow.table, (BehaviorRow.run_id == RunRow.run_id) & _IS_LEAD)
_PROJECTS = (
    sa.select(RunRow.project, sa.func.count(), sa.func.max(RunRow.started_at))
    .where(~RunRow.forgotten)
    .group_by(RunRow.project)
)


def best_first(score: Expression, direction: Expression) -> Expression:
    """Build a sort expression that puts the best score first, in either direction."""
    return sa.case((direction == "min", score), else_=-score)


def scale_sort_keys(score: Expression) -> list[Key]:
    """Build sort keys that keep comparable scores together, and unscored rows last."""
    return [Key(sa.case((score.is_not(None), BehaviorRow.table.c[name]))) for name in SCORE_COLUMNS]


def list_runs(
    connection: sa.Connection,
    *,
    where: str | None = None,
    search: str | None = None,
    sort: str = "name",
    columns: Sequence[str] = (),
    limit: int | None = None,
    cursor: str | None = None,
) -> Rows[Run]:
    """List runs. `columns` adds settings, benchmarks, or metrics such as "max(reward)".

    `sort` names such fields, with commas between and a - for descending; "score" and
    "steady" put the best first, metric by metric. `search` looks for words in names, projects,
    behaviors and tags.
    """
    fields = Fields(connection)
    keys = [*_sort_keys(fields, sort), Key(RunRow.run_id)]
    query = runs_query(fields, where, search)
    found, more = paging.page(connection, query, keys, order=sort, limit=limit, cursor=cursor)
    runs = describe_runs(connection, found, columns)
    names = [name.removeprefix("-") for name in split_names(sort)] + split_names(columns)
    warnings = list(_unequal_group_warnings(connection, fields, names, runs))
    if where and where.strip() and not runs:
        warnings += unknown_values(fields, where)
    return Rows(Run, runs, more, warnings)


def runs_query(
    fields: Fields, where: str | None, search: str | None
) -> sa.Select[*tuple[Any, ...]]:
    """Build a query for the id and one behavior of each run that passes a filter and search."""
    query = sa.select(RunRow.run_id, BehaviorRow.behavior).where(~RunRow.forgotten)
    if where is None or not where.strip():
        query = query.select_from(_LEADS)
    else:
        test = condition(fields, where)
        matching = sa.select(BehaviorRow.behavior).where(BehaviorRow.run_id == RunRow.run_id, test)
        lead = sa.func.min(sa.case((_IS_LEAD, BehaviorRow.behavior)))
        first = matching.with_only_columns(
            sa.func.coalesce(lead, sa.func.min(BehaviorRow.behavior))
        )
        is_first = BehaviorRow.behavior == first.correlate(RunRow.table).scalar_subquery()
        query = query.select_from(RUNS).where(
            test, BehaviorRow.behavior.is_(None) | _IS_LEAD | is_first
        )
    for word in (search or "").split()[:_MOST_FIELDS]:
        name = RunRow.project + ":" + RunRow.name + " " + sa.func.coalesce(BehaviorRow.behavior, "")
        tagged = sa.select(TagRow.run_id).where(contains(TagRow.tag, word))
        query = query.where(contains(name, word) | RunRow.run_id.in_(tagged))
    return query


def filter_condition(
    connection: sa.Connection, where: str | None, checkpoint: sa.FromClause | None = None
) -> Test:
    """Build the SQL condition that a run passes a `--where` filter and is not forgotten.

    If a `checkpoint` table is given, a benchmark's name means that checkpoint's result.
    """
    if where is None or not where.strip():
        return ~RunRow.forgotten
    return ~RunRow.forgotten & condition(Fields(connection, checkpoint), where)


def matching_behaviors(connection: sa.Connection, *tests: Test) -> list[tuple[int, str]]:
    """Return the run id and name of each behavior that meets the conditions, sorted."""
    query = sa.select(RunRow.run_id, BehaviorRow.behavior).select_from(RUNS).where(*tests)
    return sorted((run_id, behavior or "") for run_id, behavior in connection.execute(query))


def _single_valued_field(fields: Fields, name: str) -> Field:
    """Return a field to show or sort by. Refuses one with several values, like tag."""
    field = fields.find(name)
    if field.of_run is not None:
        raise InvalidInputError(f"A run can have more than one {name}, so it only serves filters.")
    return field.as_single_value()


def _unequal_group_warnings(
    connection: sa.Connection, fields: Fields, names: Sequence[str], runs: Sequence[Run]
) -> Iterator[str]:
    """Yield a warning for each column that shows one of several groups' values."""
    shown = {(run.run_id, run.behavior or ""): run.ref for run in runs}
    for name in dict.fromkeys(names):
        if name in BUILT_IN or "(" in name:
            continue
        field = fields.find(name)
        if (groups := field.groups) is None:
            continue
        query = sa.select(RunRow.run_id, BehaviorRow.behavior).select_from(RUNS)
        query = query.where(among(RunRow.run_id, [run.run_id for run in runs]))
        differs = groups.aggregate_for_run(sa.func.count(groups.value().distinct())) > 1
        if field.text is not None:
            differs = sa.case((field.text.is_(None), differs), else_=False)
        found = {(run_id, own or "") for run_id, own in connection.execute(query.where(differs))}
        if refs := [ref for key, ref in shown.items() if key in found]:
            one = f"{groups.group}#1" if groups.group else "GROUP"
            yield (
                f"{name} is the lowest of optimizer groups that differ, in {list_some(refs)}. "
                f"For one group, ask for {one}.{groups.key}; `registry show RUN` lists them."
            )


def split_names(texts: Sequence[str]) -> list[str]:
    """Split lists of column names at commas, except inside a metric's parentheses."""
    names, depth = [""], 0
    for character in ",".join(as_sequence(texts)):
        if character == "(":
            depth += 1
        elif character == ")":
            depth -= 1
        if character == "," and depth <= 0:
            names.append("")
        else:
            names[-1] += character
    found = [name.strip() for name in names if name.strip()]
    if len(found) > _MOST_FIELDS:
        raise InvalidInputError(f"Ask for at most {_MOST_FIELDS} columns.")
    return found


def _sort_keys(fields: Fields, sort: str) -> list[Key]:
    """Turn the text of `--sort` into sort keys."""
    keys: list[Key] = []
    names = split_names(sort)
    if len(names) > 5:
        raise InvalidInputError("Sort by at most 5 keys.")
    for written in names:
        name, descends = written.removeprefix("-"), written.startswith("-")
        if (score := _RANKINGS.get(name)) is not None:
            keys += scale_sort_keys(score)
            keys.append(Key(best_first(score, BehaviorRow.score_direction), descends))
        else:
            keys += [Key(form, descends) for form in _single_valued_field(fields, name).forms]
    return keys


def describe_runs(
    connection: sa.Connection, behaviors: Sequence[Sequence[Any]], columns: Sequence[str] = ()
) -> list[Run]:
    """Build the public `Run` for each pair of a run id and a behavior's name or None."""
    fields = Fields(connection)
    extra = {name: _single_valued_field(fields, name) for name in split_names(columns)}
    forms = [
        sa.null() if form is None else form for f in extra.values() for form in (f.number, f.text)
    ]
    query = _DESCRIBED.add_columns(*(form.label(None) for form in forms)) if forms else _DESCRIBED
    ids = {"ids": [run_id for run_id, _ in behaviors]}
    tags: dict[int, list[str]] = defaultdict(list)
    severities: dict[int, list[Any]] = defaultdict(list)
    for lists, listing in ((tags, _TAGS), (severities, _SEVERITIES)):
        for run_id, text in connection.execute(listing, ids):
            lists[run_id].append(text)
    runs, lengths = {}, UsualLengths(connection)
    for behavior, *row in connection.execute(query, ids):
        cells, rest = dict(zip(_COLUMNS, row, strict=False)), row[len(_COLUMNS) :]
        cells |= {name: moment(cells[name]) for name in ("started_at", "ended_at")}
        cells["is_partly_timed"] = cells["is_partly_timed"] == "true"
        cells |= {name: bool(cells[name]) for name in _SCORE_FACTS if name.startswith("is_")}
        has_landmarks = bool(cells.pop("has_landmarks"))
        runs[cells["run_id"], behavior] = Run(
            **cells,
            is_short=lengths.is_short(
                cells["project"],
                cells["task"],
                cells["score_key"],
                cells["steps"],
                has_landmarks=has_landmarks,
            ),
            tags=tuple(sorted(tags[cells["run_id"]])),
            severity=max(severities[cells["run_id"]], key=SEVERITIES.index, default=None),
            values=dict(zip(extra, map(_column_value, rest[::2], rest[1::2]), strict=True)),
        )
    return [runs[run_id, behavior] for run_id, behavior in behaviors]


def _column_value(number: float | None, text: str | None) -> Value:
    """Return an extra column's value as an int, a float or text, as it was written."""
    if number is None:
        return text
    return int(text) if text is not None and text.removeprefix("-").isdecimal() else number


@dataclass(frozen=True)
class Project:
    project: str
    runs: int
    last_started_at: datetime | None


def projects(connection: sa.Connection) -> list[Project]:
    """List the projects by name, each with its number of runs and its latest start."""
    found = sorted(connection.execute(_PROJECTS), key=lambda row: row.project.casefold())
    return [Project(name, count, moment(started)) for name, count, started in found]


def check_project(connection: sa.Connection, project: str) -> None:
    """Raise `NotFoundError`, with suggestions, if no run belongs to this project."""
    known = sorted(row.project for row in connection.execute(_PROJECTS))
    if project not in known:
        close = difflib.get_close_matches(project[:400], known, 3) or known[:10]
        hint = f"Try {', '.join(close)}." if close else "No run is on record."
        raise NotFoundError(f"There is no project '{project}'. {hint}", close)


def select_behaviors(
    connection: sa.Connection, refs: Sequence[Ref], where: str | None
) -> Iterable[StoredBehavior]:
    """Return the behaviors that pass a filter: those of the given runs, or else of all runs."""
    conditions = [filter_condition(connection, where)]
    targets = [find(connection, ref) for ref in refs]
    if saved := [target.ref for target in targets if target.checkpoint]:
        raise InvalidInputError(f"{saved[0]} is a checkpoint. This takes whole runs.")
    named = {(each.run_id, each.name) for target in targets for each in target.behaviors}
    if named:
        conditions.append(among(RunRow.run_id, [run_id for run_id, _ in named]))
    found = matching_behaviors(connection, *conditions)
    return each_behavior(connection, [key for key in found if key in named or not named])
