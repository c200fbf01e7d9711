"""The private tables, under the public views that `relations` describes.

Times are seconds since 1970. A behavior without a name is the empty text here, so that it can be
part of a key. JSON is text. A change to this file needs a new migration.
"""

from registry.store.schema import table

_RUN = {"run_id": "_runs"}
_BEHAVIOR = {"run_id behavior": "_behaviors"}
_KINDS = "kind IN ('initialized', 'resumed', 'copied', 'adapter')"
_DIRECTIONS = "score_direction IN ('max', 'min')"


class Stale:
    """What is still to be derived for a run. It is stored, so a killed ingest loses none of it."""

    NOTHING = 0
    CHANGED = 1  # runs that may depend on it have to be told, and then:
    EDGES = 2
    DESCENT = 3
    FINDINGS = 4


@table("_counters", "only_row", checks={"one_row": "only_row = 1"})
class CountersRow:
    """The last id of each kind. Writers lock this row, so ids rise in the order of commits."""

    only_row: int = 1
    run: int = 0
    launch: int = 0
    series: int = 0
    checkpoint: int = 0
    manifest: int = 0
    edge: int = 0
    annotation: int = 0
    change: int = 0
    token: int = 0


# Runs


@table(
    "_runs",
    "run_id",
    indexes=["name", "ref", "location", "content_key", "stale", "status"],
    unique_where={"location": "presence = 'present'"},
    checks={
        "status": "status IN ('finished', 'stopped', 'running', 'unknown')",
        "presence": "presence IN ('present', 'missing', 'superseded')",
    },
)
class RunRow:
    run_id: int
    name: str
    ref: str
    project: str
    location: str
    folder: str  # what its files' paths are relative to: the location, unless it is a loose file
    found_at: str  # the location before symbolic links were resolved
    framework: str
    status: str = "unknown"
    quiet_status: str = "unknown"  # the status once nothing has been logged by `running_until`
    running_until: float | None = None
    presence: str = "present"
    started_at: float | None = None
    ended_at: float | None = None
    first_seen_at: float
    absent_at: float | None = None  # the last time that a scan covered its place without it
    gone_at: float | None = None
    forgotten: bool = False  # only its identity is kept, so that ingests pass it over
    lead_behavior: str = ""  # the one that speaks for the run where there is one row a run
    signature: str | None = None  # of its files' names, sizes and stamps; None to read it again
    content_key: str | None = None  # identifies a run without marks
    stale: int = Stale.CHANGED


@table("_memories", "run_id", references=_RUN)
class MemoryRow:
    """What was read from each file, so that no file is read twice. Only a cache."""

    run_id: int
    memory: bytes


@table("_marks", "run_id mark", references=_RUN, indexes=["mark"], clustered=True)
class MarkRow:
    run_id: int
    mark: str
    made_at: float | None
    run_name: str | None


@table(
    "_places",
    "run_id location",
    references=_RUN,
    indexes=["leaf location", "location"],
    clustered=True,
)
class PlaceRow:
    """Where a run is or was: seen by an ingest, or, with no `since`, claimed by its files."""

    run_id: int
    location: str
    leaf: str  # the last part of the location, case-folded
    since: float | None
    until: float | None


@table("_versions", "run_id library", references=_RUN, clustered=True)
class VersionRow:
    run_id: int
    library: str
    version: str


@table("_lessons", "run_id parameter", references=_RUN, clustered=True)
class LessonRow:
    run_id: int
    parameter: str
    lesson: int


@table("_params", "run_id behavior key", references=_RUN, clustered=True)
class ParamRow:
    run_id: int
    behavior: str
    key: str
    value: str | None
    number: float | None


@table("_keys", "key", clustered=True)
class KeyRow:
    """Each setting's key that has been seen, so that a filter finds one by its end at once."""

    key: str


@table("_behaviors", "run_id behavior", references=_RUN, checks={"direction": _DIRECTIONS})
class BehaviorRow:
    run_id: int
    behavior: str
    trainer: str | None = None
    elo: float | None = None
    cold: bool = False
    inherited: str = "{}"
    resumed_from: int | None = None
    resumed_to: int | None = None
    score_curve: str | None = None
    # The rest sums up the behavior's launches and checkpoints.
    score_name: str | None = None
    score_direction: str | None = None
    best_score: float | None = None
    best_step: int | None = None
    final_score: float | None = None
    steps: int | None = None
    active_hours: float | None = None
    checkpoints: int = 0


@table("_launches", "launch_id", references=_BEHAVIOR, unique=["run_id behavior key"])
class LaunchRow:
    launch_id: int
    run_id: int
    behavior: str
    key: str
    launch: int = 0
    started_at: float | None = None
    ended_at: float | None = None
    start_step: int | None = None
    first_logged_step: int | None = None
    last_step: int | None = None
    resumed: bool | None = None

    @property
    def first_step(self) -> int | None:
        return self.first_logged_step if self.start_step is None else self.start_step


