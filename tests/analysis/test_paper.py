"""Comparisons as they go into a paper: metrics, groups, tables and figures."""

import re
import shutil
import subprocess
from itertools import pairwise

import pytest
from markdown_it import MarkdownIt

from registry import ExportError, InvalidInputError, NotFoundError
from registry.export import figures
from tests import command
from tests.conftest import lacks
from tests.ingestors.folders import save, write

NASTY = r"[a]_b & 5% $x$ #1 {c} ~^\ <b>|--*`"


def train(root, name, settings, val, test=None, results=None):
    """A loop with a validation and a test curve, and a model at each step that has a result."""
    rows = zip(range(10, 1000, 10), val, test or val, strict=False)
    table = "".join(f"{step},{a},{b}\n" for step, a, b in rows)
    write(root / name / "metrics.csv", f"step,val_acc,test/acc\n{table}")
    write(root / name / "config.json", settings)
    for step in results or ():
        save(root / name / f"model_{step}.pt", hash((name, step)) % 9973, step=step)
    if results:
        lines = "".join(f"{step},{value}\n" for step, value in results.items())
        write(root / name / "eval_results.csv", f"step,final_acc\n{lines}")


@pytest.fixture
def study(tmp_path):
    """Validation peaks at step 20, and the test set at 30. The larger rate adds 10 to both."""
    root = tmp_path / "results"
    for job, (lr, seed) in enumerate((lr, seed) for lr in (0.1, 0.2) for seed in range(3)):
        settings = {"lr": lr, "seed": seed, "gpu": job % 4, "SLURM_JOB_ID": job, "note": NASTY}
        val, test = (
            [value + 100 * lr + seed for value in curve] for curve in ([40, 60, 50], [30, 45, 70])
        )
        train(root, f"r{job}", settings, val, test, {20: test[1], 30: test[2]})
    return root


def test_a_model_is_selected_on_validation_and_reported_on_test(anywhere, study):
    anywhere.ingest(study)
    best, other = anywhere.compare(metric=["max(val_acc)", "test/acc", "final_acc"])
    assert (best.settings, best.count, best.step) == ({"lr": "0.2"}, 3, None)
    assert (best.metric, best.score, best.statistic) == (
        "max(val_acc)",
        81,
        "its highest logged value",
    )
    assert (best.low, best.high) == pytest.approx((81 - 2.484, 81 + 2.484), abs=1e-3)
    assert [each.score for each in best.summaries] == [81, 66, 66]
    assert (other.values["final_acc"], other.difference) == (56, -10)
    assert other.verdict == "beyond seed noise"
    alone = anywhere.compare(metric="final_acc")[0]
    assert (alone.score, alone.statistic) == (91, "the best result among its checkpoints")


def test_a_metric_means_what_it_means_for_runs(lite, study):
    lite.ingest(study)
    for name in ("max(val_acc)", "min(test/acc)", "last(val)", "final_acc", "best_score", "steps"):
        listed = {run.ref: run.values[name] for run in lite.runs(columns=[name])}
        compared = {m.ref: m.score for group in lite.compare(metric=name) for m in group.measured}
        assert compared == listed
    with pytest.raises(NotFoundError, match="Try final_acc"):
        lite.compare(metric="finl_acc")
    for wrong in ({"metric": "max(val_acc)", "step": 20}, {"metric": "status"}, {"by": ["lrr"]}):
        with pytest.raises(InvalidInputError):
            lite.compare(**wrong)


def test_a_seed_that_crashed_does_not_drag_down_its_group(lite, study):
    write(study / "crashed" / "config.json", {"lr": 0.2, "seed": 7, "note": NASTY})
    lines = "".join(f"step {step} val_acc: {step}.5\n" for step in (1, 2, 3))
    write(
        study / "crashed" / "train.log", f"{lines}Traceback (most recent call last):\nKeyError: 1\n"
    )
    lite.ingest(study)
    best = lite.compare(metric="max(val_acc)")[0]
    assert (best.score, [(e.ref, e.reason) for e in best.left_out]) == (
        81,
        [("crashed", "unfinished")],
    )


def test_by_and_ignore_choose_the_groups(anywhere, study):
    anywhere.ingest(study)
    by_seed = anywhere.compare(metric="max(val_acc)", by=["seed"])
    assert [(g.settings, g.score) for g in by_seed] == [
        ({"seed": str(n)}, 75 + n) for n in (2, 1, 0)
    ]
    assert "differ in lr" in by_seed.warnings[0]
    assert [g.count for g in anywhere.compare(ignore=["learning_rate"])] == [6]
    assert len(anywhere.compare(by=["lr", "gpu"])) == 6
    with pytest.raises(InvalidInputError, match="Did you mean note"):
        anywhere.compare(ignore=["notes"])


