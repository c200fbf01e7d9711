"""Runs one ingest: scan, plan, read and store, then finish."""

import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import closing, suppress
from dataclasses import dataclass, replace
from itertools import chain

from registry.base import caller, locations
from registry.base.limits import MIB
from registry.base.masking import masked
from registry.errors import NoRunError, RegistryError, SourceError
from registry.ingest.messages import (
    Batch,
    Closing,
    Failure,
    FoundRun,
    Known,
    KnownRun,
    Reading,
    Receipt,
    Receiver,
)
from registry.ingest.reading import unread
from registry.ingest.reading.discover import LOOKED_FOR, Survey, join_ties, local_location, survey
from registry.ingest.reading.plan import (
    Job,
    Plan,
    drop_other_machines,
    is_gone,
    make_plan,
    moved_outside_of_scan,
    sign,
)
from registry.ingest.reading.probes import Probes
from registry.ingest.reading.read import Result, Task, are_intact, check, read_in_full, read_run
from registry.ingest.reading.result_files import find_results
from registry.ingest.reading.workers import choose_workers, read_ahead, total_bytes, usable_cores
from registry.ingestors import catalog
from registry.plugins.lm_eval import Results
from registry.results import IngestedRun, IngestReport, Problem, Unread

#: A batch is full at any of these. The bytes are those of its runs' files: slow work is saved soon.
_RUNS, _POINTS, _BYTES = 256, 400_000, 1024 * MIB


@dataclass(frozen=True, kw_only=True)
class Options:
    project: str | None = None
    exclude: Sequence[str] = ()
    hashing: bool = True
    dry_run: bool = False
    reread: bool = False
    jobs: int | None = 1
    scheduler: str | None = None
    progress: Callable[[int, int], None] | None = None


def ingest(receiver: Receiver, paths: Sequence[str], options: Options) -> IngestReport:
    """Scan these paths, read the runs that changed, and hand them to `receiver` to store."""
    for path in paths:
        local_location(path)
    return _Ingest(receiver, options).run(paths)


