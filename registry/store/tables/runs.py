"""Runs, what they are known by, and their settings."""

import sqlalchemy as sa

from registry.store.tables.declare import (
    NULL,
    RUN,
    Col,
    TableRow,
    column,
    one_of,
    table,
    unique_where,
)

PROVENANCE = ("git_commit", "git_remote", "command", "dataset", "started_by")
STATUSES = ("finished", "stopped", "failed", "running", "unknown")
PRESENCES = ("present", "missing", "superseded")


class Stale:
    """What is still to be derived for a run. It is stored, so a killed ingest loses none of it."""

    NOTHING = 0
    SCORES = 1
    CHANGED = 2  # runs that may depend on it have to be told
    EDGES = 3
    TOTALS = 4
    FINDINGS = 5


@table(
    "_runs",
    unique_where("uq_runs_location", "presence = 'present'", "location", "host"),
    one_of("status", *STATUSES),
    one_of("presence", *PRESENCES),
)
class RunRow(TableRow):
    run_id: Col[int] = column(
        primary_key=True, public="Opaque. It survives moves and is never reused."
    )
    name: Col[str] = column(
        index=True, public="The path below the folder that it was first ingested from."
    )
    ref: Col[str] = column(
        index=True, public="The shortest readable text that means this run alone."
    )
    project: Col[str] = column(
        index=True, public="From --project, else the name of the folder above the ingested one."
    )
    location: Col[str] = column(index=True, public="Absolute path or URL, with forward slashes.")
    #: What its files' paths are relative to: the location, unless it is a loose file.
    folder: Col[str]
    #: The location before symbolic links were resolved.
    found_at: Col[str]
    framework: Col[str] = column(public="The ingestor that read it.")
    status: Col[str] = column(
        default="unknown",
        index=True,
        public="finished, stopped, failed, running or unknown, as of the last ingest.",
    )
    #: The status once nothing has been logged by `running_until`.
    quiet_status: Col[str] = column(default="unknown")
    running_until: Col[float | None] = NULL
    presence: Col[str] = column(
        default="present",
        public="present, missing (vanished) or superseded (overwritten by new training).",
    )
    started_at: Col[float | None] = column(
        default=None, public="The earliest time inside its files."
    )
    ended_at: Col[float | None] = column(default=None, public="The latest time inside its files.")
    first_seen_at: Col[float] = column(public="When an ingest first found it.")
    #: The last time that a scan covered its place without it.
    absent_at: Col[float | None] = NULL
    gone_at: Col[float | None] = column(
        default=None, public="When an ingest found it missing or superseded."
    )
    #: It has no rows but those by which ingests know it, and pass it over.
    forgotten: Col[bool] = column(default=False)
    #: The behavior that stands for the run where there is one row a run.
    lead_behavior: Col[str] = column(default="")
    #: Of its reader's version and the ingest's options. None to have it read again.
    signature: Col[str | None] = column(default=None, compare=False)
    #: One of its traces, by which it is looked up. An untouched copy has the same.
    lookup_key: Col[str | None] = column(default=None, compare=False, index=True)
    stale: Col[int] = column(default=Stale.CHANGED, compare=False, index=True)
    #: A digest of its files' names, sizes and stamps.
    listing: Col[str | None] = column(default=None, compare=False)
    #: When the scan began that last had it read.
    seen_at: Col[float | None] = column(default=None, compare=False)
    reader: Col[str | None] = NULL
    #: The rankings in registry.toml that fit it, as a JSON list of [metric, direction].
    rankings: Col[str | None] = NULL
    #: The run that it turned out to be part of. It is then `forgotten` too.
    merged_into: Col[int | None] = NULL
    is_empty: Col[bool] = column(
        default=False,
        public="It has no point and no checkpoint: a failed start, or one that has just begun.",
    )
    git_commit: Col[str | None] = column(
        default=None, public="The commit of the training code, if the run's own files give it."
    )
    git_remote: Col[str | None] = column(
        default=None, public="The repository of the training code, without credentials."
    )
    command: Col[str | None] = column(
        default=None, public="The command line of its last launch, with secrets masked."
    )
    dataset: Col[str | None] = column(
        default=None, public="The name or path of its data, as written."
    )
    started_by: Col[str | None] = column(default=None, public="The user who started it.")
    #: One of its files, as only a machine with that very file sees it: see `reading/plan.py`.
    witness: Col[str | None] = column(default=None, compare=False)
    #: Where `location` is. Empty for a URL, and for a run that was stored without one.
    host: Col[str] = column(
        default="",
        compare=False,
        public="The machine that last saw it at location. NULL for a URL.",
    )
    #: Its paths came over HTTP, so a server must not open them.
    is_pushed: Col[bool] = column(default=False, compare=False)
    #: Its checkpoints' support files are on record. They are not if it was last read by 0.2.
    has_support_files: Col[bool] = column(default=False, compare=False)
    failure: Col[str | None] = column(
        default=None, public="Why it failed or was cancelled, in one line, with secrets masked."
    )
    kind: Col[str] = column(
        default="training",
        public="training, or model for one that no training wrote, such as a merge or a cast.",
    )
    git_clean: Col[bool | None] = column(
        default=None, public="Under registry run: whether its code had no uncommitted change."
    )
    exit_status: Col[int | None] = column(
        default=None, public="Under registry run: of its last launch. -N if signal N killed it."
    )

    @property
    def provenance(self) -> dict[str, str]:
        """Return the known facts about the run's code, command, data and user."""
        return {name: text for name in PROVENANCE if (text := getattr(self, name)) is not None}


