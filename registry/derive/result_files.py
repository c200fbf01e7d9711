"""Gives the results in a file that names its model to the checkpoint that was evaluated.

The files are stored as they were read, so their results find a model that is ingested later.

Where a tool writes down no time, modification times show that the weights were overwritten. In a
copy of the tree that no ingest saw before, such weights cannot be told from the evaluated ones.
"""

from collections import defaultdict
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import sqlalchemy as sa
import xxhash

from registry.base import locations
from registry.derive.lineage import paths
from registry.derive.lineage.copies import without_copies
from registry.plugins import roles
from registry.results import NamedModel
from registry.store import rows, values
from registry.store.database import Transaction
from registry.store.facts import Facts, StoredBehavior
from registry.store.tables import (
    CheckpointRow,
    EvaluationRow,
    FileRow,
    PointRow,
    ProblemRow,
    ReferenceRow,
    ResultFileRow,
    RunRow,
    ShapesRow,
)

if TYPE_CHECKING:  # slow to load
    from registry.plugins.lm_eval import Results

#: What an unread file of results is called, by why its results are on no model.
UNMATCHED, OUTDATED = "unmatched lm-eval result", "outdated lm-eval result"
_CLOCK_SKEW_SECONDS = 2
#: A loader may leave out a head or share a matrix, but not change the size by this much.
_SIZE_FACTOR = 2

Saved = tuple[StoredBehavior, CheckpointRow]


@dataclass(eq=False)
class _FileAsChild(StoredBehavior):
    """A file in the place of a run, so that lineage's rules for paths start from its folder."""

    location: str
    host: str

    @property
    def run(self) -> RunRow:
        """Return a placeholder run at the results file's location, to resolve paths from."""
        at = self.location
        names = dict.fromkeys(("name", "ref", "location", "folder", "found_at"), at)
        return RunRow(run_id=0, project="", framework="", first_seen_at=0, host=self.host, **names)  # type: ignore[arg-type]


def find_model(facts: Facts, named: NamedModel, known: str | None = None) -> CheckpointRow | str:
    """Find the checkpoint that a path held at the time of an evaluation, or say why there is none.

    `known` is the content that this very evaluation was found to be of before.
    """
    held = next(filter(None, (_held_at_path(facts, named, near) for near in named.near)), [])
    if not held:
        return UNMATCHED
    fitting = [each for each in held if not _is_too_new(each, named) and _has_size(each, named)]
    possible = [each for each in fitting if not (named.is_overwritten and each[1].on_disk)]
    fitting = [each for each in fitting if known and each[1].content == known] or possible
    at = named.evaluated_at
    # An ingest saw these still there after the evaluation, so it cannot be of their successors.
    overwritten = [each for each in fitting if each[0].run.presence == "superseded"]
    fitting = [each for each in overwritten if at and (each[0].run.seen_at or 0) > at] or fitting
    originals = without_copies(behavior for behavior, _ in fitting)
    saved = [checkpoint for behavior, checkpoint in fitting if behavior in originals]
    saved = [checkpoint for checkpoint in saved if checkpoint.on_disk] or saved
    if len({checkpoint.content or checkpoint.checkpoint_id for checkpoint in saved}) == 1:
        return saved[-1]
    return UNMATCHED if saved else OUTDATED


