"""The SQL console."""

import re

from playwright.sync_api import expect

from tests.page.steps import alone, both, button, caret, field, hold, link, rows, saved_csv, settled


def run(page, query):
    field(page, "Query").fill(query)
    page.keyboard.press("Control+Enter")


@both
def test_values_are_shown_as_stored(page):
    page.goto("sql")
    values = "9007199254740993, 1 AS is_best, 0.1234567891, NULL AS n, on_disk"
    run(page, f"SELECT {values} FROM checkpoints WHERE on_disk LIMIT 1")
    expect(rows(page, "result").locator("td")).to_have_text(
        ["9007199254740993", "1", "0.1234567891", "NULL", "true"]
    )
    run(page, "DELETE FROM _runs")
    expect(page.get_by_role("alert")).to_contain_text("Only one SELECT")
    page.get_by_role("link", name="Where did this run come from").click()
    expect(page.get_by_role("heading", name="2 rows")).to_be_visible()
    page.locator("summary", has_text="lineage_edges").click()
    expect(page.get_by_text("child_run_id", exact=True)).to_be_visible()


def test_what_is_typed_outlasts_an_answer_and_going_back(page):
    page.goto("sql?q=SELECT 1 AS first")
    settled(page)
    release, editor = hold(page, "**/call/sql"), field(page, "Query")
    run(page, "SELECT 2 AS second")
    expect(page.get_by_text("Running…")).to_be_visible()
    page.keyboard.type(", 3")
    page.keyboard.press("ArrowLeft")
    release()
    expect(page.get_by_role("columnheader", name="second")).to_be_visible()
    expect(editor).to_be_focused()
    link(page, "Models").click()
    link(page, "SQL").click()
    expect(page.get_by_role("columnheader", name="second")).to_be_visible()
    expect(editor).to_have_value("SELECT 2 AS second, 3")
    expect(page.get_by_text("The rows below are those of the earlier query")).to_be_visible()
    assert caret(editor) == 20
    page.goto("sql?q=SELECT 1 AS first")
    expect(editor).to_have_value("SELECT 1 AS first")


@both
def test_a_csv_goes_past_the_screen_and_says_where_it_ends(page, site):
    page.goto("sql?q=SELECT step FROM metrics WHERE run = 'long' AND step <= 2500 ORDER BY step")
    expect(page.get_by_role("heading", name="The first 1,000 rows")).to_be_visible()
    button(page, "Next").click()
    expect(rows(page, "result").first).to_have_text("51")
    assert [int(row["step"]) for row in saved_csv(page, "result")] == [*range(1, 2501)]
    run(page, "SELECT step AS all_steps FROM metrics")
    expect(page.get_by_role("columnheader", name="all_steps")).to_be_visible()
    assert len(saved_csv(page, "result")) == site.state.sql_rows
    expect(page.get_by_text("the file lacks the rest")).to_be_visible()


def test_duckdb_is_a_choice(page):
    page.goto("sql")
    field(page, "Query").fill("SELECT median(steps) FROM run_summary WHERE project = 'sweep'")
    field(page, "Engine").select_option("duckdb")
    expect(rows(page, "result")).to_have_text(["4000.0"])
    run(page, """SELECT 'nan'::double, -1e308 * 10, '{"a": 1} NaN'""")
    expect(rows(page, "result").locator("td")).to_have_text(["NaN", "-Infinity", '{"a": 1} NaN'])
    field(page, "Query").fill("SELECT 'not yet'")
    page.get_by_role("link", name="Where did this run come from").click()
    expect(field(page, "Query")).to_have_value(re.compile("ancestry"))
    page.go_back()
    expect(field(page, "Query")).to_have_value("SELECT 'not yet'")


@alone
def test_a_query_that_sqlite_misreads_gets_a_warning(page):
    page.goto('sql?q=SELECT "best_scor" FROM run_summary')
    expect(page.get_by_text("Did you mean best_score")).to_be_visible()
