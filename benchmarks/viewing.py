"""How long each view of the page takes to be usable, on large registries against the examples."""

import shutil
import statistics
import time
from pathlib import Path

from playwright.sync_api import Browser, sync_playwright

from benchmarks import trees
from benchmarks.measure import ROOT, goal, note
from registry import Registry
from tests import command

#: All that the view waits for has come. The report and the sparklines may still be on their way.
_USABLE = "() => document.querySelector('h1') && !document.querySelector('[aria-busy=true]')"
_REPORTED = "() => document.body.innerText.includes('Time and disk')"
_UP_TO_DATE = _REPORTED + " && !document.body.innerText.includes('Working out')"


def _views(run: str, other: str) -> dict[str, str]:
    return {
        "overview": "",
        "runs": "runs",
        "runs by score": "runs?sort=steady",
        "a run": f"runs/{run}",
        "lineage": f"lineage/{run}",
        "two runs compared": f"compare?run={run}&run={other}",
        "all runs grouped": "compare",
        "a sweep": "sweep",
        "models": "models",
        "a model": "models/roller_v3",
        "findings": "findings",
        "SQL": "sql",
    }


def _seconds(browser: Browser, url: str, is_ready: str = _USABLE) -> float:
    """In a new tab with an empty cache."""
    with browser.new_context() as context:
        page = context.new_page()
        start = time.perf_counter()
        page.goto(url, wait_until="commit")
        page.wait_for_function(is_ready, timeout=600_000)
        seconds = time.perf_counter() - start
        if page.locator(".failure").count():
            raise SystemExit(f"{url}: {page.locator('.failure').first.inner_text()}")
        return seconds


def _measure(browser: Browser, database: Path, run: str, other: str) -> dict[str, float]:
    with Registry(database) as registry:
        project = registry.runs(limit=1)[0].project
        # The generated runs share their weights, and one result would be that of them all.
        registry.ingest(ROOT / "examples" / "results" / "roller_v3", project=project)
        registry.score("roller_v3@best", "arena", 1)
    with command.serving(database) as url:
        _seconds(browser, f"{url}/sql")  # the server's own start
        first = _seconds(browser, url)
        note("  the overview, the first time", first, "s")
        note("  its report, the first time", first + _seconds(browser, url, _REPORTED), "s")
        found = {
            name: statistics.median(_seconds(browser, f"{url}/{path}") for _ in range(3))
            for name, path in _views(run, other).items()
        }
        for name, is_ready in (("up to date", _UP_TO_DATE), ("whole", _REPORTED)):
            with Registry(database) as registry:
                registry.note(run, name)
            found[f"overview after a change, {name}"] = _seconds(browser, url, is_ready)
        return found


def views(scratch: Path) -> None:
    with Registry(examples := scratch / "examples.db") as registry:
        registry.ingest(ROOT / "examples" / "results")
    many, long = trees.ingested(trees.many_runs(scratch, 10_000)), trees.long_run(scratch)
    with Registry(many) as registry:
        for run in range(1, 200):
            registry.link(f"run_{run:05}", f"run_{run // 3:05}")
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        print("  examples")
        small = _measure(browser, examples, "roller_v3", "roller_v2")
        for what, database, refs in (
            ("10,000 runs", many, ("run_00020", "run_00021")),
            ("a run of 1M points", trees.ingested(long), ("long", "short")),
        ):
            print(f"  {what}")
            for name, seconds in _measure(browser, database, *refs).items():
                label = f"  {name} ({seconds:.2f} s; examples {small[name]:.2f} s)"
                goal(label, seconds / small[name], "x", most=3)
