"""Charts: of one run, of several, and of groups of seeds."""

import re

import pytest
from playwright.sync_api import expect

from tests.lab import REWARD
from tests.page.site import LONG
from tests.page.steps import both, button, card, field, figure, link, rows, settled

#: Where a colour of the legend is on the canvas: its topmost pixel, as shares of the size.
PAINTED = """(figure, at) => {
  const { color } = getComputedStyle(figure.querySelectorAll(".swatch, .dot")[at]);
  const [r, g, b] = color.match(/\\d+/g);
  const canvas = figure.querySelector("canvas");
  const { width, height } = canvas;
  const { data } = canvas.getContext("2d").getImageData(0, 0, width, height);
  const hits = [];
  for (let i = 0; i < data.length; i += 4) {
    const off = Math.abs(data[i] - r) + Math.abs(data[i + 1] - g) + Math.abs(data[i + 2] - b);
    if (off < 8 && data[i + 3] > 200) hits.push([(i / 4 % width) / width, i / 4 / width / height]);
  }
  return hits[0] ?? null;
}"""


def drag(page, chart, start, end):
    chart.scroll_into_view_if_needed()
    box = chart.locator(".u-over").bounding_box()
    page.mouse.move(box["x"] + start * box["width"], box["y"] + 50)
    page.mouse.down()
    page.mouse.move(box["x"] + end * box["width"], box["y"] + 50, steps=3)
    page.mouse.up()


def test_many_metrics_share_a_search_a_cursor_and_a_zoom(page):
    page.goto("runs/plain")
    expect(page.get_by_text("7 of 10 metrics")).to_be_visible()
    button(page, "More metrics").click()
    expect(page.locator(".chart canvas")).to_have_count(10)
    field(page, "Metrics").fill("extra m8 | cumul")
    expect(page.locator("figcaption")).to_have_text([REWARD, "Extra/m8"])
    first, second = figure(page, REWARD), figure(page, "Extra/m8")
    first.get_by_role("img").press("Home")
    page.keyboard.press("ArrowRight")
    expect(second.locator(".legend")).to_have_text("plain 6 at step 200")
    expect(second.locator(".u-cursor-x")).not_to_have_class(re.compile("u-off"))
    drag(page, first, 0.3, 0.7)
    expect(page.get_by_text(re.compile(r"Zoomed: step 24\d to step 45\d"))).to_be_visible()
    page.reload()
    second.get_by_role("img").press("End")
    expect(first.locator(".legend")).to_contain_text("0.4 at step 400")
    button(page, "Reset zoom").click()
    second.get_by_role("img").press("End")
    expect(first.locator(".legend")).to_contain_text("0.6 at step 600")
    page.keyboard.press("+")
    expect(page.get_by_text("Zoomed")).to_be_visible()


def test_smoothing_a_log_scale_time_and_parents(page):
    page.goto("runs/plain?metric=m3")
    legend = page.locator(".legend")
    page.get_by_label("Smoothing").fill("0.5")
    # Of 2, 1, 0, -1, -2 and -3, with weights that halve.
    expect(legend).to_contain_text(f"{-132 / 63:.4g} (-3 unsmoothed)")
    page.get_by_label("Smoothing").fill("0")
    page.get_by_label("Log scale").check()
    expect(page.get_by_text("leaves out values of 0 or less: 4")).to_be_visible()
    field(page, "Across").select_option("time")
    expect(legend).to_contain_text("at 50 s")
    page.goto("runs/roller_v3?metric=cumulative")
    page.get_by_label("Back through parents").check()
    expect(legend.locator("li")).to_contain_text(["roller_v1", "roller_v2", "at step 6,607"])


def test_checkpoints_are_drawn_at_their_own_scores(page):
    page.goto("runs/unlogged")
    chart = figure(page, "reward")
    expect(chart).to_contain_text("No curve of this score is on record")
    expect(chart.locator(".legend")).to_contain_text("unlogged@300, best 0.3")
    x, y = chart.evaluate(PAINTED, 0)
    assert (x > 0.9, y < 0.3) == (True, True)
    page.goto("runs/roller_v3")
    expect(figure(page, REWARD)).to_contain_text("measure different things: reward")


