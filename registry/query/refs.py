"""Resolves a REF to a run, and perhaps to one of its behaviors or checkpoints."""

import difflib
import os
import re
import shlex
from collections.abc import Iterator
from dataclasses import dataclass
from typing import TypeAlias

import sqlalchemy as sa

from registry.base import caller, locations
from registry.errors import AmbiguousError, NotFoundError
from registry.query import selection
from registry.store import rows, values
from registry.store.facts import Facts, StoredBehavior
from registry.store.tables import AliasRow, CheckpointRow, FileRow, MarkRow, PlaceRow, RunRow

#: A run's name, the unique end of a name, or an id; RUN/BEHAVIOR; RUN@STEP, RUN@best, RUN@steady,
#: RUN@latest, RUN@final or RUN@best:BENCHMARK; an alias; or the path of a run or a model file.
Ref: TypeAlias = str | int | os.PathLike[str]
_SELECTOR = re.compile(r"(.+)@(best|steady|latest|final|#?[0-9]{1,18}|best:.+)", re.DOTALL)
_ID = re.compile(r"(?:(.*)#)?([0-9]{1,18})", re.DOTALL)
_SHOWN = 10
_ALIAS = sa.select(AliasRow.table).where(
    AliasRow.alias == sa.bindparam("name"), AliasRow.replaced_at.is_(None)
)
IS_FORGOTTEN = RunRow.forgotten & RunRow.merged_into.is_(None)


@dataclass
class Target:
    """What a REF resolved to."""

    facts: Facts
    run_id: int
    #: None for all of the run's behaviors.
    behavior_name: str | None = None
    checkpoint: CheckpointRow | None = None
    remark: str | None = None
    #: The alias that named it, if one did. An alias fixes its own list of files.
    alias: AliasRow | None = None

    @property
    def run(self) -> RunRow:
        return self.facts.run(self.run_id)

    @property
    def behaviors(self) -> list[StoredBehavior]:
        """Return the named behavior, or all of the run's. There is always at least one."""
        if self.behavior_name is not None:
            return [self.facts.behavior(self.run_id, self.behavior_name)]
        return self.facts.behaviors(self.run_id) or [self.facts.behavior(self.run_id, "")]

    @property
    def behavior(self) -> StoredBehavior:
        """Return the only behavior, or raise `AmbiguousError` if there are several."""
        return only_behavior(self.behaviors)

    @property
    def saving_behavior(self) -> StoredBehavior:
        """Return the only behavior that has checkpoints, or raise `AmbiguousError`."""
        return only_behavior(
            [behavior for behavior in self.behaviors if behavior.checkpoints] or self.behaviors[:1]
        )

    @property
    def ref(self) -> str:
        """Return the REF of exactly this run, behavior or checkpoint."""
        if self.checkpoint is not None:
            return self.facts.checkpoint_ref(self.checkpoint)
        return self.run.ref if self.behavior_name is None else self.behavior.ref


def only_behavior(behaviors: list[StoredBehavior]) -> StoredBehavior:
    """Return the one behavior in the list, or raise `AmbiguousError` if there are several."""
    if len(behaviors) > 1:
        refs = [behavior.ref for behavior in behaviors]
        raise AmbiguousError(
            f"{behaviors[0].run.ref} has several behaviors. Choose one: {', '.join(refs)}.", refs
        )
    return behaviors[0]


def ref_text(ref: Ref) -> str:
    """Return a REF as text: an id as #ID, and a path object as its absolute path."""
    if isinstance(ref, int):
        return f"#{ref}"
    return ref if isinstance(ref, str) else os.path.abspath(ref)


def find(connection: sa.Connection, ref: Ref) -> Target:
    """Resolve a REF against what is stored now, without rows that were loaded earlier."""
    return resolve(Facts(connection), ref)


def resolve(facts: Facts, ref: Ref) -> Target:
    """Resolve a REF, such as `run@best`, an alias, a path or an id. Raises if none or many fit."""
    text = values.text(ref_text(ref))
    split = _SELECTOR.fullmatch(text)
    if split is None or _named(facts.connection, text):
        return _resolve_name_or_path(facts, text)
    target, selector = _resolve_name_or_path(facts, split[1]), split[2]
    if selector.startswith("#"):
        found = facts.checkpoint(target.run_id, int(selector[1:]))
        if found is None:
            raise NotFoundError(f"{target.run.ref} has no checkpoint with id {selector[1:]}.")
        return Target(facts, target.run_id, found.behavior, found)
    fitting = [behavior for behavior in target.behaviors if behavior.checkpoints]
    if selector.isdigit():
        fitting = [
            behavior for behavior in fitting if int(selector) in behavior.at_step
        ] or fitting[:1]
    if selector.startswith("best:"):
        fitting = [b for b in fitting if selection.results_on(b, selector[5:])] or fitting[:1]
    behavior = only_behavior(fitting or target.behaviors[:1])
    return Target(facts, target.run_id, behavior.name, *selection.select(behavior, selector))


