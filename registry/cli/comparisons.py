"""Prints the tables of `compare` and `effects`: figures in a row, with names and notes below."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import NamedTuple, TypeVar

from registry.base.comparable import split_by_scale
from registry.base.group_labels import varying_names
from registry.base.wording import counted, printable, short_keys, short_value, value_and_interval
from registry.cli.documents import describe_statistics, metric_columns
from registry.cli.layout import align, line_width, width_of, wrap
from registry.cli.output import remark, say
from registry.results import Effect, Group, LeftOut

_Row = TypeVar("_Row", Group, Effect)
#: If no more settings than this vary, each group shows them all.
_FEW_SETTINGS = 3
#: How many effects a table shows without --all: for each setting, with too few seeds for an
#: interval, and with no measured change.
_MOST_OF_A_SETTING, _MOST_WITHOUT_INTERVAL, _MOST_UNMEASURED = 3, 8, 3
#: The columns that a narrow table can do without, the least useful first.
_MOVABLE = ("its interval", "95% interval", "step", "interval")
_PIPE_WIDTH = 100
_NOTE_INDENT = " " * 6
#: The reasons why a run has no value at any step.
NO_VALUE_REASONS = ("empty", "copy", "no metric")
_REASON_TEXTS = {
    "empty": "with no point and no checkpoint",
    "copy": "as a copy of another",
    "repeat": "with the seed and the curve of another",
    "no metric": "with no value to compare",
    "ends earlier": "that ended before the step",
    "begins later": "that began after the step",
    "unfinished": "that got much less far than the other seeds",
    "not finite": "whose metric was no longer finite",
    "settings changed": "whose settings changed before the step",
    "no counterpart": "with no counterpart",
}


class _AnnotatedRow(NamedTuple):
    """A row of figures, with the names that it is about and notes to print below it."""

    cells: Sequence[str]
    #: These go at the end of the row if there is room, and else below it.
    labels: Sequence[str]
    notes: Sequence[Sequence[str]]


def show_groups(groups: Sequence[Group], *, show_all: bool) -> None:
    """Print one ranking for each set of comparable runs, and how the intervals were found."""
    scales = [found for found in split_by_scale(groups) if any(group.count for group in found)]
    shown = [found[0] for found in scales]
    for found in scales:
        refs = [each.ref for group in found for each in group.measured]
        count, left_out = len(refs), [each for group in found for each in group.left_out]
        refs += [each.ref for each in left_out if each.reason not in NO_VALUE_REASONS]
        total = len(refs)
        if ranking := [group for group in found if group.rank]:
            whom = counted(count, "run") if count == total else f"{count:,} of {total:,} runs"
            _show_heading(found[0], shown, f"the mean over seeds, for {whom}")
            _show_ranking(ranking, show_all)
            _say_wrapped(*describe_statistics(ranking), *_disagreements(ranking))
            _advise_later_step(ranking)
        else:
            why = f"not ranked, since no two of {total:,} runs share a step"
            _show_heading(found[0], shown, why)
            _say_wrapped(*_indented_list([_without_behavior(found[0], r) for r in refs], show_all))
        say()
    if any(group.low is not None for group in groups):
        methods = _describe_methods(groups, "Differences", "all pairs of groups")
        _say_wrapped(f"Intervals: Student's t over seeds. {methods}".rstrip())
    elif any(group.verdict for group in groups):
        _say_wrapped("No group has two seeds, so nothing tells these differences from luck.")


def _show_ranking(ranking: Sequence[Group], show_all: bool) -> None:
    """Print the table of one ranking, with the settings that set each group apart."""
    names = dict(sorted(varying_names(ranking).items()))
    has_leader = len(ranking) > 1 and not ranking[0].caveat
    usual = {} if len(names) <= _FEW_SETTINGS else _most_common_values(ranking, names)
    others = metric_columns(ranking)[1:]
    entries = []
    for at, group in enumerate(ranking):
        cells = [
            str(group.rank),
            str(group.count),
            *value_and_interval(group.score, group.low, group.high),
            *value_and_interval(group.difference, group.difference_low, group.difference_high, "+"),
            group.verdict or ("best" if has_leader else ""),
            *(column.cells[at] for column in others),
        ]
        own = [
            _format_setting(name, group.settings.get(key), show_all)
            for key, name in names.items()
            if key not in usual or group.settings.get(key) != usual[key]
        ]
        runs = [_without_behavior(group, each.ref) for each in group.measured]
        entries.append(_AnnotatedRow(cells, runs, [[*_group_notes(group), *own]]))
    heads = ["rank", "count", "score", "95% interval", "from best", "its interval", "verdict"]
    heads += (f"{column.name} " if column.name in heads else column.name for column in others)
    _show_annotated_rows(heads, "runs", entries, show_all)
    if (against := ranking[-1].against or 1) > 1:
        _say_wrapped(f'Below rank {against}, "best" is that group, the first with several seeds.')
    if rest := [_format_setting(names[k], value, show_all) for k, value in usual.items() if value]:
        _say_wrapped("Unless a group says otherwise:", *_indented_list(rest, show_all, most=3))
    if ranking[0].step is not None and len({group.parent for group in ranking}) > 1:
        _say_wrapped(
            "These began from different weights, so equal steps need not be equal training."
        )


def _disagreements(ranking: Sequence[Group]) -> Iterator[str]:
    """Yield a sentence on each further metric by which another group is ahead of rank 1."""
    for at, first in enumerate(ranking[0].summaries[1:], 1):
        scores = {group.rank: group.summaries[at].score for group in ranking}
        known = {rank: score for rank, score in scores.items() if score is not None}
        if first.direction and first.score is not None:
            top = (min if first.direction == "min" else max)(known, key=known.__getitem__)
            if top != 1:
                yield f"{first.metric} disagrees: by it, the group of rank {top} comes first."


def _most_common_values(ranking: Sequence[Group], keys: Iterable[str]) -> dict[str, str | None]:
    """Return the most common value of each setting, if at least two groups share it."""
    counts = {key: Counter(group.settings.get(key) for group in ranking) for key in keys}
    return {key: value for key in counts for value, n in counts[key].most_common(1) if n > 1}


def _format_setting(name: str, value: str | None, show_all: bool) -> str:
    return f"{name}={_value_text(value, show_all)}"


def _value_text(value: str | None, show_all: bool) -> str:
    """Return a setting's value, shortened unless --all was given."""
    return value if show_all and value else short_value(value)


