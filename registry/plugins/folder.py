"""A folder as the scan listed it."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from typing import BinaryIO, NamedTuple, TypeAlias

#: A file's size, and a stamp that changes when it does: a modification time or an ETag.
Entry: TypeAlias = tuple[int, int | str]
Entries: TypeAlias = dict[str, Entry]
Probe: TypeAlias = Callable[[BinaryIO], str | None]
#: The size given to pipes, devices and broken links, which are never opened.
NOT_REGULAR = -1


def is_event_file(name: str) -> bool:
    """Return whether a name is an event file's. A dot in front marks a copy under way."""
    others = (".meta", ".profile-empty", ".sagemaker-uploaded")
    return "tfevents" in name and not name.endswith(others) and not name.startswith(".")


class KnownNames(NamedTuple):
    """The names that ingestors have declared, which help to tell where any run's folder ends."""

    #: Files and subfolders that only the top folder of a run has.
    run_markers: frozenset[str]
    #: Trackers' folders, which repeat a run's logs and models.
    stores: frozenset[str]


@dataclass(slots=True, weakref_slot=True)
class Folder:
    """Names only. Recognising a run must not read files, except through `peek`."""

    name: str
    location: str
    _peek: Callable[[str, Entry, Probe], str | None] = field(repr=False)
    known_names: KnownNames = field(repr=False)
    files: dict[str, Entry] = field(default_factory=dict)
    folders: dict[str, "Folder"] = field(default_factory=dict)
    #: SQLite files and their journals. They are no run's files: the registry's own may be one.
    databases: dict[str, Entry] = field(default_factory=dict)

    def peek(self, name: str, probe: Probe) -> str | None:
        """Return what `probe` says about the open file, and ask again only once it changes.

        `probe` must be a module-level function. A file that cannot be read gives None.
        """
        return self._peek(f"{self.location.rstrip('/')}/{name}", self.files[name], probe)

    def only(self, is_kept: Callable[[str], bool], prefix: str = "") -> "Folder":
        """Return a copy with all subfolders, and only the files whose relative path `is_kept`."""
        files = {name: entry for name, entry in self.files.items() if is_kept(prefix + name)}
        folders = {n: each.only(is_kept, f"{prefix}{n}/") for n, each in self.folders.items()}
        return replace(self, files=files, folders=folders)

    def event_files(self) -> list[str]:
        """Return the names of the TensorBoard event files directly in this folder."""
        return sorted(name for name in self.files if is_event_file(name))

    def walk(self, prefix: str = "") -> Iterator[tuple[str, "Folder"]]:
        """Yield this folder and all below it, each with its relative path: "", "a/", "a/b/"."""
        pending = [(prefix, self)]
        while pending:
            path, folder = pending.pop()
            yield path, folder
            pending += [(f"{path}{name}/", child) for name, child in folder.folders.items()]
