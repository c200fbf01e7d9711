"""A model's story, and the answers that the page's views of models and sweeps rest on."""

import pytest

from registry import NotFoundError, Registry
from registry.api.views import list_sweeps, model_story
from tests.lineage.family import Family, shipped
from tests.sweeps import Sweep


@pytest.fixture
def traced(database, tmp_path):
    shipped(family := Family(tmp_path / "results"))
    with Registry(database) as registry:
        registry.ingest(family.root)
        yield registry


def losses(registry):
    stages = model_story(registry, "deploy/q8").stages
    return [(loss.before.ref, loss.after.ref) for stage in stages for loss in stage.losses]


def test_a_skill_is_lost_only_where_a_result_is_clearly_below_every_parents(traced):
    traced.link("tuned", "base@20")
    for ref, value in (("base@20", 0.2), ("merged", 0.9), ("soup", 0.5)):
        traced.score(ref, "sums/acc", value)
    assert losses(traced) == []  # its other parent inherits 0.2 from the base
    traced.score("tuned@20", "sums/acc", 0.54)
    assert losses(traced) == []
    traced.score("tuned@20", "sums/acc", 0.8)
    assert losses(traced) == [("tuned@20", "soup")]
    traced.set_direction("sums/acc", lower_is_better=True)
    assert losses(traced) == [("base@20", "merged"), ("base@20", "tuned@20")]


def test_a_result_from_after_the_fork_is_no_part_of_the_story(traced):
    for ref, value in (("tuned@10", 0.3), ("tuned@30", 0.9)):
        traced.score(ref, "sums/acc", value)
    stages = {stage.ref: stage for stage in model_story(traced, "half").stages}
    assert [result.ref for result in stages["tuned@20"].results] == ["tuned@10"]


def test_a_run_without_a_checkpoint_has_no_story(lite, tmp_path):
    (sweep := Sweep(tmp_path)).run({}, 1, name="curve_only")
    lite.ingest(sweep.root)
    with pytest.raises(NotFoundError, match="no checkpoint"):
        model_story(lite, "curve_only")


def test_equal_results_share_a_rank_on_every_page(traced):
    for ref, value in (("soup", 3), ("merged", 2), ("base@10", 2), ("base@20", 1)):
        traced.score(ref, "win", value)
    first = traced.leaderboard("win", limit=2)
    second = traced.leaderboard("win", limit=2, cursor=first.next_cursor)
    assert [row.rank for row in (*first, *second)] == [1, 2, 2, 4]
    assert [each.benchmark for each in traced.benchmarks(where="name = soup")] == ["win"]
    assert traced.benchmarks(where="name = lora") == []


def test_an_alias_on_a_model_means_its_checkpoint(traced):
    assert traced.alias("live", "soup").checkpoint_id == traced.checkpoints("soup")[0].checkpoint_id
    assert traced.alias("live", "half", expect="soup").ref == "half"


def test_the_denial_of_one_parent_is_undone_alone(traced):
    for parent in ("merged", "tuned"):
        traced.unlink("soup", parent)
    assert [edge.parent_run for edge in traced.reset_links("soup", "tuned")] == ["tuned"]


def test_a_sweep_has_the_settings_that_vary_and_no_seed(lite, tmp_path):
    sweep = Sweep(tmp_path, noise=0.01)
    for rate in (1, 2):
        sweep.run({"rate": rate, "width": 8}, 3 * rate, seed=rate)
    sweep.run({"rate": 9}, 1, behavior="Other")
    lite.ingest(sweep.root)
    agent, other = list_sweeps(lite)
    assert [key.split(".")[-1] for key in agent.settings] == ["rate"]
    assert [(t.values, round(t.score)) for t in agent.trials] == [([1], 3), ([2], 6)]
    assert (other.settings, len(other.trials)) == ([], 1)


def test_the_report_does_not_round_results_into_one(traced):
    for ref, value in (("soup", 1234.4), ("merged", 1233.6), ("half", 0.59996)):
        traced.score(ref, "sums/acc", value)
    figures = [each.figure for each in traced.report().rankings[0].candidates]
    assert figures == ["1234.4", "1233.6", "0.59996"]
