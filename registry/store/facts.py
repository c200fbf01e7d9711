"""The stored facts about runs, loaded on first use and kept for one transaction."""

import json
import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from itertools import groupby
from typing import Any, Protocol

import sqlalchemy as sa

from registry.base import locations
from registry.base.traits import Traits
from registry.store import rows, tables
from registry.store.tables import CheckpointRow, EvaluationRow, ParamRow, PointRow
from registry.store.tables.declare import AnyRow

_POINTS = (
    sa.select(PointRow.step, PointRow.value)
    .where(PointRow.series_id == sa.bindparam("series_id"))
    .order_by(PointRow.position)
)

#: Long lists that most rules need for only a few runs of a batch.
_BULKY = (tables.ParamRow, tables.LaunchParamRow)


class Facts:
    """Loads a run's rows on demand and caches them.

    The rows of all runs in `batch` are fetched together, with one query for each table.
    """

    def __init__(self, connection: sa.Connection, batch: Iterable[int] = ()) -> None:
        self.connection = connection
        self._batch = set(batch)
        self._rows: dict[type, dict[int, list[Any]]] = defaultdict(dict)
        self._behaviors: dict[tuple[int, str], StoredBehavior] = {}
        self._weights: dict[str | None, tables.WeightsRow] = {}
        self._key_matrices: dict[str | None, dict[str, tables.KeyMatrixRow]] = {}
        self._results: dict[tuple[str, int], dict[int, float]] = {}
        #: The directions of the benchmarks that have been looked up.
        self.directions: dict[str, str] = {}

    def of(self, kind: type[AnyRow], run_id: int) -> list[AnyRow]:
        """Return a run's rows in one table, in the order of the table's key."""
        known = self._rows[kind]
        if run_id not in known:
            is_rare = kind in _BULKY and len(known) < len(self._batch) // 8
            wanted = self._batch if run_id in self._batch and not is_rare else {run_id}
            known.update({other: [] for other in wanted})
            for row in rows.load_by(self.connection, kind, "run_id", wanted):
                known[vars(row)["run_id"]].append(row)
        return known[run_id]

    def run(self, run_id: int) -> tables.RunRow:
        return self.of(tables.RunRow, run_id)[0]

    def behavior(self, run_id: int, name: str) -> "StoredBehavior":
        if (run_id, name) not in self._behaviors:
            self._behaviors[run_id, name] = StoredBehavior(self, run_id, name)
        return self._behaviors[run_id, name]

    def behaviors(self, run_id: int) -> list["StoredBehavior"]:
        return [self.behavior(run_id, row.behavior) for row in self.of(tables.BehaviorRow, run_id)]

    def parent(self, edge: tables.EdgeRow) -> "StoredBehavior | None":
        """Return the behavior that an edge points to, or None if it matches no run."""
        run_id = edge.parent_run_id
        return None if run_id is None else self.behavior(run_id, edge.parent_behavior or "")

    def checkpoint(self, run_id: int, checkpoint_id: int | None) -> CheckpointRow | None:
        if not checkpoint_id:
            return None
        found = self.of(CheckpointRow, run_id)
        return next((row for row in found if row.checkpoint_id == checkpoint_id), None)

    def checkpoint_ref(self, saved: CheckpointRow) -> str:
        """Return a REF that means only this checkpoint: RUN@STEP if it can, else RUN@#ID.

        A run of the kind `model` is its one checkpoint.
        """
        behavior = self.behavior(saved.run_id, saved.behavior)
        if behavior.is_model:
            return behavior.run.ref
        if saved.is_stray or saved.step is None or len(behavior.at_step[saved.step]) > 1:
            return f"{behavior.run.ref}@#{saved.checkpoint_id}"
        return f"{behavior.ref}@{saved.step}"

    def results(self, benchmark: str, run_id: int) -> dict[int, float]:
        """Return the results on a benchmark by checkpoint id, for this run and those loaded
        together with it."""
        if (benchmark, run_id) not in self._results:
            run_ids = self._batch if run_id in self._batch else {run_id}
            ids = (row.checkpoint_id for each in run_ids for row in self.of(CheckpointRow, each))
            found = current_values(self.connection, benchmark, ids)
            self._results |= {(benchmark, each): found for each in run_ids}
        return self._results[benchmark, run_id]

    def weights(self, saved: CheckpointRow | tables.FileRow) -> tables.WeightsRow | None:
        """Return the stored summary of a file's weights, or of a checkpoint's main file's."""
        if saved.weights is not None and saved.weights not in self._weights:
            digests = self.weights_in_batch(saved)
            found = rows.load_by(self.connection, tables.WeightsRow, "weights", digests)
            self._weights |= rows.by_key(found)
        return self._weights.get(saved.weights)

    def sketch(self, checkpoint: CheckpointRow) -> str | None:
        """Return the small sample of a checkpoint's weights by which models are compared."""
        weights = self.weights(checkpoint)
        return weights.sketch if weights else None

    def key_matrices(self, checkpoint: CheckpointRow) -> dict[str, tables.KeyMatrixRow]:
        """Return the hashed matrices of a checkpoint, by digest. A child that kept one frozen has
        the same hash."""
        if checkpoint.weights is not None and checkpoint.weights not in self._key_matrices:
            digests = self.weights_in_batch(checkpoint)
            self._key_matrices |= {digest: {} for digest in digests}
            for row in rows.load_by(self.connection, tables.KeyMatrixRow, "weights", digests):
                self._key_matrices[row.weights][row.digest] = row
        return self._key_matrices.get(checkpoint.weights, {})

    def weights_in_batch(self, saved: CheckpointRow | tables.FileRow) -> set[str | None]:
        """Return the weight digests of all checkpoints, or all files, of the runs loaded with this
        one, to fetch them in one query."""
        run_ids = self._batch if saved.run_id in self._batch else {saved.run_id}
        found = (row for run_id in run_ids for row in self.of(type(saved), run_id))
        return {digest for row in found if (digest := vars(row)["weights"])}

    def package_files(self, package: str) -> list[tables.PackageFileRow]:
        """Return the name, size and hash of each file in a checkpoint's stored file list."""
        return rows.load_by(self.connection, tables.PackageFileRow, "package", [package])

    def vaults_with(self, hashes: Collection[str | None]) -> dict[str | None, str]:
        """Return the vault that holds each of these files that is kept, by the file's hash."""
        keep, file = tables.KeepRow, tables.PackageFileRow
        query = sa.select(file.sha256, keep.vault).join(keep.table, keep.package == file.package)
        query = query.where(rows.among(file.sha256, set(filter(None, hashes)))).order_by(
            keep.keep_id
        )
        return dict(self.connection.execute(query).all()) if hashes else {}

    @cached_property
    def protections(self) -> dict[str, tables.ProtectionRow]:
        """Return the rules of protected aliases, by alias."""
        return rows.by_key(rows.load(self.connection, tables.ProtectionRow))

    def tensors(self, checkpoint: CheckpointRow) -> list[tables.TensorRow]:
        """Return the stored name and shape of each tensor in a checkpoint."""
        return rows.load_by(self.connection, tables.TensorRow, "shapes", [checkpoint.shapes])

    @cached_property
    def traits(self) -> dict[str | None, Traits]:
        """Return each ingestor's traits, by its name."""
        found = rows.load(self.connection, tables.ReaderRow)
        return defaultdict(Traits, {row.reader: _parse_traits(row.traits) for row in found})


