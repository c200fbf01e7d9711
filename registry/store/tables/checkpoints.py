"""Checkpoints with their files and weights, the packages made of them, and load manifests."""

import hashlib

import sqlalchemy as sa

from registry.store.tables.declare import (
    CHECKPOINT,
    NULL,
    RUN,
    Col,
    TableRow,
    column,
    of_behavior,
    one_of,
    table,
)

_SHAPES, _WEIGHTS, _MANIFEST = "_shapes.shapes", "_weights.weights", "_manifests.manifest_id"


@table("_shapes")
class ShapesRow(TableRow):
    """A list of tensor names, types and shapes, shared by all checkpoints that have it."""

    shapes: Col[str] = column(primary_key=True)
    tensors: Col[int]
    elements: Col[int]


@table("_tensors", sqlite_with_rowid=False)
class TensorRow(TableRow):
    shapes: Col[str] = column(_SHAPES, primary_key=True)
    position: Col[int] = column(primary_key=True)
    name: Col[str] = column(public="Its key in the state dict.")
    dtype: Col[str] = column(public="Such as float32 or bfloat16.")
    shape: Col[str] = column(public="The list of dimensions.", is_json=True)
    elements: Col[int] = column(public="The product of the dimensions.")


@table("_weights")
class WeightsRow(TableRow):
    weights: Col[str] = column(primary_key=True)
    shapes: Col[str] = column(_SHAPES, index=True)
    finite: Col[bool | None]
    sketch: Col[str | None]


@table("_samples", sa.Index(None, "row_length", "signature", "weights"))
class SamplesRow(TableRow):
    """The first values of each tensor, from which merges and conversions are proven."""

    weights: Col[str] = column(_WEIGHTS, primary_key=True)
    #: The commonest length of its matrices' rows, which no conversion changes.
    row_length: Col[int]
    #: See `Samples.signature`. None for an adapter.
    signature: Col[int | None]
    samples: Col[bytes]


@table("_key_matrices", sqlite_with_rowid=False)
class KeyMatrixRow(TableRow):
    """A single matrix by which weights can be recognised in a child that froze it."""

    weights: Col[str] = column(_WEIGHTS, primary_key=True)
    digest: Col[str] = column(primary_key=True, index=True)
    name: Col[str]
    trained: Col[bool | None]


@table(
    "_checkpoints",
    of_behavior(),
    sa.Index(None, "run_id", "behavior", "step"),
    sa.Index(None, "shapes", "step"),
    one_of("score_direction", "max", "min", label="direction"),
    sa.CheckConstraint("NOT (is_stray AND (is_best OR is_final))", "stray"),
)
class CheckpointRow(TableRow):
    checkpoint_id: Col[int] = column(primary_key=True, public="Opaque, and never reused.")
    run_id: Col[int]
    behavior: Col[str]
    step: Col[int | None] = column(default=None, public="The trainer's step counter, if known.")
    score: Col[float | None] = column(
        default=None, public="The trainer's score, else a value from the curve near this step."
    )
    # What the trainer said. The ranking in force follows from it.
    own_score: Col[float | None] = NULL
    own_score_name: Col[str | None] = NULL
    own_direction: Col[str | None] = NULL
    own_nonfinite: Col[str | None] = NULL
    declared_best: Col[bool] = column(default=False)
    score_name: Col[str | None] = column(
        default=None,
        public="What the score measures. It ends in (curve) if it was taken from a curve.",
    )
    score_direction: Col[str | None] = column(default=None, public="max or min: which is better.")
    created_at: Col[float | None] = column(
        default=None, public="When it was saved, if a file says so."
    )
    is_final: Col[bool] = column(default=False, public="The trainer saved it as the run's result.")
    is_best: Col[bool] = column(
        default=False,
        public="The trainer's choice, else the best score. True at most once a behavior.",
    )
    is_stray: Col[bool] = column(
        default=False, public="Left in the folder by an overwritten run that was never ingested."
    )
    on_disk: Col[bool] = column(
        default=False, public="At least one of its files was there at the last ingest."
    )
    is_complete: Col[bool] = column(
        default=False,
        public="On disk and undamaged. Only spare copies or optimizer state may be gone.",
    )
    is_resumable: Col[bool] = column(
        default=False, public="Its weights and optimizer state are on disk and undamaged."
    )
    weights: Col[str | None] = column(_WEIGHTS, default=None, index=True)
    shapes: Col[str | None] = column(_SHAPES, default=None)
    counters: Col[str] = column(default="{}")
    remembered: Col[bool] = column(default=False, compare=False)
    #: A digest of all its weight files, which only its copies share. `weights` is of the main one.
    content: Col[str | None] = column(default=None, compare=False, index=True)
    is_kept: Col[bool] = column(default=False, public="The vault holds its files.")
    steady_score: Col[float | None] = column(
        default=None,
        public="The level of the scoring curve at its step, with the noise averaged out.",
    )
    steady_error: Col[float | None] = column(
        default=None, public="Its standard error. NULL if the curve has fewer than three points."
    )
    epoch: Col[int | None] = column(default=None, public="As the trainer counts it, if known.")
    is_score_borrowed: Col[bool] = column(
        default=False, public="Its score is a point of the curve, and not its own."
    )
    #: A count of saves or the like, which orders checkpoints without a step or an epoch.
    number: Col[int | None] = NULL
    #: Its ingestor has named its step on the scoring curve, or has said that it has none there.
    is_placed: Col[bool] = column(default=False)
    curve_step: Col[int | None] = NULL
    #: The launch that saved it, where the scoring curve or a time shows that.
    launch_id: Col[int | None] = column(default=None, compare=False)

    @property
    def progress(self) -> tuple[int, int, int]:
        """Return how far training had come: its step, its epoch and its number, -1 if unknown."""
        step, epoch, number = self.step, self.epoch, self.number
        return (
            -1 if step is None else step,
            -1 if epoch is None else epoch,
            -1 if number is None else number,
        )

    @property
    def progress_text(self) -> str:
        """Say how far training had come, for a message: "step 500", or else "epoch 3"."""
        if self.step is not None:
            return f"step {self.step}"
        return "an unknown step" if self.epoch is None else f"epoch {self.epoch}"

    @property
    def is_available(self) -> bool:
        """Return whether the checkpoint's files are on disk or in the vault."""
        return self.on_disk or self.is_kept

    @property
    def weights_digest(self) -> str | None:
        """Return the digest of the checkpoint's tensors, or None if they cannot be read."""
        return self.content if self.weights else None


