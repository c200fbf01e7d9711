"""Rankings of groups, and what mattered."""

import shutil

import pytest

from registry import Registry
from tests import command, sweeps
from tests.ingestors.folders import write
from tests.lab import REWARD

RATE, BEYOND = "hyperparameters.rate", "beyond seed noise"


@pytest.fixture
def sweep(tmp_path):
    return sweeps.Sweep(tmp_path, noise=0.05)


def seeded(sweep, settings, level, count=3, **options):
    return [
        sweep.run(settings, level + sweep.random.normal(0, 0.2), seed=seed, **options)
        for seed in range(count)
    ]


def reasons(rows):
    return {each.ref: each.reason for row in rows for each in row.left_out}


def test_a_lone_run_at_the_top_costs_the_other_groups_no_verdict(lite, sweep):
    for rate, level, count in ((1, 12, 1), (2, 10, 3), (3, 5, 3)):
        seeded(sweep, {"rate": rate}, level, count)
    lite.ingest(sweep.root)
    groups = lite.compare()[1:]
    assert [(g.against, round(g.difference), g.verdict) for g in groups] == [
        (1, -2, "too few seeds"),
        (2, -5, BEYOND),
    ]


def test_a_ranking_tells_luck_from_skill_and_says_who_is_left_out(registry, sweep):
    for rate, level, count in ((1, 10, 3), (2, 9.9, 3), (3, 5, 3), (4, 2, 1)):
        seeded(sweep, {"rate": rate}, level, count)
    sweep.run({"rate": 1}, 10, seed=9, points=2, name="crashed")
    registry.ingest(sweep.root)
    groups = registry.compare()
    assert [(g.rank, g.step, g.count, g.verdict) for g in groups] == [
        (1, 4000, 3, None),
        (2, 4000, 3, "within seed noise"),
        (3, 4000, 3, BEYOND),
        (4, 4000, 1, "too few seeds"),
    ]
    assert groups[2].low < 5 < groups[2].high
    assert groups[2].difference_low < -5 < groups[2].difference_high
    assert (groups[3].low, reasons(groups)) == (None, {"crashed": "ends earlier"})
    assert (groups[2].band[-1].low, len(groups[2].band)) == (groups[2].low, 25)
    assert {e.verdict for e in registry.effects() if {*e.before, *e.after} == {"1", "3"}} == {
        BEYOND
    }


def test_the_default_step_serves_most_runs(lite, sweep):
    for at, points in enumerate([1, 2, 18, 20, 21, 22, 25, 300, 400]):
        sweep.run({"rate": at}, at, points=points)
    lite.ingest(sweep.root)
    groups = lite.compare()
    assert ({g.step for g in groups}, sum(g.count for g in groups)) == ({1800}, 7)


def test_runs_that_share_no_step_are_not_ranked(lite, lab):
    for name, steps in (("a", 200), ("b", 900)):
        lab.train(name, steps, keep=1)
        next((lab.root / name).glob("Agent/events.*")).unlink()
        for old in sorted((lab.root / name).glob("Agent/Agent-*"))[:-2]:
            old.unlink()
    lite.ingest(lab.root)
    assert [(g.rank, g.step, g.count) for g in lite.compare()] == [(None, 200, 1), (None, 900, 1)]


