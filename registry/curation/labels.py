"""Tags, notes and aliases."""

import re

from registry.errors import ConflictError, InvalidInputError, NotFoundError
from registry.query.refs import Target, resolve
from registry.store import values
from registry.store.facts import Facts
from registry.store.rows import AliasRow, NoteRow, TagRow
from registry.store.session import Session

_ALIAS = re.compile(r"(?![0-9]+\Z)\w[\w.-]{0,99}")
_LONGEST_TAG = 200
_LONGEST_NOTE = 100_000


def _checkpoint_id(target: Target) -> int | None:
    if target.checkpoint is None and target.ref != target.run.ref:
        raise InvalidInputError(
            f"{target.ref} is one behavior. Give the run, or a checkpoint: {target.ref}@best."
        )
    return target.checkpoint.checkpoint_id if target.checkpoint else None


def checked_text(text: str, what: str, longest: int) -> str:
    if not text.strip() or len(text) > longest:
        raise InvalidInputError(f"{what} needs between 1 and {longest:,} characters.")
    return values.text(text.strip())


def _tags(target: Target) -> dict[str, TagRow]:
    found = target.facts.of(TagRow, target.run_id)
    return {row.tag: row for row in found if row.checkpoint_id == _checkpoint_id(target)}


def tag(session: Session, target: Target, tags: tuple[str, ...]) -> None:
    wanted = dict.fromkeys(checked_text(each, "A tag", _LONGEST_TAG) for each in tags)
    rows = [
        TagRow(
            tag_id=session.next_id("annotation"),
            run_id=target.run_id,
            checkpoint_id=_checkpoint_id(target),
            tag=each,
            created_at=session.now,
        )
        for each in wanted
        if each not in _tags(target)
    ]
    if session.sync([], rows):
        session.log_change(target.run_id, "tags")


def untag(session: Session, target: Target, tags: tuple[str, ...]) -> None:
    stored = _tags(target)
    unwanted = {values.text(each.strip()) for each in tags}
    if absent := sorted(unwanted - stored.keys()):
        raise NotFoundError(f"{target.ref} has no tag '{absent[0]}'.", sorted(stored))
    if session.sync([stored[each] for each in unwanted], []):
        session.log_change(target.run_id, "tags")


def note(session: Session, target: Target, text: str) -> None:
    row = NoteRow(
        note_id=session.next_id("annotation"),
        run_id=target.run_id,
        checkpoint_id=_checkpoint_id(target),
        text=checked_text(text, "A note", _LONGEST_NOTE),
        created_at=session.now,
    )
    session.insert([row])
    session.log_change(target.run_id, "notes")


def set_alias(
    session: Session, name: str, target: Target | None, expect: str | int | None, if_unset: bool
) -> None:
    """Without a target, removes it. Its history stays either way."""
    facts = Facts(session)
    current = session.first(AliasRow, "alias = ? AND replaced_at IS NULL", name)
    if current is None and target is None:
        raise NotFoundError(f"There is no alias '{name}'.")
    if current is None and not _ALIAS.fullmatch(name):
        raise InvalidInputError(
            "An alias has up to 100 letters, digits, dots, dashes and underscores, "
            "and is not a number."
        )
    if current is None and session.value("SELECT 1 FROM _runs WHERE name = ?", name):
        raise ConflictError(f"{name} is the name of a run. Choose another alias.")
    held = (current.run_id, current.checkpoint_id) if current else None
    expected = None if expect is None else resolve(facts, expect)
    if (if_unset and current) or (expected and held != (expected.run_id, _checkpoint_id(expected))):
        now = f"means {resolve(facts, f'@{name}').ref}" if current else "is not set"
        raise ConflictError(f"{name} {now}, which is not what was expected. It was left so.")
    if target is not None and held == (target.run_id, _checkpoint_id(target)):
        return
    if current is not None:
        current.replaced_at = session.now
        session.update([current])
    if target is not None:
        row = AliasRow(
            alias_id=session.next_id("annotation"),
            alias=name,
            run_id=target.run_id,
            checkpoint_id=_checkpoint_id(target),
            set_at=session.now,
        )
        session.insert([row])
    for run_id in dict.fromkeys(each.run_id for each in (current, target) if each is not None):
        session.log_change(run_id, "alias")
