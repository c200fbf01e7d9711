"""Rules on whether models can be used: what is damaged, and what those in use lack."""

from collections.abc import Iterator

from registry.base.wording import command, list_some
from registry.derive import requirements
from registry.derive.findings.finding import Alert
from registry.derive.lineage.declared import base_checkpoint, needed_base
from registry.plugins.roles import weight_files
from registry.store.facts import StoredBehavior
from registry.store.tables import AliasRow, CheckpointRow, EvaluationRow


def incomplete_checkpoint(behavior: StoredBehavior) -> Iterator[Alert]:
    """Report checkpoints on disk whose files are damaged or missing."""
    partial = [c for c in behavior.checkpoints if c.on_disk and not c.is_complete]
    files = [file for checkpoint in partial for file in behavior.files(checkpoint)]
    whole = [c for c in behavior.checkpoints if c.is_complete or _is_whole_itself(behavior, c)]
    advice = "None is complete."
    if whole:
        advice = f"The newest complete one is at {whole[-1].progress_text}."
    if damaged := [file.path for file in files if file.damaged]:
        yield Alert(
            # A trainer that is still going may be halfway through a save.
            "info" if behavior.run.status == "running" else "error",
            f"Checkpoint files are damaged: {list_some(damaged)}. {advice} "
            "Restore them; ingest_problems has the causes.",
        )
    if missing := [file.path for file in files if file.is_lacking and not file.damaged]:
        yield Alert(
            "info",
            f"Checkpoints on disk lack {len(missing)} of their files: {list_some(missing)}. "
            f"{advice} Restore the files if you mean to use these checkpoints.",
        )


def _is_whole_itself(behavior: StoredBehavior, checkpoint: CheckpointRow) -> bool:
    """Return whether a checkpoint's own files are whole, ignoring its exports and copies."""
    own = [file for file in behavior.files(checkpoint) if not file.is_copy]
    return bool(own) and not any(file.is_lacking for file in own)


def non_finite(behavior: StoredBehavior) -> Iterator[Alert]:
    """Report weights or losses that became NaN or infinite."""
    health = [(c, behavior.is_finite(c)) for c in behavior.checkpoints if c.weights]
    if broken := [c for c, finite in health if finite is False]:
        sound = [c for c, finite in health if finite and c.progress < broken[0].progress]
        advice = "No earlier one is on record."
        if sound and sound[-1].step is None:
            advice = f"Go back to {behavior.facts.checkpoint_ref(sound[-1])}."
        elif sound:
            advice = f"Go back to step {sound[-1].step}."
        yield Alert(
            "error",
            f"Weights are NaN or infinite in {len(broken)} of {len(health)} checkpoints, "
            f"from {broken[0].progress_text}. {advice}",
        )
    losses = [
        series
        for series in behavior.series
        if "loss" in series.name.lower()
        and series.nonfinite_step is not None
        and (series.abandoned_from is None or series.nonfinite_step < series.abandoned_from)
    ]
    if losses:
        first = min(losses, key=lambda series: series.nonfinite_step or 0)
        latest = {series.name: series for series in behavior.series}
        went = f"{first.name} went NaN or infinite at step {first.nonfinite_step}"
        if any(latest[series.name].last_value is None for series in losses):
            advice = "Resume from before it, at a lower rate."
            yield Alert("error", f"{went}, and the losses did not recover. {advice}")
        else:
            yield Alert("info", f"{went}, and recovered. Look at the curve there.")


def rule_not_met(behavior: StoredBehavior) -> Iterator[Alert]:
    """Report a protected alias whose checkpoint fails its requirements or is not in the vault."""
    for alias, target in _aliased(behavior):
        if (rule := behavior.facts.protections.get(alias.alias)) is None:
            continue
        if failures := list(requirements.failures(behavior, target, rule.required)):
            yield Alert(
                "error",
                f"The target of the protected alias {alias.alias}, at {target.progress_text}, "
                f"{' and '.join(failures)}. Move the alias, or change its rule.",
            )
        if not target.is_kept:
            yield Alert(
                "error",
                f"The target of the protected alias {alias.alias} is not in the vault. "
                f"Run {command('keep', '@' + alias.alias)} where its files are.",
            )


def alias_gone(behavior: StoredBehavior) -> Iterator[Alert]:
    """Report an alias whose checkpoint is neither on disk nor in the vault."""
    for alias, target in _aliased(behavior):
        if not target.is_available:
            yield Alert(
                "error",
                f"The target of the alias {alias.alias}, at {target.progress_text}, has been "
                "deleted or overwritten, and is not in the vault. Restore it, or move the alias.",
            )


def _aliased(behavior: StoredBehavior) -> Iterator[tuple[AliasRow, CheckpointRow]]:
    """Yield each alias that now means one of the behavior's checkpoints, with that checkpoint."""
    for alias in behavior.facts.of(AliasRow, behavior.run_id):
        target = behavior.facts.checkpoint(behavior.run_id, alias.checkpoint_id)
        if alias.replaced_at is None and target and target.behavior == behavior.name:
            yield alias, target


def base_gone(behavior: StoredBehavior) -> Iterator[Alert]:
    """Report an adapter that cannot be loaded, because its base model has lost its weights."""
    for checkpoint in reversed(behavior.checkpoints):
        needed = needed_base(behavior, checkpoint) if checkpoint.is_available else None
        base = needed and base_checkpoint(behavior, needed)
        if needed and base and not _has_all_weights(behavior, base):
            yield Alert(
                "error",
                f"Its base model, {needed.reference}, has been deleted or overwritten, and is not "
                "in the vault. Restore it: the adapter cannot be loaded without it.",
            )
            return


def _has_all_weights(adapter: StoredBehavior, base: CheckpointRow) -> bool:
    """Return whether each weight file of an adapter's base is intact on disk or in a vault."""
    files = adapter.facts.behavior(base.run_id, base.behavior).files(base)
    there = {file.weights or file.sha256 for file in files if file.on_disk and not file.damaged}
    gone = {f.sha256 for f in weight_files(files) if (f.weights or f.sha256) not in there}
    return gone <= adapter.facts.vaults_with(gone).keys()


def stale_result(behavior: StoredBehavior) -> Iterator[Alert]:
    """Report a results file that was written for weights that have since been overwritten."""
    present = {c.checkpoint_id for c in behavior.checkpoints if c.on_disk}
    results = behavior.facts.of(EvaluationRow, behavior.run_id)
    stale = {
        r.source for r in results if r.is_stale and not r.remembered and r.checkpoint_id in present
    }
    if stale:
        yield Alert(
            "info",
            f"{list_some(sorted(map(str, stale)))} is as it was before the weights beside it were "
            "overwritten, so its results stay with the earlier weights. Evaluate the new ones.",
        )
