"""Tells which files look like training output, to say which were not read."""

import re
from collections import Counter
from collections.abc import Iterable
from pathlib import PurePosixPath

from registry.base import locations
from registry.base.wording import counted, list_some
from registry.errors import FormatError
from registry.ingest.reading.discover import Survey
from registry.plugins import Run, layout, roles
from registry.plugins.cache import TABLE_ENDINGS, FileCache
from registry.plugins.folder import Folder, is_event_file
from registry.plugins.printed import finding

MODEL, LOG, TRACKER, DELETED = "model file", "log", "tracker's folder", "deleted run"

_TRACKERS = frozenset((".aim", ".neptune", ".cometml-runs", ".guild", "swanlog"))
_LOG_WORD = re.compile(r"metric|history|progress|scalar|loss|monitor|results|(?<![a-z])logs?\b")
#: Logs of MMCV, Spinning Up, and Keras's `History`.
_OTHER_LOGS = (".log.json", "progress.txt", "history.json", "history.pkl", "history.npy")
_PACKED_LOG = re.compile(
    r"(.*train.*\.log|slurm.*\.out|(metrics|history|loss)[^.]*\.\w+)\.(gz|bz2|xz|zst)"
)
_ENDINGS = (*roles.MODEL_ENDINGS, *TABLE_ENDINGS, *_OTHER_LOGS)
_MOST_TEXTS = 64


def kind_of(path: str) -> str | None:
    """Return whether a file's name suggests a model or a log, or None for neither."""
    folder, _, name = path.lower().rpartition("/")
    if not name.endswith(_ENDINGS):
        return LOG if is_event_file(name) or _PACKED_LOG.fullmatch(name) else None
    if layout.is_companion(name) or layout.is_in_data(folder) or roles.is_reference_adapter(path):
        return None
    if name.endswith(_OTHER_LOGS):
        return LOG
    if name.endswith(TABLE_ENDINGS):
        return LOG if _LOG_WORD.search(name.replace("_", " ")) else None
    return MODEL if roles.looks_like_model(path) else None


def training_output(paths: Iterable[str]) -> dict[str, str]:
    """Pick the paths that look like training output, each with its kind.

    A tracker's folder stands for all of its files.
    """
    found = {}
    for path in paths:
        names = path.split("/")
        if not _TRACKERS.isdisjoint(names):
            depth = next(at for at, name in enumerate(names) if name in _TRACKERS)
            found["/".join(names[: depth + 1])] = TRACKER
        elif kind := kind_of(path):
            found[path] = kind
    return found


def left_out_of(run: Run, files: FileCache) -> dict[str, str]:
    """Find the files in a run that look like output, and that its ingestor did not use.

    A trainer often writes one log in several formats, so a log counts only if the run has no
    curves.
    """
    saved = (checkpoint for behavior in run.behaviors for checkpoint in behavior.checkpoints)
    told = {*files.problems, *(file.path for checkpoint in saved for file in checkpoint.files)}
    opened = {key.partition(" ")[2] for key in files.notes}
    has_curves = any(launch.curves for behavior in run.behaviors for launch in behavior.launches)
    unused = training_output(path for path in files.entries if path not in told)
    found = {
        path: kind
        for path, kind in unused.items()
        if kind != LOG or not (has_curves or path in opened or files.entries[path][0] == 0)
    }
    if not has_curves:
        texts = [path for path in files.entries if finding.may_be_log(layout.base_name(path))]
        found |= {p: LOG for p in texts[:_MOST_TEXTS] if p not in told and _has_metrics(p, files)}
    return found


def _has_metrics(path: str, files: FileCache) -> bool:
    try:
        with files.open(path) as stream:
            return bool(finding.probe_metric_lines(stream))
    except (OSError, FormatError):
        return False


def _few_tables(folder: Folder) -> list[str]:
    """Return the tables in a folder, unless it is a data set's or has too many to look into."""
    if len(folder.files) > _MOST_TEXTS or layout.is_in_data(folder.name):
        return []
    return [name for name in folder.files if name.endswith(TABLE_ENDINGS)]


def outside_of_runs(surveys: list[Survey]) -> dict[str, str]:
    """Find the files that look like output and belong to no run, by location."""
    found = {}
    for survey in surveys:
        for prefix, folder in survey.unclaimed:
            for path, kind in training_output(prefix + name for name in folder.files).items():
                up = "../" * (prefix.count("/") - path.count("/"))  # to a tracker's folder
                found[locations.join(folder.location, up + locations.leaf(path))] = kind
            for name in (*finding.possible_logs(folder), *_few_tables(folder)):
                location = locations.join(folder.location, name)
                if location not in survey.runs and folder.peek(name, finding.probe_metric_lines):
                    found[location] = LOG
        for record in survey.replaced:
            if record.ties is None:
                found |= dict.fromkeys(map(record.place, record.models(survey.probes)), MODEL)
            elif record.ties.is_deleted:
                found[record.location] = DELETED
    if not found:
        return found
    for survey in surveys:
        replaced = {record.location for record in survey.replaced}
        for location, run in survey.runs.items():
            for path in survey.entries[location]:
                # It may lie in a folder that is no run.
                if "/" in path or run.is_loose or location in replaced:
                    found.pop(locations.join(run.folder, path), None)
        found = {at: kind for at, kind in found.items() if at not in survey.failures}
    return found


def what_was_seen(surveys: list[Survey]) -> str:
    """Describe the files in folders that hold no run, for the error that no run was found."""
    names = (name for each in surveys for _, folder in each.unclaimed for name in folder.files)
    endings = Counter(PurePosixPath(name).suffix.lower() or "no ending" for name in names)
    if not endings:
        return ""
    commonest = ", ".join(f"{count:,} with {ending}" for ending, count in endings.most_common(6))
    seen = f" Saw {counted(endings.total(), 'file')}: {commonest}."
    if unread := sorted(outside_of_runs(surveys)):
        seen += f" These look like training output, but no reader took them: {list_some(unread)}."
    return seen
