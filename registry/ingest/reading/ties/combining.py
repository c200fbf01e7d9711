"""Merges the records that a trainer and its trackers left of one training into one `Run`.

A tracker's failure counts, unless the trainer finished or was launched again later.
"""

import re
from collections.abc import Iterator
from dataclasses import fields, replace
from itertools import groupby, pairwise
from typing import Any

from registry.base.traits import Traits
from registry.curves.metrics import is_counter, is_evaluation
from registry.ingest.messages import Part
from registry.ingestors import catalog
from registry.plugins.launches import note_resumes
from registry.plugins.records import (
    Behavior,
    Checkpoint,
    Curve,
    File,
    Launch,
    Origin,
    Provenance,
    Run,
)
from registry.plugins.roles import weight_files
from registry.plugins.scoring import counts_like_checkpoints

#: Seconds by which two loggers of one launch can miss each other.
_SLACK = 60


def combine(readings: list[tuple[Part, Run]], host: str, traits: Traits) -> Run:
    """Merge what was read from each folder of one training into a run. Earlier ones win.

    `host` is the location of the whole, and `traits` are those that it is stored with.
    """
    exports = [(part, run) for part, run in readings if part.role == "export"]
    own = [(part, run) for part, run in readings if part.role != "export"]
    name = next((run.name for part, run in own if part.location == host), None)
    runs = []
    for (reader, role), pairs in groupby(own, key=lambda pair: (pair[0].reader, pair[0].role)):
        alike = [run for _, run in pairs]
        if role == "tracker":
            alike = [_join_launches(alike)]
        runs += [(run, catalog.readers()[reader].traits) for run in alike]
    whole = runs[0][0]
    for run, own_traits in runs[1:]:
        for behavior in run.behaviors:
            behavior.settings = _without_bookkeeping(behavior.settings, own_traits, traits)
        _add_run(whole, run)
    for part, run in exports:
        _add_export(whole, part.twin, run)
    whole.name = name
    return whole


def needs_all_points(trackers: list[Run]) -> bool:
    """Return whether trackers' logs must be read in full, to shift a resumed one's steps."""
    launches = [each for run in trackers for b in run.behaviors for each in b.launches]
    counted = [curves for curves in map(_curves_over_calls, launches) if curves]
    is_partial = any(curve.start for curves in counted for curve in curves.values())
    return is_partial and any(_first_step(curves) <= 0 for curves in counted[1:])


def _curves_over_calls(launch: Launch) -> dict[str, Curve]:
    """Return a launch's curves whose x axis counts calls to the logger, by name."""
    return {curve.name: curve for curve in launch.curves if curve.counts_calls}


def _first_step(curves: dict[str, Curve]) -> int:
    """Return the lowest step at which any of these curves begins."""
    return min(int(c.steps[0]) if c.first_step is None else c.first_step for c in curves.values())


def _join_launches(runs: list[Run]) -> Run:
    """Merge a tracker's folders that have one run id. The last one's settings and status win."""
    whole = runs[-1]
    [last] = whole.behaviors
    for run in reversed(runs[:-1]):
        [earlier] = run.behaviors
        keys = {launch.key for launch in last.launches}
        last.launches[:0] = [launch for launch in earlier.launches if launch.key not in keys]
        last.settings = earlier.settings | last.settings
        last.references[:0] = earlier.references
        _add_checkpoints(last, earlier.checkpoints)
        if last.score_curve is None:
            last.score_curve, last.score_direction = earlier.score_curve, earlier.score_direction
        _add_facts(whole, run)
    for pair in pairwise(launch for launch in last.launches if launch.curves):
        _continue_calls(*pair)
    note_resumes(last.launches)
    return whole


def _continue_calls(earlier: Launch, later: Launch) -> None:
    """Shift a resumed launch's steps to follow the earlier launch's, where only the logger's call
    counter restarted.

    A counter such as the epoch shows where training took up. Without one, the launch must say
    that it was told to resume.
    """
    before, after = _curves_over_calls(earlier), _curves_over_calls(later)
    # Online, the service tells the logger where to go on.
    if not before or not after or (begin := _first_step(after)) > 0:
        return
    resumed_at = 1 + max(int(curve.steps[-1]) for curve in before.values())
    if counter := next((name for name in after if name in before and is_counter(name)), None):
        old, first = before[counter], after[counter].values[0]
        repeated = (
            int(step) for step, value in zip(old.steps, old.values, strict=True) if value >= first
        )
        resumed_at = next(repeated, resumed_at) if first > old.values[0] else begin
    elif not later.may_resume:
        return
    if not (shift := resumed_at - begin):
        return
    for curve in after.values():
        curve.steps = [int(step) + shift for step in curve.steps]
        curve.first_step = curve.highest_step = None
        curve.equals_steps = False
    if all(curve.counts_calls for curve in later.curves):
        later.first_logged_step = (later.first_logged_step or 0) + shift
        later.last_step = (later.last_step or 0) + shift


