"""Load manifests: JSON reports on loading a checkpoint, recognised by their keys."""

import re
from typing import Any, BinaryIO

from registry.base import limits
from registry.errors import FormatError
from registry.formats.documents import read_json
from registry.formats.text import searchable
from registry.plugins.fields import flag, mapping, real, sequence, whole, words
from registry.plugins.files import RunFiles
from registry.plugins.folder import Folder, Probe
from registry.plugins.records import Behavior, Manifest, OptimizerGroup, Reference, Run

#: One of these makes a manifest beside `checkpoint` or another of them.
_TELLING = (
    "policy_hash",
    "policy_strict",
    "policy_migration",
    "critic_strict",
    "optimizer_state_entries",
    "action_noise",
    "accelerator_precision",
    "optimizer_groups",
)
_MENTION = re.compile(rf"""["']({"|".join(_TELLING)})["']\s*:""")
_NEVER = re.compile(r"(tokenizer|vocab|merges|trainer_state|timers|training_status|.*\.index)\.\w+")


def might_be_report(name: str, size: int) -> bool:
    """Return whether a file is JSON or text, and small enough to be a manifest or a status file."""
    return name.lower().endswith((".json", ".txt")) and 0 <= size <= limits.SNIFF_BYTES


def is_report(folder: Folder, name: str, probe: Probe, kind: str, *, is_named_so: bool) -> bool:
    """Return whether `probe` finds a file to be of this `kind`: a manifest or a status file.

    Raises `FormatError` for a broken one, and for one that `is_named_so` but is empty or too large.
    """
    size = folder.files[name][0]
    if is_named_so and might_be_report(name, min(size, 0)):
        if size == 0:
            raise FormatError("the file is empty")
        if size > limits.SNIFF_BYTES:
            most = limits.SNIFF_BYTES // limits.MIB
            raise FormatError(
                f"larger than the limit of {most} MiB for a manifest or a loose status file"
            )
    verdict = folder.peek(name, probe) if size and might_be_report(name, size) else None
    if verdict not in (None, kind):
        raise FormatError(verdict)
    return verdict == kind


def parse_manifest(data: bytes) -> dict[str, Any] | None:
    """Parse a load manifest. Returns None for an unrelated file, even a broken one."""
    text = searchable(data)
    if not _MENTION.search(text):
        return None
    try:
        return _parse_expected_manifest(data)
    except FormatError:
        if len(set(_MENTION.findall(text))) + ('"checkpoint"' in text) >= 2:
            raise
        return None


def _parse_expected_manifest(data: bytes) -> dict[str, Any] | None:
    """Parse JSON that should be a load manifest. Returns None if it lacks a manifest's keys."""
    fields = mapping(read_json(data))
    telling = {key for key in _TELLING if key in fields}
    # A trainer's own config can name a checkpoint and action noise, or optimizer groups.
    if telling == {"action_noise"} and not isinstance(fields["action_noise"], dict):
        return None
    return fields if len(telling) + isinstance(fields.get("checkpoint"), str) >= 2 else None


def probe_manifest(stream: BinaryIO) -> str | None:
    """Return "manifest" for a load manifest, why one cannot be read, or else None."""
    try:
        return "manifest" if parse_manifest(stream.read(limits.SNIFF_BYTES)) else None
    except FormatError as error:
        return str(error)


#: The names under which what was read from a manifest is cached.
PARSERS = (parse_manifest.__name__, _parse_expected_manifest.__name__)


def named_like_manifest(name: str) -> bool:
    return bool(re.search(r"load.*manifest|^manifest\.json$", name.lower()))


def add_manifests(run: Run, files: RunFiles, known: set[str]) -> None:
    """Add the manifests among a run's files, and the parents that they declare.

    `known` are the paths that have held a manifest, so that damage to them is not passed over.
    """
    for path in files.paths:
        name = path.rpartition("/")[2]
        if not might_be_report(name, min(files.size(path), 0)) or _NEVER.fullmatch(name):
            continue
        expected = path in known or named_like_manifest(name)
        if files.size(path) > limits.SNIFF_BYTES:
            if expected:
                most = limits.SNIFF_BYTES // limits.MIB
                files.problem(path, f"larger than the limit of {most} MiB for a manifest")
            continue
        document = files.read(path, _parse_expected_manifest if expected else parse_manifest)
        if document is None:
            continue
        manifest = _manifest(path, document)
        run.manifests.append(manifest)
        if manifest.checkpoint_ref is not None:
            run.behaviors = run.behaviors or [Behavior()]
            inside = [b for b in run.behaviors if b.name == path.partition("/")[0]]
            for behavior in inside or run.behaviors:
                behavior.references.append(
                    Reference(
                        text=manifest.checkpoint_ref,
                        source=path,
                        reason="the manifest's checkpoint",
                        sha256=manifest.policy_hash,
                    )
                )


def _manifest(path: str, document: dict[str, Any]) -> Manifest:
    """Make the record of a parsed load manifest."""
    noise = mapping(document.get("action_noise"))
    return Manifest(
        path=path,
        document=document,
        checkpoint_ref=words(document.get("checkpoint")),
        policy_hash=words(document.get("policy_hash")),
        policy_strict=flag(document.get("policy_strict")),
        policy_migration=words(document.get("policy_migration")),
        critic_strict=flag(document.get("critic_strict")),
        optimizer_state_entries=whole(document.get("optimizer_state_entries")),
        accelerator_precision=words(document.get("accelerator_precision")),
        noise_requested_std=real(noise.get("requested_std")),
        noise_frozen=flag(noise.get("frozen")),
        noise_units=words(noise.get("units")),
        noise_before=_by_dimension(noise.get("before")),
        noise_after=_by_dimension(noise.get("after")),
        groups=[
            _group(position, mapping(group))
            for position, group in enumerate(sequence(document.get("optimizer_groups")))
        ],
    )


def _by_dimension(values: object) -> list[float | None]:
    """Return one number for each dimension. Shape (1, n) is written as a list in a list."""
    while isinstance(values, list) and len(values) == 1 and isinstance(values[0], list):
        values = values[0]
    return [real(value) for value in sequence(values)]


def _group(position: int, group: dict[str, Any]) -> OptimizerGroup:
    """Make the record of one of a manifest's optimizer groups."""
    parameters = whole(group.get("parameters"))
    return OptimizerGroup(
        position=position,
        name=words(group.get("name")),
        lr=real(group.get("lr")),
        parameters=parameters,
        parameters_exact=parameters is not None,
        settings={k: v for k, v in group.items() if k not in ("name", "lr", "parameters")},
    )
