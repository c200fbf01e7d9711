"""What an ingestor reports about one run: plain values that say what its files say.

Times are seconds since 1970 in UTC, taken from inside files. Paths are relative to the run's
folder and use forward slashes. Whatever the files do not say is None.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Literal, TypeAlias

from registry.curves.metrics import Direction

if TYPE_CHECKING:
    from numpy.typing import NDArray

    Numbers: TypeAlias = Sequence[float] | NDArray[Any]
else:
    Numbers = Any  # numpy is slow to load

Status: TypeAlias = Literal["finished", "stopped", "failed", "unknown"]
EdgeKind: TypeAlias = Literal["initialized", "resumed", "copied", "adapter", "merged", "converted"]


@dataclass(slots=True, kw_only=True)
class Mark:
    """A trace that only one training can have left. It identifies a run wherever it moves."""

    key: str
    at: float | None = None
    #: The run's folder name when the mark was made, where the trainer wrote it down.
    run_name: str | None = None


@dataclass(slots=True, kw_only=True)
class Curve:
    """The points of one metric, in the order they were logged."""

    name: str
    steps: Numbers
    values: Numbers
    times: Numbers | None = None
    #: How many points of this curve precede these, because an earlier ingest stored them.
    start: int = 0
    #: Tells apart the files of one launch that log the same metric.
    source: str = ""
    #: What is known of all its points, with those that `start` leaves out: the first step, the
    #: highest step, and whether each value is its own step.
    first_step: int | None = None
    highest_step: int | None = None
    equals_steps: bool = False
    #: The step and value of its lowest and its highest point. Empty if no value is finite.
    extremes: list[tuple[int, float]] | None = None
    #: Its steps only count the calls to a logger, which starts from 0 in each launch.
    counts_calls: bool = False

    @property
    def last_step(self) -> int | None:
        """Return the curve's highest step if that is set, else its last one, or None if empty."""
        if self.highest_step is not None or not len(self.steps):
            return self.highest_step
        return int(self.steps[-1])


@dataclass(slots=True, kw_only=True)
class Launch:
    """One start of the trainer."""

    #: Stays the same from one ingest to the next: the mark of its event file, say.
    key: str
    started_at: float | None = None
    ended_at: float | None = None
    #: The step counter's exact value when it started: 0, or the step that it resumed.
    start_step: int | None = None
    first_logged_step: int | None = None
    last_step: int | None = None
    #: Whether it went on from an earlier step counter.
    resumed: bool | None = None
    #: It was told to go on from the launch before it, if there is one.
    may_resume: bool = False
    settings: dict[str, Any] = field(default_factory=dict)
    curves: list[Curve] = field(default_factory=list)


@dataclass(slots=True, kw_only=True)
class OptimizerGroup:
    """One parameter group. `parameters` counts elements, and is a lower bound unless exact."""

    optimizer: str | None = None
    position: int
    name: str | None = None
    lr: float | None = None
    parameters: int | None = None
    parameters_exact: bool = False
    has_state: bool | None = None
    settings: dict[str, Any] = field(default_factory=dict)


@dataclass(slots=True, kw_only=True)
class File:
    """One file of a checkpoint, on disk or only listed."""

    path: str
    format: str | None = None
    size: int | None = None
    sha256: str | None = None
    on_disk: bool = True
    damaged: bool = False
    #: Digests of the weights and of the tensor layout that the file holds.
    weights: str | None = None
    layout: str | None = None
    has_optimizer: bool = False
    #: A "latest" or "final" copy, whose absence does not make the checkpoint incomplete.
    is_copy: bool = False


@dataclass(slots=True, kw_only=True)
class Evaluation:
    """A checkpoint's result on a benchmark, as the file `source` gives it."""

    benchmark: str
    value: float
    source: str
    direction: Direction | None = None
    #: Tells the row that states it from the file's other rows.
    statement: str | None = None


