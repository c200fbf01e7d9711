"""Ties an export or a final save to the checkpoint beside it whose bytes or weights it has.

Only contents can show that, so this is where a scan reads whole files, once. It looks at the
likeliest checkpoints first, and stops at the first that fits.
"""

import json
import os
import re
from collections import defaultdict
from collections.abc import Iterator
from functools import cached_property
from typing import BinaryIO, NamedTuple

import xxhash

from registry.base import locations
from registry.base.limits import MIB
from registry.base.opening import sha256_of
from registry.errors import FormatError
from registry.formats import models
from registry.ingest.reading.probes import Probes
from registry.ingest.reading.ties.groups import FoundRecord, Groups, is_deployed
from registry.ingestors import catalog
from registry.plugins import layout
from registry.plugins.folder import Probe
from registry.plugins.saves import natural
from registry.plugins.shards import shard_of

_EXPORTS = ("export", "exports", "exported")
_NAMED = re.compile(r"(?<![a-z])(final|export(s|ed)?)(?![a-z])")
_DIGITS = re.compile(r"\d+")
#: How many bytes of checkpoints are read in search of one export's weights.
_MOST_BYTES = 8 * 1024 * MIB
_SAMPLES, _SAMPLE_BYTES = 16, 4096


class _File(NamedTuple):
    record: FoundRecord
    path: str

    @property
    def location(self) -> str:
        return self.record.place(self.path)

    @property
    def size(self) -> int:
        return self.record.entries[self.path][0]


class _Export(NamedTuple):
    file: _File
    #: The folder in which its run is looked for.
    base: str
    #: Its name says what it is, so a conversion is worth looking for too.
    is_named: bool

    @property
    def is_only_export(self) -> bool:
        """Return whether the model lies in a folder such as `exported/`, which is no run."""
        return locations.relative(self.file.location, self.base).split("/")[0].lower() in _EXPORTS


def tie(groups: Groups, probes: Probes) -> None:
    """Give each exported model to the run that has a checkpoint with its bytes or weights."""
    search = _ExportSearch(groups, probes)
    for record, exports in search.exports.items():
        twins = {export: search.twin(export) for export in exports}
        strays = [export for export in exports if not twins[export]]
        # Some files of a model can be equal to another model's, as when their layers are frozen.
        folders = {layout.folder_of(each.file.path) for each in strays if not each.is_only_export}
        taker = None
        for export, twin in twins.items():
            path = export.file.path
            is_part = shard_of(path) is not None or layout.result_folder(export.file.location)
            if twin and not (layout.folder_of(path) in folders and is_part):
                taker = twin.record
                if layout.base_name(path) not in catalog.listed("model_configs"):
                    groups.give(record, path, taker, twin.location)
        # A file that is only an export beside a run is never a run itself.
        lost = {e.file.path for e in strays if e.is_only_export and e.base in search.runs_in}
        if (taker or lost) and lost.issuperset(groups.models_left(record, probes)):
            groups.leave_out(record, taker)


