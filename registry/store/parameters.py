"""Finds the tokens of a user's query, so that `?` and `:name` bind values on every engine."""

from collections.abc import Sequence
from itertools import pairwise
from typing import Any, TypeAlias

from registry.errors import InvalidInputError
from registry.store import values

#: A list has a value for each `?`, and a dict one for each `:name`.
Parameters: TypeAlias = (
    Sequence[bool | int | float | str | None] | dict[str, bool | int | float | str | None] | None
)


def check_parameters(parameters: Parameters) -> None:
    """Raise `InvalidInputError` unless each value is one that all engines take."""
    if not isinstance(parameters, list | tuple | dict | None):
        raise InvalidInputError("A query's parameters are a list for ?, or a dict for :name.")
    for value in parameters.values() if isinstance(parameters, dict) else parameters or ():
        if isinstance(value, int):
            is_valid = -(2**63) <= value < 2**63
        elif isinstance(value, str):
            is_valid = values.text(value) == value
        else:
            is_valid = isinstance(value, float | None)
        if not is_valid:
            raise InvalidInputError(
                f"A parameter is text, a 64-bit number, a boolean or None, not {value!r:.60}."
            )


def numbered(sql: str, parameters: Parameters, dialect: str) -> tuple[str, list[Any]]:
    """Rewrite a query's placeholders as $1, $2 and so on, and return it with their values."""
    if not parameters:
        return sql, []
    tokens = tokenize(sql, dialect)
    if isinstance(parameters, dict):
        places = [
            (start, end, parameters[sql[name:end]])
            for (start, after), (name, end) in pairwise(tokens)
            if sql[start:after] == ":" and after == name and sql[name:end] in parameters
        ]
    else:
        marks = [start for start, end in tokens if sql[start:end] in ("?", "?::")]
        if len(marks) != len(parameters):
            raise InvalidInputError(
                f"The query has {len(marks)} ? and got {len(parameters)} parameters."
            )
        places = [(at, at + 1, value) for at, value in zip(marks, parameters, strict=True)]
    parts, done = [], 0
    for position, (start, end, _) in enumerate(places, 1):
        parts.append(f"{sql[done:start]} ${position} ")
        done = end
    return "".join(parts) + sql[done:], [value for *_, value in places]


def tokenize(sql: str, dialect: str = "sqlite") -> list[tuple[int, int]]:
    """Return where each token starts and ends, without comments. Empty if a quote is left open."""
    import sqlglot  # slow to load

    try:
        tokens = sqlglot.tokenize(with_comment_closed(sql), read=dialect)
    except sqlglot.TokenError:
        return []
    return [(token.start, token.end + 1) for token in tokens if token.end < len(sql)]


def with_comment_closed(sql: str) -> str:
    """Close a last comment, which SQLite allows to stay open and sqlglot does not."""
    return f"{sql}\n/**/"
