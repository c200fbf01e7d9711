"""Gives the reasons why a checkpoint must stay, and lists the files that could go.

Whatever deletes, or advises deleting, asks here.

DeepSpeed's optimizer files hold the weights, so they can go only beside a consolidated model.
"""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import replace
from enum import IntEnum
from functools import cached_property
from itertools import islice, repeat
from typing import Any, NamedTuple, TypeAlias

import sqlalchemy as sa

from registry.base import locations
from registry.base.wording import list_some
from registry.errors import NotFoundError
from registry.plugins.roles import weight_files
from registry.query import benchmarks, checkpoints, selection
from registry.query.poor_runs import UsualLengths, cause_of_death
from registry.query.possible_parents import Orphans
from registry.query.refs import Ref, Target
from registry.query.runs import select_behaviors
from registry.results import Rows, StoredFile
from registry.store import rows
from registry.store.facts import StoredBehavior, by_step
from registry.store.tables import (
    AliasRow,
    BaseModelRow,
    CheckpointRow,
    EdgeRow,
    EvaluationRow,
    FileRow,
    KeepRow,
    LaunchRow,
    NoteRow,
    PackageFileRow,
    ProblemRow,
    RunRow,
    SupportFileRow,
    SymlinkRow,
    TagRow,
)


class Need(IntEnum):
    """How much depends on a checkpoint, from least to most."""

    #: Its place in the run's folder speaks for it, as with the latest. A copy elsewhere can go.
    ON_DISK = 1
    #: It is the best of its run by some measure, or may be.
    BEST = 2
    #: It may be in use, and nothing on record rules that out.
    IN_DOUBT = 3
    #: A person has marked it, or another model rests on it.
    IN_USE = 4


class Reason(NamedTuple):
    text: str
    need: Need
    #: It holds only while the run is of some use, which a dead run is not.
    is_for_the_run: bool = False
    #: It holds for the optimizer's state too, and not for the weights alone.
    keeps_optimizer: bool = False
    #: The alias that means it, or has its files. Nothing overrules that.
    alias: str | None = None
    #: It stops holding once a person says which parent another run has.
    link_ends_it: bool = False


#: By checkpoint id. One that is not there can go.
Reasons: TypeAlias = dict[int, list[Reason]]
_Found: TypeAlias = Iterator[tuple[CheckpointRow | None, Reason]]

_ADVICE = (
    "Some checkpoints stay only because a run with related weights has no known parent; --kept "
    "names it. `registry link RUN PARENT@STEP` frees the others, and so does `registry unlink RUN` "
    "if it has no parent."
)
_BEHAVIORS_AT_ONCE = 200
#: The numbers in a name that count steps or scores, and not models.
_NUMBER = re.compile(r"(?<!fold)(?<!fold[_=-])(?<!seed)(?<!seed[_=-])(?<!\d)\d[\d.]*", re.I)
_ELSEWHERE = re.compile(r"^\.\./|export", re.I)


def reasons_to_keep(
    connection: sa.Connection, behaviors: Iterable[StoredBehavior]
) -> Iterator[tuple[StoredBehavior, Reasons]]:
    """Yield each behavior with the reasons not to delete its checkpoints. Doubt is a reason."""
    uses, orphans, remaining = _Uses(connection), Orphans(connection), iter(behaviors)
    while batch := list(islice(remaining, _BEHAVIORS_AT_ONCE)):
        reasons: Reasons = defaultdict(list)
        for behavior in batch:
            found = (*_best(behavior), *uses.of(behavior), *_latest(behavior), *_doubts(behavior))
            for checkpoint, reason in found:
                if checkpoint is not None and reason not in reasons[checkpoint.checkpoint_id]:
                    reasons[checkpoint.checkpoint_id].append(reason)
            _keep_together(behavior, reasons)
        candidates = [
            (behavior, checkpoint)
            for behavior in batch
            for checkpoint in behavior.checkpoints
            if checkpoint.is_available and need_of(reasons, checkpoint) < Need.IN_DOUBT
        ]
        children = orphans.possible_children(candidates, most=3)
        for (_, checkpoint), refs in zip(candidates, children, strict=True):
            if refs:
                names = list_some(refs[:2] + ["others"] * len(refs[2:]))
                reason = Reason(f"possibly the parent of {names}", Need.IN_DOUBT, link_ends_it=True)
                reasons[checkpoint.checkpoint_id].append(reason)
        for behavior in batch:
            ids = (checkpoint.checkpoint_id for checkpoint in behavior.own(CheckpointRow))
            yield behavior, {each: reasons[each] for each in ids if reasons.get(each)}


