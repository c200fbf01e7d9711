"""Declares a table and its row type in one place: a dataclass whose fields are the columns."""

import dataclasses
import typing
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from operator import attrgetter
from typing import Any, TypeVar, dataclass_transform

import sqlalchemy as sa

Row = TypeVar("Row")

metadata = sa.MetaData(
    naming_convention={
        "pk": "pk%(table_name)s",
        "fk": "fk%(table_name)s_%(column_0_N_name)s",
        "ix": "ix%(table_name)s_%(column_0_N_name)s",
        "uq": "uq%(table_name)s_%(column_0_N_name)s",
        "ck": "ck%(table_name)s_%(constraint_name)s",
    }
)

_TYPES: dict[type, sa.types.TypeEngine[Any]] = {
    # SQLite keeps a table in the order of its key only if the key is spelled INTEGER.
    int: sa.BigInteger().with_variant(sa.Integer(), "sqlite"),
    float: sa.Double(),
    # Byte order, so that text sorts and compares the same in every database.
    str: sa.Text().with_variant(sa.Text(collation="C"), "postgresql"),
    bool: sa.Boolean(),
    bytes: sa.LargeBinary(),
}


@dataclass(frozen=True)
class Layout:
    """How the rows of one type lie in their table."""

    table: str
    columns: tuple[str, ...]
    key: tuple[str, ...]
    booleans: tuple[str, ...]
    values_of: Callable[[Any], tuple[Any, ...]]
    key_of: Callable[[Any], tuple[Any, ...]]

    @cached_property
    def names(self) -> str:
        return ", ".join(f'"{name}"' for name in self.columns)

    @cached_property
    def by_key(self) -> str:
        return " AND ".join(f'"{name}" = ?' for name in self.key)

    @cached_property
    def select(self) -> str:
        return f"SELECT {self.names} FROM {self.table} WHERE "

    @cached_property
    def insert(self) -> str:
        return (
            f"INSERT INTO {self.table} ({self.names}) VALUES ({', '.join('?' * len(self.columns))})"
        )

    @cached_property
    def update(self) -> str:
        others = ", ".join(f'"{name}" = ?' for name in self.columns if name not in self.key)
        return f"UPDATE {self.table} SET {others} WHERE {self.by_key}"


#: Row types in an order in which their rows can be inserted.
LAYOUTS: dict[type, Layout] = {}


def _getter(names: Sequence[str]) -> Callable[[Any], tuple[Any, ...]]:
    get = attrgetter(*names)
    return get if len(names) > 1 else lambda row: (get(row),)


@dataclass_transform(kw_only_default=True)
def table(
    name: str,
    key: str,
    *,
    references: Mapping[str, str] | None = None,
    indexes: Sequence[str] = (),
    unique: Sequence[str] = (),
    unique_where: Mapping[str, str] | None = None,
    checks: Mapping[str, str] | None = None,
    clustered: bool = False,
) -> Callable[[type[Row]], type[Row]]:
    """Lists of columns are separated by spaces. A reference is to the other table's key."""

    def declare(cls: type[Row]) -> type[Row]:
        row = dataclass(slots=True, kw_only=True)(cls)
        fields = dataclasses.fields(row)  # type: ignore[arg-type]
        kinds = {f.name: typing.get_args(f.type) or (f.type,) for f in fields}
        parts: list[sa.schema.SchemaItem] = [
            sa.Column(column, _TYPES[kind[0]], nullable=len(kind) > 1, autoincrement=False)
            for column, kind in kinds.items()
        ]
        parts.append(sa.PrimaryKeyConstraint(*key.split()))
        for columns, other in (references or {}).items():
            target = metadata.tables[other].primary_key.columns
            parts.append(sa.ForeignKeyConstraint(columns.split(), list(target)))
        parts += [sa.Index(None, *columns.split()) for columns in indexes]
        parts += [sa.UniqueConstraint(*columns.split()) for columns in unique]
        for columns, condition in (unique_where or {}).items():
            where = sa.text(condition)
            label = f"uq{name}_{columns.replace(' ', '_')}"
            parts.append(
                sa.Index(
                    label, *columns.split(), unique=True, sqlite_where=where, postgresql_where=where
                )
            )
        parts += [sa.CheckConstraint(sql, name=label) for label, sql in (checks or {}).items()]
        sa.Table(name, metadata, *parts, sqlite_with_rowid=not clustered)
        LAYOUTS[row] = Layout(
            table=name,
            columns=tuple(kinds),
            key=tuple(key.split()),
            booleans=tuple(column for column, kind in kinds.items() if kind[0] is bool),
            values_of=_getter(list(kinds)),
            key_of=_getter(key.split()),
        )
        return row

    return declare
