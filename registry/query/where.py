"""Parses the filter language of `--where` into SQL with bound values."""

import difflib
import math
import operator
import re
import string
from collections.abc import Iterator, Sequence
from datetime import UTC, datetime

import sqlalchemy as sa

from registry.base.wording import list_some
from registry.errors import InvalidInputError
from registry.query.fields import Expression, Field, Fields
from registry.store import values
from registry.store.rows import Test, among
from registry.store.tables import RunRow

_TOKEN = re.compile(
    r"""\s*(?:(?P<word>(?i:max|min|last)\((?:"[^"]*"|'[^']*'|(?:[^()]|\([^()]*\))*)\))
    |(?P<quoted>'(?:[^']|'')*'|"(?:[^"]|"")*")
    |(?P<sign><=|>=|!=|<>|==|[=<>~(),])
    |(?P<bare>[^\s=<>!~(),'"]+))""",
    re.VERBOSE,
)
_EQUALITIES = ("=", "==", "!=", "<>")
_ORDERS = {"<": operator.lt, "<=": operator.le, ">": operator.gt, ">=": operator.ge}
_MOST_CHARACTERS = 4000
_DAY = 86_400
_MOST_TESTS = 100
_MOST_NESTING = 10
_ASCII_LOWER = str.maketrans(string.ascii_uppercase, string.ascii_lowercase)
_NO_NUMBER = sa.cast(sa.null(), sa.Double)
_EXAMPLE = "learning_rate < 1e-3 and (status = finished or tag in (keep, paper))"


def condition(fields: Fields, text: str) -> Test:
    """Parse a filter into a SQL condition."""
    return _FilterParser(fields, text).parse()


def unknown_values(fields: Fields, text: str) -> Iterator[str]:
    """Yield a warning for each text in a filter that no run has, since it may be mistyped."""
    parser = _FilterParser(fields, text)
    parser.parse()
    for name, wanted in parser.wanted_texts:
        if wanted not in (known := fields.texts(fields.find(name))):
            yield f"No run has {name} = {wanted}. {_suggestion(wanted, known)}".rstrip()


def _suggestion(wanted: str, known: Sequence[str]) -> str:
    """Suggest the known values that are closest to a text, or else name a few."""
    spellings = {each.casefold(): each for each in known}
    if close := difflib.get_close_matches(wanted.casefold()[:400], spellings, 2):
        return f"Did you mean {' or '.join(spellings[each] for each in close)}?"
    return f"There are: {list_some(known, 6)}." if known else ""


def contains(expression: Expression, text: str) -> Test:
    """Build the condition that an expression contains some text, in which * matches anything.

    It ignores the case of ASCII letters only, as both databases can.
    """
    pattern = re.sub(r"([\\%_])", r"\\\1", text[:400].translate(_ASCII_LOWER)).replace("*", "%")
    return sa.func.lower(expression).like(f"%{values.text(pattern)}%", escape="\\")


