"""Reads the journal that the training's processes write: see `startup/sitecustomize.py`."""

import ast
import os
from collections import defaultdict
from contextlib import suppress
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any, NamedTuple

from registry.base import locations

#: One worker's error makes the others fail, and then their launcher, within about this time.
_CASCADE_SECONDS = 60


class FileRead(NamedTuple):
    """The first time that a program read a file, and what the file was like then."""

    at: float
    size: int
    stamp: int
    #: A library for data sets said that it is data.
    is_data: bool


@dataclass
class Program:
    """A Python process that the command started, with all the processes that it started."""

    reads: dict[str, FileRead] = field(default_factory=dict)
    #: The first and the last time that each file was written.
    writes: dict[str, tuple[float, float]] = field(default_factory=dict)
    #: Data sets from a hub, each with the time when it was loaded.
    datasets: dict[str, float] = field(default_factory=dict)
    #: By shape, the first values that matrices had when they were about to be trained.
    starts: dict[tuple[int, ...], set[tuple[float, ...]]] = field(default_factory=dict)
    python: str | None = None
    modules: set[str] = field(default_factory=set)
    search_path: dict[str, None] = field(default_factory=dict)


class Journal:
    def __init__(self, path: str) -> None:
        self._path = path
        self._offset = 0
        self._errors: list[tuple[float, str]] = []
        self.programs: dict[str, Program] = defaultdict(Program)

    def catch_up(self) -> bool:
        """Read the events that the training has appended, and return whether there were any."""
        before = self._offset
        with suppress(FileNotFoundError), open(self._path, "rb") as stream:
            stream.seek(before)
            for line in stream:
                if not line.endswith(b"\n"):
                    break
                self._offset += len(line)
                # A full disk can cut a line short.
                with suppress(SyntaxError, ValueError, TypeError):
                    self._add_event(*ast.literal_eval(line.decode()))
        return self._offset > before

    def _add_event(self, at: float, name: str, event: str, text: str, *details: Any) -> None:
        """Record one event of a process, such as a file read or written, or an error."""
        program = self.programs[name]
        if event in ("read", "data"):
            path, (size, stamp) = _resolved(text), details
            if path not in program.writes:
                program.reads.setdefault(path, FileRead(at, size, stamp, event == "data"))
        elif event == "write":
            path = _resolved(text)
            program.writes[path] = program.writes.get(path, (at,))[0], at
        elif event == "dataset":
            program.datasets.setdefault(text, at)
        elif event == "starts":
            for shape, values in details[0]:
                program.starts.setdefault(shape, set()).add(tuple(values))
        elif event == "modules":
            program.python = text
            program.modules.update(details[0])
            program.search_path |= dict.fromkeys(details[1])
        elif event == "error":
            self._errors.append((at, f"{text}: {details[0]}".removesuffix(": ")))

    def cause_of_failure(self, ended_at: float) -> str | None:
        """Return the first uncaught exception of those that came just before the end."""
        late = (cause for at, cause in sorted(self._errors) if at > ended_at - _CASCADE_SECONDS)
        return next(late, None)


def _resolved(path: str) -> str:
    """Resolve the links in a path's folder. A file in a hub's cache is a link, and is left so."""
    folder, name = os.path.split(path)
    return locations.join(_resolved_folder(folder), name)


_resolved_folder = lru_cache(maxsize=4096)(locations.resolved)
