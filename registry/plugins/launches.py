"""Builds a run's launches from its logs: event files, tables, or points that an ingestor parsed."""

import hashlib
import json
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, fields
from itertools import pairwise
from typing import TYPE_CHECKING, Any, NamedTuple

from registry.curves.metrics import counts_steps, find_metric, is_evaluation
from registry.curves.units import Span
from registry.plugins import layout
from registry.plugins.events import EventLog
from registry.plugins.fields import real
from registry.plugins.files import RunFiles
from registry.plugins.folder import line_name, writer_of
from registry.plugins.logs import LaunchLog, split_log, step_range
from registry.plugins.records import Curve, Launch, Mark, Numbers

if TYPE_CHECKING:  # an ingest that finds nothing new does not load NumPy
    from registry.base.points import Points as Points

#: Seconds within which the processes and writers of one launch open their files.
_TOGETHER = 60


class Row(NamedTuple):
    """What was logged at one moment. From `RunFiles.read` it comes back as a list."""

    step: int
    values: dict[str, float]
    time: float | None = None
    #: The log shows that the trainer was started again before this row.
    restarts: bool = False


@dataclass(slots=True, kw_only=True, eq=False)
class LoggedLaunch(Launch):
    """A launch, with what is known of its curves even if no point was read this time."""

    event_logs: list[EventLog] = field(default_factory=list)
    #: The first and the highest step of each curve.
    steps: dict[str, tuple[int, int]] = field(default_factory=dict)
    counts: dict[str, int] = field(default_factory=dict)
    epoch_ends: dict[int, int] = field(default_factory=dict)
    #: The curves that were saved without steps, and whose entries we have counted from 1.
    unnumbered: set[str] = field(default_factory=set)

    __eq__, __hash__ = object.__eq__, object.__hash__

    @staticmethod
    def of(launch: Launch) -> "LoggedLaunch":
        """Return a copy of a launch, for logs to be added to."""
        return LoggedLaunch(**{each.name: getattr(launch, each.name) for each in fields(Launch)})

    def interval(self, name: str) -> float | None:
        """Return the mean number of steps between the points of a curve."""
        first, last = self.steps[name]
        return (last - first) / max(self.counts[name] - 1, 1) if last > first else None

    def cover(self, spans: Mapping[str, tuple[int, int]]) -> None:
        """Extend the launch's first and last step to include these curves' training steps."""
        if (covered := step_range(spans)) is not None:
            first, last = covered
            if self.first_logged_step is None or first < self.first_logged_step:
                self.first_logged_step = first
            self.last_step = max(self.last_step or last, last)

    def add_curves(self, log: LaunchLog, names: Collection[str] | None = None) -> None:
        """Add all curves of a log, or the named ones. Its own steps and times stay as they are."""
        self.curves += [curve for curve in log.curves if names is None or curve.name in names]
        self.epoch_ends |= log.epoch_ends
        for name in log.steps if names is None else names:
            first, last = self.steps.get(name, log.steps[name])
            self.steps[name] = first, max(last, log.steps[name][1])
            self.counts[name] = self.counts.get(name, 0) + log.counts[name]

    def add_log(self, log: LaunchLog, *, counts_training: bool = True) -> None:
        """Add a log's curves and times to the launch, and its steps if `counts_training`."""
        self.add_curves(log)
        if counts_training:
            self.cover(log.steps)
        if not self.event_logs:
            self.started_at = min(filter(None, (self.started_at, log.started_at)), default=None)
            self.ended_at = max(filter(None, (self.ended_at, log.ended_at)), default=None)


def as_record(launch: Launch) -> Launch:
    """Copy a launch into a plain `Launch` record, without the fields that only reading needs."""
    return Launch(**{each.name: getattr(launch, each.name) for each in fields(Launch)})


def logged_metrics(launches: Iterable[LoggedLaunch]) -> list[str]:
    """Return the names of all curves, in the order in which they turned up."""
    return list(dict.fromkeys(name for launch in launches for name in launch.steps))