def need_of(reasons: Reasons, checkpoint: CheckpointRow) -> int:
    """Return how strongly a checkpoint must be kept: the highest `Need` among its reasons, or 0."""
    return max((reason.need for reason in reasons.get(checkpoint.checkpoint_id, ())), default=0)


def _keep_together(behavior: StoredBehavior, reasons: Reasons) -> None:
    """Add a reason to keep each checkpoint at the same step as the latest, or as one in use.

    It may be another part of the same model.
    """
    latest = selection.newest([c for c in behavior.checkpoints if c.on_disk])
    for step, saved in behavior.at_step.items():
        is_used = any(need_of(reasons, checkpoint) >= Need.IN_USE for checkpoint in saved)
        if step is None or not (is_used or latest in saved):
            continue
        for checkpoint in saved:
            if checkpoint.on_disk and not reasons.get(checkpoint.checkpoint_id):
                reason = Reason("saved with one that stays", Need.ON_DISK, not is_used)
                reasons[checkpoint.checkpoint_id] = [reason]


def _best(behavior: StoredBehavior) -> _Found:
    """Yield the best checkpoint by each measure, since the measures can disagree."""

    def reason_as_best(text: str) -> Reason:
        return Reason(text, Need.BEST, is_for_the_run=True)

    best, steady = selection.best_available(behavior)[0], selection.steady(behavior)[0]
    yield best, reason_as_best("best")
    others = [c for c in behavior.checkpoints if c.is_available and c is not best]
    top_scoring = selection.top_scoring(behavior)
    for checkpoint in others:
        if checkpoint is steady:
            yield checkpoint, reason_as_best("best by steady score")
        elif checkpoint.step is not None and checkpoint.step in (
            c.step for c in (best, steady) if c
        ):
            yield checkpoint, reason_as_best("saved with the best")
        if checkpoint.declared_best:
            yield checkpoint, reason_as_best("the trainer's best")
        if checkpoint in top_scoring:
            yield checkpoint, reason_as_best("top score")
    for keep in behavior.facts.of(KeepRow, behavior.run_id):
        rescued = next((c for c in others if c.checkpoint_id == keep.checkpoint_id), None)
        if rescued and keep.is_rescue and not _is_outdone(behavior, rescued, best):
            yield rescued, reason_as_best("possibly best")


def _is_outdone(
    behavior: StoredBehavior, earlier: CheckpointRow, best: CheckpointRow | None
) -> bool:
    """Return whether the present best is known to be at least as good as an earlier best."""
    if behavior.is_finite(earlier) is False:
        return True
    if best is None or not selection.can_be_loaded(behavior, best):
        return False
    if earlier.score is not None and best.score is not None:
        return (
            best.score <= earlier.score
            if best.score_direction == "min"
            else best.score >= earlier.score
        )
    # Within one launch the trainer has compared them. A later launch may have forgotten its best.
    if earlier.score is not None or earlier.step is None or best.step is None:
        return False
    return len(behavior.launches) == 1 and best.step > earlier.step


def _latest(behavior: StoredBehavior) -> _Found:
    """Yield the latest, latest resumable and final checkpoints, each with its reason to stay."""

    def reason_as_latest(text: str) -> Reason:
        may_resume = behavior.run.status != "finished"
        return Reason(text, Need.ON_DISK, is_for_the_run=True, keeps_optimizer=may_resume)

    present = [c for c in behavior.checkpoints if c.on_disk]
    latest = selection.newest(present)
    newest = [latest, selection.latest(behavior)[0]]
    newest += (selection.newest(each) for each in _series(behavior, present) if each != present)
    yield from zip(newest, repeat(reason_as_latest("latest")))
    for able, text in (
        ([c for c in present if c.is_resumable], "latest resumable"),
        ([c for c in present if c.is_complete], "latest complete"),
        ([c for c in present if behavior.is_finite(c)], "latest finite"),
    ):
        if len(able) < len(present) and (last := selection.newest(able)) is not latest:
            yield last, reason_as_latest(text)
    yield from ((c, reason_as_latest("final")) for c in behavior.checkpoints if c.is_final)


