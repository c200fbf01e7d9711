"""Results of lm-evaluation-harness. data/lm_eval has a file of 0.4.13, less its task configs."""

import json
import os
import shutil
from pathlib import Path

import pytest

from registry import Registry
from registry.errors import ConflictError, NotFoundError
from registry.plugins.lm_eval import parse_results
from tests import command, event_writer
from tests.backend import models
from tests.dump import dump
from tests.ingestors.folders import write

REAL = json.loads((Path(__file__).parents[1] / "data/lm_eval/results.json").read_text())
DATE, ACC = REAL["date"], "toy_add/acc"


@pytest.fixture
def root(tmp_path):
    root = tmp_path.resolve() / "project/results"
    models.training(root / "base", {10: 2.0, 20: 1.0})
    shutil.copy(root / "base/checkpoint-20/model.safetensors", root / "base")
    return root


def evaluate(path, arguments, value=0.5, date=DATE, **config):
    """Write the real file, with another model and accuracy."""
    if isinstance(arguments, str) and "=" not in arguments:
        arguments = {"pretrained": arguments}
    results = {"toy_add": REAL["results"]["toy_add"] | {"acc,none": value}}
    config = REAL["config"] | {"model_args": arguments, "model_num_parameters": 128} | config
    write(path, REAL | {"results": results, "config": config, "date": date})
    return path


def board(registry):
    is_known = any(each.benchmark == ACC for each in registry.benchmarks())
    return {each.ref: each.value for each in registry.leaderboard(ACC)} if is_known else {}


def names(results, **more):
    found = parse_results(
        {"results": results, "config": {"model_args": "", **more.pop("config", {})}} | more
    )
    return {each.benchmark: tuple(each[1:]) for each in found.measurements}


def test_names_errors_and_directions():
    cells = {"alias": "gsm8k", "sample_len": 9, "exact_match,strict-match": 0.4, "bleu,none": "N/A"}
    cells |= {"exact_match_stderr,strict-match": 0.1, "odd,none": 3, "odd_stderr,none": "N/A"}
    assert names(
        {"gsm8k": cells}, higher_is_better={"gsm8k": {"exact_match": True, "odd": False}}
    ) == {
        "gsm8k/exact_match/strict-match": (0.4, 0.1, "max"),
        "gsm8k/odd": (3, None, "min"),
    }


def test_results_that_cannot_be_compared_have_other_names():
    results = {
        "all": {"acc,none": 0.5},
        "bare": {"alias": "x"},
        "a": {"acc,none": 0.4},
        "b": {"acc,none": 1},
    }
    more = {"group_subtasks": {"all": ["a", "b"]}, "n-shot": {"all": 0, "a": 5, "b": 5}}
    more["n-samples"] = {
        "a": {"original": 99, "effective": 10},
        "b": {"original": 8, "effective": 8},
    }
    assert list(names(results, config={"limit": 10.0}, **more)) == [
        *("a/acc/5-shot/limit-10", "all/acc/5-shot/limit-10", "b/acc/5-shot")
    ]


def test_the_format_before_0_4():
    results = {"piqa": {"acc": 0.7, "acc_stderr": 0.01}}
    assert names(results, config={"num_fewshot": 3}) == {"piqa/acc/3-shot": (0.7, 0.01, "max")}


def test_results_land_on_the_model_that_they_name(anywhere, root):
    models.adapter(root / "lora", "results/base")
    evaluate(root / "evals/results__base/results_1.json", "results/base", 0.1)
    evaluate(root / "base/eval_results.json", "pretrained=./results/base/checkpoint-10/,a=1", 0.2)
    evaluate(
        root / "evals/mine.json", {"pretrained": "results/base", "peft": str(root / "lora")}, 0.3
    )
    hub = evaluate(root / "evals/org__base/results_1.json", "org/base", 0.4)
    report = anywhere.ingest(root)
    assert sorted(run.name for run in report.added) == ["base", "lora"]
    assert [(each.location, each.kind) for each in report.unread] == [
        (str(hub), "unmatched lm-eval result")
    ]
    assert sorted(board(anywhere).values()) == [0.1, 0.2, 0.3]
    assert board(anywhere).items() >= {"base@20": 0.1, "base@10": 0.2}.items()
    found = anywhere.evaluations("base@20")
    stated = REAL["results"]["toy_add"]
    assert [(each.benchmark, each.direction, each.standard_error) for each in found] == [
        (ACC, "max", stated["acc_stderr,none"]),
        ("toy_add/brier_score", "min", None),
    ]
    assert found[0].source == "../evals/results__base/results_1.json"
    assert len(anywhere.benchmarks()) == 2
    before = dump(anywhere)
    assert anywhere.ingest(root).unread == report.unread
    assert dump(anywhere) == before


