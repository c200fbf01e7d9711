"""What can be filtered on, sorted by and shown in a list of runs, as SQL.

The expressions speak of a run `r` and one of its behaviors `b`, which may be NULL.
"""

import difflib
import re
from collections.abc import Collection
from dataclasses import dataclass
from functools import cached_property
from itertools import groupby
from typing import Any

from registry.errors import AmbiguousError, InvalidInputError, NotFoundError
from registry.store.session import Session


@dataclass(frozen=True)
class Sql:
    text: str
    arguments: tuple[Any, ...] = ()

    def inside(self, template: str, *more: Any) -> "Sql":
        """`template` has one {} for this, and after it a ? for each of `more`."""
        return Sql(template.format(self.text), (*self.arguments, *more))


def joined(separator: str, parts: Collection[Sql]) -> Sql:
    arguments = tuple(argument for part in parts for argument in part.arguments)
    return Sql(separator.join(part.text for part in parts), arguments)


@dataclass(frozen=True)
class Field:
    """A setting has both forms, and anything else has one."""

    number: Sql | None = None
    text: Sql | None = None
    is_time: bool = False
    #: For a field with several values a run: the query that a condition on it goes into.
    among: str | None = None


_DESCENT = "FROM _descent d WHERE d.run_id = b.run_id AND d.behavior = b.behavior"
_NUMBERS = {
    "run_id": "r.run_id",
    "elo": "b.elo",
    "steps": "b.steps",
    "total_steps": "(SELECT CASE WHEN d.steps_before <= 9223372036854775807 - abs(b.steps) "
    f"THEN d.steps_before + b.steps END {_DESCENT})",
    "active_hours": "b.active_hours",
    "checkpoints": "coalesce(b.checkpoints, 0)",
    "score": "b.best_score",
    "best_score": "b.best_score",
    "best_step": "b.best_step",
    "final_score": "b.final_score",
    "findings": "(SELECT count(*) FROM _findings f "
    "WHERE f.run_id = r.run_id AND f.severity <> 'info')",
}
_TEXTS = {
    **{name: f"r.{name}" for name in ("name", "ref", "project", "location", "framework")},
    "run": "r.name",
    "status": "r.status",
    "presence": "r.presence",
    "behavior": "nullif(b.behavior, '')",
    "trainer": "b.trainer",
    "score_name": "b.score_name",
    "parent_run": f"(SELECT (SELECT name FROM _runs WHERE run_id = d.parent_run_id) {_DESCENT})",
    "root_run": f"(SELECT (SELECT name FROM _runs WHERE run_id = d.root_run_id) {_DESCENT})",
}
BUILT_IN = {
    **{name: Field(number=Sql(sql)) for name, sql in _NUMBERS.items()},
    **{name: Field(text=Sql(sql)) for name, sql in _TEXTS.items()},
    "started_at": Field(number=Sql("r.started_at"), is_time=True),
    "ended_at": Field(number=Sql("r.ended_at"), is_time=True),
    "tag": Field(text=Sql("t.tag"), among="_tags t WHERE t.run_id = r.run_id"),
    "finding": Field(text=Sql("f.rule"), among="_findings f WHERE f.run_id = r.run_id"),
}

_AGGREGATE = re.compile(r"(max|min|last)\(\s*(.*?)\s*\)", re.IGNORECASE | re.DOTALL)
_SERIES = (
    "FROM _series s JOIN _launches l ON l.launch_id = s.launch_id "
    "WHERE s.run_id = r.run_id AND s.name = ? AND l.behavior = b.behavior"
)
_FOLLOWED = "FROM _points p WHERE p.series_id = s.series_id AND p.step < s.abandoned_from"