@lru_cache
def _parse_traits(document: str) -> Traits:
    """Parse stored traits, leaving out those that only a later release knows."""
    known = {k: v for k, v in json.loads(document).items() if k in Traits.__dataclass_fields__}
    frozen: dict[str, Any] = {k: tuple(v) if isinstance(v, list) else v for k, v in known.items()}
    return Traits(**frozen)


def output_folder(location: str, params: Iterable[ParamRow], traits: Traits) -> list[str]:
    """Return the parts of the output path in a run's settings. The run may have moved since."""
    stated = {param.key: param.value for param in params if param.key in traits.folder_settings}
    written = next(filter(None, map(stated.get, traits.folder_settings)), "")
    names, now = locations.path_parts(written), locations.leaf(location)
    # A trainer numbers a name that is taken.
    if len(names) == 1 and re.fullmatch(rf"{re.escape(names[0])}-?\d+", now):
        return [now]
    return [] if names[-1:] == [".."] else names


def each_behavior(
    connection: sa.Connection, keys: Sequence[tuple[int, str]]
) -> Iterator["StoredBehavior"]:
    """Yield the behavior for each (run id, name), loading a few hundred runs at a time."""
    for start in range(0, len(keys), 200):
        part = keys[start : start + 200]
        facts = Facts(connection, {run_id for run_id, _ in part})
        yield from (facts.behavior(*key) for key in part)