def test_the_order_of_ingests_does_not_matter(new_database, root):
    old = evaluate(root.parent / "evals/a/results_1.json", "results/base", 0.1)
    new = evaluate(root.parent / "evals/b/results_1.json", "results/base", 0.2, DATE + 60)
    dumps = []
    for order in ([root, old.parent, new], [new.parent, root, old], [new, old.parent, root]):
        with Registry(new_database("sqlite")) as registry:
            assert bool(registry.ingest(order[0]).unread) == (order[0] != root)
            for path in order[1:]:
                registry.ingest(path)
            assert board(registry) == {"base@20": 0.2}
            dumps.append(dump(registry, exact=False))
    assert dumps[0] == dumps[1] == dumps[2]
    assert not dumps[0]["unread_files"]


def test_a_result_outlives_its_file_a_move_and_a_correction_outlives_a_copy(lite, root):
    file = evaluate(root / "evals/results_1.json", "results/base", date=1.7e9)
    lite.ingest(root)
    lite.score("base@20", ACC, 0.9)
    root = root.rename(root.with_name("archive"))
    assert not lite.ingest(root).unread
    (root / "evals" / file.name).unlink()
    models.checkpoint(root / "base", {10: 2.0, 20: 1.0, 30: 0.5})
    lite.ingest(root)
    assert [each.value for each in lite.evaluations("base@20", ACC, history=True)] == [0.5, 0.9]


def test_a_namesake_does_not_get_the_result(lite, root):
    models.training(root.parent / "other/base", {5: 1.0}, seed=4)
    evaluate(root / "evals/results_1.json", "other/base/checkpoint-10")
    evaluate(root / "evals/results_2.json", str(root.parent / "other/base"))
    (root.parent / "other/base/checkpoint-10").mkdir()
    assert len(lite.ingest(root).unread) == 2
    assert not board(lite)


def test_a_result_stays_with_the_weights_that_were_overwritten(lite, root):
    models.safetensors(root / "soup/model.safetensors", body=models.weights(2))
    evaluate(root / "evals/results_1.json", "results/soup")
    lite.ingest(root)
    (first,) = lite.leaderboard(ACC)
    models.safetensors(root / "soup/model.safetensors", body=models.weights(3))
    evaluate(root / "evals/results_2.json", "results/soup", 0.7, DATE + 10**8)
    lite.ingest(root)
    found = [
        (each.value, each.weights_digest == first.weights_digest) for each in lite.leaderboard(ACC)
    ]
    assert found == [(0.7, False), (0.5, True)]


@pytest.mark.parametrize(("began", "expected"), [(-500, 2), (-15, 1), (100, 0)])
def test_weights_that_were_trained_after_the_evaluation_do_not_get_it(lite, root, began, expected):
    points = [event_writer.scalar("train/loss", s, 1.0, DATE + began + s) for s in range(1, 21)]
    log = event_writer.header(DATE + began) + b"".join(points)
    write(root / f"base/runs/a/events.out.tfevents.{int(DATE + began)}.host.1.0", log)
    evaluate(root / "evals/results_1.json", "results/base")
    evaluate(root / "evals/results_2.json", "results/base/checkpoint-10")
    unread = lite.ingest(root).unread
    assert list(board(lite)) == ["base@10", "base@20"][:expected]
    assert [each.kind for each in unread] == ["outdated lm-eval result"] * (2 - expected)


@pytest.mark.parametrize(
    ("written", "saved", "expected"), [(1, -100, 1), (1, 100, 0), (5000, 5001, 1)]
)
def test_weights_without_times_that_were_overwritten_since(lite, root, written, saved, expected):
    """The last case is a copy of the tree, whose modification times say nothing."""
    models.safetensors(model := root / "soup/model.safetensors", body=models.weights(2))
    os.utime(model, (DATE + saved,) * 2)
    os.utime(evaluate(root / "evals/results_1.json", "results/soup"), (DATE + written,) * 2)
    unread = lite.ingest(root).unread
    assert len(board(lite)) == expected
    assert [each.kind for each in unread] == ["outdated lm-eval result"] * (1 - expected)


