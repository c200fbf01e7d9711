"""Ingest: points, unchanged trees and large checkpoints."""

import os
import statistics
import sys
from contextlib import ExitStack, suppress
from pathlib import Path

import psycopg

from benchmarks import long_trees, trees
from benchmarks.measure import (
    ROOT,
    goal,
    note,
    peer,
    registry,
    remove_database,
    reported,
    timed,
    wall,
    wall_and_memory,
)
from registry import FormatError, Registry
from registry.formats.events import read_events
from tests import postgres

_WALK = """
import os, sys
for folder, _, names in os.walk(sys.argv[1]):
    for name in names:
        os.stat(os.path.join(folder, name))"""
_HASH = """
import concurrent.futures, hashlib, pathlib, sys, time
start = time.perf_counter()
files = [path.open("rb") for path in pathlib.Path(sys.argv[1]).rglob("*") if path.is_file()]
with concurrent.futures.ThreadPoolExecutor(int(sys.argv[2])) as threads:
    list(threads.map(lambda file: hashlib.file_digest(file, "sha256"), files))
print(time.perf_counter() - start)"""


def _fresh(scratch: Path, tree: Path, *options: str, repeats: int = 3) -> float:
    database = scratch / "fresh.db"
    return wall(
        registry(database, "ingest", tree, *options), repeats, lambda: remove_database(database)
    )


