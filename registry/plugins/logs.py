"""Splits any log into launches, and keeps a summary of it so that only its new end is read."""

import hashlib
import json
import math
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from operator import itemgetter
from typing import TYPE_CHECKING, Any, BinaryIO, NamedTuple, TypeAlias, TypedDict

from registry.base import limits
from registry.curves.metrics import counts_steps, is_evaluation, metric_key
from registry.errors import FormatError
from registry.plugins.cache import Note
from registry.plugins.records import Curve

if TYPE_CHECKING:  # an ingest that finds nothing new does not load NumPy
    from registry.base.points import Points

_MOST_EPOCHS = 10_000
_LAST_TIME = 1e11


class CurveSummary(NamedTuple):
    """What is known of a curve without its points. In a note it is a list."""

    points: int
    first_step: int
    highest_step: int
    #: Up to three, which tell one curve from another.
    first_values: list[float]
    #: The times of its first and its last point.
    times: list[float]
    #: Each value is its own step.
    equals_steps: bool
    #: See `Curve`.
    extremes: list[tuple[int, float]]


class LaunchSummary(TypedDict):
    """What one launch wrote into a log."""

    curves: dict[str, CurveSummary]
    #: The `order` of its first and last point, when the log was last read from the top.
    extent: tuple[int, int]
    #: A digest of what it logged first.
    digest: str
    first_time: float | None
    #: Pairs of an epoch and the last step at which the log gave that epoch.
    epoch_ends: list[tuple[int, int]]


class LogNote(TypedDict):
    """What is kept of a log from one ingest to the next."""

    launches: list[LaunchSummary]
    #: See `Restarts`.
    last_steps: dict[str, int | None] | None
    cycles: int
    #: What the format's reader needs in order to go on.
    bookmark: dict[str, Any]


class LogChunk(NamedTuple):
    """What a format's reader found, from the top of a log or from a bookmark on."""

    curves: "dict[str, Points]"
    bookmark: dict[str, Any]
    #: The metrics that count something else than steps, and so show no restart.
    other_units: Collection[str] = ()
    #: The `order` of restarts that the log itself shows.
    restarts: Sequence[int] = ()


#: Reads a log from the top, or from a bookmark. It gives None if it cannot go on from there.
ReadChunk: TypeAlias = Callable[[dict[str, Any] | None], LogChunk | None]
#: For each launch, the points that were read this time.
PointsByLaunch: TypeAlias = "list[dict[str, Points]]"


@dataclass(slots=True, kw_only=True)
class LaunchLog:
    """One launch's part of a log."""

    #: Stays the same from one ingest to the next.
    key: str
    started_at: float | None
    ended_at: float | None
    #: One for each metric, with only the points that no earlier ingest has stored.
    curves: list[Curve]
    #: The first and the highest step of each metric, read this time or not.
    steps: dict[str, tuple[int, int]]
    #: How many points each metric has, read this time or not.
    counts: dict[str, int] = field(default_factory=dict)
    first_values: dict[str, list[float]] = field(default_factory=dict)
    #: The last step of each epoch, if the epoch is among the metrics.
    epoch_ends: dict[int, int] = field(default_factory=dict)
    #: The place of its first point in the log, such as a row number, and that point's time.
    first_order: int = 0
    first_time: float | None = None

    def rename(self, names: Mapping[str, str]) -> None:
        """Give the metrics these names, and leave out those that have none."""
        self.curves = [replace(c, name=names[c.name]) for c in self.curves if c.name in names]
        self.steps = {names[old]: each for old, each in self.steps.items() if old in names}
        self.counts = {names[old]: each for old, each in self.counts.items() if old in names}


def follow(read: ReadChunk, known: LogNote | None) -> tuple[LogNote, PointsByLaunch] | None:
    """Read what was appended to a log, or all of it if that changes where its launches begin.

    Returns the new note and the points that `known` does not count, or None for a log without rows.
    """
    from registry.curves import restarts

    if known and (last_steps := known["last_steps"]) and (new := read(known["bookmark"])):
        counted = _step_curves(new)
        if restarts.extends(last_steps, counted):
            *earlier, last = known["launches"]
            note = LogNote(
                launches=[*earlier, _summarize(new.curves, last)],
                last_steps=last_steps | {name: int(p.steps[-1]) for name, p in counted.items()},
                cycles=known["cycles"],
                bookmark=new.bookmark,
            )
            return note, [*({} for _ in earlier), new.curves]
    whole = read(None)
    return whole and _split(whole)


