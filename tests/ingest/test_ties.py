"""One training that left several records is one run, and two trainings never are."""

import itertools
import os
import shutil

import pytest

from registry import Registry
from tests import wandb_writer as w
from tests.dump import dump
from tests.ingest.moments import unreadable
from tests.ingestors.folders import (
    FRAMEWORKS,
    START,
    curve,
    edges,
    files_by_run,
    log,
    rows,
    runs,
    sample,
    save,
    settings,
    write,
)

RETURNS = {"charts/return": {100: 1.0, 200: 2.0}}
TRACKERS = (FRAMEWORKS / "mlflow", FRAMEWORKS / "wandb")


def facts(registry):
    """Without names, since a run keeps that of its first ingest."""
    found, names = dump(registry, exact=False), ("run", "name", "ref", "checkpoint_id")
    return {
        relation: sorted(
            repr({key: value for key, value in row.items() if key not in names})
            for row in found[relation]
        )
        for relation in ("runs", "launches", "params", "metrics", "checkpoints", "ingest_problems")
    }


@pytest.mark.parametrize(
    ("project", "name"), [("wandb/lightning", "line/p7m2c4vd"), ("mlflow/lightning", "line/lit")]
)
def test_lightning_and_a_tracker_by_id(lite, project, name):
    lite.ingest(FRAMEWORKS / project)
    assert runs(lite) == {name: "lightning"}
    assert [step for step, _ in curve(lite, "val_loss")] == [3, 7, 11]
    best = "SELECT step, score, score_name FROM checkpoints WHERE is_best"
    assert rows(lite, best) == [(12, pytest.approx(curve(lite, "val_loss")[-1][1]), "val_loss")]
    assert rows(lite, "SELECT status, started_by FROM runs") == [("finished", "ada")]
    assert settings(lite)["lr"] == "0.05"


@pytest.mark.parametrize("tracker", ["wandb", "mlflow"])
def test_the_trainer_and_a_tracker_by_path_with_the_final_save(registry, tracker):
    registry.ingest(FRAMEWORKS / tracker / "hf")
    assert runs(registry) == {"results": "hf_trainer"}
    names = "'loss', 'train/loss', 'eval_loss', 'eval/loss'"
    losses = f"SELECT name, count(*) FROM metrics WHERE name IN ({names})"
    assert dict(rows(registry, f"{losses} GROUP BY name")) == {"train/loss": 2, "eval/loss": 2}
    assert rows(registry, "SELECT count(*), count(started_at) FROM launches") == [(1, 1)]
    assert rows(registry, "SELECT length(git_commit) FROM runs") == [(40,)]
    saved = (
        "SELECT step FROM checkpoints JOIN checkpoint_files USING (checkpoint_id) WHERE path = '{}'"
    )
    assert rows(registry, saved.format("../bert-tuned/model.safetensors")) == [(4,)]


def test_synced_event_files_give_no_curve_twice(lite):
    lite.ingest(FRAMEWORKS / "wandb/synced")
    assert list(runs(lite)) == ["runs/first"]
    counts = rows(lite, "SELECT name, count(*) FROM metrics GROUP BY name")
    assert dict(counts) == {"charts/return": 3, "videos": 1}
    assert settings(lite)["gamma"] == "0.9"


@pytest.mark.slow
@pytest.mark.parametrize(
    ("project", "parts"),
    [
        ("wandb/lightning", ["wandb", "line"]),
        ("wandb/synced", ["wandb", "runs"]),
        ("mlflow/hf", ["mlflow.db", "results", "bert-tuned"]),
    ],
)
def test_the_order_of_ingests_does_not_matter(project, parts, new_database):
    root = FRAMEWORKS / project

    def outcome(*ingests):
        with Registry(new_database("sqlite")) as registry:
            for paths in ingests:
                assert registry.ingest(*paths, project="game").bugs == []
            assert len(registry.runs()) == 1
            return facts(registry)

    expected = outcome([root])
    alone = [[root / part] for part in parts]
    assert outcome([root / part for part in parts]) == expected
    for order in itertools.permutations([[root], *alone[:2]]):
        assert outcome(*order, *alone[2:]) == expected


def test_runs_that_turn_out_to_be_one_keep_their_labels(lite, tmp_path):
    project = sample("wandb/lightning", tmp_path / "project")
    lite.ingest(project / "wandb")
    lite.ingest(project / "line")
    tracked, saved = sorted(lite.runs(), key=lambda run: run.run_id)
    lite.tag(tracked.run_id, "logged")
    lite.tag(f"{saved.ref}@12", "saved")
    lite.ingest(project)
    assert [run.run_id for run in lite.runs()] == [tracked.run_id]
    tags = "SELECT tag, step FROM tags LEFT JOIN checkpoints USING (checkpoint_id) ORDER BY tag"
    assert rows(lite, tags) == [("logged", None), ("saved", 12)]
    assert len(lite.ingest(project / "line").unchanged) == 1


