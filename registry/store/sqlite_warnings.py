"""Warns where SQLite runs a query without complaint, but not as it was meant.

sqlglot takes a tenth of a second to import, so callers first check that there is something to find.
"""

import re
import sqlite3
from collections.abc import Collection, Iterator
from contextlib import suppress
from datetime import UTC, datetime
from difflib import get_close_matches
from time import monotonic

import sqlglot
from sqlglot import exp

from registry.store.parameters import Parameters, numbered, tokenize, with_comment_closed
from registry.store.relations import RELATIONS

_MOST_WARNINGS = 10
#: The parser backtracks, so this bounds its time. A larger query gets no warning about times.
_MOST_NODES = 20_000


def parse(sql: str, parameters: Parameters = None) -> exp.Expr:
    """Parse a query that SQLite has accepted, with its parameters' values written into it.

    The tree is empty if sqlglot cannot read it.
    """
    if not re.search(r"(?i)\bexplain\b", sql):  # sqlglot would log that it cannot
        with suppress(sqlglot.errors.SqlglotError, RecursionError):
            sql, bound = numbered(sql, parameters, "sqlite")
            for position, value in enumerate(bound, 1):
                sql = sql.replace(f" ${position} ", f" {exp.convert(value).sql('sqlite')} ")
            return sqlglot.parse_one(with_comment_closed(sql), "sqlite", max_nodes=_MOST_NODES)
    return exp.Null()


def own_names(query: exp.Expr) -> Iterator[str]:
    """Yield the names that a query gives to its own values, as an alias or in a WITH."""
    for alias in query.find_all(exp.Alias):
        if not isinstance(alias.this, exp.Column) or alias.this.name.lower() != alias.alias.lower():
            yield alias.alias.lower()
    for table in query.find_all(exp.TableAlias):
        yield from (column.name.lower() for column in table.columns)


def query_warnings(
    connection: sqlite3.Connection,
    sql: str,
    query: exp.Expr,
    times: Collection[str],
    deadline: float,
) -> list[str]:
    """Warn of quoted names taken for text, and of misuses of settings and of `times` columns."""
    found = dict.fromkeys(_names_taken_for_text(connection, sql, deadline))
    with suppress(RecursionError):  # a newer SQLite takes deeper expressions than Python does
        found |= dict.fromkeys(_time_warnings(query, set(times)))
        found |= dict.fromkeys(_setting_warnings(query))
    return list(found)[:_MOST_WARNINGS]


def _names_taken_for_text(
    connection: sqlite3.Connection, sql: str, deadline: float
) -> Iterator[str]:
    """Warn of each double-quoted name that matches no column, and so became a string.

    A name in backticks never turns into a string, so SQLite then says whether it is unknown.
    """
    if '"' not in sql:
        return
    quoted = [(start, end) for start, end in tokenize(sql) if sql[start] == '"']
    if not _lacks_column(connection, _in_backticks(sql, quoted)):
        return
    for start, end in quoted:
        if monotonic() > deadline:
            return
        if _lacks_column(connection, _in_backticks(sql, [(start, end)])):
            name = _unquoted(sql[start:end])
            text = "'" + name.replace("'", "''") + "'"
            yield (
                f"{sql[start:end]} names no column here, so SQLite took it for the text {text}. "
                f"{_suggest_column(name, sql)}For text, write {text}."
            )


def _unquoted(token: str) -> str:
    return token[1:-1].replace('""', '"')


def _in_backticks(sql: str, spans: list[tuple[int, int]]) -> str:
    """Rewrite the double-quoted names at these places with backticks."""
    parts, done = [], 0
    for start, end in spans:
        parts.append(f"{sql[done:start]} `{_unquoted(sql[start:end]).replace('`', '``')}` ")
        done = end
    return "".join(parts) + sql[done:]


def _lacks_column(connection: sqlite3.Connection, sql: str) -> bool:
    """Return whether SQLite refuses a query for an unknown column."""
    try:
        connection.execute(f"EXPLAIN {sql}").close()
    except sqlite3.Error as error:
        return str(error).startswith("no such column")
    return False


def _suggest_column(name: str, sql: str) -> str:
    """Suggest a column with a similar name, preferring the relations that the query names."""
    words = set(re.findall(r"\w+", sql.lower()))
    named = [relation for relation in RELATIONS.values() if relation.name in words]
    for relations in (named, RELATIONS.values()):
        homes = {c.name: r.name for r in reversed(list(relations)) for c in r.columns}
        for close in get_close_matches(name.lower(), homes, 1, 0.8):
            return f"Did you mean {close}, of {homes[close]}? "
    return ""


