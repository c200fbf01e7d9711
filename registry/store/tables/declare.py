"""Makes a SQLAlchemy table from a dataclass, so that a column is written down once.

On the class, a field is the table's `Column`: `select(RunRow.name)`. On a row, it is the value.
"""

import dataclasses
import typing
from collections.abc import Callable
from operator import attrgetter
from typing import TYPE_CHECKING, Any, ClassVar, Generic, TypeVar, dataclass_transform, overload

import sqlalchemy as sa

from registry.store import values

Value = TypeVar("Value")
AnyRow = TypeVar("AnyRow", bound="TableRow")

metadata = sa.MetaData(
    naming_convention={
        "pk": "pk%(table_name)s",
        "fk": "fk%(table_name)s_%(column_0_N_name)s",
        "ix": "ix%(table_name)s_%(column_0_N_name)s",
        "uq": "uq%(table_name)s_%(column_0_N_name)s",
        "ck": "ck%(table_name)s_%(constraint_name)s",
    }
)


class SafeText(sa.TypeDecorator[str]):
    """Sorts in byte order in every database, and never hands a driver a NUL or a surrogate."""

    impl = sa.Text().with_variant(sa.Text(collation="C"), "postgresql")
    cache_ok = True

    def process_bind_param(self, value: str | None, dialect: sa.Dialect) -> str | None:
        """Replace the characters that databases refuse, before text is sent."""
        return values.optional_text(value)


_TYPES: dict[type, sa.types.TypeEngine[Any]] = {
    # SQLite keeps a table in the order of its key only if the key is spelled INTEGER.
    int: sa.BigInteger().with_variant(sa.Integer(), "sqlite"),
    float: sa.Double(),
    str: SafeText(),
    bool: sa.Boolean(),
    bytes: sa.LargeBinary(),
}


class TableRow:
    """The base class of all tables' rows. Sharing its methods makes commands start sooner."""

    table: ClassVar[sa.Table]
    key_of: ClassVar["attrgetter[Any]"]
    _compared: ClassVar["attrgetter[Any]"]

    def __eq__(self, other: object) -> bool:
        if type(other) is not type(self):
            return False
        return self is other or self._compared(self) == self._compared(other)

    def __repr__(self) -> str:
        return f"{type(self).__name__}({vars(self)})"


class Col(Generic[Value]):
    """The annotation of a field: a `Column` on the class, and a value on a row."""

    if TYPE_CHECKING:

        @overload
        def __get__(self, row: None, kind: Any) -> sa.Column[Value]: ...
        @overload
        def __get__(self, row: TableRow, kind: Any) -> Value: ...
        def __get__(self, row: Any, kind: Any) -> Any: ...
        def __set__(self, row: TableRow, value: Value) -> None: ...


#: The default of a column that is unknown until it is set.
NULL: Any = None


def column(
    references: str | None = None,
    *,
    default: Any = dataclasses.MISSING,
    compare: bool = True,
    public: str | None = None,
    is_json: bool = False,
    **options: bool,
) -> Any:
    """Declare a column. `options` go to SQLAlchemy's `Column`.

    `public` is the comment of a column that the table's public view shows, in the order of the
    fields. With `compare=False`, a change to the column alone does not count as a changed row.
    """
    metadata = {"references": references, "options": options, "public": public, "is_json": is_json}
    return dataclasses.field(default=default, compare=compare, metadata=metadata)


@dataclass_transform(kw_only_default=True, field_specifiers=(column,))
def table(
    name: str, *constraints: sa.schema.SchemaItem, **options: Any
) -> Callable[[type[AnyRow]], type[AnyRow]]:
    """Make the decorated class a dataclass, and give it a SQLAlchemy table of this name."""

    def declare_table(kind: type[AnyRow]) -> type[AnyRow]:
        fields = dataclasses.fields(dataclasses.dataclass(kw_only=True, eq=False, repr=False)(kind))  # type: ignore[arg-type]
        kind._compared = attrgetter(*(field.name for field in fields if field.compare))
        columns = map(_sql_column, fields)
        kind.table = sa.Table(name, metadata, *columns, *constraints, info={"row": kind}, **options)
        for each in kind.table.columns:
            setattr(kind, each.name, each)
        kind.key_of = attrgetter(*kind.table.primary_key.columns.keys())
        return kind

    return declare_table


def _sql_column(field: dataclasses.Field[Any]) -> sa.Column[Any]:
    """Build the SQLAlchemy column for a field of a table's dataclass."""
    (annotated,) = typing.get_args(field.type)
    kind, *optional = typing.get_args(annotated) or (annotated,)
    target = field.metadata.get("references")
    info = {}
    if comment := field.metadata.get("public"):
        info["public"] = _public_type(field, kind), comment
    return sa.Column(
        field.name,
        _TYPES[kind],
        *([sa.ForeignKey(target)] if target else []),
        nullable=bool(optional),
        autoincrement=False,
        info=info,
        **field.metadata.get("options", {}),
    )


def _public_type(field: dataclasses.Field[Any], kind: type) -> str:
    """Return the type that the public views give a column, such as "timestamp" or "json"."""
    if field.metadata["is_json"]:
        return "json"
    if kind is float and field.name.endswith("_at"):
        return "timestamp"
    return {int: "integer", float: "double", str: "text", bool: "boolean"}[kind]


def of_behavior() -> sa.ForeignKeyConstraint:
    """Make the foreign key from `run_id` and `behavior` to the table of behaviors."""
    names = ["run_id", "behavior"]
    return sa.ForeignKeyConstraint(names, [f"_behaviors.{name}" for name in names])


def one_of(name: str, *allowed: str, label: str | None = None) -> sa.CheckConstraint:
    """Make a check constraint that limits a column to the allowed values."""
    return sa.CheckConstraint(f"{name} IN {allowed}", label or name)


def unique_where(label: str, condition: str, *names: str) -> sa.Index:
    """Make a unique index over the rows that meet an SQL condition.

    Naming PostgreSQL here would import its dialect for every command, so `migrations/env.py` does.
    """
    return sa.Index(label, *names, unique=True, sqlite_where=sa.text(condition))


ACTOR = "Who did it: the token's name over HTTP, else the login name."
RUN = "_runs.run_id"
CHECKPOINT = "_checkpoints.checkpoint_id"
