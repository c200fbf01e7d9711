"""Checkpoints of `torch.distributed.checkpoint`: a `.metadata` file and `*.distcp` data files.

The metadata is a pickle that lists each entry of a flattened state dict. A tensor is cut into
chunks, often one for each rank. Each chunk, and each other value, is a whole `torch.save` archive
somewhere in a data file.

Its weights have the digest of the same tensors in safetensors, however many ranks saved them. A
folder that is compressed, or has no `.metadata`, is listed as not read.
"""

import math
import re
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from dataclasses import dataclass
from functools import cached_property
from operator import mul
from typing import Any, NamedTuple

import numpy as np

from registry.base import limits
from registry.errors import FormatError
from registry.formats.models import pytorch
from registry.formats.models.archive import read_directory
from registry.formats.models.contents import Contents
from registry.formats.models.dtypes import DTYPES, DType
from registry.formats.models.plain import Simplifier
from registry.formats.models.source import Budget, ModelSource, Region, Scratch
from registry.formats.models.survey import survey
from registry.formats.models.tensor import Shape, Tensor, sizes
from registry.formats.models.unpickle import Decoder, Global, Instance, fields, work_budget
from registry.formats.models.values import NotAModel, PartFile

#: A data file that is hashed while it is read holds a thread and some tens of megabytes.
_HASHED_AT_ONCE = 8
_OPEN_AT_ONCE = 64
#: Larger values, such as a data loader's state, are not read.
_LARGEST_VALUE = limits.MIB
_STEPS_OF_A_CHUNK = 2_000
_DAMAGED = "the metadata is damaged"
_OPTIMIZER_KEY = re.compile(r"(optim\w*)\.(.+)")

#: Opens a data file by its name, to be hashed or not. It gives None for a Git LFS pointer.
Opener = Callable[[str, bool], AbstractContextManager[ModelSource | None]]


def looks_like_metadata(head: bytes) -> bool:
    return head.startswith(b"\x80") and b"checkpoint.metadata" in head[:96]


class DataFiles:
    """The data files of one checkpoint, read by name and offset.

    A few files are hashed by the same pass that reads their tensors. With many, as from a large
    job, each is hashed by itself first, and only the model's part of it is read a second time.
    """

    def __init__(self, open_part: Opener, hashing: bool) -> None:
        self._open_part = open_part
        self._hashing = hashing
        self._open: dict[str, tuple[ModelSource, ExitStack]] = {}
        self._hashes: dict[str, str | None] = {}
        self.sizes: dict[str, int] = {}

    @property
    def size(self) -> int:
        return sum(self.sizes.values())

    def add(self, names: list[str]) -> bool:
        """Open these files. Returns False if any of them is only a Git LFS pointer."""
        for name in names:
            stack = ExitStack()
            if (source := stack.enter_context(self._open_part(name, self._hashing))) is None:
                stack.close()
                continue
            self.sizes[name], self._open[name] = source.size, (source, stack)
            if len(names) > _HASHED_AT_ONCE:
                self._hashes[name] = source.sha256()
                self._open.pop(name)[1].close()
        return len(self.sizes) == len(names)

    def read(self, name: str, offset: int, count: int) -> memoryview:
        """Read bytes from one of the checkpoint's data files, keeping only a few of them open."""
        if name not in self._open:
            if len(self._open) >= _OPEN_AT_ONCE:
                self._open.popitem()[1][1].close()
            stack = ExitStack()
            source = stack.enter_context(self._open_part(name, False))
            if source is None:
                raise FormatError("the file was replaced while it was being read")
            self._open[name] = source, stack
        return self._open[name][0].read(offset, count)

    def read_in_order(self) -> None:
        """Start hashing each open file as it is read, so that one pass gives tensors and hashes."""
        for source, _ in self._open.values():
            source.read_in_order()

    def finish(self) -> dict[str, PartFile]:
        """Hash what is left of each file, and return the sizes and hashes."""
        hashes = {name: source.sha256() for name, (source, _) in self._open.items()} | self._hashes
        return {name: PartFile(size=size, sha256=hashes[name]) for name, size in self.sizes.items()}

    def close(self) -> None:
        while self._open:
            self._open.popitem()[1][1].close()


