"""Merges what a run's files say about it: settings, provenance, marks, parents and manifests.

What a lost file said stays on record.
"""

import json
from dataclasses import asdict, replace
from functools import lru_cache
from itertools import zip_longest
from typing import Any, TypeAlias

from registry.base.masking import masked, without_credentials
from registry.ingest.messages import Reading
from registry.ingest.storing.merge.checkpoints import group_rows
from registry.ingest.storing.merge.context import Merge
from registry.plugins import run_manifest
from registry.plugins.fields import real
from registry.plugins.layout import base_name
from registry.plugins.records import Behavior, Manifest, Mark, Provenance, Reference, Run
from registry.store import values
from registry.store.tables import (
    GroupRow,
    HistoryRow,
    InputRow,
    LessonRow,
    ManifestRow,
    MarkRow,
    NoiseRow,
    ParamRow,
    ReferenceRow,
    VersionRow,
)

#: A value as text, and as a number if it is one.
Cells: TypeAlias = tuple[str | None, float | None]
#: The runs of a project repeat nearly all their keys and values.
_label = lru_cache(maxsize=4096)(values.label)


def merge_settings(merge: Merge, run: Run, behaviors: dict[str, Behavior]) -> None:
    """Merge a run's settings, library versions and lessons."""
    rows, run_id, has_lost = merge.rows, merge.run_id, merge.file_history.has_lost
    settings = {values.label(name): flatten(idle) for name, idle in run.idle_behaviors.items()}
    settings |= {name: flatten(behavior.settings) for name, behavior in behaviors.items()}
    settings[""] = flatten(run.settings) | settings.get("", {})
    rows[ParamRow] = [row for row in rows[ParamRow] if has_lost and not settings.get(row.behavior)]
    rows[ParamRow] += [
        ParamRow(run_id=run_id, behavior=name, key=key, value=value, number=number)
        for name, flat in settings.items()
        for key, (value, number) in flat.items()
    ]
    versions = {row.library: row.version for row in rows[VersionRow] if has_lost}
    versions |= {values.label(name): values.text(text) for name, text in run.versions.items()}
    rows[VersionRow] = [
        VersionRow(run_id=run_id, library=k, version=v) for k, v in versions.items()
    ]
    lessons = {row.parameter: row.lesson for row in rows[LessonRow] if has_lost}
    lessons |= {values.label(name): lesson for name, lesson in run.lessons.items()}
    rows[LessonRow] = [LessonRow(run_id=run_id, parameter=k, lesson=v) for k, v in lessons.items()]


def flatten(settings: dict[Any, Any], prefix: str = "") -> dict[str, Cells]:
    """Flatten nested settings to dotted keys, each with its value as text and as a number."""
    flat: dict[str, Cells] = {}
    for key, value in settings.items():
        if isinstance(value, dict) and value:
            flat |= flatten(value, f"{prefix}{key}.")
        else:
            flat[_label(f"{prefix}{key}")] = _cells(value)
    return flat


def _cells(value: Any) -> Cells:
    """Return a setting's value as text, and as a number if it is one."""
    if value is None:
        return None, None
    if isinstance(value, (dict, list, tuple)):
        return values.document(value), None
    return _cells_of_text(str(value).lower() if isinstance(value, bool) else str(value))


@lru_cache(maxsize=4096)
def _cells_of_text(text: str) -> Cells:
    """Return a text setting as it is stored, and as a number if it spells one."""
    # Python would read "2024_01_02" as a number.
    return values.text(text), None if "_" in text else values.number(real(text))


def merge_provenance(merge: Merge, provenance: Provenance) -> None:
    """Merge a run's commit, command, dataset and user. What lost files said stays."""
    said = asdict(provenance) | {"git_remote": without_credentials(provenance.git_remote or "")}
    for name, text in said.items():
        if text or not merge.file_history.has_lost:
            setattr(merge.rows.run, name, values.text(masked(str(text))) if text else None)


def merge_inputs(merge: Merge, reading: Reading) -> None:
    """Merge what the manifest of `registry run` says. What a lost manifest said stays."""
    rows, run = merge.rows, reading.run
    if merge.file_history.has_lost and run_manifest.NAME not in map(base_name, reading.by_path):
        return
    rows.run.git_clean, rows.run.exit_status = run.git_clean, run.exit_status
    linked = {(row.location, row.weights): row.checkpoint_id for row in rows[InputRow]}
    rows[InputRow] = [
        InputRow(
            run_id=merge.run_id,
            position=position,
            checkpoint_id=linked.get((each.location, each.weights)),
            **asdict(replace(each, size=values.count(each.size))),
        )
        for position, each in enumerate(run.inputs)
    ]


def merge_marks(merge: Merge, marks: list[Mark]) -> None:
    """Update the fingerprints that identify a run. Old ones stay only if files were lost."""
    found = {row.mark: row for row in merge.rows[MarkRow] if merge.file_history.has_lost}
    for mark in marks:
        key = values.label(mark.key)
        if key not in found or (found[key].run_name is None and mark.run_name):
            name = values.label(mark.run_name) if mark.run_name else None
            found[key] = MarkRow(
                run_id=merge.run_id, mark=key, made_at=values.time(mark.at), run_name=name
            )
    merge.rows[MarkRow] = found.values()


