import csv
import io
import json
import os
import re
import signal
import subprocess
import sys

import pytest
import sqlalchemy as sa

from registry import Registry
from registry.cli import cli
from tests import command
from tests.conftest import EXAMPLES
from tests.ingest.moments import table_run
from tests.ingestors.folders import write


def test_the_database_is_the_flag_then_the_variable_then_the_settings(tmp_path):
    assert "registry ingest" in command.run(None, "runs", cwd=tmp_path, status=1).stderr
    assert list(tmp_path.iterdir()) == []
    run, env = EXAMPLES / "roller_v1", {"REGISTRY_DB": "variable.db"}
    command.run(None, "ingest", run, cwd=tmp_path)
    write(tmp_path / "registry.toml", 'database = "settings.db"')
    command.run(None, "ingest", run, cwd=tmp_path)
    command.run(None, "ingest", run, cwd=tmp_path, env=env)
    command.run("flag.db", "ingest", run, cwd=tmp_path, env=env)
    assert {path.stem for path in tmp_path.glob("*.db")} == {
        "registry",
        "settings",
        "variable",
        "flag",
    }


def test_exit_statuses(lite, lab):
    write(lab.train("a") / "Agent/Agent-100.pt", b"")
    command.run(lite.database, "ingest", lab.root / "nope", status=1, own_process=True)
    done = command.run(lite.database, "ingest", lab.root, own_process=True)
    assert "1 added" in done.stdout
    assert "Agent-100.pt: the file is empty" in done.stderr
    for status, *arguments in (
        (1, "ingest", lab.root, "--strict"),
        (1, "show", "nope"),
        (1, "check", "--fail-on", "error"),
        (0, "check", "--fail-on", "info", "--rule", "lost-peak"),
        (1, "sql", "DELETE FROM _runs"),
        (2, "runs", "--where", "steps <"),
        (2, "runs", "--format", "xml"),
    ):
        command.run(lite.database, *arguments, status=status)
    assert command.rows(lite.database, "runs", "--where", "steps > 999") == []
    assert (
        command.run(lite.database, "sql", "-", "--format", "csv", input="SELECT 1 AS x").stdout
        == "x\n1\n"
    )


def test_odd_names_stay_text(lite, lab):
    names = ["<script>", "=cmd()", 'a"b', "\x1b[2Jx"]
    for name, parent in zip(names, [None, *names], strict=False):
        lab.train(name, parent=parent, reward=lambda step: -step)
    lite.ingest(lab.root)

    def printed(*arguments):
        return command.run(lite.database, *arguments).stdout

    table = list(csv.DictReader(io.StringIO(printed("runs", "--format", "csv"))))
    assert {(row["name"], row["best_score"]) for row in table} == {
        (n.replace("=", "'="), "-100.0") for n in names
    }
    assert {row["name"] for row in json.loads(printed("runs", "--format", "json"))} == set(names)
    assert r"\x1b[2Jx" in printed("runs")
    assert r'[label="a\"b"]' in printed("lineage", names[-1], "--format", "dot")
    mermaid = printed("lineage", names[-1], "--format", "mermaid")
    assert all(
        label in mermaid for label in ('["#60;script#62;"]', '["a#34;b"]', '["#61;cmd#40;#41;"]')
    )


def test_a_password_never_shows(postgres_url, lite):
    absent = sa.make_url(postgres_url).set(database="absent", password="hunter2")
    url = absent.render_as_string(hide_password=False)
    for status, database, *arguments in (
        (1, url, "runs"),
        (1, url.replace(":hunter2", "") + "?password=hunter2", "db", "current"),
        (2, url.replace("hunter2", "x@hunter2"), "runs"),
        (1, lite.database, "db", "copy", url),
        (2, None, url),
    ):
        done = command.run(database, *arguments, status=status, own_process=True)
        assert "hunter2" not in done.stdout + done.stderr
    assert "hunter2" not in repr(Registry(url))


