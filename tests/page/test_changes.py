"""Everything that the page can change or take away, and how it takes a refusal."""

import shlex
from pathlib import Path

from playwright.sync_api import expect

from tests.page.steps import (
    both,
    button,
    card,
    caret,
    confirm,
    downloaded,
    enter,
    field,
    hold,
    link,
    rows,
    send_note,
    settled,
)


def labels(page):
    return card(page, "The run's tags")


@both
def test_a_note_outlasts_other_changes_and_is_sent_once(page, site):
    page.goto("runs/plain")
    note = field(page, "New note")
    note.fill("<b>good</b>")
    note.press("ArrowLeft")
    enter(page, "New tag", "keep")
    expect(page.locator(".heading .tag")).to_have_text("keep")
    expect(field(page, "New tag")).to_be_focused()
    field(page, "Metrics").fill("m3")
    expect(page.locator("figure")).to_have_count(1)
    link(page, "SQL").click()
    page.go_back()
    expect(note).to_have_value("<b>good</b>")
    assert caret(note) == 10
    release = hold(page, "**/call/note")
    send_note(page)
    send_note(page)
    assert release() == 1
    expect(page.locator(".note")).to_have_text(["<b>good</b>"])
    expect(note).to_have_value("")
    assert len(site.registry.notes("plain")) == 1
    button(page, "Remove the tag keep").press("Enter")
    expect(labels(page)).to_be_focused()
    confirm(page, "Remove note")
    expect(page.locator(".note, .tag")).to_have_count(0)
    assert site.registry.notes() == site.registry.tags() == []


def test_tags_that_are_typed_faster_than_they_are_stored_stay_apart(page, site):
    page.goto("runs/plain")
    release = hold(page, "**/call/tag")
    field(page, "New tag").press_sequentially("aa\nbb\ncc")
    release()
    expect(page.locator(".heading .tag")).to_have_text(["aa", "bb"])
    expect(field(page, "New tag")).to_have_value("cc")


def test_labels_show_on_their_own_targets(page, site):
    page.goto("runs/plain")
    link(page, "Open plain@200").click()
    panel, row = page.locator("#checkpoint"), rows(page, "checkpoints").nth(1)
    enter(panel, "New tag", "sharp")
    send_note(panel, "fine here")
    enter(labels(page), "Alias", "baseline")
    expect(row.locator(".badge")).to_have_text(["sharp", "1 note"])
    expect(page.locator("main > .stack > .heading .badge")).to_have_text(["finished", "@baseline"])
    expect(labels(page)).not_to_contain_text("fine here")
    assert [each.ref for each in (*site.registry.tags(), *site.registry.notes())] == [
        "plain@200"
    ] * 2
    look = "badge => getComputedStyle(badge).backgroundColor"
    assert page.locator(".alias").first.evaluate(look) != row.locator(".tag").evaluate(look)
    field(panel, "Alias").fill("baseline")
    button(panel, "Move alias").click()
    expect(row.locator(".alias")).to_have_text("@baseline")
    confirm(panel, "Remove alias")
    expect(page.locator(".alias")).to_have_count(0)
    link(panel, "Close").click()
    expect(panel).to_have_count(0)


@both
def test_a_checkpoint_is_taken_away_kept_and_released(page, site):
    site.registry.tag("roller_v1", "x")
    saved = site.registry.resolve("copy@500")
    page.goto("runs/copy@500")
    panel = page.locator("#checkpoint")
    path, command = (panel.locator(".copyable code").nth(at) for at in (0, 1))
    expect(path).to_have_text(saved.checkpoint.location)
    assert shlex.split(command.inner_text())[2:5] == [site.url[:-1], "fetch", "copy@500"]
    page.context.grant_permissions(["clipboard-read", "clipboard-write"])
    button(panel, "Copy its path").click()
    assert page.evaluate("navigator.clipboard.readText()") == saved.checkpoint.location
    file = Path(saved.checkpoint.location)
    assert downloaded(page, f"Download {file.name}").read_bytes() == file.read_bytes()
    button(panel, "Keep in the vault").click()
    expect(panel.locator(".badge.kept")).to_be_visible()
    link(page, "Models").click()
    link(rows(page, "kept checkpoints"), "copy@500").click()
    confirm(panel, "Release from the vault")
    expect(button(panel, "Keep in the vault")).to_be_visible()
    assert site.registry.kept() == []


