"""Tables and history files that are known by their content, and files that were saved together."""

import io
import json
import pickle
from argparse import Namespace

import numpy as np
import pytest

from registry.errors import SourceError
from tests.ingestors.folders import curve, problems, rows, runs, save, write

LOSS = [0.9, 0.5, 0.25]
POINTS = [(1, 0.9), (2, 0.5), (3, 0.25)]
CSV = "".join(f"{step},{loss}\n" for step, loss in POINTS)


def lines(row):
    return "".join(json.dumps(row(step, loss)) + "\n" for step, loss in POINTS)


def npy(values):
    buffer = io.BytesIO()
    np.save(buffer, values)
    return buffer.getvalue()


TEXTS = [
    ("log.txt", lines(lambda s, v: {"loss": v, "note": "x" * 9000, "epoch": s})),
    ("metrics.json", lines(lambda s, v: {"iteration": s, "loss": v})),
    ("trainer_log.jsonl", lines(lambda s, v: {"total_steps": 3, "current_steps": s, "loss": v})),
    ("logging.jsonl", lines(lambda s, v: {"loss": v, "global_step/max_steps": f"{s}/3"})),
    ("progress.txt", "Epoch\tloss\n" + CSV.replace(",", "\t")),
    ("metrics.csv", "My first try\n\nstep,loss\n" + CSV),
    ("metrics.csv", "# by me\n# today\nstep,loss\n" + CSV),
    ("metrics.csv", "sep=;\nstep;loss\n" + CSV.replace(",", ";")),
    ("any_name.csv", "step,loss\n" + CSV),
    ("history.json", json.dumps({"loss": LOSS}, indent=1)),
    ("history.json", json.dumps({"epoch": [1, 2, 3], "loss": LOSS})),
    ("history.json", json.dumps([{"epoch": s, "loss": v} for s, v in POINTS], indent=1)),
]


@pytest.mark.parametrize(
    ("encoding", "line_end"), [("utf-8", "\n"), ("utf-16", "\r\n"), ("utf-8-sig", "\r")]
)
def test_a_table_alone_is_a_run(lite, tmp_path, encoding, line_end):
    for number, (name, text) in enumerate(TEXTS):
        data = text.replace("\n", line_end).encode(encoding)
        write(tmp_path / f"all/run{number}" / name, data)
    lite.ingest(tmp_path / "all")
    found = rows(lite, "SELECT run, step, value FROM metrics WHERE name = 'loss'")
    assert sorted(found) == sorted((f"run{n}", *p) for n in range(len(TEXTS)) for p in POINTS)
    assert not problems(lite)


@pytest.mark.parametrize(
    ("name", "data"),
    [
        ("history.pkl", pickle.dumps({"Step": [1, 2, 3], "loss": list(np.array(LOSS))}, 2)),
        ("history.pkl", pickle.dumps({"loss": np.array(LOSS)}, 5)),
        ("history.npy", npy({"loss": LOSS})),
    ],
    ids=["scalars", "array", "object"],
)
def test_a_pickled_history(lite, tmp_path, name, data):
    write(tmp_path / "run" / name, data)
    lite.ingest(tmp_path / "run")
    assert curve(lite, "loss") == POINTS


def test_a_pickle_is_not_run(lite, tmp_path):
    class Writer:
        def __reduce__(self):
            return open, (str(tmp_path / "written"), "w")

    write(tmp_path / "run/history.pkl", pickle.dumps({"loss": LOSS, "file": Writer()}))
    lite.ingest(tmp_path / "run")
    assert curve(lite, "loss") == POINTS
    assert not (tmp_path / "written").exists()


def test_list_elements_are_curves(lite, tmp_path):
    write(tmp_path / "run/log.txt", lines(lambda s, v: {"loss": v, "box": [v, 1], "epoch": s}))
    lite.ingest(tmp_path / "run")
    assert curve(lite, "box[0]") == POINTS


def test_a_suffix_marks_a_second_run(lite, tmp_path):
    for name in (
        "train_loss",
        "val_loss",
        "train_loss_lenet",
        "val_loss_lenet",
        "y_pred",
        "y_true",
    ):
        write(tmp_path / f"results/{name}.npy", npy(LOSS))
    lite.ingest(tmp_path / "results")
    found = rows(lite, "SELECT count(DISTINCT run), name FROM metrics GROUP BY name ORDER BY name")
    assert found == [(2, "train_loss"), (2, "val_loss")]