#: For each relation with a column `value`: whether that is text, with `number` beside it.
_IS_VALUE_TEXT = {
    relation.name: column.type == "text"
    for relation in RELATIONS.values()
    for column in relation.columns
    if column.name == "value"
}


def _setting_warnings(query: exp.Expr) -> Iterator[str]:
    """Yield a warning wherever a setting's text is compared with a number."""
    for left, sign, right in (each for node in query.dfs() for each in _comparisons(node)):
        for value, other in ((left, right), (right, left)):
            is_quoted_number = other.is_string and re.fullmatch(r"-?[\d.]+(e-?\d+)?", other.name)
            is_number = other.is_number or (is_quoted_number and sign not in ("=", "like"))
            if is_number and _is_setting_text(value):
                number = _text(exp.column("number", value.args.get("table")))
                yield (
                    f"SQLite compares {_text(value)} with {_text(other)} as text, in which '64' is "
                    f"above '100' and '1e-3' is not '0.001'. Write {number} in its place."
                )


def _is_setting_text(node: exp.Expr) -> bool:
    """Return whether a node is the column `value` of settings, and not of metrics or results."""
    if not isinstance(node, exp.Column) or node.name.lower() != "value":
        return False
    for scope in (node.parent_select or node.root(), node.root()):
        tables = [each for each in scope.find_all(exp.Table) if each.name.lower() in _IS_VALUE_TEXT]
        named = [each for each in tables if each.alias_or_name.lower() == node.table.lower()]
        own = [each for each in tables if each.parent_select is node.parent_select]
        if sources := named or own or tables:
            return all(_IS_VALUE_TEXT[each.name.lower()] for each in sources)
    return False


_STORED = "%Y-%m-%dT%H:%M:%S.%fZ"
_SIGNS: dict[type, str] = {
    exp.LT: "<",
    exp.LTE: "<=",
    exp.GT: ">",
    exp.GTE: ">=",
    exp.EQ: "=",
    exp.NEQ: "=",
}
_FLIPPED = str.maketrans("<>", "><")
#: These give a time if their first argument is one.
_WRAPPERS = (exp.Paren, exp.Subquery, exp.Alias, exp.Window, exp.Filter, exp.Coalesce, exp.Nullif)
_PICKERS = (exp.Min, exp.Max, exp.Lag, exp.Lead, exp.FirstValue, exp.LastValue)
_DAY = r"\d{4}-\d\d-\d\d"
_MONTH = re.compile(r"\d{4}(-\d\d)?")
_SPACED = re.compile(f"{_DAY} ")
_WHOLE = re.compile(rf"{_DAY}T\d\d:\d\d:\d\d\.\d{{6}}Z")
#: Among the stored times, these sort within a second of where they belong.
_SORTS_RIGHT = re.compile(rf"{_DAY}(T\d\d(:\d\d(:\d\d(\.\d+)?(Z|\+00:00)?)?)?| 00:00(:00)?)?")


def _time_warnings(query: exp.Expr, times: set[str]) -> Iterator[str]:
    """Yield a warning wherever a query uses a timestamp in a way that SQLite gets wrong.

    On SQLite a time is text: it compares letter by letter, and in arithmetic it is its year.
    """
    # `max(ended_at) AS last` adds a name, and `julianday(ended_at) AS ended_at` takes one away.
    for alias in reversed(list(query.find_all(exp.Alias))):
        (times.add if _is_time(alias.this, times) else times.discard)(alias.alias.lower())
    for node in query.dfs():
        if isinstance(node, exp.Add | exp.Sub | exp.Mul | exp.Div | exp.Mod):
            yield from _arithmetic_warnings(node, times)
        elif _function(node) in ("avg", "sum", "total"):
            for time in (_text(each) for each in node.iter_expressions() if _is_time(each, times)):
                yield _year_warning(_text(node), f"{_function(node)}(julianday({time})), in days")
        elif isinstance(node, exp.Cast) and _is_time(node.this, times):
            if node.to.is_type(*exp.DataType.NUMERIC_TYPES, *exp.DataType.TEMPORAL_TYPES):
                time = _text(node.this)
                form = f"date({time}), datetime({time}) or julianday({time})"
                yield _year_warning(f"The cast of {time}", form)
        for left, sign, right in _comparisons(node):
            if _is_time(left, times):
                yield from _comparison_warnings(_text(left), sign, right)
            elif _is_time(right, times):
                yield from _comparison_warnings(_text(right), sign.translate(_FLIPPED), left)


def _text(node: exp.Expr) -> str:
    """Write a part of a query as SQL again."""
    quiet = sqlglot.ErrorLevel.IGNORE
    return node.sql("sqlite", normalize_functions="lower", comments=False, unsupported_level=quiet)


