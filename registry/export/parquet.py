"""Writes an export as a folder of Parquet files per relation, on a disk or in an object store.

On a disk the export is built aside, and swapped in by two renames. An object store cannot rename,
so there the files are uploaded under staging names and then copied into place.
"""

import json
import os
import re
import tempfile
import uuid
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing, contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import Any

from registry.base import locations
from registry.base.masking import masked
from registry.base.opening import remote
from registry.errors import ExportError, RegistryError
from registry.export.engine import (
    RUN_SETTINGS,
    built_beside,
    connect,
    create_run_settings,
    literal,
)
from registry.export.snapshot import FORMAT, ExportSource, copy_tables
from registry.store.relations import RELATIONS

#: Engines pass over names that start with an underscore.
_INFO = "_export.json"
_COMPLETE = "_SUCCESS"
_STAGING = "_staging-"
_LEFTOVER = re.compile(rf"{_STAGING}[0-9a-f]{{32}}-\d+|(.*/)?\.DS_Store")


def write_parquet(snapshot: ExportSource, target: str, registry_file: Path | None) -> None:
    """Write the export to a folder or a URL. It replaces only an earlier export."""
    if locations.is_url(target):
        _write_to_object_store(snapshot, target)
        return
    path = Path(os.path.realpath(os.path.expanduser(target)))
    _check_folder(path)
    with built_beside(path, partial(_build, snapshot)) as draft:
        old = draft.with_name("old")
        _check_folder(path)
        try:
            if path.exists():
                path.rename(old)
            draft.rename(path)
        except BaseException:
            if old.exists() and not path.exists():
                old.rename(path)
            raise


def _build(snapshot: ExportSource, scratch: Path) -> Path:
    """Write all Parquet files into a scratch folder, and return the folder that holds them."""
    draft = scratch / "draft"

    def statement(query: str, relation: str, part: int) -> str:
        """Make the relation's folder, and return the SQL that writes one part file into it."""
        (draft / relation).mkdir(parents=True, exist_ok=True)
        file = draft / relation / f"part-{part:05d}.parquet"
        return f"COPY ({query}) TO {literal(file)} (FORMAT parquet, COMPRESSION zstd)"

    with closing(connect(scratch)) as duck:
        duck.execute(f"ATTACH {literal(scratch / 'tables.duckdb')} AS tables; USE tables")
        copy_tables(snapshot, duck, json_type="VARCHAR")
        create_run_settings(duck)
        snapshot.copy_metrics(duck, lambda query, part: statement(query, "metrics", part))
        for name in (*RELATIONS, RUN_SETTINGS):
            if not (draft / name).exists():
                duck.execute(statement(f"FROM {name}", name, 0))
    info = {**snapshot.info, "rows": snapshot.counts, "files": _files(draft)}
    (draft / _INFO).write_text(json.dumps(info, indent=1), "utf-8")
    (draft / _COMPLETE).touch()
    return draft


def _files(folder: Path) -> list[str]:
    """List the relative paths of all files and links under a folder."""
    found = (path for path in folder.rglob("*") if not path.is_dir() or path.is_symlink())
    return sorted(path.relative_to(folder).as_posix() for path in found)


def _check_folder(path: Path) -> None:
    """Raise `ExportError` if a local path holds anything but an earlier export."""
    if path.exists():
        _check_replaceable(
            str(path), _files(path) if path.is_dir() else [path.name], (path / _INFO).read_bytes
        )


def _check_replaceable(target: str, files: Iterable[str], read_info: Callable[[], bytes]) -> None:
    """Raise `ExportError` if any of these files was not written by an earlier export."""
    present = {name for name in files if not _LEFTOVER.fullmatch(name)}
    with suppress(OSError, ValueError, LookupError, TypeError):
        if _INFO in present and (info := json.loads(read_info()))["format"] == FORMAT:
            present -= {_INFO, _COMPLETE, *info["files"]}
    if present:
        raise ExportError(
            f"{masked(target)} holds {min(present)}, which no export wrote, so it was left as it "
            "is. Choose a new or empty folder."
        )


def _write_to_object_store(snapshot: ExportSource, url: str) -> None:
    """Build the export locally, and upload it in place of the old one.

    A store cannot rename, so _SUCCESS is absent while the old files make way for the new.
    """
    store, root = remote(url.rstrip("/"))
    with _as_os_error():
        keys = (key.removeprefix(root).lstrip("/") or key for key in store.find(root))
        old = [name for name in keys if not name.endswith("/")]
        _check_replaceable(url, old, lambda: bytes(store.cat_file(f"{root}/{_INFO}")))
    with tempfile.TemporaryDirectory(prefix="registry-export-") as folder:
        draft = _build(snapshot, Path(folder))
        with _as_os_error():
            _upload(draft, store, root, old)


@contextmanager
def _as_os_error() -> Iterator[None]:
    """Turn any error of an object store's client library into an `OSError`."""
    try:
        yield
    except RegistryError:
        raise
    except Exception as error:  # each client library has its own
        raise OSError(f"{type(error).__name__}: {error}") from error


def _upload(draft: Path, store: Any, root: str, old: list[str]) -> None:
    """Upload under staging names, copy into place, and delete the old files."""
    staging = f"{root}/{_STAGING}{uuid.uuid4().hex}"
    info = json.loads((draft / _INFO).read_bytes())
    names = {name: f"{staging}-{number}" for number, name in enumerate(info["files"])}
    try:
        for name in names:
            store.put_file(str(draft / name), names[name])
        if _COMPLETE in old:
            store.rm_file(f"{root}/{_COMPLETE}")
        # If this is cut short, the next export must still know every file as an export's.
        both = {**info, "files": sorted({*names, *old})}
        store.pipe_file(f"{root}/{_INFO}", json.dumps(both).encode())
        for name in names:
            store.cp_file(names[name], f"{root}/{name}")
        for name in set(old) - {*names, _INFO, _COMPLETE}:
            store.rm_file(f"{root}/{name}")
        for name in (_INFO, _COMPLETE):
            store.put_file(str(draft / name), f"{root}/{name}")
    finally:
        with suppress(Exception):  # the next export removes what is left
            for name in names:
                store.rm_file(names[name])
