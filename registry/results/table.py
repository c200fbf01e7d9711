"""Rows and their conversion to data frames, and the database's relations, version and tokens."""

import dataclasses
import math
from collections.abc import Iterable
from dataclasses import MISSING, dataclass
from datetime import datetime
from typing import Any, ClassVar, Generic, Literal, TypeAlias, TypeVar, dataclass_transform

from registry.errors import import_optional

Row = TypeVar("Row")


@dataclass_transform(
    kw_only_default=True, frozen_default=True, field_specifiers=(dataclasses.field,)
)
class Result:
    """The base of results. Each subclass becomes a frozen dataclass that is built by keywords.

    They share the methods below. Having `dataclass` compile its own for each would add a tenth to
    the time that a command takes to start.
    """

    #: Each field's default, in order, and the names of the fields that have none or make one.
    _defaults: ClassVar[dict[str, Any]]
    _required: ClassVar[set[str]]
    _factories: ClassVar[dict[str, Any]]

    def __init_subclass__(cls) -> None:
        kind: Any = dataclass(init=False, repr=False, eq=False, kw_only=True)(cls)
        fields = dataclasses.fields(kind)
        cls._defaults = {field.name: field.default for field in fields}
        cls._factories = {f.name: f.default_factory for f in fields if f.default_factory != MISSING}
        cls._required = {f.name for f in fields if f.default is MISSING} - cls._factories.keys()

    def __init__(self, /, **given: Any) -> None:
        values = vars(self)
        values.update(self._defaults)
        for name, make in self._factories.items():
            values[name] = make()
        values.update(given)
        if len(values) > len(self._defaults) or not given.keys() >= self._required:
            wrong = (given.keys() - self._defaults.keys()) | (self._required - given.keys())
            raise TypeError(f"{type(self).__name__} got unknown fields, or lacks some: {wrong}")

    def __setattr__(self, name: str, value: object) -> None:
        raise dataclasses.FrozenInstanceError(f"cannot assign to field {name!r}")

    def __delattr__(self, name: str) -> None:
        raise dataclasses.FrozenInstanceError(f"cannot delete field {name!r}")

    def __eq__(self, other: object) -> bool:
        return vars(self) == vars(other) if type(other) is type(self) else NotImplemented

    def __hash__(self) -> int:
        return hash(tuple(getattr(self, name) for name in self._defaults))

    def __repr__(self) -> str:
        fields = ", ".join(f"{name}={value!r}" for name, value in vars(self).items())
        return f"{type(self).__name__}({fields})"

    def _repr_html_(self) -> str:
        """Show the fields as a table in a notebook."""
        from registry.base.notebook import fields_as_html

        return fields_as_html(vars(self))


class _Tabular:
    """The conversions that `Table` and `Rows` share."""

    def table(self) -> "Table":
        raise NotImplementedError

    def dicts(self) -> list[dict[str, Any]]:
        """Return the rows as dicts, keyed by column name."""
        table = self.table()
        return [dict(zip(table.columns, row, strict=True)) for row in table.rows]

    def to_arrow(self) -> Any:
        """Convert to a `pyarrow.Table`."""
        return import_optional("pyarrow").table(self._by_column())

    def to_pandas(self) -> Any:
        """Convert to a `pandas.DataFrame`."""
        return import_optional("pandas").DataFrame(self._by_column())

    def to_polars(self) -> Any:
        """Convert to a `polars.DataFrame`."""
        return import_optional("polars").DataFrame(self._by_column(), strict=False)

    def _repr_html_(self) -> str:
        """Show the rows as a table in a notebook."""
        from registry.base.notebook import rows_as_html

        table = self.table()
        notes = [*table.warnings, "Cut off at the limit."] if table.truncated else table.warnings
        return rows_as_html(table.columns, table.rows, notes, all_columns=table is self)

    def _by_column(self) -> dict[str, list[Any]]:
        """Return each column's values as a list of one type, by the column's name."""
        table = self.table()
        columns = enumerate(table.columns)
        return {name: _of_one_type([row[at] for row in table.rows]) for at, name in columns}