def test_a_lost_peak_is_named_and_seen(page):
    page.goto("runs/peaked")
    expect(rows(page, "findings").filter(has_text="lost-peak")).to_contain_text("800")
    expect(rows(page, "checkpoints")).to_have_count(5)
    expect(figure(page, REWARD).locator("canvas")).to_be_visible()
    assert 0.2 < figure(page, REWARD).evaluate(PAINTED, 0)[0] < 0.32


@both
def test_a_long_curve_is_thinned_until_it_is_zoomed(page):
    page.goto("runs/long")
    chart = figure(page, "val_loss")
    expect(chart).to_contain_text(f"an even sample of {LONG:,} points")
    expect(chart.locator(".legend")).to_contain_text(f"6 at step {LONG:,}")
    page.goto("runs/long?from=12345&to=12400")
    settled(page)
    expect(chart).not_to_contain_text("Means and ranges")
    chart.get_by_role("img").press("Home")
    expect(chart.locator(".legend")).to_contain_text("90 at step 12,345")


def test_twelve_runs_are_told_apart_and_grouped_by_seed(page, site):
    refs = [run.ref for run in site.registry.runs(where="project = sweep")]
    page.goto("compare?" + "&".join(f"run={ref}" for ref in refs))
    chart = figure(page, REWARD)
    expect(chart.locator(".swatch")).to_have_count(12)
    colours = chart.locator(".swatch").evaluate_all(
        "all => all.map(s => getComputedStyle(s).color)"
    )
    assert len(set(colours)) == 12
    assert all(chart.evaluate(PAINTED, at) for at in range(12))
    chart.locator(".legend li").first.hover()
    page.wait_for_function(f"figure => !({PAINTED})(figure, 5)", arg=chart.element_handle())
    groups = card(page, "4 groups")
    expect(groups.locator(".legend li")).to_contain_text(["1. rate=4", "2. rate=3", "3. rate=2"])
    expect(rows(groups, "groups").last).to_contain_text("beyond seed noise")


def test_all_runs_are_grouped_with_what_mattered(page):
    page.goto("compare?project=sweep")
    expect(rows(page, "groups")).to_have_count(4)
    expect(rows(page, "effects").first).to_contain_text("rate")
    page.get_by_label("pass this filter").fill("rate < 3")
    field(page, "At step").fill("2000")
    button(page, "Group").click()
    expect(rows(page, "groups")).to_contain_text(["2,000", "2,000"])
    expect(rows(page, "groups")).to_have_count(2)


def test_what_differs_is_what_diff_prints(page, site):
    page.goto("compare?run=plain&run=roller_v1")
    expected = site.registry.diff("plain", "roller_v1")
    expect(page.get_by_role("heading", name=f"What differs: {len(expected)}")).to_be_visible()
    only = rows(page, "differences").filter(has_text="only_here")
    if len(expected) > 50 and not only.count():
        button(card(page, "What differs"), "Next").click()
    expect(only.locator("td")).to_have_text(["settings", "only_here", "none", "(not set)"])


def test_behaviors_lacking_metrics_and_forgotten_runs_are_explained(page, site):
    gone = site.registry.show("torn").run.run_id
    site.registry.forget("torn")
    page.goto(f"compare?run=duo&run={gone}&run=long")
    expect(rows(page, "compared runs").locator("a")).to_have_text(
        ["duo/Agent", "duo/Roller", "long"]
    )
    expect(page.get_by_role("alert")).to_contain_text(f"#{gone} is left out")
    expect(page.get_by_text("Their scores measure different things")).to_be_visible()
    expect(figure(page, REWARD)).to_contain_text("Not logged by long.")
    expect(figure(page, "val_loss")).to_contain_text("Not logged by duo/Agent, duo/Roller.")
    button(page, "Remove duo/Agent").click()
    expect(rows(page, "compared runs").locator("a")).to_have_text(["duo/Roller", "long"])


