"""A model's story, and the leaderboards and aliases that lead to it."""

import re

from playwright.sync_api import expect

from tests.page.steps import both, button, card, confirm, enter, field, link, rows, settled


@both
def test_a_models_story_has_each_stage_and_says_where_a_skill_was_lost(page, site):
    for ref, value in (("base@20", 0.6), ("merged", 0.68), ("tuned@20", 0.62), ("soup", 0.12)):
        site.registry.score(ref, "sums/acc", value)
    site.registry.alias("production", "deploy/q8")
    site.registry.protect("production")
    page.goto("models")
    link(page, "@production").first.click()
    expect(page.locator("h1")).to_have_text("deploy/q8")
    stages = page.locator(".stages > li")
    expect(stages.locator("h3")).to_have_text(
        ["base@20", "lora@20", "merged", "tuned@20", "soup", "deploy/q8"]
    )
    expect(stages.nth(4)).to_contain_text(re.compile(r"from merged . 0.7, tuned@20 . 0.3"))
    expect(stages.last).to_contain_text("Q8_0")
    expect(card(page, "Where a skill was lost").locator("li")).to_contain_text(
        "soup: sums/acc went from 0.62 at tuned@20 to 0.12"
    )
    [file] = site.registry.resolve("@production").files
    expect(card(page, "Files")).to_contain_text(file.sha256)
    expect(field(page, "Alias production")).to_contain_text("It requires finite")
    link(page, "The story of merged").click()
    expect(stages).to_have_count(3)


def test_a_model_is_found_by_its_name(page):
    page.goto("models")
    enter(page, "Find a model (press /)", "q8")
    link(card(page, "Found"), "deploy/q8").click()
    expect(page.locator(".stages > li")).to_have_count(6)


def test_a_row_is_promoted_and_an_earlier_target_is_restored(page, site):
    for ref, value in (("plain@100", 1234.4), ("plain@200", 1233.6), ("plain@300", 0.59996)):
        site.registry.score(ref, "win", value)
    site.registry.alias("live", "plain@300")
    page.goto("models")
    expect(rows(page, "leaderboard").locator("td:first-child")).to_have_text(["1", "2", "3"])
    expect(rows(page, "leaderboard")).to_contain_text(["1,234.4", "1,233.6", "0.59996"])
    button(page, "Promote plain@100").click()
    enter(field(page, "Promotion"), "Alias", "live")
    expect(rows(page, "leaderboard").first.locator(".alias")).to_have_text("@live")
    page.get_by_text("History: 2 targets").click()
    confirm(rows(page, "history of live"), "Restore")
    expect(rows(page, "leaderboard").last.locator(".alias")).to_have_text("@live")


def test_the_overview_gives_results_as_the_leaderboard_does(page, site):
    for ref, value in (("soup", 1234.4), ("merged", 1233.6), ("tuned@20", 0.59996)):
        site.registry.score(ref, "arena/win", value)
    page.goto("?project=family")
    figures = card(page, "arena/win").locator("td.number")
    expect(figures).to_have_text(["1,234.4", "1,233.6", "0.59996"])


def test_a_long_alias_leaves_the_results_in_a_narrow_window(page, site):
    site.registry.score("plain@100", "win", 0.5)
    site.registry.alias("the-model-that-serves-the-customers-since-december", "plain@100")
    page.set_viewport_size({"width": 390, "height": 800})
    page.goto("models")
    expect(rows(page, "leaderboard").locator(".alias")).to_be_visible()
    expect(rows(page, "leaderboard").get_by_text("0.5", exact=True)).to_be_in_viewport(ratio=1)


def test_nan_weights_are_marked_and_warned_of_before_an_alias_is_set(page, site):
    site.registry.score("broken", "win", 1)
    page.goto("models")
    expect(rows(page, "leaderboard")).to_contain_text("NaN weights")
    button(page, "Promote broken").click()
    enter(field(page, "Promotion"), "Alias", "live")
    expect(page.get_by_role("alert")).to_contain_text("Press again")
    assert site.registry.aliases() == []
    button(field(page, "Promotion"), "Set alias").click()
    expect(rows(page, "leaderboard").locator(".alias")).to_have_text("@live")


def test_a_project_opens_on_a_benchmark_of_its_own(page, site):
    site.registry.score("plain@100", "arena/win", 1)
    site.registry.score("soup", "sums/acc", 0.5)
    page.goto("models?project=family")
    expect(field(page, "Benchmark").locator("option")).to_have_text(["sums/acc"])
    expect(rows(page, "leaderboard")).to_contain_text("soup")
    page.goto("models?project=family&benchmark=arena/win")
    expect(page.get_by_text("No checkpoint in family has a result on arena/win.")).to_be_visible()
    field(page, "Project").select_option("sweep")
    expect(page.get_by_text("No checkpoint in sweep has a result")).to_be_visible()


def test_the_second_half_of_a_double_click_presses_no_other_control(page, site):
    for step in range(100, 700, 100):
        site.registry.score(f"plain@{step}", "win", step)
    page.goto("models")
    button(page, "Promote plain@100").dblclick(delay=150)
    expect(field(page, "Promotion").locator("h3")).to_have_text("Promote plain@100")

    page.goto("runs?search=chain_0")
    for at in range(3):
        field(page, f"Select chain_0{at}").check()
    button(page, "Unselect chain_00").dblclick(delay=150)
    expect(page.locator(".tray .badge")).to_have_text(["chain_01", "chain_02"])


def test_a_parent_that_was_accepted_in_a_story_is_taken_back_there(page, site):
    page.goto("models/offspring")
    button(page, "Accept this parent: origin@10").click()
    expect(page.locator(".stages > li")).to_have_count(2)
    settled(page)
    button(page, "Remove this link").click()
    expect(page.get_by_role("alert")).to_contain_text("Every link that people have set")
    assert len(site.registry.lineage("offspring")) == 1
    button(page, "Yes, remove this link").click()
    expect(page.locator(".stages > li")).to_have_count(1)