def test_ignoring_a_setting_hides_no_other_whose_name_ends_alike(lite, tmp_path):
    for job in range(2):
        settings = {"arch": "a", "decay": job + 1, "weight_decay": job + 1}
        train(tmp_path / "results", f"r{job}", settings, [40 + job, 60, 50])
    lite.ingest(tmp_path / "results")
    [warning] = lite.compare(by=["arch"], ignore=["decay"]).warnings
    assert "differ in weight_decay," in warning


def test_a_table_for_a_paper_has_one_figure_for_each_metric(lite, study):
    lite.ingest(study)
    asked = ["compare", "--metric", "max(val_acc)", "--metric", "final_acc", "--format"]
    latex = " ".join(command.run(lite.database, *asked, "latex").stdout.split())
    assert r"lr & seeds & max(val\_acc) & final\_acc \\" in latex
    assert r"0.2 & 3 & 81.0 $\pm$ 2.5 & 66.0 $\pm$ 2.5 \\" in latex
    assert r"95\% interval" in latex
    assert "final_acc_low" in command.run(lite.database, *asked, "csv").stdout


def test_users_text_stays_text_in_markdown_and_in_a_notebook(lite, study):
    lite.ingest(study)
    text = command.run(lite.database, "runs", "-c", "note", "--format", "markdown").stdout
    cells = [t.children for t in MarkdownIt().enable("table").parse(text) if t.type == "inline"]
    assert ["".join(part.content for part in cell) for cell in cells].count(NASTY) == 6
    for result in (lite.runs(columns=["note"]), lite.sql("SELECT * FROM params"), lite.show("r0")):
        assert "&lt;b&gt;" in result._repr_html_()
        assert "<b>" not in result._repr_html_()


@pytest.mark.slow
def test_latex_compiles(lite, study, tmp_path):
    if not shutil.which("pdflatex"):
        lacks("pdflatex is not installed")
    lite.ingest(study)
    asked = (["compare"], ["effects"], ["sql", "SELECT value, -1.5 FROM params WHERE key = 'note'"])
    tables = "".join(command.run(lite.database, *a, "--format", "latex").stdout for a in asked)
    opening = r"\documentclass{article}\usepackage{booktabs}\begin{document}"
    write(tmp_path / "paper.tex", f"{opening}\n{tables}\\end{{document}}")
    line = ["pdflatex", "-halt-on-error", "paper.tex"]
    done = subprocess.run(line, cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout


def test_figures_have_seed_bands_and_overwrite_only_figures(lite, study, tmp_path):
    lite.ingest(study)
    for arguments, bands in ((["compare"], 2), (["curve", "r0"], 1)):
        command.run(lite.database, *arguments, "--plot", tmp_path / "x.svg")
        drawing = (tmp_path / "x.svg").read_text()
        assert len(re.findall(r'<g id="\w*PolyCollection', drawing)) == bands
    assert "mean of 3 seeds" in drawing
    groups = lite.compare(metric="final_acc", by=["lr", "note"])
    for name, start in (("x.png", b"\x89PNG"), ("x.PDF", b"%PDF")) * 2:
        lite.plot(groups, tmp_path / name)
        assert (tmp_path / name).read_bytes().startswith(start)
    write(study / "results.png", "a trainer's")
    with pytest.raises(ExportError, match="left as it is"):
        lite.plot(groups, study / "results.png")
    with pytest.raises(InvalidInputError, match=r"x\.png"):
        lite.plot(groups, tmp_path / "x.jpg")


def test_long_labels_of_a_figure_do_not_overlap(lite, tmp_path):
    for n in range(8):
        settings = {f"a_rather_long_name_{key}": n for key in "abcd"}
        train(tmp_path, f"r{n}", settings, [1, 2, 3 + n], [1, 2, 3])
    lite.ingest(tmp_path)
    figure = figures.of_groups(lite.compare(metric="max(val_acc)"))
    figure.draw_without_rendering()
    boxes = [label.get_window_extent() for label in figure.axes[0].get_yticklabels()]
    assert len(boxes) == 8
    assert not any(a.overlaps(b) for a, b in pairwise(boxes))


def test_a_further_metric_that_disagrees_is_named(lite, tmp_path):
    train(tmp_path, "a", {"lr": 1}, [1, 2, 9], [1, 2, 3])
    train(tmp_path, "b", {"lr": 2}, [1, 2, 8], [1, 2, 4])
    lite.ingest(tmp_path)
    text = command.run(lite.database, "compare", "--metric", "max(val_acc),test/acc").stdout
    assert "test/acc disagrees: by it, the group of rank 2 comes first." in text
