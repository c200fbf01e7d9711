"""Ties models that were saved apart from their run: by a name, or by the training's start time."""

import json
import re
from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

from registry.base import locations
from registry.ingest.reading.probes import Probes
from registry.ingest.reading.ties.groups import FoundRecord, Groups, is_deployed, levels_apart
from registry.ingest.reading.ties.trackers import SHORTEST_ID
from registry.ingestors import catalog
from registry.plugins import layout

_WORD = "final|best|last|latest|model|checkpoint|ckpt|weights|agent|policy"
_FIRST_WORD = re.compile(rf"({_WORD})[_-]")
_LAST_WORD = re.compile(rf"[_.-]({_WORD}|(step|epoch|iter|update)s?[_=-]?\d+|\d+_steps)$")
#: A bare number is as likely to be part of another run's name, unless this name has a time in it.
_AFTER_TIME = re.compile(r"(.*\d{8}.*)[_-]\d{1,9}")
_ENDING = re.compile(r"(\.[a-z][a-z0-9_]*)+$", re.IGNORECASE)
_ANY_RUN = re.compile(r"(run|exp|log|output|result|tb|tensorboard|default|policy|agent)s?|.{0,2}")
#: Seconds from the start of a training to the opening of its log.
_SOON = 10
#: How far a run can lie below the folder that also holds the models.
_LEVELS = 3


class _RunsByName:
    def __init__(self, groups: Groups) -> None:
        self._groups = groups
        self._named: dict[str, list[FoundRecord]] = defaultdict(list)
        for record in groups.records.values():
            if (ties := record.ties) is not None:
                names = {ties.name, ties.id if len(ties.id) >= SHORTEST_ID else None}
            else:
                names = {locations.leaf(record.location) if record.has_log else None}
            for name in filter(None, names):
                self._named[name].append(record)

    def run(self, name: str, folder: str) -> FoundRecord | None:
        """Find the only run of this name that is beside a folder of models."""
        if name not in self._named or _is_generic_name(name):
            return None
        leaf = locations.leaf(folder)
        near = []
        for record in self._named[name]:
            up, down = levels_apart(folder, record.location)
            is_tracked = record.ties is not None and record.ties.home == folder
            is_beside = up <= 1 and 0 < down <= _LEVELS and layout.is_saves(leaf)
            if (up, down) == (0, 1) or is_tracked or is_beside:
                near.append(record)
        return self._groups.the_only(near)


def _is_generic_name(name: str) -> bool:
    """Return whether a name, such as `runs` or `train`, is too common to identify a run."""
    name = name.lower()
    return layout.is_saves(name) or bool(layout.SPLIT.fullmatch(name) or _ANY_RUN.fullmatch(name))


def tie_by_name(groups: Groups, probes: Probes) -> None:
    """Give saved models to the run that their folder or file is named after."""
    bare = [record for record in groups.records.values() if record.is_bare]
    if len(bare) in (0, len(groups.records)):
        return
    index = _RunsByName(groups)
    for record in bare:
        if groups.is_tied(record) or is_deployed(record.location):
            continue
        folder, name = locations.parent(record.location), locations.leaf(record.location)
        run = index.run(name, folder) if layout.is_saves(locations.leaf(folder)) else None
        # Beside a run that has its own, a namesake may be the model that it began with.
        if run is not None and not any(any(each.models(probes)) for each in groups.of(run)):
            groups.tie(run, record)
        else:
            _give_files(groups, record, index, probes)


def _give_files(groups: Groups, record: FoundRecord, index: _RunsByName, probes: Probes) -> None:
    """Assign each model file in a found folder to the run that the file is named after."""
    taker = None
    for path in sorted(record.entries):
        folder = locations.parent(record.place(path))
        runs = (index.run(name, folder) for name in _run_names(layout.base_name(path)))
        if (run := next(filter(None, runs), None)) and record.is_model(path, probes):
            groups.give(record, path, taker := run)
    if taker and not groups.models_left(record, probes):
        groups.leave_out(record)


def _run_names(file: str) -> Iterator[str]:
    """Yield the run names that a model's file name can contain, the longest first."""
    name = _ENDING.sub("", file)
    while name:
        yield name
        if word := _FIRST_WORD.match(name):
            yield name[word.end() :]
        shorter = _LAST_WORD.sub("", name)
        if shorter == name:
            shorter = numbered[1] if (numbered := _AFTER_TIME.fullmatch(name)) else ""
        name = shorter