def test_results_lead_to_a_leaderboard(page, site):
    site.registry.score("plain@100", "arena/win", 0.5)
    page.goto("runs/plain@200")
    page.get_by_text("Record a result").click()
    field(page, "Benchmark").fill("falls")
    field(page, "Direction").select_option("min")
    enter(page, "Value", "3")
    expect(page.locator("#checkpoint dt", has_text="falls")).to_be_visible()
    site.registry.score("plain@300", "falls", 2)
    link(page, "Models").click()
    expect(rows(page, "leaderboard")).to_have_count(1)
    field(page, "Benchmark").select_option("falls")
    expect(rows(page, "leaderboard")).to_contain_text(["plain@300", "plain@200"])
    page.get_by_label("Still to evaluate").check()
    expect(rows(page, "leaderboard")).to_have_count(50)
    button(page, "Next").click()
    expect(page.get_by_text("51 to")).to_be_visible()


def test_an_alias_has_a_history_and_requirements_and_refuses_with_a_reason(page, site):
    site.registry.score("plain@100", "win", 0.4)
    site.registry.score("plain@200", "win", 0.7)
    page.goto("models")
    field(page, "New alias").fill("live")
    enter(page, "Its target", "plain@300")
    entry = field(page, "Alias live")
    entry.get_by_text("Move, protect or remove it").click()
    field(entry, "Requirements, with ; between").fill("win >= 0.6")
    button(entry, "Protect").dblclick()
    expect(entry).to_contain_text("available weights, win >= 0.6")
    enter(entry, "New target", "plain@100")
    expect(entry.get_by_role("alert")).to_contain_text("The alias was left as it is.")
    expect(entry.get_by_role("alert")).to_contain_text("0.4")
    expect(field(entry, "New target")).to_have_value("plain@100")
    confirm(entry, "Unprotect")
    expect(entry.locator(".protected")).to_have_count(0)

    release = hold(page, "**/call/alias")
    enter(entry, "New target", "plain@200")
    expect(entry.get_by_text("Sending…")).to_be_visible()
    site.registry.alias("live", "plain@400")
    release()
    expect(entry.get_by_role("alert")).to_contain_text("live now means plain@400")
    expect(entry.locator(".row > a")).to_have_text("plain@400")
    field(entry, "New target").press("Enter")
    entry.get_by_text("History: 3 targets").click()
    history = rows(page, "history of live")
    expect(history).to_contain_text(["plain@200", "plain@400", "plain@300"])
    expect(history.first).to_contain_text(site.registry.aliases("live")[0].actor)
    confirm(entry, "Remove alias")
    expect(entry).to_contain_text("not set")


def test_parents_are_set_denied_and_reset(page, site):
    page.goto("runs/roller_v3")
    parents = card(page, "Parents")
    button(parents, "Deny this parent").click()
    expect(parents).to_contain_text("None is on record")
    parents.get_by_text("Correct them").click()
    field(parents, "Parent").fill("roller_v1")
    field(parents, "Kind").select_option("resumed")
    field(parents, "Reason").fill("I was there")
    parents.get_by_label("Fork step").fill("99999")
    button(parents, "Set parent").click()
    expect(parents.locator("li").last).to_contain_text("roller_v1 resumed at 99,999 manual")
    expect(parents.get_by_role("status").last).to_contain_text(
        "not known to have reached step 99,999"
    )
    enter(parents, "Parent", "crashed_child")
    expect(parents.get_by_role("alert")).to_contain_text(
        "The parent was not set. crashed_child descends"
    )
    button(parents, "Reset to what the files say").click()
    expect(parents.locator("li")).to_contain_text(["roller_v2 initialized at 2,075 declared"])


def test_a_run_is_forgotten_only_when_that_is_confirmed(page, site):
    page.goto("runs/torn")
    button(page, "Forget this run").dblclick()
    button(page, "Cancel").click()
    assert site.registry.runs(search="torn")
    confirm(page, "Forget this run")
    expect(page.locator("h1")).to_have_text("torn is forgotten")
    assert not site.registry.runs(search="torn")
    button(page, "Let ingests read it again").click()
    expect(page.get_by_text("The next ingest will read it again")).to_be_visible()
    assert site.registry.runs(search="torn")