@pytest.mark.parametrize(
    "project", sorted(f"{p.parent.name}/{p.name}" for t in TRACKERS for p in t.iterdir())
)
def test_all_is_read_and_a_second_ingest_changes_nothing(lite, project):
    first = lite.ingest(FRAMEWORKS / project)
    assert (first.unread, first.problems) == ([], [])
    before, read = dump(lite), []
    again = lite.ingest(FRAMEWORKS / project, progress=lambda *counts: read.append(counts))
    assert (len(again.unchanged), again.unread, read) == (len(first.added), [], [])
    assert dump(lite) == before


LABELS = """
    SELECT tag, run_id, step FROM tags LEFT JOIN checkpoints USING (run_id, checkpoint_id)
    ORDER BY tag
"""


@pytest.mark.parametrize(
    ("project", "part"),
    [
        ("wandb/lightning", "wandb"),
        ("wandb/hf", "wandb"),
        ("wandb/hf", "results"),
        ("wandb/hf", "bert-tuned"),
        ("mlflow/hf", "mlflow.db"),
        ("mlflow/hf", "results"),
    ],
)
@pytest.mark.parametrize("is_late", [False, True], ids=["goes and comes back", "comes late"])
def test_labels_stay_when_a_part_comes_or_goes(lite, tmp_path, project, part, is_late):
    root = sample(project, tmp_path / "project")
    here, away = root / part, tmp_path / part
    if is_late:
        here.rename(away)
    lite.ingest(root)
    saved = lite.checkpoints()[0]
    lite.tag(saved.run_id, "run")
    lite.tag(f"#{saved.run_id}@#{saved.checkpoint_id}", "saved")
    if not is_late:
        here.rename(away)
        lite.ingest(root)
        assert [tag for tag, *_ in rows(lite, LABELS)] == ["run", "saved"]
    away.rename(here)
    lite.ingest(root)
    [(run_id, step)] = rows(lite, "SELECT run_id, step FROM checkpoints")
    assert rows(lite, LABELS) == [("run", run_id, None), ("saved", run_id, step)]
    with Registry(tmp_path / "new.db") as new:
        new.ingest(root)
        assert facts(lite) == facts(new)


@pytest.mark.parametrize("part", ["results", "results/checkpoint-4/model.safetensors"])
def test_an_unreadable_part_does_not_split_a_run(lite, tmp_path, monkeypatch, part):
    root = sample("mlflow/hf", tmp_path.resolve() / "project")
    lite.ingest(root)
    before = facts(lite)
    os.utime(root / "results/checkpoint-4/model.safetensors")
    with unreadable(monkeypatch, to_open=[root / part]):
        assert lite.ingest(root).added == []
    lite.ingest(root)
    assert facts(lite) == before


def test_a_linked_model_belongs_to_the_only_run_that_links_to_it(lite, tmp_path):
    """`wandb.save` makes a link, and the next training may overwrite its target."""
    for name, model in (("first123", "own"), ("second12", "model"), ("third123", "model")):
        save(target := tmp_path / model / f"{model}.pt", len(model))
        (kept := w.folder(tmp_path, name) / "files").mkdir(exist_ok=True)
        (kept / target.name).symlink_to(target)
    for path in (tmp_path, kept.parent):
        assert lite.ingest(path).unread == []
        assert files_by_run(lite) == {"moons/first123": {"own.pt"}, "model": {"model.pt"}}
        assert len(runs(lite)) == 4


def test_each_copy_of_a_project_is_tied_within_itself(lite, tmp_path):
    for name in ("work", "backup"):
        sample("wandb/lightning", tmp_path / name)
    lite.ingest(tmp_path)
    paths = rows(lite, "SELECT path FROM checkpoint_files")
    assert paths == [("../../line/p7m2c4vd/checkpoints/epoch=2-step=12.ckpt",)] * 2


def test_times_alone_tie_nothing(lite, tmp_path):
    w.folder(tmp_path, "abcd1234")
    log(tmp_path / "logs/a", RETURNS)
    save(tmp_path / "model.pt", 1.0)
    lite.ingest(tmp_path)
    assert len(runs(lite)) == 3


def test_a_store_inside_a_run_that_was_told_to_write_there(lite, tmp_path):
    for name, root in (("told", "logs/told"), ("cwd", ".")):
        save(tmp_path / "logs" / name / "model_5.pt", len(name))
        place = w.folder(tmp_path / "logs" / name, f"{name}1234")
        write(place / "files/wandb-metadata.json", {"root": root, "username": "ada"})
    lite.ingest(tmp_path)
    assert dict(rows(lite, "SELECT name, started_by FROM runs")) == {
        "logs/told": "ada",
        "logs/cwd": None,
        "moons/cwd1234": "ada",
    }