@dataclass(slots=True, kw_only=True)
class SupportFile:
    """A file outside a checkpoint that is needed to load it. The registry finds these itself."""

    #: The path that `fetch` gives it.
    name: str
    path: str
    size: int
    sha256: str
    #: The hash that it had at the last ingest, if it has only become longer since.
    grew_from: str | None = None


@dataclass(slots=True, kw_only=True)
class Checkpoint:
    """A saved state. The first of its files that holds weights is its main one."""

    step: int | None = None
    #: As the trainer counts it.
    epoch: int | None = None
    #: A count of saves or the like, which orders checkpoints that have neither.
    number: int | None = None
    files: list[File] = field(default_factory=list)
    score: float | None = None
    score_name: str | None = None
    score_direction: Direction | None = None
    created_at: float | None = None
    is_final: bool = False
    #: The trainer itself named this one as its best.
    declared_best: bool = False
    #: An overwritten run left it in this folder.
    is_stray: bool = False
    groups: list[OptimizerGroup] = field(default_factory=list)
    #: Counters that survive a warm start, such as {"batchnorm": 128}.
    counters: dict[str, int] = field(default_factory=dict)
    evaluations: list[Evaluation] = field(default_factory=list)
    support: list[SupportFile] = field(default_factory=list)
    #: `place_on_curve` sets these two.
    is_placed: bool = False
    curve_step: int | None = None
    #: The key of the launch that saved it, if the files show that.
    launch: str | None = None

    def set_score(self, name: str, value: float, direction: Direction | None) -> None:
        """Give the checkpoint a score that was measured on exactly its weights."""
        self.score_name, self.score, self.score_direction = name, value, direction

    def place_on_curve(self, step: int | None) -> None:
        """Set the step of the scoring curve at which this checkpoint was measured, if any.

        For a curve that counts in another unit, such as epochs. Once one checkpoint is placed, no
        other of its behavior is looked up by its own step.
        """
        self.is_placed, self.curve_step = True, step


@dataclass(slots=True, kw_only=True)
class Reference:
    """A file's statement that the run loaded something. Lineage works out what it means."""

    #: As written: a path on any machine, or a hub name.
    text: str
    #: The file that says so, and the setting in it.
    source: str
    reason: str
    kind: EdgeKind = "initialized"
    #: The path to look for, where `text` is only part of it.
    path: str | None = None
    #: The key of the launch that loaded it, and when.
    launch: str | None = None
    at: float | None = None
    #: The step that was loaded, where the statement gives it.
    step: int | None = None
    sha256: str | None = None
    #: The step counter went on from the parent's.
    continues: bool = False
    #: The file is overwritten at every save, so its name does not tell the step.
    rolling: bool = False
    #: The trainer looked for the parent only beside this run.
    sibling: bool = False
    #: If no run matches, it is a model from a hub.
    maybe_external: bool = False
    #: False if the statement only suggests the load.
    certain: bool = True
    #: Regular expressions for "the latest match" among the runs beside this one, and among the
    #: files of that run. `steps` are the steps that the run's own log allows.
    run_pattern: str | None = None
    file_pattern: str | None = None
    steps: tuple[int, ...] = ()
    #: The parent's coefficient in a linear mix.
    weight: float | None = None


@dataclass(slots=True, kw_only=True)
class History:
    """A digest of the run's log up to a step, for trainers that copy the log when resuming."""

    step: int
    digest: str
    #: True if this run logged that step itself, False if it inherited it, None if unknown.
    own: bool | None


@dataclass(slots=True, kw_only=True)
class Origin:
    """What hints at a parent that no file names."""

    #: The files say that nothing was loaded.
    cold: bool = False
    #: The values that the checkpoints' counters had before this run's first step.
    inherited: dict[str, int] = field(default_factory=dict)
    #: The lowest and highest step of a checkpoint that the first launch can have resumed.
    resumed_between: tuple[int, int] | None = None
    history: list[History] = field(default_factory=list)
    #: When it began, by a clock whose time zone is unknown. That only tells which run came first.
    local_start: float | None = None
    #: `File.weights` of the model that it began with, where the trainer saved a frozen copy.
    initial_weights: str | None = None


