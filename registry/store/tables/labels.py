"""What people attach to runs and checkpoints."""

from registry.store.tables.checkpoints import KeepRow
from registry.store.tables.declare import (
    ACTOR,
    CHECKPOINT,
    NULL,
    RUN,
    Col,
    TableRow,
    column,
    table,
    unique_where,
)


@table("_tags")
class TagRow(TableRow):
    tag_id: Col[int] = column(primary_key=True)
    run_id: Col[int] = column(RUN, index=True)
    checkpoint_id: Col[int | None] = column(CHECKPOINT, index=True)
    tag: Col[str] = column(index=True, public="The tag.")
    created_at: Col[float] = column(public="When it was added.")
    actor: Col[str | None] = column(public=ACTOR)


@table("_notes")
class NoteRow(TableRow):
    text: Col[str] = column(public="The note.")
    run_id: Col[int] = column(RUN, index=True)
    checkpoint_id: Col[int | None] = column(CHECKPOINT, index=True)
    created_at: Col[float] = column(public="When it was added.")
    actor: Col[str | None] = column(public=ACTOR)
    note_id: Col[int] = column(primary_key=True, public="What registry note --remove takes.")


@table("_aliases", unique_where("uq_aliases_alias", "replaced_at IS NULL", "alias"))
class AliasRow(TableRow):
    alias_id: Col[int] = column(primary_key=True)
    alias: Col[str] = column(public="Such as production.")
    run_id: Col[int] = column(RUN, index=True)
    checkpoint_id: Col[int | None] = column(CHECKPOINT, index=True)
    set_at: Col[float] = column(public="When it came to mean this target.")
    replaced_at: Col[float | None] = column(
        default=None, public="When it was moved or removed. NULL for the current target."
    )
    actor: Col[str | None] = column(public=ACTOR)
    #: The files that it was set to. None for a whole run, and while their hashes are unknown.
    package: Col[str | None] = NULL
    replaced_by: Col[str | None] = column(default=None, public="Who moved or removed it.")
    #: What a former target was called, once its run has been forgotten.
    forgotten_ref: Col[str | None] = NULL


@table("_alias_history")
class AliasEventRow(TableRow):
    """A change to an alias or to its rule. These rows are never changed or deleted."""

    event_id: Col[int] = column(primary_key=True, public="Rises in the order of the changes.")
    alias: Col[str] = column(public="Such as production.")
    action: Col[str] = column(public="set, removed, protected or unprotected.")
    target_run_id: Col[int | None]
    ref: Col[str | None] = column(public="Its target, as that was called then.")
    requirements: Col[str | None] = column(
        public="Those of the rule that was made or lifted, one a line."
    )
    changed_at: Col[float] = column(public="When it was done.")
    actor: Col[str | None] = column(public=ACTOR)


@table("_protections")
class ProtectionRow(TableRow):
    alias: Col[str] = column(primary_key=True, public="Such as production. It need not be set.")
    requirements: Col[str | None] = column(public="Such as arena/win_rate >= 0.6, one a line.")
    set_at: Col[float] = column(public="When the rule was made.")
    actor: Col[str | None] = column(public=ACTOR)

    @property
    def required(self) -> tuple[str, ...]:
        """Return the rule's requirements, one for each line."""
        return tuple((self.requirements or "").splitlines())


@table("_evaluations")
class EvaluationRow(TableRow):
    """A result. It holds for all checkpoints with the same `content`, until a newer one does."""

    evaluation_id: Col[int] = column(primary_key=True)
    run_id: Col[int] = column(RUN, index=True)
    checkpoint_id: Col[int] = column(CHECKPOINT, index=True, public="The checkpoint.")
    benchmark: Col[str] = column(index=True, public="Such as arena/win_rate.")
    value: Col[float] = column(public="The result.")
    direction: Col[str | None] = column(
        public="max or min: which is better. NULL if a file's name for it does not tell."
    )
    actor: Col[str | None] = column(public="Who recorded it. NULL if it was read from a file.")
    created_at: Col[float] = column(public="When it was recorded.")
    source: Col[str | None] = column(
        default=None, public="The file that it was read from, relative to the run's folder."
    )
    remembered: Col[bool] = column(default=False, compare=False)
    #: Orders results. A copied file repeats a result and is no news, so it has the original's id.
    result_id: Col[int]
    #: A digest of the row of `source` that states it.
    statement: Col[str | None] = column(default=None, compare=False)
    #: It does not count: `source` was written for the weights that these have overwritten.
    is_stale: Col[bool] = column(default=False)
    standard_error: Col[float | None] = column(
        default=None, public="Its standard error, where the result's file gives one."
    )
    #: The key of its `ResultFileRow`, if `source` is no file of the run's own.
    result_file: Col[str | None] = NULL


@table("_result_files")
class ResultFileRow(TableRow):
    """One version of a file of results that names its model, and can lie anywhere."""

    #: A digest of the next three.
    result_file: Col[str] = column(primary_key=True)
    location: Col[str]
    host: Col[str]
    #: Of what it states, and so equal for its copies.
    digest: Col[str]
    #: `plugins.lm_eval.Results`, as JSON.
    document: Col[str]
    on_disk: Col[bool]
    #: `CheckpointRow.content` of the model that its results were last given to.
    content: Col[str | None] = NULL
    #: What it is called among the unread files, while its results are on no model.
    unread_as: Col[str | None] = NULL


@table("_benchmarks")
class BenchmarkRow(TableRow):
    """A direction that a person has stated. It goes before what a benchmark's name suggests."""

    benchmark: Col[str] = column(primary_key=True)
    direction: Col[str]


Label = TagRow | NoteRow | AliasRow | EvaluationRow | KeepRow
#: They follow their checkpoint wherever it goes.
LABELS: tuple[type[Label], ...] = (TagRow, NoteRow, AliasRow, EvaluationRow, KeepRow)