def _on_postgres(tree: Path, repeats: int) -> tuple[float, float]:
    """Seconds, and the bytes that the tables grew to."""
    server = postgres.Server(durable=True)
    try:
        with ExitStack() as stack:
            urls = [stack.enter_context(postgres.database(server.url)) for _ in range(repeats)]
            seconds = sorted(wall(registry(url, "ingest", tree), 1) for url in urls)
            size = "SELECT sum(pg_total_relation_size(relid)) FROM pg_stat_user_tables"
            with psycopg.connect(urls[0]) as connection:
                return seconds[repeats // 2], float(connection.execute(size).fetchall()[0][0])
    finally:
        server.remove()


def points(scratch: Path) -> None:
    tree = trees.curves(scratch, 200)
    ours = _fresh(scratch, tree, repeats=5)
    note("ingest of 200 runs and 1M points into SQLite", ours, "s")
    accumulator = reported(peer("tensorboard_read", "accumulator", tree), 1)
    goal(
        f"faster than EventAccumulator reading ({accumulator:.3g} s)",
        accumulator / ours,
        "x",
        least=6,
    )
    fast = reported(peer("tensorboard_read", "load_fast", tree))
    goal(f"time against tensorboard --load_fast ({fast:.3g} s)", ours / fast, "x", most=2)
    note("  of which its Rust loader", reported(peer("tensorboard_read", "loader", tree)), "s")
    mlflow = reported(peer("mlflow_store", "log", scratch / "mlflow-log.db"), 1)
    goal(f"faster than MLflow's log_batch ({mlflow:.3g} s)", mlflow / ours, "x", least=50)
    seconds, size = _on_postgres(tree, 3)
    goal(f"PostgreSQL ({seconds:.3g} s) against SQLite", seconds / ours, "x", most=2)
    note("bytes a point on PostgreSQL", size / 1e6, "B")


def public(scratch: Path) -> None:
    tree = ROOT.parent / "shared" / "public"
    if not tree.is_dir():
        print("  skipped: there is no shared/public beside the checkout")
        return

    def read_all() -> None:
        for path in files:
            with path.open("rb") as stream, suppress(FormatError):
                read_events(stream)

    files = [path for path in tree.rglob("*tfevents*") if path.suffix != ".meta"]
    ours, theirs = timed(read_all, 3), reported(peer("tensorboard_read", "accumulator", tree), 1)
    goal(
        f"{len(files)} event files ({ours:.3g} s) faster than EventAccumulator",
        theirs / ours,
        "x",
        least=4,
    )
    whole = _fresh(scratch, tree)
    note("whole ingest, with checkpoints, settings and lineage", whole, "s")
    with Registry(scratch / "fresh.db") as stored:
        runs = len(stored.runs())
    note("size a run on SQLite", (scratch / "fresh.db").stat().st_size / runs / 1e3, "kB")
    seconds, size = _on_postgres(tree, 1)
    goal(f"PostgreSQL ({seconds:.3g} s) against SQLite", seconds / whole, "x", most=2)
    note("size a run on PostgreSQL", size / runs / 1e3, "kB")


def unchanged(scratch: Path) -> None:
    tree = trees.many_runs(scratch, 10_000)
    remove_database(tree.parent / "registry.db")
    line = registry(tree.parent / "registry.db", "ingest", tree)
    note("first ingest of 10,000 runs", wall(line, 1), "s")
    ours, floor = wall(line), wall([sys.executable, "-c", _WALK, tree])
    goal(f"again ({ours:.3g} s) against a bare walk ({floor:.3g} s)", ours / floor, "x", most=3)


def excluding(scratch: Path) -> None:
    tree, seconds = trees.of_size(scratch, long_trees.runs_with_pictures, 1500), []
    for options in ((), ("--exclude", "*.png")):
        _fresh(scratch, tree, *options, repeats=1)
        seconds.append(wall(registry(scratch / "fresh.db", "ingest", tree, *options), 7))
    whole, ours = seconds
    goal(f"unchanged, with --exclude ({ours:.3g} s; {whole:.3g} s)", ours / whole, "x", most=1)


def large_run(scratch: Path) -> None:
    tree = trees.large_run(scratch)
    floor = reported([sys.executable, "-c", _HASH, tree, str(os.cpu_count())])
    ours = _fresh(scratch, tree)
    what = f"4 x 1 GiB ({ours:.3g} s) against hashlib on all cores ({floor:.3g} s)"
    goal(what, ours / floor, "x", most=1.25)


def checkpoints(scratch: Path) -> None:
    tree = trees.big_checkpoints(scratch)
    floor = reported([sys.executable, "-c", _HASH, tree, "1"])
    ours = _fresh(scratch, tree)
    goal(f"2 GiB ({ours:.3g} s) against hashlib ({floor:.3g} s)", ours / floor, "x", most=1.3)
    note(
        "  of which start-up and creating the schema",
        _fresh(scratch, trees.curves(scratch, 1)),
        "s",
    )
    remove_database(scratch / "fresh.db")
    _, memory = wall_and_memory(
        registry(scratch / "fresh.db", "ingest", trees.huge_checkpoint(scratch))
    )
    goal("memory for a 10 GB checkpoint", memory, "MB", most=300)


def scale(scratch: Path) -> None:
    small, database = _fresh(scratch, trees.curves(scratch, 200)), scratch / "fresh.db"
    fast = reported(peer("tensorboard_read", "load_fast", trees.curves(scratch, 200)))
    goal(f"1M points ({small:.3g} s) against --load_fast ({fast:.3g} s)", small / fast, "x", most=2)
    tree = trees.curves(scratch, 2000)
    remove_database(database)
    seconds, memory = wall_and_memory(registry(database, "ingest", tree))
    goal(f"10M points ({seconds:.3g} s) against 1M", seconds / small, "x", most=12)
    fast = reported(peer("tensorboard_read", "load_fast", tree))
    goal(f"time against tensorboard --load_fast ({fast:.3g} s)", seconds / fast, "x", most=2)
    goal("memory, with workers", memory, "MB", most=500)
    goal("bytes a point on SQLite", database.stat().st_size / 1e7, "B", most=45)


def start_up(scratch: Path) -> None:
    command, database = Path(sys.executable).with_name("registry"), scratch / "fresh.db"
    _fresh(scratch, ROOT / "examples" / "results", repeats=1)
    for what, arguments, imports, most in (
        ("--help", ["--help"], "click", 3),
        ("runs --limit 5", ["--db", database, "runs", "--limit", "5"], "sqlalchemy, click", 1.25),
    ):
        lines = [command, *arguments], [sys.executable, "-c", f"import {imports}"]
        pairs = [[wall(line, 1) for line in lines] for _ in range(15)]
        ours, floor = map(statistics.median, zip(*pairs, strict=True))
        goal(f"{what} ({ours:.3g} s) against importing {imports}", ours / floor, "x", most=most)