class _Ingest:
    def __init__(self, receiver: Receiver, options: Options) -> None:
        self._receiver = receiver
        self._options = options
        self._host = caller.host_name()
        self._report = IngestReport()
        self._probes = Probes() if options.reread else Probes(receiver.probed)
        self._surveys: list[Survey] = []
        #: The last that was heard of each run, by its id or else its location.
        self._outcomes: dict[object, tuple[str, IngestedRun]] = {}
        #: What went wrong outside of any stored run.
        self._problems: dict[str, str] = {}
        self._read_again: list[KnownRun] = []
        self._result_files: dict[str, Results] = {}

    def run(self, paths: Sequence[str]) -> IngestReport:
        """Carry out the ingest, and report what it found and changed."""
        known = self._scan(paths)
        plan = make_plan(self._surveys, known, reread=self._options.reread)
        self._check_for_runs(self._surveys[: len(paths)], known)
        for run in plan.unchanged:
            outcome = "forgotten" if run.forgotten else "unchanged"
            self._outcomes[run.run_id] = outcome, _as_ingested(run)
        cause = "not read while part of the run around it is unreadable"
        self._problems |= dict.fromkeys(plan.held_back, cause)
        self._read_and_store(plan, known)
        summary = self._receiver.finish(last := self._closing(plan, known))
        self._add_to_report(summary.receipt)
        for outcome, each in self._outcomes.values():
            getattr(self._report, outcome).append(each)
        causes = summary.problems | self._problems
        causes |= {f"plug-in {name}": cause for name, cause in catalog.failures().items()}
        self._report.problems = [Problem(location, causes[location]) for location in sorted(causes)]
        kinds = sorted((summary.unread | last.unread).items())
        self._report.unread = [Unread(at, kind) for at, kind in kinds if at not in causes]
        return self._report

    def _scan(self, paths: Sequence[str]) -> Known:
        """Find the runs under the paths, and return what is already stored about them."""
        options, surveys, began = self._options, self._surveys, time.monotonic()

        def fetch_known() -> Known:
            """Fetch the stored runs under the scanned roots that are on this machine."""
            roots = [each.root for each in surveys]
            known = self._receiver.known(roots, self._elsewhere(), time.monotonic() - began)
            adopted = drop_other_machines(known, surveys, self._host)
            if adopted and not options.dry_run:
                self._receiver.adopt(adopted, self._host)
            return known

        for path in paths:
            surveys.append(
                survey(path, self._probes, exclude=options.exclude, project=options.project)
            )
        known = fetch_known()
        if moved_to := moved_outside_of_scan(surveys, known):
            for location in moved_to:
                with suppress(SourceError):
                    surveys.append(survey(locations.on_disk(location), self._probes).only(location))
            known = fetch_known()
        join_ties(surveys, self._probes)
        for each in surveys:
            self._result_files |= find_results(each)
            self._add_to_report(Receipt(failures=list(each.failures.values())))
            for found in each.runs.values():
                sign(found, each, hashing=options.hashing)
        return known

    def _elsewhere(self) -> list[str]:
        """List the runs that were found outside of their scanned root, as through a link."""
        found = ((each.root, location) for each in self._surveys for location in each.runs)
        return [location for root, location in found if not locations.is_within(location, root)]

    def _check_for_runs(self, given: list[Survey], known: Known) -> None:
        """Note the paths that hold no run. Raises SourceError if none of them holds any."""

        def has_runs(each: Survey) -> bool:
            stored = (run.location for run in known.runs if run.presence == "present")
            found = chain(self._result_files, stored)
            return bool(each.runs) or any(locations.is_within(at, each.root) for at in found)

        self._report.empty_paths = [masked(each.given) for each in given if not has_runs(each)]
        if len(self._report.empty_paths) == len(given):
            faults = [f" {path}: {cause}." for path, cause in list(self._problems.items())[:5]]
            raise NoRunError(
                f"No run was found in {', '.join(self._report.empty_paths)}.{''.join(faults)}"
                f"{unread.what_was_seen(given)} Looked for {LOOKED_FOR}."
            )

    def _read_and_store(self, plan: Plan, known: Known) -> None:
        """Read and store the new and the changed runs.

        New ones go first, since a run that has moved may have left its old place to another.
        """
        options, done, total = self._options, 0, len(plan.arrivals) + len(plan.changed)
        progress = options.progress or (lambda done, total: None)
        template = Batch([], self._host, known.scanned_at, options.dry_run)
        sender = _Sender(self._receiver, self._surveys, template, self._add_to_report)
        entries = [self._survey_of(f).entries[f.location] for f, _ in plan.arrivals + plan.changed]

        with closing(choose_workers(entries, options.jobs, options.scheduler)) as workers:
            for jobs in (plan.arrivals, plan.changed):
                for count in sender.send(read_ahead(workers, self._tasks(jobs))):
                    for _ in range(count):
                        progress(done := done + 1, total)
            again: list[Job] = [
                (each.runs[run.location], run)
                for run in self._read_again
                for each in self._surveys
                if run.location in each.runs
            ]
            list(sender.send(read_ahead(workers, self._tasks(again))))

    def _survey_of(self, found: FoundRun) -> Survey:
        """Return the scan result in which a run was found."""
        return next(each for each in self._surveys if found.location in each.runs)

    def _tasks(self, jobs: list[Job]) -> Iterator[Task]:
        """Yield a reading task for each run to read, with the file cache from its last ingest."""
        options = self._options
        threads = options.jobs or usable_cores()
        for start in range(0, len(jobs), 256):
            part = jobs[start : start + 256]
            ids = [expected.run_id for _, expected in part if expected is not None]
            memories = {m.run_id: m for m in self._receiver.memories(ids)} if ids else {}
            for found, expected in part:
                entries = self._survey_of(found).entries[found.location]
                task = Task(found, entries, options.hashing and not options.dry_run, options.reread)
                # The clients of some stores cannot be shared between threads.
                task.threads = 1 if locations.is_url(found.folder) else threads
                if expected is not None:
                    task.expected, task.cache, task.sources = memories[expected.run_id]
                yield task

    def _add_to_report(self, receipt: Receipt) -> None:
        """Add the outcomes, failures and counts of one stored batch to the ingest's report."""
        for outcome, run in receipt.outcomes:
            key = run.run_id or run.location
            if outcome != "unchanged" or key not in self._outcomes:
                if self._outcomes.get(key, ("",))[0] not in ("added", "moved"):
                    self._outcomes[key] = outcome, run
        for location, cause, is_bug in receipt.failures:
            self._problems[location] = cause
            if is_bug:
                self._report.bugs.append(Problem(location, cause))
        self._report.checkpoints_added += receipt.checkpoints_added
        self._report.points_added += receipt.points_added
        self._read_again += receipt.read_again

    def _closing(self, plan: Plan, known: Known) -> Closing:
        """Gather what is needed to finish an ingest: vanished runs, problems and unread files."""
        left = [run for run in plan.vanished if run.run_id not in self._outcomes]
        standing = {
            run.run_id: run
            for run in left
            if run.reader in catalog.readers() and not is_gone(run.location, self._surveys)
        }
        memories = self._receiver.memories(list(standing)) if standing else []
        mistaken = [m.run_id for m in memories if are_intact(m.sources, standing[m.run_id].folder)]
        overdue = (r for r in plan.unchanged if (r.running_until or known.now + 1) <= known.now)
        has_moved = any(outcome == "moved" for outcome, _ in self._outcomes.values())
        doubtful = [at for at in known.problems if has_moved and at not in self._problems]
        return Closing(
            host=self._host,
            scanned_at=known.scanned_at,
            dry_run=self._options.dry_run,
            roots=[each.root for each in self._surveys],
            whole_roots=[each.root for each in self._surveys if not (each.unseen or each.failures)],
            elsewhere=self._elsewhere(),
            has_read=len(plan.arrivals) + len(plan.changed),
            rederive=[run.run_id for run in known.runs if self._options.reread],
            vanished=[_as_ingested(run) for run in left],
            mistaken=mistaken,
            gone_quiet=[run.run_id for run in overdue],
            problems=self._problems,
            unread=unread.outside_of_runs(self._surveys),
            left_behind=[at for at in doubtful if is_gone(at, self._surveys)],
            probed=self._probes.fresh,
            symlinks={k: v for each in self._surveys for k, v in each.symlinks.items()},
            result_files=self._result_files,
        )


