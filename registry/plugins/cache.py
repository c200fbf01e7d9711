"""Keeps what was read from each of a run's files, so that none is read twice."""

import json
import zlib
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any, BinaryIO, Literal, NamedTuple, TypeAlias

from registry.errors import FormatError
from registry.plugins.folder import NOT_REGULAR, Entry

#: Plain JSON: the `entries` of the files that it rests on, and a `value`, `digest` or `problem`.
Note: TypeAlias = dict[str, Any]
#: Names, types and shapes.
Tensors: TypeAlias = list[tuple[str, str, list[int]]]

#: The first word of a note's key. Any other is the name of a parser.
MODEL, HASH, EVENTS, STREAM, LOG, SUPPORT = "model", "hash", "events", "stream", "log", "support"
PRINTED = "printed"
#: The key of a note on a log that is no single file, such as a table in a database.
RUN_LOG = "run-log"
TABLE_ENDINGS = (".csv", ".tsv", ".jsonl", ".ndjson")


@dataclass(slots=True)
class Weights:
    """The bulky side of a model file, which is stored once for all files that share it."""

    shapes: str
    finite: bool | None
    sketch: str | None
    #: Each with its digest and name, and whether it was trained.
    key_matrices: list[dict[str, Any]]

    @property
    def tells_trained(self) -> bool:
        """Return whether optimizer state shows which matrices were trained and which frozen."""
        return any(matrix["trained"] is not None for matrix in self.key_matrices)


class Source(NamedTuple):
    """A file that was read whole."""

    path: str
    size: int
    stamp: str
    #: The start of its SHA-256. Of an event file, which only grows, its first record's digest.
    digest: str | None
    kind: Literal["weights", "events", "table", "other"]
    #: It has since been deleted or overwritten.
    is_lost: bool = False

    @property
    def key(self) -> str:
        """Return a text that is equal while the file's path, size and change stamp are."""
        return f"{self.size} {self.stamp} {self.path}"


class Versions(NamedTuple):
    """Of the code that wrote the notes."""

    reader: str
    models: int


def pack(versions: Versions, notes: dict[str, Note]) -> bytes:
    """Compress a run's cached file readings for storage, with the versions of the code."""
    return zlib.compress(json.dumps([versions, notes]).encode(), 1)


def unpack(cache: bytes | None) -> tuple[Versions | None, dict[str, Note]]:
    """Return the versions and cached file readings that `pack` stored. None gives none."""
    if cache is None:
        return None, {}
    versions, notes = json.loads(zlib.decompress(cache))
    return Versions(*versions), notes


def still_true(notes: dict[str, Note], then: Versions | None, now: Versions) -> dict[str, Note]:
    """Return the cache entries that stay valid when the reading code changes version.

    Those are hashes and models. Models are marked `outdated` if their own reader has changed.
    """
    if then == now:
        return notes
    outdated = {} if then and then.models == now.models else {"outdated": True}
    return {
        key: note | outdated if key.startswith(f"{MODEL} ") else note
        for key, note in notes.items()
        if key.partition(" ")[0] in (MODEL, HASH)
    }


def is_portable(key: str, note: Note) -> bool:
    """Return whether a cache entry can be reused if its file turns up in another run."""
    return key.partition(" ")[0] not in (EVENTS, LOG, PRINTED, RUN_LOG) and "problem" not in note


def _moved(notes: dict[str, Note], move: Callable[[str], str]) -> dict[str, Note]:
    """Return the cache entries with `move` applied to every path in them."""
    found = {}
    for key, note in notes.items():
        kind, _, path = key.partition(" ")
        entries = {move(name): entry for name, entry in note["entries"].items()}
        found[f"{kind} {move(path)}"] = note | {"entries": entries}
    return found


