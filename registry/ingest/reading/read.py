"""Reads one run. This is all that a worker does, in a local process or on a cluster."""

import os
import traceback
from collections.abc import Callable, Iterable, Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import BinaryIO, TypeAlias

from registry.base import locations
from registry.base.opening import DatabaseFault, open_database, open_file, sha256_of
from registry.errors import FormatError
from registry.ingest.messages import Failure, FoundRun, Part, Reading, describe
from registry.ingest.reading import unread
from registry.ingest.reading.plan import version_of, witness_of
from registry.ingest.reading.support_files import add_support_files
from registry.ingest.reading.ties.combining import combine, needs_all_points
from registry.ingestors import catalog
from registry.plugins import cache, manifests
from registry.plugins.cache import FileCache, Source
from registry.plugins.evaluations import add_evaluations
from registry.plugins.files import DatabaseRun, RunFiles
from registry.plugins.folder import Entries
from registry.plugins.launches import as_record
from registry.plugins.model_reader import ModelReader
from registry.plugins.records import Behavior, Checkpoint, Run
from registry.plugins.run_manifest import add_run_manifest
from registry.plugins.saves import read_or_hash
from registry.plugins.shards import add_missing_parts

Result: TypeAlias = Reading | Failure
#: Reads the record at a location with an ingestor's `read`, through a cache of that record's files.
Read = Callable[[str, str, Callable[[RunFiles], Run], FileCache], Run]


@dataclass(slots=True)
class Task:
    """One run to read, with all that a worker needs for it."""

    found: FoundRun
    entries: Entries
    hashing: bool
    reread: bool = False
    #: The run that is expected here, with what an earlier ingest read from its files.
    expected: int | None = None
    cache: bytes | None = None
    sources: Sequence[Source] = ()
    #: Files that brought a worker down.
    fatal: tuple[str, ...] = ()
    #: A file in which to note each path before it is opened.
    trail: str | None = None
    #: How many of the run's large model files may be read at once.
    threads: int = 1


def read_runs(tasks: list[Task]) -> list[Result]:
    return [read_run(task) for task in tasks]


def read_run(task: Task) -> Result:
    """Read one run. Any exception comes back as a `Failure`."""
    try:
        return _read(task)
    except DatabaseFault as error:
        return Failure(task.found.location, str(error))
    except Exception as error:
        return failure(task.found, error)


def failure(found: FoundRun, error: Exception) -> Failure:
    """Describe an unexpected exception, as our bug or as a plug-in's."""
    modules = (frame.f_globals["__name__"] for frame, _ in traceback.walk_tb(error.__traceback__))
    is_ours = any(
        name.startswith(("registry.formats.models", "registry.formats.events")) for name in modules
    )
    is_bug = is_ours or catalog.readers()[found.reader].is_built_in
    return describe(found.location, found.reader, error, is_bug=is_bug)


def _read(task: Task) -> Reading:
    """Read a run's files with its ingestor, reusing what is cached for unchanged files."""
    found, reader = task.found, catalog.readers()[task.found.reader]

    def opener(path: str) -> BinaryIO:
        """Open one of the run's files, unless it has killed a worker before."""
        if path in task.fatal:
            raise OSError("the process that read it died, perhaps for lack of memory")
        if task.trail is not None:
            Path(task.trail).write_text(path, "utf-8")
        return open_file(locations.join(found.folder, path))

    versions = cache.Versions(version_of(found.reader, found.parts), catalog.MODELS_VERSION)
    then, notes = cache.unpack(task.cache)
    earlier = cache.still_true(notes, None if task.reread else then, versions)
    cached = FileCache(task.entries, opener, earlier)
    had_manifests = {
        key.partition(" ")[2]
        for key, note in notes.items()
        if key.partition(" ")[0] in manifests.PARSERS and note.get("value")
    }

    def read_folder(
        location: str, folder: str, ingest: Callable[[RunFiles], Run], own: FileCache
    ) -> Run:
        """Run an ingestor on one folder, and add the shards, manifests and evaluations there."""
        name, is_loose = locations.leaf(folder), location != folder
        models = ModelReader(own, sampling=task.hashing, threads=task.threads)
        row = _database_row(location)
        files = RunFiles(name, own, hashing=task.hashing, is_loose=is_loose, row=row, models=models)
        files.patterns = found.patterns
        with closing(models):
            run = ingest(files)
            for behavior in run.behaviors:
                behavior.launches = [as_record(launch) for launch in behavior.launches]
            add_missing_parts(run, files)
            known = had_manifests if folder == found.folder else set()
            manifests.add_manifests(run, files, known)
            add_evaluations(run, files)
        return run

    if found.parts:
        run, found = _read_parts(found, cached, read_folder), replace(found, parts=())
    else:
        run = read_folder(found.location, found.folder, reader.read, cached)
    whole = RunFiles(locations.leaf(found.folder), cached, hashing=False, is_loose=found.is_loose)
    add_run_manifest(run, whole)
    small_files, unread_files = {}, unread.left_out_of(run, cached)
    if task.hashing:
        cached.entries = task.entries | found.support
        small_files = add_support_files(run, cached)
    found = replace(found, support={}, patterns={})
    if cached.unreadable:
        found = replace(found, signature=None, hidden=(*found.hidden, *cached.unreadable))
    leans = any(key in earlier and not cache.is_portable(key, n) for key, n in cached.notes.items())
    reading = Reading(
        found=found,
        run=run,
        traits=reader.traits,
        is_built_in=reader.is_built_in,
        sources=cached.sources(),
        problems=cached.problems,
        tensors=cached.tensors,
        weights=cached.weights,
        samples=cached.samples,
        cache=cache.pack(versions, cached.notes),
        checked={source.key: True for source in task.sources if cached.has_grown(source)},
        only_for=task.expected if leans else None,
        witness=witness_of(found.folder, task.entries),
        unread=unread_files,
        small_files=small_files,
        has_support_files=task.hashing,
    )
    check(reading, task, task.sources)
    return reading


