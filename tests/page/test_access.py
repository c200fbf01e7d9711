"""Tokens, themes, narrow windows and accessibility."""

import pytest
from axe_playwright_python.sync_playwright import Axe
from playwright.sync_api import expect

from tests.page.steps import alone, button, enter, field, link, rows, send_note, settled

VIEWS = (
    *("?project=examples", "runs", "runs/roller_v3@best", "runs/phase-2/training", "models"),
    *("lineage/roller_v3", "compare?run=duo&run=plain", "compare?project=sweep", "findings", "sql"),
    *("sweep?project=sweep", "models/@shipped", "lineage/offspring", "lineage/soup"),
)


def test_a_token_is_given_changed_revoked_and_signed_out(visitor, site):
    page, reading = visitor, site.registry.create_token("guest")
    page.goto("runs/plain")
    enter(page, "Token", "wrong")
    expect(page.get_by_role("alert")).to_contain_text("does not accept your token")
    enter(page, "Token", reading)
    send_note(page, "not allowed")
    expect(page.get_by_role("alert")).to_contain_text("Your token can only read")
    button(page, "Change token").click()
    enter(page, "Token", site.secret)
    expect(page.locator("header")).to_contain_text("ada")
    send_note(page, "mine")
    expect(page.get_by_role("listitem").filter(has_text="mine")).to_contain_text("ada")
    field(page, "New note").fill("unsent")
    site.registry.revoke_token("ada")
    link(page, "Runs").click()
    expect(page.get_by_role("alert")).to_contain_text("no longer accepted")
    enter(page, "Token", reading)
    expect(page.locator("header")).to_contain_text("guest")
    page.go_back()
    expect(field(page, "New note")).to_have_value("")
    link(page, "Runs").click()
    expect(rows(page, "runs")).to_have_count(50)
    button(page, "Sign out").click()
    expect(page.locator("h1")).to_have_text("This registry needs a token")
    assert reading not in page.evaluate("JSON.stringify([sessionStorage, localStorage])")


@alone
def test_an_empty_registry_says_what_to_do(page, site, lite):
    site.state.registry = lite
    for view in ("", "runs"):
        page.goto(view)
        expect(page.get_by_text("registry ingest results/")).to_be_visible()


@alone
def test_light_and_dark_and_skipping_to_the_content(page):
    page.emulate_media(color_scheme="dark")
    page.goto("runs/plain")
    expect(page.locator("body")).to_have_css("background-color", "rgb(18, 21, 27)")
    button(page, "Light / dark").click()
    page.reload()
    expect(page.locator("body")).to_have_css("background-color", "rgb(247, 248, 250)")
    link(page, "Skip to the content").press("Enter")
    expect(page.locator("main")).to_be_focused()
    assert page.url.endswith("/runs/plain")


@alone
@pytest.mark.parametrize(("scheme", "width"), [("light", 1280), ("dark", 390)])
def test_every_view_fits_the_window_and_passes_axe(page, site, scheme, width):
    site.registry.score("roller_v3@best", "arena/win_rate", 0.7)
    site.registry.alias("production", "roller_v3@best")
    site.registry.protect("production", require=["arena/win_rate >= 0.6"])
    site.registry.tag("roller_v3", "paper")
    site.registry.alias("shipped", "deploy/q8")
    for ref, value in (("base@20", 0.7), ("soup", 0.1)):
        site.registry.score(ref, "sums/acc", value)
    page.emulate_media(color_scheme=scheme)
    page.set_viewport_size({"width": width, "height": 800})
    faults = []
    for view in VIEWS:
        page.goto(view)
        settled(page)
        assert page.evaluate("document.documentElement.scrollWidth") == width, view
        faults += [
            (view, rule["id"], rule["nodes"][0]["html"])
            for rule in Axe().run(page).response["violations"]
            if rule["impact"] in ("serious", "critical")
        ]
    assert faults == []


@alone
def test_in_a_narrow_window_names_stay_beside_scores_and_messages_are_whole(page):
    page.set_viewport_size({"width": 390, "height": 800})
    page.goto("runs?search=roller_v2")
    for text in ("roller_v2", "0.394"):
        expect(rows(page, "runs").get_by_text(text, exact=True)).to_be_in_viewport(ratio=1)
    page.goto("findings?rule=non-finite&project=game")
    expect(page.locator("td.prose")).to_be_in_viewport(ratio=1)
    assert page.locator("td.prose").bounding_box()["width"] > 300
    page.goto("runs/plain")
    # The canvas is not scaled down, so its labels keep their size.
    canvas = page.locator("canvas").first
    assert canvas.evaluate("c => c.width") == canvas.bounding_box()["width"]
