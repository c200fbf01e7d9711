"""Records results on benchmarks."""

import os
import re
from collections.abc import Sequence

import sqlalchemy as sa

from registry.base.wording import command
from registry.curves.metrics import direction_of
from registry.derive import result_files, stages
from registry.errors import ConflictError, InvalidInputError, NotFoundError, RegistryError
from registry.query import benchmarks, lookup
from registry.query.evaluations import list_evaluations
from registry.query.refs import Ref, Target, ref_text, resolve
from registry.query.selection import example_ref
from registry.results import Benchmark, Evaluation, NamedModel, Score
from registry.store import rows, values
from registry.store.database import Transaction
from registry.store.facts import Facts
from registry.store.tables import BenchmarkRow, CheckpointRow, EvaluationRow

#: So that it needs no quoting in a filter, a list of columns or a requirement.
_NAME = re.compile(r"""(?!-)[^\s=<>!~(),'"\x00-\x1f\ud800-\udfff]{1,200}""")


def record_score(
    transaction: Transaction,
    ref: Ref,
    benchmark: str,
    value: float,
    *,
    lower_is_better: bool | None = None,
    once: bool = False,
) -> Evaluation:
    """Record a checkpoint's result. It replaces an earlier one, which stays in the history.

    Until `lower_is_better` is given once, the benchmark's name says which way is better, and
    else higher is. Raises `ConflictError` if the opposite was given before, and
    `InvalidInputError` for a value that is not finite.

    With `once`, a result in force that has this value, from the same person, is returned and not
    repeated. That makes it safe to try again when an answer was lost.
    """
    score = Score(
        ref=ref_text(ref), benchmark=benchmark, value=value, lower_is_better=lower_is_better
    )
    if once:
        target = _scored_checkpoint(Facts(transaction.connection), score)
        for result in list_evaluations(target, benchmark):
            if (result.value, result.actor) == (value, transaction.actor):
                return result
    (target,) = _record(transaction, [score])
    return list_evaluations(target, benchmark)[0]


def record_scores(transaction: Transaction, scores: Sequence[Score]) -> int:
    """Record all of these results or, with an error, none. Returns their number."""
    return len(_record(transaction, scores))


def _record(transaction: Transaction, scores: Sequence[Score]) -> list[Target]:
    """Record all of these results or, with an error, none. Returns each one's checkpoint."""
    facts, targets, added = Facts(transaction.connection), [], []
    directions: dict[tuple[str, bool | None], str] = {}
    for score in scores:
        try:
            name, value = _valid_name_and_value(facts, score)
            target = _scored_checkpoint(facts, score)
            if (key := (name, score.lower_is_better)) not in directions:
                directions[key] = _settle_direction(transaction, score)
        except RegistryError as error:
            if score.origin is not None:
                error.args = (f"{score.origin}: {error} Nothing was recorded.",)
            raise
        assert target.checkpoint is not None
        targets.append(target)
        added.append(
            EvaluationRow(
                evaluation_id=(new_id := transaction.new_id("annotation")),
                result_id=new_id,
                run_id=target.run_id,
                checkpoint_id=target.checkpoint.checkpoint_id,
                benchmark=name,
                value=value,
                standard_error=values.number(score.standard_error),
                direction=directions[key],
                actor=transaction.actor,
                created_at=transaction.now,
            )
        )
    rows.insert(transaction.connection, added)
    contents = {target.checkpoint.content for target in targets if target.checkpoint} - {None}
    copies = rows.load_by(transaction.connection, CheckpointRow, "content", contents)
    for run_id in sorted({each.run_id for each in added} | {copy.run_id for copy in copies}):
        transaction.log_change(run_id, "evaluations")
    stages.recheck_promoted(transaction.connection)
    stages.derive_now(transaction)
    return targets


def _valid_name_and_value(facts: Facts, score: Score) -> tuple[str, float]:
    """Return a result's benchmark and value. Raises `InvalidInputError` for a bad one."""
    name, value = score.benchmark, values.number(score.value)
    if not _NAME.fullmatch(name) and not benchmarks.lookup(facts.connection, name):
        raise InvalidInputError(
            f"'{name}' cannot name a benchmark. Use up to 200 characters without spaces, quotes, "
            "commas, parentheses or signs of comparison, as in arena/win_rate."
        )
    if value is None:
        raise InvalidInputError(f"A result must be a finite number, not {score.value!r}.")
    return name, value


