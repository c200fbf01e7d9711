"""A run's files, as an ingestor reads them: once each, and a bad one costs only itself."""

import base64
import hashlib
import json
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from functools import partial
from typing import TYPE_CHECKING, Any, BinaryIO, NamedTuple, TypeVar

from registry.base import limits
from registry.base.masking import masked
from registry.base.opening import sha256_of
from registry.errors import FormatError
from registry.formats.models.values import ModelFile, NotAModel, ParameterGroup
from registry.plugins.cache import (
    EVENTS,
    HASH,
    LOG,
    MODEL,
    STREAM,
    SUPPORT,
    FileCache,
    Note,
    Weights,
)
from registry.plugins.events import EventLog, read_event_logs
from registry.plugins.folder import NOT_REGULAR
from registry.plugins.model_reader import ModelReader
from registry.plugins.records import File, OptimizerGroup

if TYPE_CHECKING:
    from contextlib import AbstractContextManager
    from sqlite3 import Connection

Value = TypeVar("Value")


@dataclass(slots=True, kw_only=True)
class Model:
    """What a checkpoint file holds, without its tensors."""

    file: File
    #: Shards and external data that belong to `file`.
    parts: list[File] = field(default_factory=list)
    #: False for an intact file of no format that we know. `file.damaged` tells of a broken one.
    recognised: bool = False
    step: int | None = None
    #: Everything but the large tensors, as plain nested data.
    values: dict[str, Any] = field(default_factory=dict)
    groups: list[OptimizerGroup] = field(default_factory=list)
    counters: dict[str, int] = field(default_factory=dict)


class DatabaseRun(NamedTuple):
    """A run in a database."""

    id: str
    file: str
    open: Callable[[], "AbstractContextManager[Connection]"]


