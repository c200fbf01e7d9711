"""The public relations: their columns, types and meanings.

A column that a view takes from its table is declared on that table, with `column(public=...)`.
Only the columns that a view joins or computes are listed here. The comments in PostgreSQL and in
the DuckDB export, `registry schema` and the manual's schema page all come from `RELATIONS`. The
views themselves are made by migrations.
"""

from typing import Any

from registry.results import Column, Relation
from registry.store import tables

RELATIONS: dict[str, Relation] = {}
#: The revision that added each one that the first release did not have.
ADDED_IN = {
    "unread_files": "0004",
    **dict.fromkeys(("evaluations", "kept_files", "links", "protections"), "0005"),
    "alias_history": "0008",
    "run_inputs": "0009",
}


def _relation(
    name: str, comment: str, *parts: str | type[tables.TableRow], **inserted: str
) -> None:
    """Add a relation whose columns are those of `parts`, in order.

    A part is a table, which stands for its public columns, or text with a name, a type and a
    comment on each line. The text given as `after_x` goes after the table's column `x`.
    """
    columns = []
    for part in parts:
        if isinstance(part, str):
            columns += _parse_columns(part)
            continue
        for stored in part.table.columns:
            if "public" in stored.info:
                columns.append(Column(stored.name, *stored.info["public"]))
                columns += _parse_columns(inserted.get(f"after_{stored.name}", ""))
    RELATIONS[name] = Relation(name, comment, tuple(columns))


def _parse_columns(text: str) -> list[Column]:
    """Parse lines that each give a column's name, its type and its description."""
    lines: list[Any] = [line.split(maxsplit=2) for line in text.splitlines() if line.strip()]
    return [Column(*fields) for fields in lines]


_RUN = """
    run_id integer The run; see runs.
    run text The run's name. Names can repeat; runs.ref does not.
"""
_BEHAVIOR = f"""{_RUN}
    behavior text The ML-Agents behavior. NULL for a run with one model, or for the whole run.
"""
_SETTING = """
    key text The setting's path, joined with dots.
    value text The value as text: lists as JSON, secrets masked, NULL for a null.
    number double The value, if it is a finite number.
"""
_TARGET = f"""{_RUN}
    checkpoint_id integer The checkpoint, or NULL for the whole run.
"""

