"""Finds the files of results that name their model, in runs and outside of them."""

import os
from collections.abc import Iterator

from registry.base import locations
from registry.base.wording import list_some
from registry.ingest.messages import Failure
from registry.ingest.reading.discover import Survey
from registry.plugins import lm_eval
from registry.plugins.folder import Entry
from registry.plugins.lm_eval import Results


def find_results(survey: Survey) -> dict[str, Results]:
    """Read the files of results that a scan has listed, by location. A bad one is its failure."""
    found = {}
    for location, entry, files_beside in _json_files(survey):
        if not lm_eval.may_hold_results(location, files_beside):
            continue
        verdict = survey.probes.peek(location, entry, lm_eval.probe_results)
        if verdict and verdict.startswith("{"):
            found[location] = results = Results.from_json(verdict)
            results.is_exact |= is_on_disk(results.model, location)
            if results.left_out:
                names = list_some(results.left_out)
                survey.fail(Failure(location, f"no finite number, and so no result, for {names}"))
        elif entry[0] == 0 and lm_eval.OWN_NAME.fullmatch(locations.leaf(location)):
            survey.fail(Failure(location, "the file is empty"))
        elif cause := verdict or survey.probes.unreadable.get(location):
            survey.fail(Failure(location, cause))
    return found


def is_on_disk(model: str | None, file: str) -> bool:
    """Return whether a model's path leads anywhere as it is written, from a folder above a file."""
    if model is None or locations.is_url(file):
        return False
    above = map(locations.on_disk, locations.upwards(locations.parent(file)))
    return any(os.path.exists(os.path.join(folder, model)) for folder in above)


def _json_files(survey: Survey) -> Iterator[tuple[str, Entry, int]]:
    """Yield each JSON file with its size and stamp, and the number of files that came with it."""
    listings = [(folder.location, folder.files) for _, folder in survey.unclaimed]
    listings += [(run.folder, survey.entries[at]) for at, run in survey.runs.items()]
    if not listings and os.path.isfile(path := locations.on_disk(survey.root)):
        status = os.stat(path)
        yield survey.root, (status.st_size, status.st_mtime_ns), 1
    for folder, files in listings:
        for name, entry in files.items():
            if name[-5:].lower() == ".json":
                yield locations.join(folder, name), entry, len(files)
