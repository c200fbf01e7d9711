import re
import shutil
import sqlite3
from contextlib import closing

import pytest

from registry import Registry
from tests.ingest.moments import contents
from tests.ingestors.folders import (
    FRAMEWORKS,
    curve,
    edges,
    problems,
    rows,
    runs,
    sample,
    save,
    write,
)

BASE = "SELECT {} FROM {} WHERE run LIKE '%/base'"


def folder_of(project, name):
    return next(p.parents[1] for p in project.rglob("mlflow.runName") if p.read_text() == name)


def edit(path, old, new):
    assert old in path.read_text()
    write(path, path.read_text().replace(old, new))


def execute(project, statement):
    with closing(sqlite3.connect(project / "mlflow.db", isolation_level=None)) as connection:
        connection.execute(statement)


def add_point(step):
    return f"""INSERT INTO metrics SELECT 'val_accuracy', 0.9, end_time, run_uuid, {step}, 0
               FROM runs WHERE name = 'tuned'"""


@pytest.mark.parametrize("store", ["v2", "v3", "sql"])
def test_each_kind_of_store_says_the_same(lite, store):
    lite.ingest(FRAMEWORKS / "mlflow" / store)
    base, fold, tuned = (f"moons-{store}/{name}" for name in ("base", "fold", "tuned"))
    assert dict(rows(lite, "SELECT name, status FROM runs")) == {
        base: "finished",
        fold: "finished",
        tuned: "failed",
    }
    assert curve(lite, "train/loss") == [(1, 1), (2, 0.5), (3, 1 / 3)]
    odd = rows(lite, "SELECT nonfinite FROM metrics WHERE name = 'odd' ORDER BY step")
    assert odd == [("nan",), ("inf",)]
    found = dict(rows(lite, BASE.format("key, value", "params")))
    own = {key: value for key, value in found.items() if not key.startswith("mlflow.")}
    assert own == {"lr": "0.1", "optimizer/name": "sgd", "api_key": "***"}
    assert found["mlflow.tags.team"] == "vision"
    facts = "length(git_commit), command, dataset, started_by"
    assert rows(lite, BASE.format(facts, "runs")) == [
        (40, "/tmp/moons/train.py", "moons-v1", "ada")
    ]
    scored = (None, None, None) if store == "v2" else (3, 0.75, "max")
    assert rows(lite, "SELECT run, step, score, score_direction FROM checkpoints") == [
        (base, *scored)
    ]
    assert lite.which(next((FRAMEWORKS / "mlflow" / store).rglob("*.pth")))[0].run == base
    # The fold is nested in the base run, which makes it no child.
    assert [edge[:2] for edge in edges(lite)] == [(tuned, base)]
    assert problems(lite) == {}


def test_a_tag_that_an_editor_gave_a_last_line_end(lite, tmp_path):
    project = shutil.copytree(FRAMEWORKS / "mlflow" / "v2", tmp_path / "v2")
    tag = folder_of(project, "base") / "tags" / "mlflow.source.git.commit"
    write(tag, (commit := tag.read_text()) + " \n")
    lite.ingest(project)
    assert lite.show("base").provenance["git_commit"] == commit


def test_tags_set_no_runs_apart(lite, tmp_path):
    project = sample("mlflow/v2", tmp_path / "project")
    for name in ("fold", "tuned"):
        shutil.rmtree(folder_of(project, name) / "params", ignore_errors=True)
        write(folder_of(project, name) / "params/lr", "0.1")
        write(folder_of(project, name) / "tags/note", name)
        write(folder_of(project, name) / "metrics/val_accuracy", "1900000000000 0.5 1\n")
    shutil.rmtree(folder_of(project, "base"))
    lite.ingest(project)
    assert len(lite.compare()) == 1


