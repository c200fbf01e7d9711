"""Inputs retold from public bug reports. Each `case.json` has a query and its right rows."""

import json
import random
import tarfile

import pytest

from registry import Registry
from tests.dump import dump
from tests.ingest.moments import contents, stumble
from tests.ingestors.folders import FRAMEWORKS, problems, rows

CASES = FRAMEWORKS.parent / "cases"
NAMES = sorted(path.name for path in CASES.iterdir())


def unpack(name, folder):
    with tarfile.open(CASES / name / "results.tar.xz") as archive:
        archive.extractall(folder, filter="data")
    return folder / "results"


@pytest.mark.parametrize("name", NAMES)
def test_a_case_has_its_right_rows(name, lite, tmp_path):
    case = json.loads((CASES / name / "case.json").read_text())
    assert lite.ingest(unpack(name, tmp_path)).bugs == []
    assert rows(lite, case["sql"]) == list(map(tuple, case["expect"])), case["right"]


@pytest.mark.slow
@pytest.mark.parametrize("name", NAMES)
def test_bad_moments_leave_no_trace_in_a_case(name, lite, new_database, tmp_path, monkeypatch):
    files, root = contents(unpack(name, tmp_path)), tmp_path.resolve() / "disk" / "results"
    root.mkdir(parents=True)
    root = stumble(lite, root, files, random.Random(name), monkeypatch)
    with Registry(new_database("sqlite")) as clean:
        for each in (lite, clean):
            each.ingest(root, project="game")
        assert dump(lite, exact=False) == dump(clean, exact=False)


@pytest.mark.parametrize(("name", "best"), [("pl-slash-in-metric", 30), ("pl-epoch-as-step", 25)])
def test_the_true_best_is_not_offered_for_deletion(name, best, lite, tmp_path):
    lite.ingest(unpack(name, tmp_path))
    assert [f.reason for f in lite.reclaimable(kept=True) if f.step == best] == ["best"]


def test_each_epoch_has_its_own_loss(lite, tmp_path):
    lite.ingest(unpack("pl-epoch-as-step", tmp_path))
    assert rows(lite, "SELECT COUNT(score) FROM checkpoints") == [(12,)]
    assert rows(lite, "SELECT rule FROM findings WHERE rule = 'lost-peak'") == []


def test_the_latest_of_two_trainings_is_the_newer_ones(lite, tmp_path):
    lite.ingest(unpack("pl-rerun-v1-names", tmp_path))
    assert lite.show("version_0@latest").selected.checkpoint.score == pytest.approx(0.55)


def test_the_latest_is_never_a_folder_without_weights(lite, tmp_path):
    lite.ingest(unpack("hf-rename-failed", tmp_path))
    selected = lite.show("tuned@latest").selected
    assert selected.checkpoint.step == 40
    assert "(step 60) lacks its weights" in selected.remark


def test_an_empty_adapter_leaves_its_checkpoint_whole(lite, tmp_path):
    lite.ingest(unpack("hf-empty-adapter", tmp_path))
    [finding] = lite.check()
    assert "adapter_model.bin. The newest complete one is at step 40." in finding.message


def test_a_save_that_was_never_renamed_is_mentioned(lite, tmp_path):
    lite.ingest(unpack("hf-rename-failed", tmp_path))
    assert problems(lite) == {
        "model.safetensors": "tmp-checkpoint-60 holds a complete save"
        " that was never renamed to checkpoint-60"
    }


def test_each_job_of_an_appended_monitor_is_a_launch(lite, tmp_path):
    lite.ingest(unpack("sb3-monitor-appended", tmp_path))
    query = "SELECT launch, COUNT(*), COUNT(logged_at) FROM metrics GROUP BY 1 ORDER BY 1"
    assert rows(lite, query) == [(0, 4, 4), (1, 3, 0)]
