"""Turns the names that users filter, sort and show runs by into SQL expressions.

A name is a column, a setting, a benchmark or a metric such as `max(reward)`. The expressions refer
to a run and one of its behaviors, which may be NULL: see `RUNS`.
"""

import difflib
import re
from collections.abc import Collection
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import groupby
from typing import Any

import sqlalchemy as sa

from registry.errors import AmbiguousError, InvalidInputError, NotFoundError
from registry.query import benchmarks
from registry.query.optimizer_groups import RATES, GroupSetting
from registry.store.rows import Test, among
from registry.store.tables import (
    PROVENANCE,
    BehaviorRow,
    CheckpointRow,
    DescentRow,
    FindingRow,
    GroupRow,
    KeyRow,
    LaunchRow,
    ParamRow,
    PointRow,
    RunRow,
    SafeText,
    SeriesRow,
    TagRow,
)
from registry.store.tables.runs import PRESENCES, STATUSES

Expression = sa.ColumnElement[Any]
RUNS = RunRow.table.outerjoin(BehaviorRow.table)


@dataclass(frozen=True)
class Field:
    """The SQL for one name. A setting has both a number and a text form; others have one."""

    number: Expression | None = None
    text: Expression | None = None
    is_time: bool = False
    #: Its text is true or false, and its name alone is a valid filter.
    is_flag: bool = False
    #: For a field with several values per run, such as tags: the condition that selects them.
    of_run: Test | None = None
    #: Where a run lacks the setting, its optimizer groups may have it.
    groups: GroupSetting | None = None
    #: All the values that it can have, if they are fixed.
    choices: tuple[str, ...] = ()

    @property
    def forms(self) -> list[Expression]:
        """Return the field's SQL expressions as a number and as text, whichever it has."""
        return [form for form in (self.number, self.text) if form is not None]

    def as_single_value(self) -> "Field":
        """Return a field to show or sort by, which takes the lowest of optimizer groups."""
        if self.groups is None:
            return self
        lowest = self.groups.aggregate_for_run(sa.func.min(self.groups.value()))
        if self.text is None:
            return Field(lowest)
        return Field(sa.case((self.text.is_(None), lowest), else_=self.number), self.text)


def _run_subquery(query: sa.Select[Any]) -> Expression:
    """Make a query a scalar subquery about the outer query's run and behavior."""
    return query.correlate(RunRow.table, BehaviorRow.table).scalar_subquery()


def _lineage_total(value: Expression) -> Expression:
    """Build a subquery for a value from the behavior's row of lineage totals."""
    same = (DescentRow.run_id == BehaviorRow.run_id, DescentRow.behavior == BehaviorRow.behavior)
    return _run_subquery(sa.select(value).where(*same))


def _run_name(run_id: Expression) -> Expression:
    """Build a subquery for the name of the run that a column of lineage totals points to."""
    other = RunRow.table.alias()
    return _lineage_total(sa.select(other.c.name).where(other.c.run_id == run_id).scalar_subquery())


_IS_DERIVED_MODEL = (RunRow.kind == "model") & DescentRow.parent_run_id.is_not(None)
_OWN_STEPS = sa.func.coalesce(BehaviorRow.steps, sa.case((_IS_DERIVED_MODEL, 0)))
_SUM_FITS = DescentRow.steps_before <= 2**63 - 1 - sa.func.abs(_OWN_STEPS, type_=sa.BigInteger)
_HAS_FINDING = FindingRow.run_id == RunRow.run_id
_NUMBERS = {
    **{n: BehaviorRow.table.c[n] for n in ("elo", "steps", "active_hours", "final_score")},
    **{n: BehaviorRow.table.c[n] for n in ("best_score", "best_step")},
    **{n: BehaviorRow.table.c[n] for n in ("steady_score", "steady_step", "steady_error")},
    "run_id": RunRow.run_id,
    "steady": BehaviorRow.steady_score,
    "score": BehaviorRow.best_score,
    "total_steps": _lineage_total(sa.case((_SUM_FITS, DescentRow.steps_before + _OWN_STEPS))),
    "checkpoints": sa.func.coalesce(BehaviorRow.checkpoints, 0),
    "findings": _run_subquery(
        sa.select(sa.func.count()).where(_HAS_FINDING, FindingRow.severity != "info")
    ),
}
_TEXTS = {
    **{n: RunRow.table.c[n] for n in ("name", "ref", "project", "location", "framework")},
    "failure": RunRow.failure,
    **{n: BehaviorRow.table.c[n] for n in ("trainer", "score_name", "score_curve")},
    "run": RunRow.name,
    "behavior": sa.func.nullif(BehaviorRow.behavior, "", type_=SafeText),
    "parent_run": _run_name(DescentRow.parent_run_id),
    "root_run": _run_name(DescentRow.root_run_id),
}
BUILT_IN = {
    **{name: Field(number=value) for name, value in _NUMBERS.items()},
    **{name: Field(text=value) for name, value in _TEXTS.items()},
    "status": Field(text=RunRow.status, choices=STATUSES),
    "presence": Field(text=RunRow.presence, choices=PRESENCES),
    "started_at": Field(number=RunRow.started_at, is_time=True),
    "ended_at": Field(number=RunRow.ended_at, is_time=True),
    "is_empty": Field(text=sa.case((RunRow.is_empty, "true"), else_="false"), is_flag=True),
    "is_partly_timed": Field(
        text=sa.case((_lineage_total(DescentRow.is_partly_timed), "true"), else_="false"),
        is_flag=True,
    ),
    "tag": Field(text=TagRow.tag, of_run=TagRow.run_id == RunRow.run_id),
    "finding": Field(text=FindingRow.rule, of_run=_HAS_FINDING),
}
#: If a run has a setting with one of these names, that takes precedence over the column.
PROVENANCE_COLUMNS: dict[str, Expression] = {
    **{name: RunRow.table.c[name] for name in PROVENANCE},
    "kind": RunRow.kind,
    "host": sa.func.nullif(RunRow.host, "", type_=SafeText),
}
_KINDS = ("training", "model")
AGGREGATE = re.compile(r"(max|min|last)\(\s*(.*?)\s*\)", re.IGNORECASE | re.DOTALL)

