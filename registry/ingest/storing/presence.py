"""Updates runs as they arrive at a place, leave it, are overwritten or turn out to be one.

Nothing that is passed in is changed.
"""

from dataclasses import replace

from registry.base import locations
from registry.base.traits import Traits
from registry.ingest.messages import FoundRun, Reading
from registry.ingest.storing.merge.checkpoints import gather, scatter
from registry.ingest.storing.merge.context import set_sources, sources_of
from registry.plugins.records import Checkpoint, File
from registry.store import rows, tables, values
from registry.store.facts import output_folder
from registry.store.run_rows import KINDS, RunRows
from registry.store.tables import (
    LABELS,
    CheckpointRow,
    FileRow,
    LaunchRow,
    ManifestRow,
    MarkRow,
    ParamRow,
    PlaceRow,
    ProblemRow,
    RunRow,
    SupportFileRow,
)

#: They tell where the other run was, or are derived anew.
_LEFT_BEHIND = (
    *(tables.SourcesRow, tables.PlaceRow, tables.ProblemRow, tables.SearchKeyRow),
    *(tables.EdgeRow, tables.DescentRow, tables.FindingRow, tables.BlocksRow),
    tables.BaseModelRow,
)


def new_run(run_id: int, found: FoundRun, seen_at: float, absent_at: float | None) -> RunRows:
    """Make the rows of a run that is found for the first time."""
    name = values.label(found.name)
    run = RunRow(
        run_id=run_id,
        name=name,
        ref=name,
        project=values.label(found.project),
        location=found.location,
        folder=found.folder,
        found_at=found.found_at,
        framework="",
        first_seen_at=seen_at,
        absent_at=absent_at,
    )
    return RunRows(run)


def arrived(stored: RunRows, found: FoundRun, own_name: str | None) -> RunRows:
    """Return a stored run's rows, marked as present at the location where it was found."""
    result = stored.copy()
    run = result.run
    run.presence, run.gone_at = "present", None
    if found.relabels:
        run.project = values.label(found.project)
    if run.location != found.location or not run.framework:
        run.name = values.label(own_name or _new_name(run, found))
        run.location, run.folder, run.found_at = found.location, found.folder, found.found_at
    elif own_name:
        run.name = values.label(own_name)
    known = {place.location for place in result[PlaceRow]}
    result[PlaceRow] += [_place(run, at) for at in found.places if at not in known]
    return result


def _new_name(run: RunRow, found: FoundRun) -> str:
    """Choose a moved run's name, keeping it relative to the folder it was first ingested from."""
    is_namesake = found.location.endswith(f"/{run.name}")
    if run.location == found.location or (is_namesake and "/" in run.name):
        return run.name
    if run.run_id in found.overlaps and locations.is_within(found.location, run.location):
        return found.name
    first_root = run.location.removesuffix(run.name)
    if first_root != run.location and found.location.startswith(first_root):
        return found.name if found.is_loose else found.location.removeprefix(first_root)
    return run.name if is_namesake else found.name


def places(stored: RunRows, traits: Traits, now: float) -> list[PlaceRow]:
    """Build the rows of a run's location history: where it has been seen, and the sibling folders
    that its own files name as its own."""
    run = stored.run
    found = {place.location: (place.since, place.until) for place in stored[PlaceRow]}
    found = {at: (since, until or (since and now)) for at, (since, until) in found.items()}
    found[run.location] = found.get(run.location, (None,))[0] or now, None
    if run.location == run.folder:
        names = {mark.run_name for mark in stored[MarkRow] if mark.run_name}
        names.update(output_folder(run.location, stored[ParamRow], traits)[-1:])
        for name in sorted(names):
            found.setdefault(locations.join(locations.parent(run.location), name), (None, None))
    return [_place(run, location, since, until) for location, (since, until) in found.items()]


def _place(
    run: RunRow, at: str, since: float | None = None, until: float | None = None
) -> PlaceRow:
    """Make the row that says a run was at the location `at` between two times."""
    leaf = locations.folded(locations.leaf(at))
    return PlaceRow(run_id=run.run_id, location=at, leaf=leaf, since=since, until=until)


def left(stored: RunRows, presence: str, now: float) -> RunRows:
    """Return a run marked as missing or superseded.

    The files of a superseded run are checked later, by the run that took its place.
    """
    result = without_files(stored) if presence == "missing" else stored.copy()
    run = result.run
    run.presence, run.gone_at, run.status, run.running_until = presence, now, run.quiet_status, None
    for place in result[PlaceRow]:
        if place.location == run.location:
            place.until = now
    for manifest in result[ManifestRow]:
        manifest.on_disk = False
    result[ProblemRow] = []
    return result


def without_files(stored: RunRows) -> RunRows:
    """Return a run with all of its files marked as not on disk."""
    result = stored.copy()
    for file in result[FileRow]:
        file.on_disk = file.damaged = False
    for support in result[SupportFileRow]:
        support.on_disk = False
    scatter(result, gather(result))
    return result


def removed(stored: RunRows, merged_into: int | None) -> RunRows:
    """Return a run reduced to its id, for the change feed and for programs that still hold it."""
    result = RunRows(stored.copy().run)
    run = result.run
    run.presence, run.forgotten, run.merged_into = "missing", True, merged_into or run.run_id
    run.lookup_key = run.running_until = None
    return result


