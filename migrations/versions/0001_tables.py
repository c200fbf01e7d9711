"""Create the private tables."""

from typing import Any

import sqlalchemy as sa
from alembic import op

revision = "0001"
down_revision = None

INTEGER = sa.BigInteger().with_variant(sa.Integer(), "sqlite")
TEXT = sa.Text().with_variant(sa.Text(collation="C"), "postgresql")
DOUBLE: sa.Double[float] = sa.Double()
BOOLEAN = sa.Boolean()
BYTES = sa.LargeBinary()


def required(name: str, kind: sa.types.TypeEngine[Any]) -> sa.Column[Any]:
    return sa.Column(name, kind, nullable=False, autoincrement=False)


def optional(name: str, kind: sa.types.TypeEngine[Any]) -> sa.Column[Any]:
    return sa.Column(name, kind, nullable=True)


def upgrade() -> None:
    op.create_table(
        "_counters",
        required("only_row", INTEGER),
        required("run", INTEGER),
        required("launch", INTEGER),
        required("series", INTEGER),
        required("checkpoint", INTEGER),
        required("manifest", INTEGER),
        required("edge", INTEGER),
        required("annotation", INTEGER),
        required("change", INTEGER),
        required("token", INTEGER),
        sa.CheckConstraint("only_row = 1", name=op.f("ck_counters_one_row")),
        sa.PrimaryKeyConstraint("only_row", name=op.f("pk_counters")),
    )
    op.create_table(
        "_layouts",
        required("layout", TEXT),
        required("tensors", INTEGER),
        required("elements", INTEGER),
        sa.PrimaryKeyConstraint("layout", name=op.f("pk_layouts")),
    )
    op.create_table(
        "_points",
        required("series_id", INTEGER),
        required("position", INTEGER),
        required("step", INTEGER),
        optional("value", DOUBLE),
        optional("logged_at", DOUBLE),
        optional("nonfinite", TEXT),
        sa.PrimaryKeyConstraint("series_id", "position", name=op.f("pk_points")),
        sqlite_with_rowid=False,
    )
    op.create_table(
        "_probes",
        required("location", TEXT),
        required("probe", TEXT),
        required("stamp", TEXT),
        optional("verdict", TEXT),
        sa.PrimaryKeyConstraint("location", "probe", name=op.f("pk_probes")),
    )
    op.create_table(
        "_roots",
        required("location", TEXT),
        required("scanned_at", DOUBLE),
        sa.PrimaryKeyConstraint("location", name=op.f("pk_roots")),
    )
    op.create_table(
        "_runs",
        required("run_id", INTEGER),
        required("name", TEXT),
        required("ref", TEXT),
        required("project", TEXT),
        required("location", TEXT),
        required("folder", TEXT),
        required("found_at", TEXT),
        required("framework", TEXT),
        required("status", TEXT),
        required("quiet_status", TEXT),
        optional("running_until", DOUBLE),
        required("presence", TEXT),
        optional("started_at", DOUBLE),
        optional("ended_at", DOUBLE),
        required("first_seen_at", DOUBLE),
        optional("absent_at", DOUBLE),
        optional("gone_at", DOUBLE),
        required("forgotten", BOOLEAN),
        required("lead_behavior", TEXT),
        optional("signature", TEXT),
        optional("content_key", TEXT),
        required("stale", INTEGER),
        sa.CheckConstraint(
            "presence IN ('present', 'missing', 'superseded')", name=op.f("ck_runs_presence")
        ),
        sa.CheckConstraint(
            "status IN ('finished', 'stopped', 'running', 'unknown')", name=op.f("ck_runs_status")
        ),
        sa.PrimaryKeyConstraint("run_id", name=op.f("pk_runs")),
    )
    op.create_index("ix_runs_content_key", "_runs", ["content_key"])
    op.create_index("ix_runs_location", "_runs", ["location"])
    op.create_index("ix_runs_name", "_runs", ["name"])
    op.create_index("ix_runs_ref", "_runs", ["ref"])
    op.create_index("ix_runs_stale", "_runs", ["stale"])
    op.create_index("ix_runs_status", "_runs", ["status"])
    op.create_index(
        "uq_runs_location",
        "_runs",
        ["location"],
        unique=True,
        sqlite_where=sa.text("presence = 'present'"),
        postgresql_where=sa.text("presence = 'present'"),
    )
    op.create_table(
        "_tokens",
        required("token_id", INTEGER),
        required("name", TEXT),
        required("scope", TEXT),
        required("digest", TEXT),
        required("created_at", DOUBLE),
        optional("revoked_at", DOUBLE),
        sa.CheckConstraint("scope IN ('read', 'write')", name=op.f("ck_tokens_scope")),
        sa.PrimaryKeyConstraint("token_id", name=op.f("pk_tokens")),
        sa.UniqueConstraint("digest", name=op.f("uq_tokens_digest")),
    )
    op.create_table(
        "_behaviors",
        required("run_id", INTEGER),
        required("behavior", TEXT),
        optional("trainer", TEXT),
        optional("elo", DOUBLE),
        required("cold", BOOLEAN),
        required("inherited", TEXT),
        optional("resumed_from", INTEGER),
        optional("resumed_to", INTEGER),
        optional("score_curve", TEXT),
        optional("score_name", TEXT),
        optional("score_direction", TEXT),
        optional("best_score", DOUBLE),
        optional("best_step", INTEGER),
        optional("final_score", DOUBLE),
        optional("steps", INTEGER),
        optional("active_hours", DOUBLE),
        required("checkpoints", INTEGER),
        sa.CheckConstraint(
            "score_direction IN ('max', 'min')", name=op.f("ck_behaviors_direction")
        ),
        sa.ForeignKeyConstraint(["run_id"], ["_runs.run_id"], name=op.f("fk_behaviors_run_id")),
        sa.PrimaryKeyConstraint("run_id", "behavior", name=op.f("pk_behaviors")),
    )
    op.create_table(
        "_changes",
        required("sequence", INTEGER),
        required("run_id", INTEGER),
        required("change", TEXT),
        required("changed_at", DOUBLE),
        sa.ForeignKeyConstraint(["run_id"], ["_runs.run_id"], name=op.f("fk_changes_run_id")),
        sa.PrimaryKeyConstraint("sequence", name=op.f("pk_changes")),
    )
    op.create_index("ix_changes_run_id", "_changes", ["run_id"])
    op.create_table(
        "_clues",
        required("run_id", INTEGER),
        required("wanted", BOOLEAN),
        required("clue", TEXT),
        sa.ForeignKeyConstraint(["run_id"], ["_runs.run_id"], name=op.f("fk_clues_run_id")),
        sa.PrimaryKeyConstraint("run_id", "wanted", "clue", name=op.f("pk_clues")),
        sqlite_with_rowid=False,
    )
    op.create_index("ix_clues_clue_wanted", "_clues", ["clue", "wanted"])
    op.create_table(
        "_findings",
        required("run_id", INTEGER),
        required("position", INTEGER),
        required("behavior", TEXT),
        required("rule", TEXT),
        required("severity", TEXT),
        required("message", TEXT),
        sa.CheckConstraint(
            "severity IN ('info', 'warning', 'error')", name=op.f("ck_findings_severity")
        ),
        sa.ForeignKeyConstraint(["run_id"], ["_runs.run_id"], name=op.f("fk_findings_run_id")),
        sa.PrimaryKeyConstraint("run_id", "position", name=op.f("pk_findings")),
    )
    op.create_table(
        "_lessons",
        required("run_id", INTEGER),
        required("parameter", TEXT),
        required("lesson", INTEGER),
        sa.ForeignKeyConstraint(["run_id"], ["_runs.run_id"], name=op.f("fk_lessons_run_id")),
        sa.PrimaryKeyConstraint("run_id", "parameter", name=op.f("pk_lessons")),
        sqlite_with_rowid=False,
    )
    op.create_table(
        "_manifests",
        required("manifest_id", INTEGER),
        required("run_id", INTEGER),
        required("path", TEXT),
        required("on_disk", BOOLEAN),
        optional("checkpoint_ref", TEXT),
        optional("policy_hash", TEXT),
        optional("policy_strict", BOOLEAN),
        optional("policy_migration", TEXT),
        optional("critic_strict", BOOLEAN),
        optional("optimizer_state_entries", INTEGER),
        optional("accelerator_precision", TEXT),
        optional("noise_requested_std", DOUBLE),
        optional("noise_frozen", BOOLEAN),
        optional("noise_units", TEXT),
        required("document", TEXT),
        sa.ForeignKeyConstraint(["run_id"], ["_runs.run_id"], name=op.f("fk_manifests_run_id")),
        sa.PrimaryKeyConstraint("manifest_id", name=op.f("pk_manifests")),
    )
    op.create_index("ix_manifests_run_id", "_manifests", ["run_id"])
    op.create_table(
        "_marks",
        required("run_id", INTEGER),
        required("mark", TEXT),
        optional("made_at", DOUBLE),
        optional("run_name", TEXT),
        sa.ForeignKeyConstraint(["run_id"], ["_runs.run_id"], name=op.f("fk_marks_run_id")),
        sa.PrimaryKeyConstraint("run_id", "mark", name=op.f("pk_marks")),
        sqlite_with_rowid=False,
    )
    op.create_index("ix_marks_mark", "_marks", ["mark"])
    op.create_table(
        "_memories",
        required("run_id", INTEGER),
        required("memory", BYTES),
        sa.ForeignKeyConstraint(["run_id"], ["_runs.run_id"], name=op.f("fk_memories_run_id")),
        sa.PrimaryKeyConstraint("run_id", name=op.f("pk_memories")),
    )
    op.create_table(
        "_keys",
        required("key", TEXT),
        sa.PrimaryKeyConstraint("key", name=op.f("pk_keys")),
        sqlite_with_rowid=False,
    )
    op.create_table(
        "_params",
        required("run_id", INTEGER),
        required("behavior", TEXT),
        required("key", TEXT),
        optional("value", TEXT),
        optional("number", DOUBLE),
        sa.ForeignKeyConstraint(["run_id"], ["_runs.run_id"], name=op.f("fk_params_run_id")),
        sa.PrimaryKeyConstraint("run_id", "behavior", "key", name=op.f("pk_params")),
        sqlite_with_rowid=False,
    )
    op.create_table(
        "_places",
        required("run_id", INTEGER),
        required("location", TEXT),
        required("leaf", TEXT),
        optional("since", DOUBLE),
        optional("until", DOUBLE),
        sa.ForeignKeyConstraint(["run_id"], ["_runs.run_id"], name=op.f("fk_places_run_id")),
        sa.PrimaryKeyConstraint("run_id", "location", name=op.f("pk_places")),
        sqlite_with_rowid=False,
    )
    op.create_index("ix_places_leaf_location", "_places", ["leaf", "location"])
    op.create_index("ix_places_location", "_places", ["location"])
    op.create_table(
        "_problems",
        required("location", TEXT),
        optional("run_id", INTEGER),
        required("cause", TEXT),
        sa.ForeignKeyConstraint(["run_id"], ["_runs.run_id"], name=op.f("fk_problems_run_id")),
        sa.PrimaryKeyConstraint("location", name=op.f("pk_problems")),
    )
    op.create_index("ix_problems_run_id", "_problems", ["run_id"])
    op.create_table(
        "_tensors",
        required("layout", TEXT),
        required("position", INTEGER),
        required("name", TEXT),
        required("dtype", TEXT),
        required("shape", TEXT),
        required("elements", INTEGER),
        sa.ForeignKeyConstraint(["layout"], ["_layouts.layout"], name=op.f("fk_tensors_layout")),
        sa.PrimaryKeyConstraint("layout", "position", name=op.f("pk_tensors")),
        sqlite_with_rowid=False,
    )
    op.create_table(
        "_versions",
        required("run_id", INTEGER),
        required("library", TEXT),
        required("version", TEXT),
        sa.ForeignKeyConstraint(["run_id"], ["_runs.run_id"], name=op.f("fk_versions_run_id")),
        sa.PrimaryKeyConstraint("run_id", "library", name=op.f("pk_versions")),
        sqlite_with_rowid=False,
    )
    op.create_table(
        "_weights",
        required("weights", TEXT),
        required("layout", TEXT),
        optional("finite", BOOLEAN),
        optional("sketch", TEXT),
        sa.ForeignKeyConstraint(["layout"], ["_layouts.layout"], name=op.f("fk_weights_layout")),
        sa.PrimaryKeyConstraint("weights", name=op.f("pk_weights")),
    )
    op.create_index("ix_weights_layout", "_weights", ["layout"])
    op.create_table(
        "_checkpoints",
        required("checkpoint_id", INTEGER),
        required("run_id", INTEGER),
        required("behavior", TEXT),
        optional("step", INTEGER),
        optional("created_at", DOUBLE),
        optional("own_score", DOUBLE),
        optional("own_score_name", TEXT),
        optional("own_direction", TEXT),
        optional("own_nonfinite", TEXT),
        required("declared_best", BOOLEAN),
        optional("score", DOUBLE),
        optional("score_name", TEXT),
        optional("score_direction", TEXT),
        required("is_best", BOOLEAN),
        required("is_final", BOOLEAN),
        required("is_stray", BOOLEAN),
        required("on_disk", BOOLEAN),
        required("is_complete", BOOLEAN),
        required("is_resumable", BOOLEAN),
        optional("weights", TEXT),
        optional("layout", TEXT),
        required("counters", TEXT),
        sa.CheckConstraint(
            "score_direction IN ('max', 'min')", name=op.f("ck_checkpoints_direction")
        ),
        sa.CheckConstraint(
            "NOT (is_stray AND (is_best OR is_final))", name=op.f("ck_checkpoints_stray")
        ),
        sa.ForeignKeyConstraint(
            ["layout"], ["_layouts.layout"], name=op.f("fk_checkpoints_layout")
        ),
        sa.ForeignKeyConstraint(
            ["run_id", "behavior"],
            ["_behaviors.run_id", "_behaviors.behavior"],
            name=op.f("fk_checkpoints_run_id_behavior"),
        ),
        sa.ForeignKeyConstraint(
            ["weights"], ["_weights.weights"], name=op.f("fk_checkpoints_weights")
        ),
        sa.PrimaryKeyConstraint("checkpoint_id", name=op.f("pk_checkpoints")),
    )
    op.create_index("ix_checkpoints_layout_step", "_checkpoints", ["layout", "step"])
    op.create_index(
        "ix_checkpoints_run_id_behavior_step", "_checkpoints", ["run_id", "behavior", "step"]
    )
    op.create_index("ix_checkpoints_weights", "_checkpoints", ["weights"])
    op.create_table(
        "_descent",
        required("run_id", INTEGER),
        required("behavior", TEXT),
        optional("parent_run_id", INTEGER),
        optional("root_run_id", INTEGER),
        optional("steps_before", INTEGER),
        required("generations", INTEGER),
        sa.ForeignKeyConstraint(
            ["parent_run_id"], ["_runs.run_id"], name=op.f("fk_descent_parent_run_id")
        ),
        sa.ForeignKeyConstraint(
            ["root_run_id"], ["_runs.run_id"], name=op.f("fk_descent_root_run_id")
        ),
        sa.ForeignKeyConstraint(
            ["run_id", "behavior"],
            ["_behaviors.run_id", "_behaviors.behavior"],
            name=op.f("fk_descent_run_id_behavior"),
        ),
        sa.PrimaryKeyConstraint("run_id", "behavior", name=op.f("pk_descent")),
    )
    op.create_index("ix_descent_root_run_id", "_descent", ["root_run_id"])
    op.create_table(
        "_history",
        required("run_id", INTEGER),
        required("behavior", TEXT),
        required("digest", TEXT),
        required("step", INTEGER),
        optional("own", BOOLEAN),
        sa.ForeignKeyConstraint(
            ["run_id", "behavior"],
            ["_behaviors.run_id", "_behaviors.behavior"],
            name=op.f("fk_history_run_id_behavior"),
        ),
        sa.PrimaryKeyConstraint("run_id", "behavior", "digest", name=op.f("pk_history")),
        sqlite_with_rowid=False,
    )
    op.create_index("ix_history_digest", "_history", ["digest"])
    op.create_table(
        "_landmarks",
        required("weights", TEXT),
        required("digest", TEXT),
        required("name", TEXT),
        optional("trained", BOOLEAN),
        sa.ForeignKeyConstraint(
            ["weights"], ["_weights.weights"], name=op.f("fk_landmarks_weights")
        ),
        sa.PrimaryKeyConstraint("weights", "digest", name=op.f("pk_landmarks")),
        sqlite_with_rowid=False,
    )
    op.create_index("ix_landmarks_digest", "_landmarks", ["digest"])
    op.create_table(
        "_launches",
        required("launch_id", INTEGER),
        required("run_id", INTEGER),
        required("behavior", TEXT),
        required("key", TEXT),
        required("launch", INTEGER),
        optional("started_at", DOUBLE),
        optional("ended_at", DOUBLE),
        optional("start_step", INTEGER),
        optional("first_logged_step", INTEGER),
        optional("last_step", INTEGER),
        optional("resumed", BOOLEAN),
        sa.ForeignKeyConstraint(
            ["run_id", "behavior"],
            ["_behaviors.run_id", "_behaviors.behavior"],
            name=op.f("fk_launches_run_id_behavior"),
        ),
        sa.PrimaryKeyConstraint("launch_id", name=op.f("pk_launches")),
        sa.UniqueConstraint(
            "run_id", "behavior", "key", name=op.f("uq_launches_run_id_behavior_key")
        ),
    )
    op.create_table(
        "_noise",
        required("run_id", INTEGER),
        required("manifest_id", INTEGER),
        required("dimension", INTEGER),
        optional("std_before", DOUBLE),
        optional("std_after", DOUBLE),
        sa.ForeignKeyConstraint(
            ["manifest_id"], ["_manifests.manifest_id"], name=op.f("fk_noise_manifest_id")
        ),
        sa.ForeignKeyConstraint(["run_id"], ["_runs.run_id"], name=op.f("fk_noise_run_id")),
        sa.PrimaryKeyConstraint("run_id", "manifest_id", "dimension", name=op.f("pk_noise")),
        sqlite_with_rowid=False,
    )
    op.create_table(
        "_references",
        required("run_id", INTEGER),
        required("behavior", TEXT),
        required("source", TEXT),
        required("kind", TEXT),
        required("text", TEXT),
        required("reason", TEXT),
        optional("path", TEXT),
        optional("launch_key", TEXT),
        optional("loaded_at", DOUBLE),
        optional("step", INTEGER),
        optional("sha256", TEXT),
        required("continues", BOOLEAN),
        required("rolling", BOOLEAN),
        required("sibling", BOOLEAN),
        required("maybe_external", BOOLEAN),
        required("certain", BOOLEAN),
        optional("run_pattern", TEXT),
        optional("file_pattern", TEXT),
        required("steps", TEXT),
        sa.CheckConstraint(
            "kind IN ('initialized', 'resumed', 'copied', 'adapter')",
            name=op.f("ck_references_kind"),
        ),
        sa.ForeignKeyConstraint(
            ["run_id", "behavior"],
            ["_behaviors.run_id", "_behaviors.behavior"],
            name=op.f("fk_references_run_id_behavior"),
        ),
        sa.PrimaryKeyConstraint("run_id", "behavior", "source", "kind", name=op.f("pk_references")),
    )
    op.create_table(
        "_aliases",
        required("alias_id", INTEGER),
        required("alias", TEXT),
        required("run_id", INTEGER),
        optional("checkpoint_id", INTEGER),
        required("set_at", DOUBLE),
        optional("replaced_at", DOUBLE),
        sa.ForeignKeyConstraint(
            ["checkpoint_id"], ["_checkpoints.checkpoint_id"], name=op.f("fk_aliases_checkpoint_id")
        ),
        sa.ForeignKeyConstraint(["run_id"], ["_runs.run_id"], name=op.f("fk_aliases_run_id")),
        sa.PrimaryKeyConstraint("alias_id", name=op.f("pk_aliases")),
    )
    op.create_index("ix_aliases_checkpoint_id", "_aliases", ["checkpoint_id"])
    op.create_index("ix_aliases_run_id", "_aliases", ["run_id"])
    op.create_index(
        "uq_aliases_alias",
        "_aliases",
        ["alias"],
        unique=True,
        sqlite_where=sa.text("replaced_at IS NULL"),
        postgresql_where=sa.text("replaced_at IS NULL"),
    )
    op.create_table(
        "_edges",
        required("edge_id", INTEGER),
        required("run_id", INTEGER),
        required("behavior", TEXT),
        optional("parent_run_id", INTEGER),
        optional("parent_behavior", TEXT),
        optional("parent_checkpoint_id", INTEGER),
        optional("parent_step", INTEGER),
        required("kind", TEXT),
        required("certainty", TEXT),
        required("evidence", TEXT),
        optional("reference", TEXT),
        required("is_external", BOOLEAN),
        required("continues", BOOLEAN),
        required("is_main", BOOLEAN),
        sa.CheckConstraint(
            "certainty IN ('declared', 'inferred', 'manual')", name=op.f("ck_edges_certainty")
        ),
        sa.CheckConstraint(
            "kind IN ('initialized', 'resumed', 'copied', 'adapter')", name=op.f("ck_edges_kind")
        ),
        sa.CheckConstraint("parent_run_id <> run_id", name=op.f("ck_edges_not_self")),
        sa.ForeignKeyConstraint(
            ["parent_checkpoint_id"],
            ["_checkpoints.checkpoint_id"],
            name=op.f("fk_edges_parent_checkpoint_id"),
        ),
        sa.ForeignKeyConstraint(
            ["parent_run_id"], ["_runs.run_id"], name=op.f("fk_edges_parent_run_id")
        ),
        sa.ForeignKeyConstraint(
            ["run_id", "behavior"],
            ["_behaviors.run_id", "_behaviors.behavior"],
            name=op.f("fk_edges_run_id_behavior"),
        ),
        sa.PrimaryKeyConstraint("edge_id", name=op.f("pk_edges")),
    )
    op.create_index("ix_edges_parent_checkpoint_id", "_edges", ["parent_checkpoint_id"])
    op.create_index(
        "ix_edges_parent_run_id_parent_behavior", "_edges", ["parent_run_id", "parent_behavior"]
    )
    op.create_index("ix_edges_run_id_behavior", "_edges", ["run_id", "behavior"])
    op.create_table(
        "_files",
        required("checkpoint_id", INTEGER),
        required("path", TEXT),
        required("run_id", INTEGER),
        optional("format", TEXT),
        optional("size", INTEGER),
        optional("sha256", TEXT),
        optional("weights", TEXT),
        required("on_disk", BOOLEAN),
        required("damaged", BOOLEAN),
        required("has_optimizer", BOOLEAN),
        required("is_copy", BOOLEAN),
        sa.ForeignKeyConstraint(
            ["checkpoint_id"], ["_checkpoints.checkpoint_id"], name=op.f("fk_files_checkpoint_id")
        ),
        sa.ForeignKeyConstraint(["run_id"], ["_runs.run_id"], name=op.f("fk_files_run_id")),
        sa.ForeignKeyConstraint(["weights"], ["_weights.weights"], name=op.f("fk_files_weights")),
        sa.PrimaryKeyConstraint("checkpoint_id", "path", name=op.f("pk_files")),
    )
    op.create_index("ix_files_run_id", "_files", ["run_id"])
    op.create_index("ix_files_sha256", "_files", ["sha256"])
    op.create_index("ix_files_weights", "_files", ["weights"])
    op.create_table(
        "_groups",
        required("run_id", INTEGER),
        required("owner", INTEGER),
        required("optimizer", TEXT),
        required("position", INTEGER),
        optional("manifest_id", INTEGER),
        optional("checkpoint_id", INTEGER),
        optional("name", TEXT),
        optional("lr", DOUBLE),
        optional("parameters", INTEGER),
        required("parameters_exact", BOOLEAN),
        optional("has_state", BOOLEAN),
        required("settings", TEXT),
        sa.CheckConstraint(
            "(manifest_id IS NULL) <> (checkpoint_id IS NULL) "
            "AND owner = coalesce(checkpoint_id, -manifest_id)",
            name=op.f("ck_groups_owner"),
        ),
        sa.ForeignKeyConstraint(
            ["checkpoint_id"], ["_checkpoints.checkpoint_id"], name=op.f("fk_groups_checkpoint_id")
        ),
        sa.ForeignKeyConstraint(
            ["manifest_id"], ["_manifests.manifest_id"], name=op.f("fk_groups_manifest_id")
        ),
        sa.ForeignKeyConstraint(["run_id"], ["_runs.run_id"], name=op.f("fk_groups_run_id")),
        sa.PrimaryKeyConstraint("run_id", "owner", "optimizer", "position", name=op.f("pk_groups")),
    )
    op.create_index("ix_groups_checkpoint_id", "_groups", ["checkpoint_id"])
    op.create_index("ix_groups_manifest_id", "_groups", ["manifest_id"])
    op.create_table(
        "_launch_params",
        required("run_id", INTEGER),
        required("launch_id", INTEGER),
        required("key", TEXT),
        optional("value", TEXT),
        optional("number", DOUBLE),
        sa.ForeignKeyConstraint(
            ["launch_id"], ["_launches.launch_id"], name=op.f("fk_launch_params_launch_id")
        ),
        sa.ForeignKeyConstraint(["run_id"], ["_runs.run_id"], name=op.f("fk_launch_params_run_id")),
        sa.PrimaryKeyConstraint("run_id", "launch_id", "key", name=op.f("pk_launch_params")),
        sqlite_with_rowid=False,
    )
    op.create_table(
        "_links",
        required("link_id", INTEGER),
        required("run_id", INTEGER),
        required("behavior", TEXT),
        required("denied", BOOLEAN),
        optional("parent_run_id", INTEGER),
        optional("parent_behavior", TEXT),
        optional("parent_checkpoint_id", INTEGER),
        optional("parent_step", INTEGER),
        required("kind", TEXT),
        optional("reason", TEXT),
        required("created_at", DOUBLE),
        sa.CheckConstraint(
            "kind IN ('initialized', 'resumed', 'copied', 'adapter')", name=op.f("ck_links_kind")
        ),
        sa.CheckConstraint("parent_run_id <> run_id", name=op.f("ck_links_not_self")),
        sa.ForeignKeyConstraint(
            ["parent_checkpoint_id"],
            ["_checkpoints.checkpoint_id"],
            name=op.f("fk_links_parent_checkpoint_id"),
        ),
        sa.ForeignKeyConstraint(
            ["parent_run_id"], ["_runs.run_id"], name=op.f("fk_links_parent_run_id")
        ),
        sa.ForeignKeyConstraint(
            ["run_id", "behavior"],
            ["_behaviors.run_id", "_behaviors.behavior"],
            name=op.f("fk_links_run_id_behavior"),
        ),
        sa.PrimaryKeyConstraint("link_id", name=op.f("pk_links")),
    )
    op.create_index("ix_links_run_id", "_links", ["run_id"])
    op.create_table(
        "_notes",
        required("note_id", INTEGER),
        required("run_id", INTEGER),
        optional("checkpoint_id", INTEGER),
        required("text", TEXT),
        required("created_at", DOUBLE),
        sa.ForeignKeyConstraint(
            ["checkpoint_id"], ["_checkpoints.checkpoint_id"], name=op.f("fk_notes_checkpoint_id")
        ),
        sa.ForeignKeyConstraint(["run_id"], ["_runs.run_id"], name=op.f("fk_notes_run_id")),
        sa.PrimaryKeyConstraint("note_id", name=op.f("pk_notes")),
    )
    op.create_index("ix_notes_checkpoint_id", "_notes", ["checkpoint_id"])
    op.create_index("ix_notes_run_id", "_notes", ["run_id"])
    op.create_table(
        "_series",
        required("series_id", INTEGER),
        required("run_id", INTEGER),
        required("launch_id", INTEGER),
        required("name", TEXT),
        required("source", TEXT),
        required("points", INTEGER),
        required("checksum", INTEGER),
        optional("first_step", INTEGER),
        optional("first_value", DOUBLE),
        optional("last_step", INTEGER),
        optional("last_value", DOUBLE),
        optional("lowest", DOUBLE),
        optional("lowest_step", INTEGER),
        optional("highest", DOUBLE),
        optional("highest_step", INTEGER),
        optional("nonfinite_step", INTEGER),
        optional("abandoned_from", INTEGER),
        sa.ForeignKeyConstraint(
            ["launch_id"], ["_launches.launch_id"], name=op.f("fk_series_launch_id")
        ),
        sa.ForeignKeyConstraint(["run_id"], ["_runs.run_id"], name=op.f("fk_series_run_id")),
        sa.PrimaryKeyConstraint("series_id", name=op.f("pk_series")),
        sa.UniqueConstraint(
            "launch_id", "name", "source", name=op.f("uq_series_launch_id_name_source")
        ),
    )
    op.create_index("ix_series_run_id_name", "_series", ["run_id", "name"])
    op.create_table(
        "_tags",
        required("tag_id", INTEGER),
        required("run_id", INTEGER),
        optional("checkpoint_id", INTEGER),
        required("tag", TEXT),
        required("created_at", DOUBLE),
        sa.ForeignKeyConstraint(
            ["checkpoint_id"], ["_checkpoints.checkpoint_id"], name=op.f("fk_tags_checkpoint_id")
        ),
        sa.ForeignKeyConstraint(["run_id"], ["_runs.run_id"], name=op.f("fk_tags_run_id")),
        sa.PrimaryKeyConstraint("tag_id", name=op.f("pk_tags")),
    )
    op.create_index("ix_tags_checkpoint_id", "_tags", ["checkpoint_id"])
    op.create_index("ix_tags_run_id", "_tags", ["run_id"])
    op.create_index("ix_tags_tag", "_tags", ["tag"])
    op.execute("INSERT INTO _counters VALUES (1, 0, 0, 0, 0, 0, 0, 0, 0, 0)")


def downgrade() -> None:
    for table in (
        "_tags",
        "_series",
        "_notes",
        "_links",
        "_launch_params",
        "_groups",
        "_files",
        "_edges",
        "_aliases",
        "_references",
        "_noise",
        "_launches",
        "_landmarks",
        "_history",
        "_descent",
        "_checkpoints",
        "_weights",
        "_versions",
        "_tensors",
        "_problems",
        "_places",
        "_params",
        "_keys",
        "_memories",
        "_marks",
        "_manifests",
        "_lessons",
        "_findings",
        "_clues",
        "_changes",
        "_behaviors",
        "_tokens",
        "_runs",
        "_roots",
        "_probes",
        "_points",
        "_layouts",
        "_counters",
    ):
        op.drop_table(table)
