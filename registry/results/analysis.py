"""Results that relate or assess runs: lineage, differences, findings, comparisons and effects."""

from dataclasses import field
from typing import Literal, TypeAlias

from registry.results.table import Result

EdgeKind: TypeAlias = Literal["initialized", "resumed", "copied", "adapter", "merged", "converted"]


class Difference(Result):
    """One thing that differs. None means that a side does not have it."""

    section: Literal["settings", "optimizer", "manifest", "tensors", "versions", "provenance"]
    key: str
    before: str | None
    after: str | None


class Edge(Result):
    """A child's parent, `depth` hops from the run that was asked about."""

    edge_id: int
    depth: int
    child_run_id: int
    child_run: str
    child_ref: str
    behavior: str | None
    #: How far the child has trained, by its own step counter.
    child_steps: int | None
    parent_run_id: int | None
    parent_run: str | None
    parent_ref: str | None
    parent_behavior: str | None
    parent_steps: int | None
    parent_checkpoint_id: int | None
    parent_step: int | None
    kind: EdgeKind
    certainty: Literal["proven", "manual", "declared", "inferred"]
    evidence: str
    reference: str | None
    is_external: bool
    continues: bool
    is_main: bool
    #: Settings, optimizer groups and manifest fields that changed at this hop, if asked for.
    changes: tuple[Difference, ...] = ()
    #: Each side's last result on the benchmark that was asked for, and the step that it is from.
    parent_value: float | None = None
    parent_value_step: int | None = None
    child_value: float | None = None
    child_value_step: int | None = None
    #: The parent's coefficient in a linear mix.
    weight: float | None = None


class SuggestedParent(Result):
    """A checkpoint that a run with no parent on record may have begun from. It is no edge."""

    child_run_id: int
    child_ref: str
    behavior: str | None
    parent_run_id: int
    parent_checkpoint_id: int
    parent_ref: str
    #: Between its weights and the child's earliest, relative to their size.
    distance: float
    kind: EdgeKind
    #: The `registry link` command that accepts it.
    command: str


class Match(Result):
    """A checkpoint that a file is a copy of. Equal bytes don't prove where a copy came from."""

    ref: str
    checkpoint_id: int
    run_id: int
    run: str
    behavior: str | None
    step: int | None
    #: The same bytes; the same weights; part of its weights; or its weights cast or quantised.
    match: Literal["sha256", "weights", "subset", "cast", "quantised"]
    location: str
    on_disk: bool


class Relative(Result):
    """Another run's closest checkpoint. `relation` is what lineage knows of the two."""

    ref: str
    checkpoint_id: int
    run_id: int
    run: str
    behavior: str | None
    step: int | None
    similarity: float
    distance: float
    relation: Literal["ancestor", "descendant", "same root", "unknown"]


Severity: TypeAlias = Literal["info", "warning", "error"]
Verdict: TypeAlias = Literal["beyond seed noise", "within seed noise", "too few seeds"]


class Finding(Result):
    """Something worth knowing about a run."""

    run_id: int
    run: str
    ref: str
    behavior: str | None
    rule: str
    severity: Severity
    message: str


class Measured(Result):
    """A run that counts in a comparison, with its value of the first metric."""

    run_id: int
    ref: str
    seed: str | None
    score: float
    #: The same, if the score is the level of a curve at the comparison's step.
    steady_score: float | None
    #: Where its curve ends.
    last_step: int
    status: str


class BandPoint(Result):
    """A group's mean steady score at a step, with its 95% interval if it has two seeds or more."""

    step: int
    steady_score: float
    low: float | None
    high: float | None


class Summary(Result):
    """One metric of a group: its mean over seeds, with the 95% interval of that mean."""

    metric: str
    #: None if nothing says which way is better.
    direction: Literal["max", "min"] | None
    #: Which value each run gives, in words, such as "its steady level at step 20".
    statistic: str
    score: float | None
    low: float | None
    high: float | None
    #: The value for each seed.
    scores: tuple[float, ...]
    #: For a steady level, up to 25 even steps that all the measured runs share.
    band: tuple[BandPoint, ...]


class LeftOut(Result):
    """A run that does not count in a comparison."""

    ref: str
    reason: Literal[
        "empty",
        "copy",
        "repeat",
        "no metric",
        "ends earlier",
        "begins later",
        "not finite",
        "unfinished",
        "settings changed",
        "no counterpart",
    ]
    #: The same for people, such as "ends at step 2,392".
    detail: str