def test_a_server_that_does_not_answer_costs_no_text(page):
    page.goto("runs/plain")
    field(page, "New note").fill("long thoughts")
    page.context.set_offline(True)
    send_note(page)
    expect(page.get_by_role("alert").first).to_contain_text("The server does not answer")
    expect(field(page, "New note")).to_have_value("long thoughts")
    page.context.set_offline(False)
    send_note(page)
    expect(page.locator(".note")).to_have_text("long thoughts")


def test_a_note_whose_answer_is_lost_comes_back_and_is_stored_once(page, site):
    page.goto("runs/plain")
    lost = []
    page.route("**/call/note", lambda route: lost.append(route.fetch()))
    field(page, "New note").press_sequentially("two\nlines")
    send_note(page)
    expect(page.get_by_text("Sending…")).to_be_visible()
    while not lost:
        page.wait_for_timeout(10)
    page.reload()
    page.unroute("**/call/note")
    expect(field(page, "New note")).to_have_value("two\nlines")
    with page.expect_response("**/call/note"):
        send_note(page)
    assert [note.text for note in site.registry.notes("plain")] == ["two\nlines"]
    assert page.locator(".note").inner_text() == "two\nlines"
    expect(page.get_by_text("You have added this note before")).to_be_visible()


def test_a_result_that_is_sent_again_is_stored_once(page, site):
    page.goto("runs/plain@100")
    page.get_by_text("Record a result").click()
    for value in ("0.5", "0.5", "0.25"):
        field(page, "Benchmark").fill("win")
        with page.expect_response("**/call/score"):
            enter(page, "Value", value)
    history = site.registry.evaluations("plain@100", history=True)
    assert sorted(result.value for result in history) == [0.25, 0.5]


def test_a_change_whose_answer_is_lost_is_not_said_to_have_failed(page, site):
    def lose_answer(route):
        route.fetch()
        route.abort()

    page.goto("models/plain@200")
    page.route("**/call/alias", lose_answer)
    enter(page, "Alias", "live")
    expect(page.get_by_role("alert")).to_contain_text("This may or may not have been done.")
    expect(page.get_by_role("alert")).not_to_contain_text("left as it is")
    expect(field(page, "Alias live")).to_contain_text("plain@200")


def test_a_double_click_removes_one_tag_without_a_complaint(page, site):
    site.registry.tag("plain", "aa", "bb")
    page.goto("runs/plain")
    button(page, "Remove the tag aa").dblclick(delay=150)
    expect(page.locator(".heading .tag")).to_have_text(["bb"])
    settled(page)
    expect(page.get_by_role("alert")).to_have_count(0)
    assert [tag.text for tag in site.registry.tags("plain")] == ["bb"]


def test_the_later_of_two_edits_of_a_rule_is_told_of_the_first(page, site):
    site.registry.alias("live", "plain@100")
    site.registry.protect("live", require=["win >= 0.1"])
    page.goto("models")
    entry = field(page, "Alias live")
    entry.get_by_text("Move, protect or remove it").click()
    field(entry, "Requirements, with ; between").fill("win >= 0.2")
    site.registry.protect("live", require=["win >= 0.9"])
    expect(entry).to_contain_text("available weights, win >= 0.9")
    button(entry, "Protect").click()
    expect(entry.get_by_role("alert").locator("code")).to_have_text("win >= 0.9")
    assert list(site.registry.protections()[0].requirements) == ["win >= 0.9"]
    button(entry, "Protect").click()
    expect(entry).to_contain_text("available weights, win >= 0.2")


def test_the_form_says_whether_a_parent_replaces_or_adds(page, site):
    page.goto("runs/roller_v3")
    parents = card(page, "Parents")
    parents.get_by_text("Correct them").click()
    for verb, name in (("Replace parents", "roller_v1"), ("Add parent", "roller_wide")):
        field(parents, "Parent").fill(name)
        button(parents, verb).click()
        expect(link(parents, name)).to_be_visible()
    expect(parents.locator("li a")).to_have_text(["roller_v1", "roller_wide"])