def follow_file(
    stream: BinaryIO, size: int, read: ReadChunk, known: LogNote | None
) -> tuple[Note, PointsByLaunch]:
    """Follow a log file up to byte `size`, and read it from the top if an earlier byte has changed.

    Returns the note for the cache, whose value is a `LogNote` or None, and the new points.
    """
    then: dict[str, Any] = known["bookmark"] if known else {"size": 0, "digest": None}
    # It is hashed first, so a file that changes meanwhile is read from the top next time.
    start, digest = _digests(stream, min(then["size"], size), size)
    has_grown = then["size"] <= size and start == then["digest"]
    if (followed := follow(read, known if has_grown else None)) is None:
        return {"value": None}, []
    note, points = followed
    note["bookmark"] |= {"size": size, "digest": digest}
    begins = [then["size"], start] if has_grown else None
    return {"value": note, "digest": digest, "begins": begins}, points


def _digests(stream: BinaryIO, *sizes: int) -> list[str]:
    """Return the digest of a file up to each of these sizes, in one pass."""
    digest, done, found = hashlib.sha256(), stream.seek(0), []
    for size in sizes:
        while done < size and (piece := stream.read(min(size - done, limits.MIB))):
            digest.update(piece)
            done += len(piece)
        found.append(digest.hexdigest()[:16])
    return found


def split_log(
    curves: "dict[str, Points]", declared: Sequence[int] = (), other_units: Collection[str] = ()
) -> list[LaunchLog]:
    """Split the curves of a log that was read whole into launches.

    `declared` has the `order` of restarts that the log itself shows.
    """
    curves = {name: points for name, points in curves.items() if len(points)}
    return training_logs(*_split(LogChunk(curves, {}, other_units, declared)))


def training_logs(note: LogNote, new: PointsByLaunch) -> list[LaunchLog]:
    """Split a log into one part per launch, dropping empty parts and joining an opening evaluation
    to what follows."""
    return _join_opening_evaluation([log for log in launch_logs(note, new) if log.curves])


def launch_logs(note: LogNote, new: PointsByLaunch) -> list[LaunchLog]:
    """Return each launch's part of a log. `new` has the points that were read this time, if any."""
    logs = []
    for position, launch in enumerate(note["launches"]):
        summaries = {name: CurveSummary(*each) for name, each in launch["curves"].items()}
        curves = []
        for name, summary in summaries.items():
            curve = Curve(name=name, steps=(), values=(), start=summary.points)
            if new and (points := new[position].get(name)):
                curve.steps, curve.values, curve.times = points.steps, points.values, points.times
                curve.start -= len(points)
            curve.first_step, curve.highest_step = summary.first_step, summary.highest_step
            curve.equals_steps, curve.extremes = summary.equals_steps, summary.extremes
            curves.append(curve)
        times = [time for each in summaries.values() for time in each.times]
        times = [time for time in times if 0 < time < _LAST_TIME]
        log = LaunchLog(
            key=launch["digest"],
            started_at=min(times, default=None),
            ended_at=max(times, default=None),
            curves=curves,
            steps={name: (each.first_step, each.highest_step) for name, each in summaries.items()},
            counts={name: each.points for name, each in summaries.items()},
            first_values={name: each.first_values for name, each in summaries.items()},
            epoch_ends=dict(launch["epoch_ends"]),
            first_order=launch["extent"][0],
            first_time=launch["first_time"],
        )
        logs.append(log)
    return logs


def _join_opening_evaluation(logs: list[LaunchLog]) -> list[LaunchLog]:
    """Make an evaluation at step 0 part of the resume that follows it.

    Its points become curves of their own, so that they do not count as where the launch began.
    """
    if len(logs) < 2 or set(logs[0].steps.values()) != {(0, 0)}:
        return logs
    opening, resume, *rest = logs
    if not all(map(is_evaluation, opening.steps)):
        return logs
    resume.key, resume.first_order = opening.key, opening.first_order
    resume.started_at = opening.started_at or resume.started_at
    resume.curves[:0] = [replace(curve, source="0") for curve in opening.curves]
    resume.first_values |= opening.first_values
    return [resume, *rest]


def step_range(spans: Mapping[str, tuple[int, int]]) -> tuple[int, int] | None:
    """Return the first and the last step that training logged, given those of each metric.

    A lone value at step 0 was given no step, and a lone test may come after the last one.
    """
    counted = {name: span for name, span in spans.items() if counts_steps(name)}
    trained = [
        (first, last)
        for name, (first, last) in counted.items()
        if first < last or (first and not name.startswith("test"))
    ]
    if not (chosen := trained or counted.values()):
        return None
    return min(first for first, _ in chosen), max(last for _, last in chosen)


def starts_afresh(spans: Mapping[str, tuple[int, int]], counts: Mapping[str, int]) -> bool:
    """Return whether a launch trained from the start: its longest curve begins near step 0.

    That is at step 0 or 1, or no later than the distance between its points.
    """
    name = max(counts, key=counts.__getitem__)
    first, last = spans[name]
    return first <= max(1, (last - first) / max(counts[name] - 1, 1))