def _held_at_path(facts: Facts, named: NamedModel, near: str) -> list[Saved]:
    """List the checkpoints that have been at the path named by the results file at `near`."""
    child = _FileAsChild(facts, 0, "", near, named.host)
    reference = ReferenceRow.to_path(0, named.path, maybe_external=named.is_exact)
    # A match that is only possible needs weights to confirm it, and a result has none.
    matches = [m for m in paths.matches(child, reference, set()) if m.trust != "possible"]
    targets = [locations.join(m.location, m.rest).rstrip("/") for m in matches]
    likeliest = {
        t for m, t in zip(matches, targets, strict=True) if m.rank()[:-1] == matches[0].rank()[:-1]
    }
    if len(likeliest) != 1:
        return []
    found: list[Saved] = []
    for match, target in zip(matches, targets, strict=True):
        if target not in likeliest:
            continue
        for place in match.places:
            for behavior in facts.behaviors(place.run_id):
                if paths.was_written_to(behavior, match):
                    # The run may have moved since it was at that place.
                    now = locations.join(behavior.run.location, match.rest).rstrip("/")
                    saved = _saved_at(behavior, target) or _saved_at(behavior, now)
                    found += [(behavior, checkpoint) for checkpoint in saved]
    return found


def _saved_at(behavior: StoredBehavior, location: str) -> list[CheckpointRow]:
    """Return the checkpoints that have had weights in this file, or directly in this folder."""

    def is_at_location(file: FileRow) -> bool:
        at = locations.folded(locations.join(behavior.run.folder, file.path))
        # A loader that is given a folder takes no GGUF file from it.
        is_loaded = file.role == "weights" and not at.endswith(".gguf")
        return wanted == at or (is_loaded and wanted == locations.parent(at))

    wanted = locations.folded(location)
    return [c for c in behavior.own(CheckpointRow) if any(map(is_at_location, behavior.files(c)))]


def _is_too_new(saved: Saved, named: NamedModel) -> bool:
    """Return whether the run's files show that a checkpoint was saved after the evaluation."""
    behavior, checkpoint = saved
    if named.evaluated_at is None or checkpoint.is_stray:
        return False
    limit, step = named.evaluated_at + _CLOCK_SKEW_SECONDS, checkpoint.step
    if (checkpoint.created_at or 0) > limit:
        return True
    for launch in behavior.launches:
        first, last = launch.first_step, launch.last_step
        is_start = launch is behavior.launches[0] and not launch.resumed
        reached_it = step is not None and first is not None and first < step <= (last or step)
        if (is_start or reached_it) and (launch.started_at or 0) > limit:
            return True
        if reached_it and (launch.ended_at or 0) > limit:
            ids = [row.series_id for row in behavior.series if row.launch_id == launch.launch_id]
            earlier = rows.among(PointRow.series_id, ids) & (PointRow.step < step)
            if rows.first(behavior.facts.connection, PointRow, earlier, PointRow.logged_at > limit):
                return True
    return False


def _has_size(saved: Saved, named: NamedModel) -> bool:
    """Return False if a checkpoint is far larger or smaller than the model that was evaluated."""
    behavior, checkpoint = saved
    weights = roles.weight_files(behavior.files(checkpoint))
    if not named.parameters or len(weights) != 1 or roles.is_adapter(weights[0].path):
        return True
    connection = behavior.facts.connection
    for shapes in rows.load_by(connection, ShapesRow, "shapes", [checkpoint.shapes]):
        if not named.parameters / _SIZE_FACTOR < shapes.elements < named.parameters * _SIZE_FACTOR:
            # Quantised weights are packed, several to an element.
            return any("int" in tensor.dtype for tensor in behavior.facts.tensors(checkpoint))
    return True


def as_row(location: str, host: str, results: "Results") -> ResultFileRow:
    """Build the database row for a file of evaluation results."""
    stated = replace(results, is_exact=False, is_overwritten=False).as_json()
    digest = xxhash.xxh3_128_hexdigest(stated.encode())
    return ResultFileRow(
        result_file=xxhash.xxh3_128_hexdigest(ascii((location, host, digest)).encode()),
        location=location,
        host=host,
        digest=digest,
        document=results.as_json(),
        on_disk=True,
    )