def _function(node: exp.Expr) -> str | None:
    """Return the name of the function that a node calls, in lower case."""
    if isinstance(node, exp.Anonymous):
        return node.name.lower()
    return node.sql_name().lower() if isinstance(node, exp.Func) else None


def _is_time(node: exp.Expr, times: Collection[str]) -> bool:
    """Return whether a node is a timestamp column, or passes one through."""
    if isinstance(node, exp.Column):
        return node.name.lower() in times
    if isinstance(node, exp.Select | exp.Distinct):
        return any(_is_time(each, times) for each in node.expressions[:1])
    return isinstance(node, _WRAPPERS + _PICKERS) and _is_time(node.this, times)


def _is_dated(node: exp.Expr) -> bool:
    """Return whether a node gives a date or a time as text, without being a timestamp column."""
    is_call = _function(node) in ("date", "datetime", "current_date", "current_timestamp")
    return is_call or (node.is_string and _parse_time(node.name) is not None)


def _arithmetic_warnings(node: exp.Binary, times: Collection[str]) -> Iterator[str]:
    """Yield a warning if a sum, difference, product or quotient has a time on either side."""
    sides = node.left, node.right
    misused = [side for side in sides if _is_time(side, times)]
    if isinstance(node, exp.Sub) and _function(node.left) in ("date", "datetime"):
        misused.insert(0, node.left)
    if misused and isinstance(node, exp.Sub) and all(s in misused or _is_dated(s) for s in sides):
        form = f"(julianday({_text(node.left)}) - julianday({_text(node.right)})) * 24, in hours"
        yield _year_warning(_text(node), form)
    else:
        for time in map(_text, misused):
            yield _year_warning(f"Arithmetic on {time}", f"julianday({time}), in days")


def _comparisons(node: exp.Expr) -> list[tuple[exp.Expr, str, exp.Expr]]:
    """List the comparisons that a node makes, each as its left side, its sign and its right."""
    if isinstance(node, exp.Between):
        return [(node.this, ">=", node.args["low"]), (node.this, "<=", node.args["high"])]
    if isinstance(node, exp.In):
        return [
            (node.this, "=", each) for each in node.expressions if isinstance(each, exp.Literal)
        ]
    sign = "like" if isinstance(node, exp.Like) else _SIGNS.get(type(node))
    return [(node.this, sign, node.expression)] if sign else []


def _parse_time(text: str) -> datetime | None:
    try:
        moment = datetime.fromisoformat(text)
        return moment.astimezone(UTC) if moment.tzinfo else moment
    except (ValueError, OverflowError):
        return None


def _comparison_warnings(time: str, sign: str, other: exp.Expr) -> Iterator[str]:
    """Yield a warning if comparing a time column with `other` gives a wrong answer."""
    function = _function(other)
    start = f"SQLite compares {time} with {_text(other)} as text, and {time} has the form "
    start += "2025-01-31T10:00:00.000000Z"
    if function in ("datetime", "current_timestamp"):  # these have a space for our T
        yield f"{start}. Write datetime({time}) in place of {time}."
    elif function in ("julianday", "unixepoch") or other.is_number:
        form = f"{function or 'unixepoch'}({time})"
        if not function and sqlite3.sqlite_version_info < (3, 38):
            form = f"CAST(strftime('%s', {time}) AS INTEGER)"
        yield (
            f"{time} is text, which SQLite puts above every number, such as {_text(other)}. "
            f"Compare {form}, or quote a date: '2025-01-31'."
        )
    elif function in ("date", "current_date"):
        if sign == "=":
            yield f"{start}. For that day, write date({time}) in place of {time}."
    elif other.is_string and (text := other.name) and not _WHOLE.fullmatch(text):
        if sign == "like":
            if _SPACED.match(text):
                yield f"{start}. Write '{text.replace(' ', 'T', 1)}'."
        elif (sign != "=" and _SORTS_RIGHT.fullmatch(text)) or (
            sign in ("<", ">=") and _MONTH.fullmatch(text)
        ):
            return
        elif (moment := _parse_time(text)) is None:
            yield f"{start}. Write the time in that form."
        elif re.fullmatch(_DAY, text):
            yield f"{start}. For that day, write date({time}) in place of {time}."
        else:
            yield f"{start}. Write '{moment.strftime(_STORED)}'."


def _year_warning(what: str, form: str) -> str:
    """Word the warning that SQLite reads only the year when it uses a time as a number."""
    return f"{what} uses only the year, since a time is text on SQLite. Write {form}."
