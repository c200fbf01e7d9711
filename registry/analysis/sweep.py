"""Sets each run's score beside the settings that vary, for a look at a whole sweep."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass

from registry.analysis.measures import doubt_about
from registry.analysis.trainings import Training, by_scale, load_training
from registry.base.comparable import Scale
from registry.store.facts import StoredBehavior, comparable

#: Those that vary among the most runs are kept.
_MOST_SETTINGS = 12


@dataclass(frozen=True)
class Trial:
    run_id: int
    ref: str
    behavior: str | None
    status: str
    #: Its steady score, or else its best.
    score: float
    #: For each of the sweep's settings: a number, a text, or None if it is not set.
    values: list[float | str | None]


@dataclass(frozen=True)
class Sweep:
    """The runs whose scores may be compared."""

    #: The project, behavior, task and objective that they share.
    about: str
    metric: str
    direction: str | None
    settings: list[str]
    #: How many more settings vary.
    more_settings: int
    trials: list[Trial]
    #: Why the runs may not be comparable after all.
    caveat: str | None


def sweeps(behaviors: Iterable[StoredBehavior]) -> list[Sweep]:
    """Group scored runs by what their scores measure, the largest group first."""
    groups = by_scale(behaviors, lambda each: load_training(each, None), across_projects=False)
    found = (_build_sweep(scale, members) for scale, members in groups.items() if scale.metric)
    return sorted((each for each in found if each.trials), key=lambda each: -len(each.trials))


def _build_sweep(scale: Scale, members: list[Training]) -> Sweep:
    """Build the table of comparable runs' scores, with the settings that vary most among them."""
    scored = [(each, score) for each in members if (score := _score(each)) is not None]
    keys = sorted({key for each, _ in scored for key in each.settings})
    columns = {key: [_setting_value(each, key) for each, _ in scored] for key in keys}
    columns["parent run"] = [each.parent for each, _ in scored]
    # How many runs differ from the commonest value says more than how many values there are.
    odd = {key: len(own) - max(Counter(own).values(), default=0) for key, own in columns.items()}
    varying = sorted((key for key in columns if odd[key]), key=lambda key: -odd[key])
    shown = varying[:_MOST_SETTINGS]
    trials = [
        Trial(
            run_id=each.stored.run_id,
            ref=each.ref,
            behavior=each.stored.name or None,
            status=each.stored.run.status,
            score=score,
            values=[columns[key][at] for key in shown],
        )
        for at, (each, score) in enumerate(scored)
    ]
    about = ", ".join(filter(None, (scale.project, scale.behavior, scale.task, scale.objective)))
    stored = [each.stored for each, _ in scored]
    caveat = doubt_about(scale, stored)
    metric, more = scale.metric or "", len(varying) - len(shown)
    return Sweep(about, metric, scale.direction, shown, more, trials, caveat)


def _score(training: Training) -> float | None:
    """Return a run's steady score, or else its best score."""
    summary = training.stored.summary
    return summary.best_score if summary.steady_score is None else summary.steady_score


def _setting_value(training: Training, key: str) -> float | str | None:
    value = comparable(training.settings[key]) if key in training.settings else None
    return value if isinstance(value, float | str) else None
