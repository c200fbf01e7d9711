"""Rules on what a run loaded when it began, and on what happened when it was resumed."""

import math
import re
from bisect import bisect_right
from collections.abc import Iterator
from itertools import pairwise

from registry.base.wording import command, distinguishable, list_some
from registry.derive.findings.finding import Alert
from registry.derive.lineage.suggested import suggest_parents
from registry.store.facts import StoredBehavior, by_step
from registry.store.tables import CheckpointRow, EdgeRow, LinkRow, ManifestRow, NoiseRow, SeriesRow

#: Noise is kept as a logarithm in float32, which costs a few units in the seventh digit.
_FLOAT32_TOLERANCE = 1e-5
_RATE = re.compile(r"learning[ _]rate|(^|/)lr($|[-/_])", re.IGNORECASE)
#: How many points before a resume are looked at.
_NEAR = 200


def broken_parent(behavior: StoredBehavior) -> Iterator[Alert]:
    """Report a loaded checkpoint that matches no ingested run."""
    for edge in behavior.own(EdgeRow):
        if edge.parent_run_id is None and not edge.is_external:
            yield Alert(
                "warning",
                f"It loaded {edge.reference}, which matches no run ({edge.evidence}). "
                f"Ingest the folder that holds it, or {_link_advice(behavior)}.",
            )


def unknown_parent(behavior: StoredBehavior) -> Iterator[Alert]:
    """Report a run whose log shows a resume, but whose parent was not found."""
    low, high = behavior.summary.resumed_from, behavior.summary.resumed_to
    is_settled = any(not e.is_external for e in behavior.own(EdgeRow)) or behavior.own(LinkRow)
    if high is not None and behavior.traits.resumes_beside and not is_settled:
        steps = f"step {high}" if low == high else f"a step from {low} to {high}"
        yield Alert(
            "warning",
            f"Its log shows that it resumed at {steps}, but no single run beside it ends there. "
            f"Ingest the folder that it went on from, or {_link_advice(behavior)}.",
        )


def likely_parent(behavior: StoredBehavior) -> Iterator[Alert]:
    """Report the checkpoints that a run with no parent on record may have begun from."""
    if candidates := suggest_parents(behavior):
        listed = "; ".join(f"`{each.command}` ({each.distance:.2%} away)" for each in candidates)
        yield Alert(
            "info",
            "It has no parent on record, but its weights are near those of other runs. "
            f"If one of them is its parent, say so: {listed}. "
            f"If none is, use {command('unlink', behavior.ref)}.",
        )


def partial_load(behavior: StoredBehavior) -> Iterator[Alert]:
    """Report a load that was not strict, skipped the optimizer or changed tensor shapes."""
    for manifest in _manifests(behavior):
        strictness = {"policy": manifest.policy_strict, "critic": manifest.critic_strict}
        faults = [
            f"the {part} was not loaded strictly" for part, s in strictness.items() if s is False
        ]
        is_loose = bool(faults)
        if manifest.optimizer_state_entries == 0:
            faults.append("no optimizer state was loaded")
        if faults:
            yield Alert(
                "warning" if is_loose else "info",
                f"{manifest.path} says that {', and '.join(faults)}. "
                "What was left out began afresh: check that this was meant.",
            )
    for edge in behavior.own(EdgeRow):
        if edge.kind != "adapter" and (parent := behavior.facts.parent(edge)):
            if changed := _changed_shapes(parent, behavior):
                yield Alert(
                    "warning",
                    f"{len(changed)} tensors have another shape than in {parent.run.name}, so they "
                    f"cannot have loaded as they were: {list_some(changed)}. "
                    f"See {command('diff', behavior.ref)}.",
                )


def noise_differs(behavior: StoredBehavior) -> Iterator[Alert]:
    """Report action noise that differs from what the load manifest asked for."""
    for manifest in _manifests(behavior):
        asked = manifest.noise_requested_std
        of_run = behavior.facts.of(NoiseRow, behavior.run_id)
        noise = [row for row in of_run if row.manifest_id == manifest.manifest_id]
        off = [
            f"{distinguishable(n.std_after, asked, digits=6)[0]} in dimension {n.dimension}"
            for n in noise
            if asked is not None
            and n.std_after is not None
            and not math.isclose(n.std_after, asked, rel_tol=_FLOAT32_TOLERANCE)
        ]
        if off:
            yield Alert(
                "warning",
                f"{manifest.path} asked for action noise {asked:.6g}, but {len(off)} of "
                f"{len(noise)} dimensions differ: {list_some(off)}. Check the code that sets it.",
            )


def _link_advice(behavior: StoredBehavior) -> str:
    """Return the advice to name a run's parent with `registry link`."""
    return f"give the parent to {command('link', behavior.ref)}"


def _manifests(behavior: StoredBehavior) -> list[ManifestRow]:
    """Return the run's load manifests for its main behavior and none for others, so that each is
    reported once."""
    is_lead = behavior.name == behavior.run.lead_behavior
    return behavior.facts.of(ManifestRow, behavior.run_id) if is_lead else []


def _changed_shapes(parent: StoredBehavior, child: StoredBehavior) -> list[str]:
    """Describe each tensor whose shape differs between the parent and the child."""
    theirs, own = (list(filter(s.has_own_shapes, s.checkpoints)) for s in (parent, child))
    if not theirs or not own or {c.shapes for c in theirs} & {c.shapes for c in own}:
        return []
    before, after = (
        {tensor.name: tensor.shape for tensor in child.facts.tensors(checkpoint)}
        for checkpoint in (theirs[-1], own[0])
    )
    return [
        f"{name} {before[name]} to {shape}"
        for name, shape in after.items()
        if before.get(name, shape) != shape
    ]


