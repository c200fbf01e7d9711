"""Runs and their curves, and what an ingest did to them."""

from dataclasses import dataclass, field
from datetime import datetime
from typing import TypeAlias

from registry.results.analysis import Difference, Edge, Finding, Severity
from registry.results.checkpoints import Checkpoint, Manifest, OptimizerGroup, Resolved
from registry.results.curation import Alias, Annotation, Evaluation
from registry.results.table import Result


@dataclass(frozen=True)
class Problem:
    """A file or folder that was skipped, or only partly read."""

    location: str
    cause: str


@dataclass(frozen=True)
class Unread:
    """A file or folder that looks like training output, and that no reader took."""

    location: str
    #: What it looks like: "model file", "log", "tracker's folder" or "deleted run".
    kind: str


@dataclass(frozen=True)
class Explanation:
    """How a run, a file or some of a log's curves are read."""

    location: str
    run: str | None
    reader: str | None
    #: "run", "checkpoint", "settings or results", a kind of log, "curves" or "not read".
    role: str
    detail: str


@dataclass(frozen=True)
class IngestedRun:
    """A run that an ingest met. In a dry run, one that would be added has no id."""

    run_id: int | None
    name: str
    location: str


@dataclass
class IngestReport:
    """Each run is in one list. A run that moved and changed counts as moved."""

    added: list[IngestedRun] = field(default_factory=list)
    changed: list[IngestedRun] = field(default_factory=list)
    moved: list[IngestedRun] = field(default_factory=list)
    unchanged: list[IngestedRun] = field(default_factory=list)
    missing: list[IngestedRun] = field(default_factory=list)
    superseded: list[IngestedRun] = field(default_factory=list)
    #: Passed over, because of `forget`.
    forgotten: list[IngestedRun] = field(default_factory=list)
    #: All that stand under the given paths, also those that an earlier ingest found.
    problems: list[Problem] = field(default_factory=list)
    #: Given paths that held no run, while others did.
    empty_paths: list[str] = field(default_factory=list)
    checkpoints_added: int = 0
    points_added: int = 0
    #: They turned out to be part of another run, which has their labels now, or to be no run.
    removed: list[IngestedRun] = field(default_factory=list)
    #: Those of the problems that are faults of the registry, and not of the files.
    bugs: list[Problem] = field(default_factory=list)
    #: Like `problems`, all that stand under the given paths.
    unread: list[Unread] = field(default_factory=list)
    #: With `keep`: the REFs of what went into the vault and out of it, and what failed to.
    kept: list[str] = field(default_factory=list)
    released: list[str] = field(default_factory=list)
    not_kept: list[Problem] = field(default_factory=list)


Value: TypeAlias = int | float | str | None


class Run(Result):
    """A run, with the figures of one behavior: the one that matched the filter, else its main."""

    run_id: int
    name: str
    ref: str
    project: str
    location: str
    framework: str
    status: str
    presence: str
    started_at: datetime | None
    ended_at: datetime | None
    behavior: str | None
    trainer: str | None
    steps: int | None
    total_steps: int | None
    active_hours: float | None
    checkpoints: int
    best_score: float | None
    best_step: int | None
    final_score: float | None
    score_name: str | None
    score_direction: str | None
    parent_run: str | None
    tags: tuple[str, ...]
    #: How many findings are warnings or errors, and the worst severity of all.
    findings: int
    severity: Severity | None
    #: The settings and metrics that were asked for as `columns`.
    values: dict[str, Value] = field(default_factory=dict)
    #: It has no point and no checkpoint. Rankings and comparisons leave it out.
    is_empty: bool = False
    #: The machine that last saw it at `location`.
    host: str | None = None
    #: The level of `score_curve` at the checkpoint where it is best; without one, at its peak.
    steady_score: float | None = None
    steady_step: int | None = None
    #: Its standard error. None if the curve has fewer than three points.
    steady_error: float | None = None
    #: The metric that stands for the score over time.
    score_curve: str | None = None
    #: It has far fewer steps than is usual for its metric in its project.
    is_short: bool = False
    #: Equal for all spellings of one metric. Scores compare only if this and the direction do.
    score_key: str | None = None
    #: The environment or else the dataset, where its files say. Each is ranked apart.
    task: str | None = None
    final_score_name: str | None = None
    #: The best or the final score is a point of the curve. Its name then ends in "(curve)".
    is_score_borrowed: bool = False
    is_final_score_borrowed: bool = False
    #: Some of its training left no times, so it took at least `active_hours`.
    is_partly_timed: bool = False
    #: Why it ended, if its status is "failed" and its files give a cause.
    failure: str | None = None
    #: If a loss scores it, the settings that define that loss. Each objective is ranked apart.
    objective: str | None = None
    #: "training", or "model" for one that no training wrote, such as a merge.
    kind: str = "training"


