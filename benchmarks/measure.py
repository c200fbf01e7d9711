"""Wall time and memory of whole commands, and the lines that report them."""

import os
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path

import psutil

ROOT = Path(__file__).resolve().parents[1]
Line = Sequence[str | Path]


def registry(database: str | Path, *arguments: str | Path) -> Line:
    return [sys.executable, "-m", "registry", "--db", database, *arguments]


def peer(script: str, *arguments: str | Path, group: str = "bench") -> Line:
    """The peers have environments of their own, so that they don't choose our libraries."""
    python = ROOT / f".venv-{group}" / "bin" / "python"
    if not python.exists():
        sys.exit(f"{python} is missing. `make bench` makes it.")
    return [python, ROOT / "benchmarks" / "peers" / f"{script}.py", *arguments]


def reported(line: Line, repeats: int = 3) -> float:
    """The seconds that a peer prints. They leave out its start-up, which favours the peer."""
    outputs = (subprocess.run(line, check=True, capture_output=True).stdout for _ in range(repeats))
    return statistics.median(float(output.split()[-1]) for output in outputs)


def timed(work: Callable[[], object], repeats: int, before: Callable[[], object] = tuple) -> float:
    seconds = []
    for _ in range(repeats):
        before()
        start = time.perf_counter()
        work()
        seconds.append(time.perf_counter() - start)
    return statistics.median(seconds)


def wall(line: Line, repeats: int = 3, before: Callable[[], object] = tuple) -> float:
    return timed(lambda: subprocess.run(line, check=True, capture_output=True), repeats, before)


def wall_and_memory(line: Line) -> tuple[float, float]:
    """Seconds, and the peak megabytes of the command and its workers together."""
    start, peak = time.perf_counter(), 0
    with psutil.Popen(line, stdout=subprocess.DEVNULL) as process:
        while process.poll() is None:
            with suppress(psutil.Error):
                family = [process, *process.children(recursive=True)]
                peak = max(peak, sum(member.memory_info().rss for member in family))
            time.sleep(0.05)
    if process.returncode:
        sys.exit(f"{line} failed")
    return time.perf_counter() - start, peak / 1e6


def remove_database(path: Path) -> None:
    for suffix in ("", "-wal", "-shm"):
        Path(f"{path}{suffix}").unlink(missing_ok=True)
    os.sync()


def note(what: str, value: float, unit: str) -> None:
    print(f"  {what:<58} {value:>9.4g} {unit}", flush=True)


def goal(
    what: str, value: float, unit: str, *, least: float = 0, most: float | None = None
) -> None:
    is_met = value >= least and (most is None or value <= most)
    bound = f"at least {least:g}" if most is None else f"at most {most:g}"
    note(what, value, f"{unit:<5} {'met' if is_met else 'MISSED'}: {bound}")