def resume_reset(behavior: StoredBehavior) -> Iterator[Alert]:
    """Report a learning rate, lesson or self-play rating that a resume set back."""
    resets: dict[str, list[str]] = {}
    for before, series in _resumed_series(behavior):
        old, new = before[-1], series.first_value
        if new is not None and _is_reset(behavior, series.name, before, new):
            jump = " to ".join(distinguishable(old, new, digits=6))
            change = f"from {jump} at step {series.first_step}"
            resets.setdefault(series.name, []).append(change)
    for name, changes in resets.items():
        yield Alert(
            "warning",
            f"After a resume, {name} jumped {list_some(changes)}. "
            "Unless you meant that, training did not go on as it would have without the break.",
        )


def two_histories(behavior: StoredBehavior) -> Iterator[Alert]:
    """Report a folder that mixes two trainings, after an overwrite or a restart further back."""
    strays = [c for c in behavior.own(CheckpointRow) if c.is_stray and c.on_disk]
    if places := [c.progress_text for c in sorted(strays, key=by_step)]:
        yield Alert(
            "warning",
            f"An overwritten run left checkpoints in this folder, at {list_some(places)}. "
            "They are not this run's: move them away before one is taken for it.",
        )
    for earlier, later in pairwise(behavior.launches):
        begin = later.first_step
        is_after = (later.started_at or math.inf) >= (earlier.ended_at or 0) - 1
        if begin is None or not is_after or not (later.last_step or 0) > begin:
            continue
        passed = [
            c.progress_text
            for c in behavior.checkpoints
            if begin < (c.step or 0) <= (earlier.last_step or 0)
            and (c.created_at or math.inf) < (later.started_at or 0)
        ]
        if passed or 2 * begin < (earlier.last_step or 0):
            saved = f" The checkpoints at {list_some(passed)} are of the first." if passed else ""
            yield Alert(
                "warning" if passed else "info",
                f"Launch {later.launch} went back to step {begin} after launch {earlier.launch} "
                f"had reached {earlier.last_step}, so the folder holds two histories.{saved} "
                f"{command('curve', behavior.ref)} shows the one that training followed.",
            )


def _resumed_series(behavior: StoredBehavior) -> Iterator[tuple[list[float], SeriesRow]]:
    """Yield each resumed curve of a learning rate, lesson or Elo, with the values before it."""
    resumed = {launch.launch_id for launch in behavior.launches if launch.resumed is not False}
    edge = behavior.main_edge
    parent = behavior.facts.parent(edge) if edge and edge.kind == "resumed" else None
    traits = behavior.traits
    previous: dict[str, SeriesRow] = {}
    for series in behavior.series:
        name = series.name
        if not (_RATE.search(name) or traits.is_lesson(name) or traits.is_rating(name)):
            continue
        earlier, previous[series.name] = previous.get(series.name), series
        if series.launch_id not in resumed:
            continue
        resumed_at, points = series.first_step or 0, []
        if earlier is None and parent:
            named = (each for each in parent.series if each.name == series.name)
            points = sorted(
                dict(p for each in named for p in _points_before(parent, each, resumed_at)).items()
            )
        elif earlier is not None and earlier.launch_id != series.launch_id:
            points = _points_before(behavior, earlier, resumed_at)
        if before := [value for step, value in points if step <= resumed_at]:
            yield before, series


def _points_before(
    behavior: StoredBehavior, series: SeriesRow, resumed_at: int
) -> list[tuple[int, float]]:
    """Return a series' points up to a step.

    Of a long series, only the first, the highest and the last few are read. A short one is returned
    whole.
    """
    if series.points <= _NEAR:
        return behavior.points(series)
    from registry.store.points import read_points

    def points_between(begin: int, end: int) -> list[tuple[int, float]]:
        found = read_points(behavior.facts.connection, [series.series_id], begin, end)
        return list(zip(found["step"].tolist(), found["value"].tolist(), strict=True))

    last = (
        resumed_at if series.abandoned_from is None else min(resumed_at, series.abandoned_from - 1)
    )
    end = bisect_right(range(series.points), last, key=lambda at: points_between(at, at + 1)[0][0])
    near = [point for point in points_between(max(end - _NEAR, 0), end) if math.isfinite(point[1])]
    marks = ((series.first_step, series.first_value), (series.highest_step, series.highest))
    far = [(s, v) for s, v in marks if near and s is not None and v is not None and s < near[0][0]]
    return [point for point in (*far, *near) if point[0] <= last]


def _is_reset(behavior: StoredBehavior, name: str, before: list[float], new: float) -> bool:
    """Return whether the first value after a resume is a reset, given the values before it."""
    old = before[-1]
    if behavior.traits.is_lesson(name):
        return new < math.floor(old)
    if behavior.traits.is_rating(name):
        setting, default = behavior.traits.initial_rating or (None, before[0])
        initial = behavior.number(setting) or default
        usual = max((abs(b - a) for a, b in pairwise(before[-20:])), default=0)
        return abs(new - old) > max(usual, 10, 2 * abs(new - initial))
    if min(old, new) <= 0:
        return new > old >= 0 and max(before) > old
    configured = [
        p.number for key, p in behavior.settings.items() if _RATE.search(key) and p.number
    ]
    if new > 1.5 * old and any(math.isclose(new, rate, rel_tol=1e-4) for rate in configured):
        return True
    # A warm-up or an adaptive schedule rises by itself.
    usual = max((b / a for a, b in pairwise(before[-20:]) if a > 0), default=1)
    return new / old > max(2, 1.5 * usual)