def test_a_store_inside_a_known_trainers_folder(lite, tmp_path):
    run = sample("mlflow/hf/results", tmp_path / "results")
    shutil.copytree(
        FRAMEWORKS / "mlflow/lightning/mlruns",
        run / "mlruns",
        ignore=shutil.ignore_patterns("checkpoints"),
    )
    lite.ingest(tmp_path)
    assert list(runs(lite)) == ["results"]
    assert len(curve(lite, "val_loss")) == 3


@pytest.mark.parametrize(
    "metadata",
    [
        {"root": "/home/ada/moons"},
        {"root": ".", "program": "/home/ada/moons/src/a.py", "codePathLocal": "src/a.py"},
    ],
)
def test_a_path_from_another_machine(lite, tmp_path, metadata):
    for name, written in (("near", "/home/ada/moons/out/near"), ("far", "/scratch/out/far")):
        log(tmp_path / "out" / name, RETURNS, suffix=name)
        place = w.folder(tmp_path, f"{name}1234", config={"train": {"log_dir": written}})
        write(place / "files/wandb-metadata.json", metadata)
    lite.ingest(tmp_path)
    assert set(runs(lite)) == {"out/near", "out/far", "moons/far1234"}


def test_a_folder_that_several_trainings_wrote_to_is_tied_to_none(lite, tmp_path):
    sample("wandb/hf/results", tmp_path / "results")
    config = {"output_dir": "./results"}
    w.folder(tmp_path, "failed12", w.leave(1), config=config)
    w.folder(tmp_path, "first123", config=config, start=START + 100)
    lite.ingest(tmp_path)
    assert set(runs(lite)) == {"results", "moons/failed12"}
    w.folder(tmp_path, "second12", config=config, start=START + 200)
    lite.ingest(tmp_path)
    assert set(runs(lite)) == {"results", "moons/failed12", "moons/first123", "moons/second12"}
    assert rows(lite, "SELECT count(*) FROM metrics WHERE run = 'results' AND name = 'loss'") == [
        (0,)
    ]
    assert edges(lite) == []


def test_event_files_tell_which_of_several_trainings_a_folder_holds(lite, tmp_path):
    for number, name in enumerate(("before12", "during12", "after123")):
        w.folder(tmp_path, name, config={"log_dir": "out"}, start=START + 40_000 * number)
    log(tmp_path / "out", RETURNS, start=START + 40_005)
    lite.ingest(tmp_path)
    assert set(runs(lite)) == {"out", "moons/before12", "moons/after123"}


def test_of_processes_that_start_together_the_one_that_logs_is_tied(lite, tmp_path):
    w.folder(tmp_path, "rank0abc", config={"log_dir": "out"})
    w.folder(tmp_path, "rank1abc", w.leave(), config={"log_dir": "out"}, start=START + 4)
    log(tmp_path / "out", RETURNS, start=START + 5)
    lite.ingest(tmp_path)
    assert set(runs(lite)) == {"out", "moons/rank1abc"}


def test_an_id_that_is_an_older_runs_name_ties_nothing(lite, tmp_path):
    w.folder(tmp_path, "baseline")
    log(tmp_path / "old/baseline", RETURNS, start=START - 10**6)
    lite.ingest(tmp_path)
    assert set(runs(lite)) == {"old/baseline", "moons/baseline"}


def test_a_path_to_any_part_means_the_run(registry):
    root = FRAMEWORKS / "wandb/hf"
    registry.ingest(root)
    for path in ("bert-tuned", "bert-tuned/model.safetensors"):
        assert registry.show(root / path).selected.ref == "results@4"
    assert registry.show(next((root / "wandb").iterdir())).run.name == "results"


def test_folds_under_one_id_stay_apart(lite, tmp_path):
    w.folder(tmp_path, "abcd1234")
    for fold in "01":
        log(tmp_path / "runs/abcd1234" / fold, RETURNS, suffix=fold)
    lite.ingest(tmp_path)
    assert len(runs(lite)) == 3


def test_a_tied_run_that_grows_gets_each_point_once(lite, tmp_path):
    for steps in (range(2), range(4)):
        log(tmp_path / "runs/abcd1234", {"loss": dict.fromkeys(steps, 1.0)})
        w.folder(tmp_path, "abcd1234", *(w.row(step, {"loss": 1, "lr": 2}) for step in steps))
        assert lite.ingest(tmp_path).points_added == 4
    assert rows(lite, "SELECT count(*), count(DISTINCT launch) FROM metrics") == [(8, 1)]


def test_a_run_outlives_its_trainers_folder_and_remembers_where_that_was(lite, tmp_path):
    root = sample("wandb/hf", tmp_path.resolve() / "project")
    lite.ingest(root)
    before = set(rows(lite, "SELECT run_id, location FROM checkpoint_files"))
    for folder in ("results", "bert-tuned"):
        shutil.rmtree(root / folder)
    lite.ingest(root)
    assert rows(lite, "SELECT framework, presence FROM runs") == [("wandb", "present")]
    gone = rows(lite, "SELECT run_id, location FROM checkpoint_files WHERE NOT on_disk")
    assert set(gone) == before
