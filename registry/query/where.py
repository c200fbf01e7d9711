"""The filter language of `runs --where`, turned into SQL with bound values."""

import math
import re
import string
from datetime import UTC, datetime

from registry.errors import InvalidInputError
from registry.query.fields import Field, Fields, Sql, joined

_TOKEN = re.compile(
    r"""\s*(?:(?P<word>(?i:max|min|last)\((?:"[^"]*"|'[^']*'|(?:[^()]|\([^()]*\))*)\))
    |(?P<quoted>'(?:[^']|'')*'|"(?:[^"]|"")*")
    |(?P<sign><=|>=|!=|<>|==|[=<>~(),])
    |(?P<bare>[^\s=<>!~(),'"]+))""",
    re.VERBOSE,
)
_COMPARISONS = {"=": "=", "==": "=", "!=": "<>", "<>": "<>"} | {
    s: s for s in ("<", "<=", ">", ">=")
}
_MOST_CHARACTERS = 4000
_DAY = 86_400
_MOST_TESTS = 100
_MOST_NESTING = 10
_ASCII_LOWER = str.maketrans(string.ascii_uppercase, string.ascii_lowercase)
_EXAMPLE = "learning_rate < 1e-3 and (status = finished or tag in (keep, paper))"


def condition(fields: Fields, text: str) -> Sql:
    return _Parser(fields, text).parse()


def contains(expression: Sql, text: str) -> Sql:
    """Ignoring the case of ASCII letters, as both databases do. A * matches anything."""
    pattern = re.sub(r"([\\%_])", r"\\\1", text[:400].translate(_ASCII_LOWER)).replace("*", "%")
    return expression.inside(r"lower({}) LIKE ? ESCAPE '\'", f"%{pattern}%")


