"""A sweep's pictures, and the selection of runs in them."""

from playwright.sync_api import expect

from tests.page.steps import button, field, link, rows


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
