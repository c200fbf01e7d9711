"""Time and memory at N and at 10N, and what an append costs.

Each figure is from a process of its own, which has ingested another small run before. So start-up
is left out, which `ingest --watch` pays only once. Times are the processor's, in one process.
"""

import json
import resource
import shutil
import subprocess
import sys
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import NamedTuple

from benchmarks import long_trees
from benchmarks.long_trees import EVENTS
from benchmarks.measure import ROOT, goal, note
from registry import Registry, SourceError

#: What "no faster than the job" allows for ten times the job, with the noise of one measurement.
_MOST = 13
_LOGS = {"event file": EVENTS, "CSV": "metrics.csv", "JSON Lines": "train.jsonl"}
_QUESTIONS = ("reclaimable", "report", "effects")
_LONG = 2_000_000


class Case(NamedTuple):
    make: Callable[[Path, int], None]
    size: int
    #: What is measured: an ingest, with or without `*.png`, or one of `_QUESTIONS`.
    work: str = "ingest"


CASES = {
    "runs": Case(long_trees.runs, 150),
    "runs, excluding *.png": Case(long_trees.runs_with_pictures, 150, "exclude"),
    "MLflow runs, excluding *.png": Case(long_trees.tracked_runs, 100, "exclude"),
    "runs behind links": Case(long_trees.linked_runs, 150),
    "checkpoints behind links": Case(long_trees.linked_saves, 50),
    "reclaimable, runs that share a file": Case(long_trees.runs_sharing_a_file, 150, "reclaimable"),
    "report, scored runs": Case(long_trees.scored_runs, 500, "report"),
    "effects, varying settings": Case(long_trees.varying_settings, 200, "effects"),
    "checkpoints in eval_results.csv": Case(long_trees.evaluated_checkpoints, 200),
    "checkpoints": Case(long_trees.checkpoints, 300),
    "metric names": Case(long_trees.metric_names, 2_000),
    "restarts": Case(long_trees.restarts, 300),
    "unrelated files": Case(long_trees.unrelated_files, 20_000),
}


class Cost(NamedTuple):
    seconds: float
    #: Of the same ingest again, with nothing changed.
    again: float
    #: The peak, with the interpreter's own.
    megabytes: float
    points: int
    problems: list[str]


def cost(tree: Path, work: str = "ingest") -> Cost:
    line = [sys.executable, "-m", "benchmarks.growth", tree, work]
    done = subprocess.run(line, check=True, stdout=subprocess.PIPE, cwd=ROOT)
    return Cost(*json.loads(done.stdout))


def _work(tree: Path, work: str) -> Cost:
    warm = tree.with_name("warm")
    shutil.rmtree(warm, ignore_errors=True)
    for name in _LOGS.values():
        long_trees.long_run(warm / name, 100, name)
    with Registry(warm / "warm.db") as registry:
        registry.ingest(warm)
        long_trees.log(warm / EVENTS / "run", EVENTS, 100, 110)
        registry.ingest(warm)
        for question in _QUESTIONS:
            getattr(registry, question)()
    with Registry(tree.with_name("registry.db")) as registry:
        ingest = partial(registry.ingest, tree, jobs=1, exclude=["*.png"] * (work == "exclude"))
        if work.startswith("append"):  # as a later pass of --watch
            _, name, step, count = work.split()
            long_trees.log(tree / "run", name, int(step), begin := int(step) + 10)
            ingest()
            long_trees.log(tree / "run", name, begin, begin + int(count))
        began = time.process_time()
        try:
            report = ingest()
        except SourceError as error:  # its only file was refused
            return Cost(0, 0, _peak(), 0, [str(error)])
        if work in _QUESTIONS:
            began = time.process_time()
            getattr(registry, work)()
        seconds = time.process_time() - began
        if work in ("ingest", "exclude"):
            ingest()
        again = time.process_time() - began - seconds
    causes = [problem.cause for problem in (*report.problems, *report.bugs)]
    return Cost(seconds, again, _peak(), report.points_added, causes)


def _peak() -> float:
    """On Linux, `getrusage` begins with the peak of the parent process."""
    if (status := Path("/proc/self/status")).exists():
        return int(status.read_text().partition("VmHWM:")[2].split()[0]) * 1024 / 1e6
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6


def made(scratch: Path, make: Callable[[Path], object]) -> Path:
    """A new tree, in the place of the last one."""
    shutil.rmtree(scratch / "growth", ignore_errors=True)
    (tree := scratch / "growth" / "in" / "a" / "folder" / "results").mkdir(parents=True)
    make(tree)
    return tree


def _compare(what: str, size: int, small: Cost, large: Cost, *, again: bool = True) -> None:
    if problems := small.problems + large.problems:
        sys.exit(f"{what}: {problems[0]}")
    print(f"  {what}: {size:,} and {10 * size:,}")
    pairs = [
        ("time", "s", small.seconds, large.seconds),
        ("memory", "MB", small.megabytes, large.megabytes),
    ]
    for name, unit, a, b in pairs + [("unchanged", "s", small.again, large.again)] * again:
        goal(f"  {name}, {a:.3g} and {b:.3g} {unit}", b / a, "x", most=_MOST)


def sizes(scratch: Path, *only: str) -> None:
    for what, (make, size, work) in CASES.items():
        if what in (only or CASES):
            trees = (made(scratch, lambda at: make(at, n)) for n in (size, 10 * size))  # noqa: B023
            costs = (cost(tree, work) for tree in trees)
            _compare(what, size, *costs, again=work not in _QUESTIONS)


def _command(tree: Path) -> float:
    """The processor's seconds for `registry ingest`, with its start-up."""
    line = [sys.executable, "-m", "registry", "--db", tree.with_name("registry.db"), "ingest", tree]
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    subprocess.run(line, check=True, capture_output=True)
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    return after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime


def appends(scratch: Path) -> None:
    for what, name in _LOGS.items():
        firsts, appended = [], []
        for size in (_LONG // 10, _LONG):
            tree = made(scratch, partial(long_trees.long_run, points=size, name=name))
            firsts.append(cost(tree))
            appended.append(cost(tree, f"append {name} {size} 10"))
            assert (firsts[-1].points, appended[-1].points) == (size, 10)
        _compare(f"points, {what}", _LONG // 10, *firsts, again=False)
        note("  10 more points in the shorter log", appended[0].seconds, "s")
        seconds, share = appended[1].seconds, appended[1].seconds / firsts[1].seconds
        goal(f"  in the longer ({seconds:.3g} s) against its first ingest", share, "x", most=0.1)
        long_trees.log(tree / "run", name, size + 20, size := size + 30)
        note("  the same as a new command, with its start-up", _command(tree), "s")
        costs = []
        for count in (20_000, 200_000):
            costs.append(cost(tree, f"append {name} {size} {count}"))
            size += count + 10
        _compare(f"appended rows, {what}", 20_000, *costs, again=False)
    note("the command with nothing new", _command(tree), "s")


def growth(scratch: Path) -> None:
    sizes(scratch)
    appends(scratch)
    shutil.rmtree(scratch / "growth")


if __name__ == "__main__":
    print(json.dumps(_work(Path(sys.argv[1]), sys.argv[2])))