def first_curve(launches: Iterable[LoggedLaunch], wanted: Iterable[str]) -> str | None:
    """Return the first of the `wanted` metrics that was logged, as the log spells it."""
    return find_metric(logged_metrics(launches), wanted)


def span_of(launches: Iterable[LoggedLaunch], name: str) -> Span:
    """Return the steps that a curve covers over all launches."""
    own = [launch for launch in launches if name in launch.steps]
    firsts, lasts = zip(*(launch.steps[name] for launch in own), strict=True)
    return Span(min(firsts), max(lasts), own[0].interval(name) or 1)


def marks(launches: Iterable[LoggedLaunch]) -> list[Mark]:
    """Return each event file's fingerprint, by which its run is recognised after a move."""
    return [log.mark() for launch in launches for log in launch.event_logs]


def note_resumes(launches: Sequence[Launch]) -> None:
    """Mark as resumed each launch whose log begins at a later step than the first launch's."""
    logged = [launch for launch in launches if launch.first_logged_step is not None]
    for launch in logged[1:]:
        is_later = (launch.first_logged_step or 0) > (logged[0].first_logged_step or 0)
        if launch.resumed is None and is_later:
            launch.resumed = True


# Event files


def event_launches(
    files: RunFiles,
    paths: Iterable[str] | None = None,
    trains: Callable[[EventLog], bool] = lambda log: True,
) -> list[LoggedLaunch]:
    """Group a run's event files into launches, oldest first.

    A log that only evaluates joins the launch before it, or else the first. That is one with a
    single evaluation, and any for which `trains` is false.
    """
    logs = files.event_logs(paths)
    lines = _line_names(logs)
    for log in logs:
        _add_folder_to_names(log, lines.get(log.path))
    has_training = any(_has_step_curves(log) and not _is_one_evaluation(log) for log in logs)
    launches: list[LoggedLaunch] = []
    awaits_training = False
    for log in logs:
        is_training = trains(log) and not (has_training and _is_one_evaluation(log))
        is_training = is_training or not _has_step_curves(log)
        if not launches or (
            is_training
            and not awaits_training
            and not _is_same_launch(launches[-1], log, is_line=log.path in lines)
        ):
            launches.append(LoggedLaunch(key=log.key, started_at=log.started_at))
            awaits_training = not is_training
        _add_events(launches[-1], log, is_training, awaits_training)
        if is_training and log.steps:
            awaits_training = False
    return launches


def _add_events(
    launch: LoggedLaunch, log: EventLog, is_training: bool, awaits_training: bool
) -> None:
    """Add an event file's new curves, settings and steps to a launch. `awaits_training` says that
    the launch has only evaluations so far."""
    # Points that go over the same steps again are another rank's, or of other weights.
    new = {
        tag: span
        for tag, span in log.steps.items()
        if tag not in launch.steps or span[0] > launch.steps[tag][1] or awaits_training
    }
    if is_training and awaits_training:  # the rhythm of a curve is that of training
        launch.steps = {tag: span for tag, span in launch.steps.items() if tag not in new}
        launch.counts = {tag: launch.counts[tag] for tag in launch.steps}
    if is_training or new or not launch.event_logs:
        launch.settings |= log.hparams
        launch.ended_at = max(filter(None, (launch.ended_at, log.ended_at)), default=None)
    launch.event_logs.append(log)
    launch.add_curves(log, new)
    if is_training:
        launch.cover(new)


