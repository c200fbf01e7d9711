"""What files and people say of parents, and the edges and findings that are derived."""

from typing import Any

import sqlalchemy as sa

from registry.store.tables.declare import (
    ACTOR,
    CHECKPOINT,
    NULL,
    RUN,
    Col,
    TableRow,
    column,
    of_behavior,
    one_of,
    table,
)

_KINDS = ("initialized", "resumed", "copied", "adapter", "merged", "converted")
_NOT_SELF = ("parent_run_id <> run_id", "not_self")


@table("_references", of_behavior(), one_of("kind", *_KINDS))
class ReferenceRow(TableRow):
    """See `records.Reference`."""

    run_id: Col[int] = column(primary_key=True)
    behavior: Col[str] = column(primary_key=True)
    source: Col[str] = column(primary_key=True)
    kind: Col[str] = column(primary_key=True)
    text: Col[str]
    reason: Col[str]
    path: Col[str | None]
    launch_key: Col[str | None]
    loaded_at: Col[float | None]
    step: Col[int | None]
    sha256: Col[str | None]
    continues: Col[bool]
    rolling: Col[bool]
    sibling: Col[bool]
    maybe_external: Col[bool]
    certain: Col[bool]
    run_pattern: Col[str | None]
    file_pattern: Col[str | None]
    steps: Col[str]
    remembered: Col[bool] = column(default=False, compare=False)
    weight: Col[float | None] = NULL

    @classmethod
    def to_path(
        cls, run_id: int, path: str, loaded_at: float | None = None, maybe_external: bool = False
    ) -> "ReferenceRow":
        """Make a reference that states nothing but a path, to resolve it as a parent's is."""
        unknown = ("path", "launch_key", "step", "sha256", "run_pattern", "file_pattern")
        rest: dict[str, Any] = dict.fromkeys(unknown)
        rest |= dict.fromkeys(("behavior", "source", "reason"), "")
        rest |= dict.fromkeys(("continues", "rolling", "sibling"), False)
        rest |= {"kind": "initialized", "certain": True, "steps": "[]"}
        return cls(
            run_id=run_id, text=path, loaded_at=loaded_at, maybe_external=maybe_external, **rest
        )


@table("_inputs")
class InputRow(TableRow):
    """See `records.Input`."""

    run_id: Col[int] = column(RUN, primary_key=True)
    position: Col[int] = column(primary_key=True)
    location: Col[str] = column(public="The absolute path that was read, or a data set's name.")
    kind: Col[str] = column(public="model or data.")
    source: Col[str]
    #: It is derived, and has no foreign key: the view leaves out one that is gone.
    checkpoint_id: Col[int | None] = column(
        default=None, compare=False, public="The checkpoint with these weights, if on record."
    )
    size: Col[int | None] = column(public="Bytes, as it was read. NULL for a folder.")
    sha256: Col[str | None] = column(public="Of the file as it was read, if it was hashed.")
    relative_path: Col[str | None]
    weights: Col[str | None]
    sketch: Col[str | None]
    download: Col[str | None]
    read_at: Col[float | None]
    may_be_parent: Col[bool]
    resumes: Col[bool]


@table("_history", of_behavior(), sqlite_with_rowid=False)
class HistoryRow(TableRow):
    run_id: Col[int] = column(primary_key=True)
    behavior: Col[str] = column(primary_key=True)
    digest: Col[str] = column(primary_key=True, index=True)
    step: Col[int]
    own: Col[bool | None]


