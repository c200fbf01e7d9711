"""Holds what MLflow's file store and its database both say of a run.

Metrics are read from the top again after a point that is older than the newest known one, and after
the run's first logged model. A metric's file with a bad line, and the metrics of logged models, are
read whole at every change.
"""

import posixpath
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple, TypeAlias

from registry.plugins import path_parts
from registry.plugins.tracking import located

#: Milliseconds since 1970, step and value.
Point: TypeAlias = tuple[int, int, float]
#: The points of each metric that a store has gained, and its position to go on from.
NewMetrics: TypeAlias = tuple[dict[str, list[Point]], Any]
#: The machine's load, which MLflow logs among the metrics.
SYSTEM = "system/"
#: A run or a logged model, as MLflow's functions take it, and a path in its artifacts.
MODEL_URI = re.compile(r"(?:runs:/+(?=[0-9a-f]{32})|models:/+(?=m-))([\w-]+)(/.*)?")
#: How many folders an artifact root can lie below the folder of the store.
_DEPTH = 3


class ModelMetric(NamedTuple):
    """A value that this run logged for a model."""

    name: str
    point: Point
    dataset: str | None


class LoggedModel(NamedTuple):
    """A model with an id and a folder of its own, as MLflow has them since version 3."""

    #: 0 where none was given.
    step: int
    metrics: list[ModelMetric]
    is_deleted: bool = False


@dataclass(slots=True, kw_only=True)
class RunRecord:
    """What a store says of one run, apart from its curves."""

    id: str
    #: The file that holds its parameters, or the folder with its slash.
    source: str
    name: str | None = None
    experiment: str | None = None
    status: str | None = None
    user: str | None = None
    started_at: float | None = None
    ended_at: float | None = None
    params: dict[str, str] = field(default_factory=dict)
    tags: dict[str, str] = field(default_factory=dict)
    #: The name of each, and what it was used for.
    datasets: list[tuple[str, str | None]] = field(default_factory=list)
    models: dict[str, LoggedModel] = field(default_factory=dict)
    #: Where the artifacts are of the runs and models that its parameters name, if the store says.
    addresses: dict[str, str] = field(default_factory=dict)


def artifact_places(uri: str, owner: str, homes: Iterable[str]) -> Iterator[str]:
    """Yield the local folders that an artifact URI may stand for, under each of `homes`."""
    names = path_parts(uri)
    if owner not in names or ".." in names:
        return
    if names[0] == "mlflow-artifacts:":
        inside = names[2:] if uri.startswith("mlflow-artifacts://") else names[1:]
        tails = [["mlartifacts", *inside]]
    else:
        at = names.index(owner)
        tails = [names[start:] for start in range(max(at - _DEPTH, 0), at)]
    yield from (posixpath.join(home, *tail) for home in homes for tail in tails)


def located_outputs(
    paths: Iterable[str], home: str, artifacts: str, store: str = "mlruns"
) -> tuple[str, ...]:
    """Return where the output folders that a run's parameters name are now.

    The address of its artifacts tells what `home`, the folder of the store, was called then.
    """
    before, is_in_store, _ = (
        artifacts.replace("\\", "/").removeprefix("file:").rpartition(f"/{store}/")
    )
    # A store can lie among the results, as `runs/mlflow` does beside `runs/detect/train`.
    above, _, name = home.rpartition("/")
    places = (
        located(path, above)
        if store != "mlruns" and path.replace("\\", "/").startswith(f"{name}/")
        else located(path, home, before if is_in_store else None)
        for path in paths
    )
    return tuple(place for place in places if place not in (None, home) and place)
