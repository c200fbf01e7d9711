"""Draws a comparison or a curve with matplotlib, at the size of a figure in a paper."""

import io
import textwrap
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import matplotlib
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from registry.base import locations
from registry.base.comparable import split_by_scale
from registry.base.group_labels import group_labels, scale_label
from registry.base.masking import masked
from registry.base.wording import counted, printable
from registry.errors import InvalidInputError
from registry.export.own_files import write_own_file
from registry.results import BandPoint, Group, Point, Summary

#: Only a file that has this among its metadata is overwritten.
_MARK = "Drawn by sql-experiment-registry"
_MARK_FIELDS = {"png": "Software", "svg": "Creator", "pdf": "Creator"}
#: Okabe and Ito's colours, which colour-blind readers can tell apart.
_COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000")
_DASHES = ("-", "--", "-.", ":")
_MOST_GROUPS, _MOST_RANKINGS = 14, 6
_LINE_INCHES = 0.18
#: A legend goes beside its panel, where it covers no data.
_BESIDE: Any = {"loc": "upper left", "bbox_to_anchor": (1, 1)}
_STYLE: Any = {
    "font.size": 9,
    "axes.titlesize": 9,
    "legend.fontsize": 8,
    "legend.title_fontsize": 8,
    "legend.frameon": False,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "text.parse_math": False,  # a name may have a $ in it
    "pdf.fonttype": 42,  # publishers refuse the default, Type 3
}


def write(figure: Figure, target: str) -> None:
    """Save a figure in the format that the target's name gives."""
    form = Path(target).suffix.lower().removeprefix(".")
    if form not in _MARK_FIELDS or locations.is_url(target):
        raise InvalidInputError(
            f"A figure is a local file x.png, x.svg or x.pdf, not {masked(target)}."
        )
    data, metadata = io.BytesIO(), {_MARK_FIELDS[form]: _MARK}
    with matplotlib.rc_context(_STYLE):
        figure.savefig(data, format=form, dpi=200, metadata=metadata, bbox_inches="tight")
    write_own_file(target, data.getvalue(), "figure of ours", lambda old: _MARK.encode() in old)


@matplotlib.rc_context(_STYLE)
def of_groups(groups: Sequence[Group]) -> Figure:
    """Draw a row of panels for each ranking, with a panel for each metric."""
    rankings = split_by_scale(group for group in groups if group.summaries)
    if not 0 < len(rankings) <= _MOST_RANKINGS:
        raise InvalidInputError(
            f"A figure shows 1 to {_MOST_RANKINGS} rankings, and these runs make {len(rankings)}."
        )
    columns = len(rankings[0][0].summaries)
    labelled = [
        [textwrap.fill(printable(label), 40) for label in group_labels(ranking[:_MOST_GROUPS])]
        for ranking in rankings
    ]
    # Each group's row must have room for the longest label.
    lines = max(len(labels) * (label.count("\n") + 1) for labels in labelled for label in labels)
    height = max(3, 1 + _LINE_INCHES * lines)
    figure = Figure(figsize=(2.5 + 3.5 * columns, height * len(rankings)), layout="constrained")
    rows = figure.subplots(len(rankings), columns, squeeze=False)
    for ranking, labels, panels in zip(rankings, labelled, rows, strict=True):
        shown = ranking[:_MOST_GROUPS]
        has_legend = has_labels = False
        for at, axes in enumerate(panels):
            summaries = [group.summaries[at] for group in shown]
            if any(each.band[1:] for each in summaries):
                _draw_curves(axes, summaries, labels, has_legend=not has_legend)
                has_legend = True
            else:
                _draw_dots(axes, summaries, [""] * len(labels) if has_labels else labels)
                has_labels = True
        title = [scale_label(ranking[0]) if rankings[1:] else "", ranking[0].caveat]
        if ranking[_MOST_GROUPS:]:
            title.append(f"The first {_MOST_GROUPS} of {len(ranking):,} groups")
        panels[0].set_title("\n".join(textwrap.fill(printable(t), 60) for t in title if t))
    return figure


