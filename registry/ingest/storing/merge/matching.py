"""Matches the checkpoints in a run's files with those that are stored."""

from collections import defaultdict
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field

from registry.base import locations
from registry.ingest.storing.merge.context import FileHistory
from registry.plugins.roles import weight_files
from registry.store.tables import CheckpointRow, FileRow, GroupRow, SupportFileRow


@dataclass(eq=False)
class Saved:
    """A checkpoint's rows."""

    row: CheckpointRow
    files: dict[str, FileRow] = field(default_factory=dict)
    groups: list[GroupRow] = field(default_factory=list)
    support: dict[str, SupportFileRow] = field(default_factory=dict)
    #: Someone has evaluated exactly these weight files, so with one more it is another model.
    is_evaluated: bool = False

    def identify(self, checkpoint_id: int) -> None:
        """Set the checkpoint's id on all of its rows."""
        self.row.checkpoint_id = checkpoint_id
        for file in self.files.values():
            file.checkpoint_id = checkpoint_id
        for group in self.groups:
            group.owner = group.checkpoint_id = checkpoint_id

    @property
    def main_files(self) -> list[FileRow]:
        """Return the files that identify this checkpoint: its weights, or else all, if whole."""
        files = list(self.files.values())
        whole = [file for file in files if file.was_whole]
        is_whole = self.row.shapes is not None or len(whole) == len(files)
        if any(file.weights for file in whole):
            return [f for f in whole if f.weights or (f.role == "weights" and not f.is_copy)]
        return whole if is_whole else []


def match(
    incoming: list[Saved], stored: list[Saved], file_history: FileHistory
) -> dict[Saved, Saved]:
    """Match each checkpoint that was just read to its stored row, strongest evidence first."""
    if not stored:
        return {}
    by_step, by_path = defaultdict(list), defaultdict(list)
    for saved in stored:
        by_step[saved.row.behavior, saved.row.step].append(saved)
        for path in saved.files:
            by_path[path].append(saved)
    unplaced = [saved for saved in stored if saved.row.step is None]

    def stored_at_same_step(new: Saved) -> Iterable[Saved]:
        return reversed(by_step[new.row.behavior, new.row.step])

    def stored_at_same_paths(new: Saved) -> Iterable[Saved]:
        return (old for path in new.files for old in reversed(by_path[path]))

    passes: list[tuple[Callable[[Saved], Iterable[Saved]], Callable[[Saved, Saved], bool]]] = [
        (stored_at_same_step, _same_weights),
        (stored_at_same_step, lambda new, old: _compatible(new, old, file_history)),
        (stored_at_same_paths, lambda new, old: _holds_files(new, old, file_history)),
        (stored_at_same_paths, _same_file),
        (lambda new: unplaced, _same_weights),
        (stored_at_same_step, _same_entry),
    ]
    matches: dict[Saved, Saved] = {}
    taken: set[Saved] = set()
    for candidates, fits in passes:
        for new in (new for new in incoming if new not in matches):
            for old in candidates(new):
                if old in taken or not fits(new, old) or _differ_in_weights(new, old, file_history):
                    continue
                matches[new] = old
                taken.add(old)
                break
    return matches


def successor(old: Saved, incoming: list[Saved], file_history: FileHistory) -> Saved | None:
    """Find the incoming checkpoint that an unmatched stored one's files now belong to.

    A file can turn out to be part of another checkpoint, as when it is first hashed.
    """
    if old.main_files and not all(map(file_history.is_there, old.main_files)):
        return None
    paths = [file.path for file in old.main_files or old.files.values() if file.on_disk]
    fitting = (new for new in incoming if any(path in new.files for path in paths))
    fitting = (new for new in fitting if not _has_gained_weights(new, old))
    return next((n for n in fitting if old.main_files or old.row.step in (None, n.row.step)), None)


def _differ_in_weights(new: Saved, old: Saved, file_history: FileHistory) -> bool:
    """Return whether two checkpoints are different models, though some files may be equal."""
    # A file that has only grown was half-written.
    lost = [file for file in _weights_only_in(old, new) if not file_history.is_there(file)]
    return bool(lost and _weights_only_in(new, old)) or _has_gained_weights(new, old)


def _has_gained_weights(new: Saved, old: Saved) -> bool:
    """Return whether a checkpoint that was evaluated has since got another weight file."""
    if not old.is_evaluated:
        return False
    known = {path for path, file in old.files.items() if file.was_whole}
    return any(file.path not in known for file in _weights_only_in(new, old))


def _weights_only_in(saved: Saved, other: Saved) -> list[FileRow]:
    """Return the weight files that were ever read whole, and whose contents `other` lacks."""
    theirs = {digest for file in other.files.values() for digest in (file.weights, file.sha256)}
    theirs.discard(None)
    return [
        file
        for file in weight_files(saved.files.values())
        if file.sha256 and (file.weights or not file.damaged)
        if theirs.isdisjoint((file.weights, file.sha256))
    ]


def _same_weights(new: Saved, old: Saved) -> bool:
    """Return whether two checkpoints have a file with equal weights."""
    known = {file.weights for file in old.files.values()} - {None}
    return any(file.weights in known for file in new.files.values())


def _compatible(new: Saved, old: Saved, file_history: FileHistory) -> bool:
    """Return whether nothing in their files contradicts that two checkpoints are the same."""
    pairs = [(file, old.files[path]) for path, file in new.files.items() if path in old.files]
    for now, then in pairs:
        if now.weights and then.weights and now.weights != then.weights:
            return False
        is_opaque = not (now.weights or then.weights or old.row.weights or now.damaged)
        if is_opaque and now.sha256 and then.sha256 and not file_history.is_there(then):
            return False
    if pairs or new.row.step is None:
        return bool(pairs) or not (new.files or old.files)
    return old.row.weights is None or new.row.weights is None


def _holds_files(new: Saved, old: Saved, file_history: FileHistory) -> bool:
    """Return whether `new` has all of `old`'s main files unchanged, even at another step."""
    main = old.main_files
    return bool(main) and all(
        file.path in new.files and file_history.is_there(file) for file in main
    )


def _same_file(new: Saved, old: Saved) -> bool:
    """Return whether two checkpoints share a file, where one was unreadable or had no step."""
    if new.row.step is not None and old.row.step is not None:
        return False
    if not any(file.on_disk and path in new.files for path, file in old.files.items()):
        return False
    is_unread = all(file.damaged for file in new.files.values())
    return is_unread or not old.main_files or _same_weights(new, old)


def _same_entry(new: Saved, old: Saved) -> bool:
    """Return whether two checkpoints with no files on disk are one entry of a trainer's list.

    An older reader may have taken the entry's path otherwise.
    """
    files = [*new.files.values(), *old.files.values()]
    if new.row.own_score is None or any(file.on_disk or file.was_whole for file in files):
        return False
    names = {locations.leaf(file.path) for file in files}
    return new.row.own_score == old.row.own_score and len(names) == 1
