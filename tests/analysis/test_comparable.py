"""Only what is comparable is ranked, and a leader is named only on evidence."""

import json
import math

import pytest

from registry.curves.smoothing import SteadyCurve
from tests import command
from tests.ingestors.folders import save, write


def train(root, name, settings, points=12, **levels):
    """A loop whose curves wobble around these levels, and whose model is far from the others."""
    rows = [
        [10 * n, *(level + math.sin(7 * n) / 200 for level in levels.values())]
        for n in range(1, points + 1)
    ]
    lines = (",".join(map(str, row)) for row in (["step", *levels], *rows))
    write(root / name / "metrics.csv", "\n".join(lines) + "\n")
    write(root / name / "config.json", settings)
    save(root / name / f"model_{10 * points}.pt", 4 ** len([*root.iterdir()]), step=10 * points)


def test_losses_of_different_objectives_are_never_ranked_together(anywhere, tmp_path):
    for name, more, loss in (
        ("plain", {}, 0.5),
        ("zero", {"label_smoothing": 0.0}, 0.4),
        ("smooth", {"label_smoothing": 0.1}, 0.9),
        ("dpo", {"loss_type": "sigmoid"}, 0.1),
    ):
        train(tmp_path, name, {"dataset": "cifar", "lr": 0.1, **more}, val_loss=loss)
    anywhere.ingest(tmp_path)
    expected = {
        None: ["zero", "plain"],
        "label_smoothing=0.1": ["smooth"],
        "loss_type=sigmoid": ["dpo"],
    }
    rankings = anywhere.report().rankings
    assert {r.objective: [c.run for c in r.candidates] for r in rankings} == expected
    assert [r.leader for r in rankings] == ["zero@120", None, None]
    assert [(g.runs[0], g.rank) for g in anywhere.compare() if g.objective] == [
        ("smooth", 1),
        ("dpo", 1),
    ]
    assert [run.name for run in anywhere.runs(sort="steady")] == ["smooth", "dpo", "zero", "plain"]
    assert {run for e in anywhere.effects() for run in e.runs_before + e.runs_after} == {
        "zero",
        "plain",
    }


def test_losses_on_unknown_data_have_no_leader(lite, tmp_path):
    train(tmp_path, "a", {"lr": 0.1, "eval_steps": 5}, val_loss=0.5)
    train(tmp_path, "b", {"lr": 0.2, "eval_steps": 9}, val_loss=2)
    lite.ingest(tmp_path)
    (ranking,) = lite.report().rankings
    assert (ranking.leader, ranking.mattered) == (None, ())
    assert [each.why for each in ranking.candidates] == ["", ""]
    assert ranking.remarks[0].startswith("No leader. Their files name no dataset")
    assert lite.compare()[0].caveat == ranking.caveat
    assert " best " not in command.run(lite.database, "compare").stdout.splitlines()[2]
    assert (lite.effects()[0].settings, len(lite.effects().warnings)) == (("lr",), 1)


@pytest.mark.parametrize(("key", "has_leader"), [("lr", True), ("rate", False)])
def test_percent_does_not_lead_over_another_scripts_fractions(lite, tmp_path, key, has_leader):
    train(tmp_path, "percent", {"dataset": "cifar", "lr": 0.1}, val_acc=67)
    train(tmp_path, "low", {"dataset": "cifar", key: 0.2}, val_acc=0.83)
    lite.ingest(tmp_path)
    assert bool(lite.report().rankings[0].leader) == has_leader
    assert ("percent" in (lite.compare()[0].caveat or "")) != has_leader


def test_a_benchmark_goes_first_and_disagreements_are_told(lite, tmp_path):
    train(tmp_path, "a", {"dataset": "d", "label_smoothing": 0.1}, val_acc=0.9, val_loss=0.8)
    train(tmp_path, "b", {"dataset": "d"}, val_acc=0.8, val_loss=0.4)
    write(tmp_path / "a" / "eval_results.json", {"best_val_acc": 0.9})
    lite.ingest(tmp_path)
    lite.score("a@120", "arena/win_rate", 0.2)
    lite.score("b@120", "arena/win_rate", 0.3)
    arena, accuracy = lite.report().rankings
    assert (arena.metric, accuracy.leader) == ("arena/win_rate", "a@120")
    assert arena.remarks == ("Other measures disagree, and put first: a@120 by val_acc.",)
    assert accuracy.remarks[0].startswith("val_loss says the opposite")
    assert accuracy.remarks[0].endswith("because of label_smoothing=0.1.")


def test_a_metric_of_the_task_goes_before_the_loss_that_the_trainer_went_by(lite, tmp_path):
    for name, accuracy, loss in (("a", 0.9, 0.8), ("b", 0.8, 0.4)):
        history = [
            {"step": n, "eval_loss": loss - n / 1e3, "eval_accuracy": accuracy + n / 1e3}
            for n in range(1, 9)
        ]
        state = {"global_step": 8, "log_history": history, "best_metric": history[-1]["eval_loss"]}
        state["best_model_checkpoint"] = f"{name}/checkpoint-8"
        write(tmp_path / name / "checkpoint-8" / "trainer_state.json", state)
        save(tmp_path / name / "checkpoint-8" / "pytorch_model.bin", accuracy)
    lite.ingest(tmp_path)
    found = [(r.metric, r.candidates[0].ref, r.leader) for r in lite.report().rankings]
    assert found == [("eval/accuracy", "a@8", "a@8"), ("eval/loss", "b@8", None)]


