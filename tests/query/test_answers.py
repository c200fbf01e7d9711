"""Curves, comparisons, look-ups and clean-up."""

import os
import shutil
import statistics

import numpy as np
import pytest

from registry import FormatError, InvalidInputError, NotFoundError
from tests import model_writer
from tests.conftest import EXAMPLES
from tests.ingestors.folders import save, write


def test_a_stitched_curve_leaves_each_parent_at_the_fork(registry, lab):
    lab.train("a", 200)
    lab.train("b", 200, parent="a")
    lab.resume("a")
    lab.resume("b", 100)
    registry.ingest(lab.root)
    found = [(p.run, p.step, p.total_step) for p in registry.curve("b", "reward", ancestors=True)]
    assert found == [
        ("a", 100, 100),
        ("a", 200, 200),
        ("b", 100, 300),
        ("b", 200, 400),
        ("b", 300, 500),
    ]
    assert [p.step for p in registry.curve("b@200")] == [100, 200]
    with pytest.raises(NotFoundError, match="Try Environment/Cumulative Reward"):
        registry.curve("b", "accuracy")


def test_downsampling_keeps_the_ends_and_the_peaks(registry, lab):
    registry.ingest(lab.train("a", 30_000, reward=lambda step: {7700: 9, 12_300: -9}.get(step, 0)))
    points = registry.curve("a", points=10)
    assert len(points) <= 10
    assert {100, 7700, 12_300, 30_000} <= {point.step for point in points}
    (spark,) = registry.sparklines([points[0].run_id])
    assert (min(spark.numbers), max(spark.numbers)) == (-9, 9)


def test_seeds_are_grouped_at_equal_steps_and_copies_do_not_count(registry, lab):
    for seed in (1, 2, 3):
        lab.train(
            f"s{seed}",
            seed=seed,
            marked=False,
            reward=lambda step, seed=seed: seed * step,
            killed=False,
        )
    lab.train(
        "short", 200, seed=4, marked=False, settings={"max_steps": 300}, reward=lambda step: 0
    )
    lab.train("other", seed=1, marked=False, rate=1e-2)
    lab.copy("s1", "s1_backup")
    registry.ingest(lab.root)
    group, other = registry.compare()
    assert (group.runs, group.step, group.count, group.seeds) == (
        ("s1", "s2", "s3", "short"),
        200,
        4,
        4,
    )
    assert (group.mean, group.std) == (300, statistics.stdev([0, 200, 400, 600]))
    assert (other.settings, other.std) == ({"hyperparameters.learning_rate": "0.01"}, None)
    late = registry.compare(step=300)[0]
    assert (late.count, late.mean) == (3, 600)


def test_has_this_config_been_tried(example, tmp_path):
    def tried(text):
        write(
            tmp_path / "config.yaml",
            f"behaviors:\n  Roller:\n    trainer_type: ppo\n    hyperparameters: {text}",
        )
        return example.tried(tmp_path / "config.yaml")

    assert [(t.ref, t.is_same) for t in tried("{learning_rate: 2e-4, batch_size: 128}")] == [
        ("roller_v3", True)
    ]
    nearest = tried("{learning_rate: 7e-4, batch_size: 128}")[0]
    assert (nearest.ref, nearest.is_same) == ("roller_v3", False)
    assert [(d.before, d.after) for d in nearest.differences] == [("0.0002", "0.0007")]
    assert [
        t.ref for t in example.tried(EXAMPLES / "roller_v2/configuration.yaml") if t.is_same
    ] == ["roller_v2"]


def test_which_finds_renamed_converted_and_cast_copies(registry, lab, tmp_path):
    folder = lab.train("a")
    weights = lab.folders["a"].weights
    for export in folder.rglob("*.onnx"):
        export.unlink()
    registry.ingest(folder)

    def which(content):
        write(tmp_path / "stray.bin", content)
        return [(match.ref, match.match) for match in registry.which(tmp_path / "stray.bin")]

    assert which((folder / "Agent/Agent-200.pt").read_bytes()) == [("a@200", "sha256")]
    assert which(model_writer.safetensors({"renamed": weights})) == [("a@300", "subset")]
    assert which(model_writer.safetensors({"body.weight": weights.astype(np.float16)})) == [
        ("a@300", "cast")
    ]
    assert which(model_writer.safetensors({"body.weight": weights + 1})) == []
    with pytest.raises(FormatError, match=r"stray\.bin"):
        which(b"no model")


def test_a_hash_is_found_by_its_start(example):
    file = example.resolve("roller_v1@990").files[0]
    assert [match.location for match in example.find_hash(file.sha256[:12].upper())] == [
        file.location
    ]