_RATE_SYNONYMS = {"learning_rate": "lr", "lr": "learning_rate"}
_REWARD = "reward"
_OTHER_REWARDS = re.compile(r"reward|(?<![a-z])(rew|returns?)(?![a-z])", re.IGNORECASE)


class Fields:
    """Looks up fields by name, and caches them for one query."""

    def __init__(self, connection: sa.Connection, checkpoint: sa.FromClause | None = None) -> None:
        self._connection = connection
        self._checkpoint = checkpoint
        self._found: dict[str, Field] = {}

    def find(self, name: str) -> Field:
        """Return the field for a name, or raise an error that suggests similar names."""
        if name not in self._found:
            self._found[name] = self._find(name)
        return self._found[name]

    def texts(self, field: Field) -> list[str]:
        """List the distinct texts that a field has among all runs."""
        assert field.text is not None
        query = sa.select(field.text).distinct().where(~RunRow.forgotten)
        query = query.select_from(RUNS) if field.of_run is None else query.where(field.of_run)
        return sorted(filter(None, self._connection.scalars(query)))

    def _find(self, name: str) -> Field:
        """Look a name up as a column, a metric, a setting or a benchmark, in that order."""
        if name in BUILT_IN:
            return BUILT_IN[name]
        if aggregate := AGGREGATE.fullmatch(name):
            return self._metric(aggregate[1].lower(), aggregate[2].strip("\"'"))
        is_setting = name in PROVENANCE_COLUMNS or self._keys_ending(name.removeprefix("params."))
        if not is_setting and (result := self._benchmark(name)):
            return result
        if name.startswith("params."):
            return self._setting(name.removeprefix("params."))
        if name not in PROVENANCE_COLUMNS:
            return self._setting_or_groups(name)
        if not self._keys_ending(name):
            return Field(text=PROVENANCE_COLUMNS[name], choices=_KINDS if name == "kind" else ())
        setting = self._setting(name)
        return Field(setting.number, sa.func.coalesce(setting.text, PROVENANCE_COLUMNS[name]))

    def _setting_or_groups(self, name: str) -> Field:
        """Return a setting's field, which falls back on the run's optimizer groups.

        `lr` and `learning_rate` stand in for each other.
        """
        groups = GroupSetting.parse(name)
        if groups is not None and not groups.is_stored(self._connection):
            groups = None
        found = [self._setting(name)] if self._keys_ending(name) else []
        synonym = _RATE_SYNONYMS.get(name)
        if synonym and self._keys_ending(synonym):
            try:
                found.append(self._setting(synonym))
            except AmbiguousError:
                if not found:
                    raise
        if not found:
            return self._setting(name) if groups is None else Field(groups=groups)
        if len(found) == 1:
            return replace(found[0], groups=groups)
        (number, text), (other_number, other_text) = (each.forms for each in found)
        number = sa.case((text.is_(None), other_number), else_=number)
        return Field(number, sa.func.coalesce(text, other_text), groups=groups)

    def _benchmark(self, name: str) -> Field | None:
        """Return a benchmark's field, if there is one. A run has its checkpoints' best result."""
        known = benchmarks.lookup(self._connection, name)
        known = known or benchmarks.lookup(self._connection, name.removeprefix("evaluations."))
        if known is None:
            return None
        if self._checkpoint is not None:
            return Field(benchmarks.current_result(known.benchmark, self._checkpoint))
        is_min = benchmarks.direction(self._connection, known.benchmark) == "min"
        saved = CheckpointRow.table.alias()
        best = (sa.func.min if is_min else sa.func.max)(
            benchmarks.current_result(known.benchmark, saved)
        )
        own = (saved.c.run_id == RunRow.run_id, saved.c.behavior == BehaviorRow.behavior)
        return Field(
            _run_subquery(sa.select(best).select_from(saved).where(*own, ~saved.c.is_stray))
        )

    def _keys_ending(self, name: str) -> list[str]:
        """Return the stored keys that equal `name` or end in a dot and `name`."""
        return [key for key in self.keys if key == name or key.endswith(f".{name}")]

    @cached_property
    def keys(self) -> list[str]:
        """List the keys of all stored settings."""
        return list(self._connection.scalars(sa.select(KeyRow.key).order_by(KeyRow.key)))

    def _setting(self, name: str) -> Field:
        """Return the field for a setting, given by its full key or by the end of it.

        If several keys of one run fit, the least nested one is used.
        """
        keys = self._keys_ending(name)
        if not keys:
            known = {*(key.rpartition(".")[2] for key in self.keys), *BUILT_IN, *PROVENANCE_COLUMNS}
            known |= {each.benchmark for each in benchmarks.list_benchmarks(self._connection)}
            close = difflib.get_close_matches(name.rpartition(".")[2][:400], known, 3)
            if (groups := GroupSetting.parse(name)) and groups.group and groups.key in RATES:
                named = sa.select(GroupRow.name).where(GroupRow.name.is_not(None)).distinct()
                names = self._connection.scalars(named.order_by(GroupRow.name).limit(5))
                close = [f"{each}.lr" for each in names] or close
            hint = f" Did you mean {' or '.join(close)}?" if close else ""
            raise InvalidInputError(f"No run has a setting or column named '{name}'.{hint}")
        self._check_unambiguous(name, keys)
        dots = sa.func.length(ParamRow.key) - sa.func.length(sa.func.replace(ParamRow.key, ".", ""))
        nearest = (
            sa.select()
            .where(ParamRow.run_id == RunRow.run_id, among(ParamRow.key, keys))
            .where(ParamRow.behavior.in_([BehaviorRow.behavior, ""]))
            .order_by(dots, ParamRow.behavior.desc(), ParamRow.key)
            .limit(1)
        )
        return Field(
            _run_subquery(nearest.add_columns(ParamRow.number)),
            _run_subquery(nearest.add_columns(ParamRow.value)),
        )

    def _check_unambiguous(self, name: str, keys: list[str]) -> None:
        """Raise an error if a run has two equally nested keys with different values."""
        nearer: list[str] = []
        for _, group in groupby(sorted(keys, key=_depth), key=_depth):
            candidates = list(group)
            if len(candidates) > 1 and (
                clash := self._connection.execute(_conflicting_keys(candidates, nearer)).first()
            ):
                raise AmbiguousError(
                    f"'{name}' could mean {clash[0]} or {clash[1]}, which differ within a run. "
                    "Give more of the key.",
                    candidates,
                )
            nearer += candidates

    def _metric_name(self, given: str) -> str | Expression:
        """Resolve part of a metric's name to the full name, or to SQL that picks one per run.

        A word that fits several metrics means, in each run, the one that scores that run.
        """
        query = sa.select(SeriesRow.name)
        is_name = self._connection.scalar(query.where(SeriesRow.name == given).limit(1)) is not None
        if is_name and given.casefold() != _REWARD:
            return given
        names = self._connection.scalars(query.distinct()).all()
        curves = sa.select(BehaviorRow.score_curve).distinct()
        found = _matching_metrics(given, names)
        scoring = _matching_score_curves(
            given, found, {*self._connection.scalars(curves)} & {*names}
        )
        if not scoring or (len(found) == 1 and scoring == found):
            try:
                return find_metric(given, names, "any run")
            except NotFoundError as error:
                raise InvalidInputError(str(error)) from None
        own = sa.case((among(BehaviorRow.score_curve, scoring), BehaviorRow.score_curve))
        if len(found) == 1:
            return sa.func.coalesce(_only_logged(found), own)
        return sa.func.coalesce(own, _only_logged(scoring))

    def _metric(self, function: str, given: str) -> Field:
        """Return the field for the max, min or last value of a metric, without abandoned points."""
        name = self._metric_name(given)
        cut = SeriesRow.abandoned_from
        series = (
            sa.select()
            .select_from(SeriesRow.table.join(LaunchRow.table))
            .where(SeriesRow.run_id == RunRow.run_id, SeriesRow.name == name)
            .where(LaunchRow.behavior == BehaviorRow.behavior)
        )
        followed = sa.select().where(PointRow.series_id == SeriesRow.series_id, PointRow.step < cut)
        if function == "last":
            last = followed.add_columns(PointRow.value).order_by(PointRow.position.desc()).limit(1)
            value = sa.case((cut.is_(None), SeriesRow.last_value), else_=last.scalar_subquery())
            latest = (LaunchRow.launch.desc(), SeriesRow.last_step.desc(), SeriesRow.series_id)
            series = series.where(cut.is_(None) | (SeriesRow.first_step < cut))
            return Field(_run_subquery(series.add_columns(value).order_by(*latest).limit(1)))
        extreme = sa.func.max if function == "max" else sa.func.min
        stored = SeriesRow.highest if function == "max" else SeriesRow.lowest
        counted = followed.add_columns(extreme(PointRow.value)).scalar_subquery()
        return Field(
            _run_subquery(
                series.add_columns(extreme(sa.case((cut.is_(None), stored), else_=counted)))
            )
        )


