"""The shared samples, public folders and trained runs, against what is known of them."""

import csv
import json
import math
import re
from collections import Counter

import pytest

from tests.ingestors.folders import rows


def test_the_samples(registry, shared):
    registry.ingest(shared / "samples")
    assert Counter(c.run for c in registry.checkpoints()) == {"resnet": 5, "Huggy": 5}
    assert registry.resolve("Huggy@best").checkpoint.step == 1499926
    assert registry.resolve("Huggy@final").checkpoint.step == 2000077
    (resnet,) = registry.show("resnet").behaviors
    assert (round(resnet.elo, 2), resnet.best_step) == (1223.63, None)
    groups = rows(registry, "SELECT name, parameters FROM optimizer_groups ORDER BY position")
    assert groups == [("actor", 287744), ("critic", 11495936), ("actor", 570), ("critic", 7169)]
    assert rows(registry, "SELECT count(*) FROM action_noise") == [(29,)]
    assert rows(registry, "SELECT parent_run_id, reference FROM lineage_edges") == [
        (None, "STUDY/training/scheduled/phase-2/training/checkpoint.pt")
    ]


def test_public_folders_lose_no_run_no_checkpoint_and_no_erased_parent(registry, shared):
    report = registry.ingest(shared / "public")
    runs = Counter(run.name.split("/")[0] for run in registry.runs())
    saved = Counter(c.run.split("/")[0] for c in registry.checkpoints())
    with open(shared / "public" / "SOURCES.tsv", encoding="utf-8") as table:
        for source in csv.DictReader(table, delimiter="\t"):
            folder = source["folder"]
            assert runs[folder] >= int(source["runs_with_status_or_config"]), folder
            assert saved[folder] >= int(source["listed_checkpoints"]), folder
    assert all(re.search("empty|cut off|LFS pointer", p.cause) for p in report.problems)
    unread = """
        SELECT location FROM checkpoint_files WHERE on_disk AND sha256 IS NULL
        EXCEPT SELECT location FROM ingest_problems"""
    assert rows(registry, unread) == []
    known = "SELECT location FROM checkpoint_files UNION SELECT location FROM ingest_problems"
    models = [p for p in (shared / "public").resolve().rglob("*") if p.suffix in (".pt", ".onnx")]
    assert {(path.as_posix(),) for path in models} <= set(rows(registry, known))
    for child, parent in (
        ("SkillIntro_Comprehensive", "SkillIntro"),
        ("SnakeFinalMaybe2", "SnakeNew3"),
    ):
        assert {e.parent_run.split("/")[-1] for e in registry.lineage(child) if e.depth == 1} == {
            parent
        }
    inferred = rows(
        registry, "SELECT child_run, kind FROM lineage_edges WHERE certainty = 'inferred'"
    )
    assert inferred == [("paek678__BuildUp/results/DualTarget_backup", "copied")]


@pytest.fixture
def trained(registry, shared):
    folder = (shared / "trained" / "ml-agents").resolve()
    registry.ingest(folder / "results")
    return folder


def test_checkpoints_are_as_torch_reads_them(registry, trained):
    query = "SELECT f.*, c.step FROM checkpoint_files f JOIN checkpoints c USING (checkpoint_id)"
    files = {row["location"]: row for row in registry.sql(query + " WHERE f.on_disk").dicts()}
    groups = registry.sql("SELECT * FROM optimizer_groups").dicts()
    for truth in json.loads((trained / "truth_pt.json").read_text())["checkpoints"]:
        file = files[f"{trained.as_posix()}/results/{truth['path']}"]
        assert (file["sha256"], file["size"], file["step"]) == (
            truth["sha256"],
            truth["bytes"],
            truth["global_step"],
        )
        own = [g for g in groups if g["checkpoint_id"] == file["checkpoint_id"]]
        assert {(g["optimizer"], g["position"]): (g["lr"], g["parameters"] or 0) for g in own} == {
            (name, group["position"]): (group["lr"], group["element_count"])
            for name, optimizer in truth["optimizers"].items()
            for group in optimizer["param_groups"]
        }


def test_scalars_are_as_tensorboard_reads_them(registry, trained):
    expected = Counter()
    last = set()
    for path, file in json.loads((trained / "truth_scalars.json").read_text())[
        "event_files"
    ].items():
        for tag, curve in file["scalars"].items():
            key = (*path.split("/")[:2], tag)
            expected[key] += curve["count"]
            value = curve["last_value"]
            last.add((*key, curve["last_step"], None if math.isnan(value) else value))
    stored = rows(registry, "SELECT run, behavior, name, step, value FROM metrics")
    assert Counter(point[:3] for point in stored) == expected
    assert last <= set(stored)
