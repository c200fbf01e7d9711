"""CatBoost's `catboost_info`. Its tables and event files repeat `catboost_training.json`.

- The only setting is `iterations`. Curves are named like `learn/RMSE` and `test/AUC`.
- The score is the first metric of the last evaluation set, else of the training set.
- A run is finished at `iterations`. Otherwise its status is unknown, since an early stop leaves no
  sign.
"""

import hashlib
from collections.abc import Collection
from typing import TypedDict

from registry.plugins import (
    Behavior,
    Direction,
    Folder,
    FormatError,
    Mark,
    Row,
    Run,
    RunFiles,
    Traits,
    launches_from_rows,
    read_json,
    saved_models,
)
from registry.plugins.fields import mapping, moment, real, sequence, whole

_LOG = "catboost_training.json"
_DIRECTIONS: dict[str, Direction] = {"Min": "min", "Max": "max"}


class _Training(TypedDict):
    #: Their times are seconds since the fit began.
    rows: list[Row]
    planned: int | None
    score: tuple[str, Direction | None] | None


def parse_catboost_log(data: bytes) -> _Training:
    """Parse `catboost_training.json`. Its curves are named like `learn/RMSE` and `test/AUC`."""
    log = mapping(read_json(data))
    if not (meta := mapping(log.get("meta"))):
        raise FormatError("it has no `meta`, which names the metrics")
    names, score = {}, None
    for kind in ("learn", "test"):
        metrics = list(map(mapping, sequence(meta.get(f"{kind}_metrics"))))
        for part in map(str, sequence(meta.get(f"{kind}_sets")) if metrics else ()):
            names[part] = [f"{part}/{metric.get('name')}" for metric in metrics]
            # CatBoost picks its best iteration by the first metric of the last set.
            score = names[part][0], _DIRECTIONS.get(str(metrics[0].get("best_value")))
    rows = []
    for entry in map(mapping, sequence(log.get("iterations"))):
        values = {
            name: value
            for part in names
            for name, cell in zip(names[part], sequence(entry.get(part)), strict=False)
            if (value := real(cell)) is not None
        }
        if (step := whole(entry.get("iteration"))) is not None:
            rows.append(Row(step, values, real(entry.get("passed_time"))))
    return _Training(rows=rows, planned=whole(meta.get("iteration_count")), score=score)


class CatBoost:
    name = "catboost"
    version = 1
    traits = Traits(lengths=("/iterations",))

    def claim(self, folder: Folder) -> Collection[str] | None:
        """Return the subfolders of the fit in a folder, or None if it holds none."""
        if _LOG not in folder.files:
            return None
        return [name for name in folder.folders if name.startswith(("learn", "test", "fold_"))]

    def read(self, files: RunFiles) -> Run:
        """Read the last fit that wrote to a folder."""
        run = Run(framework=self.name)
        if (log := files.read(_LOG, parse_catboost_log)) is None:
            return run
        rows = [Row(*row) for row in log["rows"]]
        if rows:
            # Its first iteration took a time that no other fit repeats.
            digest = hashlib.sha256(ascii(rows[0]).encode()).hexdigest()[:16]
            run.marks = [Mark(key=f"catboost {digest}")]
            # One that ends earlier may have stopped early or been killed, and no file says which.
            if log["planned"] == rows[-1].step + 1:
                run.status, run.exited = "finished", True
        # Only the event files have the time of day.
        starts = (each.started_at for each in files.event_logs())
        began = min(filter(None, starts), default=None)
        rows = [row._replace(time=began and moment(began + (row.time or 0))) for row in rows]
        behavior = Behavior(
            settings={"iterations": log["planned"]} if log["planned"] else {},
            launches=launches_from_rows(rows),
            checkpoints=saved_models(files, files.paths),
        )
        if log["score"]:
            behavior.score_curve, behavior.score_direction = log["score"]
        run.behaviors = [behavior]
        return run
