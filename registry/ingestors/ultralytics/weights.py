"""The checkpoints in `weights/`. A finished training erases their epochs, so the log gives them."""

import math
import re
from contextlib import suppress
from dataclasses import replace
from datetime import UTC, datetime

from registry.ingestors.ultralytics.results import Log, measured, saved_rows
from registry.plugins import Checkpoint, Launch, Model, RunFiles, layout
from registry.plugins.fields import mapping, real, whole
from registry.plugins.launches import numbers
from registry.plugins.saves import Save, add_absent, gather

_PERIODIC = re.compile(r"epoch_?(\d{1,9})")
#: A file that `export` made of a checkpoint, or one in such a folder. Only a plain ONNX is read.
EXPORT = re.compile(
    r"weights/(?P<role>[^/]+?)(?:_int8|_edgetpu)?(?:_(?P<folder>[a-z]+_model)/.+"
    r"|\.(?P<ending>torchscript|engine|tflite|pb|mnn|rknn|mlmodel|mlpackage)(?:/.+)?)"
)


def role(path: str) -> str:
    """Return a file's name without its ending, such as "best" for `weights/best.onnx`."""
    return layout.base_name(path).rpartition(".")[0].removesuffix(".torchscript")


def is_stripped(model: Model) -> bool:
    """Return whether the trainer has stripped a checkpoint's optimizer, as it does at the end."""
    return whole(model.values.get("epoch")) == -1


def checkpoints(
    files: RunFiles,
    models: list[Model],
    log: Log,
    score: str | None,
    saves_each_epoch: bool,
    is_finished: bool,
) -> list[Checkpoint]:
    """Return the checkpoints in `weights/` with their scores and exports, gone ones too."""
    saves = _joined(gather(models, lambda model: _epoch(model, log)))
    # Otherwise only the last epoch is saved, and it is `best.pt` too if it is the best.
    if saves_each_epoch or is_finished:
        _add_gone(saves, "last", log.last)
    if saves_each_epoch or (is_finished and log.best == log.last):
        _add_gone(saves, "best", log.best)
    exports = list(filter(None, map(EXPORT.fullmatch, files.paths)))
    for save in saves:
        checkpoint, roles = save.checkpoint, set(map(role, save.paths))
        checkpoint.declared_best = "best" in roles
        checkpoint.is_final = is_finished and "last" in roles
        checkpoint.created_at = _date(save.values.get("date"))
        checkpoint.epoch = checkpoint.step
        values = _measurements(save, log, is_overwritten=not roles.isdisjoint(("best", "last")))
        if score and score in values:
            checkpoint.set_score(score, values[score], "max")
        elif not values:
            checkpoint.place_on_curve(None)
        checkpoint.files += [
            replace(files.plain_file(each[0], each["folder"] or each["ending"]), is_copy=True)
            for each in exports
            if each["role"] in roles
        ]
    return [save.checkpoint for save in saves]


def _measurements(save: Save, log: Log, *, is_overwritten: bool) -> dict[str, float]:
    """Return the results of a checkpoint's epoch, from the launch that saved it.

    Each launch overwrites `best.pt` and `last.pt`. Another file may be left from an earlier one.
    """
    own = measured(numbers(mapping(save.values.get("train_metrics"))))
    rows = [row for row in log.all_rows if row.step == save.checkpoint.step]
    if rows[1:] and not is_overwritten:
        copied = [
            row for row in saved_rows(save.values.get("train_results")) if row.step == rows[0].step
        ]
        rows = copied[-1:] or [row for row in rows if _agrees(row.values, own)]
    return (rows[-1].values if rows else {}) | own


def _joined(saves: list[Save]) -> list[Save]:
    """Merge the weight files that have the same epoch and date into one checkpoint.

    Their digests may differ, since stripping the optimizer rewrites a file.
    """
    first: dict[object, Save] = {}
    for save in saves:
        owner = first.setdefault(
            (save.checkpoint.step, str(save.values.get("date", id(save)))), save
        )
        if owner is not save:
            owner.checkpoint.files += [replace(f, is_copy=True) for f in save.checkpoint.files]
    return list(first.values())


def _epoch(model: Model, log: Log) -> int | None:
    """Return a model's epoch as the log counts it."""
    name, saved = role(model.file.path), whole(model.values.get("epoch"))
    if saved is not None and saved >= 0:
        return saved + log.first_epoch
    if periodic := _PERIODIC.fullmatch(name):
        return int(periodic[1]) + log.first_epoch
    own = numbers(mapping(model.values.get("train_metrics")))
    own.pop("fitness", None)
    if not own:
        return {"best": log.best, "last": log.last}.get(name)
    rows = saved_rows(model.values.get("train_results")) or log.rows.values()
    return next((row.step for row in reversed(rows) if _agrees(row.values, own)), None)


def _agrees(row: dict[str, float], own: dict[str, float]) -> bool:
    """Return whether a row has a checkpoint's metrics, to the table's five or six digits."""
    pairs = [(row[name], value) for name, value in own.items() if name in row]
    return bool(pairs) and all(
        logged in (float(f"{value:.5g}"), float(f"{value:.6g}")) or math.isnan(value)
        for logged, value in pairs
    )


def _add_gone(saves: list[Save], name: str, epoch: int | None) -> None:
    """List `best.pt` or `last.pt` as gone if it is absent, since the trainer wrote it."""
    if epoch is not None and all(
        layout.base_name(path) != f"{name}.pt" for save in saves for path in save.paths
    ):
        add_absent(saves, f"weights/{name}.pt", epoch)


def _date(value: object) -> float | None:
    """Return a checkpoint's date in seconds, or None if it has no time zone."""
    try:
        moment = datetime.fromisoformat(str(value))
    except ValueError:
        return None
    return moment.timestamp() if moment.tzinfo else None


def local_start(models: list[Model], log: Log) -> float | None:
    """Return when training began by the trainer's own clock: a checkpoint's date, less the training
    time up to it."""
    launches = []
    for model in models:
        with suppress(ValueError):
            saved = datetime.fromisoformat(str(model.values.get("date"))).replace(tzinfo=UTC)
            row = log.rows.get(_epoch(model, log) or 0)
            launches.append(saved.timestamp() - ((row and real(row.values.get("time"))) or 0))
    return min(launches, default=None)


def date_launch(launch: Launch, models: list[Model], log: Log) -> None:
    """Date a launch without an event file by `last.pt` and the time that the log took."""
    if launch.started_at is not None or log.last not in log.rows:
        return
    for model in models:
        ended = _date(model.values.get("date"))
        took = real(log.rows[log.last or 0].values.get("time"))
        if ended and took and role(model.file.path) == "last" and _epoch(model, log) == log.last:
            launch.started_at, launch.ended_at = ended - took, ended
