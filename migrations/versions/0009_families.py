"""Add models that no training wrote, merges, conversions, standard errors and feed details."""

import re
from typing import Any

import sqlalchemy as sa
from alembic import op

revision = "0009"
down_revision = "0008"

INTEGER = sa.BigInteger().with_variant(sa.Integer(), "sqlite")
TEXT = sa.Text().with_variant(sa.Text(collation="C"), "postgresql")
#: Each with its type and its default. One with a default is required.
COLUMNS: list[tuple[str, str, Any, Any]] = [
    ("_runs", "kind", TEXT, "training"),
    ("_references", "weight", sa.Double(), None),
    ("_behaviors", "initial_weights", TEXT, None),
    ("_links", "weight", sa.Double(), None),
    ("_edges", "weight", sa.Double(), None),
    ("_evaluations", "standard_error", sa.Double(), None),
    ("_evaluations", "result_file", TEXT, None),
    ("_runs", "git_clean", sa.Boolean(), None),
    ("_runs", "exit_status", INTEGER, None),
    ("_changes", "status", TEXT, None),
    ("_changes", "checkpoint_id", INTEGER, None),
    ("_changes", "score", sa.Double(), None),
    ("_behaviors", "objective", TEXT, None),
]
OLD_KINDS = ("initialized", "resumed", "copied", "adapter")
OLD_CERTAINTIES = ("declared", "inferred", "manual")
#: Whoever could read the other relations can read a new one.
READERS = """
    SELECT CASE grantee WHEN 0 THEN 'PUBLIC' ELSE CAST(CAST(grantee AS regrole) AS text) END
    FROM pg_class, aclexplode(relacl)
    WHERE oid = CAST('runs' AS regclass) AND privilege_type = 'SELECT'"""
RUN, OF_RUN = "x.run_id, r.name AS run", "x JOIN _runs r ON r.run_id = x.run_id"


def is_postgres() -> bool:
    return op.get_bind().dialect.name == "postgresql"


def run(sql: str) -> None:
    op.get_bind().exec_driver_sql(sql.replace("%", "%%") if is_postgres() else sql)


def select(sql: str) -> list[Any]:
    return list(op.get_bind().execute(sa.text(sql)))


def time(column: str) -> str:
    name = column.split(".")[1]
    if is_postgres():
        micros = f"floor({column} * 1e6 + 0.5) * interval '1 microsecond'"
        return f"timestamptz 'epoch' + {micros} AS {name}"
    micros = f"CAST({column} * 1e6 + 0.5 AS INTEGER)"
    return (
        f"strftime('%Y-%m-%dT%H:%M:%S', {micros} / 1000000, 'unixepoch')"
        f" || printf('.%06dZ', {micros} % 1000000) AS {name}"
    )