def _add_facts(whole: Run, run: Run) -> None:
    """Merge the fingerprints, manifests, library versions and provenance of `run` into `whole`."""
    whole.versions = run.versions | whole.versions
    whole.marks += run.marks
    whole.manifests += run.manifests
    for name in (each.name for each in fields(Provenance)):
        known = getattr(whole.provenance, name)
        setattr(whole.provenance, name, known or getattr(run.provenance, name))


def _add_run(whole: Run, run: Run) -> None:
    """Merge `run`, which was read from another folder of the same training, into `whole`."""
    _add_facts(whole, run)
    _add_ending(whole, run)
    for behavior in run.behaviors:
        logged = _CurveNames(whole.behaviors)
        if len(whole.behaviors) == 1:
            _add_behavior(whole.behaviors[0], behavior, logged)
            continue
        # Nothing tells which of several models a tracker's own curves are about.
        for launch in behavior.launches:
            launch.curves = [curve for curve in launch.curves if not logged.has(curve)]
        if behavior.checkpoints or any(launch.curves for launch in behavior.launches):
            whole.behaviors.append(behavior)


def _add_ending(whole: Run, run: Run) -> None:
    """Give `whole` the status of `run` if it says more. A failure holds until a later launch."""
    if run.status == "failed" and _began_after(whole, run):
        return
    if whole.status == "failed" and _began_after(run, whole):
        whole.status, whole.failure, whole.exited = "unknown", None, False
    if whole.status == "unknown" or (whole.status, run.status) == ("stopped", "failed"):
        whole.status = run.status
    if whole.status == "failed":
        whole.failure = whole.failure or run.failure
    whole.exited |= run.exited


def _began_after(run: Run, other: Run) -> bool:
    """Return whether `run` has a launch that began after the last time that `other` gives."""
    starts = [s.started_at for b in run.behaviors for s in b.launches if s.started_at]
    ends = [t for b in other.behaviors for s in b.launches if (t := s.ended_at or s.started_at)]
    return bool(starts and ends) and max(starts) > max(ends) + _SLACK


def _add_behavior(whole: Behavior, other: Behavior, logged: "_CurveNames") -> None:
    """Add the settings, checkpoints, curves and score of `other` that `whole` lacks."""
    has_curves = any(launch.curves for launch in whole.launches)
    known = _comparable(whole.settings)
    new = {k: v for k, v in other.settings.items() if not _comparable({k: v}) <= known}
    whole.settings = new | whole.settings
    whole.trainer = whole.trainer or other.trainer
    whole.references = whole.references or other.references
    if whole.origin == Origin():
        whole.origin = other.origin
    _add_checkpoints(whole, other.checkpoints)
    if has_curves:
        _add_launches(whole.launches, other.launches, logged)
    elif any(launch.curves for launch in other.launches) or not whole.launches:
        whole.launches = other.launches
    if whole.score_curve is None:
        _adopt_score(whole, other)


def _adopt_score(whole: Behavior, other: Behavior) -> None:
    """Choose the merged run's score curve: its checkpoints' metric, or else that of `other`."""
    curves = {curve.name for launch in whole.launches for curve in launch.curves}
    scored = [(c.score_name, c.score_direction) for c in whole.checkpoints if c.score_name]
    name, direction = scored[-1] if scored else (other.score_curve, other.score_direction)
    if name is not None and name in curves and counts_like_checkpoints(whole, name):
        whole.score_curve, whole.score_direction = name, direction


class _CurveNames:
    """The names of a run's curves, however a second logger spells them."""

    def __init__(self, behaviors: list[Behavior]) -> None:
        self._names = {_bare_name(c.name) for b in behaviors for s in b.launches for c in s.curves}

    def has(self, curve: Curve) -> bool:
        """Return whether the run already has this metric."""
        name = _bare_name(curve.name)
        # A tracker that copies event files puts their folder in front.
        folder, _, rest = curve.name.partition("/")
        is_copied = "/" in rest and not is_evaluation(folder) and _bare_name(rest) in self._names
        return is_copied or name in self._names or f"train{name}" in self._names