def _resolve_name_or_path(facts: Facts, text: str) -> Target:
    """Resolve a REF that has no selector: an alias, a name, a path or RUN/BEHAVIOR."""
    connection, name = facts.connection, text.removeprefix("@")
    alias = current_alias(connection, name)
    namesakes = _named(connection, text)
    if alias is not None and namesakes:
        refs = [f"@{name}", *(f"{run.name}#{run.run_id}" for run in namesakes)]
        raise AmbiguousError(f"{text} is an alias and a run. Choose: {', '.join(refs)}.", refs)
    if alias is not None:
        checkpoint = facts.checkpoint(alias.run_id, alias.checkpoint_id)
        behavior = checkpoint.behavior if checkpoint else None
        return Target(facts, alias.run_id, behavior, checkpoint, alias=alias)
    if not namesakes and rows.first(connection, RunRow, IS_FORGOTTEN, RunRow.name == text):
        undo = f"registry forget --undo {shlex.quote(text)}"
        raise NotFoundError(f"{text} was forgotten. `{undo}` brings it back.")
    if found := namesakes or _best_name_matches(connection, text):
        return Target(facts, _only_run(text, found).run_id)
    target = _by_path(facts, text) or _by_behavior(facts, text)
    if target is None and text and (found := _with_name_ending(connection, text)):
        return Target(facts, _only_run(text, found).run_id)
    if target is None:
        raise _not_found_error(connection, text)
    return target


def current_alias(connection: sa.Connection, name: str) -> AliasRow | None:
    found = rows.as_rows(AliasRow, connection.execute(_ALIAS, {"name": name}))
    return found[0] if found else None


def _load_runs(connection: sa.Connection, column: str, *keys: object) -> list[RunRow]:
    """Load the runs whose `column` is one of `keys`, without forgotten ones."""
    return [run for run in rows.load_by(connection, RunRow, column, keys) if not run.forgotten]


def _named(connection: sa.Connection, text: str) -> list[RunRow]:
    """Return the runs that have exactly this name."""
    return _load_runs(connection, "name", text)


def _with_id(connection: sa.Connection, run_id: int) -> list[RunRow]:
    """Return the run with this id, or the run that it was merged into, as a list."""
    for run in rows.load_by(connection, RunRow, "run_id", [run_id]):
        if run.merged_into not in (None, run_id):
            return _with_id(connection, run.merged_into or 0)
        return [] if run.forgotten else [run]
    return []


def _with_name_ending(connection: sa.Connection, end: str) -> list[RunRow]:
    """Load the runs whose names end in this text, except forgotten ones."""
    tail = sa.func.substr(RunRow.name, sa.func.length(RunRow.name) + 1 - len(end))
    return rows.load(connection, RunRow, ~RunRow.forgotten, tail == end)


def _best_name_matches(connection: sa.Connection, text: str) -> list[RunRow]:
    """Return the runs that the text names, by the most exact reading that fits any."""
    return next((runs for runs in _name_matches(connection, text) if runs), [])


def _name_matches(connection: sa.Connection, text: str) -> Iterator[list[RunRow]]:
    """Yield the runs that fit the text as an id, a ref, PROJECT:NAME, and a name's end."""
    if by_id := _ID.fullmatch(text):
        # A bare number can also end a name, as in sweep/3.
        named = _with_name_ending(connection, f"/{text}") if by_id[1] is None else []
        numbered = _with_id(connection, int(by_id[2]))
        numbered = [
            run for run in numbered if not by_id[1] or _was_named(connection, run, by_id[1])
        ]
        yield numbered + [run for run in named if run not in numbered]
    yield _load_runs(connection, "ref", text)
    for colon in re.finditer(":", text[:1000]):
        project, name = text[: colon.start()], text[colon.end() :]
        yield [run for run in _named(connection, name) if run.project == project]
        yield [run for run in _with_name_ending(connection, f"/{name}") if run.project == project]
    yield _with_name_ending(connection, "/" + text.replace("\\", "/"))


def _was_named(connection: sa.Connection, run: RunRow, name: str) -> bool:
    """Return whether a run has this name, or once had a folder of this name."""
    leaves = [place.leaf for place in rows.load_by(connection, PlaceRow, "run_id", [run.run_id])]
    return run.name == name or locations.folded(locations.leaf(name)) in leaves


def names_in_full(run: RunRow, ref: str) -> bool:
    """Return whether a REF spells out this run's name, id or location in full.

    Actions that cannot be undone require this. The end of a name or an alias is not enough.
    """
    name, number = run.name, str(run.run_id)
    spellings = (name, f"{run.project}:{name}", f"{name}#{number}", f"#{number}", number)
    return ref in spellings or run.location in (ref.rstrip("/"), caller.current().location_of(ref))