def ancestry(certainties: tuple[str, ...]) -> str:
    """The view of ancestors, with `certainties` from the weakest to the strongest.

    The walk hangs off each behavior's row, so that a filter on the run prunes the others.
    """
    to_rank = " ".join(f"WHEN '{name}' THEN {rank}" for rank, name in enumerate(certainties))
    to_name = " ".join(f"WHEN {rank} THEN '{name}'" for rank, name in enumerate(certainties))
    rank = f"CASE e.certainty {to_rank} END"
    walk = f"""
        WITH RECURSIVE up (run_id, behavior, step, depth, strength) AS (
            SELECT e.parent_run_id, e.parent_behavior, e.parent_step, 1, {rank}
            FROM _edges e
            WHERE e.run_id = d.run_id AND e.behavior = d.behavior AND e.parent_run_id IS NOT NULL
            UNION
            SELECT e.parent_run_id, e.parent_behavior, e.parent_step, up.depth + 1,
                {"least" if is_postgres() else "min"}(up.strength, {rank})
            FROM up JOIN _edges e ON e.run_id = up.run_id AND e.behavior = up.behavior
            WHERE e.parent_run_id IS NOT NULL AND up.depth < d.generations
        ), ranked AS (
            SELECT up.*, row_number() OVER (
                PARTITION BY run_id, behavior ORDER BY depth, strength DESC, coalesce(step, -1) DESC
            ) AS choice
            FROM up
        )"""
    names = ("run_id", "behavior", "step", "depth", "strength")
    if is_postgres():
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
            CAST({a["depth"]} AS BIGINT) AS depth, CASE {a["strength"]} {to_name} END AS certainty
        FROM _runs r JOIN _descent d ON d.run_id = r.run_id {source} CROSS JOIN _runs p
        WHERE d.generations > 0 AND p.run_id = {a["run_id"]} AND p.run_id <> r.run_id"""


def views(*, are_new: bool) -> dict[str, str]:
    """The views that change, as they are after this migration or before it."""

    def added(columns: str) -> str:
        return f", {columns}" if are_new else ""

    times = ", ".join(time(f"r.{n}_at") for n in ("started", "ended", "first_seen", "gone"))
    certainties = ("inferred", "declared", "manual")
    no_steps = "CASE WHEN r.kind = 'model' AND d.parent_run_id IS NOT NULL THEN 0 END"
    steps = f"coalesce(x.steps, {no_steps})" if are_new else "x.steps"
    return {
        "runs": f"""
            SELECT r.run_id, r.name AS run, r.name, r.ref, r.project, r.location, r.framework,
                r.status, r.presence, {times}, r.is_empty, r.git_commit, r.git_remote, r.command,
                r.dataset, r.started_by, nullif(r.host, '') AS host, r.failure
                {added("r.kind, r.git_clean, r.exit_status")}
            FROM _runs r WHERE NOT r.forgotten""",
        "lineage_edges": f"""
            SELECT x.edge_id, x.run_id AS child_run_id, r.name AS child_run,
                nullif(x.behavior, '') AS behavior, x.parent_run_id, p.name AS parent_run,
                nullif(x.parent_behavior, '') AS parent_behavior, x.parent_checkpoint_id,
                x.parent_step, x.kind, x.certainty, x.evidence, x.reference, x.is_external,
                x.continues, x.is_main{added("x.weight")}
            FROM _edges {OF_RUN} LEFT JOIN _runs p ON p.run_id = x.parent_run_id""",
        "changes": f"""
            SELECT x.sequence, {RUN}, x.change, {time("x.changed_at")}, x.actor
                {added("x.status, x.checkpoint_id, x.score")}
            FROM _changes {OF_RUN}""",
        "run_summary": f"""
            SELECT {RUN}, nullif(x.behavior, '') AS behavior, x.best_score, x.best_step,
                x.final_score, x.score_name, x.score_direction, x.steps, x.active_hours,
                x.checkpoints, p.name AS parent_run, root.name AS root_run,
                CASE WHEN d.steps_before <= 9223372036854775807 - abs({steps})
                    THEN d.steps_before + {steps} END AS total_steps,
                r.project, x.steady_score, x.steady_step, x.steady_error, x.score_curve,
                x.final_score_name, d.is_partly_timed
            FROM _behaviors {OF_RUN}
            LEFT JOIN _descent d ON d.run_id = x.run_id AND d.behavior = x.behavior
            LEFT JOIN _runs p ON p.run_id = d.parent_run_id
            LEFT JOIN _runs root ON root.run_id = d.root_run_id""",
        "ancestry": ancestry((*certainties, "proven") if are_new else certainties),
        "evaluations": f"""
            SELECT {RUN}, x.checkpoint_id, x.benchmark, x.value, x.direction, x.actor,
                {time("x.created_at")}, {time("x.replaced_at")}, x.source
                {added("x.standard_error")}
            FROM (
                SELECT y.*, lead(y.created_at) OVER (
                    PARTITION BY y.checkpoint_id, y.benchmark ORDER BY y.position
                ) AS replaced_at
                FROM (
                    SELECT c.run_id, c.checkpoint_id, e.benchmark, e.value,
                        min(coalesce(b.direction, e.direction)) AS direction, min(e.actor) AS actor,
                        min(e.created_at) AS created_at, min(e.source) AS source,
                        e.result_id AS position{added("min(e.standard_error) AS standard_error")}
                    FROM _evaluations e JOIN _checkpoints s ON s.checkpoint_id = e.checkpoint_id
                    JOIN _checkpoints c
                        ON c.checkpoint_id = s.checkpoint_id OR c.content = s.content
                    LEFT JOIN _benchmarks b ON b.benchmark = e.benchmark
                    WHERE NOT e.is_stale
                    GROUP BY c.run_id, c.checkpoint_id, e.benchmark, e.value, e.result_id
                ) y
            ) {OF_RUN}""",
    }


def allow(table: str, column: str, allowed: tuple[str, ...]) -> None:
    """Change the values that a column's check allows."""
    check = f"CHECK ({column} IN {allowed})"
    if is_postgres():
        name = f"CONSTRAINT ck{table}_{column}"
        run(f"ALTER TABLE {table} DROP {name}, ADD {name} {check}")
        return
    # SQLite cannot change a constraint.
    (definition,), *indexes = select(f"""SELECT sql FROM sqlite_master
        WHERE tbl_name = '{table}' AND sql IS NOT NULL ORDER BY type <> 'table', name""")
    run(f"CREATE TEMP TABLE earlier AS SELECT * FROM {table}")
    run(f"DROP TABLE {table}")
    run(re.sub(rf"CHECK \({column} IN \(.*?\)\)", check, definition))
    run(f"INSERT INTO {table} SELECT * FROM earlier")
    run("DROP TABLE earlier")
    for (index,) in indexes:
        run(index)


