"""Adds the change feed's entries for a new status and a new best checkpoint."""

from registry.store.database import Transaction
from registry.store.run_rows import RunRows
from registry.store.tables import CheckpointRow


def log_status_and_best(transaction: Transaction, before: RunRows | None, after: RunRows) -> None:
    """Log a run's status and each behavior's best checkpoint, if they are not as before.

    A new run has no `before`. It gets these entries too, since it may have failed already.
    """
    run = after.run
    if run.forgotten:
        return
    if run.status != (before.run.status if before else "unknown"):
        transaction.log_change(run.run_id, "status", status=run.status)
    earlier = _best_by_behavior(before) if before else {}
    for behavior, best in _best_by_behavior(after).items():
        if behavior not in earlier or _is_other_model(earlier[behavior], best):
            details = {"checkpoint_id": best.checkpoint_id, "score": best.score}
            transaction.log_change(run.run_id, "best", **details)


def _best_by_behavior(stored: RunRows) -> dict[str, CheckpointRow]:
    return {row.behavior: row for row in stored[CheckpointRow] if row.is_best and not row.is_stray}


def _is_other_model(old: CheckpointRow, new: CheckpointRow) -> bool:
    """Return whether two checkpoints differ in weights or, without hashes, in step or score."""
    if old.weights and new.weights:
        return old.weights != new.weights
    return (old.progress, old.own_score) != (new.progress, new.own_score)
