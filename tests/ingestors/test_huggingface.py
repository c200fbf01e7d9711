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


def test_runs_and_their_endings(lite):
    lite.ingest(FRAMEWORKS / "hf")
    query = "SELECT name, framework, status = 'finished' FROM runs"
    assert sorted(rows(lite, query)) == [
        ("bert-inplace", "hf_trainer", True),
        ("bert-long", "hf_trainer", False),
        ("bert-long-resumed", "hf_trainer", True),
        ("bert-topic-lora", "peft", True),
    ]
    assert problems(lite) == {}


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
    assert rows(lite, "SELECT status FROM runs") == [("stopped",)]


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


@pytest.mark.parametrize("dropped", [(), ("runs",), ("runs", "trainer_state.json")])
def test_a_preempted_training_has_stopped(dropped, lite, tmp_path):
    run = sample("preempted", tmp_path / "run")
    for name in dropped:
        (run / name).rename(tmp_path / name)
    lite.ingest(run)
    assert rows(lite, "SELECT status FROM runs") == [("stopped",)]
    assert rows(lite, "SELECT step, is_final FROM checkpoints") == [(11, False)]
    assert [step for step, _ in curve(lite, "train/loss")] == [2, 4, 6, 8, 10]


def patience(count):
    stopper = {"args": {"early_stopping_patience": 2}}
    stopper["attributes"] = {"early_stopping_patience_counter": count}
    return {"stateful_callbacks": {"EarlyStoppingCallback": stopper}}


@pytest.mark.parametrize(
    ("state", "status"),
    [
        (patience(2), "finished"),
        (patience(1), "stopped"),
        (patience(1) | {"max_steps": 100}, "finished"),
        # Old versions do not save their last step.
        ({"save_steps": 100}, "unknown"),
        ({"save_steps": 50}, "stopped"),
    ],
)
def test_a_status_from_the_last_checkpoint_alone(state, status, lite, tmp_path):
    state = {"global_step": 100, "max_steps": 160} | state
    write(tmp_path / "checkpoint-100" / "trainer_state.json", state)
    lite.ingest(tmp_path)
    assert rows(lite, "SELECT status FROM runs") == [(status,)]


def test_a_save_that_the_trainer_marked_as_incomplete(lite, run):
    write(run / "checkpoint-100" / "checkpoint-is-incomplete.txt", "in progress")
    lite.ingest(run)
    [finding] = lite.check(rule="incomplete-checkpoint")
    assert "The newest complete one is at step 20" in finding.message


def test_an_adapter_that_lacks_its_weights_is_told_their_name(lite, tmp_path):
    run = sample("hf/bert-topic-lora", tmp_path / "lora")
    for path in run.rglob("*.safetensors"):
        path.unlink()
    lite.ingest(run)
    [finding] = lite.check(rule="incomplete-checkpoint")
    assert "checkpoint-20/adapter_model.safetensors" in finding.message


@pytest.mark.parametrize(
    ("base", "is_download"),
    [
        ("/data/models/Qwen2.5-0.5B-Instruct", True),
        ("D:\\weights\\roberta-large", True),
        ("/root/.cache/modelscope/hub/org/net", True),
        ("/data/models/qwen-7b-sft-merged", False),
        ("/data/outputs/llama-7b", False),
        ("/data/models/stage1", False),
    ],
)
def test_a_downloaded_model_is_no_broken_parent(base, is_download, lite, tmp_path):
    run = sample("hf/bert-topic-lora", tmp_path / "lora")
    edit_json(run / "adapter_config.json", base_model_name_or_path=base)
    lite.ingest(run)
    assert rows(lite, "SELECT is_external FROM lineage_edges") == [(is_download,)]
    assert bool(lite.check(rule="broken-parent")) != is_download


def test_several_failed_starts_are_one_empty_run(lite, tmp_path):
    for start in (1_800_000_000, 1_800_009_000):
        text = event_writer.text("args/text_summary", '{"output_dir": "./out/"}', start)
        name = f"out/runs/{start}/events.out.tfevents.{start}.host"
        write(tmp_path / name, event_writer.header(start) + text)
    lite.ingest(tmp_path)
    assert rows(lite, "SELECT name, framework, is_empty FROM runs") == [("out", "hf_trainer", True)]


def test_the_model_card_names_the_dataset(lite, run):
    write(run / "README.md", "---\ntags:\n- generated_from_trainer\ndatasets:\n- glue\n---\n# x\n")
    lite.ingest(run)
    assert rows(lite, "SELECT dataset FROM runs") == [("glue",)]


@pytest.mark.parametrize(("epoch", "score"), [(2, 0.25), (1, None)])
def test_an_evaluation_after_training_scores_the_last_checkpoint(epoch, score, lite, tmp_path):
    run = sample("preempted", tmp_path / "run")
    shutil.rmtree(run / "runs")
    history = [{"step": 11, "epoch": 2, "loss": 0.5}]
    for folder in (run, run / "checkpoint-11"):
        edit_json(folder / "trainer_state.json", max_steps=11, log_history=history)
    write(run / "eval_results.json", {"epoch": epoch, "eval_loss": 0.25})
    lite.ingest(run)
    assert rows(lite, "SELECT step, score FROM checkpoints") == [(11, score)]


def test_a_best_folder_without_weights_is_said_to_be_so(lite, run):
    (run / "checkpoint-20" / "model.safetensors").unlink()
    lite.ingest(run)
    assert lite.resolve(f"{run.name}@best").remark.endswith("lacks its weights.")


def test_a_checkpoint_of_fsdp_is_opened(lite, run):
    dcp = FRAMEWORKS.parent / "models/dcp"
    folder = max(run.glob("checkpoint-*"))
    (folder / "model.safetensors").unlink()
    shutil.copytree(dcp / "sharded", folder / "pytorch_model_fsdp_0")
    shutil.copytree(dcp / "plain", folder / "optimizer_0")
    write(run.parent / "whole/model.safetensors", (dcp / "model.safetensors").read_bytes())
    lite.ingest(run.parent)
    (whole,) = lite.checkpoints("whole")
    sharded = lite.checkpoints(folder)[0]
    assert (sharded.weights_digest, sharded.is_complete) == (whole.weights_digest, True)
    assert sharded.weights_digest is not None
    assert not problems(lite)


def test_a_logged_runtime_is_the_least_that_training_took(lite, tmp_path):
    history = [{"step": 5, "loss": 1.0}, {"step": 10, "train_runtime": 5400.0, "total_flos": 1}]
    write(tmp_path / "trainer_state.json", {"global_step": 10, "log_history": history})
    lite.ingest(tmp_path)
    [run] = lite.runs()
    assert (run.active_hours, run.is_partly_timed) == (1.5, True)
