"""Exports of 1M and 10M points from SQLite, against a bare copy of the points through Arrow."""

from pathlib import Path

from benchmarks import trees
from benchmarks.measure import goal, peer, registry, wall, wall_and_memory


def exports(scratch: Path) -> None:
    for millions in (1, 10):
        database = trees.ingested(trees.curves(scratch, 200 * millions))
        floor = wall(peer("bare_copy", database, scratch / "bare.duckdb"))
        for to in ("duckdb", "parquet"):
            line = registry(database, "export", scratch / f"export.{to}", "--to", to)
            seconds, (_, memory) = wall(line), wall_and_memory(line)
            what = (
                f"{millions}M points to {to} ({seconds:.3g} s) against a bare copy ({floor:.3g} s)"
            )
            goal(what, seconds / floor, "x", most=2)
            goal("  its memory", memory, "MB", most=500)
