"""Tells which of the files that a program read are models and data, and identifies them."""

import base64
import math
import os
import posixpath
import queue
import re
import threading
from collections import defaultdict
from contextlib import suppress
from functools import lru_cache
from typing import Any

from registry.base import limits, locations
from registry.base.opening import open_file, sha256_of
from registry.errors import FormatError
from registry.formats.models import read_model, samples
from registry.plugins import layout, roles, shards
from registry.plugins.run_manifest import NAME
from registry.plugins.support import is_support
from registry.wrapper.journal import FileRead, Program

_DATA_ENDINGS = (
    *(".jsonl", ".ndjson", ".json", ".csv", ".tsv", ".txt", ".parquet", ".arrow", ".feather"),
    *(".npy", ".npz", ".h5", ".hdf5", ".tfrecord", ".tfrecords", ".tar", ".gz", ".zst", ".zip"),
    *(".bz2", ".xz", ".pkl", ".pickle", ".bin", ".pt", ".pth", ".mds", ".mat", "-ubyte", ".nii"),
    *(".jpg", ".jpeg", ".png", ".webp", ".tif", ".tiff", ".wav", ".flac", ".mp3", ".mp4"),
)
_NO_DATA = re.compile(
    rf"{NAME}|.*\.index\.json|(dataset_(infos?|dict)|(trainer_)?state)\.json|requirements.*|\..*"
)
_DATA_NAME = re.compile(r"(.*[_-])?(train|val|valid|test|data|dataset|tokens)([_-].*)?\.\w+")
#: Caches, a hub's cache wherever it is, and the folders in which `datasets` keeps its conversions.
_CACHE = re.compile(r"/\.cache/|/(models|datasets)--|/\d+\.\d+\.\d+/[0-9a-f]{16}")
_HUB_MODEL = re.compile(r"/models--([^/]+)/snapshots/")
#: With more data files than this, their folders are listed, and then the folders above those.
_MOST_DATA = 16
_MOST_MODELS = 32
_LARGEST_HASHED_DATA = 1024 * limits.MIB


@lru_cache(maxsize=65536)
def holds_weights(path: str) -> bool:
    """Return whether a file is named like a model, a shard of one, or the index of its shards."""
    folder, name = posixpath.split(path.lower())
    if roles.is_resume_state(path):
        return False
    if layout.is_index(name) or name == layout.DISTRIBUTED_INDEX:
        return True
    is_data = layout.is_in_data(locations.leaf(folder)) or _DATA_NAME.fullmatch(name)
    return roles.looks_like_model(path) and (layout.names_model(name) or not is_data)


def models_read(program: Program) -> dict[str, FileRead]:
    """Return the models that a program read, in order. A sharded one is given by its index."""
    found: dict[str, FileRead] = {}
    for path, read in program.reads.items():
        if not read.is_data and holds_weights(path):
            shard = shards.shard_of(path)
            main = shard.index if shard and shard.index in program.reads else None
            found.setdefault(main or path, program.reads[main or path])
    return found


def data_read(program: Program) -> dict[str, FileRead]:
    """Return the files that a program read and that look like data."""
    return {path: read for path, read in program.reads.items() if read.is_data or _is_data(path)}


@lru_cache(maxsize=65536)
def _is_data(path: str) -> bool:
    folder, name = posixpath.split(path.lower())
    if holds_weights(path) or _CACHE.search(path) or _NO_DATA.fullmatch(name):
        return False
    if is_support(name) or layout.is_companion(name):
        return False
    is_saved_dataset = os.path.isdir(path) and any(
        os.path.exists(f"{path}/{mark}") for mark in ("dataset_info.json", "dataset_dict.json")
    )
    is_in_data = any(map(layout.is_in_data, folder.split("/")[-2:])) and os.path.isfile(path)
    return name.endswith(_DATA_ENDINGS) or is_saved_dataset or (is_in_data and "." not in name)