def rebased(stored: RunRows, folder: str) -> RunRows:
    """Return a run with its paths made relative to another folder."""

    def rebased_path(path: str) -> str:
        return path and locations.relative(locations.join(stored.run.folder, path), folder)

    result = stored.copy()
    for file in result[FileRow]:
        file.path = rebased_path(file.path)
    for support in result[tables.SupportFileRow]:
        support.path = rebased_path(support.path)
    for manifest in result[ManifestRow]:
        manifest.path = rebased_path(manifest.path)
    set_sources(
        result, [source._replace(path=rebased_path(source.path)) for source in sources_of(stored)]
    )
    result[tables.PlaceRow] = []
    return result


def joined(kept: RunRows, other: RunRows) -> tuple[RunRows, dict[int, int | None]]:
    """Combine two stored runs under the id of the first. The next merge weeds out any doubles.

    Also returns which of the kept run's checkpoints stand for the other's.
    """
    result, other = kept.copy(), other.copy()
    successors = _drop_doubles(result, other)
    for kind in (kind for kind in KINDS if kind not in _LEFT_BEHIND):
        for row in other[kind]:
            vars(row)["run_id"] = kept.run.run_id
        result[kind] = (rows.by_key(other[kind]) | rows.by_key(result[kind])).values()
    for label in (label for kind in LABELS for label in result[kind]):
        label.checkpoint_id = successors.get(label.checkpoint_id or 0, label.checkpoint_id)
    result[tables.TagRow] = {(t.checkpoint_id, t.tag): t for t in result[tables.TagRow]}.values()
    sources = {(s.path, s.is_lost): s for s in (*sources_of(other), *sources_of(kept))}
    set_sources(result, list(sources.values()))
    return result, successors


def _drop_doubles(kept: RunRows, other: RunRows) -> dict[int, int | None]:
    """Remove from `other` the launches, manifests and checkpoints that `kept` has too.

    Returns the kept checkpoint's id for each one that was dropped.
    """
    launches = {(row.behavior, row.key) for row in kept[LaunchRow]}
    other[LaunchRow] = [row for row in other[LaunchRow] if (row.behavior, row.key) not in launches]
    documents = {row.document for row in kept[ManifestRow]}
    other[ManifestRow] = [row for row in other[ManifestRow] if row.document not in documents]
    for owner, key, kinds in (
        (LaunchRow, "launch_id", (tables.SeriesRow, tables.LaunchParamRow)),
        (ManifestRow, "manifest_id", (tables.NoiseRow, tables.GroupRow)),
    ):
        ids = {None, *(vars(row)[key] for row in other[owner])}
        for kind in kinds:
            other[kind] = [row for row in other[kind] if vars(row)[key] in ids]

    known = {_identity(row): row.checkpoint_id for row in kept[CheckpointRow]}
    known.pop(None, None)
    doubles: dict[int, int | None] = {
        row.checkpoint_id: known[state]
        for row in other[CheckpointRow]
        if (state := _identity(row)) in known
    }
    scatter(other, [saved for saved in gather(other) if saved.row.checkpoint_id not in doubles])
    return doubles


def _identity(row: CheckpointRow) -> object:
    """Return a key that two records of one checkpoint share, or None if too little is known."""
    is_known = row.step is not None or row.weights is not None
    return (row.behavior, row.step, row.created_at, row.weights_digest) if is_known else None


def assign_overwritten_files(
    earlier: list[RunRows], reading: Reading
) -> tuple[list[RunRows], Reading]:
    """Separate the files that overwritten runs left in a folder from its present run's.

    Returns those runs with only these files on disk, and the reading without them.
    """
    if not earlier:
        return [], reading
    earlier = [each.copy() for each in sorted(earlier, key=lambda each: -each.run.run_id)]
    theirs: dict[str, list[FileRow]] = {}
    for row in (row for each in earlier for row in each[FileRow]):
        theirs.setdefault(row.path, []).append(row)
    stamps = {source.key for each in earlier for source in sources_of(each)}
    untouched = {source.path for source in reading.sources if source.key in stamps}
    left = set()

    def is_leftover(checkpoint: Checkpoint, file: File) -> bool:
        """Return whether a file is an overwritten run's, and if so, note it as still on disk."""
        for row in theirs.get(file.path, ()):
            is_undated = not checkpoint.created_at and row.on_disk and file.path in untouched
            if (checkpoint.is_stray or is_undated) and _is_same(file, row):
                left.add((row.checkpoint_id, row.path))
                return True
        return False

    def without_leftovers(checkpoint: Checkpoint) -> Checkpoint | None:
        """Return a checkpoint without overwritten runs' files, or None if it was all theirs."""
        files = [file for file in checkpoint.files if not is_leftover(checkpoint, file)]
        is_theirs = len(files) < len(checkpoint.files) and not any(file.on_disk for file in files)
        return None if is_theirs else replace(checkpoint, files=files)

    behaviors = [
        replace(
            behavior, checkpoints=list(filter(None, map(without_leftovers, behavior.checkpoints)))
        )
        for behavior in reading.run.behaviors
    ]
    for each in earlier:
        for row in each[FileRow]:
            if not reading.found.hides(row.path):
                row.on_disk = (row.checkpoint_id, row.path) in left
        scatter(each, gather(each))
    return earlier, replace(reading, run=replace(reading.run, behaviors=behaviors))


def _is_same(file: File, row: FileRow) -> bool:
    """Return whether a file on disk is the stored one, by hash or else by size."""
    if file.sha256 and row.sha256:
        return file.on_disk and file.sha256 == row.sha256
    return file.on_disk and row.on_disk and file.size == row.size