@pytest.mark.parametrize("store", ["v2", "v3"])
def test_a_parent_in_another_experiment(lite, tmp_path, store):
    project = sample(f"mlflow/{store}", tmp_path / "project")
    write(project / "mlruns/7/meta.yaml", "name: later")
    shutil.move(folder_of(project, "tuned"), project / "mlruns/7")
    lite.ingest(project)
    assert [edge[:2] for edge in edges(lite)] == [("later/tuned", f"moons-{store}/base")]


def test_a_run_alone_has_its_experiment_and_its_model(lite):
    lite.ingest(folder_of(FRAMEWORKS / "mlflow/v3", "base"))
    assert rows(lite, "SELECT run, step FROM checkpoints") == [("moons-v3/base", 3)]
    assert len(lite.ingest(FRAMEWORKS / "mlflow/v3").unchanged) == 1


def test_artifacts_that_a_server_keeps(lite, tmp_path):
    project = sample("mlflow/v2", tmp_path / "project")
    run = folder_of(project, "base")
    tail = f"{run.parent.name}/{run.name}/artifacts"
    shutil.move(run / "artifacts", kept := project / "mlartifacts" / tail)
    edit(run / "meta.yaml", "file:///tmp/moons/mlflow/v2/mlruns/", "mlflow-artifacts:/")
    save(kept / "checkpoints/step_2.pt", 1.0, step=2)
    write(kept / "forest/MLmodel", "flavors: {sklearn: {sklearn_version: 1.5.0}}")
    write(kept / "forest/model.pkl", b"\x80\x04K\x01.")
    write(kept / "weightless/MLmodel", "flavors: {}")
    write(kept / "weightless/conda.yaml", "name: env")
    for path in (project, project / "mlartifacts"):
        assert lite.ingest(path).unread == []
        assert len(runs(lite)) == 3
        files = rows(lite, BASE.format("path, format", "checkpoint_files"))
        assert {(path.partition("/artifacts/")[2], format) for path, format in files} == {
            ("model/data/model.pth", "torch"),
            ("checkpoints/step_2.pt", "torch"),
            ("forest/model.pkl", "pkl"),
            *(("forest/MLmodel", None), ("model/MLmodel", None)),
            ("model/data/pickle_module_info.txt", "txt"),
        }
    assert ("sklearn", "1.5.0") in rows(lite, "SELECT library, version FROM versions")
    assert problems(lite) == {}


def test_artifacts_of_no_known_run_are_named_and_make_no_run(lite, tmp_path):
    project = sample("mlflow/v2", tmp_path / "project")
    orphan = project / "mlartifacts/7" / ("a" * 32)
    shutil.copytree(folder_of(project, "base") / "artifacts", orphan / "artifacts")
    report = lite.ingest(project)
    assert (len(runs(lite)), report.problems) == (3, [])
    assert [each.location for each in report.unread] == [f"{orphan}/artifacts/model/data/model.pth"]


def test_deleted_runs_are_counted_and_left_out(lite, tmp_path):
    files, database = (sample(f"mlflow/{name}", tmp_path / name) for name in ("v3", "sql"))
    lite.ingest(tmp_path)
    for name in ("base", "fold"):
        edit(folder_of(files, name) / "meta.yaml", "stage: active", "stage: deleted")
    execute(database, "UPDATE runs SET lifecycle_stage = 'deleted' WHERE name = 'base'")
    lite.ingest(tmp_path)
    with Registry(tmp_path / "new.db") as new:
        new.ingest(tmp_path)
        present = rows(lite, "SELECT name FROM runs WHERE presence = 'present' ORDER BY 1")
        assert present == rows(new, "SELECT name FROM runs ORDER BY 1")
    assert present == [("moons-sql/fold",), ("moons-sql/tuned",), ("moons-v3/tuned",)]
    assert len(runs(lite)) == 6
    assert rows(lite, "SELECT count(*) FROM unread_files WHERE kind = 'deleted run'") == [(3,)]
    assert problems(lite) == {}
    execute(database, "UPDATE runs SET lifecycle_stage = 'active'")
    assert lite.ingest(database / "mlflow.db").added == []
    assert rows(lite, "SELECT count(*) FROM unread_files WHERE kind = 'deleted run'") == [(2,)]
    assert lite.show("moons-sql/base").run.presence == "present"