def _is_same_launch(launch: LoggedLaunch, log: EventLog, *, is_line: bool) -> bool:
    """Return whether an event file belongs to this launch, as another rank's or writer's.

    `is_line` says that the file holds one line of an `add_scalars` chart.
    """
    if any(own.path == log.path and not _is_one_evaluation(own) for own in launch.event_logs):
        return False
    opened = log.started_at or 0
    meanwhile, soon = opened < (launch.ended_at or 0), opened - (launch.started_at or 0) < _TOGETHER
    own, other = (set(filter(counts_steps, steps)) for steps in (launch.steps, log.steps))
    if shared := own & other:
        return meanwhile and soon and all(launch.steps[t][0] == log.steps[t][0] for t in shared)
    elsewhere = layout.folder_of(log.path) != layout.folder_of(launch.event_logs[0].path)
    return is_line or meanwhile or soon or (elsewhere and bool(own) and bool(other))


def _has_step_curves(log: EventLog) -> bool:
    """Return whether an event file has any curve over training steps."""
    return any(map(counts_steps, log.steps))


def _is_one_evaluation(log: EventLog) -> bool:
    """Return whether an event file has nothing but the results of a single evaluation."""
    spans = [span for tag, span in log.steps.items() if counts_steps(tag)]
    if not spans or any(first != last for first, last in spans):
        return False
    # `add_hparams` logs settings and results at step 0, in a folder of its own.
    is_hparams = bool(log.hparams) and "/" in log.path and set(log.steps.values()) == {(0, 0)}
    return is_hparams or all(map(is_evaluation, log.steps))


def _line_names(logs: list[EventLog]) -> dict[str, str]:
    """Return the name of the curve in each file that `add_scalars` wrote, by the file's path."""
    writers = {(layout.folder_of(log.path), writer_of(log.path)) for log in logs}
    names = {}
    for log in (log for log in logs if len(log.steps) == 1):
        [tag], folder, writer = log.steps, layout.folder_of(log.path), writer_of(log.path)
        above = folder
        while above:
            above = layout.folder_of(above[:-1])
            below = folder[len(above) : -1]
            if (above, writer) not in writers:
                continue
            if line := line_name(tag, below):
                names[log.path] = f"{tag}/{line}"
            elif "_" in below and "/" not in below:
                names[log.path] = f"{below}/{tag}"
    return names


def _add_folder_to_names(log: EventLog, line: str | None) -> None:
    """Tell apart the tags that `train/`, `validation/` and the folders of `add_scalars` repeat."""
    split = layout.base_name(layout.folder_of(log.path)[:-1])
    if line:
        log.rename(dict.fromkeys(log.steps, line))
    elif layout.SPLIT.fullmatch(split.lower()):
        log.rename({tag: f"{split}/{tag.removeprefix(f'{split}/')}" for tag in log.steps})


# Other logs


def add_logs(
    launches: list[LoggedLaunch], logs: list[LaunchLog], *, counts_training: bool = True
) -> None:
    """Add the parts of one log to the launches that wrote them, creating those if there are none.

    Unless there are as many parts as launches, each point goes to the last launch that began at
    or before its step. The parts must then have all their points.
    """
    if not launches:
        launches += [LoggedLaunch(key=log.key) for log in logs]
    if len(logs) == len(launches) or len(launches) == 1:
        for position, log in enumerate(logs):
            launches[position % len(launches)].add_log(log, counts_training=counts_training)
        return
    for curve in (curve for log in logs for curve in log.curves):
        add_curve(launches, curve, counts_training=counts_training)


def add_curve(
    launches: Sequence[LoggedLaunch], curve: Curve, *, counts_training: bool = True
) -> None:
    """Give each point of a curve to the last launch that began at or before its step.

    With `counts_training`, the points may also extend that launch's range of steps.
    """
    from registry.curves.restarts import assign_by_step

    shares = assign_by_step(
        make_points(curve.steps, curve.values, curve.times), list(map(_first_own_step, launches))
    )
    for position, share in shares.items():
        [log] = split_log({curve.name: share}, other_units=[curve.name])
        log.curves[0].source = curve.source
        launches[position].add_log(log, counts_training=counts_training and not curve.source)


def _first_own_step(launch: Launch) -> int | None:
    """Return the first step that a launch trained. It may be known only from its model files."""
    begins = (launch.first_logged_step, launch.start_step and launch.start_step + 1)
    return min((step for step in begins if step is not None), default=None)


