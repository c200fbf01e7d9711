"""Reads a run's model files, several large ones at a time.

Hashing a file takes one core, and an ingestor asks for one file after the other. So when it asks
for a large one, threads begin on all that look like the same file of another checkpoint.
"""

from collections import defaultdict
from concurrent.futures import Future, ThreadPoolExecutor
from functools import cached_property
from typing import BinaryIO

from registry.base.limits import MIB
from registry.errors import FormatError
from registry.formats.models.values import ModelFile
from registry.plugins.cache import MODEL, FileCache

_LARGE = 16 * MIB
#: A small file that stands for large ones.
_INDEXES = (".index.json", ".metadata")
#: More would wait for the disk, and each takes about 50 MB.
_MOST_THREADS = 4


class ModelReader:
    """With more than one thread, it must be closed."""

    def __init__(self, cache: FileCache, *, sampling: bool, threads: int = 1) -> None:
        self._cache = cache
        self._sampling = sampling
        self._threads = min(threads, _MOST_THREADS)
        self._seen: dict[str, ModelFile] = {}
        #: By path: what a thread has begun to read, and the parts that it has asked for.
        self._begun: dict[str, tuple[Future[ModelFile], list[str]]] = {}
        self._opened: list[BinaryIO] = []
        self._is_closed = False

    def read(self, stream: BinaryIO, path: str, parts: list[str], *, hashing: bool) -> ModelFile:
        """Read an open model file, and add the paths of the other files it needs to `parts`."""
        if hashing and self._threads > 1 and path not in self._begun:
            for other in self._take_files_like(path):
                its_parts: list[str] = []
                future = self._pool.submit(self._open_and_read, other, its_parts)
                self._begun[other] = future, its_parts
        if path not in self._begun:
            return self._read(stream, path, parts, hashing)
        future, its_parts = self._begun.pop(path)
        future.exception()  # waits. The parts count even if the file is bad.
        parts += its_parts
        return future.result()

    def close(self) -> None:
        """Stop the threads at once, by closing the files that they read."""
        self._is_closed = True
        for stream in self._opened:
            stream.close()
        if "_pool" in vars(self):
            self._pool.shutdown(cancel_futures=True)

    @cached_property
    def _pool(self) -> ThreadPoolExecutor:
        return ThreadPoolExecutor(self._threads, thread_name_prefix="model")

    @cached_property
    def _unread(self) -> dict[str, list[str]]:
        """Return the large files that are new or changed since the last ingest, by ending."""
        by_ending = defaultdict(list)
        for path, (size, _) in sorted(self._cache.entries.items()):
            if size >= _LARGE or path.endswith(_INDEXES):
                if not self._cache.may_recall(MODEL, path):
                    by_ending[path.rpartition(".")[2]].append(path)
        return by_ending

    def _take_files_like(self, path: str) -> list[str]:
        """Remove and return a large unread file, with those of its ending and about its size."""
        unread, entries = self._unread.get(path.rpartition(".")[2], []), self._cache.entries
        if path not in unread:
            return []
        size = entries[path][0]
        alike = dict.fromkeys(
            [path, *(p for p in unread if abs(entries[p][0] - size) < size / 100)]
        )
        unread[:] = [other for other in unread if other not in alike]
        return list(alike)

    def _open(self, path: str) -> BinaryIO:
        """Open a file so that `close` can interrupt whoever reads it."""
        self._opened.append(stream := self._cache.open(path))
        if self._is_closed:
            stream.close()
        return stream

    def _open_and_read(self, path: str, parts: list[str]) -> ModelFile:
        with self._open(path) as stream:
            return self._read(stream, path, parts, hashing=True)

    def _read(self, stream: BinaryIO, path: str, parts: list[str], hashing: bool) -> ModelFile:
        """Read a model file, and add the paths of its shards and data files to `parts`."""
        from registry.formats.models import read_model

        folder = path[: path.rfind("/") + 1]

        def sibling(name: str) -> BinaryIO:
            """Open a shard or data file beside the model file, and add its path to `parts`."""
            parts.append(folder + name)
            if folder + name not in self._cache.entries:
                raise FormatError(f"its part {name} is missing")
            return self._open(folder + name)

        options = {"hashing": hashing, "sampling": self._sampling}
        return read_model(stream, path[len(folder) :], **options, sibling=sibling, seen=self._seen)
