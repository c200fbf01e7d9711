"""The page follows the change feed."""

from playwright.sync_api import expect

from tests.page.steps import both, card, field, link, rows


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
