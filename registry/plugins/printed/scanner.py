"""Goes through a printed log line by line, and carries the epoch, step and split forward."""

import math
import re
from array import array
from collections import deque
from dataclasses import dataclass, field
from datetime import datetime
from functools import lru_cache
from itertools import groupby
from typing import NamedTuple

from registry.base.masking import masked
from registry.curves.metrics import is_evaluation
from registry.plugins.logs import check_curve_count, check_value_count
from registry.plugins.printed.lines import OPENING, Template, template_by, template_of, with_split
from registry.plugins.printed.settings import MOST_CHARACTERS, printed_settings

UNKNOWN = -1
_DIGITS_TO_ZERO = bytes.maketrans(b"123456789", b"000000000")
#: The digits in a name, such as `top5`, `mAP@0.75` or `Top 1`.
_DIGITS_IN_NAME = re.compile(r"(?:(?<=[a-zA-Z_@])|(?<=[a-zA-Z]-)|(?<=[Tt]op )|(?<=IoU=))[\d.-]*\d")
_MAY_MATTER = re.compile(
    r"(?i)[:=|\t]|  |loss|acc|epoch|step|iter|train|val|test|reward|episode|fold"
)
#: A line from another process than the first. A colon marks an error, which counts from any.
_OTHER_RANK = re.compile(r"(?im)^.{0,80}?\[rank[ :=_]?[1-9]\d*\](?!:).*")
#: A loop prints these settings only when it starts.
_PLANNED_LENGTH = re.compile(r"((n|num|max|total)_)?(train_)?epochs|max_(steps|iters?)")
_LONGEST_LINE = 10_000
_MOST_TEMPLATES = 20_000
#: Of the lines between two metric lines, so many are kept from the top and from the end.
_HEAD_LINES, _TAIL_LINES = 2_000, 200
_MOST_HEADS = 50
#: From so many lines of one template in a row, it pays to read them by column.
_FEWEST_ALIKE = 4


@dataclass(slots=True)
class Position:
    """What earlier lines have said that holds for the next."""

    epoch: int = UNKNOWN
    step: int = UNKNOWN
    #: The total in a count such as `3/20`.
    epoch_total: int = UNKNOWN
    step_total: int = UNKNOWN
    #: The epoch in which the last step was printed.
    stepped_epoch: int = UNKNOWN
    epoch_name: str = "epoch"
    fold: int = UNKNOWN
    split: str | None = None
    columns: list[str] | None = None
    rows: int = 0


class Bar(NamedTuple):
    """How far a progress bar had come."""

    done: int
    total: int


class _Known(NamedTuple):
    """The template of the first line of its shape."""

    template: Template
    #: Where its names have digits. A line with other digits there has another template.
    digits: list[slice]


class Series(NamedTuple):
    """One metric's values from lines of one cadence, with the row of each."""

    rows: "array[int]"
    values: "array[float]"
    example: str


class SeriesKey(NamedTuple):
    name: str
    #: The finest counter that its own lines have: "step", "epoch" or "".
    counter: str


@dataclass(slots=True)
class Rows:
    """The lines that have metrics, by column."""

    epoch: "array[int]" = field(default_factory=lambda: array("q"))
    step: "array[int]" = field(default_factory=lambda: array("q"))
    step_total: "array[int]" = field(default_factory=lambda: array("q"))
    time: "array[float]" = field(default_factory=lambda: array("d"))
    #: Whether the line itself has an epoch and a step. If not, they are those of an earlier line.
    has_epoch: "array[int]" = field(default_factory=lambda: array("b"))
    has_step: "array[int]" = field(default_factory=lambda: array("b"))