@table(
    "_launch_params",
    "run_id launch_id key",
    references={**_RUN, "launch_id": "_launches"},
    clustered=True,
)
class LaunchParamRow:
    run_id: int
    launch_id: int
    key: str
    value: str | None
    number: float | None


@table(
    "_series",
    "series_id",
    references={**_RUN, "launch_id": "_launches"},
    unique=["launch_id name source"],
    indexes=["run_id name"],
)
class SeriesRow:
    """One metric in one launch, with a summary of its points."""

    series_id: int
    run_id: int
    launch_id: int
    name: str
    source: str = ""
    points: int = 0
    checksum: int = 0  # CRC-32 of the points so far: tells a longer log from another log
    first_step: int | None = None
    first_value: float | None = None
    last_step: int | None = None
    last_value: float | None = None
    lowest: float | None = None
    lowest_step: int | None = None
    highest: float | None = None
    highest_step: int | None = None
    nonfinite_step: int | None = None
    abandoned_from: int | None = None


# No foreign key here: checking one for each point would take longer than the rest of an ingest.
@table("_points", "series_id position", clustered=True)
class PointRow:
    series_id: int
    position: int
    step: int
    value: float | None
    logged_at: float | None
    nonfinite: str | None


# Checkpoints


@table("_layouts", "layout")
class LayoutRow:
    """A list of tensor names, types and shapes, shared by all checkpoints that have it."""

    layout: str
    tensors: int
    elements: int


@table("_tensors", "layout position", references={"layout": "_layouts"}, clustered=True)
class TensorRow:
    layout: str
    position: int
    name: str
    dtype: str
    shape: str
    elements: int


@table("_weights", "weights", references={"layout": "_layouts"}, indexes=["layout"])
class WeightsRow:
    weights: str
    layout: str
    finite: bool | None
    sketch: str | None


@table(
    "_landmarks",
    "weights digest",
    references={"weights": "_weights"},
    indexes=["digest"],
    clustered=True,
)
class LandmarkRow:
    """A single matrix by which weights can be recognised in a child that froze it."""

    weights: str
    digest: str
    name: str
    trained: bool | None


@table(
    "_checkpoints",
    "checkpoint_id",
    references={**_BEHAVIOR, "weights": "_weights", "layout": "_layouts"},
    indexes=["run_id behavior step", "weights", "layout step"],
    checks={"direction": _DIRECTIONS, "stray": "NOT (is_stray AND (is_best OR is_final))"},
)
class CheckpointRow:
    checkpoint_id: int
    run_id: int
    behavior: str
    step: int | None
    created_at: float | None = None
    # What the trainer said. The ranking in force follows from it.
    own_score: float | None = None
    own_score_name: str | None = None
    own_direction: str | None = None
    own_nonfinite: str | None = None
    declared_best: bool = False
    score: float | None = None
    score_name: str | None = None
    score_direction: str | None = None
    is_best: bool = False
    is_final: bool = False
    is_stray: bool = False
    on_disk: bool = False
    is_complete: bool = False
    is_resumable: bool = False
    weights: str | None = None
    layout: str | None = None
    counters: str = "{}"


@table(
    "_files",
    "checkpoint_id path",
    references={**_RUN, "checkpoint_id": "_checkpoints", "weights": "_weights"},
    indexes=["run_id", "sha256", "weights"],
)
class FileRow:
    checkpoint_id: int
    path: str
    run_id: int
    format: str | None = None
    size: int | None = None
    sha256: str | None = None
    weights: str | None = None
    on_disk: bool = False
    damaged: bool = False
    has_optimizer: bool = False
    is_copy: bool = False


@table("_manifests", "manifest_id", references=_RUN, indexes=["run_id"])
class ManifestRow:
    manifest_id: int
    run_id: int
    path: str
    on_disk: bool
    checkpoint_ref: str | None
    policy_hash: str | None
    policy_strict: bool | None
    policy_migration: str | None
    critic_strict: bool | None
    optimizer_state_entries: int | None
    accelerator_precision: str | None
    noise_requested_std: float | None
    noise_frozen: bool | None
    noise_units: str | None
    document: str


@table(
    "_noise",
    "run_id manifest_id dimension",
    references={**_RUN, "manifest_id": "_manifests"},
    clustered=True,
)
class NoiseRow:
    run_id: int
    manifest_id: int
    dimension: int
    std_before: float | None
    std_after: float | None


@table(
    "_groups",
    "run_id owner optimizer position",
    references={**_RUN, "manifest_id": "_manifests", "checkpoint_id": "_checkpoints"},
    indexes=["checkpoint_id", "manifest_id"],
    checks={
        "owner": "(manifest_id IS NULL) <> (checkpoint_id IS NULL) "
        "AND owner = coalesce(checkpoint_id, -manifest_id)"
    },
)
class GroupRow:
    run_id: int
    owner: int  # one number for either kind of owner, so that it can be part of the key
    optimizer: str
    position: int
    manifest_id: int | None
    checkpoint_id: int | None
    name: str | None
    lr: float | None
    parameters: int | None
    parameters_exact: bool
    has_state: bool | None
    settings: str


# Lineage