def _conflicting_keys(candidates: list[str], nearer: list[str]) -> sa.Select[*tuple[Any, ...]]:
    """Build a query for two candidate keys that differ within one run.

    Runs that have one of the less nested `nearer` keys do not count.
    """
    other = ParamRow.table.alias().c
    is_settled = sa.exists().where(
        other.run_id == ParamRow.run_id,
        other.behavior.in_([ParamRow.behavior, ""]),
        among(other.key, nearer),
    )
    return (
        sa.select(sa.func.min(ParamRow.key), sa.func.max(ParamRow.key))
        .where(among(ParamRow.key, candidates), ~is_settled)
        .group_by(ParamRow.run_id, ParamRow.behavior)
        .having(sa.func.count(ParamRow.value.distinct()) > 1)
        .limit(1)
    )


def _depth(key: str) -> int:
    """Return how deeply a dotted key is nested."""
    return key.count(".")


def _only_logged(names: list[str]) -> Expression:
    """Build a subquery for which of these metrics a behavior logged. NULL if several."""
    series, launch = SeriesRow.table.alias(), LaunchRow.table.alias()
    return _run_subquery(
        sa.select(
            sa.case((sa.func.count(series.c.name.distinct()) == 1, sa.func.min(series.c.name)))
        )
        .select_from(series.join(launch, launch.c.launch_id == series.c.launch_id))
        .where(series.c.run_id == RunRow.run_id, launch.c.behavior == BehaviorRow.behavior)
        .where(among(series.c.name, names))
    )