class RunFiles:
    """Paths are relative to the run's folder, with forward slashes.

    No method raises for a bad file. It records a problem, and returns what an earlier ingest
    read from that file, or else None. Secrets are masked in all that is returned.
    """

    def __init__(
        self,
        name: str,
        cache: FileCache,
        *,
        hashing: bool,
        is_loose: bool,
        row: DatabaseRun | None = None,
        models: ModelReader | None = None,
    ) -> None:
        #: The name of the run's folder.
        self.name = name
        #: Every file of the run, sorted.
        self.paths = sorted(cache.entries)
        #: The run is a single file, which `claim_file` accepted, or a row in one.
        self.is_loose = is_loose
        #: By path, the regular expression that registry.toml gives for a log's metric lines.
        self.patterns: dict[str, str] = {}
        self._entries = cache.entries
        self._cache = cache
        self._hashing = hashing
        self._row = row
        self._models = models or ModelReader(cache, sampling=hashing)
        self._parsers: dict[str, object] = dict.fromkeys(
            (MODEL, HASH, EVENTS, STREAM, LOG, SUPPORT)
        )

    def __contains__(self, path: str) -> bool:
        return path in self._entries

    def size(self, path: str) -> int:
        return self._entries[path][0]

    def problem(self, path: str, cause: str) -> None:
        """Report a file that was skipped or only partly understood."""
        self._cache.problems.setdefault(path, cause)

    def read(self, path: str, parse: Callable[[bytes], Value]) -> Value | None:
        """Apply `parse` to a file's bytes.

        Returns None if the file is absent. `parse` must be a module-level function that returns
        plain JSON data, and raises `FormatError` for a bad file. Its result is kept, so it should
        leave out what is not needed.
        """
        if path not in self._entries:
            return None

        def parse_file(stream: BinaryIO, _: Note) -> Note:
            if self.size(path) > limits.TEXT_BYTES:
                raise FormatError(f"larger than the limit of {limits.TEXT_BYTES // limits.MIB} MiB")
            # A read takes as much memory as it asks for, and the file may have grown a little.
            data = stream.read(min(2 * self.size(path) + 65536, limits.TEXT_BYTES))
            digest, text = hashlib.sha256(data).hexdigest()[:16], json.dumps(parse(data))
            del data
            # Through JSON, so that a fresh result is the same as a remembered one.
            return {"value": masked(json.loads(text)), "digest": digest}

        # By its name alone, so that a parser can move to another module.
        name = parse.__name__
        if self._parsers.setdefault(name, parse) is not parse:
            name = f"{parse.__module__}.{parse.__qualname__}"
        result: Value | None = self._cache.note(name, path, parse_file).get("value")
        return result

    def stream(self, path: str, parse: Callable[[BinaryIO], Value]) -> Value | None:
        """Apply `parse` to the open file, of any size.

        Returns None if it is absent or bad. Unlike that of `read`, the result is neither kept nor
        masked.
        """
        results: list[Value] = []

        def parse_stream(stream: BinaryIO, _: Note) -> Note:
            digest = sha256_of(stream, self.size(path))
            stream.seek(0)
            results.append(parse(stream))
            return {"value": True, "digest": digest[:16]}

        if path in self._entries:
            self._cache.note(STREAM, path, parse_stream, again=True)
        return results[0] if results else None

    def query(self, ask: "Callable[[Connection, str, str], Value]") -> Value:
        """Call `ask` on the tracker's database that holds this run, and return its result.

        `ask` gets the connection, the file's name and the run's id. The result is not masked. If it
        fails, the run stays as it is stored, and is tried again.
        """
        if self._row is None:
            raise TypeError("the run is not in a database")
        with self._row.open() as connection:
            return ask(connection, self._row.file, self._row.id)

    def event_logs(self, paths: Iterable[str] | None = None) -> list[EventLog]:
        """Return the readable event files among `paths`, or in the whole run, oldest first."""
        return read_event_logs(self._cache, self.paths if paths is None else paths)

    def model(self, path: str) -> Model:
        """Read a checkpoint file, or the index of a sharded one."""
        folder = path[: path.rfind("/") + 1]

        def read_model_file(stream: BinaryIO, earlier: Note) -> Note:
            read = partial(self._models.read, stream, path, needs)
            try:
                if earlier.get("digest") and self._cache.is_unchanged(earlier):
                    # Only the reader has changed, so the hashes still hold.
                    model, old = read(hashing=False), earlier["value"]
                    value = self._without_bulk(model)
                    if value["layout"] == old["layout"]:
                        value |= {key: old[key] for key in ("sha256", "digest", "parts")}
                        self._keep_samples(old["digest"], model)
                        return {"value": value, "digest": old["sha256"], "hashed": True}
                model = read(hashing=self._hashing)
                value = self._without_bulk(model)
                self._keep_samples(value["digest"], model)
            except NotAModel as error:
                return {"foreign": str(error)}
            return {"value": value, "digest": value["sha256"]}

        needs: list[str] = []
        note = self._cache.note(MODEL, path, read_model_file, needs=needs, hashed=self._hashing)
        size = self.size(path) if self.size(path) != NOT_REGULAR else None
        if "problem" in note or "value" not in note:
            return Model(file=File(path=path, size=size, damaged="problem" in note))
        return _model(path, folder, note["value"])

    def plain_file(self, path: str, format: str | None = None) -> File:
        """Describe a checkpoint's file by size and hash, without parsing it, as for a config."""

        def hash_file(stream: BinaryIO, _: Note) -> Note:
            return {"digest": sha256_of(stream)}

        if self.size(path) == NOT_REGULAR or self._hashing:
            note = self._cache.note(HASH, path, hash_file)
        else:
            note = self._cache.recall(HASH, path) or {}
        if "problem" in note:
            return File(path=path, format=format, damaged=True)
        return File(path=path, format=format, size=self.size(path), sha256=note.get("digest"))

    def _keep_samples(self, digest: str | None, read: ModelFile) -> None:
        """Cache the values sampled from a model's weights, under the weights' digest."""
        if digest and read["samples"]:
            self._cache.samples[digest] = base64.b64decode(read["samples"])

    def _without_bulk(self, read: ModelFile) -> dict[str, Any]:
        """Cache a model file's tensor list and weight sample separately, since they are large, and
        return the rest."""
        layout = None
        if read["tensors"]:
            listing = json.dumps(sorted(read["tensors"]))
            layout = hashlib.sha256(listing.encode()).hexdigest()[:32]
            self._cache.tensors[layout] = read["tensors"]
            if read["digest"] is not None:
                matrices = list(map(dict, read["key_matrices"]))
                weights = Weights(layout, read["finite"], read["sketch"], matrices)
                if weights.tells_trained or read["digest"] not in self._cache.weights:
                    self._cache.weights[read["digest"]] = weights
        bulk = ("tensors", "sketch", "key_matrices", "finite", "samples")
        kept = {key: value for key, value in read.items() if key not in bulk}
        return kept | {
            "layout": layout,
            "digest": read["digest"] if layout else None,
            "values": masked(read["values"]),
        }


def cache_of(files: RunFiles) -> FileCache:
    """Return the cache behind a run's files, for helpers that add entries of their own."""
    return files._cache


def _model(path: str, folder: str, read: dict[str, Any]) -> Model:
    """Build a `Model` from what the cache holds about its file."""
    groups: list[ParameterGroup] = read["groups"]
    file = File(
        path=path,
        format=read["format"],
        size=read["size"],
        sha256=read["sha256"],
        on_disk=not read["pointer"],
        weights=read["digest"],
        layout=read["layout"],
        has_optimizer=bool(groups),
    )
    return Model(
        file=file,
        parts=[
            File(path=folder + name, format=read["format"], **part)
            for name, part in read["parts"].items()
        ],
        recognised=True,
        step=read["step"],
        values=read["values"],
        groups=[OptimizerGroup(**group) for group in groups],
        counters=read["counters"],
    )
