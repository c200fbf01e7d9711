"""Create the public relations, as views."""

from alembic import op

revision = "0002"
down_revision = "0001"


def _time(column: str, postgres: bool) -> str:
    """Seconds since 1970 as a timestamp, rounded to the same microsecond in both databases."""
    if postgres:
        return f"timestamptz 'epoch' + floor({column} * 1e6 + 0.5) * interval '1 microsecond'"
    micros = f"CAST({column} * 1e6 + 0.5 AS INTEGER)"
    return (
        f"strftime('%Y-%m-%dT%H:%M:%S', {micros} / 1000000, 'unixepoch')"
        f" || printf('.%06dZ', {micros} % 1000000)"
    )


def _ancestry(postgres: bool) -> str:
    """The walk hangs off each behavior's row, so that a filter on the run prunes the others."""
    rank = "CASE e.certainty WHEN 'inferred' THEN 0 WHEN 'declared' THEN 1 ELSE 2 END"
    walk = f"""
        WITH RECURSIVE up (run_id, behavior, step, depth, strength) AS (
            SELECT e.parent_run_id, e.parent_behavior, e.parent_step, 1, {rank}
            FROM _edges e
            WHERE e.run_id = d.run_id AND e.behavior = d.behavior AND e.parent_run_id IS NOT NULL
            UNION
            SELECT e.parent_run_id, e.parent_behavior, e.parent_step, up.depth + 1,
                {"least" if postgres else "min"}(up.strength, {rank})
            FROM up JOIN _edges e ON e.run_id = up.run_id AND e.behavior = up.behavior
            WHERE e.parent_run_id IS NOT NULL AND up.depth < d.generations
        ), ranked AS (
            SELECT up.*, row_number() OVER (
                PARTITION BY run_id, behavior ORDER BY depth, strength DESC, coalesce(step, -1) DESC
            ) AS choice
            FROM up
        )"""
    names = ("run_id", "behavior", "step", "depth", "strength")
    if postgres:
        source = f"CROSS JOIN LATERAL ({walk} SELECT * FROM ranked WHERE choice = 1) a"
        a = {name: f"a.{name}" for name in names}
    else:
        packed = f"json_group_array(json_array({', '.join(names)}))"
        source = f"CROSS JOIN json_each(({walk} SELECT {packed} FROM ranked WHERE choice = 1)) a"
        a = {name: f"json_extract(a.value, '$[{i}]')" for i, name in enumerate(names)}
    return f"""
        SELECT r.run_id, r.name AS run, nullif(d.behavior, '') AS behavior,
            p.run_id AS ancestor_run_id, p.name AS ancestor_run,
            nullif({a["behavior"]}, '') AS ancestor_behavior, {a["step"]} AS ancestor_step,
            CAST({a["depth"]} AS BIGINT) AS depth,
            CASE {a["strength"]} WHEN 0 THEN 'inferred' WHEN 1 THEN 'declared' ELSE 'manual' END
                AS certainty
        FROM _runs r JOIN _descent d ON d.run_id = r.run_id {source} CROSS JOIN _runs p
        WHERE d.generations > 0 AND p.run_id = {a["run_id"]} AND p.run_id <> r.run_id"""