class Behavior(Result):
    """One model of a run."""

    behavior: str | None
    trainer: str | None
    elo: float | None
    steps: int | None
    total_steps: int | None
    active_hours: float | None
    best_score: float | None
    best_step: int | None
    final_score: float | None
    score_name: str | None
    score_direction: str | None
    #: The metric that stands for the score over time.
    score_curve: str | None
    metrics: tuple[str, ...]
    #: The level of `score_curve` at the checkpoint where it is best; without one, at its peak.
    steady_score: float | None = None
    steady_step: int | None = None
    #: Its standard error. None if the curve has fewer than three points.
    steady_error: float | None = None
    final_score_name: str | None = None
    #: The best or the final score is a point of the curve. Its name then ends in "(curve)".
    is_score_borrowed: bool = False
    is_final_score_borrowed: bool = False
    #: Set if the curve shows that RUN@best may have been lucky, and RUN@steady is better.
    remark: str | None = None
    #: Some of its training left no times, so it took at least `active_hours`.
    is_partly_timed: bool = False
    #: As for a run: scores compare only on one task and under one objective.
    task: str | None = None
    objective: str | None = None


class Launch(Result):
    """One start of the trainer."""

    behavior: str | None
    launch: int
    started_at: datetime | None
    ended_at: datetime | None
    first_step: int | None
    last_step: int | None
    #: Settings that differ from the launch before.
    changes: tuple[Difference, ...]


class Setting(Result):
    """One setting, as last launched."""

    behavior: str | None
    key: str
    value: str | None
    number: float | None


class Point(Result):
    """A logged value. `total_step` counts the ancestors' steps that the curve includes."""

    run_id: int
    run: str
    behavior: str | None
    name: str
    launch: int
    step: int
    total_step: int
    value: float | None
    nonfinite: str | None
    logged_at: datetime | None
    abandoned: bool


class Sparkline(Result):
    """A few dozen points of a run's score curve."""

    run_id: int
    name: str
    steps: tuple[int, ...]
    numbers: tuple[float, ...]


class Input(Result):
    """A model or data that a run under `registry run` read."""

    #: "model" or "data".
    kind: str
    location: str
    size: int | None
    sha256: str | None
    #: The checkpoint with these weights, and its REF, if it is on record.
    checkpoint_id: int | None
    ref: str | None


class Details(Result):
    """All that is on record about a run. `selected` is set if the REF named a checkpoint."""

    run: Run
    selected: Resolved | None
    behaviors: tuple[Behavior, ...]
    launches: tuple[Launch, ...]
    checkpoints: tuple[Checkpoint, ...]
    settings: tuple[Setting, ...]
    versions: dict[str, str]
    lessons: dict[str, int]
    parents: tuple[Edge, ...]
    children: tuple[Edge, ...]
    manifests: tuple[Manifest, ...]
    #: Those of the manifests, and of the selected or else the latest checkpoint.
    optimizer_groups: tuple[OptimizerGroup, ...]
    findings: tuple[Finding, ...]
    tags: tuple[Annotation, ...]
    notes: tuple[Annotation, ...]
    aliases: tuple[Alias, ...]
    problems: tuple[Problem, ...]
    #: Those of git_commit, git_remote, command, dataset and started_by that its files give.
    provenance: dict[str, str] = field(default_factory=dict)
    unread: tuple[Unread, ...] = ()
    evaluations: tuple[Evaluation, ...] = ()
    #: These three are known only of a run under `registry run`.
    inputs: tuple[Input, ...] = ()
    git_clean: bool | None = None
    exit_status: int | None = None
