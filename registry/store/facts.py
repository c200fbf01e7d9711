"""The stored facts about runs, loaded on first use and kept for one transaction."""

import json
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from itertools import groupby
from typing import Any, TypeVar

from registry.store import rows
from registry.store.session import Session

Row = TypeVar("Row")


class Facts:
    """Rows of `batch` are fetched together, with one query for each table."""

    def __init__(self, session: Session, batch: Iterable[int] = ()) -> None:
        self.session = session
        self._batch = set(batch)
        self._rows: dict[type, dict[int, list[Any]]] = defaultdict(dict)
        self._lines: dict[tuple[int, str], Line] = {}
        self._weights: dict[str, rows.WeightsRow] = {}

    def of(self, kind: type[Row], run_id: int) -> list[Row]:
        known = self._rows[kind]
        if run_id not in known:
            wanted = self._batch if run_id in self._batch else {run_id}
            known.update({other: [] for other in wanted})
            for row in self.session.among(kind, "run_id", wanted):
                known[row.run_id].append(row)  # type: ignore[attr-defined]
        return known[run_id]

    def run(self, run_id: int) -> rows.RunRow:
        return self.of(rows.RunRow, run_id)[0]

    def line(self, run_id: int, behavior: str) -> "Line":
        if (run_id, behavior) not in self._lines:
            self._lines[run_id, behavior] = Line(self, run_id, behavior)
        return self._lines[run_id, behavior]

    def lines(self, run_id: int) -> list["Line"]:
        names = sorted(row.behavior for row in self.of(rows.BehaviorRow, run_id))
        return [self.line(run_id, name) for name in names]

    def parent(self, edge: rows.EdgeRow) -> "Line | None":
        """None for a reference that matches no run."""
        run_id = edge.parent_run_id
        return None if run_id is None else self.line(run_id, edge.parent_behavior or "")

    def weights(self, checkpoint: rows.CheckpointRow) -> rows.WeightsRow | None:
        digest = checkpoint.weights
        if digest is not None and digest not in self._weights:
            self._weights[digest] = self.session.one(rows.WeightsRow, digest)
        return None if digest is None else self._weights[digest]

    def sketch(self, checkpoint: rows.CheckpointRow) -> str | None:
        weights = self.weights(checkpoint)
        return weights.sketch if weights else None

    def landmarks(self, checkpoint: rows.CheckpointRow) -> list[rows.LandmarkRow]:
        return self.session.select(rows.LandmarkRow, "weights = ?", checkpoint.weights)

    def shapes(self, checkpoint: rows.CheckpointRow) -> dict[str, list[int]]:
        tensors = self.session.select(
            rows.TensorRow, "layout = ? ORDER BY position", checkpoint.layout
        )
        return {tensor.name: json.loads(tensor.shape) for tensor in tensors}


@dataclass(eq=False)
class Line:
    """One behavior of one run: the thing that has a parent."""

    facts: Facts
    run_id: int
    behavior: str

    def own(self, kind: type[Row]) -> list[Row]:
        found: list[Any] = self.facts.of(kind, self.run_id)
        return [row for row in found if row.behavior == self.behavior]

    @property
    def run(self) -> rows.RunRow:
        return self.facts.run(self.run_id)

    @cached_property
    def summary(self) -> rows.BehaviorRow:
        found = self.own(rows.BehaviorRow)
        return found[0] if found else rows.BehaviorRow(run_id=self.run_id, behavior=self.behavior)

    @cached_property
    def launches(self) -> list[rows.LaunchRow]:
        return sorted(self.own(rows.LaunchRow), key=lambda launch: launch.launch)

    @cached_property
    def checkpoints(self) -> list[rows.CheckpointRow]:
        """Without strays, by step. Those of unknown step come first."""
        return sorted((c for c in self.own(rows.CheckpointRow) if not c.is_stray), key=by_step)

    @cached_property
    def at_step(self) -> dict[int | None, list[rows.CheckpointRow]]:
        return {step: list(saved) for step, saved in groupby(self.checkpoints, lambda c: c.step)}

    @property
    def best(self) -> rows.CheckpointRow | None:
        """The best on record, on disk or not."""
        return next((c for c in self.checkpoints if c.is_best), None)

    @property
    def main_edge(self) -> rows.EdgeRow | None:
        return next((edge for edge in self.own(rows.EdgeRow) if edge.is_main), None)

    @property
    def is_bare(self) -> bool:
        """Model files with no sign of the training that made them, such as a deployment folder."""
        return not (self.launches or self.settings or any(c.created_at for c in self.checkpoints))

    @cached_property
    def series(self) -> list[rows.SeriesRow]:
        """In the order of launches."""
        order = {launch.launch_id: launch.launch for launch in self.launches}
        found = [s for s in self.facts.of(rows.SeriesRow, self.run_id) if s.launch_id in order]
        return sorted(found, key=lambda series: (order[series.launch_id], series.series_id))

    @cached_property
    def settings(self) -> dict[str, rows.ParamRow]:
        """Its own, and those of the whole run."""
        found = self.facts.of(rows.ParamRow, self.run_id)
        return {p.key: p for name in ("", self.behavior) for p in found if p.behavior == name}

    @cached_property
    def began_at(self) -> float | None:
        """The earliest time at which it is known to have existed."""
        times = [launch.started_at for launch in self.launches]
        return min(filter(None, times + [c.created_at for c in self.checkpoints]), default=None)

    @cached_property
    def inherited(self) -> dict[str, int]:
        counters: dict[str, int] = json.loads(self.summary.inherited)
        return counters

    def points(self, series: rows.SeriesRow) -> list[tuple[int, float]]:
        """The finite ones that training followed, in the order they were logged."""
        found = self.facts.session.rows(
            "SELECT step, value FROM _points WHERE series_id = ? AND value IS NOT NULL "
            "ORDER BY position",
            series.series_id,
        )
        end = series.abandoned_from
        return [(step, value) for step, value in found if end is None or step < end]

    def curve(self, name: str) -> list[tuple[int, float]]:
        """One metric across launches, with the last value of each step."""
        logged = (self.points(series) for series in self.series if series.name == name)
        return sorted(dict(point for points in logged for point in points).items())

    def files(self, checkpoint: rows.CheckpointRow) -> list[rows.FileRow]:
        return self._files.get(checkpoint.checkpoint_id, [])

    def has_own_layout(self, checkpoint: rows.CheckpointRow) -> bool:
        """False if it is known from an ONNX export alone, whose tensors may be transposed."""
        return checkpoint.layout is not None and any(
            file.format != "onnx" and file.size and file.weights == checkpoint.weights
            for file in self.files(checkpoint)
        )

    @cached_property
    def _files(self) -> dict[int, list[rows.FileRow]]:
        found = defaultdict(list)
        for file in sorted(self.facts.of(rows.FileRow, self.run_id), key=lambda f: f.path):
            found[file.checkpoint_id].append(file)
        return found


def by_step(checkpoint: rows.CheckpointRow) -> tuple[bool, int, float, int]:
    step = checkpoint.step
    return step is not None, step or 0, checkpoint.created_at or 0, checkpoint.checkpoint_id


def counters(checkpoint: rows.CheckpointRow) -> dict[str, int]:
    found: dict[str, int] = json.loads(checkpoint.counters)
    return found
