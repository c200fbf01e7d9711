"""Lists a tree once: names, sizes and stamps. No file is opened."""

import errno
import fnmatch
import os
import re
import stat
from collections import deque
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeAlias

from registry.base import locations
from registry.base.masking import masked
from registry.base.opening import remote
from registry.errors import SourceError
from registry.ingestors import catalog
from registry.plugins.folder import NOT_REGULAR, Entry, Folder, KnownNames, Probe
from registry.plugins.layout import maybe_model

Peek: TypeAlias = Callable[[str, Entry, Probe], str | None]

_NEVER = frozenset(
    (".git", ".hg", ".venv", ".ipynb_checkpoints", "__pycache__", "__MACOSX", "node_modules")
) | {"site-packages", "dist-packages"}
#: What shows a Python environment, and the folders that it installs into. Others may be results.
_ENVIRONMENT = frozenset(("pyvenv.cfg", "conda-meta"))
_INSTALLED = frozenset(
    ("bin", "include", "lib", "lib64", "libexec", "share", "Lib", "Library", "Scripts", "pkgs")
) | {"conda-meta"}
_DATABASES = tuple(each + log for each in locations.DATABASE_ENDINGS for log in ("", "-wal"))
#: Unity's import records, and what SQLite keeps beside a database while it is open.
_NO_RESULTS = (
    *(".meta", ".DS_Store"),
    *(each + end for each in locations.DATABASE_ENDINGS for end in ("-shm", "-journal")),
)
#: A glance passes over numbered files of these kinds, in a folder that has very many files.
_SAMPLE, _CROWD = re.compile(r"\d\.(txt|json|xml|png|jpe?g|wav|npy)$"), 2000
#: What stores call the mark that changes with a file.
_STAMPS = ("ETag", "etag", "mtime", "modify", "modificationTime", "last_modified")
_LEADS_NOWHERE = (errno.ENOENT, errno.ENOTDIR, errno.ELOOP)


@dataclass
class Tree:
    root: Folder
    #: What is there but was not listed, by location: the cause, or None if it was excluded.
    unseen: dict[str, str | None] = field(default_factory=dict)
    #: The targets of links to folders and to model files.
    symlinks: dict[str, str] = field(default_factory=dict)


