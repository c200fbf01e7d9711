"""Decodes text files, whichever system or editor saved them."""

import re
from collections.abc import Iterator
from typing import BinaryIO

from registry.base import limits
from registry.base.decoding import to_text
from registry.errors import FormatError

_LFS_POINTER = "version https://git-lfs.github.com/spec/"
FENCE = re.compile(r"^[ \t]*```[\w+-]*[ \t]*$", re.MULTILINE)


def read_head(stream: BinaryIO, size: int) -> str:
    """Return the first `size` bytes of a file as text, to tell what kind of file it is."""
    return to_text(stream.read(size))[0]


def part_encoding(start: bytes) -> str:
    """Return the encoding to try first on each part of a file that begins with these bytes.

    It is the one that a byte-order mark names, or else UTF-8.
    """
    encoding = to_text(start[:4])[1]
    return encoding if encoding.startswith("utf") else "utf-8"


def text_blocks(stream: BinaryIO, begin: int, end: int) -> Iterator[str]:
    """Yield the text between two bytes, in blocks that end with a line.

    A last line without an end comes alone.
    """
    stream.seek(0)
    encoding = part_encoding(stream.read(4))
    while begin < end:
        stream.seek(begin)
        data = stream.read(min(limits.MIB, end - begin))
        ends = [
            data.rfind(each) + len(each)
            for each in map(str.encode, "\r\n", [encoding] * 2)
            if each in data
        ]
        data = data[: max(ends, default=len(data))]
        if not data:
            return
        begin += len(data)
        yield to_text(data, encoding)[0]


def searchable(data: bytes) -> str:
    """Return bytes as text in which ASCII words can be found. It is far quicker than `decode`."""
    return data.replace(b"\0", b"").decode("latin-1")


def decode(data: bytes) -> str:
    """Return the text of a whole file, with line feeds as line ends.

    Raises FormatError if the file is too large, empty or a Git LFS pointer.
    """
    check_size(data, limits.TEXT_BYTES)
    # A crash can leave NULs where the end of a file was to be written.
    text = to_text(data)[0].lstrip("\ufeff").rstrip("\0\x1a")
    if not text or text.isspace():
        if data and not data.strip(b"\0"):
            raise FormatError("the file holds only NUL bytes, as a crash or a full disk leaves")
        raise FormatError("the file is empty")
    if text.startswith(_LFS_POINTER):
        raise FormatError("the file is a Git LFS pointer; `git lfs pull` fetches its content")
    return with_line_feeds(text)


def with_line_feeds(text: str) -> str:
    """Turn Windows and old Mac line ends into line feeds."""
    if "\r" in text:
        # Python's csv module ends lines with CR CR LF in a file opened as text on Windows.
        text = text.replace("\r\r\n", "\n").replace("\r\n", "\n").replace("\r", "\n")
    return text


def check_size(data: bytes, limit: int) -> None:
    if len(data) > limit:
        raise FormatError(f"the file is larger than the limit of {limit // limits.MIB} MiB")


def check_values(count: int) -> None:
    """Raise FormatError if a file has more values than the limit allows."""
    if count > limits.TEXT_VALUES:
        raise FormatError(f"the file has more than the limit of {limits.TEXT_VALUES:,} values")


def refuse_nul(text: str, lines_above: int = 0) -> None:
    """Raise FormatError, naming the line, if the text has a NUL."""
    if (at := text.find("\0")) >= 0:
        line = lines_above + line_at(text, at)
        raise FormatError(
            f"line {line}: NUL bytes; the file is binary or damaged, "
            "or is UTF-16 with no byte-order mark"
        )


def without_fence(text: str) -> str:
    """Blank a Markdown code fence around the whole text. Lines keep their numbers."""
    if "`" not in text:  # one character is found many times faster than three
        return text
    fences = list(FENCE.finditer(text))
    if len(fences) < 2 or text[: fences[0].start()].strip() or text[fences[-1].end() :].strip():
        return text
    return text[: fences[0].start()] + text[fences[0].end() : fences[-1].start()]


def line_at(text: str, position: int) -> int:
    """Return the number of the line that a position is on, counting from 1."""
    return text.count("\n", 0, position) + 1


def excerpt(text: str) -> str:
    """Quote a piece of a file for a message."""
    return repr(text if len(text) <= 40 else text[:40] + "...")