def _series(behavior: StoredBehavior, present: list[CheckpointRow]) -> list[list[CheckpointRow]]:
    """Group checkpoints by model. A folder can hold several, such as one for each fold."""
    series: dict[object, list[CheckpointRow]] = defaultdict(list)
    for checkpoint in present:
        shapes = checkpoint.shapes if behavior.has_own_shapes(checkpoint) else None
        for file in behavior.files(checkpoint):
            is_only_hashed = checkpoint.shapes is None and not file.damaged
            is_main = file.on_disk and file.weights == checkpoint.weights and not file.is_copy
            if is_main and (shapes or is_only_hashed):
                series[_NUMBER.sub("", file.path), shapes].append(checkpoint)
    return list(series.values())


def _doubts(behavior: StoredBehavior) -> _Found:
    """Yield the checkpoints of which too little is known to delete them, each with the reason."""
    # A file that was not read may be the one that ranks them.
    is_unranked = behavior.best is None and bool(behavior.facts.of(ProblemRow, behavior.run_id))
    for checkpoint in behavior.own(CheckpointRow):
        if is_unranked:
            yield checkpoint, Reason("possibly best", Need.BEST)
        if behavior.run.status == "running":
            yield checkpoint, Reason("still training", Need.ON_DISK, keeps_optimizer=True)
        if checkpoint.step is None:
            may_resume = behavior.run.status != "finished"
            yield checkpoint, Reason("unknown step", Need.ON_DISK, keeps_optimizer=may_resume)
        if checkpoint.is_stray:
            yield checkpoint, Reason("of an unknown run", Need.BEST)


def _as_promoted(alias: str) -> Reason:
    """Return the reason to keep a checkpoint that this alias points to."""
    return Reason("aliased", Need.IN_USE, keeps_optimizer=True, alias=alias)