def _views(postgres: bool) -> dict[str, str]:
    def time(column: str) -> str:
        return f"{_time(column, postgres)} AS {column.split('.')[1]}"

    def json(column: str) -> str:
        return f"CAST({column} AS jsonb) AS {column.split('.')[1]}" if postgres else column

    run = "x.run_id, r.name AS run"
    behavior = f"{run}, nullif(x.behavior, '') AS behavior"
    of_run = "x JOIN _runs r ON r.run_id = x.run_id"
    return {
        "runs": f"""
            SELECT r.run_id, r.name AS run, r.name, r.ref, r.project, r.location, r.framework,
                r.status, r.presence, {time("r.started_at")}, {time("r.ended_at")},
                {time("r.first_seen_at")}, {time("r.gone_at")}
            FROM _runs r WHERE NOT r.forgotten""",
        "launches": f"""
            SELECT {behavior}, x.launch, {time("x.started_at")}, {time("x.ended_at")},
                coalesce(x.start_step, x.first_logged_step) AS first_step, x.last_step,
                (x.ended_at - x.started_at) / 3600 AS active_hours
            FROM _launches {of_run}""",
        "behaviors": f"SELECT {behavior}, x.trainer, x.elo FROM _behaviors {of_run}",
        "lessons": f"SELECT {run}, x.parameter, x.lesson FROM _lessons {of_run}",
        "versions": f"SELECT {run}, x.library, x.version FROM _versions {of_run}",
        "params": f"SELECT {behavior}, x.key, x.value, x.number FROM _params {of_run}",
        "launch_params": f"""
            SELECT {behavior}, x.launch, p.key, p.value, p.number
            FROM _launches {of_run}
            JOIN _launch_params p ON p.run_id = x.run_id AND p.launch_id = x.launch_id""",
        "checkpoints": f"""
            SELECT x.checkpoint_id, {behavior}, x.step, x.score,
                CASE WHEN x.score IS NULL THEN x.own_nonfinite END AS nonfinite,
                x.score_name, x.score_direction, {time("x.created_at")}, x.is_final, x.is_best,
                x.is_stray, x.on_disk, x.is_complete, x.is_resumable,
                x.weights AS weights_digest, w.finite AS weights_finite
            FROM _checkpoints {of_run} LEFT JOIN _weights w ON w.weights = x.weights""",
        "checkpoint_files": f"""
            SELECT x.checkpoint_id, {run}, r.folder || '/' || x.path AS location, x.path, x.format,
                x.size, x.sha256, x.on_disk, x.damaged
            FROM _files {of_run}""",
        "tensors": f"""
            SELECT c.checkpoint_id, t.name, t.dtype, {json("t.shape")}, t.elements
            FROM _checkpoints c JOIN _tensors t ON t.layout = c.layout""",
        "manifests": f"""
            SELECT x.manifest_id, {run}, r.folder || '/' || x.path AS location, x.on_disk,
                x.checkpoint_ref, x.policy_hash, x.policy_strict, x.policy_migration,
                x.critic_strict, x.optimizer_state_entries, x.accelerator_precision,
                x.noise_requested_std, x.noise_frozen, x.noise_units, {json("x.document")}
            FROM _manifests {of_run}""",
        "action_noise": "SELECT manifest_id, dimension, std_before, std_after FROM _noise",
        "optimizer_groups": f"""
            SELECT {run}, x.manifest_id, x.checkpoint_id, nullif(x.optimizer, '') AS optimizer,
                x.position, x.name, x.lr, x.parameters, x.parameters_exact, x.has_state,
                {json("x.settings")}
            FROM _groups {of_run}""",
        "metrics": f"""
            SELECT {run}, nullif(l.behavior, '') AS behavior, x.name, p.step, p.value, p.nonfinite,
                {time("p.logged_at")}, l.launch,
                coalesce(p.step >= x.abandoned_from, FALSE) AS abandoned
            FROM _series {of_run} JOIN _launches l ON l.launch_id = x.launch_id
            CROSS JOIN _points p WHERE p.series_id = x.series_id""",
        "lineage_edges": f"""
            SELECT x.edge_id, x.run_id AS child_run_id, r.name AS child_run,
                nullif(x.behavior, '') AS behavior, x.parent_run_id, p.name AS parent_run,
                nullif(x.parent_behavior, '') AS parent_behavior, x.parent_checkpoint_id,
                x.parent_step, x.kind, x.certainty, x.evidence, x.reference, x.is_external,
                x.continues, x.is_main
            FROM _edges {of_run} LEFT JOIN _runs p ON p.run_id = x.parent_run_id""",
        "ancestry": _ancestry(postgres),
        "run_summary": f"""
            SELECT {behavior}, x.best_score, x.best_step, x.final_score, x.score_name,
                x.score_direction, x.steps, x.active_hours, x.checkpoints, p.name AS parent_run,
                root.name AS root_run,
                CASE WHEN d.steps_before <= 9223372036854775807 - abs(x.steps)
                    THEN d.steps_before + x.steps END AS total_steps
            FROM _behaviors {of_run}
            LEFT JOIN _descent d ON d.run_id = x.run_id AND d.behavior = x.behavior
            LEFT JOIN _runs p ON p.run_id = d.parent_run_id
            LEFT JOIN _runs root ON root.run_id = d.root_run_id""",
        "tags": f"SELECT {run}, x.checkpoint_id, x.tag, {time('x.created_at')} FROM _tags {of_run}",
        "notes": f"""
            SELECT {run}, x.checkpoint_id, x.text, {time("x.created_at")} FROM _notes {of_run}""",
        "aliases": f"""
            SELECT x.alias, {run}, x.checkpoint_id, {time("x.set_at")}, {time("x.replaced_at")}
            FROM _aliases {of_run}""",
        "changes": f"""
            SELECT x.sequence, {run}, x.change, {time("x.changed_at")} FROM _changes {of_run}""",
        "findings": f"SELECT {behavior}, x.rule, x.severity, x.message FROM _findings {of_run}",
        "ingest_problems": f"""
            SELECT x.location, x.cause, {run}
            FROM _problems x LEFT JOIN _runs r ON r.run_id = x.run_id""",
    }


def upgrade() -> None:
    for name, query in _views(op.get_bind().dialect.name == "postgresql").items():
        op.get_bind().exec_driver_sql(f"CREATE VIEW {name} AS {query}")


def downgrade() -> None:
    for name in _views(postgres=False):
        op.execute(f"DROP VIEW {name}")
