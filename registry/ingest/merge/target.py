"""The run that a reading is merged into."""

from collections.abc import Collection
from dataclasses import dataclass
from typing import TypeVar

from registry.ingest.found import Found
from registry.store.rows import RunRow
from registry.store.session import Session

Row = TypeVar("Row")


@dataclass
class Target:
    session: Session
    run: RunRow
    found: Found
    is_new: bool
    changed: bool = False
    checkpoints_added: int = 0
    points_added: int = 0

    def stored(self, kind: type[Row]) -> list[Row]:
        return [] if self.is_new else self.session.select(kind, "run_id = ?", self.run.run_id)

    def sync(self, before: Collection[Row], after: Collection[Row]) -> None:
        self.changed |= self.session.sync(before, after)