class _FilterParser:
    """A recursive-descent parser, in which NOT binds tightest, then AND, then OR."""

    def __init__(self, fields: Fields, text: str) -> None:
        self._fields = fields
        self._text = text = text.strip()
        self._tokens: list[str] = []
        self._tests = 0
        #: Each name that the filter tests for equality with a text, with that text.
        self.wanted_texts: list[tuple[str, str]] = []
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

    def parse(self) -> Test:
        found = self._parse_or(0)
        if self._tokens:
            raise self._error(f"expected AND or OR before {self._tokens[-1]}")
        return found

    def _error(self, cause: str) -> InvalidInputError:
        return InvalidInputError(f"In the filter '{self._text}': {cause}. Example: {_EXAMPLE}")

    def _accept(self, word: str) -> bool:
        """Consume the next token if it is this word, and return whether it was."""
        found = bool(self._tokens) and self._tokens[-1].lower() == word
        if found:
            self._tokens.pop()
        return found

    def _expect(self, word: str) -> None:
        if not self._accept(word):
            raise self._error(f"expected {word.upper()}")

    def _take_operand(self, what: str) -> str:
        """Consume a name or a value. `what` describes it in the error."""
        if not self._tokens or self._tokens[-1][0] in "=<>!~(),":
            raise self._error(f"expected {what}")
        return self._tokens.pop()

    def _parse_or(self, depth: int) -> Test:
        parts = [self._parse_and(depth)]
        while self._accept("or"):
            parts.append(self._parse_and(depth))
        return sa.or_(*parts)

    def _parse_and(self, depth: int) -> Test:
        parts = [self._parse_term(depth)]
        while self._accept("and"):
            parts.append(self._parse_term(depth))
        return sa.and_(*parts)

    def _parse_term(self, depth: int) -> Test:
        """Parse a negation, a filter in parentheses, or one comparison."""
        self._tests += 1
        if depth > _MOST_NESTING or self._tests > _MOST_TESTS:
            raise self._error(f"more than {_MOST_TESTS} tests or {_MOST_NESTING} levels")
        if self._accept("not"):
            return ~_is_true(self._parse_term(depth + 1))
        if self._accept("("):
            inner = self._parse_or(depth + 1)
            self._expect(")")
            return inner
        name = _unquoted(self._take_operand("a setting or column"))
        field = self._fields.find(name)
        parse = self._parse_comparison if field.groups is None else self._parse_group_comparison
        test, is_negated = parse(name, field)
        if field.of_run is not None:
            test = sa.exists().where(field.of_run, test).correlate(RunRow.table)
        return ~test if is_negated else test

    def _parse_group_comparison(self, name: str, field: Field) -> tuple[Test, bool]:
        """Parse a comparison that a run without the setting passes if any group does."""
        assert field.groups is not None
        unread = self._tokens.copy()
        own, is_negated = self._parse_comparison(name, field if field.forms else Field(_NO_NUMBER))
        rest, self._tokens = self._tokens, unread
        try:
            of_group, _ = self._parse_comparison(name, Field(field.groups.value()))
        except InvalidInputError:  # it is a test of text
            return own, is_negated
        finally:
            self._tokens = rest
        of_any = field.groups.aggregate_for_run(sa.func.max(sa.case((of_group, 1), else_=0))) == 1
        test: Test = sa.func.coalesce(of_any, own)
        return sa.case((_is_not_null(field), own), else_=test) if field.forms else test, is_negated

    def _parse_comparison(self, name: str, field: Field) -> tuple[Test, bool]:
        """Parse what follows a field's name. Returns the test and whether to negate it."""
        if field.is_flag and (not self._tokens or self._tokens[-1].lower() in ("and", "or", ")")):
            return field.forms[0] == "true", False
        if self._accept("is"):
            is_negated = not self._accept("not")
            self._expect("null")
            return _is_not_null(field), is_negated
        is_negated = self._accept("not")
        if self._accept("in"):
            self._expect("(")
            options = [self._take_operand("a value")]
            while self._accept(","):
                options.append(self._take_operand("a value"))
            self._expect(")")
            return self._equals_any(name, field, options), is_negated
        sign = self._tokens.pop() if self._tokens and not is_negated else ""
        if sign == "~" and field.text is not None:
            return contains(field.text, _unquoted(self._take_operand("a value"))), False
        if sign not in (*_EQUALITIES, *_ORDERS):
            raise self._error(f"expected =, !=, <, <=, >, >=, IN, IS or, for text, ~ after {name}")
        written = self._take_operand("a value")
        if sign in _EQUALITIES:
            is_negated = sign in ("!=", "<>")
            if written.lower() == "null":
                return _is_not_null(field), not is_negated
            if _is_day(field, written):
                expression, day = self._typed_operands(name, field, written)
                return (expression - day).between(0, _DAY - 1e-6), is_negated
            return self._equals_any(name, field, [written]), is_negated
        expression, value = self._typed_operands(name, field, written)
        if field.number is not None and isinstance(value, str) and written[0] not in "\"'":
            raise self._error(f"{written} is not a number; quote it to compare as text")
        if isinstance(value, float) and sign in ("<=", ">") and _is_day(field, written):
            sign = "<" if sign == "<=" else ">="  # a bare date includes its whole day
            value += _DAY
        return _ORDERS[sign](expression, value), False

    def _equals_any(self, name: str, field: Field, options: list[str]) -> Test:
        """Build the condition that a field equals one of the written values."""
        pairs = [self._typed_operands(name, field, written) for written in options]
        self.wanted_texts += [(name, value) for _, value in pairs if isinstance(value, str)]
        tests = [
            among(form, wanted)
            for form in field.forms
            if (wanted := [value for e, value in pairs if e is form])
        ]
        if field.number is not None and field.text is not None:
            # A setting that is text is unequal to every number, and not unknown.
            tests = [*map(_is_true, tests), sa.func.length(field.text) < 0]
        return sa.or_(*tests)

    def _typed_operands(
        self, name: str, field: Field, written: str
    ) -> tuple[Expression, float | str]:
        """Return the field's number or text form, and the written value in that type."""
        text = _unquoted(written)
        if field.number is not None:
            number = _parse_time(text) if field.is_time else _parse_number(text)
            if number is not None:
                return field.number, number
        if field.text is None:
            wanted = "a date such as 2025-01-31" if field.is_time else "a number"
            raise self._error(f"{name} needs {wanted}, not {written}")
        if choices := ("true", "false") if field.is_flag else field.choices:
            if text.lower() not in choices:
                raise InvalidInputError(f"{name} is never '{text}'. {_suggestion(text, choices)}")
            return field.text, text.lower()
        is_flag = field.number is not None and written.lower() in ("true", "false")
        return field.text, written.lower() if is_flag else text


def _is_true(test: Test) -> Test:
    """Wrap a condition so that it is false, and not NULL, where it is unknown."""
    return sa.func.coalesce(test, sa.false())


def _is_not_null(field: Field) -> Test:
    """Build the condition that a field has a value."""
    return field.forms[-1].is_not(None)


def _unquoted(token: str) -> str:
    quote = token[0]
    return token[1:-1].replace(quote * 2, quote) if quote in "\"'" else token


def _parse_number(text: str) -> float | None:
    try:
        number = float(text)
    except ValueError:
        return None
    return number if math.isfinite(number) and "_" not in text else None


def _is_day(field: Field, written: str) -> bool:
    """Return whether a time field is compared with a date that has no time of day."""
    return field.is_time and len(_unquoted(written)) <= len("2025-01-31")


def _parse_time(text: str) -> float | None:
    try:
        moment = datetime.fromisoformat(text)
        return (moment if moment.tzinfo else moment.replace(tzinfo=UTC)).timestamp()
    except (ValueError, OverflowError):
        return None