@pytest.mark.skipif(sys.platform == "win32", reason="needs signals")
def test_watch_follows_a_folder_until_ctrl_c(lite, lab):
    with command.started(
        command.line(lite.database, "ingest", lab.root, "--watch", "--interval", "0.1")
    ) as watcher:
        assert "No run was found" in watcher.stderr.readline()
        lab.train("a")
        command.wait_until(lambda: [run.steps for run in lite.runs()] == [300])
        lab.resume("a")
        command.wait_until(lambda: [run.steps for run in lite.runs()] == [500])
        watcher.send_signal(signal.SIGINT)
        assert watcher.wait(60) == 0


@pytest.mark.skipif(sys.platform == "win32", reason="needs a pseudo-terminal")
def test_a_terminal_gets_a_progress_bar(lite):
    ours, theirs = os.openpty()
    subprocess.run(
        command.line(lite.database, "ingest", EXAMPLES),
        stdout=subprocess.DEVNULL,
        stderr=theirs,
        check=True,
    )
    os.close(theirs)
    assert b"7/7" in os.read(ours, 10_000)
    os.close(ours)


def test_help_loads_no_heavy_library():
    heavy = {"sqlalchemy", "numpy", "duckdb", "fastapi"}
    script = f"import sys, registry.cli; print(*{heavy} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", script]).strip() == b""


def test_a_listing_loads_no_reader_and_no_other_dialect(lite, results):
    lite.ingest(results)
    line = [sys.executable, "-X", "importtime", "-m", "registry", "--db", lite.database, "runs"]
    report = subprocess.run(line, capture_output=True, text=True, check=True).stderr
    loaded = {row.rpartition("|")[2].strip() for row in report.splitlines()}
    assert "registry.query.runs" in loaded
    slow = {"numpy", "bs4", "sqlglot", "yaml", "sqlalchemy.dialects.postgresql.base"}
    assert not loaded & {*slow, "registry.plugins.records", "registry.derive.findings"}


def test_a_stand_in_for_the_best_and_a_deployed_file(lite, results):
    write(results / "deploy/model.onnx", (results / "roller_v3/Roller.onnx").read_bytes())
    for file in results.glob("roller_v2/Roller/Roller-494.*"):
        file.unlink()
    lite.ingest(results)
    assert "step 494" in command.run(lite.database, "tag", "roller_v2@best", "ship").stderr
    edges = command.rows(lite.database, "lineage", results / "deploy/model.onnx")
    assert [edge["parent_run"] for edge in edges] == ["roller_v2", "roller_v1"]


def test_help_lists_each_command_once_under_its_task():
    shown = command.run(None, "--help").stdout.partition("Start here:")[2]
    assert sorted(re.findall(r"(?m)^  (\w+) ", shown)) == sorted(cli.commands)
    assert "Trace a model:\n  lineage " in shown


def test_report_ingests_a_folder_and_tells_of_its_runs_alone(tmp_path):
    def report(*arguments):
        found = command.rows(None, "report", *arguments, cwd=tmp_path)
        return found["projects"], int(found["summary"].split()[0])

    for folder, seeds in {"a/results": (1, 2), "a/results2": (3,), "b's/out": (4, 5, 6)}.items():
        for seed in seeds:
            table_run(tmp_path / folder / f"run{seed}", seed)
    assert report("a/results") == (["a"], 2)
    assert (tmp_path / "registry.db").exists()
    assert report("b's/out/") == (["b's"], 3)
    assert report("a/results2") == (["a"], 1)
    assert report("a/results/run1") == (["a"], 1)
    assert report("b's/out", "--where", "name = run4 or name = run1") == (["b's"], 1)
    table_run(tmp_path / "a/results/new", 7)
    assert report("a") == (["a"], 3)  # the project, so nothing is ingested
    assert report("a/results") == (["a"], 3)
    assert report() == (["a", "b's"], 7)
    assert "no project 'c'" in command.run(None, "report", "c", status=1, cwd=tmp_path).stderr
    command.run(None, "forget", "run3", cwd=tmp_path)
    assert command.rows(None, "report", "a/results2", cwd=tmp_path)["runs"] == 0


def test_serve_ingests_a_folder_first(tmp_path):
    table_run(tmp_path / "results/run", 1)
    with command.serving(tmp_path / "new.db", tmp_path / "results") as url, Registry(url) as served:
        assert [run.name for run in served.runs()] == ["run"]