def in_brief(paths: list[str]) -> list[str]:
    """Shorten a long list of data files, by naming a folder in place of the many files in it."""
    while len(paths) > _MOST_DATA:
        inside = defaultdict(list)
        for path in paths:
            for folder in list(locations.upwards(path))[1:]:
                inside[folder].append(path)
        # The innermost of the folders that hold a good share of them.
        share = max(2, len(paths) // 4)
        folder = max((each for each in inside if len(inside[each]) >= share), key=len, default="")
        if not folder:  # they are on several drives
            return paths[:_MOST_DATA]
        paths = [folder, *(p for p in paths if not locations.is_within(p, folder))]
    return paths


def download_name(path: str) -> str | None:
    """Return the name of a model that lies in a cache of downloads, such as `org/model`."""
    if hub := _HUB_MODEL.search(path):
        return hub[1].replace("--", "/")
    return locations.leaf(path) if "/hub/checkpoints/" in path else None


def was_trained(sampled: str | None, programs: list[Program]) -> bool | None:
    """Return whether training began from a model's sampled weights, or None if that is unknown.

    A student that has its teacher's seed and shape is related to it, but began from other values.
    """
    model = samples.decode(base64.b64decode(sampled)) if sampled else None
    if model is None:
        return None
    shapes, seen = set(), set()
    for tensor, span in model.layout.spans():
        own = model.readings[0][span][:4].tolist()
        if tensor.is_matrix and len(set(own)) > 1:
            shapes.add(tensor.shape)
            for start in (each for p in programs for each in p.starts.get(tensor.shape, ())):
                seen.add(tensor.shape)
                # It may have been loaded in half precision.
                if all(math.isclose(a, b, rel_tol=2**-8) for a, b in zip(own, start, strict=True)):
                    return True
    # With only a new head or an adapter in the optimizer, the model itself was not seen.
    return False if 2 * len(seen) > len(shapes) else None


class Identifier:
    """Hashes inputs and samples their weights, one at a time, in a thread of low priority."""

    def __init__(self) -> None:
        self._waiting: queue.SimpleQueue[tuple[str, FileRead]] = queue.SimpleQueue()
        self._asked: set[tuple[str, int]] = set()
        self._found: dict[tuple[str, int], dict[str, Any]] = {}
        self._models = 0
        threading.Thread(target=self._hash_queued_files, daemon=True).start()

    @property
    def done(self) -> int:
        """Count the files that have been hashed so far."""
        return len(self._found)

    @property
    def is_busy(self) -> bool:
        return self.done < len(self._asked)

    def identify(self, path: str, read: FileRead) -> dict[str, Any]:
        """Return a file's hashes if they are ready, and else queue it for hashing."""
        key, is_model = (path, read.stamp), holds_weights(path) and not read.is_data
        is_affordable = (
            self._models < _MOST_MODELS if is_model else read.size < _LARGEST_HASHED_DATA
        )
        if key not in self._asked and is_affordable:
            self._asked.add(key)
            self._models += is_model
            self._waiting.put((path, read))
        return self._found.get(key, {})

    def _hash_queued_files(self) -> None:
        """Hash the queued files for ever, at low priority, in a background thread."""
        with suppress(OSError, AttributeError):
            os.nice(10)
        while True:
            path, read = self._waiting.get()
            content = {}
            with suppress(Exception):  # it is then known by its path alone
                found = _content(path, holds_weights(path) and not read.is_data)
                status = os.stat(path)
                if (status.st_size, status.st_mtime_ns) == (read.size, read.stamp):
                    content = found
            self._found[path, read.stamp] = content


def _content(path: str, is_model: bool) -> dict[str, Any]:
    """Return a file's hash, and for a model the digest and the sketch of its weights."""
    folder, name = posixpath.split(path)
    if not os.path.isfile(path):  # reading a pipe would take its data from the training
        return {}
    with open(path, "rb") as stream:
        with suppress(FormatError):
            if is_model:
                model = read_model(stream, name, sibling=lambda part: open_file(f"{folder}/{part}"))
                names = (tensor[0] for tensor in model["tensors"])
                if layout.names_model(name) or any("." in n or "weight" in n for n in names):
                    # The index of shards is the same for all models of one shape.
                    sha256 = None if model["parts"] else model["sha256"]
                    found = {key: model[key] for key in ("sketch", "samples") if key in model}
                    return {"sha256": sha256, "weights": model["digest"]} | found
                return {"sha256": model["sha256"], "kind": "data"}
        stream.seek(0)
        return {"sha256": sha256_of(stream)}
