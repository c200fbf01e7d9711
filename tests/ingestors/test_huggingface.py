import shutil

import numpy as np
import pytest

from tests import event_writer, model_writer
from tests.ingestors.folders import (
    FRAMEWORKS,
    curve,
    edges,
    edit_json,
    files_by_step,
    problems,
    rows,
    runs,
    sample,
    settings,
    write,
)

BEST = "SELECT step, score_name, score_direction, on_disk FROM checkpoints WHERE is_best"


@pytest.fixture
def run(tmp_path):
    return sample("hf/bert-long", tmp_path / "bert-long")


def test_runs_and_their_endings(registry):
    registry.ingest(FRAMEWORKS / "hf")
    query = "SELECT name, framework, status = 'finished' FROM runs"
    assert sorted(rows(registry, query)) == [
        ("bert-inplace", "hf_trainer", True),
        ("bert-long", "hf_trainer", False),
        ("bert-long-resumed", "hf_trainer", True),
        ("bert-topic-lora", "peft", True),
    ]
    assert problems(registry) == {}


def test_a_resume_in_place_is_a_launch(lite):
    lite.ingest(FRAMEWORKS / "hf/bert-inplace")
    assert rows(lite, "SELECT first_step, last_step FROM launches ORDER BY launch") == [
        (0, 50),
        (40, 120),
    ]
    assert rows(lite, BEST) == [(100, "eval_accuracy", "max", True)]
    assert set(files_by_step(lite)) == {100}
    assert settings(lite)["learning_rate"] == "0.003"
    assert edges(lite) == []


def test_a_resume_into_a_new_folder_has_its_own_steps_and_its_parents_best(lite):
    lite.ingest(FRAMEWORKS / "hf/bert-long-resumed")
    assert [step for step, _ in curve(lite, "eval/loss")] == [120, 140, 160]
    assert rows(lite, "SELECT step FROM checkpoints ORDER BY step") == [
        (20,),
        (120,),
        (140,),
        (160,),
    ]
    assert rows(lite, BEST) == [(20, "eval_loss", "min", True)]
    assert files_by_step(lite)[20] == {"model.safetensors", "config.json"}


def test_the_best_checkpoint_stays_the_best_when_it_is_gone(lite, run):
    shutil.rmtree(run / "checkpoint-20")
    lite.ingest(run)
    assert rows(lite, BEST) == [(20, "eval_loss", "min", False)]


def test_the_state_alone_gives_the_curves_and_the_ranking(lite, run):
    shutil.rmtree(run / "runs")
    for path in run.glob("*/training_args.bin"):
        path.unlink()
    lite.ingest(run)
    assert [step for step, _ in curve(lite, "eval/loss")] == [20, 40, 60, 80, 100]
    assert rows(lite, BEST) == [(20, "eval_loss", "min", True)]
    assert rows(lite, "SELECT status FROM runs") == [("unknown",)]


def test_a_run_is_known_before_its_first_checkpoint(lite, run):
    for folder in run.glob("checkpoint-*"):
        shutil.rmtree(folder)
    lite.ingest(run)
    assert runs(lite) == {"bert-long": "hf_trainer"}
    assert settings(lite)["seed"] == "4"


def test_an_adapters_base_on_the_hub_is_an_external_parent(lite, tmp_path):
    run = sample("hf/bert-topic-lora", tmp_path / "lora")
    edit_json(run / "adapter_config.json", base_model_name_or_path="google-bert/bert-base-uncased")
    lite.ingest(run)
    assert rows(lite, "SELECT reference, kind, is_external FROM lineage_edges") == [
        ("google-bert/bert-base-uncased", "adapter", True)
    ]


def test_shards_are_one_checkpoint(lite, run):
    folder = run / "checkpoint-100"
    (folder / "model.safetensors").unlink()
    shards = {name: f"model-0000{n}-of-00002.safetensors" for n, name in enumerate("ab", 1)}
    for name, shard in shards.items():
        write(folder / shard, model_writer.safetensors({name: np.ones((2, 2), "float32")}))
    write(folder / "model.safetensors.index.json", {"weight_map": shards})
    lite.ingest(run)
    assert files_by_step(lite)[100] > set(shards.values())
    query = "SELECT name FROM tensors JOIN checkpoints USING (checkpoint_id) WHERE step = 100"
    assert sorted(rows(lite, query)) == [("a",), ("b",)]


def test_a_model_saved_into_a_subfolder_is_a_copy_and_no_run(lite, run):
    (run / "final_model").mkdir()
    for name in ("model.safetensors", "training_args.bin"):
        shutil.copy(run / "checkpoint-100" / name, run / "final_model")
    lite.ingest(run)
    assert list(runs(lite)) == ["bert-long"]
    assert set(files_by_step(lite)) == {20, 100}


def test_training_anew_in_the_same_folder_leaves_strays(lite, run):
    start = 1_900_000_000
    arguments = '{"output_dir": "x", "logging_steps": 10, "logging_strategy": "steps"}'
    records = [event_writer.header(start), event_writer.text("args/text_summary", arguments, start)]
    records += [event_writer.scalar("train/loss", step, 1.0, start + step) for step in (10, 20, 30)]
    write(run / "runs" / "again" / f"events.out.tfevents.{start}.host", b"".join(records))
    lite.ingest(run)
    assert rows(lite, "SELECT step FROM checkpoints WHERE is_stray") == [(100,)]


def test_a_damaged_state_leaves_the_checkpoint_and_the_older_state(lite, run):
    write(run / "checkpoint-100" / "trainer_state.json", '{"global_step": 1')
    lite.ingest(run)
    assert list(problems(lite)) == ["trainer_state.json"]
    assert set(files_by_step(lite)) == {20, 100}
    assert rows(lite, BEST) == [(20, "eval_loss", "min", True)]
