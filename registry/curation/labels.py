"""Adds and removes tags and notes."""

from registry.errors import InvalidInputError, NotFoundError
from registry.query.annotations import tags_or_notes
from registry.query.refs import Ref, Target, find
from registry.query.selection import example_ref
from registry.results import Annotation, Rows
from registry.store import rows, values
from registry.store.database import Transaction
from registry.store.tables import NoteRow, TagRow

_LONGEST_TAG = 200
_LONGEST_NOTE = 100_000


def checkpoint_id_of(target: Target) -> int | None:
    """Return the checkpoint that a label goes on, or None for a whole run."""
    if target.checkpoint is None and target.ref != target.run.ref:
        advice = f"Give the run, {target.run.ref}"
        if target.behavior.checkpoints:
            advice += f", or a checkpoint such as {example_ref(target.behaviors)}"
        raise InvalidInputError(f"{target.ref} is one behavior. {advice}.")
    return target.checkpoint.checkpoint_id if target.checkpoint else None


def checked_text(text: str, what: str, longest: int) -> str:
    """Return a text stripped and fit to store. Raises `InvalidInputError` if empty or too long."""
    if not text.strip() or len(text) > longest:
        raise InvalidInputError(f"{what} needs between 1 and {longest:,} characters.")
    return values.text(text.strip())


def _stored_tags(target: Target) -> dict[str, TagRow]:
    """Return the tags on exactly this run or checkpoint, by name."""
    found = target.facts.of(TagRow, target.run_id)
    return {row.tag: row for row in found if row.checkpoint_id == checkpoint_id_of(target)}


def add_tags(transaction: Transaction, ref: Ref, *tags: str) -> Rows[Annotation]:
    """Tag a run or a checkpoint. Returns its tags."""
    target = find(transaction.connection, ref)
    wanted = dict.fromkeys(checked_text(each, "A tag", _LONGEST_TAG) for each in tags)
    added = [
        TagRow(
            tag_id=transaction.new_id("annotation"),
            run_id=target.run_id,
            checkpoint_id=checkpoint_id_of(target),
            tag=each,
            created_at=transaction.now,
            actor=transaction.actor,
        )
        for each in wanted
        if each not in _stored_tags(target)
    ]
    if added:
        rows.insert(transaction.connection, added)
        transaction.log_change(target.run_id, "tags")
    return tags_or_notes(transaction.connection, TagRow, target)


def remove_tags(transaction: Transaction, ref: Ref, *tags: str) -> Rows[Annotation]:
    """Remove tags. Returns those that are left."""
    target = find(transaction.connection, ref)
    stored = _stored_tags(target)
    unwanted = {values.text(each.strip()) for each in tags}
    if absent := sorted(unwanted - stored.keys()):
        raise NotFoundError(f"{target.ref} has no tag '{absent[0]}'.", sorted(stored))
    if unwanted:
        rows.delete(transaction.connection, [stored[each] for each in unwanted])
        transaction.log_change(target.run_id, "tags")
    return tags_or_notes(transaction.connection, TagRow, target)


def add_note(transaction: Transaction, ref: Ref, text: str, *, once: bool = False) -> Annotation:
    """Add a note to a run or a checkpoint.

    With `once`, a note that the same person has added there before is returned and not repeated.
    That makes it safe to try again when an answer was lost.
    """
    target, text = find(transaction.connection, ref), checked_text(text, "A note", _LONGEST_NOTE)
    wanted = checkpoint_id_of(target), transaction.actor, text
    if once:
        for note in tags_or_notes(transaction.connection, NoteRow, target):
            if (note.checkpoint_id, note.actor, note.text) == wanted:
                return note
    row = NoteRow(
        note_id=transaction.new_id("annotation"),
        run_id=target.run_id,
        checkpoint_id=checkpoint_id_of(target),
        text=text,
        created_at=transaction.now,
        actor=transaction.actor,
    )
    rows.insert(transaction.connection, [row])
    transaction.log_change(target.run_id, "notes")
    return tags_or_notes(transaction.connection, NoteRow, target)[-1]


def delete_note(transaction: Transaction, note_id: int) -> None:
    """Remove a note, by the `note_id` that `note` and `notes` give."""
    found = rows.load_by(transaction.connection, NoteRow, "note_id", [values.count(note_id) or 0])
    if not found:
        raise NotFoundError(f"There is no note with id {note_id}. `registry note` lists the ids.")
    rows.delete(transaction.connection, found)
    transaction.log_change(found[0].run_id, "notes")