def make_points(
    steps: Numbers, values: Numbers, times: Any = None, order: Numbers | None = None
) -> "Points":
    """Make one metric's points. `order` gives each one's position in the whole log."""
    from registry.base.points import Points

    return Points.of(steps, values, times, order)


def launches_of(
    whole: Launch, logs: list[LaunchLog], other_units: Collection[str] = ()
) -> list[LoggedLaunch]:
    """Split a tracker's run, given as the launch `whole`, into a launch for each part of its log.

    The metrics in `other_units` count something else than the rest, such as epochs.
    """
    launches = []
    for number, log in enumerate(logs):
        log.curves.sort(key=lambda curve: (not curve.source, curve.name))
        launch = LoggedLaunch(key=whole.key, settings=whole.settings, resumed=whole.resumed)
        if number:
            launch.key, launch.resumed = f"{whole.key} {number}", None
        launch.add_log(log, counts_training=False)
        launch.cover({name: span for name, span in log.steps.items() if name not in other_units})
        launches.append(launch)
    if not launches:
        return [LoggedLaunch.of(whole)]
    launches[0].may_resume = whole.may_resume
    launches[0].started_at = whole.started_at or launches[0].started_at
    launches[-1].ended_at = max(filter(None, (launches[-1].ended_at, whole.ended_at)), default=None)
    return launches


def numbers(values: dict[str, Any], prefix: str = "") -> dict[str, float]:
    """Return those of the values that are numbers. Nested names are joined by slashes."""
    found: dict[str, float] = {}
    for name, value in values.items():
        if isinstance(value, dict):
            found |= numbers(value, f"{prefix}{name}/")
        elif (number := real(value)) is not None:
            found[prefix + name] = number
    return found


def add_rows(launches: list[LoggedLaunch], rows: Sequence[Row]) -> None:
    """Add the rows of a log to the launches that wrote them, creating those if there are none."""
    logs = _row_logs(rows)
    # A launch may repeat only the last step of a sparse curve, which then does not go back.
    if len(logs) < len(launches) == len(finer := _row_logs(restarting_at_repeats(rows))):
        logs = finer
    add_logs(launches, logs)
    note_resumes(launches)


def restarting_at_repeats(rows: Sequence[Row]) -> list[Row]:
    """Mark a restart wherever the step does not rise, for a trainer that logs each step once."""
    return [
        row._replace(restarts=row.restarts or (at > 0 and row.step <= rows[at - 1].step))
        for at, row in enumerate(rows)
    ]


def launches_from_rows(rows: Sequence[Row]) -> list[Launch]:
    """Return the launches of a log that was parsed into rows, with their curves."""
    launches: list[LoggedLaunch] = []
    add_rows(launches, rows)
    return [*launches]


def split_rows(rows: Sequence[Row]) -> list[Sequence[Row]]:
    """Return the rows of each launch."""
    edges = [*(log.first_order for log in _row_logs(rows)), len(rows)]
    return [rows[begin:end] for begin, end in pairwise(edges)]


def _row_logs(rows: Sequence[Row]) -> list[LaunchLog]:
    """Turn rows into curves, and split those into launches."""
    logged: dict[str, list[tuple[int, float, float | None, int]]] = {}
    for number, row in enumerate(rows):
        for name, value in row.values.items():
            logged.setdefault(name, []).append((row.step, value, row.time, number))
    curves = {name: make_points(*zip(*each, strict=True)) for name, each in logged.items()}
    logs = split_log(curves, [number for number, row in enumerate(rows) if row.restarts])
    for number, log in enumerate(logs):
        log.key = launch_key(rows[log.first_order], number)
    return logs


def launch_key(first: Row, number: int) -> str:
    """Return the key of a launch, from its first row and its position in the log."""
    return f"{hashlib.sha256(json.dumps(first).encode()).hexdigest()[:16]} {number}"
