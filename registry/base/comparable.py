"""Decides which runs may be compared: those whose scales are equal.

The more that a comparison claims, the more its runs must share:

- Scores are sorted together if they have the same metric, direction and task. Losses must also
  have the same objective.
- Models compete for "best" if they also belong to the same project and behavior.
- Curves are compared step by step if they also come from the same framework.

Equal scales only mean that nothing on record tells the runs apart. `reason_for_doubt` says where
too little is on record to name a leader.
"""

from collections.abc import Iterable, Sequence
from itertools import groupby
from typing import Any, Literal, NamedTuple, TypeVar

from registry.base import locations
from registry.base.traits import matches

#: The columns of a behavior that say what its score measures, in the order that lists sort by.
SCORE_COLUMNS = ("score_key", "score_direction", "task", "objective")
#: Settings that name the loss. One with a number is a result, and no name.
_LOSS_NAMES = ("loss", "criterion", "objective", "loss_type", "loss_name", "loss_fn", "loss_func*")
#: Settings that change the value of a loss for one and the same model, or the data that it is of.
_LOSS_TERMS = (
    *("label_smooth*", "smoothing", "loss.*", "criterion.*", "*loss_weight*", "*loss_coef*"),
    *("class_weight*", "pos_weight", "focal_*", "/beta", "kl_weight", "*_only_loss"),
    *("tokenizer_name", "validation_file", "val_file", "eval_file", "val_data", "eval_dataset"),
)
_OFF = ("", "false", "none", "null", "[]", "{}")
_Row = TypeVar("_Row")


class Scale(NamedTuple):
    """What runs must share to be compared. A field is None if it is unknown or does not matter."""

    project: str | None
    framework: str | None
    behavior: str | None
    task: str | None
    metric: str | None
    direction: Literal["max", "min"] | None
    #: Only a loss has one: see `objective_of`.
    objective: str | None = None

    @classmethod
    def of_score(cls, scored: Any) -> "Scale":
        """Return the metric, direction, task and objective that comparable scores share."""
        metric, direction, task, objective = (getattr(scored, name) for name in SCORE_COLUMNS)
        return cls(None, None, None, task, metric, direction, objective)

    @classmethod
    def of_model(cls, run: Any, behavior: Any) -> "Scale":
        """Return what models must share to compete: metric, task, project and behavior."""
        name = behavior.behavior or None
        return cls.of_score(behavior)._replace(project=run.project, behavior=name)

    @classmethod
    def of_curve(cls, run: Any, behavior: Any) -> "Scale":
        """Return what runs must share to compare curves: as `of_model`, and the framework."""
        return cls.of_model(run, behavior)._replace(framework=run.framework)

    @classmethod
    def of_result(cls, result: Any) -> "Scale":
        """Return the metric, task and so on that the runs of a `Group` or `Effect` share."""
        return cls(*(getattr(result, name) for name in cls._fields))


def split_by_scale(rows: Iterable[_Row]) -> list[list[_Row]]:
    """Split the rows of `compare` or `effects` into a list for each set of comparable runs."""
    return [list(found) for _, found in groupby(rows, Scale.of_result)]


def objective_of(settings: Iterable[Any]) -> str | None:
    """Describe the settings that define a loss, as in "label_smoothing=0.1".

    One that is 0 or off counts as not set, so it equals a run from before the setting existed.
    """
    found = {}
    for each in settings:
        if (each.value or "").lower() in _OFF or each.number == 0:
            continue
        if matches(each.key, _LOSS_TERMS) or (
            each.number is None and matches(each.key, _LOSS_NAMES)
        ):
            found[each.key] = each.value if each.number is None else f"{each.number:.10g}"
    return ", ".join(f"{key}={found[key]}" for key in sorted(found)) or None


def reason_for_doubt(scale: Scale, behaviors: Sequence[Any], *, is_loss: bool) -> str | None:
    """Say why runs that share a metric may still not be comparable, or return None.

    A loss depends so much on the data that it takes a named dataset. For another metric, it is
    enough that the runs lie in one folder, have the same setting keys or come from each other.
    """
    if scale.task or scale.behavior or len(behaviors) < 2:
        return None
    if is_loss:
        return "Their files name no dataset, and losses compare only on the same data."
    ids = {each.run_id for each in behaviors}
    roots = [b for b in behaviors if not (b.main_edge and b.main_edge.parent_run_id in ids)]
    if len({locations.parent(each.run.location) for each in roots}) < 2:
        return None
    keys, *others = {frozenset(each.settings) for each in roots}
    if keys and not others:
        return None
    return "Their files name no environment or dataset, so they may not share one."
