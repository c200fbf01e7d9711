"""The page follows the change feed."""

from playwright.sync_api import expect

from tests.page.steps import both, button, card, field, link, rows


def train(folder, epochs, ending=""):
    folder.mkdir(exist_ok=True, parents=True)
    lines = (
        f"Epoch {n}/99 loss: {1 / n:.4f} val_acc: {n / 100:.2f}\n" for n in range(1, epochs + 1)
    )
    (folder / "train.log").write_text("".join(lines) + ending)


@both
def test_a_run_grows_and_fails_while_the_zoom_and_typed_text_stay(page, site, tmp_path):
    folder = tmp_path / "live" / "growing"
    train(folder, 10)
    site.registry.ingest(folder.parent, project="live")
    page.goto("runs/growing?metric=val_acc&from=2&to=30")
    expect(page.locator(".legend")).to_contain_text("0.1 at")
    field(page, "New note").fill("half a thought")
    scrolled = page.evaluate("scrollY")

    train(folder, 40)
    site.registry.ingest(folder.parent, project="live")
    expect(page.locator(".legend")).to_contain_text("0.3 at")
    expect(page.get_by_text("Zoomed: step 2 to step 30")).to_be_visible()
    expect(field(page, "New note")).to_have_value("half a thought")
    expect(field(page, "New note")).to_be_focused()
    assert page.evaluate("scrollY") == scrolled

    crash = 'Traceback (most recent call last):\n  File "a.py", line 1\nValueError: bad batch\n'
    train(folder, 40, crash)
    site.registry.ingest(folder.parent, project="live")
    expect(page.get_by_text("ValueError: bad batch").first).to_be_visible()
    link(page, "Runs").click()
    field(page, "Project").select_option("live")
    expect(rows(page, "runs")).to_contain_text(["Failed: ValueError: bad batch"])


def test_the_overview_catches_up_with_a_change(page, site):
    page.goto("?project=examples")
    expect(card(page, "Time and disk")).to_be_visible()
    site.registry.alias("live", "roller_v2@best")
    expect(card(page, "In use")).to_contain_text("roller_v2@494")
    expect(page.get_by_text("Working out the report")).to_have_count(0)


def test_a_view_keeps_to_its_model_when_the_alias_in_its_address_moves(page, site):
    site.registry.alias("live", "plain@200")
    page.goto("runs/@live")
    note = field(page.locator("#checkpoint"), "New note")
    note.fill("half a thought")
    button(page, "Forget this run").click()
    site.registry.alias("live", "peaked@latest")
    expect(page.get_by_text("@live now means peaked@")).to_be_visible()
    expect(page.locator("h1")).to_have_text("plain")
    expect(note).to_have_value("half a thought")
    site.registry.tag("plain", "later")
    expect(page.locator(".heading .tag")).to_have_text("later")
    page.get_by_role("button", name="Show peaked@").click()
    expect(page.locator("h1")).to_have_text("peaked")
    expect(button(page, "Yes, forget this run")).to_have_count(0)

    page.goto("models/@live")
    expect(page.locator("h1")).to_contain_text("peaked@")
    site.registry.unalias("live")
    expect(page.get_by_text("@live no longer means this")).to_be_visible()
    expect(page.locator("h1")).to_contain_text("peaked@")


def test_the_evidence_stays_on_an_edge_that_someone_else_denies(page, site):
    page.goto("lineage/soup")
    parent = card(page, "Evidence").locator("dd").nth(1)
    name = parent.inner_text()
    site.registry.unlink("soup", name)
    expect(button(page, "This parent is denied")).to_be_visible()
    expect(parent).to_have_text(name)