def test_each_folder_with_a_table_is_a_run(lite, tmp_path):
    for name in ("logs", "logs/train_a", "other/logs"):
        write(tmp_path / f"all/{name}/metrics.csv", "step,loss\n" + CSV)
    lite.ingest(tmp_path / "all")
    assert len(runs(lite)) == 3


def test_data_gives_no_run(lite, tmp_path):
    files = {
        "a/log.csv": "step,amount\n" + CSV,
        "data/metrics.csv": "step,loss\n" + CSV,
        "b/log.csv": "step,action,reward\n1,0,1\n2,1,0\n3,0,1\n",
        "c/results.csv": "model,epoch,val_acc\na,3,0.5\nb,7,0.6\nc,9,0.4\n",
        "d/results.json": {"accuracy": LOSS, "f1": LOSS},
        "e/metrics.json": {"fold": [1, 2, 3], "loss": LOSS},
        "e/results.json": {"rewards": LOSS, "lengths": [5, 9, 7]},
        "e/stats.pkl": pickle.dumps(Namespace(old_loss=LOSS)),
        "f/rewards.npy": npy(LOSS),
        "f/returns.npy": npy(LOSS),
        "f/actions.npy": npy(LOSS),
        "g/log.txt": "step 1 of the build, 0 errors\nstep 2 of the build, 0 errors\n",
    }
    for name, content in files.items():
        write(tmp_path / "all" / name, content)
    with pytest.raises(SourceError, match="No run"):
        lite.ingest(tmp_path / "all")


@pytest.mark.parametrize(("last", "expected"), [(3, [0.5, 0.7]), (2, [0.6, 0.7])])
def test_the_last_epoch_shows_how_a_history_counts(lite, tmp_path, last, expected):
    write(tmp_path / "run/history.json", {"loss": LOSS, "val_acc": [0.5, 0.6, 0.7]})
    save(tmp_path / "run/early.pt", 1, epoch=1)
    save(tmp_path / "run/last.pt", 2, epoch=last)
    lite.ingest(tmp_path / "run")
    assert [
        score for (score,) in rows(lite, "SELECT score FROM checkpoints ORDER BY 1")
    ] == expected


def test_a_wrapper_log_stands_in_for_the_trainers_state(lite, tmp_path):
    write(tmp_path / "run/adapter_config.json", {"peft_type": "LORA", "r": 8})
    write(tmp_path / "run" / TEXTS[2][0], TEXTS[2][1])
    lite.ingest(tmp_path / "run")
    assert curve(lite, "train/loss") == POINTS


def test_a_wrapper_log_goes_on_past_the_state(lite, tmp_path):
    write(tmp_path / "run/adapter_config.json", {"peft_type": "LORA", "r": 8})
    history = [{"step": step, "loss": loss} for step, loss in POINTS[:2]]
    write(tmp_path / "run/trainer_state.json", {"global_step": 2, "log_history": history})
    write(tmp_path / "run" / TEXTS[3][0], TEXTS[3][1])
    lite.ingest(tmp_path / "run")
    assert curve(lite, "train/loss") == POINTS


@pytest.mark.parametrize(
    ("models", "name", "results", "expected"),
    [
        (["best", "last"], "results", {"best_val_acc": 1, "test_acc": 2, "val_acc": 3}, [1, 2]),
        (["best", "last"], "metrics_test_best_weights", {"acc": 2, "n": 50}, [2]),
        (["model"], "results", {"test_acc": 2, "best_val_acc": 1, "lr": 0.1}, [2]),
        (["best", "last"], "results", {"test_acc": 2}, []),
        (["epoch_3"], "results", {"test_acc": 2}, []),
        (["model"], "baseline_results", {"test_acc": 2}, []),
    ],
)
def test_final_results(lite, tmp_path, models, name, results, expected):
    for weight, model in enumerate(models):
        save(tmp_path / f"run/{model}.pt", weight)
    write(tmp_path / f"run/{name}.json", results)
    lite.ingest(tmp_path / "run")
    assert sorted(each.value for each in lite.evaluations("run")) == expected


