"""Which checkpoint is meant by best, latest, final or a step."""

from registry.errors import AmbiguousError, NotFoundError
from registry.store.facts import Facts, Line, by_step
from registry.store.rows import BehaviorRow, CheckpointRow


def line_ref(line: Line) -> str:
    is_one_of_many = len(line.facts.of(BehaviorRow, line.run_id)) > 1 and line.behavior
    return f"{line.run.ref}/{line.behavior}" if is_one_of_many else line.run.ref


def checkpoint_ref(facts: Facts, checkpoint: CheckpointRow) -> str:
    line = facts.line(checkpoint.run_id, checkpoint.behavior)
    if checkpoint.is_stray or checkpoint.step is None or len(line.at_step[checkpoint.step]) > 1:
        return f"{line.run.ref}@#{checkpoint.checkpoint_id}"
    return f"{line_ref(line)}@{checkpoint.step}"


def best(line: Line) -> tuple[CheckpointRow | None, str | None]:
    """The best that is on disk, with a remark if that is not the best on record."""
    top = line.best
    if top is None or top.on_disk:
        return top, None
    score = "" if top.score is None else f", score {top.score:.6g}"
    gone = f"The best checkpoint of {line_ref(line)} (step {top.step}{score}) is not on disk"
    left = [c for c in line.checkpoints if c.on_disk and c.score is not None]
    if not left:
        return top, f"{gone}, and neither is any other with a score."
    sign = 1 if line.summary.score_direction == "min" else -1
    return min(left, key=lambda c: sign * (c.score or 0)), f"{gone}; this is the best that is."


def newest(checkpoints: list[CheckpointRow]) -> CheckpointRow | None:
    """By time if all have one, since a launch may have gone back. None if it can't be told."""
    if checkpoints and all(c.created_at for c in checkpoints):
        return max(checkpoints, key=lambda c: (c.created_at, by_step(c)))
    known = [c for c in checkpoints if c.step is not None]
    finals = [c for c in checkpoints if c.is_final]
    if len(finals) == 1 and finals[0].step is None:
        return finals[0]
    if not known:
        return checkpoints[0] if len(checkpoints) == 1 else None
    return max(known, key=lambda c: (c.step, c.is_final, by_step(c)))


def latest(line: Line) -> tuple[CheckpointRow | None, str | None]:
    last = newest(line.checkpoints)
    kept = newest([c for c in line.checkpoints if c.on_disk])
    if last is None or last.on_disk:
        return last, None
    gone = f"The latest checkpoint of {line_ref(line)} (step {last.step}) is not on disk"
    return (kept, f"{gone}; this is the latest that is.") if kept else (last, f"{gone}.")


def select(line: Line, selector: str) -> tuple[CheckpointRow, str | None]:
    """`selector` is best, latest, final or a step."""
    name = line_ref(line)
    if not line.checkpoints:
        raise NotFoundError(f"{name} has no checkpoint on record.")
    found, remark, why = None, None, ""
    if selector == "best":
        found, remark = best(line)
        is_scored = any(c.score is not None for c in line.checkpoints)
        why = "its scores don't rank them" if is_scored else "none has a score"
    elif selector == "latest":
        found, remark = latest(line)
        why = "neither steps nor times order them"
    elif selector == "final":
        found = newest([c for c in line.checkpoints if c.is_final])
        why = "the trainer saved none as its result"
    else:
        return _at_step(line, int(selector)), None
    if found is None:
        others = [checkpoint_ref(line.facts, c) for c in line.checkpoints[-3:]]
        raise NotFoundError(
            f"{name} has no {selector} checkpoint: {why}. Choose one, such as {others[-1]}.", others
        )
    return found, remark


def _at_step(line: Line, step: int) -> CheckpointRow:
    found = line.at_step.get(step) or [c for c in line.own(CheckpointRow) if c.step == step]
    if len(found) == 1:
        return found[0]
    name = line_ref(line)
    if found:
        refs = [checkpoint_ref(line.facts, c) for c in found]
        raise AmbiguousError(
            f"{name} saved {len(found)} states at step {step}: {', '.join(refs)}.", refs
        )
    near = sorted(line.checkpoints, key=lambda c: abs((c.step or 0) - step))[:3]
    refs = [checkpoint_ref(line.facts, c) for c in near]
    raise NotFoundError(
        f"{name} has no checkpoint at step {step}. Nearest: {', '.join(refs)}.", refs
    )