def _is_axis(curve: Curve) -> bool:
    """Return whether a curve is only the step counter, logged as a metric."""
    if not curve.name.endswith("step"):
        return False
    return curve.equals_steps if curve.start else list(curve.steps) == list(curve.values)


def _bare_name(name: str) -> str:
    """Lower a name's case, and drop all but its letters and digits."""
    return re.sub(r"[\W_]+", "", name.lower())


def _add_launches(own: list[Launch], others: list[Launch], logged: _CurveNames) -> None:
    """Add another logger's new curves to the matching launches, or as launches of their own."""
    is_dated = all(launch.started_at for launch in own)
    paired = len(own) == len(others)
    for position, other in enumerate(others):
        same = own[position] if paired else _same_launch(own, other, is_dated)
        if same is None:
            if other.curves:
                own.append(other)
            continue
        for curve in (c for c in other.curves if not logged.has(c) and not _is_axis(c)):
            same.curves.append(replace(curve, source=other.key))
        if not is_dated:
            starts, ends = (same.started_at, other.started_at), (same.ended_at, other.ended_at)
            same.started_at = min(filter(None, starts), default=None)
            same.ended_at = max(filter(None, ends), default=None)


def _same_launch(own: list[Launch], other: Launch, is_dated: bool) -> Launch | None:
    """Find the launch that overlaps `other`: in time if `is_dated`, or else in steps."""
    if not is_dated or other.started_at is None:
        begin = other.first_logged_step or 0
        return [own[0], *(each for each in own if (each.first_logged_step or 0) <= begin)][-1]
    start, end = other.started_at, other.ended_at or other.started_at

    def overlap(launch: Launch) -> float:
        began = launch.started_at or 0
        return min(launch.ended_at or began, end) - max(began, start)

    closest = max(own, key=overlap)
    return closest if overlap(closest) >= -_SLACK else None


def _add_checkpoints(whole: Behavior, others: list[Checkpoint]) -> None:
    """Add checkpoints. One with the weights of a known checkpoint becomes a copy of that."""
    has_best = any(checkpoint.declared_best for checkpoint in whole.checkpoints)
    own = list(whole.checkpoints)
    for other in others:
        contents = _content_hashes(weight_files(other.files) or other.files[:1])
        twins = [
            checkpoint
            for checkpoint in own
            if other.step in (None, checkpoint.step)
            if None not in contents and contents and contents <= _content_hashes(checkpoint.files)
        ]
        other.declared_best &= not has_best
        if twins:
            twins[-1].files += [replace(file, is_copy=True) for file in other.files]
            twins[-1].declared_best |= other.declared_best
            twins[-1].is_final |= other.is_final and not any(each.is_final for each in own)
        else:
            whole.checkpoints.append(other)


def _content_hashes(files: list[File]) -> set[str | None]:
    """Return each file's digest of its weights, or else its SHA-256."""
    return {file.weights or file.sha256 for file in files}


def _add_export(whole: Run, twin: str | None, export: Run) -> None:
    """Add an exported model to the checkpoint that has the file `twin`, or as a new one."""
    files = [file for each in export.behaviors for c in each.checkpoints for file in c.files]
    for behavior in whole.behaviors:
        for checkpoint in behavior.checkpoints:
            if any(file.path == twin for file in checkpoint.files):
                checkpoint.files += [replace(file, is_copy=True) for file in files]
                return
    whole.behaviors = whole.behaviors or [Behavior()]
    whole.behaviors[0].checkpoints.append(Checkpoint(files=files))


def _without_bookkeeping(settings: dict[str, Any], own: Traits, stored: Traits) -> dict[str, Any]:
    """Drop the settings that only name or locate one tracker's record, so that `compare` does not
    count them as differences."""

    def is_dropped(key: str, value: object) -> bool:
        dotted = f"{key}.{next(iter(value), '')}" if isinstance(value, dict) else key
        return own.is_bookkeeping(dotted) and not stored.is_bookkeeping(dotted)

    return {key: value for key, value in settings.items() if not is_dropped(key, value)}


def _leaves(settings: dict[str, Any]) -> Iterator[tuple[str, Any]]:
    """Yield each setting under the last part of its key, as loggers nest keys differently."""
    for key, value in settings.items():
        if isinstance(value, dict) and value:
            yield from _leaves(value)
        else:
            yield re.split(r"[./]", str(key))[-1], value


def _comparable(settings: dict[str, Any]) -> set[tuple[str, str]]:
    """Return settings as pairs of a short name and text, which is how MLflow holds all values."""
    return {(name, str(value).lower()) for name, value in _leaves(settings)}
