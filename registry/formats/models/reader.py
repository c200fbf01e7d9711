"""Tells a file's format by its first bytes, and reads it and its parts in one pass each."""

import base64
import re
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from pathlib import PureWindowsPath
from typing import BinaryIO

from registry.base import limits
from registry.errors import FormatError
from registry.formats.models import (
    distributed,
    gguf,
    names,
    onnx,
    optimizers,
    pytorch,
    safetensors,
    sb3,
)
from registry.formats.models.archive import read_directory
from registry.formats.models.contents import Contents, counter_tensors, find_step, read_counters
from registry.formats.models.fingerprint import Measure, MeasuredWeights, measure
from registry.formats.models.plain import Simplifier
from registry.formats.models.sampling import Sampler
from registry.formats.models.source import CHUNK, Budget, ModelSource, Region, Scratch
from registry.formats.models.tensor import Tensor
from registry.formats.models.unpickle import work_budget
from registry.formats.models.values import ModelFile, NotAModel, PartFile

Sibling = Callable[[str], BinaryIO]

_HEAD_BYTES = 1024  # also the most that a Git LFS pointer may have
_POINTER = re.compile(
    rb"(?:\xef\xbb\xbf)?version https://(?:git-lfs|hawser)\.github\.com/spec/v1\r?\n"
)
_OID = re.compile(rb"^oid sha256:([0-9a-f]{64})\r?$", re.MULTILINE)
_SIZE = re.compile(rb"^size ([0-9]{1,18})\r?$", re.MULTILINE)
_ZIP_MAGIC = b"PK\x03\x04"
_FORMATS_BY_ENDING = {
    ".safetensors": "safetensors",
    ".safetensors.index.json": "safetensors",
    ".onnx": "onnx",
    ".gguf": "gguf",
    ".zip": "sb3",
    ".metadata": "dcp",
}
_LARGEST_TRANSPOSED = 64 * limits.MIB


def read(
    stream: BinaryIO,
    name: str,
    hashing: bool,
    sampling: bool,
    sibling: Sibling | None,
    seen: dict[str, ModelFile],
) -> ModelFile:
    """Read a model file, a shard index or a Git LFS pointer. See `read_model`."""
    spelled, name = name, name.lower()
    source = ModelSource(stream, hashing=hashing)
    with closing(source), closing(Scratch(source.size)) as scratch:
        if (pointer := _pointer(source)) is not None:
            result = _blank(_format_by_name(name), pointer)
            result["pointer"] = True
            return result
        # A small file has been hashed by now.
        key = f"{source.sha256()} {name.rpartition('.')[2]}" if source.size <= CHUNK else ""
        if key in seen:
            return seen[key]
        reading = _Reading(hashing, sampling, sibling)
        if (
            name.endswith(".index.json")
            and _head(source).lstrip(b"\xef\xbb\xbf \t\r\n")[:1] == b"{"
        ):
            contents = reading.shards(source, _format_by_name(name))
            part = reading.sweep(source, {}, [])
        elif distributed.looks_like_metadata(_head(source)):
            return reading.data_files(source)
        else:
            contents = _open(source, name, scratch)
            part = reading.model(source, contents)
            if contents.format == "gguf":
                reading.split_parts(contents, gguf.other_parts(spelled, contents.root))
        result = reading.result(contents, part)
        if key and hashing and not result["parts"]:
            seen[key] = result
        return result


def _open(source: ModelSource, name: str, scratch: Scratch) -> Contents:
    """Tell a file's format by its first bytes, and list its contents."""
    head = _head(source)
    if not head:
        raise FormatError("the file is empty")
    if head.startswith(_ZIP_MAGIC):
        members = read_directory(source, scratch)
        if (root := pytorch.find_root(members)) is not None:
            return pytorch.read_zip(members, root, work_budget())
        if sb3.looks_like_sb3(members):
            return sb3.read_sb3(members, scratch, work_budget())
        raise NotAModel("the file is a zip archive, but not from torch or Stable-Baselines3")
    if head.startswith(b"\x80") and pytorch.LEGACY_MAGIC in head[:32]:
        return pytorch.read_legacy(source, work_budget())
    if head.startswith(gguf.MAGIC):
        return gguf.read_gguf(source)
    if safetensors.looks_like_safetensors(head):
        return safetensors.read_safetensors(source)
    if onnx.looks_like_onnx(head) or (name.endswith(".onnx") and head[0] in b"\x08\x12:B"):
        try:
            return onnx.read_onnx(source, scratch)
        except FormatError:
            # Three bytes are too few to be sure that it was ever an ONNX file.
            if name.endswith(".onnx"):
                raise
    starts = (_ZIP_MAGIC, gguf.MAGIC, b"\x80\x02" + pytorch.LEGACY_MAGIC)
    if any(start.startswith(head) for start in starts) or (
        name.endswith(".safetensors") and len(head) <= 8
    ):
        raise FormatError("the file is cut off")
    if not any(head) and name.endswith((".pt", ".pth", ".onnx", ".safetensors", ".metadata")):
        raise FormatError("the file is damaged: it starts with nothing but zeros")
    if head[0] == 0x80 and head[1:2] in (b"\x02", b"\x03", b"\x04", b"\x05"):
        raise NotAModel("the file is a pickle, but not from torch.save")
    raise NotAModel(
        "the file is not in a torch, safetensors, GGUF, ONNX or Stable-Baselines3 format"
    )