class TreeScanner:
    """Lists folders. A pattern in `exclude` matches an entry's name or its path below the root."""

    def __init__(self, peek: Peek, exclude: Sequence[str] = ()) -> None:
        self._peek = peek
        self._known_names = KnownNames(*(frozenset(catalog.listed(n)) for n in KnownNames._fields))
        patterns = [p.replace("\\", "/").removeprefix("./").rstrip("/") for p in exclude]
        self._exclude = re.compile("|".join(map(fnmatch.translate, patterns))) if exclude else None

    def local(self, location: str, only: Collection[str] | None = None) -> Tree:
        """List a local folder and all below it.

        `only` limits it to these subfolders of the root.
        """
        tree = Tree(self._folder(location))
        pending = [(tree.root, "")]
        links: deque[tuple[Folder, str, str]] = deque()
        followed, above = {location}, set(locations.upwards(location))
        while pending or links:
            if not pending:
                # Links come last, so that a folder is found under its own name if it has one.
                outer, name, path = links.popleft()
                target = tree.symlinks[locations.join(outer.location, name)]
                if target not in above and followed.isdisjoint(locations.upwards(target)):
                    followed.add(target)
                    above.update(locations.upwards(target))
                    outer.folders[name] = self._folder(target, name)
                    pending.append((outer.folders[name], path))
                continue
            folder, path = pending.pop()
            for name, is_link in self._list(folder, path, tree):
                if only is not None and not path and name not in only:
                    continue
                if is_link:
                    links.append((folder, name, f"{path}{name}/"))
                else:
                    child = self._folder(locations.join(folder.location, name), name)
                    folder.folders[name] = child
                    pending.append((child, f"{path}{name}/"))
        return tree

    def glance(self, location: str, most: int) -> Folder | None:
        """List three levels of a folder, or return None if they hold more than `most` folders."""
        tree = Tree(self._folder(location))
        pending, listed = deque([(tree.root, 1)]), 1
        while pending:
            folder, level = pending.popleft()
            for name, _ in self._list(folder, "", tree, is_glance=True):
                folder.folders[name] = self._folder(locations.join(folder.location, name), name)
            if level < 3:
                pending += ((child, level + 1) for child in folder.folders.values())
                if (listed := listed + len(folder.folders)) > most:
                    return None
        return tree.root

    def remote(self, url: str) -> tuple[Tree, str | None]:
        """List all under a URL. If the URL is a single object, its name comes back too."""
        store, key = remote(url)
        key = key.rstrip("/")
        try:
            listing: dict[str, dict[str, Any]] = store.find(key, detail=True)
        except Exception as error:  # each store's client has exceptions of its own
            raise SourceError(f"Cannot list {masked(url)}: {masked(str(error))}") from error
        if not listing:
            raise SourceError(f"There is nothing at {masked(url)}, or it may not be listed.")
        single = locations.leaf(key) if list(listing) == [key] else None
        base = locations.parent(key) if single else key
        # The path in a store may be all of the URL, as with a bucket, or follow a host.
        scheme, _, rest = url.rstrip("/").partition("://")
        whole = f"{scheme}://{key if key.endswith(rest) else rest}"
        tree = Tree(self._folder(locations.parent(whole) if single else whole))
        for path, details in listing.items():
            parts = path.removeprefix(base).lstrip("/").split("/")
            if details.get("type") == "file" and all(parts):
                stamp = next(filter(None, map(details.get, _STAMPS)), None)
                self._add_object(tree, parts, (int(details["size"]), str(stamp)))
            elif details.get("type") == "link":
                link = locations.join(tree.root.location, "/".join(parts))
                tree.unseen[link] = "a link, which is not followed in a URL"
        return tree, single

    def _add_object(self, tree: Tree, parts: list[str], entry: Entry) -> None:
        """Add a remote object to the tree, with the folders above it, unless it is excluded."""
        folder = tree.root
        for depth, name in enumerate(parts, 1):
            location = locations.join(folder.location, name)
            if _is_noise(name) and (depth == len(parts) or name in _NEVER):
                return
            if self._excludes(name, "/".join(parts[:depth])):
                tree.unseen[location] = None
                return
            if depth == len(parts):
                (folder.databases if name.endswith(_DATABASES) else folder.files)[name] = entry
            else:
                folder = folder.folders.setdefault(name, self._folder(location, name))

    def _folder(self, location: str, name: str | None = None) -> Folder:
        """Make an empty `Folder` for a location, to be filled by the scan."""
        return Folder(name or locations.leaf(location), location, self._peek, self._known_names)

    def _excludes(self, name: str, path: str) -> bool:
        pattern = self._exclude
        return pattern is not None and bool(pattern.match(name) or pattern.match(path))

    def _list(
        self, folder: Folder, path: str, tree: Tree, *, is_glance: bool = False
    ) -> list[tuple[str, bool]]:
        """Fill in a folder's files, and return its subfolders and whether each is a link.

        With `is_glance`, the data samples in a crowded folder are skipped.
        """
        try:
            with os.scandir(locations.on_disk(folder.location)) as listing:
                entries = list(listing)
        except FileNotFoundError:
            return []
        except OSError as error:
            tree.unseen[folder.location] = f"the folder cannot be listed: {error.strerror}"
            return []
        subfolders = []
        is_environment = not _ENVIRONMENT.isdisjoint(entry.name for entry in entries)
        if is_glance and len(entries) > _CROWD:
            entries = [entry for entry in entries if not _SAMPLE.search(entry.name)]
        entries.reverse()
        while entries:
            entry = entries.pop()  # it holds on to its status, which is large
            name = locations.stored(entry.name)
            if _is_noise(name) and (name in _NEVER or not os.path.isdir(entry.path)):
                continue
            is_installed = is_environment and name in _INSTALLED
            if is_installed or (self._exclude is not None and self._excludes(name, path + name)):
                tree.unseen[locations.join(folder.location, name)] = None
                continue
            try:
                is_folder, is_link = entry.is_dir(), entry.is_symlink()
                if is_link and (is_folder or maybe_model(name)):
                    real = locations.resolved(entry.path)
                    target = locations.stored(
                        locations.as_spelled_on_disk(real) if is_folder else real
                    )
                    tree.symlinks[locations.join(folder.location, name)] = target
                if is_folder:
                    subfolders.append((name, is_link))
                    continue
                # On Windows, `entry.stat()` is out of date for a file that is still open.
                status = os.stat(entry.path)
                size = status.st_size if stat.S_ISREG(status.st_mode) else NOT_REGULAR
                if not name.endswith(_DATABASES):
                    folder.files[name] = (size, status.st_mtime_ns)
                elif size != NOT_REGULAR:
                    folder.databases[name] = (size, status.st_mtime_ns)
            except OSError as error:
                if error.errno not in _LEADS_NOWHERE:
                    location = locations.join(folder.location, name)
                    tree.unseen[location] = f"cannot be read: {error.strerror}"
                elif os.path.islink(entry.path) and not name.endswith(_DATABASES):
                    folder.files[name] = (NOT_REGULAR, 0)
        return sorted(subfolders)


def _is_noise(name: str) -> bool:
    """Return whether a name is one that never holds results, such as `.git` or `.DS_Store`."""
    return name in _NEVER or name.endswith(_NO_RESULTS) or name.startswith("._")