@table("_files")
class FileRow(TableRow):
    checkpoint_id: Col[int] = column(
        CHECKPOINT, primary_key=True, public="The checkpoint; see checkpoints."
    )
    path: Col[str] = column(primary_key=True, public="The path inside the run's folder.")
    run_id: Col[int] = column(RUN, index=True)
    format: Col[str | None] = column(default=None, public="Such as torch, safetensors or onnx.")
    size: Col[int | None] = column(default=None, public="Bytes.")
    sha256: Col[str | None] = column(
        default=None,
        index=True,
        public="Of the file as it was last read whole. NULL after --no-hash.",
    )
    weights: Col[str | None] = column(_WEIGHTS, default=None, index=True)
    on_disk: Col[bool] = column(
        default=False, public="False once deleted or overwritten, and for a Git LFS pointer."
    )
    damaged: Col[bool] = column(
        default=False, public="It is there but cannot be read; see ingest_problems."
    )
    has_optimizer: Col[bool] = column(default=False)
    is_copy: Col[bool] = column(default=False)
    #: Its location, if the path leads out of the run's folder. SQL cannot resolve a `..`.
    outside: Col[str | None] = column(default=None, compare=False)
    #: A `plugins.roles.Role`.
    role: Col[str] = column(default="other", compare=False)

    @property
    def is_lacking(self) -> bool:
        """Return whether the file is damaged, or is absent though the model needs it."""
        return self.damaged or not (self.on_disk or self.is_copy or self.role == "resume")

    @property
    def was_whole(self) -> bool:
        """Return whether an ingest has ever read the file undamaged, or a Git LFS pointer to it."""
        return not self.damaged and self.size is not None if self.sha256 is None else True


@table("_manifests")
class ManifestRow(TableRow):
    manifest_id: Col[int] = column(primary_key=True, public="Opaque, and never reused.")
    run_id: Col[int] = column(RUN, index=True)
    path: Col[str]
    on_disk: Col[bool] = column(
        public="False once the file is deleted, or rewritten for another load."
    )
    checkpoint_ref: Col[str | None] = column(public="What was loaded, as written.")
    policy_hash: Col[str | None] = column(
        public="The hash that the manifest gives for the loaded policy."
    )
    policy_strict: Col[bool | None] = column(public="Whether the policy's keys had to match.")
    policy_migration: Col[str | None] = column(public="How the policy was adapted.")
    critic_strict: Col[bool | None] = column(public="Whether the critic's keys had to match.")
    optimizer_state_entries: Col[int | None] = column(
        public="How many entries of optimizer state were loaded."
    )
    accelerator_precision: Col[str | None] = column(public="The mixed-precision mode.")
    noise_requested_std: Col[float | None] = column(public="The action noise that was asked for.")
    noise_frozen: Col[bool | None] = column(public="Whether the noise is left out of training.")
    noise_units: Col[str | None] = column(public="The units of the noise.")
    document: Col[str] = column(public="All of it, unknown keys too.", is_json=True)