@dataclass(frozen=True)
class Table(_Tabular):
    """The answer to a SQL query. Repeated column names are made distinct."""

    columns: tuple[str, ...]
    rows: list[tuple[Any, ...]]
    #: There were more rows than the limit.
    truncated: bool = False
    #: Why the answer may not be what was meant, and what to write instead.
    warnings: tuple[str, ...] = ()

    def table(self) -> "Table":
        return self


class Rows(list[Row], _Tabular, Generic[Row]):
    """A list of results of one type."""

    def __init__(
        self,
        kind: type[Row],
        rows: Iterable[Row] = (),
        next_cursor: str | None = None,
        warnings: Iterable[str] = (),
    ) -> None:
        super().__init__(rows)
        self._kind = kind
        #: Give it as `cursor` to get the next page. None on the last one.
        self.next_cursor = next_cursor
        #: What was left out, and why.
        self.warnings = tuple(warnings)

    def table(self) -> Table:
        """Convert to a `Table` with a column per field, and one per key of each row's `values`."""
        names = [field.name for field in dataclasses.fields(self._kind)]  # type: ignore[arg-type]
        fields = [name for name in names if name != "values"]
        chosen = [getattr(row, "values", {}) for row in self]
        keys = list(dict.fromkeys(key for values in chosen for key in values if key not in fields))
        return Table(
            (*fields, *keys),
            [
                (*(_to_builtins(getattr(row, name)) for name in fields), *map(values.get, keys))
                for row, values in zip(self, chosen, strict=True)
            ],
            warnings=self.warnings,
        )


def _to_builtins(value: Any) -> Any:
    """Convert tuples to lists and dataclasses to dicts."""
    if isinstance(value, tuple | list):
        return [_to_builtins(item) for item in value]
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        return dataclasses.asdict(value)
    return value


def to_json_types(value: Any) -> Any:
    """Convert a result to plain lists, dicts and text. NaN and infinity become None."""
    if isinstance(value, float):
        return value if math.isfinite(value) else None
    if isinstance(value, datetime):
        return value.replace(tzinfo=None).isoformat(timespec="microseconds") + "Z"
    if isinstance(value, list | tuple):
        return [to_json_types(item) for item in value]
    if isinstance(value, dict):
        return {key: to_json_types(item) for key, item in value.items()}
    return to_json_types(vars(value)) if hasattr(value, "__dataclass_fields__") else value


def _of_one_type(cells: list[Any]) -> list[Any]:
    """Turn a column into JSON text if it mixes types or holds dicts, as frames need one type."""
    import json

    kinds = {type(cell) for cell in cells if cell is not None}
    if dict not in kinds and (len(kinds) <= 1 or kinds == {int, float}):
        return cells
    return [c if c is None or isinstance(c, str) else json.dumps(c, default=str) for c in cells]


Scope: TypeAlias = Literal["read", "push", "write"]


class Token(Result):
    """A token for the HTTP API. Its secret is not stored."""

    token_id: int
    name: str
    scope: Scope
    created_at: datetime
    revoked_at: datetime | None


class SchemaVersion(Result):
    """A database's schema revision (None if it is empty), and the one that this release writes."""

    database: str
    current: str | None
    latest: str
    #: The copy that an upgrade made of an older SQLite file.
    backup: str | None = None


@dataclass(frozen=True)
class Column:
    """One column of a public relation. Integers have 64 bits, and timestamps are UTC."""

    name: str
    type: Literal["integer", "double", "text", "boolean", "timestamp", "json"]
    comment: str


@dataclass(frozen=True)
class Relation:
    """One public table or view."""

    name: str
    comment: str
    columns: tuple[Column, ...]


@dataclass(frozen=True)
class Recipe:
    """A query of the cookbook. It runs on SQLite, PostgreSQL and the exports."""

    name: str
    question: str
    sql: str
