"""A folder as the scan listed it, and which of its subfolders its event writer made."""

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from typing import BinaryIO, NamedTuple, TypeAlias

from registry.curves.metrics import metric_key
from registry.errors import FormatError

#: A file's size, and a stamp that changes when it does: a modification time or an ETag.
Entry: TypeAlias = tuple[int, int | str]
Entries: TypeAlias = dict[str, Entry]
Probe: TypeAlias = Callable[[BinaryIO], str | None]
#: The size given to pipes, devices and broken links, which are never opened.
NOT_REGULAR = -1
_WRITER = re.compile(r"tfevents\.\d+\.([^/]+\.\d+)\.\d+$")
_TIME = re.compile(r"\d{10}\.\d+")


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
        """Call `probe` on the opened file, and cache its result until the file changes.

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


def writer_of(path: str) -> str | None:
    """Return the host and process in an event file's name. tensorboardX leaves out the process."""
    named = _WRITER.search(path)
    return named[1] if named else None


def writer_subfolders(folder: Folder) -> list[str]:
    """Return the subfolders that a folder's own writer made for `add_scalars` and `add_hparams`.

    torch names them `loss_train`, tensorboardX `loss/train`, and both use a time for settings.
    """
    writers = set(map(writer_of, folder.event_files())) if folder.folders else set()
    children = folder.folders.items() if writers else ()
    flat = [
        name
        for name, child in children
        if child.files and not child.folders
        if all(is_event_file(file) and writer_of(file) in writers for file in child.files)
    ]
    timed = list(filter(_TIME.fullmatch, flat))
    return [
        *(n for n in flat if "_" in n and all(map(writer_of, folder.folders[n].files))),
        *(name for name, child in children if None in writers and _is_add_scalars_folder(child)),
        # Several are the trials of a search.
        *(timed if len(timed) == 1 else ()),
    ]


def line_name(tag: str, path: str) -> str | None:
    """Return an `add_scalars` line's name from its folder: "train" for `loss/train`.

    Returns None if the path does not begin with the tag.
    """
    names, depth = path.strip("/").split("/"), tag.count("/") + 1
    # Writers tidy tags, but not folders.
    fits = len(names) > depth and metric_key("/".join(names[:depth])) == metric_key(tag)
    return "/".join(names[depth:]) if fits else None


def _is_add_scalars_folder(folder: Folder) -> bool:
    """Return whether TensorBoard's `add_scalars` wrote a folder, with a subfolder per line.

    Only the tags tell it from a folder of runs.
    """
    if folder.files:
        return False
    files = [(p, each, name) for p, each in folder.walk(f"{folder.name}/") for name in each.files]
    if not all(is_event_file(name) and not writer_of(name) for _, _, name in files):
        return False
    tags = ((path, each.peek(name, _probe_tag)) for path, each, name in files)
    fitting = (line_name(tag, path) is not None for path, tag in tags if tag is not None)
    return next(fitting, False) and all(fitting)


def _probe_tag(stream: BinaryIO) -> str | None:
    """Return an event file's only tag, "" if it has several, or None if it has none yet."""
    from registry.formats.events import read_head

    try:
        tags = list(read_head(stream).scalars)
    except FormatError:
        return None
    return "" if len(tags) > 1 else next(iter(tags), None)
