"""Finds the files that hold one model between them, and those of them that are missing."""

import re
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from functools import lru_cache
from typing import TYPE_CHECKING

from registry.plugins.fields import mapping

if TYPE_CHECKING:  # queries use `shard_of`, and should not wait for the readers to load
    from registry.plugins.files import RunFiles
    from registry.plugins.records import Checkpoint, Run

_MOST_SHARDS = 10_000
#: How shards are named, the name of the index that their loader needs, and the first one's number.
_SCHEMES = [
    (r"(?P<stem>.+\.data)-(?P<n>\d{5})-of-(?P<of>\d{5})(?P<end>)", "{base}.index", 0),  # TensorFlow
    (r"(?P<stem>.+)-(?P<n>\d{5})-of-(?P<of>\d{5})(?P<end>\.gguf)", None, 1),
    (r"(?P<stem>.+)-(?P<n>\d{1,6})-of-(?P<of>\d{1,6})(?P<end>\.\w+)", "{stem}{end}.index.json", 1),
    (r"(?P<stem>.+)_(?P<n>\d{5})(?P<end>\.weights\.h5)", "{stem}.weights.json", 0),  # Keras
    (r"(?P<stem>(.*/)?)__\d+_\d+(?P<end>\.distcp)", "{stem}.metadata", 0),  # torch.distributed
    (r"(?P<stem>(.*/)?consolidated)\.(?P<n>\d\d)(?P<end>\.pth)", None, 0),  # Llama
    (
        r"(?P<stem>(.*/)?(model|checkpoint|ckpt)[^/]*rank)[_-]?(?P<n>\d{1,4})(?P<end>\.pth?)",
        None,
        0,
    ),
]
_PATTERNS = [(re.compile(pattern), index, first) for pattern, index, first in _SCHEMES]
_DATA = (".parquet", ".arrow", ".tfrecord", ".tfrecords", ".json", ".jsonl", ".csv", ".txt")


@dataclass(frozen=True)
class Shard:
    """What a shard's name says."""

    #: Equal for the shards of one model.
    model: str
    index: str | None
    number: int | None
    #: The paths of all the model's shards, if the name gives their count.
    siblings: tuple[str, ...]


@lru_cache(maxsize=4096)
def shard_of(path: str) -> Shard | None:
    """Parse a shard's path into its model, index, number and siblings. None if it is no shard."""
    for pattern, index, first in _PATTERNS:
        if (match := pattern.fullmatch(path)) and not path.endswith(_DATA):
            names = match.groupdict() | {"base": match["stem"].removesuffix(".data")}
            siblings: tuple[str, ...] = ()
            if "of" in names:
                before, after = path[: match.start("n")], path[match.end("n") :]
                numbers = range(first, first + min(int(names["of"]), _MOST_SHARDS))
                siblings = tuple(f"{before}{n:0{len(names['n'])}}{after}" for n in numbers)
            return Shard(
                model=f"{names['stem']} {names.get('of')} {names['end']}",
                index=index and index.format(**names),
                number=int(names["n"]) if "n" in names else None,
                siblings=siblings,
            )
    return None


def grouped(paths: Iterable[str], files: "RunFiles") -> list[list[str]]:
    """Group the paths of model files by model. A file that is no shard is a group by itself."""
    groups: dict[str, list[str]] = defaultdict(list)
    for path in paths:
        shard = shard_of(path)
        groups[shard.model if shard else path].append(path)
    found = []
    for group in groups.values():
        found += [group] if _are_shards(group, files) else [[path] for path in group]
    return found


def _are_shards(paths: list[str], files: "RunFiles") -> bool:
    """Return whether numbered files are shards. Keras's count from 0, and epochs from 1."""
    shards = list(filter(None, map(shard_of, paths)))
    if not shards:
        return False
    if shards[0].siblings or shards[0].number is None or (shards[0].index or "") in files:
        return True
    return sorted(shard.number or 0 for shard in shards) == list(range(len(shards)))


def add_missing_parts(run: "Run", files: "RunFiles") -> None:
    """Add each sharded model's index and other shards to its checkpoint, even if they are gone."""
    for behavior in run.behaviors:
        for checkpoint in behavior.checkpoints:
            own = [f.path for f in checkpoint.files if f.on_disk and not f.is_copy]
            for group in grouped(filter(shard_of, own), files):
                if _are_shards(group, files):
                    _add_parts(checkpoint, group[0], files)


def _add_parts(checkpoint: "Checkpoint", path: str, files: "RunFiles") -> None:
    """Add the index and the siblings of the shard at `path` to its checkpoint."""
    from registry.plugins.records import File

    shard = shard_of(path)
    assert shard is not None
    needed = [*filter(None, [shard.index]), *shard.siblings]
    if shard.index and shard.index.endswith(".json") and not shard.siblings:
        folder = path[: path.rfind("/") + 1]
        needed += [folder + name for name in files.read(shard.index, parse_shard_index) or ()]
    listed = {file.path for file in checkpoint.files}
    for part in dict.fromkeys(needed):
        if part not in listed:
            absent = File(path=part, on_disk=False)
            checkpoint.files.append(files.plain_file(part) if part in files else absent)


def parse_shard_index(data: bytes) -> list[str]:
    """Return the names of the shards that an index lists."""
    from registry.formats.documents import read_json

    entries = mapping(mapping(read_json(data)).get("weight_map")).values()
    names = (name for entry in entries for name in (entry if isinstance(entry, list) else [entry]))
    return sorted({name for name in names if isinstance(name, str) and "/" not in name})