def test_an_experiment_in_the_trash(lite, tmp_path):
    project = sample("mlflow/v2", tmp_path / "project")
    experiment = folder_of(project, "base").parent
    shutil.move(experiment, project / "mlruns/.trash" / experiment.name)
    save(project / "other/model.pt", 1.0)
    lite.ingest(project)
    assert list(runs(lite)) == ["other"]


def test_bad_and_old_lines(lite, tmp_path):
    project = sample("mlflow/v2", tmp_path / "project")
    metrics = folder_of(project, "fold") / "metrics"
    write(
        metrics / "a",
        "1700000000000 0.5\r\n1700000001000 x 1\r\n1700000002000 2 7 set ab\r\n17 3 1",
    )
    write(metrics / "system/cpu", "1700000000000 50 0\n")
    lite.ingest(project)
    assert (curve(lite, "a"), curve(lite, "system/cpu")) == ([(0, 0.5), (7, 2)], [])
    assert problems(lite)["a"].startswith("line 2 is not a time, a value and a step; line 4 has no")


def test_a_run_that_was_taken_up_again_has_two_launches(lite, tmp_path):
    run = folder_of(sample("mlflow/v2", tmp_path / "project"), "fold")
    shutil.rmtree(run / "metrics")
    lines = (
        f"{1900000000000 + 1000 * n} {n} {step}\n" for n, step in enumerate([1, 2, 3, 2, 3, 4])
    )
    write(run / "metrics/loss", "".join(lines))
    lite.ingest(run)
    assert rows(lite, "SELECT step FROM metrics WHERE abandoned ORDER BY 1") == [(2,), (3,)]


def test_only_the_run_that_changed_in_a_database_is_read(lite, tmp_path):
    project = sample("mlflow/sql", tmp_path / "project")
    lite.ingest(project)
    assert {run.location.partition("#")[0] for run in lite.runs()} == {f"{project}/mlflow.db"}
    execute(project, add_point(2))
    before, read = contents(project), []
    report = lite.ingest(project, progress=lambda done, total: read.append(total))
    assert ([run.name for run in report.changed], read[-1]) == (["moons-sql/tuned"], 1)
    assert report.points_added == 1
    assert contents(project) == before
    execute(project, "DELETE FROM runs WHERE name = 'fold'")
    assert [run.name for run in lite.ingest(project).missing] == ["moons-sql/fold"]
    execute(project, "DELETE FROM runs WHERE name = 'tuned'")
    assert [run.name for run in lite.ingest(project / "mlflow.db").missing] == ["moons-sql/tuned"]


def test_a_database_or_one_of_its_runs_can_be_given(lite, tmp_path):
    database = sample("mlflow/sql", tmp_path / "a #1?") / "mlflow.db"
    assert len(lite.ingest(database).added) == 3
    assert len(lite.ingest(database.parent).unchanged) == 3
    location = lite.show("base").run.location
    assert [run.name for run in lite.ingest(location).unchanged] == ["moons-sql/base"]
    assert lite.show(location).run.name == "moons-sql/base"
    moved = database.parent.rename(tmp_path / "b")
    assert len(lite.ingest(moved).moved) == 3


