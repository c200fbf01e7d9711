"""Writes a report or a figure, and never over a file that something else wrote."""

import os
import tempfile
from collections.abc import Callable
from pathlib import Path

from registry.base.limits import MIB
from registry.errors import ExportError

#: Of a longer file, this much of its start is searched for our mark.
_MOST_READ = 64 * MIB


def write_own_file(target: str, data: bytes, noun: str, is_ours: Callable[[bytes], bool]) -> None:
    """Write a file atomically. Raises `ExportError` if one is there that fails `is_ours`."""
    path = Path(os.path.realpath(os.path.expanduser(target)))
    try:
        if path.exists():
            with path.open("rb") as stream:
                if (old := stream.read(_MOST_READ)) and not is_ours(old):
                    raise ExportError(f"{path} is not a {noun}, so it was left as it is.")
        path.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(prefix=f".{path.name[:40]}.", dir=path.parent) as folder:
            Path(folder, "draft").write_bytes(data)
            Path(folder, "draft").replace(path)
    except OSError as error:
        raise ExportError(f"Cannot write {target}: {error.strerror or error}.") from error
