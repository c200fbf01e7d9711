"""Steady scores tell luck from skill. `python -m benchmarks steady` simulates far more runs."""

import lzma
import math
import re
from itertools import product
from pathlib import Path

import numpy as np
import pytest
from click.testing import CliRunner

from registry import Registry
from registry.cli import cli
from registry.curves.smoothing import SteadyCurve
from tests import noisy_runs
from tests.ingestors.folders import FRAMEWORKS, rows
from tests.noisy_runs import HEALTHY, NoisyRuns


@pytest.fixture
def runs(tmp_path):
    return NoisyRuns(tmp_path)


def printed(registry, *arguments):
    done = CliRunner().invoke(cli, ["--db", registry.database, *arguments], env={"COLUMNS": "400"})
    assert done.exit_code == 0, done.output
    return done.output


def rules(registry, ref):
    return {finding.rule: finding for finding in registry.check() if finding.ref == ref}


def rising(runs, points=50):
    return np.linspace(0, 5, points) + runs.random.normal(0, 0.2, points)


def test_simulated_runs(lite, runs):
    cases = list(product((*HEALTHY, "collapse"), (0.02, 0.05, 0.1, 0.2), (30, 100))) * 6
    shapes = {runs.add(*case): case[0] for case in cases}
    found = runs.outcomes(lite)
    assert noisy_runs.loss_ratio(found.values()) <= 0.2
    assert noisy_runs.warned_share([found[n] for n in found if shapes[n] == "collapse"]) >= 0.95
    assert noisy_runs.warned_share([found[n] for n in found if shapes[n] in HEALTHY]) <= 0.02
    assert 0.9 <= noisy_runs.coverage(found.values()) <= 0.99


@pytest.mark.parametrize("points", [3, 8, 15, 16, 50, 3000])
def test_a_noisy_curve_has_an_error_everywhere(points):
    values = np.random.default_rng(points).normal(5, 1, points)
    curve = SteadyCurve(list(enumerate(values)))
    assert min(curve.at(step).error for step in range(points)) > 0.3 / math.sqrt(points)


@pytest.mark.parametrize("sign", [1, -1])
def test_the_end_of_a_curve_that_levels_off_is_not_overshot(sign):
    random, steps = np.random.default_rng(0), np.arange(1, 31)
    true = sign * (1 - np.exp(-steps / 5))
    curves = (SteadyCurve(np.c_[steps, true + random.normal(0, 0.01, 30)]) for _ in range(60))
    assert np.mean([sign * (curve.at(30).value - true[-1]) for curve in curves]) < 0.005


def test_a_loss_that_began_far_above_its_level():
    curve = SteadyCurve(list(enumerate([1.4e15, 1.2e12, 26.7, 26.4, 25.6, 25.9, 25.2])))
    assert all(20 < curve.at(step).value < 60 for step in range(3, 7))


@pytest.mark.parametrize(
    "values", [[1.7e308, -1.7e308] * 10, [1.7e308, 1, 1e-300, 2, 3], [0] * 40 + [1], [5e-324, 0, 0]]
)
def test_extreme_values_have_finite_levels(values):
    with np.errstate(over="raise", invalid="raise"):
        curve = SteadyCurve(list(enumerate(values)))
    assert np.isfinite([curve.at(step) for step in range(len(values))]).all()


def test_a_lucky_score_is_best_but_not_steady(anywhere, runs):
    runs.write(rising(runs), {1000: 1.1, 2000: 9.3, 3000: 2.7, 5000: 4.8}, "a")
    anywhere.ingest(runs.root)
    best, steady = anywhere.resolve("a@best"), anywhere.resolve("a@steady")
    assert (best.checkpoint.step, best.checkpoint.score, best.checkpoint.is_best) == (2000, 9.3, 1)
    assert (steady.checkpoint.step, steady.remark) == (5000, None)
    assert steady.checkpoint.steady_score == pytest.approx(5, abs=0.2)
    assert "may have been lucky" in best.remark
    assert anywhere.show("a").behaviors[0].remark == best.remark
    assert anywhere.check(severity="warning") == []
    assert {file.step for file in anywhere.reclaimable() if file.reclaimable} == {1000, 3000}


def test_picks_within_the_noise_get_no_remark(lite, runs):
    runs.write(5 + np.resize([0.3, -0.3, 0.1, -0.1], 50), {1000: 5.2, 3000: 4.9, 5000: 5}, "a")
    lite.ingest(runs.root)
    assert lite.resolve("a@best").remark is None


def test_a_curve_without_a_checkpoint(lite, runs):
    runs.write([*range(20), *range(20, 0, -1)], {}, "a")
    lite.ingest(runs.root)
    (run,) = lite.runs()
    assert (run.best_score, run.steady_step) == (None, 2100)
    assert run.steady_score == pytest.approx(20, abs=1)