def _draw_curves(
    axes: Axes, summaries: Sequence[Summary], labels: Sequence[str], *, has_legend: bool
) -> None:
    """Draw each group's mean smoothed curve, in the band of its 95% interval."""
    lines = [_draw_band(axes, each.band, at) for at, each in enumerate(summaries)]
    _label_steps(axes, summaries[0].metric)
    if has_legend:
        named = [f"{label} (n={len(s.scores)})" for label, s in zip(labels, summaries, strict=True)]
        title = "Smoothed mean of n seeds,\nwith its 95% interval"
        axes.legend(lines, named, title=title, alignment="left", **_BESIDE)


def _draw_band(axes: Axes, band: Sequence[BandPoint], at: int) -> Any:
    """Draw a mean and its interval in the style of the group at that position. Returns the line."""
    colour, dashes = _COLOURS[at % len(_COLOURS)], _DASHES[at % len(_DASHES)]
    ends = [(p.step, p.low, p.high) for p in band if p.low is not None and p.high is not None]
    if ends:
        at_steps, lows, highs = zip(*ends, strict=True)
        axes.fill_between(at_steps, lows, highs, color=colour, alpha=0.16, linewidth=0)
    steps, levels = [p.step for p in band], [p.steady_score for p in band]
    return axes.plot(steps, levels, color=colour, linestyle=dashes, linewidth=1.4)[0]


def _draw_dots(axes: Axes, summaries: Sequence[Summary], labels: Sequence[str]) -> None:
    """Draw a row for each group: its seeds as rings, and their mean with its 95% interval."""
    for at, each in enumerate(summaries):
        colour = _COLOURS[at % len(_COLOURS)]
        axes.plot(each.scores, [at + 0.2] * len(each.scores), "o", color=colour, mfc="none", ms=4)
        if each.low is not None and each.high is not None:
            axes.plot([each.low, each.high], [at, at], "|-", color=colour)
        if each.score is not None:
            axes.plot(each.score, at, "o", color=colour)
    axes.set_yticks(range(len(labels)), labels)
    axes.set_ylim(len(labels) - 0.4, -0.6)
    axes.set_xlabel(f"{printable(summaries[0].metric)}\nmean and 95% interval; rings are seeds")
    axes.grid(axis="x", alpha=0.25)


def _label_steps(axes: Axes, metric: str) -> None:
    """Label a plot's axes with "step" and the metric, and add whole-number ticks and a grid."""
    axes.set(xlabel="step", ylabel=printable(metric))
    axes.xaxis.set_major_locator(MaxNLocator("auto", integer=True, steps=[1, 2, 5, 10]))
    axes.grid(alpha=0.25)


@matplotlib.rc_context(_STYLE)
def of_curve(points: Sequence[Point], seeds: Group | None) -> Figure:
    """Draw a curve's logged points run by run, over the band of its run's seeds if it has any."""
    figure = Figure(figsize=(6, 3), layout="constrained")
    axes = figure.subplots()
    stretches = defaultdict(list)
    for point in points:
        stretches[point.run, point.launch if point.abandoned else None].append(point)
    lines, labels = [], []
    if seeds:
        lines.append(_draw_band(axes, seeds.band, 0))
        count = counted(len(seeds.summaries[0].scores), "seed")
        labels.append(f"Smoothed mean of {count},\nwith its 95% interval")
    for (run, abandoned), own in stretches.items():
        values = [float("nan") if p.value is None else p.value for p in own]
        colour = "grey" if abandoned else _COLOURS[len(lines) % len(_COLOURS)]
        marker = "." if len(own) <= 50 else ""
        lines += axes.plot([p.total_step for p in own], values, marker=marker, color=colour, lw=1)
        labels.append(printable(f"{run}, abandoned" if abandoned else run))
    _label_steps(axes, points[-1].name)
    axes.legend(lines, labels, **_BESIDE)
    return figure