def test_a_run_whose_name_is_a_number_is_not_taken_for_an_id(page):
    page.goto("compare?where=name = '2'")
    link(rows(page, "groups"), "2").click()
    expect(page.locator("h1")).to_have_text("2")
    link(page, "Compare").click()
    page.get_by_label("Add a run by name").fill("2")
    page.keyboard.press("Enter")
    expect(rows(page, "compared runs").locator("a")).to_have_text(["2"])


def test_a_selection_is_added_to_and_cleared(page):
    page.goto("runs?search=roller_v")
    for name in ("roller_v1", "roller_v2", "roller_v3"):
        field(page, f"Select {name}").check()
    button(page, "Unselect roller_v3").click()
    link(page, "roller_v3").first.click()
    page.get_by_label("Select for comparing").check()
    link(page, "Compare (3)").click()
    expect(rows(page, "compared runs")).to_have_count(3)
    button(page, "Remove roller_v1").click()
    page.go_back()  # looking at a comparison does not select its runs
    expect(rows(page, "compared runs")).to_have_count(3)
    expect(link(page, "Compare (2)")).to_be_visible()
    link(page, "Runs").click()
    link(page, "Compare 2 selected").click()
    button(page, "Clear").click()
    expect(link(page, "Compare")).to_be_visible()
    link(page, "Runs").click()
    field(page, "Select chain_00").check()
    button(page, "Clear").click()
    expect(page.get_by_role("checkbox", checked=True)).to_have_count(0)


def test_chosen_metrics_share_one_chart(page):
    page.goto("runs/plain")
    page.get_by_text("Draw metrics together").click()
    for name in ("Extra/m1", "Extra/m8"):
        field(page, "Drawn together").get_by_label(name).check()
    page.reload()
    legend = figure(page, "Together: Extra/m1, Extra/m8").locator(".legend li")
    expect(legend).to_contain_text(["Extra/m1 -5 at step 600", "Extra/m8 2 at step 600"])


def test_a_zoom_does_not_change_a_smoothed_value_and_the_legend_stays_inside_it(page):
    legend = page.locator(".legend")
    page.goto("runs/plain?metric=m3&smooth=0.5&from=350&to=550")
    # Of 2, 1, 0, -1 and -2, with weights that halve.
    expect(legend).to_contain_text(f"{-36 / 31:.4g} (-2 unsmoothed) at step 500")
    page.goto("runs/long?smooth=0.99&from=12350&to=12400")
    expect(legend).to_contain_text("at step 12,400")
    settled(page)
    narrow = legend.inner_text()
    page.goto("runs/long?smooth=0.99&from=12000&to=12400")
    settled(page)
    values = [float(text.split()[1]) for text in (narrow, legend.inner_text())]
    assert values[0] == pytest.approx(values[1], rel=0.02)


def test_the_legend_of_several_runs_names_the_best_of_all(page, site):
    page.goto("compare?run=roller_v1&run=roller_v2&run=roller_v3")
    best = max(site.registry.runs(search="roller_v"), key=lambda run: run.best_score)
    expect(figure(page, REWARD).locator(".legend li").last).to_contain_text(f"{best.ref}@")


def test_a_shared_comparison_is_added_to_and_its_search_ranks_nothing(page):
    page.goto("compare?run=roller_v1&run=roller_v2")
    page.get_by_label("Add a run by name").fill("roller_v3")
    page.keyboard.press("Enter")
    expect(link(page, "Compare (3)")).to_be_visible()
    field(page, "Metrics").fill("entropy")
    expect(page).to_have_url(re.compile("metric=entropy"))
    button(page, "Clear").click()
    expect(page).to_have_url(re.compile("/compare$"))


def test_losses_are_charted_before_other_metrics(page):
    page.goto("compare?run=plain&run=duo/Roller")
    expect(page.locator("figcaption")).to_contain_text(["Reward", "Value Loss", "Extra/m0"])