def create_inputs_and_result_files() -> None:
    op.create_table(
        "_inputs",
        sa.Column("run_id", INTEGER, sa.ForeignKey("_runs.run_id"), primary_key=True),
        sa.Column("position", INTEGER, primary_key=True),
        *(sa.Column(name, TEXT, nullable=False) for name in ("location", "kind", "source")),
        *(sa.Column(name, INTEGER) for name in ("checkpoint_id", "size")),
        *(sa.Column(name, TEXT) for name in ("sha256", "relative_path", "weights", "sketch")),
        sa.Column("download", TEXT),
        sa.Column("read_at", sa.Double()),
        *(sa.Column(name, sa.Boolean(), nullable=False) for name in ("may_be_parent", "resumes")),
    )
    op.create_table(
        "_result_files",
        sa.Column("result_file", TEXT, primary_key=True),
        *(sa.Column(n, TEXT, nullable=False) for n in ("location", "host", "digest", "document")),
        sa.Column("on_disk", sa.Boolean(), nullable=False),
        *(sa.Column(name, TEXT) for name in ("content", "unread_as")),
    )
    run(f"""CREATE VIEW run_inputs AS
        SELECT {RUN}, x.location, x.kind, c.checkpoint_id, x.size, x.sha256
        FROM _inputs {OF_RUN} LEFT JOIN _checkpoints c ON c.checkpoint_id = x.checkpoint_id""")
    if is_postgres():
        for (role,) in select(READERS):
            run(f"GRANT SELECT ON run_inputs TO {role}")


def upgrade() -> None:
    create_inputs_and_result_files()
    for table, name, kind, default in COLUMNS:
        op.add_column(
            table, sa.Column(name, kind, nullable=default is None, server_default=default)
        )
    for table in ("_references", "_links", "_edges"):
        allow(table, "kind", (*OLD_KINDS, "merged", "converted"))
    allow("_edges", "certainty", (*OLD_CERTAINTIES, "proven"))
    op.create_table(
        "_samples",
        sa.Column("weights", TEXT, sa.ForeignKey("_weights.weights"), primary_key=True),
        sa.Column("row_length", INTEGER, nullable=False),
        sa.Column("signature", INTEGER),
        sa.Column("samples", sa.LargeBinary(), nullable=False),
    )
    indexed = ["row_length", "signature", "weights"]
    op.create_index(f"ix_samples_{'_'.join(indexed)}", "_samples", indexed)
    # Replacing a view keeps PostgreSQL's grants, and the views that people have built on it.
    for name, query in views(are_new=True).items():
        if not is_postgres():
            run(f"DROP VIEW {name}")
        run(f"CREATE {'OR REPLACE' if is_postgres() else ''} VIEW {name} AS {query}")


def downgrade() -> None:
    run("DROP VIEW run_inputs")
    run("DELETE FROM _evaluations WHERE result_file IS NOT NULL")
    op.drop_table("_inputs")
    op.drop_table("_result_files")
    for name in views(are_new=False):
        run(f"DROP VIEW {name}")
    op.drop_table("_samples")
    run("UPDATE _edges SET certainty = 'inferred' WHERE certainty = 'proven'")
    allow("_edges", "certainty", OLD_CERTAINTIES)
    for table in ("_references", "_links", "_edges"):
        run(f"DELETE FROM {table} WHERE kind NOT IN {OLD_KINDS}")
        allow(table, "kind", OLD_KINDS)
    for table, name, _, _ in COLUMNS:
        run(f"ALTER TABLE {table} DROP COLUMN {name}")
    for name, query in views(are_new=False).items():
        run(f"CREATE VIEW {name} AS {query}")