def test_a_run_that_only_got_worse(lite, runs):
    runs.write(-rising(runs), {100: 0, 5000: -5}, "worse")
    runs.write([*rising(runs), *(5 - 2 * rising(runs))], {5000: 5, 10_000: -5}, "rose")
    runs.write([], {step: -step / 100 for step in range(9000, 9700, 100)}, "late")
    lite.ingest(runs.root)
    assert [finding.ref for finding in lite.check(rule="got-worse")] == ["worse"]
    assert "Use rose@steady, not the final" in rules(lite, "rose")["final-below-best"].message
    assert "Use late@9000, not the final" in rules(lite, "late")["final-below-best"].message


def test_a_repeated_last_score_is_one_measurement(lite, runs):
    runs.write([], {1000: 76, 2000: 86, 3000: 77, 4000: 35, 4010: 35}, "a")
    lite.ingest(runs.root)
    assert lite.check(severity="warning") == []


@pytest.mark.parametrize("metric", ["Environment/Lesson Number/size", "Self-play/ELO"])
def test_a_fall_on_a_task_that_got_harder_is_no_warning(lite, lab, metric):
    for name, curve in (("harder", lambda step: step // 400), ("same", lambda step: 1)):
        lab.train(name, 1000, keep=10, reward=lambda step: -step, curves={metric: curve})
    lite.ingest(lab.root)
    assert {finding.ref for finding in lite.check(severity="warning")} == {"same"}
    assert "may not compare" in rules(lite, "harder")["final-below-best"].message


def test_no_model_left(lite, runs):
    runs.write(rising(runs), {2000: 2, 5000: 5}, "a")
    for path, expected in zip(runs.root.rglob("*.onnx"), (False, True), strict=True):
        path.unlink()
        lite.ingest(runs.root)
        assert ("no-model" in rules(lite, "a")) == expected


def test_rankings_keep_metrics_apart_and_mark_what_they_must(registry, runs):
    for name in "abc":
        runs.write(rising(runs), {2500: None, 5000: None}, name)
    runs.write([9], {100: 9}, "short")
    registry.ingest(runs.root)
    registry.ingest(FRAMEWORKS / "hf")
    for sort, field in (("score", "best_score"), ("steady", "steady_score")):
        ranked = [run for run in registry.runs(sort=sort) if getattr(run, field) is not None]
        keys = [run.score_key for run in ranked]
        assert (keys, len(set(keys))) == (sorted(keys), 3)
        assert [run.name for run in ranked if run.is_short] == ["short"]
    text = printed(registry, "runs", "--sort", "score")
    assert "By Environment/Cumulative Reward, higher is better:" in text
    assert "By eval/loss, lower is better:" in text
    for shown in (text, printed(registry, "show", "a"), printed(registry, "checkpoints", "a")):
        assert re.search(r" ~[45]\.\d+ ", shown)
        assert "~ marks a score taken from" in shown
    assert "measure different things" in printed(registry, "runs", "--sort", "-best_score")


def test_every_sb3_run_with_a_score_has_a_default_curve(lite):
    lite.ingest(FRAMEWORKS / "sb3")
    scored = [run for run in lite.runs() if run.best_score is not None]
    assert {lite.curve(run.ref)[0].name for run in scored} == {"eval/mean_reward"}
    assert None not in {run.steady_score for run in scored}


def test_hours_that_miss_a_launch_say_so(registry, lab):
    for name, lost in (("whole", None), ("first", 0), ("middle", 1)):
        folder = lab.train(name, 500)
        lab.resume(name, 500)
        lab.resume(name, 500)
        if lost is not None:
            sorted(folder.rglob("events.*"))[lost].unlink()
    lab.train("child", parent="whole")
    registry.ingest(lab.root)
    partly = "SELECT run FROM run_summary WHERE is_partly_timed ORDER BY run"
    assert rows(registry, partly) == [("first",), ("middle",)]
    assert [run.is_partly_timed for run in registry.runs(where="is_partly_timed")] == [True, True]
    assert "at least" in printed(registry, "show", "first")
    assert "at least" not in printed(registry, "show", "whole")


def test_an_upgraded_database_has_steady_scores_before_any_ingest(tmp_path):
    kept = Path(__file__).with_name("release") / "0.1.0.db.xz"
    (tmp_path / "old.db").write_bytes(lzma.decompress(kept.read_bytes()))
    with Registry(tmp_path / "old.db") as registry:
        assert registry.resolve("roller_v2@steady").checkpoint.steady_score is not None


def test_the_snake_runs(lite, shared):
    results = shared / "public/qer24__MLAgents-Snake/results"
    lite.ingest(*[results / name for name in ("SnakeDanger2", "SnakeDanger4", "Test22")])
    assert lite.check(severity="warning", rule="final-below-best") == []
    assert "which is SnakeDanger4@steady" in lite.resolve("SnakeDanger4@best").remark
    assert "remains scores the same" in rules(lite, "SnakeDanger2")["best-gone"].message
    assert [run.steps for run in lite.runs() if run.is_short] == [2392]


def test_the_untrained_model_that_is_best(lite, shared):
    lite.ingest(shared / "wild/rsl_rl/draketmoore/logs/flat_grid_adaptive/Dec10_00-58-12_")
    (finding,) = lite.check(rule="got-worse")
    assert "the untrained one, at step 0" in finding.message
