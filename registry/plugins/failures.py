"""Finds why a training failed in the error text that a trainer or a tracker kept."""

import io
import re
from typing import BinaryIO

from registry.base.masking import masked
from registry.formats.text import text_blocks

_TAIL = 65536
_COLOUR = re.compile(r"\x1b\[[\d;]*m")
_EXCEPTION = re.compile(
    r"^(?:\[rank\d+\]: )?(?!.*ChildFailedError|SystemExit: 0)"
    r"((?:[\w.]{0,200})(?:Error|Exception|Interrupt|Exit)(?:\(\w+\))?(?::.*)?)$",
    re.MULTILINE,
)
#: What a scheduler or a shell says of a job that it has ended.
_KILLED = re.compile(
    r"(?<=\*\*\* )(?:JOB|STEP) .* CANCELLED[^*\n]*|Detected \d+ oom.kill event|job killed: .*"
    r"|Segmentation fault|(?<!\S)Killed(?=$|  )",
    re.MULTILINE,
)


def last_exception(text: str) -> str | None:
    """Return the last line that names an exception, such as `ValueError: ...`, without secrets.

    It need not be the text's last line, since a message can have several.
    """
    found = _EXCEPTION.findall(_COLOUR.sub("", text[-_TAIL:]).replace("\r", "\n"))
    return masked(found[-1].strip()) if found else None


def printed_failure(ending: str) -> str | None:
    """Return the exception that a log ends with, or why its job was killed, without secrets."""
    killed = _KILLED.findall(ending[-_TAIL:])
    error = last_exception(ending.partition("Exception ignored")[0])
    cause: str | None = error or (masked(killed[-1].strip()) if killed else None)
    return cause


def cause_in(trace: str) -> str | None:
    """Return the exception that a traceback ends with, or else its last line, without secrets."""
    return last_exception(trace) or masked(trace.strip().rpartition("\n")[2].strip()) or None


def read_tail(stream: BinaryIO) -> str:
    """Return the end of a text file, for `RunFiles.stream`."""
    size = stream.seek(0, io.SEEK_END)
    return "".join(text_blocks(stream, max(size - _TAIL, 0) // 4 * 4, size))