@table("_readers")
class ReaderRow(TableRow):
    reader: Col[str] = column(primary_key=True)
    traits: Col[str]


@table("_sources")
class SourcesRow(TableRow):
    """The files that a run's rows rest on, as a JSON list of `messages.Source`."""

    run_id: Col[int] = column(RUN, primary_key=True)
    files: Col[str] = column(compare=False)


@table("_marks", sqlite_with_rowid=False)
class MarkRow(TableRow):
    run_id: Col[int] = column(RUN, primary_key=True)
    mark: Col[str] = column(primary_key=True, index=True)
    made_at: Col[float | None]
    run_name: Col[str | None]


@table("_places", sa.Index(None, "leaf", "location"), sqlite_with_rowid=False)
class PlaceRow(TableRow):
    """Where a run is or was: seen by an ingest, or, with no `since`, claimed by its files."""

    run_id: Col[int] = column(RUN, primary_key=True)
    location: Col[str] = column(primary_key=True, index=True)
    #: The last part of the location, case-folded.
    leaf: Col[str]
    since: Col[float | None] = NULL
    until: Col[float | None] = NULL


@table("_versions", sqlite_with_rowid=False)
class VersionRow(TableRow):
    run_id: Col[int] = column(RUN, primary_key=True)
    library: Col[str] = column(primary_key=True, public="Such as mlagents or torch.")
    version: Col[str] = column(public="As written.")


@table("_lessons", sqlite_with_rowid=False)
class LessonRow(TableRow):
    run_id: Col[int] = column(RUN, primary_key=True)
    parameter: Col[str] = column(primary_key=True, public="The environment parameter.")
    lesson: Col[int] = column(public="The lesson that it has reached, from 0.")


@table("_params", sqlite_with_rowid=False)
class ParamRow(TableRow):
    run_id: Col[int] = column(RUN, primary_key=True)
    behavior: Col[str] = column(primary_key=True)
    key: Col[str] = column(primary_key=True)
    value: Col[str | None]
    number: Col[float | None]


@table("_keys", sqlite_with_rowid=False)
class KeyRow(TableRow):
    """Each setting's key that has been seen, so that a filter finds one by its end at once."""

    key: Col[str] = column(primary_key=True)


@table("_behaviors", one_of("score_direction", "max", "min", label="direction"))
class BehaviorRow(TableRow):
    run_id: Col[int] = column(RUN, primary_key=True)
    behavior: Col[str] = column(primary_key=True)
    trainer: Col[str | None] = NULL
    elo: Col[float | None] = NULL
    cold: Col[bool] = column(default=False)
    inherited: Col[str] = column(default="{}")
    resumed_from: Col[int | None] = NULL
    resumed_to: Col[int | None] = NULL
    local_start: Col[float | None] = NULL
    initial_weights: Col[str | None] = NULL
    # What the trainer ranks by. The ranking in force follows from it.
    own_curve: Col[str | None] = NULL
    own_direction: Col[str | None] = NULL
    best_score: Col[float | None] = column(
        default=None,
        public="The score of the best checkpoint, on disk or not, or a trial's objective.",
    )
    best_step: Col[int | None] = column(default=None, public="Its step.")
    final_score: Col[float | None] = column(
        default=None, public="The score of the final checkpoint."
    )
    score_name: Col[str | None] = column(
        default=None,
        public="What the scores measure. It ends in (curve) if the best was taken from a curve.",
    )
    score_direction: Col[str | None] = column(default=None, public="max or min: which is better.")
    steps: Col[int | None] = column(default=None, public="The step that training has reached.")
    active_hours: Col[float | None] = column(
        default=None, public="The length of its launches, added up."
    )
    checkpoints: Col[int] = column(default=0, public="How many are on record, without strays.")
    steady_score: Col[float | None] = column(
        default=None,
        public="The best of its checkpoints' steady scores; without any, of the curve.",
    )
    steady_step: Col[int | None] = column(default=None, public="Its step.")
    steady_error: Col[float | None] = column(
        default=None, public="Its standard error. NULL if the curve has fewer than three points."
    )
    # The rest sums up the behavior's launches and checkpoints.
    score_curve: Col[str | None] = column(
        default=None, public="The metric that the steady score measures."
    )
    final_score_name: Col[str | None] = column(
        default=None, public="What final_score measures. It ends in (curve) if taken from a curve."
    )
    #: Equal for all spellings of the metric that scores it. None if it has no score of any kind.
    score_key: Col[str | None] = NULL
    #: `derive.findings.scores.Landmarks`, as JSON.
    landmarks: Col[str | None] = NULL
    is_score_borrowed: Col[bool] = column(default=False)
    is_final_score_borrowed: Col[bool] = column(default=False)
    #: The environment or else the dataset that it trained on, where its files say.
    task: Col[str | None] = NULL
    #: If a loss scores it, the settings that define that loss: see `base/comparable.py`.
    objective: Col[str | None] = NULL