@pytest.mark.parametrize("is_open", [True, False], ids=["open", "copied"])
def test_rows_in_a_write_ahead_log_are_read_and_nothing_is_written(lite, tmp_path, is_open):
    project = sample("mlflow/sql", tmp_path / "project")
    with closing(sqlite3.connect(project / "mlflow.db", isolation_level=None)) as writer:
        writer.executescript(f"PRAGMA journal_mode = WAL; {add_point(2)}")
        if not is_open:
            project = shutil.copytree(
                project, tmp_path / "copy", ignore=shutil.ignore_patterns("*-shm")
            )
        before = {k: v for k, v in contents(project).items() if not k.endswith("-shm")}
        names = sorted(project.iterdir())
        lite.ingest(project)
        assert (2, 0.9) in curve(lite, "val_accuracy")
        assert sorted(project.iterdir()) == names
        assert before.items() <= contents(project).items()


def test_a_damaged_database_loses_no_run(lite, tmp_path):
    project = sample("mlflow/sql", tmp_path / "project")
    lite.ingest(project)
    write(project / "mlflow.db", (project / "mlflow.db").read_bytes()[:9000])
    assert lite.ingest(project).missing == []
    assert "cannot be read as a database" in problems(lite)["mlflow.db"]
    assert rows(lite, "SELECT count(*), min(presence) FROM runs") == [(3, "present")]


def test_other_databases_are_left_alone_and_the_registrys_own_stays_at_rest(tmp_path):
    project = sample("mlflow/sql", tmp_path / "project")
    (project / "mlflow.db").rename(project / "team.sqlite")
    write(project / "Thumbs.db", "no database")
    with Registry(project / "mlflow.db") as own:
        assert len(own.ingest(project).added) == 3
        own.ingest(project)
        before = {name: data for name, data in contents(project).items() if "-shm" not in name}
        report = own.ingest(project)
        assert (len(report.unchanged), report.problems) == (3, [])
        assert before.items() <= contents(project).items()


def test_a_database_in_an_object_store(lite):
    store = pytest.importorskip("fsspec").filesystem("memory")
    for name, data in contents(FRAMEWORKS / "mlflow/sql").items():
        store.pipe(f"/tracked/{name}", data)
    lite.ingest("memory://tracked")
    store.rm("/tracked", recursive=True)
    assert rows(lite, "SELECT run, score FROM checkpoints") == [("moons-sql/base", 0.75)]


@pytest.mark.parametrize(
    ("written", "expected"),
    [
        ("runs/detect/train", {"runs/detect/train": "ultralytics"}),
        ("/home/ada/signs/runs/detect/train", {"runs/detect/train": "ultralytics"}),
        ("runs/detect/train2", {"runs/detect/train": "ultralytics", "Shared/YOLO/a": "mlflow"}),
    ],
)
def test_a_store_among_the_results(lite, tmp_path, written, expected):
    write(tmp_path / "runs/detect/train/args.yaml", "task: detect\nmode: train\nimgsz: 64\n")
    experiment, identity = tmp_path / "runs/mlflow/7", "a" * 32
    write(experiment / "meta.yaml", "experiment_id: '7'\nname: /Shared/YOLO\n")
    address = f"/home/ada/signs/runs/mlflow/7/{identity}/artifacts"
    meta = f"artifact_uri: {address}\nrun_id: {identity}\nrun_name: a\nstatus: 3\n"
    write(experiment / identity / "meta.yaml", meta)
    write(experiment / identity / "params/save_dir", written)
    write(experiment / identity / "metrics/loss", "1700000001000 0.5 0\n")
    lite.ingest(tmp_path)
    assert runs(lite) == expected


@pytest.mark.parametrize("digits", ["", "000", "000000"])
def test_times_in_another_unit_than_milliseconds(lite, tmp_path, digits):
    project = sample("mlflow/lightning", tmp_path / "project")
    for path in (*project.rglob("meta.yaml"), *project.rglob("metrics/*")):
        write(path, re.sub(r"\b(1\d{9})\d{3}\b", rf"\g<1>{digits}", path.read_text()))
    lite.ingest(project)
    (run,) = lite.runs()
    times = [run.started_at, run.ended_at, *(p.logged_at for p in lite.curve(run.ref, "val_loss"))]
    assert [time.year for time in times] == [2026] * 5