@dataclass(eq=False)
class StoredBehavior:
    """One behavior of one run: the thing that has checkpoints, curves and a parent."""

    facts: Facts
    run_id: int
    name: str

    def own(self, kind: type[AnyRow]) -> list[AnyRow]:
        """Return this behavior's rows in the table `kind`, such as its launches or edges."""
        found: list[Any] = self.facts.of(kind, self.run_id)
        return [row for row in found if row.behavior == self.name]

    @cached_property
    def run(self) -> tables.RunRow:
        return self.facts.run(self.run_id)

    @property
    def ref(self) -> str:
        """Return the text that refers to this behavior: the run's ref, and its name if needed."""
        is_one_of_many = len(self.facts.of(tables.BehaviorRow, self.run_id)) > 1 and self.name
        return f"{self.run.ref}/{self.name}" if is_one_of_many else self.run.ref

    @property
    def is_partly_timed(self) -> bool:
        """Return whether some of the run's training left no timestamps."""
        return any(row.is_partly_timed for row in self.own(tables.DescentRow))

    @property
    def traits(self) -> Traits:
        """Return what the run's ingestor declares, such as which setting is the seed."""
        return self.facts.traits[self.run.reader]

    @cached_property
    def summary(self) -> tables.BehaviorRow:
        """Return the behavior's row with its steps and scores, or an empty one if it has none."""
        found = self.own(tables.BehaviorRow)
        return found[0] if found else tables.BehaviorRow(run_id=self.run_id, behavior=self.name)

    @cached_property
    def launches(self) -> list[tables.LaunchRow]:
        return sorted(self.own(tables.LaunchRow), key=lambda launch: launch.launch)

    @cached_property
    def checkpoints(self) -> list[CheckpointRow]:
        """Return the checkpoints by step (unknown first), without an overwritten training's."""
        return sorted((c for c in self.own(CheckpointRow) if not c.is_stray), key=by_step)

    @cached_property
    def at_step(self) -> dict[int | None, list[CheckpointRow]]:
        """Return the behavior's checkpoints, grouped by step."""
        return {step: list(saved) for step, saved in groupby(self.checkpoints, lambda c: c.step)}

    @property
    def best(self) -> CheckpointRow | None:
        """Return the best checkpoint on record, whether or not it is still on disk."""
        return next((c for c in self.checkpoints if c.is_best), None)

    @property
    def main_edge(self) -> tables.EdgeRow | None:
        """Return the edge to the main parent, which totals and stitched curves follow."""
        return next((edge for edge in self.own(tables.EdgeRow) if edge.is_main), None)

    @property
    def is_model(self) -> bool:
        """Return whether no training wrote this model, as with a merge or a quantised copy."""
        return self.run.kind == "model"

    @property
    def is_bare(self) -> bool:
        """Return whether the run has only model files and no sign of training."""
        is_dated = any(checkpoint.created_at for checkpoint in self.checkpoints)
        return self.is_model or not (self.launches or self.settings or is_dated)

    @cached_property
    def series(self) -> list[tables.SeriesRow]:
        """Return the behavior's logged series, in the order of launches."""
        order = {launch.launch_id: launch.launch for launch in self.launches}
        found = [s for s in self.facts.of(tables.SeriesRow, self.run_id) if s.launch_id in order]
        return sorted(found, key=lambda series: order[series.launch_id])

    @cached_property
    def settings(self) -> dict[str, tables.ParamRow]:
        """Return the behavior's own settings and those of the whole run, by key."""
        found = self.facts.of(tables.ParamRow, self.run_id)
        return {p.key: p for name in ("", self.name) for p in found if p.behavior == name}

    @cached_property
    def moving_target(self) -> str | None:
        """Say why the score can fall while the model improves, as with a curriculum or self-play,
        or return None."""
        causes = {
            "its curriculum changed the task": self.traits.is_lesson,
            "self-play changed its opponent": self.traits.is_rating,
        }
        for cause, is_sign in causes.items():
            for name in {row.name for row in self.series if is_sign(row.name)}:
                own = (row for row in self.series if row.name == name)
                if len({end for row in own for end in (row.lowest, row.highest)} - {None}) > 1:
                    return f"{cause}, so scores of different steps may not compare"
        return None

    @property
    def is_best_untrained(self) -> bool:
        """Return whether the best checkpoint is the random initialisation, at step 0."""
        return self.best is not None and self.best.step == 0 and self.main_edge is None

    @property
    def is_copy(self) -> bool:
        """Return whether the run is a copy of its main parent."""
        return self.main_edge is not None and self.main_edge.kind == "copied"

    @property
    def task(self) -> str | None:
        """Return the environment or dataset that the run trained on."""
        return self.summary.task

    @cached_property
    def output_folder(self) -> list[str]:
        """Return the case-folded parts of the output path in the run's settings, if any."""
        names = output_folder(self.run.location, self.settings.values(), self.traits)
        return list(map(locations.folded, names))

    def number(self, key: str | None) -> float | None:
        """Return the numeric value of a setting, or None."""
        return self.settings[key].number if key is not None and key in self.settings else None

    @cached_property
    def began_at(self) -> float | None:
        """Return the earliest time at which the run is known to have existed."""
        times = [launch.started_at for launch in self.launches]
        return min(filter(None, times + [c.created_at for c in self.checkpoints]), default=None)

    @cached_property
    def inherited(self) -> dict[str, int]:
        """Return the counters, such as Adam's step, that the checkpoints carried over from a
        parent, by name."""
        counters: dict[str, int] = json.loads(self.summary.inherited)
        return counters

    def points(self, series: tables.SeriesRow) -> list[tuple[int, float]]:
        """Return a series' finite points in logged order, without those a restart abandoned."""
        end = series.abandoned_from
        found = self.facts.connection.execute(_POINTS, {"series_id": series.series_id}).all()
        return [(s, value) for s, value in found if value is not None and (end is None or s < end)]

    def curve(self, name: str) -> list[tuple[int, float]]:
        """Return one metric across all launches, with the last value logged at each step."""
        found = (self.points(series) for series in self.series if series.name == name)
        return sorted(dict(point for points in found for point in points).items())

    def files(self, checkpoint: CheckpointRow) -> list[tables.FileRow]:
        return self._files.get(checkpoint.checkpoint_id, [])

    def is_finite(self, checkpoint: CheckpointRow) -> bool | None:
        """Return whether all of a checkpoint's weight files are finite, or None if unknown."""
        for file in self.files(checkpoint):
            if file.role == "weights" and file.weights != checkpoint.weights:
                if (weights := self.facts.weights(file)) and weights.finite is False:
                    return False
        main = self.facts.weights(checkpoint)
        return main.finite if main else None

    def has_own_shapes(self, checkpoint: CheckpointRow) -> bool:
        """Return whether a checkpoint's tensor shapes are known from the trainer's own file.

        Those of an ONNX export do not count, since its tensors may be transposed.
        """
        return checkpoint.shapes is not None and any(
            file.format != "onnx" and file.size and file.weights == checkpoint.weights
            for file in self.files(checkpoint)
        )

    @cached_property
    def _files(self) -> dict[int, list[tables.FileRow]]:
        """Return the run's file rows, grouped by checkpoint id."""
        found = self.facts.of(tables.FileRow, self.run_id)
        return {key: list(files) for key, files in groupby(found, lambda file: file.checkpoint_id)}