def test_a_model_of_another_size_and_a_cut_off_file(lite, root):
    evaluate(root / "evals/results_1.json", "results/base", model_num_parameters=9000)
    cut = evaluate(root / "evals/results_2.json", "results/base")
    cut.write_bytes(cut.read_bytes()[:400])
    report = lite.ingest(root)
    assert [each.kind for each in report.unread] == ["outdated lm-eval result"]
    assert [each.location for each in report.problems] == [str(cut)]


def test_a_value_that_is_no_number_and_an_empty_file_are_named(lite, root):
    evaluate(root / "evals/results_1.json", "results/base", float("nan"))
    write(root / "evals/results_2026-01-02T03-04-05.6.json", "")
    assert [each.cause for each in lite.ingest(root).problems] == [
        "no finite number, and so no result, for toy_add/acc",
        "the file is empty",
    ]
    assert [each.benchmark for each in lite.benchmarks()] == ["toy_add/brier_score"]


def test_explain_names_the_model(lite, root):
    (row,) = lite.explain(evaluate(root.parent / "evals/results_1.json", "results/base"))
    assert row.detail == "2 results of results/base"


def test_a_gguf_file_and_not_the_folder_around_it(lite, root):
    gguf = next((Path(__file__).parents[1] / "data").rglob("*.gguf"))
    shutil.copy(gguf, root / "base/q8.gguf")
    arguments = {"pretrained": "results/base", "gguf_file": "q8.gguf"}
    evaluate(root / "evals/results_1.json", arguments, model_num_parameters=None)
    evaluate(root / "evals/results_2.json", "results/base", 0.6)
    lite.ingest(root)
    assert [(each.run, each.value) for each in lite.leaderboard(ACC)] == [
        ("base", 0.6),
        ("base/q8", 0.5),
    ]


def test_score_from(anywhere, root, tmp_path, monkeypatch):
    anywhere.ingest(root)
    monkeypatch.chdir(root.parent)
    assert anywhere.score_from(evaluate(tmp_path / "downloads/a/b.json", "results/base")) == 2
    hub = evaluate(tmp_path / "hub.json", "org/base", 0.7)
    with pytest.raises(NotFoundError, match="'org/base', is no checkpoint on record"):
        anywhere.score_from(hub)
    with pytest.raises(ConflictError, match="not those evaluated"):
        anywhere.score_from(evaluate(tmp_path / "c.json", "results/base", model_num_parameters=9))
    anywhere.score_from(hub, ref="base@10")
    assert board(anywhere) == {"base@10": 0.7, "base@20": 0.5}


def test_commands_show_the_standard_error(lite, root):
    lite.ingest(root)
    command.run(lite.database, "score", "base@10", "--from", evaluate(root / "a.json", "x"))
    for words in (("leaderboard", ACC), ("score", "base@10"), ("show", "base")):
        assert "standard_error" in command.run(lite.database, *words).stdout


@pytest.mark.parametrize("tree", ["families", "post-training"])
def test_real_results_are_on_the_right_model(lite, shared, tree):
    root = shared / "trained" / tree / "results"
    truth = json.loads((root.parent / "truth.json").read_text())["evaluations"]
    if isinstance(truth, dict):
        truth = [
            {"file": file, "model": each["model"], "task": task, "metric": "acc", "value": value}
            for file, each in truth.items()
            for task, value in each["results"].items()
        ]
    assert not [each for each in lite.ingest(root).unread if "result" in each.kind]
    results = "evaluations JOIN {} USING (checkpoint_id) WHERE source LIKE '%results_2%'"
    rows = lite.sql("SELECT location, benchmark, value FROM " + results.format("checkpoint_files"))
    found = {(str(Path(at).parent), name, value) for at, name, value in rows.rows}
    stated = {(str(root / e["model"]), f"{e['task']}/{e['metric']}", e["value"]) for e in truth}
    assert stated <= found
    distinct = "SELECT DISTINCT weights_digest, benchmark FROM " + results.format("checkpoints")
    assert len(lite.sql(distinct).rows) == len(truth)