class _Training(NamedTuple):
    #: Exact enough to serve as its id.
    began_at: float
    log_folder: str | None


def tie_by_start_time(groups: Groups, probes: Probes) -> None:
    """Give each model that was saved apart to the run whose start time it records.

    An ingestor's `probe_training` gives, as JSON, the moment at which that training began, and the
    folder in which it was told to open its log.
    """
    readers = catalog.having("probe_training")
    bare = [r for r in groups.records.values() if r.is_bare and r.found.reader in readers]
    if not bare:
        return
    search = _TrainingSearch(groups, probes)
    for record in sorted(bare, key=lambda record: record.location, reverse=True):
        if not groups.is_tied(record) and not is_deployed(record.location):
            models = (p for p in record.models(probes) if not groups.has_given(record, p))
            _give_to_owners(groups, record, {path: search.owner(record, path) for path in models})


def _give_to_owners(
    groups: Groups, record: FoundRecord, owners: dict[str, FoundRecord | None]
) -> None:
    """Assign each model file in a folder to the run that saved it. Other files follow if all the
    models beside them went to one run."""
    beside = defaultdict(set)
    for path, owner in owners.items():
        beside[layout.folder_of(path)].add(owner)
    everyone, left = set(owners.values()), []
    for path in (path for path in sorted(record.entries) if not groups.has_given(record, path)):
        takers = {owners[path]} if path in owners else beside[layout.folder_of(path)] or everyone
        if len(takers) == 1 and (taker := next(iter(takers))):
            groups.give(record, path, taker)
        else:
            left.append(path)
    if everyone and None not in everyone and not any(map(_is_evaluation_file, left)):
        groups.leave_out(record)


def _is_evaluation_file(path: str) -> bool:
    return path.endswith(catalog.listed("evaluation_endings"))


class _TrainingSearch:
    def __init__(self, groups: Groups, probes: Probes) -> None:
        self._groups, self._probes = groups, probes
        self._below: dict[str, list[FoundRecord]] = defaultdict(list)
        for record in groups.records.values():
            if not record.ties:
                for folder in list(locations.upwards(record.location))[1 : _LEVELS + 1]:
                    self._below[folder].append(record)

    def owner(self, record: FoundRecord, path: str) -> FoundRecord | None:
        """Find the run that a model file was saved by, from its log or from its other saves."""
        if (training := self._training(record, path)) is None:
            return None
        near = self._near(record)
        if logs := [each for each in near if _is_log_of(each, training)]:
            return self._groups.the_only(logs)
        return self._groups.the_only(e for e in near if self._has_saved(e, record, training))

    def _near(self, record: FoundRecord) -> list[FoundRecord]:
        """List the other runs in the project folder that a folder of models belongs to."""
        project = record.location
        if layout.is_saves(locations.leaf(project)):
            project = locations.parent(project)
        found = self._below[project]
        if layout.is_saves(locations.leaf(above := locations.parent(project))):
            found = self._below[locations.parent(above)]
        return [e for e in found if e is not record and e.location in self._groups.records]

    def _has_saved(self, other: FoundRecord, record: FoundRecord, training: _Training) -> bool:
        """Return whether `other` is a run whose newest model comes from this training.

        Of two folders with nothing but models, the inner one is the run.
        """
        is_inside = levels_apart(record.location, other.location)[0] == 0
        is_run = is_inside or not other.is_bare or any(map(_is_evaluation_file, other.entries))
        if not is_run or other.found.reader != record.found.reader or is_deployed(other.location):
            return False
        saved = {self._training(other, path) for path in other.models(self._probes)}
        # The model that a run began with can lie in its folder too.
        return training == max(filter(None, saved), key=lambda t: t.began_at, default=None)

    def _training(self, record: FoundRecord, path: str) -> _Training | None:
        """Read from a model file when its training began, and where that logged."""
        probe = catalog.having("probe_training")[record.found.reader]
        said = self._probes.peek(record.place(path), record.entries[path], probe)
        return _Training(*json.loads(said)) if said else None


def _is_log_of(record: FoundRecord, training: _Training) -> bool:
    """Return whether a found folder is the log that a training opened, by path and time."""
    names = locations.path_parts(training.log_folder or "")
    return names[-1:] == [locations.leaf(locations.parent(record.location))] and any(
        -1 <= opened - training.began_at <= _SOON for opened in record.event_times()
    )
