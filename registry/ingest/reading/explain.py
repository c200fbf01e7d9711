"""Says how the files under a path are read, or why they are not. It stores nothing."""

import os
import re
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress

from registry.base import locations
from registry.base.wording import counted
from registry.ingest.messages import Failure, FoundRun, Reading
from registry.ingest.reading import unread
from registry.ingest.reading.discover import Survey, join_ties, local_location, survey
from registry.ingest.reading.probes import Probes
from registry.ingest.reading.read import Task, read_run
from registry.ingest.reading.result_files import find_results
from registry.ingestors import catalog
from registry.plugins import cache
from registry.plugins.cache import Note
from registry.plugins.logs import LogNote
from registry.plugins.printed import finding
from registry.results import Explanation

NOT_READ = "not read"
_LOG_KINDS = {cache.EVENTS: "event file", cache.LOG: "table", cache.PRINTED: "printed log"}


def explain(path: str) -> list[Explanation]:
    """Explain each run and each file under a path. For a file, explain it and its run."""
    probes, asked = Probes(), local_location(path)
    found = survey(path, probes)
    join_ties([found], probes)
    results = find_results(found)
    rows = [row for run in found.runs.values() for row in _explain_run(run, found)]
    rows = [row for row in rows if row.location not in results]
    for location, each in results.items():
        detail = f"{counted(len(each.measurements), 'result')} of {each.model or 'no named model'}"
        rows.append(Explanation(location, None, "lm-eval", "settings or results", detail))
    rows += _outside_of_runs(found, {row.location for row in rows})
    if asked is None or not os.path.isfile(locations.on_disk(asked)):
        return rows
    own = [row for row in rows if row.location == asked]
    runs = [row for row in rows if row.role == "run" and row.location != asked]
    why_not = _why_not(asked, unread.kind_of(asked))
    return runs + own if own else [Explanation(asked, None, None, NOT_READ, why_not)]


def _explain_run(found: FoundRun, scan: Survey) -> Iterator[Explanation]:
    """Read a run without hashing, and yield an explanation of it, its files and its curves."""
    entries = scan.entries[found.location]
    reading = read_run(Task(found, entries, hashing=False))
    if isinstance(reading, Failure):
        yield Explanation(found.location, found.name, found.reader, NOT_READ, reading.cause)
        return
    notes: dict[str, dict[str, Note]] = defaultdict(dict)
    for key, note in cache.unpack(reading.cache)[1].items():
        kind, _, path = key.partition(" ")
        notes[path][kind] = note
    uses = [(path, use) for path in sorted(entries) for use in _uses(path, notes[path], reading)]
    roles = sorted({role for _, (role, _) in uses} - {NOT_READ, "curves"})
    why = f"{_why_claimed(found, scan)} It found: {', '.join(roles) or 'nothing to read'}."
    yield Explanation(found.location, found.name, found.reader, "run", why)
    for path, (role, detail) in uses:
        yield Explanation(
            locations.join(found.folder, path), found.name, found.reader, role, detail
        )


def _why_claimed(found: FoundRun, scan: Survey) -> str:
    """Say which files made an ingestor recognise a run, by leaving out all that it can spare."""
    if (folder := scan.claimed.get(found.location)) is None:
        return "It is the first reader to know this file by its content."
    claim = catalog.readers()[found.reader].ingestor.claim
    needed = sorted(path + name for path, each in folder.walk() for name in each.files)
    for size in (2**power for power in reversed(range(len(needed).bit_length()))):
        for spare in [set(needed[at : at + size]) for at in range(0, len(needed), size)]:
            fewer = [path for path in needed if path not in spare]
            with suppress(Exception):  # a plug-in may rely on a file that is now left out
                if claim(folder.only(set(fewer).__contains__)) is not None:
                    needed = fewer
    evidence = " and ".join(needed[:5]) or "the names of its subfolders"
    return f"It is the first reader to claim this folder, because of {evidence}."


def _uses(path: str, notes: dict[str, Note], reading: Reading) -> Iterator[tuple[str, str]]:
    """Yield what a file was read as, such as a checkpoint or a log, each with a detail for
    `registry explain`."""
    saved = (c for behavior in reading.run.behaviors for c in behavior.checkpoints)
    checkpoint = next((c for c in saved if any(file.path == path for file in c.files)), None)
    parsed = {kind: note for kind, note in notes.items() if note.get("value")}
    logs = [(kind, note) for kind, note in parsed.items() if kind in _LOG_KINDS]
    problem = reading.problems.get(path)
    if checkpoint:
        counts = (("step", checkpoint.step), ("epoch", checkpoint.epoch))
        place = ", ".join(f"{name} {count}" for name, count in counts if count is not None)
        yield "checkpoint", problem or place
    elif logs:
        kind, note = next((each for each in logs if _has_points(each[1]["value"])), logs[0])
        yield from _log_uses(kind, note, problem)
    elif parsed.keys() - {cache.MODEL}:
        yield "settings or results", problem or ""
    else:
        yield NOT_READ, problem or _why_not(path, reading.unread.get(path))


def _has_points(log: LogNote) -> bool:
    return any(launch["curves"] for launch in log["launches"])


def _log_uses(kind: str, note: Note, problem: str | None) -> Iterator[tuple[str, str]]:
    """Yield a row that explains a log, and one for the curves from each form of line in it."""
    log: LogNote = note["value"]
    facts, points = log["bookmark"], defaultdict[str, int](int)
    for launch in log["launches"]:
        for name, summary in launch["curves"].items():
            points[name] += summary[0]
    launches = len(log["launches"])
    details = [problem, f"{launches} launches" if launches > 1 else None]
    if kind == cache.PRINTED:
        is_used = bool(note.get("is_used"))
        details += [
            None if points else "no metric repeats along a rising epoch or step",
            f"its curves run over {facts['axis'][0]}" if points else None,
            None if is_used or not points else "its curves are left out, as another log has them",
            "it has settings" if facts["settings"] else None,
            *(f"it ends with {name} = {value}" for name, value in facts["results"].items()),
            facts["failure"] and f"it ends with {facts['failure']}",
        ]
        points = points if is_used else defaultdict()
    yield _LOG_KINDS[kind], "; ".join(filter(None, details))
    by_example = defaultdict(list)
    for name, count in points.items():
        by_example[facts.get("examples", {}).get(re.sub(r"^fold_\d+/", "", name))].append(
            f"{name} ({counted(count, 'point')})"
        )
    for example, names in by_example.items():
        yield "curves", ", ".join(names) + (f" from lines like: {example}" if example else "")


def _outside_of_runs(scan: Survey, explained: set[str]) -> Iterator[Explanation]:
    """Yield a row for each file that belongs to no run, and for each failure of the scan."""
    kinds = unread.outside_of_runs([scan])
    files = (
        locations.join(f.location, name) for _, f in scan.unclaimed for name in sorted(f.files)
    )
    for location in dict.fromkeys([*scan.failures, *files]):
        if location not in explained:
            failure = scan.failures.get(location)
            why = failure.cause if failure else _why_not(location, kinds.get(location))
            yield Explanation(location, None, None, NOT_READ, why)


def _why_not(path: str, kind: str | None) -> str:
    """Say why a file was not read. `kind` is what it looks like, if like training output."""
    if finding.may_be_log(locations.leaf(path)):
        hint = " A [[log]] in registry.toml can give its pattern." if kind else ""
        return f"No curve was taken from it.{hint}"
    return (
        f"It looks like a {kind}, but no reader took it." if kind else "No reader uses such a file."
    )