def test_the_networks_of_one_epoch_are_one_checkpoint(lite, tmp_path):
    names = [f"{at}_net_{n}.pth" for at in (5, 10, "latest") for n in ("G_A", "G_B", "D_A", "D_B")]
    for weight, name in enumerate([*names, "instances_predictions.pth"]):
        save(tmp_path / "run" / name, weight)
    lite.ingest(tmp_path / "run")
    assert rows(lite, "SELECT count(*) FROM checkpoint_files GROUP BY checkpoint_id") == [(4,)] * 3


def test_a_save_folder_is_one_checkpoint_with_its_text_files(lite, tmp_path):
    write(tmp_path / "run/hyperparams.yaml", "lr: 0.1\n")
    for number in (1, 2):
        folder = tmp_path / f"run/save/CKPT+2024-01-0{number}+10-00-00+00"
        save(folder / "model.ckpt", number)
        save(folder / "classifier.ckpt", -number)
        write(folder / "counter.ckpt", str(number))
        write(folder / "brain.ckpt", "avg_train_loss: 0.0\nstep: 0\n")
    lite.ingest(tmp_path / "run")
    assert list(runs(lite)) == ["run"]
    assert rows(lite, "SELECT count(*) FROM checkpoint_files GROUP BY checkpoint_id") == [(4,)] * 2
    assert not problems(lite)
    assert all(complete for (complete,) in rows(lite, "SELECT is_complete FROM checkpoints"))


def test_speechbrains_checkpoints_are_scored_by_their_own_file(lite, tmp_path):
    write(tmp_path / "run/hyperparams.yaml", "lr: 0.1\n")
    for number in (1, 2):
        folder = tmp_path / f"run/save/CKPT+2024-01-0{number}+10-00-00+00"
        save(folder / "model.ckpt", number)
        write(folder / "CKPT.yaml", f"end-of-epoch: true\nWER: {number}.5\nunixtime: 1.7e9\n")
    lite.ingest(tmp_path / "run")
    query = "SELECT score_name, score, is_best FROM checkpoints ORDER BY score"
    assert rows(lite, query) == [("WER", 1.5, True), ("WER", 2.5, False)]


def test_spacys_two_pipelines_are_scored_by_their_weighted_metrics(lite, tmp_path):
    config = "[training]\ndropout = 0.1\n[training.score_weights]\ntag_acc = 0.5\nents_f = 0.5\n"
    for name, value in [("best", 0.75), ("last", 0.25)]:
        folder = tmp_path / f"output/model-{name}"
        performance = {"tag_acc": 0.5, "ents_f": value, "ner_loss": 9}
        write(folder / "meta.json", {"spacy_version": ">=3.7", "performance": performance})
        write(folder / "config.cfg", config)
        write(folder / "ner/model", name)
    lite.ingest(tmp_path)
    assert runs(lite) == {"output": "spacy"}
    query = "SELECT score, is_best, is_complete FROM checkpoints ORDER BY score"
    assert rows(lite, query) == [(0.375, False, True), (0.625, True, True)]
    lite.fetch("output@best", tmp_path / "fetched")
    assert (tmp_path / "fetched/ner/model").read_text() == "best"


def test_a_wrappers_arguments_add_to_the_trainers_settings(lite, tmp_path):
    write(tmp_path / "run/trainer_state.json", {"global_step": 1, "log_history": []})
    write(tmp_path / "run/additional_config.json", {"lora_dtype": "x"})
    write(tmp_path / "run/args.json", {"output_dir": "run", "lora_rank": 8})
    lite.ingest(tmp_path / "run")
    assert rows(lite, "SELECT key FROM params ORDER BY key") == [("lora_rank",), ("output_dir",)]


def test_a_history_may_be_rows_beside_its_settings(lite, tmp_path):
    history = [{"epoch": n, "val_loss": 1 / n} for n in (1, 2)]
    config = {"epochs": 2, "batch_size": 8, "lr": 0.5}
    write(tmp_path / "history.json", {"config": config, "history": history})
    lite.ingest(tmp_path)
    assert rows(lite, "SELECT step, value FROM metrics ORDER BY step") == [(1, 1), (2, 0.5)]
    assert rows(lite, "SELECT value FROM params WHERE key = 'lr'") == [("0.5",)]


def test_a_lone_table_with_a_bad_cell_says_which(lite, tmp_path):
    write(tmp_path / "log.csv", "epoch,val_loss,acc\n1,about 0.9,0.5\n2,0.7,0.6\n3,0.6,0.7\n")
    lite.ingest(tmp_path)
    assert "line 2: 'about 0.9' is not a number" in problems(lite)["log.csv"]