def _group_notes(group: Group) -> Iterator[str]:
    """Yield notes on a group's parent, its repeated seeds, and settings changed midway."""
    if group.parent:
        yield f"from {group.parent}"
    seeds = [each.seed or each.run_id for each in group.measured]
    if len(set(seeds)) < len(seeds):
        yield f"only {counted(len(set(seeds)), 'seed')}"
    statuses = Counter(each.status for each in group.measured)
    yield from (f"{statuses[name]} {name}" for name in ("failed", "running") if statuses[name])
    if changed := group.changed_settings:
        more = f" and {len(changed) - 1} more" if changed[1:] else ""
        yield f"changed {changed[0].rpartition('.')[2]}{more} midway"


def _advise_later_step(ranking: Sequence[Group]) -> None:
    """Suggest a later --step if a third of the runs trained over twice as long."""
    ends = sorted((each.last_step for group in ranking for each in group.measured), reverse=True)
    later = ends[max(len(ends) // 3, 1)] if len(ranking) > 1 else 0
    if ranking[0].step is not None and later > 2 * ranking[0].step:
        count = sum(end >= later for end in ends)
        _say_wrapped(f"{count:,} of these went on much longer. --step {later} compares them there.")


def show_effects(effects: Sequence[Effect], *, show_all: bool) -> None:
    """Print one table of effects for each set of comparable runs."""
    scales = split_by_scale(effects)
    hidden = 0
    for found in scales:
        _show_heading(found[0], [each[0] for each in scales], "change in steady score")
        shown = found if show_all else _main_effects(found)
        hidden += len(found) - len(shown)
        names = short_keys({key for effect in shown for key in effect.settings})
        heads = ["change", "interval", "step", "pairs", "forks", "verdict"]
        entries = [_effect_row(effect, names, show_all) for effect in shown]
        _show_annotated_rows(heads, "settings", entries, show_all)
        say()
    if methods := _describe_methods(effects, "Intervals", "the effects of each table"):
        _say_wrapped(methods)
    elif any(effect.change is not None for effect in effects):
        _say_wrapped("No change was tried with enough seeds, so nothing tells these from luck.")
    if hidden:
        remark(f"Not shown: {counted(hidden, 'more change')}. --all shows them.")


def _main_effects(effects: Sequence[Effect]) -> list[Effect]:
    """Choose the effects to show without --all, the best supported first."""
    with_interval, counts = [], Counter[tuple[str, ...]]()
    for effect in (effect for effect in effects if effect.low is not None):
        counts[effect.settings] += 1
        if counts[effect.settings] <= _MOST_OF_A_SETTING:
            with_interval.append(effect)
    # The plainest evidence first: in many pairs, and of few settings.
    rest = sorted((e for e in effects if e.low is None), key=lambda e: (-e.pairs, len(e.settings)))
    without_interval = [effect for effect in rest if effect.change is not None]
    unmeasured = [effect for effect in rest if effect.change is None]
    return with_interval + without_interval[:_MOST_WITHOUT_INTERVAL] + unmeasured[:_MOST_UNMEASURED]


def _effect_row(effect: Effect, names: dict[str, str], show_all: bool) -> _AnnotatedRow:
    """Build an effect's table row, labelled with the settings that changed."""
    is_measured = effect.change is not None
    cells = [
        *value_and_interval(effect.change, effect.low, effect.high, "+"),
        f"{effect.step:,}" if is_measured else "",
        str(effect.pairs or ""),
        str(effect.forks or ""),
        effect.verdict if is_measured else "not measured",
    ]
    changes = [
        f"{names[key]}: {_value_text(before, show_all)} -> {_value_text(after, show_all)}"
        for key, before, after in zip(effect.settings, effect.before, effect.after, strict=True)
    ]
    notes = [_evidence_note(effect, show_all)] if show_all or effect.low is None else []
    if len(changes) == 1:
        return _AnnotatedRow(cells, changes, notes)
    return _AnnotatedRow(cells, [f"{len(changes)} together"], [changes, *notes])


def _evidence_note(effect: Effect, show_all: bool) -> list[str]:
    """Name the runs on each side of an effect, or say why it could not be measured."""
    if effect.change is None:
        causes = sorted(effect.left_out, key=lambda each: each.reason == "no counterpart")
        return [f"{_without_behavior(effect, each.ref)} {each.detail}" for each in causes[:1]]
    sides = [
        [_without_behavior(effect, ref) for ref in s]
        for s in (effect.runs_before, effect.runs_after)
    ]
    before, after = (
        ", ".join(runs) if show_all or not runs[1:] else f"{runs[0]} and {len(runs) - 1:,} more"
        for runs in sides
    )
    return [f"runs: {before} -> {after}"]


def show_left_out(left_out: Iterable[LeftOut], *, show_all: bool) -> None:
    """List the runs that did not count on standard error, grouped by reason."""
    by_reason: dict[str, dict[str, str]] = defaultdict(dict)
    for each in left_out:
        by_reason[each.reason].setdefault(each.ref, each.detail)
    for reason, why in _REASON_TEXTS.items():
        if found := sorted(by_reason[reason].items()):
            lines = [f"  {ref} {detail}" for ref, detail in found]
            if not show_all and len(found) > 2:
                lines = _indented_list([ref for ref, _ in found], show_all)
            _say_wrapped(f"Left out: {counted(len(found), 'run')} {why}.", *lines, to=remark)


def _show_heading(row: _Row, rows: Sequence[_Row], what: str) -> None:
    """Print a table's metric and task, and its project and framework if those vary."""
    owner: list[str | None] = [
        row.project if any(other.project != row.project for other in rows) else None,
        row.framework if any(other.framework != row.framework for other in rows) else None,
        row.behavior,
        row.task,
        row.objective,
    ]
    better = f"{'lower' if row.direction == 'min' else 'higher'} is better"
    about = f"{row.metric} ({better}): {what}" if row.metric else "no score"
    _say_wrapped(", ".join(filter(None, [*owner, about])))


def _describe_methods(rows: Sequence[Group | Effect], subject: str, among: str) -> str:
    """Return a sentence that names the statistical tests behind the intervals."""
    methods = ", ".join(sorted({row.method for row in rows if row.method}))
    if not methods:
        return ""
    return f"{subject}: {methods}, at 95% for {among} at once (Bonferroni)."


def _without_behavior(row: Group | Effect, ref: str) -> str:
    """Drop the /BEHAVIOR from a REF, since the table's heading names it."""
    return ref.removesuffix(f"/{row.behavior}") if row.behavior else ref


def _show_annotated_rows(
    heads: Sequence[str], label: str, entries: Sequence[_AnnotatedRow], show_all: bool
) -> None:
    """Print a table whose rows have lists of names and notes. Long lists are cut short.

    Empty columns are left out. Those in `_MOVABLE` go below their rows until the rest fit.
    """
    cells = zip(heads, *(entry.cells for entry in entries), strict=True)
    columns = {column[0]: column for column in cells if any(column[1:])}
    moved = []
    for name in _MOVABLE:
        if name in columns and len(_aligned(columns)[0]) > _page_width():
            moved.append(columns.pop(name))
    head, *lines = _aligned(columns)
    labels = [_comma_lines(entry.labels, _page_width() - len(head) - 2, 1)[0] for entry in entries]
    fits = [
        width_of(f"{head}  {text}") <= _page_width() and not (show_all and entry.labels[1:])
        for text, entry in zip(labels, entries, strict=True)
    ]
    if 2 * sum(fits) <= len(fits):
        fits = [False] * len(fits)
    has_heading = any(fits) and len(f"{head}  {label}") <= _page_width()
    _say_wrapped(f"{head}  {label}" if has_heading else head.rstrip())
    for at, (entry, line) in enumerate(zip(entries, lines, strict=True)):
        _say_wrapped(f"{line}  {labels[at]}" if fits[at] else line.rstrip())
        figures = [f"{column[0]} {column[at + 1]}" for column in moved if column[at + 1]]
        for items in filter(None, [figures, () if fits[at] else entry.labels, *entry.notes]):
            _say_wrapped(*_indented_list(items, show_all, _NOTE_INDENT))


def _say_wrapped(*texts: str, to: Callable[[str], None] = say) -> None:
    """Print each text wrapped to the page, with a hanging indent."""
    for text in texts:
        for line in wrap(printable(text), _page_width(), len(text) - len(text.lstrip()) + 2):
            to(line)


def _indented_list(
    items: Sequence[str], show_all: bool, indent: str = "  ", most: int = 2
) -> list[str]:
    """Format items as an indented, comma-separated list. Without --all, it has `most` lines."""
    lines = _comma_lines(items, _page_width() - len(indent), None if show_all else most)
    return [indent + line for line in lines]


def _comma_lines(items: Sequence[str], width: int, most: int | None) -> list[str]:
    """Join items with commas into at most `most` lines, ending in "+N more" if cut."""
    lines = [printable(items[0])]
    for at, item in enumerate(map(printable, items[1:]), 1):
        is_last = len(lines) == most
        after = ""
        if at + 1 < len(items):
            after = f", +{len(items)} more" if is_last else ","
        if width_of(f"{lines[-1]}, {item}{after}") <= width:
            lines[-1] += f", {item}"
        elif is_last:
            lines[-1] += f", +{len(items) - at} more"
            break
        else:
            lines[-1:] = [lines[-1] + ",", item]
    return lines


def _aligned(columns: dict[str, tuple[str, ...]]) -> list[str]:
    """Pad the cells into lines of one length, with the heading first."""
    lines = align(list(zip(*columns.values(), strict=True)), (n != "verdict" for n in columns))
    width = max(map(len, lines))
    return [line.ljust(width) for line in lines]


def _page_width() -> int:
    return line_width() or _PIPE_WIDTH