class _Uses:
    """What people and other runs rely on, anywhere in the registry."""

    def __init__(self, connection: sa.Connection) -> None:
        self._connection = connection

    def of(self, behavior: StoredBehavior) -> _Found:
        """Yield the behavior's checkpoints that are in use."""
        yield from self._aliased(behavior)
        for name in self._benchmarks[behavior.run_id]:
            with suppress(NotFoundError):  # it has no result there
                yield (
                    selection.best_on(behavior, name)[0],
                    Reason("best on a benchmark", Need.IN_USE),
                )
        facts, run_id = behavior.facts, behavior.run_id
        marked = {tag.checkpoint_id for tag in facts.of(TagRow, run_id)}
        marked |= {note.checkpoint_id for note in facts.of(NoteRow, run_id)}
        forks, linked = self._forks[run_id, behavior.name], self._linked(behavior)
        forked = {checkpoint_id for checkpoint_id, _ in forks}
        for c in behavior.own(CheckpointRow):
            files = behavior.files(c)
            holders = {i for f in files if f.weights for i in self._deployed.get(f.sha256, ())}
            uses = {
                "tagged or noted": c.checkpoint_id in marked,
                "parent": c.checkpoint_id in forked or (None, c.step) in forks,
                "base of an adapter": c.content is not None and (run_id, c.content) in self._bases,
            }
            places = {
                "deployed": bool(holders - {run_id}),
                "exported": any(
                    f.is_copy and f.on_disk and _ELSEWHERE.search(f.path) for f in files
                ),
                "target of a link": c.checkpoint_id in linked,
            }
            doubts = {
                "possibly the last copy of one in use": self._may_stand_in(c),
                "possibly a parent": (None, None) in forks,
                "possibly the base of an adapter": (run_id, None) in self._bases,
            }
            for need, tests in ((Need.IN_USE, uses), (Need.IN_DOUBT, places | doubts)):
                for text, holds in tests.items():
                    if holds:
                        yield c, Reason(text, need)

    def _aliased(self, behavior: StoredBehavior) -> _Found:
        """Yield the checkpoints that an alias points to, or whose weight files an alias needs."""
        for alias in behavior.facts.of(AliasRow, behavior.run_id):
            if alias.replaced_at is None:
                meant = behavior.facts.checkpoint(alias.run_id, alias.checkpoint_id)
                meant = (
                    meant
                    or checkpoints.selected_checkpoint(
                        Target(behavior.facts, alias.run_id, behavior.name)
                    )[0]
                )
                if meant and meant.behavior == behavior.name:
                    yield meant, _as_promoted(alias.alias)
        if not self._promoted_files:
            return
        for checkpoint in behavior.own(CheckpointRow):
            hashes = {file.sha256 for file in weight_files(behavior.files(checkpoint))}
            needing = [self._promoted_files.get(sha256, set()) for sha256 in hashes]
            for name in sorted(set.intersection(*needing) if needing else []):
                yield checkpoint, _as_promoted(name)

    def _may_stand_in(self, checkpoint: CheckpointRow) -> bool:
        """Return whether a checkpoint may be a copy of another run's that has a tag, a note, an
        alias or a result.

        The original can have been moved here since its last ingest. Without hashes, any
        checkpoint of the same step and tensor shapes may be a copy.
        """
        return any(
            marked.run_id != checkpoint.run_id
            and (
                marked.content == checkpoint.content or not (marked.content and checkpoint.content)
            )
            for marked in self._marked.get((checkpoint.step, checkpoint.shapes), ())
        )

    @cached_property
    def _marked(self) -> dict[tuple[int | None, str | None], list[CheckpointRow]]:
        """Group the checkpoints with a tag, note, alias or entered result by step and shapes."""
        ids: sa.CompoundSelect[Any] = sa.union(
            sa.select(TagRow.checkpoint_id),
            sa.select(NoteRow.checkpoint_id),
            sa.select(AliasRow.checkpoint_id).where(AliasRow.replaced_at.is_(None)),
            sa.select(EvaluationRow.checkpoint_id).where(EvaluationRow.source.is_(None)),
        )
        is_marked = CheckpointRow.checkpoint_id.in_(ids)
        found = defaultdict(list)
        for row in rows.load(self._connection, CheckpointRow, is_marked, ~CheckpointRow.is_kept):
            found[row.step, row.shapes].append(row)
        return found

    def _linked(self, behavior: StoredBehavior) -> set[int]:
        """Return the checkpoints that a symbolic link names: by a file, or by their own folder."""
        if not self._link_targets:
            return set()
        below: dict[str, dict[int, int | None]] = defaultdict(dict)
        for checkpoint in behavior.own(CheckpointRow):
            for file in (file for file in behavior.files(checkpoint) if file.on_disk):
                location = locations.join(behavior.run.folder, file.path)
                for target in self._link_targets.intersection(locations.upwards(location)):
                    below[target][checkpoint.checkpoint_id] = checkpoint.step
        return {each for steps in below.values() if len(set(steps.values())) == 1 for each in steps}

    @cached_property
    def _benchmarks(self) -> dict[int, list[str]]:
        """Map each run's id to the benchmarks on which it has a result."""
        return benchmarks.by_run(self._connection)

    @cached_property
    def _link_targets(self) -> set[str]:
        """Return the locations that symbolic links in the scanned folders point to."""
        return set(self._connection.scalars(sa.select(SymlinkRow.target)))

    @cached_property
    def _forks(self) -> dict[tuple[int, str], set[tuple[int | None, int | None]]]:
        """Map each parent behavior to the checkpoint ids and steps that its children began from."""
        forks = defaultdict(set)
        for edge in rows.load(self._connection, EdgeRow, EdgeRow.parent_run_id.is_not(None)):
            parent = edge.parent_run_id or 0, edge.parent_behavior or ""
            forks[parent].add((edge.parent_checkpoint_id, edge.parent_step))
        return forks

    @cached_property
    def _bases(self) -> set[tuple[int | None, str | None]]:
        """Return the run id and content digest of each base model that an adapter needs.

        The adapter of a forgotten run counts too, since it is still on disk.
        """
        is_kept = sa.exists().where(KeepRow.run_id == RunRow.run_id)
        query = (
            sa.select(BaseModelRow.base_run_id, BaseModelRow.base_content)
            .join(RunRow.table, RunRow.run_id == BaseModelRow.run_id)
            .where((RunRow.presence == "present") | is_kept)
        )
        return set(self._connection.execute(query))

    @cached_property
    def _promoted_files(self) -> dict[str | None, set[str]]:
        """Map a file's hash to the aliases that need the file and have no copy in the vault."""
        is_kept = sa.exists().where(KeepRow.package == AliasRow.package)
        query = (
            sa.select(PackageFileRow.sha256, AliasRow.alias)
            .join(AliasRow.table, AliasRow.package == PackageFileRow.package)
            .where(AliasRow.replaced_at.is_(None), ~is_kept)
        )
        found: dict[str | None, set[str]] = defaultdict(set)
        for sha256, alias in self._connection.execute(query):
            found[sha256].add(alias)
        return found

    @cached_property
    def _deployed(self) -> dict[str | None, set[int]]:
        """Map the hash of each aliased or stand-alone weights file to the runs that hold it.

        Such a file may be a link to a training's checkpoint.
        """
        aliased = sa.select(AliasRow.checkpoint_id).where(AliasRow.replaced_at.is_(None))
        was_trained = sa.exists().where(LaunchRow.run_id == FileRow.run_id)
        query = sa.select(FileRow.sha256, FileRow.run_id).where(
            FileRow.on_disk,
            FileRow.weights.is_not(None),
            FileRow.checkpoint_id.in_(aliased) | ~was_trained,
        )
        found = defaultdict(set)
        for sha256, run_id in self._connection.execute(query):
            found[sha256].add(run_id)
        return found


