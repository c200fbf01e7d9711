"""Locations: absolute paths with forward slashes, or URLs."""

import os
import posixpath
import re
import unicodedata
from collections.abc import Iterator
from contextlib import suppress

_URL = re.compile(r"[A-Za-z][\w+.-]+://")
DATABASE_ENDINGS = (".db", ".sqlite", ".sqlite3")
_HIGH_BYTE_FOLLOWS = rb"(?=(?:x5c)*x[89a-f][0-9a-f])"
_LIKE_AN_ESCAPE = re.compile(rb"\\" + _HIGH_BYTE_FOLLOWS)
_ESCAPE = re.compile(rb"\\x([89a-f][0-9a-f]|5c" + _HIGH_BYTE_FOLLOWS + rb")")
_SEPARATORS = re.compile(r"[\\/]+")


def is_url(location: str) -> bool:
    return _URL.match(location) is not None


def is_server(database: str) -> bool:
    """Return whether a value of `--db` is a registry server's URL."""
    return database.lower().startswith(("http://", "https://"))


def resolved(path: str) -> str:
    """Make a local path absolute, with links resolved and forward slashes."""
    return os.path.realpath(os.path.expanduser(path)).replace(os.sep, "/")


def as_spelled_on_disk(path: str) -> str:
    """Give a resolved path the letter case that it has on disk.

    On macOS `Results` opens `results`, and `realpath` leaves it so.
    """
    above, name = posixpath.split(path)
    if not name:
        return path
    above = as_spelled_on_disk(above)
    other_case = posixpath.join(above, name.swapcase())
    if not name.isascii() or (name != name.swapcase() and os.path.lexists(other_case)):
        with suppress(OSError):
            if name not in (names := os.listdir(above)) and os.path.lexists(path):
                name = next((each for each in names if folded(each) == folded(name)), name)
    return posixpath.join(above, name)


def stored(location: str) -> str:
    """Convert a path to its form in the database, where bytes that are not UTF-8 are `\\xNN`.

    A real backslash that would read as the start of such an escape is itself escaped.
    """
    if (location.isascii() and "\\x" not in location) or is_url(location):
        return location
    unambiguous = _LIKE_AN_ESCAPE.sub(rb"\\x5c", os.fsencode(location))
    return unambiguous.decode("utf-8", "backslashreplace")


def on_disk(location: str) -> str:
    """Convert a stored location back to the path that the system knows."""
    if location.isascii() and "\\x" not in location:
        return location
    raw = location.encode("utf-8", "surrogateescape")
    return os.fsdecode(_ESCAPE.sub(lambda m: bytes([int(m[1], 16)]), raw))


def parent(location: str) -> str:
    return posixpath.dirname(location)


def upwards(location: str) -> Iterator[str]:
    """Yield the location, and then each folder above it."""
    yield location
    above = parent(location)
    while above and above != location:
        yield above
        location, above = above, parent(above)


def leaf(location: str) -> str:
    """Return the last name in a location."""
    return posixpath.basename(location) or location


def without_row(location: str) -> str:
    """Strip the `#<id>` from the location of a run inside a database file."""
    file, _, row = location.rpartition("#")
    return file if file.endswith(DATABASE_ENDINGS) and "/" not in row else location


def join(folder: str, name: str) -> str:
    """Append a relative path, which may begin with `../`, to a folder."""
    while name.startswith("../"):
        folder, name = parent(folder), name[3:]
    return f"{folder.rstrip('/')}/{name}"


def relative(location: str, folder: str) -> str:
    """Return the path from a folder to a location, with `../` where needed."""
    if location.startswith(f"{folder}/"):
        return location[len(folder) + 1 :]
    there, here = location.split("/"), folder.rstrip("/").split("/")
    common = shared(there, here)
    return "/".join([".."] * (len(here) - common) + there[common:])


def is_within(location: str, folder: str) -> bool:
    """Return whether a location is the folder, lies below it, or is a row of that database."""
    if location == folder or location.startswith(folder.rstrip("/") + "/"):
        return True
    return folder.endswith(DATABASE_ENDINGS) and without_row(location) == folder


def folded(name: str) -> str:
    """Normalise a name's case and accents, which Windows and macOS do not keep apart."""
    return unicodedata.normalize("NFC", name).casefold()


def path_parts(path: str) -> list[str]:
    """Split a path that was written on any system into its names."""
    return [part for part in _SEPARATORS.split(path) if part not in ("", ".")]


def shared(first: list[str], second: list[str]) -> int:
    """Count the names that two paths have in common at their start."""
    pairs = zip(first, second, strict=False)
    return next((at for at, (a, b) in enumerate(pairs) if a != b), min(len(first), len(second)))
