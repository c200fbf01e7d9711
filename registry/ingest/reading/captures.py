"""Keeps a captured console, such as `slurm-7.out`, from counting beside the run that it is of."""

import re
from collections import defaultdict

from registry.base import locations
from registry.ingest.messages import FoundRun
from registry.ingest.reading.probes import Probes
from registry.ingestors import catalog
from registry.plugins import layout
from registry.plugins.folder import Entries, is_event_file
from registry.plugins.printed import finding

#: A folder that collects the output of the runs beside it.
_JOB_FOLDER = re.compile(r"(?i).*(slurm|sbatch|jobs?|logs?)")


def hand_over_captures(
    runs: dict[str, FoundRun], entries: dict[str, Entries], probes: Probes
) -> None:
    """Remove from `runs` the console logs, such as `slurm-7.out`, that may be another run's.

    One that repeats a run's own log becomes a file of that run. One that lies above a run without
    a printed log may be that run's, and so is left unread.
    """
    captures = {location for location, run in runs.items() if _is_capture(run)}
    if not captures:
        return
    runs_with: dict[str, set[str]] = defaultdict(set)
    above_silent_runs: set[str] = set()
    for location in sorted(runs, key=lambda at: (at in captures, at)):
        run = runs[location]
        launches = _stretches(run, entries[location], probes)
        owners = [runs_with[launch[0]] for launch in launches]
        if location in captures and owners and all(owners):
            del runs[location]
            if len(repeated := set[str]().union(*owners)) == 1:
                owner = runs[repeated.pop()]
                for name, entry in entries[location].items():
                    path = locations.relative(locations.join(run.folder, name), owner.folder)
                    entries[owner.location][path] = entry
        elif location in captures and launches and _project_of(run) in above_silent_runs:
            del runs[location]
        elif launches:
            for digest in (digest for launch in launches for digest in launch):
                runs_with[digest].add(location)
        elif run.reader not in (catalog.GENERIC, catalog.LOOSE_LOG) or _has_events(
            entries[location]
        ):
            above_silent_runs.update(locations.upwards(run.folder))


def _is_capture(run: FoundRun) -> bool:
    """Return whether a found run is only a log with a generic name, such as `nohup.out`."""
    name = locations.leaf(run.location)
    return run.reader == catalog.LOOSE_LOG and (
        finding.is_capture(name) or finding.has_usual_name(name)
    )


def _project_of(capture: FoundRun) -> str:
    """Return the folder in which to look for the run whose console output this log captured."""
    is_collected = _JOB_FOLDER.fullmatch(locations.leaf(capture.folder))
    return locations.parent(capture.folder) if is_collected else capture.folder


def _has_events(entries: Entries) -> bool:
    return any(is_event_file(layout.base_name(path)) for path in entries)


def _stretches(run: FoundRun, entries: Entries, probes: Probes) -> list[list[str]]:
    """Return hashes of the points in a run's printed logs, a list for each launch, to find logs
    that repeat each other."""
    logs = (path for path in entries if finding.may_be_log(layout.base_name(path)))
    found = (
        probes.peek(locations.join(run.folder, path), entries[path], finding.probe_stretches)
        for path in logs
    )
    return [launch for verdict in found for launch in finding.stretches(verdict)]
