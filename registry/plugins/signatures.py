"""Tells which trainer wrote a file, by words near its start."""

from typing import AnyStr, BinaryIO

from registry.formats.text import read_head
from registry.plugins.folder import Probe


def signature(*words: AnyStr, within: int) -> Probe:
    """Make a check for `Folder.peek` that accepts a file with all these words near its start.

    Words that are given as text are found in any encoding.
    """

    def probe(stream: BinaryIO) -> str | None:
        head = read_head(stream, within) if isinstance(words[0], str) else stream.read(within)
        return "yes" if all(word in head for word in words) else None

    probe.__qualname__ = f"signature{words} {within}"  # its answers are cached under its name
    return probe