class _Reading:
    """Gathers the measures of a model's tensors from the files that hold them."""

    def __init__(self, hashing: bool, sampling: bool, sibling: Sibling | None) -> None:
        self._hashing = hashing
        self._sampler = Sampler() if sampling else None
        self._sibling = sibling
        self._exported = False
        self._measures: dict[str, Measure] = {}
        self._parts: dict[str, PartFile] = {}
        self._has_pointer = False

    def model(self, source: ModelSource, contents: Contents) -> PartFile:
        """Read and hash a model's tensors, in its own file and in any external data files."""
        self._exported = contents.format == "onnx"
        if self._exported:  # an exporter renames, transposes and fuses tensors
            self._sampler = None
        inside: dict[str, Tensor] = {}
        outside: dict[str, dict[str, Tensor]] = {}
        for name, tensor in contents.tensors.items():
            if isinstance(tensor.blob, onnx.External):
                outside.setdefault(_part_name(tensor.blob.location), {})[name] = tensor
            else:
                inside[name] = tensor
        steps = [s for o in contents.optimizers for s in o.steps if isinstance(s, Tensor)]
        part = self.sweep(source, inside, steps)
        for location, tensors in outside.items():
            with self._part(location) as data:
                if data is not None:
                    for blob in (tensor.blob for tensor in tensors.values()):
                        assert isinstance(blob, onnx.External)
                        blob.region = Region(data, blob.position, blob.size)
                    self._parts[location] = self.sweep(data, tensors, [])
        return part

    def shards(self, index: ModelSource, format: str) -> Contents:
        """Read and hash each shard that an index names, and return their tensors as one model."""
        shards, metadata = safetensors.read_index(index)
        contents = Contents(format, root=metadata)
        for location, listed in sorted(shards.items()):
            location = _part_name(location)
            if location in self._parts:
                raise FormatError(f"the index spells the shard {location} in two ways")
            with self._part(location) as source:
                if source is None:
                    continue
                with closing(Scratch(source.size)) as scratch:
                    shard = _open(source, "", scratch)
                    if shard.format not in ("torch", "safetensors"):
                        raise FormatError("the file is not in a torch or safetensors format")
                    if lacking := [name for name in listed if name not in shard.tensors]:
                        raise FormatError(f"the tensor {lacking[0][:100]!r} is missing")
                    tensors = {name: shard.tensors[name] for name in listed}
                    self._parts[location] = self.sweep(source, tensors, [])
                contents.format = shard.format
                for name, tensor in tensors.items():
                    contents.add(name, tensor)
        if self._has_pointer:
            contents.tensors.clear()
        return contents

    def split_parts(self, contents: Contents, locations: list[str]) -> None:
        """Read and hash the other files of a split GGUF model, and add their tensors to it."""
        for location in locations:
            with self._part(location) as source:
                if source is None:
                    continue
                if not _head(source).startswith(gguf.MAGIC):
                    raise FormatError("the file is not in the GGUF format")
                tensors = gguf.read_gguf(source).tensors
                self._parts[location] = self.sweep(source, tensors, [])
                for name, tensor in tensors.items():
                    contents.add(name, tensor)

    def data_files(self, index: ModelSource) -> ModelFile:
        """Read a `torch.distributed.checkpoint` by its `.metadata`, and hash its data files."""
        metadata = distributed.Metadata(index, _part_name)
        files, contents = distributed.DataFiles(self._part, self._hashing), Contents("dcp")
        with closing(files), closing(Scratch(0)) as scratch:
            if files.add(metadata.file_names):
                contents = metadata.contents(files, scratch)
                steps = [s for o in contents.optimizers for s in o.steps if isinstance(s, Tensor)]
                self._measure(files, contents.tensors, steps)
            self._parts |= files.finish()
            return self.result(contents, self.sweep(index, {}, []))

    def sweep(
        self, source: ModelSource, tensors: dict[str, Tensor], tiny: list[Tensor]
    ) -> PartFile:
        """Return a file's size and hash, and hash and sample `tensors` in the same pass.

        The same pass loads the values of counters and of the tensors in `tiny`.
        """
        self._measure(source, tensors, tiny)
        return PartFile(size=source.size, sha256=source.sha256())

    def _measure(
        self,
        source: ModelSource | distributed.DataFiles,
        tensors: dict[str, Tensor],
        tiny: list[Tensor],
    ) -> None:
        """Hash and sample `tensors`, and load those in `tiny`, in the file's order."""
        wanted: list[tuple[str | None, Tensor]] = [(None, tensor) for tensor in tiny]
        wanted += [(None, tensor) for _, tensor in counter_tensors(tensors)]
        budget = Budget(
            limits.VIEW_ALLOWANCE + limits.VIEW_EXPANSION * source.size,
            f"the tensors are views that take more than {limits.VIEW_EXPANSION} times "
            "the file's size to read",
        )
        if self._hashing:
            budget.spend(sum({tensor.view: tensor.size for tensor in tensors.values()}.values()))
        if self._hashing or self._sampler:
            wanted += tensors.items()
        source.read_in_order()
        known: dict[tuple[object, ...], Measure] = {}
        for name, tensor in sorted(wanted, key=lambda pair: pair[1].position):
            if name is None:
                tensor.numbers()
                continue
            if self._sampler:
                self._sampler.add(name, tensor, budget)
            if not self._hashing:
                continue
            view = tensor.view
            if view not in known:
                known[view] = measure(tensor, budget)
                if self._exported and _was_transposed(name, tensor):
                    known[view].transposed = measure(tensor.transposed(), budget)
            self._measures[name] = known[view]

    def result(self, contents: Contents, part: PartFile) -> ModelFile:
        """Assemble the `ModelFile` from the contents and from all that was measured."""
        tensors = contents.tensors
        result = _blank(contents.format, part)
        result["pointer"] = self._has_pointer
        result["parts"] = self._parts
        result["tensors"] = [(name, t.dtype.name, list(t.shape)) for name, t in tensors.items()]
        result["groups"] = optimizers.describe_groups(contents.optimizers)
        result["values"] = Simplifier(contents.omit).mapping(contents.root)
        result["step"] = find_step(result["values"])
        if self._has_pointer:
            return result
        result["counters"] = read_counters(tensors)
        if (step := optimizers.largest_step(contents.optimizers)) is not None:
            result["counters"]["adam"] = step
        is_gguf = contents.format == "gguf"
        architecture = str(contents.root.get("general.architecture")) if is_gguf else None
        if self._sampler and (samples := self._sampler.encode(architecture)):
            result["samples"] = base64.b64encode(samples).decode("ascii")
        if self._measures:
            weights = MeasuredWeights(self._measures, self._exported)
            result["digest"] = weights.digest()
            result["finite"] = weights.finite()
            result["sketch"] = weights.sketch()
            result["key_matrices"] = weights.key_matrices(
                optimizers.coverage(contents.optimizers, tensors)
            )
        return result

    @contextmanager
    def _part(self, location: str, hashing: bool = True) -> Iterator[ModelSource | None]:
        """Open a file beside this one; None if it is a Git LFS pointer."""
        if self._sibling is None:
            raise FormatError(f"the weights are in another file, {location}, that is not at hand")
        try:
            stream = self._sibling(location)
        except (FileNotFoundError, NotADirectoryError) as error:
            raise FormatError(f"its part {location} is missing") from error
        hashing &= self._hashing
        try:
            with closing(stream), closing(ModelSource(stream, hashing=hashing)) as source:
                if (pointer := _pointer(source)) is not None:
                    self._parts[location] = pointer
                    self._has_pointer = True
                yield source if pointer is None else None
        except FormatError as error:
            raise FormatError(f"in its part {location}, {error}") from error