def _only_run(text: str, runs: list[RunRow]) -> RunRow:
    """Return the one run that is meant, preferring present ones, or raise `AmbiguousError`."""
    present = [run for run in runs if run.presence == "present"]
    runs = sorted(present or runs, key=lambda run: run.ref)
    if len(runs) == 1:
        return runs[0]
    refs = [run.ref if run.ref != text else f"{run.name}#{run.run_id}" for run in runs]
    more = f" and {len(refs) - _SHOWN} more" if len(refs) > _SHOWN else ""
    raise AmbiguousError(
        f"{text} could mean {', '.join(refs[:_SHOWN])}{more}. Give one of these.", refs[:100]
    )


def _by_behavior(facts: Facts, text: str) -> Target | None:
    """Resolve text of the form RUN/BEHAVIOR, or return None."""
    run, _, behavior = text.rpartition("/")
    connection = facts.connection
    if not run or not behavior:
        return None
    runs = _named(connection, run) or _best_name_matches(connection, run)
    having = [r for r in runs if any(s.name == behavior for s in facts.behaviors(r.run_id))]
    return Target(facts, _only_run(run, having).run_id, behavior) if having else None


def _by_path(facts: Facts, text: str) -> Target | None:
    """Resolve the path of a run, a behavior or a checkpoint, or return None."""
    if not text or len(text) > 4096 or not re.search(r"[/\\.]", text):
        return None
    path = text.rstrip("/") if locations.is_url(text) else caller.current().location_of(text)
    return _in_run_folder(facts, text, path) or _outside_run_folder(facts, text, path)


def _in_run_folder(facts: Facts, text: str, path: str) -> Target | None:
    """Resolve a path that is a run's folder or lies inside one."""
    runs = _load_runs(facts.connection, "location", *locations.upwards(path))
    if not runs:
        return None
    nearest = max((run.location for run in runs), key=len)
    runs = [run for run in runs if run.location == nearest]
    run = _only_run(text, [run for run in runs if run.host == caller.current().host] or runs)
    if run.location == path:
        return Target(facts, run.run_id)
    inside = path.removeprefix(run.folder + "/")
    if any(behavior.name == inside for behavior in facts.behaviors(run.run_id)):
        return Target(facts, run.run_id, inside)
    return _checkpoint_at_path(facts, text, run, path)


def _outside_run_folder(facts: Facts, text: str, path: str) -> Target | None:
    """Resolve a path that belongs to a run from outside: a tracker's log or an export."""
    places = rows.load_by(facts.connection, PlaceRow, "location", list(locations.upwards(path)))
    runs = _load_runs(facts.connection, "run_id", *{place.run_id for place in places})
    for run in sorted(runs, key=lambda run: (run.presence != "present", run.run_id)):
        is_record = any((p.run_id, p.location, p.since) == (run.run_id, path, None) for p in places)
        old_names = {mark.run_name for mark in facts.of(MarkRow, run.run_id)}
        old_names.update(name for b in facts.behaviors(run.run_id) for name in b.output_folder[-1:])
        if target := _checkpoint_at_path(facts, text, run, path):
            return target
        if is_record and old_names.isdisjoint(
            (leaf := locations.leaf(path), locations.folded(leaf))
        ):
            return Target(facts, run.run_id)
    return None


def _checkpoint_at_path(facts: Facts, text: str, run: RunRow, path: str) -> Target | None:
    """Find the run's one checkpoint that has a file at or under this path."""
    files = facts.of(FileRow, run.run_id)
    files = [f for f in files if locations.is_within(locations.join(run.folder, f.path), path)]
    ids = {file.checkpoint_id for file in [f for f in files if f.on_disk] or files}
    saved = [c for c in facts.of(CheckpointRow, run.run_id) if c.checkpoint_id in ids]
    if len(saved) > 1:
        refs = [facts.checkpoint_ref(c) for c in saved]
        raise AmbiguousError(f"{text} could mean {', '.join(refs[:_SHOWN])}.", refs)
    return Target(facts, run.run_id, saved[0].behavior, saved[0]) if saved else None


def paths_in(ref: str) -> list[str]:
    """Return the parts of a REF that could be a path: all of it, and what precedes a selector."""
    split = _SELECTOR.fullmatch(ref)
    return [ref, split[1]] if split else [ref]


def _not_found_error(connection: sa.Connection, text: str) -> NotFoundError:
    """Build the error for an unknown REF, with the closest names as suggestions."""
    known = list(connection.scalars(sa.select(RunRow.ref).where(~RunRow.forgotten)))
    known += connection.scalars(sa.select(AliasRow.alias).where(AliasRow.replaced_at.is_(None)))
    by_spelling = {locations.leaf(ref).casefold(): ref for ref in known}
    by_spelling |= {ref.casefold(): ref for ref in known}
    close = difflib.get_close_matches(text.casefold()[:400], by_spelling, 4)
    refs = list(dict.fromkeys(by_spelling[each] for each in close))[:3]
    hint = f"Did you mean {' or '.join(refs)}?" if refs else "`registry runs` lists the runs."
    return NotFoundError(f"No run, checkpoint or alias matches '{text}'. {hint}", refs)