def _matching_metrics(given: str, names: Collection[str]) -> list[str]:
    """Find metrics by exact name, else ignoring case, else by last part, else by any part."""
    wanted = given.casefold()
    return (
        [name for name in names if name == given]
        or [name for name in names if name.casefold() == wanted]
        or [name for name in names if name.casefold().endswith(f"/{wanted}")]
        or [name for name in names if wanted in name.casefold()]
    )


def _matching_score_curves(
    given: str, found: list[str], curves: Collection[str | None]
) -> list[str]:
    """Return the score curves that a word may mean. "reward" also fits rew and return."""
    if given.casefold() == _REWARD:
        return sorted(name for name in curves if name and _OTHER_REWARDS.search(name))
    return sorted(name for name in found if name in curves)


def find_metric(
    given: str, names: Collection[str], owner: str, curves: Collection[str | None] = ()
) -> str:
    """Resolve part of a metric's name to the one metric that it fits, or raise an error.

    If several fit, the one among the score `curves` wins. `owner` is named in the error.
    """
    found = _matching_metrics(given, names)
    for fitting in (found, _matching_score_curves(given, found, {*curves} & {*names})):
        if len(fitting) == 1:
            return fitting[0]
    if found:
        listed = ", ".join(sorted(found)[:10])
        raise AmbiguousError(f"'{given}' could mean these metrics: {listed}.", sorted(found))
    raise unknown_metric(given, names, owner)


def unknown_metric(given: str, names: Collection[str], owner: str) -> NotFoundError:
    """Build the error for a metric that `owner` lacks, with the closest of `names`."""
    close = difflib.get_close_matches(given[:400], names, 3) or sorted(names)[:10]
    hint = f"Try {', '.join(close)}." if close else "No curves are on record."
    return NotFoundError(f"There is no metric '{given}' in {owner}. {hint}", close)