class _Stored(NamedTuple):
    """Where one archive lies."""

    file: str
    offset: int
    length: int


@dataclass(eq=False)
class _DataFile:
    """One data file, as a blob."""

    files: DataFiles
    name: str
    size: int
    position = 0

    def read(self, offset: int, count: int) -> memoryview:
        return self.files.read(self.name, offset, count)


@contextmanager
def _in_part(name: str) -> Iterator[None]:
    """Name a data file in the errors that reading it raises."""
    try:
        yield
    except FormatError as error:
        raise FormatError(f"in its part {name}, {error}") from error


def _load(region: Region, scratch: Scratch, budget: Budget) -> Any:
    """Decode the `torch.save` archive in a region."""
    members = read_directory(region, scratch)
    if (root := pytorch.find_root(members)) is None:
        raise FormatError("an entry is not from torch.save")
    return pytorch.load_from_zip(members, root, "data", budget)


class _Chunk(NamedTuple):
    """A box of a tensor, with the file and the region of its archive."""

    corner: Shape
    shape: Shape
    file: str
    region: Region


class _Assembled:
    """The bytes of a whole tensor in row-major order, put together from its chunks when read."""

    def __init__(self, dtype: DType, shape: Shape, chunks: list[_Chunk], scratch: Scratch) -> None:
        self._dtype = dtype
        self._shape = shape
        self._chunks = chunks
        self._scratch = scratch
        self.size = math.prod(shape) * dtype.width
        self.position = chunks[0].region.position if chunks else 0

    @cached_property
    def tensors(self) -> list[Tensor]:
        """Return the tensor in each chunk's archive."""
        found = []
        for chunk in self._chunks:
            with _in_part(chunk.file):
                budget = Budget(_STEPS_OF_A_CHUNK, "a chunk is not a plain tensor")
                tensor = _load(chunk.region, self._scratch, budget)
                stated = self._dtype, chunk.shape
                if type(tensor) is not Tensor or (tensor.dtype, tensor.shape) != stated:
                    raise FormatError("a chunk is not the tensor that the metadata describes")
            found.append(tensor)
        return found

    def read(self, offset: int, count: int) -> memoryview:
        width = self._dtype.width
        boxes = _boxes(self._shape, offset // width, (offset + count) // width)
        return memoryview(b"".join(self._read_box(*box) for box in boxes))

    def _read_box(self, corner: Shape, shape: Shape) -> memoryview:
        """Copy a box of the tensor from the chunks that overlap it."""
        box = np.empty(shape, f"V{self._dtype.width}")
        filled = np.zeros(shape, bool)
        for chunk, tensor in zip(self._chunks, self.tensors, strict=True):
            low = tuple(map(max, corner, chunk.corner))
            high = map(min, _shifted(corner, shape), _shifted(chunk.corner, chunk.shape))
            common = _shifted(tuple(high), low, -1)
            if any(size <= 0 for size in common):
                continue
            strides = tensor.strides or ()
            start = tensor.offset + sum(map(mul, _shifted(low, chunk.corner, -1), strides))
            view = Tensor(self._dtype, common, tensor.blob, start, strides, tensor.big_endian)
            budget = Budget(limits.VIEW_EXPANSION * tensor.blob.size, "a chunk is too scattered")
            with _in_part(chunk.file):
                data = b"".join(view.chunks(budget))
            if common == shape:
                return memoryview(data)
            inside = _shifted(low, corner, -1)
            place = tuple(map(slice, inside, _shifted(inside, common)))
            box[place], filled[place] = np.frombuffer(data, box.dtype).reshape(common), True
        if not filled.all():
            raise FormatError("a tensor's chunks leave a part of it out")
        return box.reshape(-1).view(np.uint8).data


def _shifted(corner: Shape, by: Shape, sign: int = 1) -> Shape:
    return tuple(at + sign * step for at, step in zip(corner, by, strict=True))


def _boxes(shape: Shape, start: int, end: int) -> Iterator[tuple[Shape, Shape]]:
    """Cut a tensor's elements from `start` to `end` into boxes, each a corner and a shape."""
    if not shape:
        yield (), ()
        return
    row_size = math.prod(shape[1:])
    while start < end:
        row, within = divmod(start, row_size)
        if not within and (rows := (end - start) // row_size):
            yield (row, *[0] * len(shape[1:])), (rows, *shape[1:])
            start += rows * row_size
            continue
        stop = min(row_size, within + end - start)
        for corner, part in _boxes(shape[1:], within, stop):
            yield (row, *corner), (1, *part)
        start += stop - within


class Metadata:
    """What a `.metadata` file lists. `part_name` checks and normalises a data file's name."""

    def __init__(self, source: ModelSource, part_name: Callable[[str], str]) -> None:
        if source.size > limits.PICKLE_BYTES:
            raise FormatError(f"the file is larger than the limit of {limits.PICKLE_BYTES:,} bytes")
        decoder = Decoder({}, lambda _: None, work_budget(limits.DISTRIBUTED_STEPS))
        saved = _attributes(decoder.load(bytes(source.read(0, source.size)))[0])
        self._entries = _attributes(saved.get("state_dict_metadata"))
        self._paths = fields(saved.get("planner_data")) or {}
        self._stored: dict[tuple[object, Shape | None], _Stored] = {}
        for key, value in _attributes(saved.get("storage_data")).items():
            index, place = _attributes(key), _attributes(value)
            if place.get("transform_descriptors"):
                raise NotAModel("the checkpoint's data is compressed or otherwise transformed")
            name, file, corner = index.get("fqn"), place.get("relative_path"), index.get("offset")
            if type(name) is not str or type(file) is not str:
                raise FormatError(_DAMAGED)
            stored = _Stored(file, *sizes([place.get("offset"), place.get("length")]))
            self._stored[name, None if corner is None else sizes(corner)] = stored
        self._names = {file: part_name(file) for file in {s.file for s in self._stored.values()}}
        self.file_names = sorted(set(self._names.values()))

    def contents(self, files: DataFiles, scratch: Scratch) -> Contents:
        """Rebuild the state dict, and find the model and the optimizers in it."""
        budget, root = work_budget(), dict[Any, Any]()
        blobs = {name: _DataFile(files, name, size) for name, size in files.sizes.items()}

        def locate(name: str, corner: Shape | None) -> tuple[str, Region]:
            """Return the data file and the byte range in which a tensor's chunk is stored."""
            if (stored := self._stored.get((name, corner))) is None:
                raise FormatError(f"the metadata does not say where {name[:100]!r} is stored")
            with _in_part(file := self._names[stored.file]):
                return file, Region(blobs[file], stored.offset, stored.length)

        for name, entry in self._entries.items():
            if type(name) is not str or type(entry) is not Instance:
                raise FormatError(_DAMAGED)
            if entry.kind.endswith("BytesStorageMetadata"):
                file, region = locate(name, None)
                with _in_part(file):
                    value = _load(region, scratch, budget) if region.size < _LARGEST_VALUE else None
            else:
                value = _tensor(name, _attributes(entry), locate, scratch)
            _put(root, self._path_of(name), value)
        contents = survey("dcp", _restored(root), budget)
        # An archive's directory is at its end, so all are read before the pass over the data.
        for tensor in contents.tensors.values():
            if type(tensor.blob) is _Assembled:
                _ = tensor.blob.tensors
        return contents

    def _path_of(self, name: str) -> tuple[str | int, ...]:
        """Return the keys that led to an entry before the state dict was flattened."""
        path = self._paths.get(name)
        if path is None:
            match = _OPTIMIZER_KEY.fullmatch(name)
            return match.groups() if match else (name,)
        is_path = type(path) in (tuple, list) and 0 < len(path) <= limits.NESTING
        if not is_path or any(type(key) not in (str, int) for key in path):
            raise FormatError(_DAMAGED)
        return tuple(path)


def _attributes(node: Any) -> dict[Any, Any]:
    """Return an unpickled object's attributes, or raise FormatError if it has none."""
    if (found := fields(node)) is None:
        raise FormatError(_DAMAGED)
    return found


def _tensor(
    name: str,
    entry: dict[Any, Any],
    locate: Callable[[str, Shape], tuple[str, Region]],
    scratch: Scratch,
) -> Tensor:
    """Make the tensor that an entry of the metadata describes. No data is read yet."""
    properties, listed = entry.get("properties"), entry.get("chunks")
    if type(properties) is not Instance or type(listed) is not list:
        raise FormatError(_DAMAGED)
    state = properties.state
    kind = state[0] if state and type(state) is tuple else _attributes(properties).get("dtype")
    dtype = DTYPES.get(kind.name.removeprefix("torch.")) if type(kind) is Global else None
    if dtype is None or not dtype.width:
        raise FormatError(f"the type of the tensor {name[:100]!r} is not known")
    shape, chunks = sizes(entry.get("size")), {}
    for chunk in map(_attributes, listed):
        corner, part = sizes(chunk.get("offsets")), sizes(chunk.get("sizes"))
        if not len(corner) == len(part) == len(shape):
            raise FormatError(_DAMAGED)
        # A tensor with fewer rows than there are ranks has empty chunks.
        if math.prod(part):
            chunks[corner] = _Chunk(corner, part, *locate(name, corner))
    if sum(math.prod(chunk.shape) for chunk in chunks.values()) != math.prod(shape):
        raise FormatError(f"the chunks of {name[:100]!r} do not make up the whole tensor")
    ordered = [chunks[corner] for corner in sorted(chunks)]
    return Tensor(dtype, shape, _Assembled(dtype, shape, ordered, scratch))


class _Branch(dict[Any, Any]):
    """A mapping or a list that flattening took apart."""


def _put(root: dict[Any, Any], path: tuple[str | int, ...], value: Any) -> None:
    """Set a value in nested mappings, and make those that are missing."""
    for key in path[:-1]:
        root = root.setdefault(key, _Branch())
        if type(root) is not _Branch:
            raise FormatError(_DAMAGED)
    root[path[-1]] = value


def _restored(branch: dict[Any, Any]) -> Any:
    """Give a rebuilt state dict its lists back, and its optimizers their usual form."""
    node = {key: _restored(v) if type(v) is _Branch else v for key, v in branch.items()}
    if node and all(type(key) is int for key in node):
        return [node[key] for key in sorted(node)]
    if any(str(key).startswith("param_groups.") for key in node):
        return _unflattened_optimizer(node)
    if "param_groups" in node and type(state := node.get("state")) is dict:
        # Flattening turns every key into text, and the groups may list parameters by number.
        node["state"] = state | {
            int(key): value for key, value in state.items() if re.fullmatch(r"[0-9]{1,9}", str(key))
        }
    return node


def _unflattened_optimizer(entries: dict[Any, Any]) -> dict[str, Any]:
    """Rebuild an optimizer from keys such as `param_groups.<parameter>.lr`, as torchtitan has.

    Parameters with equal settings make a group.
    """
    sections: dict[str, dict[str, dict[str, Any]]] = {"state": {}, "param_groups": {}}
    for key, value in entries.items():
        section, _, rest = str(key).partition(".")
        parameter, _, name = rest.rpartition(".")
        if section in sections:
            sections[section].setdefault(parameter, {})[name] = value
    groups: dict[str, dict[str, Any]] = {}
    for parameter, settings in sections["param_groups"].items():
        settings.pop("params", None)
        group = groups.setdefault(repr(Simplifier().mapping(settings)), settings)
        group.setdefault("params", []).append(parameter)
    return {"state": sections["state"], "param_groups": list(groups.values())}