class _ExportSearch:
    """Finds exports among the records, and the checkpoint that each was made from."""

    def __init__(self, groups: Groups, probes: Probes) -> None:
        self._groups = groups
        self._probes = probes
        self._candidates: dict[str, list[_File]] = {}
        bare = (each for each in groups.records.values() if each.is_bare)
        found = {each: list(self._exports_in(each)) for each in bare if not groups.is_tied(each)}
        self.exports = {record: exports for record, exports in found.items() if exports}

    def _exports_in(self, record: FoundRecord) -> Iterator[_Export]:
        """Yield the files in a found folder that look like an exported or final model."""
        end = "/".join(record.location.split("/")[-2:])
        # These files mark a folder of any name as a saved model.
        configs = [name for name in catalog.listed("model_configs") if name in record.entries]
        if not configs and not _NAMED.search("/".join([end, *record.entries]).lower()):
            return
        paths = list(record.models(self._probes))
        # A folder with a training's series of checkpoints is that training's.
        if is_deployed(record.location) or any(map(layout.save_folder, paths)):
            return
        # Where weights were not copied along, the description is all there is to compare.
        for path in paths or configs[:1]:
            file = _File(record, path)
            names = file.location.split("/")
            tail = range(max(len(names) - 3, 1), len(names))
            at = next((at for at in reversed(tail) if names[at].lower() in _EXPORTS), None)
            at = at or next((at for at in tail[1:] if _NAMED.search(names[at].lower())), None)
            if at == len(names) - 1 and layout.is_saves(names[-2]):
                at -= 1
            if self._groups.has_given(record, path):
                continue
            if at is not None:
                yield _Export(file, "/".join(names[:at]), is_named=True)
            elif configs and "/" not in path:
                yield _Export(file, locations.parent(record.location), is_named=False)

    @cached_property
    def runs_in(self) -> dict[str, list[FoundRecord]]:
        """Index the runs by their own folder, and by the two folders above it."""
        found = defaultdict(list)
        for record in self._groups.records.values():
            if record.has_log or not (record.is_generic or record in self.exports):
                for folder in list(locations.upwards(record.location))[:3]:
                    found[folder].append(record)
        return found

    def _checkpoints(self, base: str) -> list[_File]:
        """List the model files of the runs near a folder, the likeliest source first.

        That is the last file of each run, then the one before it. The run that sorts last goes
        first.
        """
        if base not in self._candidates:
            ranked = []
            runs = sorted(self.runs_in.get(base, ()), key=lambda run: run.location, reverse=True)
            for run in runs:
                paths = [p for p in run.entries if _may_hold_weights(layout.base_name(p))]
                paths.sort(key=natural, reverse=True)
                ranked += [(rank, _File(run, path)) for rank, path in enumerate(paths)]
            self._candidates[base] = [file for _, file in sorted(ranked, key=lambda pair: pair[0])]
        return self._candidates[base]

    def twin(self, export: _Export) -> _File | None:
        """Find the checkpoint file that an exported model was made from: one with the same bytes,
        or else the same weights."""
        own, files = export.file, self._checkpoints(export.base)
        for file in (file for file in files if file.size == own.size > 0):
            if all(self._agree(own, file, probe) for probe in (_probe_samples, sha256_of)):
                return file
        if not export.is_named or not files or not (keys := self._digests(own)):
            return None
        budget = _MOST_BYTES
        for file in (file for file in files if 2 * file.size >= own.size):
            if (budget := budget - file.size) < 0:
                break
            if keys & self._digests(file) and self._has_weights_of(own, file):
                return None if self._was_frozen(own, file, files) else file
        return None

    def _was_frozen(self, own: _File, twin: _File, files: list[_File]) -> bool:
        """Return whether a model is the run's starting point and not its export, since its first
        checkpoint has those weights too."""
        name = _DIGITS.sub("", twin.path)
        series = [f for f in files if f.record is twin.record and _DIGITS.sub("", f.path) == name]
        first = series[-1]
        return self._digests(first) != self._digests(twin) and self._has_weights_of(own, first)

    def _peek(self, file: _File, probe: Probe) -> str | None:
        """Call `probe` on the opened file, and cache its result until the file changes."""
        return self._probes.peek(file.location, file.record.entries[file.path], probe)

    def _agree(self, first: _File, second: _File, probe: Probe) -> bool:
        """Return whether the function `probe` gives the same result, not None, for two files."""
        verdict = self._peek(first, probe)
        return verdict is not None and verdict == self._peek(second, probe)

    def _digests(self, file: _File) -> set[str]:
        """Return short hashes of a model's weights as a whole, and of a few of its matrices."""
        return set(json.loads(self._peek(file, _probe_keys) or "[]"))

    def _has_weights_of(self, export: _File, checkpoint: _File) -> bool:
        """Return whether an export's weights come from a checkpoint, by samples of both."""
        from registry.formats.models import sketch

        own, theirs = (self._peek(file, _probe_sketch) for file in (export, checkpoint))
        return bool(own and theirs and sketch.relation(own, theirs))


def _may_hold_weights(name: str) -> bool:
    is_model = layout.maybe_model(name) and not layout.is_companion(name)
    return is_model or name in catalog.listed("model_configs")


def _probe_samples(stream: BinaryIO) -> str:
    """Hash a few small pieces spread over a file, to rule out equality quickly."""
    digest, size = xxhash.xxh3_64(), stream.seek(0, os.SEEK_END)
    for number in range(1, _SAMPLES + 1):
        stream.seek(max(size * number // _SAMPLES - _SAMPLE_BYTES, 0))
        digest.update(stream.read(_SAMPLE_BYTES))
    return digest.hexdigest()


def _probe_keys(stream: BinaryIO) -> str:
    """Return as JSON the short hashes of a model file's weights and of a few of its matrices. An
    export shares at least one."""
    model = _read_model(stream)
    digests = [model["digest"], *(matrix["digest"] for matrix in model["key_matrices"])]
    return json.dumps([digest[:12] for digest in digests if digest and model["tensors"]])


def _probe_sketch(stream: BinaryIO) -> str | None:
    """Read a model file, and return the sample of its weights by which models are compared."""
    return _read_model(stream)["sketch"]


def _read_model(stream: BinaryIO) -> models.ModelFile:
    def no_sibling(name: str) -> BinaryIO:
        raise FormatError("its weights are in another file")

    return models.read_model(stream, "", sibling=no_sibling)