def check_curve_count(count: int) -> None:
    """Raise `FormatError` if a log has too many curves."""
    if count > limits.LOG_CURVES:
        raise FormatError(f"the log has more than the limit of {limits.LOG_CURVES:,} curves")


def check_value_count(count: int) -> None:
    """Raise `FormatError` if a log has too many values."""
    if count > limits.LOG_VALUES:
        raise FormatError(f"the log has more than the limit of {limits.LOG_VALUES:,} values")


def _step_curves(read: LogChunk) -> "dict[str, Points]":
    """Return the curves that run over training steps. Only they can show a restart."""
    return {n: p for n, p in read.curves.items() if counts_steps(n) and n not in read.other_units}


def _split(read: LogChunk) -> tuple[LogNote, PointsByLaunch]:
    """Cut a whole log at its restarts. Returns a summary to cache, and each launch's points."""
    from registry.curves import restarts

    found = restarts.find_restarts(_step_curves(read), read.restarts)
    points = [each for each in restarts.split_at(read.curves, found.cuts) if each] or [{}]
    note = LogNote(
        launches=list(map(_summarize, points)),
        last_steps=found.last_steps,
        cycles=found.cycles,
        bookmark=read.bookmark,
    )
    return note, points


def _summarize(new: "dict[str, Points]", before: LaunchSummary | None = None) -> LaunchSummary:
    """Summarize each curve of a launch: its point count, steps, times and first values.

    With `before`, the new points are added to that summary.
    """
    summary = before.copy() if before else _first_summary(new)
    summary["curves"], epoch_ends = dict(summary["curves"]), dict(summary["epoch_ends"])
    for name, points in new.items():
        if name in summary["curves"]:
            old = CurveSummary(*summary["curves"][name])
        else:
            first = int(points.steps[0])
            old = CurveSummary(0, first, first, [], [float(points.times[0])], True, [])
        may_equal_steps = old.equals_steps and points.values[-1] == points.steps[-1]
        summary["curves"][name] = CurveSummary(
            points=old.points + len(points),
            first_step=old.first_step,
            highest_step=max(old.highest_step, int(points.steps.max())),
            first_values=[*old.first_values, *points.values[:3].tolist()][:3],
            times=[old.times[0], float(points.times[-1])],
            equals_steps=bool(may_equal_steps and (points.values == points.steps).all()),
            extremes=_extremes(old.extremes, points),
        )
        if metric_key(name) in ("epoch", "train_epoch"):
            epoch_ends |= _epoch_ends(points)
    summary["epoch_ends"] = sorted(epoch_ends.items())[:_MOST_EPOCHS]
    return summary


def _extremes(earlier: list[tuple[int, float]], new: "Points") -> list[tuple[int, float]]:
    """Return the first lowest and the first highest finite point, of `earlier` ones and `new`."""
    import numpy as np

    low, high = new.values.argmin(), new.values.argmax()
    found = [(new.steps.item(at), new.values.item(at)) for at in (low, high)]
    if not (math.isfinite(found[0][1]) and math.isfinite(found[1][1])):
        new = new[np.isfinite(new.values)]
        return _extremes(earlier, new) if len(new) else earlier
    if not earlier:
        return found
    return [pick([*earlier, *found], key=itemgetter(1)) for pick in (min, max)]


def _first_summary(curves: "dict[str, Points]") -> LaunchSummary:
    """Create a launch's empty summary, with its position in the log and a hash of its first row."""
    first = min((int(points.order[0]) for points in curves.values()), default=0)
    last = max((int(points.order[-1]) for points in curves.values()), default=0)
    row = {name: points for name, points in curves.items() if points.order[0] == first}
    values = sorted((name, float(points.values[0])) for name, points in row.items())
    step, time = next(((int(p.steps[0]), float(p.times[0])) for p in row.values()), (0, 0))
    first_time = time if time > 0 else None
    text = json.dumps([step, first_time, values])
    return LaunchSummary(
        curves={},
        extent=(first, last),
        digest=hashlib.sha256(text.encode()).hexdigest()[:16],
        first_time=first_time,
        epoch_ends=[],
    )


def _epoch_ends(epochs: "Points") -> dict[int, int]:
    """Return the last step of each whole epoch."""
    import numpy as np

    values = epochs.values
    is_last = np.append(values[1:] != values[:-1], True)
    ends = epochs[is_last & (values == np.round(values)) & (np.abs(values) < 2**31)]
    return dict(zip(map(int, ends.values), ends.steps.tolist(), strict=True))
