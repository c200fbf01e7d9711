"""What the page's tests do again and again."""

import csv

import pytest
from playwright.sync_api import expect

alone = pytest.mark.parametrize("site", ["alone"], indirect=True)
both = pytest.mark.parametrize("site", ["alone", "team"], indirect=True)


def button(scope, name):
    return scope.get_by_role("button", name=name, exact=True)


def link(scope, name):
    return scope.get_by_role("link", name=name, exact=True)


def field(scope, label):
    return scope.get_by_label(label, exact=True)


def card(page, title):
    return page.locator("section.card", has=page.get_by_role("heading", name=title, level=2))


def rows(scope, table):
    return scope.get_by_role("table", name=table, exact=True).locator("tbody tr")


def figure(page, metric):
    return page.locator("figure", has=page.get_by_text(metric, exact=True))


def enter(scope, label, text):
    field(scope, label).fill(text)
    field(scope, label).press("Enter")


def send_note(scope, text=None):
    if text is not None:
        field(scope, "New note").fill(text)
    field(scope, "New note").press("Control+Enter")


def confirm(scope, verb):
    button(scope, verb).click()
    button(scope, f"Yes, {verb.lower()}").press("Enter")


def settled(page):
    expect(page.locator("h1")).to_be_visible()
    expect(page.get_by_text("Working out the report")).to_have_count(0)
    expect(page.locator("[aria-busy=true]")).to_have_count(0)


def downloaded(page, name):
    with page.expect_download() as download:
        button(page, name).click()
    return download.value.path()


def saved_csv(page, table):
    with downloaded(page, f"Save {table} as CSV").open(newline="", encoding="utf-8") as file:
        return list(csv.DictReader(file))


def caret(control):
    return control.evaluate("field => field.selectionStart")


def hold(page, pattern):
    """Keeps matching requests waiting. Returns what lets them go."""
    held = []
    page.route(pattern, lambda route: held.append(route))

    def release():
        while not held:
            page.wait_for_timeout(10)
        for route in held:
            route.continue_()
        page.unroute(pattern)
        return len(held)

    return release