def list_reclaimable(
    connection: sa.Connection,
    *refs: Ref,
    where: str | None = None,
    kept: bool = False,
    dead: bool = False,
    optimizer: bool = False,
) -> Rows[StoredFile]:
    """List files that could be deleted, and delete none. `kept` adds the rest, with reasons.

    With `dead`, the best and last models of dead runs can go too. With `optimizer`, it lists
    only the state that resuming needs, which can go while the weights stay.
    """
    behaviors = select_behaviors(connection, refs, where)
    files = stored_files(connection, behaviors, resume_state=optimizer)
    if dead:
        files[:] = [replace(f, reclaimable=True, reason=None) if f.dead else f for f in files]
    files[:] = [file for file in files if kept or file.reclaimable]
    return files


def stored_files(
    connection: sa.Connection, behaviors: Iterable[StoredBehavior], *, resume_state: bool = False
) -> Rows[StoredFile]:
    """Return each checkpoint file on disk, with the reasons why it stays, if it does.

    With `resume_state`, return only the files that resuming needs and loading does not.
    """
    lengths, is_held_back = UsualLengths(connection), False
    found: dict[str, StoredFile] = {}
    for behavior, reasons in reasons_to_keep(connection, behaviors):
        is_unused = all(reason.is_for_the_run for each in reasons.values() for reason in each)
        dead = cause_of_death(behavior, lengths) if reasons and is_unused else None
        support, run = _support_of(behavior, reasons), behavior.run
        for checkpoint in sorted(behavior.own(CheckpointRow), key=by_step):
            own = reasons.get(checkpoint.checkpoint_id, [])
            if len(own) == 1 and own[0].link_ends_it and checkpoint.on_disk:
                is_held_back = not resume_state
            texts = (each.text for each in own if each.keeps_optimizer or not resume_state)
            why = ", ".join(dict.fromkeys(texts))
            for file in behavior.files(checkpoint):
                if not file.on_disk or (resume_state and file.role != "resume"):
                    continue
                location = locations.join(run.folder, file.path)
                reason = why or ("needed to load another" if file.path in support else None)
                # A file that two checkpoints share stays if either does.
                if location not in found or found[location].reclaimable:
                    found[location] = StoredFile(
                        location=location,
                        size=file.size or 0,
                        run_id=behavior.run_id,
                        run=run.name,
                        checkpoint_id=checkpoint.checkpoint_id,
                        step=checkpoint.step,
                        reclaimable=reason is None,
                        reason=reason,
                        dead=dead,
                    )
    return Rows(StoredFile, found.values(), warnings=[_ADVICE] if is_held_back else [])


def _support_of(behavior: StoredBehavior, reasons: Reasons) -> set[str]:
    """Return the paths of the configs and tokenizers that the checkpoints to be kept need."""
    files = behavior.facts.of(SupportFileRow, behavior.run_id)
    return {file.path for file in files if file.on_disk and file.checkpoint_id in reasons}