class Fields:
    def __init__(self, session: Session) -> None:
        self._session = session

    def find(self, name: str) -> Field:
        if name in BUILT_IN:
            return BUILT_IN[name]
        if aggregate := _AGGREGATE.fullmatch(name):
            return self._metric(aggregate[1].lower(), aggregate[2].strip("\"'"))
        return self._setting(name.removeprefix("params."))

    @cached_property
    def _keys(self) -> list[str]:
        return self._session.column("SELECT key FROM _keys")

    def _setting(self, name: str) -> Field:
        """A key can be given by its end. Of several in one run, the least nested is meant."""
        keys = [key for key in self._keys if key == name or key.endswith(f".{name}")]
        if not keys:
            known = {key.rpartition(".")[2] for key in self._keys} | BUILT_IN.keys()
            close = difflib.get_close_matches(name.rpartition(".")[2][:400], known, 3)
            hint = f" Did you mean {' or '.join(close)}?" if close else ""
            raise InvalidInputError(f"No run has a setting or column named '{name}'.{hint}")
        self._refuse_rivals(name, keys)
        source = (
            "FROM _params p WHERE p.run_id = r.run_id AND p.behavior IN (b.behavior, '') "
            "AND p.key IN ? ORDER BY length(p.key) - length(replace(p.key, '.', '')), "
            "p.behavior DESC, p.key LIMIT 1"
        )
        return Field(
            number=Sql(f"(SELECT p.number {source})", (keys,)),
            text=Sql(f"(SELECT p.value {source})", (keys,)),
        )

    def _refuse_rivals(self, name: str, keys: list[str]) -> None:
        nearer: list[str] = []
        for _, group in groupby(sorted(keys, key=_depth), key=_depth):
            rivals = list(group)
            clash = len(rivals) > 1 and self._session.rows(
                "SELECT min(key), max(key) FROM _params p WHERE key IN ? AND NOT EXISTS (SELECT 1 "
                "FROM _params q WHERE q.run_id = p.run_id AND q.behavior IN (p.behavior, '') "
                "AND q.key IN ?) GROUP BY run_id, behavior "
                "HAVING count(DISTINCT value) > 1 LIMIT 1",
                *(rivals, nearer),
            )
            if clash:
                first, second = clash[0]
                raise AmbiguousError(
                    f"'{name}' could mean {first} or {second}, which differ within a run. "
                    "Give more of the key.",
                    rivals,
                )
            nearer += rivals

    def _metric(self, function: str, name: str) -> Field:
        if not self._session.value("SELECT 1 FROM _series WHERE name = ? LIMIT 1", name):
            names = self._session.column("SELECT DISTINCT name FROM _series")
            try:
                name = find_metric(name, names, "any run")
            except NotFoundError as error:
                raise InvalidInputError(str(error)) from None
        if function == "last":
            sql = (
                "SELECT CASE WHEN s.abandoned_from IS NULL THEN s.last_value ELSE "
                f"(SELECT p.value {_FOLLOWED} ORDER BY p.position DESC LIMIT 1) END {_SERIES} "
                "AND (s.abandoned_from IS NULL OR s.first_step < s.abandoned_from) "
                "ORDER BY l.launch DESC, s.last_step DESC, s.series_id LIMIT 1"
            )
        else:
            stored = "s.highest" if function == "max" else "s.lowest"
            sql = (
                f"SELECT {function}(CASE WHEN s.abandoned_from IS NULL THEN {stored} "
                f"ELSE (SELECT {function}(p.value) {_FOLLOWED}) END) {_SERIES}"
            )
        return Field(number=Sql(f"({sql})", (name,)))


def _depth(key: str) -> int:
    return key.count(".")


def find_metric(given: str, names: Collection[str], owner: str) -> str:
    """By its name, else by its last part, else by any part that only one name has."""
    wanted = given.casefold()
    for found in (
        [name for name in names if name == given],
        [name for name in names if name.casefold() == wanted],
        [name for name in names if name.casefold().endswith(f"/{wanted}")],
        [name for name in names if wanted in name.casefold()],
    ):
        if len(found) == 1:
            return found[0]
        if found:
            listed = ", ".join(sorted(found)[:10])
            raise AmbiguousError(f"'{given}' could mean these metrics: {listed}.", sorted(found))
    close = difflib.get_close_matches(given[:400], names, 3) or sorted(names)[:10]
    hint = f"Try {', '.join(close)}." if close else "No curves are on record."
    raise NotFoundError(f"There is no metric '{given}' in {owner}. {hint}", close)