class Group(Result):
    """Runs with equal settings and the same parent. The figure to quote is `score`.

    Groups of one project, framework, behavior, task, metric, direction and objective are ranked
    together.
    """

    #: Only those in which the compared groups differ.
    settings: dict[str, str | None]
    metric: str | None
    #: The mean over seeds of the first metric, and its 95% interval. One seed gives no interval.
    score: float | None = None
    low: float | None = None
    high: float | None = None
    #: Which value each run gives, in words, such as "its steady level at step 20".
    statistic: str | None = None
    #: How many runs have a value, and how many distinct seeds those state.
    count: int
    seeds: int
    behavior: str | None
    parent: str | None
    #: None for a metric of the whole run, such as max(val_acc) or a benchmark.
    step: int | None
    #: Of the runs' logged values, without smoothing, like `std`, `min` and `max`.
    mean: float | None
    #: The sample standard deviation. None for one run.
    std: float | None
    min: float | None
    max: float | None
    runs: tuple[str, ...]
    #: None where named runs of several projects are ranked together.
    project: str | None = None
    framework: str | None = None
    #: The environment or dataset, where the files name one.
    task: str | None = None
    direction: Literal["max", "min"] | None = None
    #: For a loss, the settings that define it.
    objective: str | None = None
    #: Why the groups may not be comparable. Rank 1 is then only the top number, and no leader.
    caveat: str | None = None
    #: From 1, by `score`. Each ranking begins anew. None if no run has a value, and where no two
    #: runs share a step: each group is then measured at a step of its own.
    rank: int | None = None
    #: The same as `score`, if that is a steady level.
    steady_score: float | None = None
    #: The rank that it is held against: the best group above it with several seeds, or else 1.
    against: int | None = None
    #: Its score less that group's. Rank 1 has None in these four.
    #: The intervals of one ranking hold all at once, at 95%.
    difference: float | None = None
    difference_low: float | None = None
    difference_high: float | None = None
    verdict: Verdict | None = None
    #: How the difference's interval was found.
    method: str | None = None
    #: Settings that had other values earlier in these runs, before a resume.
    changed_settings: tuple[str, ...] = ()
    measured: tuple[Measured, ...] = ()
    left_out: tuple[LeftOut, ...] = ()
    #: Up to 25 even steps that all the measured runs share. Empty with one seed.
    band: tuple[BandPoint, ...] = ()
    #: One for each metric, in the order they were asked for.
    summaries: tuple[Summary, ...] = ()
    #: With several metrics, each one's score by its name, with NAME_low and NAME_high.
    values: dict[str, float | None] = field(default_factory=dict)


class Effect(Result):
    """What a change of settings did to the steady score, at equal steps."""

    #: The keys that changed together. `before` and `after` have a value for each, or None where
    #: it was not set. In a random search, a value can be a range such as "0.001 to 0.004".
    settings: tuple[str, ...]
    before: tuple[str | None, ...]
    after: tuple[str | None, ...]
    #: None where named runs of several projects are taken together.
    project: str | None
    framework: str | None
    behavior: str | None
    task: str | None
    metric: str | None
    direction: Literal["max", "min"] | None
    step: int | None
    #: After less before. None if nothing could be measured, and then `left_out` says why.
    change: float | None
    #: The intervals of one behavior, task and metric hold all at once, at 95%.
    #: None with too few seeds.
    low: float | None
    high: float | None
    #: Pairs of runs that differ in these settings alone and share no run. 0 in a random search.
    pairs: int
    #: How many of the pairs went on from one checkpoint.
    forks: int
    verdict: Verdict
    #: How the interval was found.
    method: str | None
    runs_before: tuple[str, ...]
    runs_after: tuple[str, ...]
    left_out: tuple[LeftOut, ...]
    #: For a loss, the settings that define it.
    objective: str | None = None


class Trial(Result):
    """A run compared with a config file. In `differences`, before is the run and after the file."""

    run_id: int
    ref: str
    behavior: str | None
    is_same: bool
    #: How many of the file's settings are equal, and those that the run has no record of.
    equal: int
    unrecorded: tuple[str, ...]
    differences: tuple[Difference, ...]
    best_score: float | None
    #: What that measures. It ends in "(curve)" if the score was taken from a curve.
    score_name: str | None = None
    is_score_borrowed: bool = False


class StoredFile(Result):
    """A checkpoint file on disk, and whether it could go."""

    location: str
    size: int
    run_id: int
    run: str
    checkpoint_id: int
    step: int | None
    reclaimable: bool
    #: Why it stays.
    reason: str | None
    #: Why its whole run is of no more use, such as "only got worse".
    dead: str | None = None
