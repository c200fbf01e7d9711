"""What people add: tags, notes, aliases and results on benchmarks. Also the change feed."""

from datetime import datetime

from registry.results.table import Result


class Annotation(Result):
    """A tag or a note, on a run or on one of its checkpoints."""

    run_id: int
    ref: str
    checkpoint_id: int | None
    text: str
    created_at: datetime
    actor: str | None = None
    #: None for a tag.
    note_id: int | None = None


class Alias(Result):
    """A name that points, or once pointed, at a run or a checkpoint."""

    alias: str
    ref: str
    run_id: int
    checkpoint_id: int | None
    set_at: datetime
    replaced_at: datetime | None
    actor: str | None = None
    #: Who moved or removed it.
    replaced_by: str | None = None
    #: What speaks against the target, in the answer to setting it.
    warnings: tuple[str, ...] = ()


class AliasEvent(Result):
    """A change to an alias or to its rule."""

    alias: str
    #: "set", "removed", "protected" or "unprotected".
    action: str
    #: Its target, as that was called then.
    ref: str | None
    requirements: tuple[str, ...]
    changed_at: datetime
    actor: str | None


class Change(Result):
    """An entry of the change feed."""

    sequence: int
    run_id: int
    run: str
    change: str
    changed_at: datetime
    actor: str | None = None
    #: The REF of the run, or for "best", of the checkpoint if that is still on record.
    ref: str | None = None
    #: For "status": the new status, and the cause of the failure if the run is still failed.
    status: str | None = None
    failure: str | None = None
    #: For "best": the run's new best checkpoint, its score then, and what that measures.
    checkpoint_id: int | None = None
    score: float | None = None
    score_name: str | None = None


class NamedModel(Result):
    """A model as a file of results names it: by a path from an unknown working folder."""

    path: str
    #: The files from whose folders the path is looked for, in order, and the machine they are on.
    near: tuple[str, ...]
    host: str
    #: All of the path must fit a run's. Otherwise the tree may have been renamed since.
    is_exact: bool = False
    #: Seconds since 1970. Weights that were saved later are not the model.
    evaluated_at: float | None = None
    parameters: int | None = None
    #: The files that are at the path now were written after the evaluation.
    is_overwritten: bool = False


class Score(Result):
    """A result to record. It names its checkpoint by a REF, or by a file's or its weights' hash."""

    benchmark: str
    value: float
    ref: str | None = None
    hash: str | None = None
    #: None means as the benchmark has it, else as its name says, else that higher is better.
    lower_is_better: bool | None = None
    #: Where it is from, such as a file's row, for error messages.
    origin: str | None = None
    standard_error: float | None = None
    #: Names the checkpoint where there is no `ref` or `hash`.
    model: NamedModel | None = None


class Evaluation(Result):
    """A checkpoint's result on a benchmark. It has no `value` while that is still missing."""

    ref: str
    benchmark: str
    value: float | None
    direction: str | None
    checkpoint_id: int
    run_id: int
    run: str
    behavior: str | None
    step: int | None
    weights_digest: str | None
    #: Its files are on disk or in the vault.
    is_available: bool
    actor: str | None
    #: The file that it was read from, relative to the run's folder.
    source: str | None
    created_at: datetime | None
    replaced_at: datetime | None
    standard_error: float | None = None
    #: Its place on a leaderboard. Equal results share one.
    rank: int | None = None
    #: False if a weight of the checkpoint is NaN or infinite.
    weights_finite: bool | None = None


class Benchmark(Result):
    """A benchmark that has results."""

    benchmark: str
    direction: str | None
    #: How many checkpoints have been given one, without their copies.
    checkpoints: int


class Protection(Result):
    """What a checkpoint must pass to get an alias."""

    alias: str
    requirements: tuple[str, ...]
    set_at: datetime
    actor: str | None
    #: What the present target fails, in the answer to protecting it.
    warnings: tuple[str, ...] = ()
