"""Finds the checkpoints that a run with no known parent may have been started from."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import cached_property
from itertools import islice
from typing import TYPE_CHECKING, NamedTuple

import sqlalchemy as sa

from registry.derive.lineage.descent import ancestors_of
from registry.derive.lineage.weight_similarity import RELATED
from registry.store import rows
from registry.store.facts import StoredBehavior
from registry.store.tables import BehaviorRow, CheckpointRow, EdgeRow, LinkRow, RunRow, WeightsRow

if TYPE_CHECKING:
    from registry.formats.models.sketch import SketchIndex

#: A checkpoint of a behavior.
_Saved = tuple[StoredBehavior, CheckpointRow]


class _Orphan(NamedTuple):
    run_id: int
    ref: str
    started_at: float | None
    #: Of its earliest finite weights.
    sketch: str


class Orphans:
    """The runs with weights whose parent is unknown: neither files nor a person have said."""

    def __init__(self, connection: sa.Connection) -> None:
        self._connection = connection

    def possible_children(self, candidates: Sequence[_Saved], most: int) -> list[list[str]]:
        """Return for each candidate up to `most` runs that may have been started from it.

        Their weights are related, and nothing on record rules it out. That is no evidence for it.
        """
        if not candidates or not self._orphans:
            return [[] for _ in candidates]
        sketches = [behavior.facts.sketch(checkpoint) for behavior, checkpoint in candidates]
        related = self._index.related(sketches, RELATED)
        return [
            list(islice(self._not_ruled_out(*candidate, positions), most))
            for candidate, positions in zip(candidates, related, strict=True)
        ]

    def _not_ruled_out(
        self, behavior: StoredBehavior, checkpoint: CheckpointRow, positions: Sequence[int]
    ) -> Iterator[str]:
        """Yield the REFs of the orphans at `positions` that could have begun from a checkpoint.

        One could not if it began before the save, is an ancestor, or was unlinked from the run.
        """
        if not len(positions):
            return
        saved_after = checkpoint.created_at or behavior.began_at
        family = {behavior.run_id} | ancestors_of(behavior.run_id, self._parents.__getitem__)
        for orphan in map(self._orphans.__getitem__, positions):
            is_too_late = saved_after and orphan.started_at and saved_after > orphan.started_at
            is_denied = (orphan.run_id, behavior.run_id) in self._denied
            if not (is_too_late or is_denied or orphan.run_id in family):
                yield orphan.ref

    @cached_property
    def _parents(self) -> dict[int, set[int]]:
        """Map each run's id to the ids of its parents."""
        parents = defaultdict(set)
        edges = sa.select(EdgeRow.run_id, EdgeRow.parent_run_id).where(EdgeRow.parent_run_id > 0)
        for child, parent in self._connection.execute(edges):
            parents[child].add(parent or 0)
        return parents

    @cached_property
    def _denied(self) -> set[tuple[int, int | None]]:
        """Return the child and parent ids that `unlink` has separated. None means every parent."""
        denials = rows.load(self._connection, LinkRow, LinkRow.denied)
        return {(link.run_id, link.parent_run_id) for link in denials}

    @cached_property
    def _orphans(self) -> list[_Orphan]:
        """Load the runs with no known parent that may have one, each with its earliest weights.

        Those that began last come first, since they rule out the least.
        """
        has_parent = sa.exists().where(
            EdgeRow.run_id == BehaviorRow.run_id,
            EdgeRow.behavior == BehaviorRow.behavior,
            EdgeRow.parent_run_id.is_not(None) | EdgeRow.is_external,
        )
        query = (
            sa.select(BehaviorRow.behavior, RunRow.run_id, RunRow.ref, RunRow.started_at)
            .add_columns(WeightsRow.sketch)
            .select_from(CheckpointRow.table.join(BehaviorRow.table).join(RunRow.table))
            .join(WeightsRow.table, WeightsRow.weights == CheckpointRow.weights)
            .where(~BehaviorRow.cold, ~has_parent, ~CheckpointRow.is_stray)
            .where((RunRow.presence == "present") | CheckpointRow.is_kept)
            .where(WeightsRow.finite, WeightsRow.sketch.is_not(None))
            .order_by(CheckpointRow.step.nulls_last(), CheckpointRow.checkpoint_id)
        )
        earliest: dict[tuple[int, str], _Orphan] = {}
        for behavior, *cells in self._connection.execute(query):
            orphan = _Orphan(*cells)
            if (orphan.run_id, None) not in self._denied:
                earliest.setdefault((orphan.run_id, behavior), orphan)
        return sorted(earliest.values(), key=lambda each: (-(each.started_at or 1e18), each.ref))

    @cached_property
    def _index(self) -> "SketchIndex":
        """Build an index for finding the orphans whose weights resemble a checkpoint's."""
        from registry.formats.models.sketch import SketchIndex

        return SketchIndex([orphan.sketch for orphan in self._orphans])
