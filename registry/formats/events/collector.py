"""Gather what batches of records hold into an EventFile."""

import math
from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from registry.base.points import Points
from registry.formats.events import bulk, messages
from registry.formats.events.bulk import TagColumn
from registry.formats.events.framing import HEADER, Damage, RecordBatch
from registry.formats.events.messages import Encoding
from registry.formats.events.values import EventFile
from registry.formats.events.wire import WireError

_BULK_RECORDS = 100  # below this, numpy's fixed costs outweigh its speed
_LATER_TEXTS = 100


class Collector:
    def __init__(self, found: EventFile, tensor_tags: Sequence[str], damage: Damage) -> None:
        self._found = found
        self._damage = damage
        self._declared = dict.fromkeys(tensor_tags, -1)  # the byte at which each became known
        self._parts: dict[str, list[Points]] = defaultdict(list)
        self._latest = 0.0
        self._texts: dict[str, str | list[list[str]]] = {}  # each tag's latest

    def add(self, batch: RecordBatch) -> None:
        """Decode a batch of records, and gather its scalars, texts and hyperparameters."""
        columns: list[TagColumn] = []
        if len(batch.starts) >= _BULK_RECORDS:
            with np.errstate(invalid="ignore"):  # widening a signalling NaN would warn
                columns, done = bulk.decode(batch)
            if columns:
                times = np.concatenate([column.times for column in columns])
                self._update_latest_time(float(times.max(initial=0, where=np.isfinite(times))))
            batch = batch._replace(starts=batch.starts[~done], ends=batch.ends[~done])
        columns += self._decode_each(batch)
        columns.sort(key=lambda column: column.places[0])

        by_tag: dict[str, list[TagColumn]] = defaultdict(list)
        for column in columns:
            if column.encoding is Encoding.DECLARED_TENSOR:
                self._declared.setdefault(column.tag, batch.base + int(column.places[0]))
        for column in columns:
            if column.encoding is Encoding.BARE_TENSOR:
                column = _after(column, self._declared.get(column.tag, math.inf) - batch.base)
            if len(column.places):
                by_tag[column.tag].append(column)
        for tag, parts in by_tag.items():
            self._parts[tag].append(_in_file_order(parts, batch.base))

    def finish(self) -> None:
        """Join each tag's points, and put them in the `EventFile`."""
        self._found.ended_at = self._latest or None
        self._found.tensor_tags = list(self._declared)
        while self._parts:  # each tag's parts are freed as it is joined
            tag = next(iter(self._parts))
            self._found.scalars[tag] = _joined(self._parts.pop(tag))

    def _update_latest_time(self, time: float) -> None:
        """Update the latest time seen in the file."""
        if self._latest < time < math.inf:
            self._latest = time

    def _decode_each(self, batch: RecordBatch) -> list[TagColumn]:
        """Decode records one at a time, and return their scalars by tag."""
        points: dict[tuple[str, Encoding], list[tuple[int, int, float, float]]] = defaultdict(list)
        for start, end in zip(batch.starts.tolist(), batch.ends.tolist(), strict=True):
            try:
                event = messages.decode(batch.data, start, end)
            except WireError as error:
                self._damage.add(batch.base + start - HEADER, f"a record is no event: {error}")
                continue
            time = event.time or 0.0
            self._update_latest_time(time)
            for index, point in enumerate(event.points):
                row = (start + index, event.step or 0, point.value, time)
                points[point.tag, point.encoding].append(row)
            for tag, text in event.texts:
                self._add_text(batch.base + start, tag, text)
            self._found.hparams.update(event.hparams)
        return [_column(tag, encoding, rows) for (tag, encoding), rows in points.items()]

    def _add_text(self, place: int, tag: str, text: str | list[list[str]]) -> None:
        """Keep a tag's first text, and the first few later ones that differ."""
        found = self._found
        found.texts.setdefault(tag, text)
        if self._texts.get(tag, text) != text and len(found.later_texts) < _LATER_TEXTS:
            found.later_texts.append((place, tag, text))
        self._texts[tag] = text


def _column(tag: str, encoding: Encoding, rows: list[tuple[int, int, float, float]]) -> TagColumn:
    """Make a `Column` from rows of position, step, value and time."""
    places, steps, values, times = zip(*rows, strict=True)
    return TagColumn(
        tag,
        encoding,
        np.array(places, np.int64),
        np.array(steps, np.int64),
        np.array(values, np.float64),
        np.array(times, np.float64),
    )


def _after(column: TagColumn, place: float) -> TagColumn:
    """Keep the points that lie after a position in the batch."""
    kept = column.places > place
    return column._replace(
        places=column.places[kept],
        steps=column.steps[kept],
        values=column.values[kept],
        times=column.times[kept],
    )


def _in_file_order(columns: list[TagColumn], base: int) -> Points:
    """Join one tag's columns, in the order in which their points were written."""
    whole = _joined([Points(each.steps, each.values, each.times, each.places) for each in columns])
    whole.order = whole.order + base
    return whole if len(columns) == 1 else whole[whole.order.argsort(kind="stable")]


def _joined(parts: Sequence[Points]) -> Points:
    """Concatenate several parts of one tag's points."""
    if len(parts) == 1:
        return parts[0]
    return Points(
        np.concatenate([part.steps for part in parts]),
        np.concatenate([part.values for part in parts]),
        np.concatenate([part.times for part in parts]),
        np.concatenate([part.order for part in parts]),
    )