class FileCache:
    def __init__(
        self, entries: dict[str, Entry], opener: Callable[[str], BinaryIO], earlier: dict[str, Note]
    ) -> None:
        self.entries = entries
        self._opener = opener
        self._earlier = earlier
        #: By kind and path.
        self.notes: dict[str, Note] = {}
        self.problems: dict[str, str] = {}
        #: Files that failed for a reason that may pass without their changing.
        self.unreadable: list[str] = []
        #: By digest, for the model files that were read this time.
        self.tensors: dict[str, Tensors] = {}
        self.weights: dict[str, Weights] = {}
        self.samples: dict[str, bytes] = {}

    def open(self, path: str) -> BinaryIO:
        if self.entries[path][0] == NOT_REGULAR:
            raise FormatError("not a regular file: a pipe, a device or a broken link")
        return self._opener(path)

    def is_unchanged(self, note: Note) -> bool:
        """Return whether all files behind a cache entry still have the same size and stamp."""
        then = note.get("entries")
        now = self.entries.get
        return bool(then) and all(now(name) == (e and tuple(e)) for name, e in then.items())  # type: ignore[union-attr]

    def may_recall(self, kind: str, path: str) -> bool:
        """Return whether a file need not be read again: it was read in this ingest, or is hashed
        and unchanged."""
        earlier = self._earlier.get(key := f"{kind} {path}", {})
        return key in self.notes or (bool(earlier.get("hashed")) and self.is_unchanged(earlier))

    def recall(self, kind: str, path: str, hashed: bool = False) -> Note | None:
        """Return the cached entry for a file, or None if there is none or the file has changed.

        With `hashed`, an entry that was made without hashing the file does not count.
        """
        key = f"{kind} {path}"
        if key not in self.notes:
            note = self._earlier.get(key, {})
            is_enough = note.get("hashed") or not hashed
            if "outdated" in note or not is_enough or not self.is_unchanged(note):
                return None
            self.notes[key] = note
        return self.notes[key]

    def note(
        self,
        kind: str,
        path: str,
        read: Callable[[BinaryIO, Note], Note],
        *,
        needs: Iterable[str] = (),
        hashed: bool = False,
        again: bool = False,
    ) -> Note:
        """Return a file's cache entry, calling `read` only if it or a file it `needs` changed.

        `read` gets the open file and the earlier note, which also stands in if the file is bad.
        """
        note = None if again else self.recall(kind, path, hashed)
        if note is None:
            earlier = self._earlier.get(f"{kind} {path}", {})
            kept = {key: earlier[key] for key in ("value",) if key in earlier}
            try:
                with self.open(path) as stream:
                    note = read(stream, earlier)
            except FormatError as error:
                note = kept | {"problem": str(error)}
            except OSError as error:
                cause = f"cannot be read: {error.strerror or error}"
                note = kept | {"problem": cause, "entries": {}}
                self.unreadable.append(path)
            entries = {name: self.entries.get(name) for name in (path, *needs)}
            note = self.notes[f"{kind} {path}"] = {"entries": entries, "hashed": hashed, **note}
        if "problem" in note:
            self.problems.setdefault(path, note["problem"])
        return note

    def earlier_run_log(self, name: str) -> Any:
        """Return the log summary that the last ingest cached under `name`, or None."""
        return self._earlier.get(f"{RUN_LOG} {name}", {}).get("value")

    def keep_run_log(self, name: str, value: object) -> None:
        """Cache the summary of a log that is no single file, for the next ingest."""
        self.notes[f"{RUN_LOG} {name}"] = {"entries": {}, "value": value}

    def forget_logs(self) -> None:
        """Drop what is cached about logs, so that they are read from the beginning."""
        for notes in (self.notes, self._earlier):
            for key in [key for key in notes if key.startswith((f"{LOG} ", f"{PRINTED} "))]:
                del notes[key]

    def view(self, paths: Iterable[str], inward: Callable[[str], str]) -> "FileCache":
        """Return a separate cache for only `paths`, each renamed by the function `inward`."""
        outer = {inward(path): path for path in paths}
        own = set(outer.values())
        earlier = {
            key: note
            for key, note in self._earlier.items()
            if key.partition(" ")[2] in own or key.startswith(f"{RUN_LOG} ")
        }
        entries = {path: self.entries[outer[path]] for path in outer}
        return FileCache(entries, lambda path: self._opener(outer[path]), _moved(earlier, inward))

    def absorb(self, view: "FileCache", outward: Callable[[str], str]) -> None:
        """Merge the entries of a cache for part of the run into this one.

        `outward` turns that cache's paths into this one's.
        """
        self.notes |= _moved(view.notes, outward)
        self.problems |= {outward(path): cause for path, cause in view.problems.items()}
        self.unreadable += map(outward, view.unreadable)
        self.tensors |= view.tensors
        self.weights |= view.weights
        self.samples |= view.samples

    def has_grown(self, earlier: Source) -> bool:
        """Return whether a log file was only appended to since the `earlier` reading."""
        notes = (self.notes.get(f"{kind} {earlier.path}", {}) for kind in (LOG, PRINTED))
        return any(note.get("begins") == [earlier.size, earlier.digest] for note in notes)

    def sources(self) -> list[Source]:
        """Return the files that were read whole, each with its size, stamp and digest."""
        found: dict[str, Source] = {}

        def add_source(path: str, digest: str | None, kind: Any) -> None:
            if path not in found or kind == "weights":
                size, stamp = self.entries[path]
                found[path] = Source(path, size, str(stamp), digest and digest[:16], kind)

        for key, note in self.notes.items():
            kind, _, path = key.partition(" ")
            value: Any = note.get("value")
            if kind == EVENTS:
                read = value["bookmark"] if value and note["entries"] else {}
                if read.get("size") == self.entries[path][0]:
                    add_source(path, read["first"], "events")
            elif (
                kind in (SUPPORT, RUN_LOG) or "problem" in note or (value is None and kind != HASH)
            ):
                continue
            elif kind == MODEL:
                holds = "weights" if value["layout"] else "other"
                add_source(path, note["digest"], holds)
                for name, part in value["parts"].items():
                    add_source(path[: path.rfind("/") + 1] + name, part["sha256"], holds)
            else:
                is_log = kind == PRINTED or path.endswith(TABLE_ENDINGS)
                add_source(path, note.get("digest"), "table" if is_log else "other")
        return sorted(found.values())