class Cell(Protocol):
    """A setting's value, as text and as a number."""

    @property
    def value(self) -> str | None: ...
    @property
    def number(self) -> float | None: ...


def comparable(cell: Cell) -> object:
    """Return a value to compare settings by: 3e-4 equals 0.0003, and integers stay exact."""
    return cell.value if cell.number is None or abs(cell.number) >= 2**53 else cell.number


def by_step(checkpoint: CheckpointRow) -> tuple[float, ...]:
    """Return a key that sorts checkpoints by step, else by epoch. Unknown steps come first."""
    return *checkpoint.progress, checkpoint.created_at or 0, checkpoint.checkpoint_id


def by_steady(checkpoints: Iterable[CheckpointRow], direction: str | None) -> list[CheckpointRow]:
    """Sort the checkpoints that have a steady score, best first. The later one wins a tie."""
    sign = -1 if direction == "min" else 1
    placed = (c for c in checkpoints if c.steady_score is not None)
    return sorted(placed, key=lambda c: (sign * (c.steady_score or 0), by_step(c)), reverse=True)


def counters(checkpoint: CheckpointRow) -> dict[str, int]:
    """Return the counters found inside a checkpoint, such as optimizer steps, by name."""
    found: dict[str, int] = json.loads(checkpoint.counters)
    return found


def current_values(
    connection: sa.Connection, name: str, ids: Iterable[int], column: str = "value"
) -> dict[int, float]:
    """Return the result on a benchmark of each of these checkpoints that has one, by its id.

    Another `column` gives that in place of the value.
    """
    saved = CheckpointRow.table
    cells = sa.select(saved.c.checkpoint_id, saved.c.content)
    contents = dict(
        connection.execute(cells.where(rows.among(saved.c.checkpoint_id, [*ids]))).all()
    )
    # Each content is looked up once, however many of the checkpoints share it.
    is_wanted = rows.among(saved.c.content, set(filter(None, contents.values())))
    is_wanted |= rows.among(saved.c.checkpoint_id, [i for i in contents if not contents[i]])
    results = cells.add_columns(EvaluationRow.table.c[column]).join_from(saved, EvaluationRow.table)
    results = results.where(
        is_wanted, EvaluationRow.benchmark + "" == name, ~EvaluationRow.is_stale
    )
    found = connection.execute(results.order_by(EvaluationRow.result_id))
    latest = {content or owner: value for owner, content, value in found}
    return {i: latest[content or i] for i, content in contents.items() if (content or i) in latest}
