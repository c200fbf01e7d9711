"""A sweep's pictures, and the selection of runs in them."""

from playwright.sync_api import expect

from tests.page.steps import button, field, link, rows
from tests.sweeps import Sweep


def test_a_drag_along_an_axis_selects_runs(page):
    page.goto("sweep?project=sweep")
    runs = rows(page, "runs of the sweep")
    expect(runs).to_have_count(12)
    expect(runs.first).to_contain_text("rate4")
    expect(page.locator(".scatters circle")).to_have_count(12)
    axis = page.locator("[data-axis$=rate]").bounding_box()
    middle = axis["x"] + axis["width"] / 2
    page.mouse.move(middle, axis["y"] + axis["height"] / 2)
    page.mouse.down()
    page.mouse.move(middle, axis["y"] + axis["height"], steps=3)
    page.mouse.up()
    expect(runs).to_contain_text(["rate2"] * 3 + ["rate1"] * 3)
    page.reload()
    expect(page.locator("polyline.picked")).to_have_count(6)
    expect(page.locator("circle.picked")).to_have_count(6)
    button(page, "Clear the selection").click()
    expect(runs).to_have_count(12)


def test_runs_are_selected_by_keyboard_and_compared(page):
    page.goto("sweep?project=sweep")
    page.get_by_text("Select by value").click()
    page.get_by_label("rate from").select_option(label="4")
    expect(rows(page, "runs of the sweep")).to_have_count(3)
    link(page, "Compare these").click()
    expect(rows(page, "compared runs")).to_contain_text(["rate4"] * 3)


def test_scores_that_cannot_be_compared_are_drawn_apart(page):
    page.goto("sweep?project=game")
    field(page, "Comparable runs").select_option(label="game: val_loss (1)")
    expect(rows(page, "runs of the sweep")).to_contain_text(["long"])


def test_runs_without_a_score_are_counted(page):
    page.goto("sweep?where=project = sweep or name = soup")
    expect(page.get_by_text("Left out for want of a score: 1 of 13 runs")).to_be_visible()


def test_no_label_of_an_axis_is_cut_into_another_value(page, site, tmp_path):
    sweep = Sweep(tmp_path / "large")
    for tokens, data in ((10**9, "corpus_of_march_v10"), (2 * 10**10, "corpus_of_march_v14")):
        sweep.run({"tokens": tokens, "mix": data}, 3, seed=0, name=data)
    site.registry.ingest(sweep.root, project="large")
    page.goto("sweep?project=large")
    for picture in (".parallel", ".scatters"):
        expect(page.locator(f"{picture} text")).to_contain_text(["1B", "20B"])
    label = page.locator(".scatters text", has_text="v14")
    assert label.evaluate("text => text.getBBox().x + text.getBBox().width") <= 320