@table("_references", "run_id behavior source kind", references=_BEHAVIOR, checks={"kind": _KINDS})
class ReferenceRow:
    """See `records.Reference`."""

    run_id: int
    behavior: str
    source: str
    kind: str
    text: str
    reason: str
    path: str | None
    launch_key: str | None
    loaded_at: float | None
    step: int | None
    sha256: str | None
    continues: bool
    rolling: bool
    sibling: bool
    maybe_external: bool
    certain: bool
    run_pattern: str | None
    file_pattern: str | None
    steps: str


@table(
    "_history", "run_id behavior digest", references=_BEHAVIOR, indexes=["digest"], clustered=True
)
class HistoryRow:
    run_id: int
    behavior: str
    digest: str
    step: int
    own: bool | None


@table("_clues", "run_id wanted clue", references=_RUN, indexes=["clue wanted"], clustered=True)
class ClueRow:
    """Something that a run offers to possible children, or wants from a possible parent."""

    run_id: int
    wanted: bool
    clue: str


@table(
    "_edges",
    "edge_id",
    references={**_BEHAVIOR, "parent_run_id": "_runs", "parent_checkpoint_id": "_checkpoints"},
    indexes=["run_id behavior", "parent_run_id parent_behavior", "parent_checkpoint_id"],
    checks={
        "kind": _KINDS,
        "certainty": "certainty IN ('declared', 'inferred', 'manual')",
        "not_self": "parent_run_id <> run_id",
    },
)
class EdgeRow:
    edge_id: int = 0
    run_id: int
    behavior: str
    parent_run_id: int | None = None
    parent_behavior: str | None = None
    parent_checkpoint_id: int | None = None
    parent_step: int | None = None
    kind: str
    certainty: str
    evidence: str
    reference: str | None = None
    is_external: bool = False
    continues: bool = False
    is_main: bool = False  # the parent that totals and stitched curves follow


@table(
    "_descent",
    "run_id behavior",
    references={**_BEHAVIOR, "parent_run_id": "_runs", "root_run_id": "_runs"},
    indexes=["root_run_id"],
)
class DescentRow:
    run_id: int
    behavior: str
    parent_run_id: int | None
    root_run_id: int | None
    steps_before: int | None  # add the behavior's own step to get the total with ancestors
    generations: int  # no ancestor is further away: it ends walks through cycles


@table(
    "_findings",
    "run_id position",
    references=_RUN,
    checks={"severity": "severity IN ('info', 'warning', 'error')"},
)
class FindingRow:
    run_id: int
    position: int
    behavior: str
    rule: str
    severity: str
    message: str


# What people add


@table(
    "_links",
    "link_id",
    references={**_BEHAVIOR, "parent_run_id": "_runs", "parent_checkpoint_id": "_checkpoints"},
    indexes=["run_id"],
    checks={"kind": _KINDS, "not_self": "parent_run_id <> run_id"},
)
class LinkRow:
    """A parent that a person set or denied. A denial without a parent denies them all."""

    link_id: int
    run_id: int
    behavior: str
    denied: bool
    parent_run_id: int | None
    parent_behavior: str | None = None
    parent_checkpoint_id: int | None = None
    parent_step: int | None = None
    kind: str = "initialized"
    reason: str | None = None
    created_at: float


_TARGET = {**_RUN, "checkpoint_id": "_checkpoints"}


@table("_tags", "tag_id", references=_TARGET, indexes=["run_id", "tag", "checkpoint_id"])
class TagRow:
    tag_id: int
    run_id: int
    checkpoint_id: int | None
    tag: str
    created_at: float


@table("_notes", "note_id", references=_TARGET, indexes=["run_id", "checkpoint_id"])
class NoteRow:
    note_id: int
    run_id: int
    checkpoint_id: int | None
    text: str
    created_at: float


@table(
    "_aliases",
    "alias_id",
    references=_TARGET,
    indexes=["run_id", "checkpoint_id"],
    unique_where={"alias": "replaced_at IS NULL"},
)
class AliasRow:
    alias_id: int
    alias: str
    run_id: int
    checkpoint_id: int | None
    set_at: float
    replaced_at: float | None = None


# Housekeeping


@table("_changes", "sequence", references=_RUN, indexes=["run_id"])
class ChangeRow:
    sequence: int
    run_id: int
    change: str
    changed_at: float


@table("_problems", "location", references=_RUN, indexes=["run_id"])
class ProblemRow:
    location: str
    run_id: int | None
    cause: str


@table("_probes", "location probe")
class ProbeRow:
    """What a look into a file told the scan, kept until the file changes."""

    location: str
    probe: str
    stamp: str
    verdict: str | None


@table("_roots", "location")
class RootRow:
    """A folder that has been ingested in full, and when such an ingest last changed something."""

    location: str
    scanned_at: float


@table("_tokens", "token_id", unique=["digest"], checks={"scope": "scope IN ('read', 'write')"})
class TokenRow:
    token_id: int
    name: str
    scope: str
    digest: str
    created_at: float
    revoked_at: float | None = None
