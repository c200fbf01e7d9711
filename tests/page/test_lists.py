"""The front page, the list of runs, and the findings."""

from playwright.sync_api import expect

from tests.page.site import CHAIN, ODD
from tests.page.steps import (
    both,
    button,
    card,
    caret,
    downloaded,
    enter,
    field,
    link,
    rows,
    saved_csv,
)


@both
def test_each_project_has_a_front_page_from_its_report(page, site):
    page.goto("")
    link(page, "sweep").click()
    (ranking,) = site.registry.report("sweep").rankings
    expect(rows(page, "models to consider").locator("a")).to_have_text(
        [each.ref for each in ranking.candidates]
    )
    expect(page.get_by_text(ranking.mattered[0])).to_be_visible()
    assert ranking.title in downloaded(page, "Save the report").read_text("utf-8")
    field(page, "Project").select_option("examples")
    expect(page.locator(".node").first).to_contain_text("roller_v1")
    link(page, "Runs").click()
    expect(rows(page, "runs")).to_have_count(7)
    site.registry.alias("live", "roller_v2@best")
    link(page, "Overview").click()
    expect(card(page, "In use")).to_contain_text("roller_v2@494")
    rows(page, "models to consider").locator("a").first.click()
    expect(page.locator("#checkpoint")).to_be_focused()


def test_runs_are_searched_filtered_and_sorted_by_keyboard(page):
    page.goto("runs")
    expect(rows(page, "runs")).to_have_count(50)
    for keys in ("/", "roller", "Tab", "learning_rate < 1e-3", "Tab", "batch_size", "Enter"):
        (page.keyboard.press if keys in ("/", "Tab", "Enter") else page.keyboard.type)(keys)
    expect(rows(page, "runs")).to_have_count(2)
    link(page, "batch_size").press("Enter")
    expect(page.locator("th[aria-sort=ascending]")).to_have_text("batch_size")
    page.keyboard.press("Enter")
    expect(rows(page, "runs").first).to_contain_text("roller_v3")
    expect(page.locator("th[aria-sort=descending] a")).to_be_focused()
    page.reload()
    expect(page.locator(".spark canvas")).to_have_count(2)
    enter(page, "Filter", "lerning_rate = 1")
    expect(page.get_by_role("alert")).to_contain_text("Did you mean learning_rate")


def test_a_filter_stays_through_a_sort_and_the_example_columns_work(page):
    page.goto("?search=roller")  # as the list's address was
    field(page, "Filter").fill("steps > 9")
    page.keyboard.press("Home")
    link(page, "Steps").click()
    expect(page.locator("th[aria-sort=ascending]")).to_have_text("Steps")
    expect(field(page, "Filter")).to_have_value("steps > 9")
    assert caret(field(page, "Filter")) == 0
    columns = page.locator("#columns")
    expect(page.locator("#keys option").first).to_be_attached()
    columns.fill(example := columns.get_attribute("placeholder"))
    columns.press("Enter")
    assert len(example.split(", ")) == 2
    for name in example.split(", "):
        expect(link(page, name)).to_be_visible()


@both
def test_paging_has_a_count_and_keeps_my_place(page):
    page.goto("runs?search=chain")
    expect(page.get_by_text(f"1 to 50 of {CHAIN}")).to_be_visible()
    link(page, "chain_40").first.click()
    expect(page.locator("h1")).to_have_text("chain_40")
    page.go_back()
    expect(link(page, "chain_40").first).to_be_focused()
    expect(link(page, "chain_40").first).to_be_in_viewport()
    button(page, "Next").press("Enter")
    expect(rows(page, "runs")).to_have_count(CHAIN - 50)
    expect(button(page, "Next")).to_be_focused()
    expect(rows(page, "runs").first).to_be_in_viewport()
    link(page, "chain_52").first.click()
    page.go_back()
    page.reload()
    expect(page.get_by_text(f"51 to {CHAIN} of {CHAIN}")).to_be_visible()
    button(page, "Previous").click()
    expect(rows(page, "runs").first).to_contain_text("chain_00")


def test_a_csv_has_every_row_and_no_formula(page, site):
    page.goto("runs?project=game")
    saved = {row["Run"]: row for row in saved_csv(page, "runs")}
    names = {run.ref for run in site.registry.runs(where="project = game")}
    assert len(names) > 50
    assert saved.keys() == names - {"=cmd()"} | {"'=cmd()"}
    assert float(saved["peaked"]["Best"]) == site.registry.show("peaked").run.best_score


def test_odd_names_stay_text(page):
    for view in ("runs?project=game", "?project=game", "sql?q=SELECT name FROM runs"):
        page.goto(view)
        expect(page.get_by_text(ODD[1], exact=True).first).to_be_visible()
        expect(page.locator("main script, main img")).to_have_count(0)
    page.goto("compare")
    for name in ODD:
        page.get_by_label("Add a run by name").fill(name)
        page.keyboard.press("Enter")
        expect(link(rows(page, "compared runs"), name)).to_be_visible()
    link(page, ODD[3]).first.click()
    expect(page.locator("h1")).to_have_text(ODD[3])


def test_a_finding_leads_to_its_own_behavior(page, site):
    page.goto("findings?project=examples")
    expected = site.registry.check(where="project = examples")
    assert 0 < len(expected) < len(site.registry.check())
    expect(page.get_by_text(f"All {len(expected)}")).to_be_visible()
    field(page, "Project").select_option("")
    field(page, "At least").select_option("error")
    link(page, "non-finite").first.click()
    assert site.registry.show("duo").run.behavior == "Agent"
    link(page, "duo").click()
    expect(field(page, "Behavior")).to_have_value("Roller")
    expect(rows(page, "findings").first).to_contain_text("non-finite")
    field(page, "Behavior").select_option("Agent")
    expect(link(page, "Roller: non-finite")).to_be_visible()


def test_a_filter_that_is_not_applied_says_what_is_in_force(page):
    page.goto("runs?where=name ~ roller_v")
    field(page, "Filter").fill("name ~ chain")
    page.reload()
    expect(rows(page, "runs")).to_have_count(3)
    expect(page.locator(".unapplied")).to_contain_text("In force below: Filter: name ~ roller_v")
    page.goto("runs?where=name = plain")
    expect(field(page, "Filter")).to_have_value("name = plain")
    page.go_back()
    button(page, "Undo my changes").click()
    expect(field(page, "Filter")).to_have_value("name ~ roller_v")


def test_a_sort_by_score_marks_where_each_metric_begins(page):
    page.goto("runs?sort=steady&where=name = plain or name = long or name = peaked")
    expect(rows(page, "runs")).to_contain_text(["higher is better", "plain", "peaked"])
    expect(rows(page, "runs")).to_contain_text(["By val_loss, lower is better", "long"])
    page.goto("runs?sort=score&where=name = plain or name = long")
    expect(rows(page, "runs")).to_contain_text(["plain", "Without a best score", "long"])


def test_an_added_column_is_whole_in_a_narrow_window(page):
    page.set_viewport_size({"width": 390, "height": 800})
    page.goto("runs?search=roller_v2&columns=learning_rate")
    cell = rows(page, "runs").locator("td.added")
    cell.scroll_into_view_if_needed()
    box = cell.bounding_box()
    assert box["x"] + box["width"] <= 390
    assert page.locator(".scroll", has=cell).evaluate("box => box.scrollLeft") == 0


def test_commands_in_messages_are_code(page):
    page.goto("findings?rule=likely-parent&severity=info")
    expect(rows(page, "findings").locator("code").first).to_contain_text("registry link")
    expect(page.locator("main")).not_to_contain_text("`")
