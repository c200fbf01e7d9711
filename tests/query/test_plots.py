"""Curves and reports as the page gets them."""

import math

from registry import Registry
from registry.api import views
from tests.ingest.moments import table_run
from tests.ingestors.folders import write


def logging(folder, seed, values):
    rows = "".join(f"{step},{value}\n" for step, value in enumerate(values, 1))
    write(table_run(folder, seed, 1) / "metrics.csv", f"step,val_loss\n{rows}")


def test_only_points_up_to_the_fork_count_and_a_lone_nan_is_named(database, tmp_path):
    values = [math.nan if step == 7002 else step % 5 for step in range(1, 20_001)]
    logging(tmp_path / "results" / "parent", 1, values)
    logging(tmp_path / "results" / "child", 2, range(100))
    with Registry(database) as registry:
        registry.ingest(tmp_path / "results")
        registry.link("child", "parent", step=200)
        (line,) = views.plot_curves(registry, ["child"], "val_loss", ancestors=True)
        (whole,) = views.plot_curves(registry, ["parent"], "val_loss", ancestors=False)
    assert [len(each.steps) for each in line.lines] == [200, 100]
    assert whole.is_sampled
    assert whole.warnings == ["In parent it is NaN or infinite, first at step 7,002."]


def test_a_kept_report_learns_of_files_that_were_not_read(lite, lab):
    lab.train("a")
    lite.ingest(lab.root)
    assert views.cached_report(lite, "game").report is views.cached_report(lite, "game").report
    write(lab.root / "loose" / "model.h5", b"\x89HDF\r\n\x1a\n")
    lite.ingest(lab.root)
    assert views.cached_report(lite, "game").report.gaps == lite.report("game").gaps != ()
