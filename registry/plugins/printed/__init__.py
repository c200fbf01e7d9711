"""Reads the logs that a training loop only prints: its curves, settings, results and ending.

- Metrics are `name: 0.5`, `name=0.5` and `loss 0.5`, printed dicts, a progress bar's postfix,
  tables with a header, Stable-Baselines3's boxes and COCO's summary. A space in a name becomes `_`.
  Clocks, the batches of an evaluation and lines of other ranks than the first are left out.
- Of `Test: [48/48] Acc@1: 2.0 (1.5)` and `Averaged stats:`, the last value in brackets counts. Of a
  table with a row for each class, the row `all` does.
- A split earlier in the line, or on a short line above, goes before the name: `Val Loss: 1, Acc: 2`
  gives `Val_Acc`.
- An evaluation that each epoch prints two to four times in a row gives `val_acc[0]`, `val_acc[1]`
  and so on. `Best so far: epoch 3, val acc 0.9` adds only to `best_val_acc`.
- A step that restarts in each epoch is counted on if the line has a total such as `10/391`.
  Otherwise the curves run over epochs.
- A new launch begins where the steps go back, or where the arguments are printed again.
- An evaluation that is printed once at the end is a point at the last step. It is also a
  checkpoint's result, if there is only one checkpoint or the closing lines speak of the best.

Limits:
- These are listed as not read: a table without an epoch or a step, CatBoost's console, a log with
  no English metric name, and one whose epochs leap back and forth, as when two jobs write to it.
- An evaluation before the first epoch may be taken for training if no line names its split.
- A line that is still being written may give a cut value until the next ingest.
"""

import math
from dataclasses import dataclass, field
from functools import partial
from itertools import groupby
from typing import Any, BinaryIO, TypedDict, cast

from registry.curves.metrics import direction_of
from registry.plugins import layout, logs
from registry.plugins.cache import PRINTED, Note
from registry.plugins.files import RunFiles
from registry.plugins.launches import LoggedLaunch, add_logs, logged_metrics
from registry.plugins.log_file import LogFile
from registry.plugins.printed import finding
from registry.plugins.records import Checkpoint, Curve, Evaluation
from registry.plugins.saves import natural, stem
from registry.plugins.tables import peek, probe_files

_MOST_LOGS = 500


class Facts(TypedDict):
    """What a printed log says besides its points, and all that is needed to read on from there."""

    size: int
    #: Appended lines can be read without the earlier ones.
    can_go_on: bool
    #: The fields of `scanner.Position` after the last line.
    position: dict[str, Any]
    #: The fields of `reader._Axis`. The first is the unit of its steps.
    axis: tuple[Any, ...]
    #: The key of each series that is a curve, with the curve's name.
    names: list[tuple[Any, str]]
    examples: dict[str, str]
    #: The settings that were printed where training began, each with the first row after them.
    settings: list[tuple[int, dict[str, Any]]]
    #: The values of an evaluation after the last line of training.
    results: dict[str, float]
    mentions_best: bool
    failure: str | None
    is_mid_epoch: bool


class PrintedLog(LogFile):
    """A text file that may hold a training's output."""

    def __init__(self, files: RunFiles, path: str) -> None:
        self._pattern = files.patterns.get(path)
        super().__init__(files, path)
        if self._cached.get("pattern") != self._pattern:
            self._cached = self._read(from_top=True)
        self._cached["is_used"] = False

    def store_as(self, destination: object) -> bool:
        is_used = super().store_as(destination)
        self._cached["is_used"] = is_used
        return is_used

    def _read(self, *, from_top: bool) -> Note:
        def read_new_lines(stream: BinaryIO, earlier: Note) -> Note:
            from registry.plugins.printed.reader import read_chunk

            is_known = not from_top and earlier.get("pattern") == self._pattern
            size, known = self._cache.entries[self.path][0], earlier.get("value")
            read = partial(read_chunk, stream, size, pattern=self._pattern)
            note, self._points = logs.follow_file(stream, size, read, known if is_known else None)
            return note | {"stored_as": earlier.get("stored_as"), "pattern": self._pattern}

        return self._cache.note(PRINTED, self.path, read_new_lines, again=from_top)

    @property
    def is_read(self) -> bool:
        """Return whether the log could be read, and has rows."""
        return bool(self._cached.get("value"))

    @property
    def facts(self) -> Facts:
        """Return what the log states besides curves, such as settings and final results."""
        return cast(Facts, self._note["bookmark"])

    @property
    def has_curves(self) -> bool:
        return self.is_read and any(launch["curves"] for launch in self._note["launches"])

    @property
    def end(self) -> tuple[int, int]:
        """Return the last epoch and step that the log printed."""
        return self.facts["position"]["epoch"], self.facts["position"]["step"]

    @property
    def counts_epochs(self) -> bool:
        return bool(self.facts["axis"][0] == "epochs")

    def settings_at(self, row: float = math.inf) -> dict[str, Any]:
        """Return the settings that were printed last before a row, or last of all."""
        return next((each for at, each in reversed(self.facts["settings"]) if at <= row), {})