@table("_noise", sqlite_with_rowid=False)
class NoiseRow(TableRow):
    run_id: Col[int] = column(RUN, primary_key=True)
    manifest_id: Col[int] = column(
        _MANIFEST, primary_key=True, public="The manifest; see manifests."
    )
    dimension: Col[int] = column(primary_key=True, public="Counts from 0.")
    std_before: Col[float | None] = column(public="The standard deviation as loaded.")
    std_after: Col[float | None] = column(
        public="The standard deviation that training went on with."
    )


@table(
    "_groups",
    sa.CheckConstraint(
        "(manifest_id IS NULL) <> (checkpoint_id IS NULL) "
        "AND owner = coalesce(checkpoint_id, -manifest_id)",
        "owner",
    ),
)
class GroupRow(TableRow):
    run_id: Col[int] = column(RUN, primary_key=True)
    #: One number for either kind of owner, so that it can be part of the key.
    owner: Col[int] = column(primary_key=True)
    manifest_id: Col[int | None] = column(
        _MANIFEST, index=True, public="The manifest that lists it, or NULL."
    )
    checkpoint_id: Col[int | None] = column(
        CHECKPOINT, index=True, public="The checkpoint that holds it, or NULL."
    )
    optimizer: Col[str] = column(
        primary_key=True, public="The optimizer's key in the checkpoint. NULL in a manifest."
    )
    position: Col[int] = column(
        primary_key=True, public="Counts from 0 within the optimizer. Names can repeat."
    )
    name: Col[str | None] = column(public="If the author gave one.")
    lr: Col[float | None] = column(
        public="The learning rate when it was saved, after any schedule."
    )
    parameters: Col[int | None] = column(public="Elements, not tensors.")
    parameters_exact: Col[bool] = column(
        public="False if parameters is a lower bound, counted from saved state."
    )
    has_state: Col[bool | None] = column(
        public="Whether the checkpoint holds state, such as Adam's moments, for it."
    )
    settings: Col[str] = column(public="The group's other settings.", is_json=True)


@table("_support_files")
class SupportFileRow(TableRow):
    """A file outside a checkpoint that is needed to load it, such as the run's config.

    It is the version that went with this checkpoint. A later launch may have overwritten it.
    """

    checkpoint_id: Col[int] = column(CHECKPOINT, primary_key=True)
    #: The path that `fetch` gives it.
    name: Col[str] = column(primary_key=True)
    run_id: Col[int] = column(RUN, index=True)
    path: Col[str]
    size: Col[int]
    sha256: Col[str]
    on_disk: Col[bool]


@table("_small_files")
class SmallFileRow(TableRow):
    """The content of a config or another small file of a model, with its secrets masked."""

    #: Of the file as the trainer wrote it.
    sha256: Col[str] = column(primary_key=True)
    masked_sha256: Col[str] = column(index=True)
    content: Col[bytes]

    @classmethod
    def of(cls, sha256: str, content: bytes) -> "SmallFileRow":
        """Make the row for a file from its original hash and its masked content."""
        return cls(
            sha256=sha256, masked_sha256=hashlib.sha256(content).hexdigest(), content=content
        )


@table("_package_files")
class PackageFileRow(TableRow):
    """A file of a package. A package is named by the digest of its files, and never changes."""

    package: Col[str] = column(primary_key=True)
    #: The path that `fetch` gives it.
    name: Col[str] = column(primary_key=True)
    size: Col[int]
    sha256: Col[str] = column(index=True)
    is_copy: Col[bool]


@table("_keeps")
class KeepRow(TableRow):
    """A package of a checkpoint whose files are in a vault."""

    keep_id: Col[int] = column(primary_key=True)
    run_id: Col[int] = column(RUN, index=True)
    checkpoint_id: Col[int] = column(CHECKPOINT, index=True)
    vault: Col[str]
    #: Only `ingest --keep best` wanted it, and may release it again.
    is_rescue: Col[bool]
    kept_at: Col[float]
    actor: Col[str | None]
    package: Col[str]


@table("_bases")
class BaseModelRow(TableRow):
    """The base model that an adapter needs. Unlike an edge, it outlives `link` and `forget`."""

    run_id: Col[int] = column(RUN, primary_key=True)
    behavior: Col[str] = column(primary_key=True)
    #: Where a person and the files name different ones, the person's comes first.
    position: Col[int] = column(primary_key=True)
    #: As the adapter's config or the person wrote it.
    reference: Col[str]
    #: It is a download, such as a model from a hub.
    is_external: Col[bool] = column(default=False)
    base_run_id: Col[int | None] = column(RUN, default=None)
    #: `CheckpointRow.content` of the base, where its checkpoint is known.
    base_content: Col[str | None] = NULL
