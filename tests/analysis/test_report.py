"""What a report says. tests/export/test_report_files.py has how it is written."""

import math
from dataclasses import replace

import pytest

from registry import NotFoundError
from registry.analysis.report.mattered import summarize_effects
from tests import command
from tests.conftest import EXAMPLES
from tests.ingest.moments import table_run
from tests.ingestors.folders import save, write
from tests.sweeps import Sweep


def level(height):
    return lambda step: height + math.sin(step) / 50


def leaders(ranking):
    return [each.run for each in ranking.candidates]


def test_the_models_to_consider_can_be_loaded_and_were_trained_long_enough(anywhere, lab):
    for name, height in (("good", 2), ("fair", 1), ("gone", 3)):
        lab.train(name, 2000, reward=level(height))
    lab.train("brief", 100, reward=level(9))
    lab.copy("good", "good_backup")
    for model in (*(lab.root / "gone").rglob("*.pt"), *(lab.root / "gone").rglob("*.onnx")):
        model.unlink()
    anywhere.ingest(lab.root)

    (ranking,) = anywhere.report().rankings
    assert leaders(ranking) == ["good", "fair"]
    first, second = ranking.candidates
    assert first.ref == anywhere.resolve("good@steady").ref
    assert first.score == pytest.approx(2, abs=0.03)
    assert second.why == "clearly behind"
    assert [(each.run, each.why) for each in ranking.others] == [
        ("brief", "too short to judge"),
        ("gone", "no scored model to load"),
        ("good_backup", ""),
    ]
    assert [remark.rpartition(": ")[2].split()[0] for remark in ranking.remarks] == [
        "gone",
        "brief.",
    ]


def falling(folder, first_step, best=1):
    """A run whose loss only rises, with a model at each of its points."""
    steps = range(first_step, 200, 10)
    losses = "".join(f"{step},{best + step / 50 + math.sin(step) / 99}\n" for step in steps)
    write(folder / "metrics.csv", f"step,val_loss\n{losses}")
    for step in steps:
        save(folder / f"model_{step}.pt", best + len(folder.name) + step / 512, step=step)


def test_an_untrained_start_is_not_recommended_but_an_early_best_is(lite, tmp_path):
    falling(tmp_path / "results" / "fell", 0)
    falling(tmp_path / "results" / "overfit", 10, best=2)
    lite.ingest(tmp_path / "results")
    assert len(lite.check(rule="got-worse")) == 2
    report = lite.report()
    (ranking,) = report.rankings
    assert (leaders(ranking), ranking.remarks) == (["overfit"], ("Only got worse: fell.",))
    assert [each.ref for each in report.spending.dead_runs] == ["fell"]


def test_metrics_directions_and_environments_are_ranked_apart(lite, lab):
    lab.train("agent")
    for name, seed, environment in (("a", 1, "Cart"), ("b", 2, "Cart"), ("c", 0, "Swing")):
        write(table_run(lab.root / name, seed) / "config.yaml", f"lr: 1\nenv_id: {environment}\n")
    lite.ingest(lab.root)
    assert {(r.task, r.direction): leaders(r) for r in lite.report().rankings} == {
        ("Cart", "min"): ["a", "b"],
        ("Swing", "min"): ["c"],
        (None, "max"): ["agent"],
    }


def test_a_run_is_long_or_short_and_ranked_within_its_own_environment(lite, lab):
    for at, (environment, epochs) in enumerate([("Swing", 60), ("Cart", 3), ("Swing", 60)]):
        run = table_run(lab.root / f"r{at}", at, epochs, rolling=True)
        write(run / "config.yaml", f"lr: 1\nenv_id: {environment}\n")
    lite.ingest(lab.root)
    ranked = [(run.task, run.name, run.is_short) for run in lite.runs(sort="steady")]
    assert ranked == [("Cart", "r1", False), ("Swing", "r0", False), ("Swing", "r2", False)]


def test_an_effect_says_when_one_side_is_a_mean(lite, tmp_path):
    sweep = Sweep(tmp_path)
    for rate, level in ((1, 0), (1, 9), (1, 3), (2, 10)):
        sweep.run({"rate": rate}, level)
    lite.ingest(sweep.root)
    (effect,) = lite.effects()
    sentence = summarize_effects([replace(effect, verdict="too few seeds")])[1][0]
    assert "1 pair (the mean of 1 run against that of 3)" in sentence


def test_benchmarks_and_aliases(lite, lab):
    lab.train("a")
    lab.train("b")
    lite.ingest(lab.root)
    for ref, value in (("a@100", 5), ("a@200", 3), ("b@300", 4)):
        lite.score(ref, "falls", value, lower_is_better=True)
    lite.alias("production", "b@300")
    report = lite.report()
    (ranking,) = (each for each in report.rankings if each.by == "benchmark")
    assert [(each.ref, each.score) for each in ranking.candidates] == [("a@200", 3), ("b@300", 4)]
    assert [(each.alias, each.ref) for each in report.aliases] == [("production", "b@300")]


