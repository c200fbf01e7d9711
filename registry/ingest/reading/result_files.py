"""Finds the files of results that name their model, in runs and outside of them."""

import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from registry.base import locations
from registry.base.wording import list_some
from registry.ingest.messages import Failure
from registry.ingest.reading.discover import Survey
from registry.plugins import lm_eval, roles
from registry.plugins.folder import Entry
from registry.plugins.lm_eval import Results

#: The harness writes its file within this time of the end that it states.
_SAVING_SECONDS = 60


def find_results(survey: Survey) -> dict[str, Results]:
    """Read the lm-eval result files that a scan found, by location, and report bad ones."""
    found = {}
    for location, entry, files_beside in _json_files(survey):
        if not lm_eval.may_hold_results(location, files_beside):
            continue
        verdict = survey.probes.peek(location, entry, lm_eval.probe_results)
        if verdict and verdict.startswith("{"):
            found[location] = results = Results.from_json(verdict)
            check_on_disk(results, location)
            if results.left_out:
                names = list_some(results.left_out)
                survey.fail(Failure(location, f"no finite number, and so no result, for {names}"))
        elif entry[0] == 0 and lm_eval.OWN_NAME.fullmatch(locations.leaf(location)):
            survey.fail(Failure(location, "the file is empty"))
        elif cause := verdict or survey.probes.unreadable.get(location):
            survey.fail(Failure(location, cause))
    return found


def check_on_disk(results: Results, file: str) -> None:
    """Record in `results` whether the evaluated model's path exists, and whether its weights were
    overwritten since.

    A copy resets modification times, so they count only if the results' own is still as it says.
    """
    if results.model is None or locations.is_url(file):
        return
    above = map(locations.on_disk, locations.upwards(locations.parent(file)))
    model = next(filter(os.path.exists, (os.path.join(at, results.model) for at in above)), None)
    if model is None:
        return
    results.is_exact = True
    with suppress(OSError):
        written_at = os.path.getmtime(locations.on_disk(file))
        if abs(written_at - (results.ended_at or 0)) < _SAVING_SECONDS:
            files = list(Path(model).iterdir()) if os.path.isdir(model) else [Path(model)]
            loaded = (f for f in files if f.suffix in (".safetensors", ".bin") or f == Path(model))
            weights = (f for f in loaded if roles.looks_like_model(str(f)))
            results.is_overwritten = any(f.stat().st_mtime > written_at for f in weights)


def _json_files(survey: Survey) -> Iterator[tuple[str, Entry, int]]:
    """Yield each scanned JSON file's location, its size and modification stamp, and the number of
    files in its folder or run."""
    listings = [(folder.location, folder.files) for _, folder in survey.unclaimed]
    listings += [(run.folder, survey.entries[at]) for at, run in survey.runs.items()]
    if not listings and os.path.isfile(path := locations.on_disk(survey.root)):
        status = os.stat(path)
        yield survey.root, (status.st_size, status.st_mtime_ns), 1
    for folder, files in listings:
        for name, entry in files.items():
            if name[-5:].lower() == ".json":
                yield locations.join(folder, name), entry, len(files)
