"""What happened in a project. Each part has its figures, and the same in words for people."""

from datetime import datetime
from typing import Literal

from registry.results.analysis import EdgeKind, Effect, Finding, Severity
from registry.results.curation import Alias
from registry.results.table import Result


class Candidate(Result):
    """A recommended model, or a run if none of the ranking has a model left."""

    run_id: int
    run: str
    #: Of the checkpoint, if it is available. Else of the run.
    ref: str
    is_available: bool
    step: int | None
    score: float
    #: The standard error of a steady score, from its own curve's noise, or of a result.
    error: float | None
    #: The score for people, such as "5.02 ± 0.11".
    figure: str
    why: str
    #: Steps and values of the scoring curve, thinned with its peaks kept, and of its steady level.
    logged: tuple[tuple[int, float], ...] = ()
    steady: tuple[tuple[int, float], ...] = ()
    #: The steady level in block characters, on one scale for the whole ranking.
    sparkline: str = ""
    #: It is clearly behind the first of its ranking.
    is_behind: bool = False


class Ranking(Result):
    """The runs that one metric or benchmark scores, in one project, behavior and task."""

    title: str
    project: str
    behavior: str | None
    #: The environment or dataset, where the runs' files say.
    task: str | None
    metric: str
    direction: Literal["max", "min"]
    by: Literal["steady score", "score", "benchmark"]
    runs: int
    candidates: tuple[Candidate, ...]
    #: What was passed over, and why.
    remarks: tuple[str, ...] = ()
    #: Each of its other runs, best first, without curves. `why` says why it was passed over.
    others: tuple[Candidate, ...] = ()
    #: The changes of settings that deserve a look, and a sentence on each and on the rest.
    effects: tuple[Effect, ...] = ()
    mattered: tuple[str, ...] = ()
    #: For a loss, the settings that define it.
    objective: str | None = None
    #: The REF of the first candidate, if the runs are comparable and it is clearly ahead.
    leader: str | None = None
    #: Why the runs may not be comparable. It is among the remarks too.
    caveat: str | None = None


class Member(Result):
    """One run in a family tree. `start` and `end` count its ancestors' steps too."""

    run_id: int
    ref: str
    parent_run_id: int | None
    kind: EdgeKind | None
    is_inferred: bool
    start: int
    end: int
    steady_score: float | None
    is_candidate: bool
    #: How it came from its parent and what it changed, for people.
    origin: str


class Family(Result):
    """Runs that descend from one root."""

    title: str
    runs: int
    generations: int
    #: The root first, and each parent before its children. A large family has only its best lines.
    members: tuple[Member, ...]


class Concern(Result):
    """The warnings and errors of one rule."""

    rule: str
    severity: Severity
    runs: int
    #: The first few: the errors, and those about models to consider.
    findings: tuple[Finding, ...]


class DeadRun(Result):
    """A run whose models are useless, and that nothing is known to need."""

    run_id: int
    ref: str
    cause: str
    #: Of the checkpoint files that only `reclaimable(dead=True)` offers.
    size: int


class FailureCause(Result):
    """The failed runs whose causes differ at most in numbers and paths."""

    cause: str
    runs: int
    #: The whole training time of those runs.
    hours: float
    #: Runs whose time is unknown.
    untimed_runs: int
    #: The first few, longest first.
    refs: tuple[str, ...]


class Spending(Result):
    """Hours and disk. Sizes are in bytes, and of checkpoint files only."""

    hours: float
    #: Runs whose time is unknown, in whole or in part.
    untimed_runs: int
    size: int
    reclaimable: int
    dead_runs: tuple[DeadRun, ...]
    time: str
    disk: str
    #: Costliest first. Runs that failed before their first point count too.
    failures: tuple[FailureCause, ...] = ()
    #: A sentence on all failures, or "" if there is none.
    failed: str = ""


class Report(Result):
    """What happened in a project."""

    title: str
    projects: tuple[str, ...]
    made_at: datetime
    #: Runs that are present and not empty. Those that are not count only in the next two.
    runs: int
    empty_runs: int
    absent_runs: int
    summary: str
    #: What the report could not take into account.
    gaps: tuple[str, ...]
    #: Benchmarks first, then metrics of the task, then losses. Those with one run come last.
    rankings: tuple[Ranking, ...]
    aliases: tuple[Alias, ...]
    #: The main ones, out of `family_count`.
    families: tuple[Family, ...]
    family_count: int
    concerns: tuple[Concern, ...]
    spending: Spending