def _scored_checkpoint(facts: Facts, score: Score) -> Target:
    """Return the checkpoint that a result names by its REF, its hash or both."""
    if score.ref is None and score.hash is None:
        if score.model is not None:
            return _named_checkpoint(facts, score.model)
        raise InvalidInputError("A result needs the REF or the hash of its checkpoint.")
    files = [] if score.hash is None else lookup.files_with(facts.connection, score.hash)
    saved = (facts.checkpoint(file.run_id, file.checkpoint_id) for file in files)
    hashed = sorted(filter(None, saved), key=CheckpointRow.key_of)
    if score.hash is not None and not hashed:
        raise NotFoundError(f"No checkpoint has the hash {score.hash}.")
    if score.ref is not None:
        target = _single_checkpoint(resolve(facts, os.fspath(score.ref)))
        if hashed and target.checkpoint not in hashed:
            raise ConflictError(f"{target.ref} has no file with the hash {score.hash}.")
        return target
    target = Target(facts, hashed[0].run_id, hashed[0].behavior, hashed[0])
    if len({each.content or each.checkpoint_id for each in hashed}) > 1:
        raise InvalidInputError(f"{score.hash} fits {target.ref} and other weights too.")
    return target


def _named_checkpoint(facts: Facts, model: NamedModel) -> Target:
    """Return the checkpoint that a file of results names by a path."""
    found = result_files.find_model(facts, model)
    if not isinstance(found, str):
        return Target(facts, found.run_id, found.behavior, found)
    advice = "`registry score REF --from FILE` says which checkpoint it was."
    if found == result_files.OUTDATED:
        raise ConflictError(f"The weights at {model.path} are not those evaluated. {advice}")
    raise NotFoundError(f"Its model, '{model.path}', is no checkpoint on record. {advice}")


def _single_checkpoint(target: Target) -> Target:
    """Return the checkpoint that a target means. A run will do only if it has exactly one."""
    saved = [c for behavior in target.behaviors for c in behavior.checkpoints]
    if target.checkpoint is not None:
        return target
    if len(saved) == 1:
        return Target(target.facts, target.run_id, saved[0].behavior, saved[0])
    example = example_ref(target.behaviors)
    raise InvalidInputError(f"{target.ref} is a whole run. Give one checkpoint, such as {example}.")


def record_direction(
    transaction: Transaction, benchmark: str, *, lower_is_better: bool
) -> Benchmark:
    """Set whether lower or higher is better on a benchmark. Its results stay as they are."""
    connection = transaction.connection
    benchmarks.find(connection, benchmark)
    rows.put(
        connection,
        [BenchmarkRow(benchmark=benchmark, direction="min" if lower_is_better else "max")],
    )
    scored = sa.select(EvaluationRow.run_id).where(EvaluationRow.benchmark == benchmark).distinct()
    for run_id in sorted(connection.scalars(scored)):
        transaction.log_change(run_id, "evaluations")
    return benchmarks.find(connection, benchmark)


def _settle_direction(transaction: Transaction, score: Score) -> str:
    """Return a benchmark's direction, and store it if this result is the first to state it."""
    connection, name = transaction.connection, score.benchmark
    stated = rows.first(connection, BenchmarkRow, BenchmarkRow.benchmark == name)
    if score.lower_is_better is None:
        known = stated or benchmarks.lookup(connection, name)
        return (known and known.direction) or direction_of(name) or "max"
    wanted = "min" if score.lower_is_better else "max"
    if stated is None:
        rows.insert(connection, [BenchmarkRow(benchmark=name, direction=wanted)])
    elif stated.direction != wanted:
        before, now = ("higher", "lower") if score.lower_is_better else ("lower", "higher")
        correction = command("score", "--benchmark", name, f"--{now}-is-better")
        raise ConflictError(f"On {name}, {before} is better. If that is wrong, run {correction}.")
    return wanted