def test_a_planted_effect_is_told_and_no_other(lite, tmp_path):
    sweep = Sweep(tmp_path)
    for seed in range(4):
        for rate in (1, 2):
            for batch in (8, 16):
                luck = sweep.random.normal(0, 0.2)
                sweep.run({"rate": rate, "batch": batch}, 3 * rate + luck, seed=seed)
    lite.ingest(sweep.root)
    (ranking,) = lite.report().rankings
    (effect,) = ranking.effects
    assert effect.change == pytest.approx(3, abs=0.5)
    assert ranking.mattered[0].startswith("rate 1 -> 2: better, +")
    assert ranking.mattered[1] == "1 change within seed noise (of batch)."


def test_a_family_keeps_its_deleted_root_and_what_each_fork_changed(lite, lab):
    lab.train("root", 300, marked=False)
    lab.train("child", 200, parent="root", rate=1e-4, marked=False)
    lab.train("grandchild", 100, parent="child", rate=1e-4, marked=False)
    lab.train("loner")
    lite.ingest(lab.root)
    lab.delete("root")
    lite.ingest(lab.root)
    report = lite.report()
    (family,) = report.families
    assert [(each.ref, each.start, each.end) for each in family.members] == [
        ("root", 0, 300),
        ("child", 300, 500),
        ("grandchild", 500, 600),
    ]
    assert family.members[0].origin == "missing"
    assert family.members[1].origin.startswith("initialized at 300; learning_rate 0.0003 -> 0.0001")
    assert (report.runs, report.absent_runs) == (3, 1)


def test_a_long_line_is_cut_without_a_false_parent(lite, lab):
    for number in range(20):
        lab.train(f"r{number:02}", 100, parent=f"r{number - 1:02}" if number else None)
    lite.ingest(lab.root)
    (family,) = lite.report().families
    assert (family.runs, family.generations, len(family.members)) == (20, 20, 16)
    names = {each.run_id: int(each.ref[1:]) for each in family.members}
    for each in family.members[1:]:
        between = names[each.run_id] - names[each.parent_run_id] - 1
        assert each.origin.startswith(f"through {between} more" if between else "initialized")


def test_a_copy_adds_only_the_hours_that_it_trained(lite, lab):
    lab.train("first", 1000)
    lite.ingest(lab.root)
    alone = lite.report().spending.hours
    assert alone == pytest.approx(100 / 3600, rel=0.03)
    lab.copy("first", "backup")
    lab.copy("first", "longer")
    lab.resume("longer", 500, keep=99)
    lite.ingest(lab.root)
    assert lite.report().spending.hours == pytest.approx(1.5 * alone, rel=0.03)


def test_dead_runs_are_those_that_nothing_needs(anywhere, lab):
    for name in ("fell", "noted", "forked", "aliased"):
        falling(lab.root / name, 0)
    for name in ("child", "long", "longer"):
        lab.train(name, 2000)
    lab.train("false_start", 100, settings={"max_steps": 2000})
    lab.train("meant_to_be_short", 100)
    anywhere.ingest(lab.root)
    anywhere.link("child", "forked@0")
    anywhere.note("noted", "shows the bug")
    anywhere.alias("baseline", "aliased")

    spending = anywhere.report().spending
    assert {each.ref: each.cause for each in spending.dead_runs} == {
        "fell": "only got worse",
        "false_start": "stopped almost at once",
    }
    usual, more = (anywhere.reclaimable(dead=dead) for dead in (False, True))
    assert spending.reclaimable == sum(file.size for file in usual)
    assert sum(each.size for each in spending.dead_runs) == sum(f.size for f in more) - sum(
        f.size for f in usual
    )
    assert not [file for file in anywhere.reclaimable("fell", dead=True, kept=True) if file.reason]


def test_projects_are_reported_together_or_alone(lite, lab):
    lab.train("only")
    write(lab.root / "only" / "Agent" / "Agent-900.pt", "not a model")
    lite.ingest(lab.root)
    lite.ingest(EXAMPLES, project="demo")
    both, game, demo = lite.report(), lite.report("game"), lite.report("demo")
    assert (both.projects, both.runs) == (("demo", "game"), game.runs + demo.runs)
    assert {ranking.project for ranking in both.rankings} == {"demo", "game"}
    assert any("ingest_problems" in gap for gap in game.gaps)
    assert not any("ingest_problems" in gap for gap in demo.gaps)
    assert lite.report(where="name = roller_v2").runs == 1
    with pytest.raises(NotFoundError, match="Try demo"):
        lite.report("demos")


def test_each_warning_of_check_is_counted(example):
    rules = {}
    for finding in example.check(severity="warning"):
        rules.setdefault(finding.rule, set()).add(finding.run_id)
    assert rules
    assert {each.rule: each.runs for each in example.report().concerns} == {
        rule: len(runs) for rule, runs in rules.items()
    }


def test_an_empty_registry(lite):
    assert "No run has a point or a checkpoint." in command.run(lite.database, "report").stdout


def test_a_large_project_fits_one_screen(lite, shared):
    folder = shared / "public" / "qer24__MLAgents-Snake"
    assert "registry report" in command.run(lite.database, "ingest", folder).stdout
    lines = command.run(lite.database, "report", env={"COLUMNS": "100"}).stdout.splitlines()
    assert len(lines) <= 40
    assert max(map(len, lines)) <= 100
