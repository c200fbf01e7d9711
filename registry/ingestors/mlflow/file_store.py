"""Reads `mlruns/<experiment>/<run id>/`, which has a file for each parameter, tag and metric."""

import json
import posixpath
import re
import zlib
from collections.abc import Iterator
from functools import partial
from typing import Any, BinaryIO

from registry.ingestors.mlflow.record import (
    SYSTEM,
    LoggedModel,
    ModelMetric,
    NewMetrics,
    Point,
    RunRecord,
    artifact_places,
    located_outputs,
)
from registry.plugins import Folder, FormatError, RunFiles, Ties, decode, masked, read_yaml
from registry.plugins.fields import mapping, moment, whole, words
from registry.plugins.tracking import names_output

#: Lightning's `checkpoints/` beside these is left to its own ingestor, and tied by the id.
PARTS = ("artifacts", "inputs", "metrics", "outputs", "params", "tags")
_META = "meta.yaml"
_ID = re.compile(r"[0-9a-f]{32}")
_STATUSES = {1: "RUNNING", 2: "SCHEDULED", 3: "FINISHED", 4: "FAILED", 5: "KILLED"}
_LONGEST_VALUE = 1024 * 1024
#: A point, and the rest of its line: for a model the run's id, then a dataset's name and digest.
_Line = tuple[Point, list[str]]


def is_run(folder: Folder) -> bool:
    """Return whether a folder is a run's, and not a dataset's, which is named alike."""
    has_values = "metrics" in folder.folders or "params" in folder.folders
    if _ID.fullmatch(folder.name):
        is_dataset = posixpath.dirname(folder.location).endswith(("/datasets", "/inputs"))
        if not is_dataset and "mlruns" in folder.location.split("/")[-4:-2]:
            return has_values or _META in folder.files
    elif not has_values:
        return False
    return _META in folder.files and "artifact_uri" in _peek_meta(folder)


def _parse_meta(data: bytes) -> dict[str, Any]:
    """Parse a `meta.yaml`, without a dataset's schema and profile."""
    document = read_yaml(data)
    if not isinstance(document, dict):
        raise FormatError("it is not a mapping, as MLflow writes one")
    return {key: value for key, value in document.items() if key not in ("schema", "profile")}


def _probe_meta(stream: BinaryIO) -> str:
    """Return the entries of a `meta.yaml` that discovery needs, as JSON."""
    meta = _parse_meta(stream.read(_LONGEST_VALUE))
    keys = ("artifact_uri", "run_id", "run_name", "start_time", "lifecycle_stage", "source_id")
    return json.dumps({key: masked(words(meta[key])) for key in keys if key in meta})


def _peek_meta(folder: Folder) -> dict[str, str | None]:
    """Return what `_probe_meta` finds in a folder, or nothing if it has no `meta.yaml`."""
    verdict = folder.peek(_META, _probe_meta) if _META in folder.files else None
    return dict(json.loads(verdict or "{}"))


def _read_value(stream: BinaryIO) -> str:
    """Read the file of one parameter or tag."""
    data = stream.read(_LONGEST_VALUE)
    return decode(data).removesuffix("\n") if data.strip() else ""


def _probe_value(stream: BinaryIO) -> str:
    """Read the file of one parameter, with secrets masked."""
    return str(masked(_read_value(stream)))


def ties_of(folder: Folder) -> Ties:
    """Return the run's id, its output folders, and the files outside it that it needs."""
    meta = _peek_meta(folder)
    identity = folder.name if _ID.fullmatch(folder.name) else meta.get("run_id") or folder.name
    experiment = posixpath.dirname(folder.location)
    store = posixpath.dirname(experiment)
    home, artifacts = posixpath.dirname(store), meta.get("artifact_uri") or ""
    parts = folder.folders
    inputs = parts["inputs"].folders.values() if "inputs" in parts else ()
    datasets = filter(None, (_peek_meta(each).get("source_id") for each in inputs))
    needs = [f"{experiment}/{_META}"]
    needs += [f"{experiment}/datasets/{each}/{_META}" for each in datasets if _ID.fullmatch(each)]
    is_elsewhere = not any(each.files for _, each in _walk_subfolder(folder, "artifacts"))
    if is_elsewhere:
        needs += artifact_places(artifacts, identity, [home])
    models = list(parts["outputs"].folders) if "outputs" in parts else []
    for model in models:
        needs += [f"{experiment}/models/{model}/{part}" for part in ("artifacts", "metrics", _META)]
        address = artifacts.replace(identity, f"models/{model}")
        needs += artifact_places(address, model, [home])
    written = (
        each.peek(name, _probe_value)
        for _, each in _walk_subfolder(folder, "params")
        for name in each.files
        if names_output(name)
    )
    return Ties(
        id=identity,
        # Two folders with one id are copies, and no launches.
        scope=folder.name,
        name=meta.get("run_name"),
        started_at=moment(meta.get("start_time")),
        has_points=any(each.files for _, each in _walk_subfolder(folder, "metrics")),
        home=home,
        outputs=located_outputs(filter(None, written), home, artifacts, posixpath.basename(store)),
        needs=tuple(needs),
        # For a child in another experiment.
        aliases=(f"{store}/{identity}", *(f"{store}/models/{model}" for model in models)),
        is_deleted=meta.get("lifecycle_stage") == "deleted" or store.endswith("/.trash"),
    )