@dataclass(slots=True, kw_only=True)
class Behavior:
    """One model of a run. A framework with one model reports one behavior, without a name."""

    name: str | None = None
    trainer: str | None = None
    elo: float | None = None
    #: As last launched; nested mappings become dotted keys.
    settings: dict[str, Any] = field(default_factory=dict)
    #: Oldest first.
    launches: list[Launch] = field(default_factory=list)
    checkpoints: list[Checkpoint] = field(default_factory=list)
    references: list[Reference] = field(default_factory=list)
    origin: Origin = field(default_factory=Origin)
    #: The curve that scores checkpoints which have no score of their own.
    score_curve: str | None = None
    score_direction: Direction | None = None


@dataclass(slots=True, kw_only=True)
class Manifest:
    """A report on loading a checkpoint."""

    path: str
    document: dict[str, Any]
    checkpoint_ref: str | None = None
    policy_hash: str | None = None
    policy_strict: bool | None = None
    policy_migration: str | None = None
    critic_strict: bool | None = None
    optimizer_state_entries: int | None = None
    accelerator_precision: str | None = None
    noise_requested_std: float | None = None
    noise_frozen: bool | None = None
    noise_units: str | None = None
    noise_before: list[float | None] = field(default_factory=list)
    noise_after: list[float | None] = field(default_factory=list)
    groups: list[OptimizerGroup] = field(default_factory=list)


@dataclass(slots=True, kw_only=True)
class Provenance:
    """What the run's own files say of how it was started. The registry removes credentials."""

    git_commit: str | None = None
    git_remote: str | None = None
    command: str | None = None
    dataset: str | None = None
    started_by: str | None = None


@dataclass(slots=True, kw_only=True)
class Input:
    """A model or a data set that the training read, as `registry run` saw it."""

    #: An absolute path on the training's machine, or the name of a data set on a hub.
    location: str
    kind: Literal["model", "data"]
    #: The manifest that says so.
    source: str
    #: The way there from the run's folder. It stays true when their tree is moved.
    relative_path: str | None = None
    size: int | None = None
    sha256: str | None = None
    #: The digest and the sketch of a model's weights.
    weights: str | None = None
    sketch: str | None = None
    #: The name of a model that lay in a cache of downloads.
    download: str | None = None
    read_at: float | None = None
    #: A launch that did not resume this run read it before saving any weights.
    may_be_parent: bool = False
    #: The optimizer state beside it was read too.
    resumes: bool = False


@dataclass(slots=True, kw_only=True)
class Run:
    """Everything that one folder, or one loose file, says now."""

    framework: str
    behaviors: list[Behavior] = field(default_factory=list)
    #: "model" for a single saved model that no training wrote, such as a merge.
    kind: Literal["training", "model"] = "training"
    #: How it ended, if it has ended.
    status: Status = "unknown"
    #: Why its last launch ended, if the status is "failed". The registry masks secrets in it.
    failure: str | None = None
    #: The trainer wrote what it writes on exit. Otherwise recent logging means "running".
    exited: bool = False
    #: Settings of the whole run, for frameworks with several behaviors.
    settings: dict[str, Any] = field(default_factory=dict)
    #: Settings of behaviors that were configured but never trained, by name.
    idle_behaviors: dict[str, dict[str, Any]] = field(default_factory=dict)
    versions: dict[str, str] = field(default_factory=dict)
    #: The lesson that each curriculum parameter has reached.
    lessons: dict[str, int] = field(default_factory=dict)
    manifests: list[Manifest] = field(default_factory=list)
    marks: list[Mark] = field(default_factory=list)
    #: The run's name, where its location does not tell it: a loose file's, or a tracker's.
    name: str | None = None
    provenance: Provenance = field(default_factory=Provenance)
    #: The registry itself sets these three, from the manifest of `registry run`.
    inputs: list[Input] = field(default_factory=list)
    git_clean: bool | None = None
    exit_status: int | None = None
