"""Checkpoints with their files, optimizer groups and load manifests, and their kept copies."""

from dataclasses import field
from datetime import datetime
from pathlib import Path
from typing import Any, Literal

from registry.results.table import Result


class Checkpoint(Result):
    """A saved state. `ref` is a REF that means it alone."""

    checkpoint_id: int
    ref: str
    run_id: int
    run: str
    behavior: str | None
    step: int | None
    score: float | None
    score_name: str | None
    score_direction: str | None
    #: How much better it scores than the final checkpoint; negative if worse.
    above_final: float | None
    created_at: datetime | None
    is_final: bool
    is_best: bool
    is_stray: bool
    on_disk: bool
    is_complete: bool
    is_resumable: bool
    weights_digest: str | None
    #: Bytes on disk.
    size: int
    #: Its main file.
    location: str | None
    is_kept: bool = False
    epoch: int | None = None
    #: Its score is a point of the curve. Its `score_name` then ends in "(curve)".
    is_score_borrowed: bool = False
    #: Its results on the benchmarks that were asked for as `columns`.
    values: dict[str, float | None] = field(default_factory=dict)
    #: The level of `score_curve` at its step, with the noise averaged out, and its standard error.
    steady_score: float | None = None
    steady_error: float | None = None
    #: These five are as for its `Run`.
    score_curve: str | None = None
    score_key: str | None = None
    task: str | None = None
    objective: str | None = None
    is_short: bool = False
    #: One of its files on disk is cut off or cannot be read.
    is_damaged: bool = False
    #: False if a weight is NaN or infinite.
    weights_finite: bool | None = None
    #: Its main file, as a path in the run's folder.
    file: str | None = None


class File(Result):
    """One file of a checkpoint."""

    checkpoint_id: int
    location: str
    format: str | None
    size: int | None
    sha256: str | None
    on_disk: bool
    damaged: bool


class OptimizerGroup(Result):
    """One parameter group, from a manifest or a checkpoint."""

    run_id: int
    manifest_id: int | None
    checkpoint_id: int | None
    step: int | None
    optimizer: str | None
    position: int
    name: str | None
    lr: float | None
    parameters: int | None
    parameters_exact: bool
    has_state: bool | None
    settings: dict[str, Any]


class Manifest(Result):
    """A report on loading a checkpoint."""

    manifest_id: int
    run_id: int
    location: str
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
    #: By action dimension.
    noise_before: tuple[float | None, ...]
    noise_after: tuple[float | None, ...]
    document: dict[str, Any]


class Resolved(Result):
    """What a REF means. For a run, that is its best checkpoint on disk, else its latest."""

    run_id: int
    ref: str
    checkpoint: Checkpoint | None
    files: tuple[File, ...]
    #: What the caller should know, such as that a better checkpoint is gone.
    remark: str | None


class Verified(Result):
    """The result of checking one file against its recorded hash."""

    location: str
    checkpoint_id: int
    size: int | None
    sha256: str | None
    #: "gone" was already known at the last ingest; "missing" is news. "kept" is either, with an
    #: intact copy in the vault.
    state: Literal["ok", "changed", "missing", "unreadable", "unhashed", "gone", "kept"]


class PackedFile(Result):
    """One file. Its `name` is its path in the folder that it is fetched to."""

    name: str
    size: int
    sha256: str
    #: Where its run has it, as of the last ingest.
    locations: tuple[str, ...] = ()
    #: A trainer's "latest" or "final" copy, which may be overwritten at any time.
    is_copy: bool = False
    is_kept: bool = False
    #: Only resuming needs it, so `weights_only` leaves it out.
    is_resume_state: bool = False


class Package(Result):
    """A checkpoint's files, the small files that are needed to load it, and an adapter's base."""

    ref: str
    run_id: int
    checkpoint_id: int
    step: int | None
    files: tuple[PackedFile, ...]
    #: The run's folder and machine, while it is present.
    folder: str | None
    host: str | None
    #: The run came over HTTP, so a server has its files only once they are kept.
    is_pushed: bool
    #: The vault that holds it, if it is kept.
    vault: str | None
    #: What the caller should know, such as that a better checkpoint is gone.
    remarks: tuple[str, ...] = ()
    #: The files that it needs and does not have, or its base model.
    lacking: tuple[str, ...] = ()
    #: False if some of its weights are among those, so that `fetch` refuses it.
    is_loadable: bool = True

    @property
    def id_ref(self) -> str:
        """Return a REF that means this checkpoint, whatever is renamed or saved meanwhile."""
        return f"#{self.run_id}@#{self.checkpoint_id}"


class Fetched(Result):
    """What was fetched, and where each of the package's files now is."""

    package: Package
    paths: tuple[Path, ...]


class Kept(Result):
    """A checkpoint in the vault."""

    ref: str
    run_id: int
    checkpoint_id: int
    files: int
    size: int
    on_disk: bool
    #: Only `ingest --keep best` wanted it, and releases it once a better one is kept.
    is_rescue: bool
    vault: str
    actor: str | None