def _walk_subfolder(folder: Folder, part: str) -> Iterator[tuple[str, Folder]]:
    return folder.folders[part].walk() if part in folder.folders else iter(())


def read_record(files: RunFiles) -> RunRecord:
    """Read a run's parameters, tags, datasets and models."""
    meta = _read_meta(files, _META)
    if _META not in files:
        files.problem(_META, "it is missing, and with it the run's status and times")
    record = RunRecord(
        id=files.name if _ID.fullmatch(files.name) else words(meta.get("run_id")) or files.name,
        source="params/",
        name=words(meta.get("run_name") or meta.get("name")),
        experiment=words(_read_meta(files, f"../{_META}").get("name")),
        status=_STATUSES.get(whole(meta.get("status")) or 0),
        user=words(meta.get("user_id")),
        started_at=moment(meta.get("start_time")),
        ended_at=moment(meta.get("end_time")),
        params=_read_values(files, "params/"),
        tags={name: text.strip() for name, text in _read_values(files, "tags/").items()},
    )
    for name, path in _files_below(files, "inputs/"):
        used = _read_meta(files, path) if name.endswith(_META) else {}
        dataset = _read_meta(files, f"../datasets/{used.get('source_id')}/{_META}")
        if text := words(dataset.get("name")):
            purpose = words(mapping(used.get("tags")).get("mlflow.data.context"))
            record.datasets.append((text, purpose))
    for name, path in _files_below(files, "outputs/"):
        model = name.partition("/")[0]
        # Another run can log values for this model too, such as those of a later test.
        logged = [
            ModelMetric(metric, point, " ".join(rest[1:-1]) or None)
            for metric, (lines, _) in _read_metrics(
                files, f"../models/{model}/metrics/", {}
            ).items()
            for point, rest in lines
            if rest[:1] in ([], [record.id])
        ]
        stage = _read_meta(files, f"../models/{model}/{_META}").get("lifecycle_stage")
        step = whole(_read_meta(files, path).get("step")) or 0
        record.models[model] = LoggedModel(step, logged, is_deleted=stage == "deleted")
    return record


def _read_meta(files: RunFiles, path: str) -> dict[str, Any]:
    """Read a `meta.yaml`, or return {} if it is absent or bad."""
    return files.read(path, _parse_meta) or {}


def _files_below(files: RunFiles, folder: str) -> Iterator[tuple[str, str]]:
    """Yield the key and path of each file below a folder. Hidden files are copies under way."""
    paths = (path for path in files.paths if path.startswith(folder))
    named = ((path.removeprefix(folder), path) for path in paths)
    return ((name, path) for name, path in named if "/." not in f"/{name}")


def _read_values(files: RunFiles, folder: str) -> dict[str, str]:
    """Read the parameters or tags in a folder, by key."""
    read = ((name, files.stream(path, _read_value)) for name, path in _files_below(files, folder))
    return {name: value for name, value in read if value is not None}


def read_points(files: RunFiles, then: Any) -> NewMetrics | None:
    """Read a run's points after the position `then`. Gives None if earlier ones have changed.

    A position has, for each metric, the length and checksum of the lines that were read.
    """
    found = _read_metrics(files, "metrics/", then or {})
    if then and not then.keys() <= found.keys():
        return None
    points = {name: [point for point, _ in lines] for name, (lines, _) in found.items()}
    return points, {name: position for name, (_, position) in found.items()}


def _read_metrics(
    files: RunFiles, folder: str, then: dict[str, Any]
) -> dict[str, tuple[list[_Line], Any]]:
    """Return the new lines and position of each metric whose file can be read on from `then`."""
    found = {}
    for name, path in _files_below(files, folder):
        parse = partial(_read_lines, then.get(name, (0, 0)))
        if not name.startswith(SYSTEM) and (read := files.stream(path, parse)):
            lines, position, faults = read
            found[name] = lines, position
            if faults:
                files.problem(path, "; ".join(faults[:3]))
    return found


def _read_lines(then: Any, stream: BinaryIO) -> tuple[list[_Line], Any, list[str]] | None:
    """Parse a metric's file from a position on. Returns the lines, the next position and faults.

    A line is a time, a value and a step, which the oldest stores lack, and maybe a dataset.
    """
    data = stream.read()
    if then is None or zlib.crc32(data[: then[0]]) != then[1]:
        return None
    first, new, end = data.count(b"\n", 0, then[0]) + 1, data[then[0] :], data.rfind(b"\n") + 1
    *lines, rest = decode(new).split("\n") if new.strip() else [""]
    points, faults = [], []
    for number, line in enumerate(lines, first):
        if cells := line.split():
            try:
                point = int(cells[0]), int(cells[2]) if len(cells) > 2 else 0, float(cells[1])
            except (ValueError, IndexError):
                point = None
            if point is None or max(abs(point[0]), abs(point[1])) >= 2**62:
                faults.append(f"line {number} is not a time, a value and a step")
            else:
                points.append((point, cells[3:]))
    # A file with bad lines, or that a tool has encoded anew, is read from the top each time.
    is_plain = not faults and new.isascii() and b"\0" not in new
    if rest.strip():
        faults.append(
            f"line {first + len(lines)} has no end, so it may be cut off, and was left out"
        )
    return points, (end, zlib.crc32(data[:end])) if is_plain else None, faults