def update_results(transaction: Transaction) -> None:
    """Attach the results in each stored evaluation file to its checkpoint, or record why not."""
    connection = transaction.connection
    files = rows.load(connection, ResultFileRow)
    if not files:
        return
    from registry.plugins.lm_eval import Results

    before = rows.load(connection, EvaluationRow, EvaluationRow.result_file.is_not(None))
    earlier = {(row.result_file, row.checkpoint_id, row.benchmark): row for row in before}
    facts = Facts(connection, {row.run_id for row in before})
    contents = {file.digest: file.content for file in files if file.content}
    after, judged = [], []
    for file in files:
        results, known = Results.from_json(file.document), file.content or contents.get(file.digest)
        found = find_model(facts, results.named_model([file.location], file.host), known)
        # It is a copy of a file that was written for other weights than those beside it now.
        if not isinstance(found, str) and not file.content and known not in (None, found.content):
            found = OUTDATED
        if isinstance(found, str):
            judged.append(replace(file, unread_as=found))
            continue
        judged.append(replace(file, content=found.content, unread_as=None))
        source = locations.relative(file.location, facts.run(found.run_id).folder)
        for each in {each.benchmark: each for each in results.measurements}.values():
            old = earlier.get((file.result_file, found.checkpoint_id, each.benchmark))
            row_id = old.evaluation_id if old else transaction.new_id("annotation")
            row = EvaluationRow(
                evaluation_id=row_id,
                result_id=old.result_id if old else row_id,
                run_id=found.run_id,
                checkpoint_id=found.checkpoint_id,
                benchmark=values.label(each.benchmark),
                value=each.value,
                standard_error=each.standard_error,
                direction=each.direction,
                actor=None,
                created_at=results.evaluated_at or (old.created_at if old else transaction.now),
                source=source,
                statement=file.digest,
                result_file=file.result_file,
            )
            after.append(row)
    rows.write(connection, files, judged)
    # The scan of another folder may have reported them.
    read = {(file.location, file.host) for file in judged if file.on_disk and not file.unread_as}
    reported = rows.load(connection, ProblemRow, ProblemRow.cause.in_([UNMATCHED, OUTDATED]))
    rows.delete(connection, [row for row in reported if (row.location, row.host) in read])
    rows.replace(connection, before, after)
    kept = {row.evaluation_id for row in before} & {row.evaluation_id for row in after}
    changed = [row for row in (*before, *after) if row.evaluation_id not in kept]
    _order_by_time(connection, changed)
    for run_id in sorted({row.run_id for row in changed}):
        transaction.log_change(run_id, "evaluations")


def _order_by_time(connection: sa.Connection, changed: list[EvaluationRow]) -> None:
    """Make the latest evaluation of each model count, whichever was ingested last.

    The results of one model on one benchmark trade their `result_id`. Copies of a file share one.
    """
    owner = CheckpointRow.checkpoint_id
    touched = rows.among(owner, {row.checkpoint_id for row in changed})
    contents = set(connection.scalars(sa.select(CheckpointRow.content).where(touched))) - {None}
    query = sa.select(CheckpointRow.content, EvaluationRow.table)
    query = query.join_from(EvaluationRow.table, CheckpointRow.table).where(
        touched | rows.among(CheckpointRow.content, contents),
        EvaluationRow.source.is_(None) | EvaluationRow.result_file.is_not(None),
    )
    series: dict[object, dict[object, list[EvaluationRow]]] = defaultdict(lambda: defaultdict(list))
    for content, *cells in connection.execute(query.order_by(EvaluationRow.evaluation_id)):
        (row,) = rows.as_rows(EvaluationRow, [cells])
        evaluation = row.statement if row.result_file else row.evaluation_id
        series[content or row.checkpoint_id, row.benchmark][evaluation].append(row)
    moved = []
    for evaluations in series.values():
        in_order = sorted(evaluations.values(), key=lambda copies: copies[0].created_at)
        ids = sorted(copies[0].evaluation_id for copies in in_order)
        for result_id, copies in zip(ids, in_order, strict=True):
            moved += [replace(r, result_id=result_id) for r in copies if r.result_id != result_id]
    rows.update(connection, moved)