class Scanner:
    """Collects the metric lines of a log, and the other lines that may hold settings or errors."""

    def __init__(self, position: Position, pattern: str | None = None) -> None:
        self.pattern = re.compile(pattern) if pattern else None
        self.position, self.first_row = position, position.rows
        self.rows = Rows()
        self.series: dict[SeriesKey, Series] = {}
        #: The rows before which the program was started again.
        self.openings: list[int] = []
        #: The lines above each row at which training began, or began again.
        self.heads: dict[int, list[str]] = {}
        self.beginnings = 0
        #: The lines since the last row, and the first row since the last one with a counter.
        self.head: list[str] = []
        self.tail: deque[str] = deque(maxlen=_TAIL_LINES)
        self.closing_row = 0
        #: The epoch and step of the last row, if the next line may replace its values.
        self.running_at: tuple[int, int] | None = None
        #: The rows at which a line named another fold, each with that fold.
        self.folds: dict[int, int] = {}
        #: For each row with an epoch such as `0.25`, the bar in its line or else the next one.
        self.bars: dict[int, Bar] = {}
        self._rows_without_bar: list[int] = []
        #: The names and values of a box whose end has not come yet.
        self.box: list[tuple[str, str]] = []
        self._templates: dict[object, _Known] = {}
        self._targets: dict[tuple[int, str | None], list[tuple[Series, slice]]] = {}
        self._has_opening_line = False
        self._last_counts: tuple[int, int] | None = None
        self._values = 0

    def add(self, text: str) -> None:
        """Scan whole lines."""
        text = text.replace("\r", "\n")
        if "ank" in text or "ANK" in text:
            text = _OTHER_RANK.sub("", text)
        masks = text.encode("utf-8", "replace").translate(_DIGITS_TO_ZERO).split(b"\n")
        lines, end = text.split("\n"), 0
        for mask, same in groupby(masks):
            begin, end = end, end + len(list(same))
            for at in range(begin, end):
                line, known = lines[at], self._templates.get(mask)
                if known and not known.digits:
                    self._add_line(line, known.template)
                    is_long = at - begin < 2 and end - at > _FEWEST_ALIKE
                    if is_long and self._add_alike(lines[at + 1 : end], known.template):
                        break
                elif line and len(line) <= _LONGEST_LINE:
                    self._add_line(line, self._template(line, mask))
                elif line:  # only a program's settings are that long
                    opening = Template(opens_launch=bool(OPENING.search(line, 0, 500)))
                    self._add_line(line[:MOST_CHARACTERS], opening)
        check_curve_count(len(self.series))
        check_value_count(self._values)

    def _template(self, line: str, mask: object) -> Template:
        """Return where a line has its numbers. Lines that differ only in values share that."""
        if self.pattern:
            self._targets.clear()
            return template_by(self.pattern, line)
        known = self._templates.get(mask)
        if known and known.digits:
            mask = mask, *(line[at] for at in known.digits)
            known = self._templates.get(mask)
        if known:
            return known.template
        if len(self._templates) > _MOST_TEMPLATES:
            self._forget_templates()
        found = template_of(line, self.position.columns) if _MAY_MATTER.search(line) else Template()
        digits, names = [], [*found.metrics, found.columns, found.cell and found.cell.name]
        if isinstance(mask, bytes) and re.search(r"\d", str(names)):
            counts = {each.at.start for each in (found.epoch, found.step) if each}
            spans = (each.span() for each in _DIGITS_IN_NAME.finditer(line))
            digits = [slice(*span) for span in spans if span[0] not in counts]
        self._templates[mask] = _Known(found, digits)
        return found

    def _forget_templates(self) -> None:
        self._templates.clear()
        self._targets.clear()

    def _add_line(self, line: str, template: Template) -> None:
        """Update the current epoch, step and split from a line, and record any metrics."""
        if template.cell:
            self.box.append((template.cell.name, line[template.cell.at]))
            return
        if self.box:
            self._close_box()
        if template.bar or template.has_fraction:
            self._note_bar(line, template)
        if template.fold and (fold := int(line[template.fold])) != self.position.fold:
            self.position.fold = self.folds[len(self.rows.step)] = fold
        position, epoch, step = self.position, template.epoch, template.step
        before = position.epoch, position.step
        if epoch:
            position.epoch = _count(line[epoch.at], epoch.scale)
            position.epoch_name = template.epoch_name
            if epoch.total:
                position.epoch_total = _count(line[epoch.total])
        if step:
            total = _count(line[step.total]) if step.total else UNKNOWN
            if total != position.step_total and self._is_other_pass(template, total):
                self._keep_text_line(line)
                return
            position.step, position.step_total = _count(line[step.at], step.scale), total
            position.stepped_epoch = position.epoch
        if (epoch or step) and before != (position.epoch, position.step):
            position.split = None
        if template.metrics:
            self._add_row(line, template)
            if template.is_running and template.split and not (epoch or step):
                position.split = template.split
            return
        self._keep_text_line(line)
        if template.opens_launch:
            position.epoch = position.step = position.stepped_epoch = UNKNOWN
            self._has_opening_line = True
        if template.split and template.is_heading:
            position.split = template.split
        if template.columns and template.columns != position.columns:
            position.columns = template.columns
            self._forget_templates()

    def _add_alike(self, lines: list[str], template: Template) -> bool:
        """Add in bulk a run of lines that have the same form as the last row, and differ only in
        step and values.

        That is several times quicker than line by line. Returns False, and adds none, for others.
        """
        position, rows, epoch, step = self.position, self.rows, template.epoch, template.step
        is_plain = not (template.is_running or template.bar or template.fold or position.split)
        if not (step and template.metrics and is_plain) or self.head:
            return False
        steps = [_count(line[step.at], step.scale) for line in lines]
        if position.step > steps[0] or steps != sorted(steps):
            return False
        for at, scale, now in (
            (epoch and epoch.at, epoch.scale if epoch else 1, position.epoch),
            (epoch and epoch.total, 1, position.epoch_total),
            (step.total, 1, position.step_total),
        ):
            if at and any(_count(text, scale) != now for text in {line[at] for line in lines}):
                return False
        numbers = array("i", range(len(rows.step), len(rows.step) + len(lines)))
        for column in (rows.epoch, rows.step_total, rows.has_epoch, rows.has_step):
            column.extend(column[-1:] * len(lines))
        rows.step.extend(steps)
        time = template.time
        rows.time.extend([_seconds(line[time]) if time else math.nan for line in lines])
        for series, at in self._targets[id(template), None]:
            series.rows.extend(numbers)
            series.values.extend([_value(line[at]) for line in lines])
        position.step, position.rows = steps[-1], position.rows + len(lines)
        self._last_counts, self.closing_row = (position.epoch, position.step), len(rows.step)
        self._values += len(lines) * len(template.metrics)
        return True

    def _close_box(self) -> None:
        """Scan the collected rows of a boxed table, such as Stable-Baselines3 prints, as one line
        of `name=value` pairs."""
        section, pairs = "", []
        for name, value in self.box:
            if value:
                pairs.append(f"{section}{name}={value}")
            else:
                section = name.removeprefix("time/")  # that section has the counters
        self.box = []
        self.add(", ".join(pairs))

    def _note_bar(self, line: str, template: Template) -> None:
        """Assign a progress bar's count to the rows printed since the last bar. tqdm redraws its
        bar after each printed line."""
        if template.has_fraction:
            self._rows_without_bar.append(len(self.rows.step))
        if self._rows_without_bar and (bar := template.bar) and bar.total:
            reached = Bar(_count(line[bar.at]), _count(line[bar.total]))
            self.bars |= dict.fromkeys(self._rows_without_bar, reached)
            self._rows_without_bar = []

    def _is_other_pass(self, template: Template, total: int) -> bool:
        """Return whether a counter such as `3/50`, whose total differs from training's, counts
        something else.

        That is an evaluation, or a `Total timesteps: 900` below an `Iteration 3/10`.
        """
        position = self.position
        if total == UNKNOWN:
            return not template.metrics and template.step is not None and template.step.rank == 0
        is_within_epoch = position.epoch == position.stepped_epoch and total < position.step_total
        is_named = is_evaluation(template.split or "")
        return position.epoch != UNKNOWN and (is_named or is_within_epoch)

    def _keep_text_line(self, line: str) -> None:
        """Remember a line that shows no progress, since it may hold settings or an error."""
        if len(self.head) < _HEAD_LINES:
            self.head.append(line)
        self.tail.append(line)

    def _add_row(self, line: str, template: Template) -> None:
        """Record a line's metrics at the current step, replacing a running average there."""
        position, rows, row = self.position, self.rows, len(self.rows.step)
        has_counter = template.epoch or template.step or template.has_fraction
        if template.shows_progress and (
            has_counter or max(position.epoch, position.step) > UNKNOWN
        ):
            self._note_beginning(row)
        else:
            self._keep_text_line(line)  # it may be a setting
        if has_counter:
            self.closing_row = row + 1
        place = position.epoch, position.step
        # An evaluation's result replaces its running average, and a bar replaces itself.
        is_repeat = place == self.running_at and (
            template.is_running or not (has_counter or rows.has_step[-1] or rows.has_epoch[-1])
        )
        self.running_at = place if template.is_running else None
        if is_repeat:
            row -= 1
        else:
            rows.epoch.append(position.epoch)
            rows.step.append(position.step)
            rows.step_total.append(position.step_total)
            rows.has_epoch.append(bool(template.epoch))
            rows.has_step.append(bool(template.step))
            rows.time.append(_seconds(line[template.time]) if template.time else math.nan)
            position.rows += 1
        targets = self._targets.get((id(template), position.split)) or self._find_targets(
            line, template
        )
        for series, at in targets:
            if is_repeat and series.rows and series.rows[-1] == row:
                series.values[-1] = _value(line[at])
            else:
                series.rows.append(row)
                series.values.append(_value(line[at]))
        self._values += len(targets)

    @property
    def is_opening(self) -> bool:
        """Return whether the lines since the last row list a training's arguments, in any form."""
        may_list = any("epochs" in line or "max_" in line for line in self.head)
        settings = printed_settings(self.head) if may_list else {}
        return self._has_opening_line or any(map(_PLANNED_LENGTH.fullmatch, settings))

    def _note_beginning(self, row: int) -> None:
        """Check whether a training begins at this row, and if so keep the lines above it, which may
        list its settings."""
        position, before = self.position, self._last_counts
        self._last_counts = position.epoch, position.step
        if before and before <= self._last_counts and not self.head:
            return
        if before is None:
            begins = not self.first_row
        else:
            begins = (
                position.epoch < before[0] or UNKNOWN == position.epoch < position.step < before[1]
            )
        is_opening = self.is_opening
        if is_opening and (self.beginnings or self.first_row):
            self.openings.append(self.first_row + row)
        if begins or is_opening:
            self.beginnings += 1
            if len(self.heads) >= _MOST_HEADS:
                del self.heads[list(self.heads)[1]]
            self.heads[self.first_row + row] = self.head
        self._has_opening_line = False
        if self.head:
            self.head = []
            self.tail.clear()

    def _find_targets(self, line: str, template: Template) -> list[tuple[Series, slice]]:
        """Return for each metric in a line the series to append to, and its value's slice."""
        counter = "epoch" if template.epoch else ""
        if template.step or template.has_fraction:
            counter = "step"
        split, targets = None if template.has_fraction else self.position.split, []
        for name, at in template.metrics.items():
            key = SeriesKey(with_split(name, split), counter)
            new = Series(array("i"), array("d"), masked(line.strip())[:300])
            targets.append((self.series.setdefault(key, new), at))
        self._targets[id(template), split] = targets
        return targets


@lru_cache(maxsize=4096)
def _count(text: str, scale: int = 1) -> int:
    """Return a printed count, such as `1,000` or the 6 of `6K`, as a number."""
    return int(min(abs(float(text.replace(",", ""))) * scale, 2**40)) if text[-1].isdigit() else 0


def _value(text: str) -> float:
    """Return a printed value, such as `1,204.5`, or the share that `809/1000` stands for."""
    value, _, total = text.replace(",", "").partition("/")
    return float(value) / (float(total) or math.nan) if total else float(value)


def _seconds(text: str) -> float:
    """Return a printed time as seconds since 1970."""
    return _minute(text[:16]) + float(text[17:].replace(",", "."))


@lru_cache(maxsize=16)
def _minute(text: str) -> float:
    """Return when a minute began. A log names no time zone, so it is taken as local."""
    try:
        return datetime.fromisoformat(text.replace("/", "-")).timestamp()
    except (ValueError, OverflowError, OSError):
        return math.nan