def _database_row(location: str) -> DatabaseRun | None:
    """Return the database row that a location `<file>#<id>` means, or None for any other."""
    file = locations.without_row(location)
    if file == location:
        return None
    return DatabaseRun(
        location[len(file) + 1 :], locations.leaf(file), partial(open_database, file)
    )


def read_in_full(task: Task, first: Reading) -> Result:
    """Read a run again from the start, since it is not the stored run that was expected.

    What `first` has hashed is not hashed again.
    """
    versions, notes = cache.unpack(first.cache)
    assert versions is not None
    portable = {key: note for key, note in notes.items() if cache.is_portable(key, note)}
    again = Task(task.found, task.entries, task.hashing, cache=cache.pack(versions, portable))
    result = read_run(replace(again, fatal=task.fatal))
    if isinstance(result, Reading):
        result.tensors |= first.tensors
        result.weights |= first.weights
        result.samples |= first.samples
        result.small_files |= first.small_files
        result.checked = first.checked
    return result


def check(reading: Reading, task: Task, sources: Iterable[Source]) -> None:
    """Check that each file read by an earlier ingest is intact, and set `reading.checked`."""
    for source in sources:
        if reading.has(source) is None:
            size, stamp = task.entries.get(source.path, (None, None))
            is_untouched = (size, str(stamp)) == (source.size, source.stamp)
            is_too_dear = source.kind == "weights" and not task.hashing
            is_in_vain = is_too_dear or (source.is_lost and size is None)
            reading.checked[source.key] = is_untouched or (
                not is_in_vain and _is_intact(source, task.found.folder)
            )


def are_intact(sources: list[Source], folder: str) -> bool:
    """Return whether all files that an earlier ingest read are still there, or have only grown."""
    return bool(sources) and all(not s.is_lost and _is_intact(s, folder) for s in sources)


def _is_intact(source: Source, folder: str) -> bool:
    """Return whether a file still begins with what was read from it."""
    try:
        with open_file(locations.join(folder, source.path)) as stream:
            is_long_enough = stream.seek(0, os.SEEK_END) >= source.size
            if not is_long_enough or source.kind == "events" or source.digest is None:
                return is_long_enough and source.kind == "events"
            stream.seek(0)
            return sha256_of(stream, source.size).startswith(source.digest)
    except (OSError, FormatError):
        return False


def _read_parts(found: FoundRun, cache: FileCache, read: Read) -> Run:
    """Read each folder of a run that spans several with its own ingestor, and combine them.

    An ingestor sees only its part's files, from that part's folder.
    """
    readers = catalog.readers()
    views = [
        (part, cache.view(part.paths, partial(_rebase_path, found.folder, part.folder)))
        for part in found.parts
    ]

    def read_part(part: Part, view: FileCache) -> tuple[Part, Run]:
        """Read one of a run's folders with its own ingestor, and make its paths relative to the
        run's main folder."""
        outward = partial(_rebase_path, part.folder, found.folder)
        reader = _read_export if part.role == "export" else readers[part.reader].read
        run = read(part.location, part.folder, reader, view)
        cache.absorb(view, outward)
        return part, _with_paths(run, outward)

    said = [read_part(part, view) for part, view in views]
    if needs_all_points([run for part, run in said if part.role == "tracker"]):
        for position, (part, view) in enumerate(views):
            if part.role == "tracker":
                view.forget_logs()
                said[position] = read_part(part, view)
    return combine(said, found.location, readers[found.reader].traits)


def _rebase_path(source: str, target: str, path: str) -> str:
    """Turn a path relative to the folder `source` into one relative to `target`."""
    return locations.relative(locations.join(source, path), target)


def _read_export(files: RunFiles) -> Run:
    """Read a single exported model file as a run with one checkpoint."""
    file = read_or_hash(files, files.paths[0]).file
    return Run(framework="", behaviors=[Behavior(checkpoints=[Checkpoint(files=[file])])])


def _with_paths(run: Run, move: Callable[[str], str]) -> Run:
    """Rewrite every file path in a run with `move`."""
    run.manifests = [replace(manifest, path=move(manifest.path)) for manifest in run.manifests]
    for behavior in run.behaviors:
        behavior.references = [replace(r, source=move(r.source)) for r in behavior.references]
        for checkpoint in behavior.checkpoints:
            checkpoint.files = [replace(file, path=move(file.path)) for file in checkpoint.files]
    return run