def _as_ingested(run: KnownRun) -> IngestedRun:
    return IngestedRun(run.run_id, run.name, run.location)


class _Sender:
    """Hands readings to the storing half in batches, and answers its questions."""

    def __init__(
        self,
        receiver: Receiver,
        surveys: list[Survey],
        template: Batch,
        note: Callable[[Receipt], None],
    ) -> None:
        self._receiver = receiver
        self._surveys = surveys
        self._template = template
        self._note = note
        #: It doubles with each batch, so that the first runs show at once.
        self._most_runs = 1

    def send(self, results: Iterable[tuple[Task, Result]]) -> Iterator[int]:
        """Store results in batches, and yield the number of runs in each batch."""
        batch: list[tuple[Task, Result]] = []
        points = size = 0
        for task, result in results:
            batch.append((task, result))
            size += total_bytes(task.entries)
            points += result.points if isinstance(result, Reading) else 0
            if len(batch) >= self._most_runs or points >= _POINTS or size >= _BYTES:
                yield self._store(batch)
                batch, points, size = [], 0, 0
                self._most_runs = min(2 * self._most_runs, _RUNS)
        if batch:
            yield self._store(batch)

    def _store(self, results: list[tuple[Task, Result]]) -> int:
        """Store one batch of runs, checking or reading files again while the database asks."""
        tasks = {task.found.location: task for task, _ in results}
        pending = [result for _, result in results]
        places: dict[str, Reading | bool] = {}
        while pending:
            self._note(Receipt(failures=[each for each in pending if isinstance(each, Failure)]))
            readings = {r.found.location: r for r in pending if isinstance(r, Reading)}
            if not readings:
                break
            batch = replace(self._template, readings=list(readings.values()), places=places)
            self._note(receipt := self._receiver.store(batch))
            places |= {run.location: self._look_at(run) for run in receipt.look_at}
            pending = []
            for question in receipt.questions:
                task, reading = tasks[question.location], readings[question.location]
                check(reading, task, question.check)
                pending.append(read_in_full(task, reading) if question.in_full else reading)
        return len(results)

    def _look_at(self, run: KnownRun) -> Reading | bool:
        """Check what is now at a stored run's location, to tell a move from a copy.

        Returns True if it is unchanged or cannot be seen, False if it holds no run, else its
        reading.
        """
        there = next((each for each in self._surveys if run.location in each.runs), None)
        if there is None:
            if is_gone(run.location, self._surveys):
                return False
            if locations.is_url(run.location):
                return True
            try:
                there = survey(locations.on_disk(run.location), Probes())
            except RegistryError:
                return True
        found = there.runs.get(run.location)
        if found is None:
            return bool(there.failures) or not there.covers(run.location)
        if found.listing == run.listing:
            return True
        (memory,) = self._receiver.memories([run.run_id])
        task = Task(found, there.entries[run.location], False, False, run.run_id, memory.cache)
        result = read_run(task)
        if isinstance(result, Failure):
            return True
        check(result, replace(task, hashing=True), memory.sources)
        return replace(result, cache=b"")