def test_short_curves_do_not_sound_sure(lite, tmp_path):
    train(tmp_path, "a", {"lr": 1}, points=4, val_acc=0.9)
    train(tmp_path, "b", {"lr": 2}, points=5, val_acc=0.5)
    lite.ingest(tmp_path)
    (ranking,) = lite.report().rankings
    assert ranking.leader is None
    assert [each.why for each in ranking.candidates] == [
        "top score, but no clear lead; only 4 points",
        "only 5 points",
    ]


@pytest.mark.parametrize("sign", [1, -1])
def test_a_steady_score_does_not_overshoot_the_end_of_a_curve(sign):
    values = [sign * value for value in (0.9, 0.2, 0.4, 0.6, 0.7, 0.75, 0.77, 0.78)]
    assert 0.75 < sign * SteadyCurve(list(enumerate(values))).at(7).value <= 0.78


def test_no_setting_is_credited_beside_another_starting_point(lite, tmp_path):
    for name, model, rate in (("a", "org/small", 1), ("b", "org/large", 1), ("c", "org/tiny", 2)):
        train(tmp_path, name, {"model_name_or_path": model, "lr": rate}, val_acc=rate / 3)
    lite.ingest(tmp_path)
    assert lite.lineage("a")[0].is_external
    assert [each.settings for each in lite.effects()] == [("model_name_or_path",)]


@pytest.mark.parametrize("keeps_initial", [True, False])
def test_a_schedule_is_no_change_of_the_learning_rate(lite, tmp_path, keeps_initial):
    for name, rate, decayed in (("a", 0.005, 0.0045), ("b", 0.005, 0.0), ("c", 0.01, 0.001)):
        group = {"lr": decayed, "params": [0]} | ({"initial_lr": rate} if keeps_initial else {})
        optimizer = {"state": {}, "param_groups": [group]}
        save(tmp_path / name / "model_9.pt", decayed, step=9, optimizer_state_dict=optimizer)
        write(tmp_path / name / "config.json", {"lr": rate, "layers": 2})
    lite.ingest(tmp_path)
    assert lite.optimizer_groups("a")[0].lr == 0.0045
    assert lite.diff("a", "b") == []
    assert {(each.before, each.after) for each in lite.diff("a", "c")} == {("0.005", "0.01")}


def test_a_loss_never_takes_the_direction_of_the_checkpoints_own_score(lite, tmp_path):
    rows = [
        {"epoch": n, "val_loss": 1 / n, "val_word_acc": n / 10, "val_letter_acc": n / 9}
        for n in range(1, 9)
    ]
    write(tmp_path / "a" / "history.json", rows)
    save(tmp_path / "a" / "best.pt", 1, epoch=8, best_val_word_acc=0.8)
    lite.ingest(tmp_path)
    (ranking,) = lite.report().rankings
    assert (ranking.direction, ranking.candidates[0].score) == ("max", pytest.approx(0.8, abs=0.01))
    assert lite.check(rule="got-worse") == []


def test_the_address_of_an_object_splits_no_group(lite, tmp_path):
    for seed in range(2):
        made = {"env_fn": f"<function make at 0x7f{seed}0>", f"<Net at 0x{seed}a>": {"width": 8}}
        train(tmp_path, f"r{seed}", {"lr": 1, "seed": seed, **made}, val_acc=0.5 + seed / 10)
    lite.ingest(tmp_path)
    assert [group.seeds for group in lite.compare()] == [2]


def test_the_post_training_project(lite, shared):
    lite.ingest(shared / "trained" / "post-training" / "results")
    report = lite.report()
    addition, _, losses, *alone = report.rankings
    assert (addition.metric, addition.candidates[0].ref) == ("toy_add/acc", "sft-lora@100")
    assert (addition.others[-1].run, addition.others[-1].score) == ("dpo", 0.12)
    assert {each.run for each in losses.candidates} == {"pretrain", "cpt", "ft-mid-s1", "ft-mid-s2"}
    assert {(each.leader, each.mattered) for each in report.rankings} == {(None, ())}
    assert "dpo" in {each.candidates[0].run for each in alone}
    assert not any(m.is_candidate for f in report.families for m in f.members if m.ref == "dpo")
    assert [each for each in lite.effects() if each.change is not None] == []
    assert "soup" not in {ref for group in lite.compare() for ref in group.runs}
    assert [each.key for each in lite.diff("cpt", "soup")] == []
    assert "No training wrote soup" in lite.diff("cpt", "soup").warnings[0]


def test_the_sweep_has_four_configurations_of_three_seeds(lite, shared):
    lite.ingest(shared / "trained" / "sweep" / "results")
    truth = json.loads((shared / "trained" / "sweep" / "truth.json").read_text())
    groups = lite.compare(where="name ~ sweep/", metric="test_acc")
    assert [(sorted(group.settings), group.seeds) for group in groups] == [(["lr", "wd"], 3)] * 4
    for group in groups:
        assert group.score == pytest.approx(sum(truth[ref]["test_acc"] for ref in group.runs) / 3)
    assert lite.report().rankings[1].mattered[0].startswith("lr 0.002 -> 0.1: better")
