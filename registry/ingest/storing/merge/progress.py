"""Works out how far a run has come, how long that took, and whether it is still going."""

import math
import re
from collections import defaultdict
from typing import NamedTuple

from registry.base.masking import masked
from registry.curves.metrics import is_counter, is_runtime
from registry.plugins.records import Run
from registry.store import values
from registry.store.run_rows import RunRows
from registry.store.tables import BehaviorRow, CheckpointRow, LaunchRow, RunRow, SeriesRow

#: A run counts as running for three times its usual pause between points, within these bounds.
_PATIENCE_SECONDS = (600, 6 * 3600)
_CLOCK_SKEW_SECONDS = 300
_LONGEST_CAUSE = 300
_COLOUR = re.compile(r"\x1b\[[\d;]*m")


class _Cut(NamedTuple):
    step: int
    began: float
    #: The least of each, over this launch and all after it.
    lowest: int
    earliest: float


def sum_up(rows: RunRows, run: Run, now: float) -> None:
    """Recompute a run's steps, times and status, and which of its points a resume abandoned."""
    launches = sorted(rows[LaunchRow], key=lambda launch: launch.launch)
    _mark_abandoned(rows[SeriesRow], launches)
    sum_up_extent(rows)
    _set_status(rows.run, run, launches, rows[SeriesRow], now)


def sum_up_extent(rows: RunRows) -> None:
    """Set the steps and times that a run's launches and checkpoints span."""
    launches, run = sorted(rows[LaunchRow], key=lambda launch: launch.launch), rows.run
    for row in rows[BehaviorRow]:
        own = [launch for launch in launches if launch.behavior == row.behavior]
        _sum_up_behavior(row, own, [c for c in rows[CheckpointRow] if c.behavior == row.behavior])
        if row.active_hours is None:
            ids = {launch.launch_id for launch in own}
            logged = (s for s in rows[SeriesRow] if s.launch_id in ids and is_runtime(s.name))
            row.active_hours = sum(max(s.last_value or 0, 0) for s in logged) / 3600 or None
    times = [time for s in launches for time in (s.started_at, s.ended_at) if time]
    times += [c.created_at for c in rows[CheckpointRow] if c.created_at and not c.is_stray]
    run.started_at, run.ended_at = min(times, default=None), max(times, default=None)
    run.is_empty = len(rows[SeriesRow]) + len(rows[CheckpointRow]) == 0


def _sum_up_behavior(
    row: BehaviorRow, launches: list[LaunchRow], checkpoints: list[CheckpointRow]
) -> None:
    """Set a behavior's last step, and its active hours without counting overlaps twice."""
    reached = [launch.last_step for launch in launches if launch.last_step is not None]
    saved = [c.step for c in checkpoints if c.step is not None and not c.is_stray]
    went_back = bool(reached) and reached[-1] < max(reached)
    row.steps = reached[-1] if went_back else max([*reached, *saved], default=None)
    spans = sorted((s.started_at, s.ended_at) for s in launches if s.started_at and s.ended_at)
    seconds, counted_to = 0.0, -math.inf
    for start, end in spans:
        seconds += max(0, end - max(start, counted_to))
        counted_to = max(counted_to, end)
    row.active_hours = seconds / 3600 if spans else None


def _set_status(
    row: RunRow, run: Run, launches: list[LaunchRow], series: list[SeriesRow], now: float
) -> None:
    """Set a run's status. It is running if it has not ended and has logged recently."""
    row.status = row.quiet_status = run.status
    row.running_until = None
    row.failure = _one_line(run.failure) if run.status == "failed" and run.failure else None
    dated = [launch for launch in launches if launch.started_at]
    if run.exited or run.status in ("finished", "failed") or not dated or row.ended_at is None:
        return
    last = max(dated, key=lambda launch: launch.started_at or 0)
    points = max((s.points for s in series if s.launch_id == last.launch_id), default=1)
    pause = (row.ended_at - (last.started_at or 0)) / max(points, 1)
    until = row.ended_at + min(max(3 * pause, _PATIENCE_SECONDS[0]), _PATIENCE_SECONDS[1])
    if row.ended_at - _CLOCK_SKEW_SECONDS <= now < until:
        row.status, row.running_until = "running", until


def _one_line(cause: str) -> str | None:
    """Return the cause of a failure as one short line, without colour codes or secrets."""
    line = masked(" ".join(_COLOUR.sub("", cause[:10_000]).split()))
    if len(line) > _LONGEST_CAUSE:
        line = line[: _LONGEST_CAUSE - 3] + "..."
    return values.text(line) or None


def _mark_abandoned(series: list[SeriesRow], launches: list[LaunchRow]) -> None:
    """Set on each series the step from which a later launch trained again."""
    logged: dict[int, list[SeriesRow]] = defaultdict(list)
    for row in series:
        logged[row.launch_id].append(row)
    #: By behavior, and by metric or else None for all: where the later launches took up.
    later: dict[tuple[str, str | None], list[_Cut]] = defaultdict(list)
    went_on = _only_counter_restarted(launches, logged)
    for launch in reversed(launches):
        behavior, own = launch.behavior, logged[launch.launch_id]
        # Writers that run side by side don't replace each other's points.
        since = launch.ended_at - 1 if launch.ended_at else -math.inf
        for row in own:
            cut = min(_lowest(later[behavior, name], since) for name in (row.name, None))
            row.abandoned_from = int(cut) if cut <= (row.last_step or 0) else None
        if launch.launch_id in went_on:  # later steps say nothing of those before it
            later = defaultdict(
                list, {key: cuts for key, cuts in later.items() if key[0] != behavior}
            )
            continue
        firsts: dict[str | None, int | None] = {row.name: row.first_step for row in own}
        if launch.start_step is not None and (launch.last_step or 0) > launch.start_step:
            firsts[None] = launch.start_step + 1 if launch.start_step else 0
        for name, step in firsts.items():
            if step is not None:
                cuts, began = later[behavior, name], launch.started_at or math.inf
                rest = cuts[-1] if cuts else _Cut(step, began, step, began)
                cuts.append(_Cut(step, began, min(step, rest.lowest), min(began, rest.earliest)))


def _only_counter_restarted(
    launches: list[LaunchRow], logged: dict[int, list[SeriesRow]]
) -> set[int]:
    """Return the launches whose steps start over while a counter such as the epoch goes on."""
    found = set()
    before: dict[tuple[str, str], SeriesRow] = {}
    for launch in launches:
        for row in (row for row in logged[launch.launch_id] if is_counter(row.name)):
            old, first = before.get((launch.behavior, row.name)), row.first_value
            before[launch.behavior, row.name] = row
            if old is None or old.last_value is None or first is None or not first.is_integer():
                continue
            if (row.first_step or 0) <= (old.first_step or 0) and first > old.last_value:
                found.add(launch.launch_id)
    return found


def _lowest(cuts: list[_Cut], since: float) -> float:
    """Return the lowest step from which any launch since the time `since` began training."""
    found = math.inf
    for cut in reversed(cuts):
        if cut.earliest >= since:
            return min(found, cut.lowest)
        if cut.began >= since:
            found = min(found, cut.step)
    return found
