"""This checkout against an earlier release, in turns, with the same Python and libraries.

It must end within ten minutes, or nobody runs it. So what takes a minute is measured only once.
"""

import os
import statistics
import subprocess
import sys
import time
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path

from benchmarks import long_trees, trees
from benchmarks.measure import ROOT, goal, remove_database
from tests import postgres

_RELEASE = os.environ.get("BENCH_RELEASE", "c53fc4c")
_CALL = """
import statistics, sys, timeit
from registry import Registry
with Registry(sys.argv[1]) as registry:
    times = timeit.repeat(f"registry.{sys.argv[2]}", globals=vars(), number=1, repeat=15)
print(statistics.median(times))"""
_QUESTIONS = {
    "chain": ["lineage('r1000')", "lineage('r100')", "curve('r100', ancestors=True)"],
    "many": [
        "runs(sort='score', limit=50)",
        "runs(where='learning_rate < 1e-3', limit=50)",
        "checkpoints(sort='score', limit=50)",
        "show('run_05000')",
    ],
}
#: Runs something from one checkout, and returns the seconds that it took.
Work = Callable[[Path], float]


def _python(checkout: Path, *arguments: str | Path) -> str:
    line, environment = [sys.executable, *arguments], os.environ | {"PYTHONPATH": str(checkout)}
    done = subprocess.run(line, cwd=checkout, env=environment, check=True, capture_output=True)
    return done.stdout.decode()


def _command(checkout: Path, database: str | Path, *arguments: str | Path) -> float:
    start = time.perf_counter()
    _python(checkout, "-m", "registry", "--db", database, *arguments)
    return time.perf_counter() - start


def side_by_side(scratch: Path) -> None:
    old = scratch / f"release-{_RELEASE}"
    old.mkdir(exist_ok=True)
    subprocess.run(f"git archive {_RELEASE} | tar -xC '{old}'", shell=True, cwd=ROOT, check=True)
    for checkout in (old, ROOT):
        _python(checkout, "-m", "compileall", "registry", "migrations")

    def compare(what: str, work: Work, repeats: int = 3, least: float = 1) -> None:
        pairs = [(work(old), work(ROOT)) for _ in range(repeats)]
        then, now = map(statistics.median, zip(*pairs, strict=True))
        goal(f"{what} ({now:.3g} s, was {then:.3g} s)", then / now, "x", least=least)

    def database(checkout: Path, name: str) -> Path:
        return scratch / f"{name}-{'then' if checkout == old else 'now'}.db"

    def first_ingest(name: str, tree: Path) -> Work:
        def work(checkout: Path) -> float:
            remove_database(database(checkout, name))
            return _command(checkout, database(checkout, name), "ingest", tree)

        return work

    def command(name: str, *arguments: str | Path) -> Work:
        return lambda checkout: _command(checkout, database(checkout, name), *arguments)

    def call(name: str, text: str) -> Work:
        return lambda checkout: float(
            _python(checkout, "-c", _CALL, database(checkout, name), text)
        )

    many, public = trees.many_runs(scratch, 10_000), ROOT.parent / "shared" / "public"
    compare("--help", command("none", "--help"), 15)
    compare("1M points", first_ingest("points", trees.curves(scratch, 200)))
    compare("their export", command("points", "export", scratch / "release.duckdb"))
    compare("2 GiB of checkpoints", first_ingest("big", trees.big_checkpoints(scratch)))
    compare("a chain of 1,001 runs", first_ingest("chain", trees.chain(scratch, 1001)), 1)
    for what, make, count in (
        ("checkpoints of one run", long_trees.checkpoints, 3000),
        ("metric names", long_trees.metric_names, 20_000),
        ("runs that share a file", long_trees.runs_sharing_a_file, 1500),
    ):
        compare(f"{count:,} {what}", first_ingest("long", trees.of_size(scratch, make, count)))
    compare("their reclaimable files", command("long", "reclaimable"))
    compare("10,000 runs, the first time", first_ingest("many", many), 1, least=1.5)
    compare("the same, unchanged", command("many", "ingest", many))
    compare("runs --limit 5", command("many", "runs", "--limit", "5"), 5)
    for name, texts in _QUESTIONS.items():
        for text in texts:
            compare(text, call(name, text), 1)  # each is the median of many calls
    if public.is_dir():
        compare("public runs", first_ingest("public", public), least=1.5)
        with ExitStack() as stack:
            server = postgres.Server(durable=True)
            stack.callback(server.remove)

            def on_postgres(checkout: Path) -> float:
                url = stack.enter_context(postgres.database(server.url))
                return _command(checkout, url, "ingest", public)

            compare("the same on PostgreSQL", on_postgres, least=1.5)