@dataclass(slots=True)
class Printed:
    """What a run's printed logs say besides their curves."""

    #: The settings that were printed last, under the path of their log.
    settings: dict[str, dict[str, Any]] = field(default_factory=dict)
    #: The names of the curves that count epochs.
    by_epoch: set[str] = field(default_factory=set)
    #: The log with the last launch, or else the only one that there is.
    last: PrintedLog | None = None
    failure: str | None = None
    #: The logs that end with the results of an evaluation.
    evaluating: list[PrintedLog] = field(default_factory=list)


def add_printed_logs(launches: list[LoggedLaunch], files: RunFiles) -> Printed:
    """Read the console output that a run saved. Its curves are added to `launches` only if the run
    has no others."""
    paths = [
        p for p in files.paths if finding.may_be_log(layout.base_name(p)) and files.size(p) > 0
    ]
    paths = [path for path in paths if files.is_loose or not layout.is_in_data(path)]
    tables = probe_files(files, paths)
    paths = [path for path in paths if path not in tables and path not in files.patterns]
    paths = [*filter(files.__contains__, files.patterns), *paths]
    read = [log for path in paths[:_MOST_LOGS] if (log := PrintedLog(files, path)).is_read]
    training = _own_trainings(files, [log for log in read if log.has_curves])
    found = Printed(last=training[-1] if training else read[0] if len(read) == 1 else None)
    if not logged_metrics(launches):
        for log in training:
            _add_launches(launches, log, found)
        read = [log for log in read if log.is_read]  # one may have failed at a second reading
        training = [log for log in training if log.is_read]
        found.last = found.last if found.last in read else None
    for log in training or filter(None, [found.last]):
        if settings := log.settings_at():
            found.settings = {log.path: settings}
    if found.last:
        found.failure = _failure(found.last, read)
    found.evaluating = [
        log for log in read if log.facts["results"] and (log is found.last or not log.has_curves)
    ]
    return found


def _own_trainings(files: RunFiles, training: list[PrintedLog]) -> list[PrintedLog]:
    """Return a run's printed logs, oldest first, without duplicates and other runs' logs."""
    others = set()
    for folder, group in groupby(training, lambda log: layout.folder_of(log.path)):
        names = finding.separate_trainings(layout.base_name(log.path) for log in group)
        others |= {folder + name for name in names}
    training = [log for log in training if log.path not in others]
    # What a scheduler has caught repeats the run's own log, wherever in it that job began.
    written = [log for log in training if not finding.is_capture(layout.base_name(log.path))]
    if len(training := written or training) < 2:
        return training
    own, seen = [], set[str]()
    for log in training:
        launches = finding.stretches(peek(files, log.path, finding.probe_stretches))
        if seen.isdisjoint(launch[0] for launch in launches):
            own.append(log)
            seen.update(*launches)
    return sorted(own, key=_age)


def _age(log: PrintedLog) -> tuple[float, int, list[tuple[int, str]]]:
    """Return a sort key that puts older logs first. `train.log.1` is older than `train.log`."""
    ending = log.path.rpartition(".")[2]
    rotation = int(ending) if ending.isdecimal() else 0
    return log.launch_logs()[0].started_at or 0, -rotation, natural(log.path)


def _add_launches(launches: list[LoggedLaunch], log: PrintedLog, found: Printed) -> None:
    """Add a printed log's launches to the run's. If it has only new metrics, add them to the
    existing launches."""
    names = {name for part in log.launch_logs() for name in part.steps}
    if launches and (names - {"epoch"}).isdisjoint(logged_metrics(launches)):
        if log.store_as(None):
            parts = log.launch_logs()
            for part in parts:
                part.rename({name: name for name in names.difference(logged_metrics(launches))})
            add_logs(launches, parts, counts_training=False)
    elif log.store_as(log.path):
        for part in log.launch_logs():
            launches.append(LoggedLaunch(key=part.key, settings=log.settings_at(part.first_order)))
            launches[-1].add_log(part)
    if log.counts_epochs:
        found.by_epoch |= names


def _failure(last: PrintedLog, read: list[PrintedLog]) -> str | None:
    """Return the error that the last launch ended with, in its log or in a copy of its output."""
    copies = [log for log in read if log is not last and log.has_curves and log.end == last.end]
    copies.sort(key=lambda log: natural(log.path))
    stems = {"stderr", *(stem(log.path) for log in (last, *copies))}
    errors = [log for log in read if not log.has_curves and stem(log.path) in stems]
    # Of several jobs that got equally far, the last one counts.
    return next(filter(None, (log.facts["failure"] for log in (last, *copies[-1:], *errors))), None)


def add_results(found: Printed, launches: list[LoggedLaunch], saved: list[Checkpoint]) -> None:
    """Add the results that are printed after training, each as one point at the last step.

    They are an evaluation of a checkpoint too, if it is the only one or the log speaks of the best.
    """
    best = [checkpoint for checkpoint in saved if checkpoint.declared_best]
    for log in found.evaluating:
        measured = best if log.facts["mentions_best"] and best else saved
        for name, value in log.facts["results"].items():
            if len(measured) == 1:
                measured[0].evaluations.append(
                    Evaluation(
                        benchmark=name.lower(),
                        value=value,
                        source=log.path,
                        direction=direction_of(name),
                    )
                )
            if launches and name not in logged_metrics(launches):
                step = launches[-1].last_step or 0
                point = Curve(name=name, steps=[step], values=[value], source=log.path)
                launches[-1].curves.append(point)