@table("_links", of_behavior(), one_of("kind", *_KINDS), sa.CheckConstraint(*_NOT_SELF))
class LinkRow(TableRow):
    """A parent that a person set or denied. A denial without a parent denies them all."""

    link_id: Col[int] = column(primary_key=True)
    run_id: Col[int] = column(index=True)
    behavior: Col[str]
    denied: Col[bool] = column(public="It was unlinked.")
    parent_run_id: Col[int | None] = column(
        RUN, public="The parent. NULL where all parents were denied."
    )
    parent_behavior: Col[str | None] = NULL
    parent_checkpoint_id: Col[int | None] = column(CHECKPOINT, default=None)
    parent_step: Col[int | None] = NULL
    kind: Col[str] = column(default="initialized")
    reason: Col[str | None] = column(default=None, public="As given.")
    created_at: Col[float] = column(public="When it was set or denied.")
    actor: Col[str | None] = column(default=None, public=ACTOR)
    weight: Col[float | None] = NULL


@table("_search_keys", sa.Index(None, "key", "wanted"), sqlite_with_rowid=False)
class SearchKeyRow(TableRow):
    """Something that a run offers to possible children, or wants from a possible parent."""

    run_id: Col[int] = column(RUN, primary_key=True)
    wanted: Col[bool] = column(primary_key=True)
    key: Col[str] = column(primary_key=True)


@table(
    "_edges",
    of_behavior(),
    sa.Index(None, "run_id", "behavior"),
    sa.Index(None, "parent_run_id", "parent_behavior"),
    one_of("kind", *_KINDS),
    one_of("certainty", "declared", "inferred", "manual", "proven"),
    sa.CheckConstraint(*_NOT_SELF),
)
class EdgeRow(TableRow):
    edge_id: Col[int] = column(default=0, primary_key=True, public="Opaque, and never reused.")
    run_id: Col[int]
    behavior: Col[str] = column(public="The child's behavior.")
    parent_run_id: Col[int | None] = column(
        RUN, default=None, public="NULL while the reference matches no run."
    )
    parent_behavior: Col[str | None] = column(default=None, public="The parent's behavior.")
    parent_checkpoint_id: Col[int | None] = column(
        CHECKPOINT,
        default=None,
        index=True,
        public="The checkpoint that was loaded, if it is on record.",
    )
    parent_step: Col[int | None] = column(
        default=None, public="The parent's step at the fork, if known."
    )
    kind: Col[str] = column(public="initialized, resumed, copied, adapter, merged or converted.")
    certainty: Col[str] = column(
        public="proven by arithmetic, manual, declared by a file, or inferred from evidence."
    )
    evidence: Col[str] = column(public="The file that supports the edge, and how.")
    reference: Col[str | None] = column(default=None, public="What the file says, as written.")
    is_external: Col[bool] = column(
        default=False, public="The parent is outside the registry: a hub model, say."
    )
    continues: Col[bool] = column(
        default=False, public="The child's steps go on from the parent's, and do not restart at 0."
    )
    is_main: Col[bool] = column(
        default=False, public="The parent that totals and stitched curves follow. Once a behavior."
    )
    weight: Col[float | None] = column(
        default=None, public="The parent's coefficient in a linear mix."
    )


@table("_descent", of_behavior())
class DescentRow(TableRow):
    run_id: Col[int] = column(primary_key=True)
    behavior: Col[str] = column(primary_key=True)
    parent_run_id: Col[int | None] = column(RUN, default=None)
    root_run_id: Col[int | None] = column(RUN, index=True)
    #: Add the behavior's own step to get the total with ancestors.
    steps_before: Col[int | None]
    #: No ancestor is further away: it ends walks through cycles.
    generations: Col[int]
    #: Its launches' times leave out some of its own training. NULL in an earlier release's rows.
    is_partly_timed: Col[bool | None] = column(default=None)


@table("_findings", one_of("severity", "info", "warning", "error"))
class FindingRow(TableRow):
    run_id: Col[int] = column(RUN, primary_key=True)
    position: Col[int] = column(primary_key=True)
    behavior: Col[str]
    rule: Col[str] = column(public="The rule that fired.")
    severity: Col[str] = column(public="info, warning or error.")
    message: Col[str] = column(public="The numbers, and what to do.")


@table("_rules")
class RuleRow(TableRow):
    """The version of each rule that the derived rows come from."""

    rule: Col[str] = column(primary_key=True)
    version: Col[int]