_relation(
    "runs",
    "One row per run: a training output folder, or a loose status file or manifest.",
    tables.RunRow,
    after_run_id="""
    run text The same as name, so that every relation with a run_id has it.
    """,
)
_relation(
    "launches",
    "One row per start of the trainer, for each behavior.",
    _BEHAVIOR,
    tables.LaunchRow,
    after_ended_at="""
    first_step integer The step that it started from if known, else the first that it logged.
    """,
    after_last_step="active_hours double From its start to its end.",
)
_relation(
    "behaviors",
    "One row per model that a run trains.",
    f"""{_BEHAVIOR}
    trainer text The algorithm, such as ppo.
    elo double The last self-play rating.
    """,
)
_relation("lessons", "One row per curriculum parameter of a run.", _RUN, tables.LessonRow)
_relation("versions", "One row per library that a run names.", _RUN, tables.VersionRow)
_relation("params", "One row per setting of a run, as last launched.", _BEHAVIOR + _SETTING)
_relation(
    "launch_params",
    "One row per setting of a launch.",
    f"""{_BEHAVIOR}
    launch integer The launch; see launches.
    {_SETTING}""",
)
_relation(
    "checkpoints",
    "One row per saved state of a behavior, on disk or remembered.",
    tables.CheckpointRow,
    after_checkpoint_id=_BEHAVIOR,
    after_score="""
    nonfinite text nan, inf or -inf where the score is NULL for that reason.
    """,
    after_is_resumable="""
    weights_digest text Of all its weight files. Equal for equal weights, in any container.
    weights_finite boolean False if a weight is NaN or infinite.
    """,
)
_relation(
    "checkpoint_files",
    "One row per file of a checkpoint.",
    tables.FileRow,
    after_checkpoint_id=f"""
    {_RUN}
    location text Absolute path or URL.
    """,
)
_relation(
    "tensors",
    "One row per tensor of a checkpoint's model, without optimizer state.",
    "checkpoint_id integer The checkpoint; see checkpoints.",
    tables.TensorRow,
)
_relation(
    "manifests",
    "One row per report on loading a checkpoint.",
    tables.ManifestRow,
    after_manifest_id=f"""
    {_RUN}
    location text Absolute path or URL.
    """,
)
_relation("action_noise", "One row per action dimension of a manifest.", tables.NoiseRow)
_relation(
    "optimizer_groups",
    "One row per parameter group in a manifest or a checkpoint.",
    _RUN,
    tables.GroupRow,
)
_relation(
    "metrics",
    "One row per logged point.",
    f"""{_BEHAVIOR}
    name text The metric, as logged.
    step integer The step that it was logged at.
    value double NULL for NaN and infinities.
    nonfinite text nan, inf or -inf where value is NULL.
    logged_at timestamp When, if the log says so.
    launch integer The launch that logged it; see launches.
    abandoned boolean A later launch went back to before this point.
    """,
)
_relation(
    "lineage_edges",
    "One row per parent of a run's behavior.",
    tables.EdgeRow,
    after_edge_id="""
    child_run_id integer The run that loaded something.
    child_run text Its name.
    """,
    after_parent_run_id="parent_run text The parent's name.",
)
_relation(
    "run_inputs",
    "One row per model or data file that a run under registry run read.",
    _RUN,
    tables.InputRow,
)
_relation(
    "ancestry",
    "One row per ancestor of a run's behavior, along the shortest line.",
    f"""{_BEHAVIOR}
    ancestor_run_id integer The ancestor.
    ancestor_run text Its name.
    ancestor_behavior text Its behavior.
    ancestor_step integer The step at which the line leaves it, if known.
    depth integer 1 for a parent.
    certainty text The weakest on the way: inferred, then declared, manual and proven.
    """,
)
_relation(
    "run_summary",
    "One row per run and behavior.",
    _BEHAVIOR,
    tables.BehaviorRow,
    after_checkpoints="""
    parent_run text The main parent.
    root_run text The oldest known ancestor, or the run itself. NULL on a cycle.
    total_steps integer With ancestors, each up to the fork. NULL if a parent or step is unknown.
    project text The run's project.
    """,
    after_final_score_name="""
    is_partly_timed boolean Some of its training left no times, so it took at least active_hours.
    """,
)
_relation("tags", "One row per tag.", _TARGET, tables.TagRow)
_relation("notes", "One row per note.", _TARGET, tables.NoteRow)
_relation(
    "aliases",
    "One row per target that an alias has had.",
    tables.AliasRow,
    after_alias=_TARGET,
    after_replaced_by="""
    ref text The target. It stays when its run is forgotten, and checkpoint_id becomes NULL.
    """,
)
_relation(
    "alias_history",
    "One row per change to an alias or to its rule.",
    tables.AliasEventRow,
    after_action="run_id integer The run of its target, if it had one.",
)
_relation("protections", "One row per protected alias.", tables.ProtectionRow)
_relation(
    "links",
    "One row per parent that a person set or denied.",
    _BEHAVIOR,
    tables.LinkRow,
    after_parent_run_id="parent_run text The parent's name.",
)
_relation(
    "evaluations",
    "One row per result of a checkpoint on a benchmark. Checkpoints with equal weights share them.",
    _RUN,
    tables.EvaluationRow,
    after_created_at="""
    replaced_at timestamp When a newer result came. NULL for the current one.
    """,
)
_relation(
    "kept_files",
    "One row per file that the vault holds for a checkpoint.",
    f"""{_RUN}
    checkpoint_id integer The checkpoint.
    name text The path that registry fetch gives it.
    size integer Bytes. Equal files take their space once.
    sha256 text Its hash, which is also its name in the vault.
    vault text The vault's folder or URL.
    kept_at timestamp When it was kept.
    actor text {tables.ACTOR}
    """,
)
_relation(
    "changes",
    "One row per change to a run, in the order of commits.",
    tables.ChangeRow,
    after_sequence=_RUN,
)
_relation("findings", "One row per finding of registry check.", _BEHAVIOR, tables.FindingRow)
_relation(
    "ingest_problems",
    "One row per file or folder that was skipped or only partly read.",
    tables.ProblemRow,
    after_cause=_RUN,
)
_relation(
    "unread_files",
    "One row per file or folder that looks like training output, and that no reader took.",
    f"""
    location text Absolute path or URL.
    kind text What it looks like: model file, log, tracker's folder, deleted run, or result.
    {_RUN}""",
)