def test_reclaimable_keeps_what_matters_and_lineage_outlives_the_rest(registry, lab):
    options = {"keep": 99, "reward": lambda step: 9 if step == 100 else 1}
    lab.train("old", 300, **options)
    lab.train("child", 100, parent="old")
    lab.resume("old", 400, **options)
    registry.ingest(lab.root)
    registry.alias("production", "old@500")
    reasons = {file.step: file.reason for file in registry.reclaimable("old", kept=True)}
    assert reasons == {
        100: "best",
        200: None,
        300: "parent",
        400: None,
        500: "aliased",
        600: None,
        700: "latest, final",
    }
    files = registry.reclaimable()
    assert [file.size for file in files] == [os.path.getsize(file.location) for file in files]
    lab.train("grandchild", parent="child")
    registry.ingest(lab.root)
    shutil.rmtree(lab.root / "child")
    registry.ingest(lab.root)
    assert [edge.parent_run for edge in registry.lineage("grandchild")] == ["child", "old"]


def test_verify_tells_changed_from_missing(registry, lab):
    folder = lab.train("a")
    registry.ingest(folder)
    assert {file.state for file in registry.verify("a")} == {"ok"}
    (folder / "Agent/Agent-100.onnx").unlink()
    file = folder / "Agent/Agent-100.pt"
    file.write_bytes(file.read_bytes()[::-1])
    assert [file.state for file in registry.verify("a@100")] == ["missing", "changed"]


def test_diff_against_the_parent(example):
    found = {(d.section, d.key): (d.before, d.after) for d in example.diff("roller_wide")}
    assert found["settings", "network_settings.hidden_units"] == ("16", "32")
    assert ("float32 [16, 8]", "float32 [32, 8]") in found.values()
    # The killed run has no run-wide settings on record, which is no difference.
    assert not any(d.key.startswith("engine_settings") for d in example.diff("crashed_child"))
    with pytest.raises(NotFoundError, match="no parent"):
        example.diff("roller_v1")


def test_reclaimable_keeps_each_model_of_a_folder_and_what_is_deployed(registry, lab):
    names = (
        "home_step_1",
        "home_step_2",
        "away_step_0",
        "away_step_2",
        "fold0_step_1",
        "fold1_step_3",
    )
    for weight, name in enumerate(names):
        save(lab.root / f"many/{name}.pt", weight)
    (lab.root / "deploy").mkdir()
    (lab.root / "deploy/model.pt").symlink_to(lab.root / "many/home_step_1.pt")
    registry.ingest(lab.root)
    assert [file.location.split("/")[-1] for file in registry.reclaimable()] == ["away_step_0.pt"]
    with pytest.raises(InvalidInputError, match="whole runs"):
        registry.reclaimable("many@3")


def test_diff_does_not_borrow_another_checkpoints_optimizer(lite, results):
    (results / "roller_v1/Roller/Roller-990.pt").unlink()
    lite.ingest(results)
    assert lite.diff("roller_v1@990", "roller_v1@1495") == []
    assert [d.section for d in lite.diff("roller_v1@1495", "roller_v1@1989")] == ["optimizer"]


@pytest.mark.parametrize("key", ["time_horizon", "num_epoch", "max_grad_norm", "n_steps"])
def test_only_whole_names_are_bookkeeping(lite, lab, key):
    lab.train("a", settings={key: 1}, marked=False)
    lab.train("b", settings={key: 2}, marked=False)
    lab.train("c", settings={key: 2, "summary_freq": 50}, marked=False)
    lite.ingest(lab.root)
    assert sorted(group.runs for group in lite.compare()) == [("a",), ("b", "c")]


@pytest.mark.parametrize("field", ["step", "size", "created_at"])
def test_checkpoints_are_sorted_before_they_are_cut(example, field):
    known = [value for c in example.checkpoints() if (value := getattr(c, field)) is not None]
    top = example.checkpoints(sort=f"-{field}", limit=5)
    assert [getattr(c, field) for c in top] == sorted(known, reverse=True)[:5]


def test_the_list_of_best_checkpoints_agrees_with_refs(registry, lab):
    lab.train("pruned", 700, keep=2, reward=lambda step: -step)
    registry.ingest(lab.root)
    lab.resume("pruned", 100, keep=2, reward=lambda step: -step)
    lab.train("rising")
    registry.ingest(lab.root)
    meant = [registry.resolve(f"{name}@best").checkpoint for name in ("pruned", "rising")]
    assert registry.checkpoints(best=True) == meant
    assert [(c.step, c.is_best) for c in meant] == [(700, False), (300, True)]


def test_reclaimable_keeps_a_whole_save_and_all_whose_ranking_was_not_read(lite, tmp_path):
    for scale, run in enumerate(("gan", "unread"), 1):
        for step in (1, 2, 3):
            save(tmp_path / run / f"G_step_{step}.pt", step / (scale + 0.1), step=step)
            save(tmp_path / run / f"D_step_{step}.pt", -step / (scale + 0.1), step=step)
    write(tmp_path / "gan/metrics.csv", "step,val_loss\n1,3\n2,1\n3,2\n")
    write(tmp_path / "unread/metrics.csv", "when,val_loss\nnoon,3\n")
    lite.ingest(tmp_path)
    assert [(file.run, file.step) for file in lite.reclaimable()] == [("gan", 1)] * 2
