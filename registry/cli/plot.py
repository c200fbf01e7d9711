"""Plots a curve in the terminal, in braille dots or, where those cannot be written, in ASCII."""

import shutil
import sys
from collections.abc import Sequence
from itertools import groupby, pairwise

import click

from registry.base.wording import format_value, printable
from registry.cli.layout import line_width, wrap
from registry.cli.output import say
from registry.results import Point

_ROWS = 16
#: The bit of each dot of a braille cell, by column and row.
_DOTS = ((0x01, 0x02, 0x04, 0x40), (0x08, 0x10, 0x20, 0x80))
_COLOURS = ("cyan", "yellow", "green", "magenta")


def show_plot(points: Sequence[Point]) -> None:
    """Plot the points with one colour per launch, and print a legend with each range."""
    last = points[-1]
    say(f"{last.name} of {last.run}" + (f" ({last.behavior})" if last.behavior else ""))
    stretches: dict[tuple[int, int, bool], list[Point]] = {}
    for key, stretch in groupby(points, lambda p: (p.run_id, p.launch, p.abandoned)):
        stretches.setdefault(key, []).extend(stretch)
    lines = [
        [(p.total_step, p.value) for p in s if p.value is not None] for s in stretches.values()
    ]
    if any(lines):
        _draw(lines)
    for at, own in enumerate(stretches.values()):
        first, numbers = own[0], [p.value for p in own if p.value is not None]
        text = f"{first.run}, launch {first.launch}{' (abandoned)' if first.abandoned else ''}: "
        text += f"steps {first.step} to {own[-1].step}"
        if numbers:
            low, high, end = map(format_value, (min(numbers), max(numbers), numbers[-1]))
            text += f", min {low}, max {high}, last {end}"
        if not_finite := len(own) - len(numbers):
            text += f", {not_finite} not finite"
        text = printable(text)
        click.secho("  -- ", fg=_COLOURS[at % len(_COLOURS)], nl=False)
        click.echo("\n     ".join(wrap(text, width - 5) if (width := line_width()) else [text]))


def _draw(lines: list[list[tuple[int, float]]]) -> None:
    """Print the lines on a shared grid, with the ends of both axes labelled."""
    steps, numbers = zip(*(point for line in lines for point in line), strict=True)
    left, right, low, high = min(steps), max(steps), min(numbers), max(numbers)
    labels = {0: f"{high:.4g}", _ROWS - 1: f"{low:.4g}"}
    margin = max(map(len, labels.values()))
    columns = max(20, min(shutil.get_terminal_size().columns, 120) - margin - 3)

    def dot_position(step: int, value: float) -> tuple[int, int]:
        x = (step - left) / (right - left) if right > left else 0.5
        y = (high / 2 - value / 2) / span if (span := high / 2 - low / 2) else 0.5
        return round(x * (2 * columns - 1)), round(y * (4 * _ROWS - 1))

    cells: dict[tuple[int, int], tuple[int, int]] = {}
    for at, line in enumerate(lines):
        dots = [dot_position(*point) for point in line]
        for (x0, y0), (x1, y1) in set(pairwise(dots[:1] + dots)):
            length = max(abs(x1 - x0), abs(y1 - y0), 1)
            for i in range(length + 1):
                x, y = x0 + round((x1 - x0) * i / length), y0 + round((y1 - y0) * i / length)
                bits, _ = cells.get((x // 2, y // 4), (0, at))
                cells[x // 2, y // 4] = bits | _DOTS[x % 2][y % 4], at
    has_braille = (sys.stdout.encoding or "").lower().startswith("utf")
    for row in range(_ROWS):
        text = ""
        for column in range(columns):
            bits, at = cells.get((column, row), (0, 0))
            mark = chr(0x2800 + bits) if has_braille else "*"
            text += click.style(mark, fg=_COLOURS[at % len(_COLOURS)]) if bits else " "
        click.echo(f"{labels.get(row, ''):>{margin}} |{text.rstrip()}")
    say(f"{'':>{margin}} +{'-' * columns}")
    say(f"{'':>{margin}}  {left}{right:>{columns - len(str(left))}}")