def _was_transposed(name: str, tensor: Tensor) -> bool:
    """Return whether a tensor is a Linear layer's weight that torch's exporter transposed."""
    return (
        names.is_generated(name)
        and len(tensor.shape) == 2
        and tensor.dtype.is_float
        and tensor.size <= _LARGEST_TRANSPOSED
    )


def _part_name(location: str) -> str:
    """Normalise the name of a shard or data file, and refuse one outside the model's folder.

    It is checked by the rules of Windows, which take in those of the other systems.
    """
    path = PureWindowsPath(location[: limits.TENSOR_NAME_LENGTH])
    if path.anchor or ":" in location or any(part.rstrip(". ") == "" for part in path.parts):
        raise FormatError(f"the part {location[:100]!r} lies outside the model's folder")
    if not path.parts or len(location) > limits.TENSOR_NAME_LENGTH or not location.isprintable():
        raise FormatError(f"{location[:100]!r} is not the name of a file")
    return path.as_posix()


def _head(source: ModelSource) -> bytes:
    return bytes(source.read(0, min(source.size, _HEAD_BYTES)))


def _pointer(source: ModelSource) -> PartFile | None:
    """Return the size and hash in a Git LFS pointer, or None if the file is not one."""
    if source.size > _HEAD_BYTES or not _POINTER.match(head := _head(source)):
        return None
    oid, size = _OID.search(head), _SIZE.search(head)
    if oid is None or size is None:
        raise FormatError("the Git LFS pointer is cut off or damaged")
    return PartFile(size=int(size[1]), sha256=oid[1].decode("ascii"))


def _format_by_name(name: str) -> str:
    return next((kind for end, kind in _FORMATS_BY_ENDING.items() if name.endswith(end)), "torch")


def _blank(format: str, part: PartFile) -> ModelFile:
    """Make a `ModelFile` with only its format, size and hash."""
    return ModelFile(
        format=format,
        size=part["size"],
        sha256=part["sha256"],
        pointer=False,
        parts={},
        tensors=[],
        groups=[],
        values={},
        step=None,
        counters={},
        digest=None,
        finite=None,
        sketch=None,
        key_matrices=[],
        samples=None,
    )
