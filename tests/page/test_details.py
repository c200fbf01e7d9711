"""A run's records, and its lineage."""

import pytest
from playwright.sync_api import expect

from tests.page.site import ODD
from tests.page.steps import button, card, confirm, field, link, rows, settled


def test_damage_long_notes_and_tiny_durations(page, site):
    site.registry.note("torn", "https://example.com/" + "x" * 900)
    page.goto("runs/torn")
    expect(rows(page, "checkpoints").filter(has_text="damaged")).to_contain_text(["200"])
    expect(page.locator(".note")).to_be_visible()
    assert page.evaluate("document.documentElement.scrollWidth") == page.viewport_size["width"]
    page.goto("runs/roler_v1")
    link(page, "roller_v1").click()
    seconds = site.registry.show("roller_v1").run.active_hours * 3600
    expect(page.locator("dt:text('Trained for') + dd")).to_have_text(f"{seconds:.0f} s")


def test_records_and_a_manifest_whose_noise_changed(page):
    page.goto("runs/phase-2/training")
    manifest = card(page, "Load manifest")
    expect(manifest).to_contain_text("3 of 29 dimensions")
    expect(manifest.locator("dt:text('Noise in force') + dd")).to_have_text("0.1 to 0.5")
    manifest.get_by_text("Noise by dimension").click()
    expect(rows(page, "action noise").first.locator("td")).to_have_text(["0", "0.1", "0.5"])
    expect(rows(page, "optimizer groups").first).to_be_visible()
    page.goto("runs/roller_v3")
    expect(rows(page, "against its parent").filter(has_text="batch_size")).to_contain_text("128")
    field(page, "Find a setting").fill("batch_size")
    expect(rows(page, "settings")).to_have_count(1)


def test_lineage_shows_forks_changes_and_evidence(page):
    page.goto("lineage/roller_v3")
    expect(page.locator(".wire")).to_have_count(4)
    edge = page.get_by_role("button", name="roller_wide from roller_v1")
    expect(edge).to_contain_text("at 2,532")
    expect(edge).to_contain_text("hidden_units: 16 → 32")
    edge.press("Enter")
    expect(edge).to_be_focused()
    page.reload()
    expect(card(page, "Evidence")).to_contain_text("roller_wide")
    expect(card(page, "Evidence")).to_contain_text("initialize_from")
    field(page, "Show").select_option("descendants")
    expect(page.locator(".node a")).to_have_text(["roller_v3", "crashed_child"])


def test_inferred_edges_are_dashed_and_a_setting_called_none_is_not_an_absent_one(page, site):
    site.registry.link("plain", "copy")
    page.goto("lineage/copy")
    expect(page.locator(".wire.inferred")).to_have_css("stroke-dasharray", "5px, 4px")
    assert set(ODD) < set(page.locator(".node a").all_inner_texts())
    page.get_by_role("button", name="plain from copy").click()
    expect(card(page, "Evidence")).to_contain_text("only_here: (not set) → none")


def test_in_a_large_family_the_run_is_in_view_with_whole_labels(page):
    page.goto("lineage/chain_30")
    expect(page.get_by_text("The nearest 40 of 54 edges")).to_be_visible()
    button(page, "Show more").click()
    expect(page.locator(".wire")).to_have_count(54)
    settled(page)
    expect(page.locator(".node.chosen")).to_be_in_viewport(ratio=1)
    expect(page.locator(".node.chosen a")).to_have_text("chain_30")
    is_cut = (
        "all => all.some(n => n.scrollWidth > n.clientWidth || n.scrollHeight > n.clientHeight)"
    )
    assert not page.locator(".node").evaluate_all(is_cut)


def test_a_second_press_denies_no_other_parent_and_a_denial_can_be_undone(page, site):
    page.goto("lineage/roller_v3")
    edges = len(site.registry.sql("SELECT * FROM lineage_edges").rows)
    place = button(page, "Deny this parent").bounding_box()
    for _ in range(2):
        page.mouse.click(place["x"] + 20, place["y"] + 10)
        expect(page.locator(".wire.denied")).to_have_count(1)
        settled(page)
    expect(card(page, "Evidence")).to_contain_text("Denied by")
    assert len(site.registry.sql("SELECT * FROM lineage_edges").rows) == edges - 1
    button(page, "Undo the denial").click()
    expect(page.locator(".wire.denied")).to_have_count(0)
    assert site.registry.show("roller_v3").run.parent_run == "roller_v2"


def test_merges_and_conversions_are_drawn_whole_and_can_be_zoomed(page):
    page.goto("lineage/soup")
    expect(page.locator(".wire.merged.proven")).to_have_count(4)
    expect(page.locator(".wire.converted")).to_have_count(2)
    expect(page.get_by_role("button", name="soup from merged")).to_contain_text("0.7")
    nodes = page.locator(".node")
    width = nodes.first.bounding_box()["width"]
    for _ in range(3):
        button(page, "Zoom in").click()
    assert nodes.first.bounding_box()["width"] == pytest.approx(width * 1.25**3, rel=0.02)
    button(page, "Fit").click()
    assert page.locator(".graph").evaluate(
        "box => box.scrollWidth <= box.clientWidth && box.scrollHeight <= box.clientHeight"
    )


def test_a_suggested_parent_is_marked_accepted_and_taken_back(page, site):
    page.goto("lineage/offspring")
    expect(page.locator(".wire.suggested")).to_have_count(1)
    button(page, "Accept this parent").click()
    expect(page.locator(".wire.manual")).to_have_count(1)
    [edge] = site.registry.lineage("offspring")
    assert (edge.parent_run, edge.parent_step) == ("origin", 10)
    confirm(page, "Remove this link")
    expect(page.locator(".wire.suggested")).to_have_count(1)
    button(page, "Deny this parent").click()
    expect(page.locator(".wire.denied")).to_have_count(1)
    assert site.registry.suggested_parents("offspring") == []


def test_links_keep_the_behavior_the_project_and_the_step(page, site):
    site.registry.link("duo/Roller", "plain@200")
    site.registry.link("torn", "plain@100")
    page.goto("lineage/plain@200?project=game")
    expect(page.locator("h1")).to_have_text("Lineage of plain@200")
    expect(page.locator(".node a")).to_have_text(["plain", "duo"])
    link(page, "The child's lineage").click()
    expect(field(page, "Behavior")).to_have_value("Roller")
    link(page.locator(".graph"), "duo").click()
    expect(page.get_by_text("non-finite").first).to_be_visible()
    expect(field(page, "Behavior")).to_have_value("Roller")
    expect(field(page, "Project")).to_have_value("game")


def test_a_run_shows_the_aliases_of_its_checkpoints(page, site):
    site.registry.alias("production", "plain@200")
    page.goto("runs?search=plain")
    expect(rows(page, "runs").locator(".alias")).to_have_text("@production")
    page.goto("runs/@production")
    link(page.locator("#checkpoint"), "Close").click()
    expect(page.locator("h1")).to_have_text("plain")
    expect(page.locator("main > .stack > .heading .alias")).to_have_text("@production")
