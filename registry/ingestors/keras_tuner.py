"""Keras Tuner: a folder for each trial, with `trial.json` and the weights of its best epoch.

- The objective is stored as one point at step 0, named like `best_val_accuracy`. No file names it,
  so it is the metric whose value equals the trial's score.
- `FAILED` and `INVALID` trials have failed, with the exception in their message as the cause.
- Hyperband's `tuner/trial_id` names a parent. The weights are only hashed.
"""

import math
import re
from collections.abc import Collection
from typing import Any

from registry.plugins import (
    Behavior,
    Checkpoint,
    Curve,
    Direction,
    Folder,
    Launch,
    Reference,
    Run,
    RunFiles,
    Status,
    Traits,
    configs,
    layout,
)
from registry.plugins.failures import cause_in
from registry.plugins.fields import mapping, real, sequence, whole, words
from registry.plugins.signatures import signature

_TRIAL = "trial.json"
_TRIAL_SIGNATURE = signature('"trial_id"', '"hyperparameters"', within=4096)
_STATUSES: dict[str, Status] = {
    "COMPLETED": "finished",
    "STOPPED": "stopped",
    "FAILED": "failed",
    "INVALID": "failed",
}
_DIRECTIONS: dict[str, Direction] = {"min": "min", "max": "max"}
#: Keras 3's file, or TensorFlow's index and shards. Keras Tuner 1.0 has a folder for each epoch.
_WEIGHTS = re.compile(
    r"(?:checkpoints/epoch_(\d{1,9})/)?checkpoint\.(weights\.h5|index|data-\d+-of-\d+)"
)


class KerasTuner:
    name = "keras_tuner"
    version = 1
    traits = Traits(
        bookkeeping=("/tuner/trial_id", "/tuner/bracket", "/tuner/round", "/tuner/initial_epoch"),
        lengths=("/tuner/epochs",),
    )

    def claim(self, folder: Folder) -> Collection[str] | None:
        """Return the subfolders of the trial in a folder, or None if it holds none."""
        is_trial = _TRIAL in folder.files and folder.peek(_TRIAL, _TRIAL_SIGNATURE)
        return layout.all_parts(folder) if is_trial else None

    def read(self, files: RunFiles) -> Run:
        """Read a trial's hyperparameters, metrics, score, weights and status."""
        trial = configs.read_config(files, _TRIAL)
        settings = mapping(mapping(trial.get("hyperparameters")).get("values"))
        metrics = mapping(mapping(trial.get("metrics")).get("metrics"))
        curves = [curve for name in metrics if (curve := _curve(name, metrics[name])).steps]
        best_epoch, score = whole(trial.get("best_step")), real(trial.get("score"))
        checkpoints = _checkpoints(files, best_epoch)
        behavior = Behavior(settings=settings, checkpoints=checkpoints)
        if score is not None and (objective := _objective(curves, score)):
            # Each trial has its own best epoch, so they are compared at step 0.
            name = behavior.score_curve = f"best_{objective}"
            behavior.score_direction = _DIRECTIONS.get(str(metrics[objective].get("direction")))
            curves.append(Curve(name=name, steps=[0], values=[score]))
            for checkpoint in checkpoints:
                checkpoint.declared_best = checkpoint.epoch == best_epoch
                checkpoint.place_on_curve(0 if checkpoint.declared_best else None)
                if checkpoint.declared_best:
                    checkpoint.set_score(name, score, behavior.score_direction)
        if curves:
            key = f"trial {trial.get('trial_id')} {curves[0].values[0]}"
            behavior.launches = [Launch(key=key, settings=settings, curves=curves)]
        # Hyperband trains its better trials on, under new ids.
        if parent := words(settings.get("tuner/trial_id")):
            behavior.references = [
                Reference(
                    text=f"trial_{parent}", source=_TRIAL, reason="tuner/trial_id", sibling=True
                )
            ]
        state = str(trial.get("status"))
        run = Run(framework=self.name, behaviors=[behavior], exited=state in _STATUSES)
        run.status = _STATUSES.get(state, "unknown")
        if run.status == "failed":
            run.failure = cause_in(words(trial.get("message")) or f"Keras Tuner marked it {state}")
        return run


def _curve(name: str, metric: Any) -> Curve:
    """Return a metric by epoch, as the mean of the trial's executions. Most have only the best."""
    points = {}
    for observation in map(mapping, sequence(mapping(metric).get("observations"))):
        values = [n for n in map(real, sequence(observation.get("value"))) if n is not None]
        if values and (step := whole(observation.get("step"))) is not None:
            points[step] = sum(values) / len(values)
    return Curve(name=name, steps=sorted(points), values=[points[s] for s in sorted(points)])


def _objective(curves: list[Curve], score: float) -> str | None:
    """Return the metric whose value is the score, since no file names the objective."""
    equal = [c.name for c in curves if any(math.isclose(value, score) for value in c.values)]
    return max(equal, key=lambda n: (n.endswith("_objective"), n.startswith("val_")), default=None)


def _checkpoints(files: RunFiles, best_epoch: int | None) -> list[Checkpoint]:
    """Return the saved weights, which are only hashed."""
    found: dict[int | None, Checkpoint] = {}
    for match in filter(None, map(_WEIGHTS.fullmatch, files.paths)):
        epoch = int(match[1]) if match[1] else best_epoch
        file = files.plain_file(match[0], "hdf5" if match[2] == "weights.h5" else "tensorflow")
        found.setdefault(epoch, Checkpoint(epoch=epoch)).files.append(file)
    return list(found.values())
