"""Reads the configs, tokenizers and other files that a run's checkpoints need to be loaded."""

import hashlib
from collections import defaultdict
from collections.abc import Iterable
from typing import BinaryIO

from registry.base import limits
from registry.formats.secrets import may_hold_secrets, without_secrets
from registry.plugins import layout
from registry.plugins.cache import SUPPORT, FileCache, Note
from registry.plugins.records import Run, SupportFile
from registry.plugins.support import find_support, is_support, is_support_folder


def add_support_files(run: Run, cache: FileCache) -> dict[str, bytes]:
    """Attach to each checkpoint on disk the configs and tokenizers that are needed to load it.

    Returns the masked content of each small file that was read now, by the hash of the original.
    """
    saved = [c for b in run.behaviors for c in b.checkpoints if any(f.on_disk for f in c.files)]
    if not saved:
        return {}
    listing = _list_candidates(cache.entries)
    contents: dict[str, bytes] = {}
    screened: set[str | None] = {None}
    for checkpoint in saved:
        # Its own files are read too if they may hold secrets.
        for file in (file for file in checkpoint.files if file.path in cache.entries):
            is_settings = may_hold_secrets(layout.base_name(file.path), file.size or 0)
            if is_settings and file.sha256 not in screened:
                screened.add(file.sha256)
                _read_file(cache, file.path, contents)
        found = find_support(checkpoint.files, checkpoint.step, listing.__getitem__)
        for name, path in found.items():
            if 0 <= cache.entries[path][0] <= limits.SUPPORT_FILE_BYTES:
                if described := _read_file(cache, path, contents).get("value"):
                    checkpoint.support.append(SupportFile(name=name, path=path, **described))
    return contents


def _list_candidates(paths: Iterable[str]) -> dict[str, list[str]]:
    """List, for each folder, the files and subfolders that may be a model's configs or tokenizers.

    Nothing else is listed, so that a folder of 10,000 checkpoints stays quick.
    """
    listing, beside = defaultdict(list), defaultdict(list)
    for path in paths:
        folder, name = layout.folder_of(path), layout.base_name(path)
        beside[folder].append(name)
        if is_support(name, in_own_folder=True):
            listing[folder].append(name)
    for folder in list(filter(None, listing)):
        name = layout.base_name(folder[:-1])
        if is_support_folder(name, beside[folder]):
            listing[layout.folder_of(folder[:-1])].append(f"{name}/")
    return listing


def _read_file(cache: FileCache, path: str, contents: dict[str, bytes]) -> Note:
    """Hash a file. If it is small, add its masked content to `contents` under that hash."""

    def hash_and_keep(stream: BinaryIO, earlier: Note) -> Note:
        data = stream.read(min(cache.entries[path][0], limits.SUPPORT_FILE_BYTES))
        digest, name = hashlib.sha256(data).hexdigest(), layout.base_name(path)
        if len(data) <= limits.REMEMBERED_FILE_BYTES or may_hold_secrets(name, len(data)):
            contents[digest] = without_secrets(name, data)
        before = earlier.get("value", {"size": 0})
        start = hashlib.sha256(data[: before["size"]]).hexdigest()
        grew_from = start if start == before.get("sha256") else None
        return {"value": {"size": len(data), "sha256": digest, "grew_from": grew_from}}

    return cache.note(SUPPORT, path, hash_and_keep)
