"""Formats numbers, lists, settings and users' text for people to read."""

import math
import re
import shlex
from collections import Counter
from collections.abc import Iterable, Sequence
from datetime import datetime
from typing import Any

_LONGEST_VALUE = 28
#: Control characters could move the cursor, and the others reorder what follows.
_UNPRINTABLE = re.compile("[\x00-\x1f\x7f-\x9f\u2028\u2029\u202a-\u202e\u2066-\u2069]")
#: What Markdown would take for markup. An underscore inside a word is not.
_MARKUP = re.compile(r"[\\`*\[\]<|~$&#]|(?<!-)>|(?<![^\W_])_|_(?![^\W_])|^[-+]|(?<=^\d)\.(?= )")


def printable(text: str) -> str:
    """Escape control characters, so that text cannot move the cursor or reorder a line."""
    return _UNPRINTABLE.sub(lambda match: ascii(match[0])[1:-1], text)


def markdown_text(text: str) -> str:
    """Escape text so that Markdown shows it as it is."""
    return _MARKUP.sub(r"\\\g<0>", printable(text))


def mermaid_label(text: str) -> str:
    """Escape text for use in a Mermaid label."""
    return re.sub(r"[^\w ./,-]", lambda match: f"#{ord(match[0])};", printable(text))


def counted(count: int, noun: str) -> str:
    """Format a count with its noun, as in "1 run" or "1,200 runs"."""
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def number(value: float, digits: int = 6) -> str:
    """Format a number to `digits` significant digits, but a large one in full."""
    rounded = f"{value:.{digits}g}"
    return f"{value:.0f}" if "e+" in rounded and abs(value) < 1e15 else rounded


def format_value(value: Any) -> str:
    """Format any value as one line of text for a table."""
    if value is None:
        return ""
    if isinstance(value, bool):
        return "yes" if value else "no"
    if isinstance(value, float):
        return number(value)
    if isinstance(value, datetime):
        return value.strftime("%Y-%m-%d %H:%M:%SZ")
    if isinstance(value, list | tuple):
        return ", ".join(map(format_value, value))
    if hasattr(value, "__dataclass_fields__"):
        return format_value(vars(value))
    if isinstance(value, dict):
        if value.keys() == {"section", "key", "before", "after"}:
            sides = (format_value(value[side]) or "none" for side in ("before", "after"))
            return f"{format_value(value['key'])}: {' -> '.join(sides)}"
        return " ".join(f"{format_value(key)}={format_value(item)}" for key, item in value.items())
    return printable(str(value))


def size(count: float) -> str:
    """Format a number of bytes, as in "1.49 GB"."""
    for unit in ("B", "kB", "MB", "GB"):
        if abs(count) < 999.5:
            return f"{count:.3g} {unit}"
        count /= 1000
    return f"{count:,.1f} TB"


def duration(hours: float) -> str:
    """Format hours as "4.2 s", "12 min" or "3.5 h". Training is not counted in days."""
    for amount, unit in ((hours * 3600, "s"), (hours * 60, "min")):
        if abs(amount) < 59.5:
            return f"{amount:.2g} {unit}"
    return f"{hours:.2g} h" if abs(hours) < 9.95 else f"{hours:,.0f} h"


def distinguishable(*numbers: float, digits: int = 4) -> list[str]:
    """Format numbers with as many digits as it takes for different ones to look different."""
    while len({f"{each:.{digits}g}" for each in numbers}) < len(set(numbers)):
        digits += 1
    return [number(each, digits) for each in numbers]


def list_some(names: Sequence[str], most: int = 3) -> str:
    """Join the first few names, as in "a, b, c and 4 more". A single further one is named."""
    shown = (
        list(names) if len(names) <= most + 1 else [*names[:most], f"{len(names) - most:,} more"]
    )
    return " and ".join(filter(None, [", ".join(shown[:-1]), *shown[-1:]]))


def short_keys(keys: Iterable[str]) -> dict[str, str]:
    """Map each dotted key to its shortest ending that no other key has."""
    parts = {key: key.split(".") for key in keys}
    ends = {
        key: [".".join(each[at:]) for at in range(len(each))][::-1] for key, each in parts.items()
    }
    counts = Counter(end for found in ends.values() for end in found)
    return {
        key: key if "[" in key else next((end for end in found if counts[end] == 1), key)
        for key, found in ends.items()
    }


def short_value(text: str | None) -> str:
    """Shorten a long value by cutting out its middle. None becomes "none"."""
    if text is None:
        return "none"
    return text if len(text) <= _LONGEST_VALUE else f"{text[:10]}...{text[13 - _LONGEST_VALUE :]}"


def value_and_interval(
    value: float | None, low: float | None, high: float | None, sign: str = ""
) -> list[str]:
    """Format a value and its interval, with enough digits to tell the ends apart."""
    if value is None:
        return ["", ""]
    if low is None or high is None:
        return [_to_places(value, abs(value) / 100 / (1 if sign else 10), sign), ""]
    finest = (high - low) / 10 or abs(value) / 1000
    ends = [_to_places(end, min(finest, abs(end) or finest), sign) for end in (low, high)]
    return [_to_places(value, min(finest, abs(value) / 100 or finest), sign), " to ".join(ends)]


def _to_places(value: float, finest: float, sign: str) -> str:
    """Format a value with enough decimal places to show a difference of `finest`."""
    places = max(0, -math.floor(math.log10(finest))) if finest else 0
    if value == 0:
        return "0"
    return f"{value:{sign}.3g}" if places > 7 or abs(value) >= 1e9 else f"{value:{sign}.{places}f}"


def as_sequence(names: Sequence[str]) -> Sequence[str]:
    """Wrap a lone string in a list, so that it is not taken for a sequence of letters."""
    return [names] if isinstance(names, str) else names


def command(*words: str) -> str:
    """Format a `registry` command for a message."""
    return f"`registry {shlex.join(words)}`"
