"""Reads TensorBoard event files as launches' logs, and names the curves of their subfolders."""

import hashlib
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, fields
from functools import partial
from typing import Any, BinaryIO

from registry.base.masking import masked
from registry.errors import FormatError
from registry.plugins import logs
from registry.plugins.cache import EVENTS, FileCache, Note
from registry.plugins.folder import is_event_file, line_name
from registry.plugins.logs import LaunchLog, LogChunk
from registry.plugins.records import Launch, Mark

_LONGEST_TEXT = 100_000
_MOST_TEXTS = 32


@dataclass(slots=True, kw_only=True)
class EventLog(LaunchLog):
    """One TensorBoard event file. Where training began again inside it, one launch's part."""

    path: str
    #: The first text summary of each tag.
    texts: dict[str, Any] = field(default_factory=dict)
    hparams: dict[str, Any] = field(default_factory=dict)

    def mark(self) -> Mark:
        """Return the fingerprint by which this file identifies its run, even after a move."""
        return Mark(key=self.key, at=self.started_at)

    def launch(self, counts_steps: Callable[[str], bool] = lambda tag: True) -> Launch:
        """Build the launch that wrote this file. `counts_steps` picks the tags logged by step."""
        ranges = [steps for tag, steps in self.steps.items() if counts_steps(tag)]
        return Launch(
            key=self.key,
            started_at=self.started_at,
            ended_at=self.ended_at,
            first_logged_step=min((first for first, _ in ranges), default=None),
            last_step=max((last for _, last in ranges), default=None),
            settings=dict(self.hparams),
            curves=list(self.curves),
        )


def read_event_logs(cache: FileCache, paths: Iterable[str]) -> list[EventLog]:
    """Read the event files among `paths`, oldest first. Copies of one file count once."""
    found: dict[str, EventLog] = {}
    for path in paths:
        if not is_event_file(path.rpartition("/")[2]):
            continue
        for log in _read_file(cache, path):
            # Files that one writer opens within a second can have one name and first record.
            if log.key in found and not _is_copy(log, found[log.key]):
                log.key += f" {path.rpartition('/')[0]}"
            found[log.key] = log
    return sorted(found.values(), key=lambda log: (log.started_at or 0, log.path))


def _is_copy(log: EventLog, other: EventLog) -> bool:
    """Return whether one event file is a copy of another with its name, or of that one's start."""
    names = log.path.split("/")[:-1]
    if any(line_name(tag, "/".join(names[at:])) for tag in log.steps for at in range(len(names))):
        return False
    shared = log.first_values.keys() & other.first_values.keys()
    if not shared:
        return not (log.first_values and other.first_values)
    # As text, since NaN is not equal to itself.
    return all(repr(log.first_values[tag][0]) == repr(other.first_values[tag][0]) for tag in shared)


def _read_file(cache: FileCache, path: str) -> list[EventLog]:
    """Read what is new in one event file, and return each launch's part of it."""
    points: list[Any] = []

    def read_new_events(stream: BinaryIO, earlier: Note) -> Note:
        read = partial(_read_events, stream, cache.entries[path][0])
        followed = logs.follow(read, earlier.get("value"))
        assert followed is not None
        note, points[:] = followed
        damage = note["bookmark"]["damage"]
        return {"value": note, **({"problem": "; ".join(damage)} if damage else {})}

    note = cache.note(EVENTS, path, read_new_events).get("value")
    if not note:
        return []
    file, name, found = note["bookmark"], path.rpartition("/")[2], list[EventLog]()
    texts, previous_end = file["texts"], -1
    for number, part in enumerate(logs.launch_logs(note, points)):
        log = EventLog(path=path, **{each.name: getattr(part, each.name) for each in fields(part)})
        suffix = f" {number}" if number else ""
        log.key, log.hparams = f"{name} {file['first']}{suffix}", file["hparams"]
        for curve in log.curves:
            curve.source = hashlib.sha256(ascii(name).encode()).hexdigest()[:8] + suffix
        # A launch writes its settings before its first point.
        between = range(previous_end + 1, log.first_order if number else 0)
        log.texts = texts = texts | {
            t: text for at, t, text in file["later_texts"] if at in between
        }
        previous_end = note["launches"][number]["extent"][1]
        found.append(log)
    found[0].started_at, found[-1].ended_at = file["started_at"], file["ended_at"]
    return found


def _read_events(stream: BinaryIO, size: int, then: dict[str, Any] | None) -> LogChunk | None:
    """Read an event file from the top, or from where an earlier read ended."""
    from registry.formats.events import read_events

    if then and size <= then["size"]:
        return None
    read = read_events(stream, then["offset"], then["tensor_tags"]) if then else read_events(stream)
    if then and read.first_record != then["first"]:
        return None
    if read.first_record is None:
        raise FormatError("cut off inside its first record")
    then = then or {"texts": {}, "hparams": {}, "damage": [], "ended_at": None}
    texts = [(tag, text) for tag, text in read.texts.items() if len(text) <= _LONGEST_TEXT]
    later_texts = [each for each in read.later_texts if len(each[2]) <= _LONGEST_TEXT]
    bookmark = {
        "first": read.first_record,
        "size": size,
        "offset": read.offset,
        "tensor_tags": read.tensor_tags,
        "started_at": read.started_at,
        "ended_at": max(filter(None, (then["ended_at"], read.ended_at)), default=None),
        "texts": masked(dict(texts[:_MOST_TEXTS])) | then["texts"],
        "later_texts": then.get("later_texts", masked(later_texts)),
        "hparams": then["hparams"] | masked(read.hparams),
        "damage": [*then["damage"], *read.damage][:3],
    }
    return LogChunk(read.scalars, bookmark)