def merge_references(merge: Merge, behaviors: dict[str, Behavior]) -> None:
    """Merge what the files say each behavior loaded, and the log history that it inherited."""
    rows = merge.rows
    trusted = (row for row in rows[ReferenceRow] if merge.file_history.trusts(row))
    kept = {(row.behavior, row.source, row.kind): replace(row, remembered=True) for row in trusted}
    said = {}
    for name, behavior in behaviors.items():
        for reference in behavior.references:
            row = _reference_row(merge.run_id, name, reference)
            old = kept.pop((name, row.source, row.kind), None)
            if old is not None and (old.text, old.launch_key) != (row.text, row.launch_key):
                # The file was rewritten by a later launch that loaded something else.
                is_earlier = old.loaded_at and row.loaded_at and old.loaded_at < row.loaded_at
                if is_earlier and old.launch_key != row.launch_key:
                    source = f"{old.source} (as of launch {old.launch_key})"
                    kept[name, source, old.kind] = replace(old, source=source)
            elif old is not None and len(old.reason) > len(row.reason):
                row.reason, row.sibling, row.remembered = old.reason, old.sibling, True
            said[name, row.source, row.kind] = row
    # Each checkpoint can repeat a statement, and rotation then moves it from file to file.
    statements = [replace(row, source="") for row in said.values()]
    rows[ReferenceRow] = [row for row in kept.values() if replace(row, source="") not in statements]
    rows[ReferenceRow] += said.values()

    history = {
        (row.behavior, row.digest): row for row in rows[HistoryRow] if merge.file_history.has_lost
    }
    for name, behavior in behaviors.items():
        for entry in behavior.origin.history:
            if entry.own is not None or (name, entry.digest) not in history:
                history[name, entry.digest] = HistoryRow(
                    run_id=merge.run_id,
                    behavior=name,
                    digest=entry.digest,
                    step=entry.step,
                    own=entry.own,
                )
    rows[HistoryRow] = history.values()


def _reference_row(run_id: int, behavior: str, reference: Reference) -> ReferenceRow:
    return ReferenceRow(
        run_id=run_id,
        behavior=behavior,
        source=values.label(reference.source),
        kind=reference.kind,
        text=values.text(reference.text),
        reason=values.text(reference.reason),
        path=values.optional_text(reference.path),
        launch_key=values.label(reference.launch) if reference.launch else None,
        loaded_at=values.time(reference.at),
        step=values.count(reference.step),
        sha256=values.optional_text(reference.sha256),
        continues=reference.continues,
        rolling=reference.rolling,
        sibling=reference.sibling,
        maybe_external=reference.maybe_external,
        certain=reference.certain,
        run_pattern=values.optional_text(reference.run_pattern),
        file_pattern=values.optional_text(reference.file_pattern),
        steps=json.dumps(list(reference.steps)),
        weight=values.number(reference.weight),
    )


def merge_manifests(merge: Merge, incoming: list[Manifest]) -> None:
    """Merge the reported load manifests, with their optimizer groups and action noise."""
    rows, spare = merge.rows, list(merge.rows[ManifestRow])
    paths = {manifest.path for manifest in incoming}
    read: list[tuple[ManifestRow, Manifest]] = []
    for manifest in incoming:
        row = _manifest_row(manifest, merge.run_id)
        same = [
            old
            for old in spare
            if (old.checkpoint_ref, old.policy_hash) == (row.checkpoint_ref, row.policy_hash)
            and (old.path == row.path or (old.path not in paths and old.document == row.document))
        ]
        row.manifest_id = same[-1].manifest_id if same else merge.new_id("manifest")
        spare = [old for old in spare if old.manifest_id != row.manifest_id]
        read.append((row, manifest))
    lost = {source.path for source in merge.file_history.sources if source.is_lost}
    kept = {
        row.manifest_id: replace(row, on_disk=row.on_disk and merge.found.hides(row.path))
        for row in spare
        if row.path in lost or (merge.file_history.has_lost and not row.on_disk)
    }
    rows[ManifestRow] = [*kept.values(), *(row for row, _ in read)]
    rows[NoiseRow] = [row for row in rows[NoiseRow] if row.manifest_id in kept]
    rows[GroupRow] = [row for row in rows[GroupRow] if row.checkpoint_id or row.manifest_id in kept]
    for row, manifest in read:
        rows[GroupRow] += group_rows(manifest.groups, merge.run_id, manifest_id=row.manifest_id)
        noise = zip_longest(manifest.noise_before, manifest.noise_after)
        rows[NoiseRow] += [
            NoiseRow(
                run_id=merge.run_id,
                manifest_id=row.manifest_id,
                dimension=dimension,
                std_before=values.number(before),
                std_after=values.number(after),
            )
            for dimension, (before, after) in enumerate(noise)
        ]


def _manifest_row(manifest: Manifest, run_id: int) -> ManifestRow:
    return ManifestRow(
        manifest_id=0,
        run_id=run_id,
        path=values.text(manifest.path),
        on_disk=True,
        checkpoint_ref=values.optional_text(manifest.checkpoint_ref),
        policy_hash=values.optional_text(manifest.policy_hash),
        policy_strict=manifest.policy_strict,
        policy_migration=values.optional_text(manifest.policy_migration),
        critic_strict=manifest.critic_strict,
        optimizer_state_entries=values.count(manifest.optimizer_state_entries),
        accelerator_precision=values.optional_text(manifest.accelerator_precision),
        noise_requested_std=values.number(manifest.noise_requested_std),
        noise_frozen=manifest.noise_frozen,
        noise_units=values.optional_text(manifest.noise_units),
        document=values.document(manifest.document),
    )
