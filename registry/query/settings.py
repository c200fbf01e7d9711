"""Finds the settings that a launch used, and compares them with others or with a config file."""

from collections.abc import Iterable, Mapping
from typing import NamedTuple

from registry.base.traits import Traits
from registry.errors import InvalidInputError
from registry.query.to_result import to_result
from registry.results import Difference, Rows, Trial
from registry.store.facts import Cell, StoredBehavior, comparable
from registry.store.tables import CheckpointRow, LaunchParamRow, LaunchRow

_NEAREST = 3


class SettingValue(NamedTuple):
    """A setting's value that is not a stored row, such as one from a user's config file."""

    value: str | None
    number: float | None


def launch_of(
    behavior: StoredBehavior, checkpoint: CheckpointRow | None, step: int | None
) -> LaunchRow | None:
    """Return the launch that saved a checkpoint or trained through a step, if that is known."""
    saved_at = checkpoint.created_at if checkpoint else None
    if saved_at and (
        before := [s for s in behavior.launches if 0 < (s.started_at or 0) <= saved_at]
    ):
        return before[-1]
    if step is None:
        return None
    begun = [s for s in behavior.launches if (s.start_step or s.first_logged_step or 0) < step]
    return begun[-1] if begun else None


def of_launch(behavior: StoredBehavior, launch: LaunchRow) -> dict[str, LaunchParamRow]:
    """Return the settings that are on record for one launch, by key."""
    found = behavior.facts.of(LaunchParamRow, behavior.run_id)
    return {row.key: row for row in found if row.launch_id == launch.launch_id}


def is_complete(behavior: StoredBehavior) -> bool:
    """Return whether all of a run's settings are on record. A killed ML-Agents run may lack those
    of the whole run."""
    return not behavior.name or any(not row.behavior for row in behavior.settings.values())


def in_force(behavior: StoredBehavior, launch: LaunchRow | None) -> tuple[Mapping[str, Cell], bool]:
    """Return the settings of a launch, or else the latest, and whether all are on record.

    Those of an earlier launch are incomplete, since a later one may have overwritten some.
    """
    if (
        launch is None
        or launch is behavior.launches[-1]
        or not (own := of_launch(behavior, launch))
    ):
        return behavior.settings, is_complete(behavior)
    return own, False


def differences(
    before: tuple[Mapping[str, Cell], bool], after: tuple[Mapping[str, Cell], bool]
) -> list[Difference]:
    """List the settings that differ. Each side is given with whether it is complete.

    A key that is absent from an incomplete side is unknown, and so is no difference.
    """
    (old, old_is_complete), (new, new_is_complete) = before, after
    if not old or not new:
        return []
    found = []
    for key in sorted(old.keys() | new.keys()):
        if (key not in old and not old_is_complete) or (key not in new and not new_is_complete):
            continue
        first, second = old.get(key), new.get(key)
        if (first and comparable(first)) != (second and comparable(second)):
            had, has = (cell.value if cell else None for cell in (first, second))
            found.append(Difference(section="settings", key=key, before=had, after=has))
    return found


def runs_matching_config(
    behaviors: Iterable[StoredBehavior], wanted: Mapping[str | None, Mapping[str, Cell]]
) -> Rows[Trial]:
    """Find the runs that had these settings, or else the nearest few.

    `wanted` is keyed by behavior, with None for any behavior.
    """
    if all(Traits().is_bookkeeping(key) for cells in wanted.values() for key in cells):
        raise InvalidInputError("The file holds no settings to look for.")
    trials = []
    for behavior in behaviors:
        cells = wanted.get(behavior.name) or wanted.get(None) or {}
        cells = {key: c for key, c in cells.items() if not behavior.traits.is_bookkeeping(key)}
        shared = sorted(cells.keys() & behavior.settings.keys())
        if 2 * len(shared) <= len(cells):
            continue
        changed = tuple(differences((behavior.settings, False), (cells, False)))
        # The trainer writes down every setting that is in force, so one that is absent was off.
        unrecorded = tuple(k for k in sorted(cells.keys() - shared) if cells[k].value is not None)
        trial = to_result(
            Trial,
            behavior.summary,
            ref=behavior.ref,
            is_same=not changed and not unrecorded,
            equal=len(shared) - len(changed),
            unrecorded=unrecorded,
            differences=changed,
        )
        trials.append(trial)
    trials.sort(key=lambda t: (len(t.differences), len(t.unrecorded), t.ref))
    return Rows(Trial, [trial for trial in trials if trial.is_same] or trials[:_NEAREST])
