"""What the manual of a release showed keeps working, and so do its databases."""

import json
import lzma
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest
import sqlalchemy as sa
from alembic import command

from registry import Registry, SchemaError
from registry.store import migrate
from registry.store.address import Address
from tests.conftest import EXAMPLES, ROOT
from tests.dump import dump
from tests.release import manual
from tests.release.record import HOST, migration_hashes

RELEASES = sorted(
    path.name.removesuffix(".db.xz") for path in Path(__file__).parent.glob("*.db.xz")
)

#: The first release kept no record of its manual.
MANUALS = RELEASES[1:]


def kept(release, kind):
    return lzma.decompress(Path(__file__).with_name(f"{release}.{kind}.xz").read_bytes())


@pytest.mark.parametrize("release", MANUALS)
def test_what_a_released_manual_showed_still_exists(release):
    changelog = (ROOT / "CHANGELOG.md").read_text("utf-8")
    promised = json.loads(kept(release, "manual"))["items"]
    gone = [item for item in promised if not manual.exists(item)]
    unannounced = [item for item in gone if not manual.is_listed_as_removed(item, changelog)]
    assert unannounced == [], 'restore these, or list them under "### Removed" in CHANGELOG.md'


@pytest.mark.parametrize("release", MANUALS)
def test_a_released_manuals_programs_still_run(release, checkout, capsys):
    with Registry() as registry:
        registry.export("results.duckdb")
    for program in json.loads(kept(release, "manual"))["programs"]:
        exec(program, {})
        assert capsys.readouterr().out


def test_what_todays_manual_shows_exists():
    items = manual.shown(manual.pages(ROOT))
    assert {item.split()[0] for item in items} == {"command", "python", "http", "sql"}
    assert sorted(item for item in items if not manual.exists(item)) == []


@pytest.mark.parametrize(
    "item",
    [
        "command registry paint",
        "command registry db paint",
        "command registry runs --colour",
        "command registry runs --format paint",
        "python registry.Paint",
        "python registry.Registry.paint",
        "python registry.Registry.runs(colour)",
        "python registry.plugins.paint.brush",
        "http GET /api/v1/paint",
        "http GET /api/v1/runs colour",
        "sql runs.name integer",
        "rule paint",
    ],
)
def test_a_missing_item_is_noticed(item):
    assert not manual.exists(item)


def test_only_what_the_changelog_lists_may_be_removed():
    changelog = "### Removed\n\n- `rows`, `registry runs --old`\n  - Use `Curve`.\n### Added\n`Run`"
    for item, is_listed in {
        "python registry.plugins.rows.split": True,
        "command registry runs --old": True,
        "command registry runs --older": False,
        "python registry.plugins.Curve": False,
        "python registry.plugins.Run": False,
    }.items():
        assert manual.is_listed_as_removed(item, changelog) == is_listed, item


@pytest.mark.parametrize("release", RELEASES)
def test_released_migrations_are_unchanged(release):
    assert json.loads(kept(release, "json"))["migrations"].items() <= migration_hashes().items()


def on_postgres(url, file, revision):
    """The same rows, in the schema of that release."""
    with migrate.migrating(Address.parse(url)) as target:
        command.upgrade(migrate.alembic_config(target), revision)
        tables = sa.MetaData()
        tables.reflect(target, only=lambda name, _: name.startswith("_"))
        target.exec_driver_sql("DELETE FROM _counters")
        with sa.create_engine(f"sqlite:///{file}", poolclass=sa.NullPool).connect() as source:
            for table in tables.sorted_tables:
                if found := source.execute(table.select()).mappings().all():
                    target.execute(table.insert(), found)
    return url


def rounded(rows):
    """An upgrade works scores out again, and their last digits depend on the processor.

    A steady score is an estimate whose method may improve, so it only has to be there.
    """

    def cell(name, value):
        if type(value) is not float:
            return value
        return "estimated" if name.startswith("steady_") else f"{value:.10g}"

    return sorted(json.dumps({name: cell(name, v) for name, v in row.items()}) for row in rows)


@pytest.mark.parametrize("release", RELEASES)
def test_a_released_database_opens_whole_and_can_be_written(
    release, dialect, new_database, tmp_path, monkeypatch
):
    monkeypatch.setenv("REGISTRY_HOST", HOST)
    then, database = json.loads(kept(release, "json")), tmp_path / "registry.db"
    database.write_bytes(kept(release, "db"))
    if dialect == "postgresql":
        database = on_postgres(new_database(dialect, migrated=False), database, then["revision"])
    with Registry(database) as registry:
        registry.upgrade()
        now = dump(registry)
        for relation, rows in then["rows"].items():
            assert rows, relation
            same_columns = [{column: row[column] for column in rows[0]} for row in now[relation]]
            if relation == "changes":  # the upgrade's new scores are changes too
                same_columns = sorted(same_columns, key=lambda row: row["sequence"])[: len(rows)]
            assert rounded(same_columns) == rounded(rows), relation
        assert registry.authenticate(then["token"]) is not None
        production = registry.resolve("production").checkpoint.checkpoint_id
        report = registry.ingest(EXAMPLES)
        assert {"roller_v1", "roller_v2"} <= {run.name for run in report.moved}
        assert registry.resolve("roller_v2@best").checkpoint.checkpoint_id == production
        assert [edge.parent_run for edge in registry.lineage("roller_v3")] == [
            "roller_v2",
            "roller_v1",
        ]


def test_a_table_of_ones_own_with_a_new_relations_name(tmp_path):
    database = tmp_path / "registry.db"
    database.write_bytes(kept(RELEASES[0], "db"))
    with (
        closing(sqlite3.connect(database, isolation_level=None)) as own,
        Registry(database) as opened,
    ):
        own.execute("CREATE TABLE evaluations (x)")
        with pytest.raises(SchemaError, match="of your own named evaluations"):
            opened.runs()
        assert list(tmp_path.glob("*.backup")) == []
        own.execute("ALTER TABLE evaluations RENAME TO my_evaluations")
        own.execute("CREATE VIEW mine AS SELECT * FROM ingest_problems")
        assert (
            opened.sql("SELECT * FROM mine").rows
            == opened.sql("SELECT * FROM ingest_problems").rows
        )
