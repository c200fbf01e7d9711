"""Finds the parts of a tied run that were stored as runs of their own, before their tree moved.

A trainer's folder and a tracker's record are two runs for as long as the tie cannot be read. If the
tree moves before that changes, one of them is known again at the new place. The other lay at the
same path from it as it does now.
"""

from collections.abc import Collection
from typing import NamedTuple

import sqlalchemy as sa

from registry.base import locations
from registry.ingest.messages import FoundRun
from registry.store import rows
from registry.store.tables import PlaceRow, RunRow


class FormerPart(NamedTuple):
    """A stored run that lies where a part of a tied run was before a move."""

    run: RunRow
    #: The id of the stored run that has made this move, if it is the tied run.
    whole: int
    #: Where the tied run's folder was then.
    folder: str


def parts_before_moves(
    connection: sa.Connection, found: FoundRun, run_ids: Collection[int]
) -> list[FormerPart]:
    """List the stored runs at the locations that a multi-folder run's folders had before it moved.

    `run_ids` are the stored runs that the tied run may be. Their places tell where it was.
    """
    if not found.places or not run_ids:
        return []
    places = {found.location, *found.places}
    moves = {
        (before.run_id, *move)
        for before in rows.load_by(connection, PlaceRow, "run_id", run_ids)
        if before.since and before.location not in places
        for place in places
        if (move := _moved_tree(before.location, place))
    }
    former: dict[str, list[tuple[int, str]]] = {}
    for run_id, old, new in sorted(moves):
        if locations.is_within(found.folder, new):
            folder = old + found.folder.removeprefix(new)
            for place in (place for place in places if locations.is_within(place, new)):
                former.setdefault(old + place.removeprefix(new), []).append((run_id, folder))
    return [
        FormerPart(run, whole, folder)
        for run in rows.load_by(connection, RunRow, "location", former)
        if run.merged_into is None and run.presence != "superseded"
        for whole, folder in former[run.location]
        if whole != run.run_id
    ]


def _moved_tree(before: str, now: str) -> tuple[str, str] | None:
    """Return the old and new path of the parent folder that was moved, given those of a run."""
    old, new = before.split("/"), now.split("/")
    kept = locations.shared(old[::-1], new[::-1])
    return ("/".join(old[:-kept]), "/".join(new[:-kept])) if kept else None