class _Parser:
    def __init__(self, fields: Fields, text: str) -> None:
        self._fields = fields
        self._text = text = text.strip()
        self._tokens: list[str] = []
        self._tests = 0
        if len(text) > _MOST_CHARACTERS:
            raise InvalidInputError(f"A filter can have at most {_MOST_CHARACTERS} characters.")
        position = 0
        while position < len(text):
            token = _TOKEN.match(text, position)
            if token is None:
                raise self._error(f"cannot read {text[position:].strip()}")
            self._tokens.append(token[0].strip())
            position = token.end()
        self._tokens.reverse()

    def parse(self) -> Sql:
        found = self._any(0)
        if self._tokens:
            raise self._error(f"expected AND or OR before {self._tokens[-1]}")
        return found

    def _error(self, cause: str) -> InvalidInputError:
        return InvalidInputError(f"In the filter '{self._text}': {cause}. Example: {_EXAMPLE}")

    def _accept(self, word: str) -> bool:
        found = bool(self._tokens) and self._tokens[-1].lower() == word
        if found:
            self._tokens.pop()
        return found

    def _expect(self, word: str) -> None:
        if not self._accept(word):
            raise self._error(f"expected {word.upper()}")

    def _operand(self, what: str) -> str:
        if not self._tokens or self._tokens[-1][0] in "=<>!~(),":
            raise self._error(f"expected {what}")
        return self._tokens.pop()

    def _any(self, depth: int) -> Sql:
        parts = [self._all(depth)]
        while self._accept("or"):
            parts.append(self._all(depth))
        return joined(" OR ", parts).inside("({})")

    def _all(self, depth: int) -> Sql:
        parts = [self._one(depth)]
        while self._accept("and"):
            parts.append(self._one(depth))
        return joined(" AND ", parts)

    def _one(self, depth: int) -> Sql:
        self._tests += 1
        if depth > _MOST_NESTING or self._tests > _MOST_TESTS:
            raise self._error(f"more than {_MOST_TESTS} tests or {_MOST_NESTING} levels")
        if self._accept("not"):
            return self._one(depth + 1).inside("NOT coalesce({}, FALSE)")
        if self._accept("("):
            inner = self._any(depth + 1)
            self._expect(")")
            return inner
        name = _unquoted(self._operand("a setting or column"))
        field = self._fields.find(name)
        test, is_negated = self._test(name, field)
        if field.among is not None:
            test = test.inside(f"EXISTS (SELECT 1 FROM {field.among} AND {{}})")
        return test.inside("NOT ({})") if is_negated else test

    def _test(self, name: str, field: Field) -> tuple[Sql, bool]:
        """The test, and whether its opposite is meant."""
        if self._accept("is"):
            is_negated = not self._accept("not")
            self._expect("null")
            return _known(field), is_negated
        is_negated = self._accept("not")
        if self._accept("in"):
            self._expect("(")
            options = [self._operand("a value")]
            while self._accept(","):
                options.append(self._operand("a value"))
            self._expect(")")
            return self._among(name, field, options), is_negated
        sign = self._tokens.pop() if self._tokens and not is_negated else ""
        if sign == "~" and field.text is not None:
            return contains(field.text, _unquoted(self._operand("a value"))), False
        if sign not in _COMPARISONS:
            raise self._error(f"expected =, !=, <, <=, >, >=, IN, IS or, for text, ~ after {name}")
        sign, written = _COMPARISONS[sign], self._operand("a value")
        if sign in ("=", "<>"):
            if written.lower() == "null":
                return _known(field), sign == "="
            if _is_day(field, written):
                expression, day = self._pair(name, field, written)
                return expression.inside("{} - ? BETWEEN 0 AND ?", day, _DAY - 1e-6), sign == "<>"
            return self._among(name, field, [written]), sign == "<>"
        expression, value = self._pair(name, field, written)
        if field.number is not None and isinstance(value, str) and written[0] not in "\"'":
            raise self._error(f"{written} is not a number; quote it to compare as text")
        if isinstance(value, float) and sign in ("<=", ">") and _is_day(field, written):
            sign, value = "<" if sign == "<=" else ">=", value + _DAY
        return expression.inside(f"{{}} {sign} ?", value), False

    def _among(self, name: str, field: Field, options: list[str]) -> Sql:
        pairs = [self._pair(name, field, written) for written in options]
        tests = [
            form.inside("{} IN ?", wanted)
            for form in (field.number, field.text)
            if form is not None and (wanted := [value for e, value in pairs if e is form])
        ]
        if field.number is not None and field.text is not None:
            # A setting that is text is unequal to every number, and not unknown.
            tests = [*(test.inside("coalesce({}, FALSE)") for test in tests), _never(field.text)]
        return joined(" OR ", tests).inside("({})")

    def _pair(self, name: str, field: Field, written: str) -> tuple[Sql, float | str]:
        text = _unquoted(written)
        if field.number is not None:
            number = _moment(text) if field.is_time else _number(text)
            if number is not None:
                return field.number, number
        if field.text is None:
            wanted = "a date such as 2025-01-31" if field.is_time else "a number"
            raise self._error(f"{name} needs {wanted}, not {written}")
        is_flag = field.number is not None and written.lower() in ("true", "false")
        return field.text, written.lower() if is_flag else text


def _never(text: Sql) -> Sql:
    """False where the setting exists, and NULL where it doesn't."""
    return text.inside("length({}) < 0")


def _known(field: Field) -> Sql:
    expression = field.text or field.number
    assert expression is not None
    return expression.inside("{} IS NOT NULL")


def _unquoted(token: str) -> str:
    quote = token[0]
    return token[1:-1].replace(quote * 2, quote) if quote in "\"'" else token


def _number(text: str) -> float | None:
    try:
        number = float(text)
    except ValueError:
        return None
    return number if math.isfinite(number) and "_" not in text else None


def _is_day(field: Field, written: str) -> bool:
    return field.is_time and len(_unquoted(written)) <= len("2025-01-31")


def _moment(text: str) -> float | None:
    try:
        moment = datetime.fromisoformat(text)
        return (moment if moment.tzinfo else moment.replace(tzinfo=UTC)).timestamp()
    except (ValueError, OverflowError):
        return None
