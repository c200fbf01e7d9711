"""Merges launches. One whose log has been deleted stays on record."""

from collections import defaultdict
from dataclasses import replace

from registry.ingest.storing.merge.context import Merge
from registry.ingest.storing.merge.metadata import Cells, flatten
from registry.plugins.records import Launch
from registry.store import values
from registry.store.tables import LaunchParamRow, LaunchRow, SeriesRow


def merge_launches(
    merge: Merge, incoming: dict[str, list[Launch]]
) -> list[tuple[LaunchRow, Launch]]:
    """Merge the reported launches into the stored ones, and pair each with its row.

    Stored launches that are not reported are judged later, with their curves.
    """
    rows = merge.rows
    params: dict[int, dict[str, Cells]] = defaultdict(dict)
    for param in rows[LaunchParamRow]:
        params[param.launch_id][param.key] = param.value, param.number
    logged = {row.launch_id for row in rows[SeriesRow]}
    stored = sorted(rows[LaunchRow], key=lambda row: row.launch)
    trusted = [row for row in stored if merge.file_history.trusts(row)]
    by_key = {(row.behavior, row.key): row for row in stored}
    pairs: list[tuple[LaunchRow, Launch]] = []
    for behavior, launches in incoming.items():
        keys = {values.label(launch.key) for launch in launches}
        spare = [row for row in trusted if row.behavior == behavior and row.key not in keys]
        for launch in launches:
            key, settings = values.label(launch.key), flatten(launch.settings)
            old = by_key.get((behavior, key)) or _overlapped(launch, spare, logged)
            row = LaunchRow(
                launch_id=old.launch_id if old else merge.new_id("launch"),
                run_id=merge.run_id,
                behavior=behavior,
                key=key,
                started_at=values.time(launch.started_at),
                ended_at=values.time(launch.ended_at),
                start_step=values.count(launch.start_step),
                first_logged_step=values.count(launch.first_logged_step),
                last_step=values.count(launch.last_step),
                resumed=launch.resumed,
            )
            if old is not None and merge.file_history.trusts(old):
                row, settings = _fill_from_stored(old, params[old.launch_id], row, settings, launch)
            by_key[behavior, key], params[row.launch_id] = row, settings
            pairs.append((row, launch))
    # The order of the files, after those that are only remembered.
    latest = {row.launch_id: row for row, _ in pairs}
    order = [*(row.launch_id for row in trusted), *latest, *(row.launch_id for row in stored)]
    known = {row.launch_id: row for row in stored} | latest
    rows[LaunchRow] = [known[launch_id] for launch_id in dict.fromkeys(order)]
    rows[LaunchParamRow] = [
        LaunchParamRow(
            run_id=merge.run_id, launch_id=launch_id, key=key, value=value, number=number
        )
        for launch_id, settings in params.items()
        for key, (value, number) in settings.items()
    ]
    return pairs


def number_launches(merge: Merge, behavior: str) -> list[LaunchRow]:
    """Number a behavior's launches, by start time if all have one, and return them."""
    own = [row for row in merge.rows[LaunchRow] if row.behavior == behavior]
    if all(row.started_at for row in own):
        own.sort(key=lambda row: row.started_at or 0)
    for position, row in enumerate(own):
        row.launch = position
    return own


def _overlapped(launch: Launch, spare: list[LaunchRow], logged: set[int]) -> LaunchRow | None:
    """Remove from `spare` and return the stored launch that overlaps this one in time, if any.

    A launch that was known from a summary alone is the logged one that it overlaps.
    """
    for row in spare:
        if row.started_at and launch.started_at and not (row.launch_id in logged and launch.curves):
            first_end = min(row.ended_at or row.started_at, launch.ended_at or launch.started_at)
            if max(row.started_at, launch.started_at) < first_end:
                spare.remove(row)
                return row
    return None


def _fill_from_stored(
    old: LaunchRow, had: dict[str, Cells], new: LaunchRow, has: dict[str, Cells], launch: Launch
) -> tuple[LaunchRow, dict[str, Cells]]:
    """Complete a reported launch and its settings with what only its stored row still knows."""
    row = replace(new, key=new.key if launch.curves else old.key)
    # Once a later launch has rewritten the configuration, the files say less about this one.
    knows_less = has.keys() < had.keys() or row.key != new.key
    first, second = (old, new) if knows_less else (new, old)
    for name in ("started_at", "start_step", "first_logged_step", "resumed"):
        value = getattr(first, name)
        setattr(row, name, getattr(second, name) if value is None else value)
    for name in ("ended_at", "last_step"):
        setattr(row, name, max({getattr(old, name), getattr(new, name)} - {None}, default=None))
    settings = has | had if knows_less else had | has
    row.remembered = (row, settings) != (new, has)
    return row, settings
