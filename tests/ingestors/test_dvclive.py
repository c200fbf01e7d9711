import pytest

from tests.ingestors.answers import best, column, launches, params, points, saved
from tests.ingestors.folders import FRAMEWORKS, problems, rows, runs, write


def test_a_real_run_that_was_resumed_from_an_earlier_step(lite):
    lite.ingest(FRAMEWORKS / "dvclive")
    assert params(lite, "dvclive") == {"lr": "0.1", "model.layers": "2"}
    assert launches(lite, "dvclive") == [(0, 3), (2, 5)]
    assert points(lite, "dvclive", "val/loss") == [
        (0, 1, 1),
        (0, 3, 0.5),
        (1, 3, 0.4),
        (1, 5, 2 / 7),
    ]
    assert points(lite, "dvclive", "test/accuracy") == [(1, 5, 0.75)]
    assert saved(lite, "dvclive") == {"model.pt": (5, 2 / 7)}
    assert best(lite, "dvclive") == [(5, "val/loss (curve)", "min")]
    assert problems(lite) == {}


@pytest.mark.parametrize("place", ["dvclive", "dvclive/scalars", "results/plots/metrics"])
def test_the_places_of_each_release(lite, tmp_path, place):
    write(tmp_path / place / "loss.tsv", "timestamp\tstep\tloss\n1700000000000\t0\t0.5\n")
    write(tmp_path / place / "phase.tsv", "step\tphase\n0\twarmup\n")
    write(tmp_path / place.partition("/")[0] / "report.html", "")
    lite.ingest(tmp_path)
    stored = "SELECT name, value, logged_at FROM metrics"
    assert rows(lite, stored) == [("loss", 0.5, "2023-11-14T22:13:20.000000Z")]


def test_a_summary_alone_and_a_failed_start(lite, tmp_path):
    write(tmp_path / "forest/dvclive/metrics.json", {"val": {"f1": 0.9}})
    write(tmp_path / "failed/dvclive/params.yaml", "lr: 0.1\n")
    write(tmp_path / "project/params.yaml", "lr: 0.1\n")
    write(tmp_path / "project/plots/metrics/loss.png", "")
    lite.ingest(tmp_path)
    assert column(lite, "is_empty") == {"forest/dvclive": False, "failed/dvclive": True}
    assert points(lite, "forest/dvclive", "val/f1") == [(0, 0, 0.9)]


def test_the_next_experiment_supersedes_the_last(lite, tmp_path):
    for rate in (1, 2):
        write(tmp_path / "dvclive/params.yaml", f"lr: {rate}\n")
        write(tmp_path / "dvclive/plots/metrics/loss.tsv", f"step\tloss\n0\t{rate}\n1\t0.{rate}5\n")
        lite.ingest(tmp_path)
    assert runs(lite) == {"dvclive": "dvclive"}
    assert sorted(rows(lite, "SELECT presence FROM runs")) == [("present",), ("superseded",)]


def test_a_bad_table_is_named_and_costs_only_itself(lite, tmp_path):
    write(tmp_path / "dvclive/plots/metrics/loss.tsv", "step\tloss\n0\t0.5\n")
    write(tmp_path / "dvclive/plots/metrics/acc.tsv", "epoch\tacc\n0\t0.5\n")
    lite.ingest(tmp_path)
    assert problems(lite) == {"acc.tsv": "no column is named step"}
    assert rows(lite, "SELECT name FROM metrics") == [("loss",)]


def test_a_column_of_remarks_does_not_replace_the_values(lite, tmp_path):
    table = "step\tseen\tloss\tremark\n0\t7\t0.5\tfine\n1\t8\t0.25\tfine\n"
    write(tmp_path / "dvclive/plots/metrics/train/loss.tsv", table)
    lite.ingest(tmp_path)
    assert [point.value for point in lite.curve("dvclive", "train/loss")] == [0.5, 0.25]