def test_an_early_backup_does_not_stand_for_its_run(lite, sweep):
    log = next((sweep.root / sweep.run({"rate": 1}, 1, name="main")).rglob("events.*"))
    (sweep.root / "main" / "configuration.yaml").unlink()
    log = log.rename(sweep.root / "main" / log.name)
    backup = shutil.copytree(sweep.root / "main", sweep.root / "a_backup")
    next(backup.rglob("events.*")).write_bytes(log.read_bytes()[: log.stat().st_size // 4])
    lite.ingest(sweep.root)
    assert lite.lineage("main") == lite.lineage("a_backup") == []
    (group,) = lite.compare(metric="reward")
    assert ([each.ref for each in group.measured], group.step) == (["main"], 4000)


def test_an_empty_run_that_joins_no_group_is_named(lite, sweep):
    sweep.run({"rate": 1}, 1)
    sweep.run({"rate": 2}, 1, points=0, name="hollow")
    lite.ingest(sweep.root)
    assert "hollow" in lite.compare().warnings[0]


def test_repeats_of_one_seed_say_nothing_of_other_seeds(lite, sweep):
    for rate in (1, 2):
        for idle in (1, 1, 2, 2, 3, 3):
            sweep.run({"rate": rate, "idle": idle}, rate, seed=42)
    lite.ingest(sweep.root)
    assert {(g.count, g.seeds, g.low) for g in lite.compare()} == {(2, 1, None)}
    first = lite.effects()[0]
    assert (first.settings, first.pairs, first.verdict) == ((RATE,), 3, "too few seeds")


def test_tasks_are_never_held_against_each_other(lite, sweep):
    for task, rate, level in (("walk", 1, 1), ("walk", 2, 3), ("hop", 1, 500), ("hop", 3, 400)):
        seeded(sweep, {"env_name": "cheetah", "task_name": task, "rate": rate}, level)
    lite.ingest(sweep.root)
    hop, walk = "cheetah, hop", "cheetah, walk"
    for refs in ((), [run.ref for run in lite.runs()]):
        ranks = [(g.task, g.rank) for g in lite.compare(*refs)]
        assert ranks == [(hop, 1), (hop, 2), (walk, 1), (walk, 2)]
        changes = [(e.task, e.settings, round(e.change)) for e in lite.effects(*refs)]
        assert changes == [(hop, (RATE,), -100), (walk, (RATE,), 2)]


def test_a_planted_effect_is_found_and_an_idle_setting_has_none(lite, tmp_path):
    sweep = sweeps.Sweep(tmp_path)
    for at in range(6):
        sweeps.grid(sweep, f"Grid{at}", 5, points=20)
    sweeps.search(sweep, "Search", 5)
    lite.ingest(sweep.root)
    found = lite.effects()
    assert sweeps.verdicts(found) == (1, 0)
    planted = [e for e in found if e.settings == (RATE,) and e.behavior != "Search"]
    assert [(e.pairs, e.low < 5 < e.high) for e in planted] == [(6, True)] * 6


def test_settings_that_only_changed_together_are_told_together(lite, sweep):
    seeded(sweep, {"rate": 1, "batch": 8, "buffer": 80, "log_interval": 1}, 0)
    seeded(sweep, {"rate": 2, "batch": 8, "buffer": 80, "log_interval": 2}, 0)
    seeded(sweep, {"rate": 1, "batch": 16, "buffer": 160, "log_interval": 3}, 4)
    lite.ingest(sweep.root)
    assert [(e.settings, e.after, e.pairs, e.verdict) for e in lite.effects()] == [
        (("hyperparameters.batch", "hyperparameters.buffer"), ("16", "160"), 3, BEYOND),
        ((RATE,), ("2",), 3, "within seed noise"),
    ]


def test_training_for_longer_is_no_effect(lite, sweep):
    seeded(sweep, {"rate": 1}, 5, points=5)
    seeded(sweep, {"rate": 2}, 5)
    lite.ingest(sweep.root)
    (effect,) = lite.effects()
    assert (effect.step, effect.verdict) == (500, "within seed noise")


def test_forks_are_held_against_forks_of_the_same_checkpoint(lite, lab):
    for at in range(3):
        lab.train(f"base{at}", seed=at, marked=False, reward=lambda step, at=at: 10 * at)
        for name, rate, gain in (("same", 3e-4, 1), ("slow", 1e-4, 3 + at / 10)):
            options = {"seed": 42, "rate": rate, "reward": lambda _, level=10 * at + gain: level}
            lab.train(f"{name}{at}", parent=f"base{at}", marked=False, **options)
    lab.train("lone", parent="slow0", rate=1e-2, marked=False, reward=lambda step: 99)
    lite.ingest(lab.root)
    slower, lone = lite.effects()
    assert (slower.after, slower.pairs, slower.forks, slower.verdict) == (("0.0001",), 3, 3, BEYOND)
    assert slower.change == pytest.approx(2.1)
    assert (lone.after, lone.change, reasons([lone])) == (
        ("0.01",),
        None,
        {"lone": "no counterpart"},
    )


def test_a_parent_that_trained_on_is_its_forks_counterpart(lite, lab):
    lab.train("base", marked=False)
    lab.train("fork", parent="base", rate=1e-4, marked=False, reward=lambda step: 2)
    lab.resume("base", 300, marked=False)
    status = lab.root / "fork/configuration.yaml"
    write(status, status.read_text().replace("Agent/checkpoint.pt", "Agent/Agent-300.pt"))
    lite.ingest(lab.root)
    (effect,) = lite.effects()
    assert (effect.runs_before, effect.runs_after, effect.step) == (("base",), ("fork",), 300)
    assert effect.change == pytest.approx(2 - 0.6, abs=0.01)


def test_a_run_counts_only_until_its_settings_changed(lite, lab):
    lab.train("changed", rate=1e-3, marked=False, reward=lambda step: 1)
    lab.resume("changed", 300, rate=1e-4, marked=False, reward=lambda step: 9)
    lab.train("steady", 600, rate=1e-4, marked=False, reward=lambda step: 2)
    lite.ingest(lab.root)
    (effect,) = lite.effects()
    assert (effect.before, effect.step, effect.change) == (("0.001",), 300, 1)
    assert reasons(lite.effects(step=600))["changed"] == "settings changed"


def test_tables_fit_the_terminal_and_name_their_method(sweep, tmp_path):
    for rate in (1, 2):
        settings = {f"a_long_name_of_a_setting_{at}": rate * at for at in range(30)}
        for seed in range(3):
            name = f"{'a_long_name_' * 4}{rate}_{seed}"
            sweep.run(settings, 1000 * rate + seed / 7, seed=seed, name=name)
    sweep.run(settings, 0, points=2, name="crashed")
    database = tmp_path / "tables.db"
    with Registry(database) as registry:
        registry.ingest(sweep.root)
    for width, *asked in ((None, "compare"), (60, "compare", "--all"), (60, "effects")):
        done = command.run(database, *asked, env={"COLUMNS": str(width or "")})
        assert max(map(len, (done.stdout + done.stderr).splitlines())) <= (width or 100)
        words = " ".join(done.stdout.split())
        assert all(text in words for text in (f"{REWARD} (higher is better)", BEYOND, "Bonferroni"))
        assert "crashed ends at step 200" in done.stderr
