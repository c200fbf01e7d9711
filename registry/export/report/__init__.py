"""Writes a report as one file: Markdown, or HTML that needs no other file and no network.

The templates draw its charts and family trees, from the coordinates that are computed here.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import jinja2

from registry.base import locations, wording
from registry.base.masking import masked
from registry.errors import InvalidInputError
from registry.export.own_files import write_own_file
from registry.results import Candidate, Family, Member, Report

#: The height of one run in a family tree, in pixels.
_LANE = 38
_TEMPLATES = {".md": "report.md", ".markdown": "report.md", ".html": "report.html"}
_TEMPLATES[".htm"] = _TEMPLATES[".html"]
#: Only a file that has this near its start is overwritten.
_MARK = "<!-- Written by `registry report`. -->"


def writer(target: str) -> Callable[[Report], None]:
    """Check the target's name, and return a function that writes a report there."""
    template = _TEMPLATES.get(Path(target).suffix.lower())
    if template is None or locations.is_url(target):
        raise InvalidInputError(f"A report is a local file x.html or x.md, not {masked(target)}.")

    def write_report(report: Report) -> None:
        data = render(report, template).encode("utf-8", "backslashreplace")
        write_own_file(target, data, "report", lambda old: old.startswith(_MARK.encode()))

    return write_report


def render(report: Report, template: str) -> str:
    """Render a report with the template report.html or report.md."""
    is_html = template.endswith(".html")
    templates = jinja2.Environment(
        loader=jinja2.PackageLoader(__name__, "."),
        autoescape=is_html,
        finalize=_blank_if_none if is_html else _in_markdown,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    templates.filters |= {
        "size": wording.size,
        "number": wording.number,
        "duration": wording.duration,
    }
    templates.filters |= {"counted": wording.counted, "mermaid": _in_mermaid}
    templates.globals |= {"chart_of": chart, "lanes_of": lanes, "width_of": width}
    return f"{_MARK}\n" + templates.get_template(template).render(report=report)


def _blank_if_none(value: object) -> object:
    return "" if value is None else value


class _Verbatim(str):
    """Text that is already safe where it goes."""


def _in_markdown(value: object) -> str:
    """Escape a value so that Markdown shows it as plain text."""
    if isinstance(value, _Verbatim) or not isinstance(value, str):
        return str(_blank_if_none(value))
    return wording.markdown_text(value)


def _in_mermaid(text: str) -> str:
    """Escape text for a Mermaid label, and exempt it from Markdown's escaping."""
    return _Verbatim(wording.mermaid_label(text))


@dataclass
class Axis:
    """Maps values from `low` to `high` onto pixels."""

    low: float
    high: float
    #: The pixels of `low` and of `high`.
    start: float
    end: float

    def __call__(self, value: float) -> float:
        span = self.high / 2 - self.low / 2  # halves, since the whole may overflow
        share = (value / 2 - self.low / 2) / span if span else 0.5
        return round(self.start + min(max(share, -1), 2) * (self.end - self.start), 1)

    def ticks(self, most: int = 6) -> list[tuple[float, str]]:
        """Return the pixel and the label of each round value on the axis."""
        rough = self.high / most - self.low / most
        if rough < max(1e-300, abs(self.high) * 1e-9):
            return [(self(self.low), _tick_label(self.low))]
        power = 10.0 ** math.floor(math.log10(rough))
        gap = next(power * times for times in (1, 2, 5, 10) if power * times >= rough)
        counts = range(math.ceil(self.low / gap), math.floor(self.high / gap) + 1)
        return [(self(count * gap), _tick_label(count * gap)) for count in counts]


def _tick_label(value: float) -> str:
    """Format a number briefly, as in 2.5k or 3M."""
    for unit, amount in (("", 1e12), ("G", 1e9), ("M", 1e6), ("k", 1e3)):
        if abs(value) >= amount:
            return f"{value / amount:.6g}{unit}" if unit else f"{value:.6g}"
    return wording.number(value)


class Chart(NamedTuple):
    x: Axis
    y: Axis

    def path(self, points: Sequence[tuple[int, float]]) -> str:
        """Format points as the coordinates of an SVG polyline."""
        return " ".join(f"{self.x(step):g},{self.y(value):g}" for step, value in points)


def chart(candidates: Sequence[Candidate]) -> Chart | None:
    """Choose the axes for these candidates' curves, or return None if there is nothing to draw.

    They are scaled to the steady levels, so that one wild point does not flatten the rest.
    """
    steady = [point for each in candidates for point in each.steady]
    if len({step for step, _ in steady}) < 2:
        return None
    steps = [step for step, _ in steady] + [c.step for c in candidates if c.step is not None]
    levels = [value for _, value in steady] + [each.score for each in candidates]
    margin = max(levels) / 8 - min(levels) / 8
    logged = [value for each in candidates for _, value in each.logged] + levels
    low, high = max(min(logged), min(levels) - margin), min(max(logged), max(levels) + margin)
    return Chart(Axis(min(steps), max(steps), 64, 780), Axis(low, high, 224, 12))


class Lane(NamedTuple):
    """The horizontal bar of one run in a family tree."""

    member: Member
    left: float
    right: float
    y: int
    #: Where the wire to its parent begins.
    fork: tuple[float, int] | None


def lanes(family: Family) -> tuple[Axis, list[Lane]]:
    """Lay out a family tree with one row for each run. Returns the step axis and the rows."""
    axis = Axis(0, max(1, *(member.end for member in family.members)), 14, 300)
    placed: dict[int | None, Lane] = {}
    for at, member in enumerate(family.members):
        left, parent = axis(member.start), placed.get(member.parent_run_id)
        fork = (min(max(left, parent.left), parent.right), parent.y) if parent else None
        left = max(left, fork[0] + 8) if fork else left
        right = max(axis(member.end), left + 6)
        placed[member.run_id] = Lane(member, left, right, 34 + at * _LANE, fork)
    return axis, list(placed.values())


def width(placed: Sequence[Lane]) -> float:
    """Return the width in pixels of a family tree."""
    return max(300, *(lane.right for lane in placed)) + 24
