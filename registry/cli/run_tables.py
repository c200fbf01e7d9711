"""Prints runs and checkpoints, as lists and one in full, with marks on inexact numbers."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import groupby
from typing import Any

import click

from registry.base.comparable import Scale
from registry.base.wording import format_value
from registry.cli.output import (
    PrefixedNumber,
    remark,
    say,
    show_rows,
    show_table,
    warn,
)
from registry.results import Details, Rows

_BETTER = {"max": ", higher is better", "min": ", lower is better", None: ""}
#: Each score's field, and the one that says whether it was taken from the curve.
_IS_BORROWED = {
    "score": "is_score_borrowed",
    "best_score": "is_score_borrowed",
    "final_score": "is_final_score_borrowed",
}
_MOST_CHECKPOINTS = 20
#: With more libraries than this, they share a line.
_MOST_VERSIONS = 8
_SCORES = {*_IS_BORROWED, "steady_score"}


def ranking_field(sort: str, **fields: str) -> str | None:
    """Return the field that `sort` ranks by. `fields` maps sort keys to field names."""
    return next((fields[key] for key in _sort_keys(sort) if key in fields), None)


def columns_in_sort(sort: str, columns: str) -> list[str]:
    """Return those of `columns` that are sort keys."""
    keys = _sort_keys(sort)
    return [name for name in columns.split() if name in keys]


def _sort_keys(sort: str) -> list[str]:
    """Return the names in a `--sort` text, without their minus signs."""
    return [key.strip().removeprefix("-") for key in sort.split(",")]


def _fields_from_curve(row: Any) -> list[str]:
    """Return the row's score fields whose value was taken from the curve."""
    scored = (field for field in _IS_BORROWED if getattr(row, field, None) is not None)
    return [field for field in scored if getattr(row, _IS_BORROWED[field], False)]


def _with_marks(row: Any) -> Any:
    """Copy a row for display, with "~" on scores from the curve and "at least" on hours."""
    cells = {field: PrefixedNumber(getattr(row, field), "~") for field in _fields_from_curve(row)}
    if getattr(row, "is_partly_timed", False):
        cells["active_hours"] = PrefixedNumber(row.active_hours, "at least ")
    if row.steady_error:
        cells["steady_error"] = PrefixedNumber(float(f"{row.steady_error:.2g}"))
    return replace(row, **cells)


def _mark_legend(rows: Sequence[Any]) -> str:
    """Return the explanation of "~" if any of these rows has that mark, else ""."""
    text = "~ marks a score taken from the nearest point of the curve, for want of its own."
    return text if any(map(_fields_from_curve, rows)) else ""


def show_scored(
    rows: Rows[Any],
    columns: str,
    always: Sequence[str],
    *,
    optional: str,
    score: str | None,
    sort: str,
) -> None:
    """Print one or more runs or checkpoints, and explain the marks in the table.

    If they are ranked by the field `score`, each set of comparable scores gets its own table.
    """

    def scale_of(row: Any) -> Scale | None:
        is_scored = score is not None and getattr(row, score) is not None
        return Scale.of_score(row) if is_scored else None

    steady = "steady " if score == "steady_score" else ""
    for at, (scale, group) in enumerate(groupby(rows, scale_of)):
        part = Rows(type(rows[0]), map(_with_marks, group))
        if at:
            say()
        if scale:
            metric = part[0].score_curve or part[0].score_name
            on_task = f" on {scale.task}" if scale.task else ""
            on_task += f" with {scale.objective}" if scale.objective else ""
            say(f"By {steady}{metric}{on_task}{_BETTER[scale.direction]}:")
        elif score:
            say(f"Without a {steady}score:")
        show_rows(part, "table", columns, always=always, optional=optional)
    warn(rows.warnings)
    remark(_mark_legend(rows))
    if "is_short" in columns and any(row.is_short for row in rows):
        remark("is_short marks runs too short to judge beside the others of their project.")
    metrics = {(row.score_key, row.score_direction) for row in rows if row.score_key}
    if not score and len(metrics) > 1 and _SCORES.intersection(_sort_keys(sort)):
        remark("These scores measure different things. --sort steady or score ranks each apart.")


def show_details(found: Details) -> None:
    """Print everything about a run or a checkpoint, section by section."""
    run, selected = found.run, found.selected
    say(selected.ref if selected else run.ref, bold=True)
    _show_fields(run, "run_id project location host framework status failure presence")
    _show_fields(run, "started_at ended_at")
    _show_pairs({"is_empty": run.is_empty or None, **found.provenance})
    _show_fields(found, "git_clean exit_status")
    versions = found.versions
    if len(versions) > _MOST_VERSIONS:
        versions = {"versions": ", ".join(map(" ".join, versions.items()))}
    _show_pairs(versions | {f"lesson of {k}": v for k, v in found.lessons.items()})
    if selected is not None:
        _show_heading("Checkpoint")
        _show_fields(selected.checkpoint, "checkpoint_id step score score_name steady_score")
        _show_fields(selected.checkpoint, "steady_error created_at is_best")
        _show_fields(selected.checkpoint, "is_final on_disk is_kept is_resumable weights_digest")
        _show_section("Files", selected.files, "location format size on_disk sha256")
    else:
        behaviors = list(map(_with_marks, found.behaviors))
        _show_section("Training", behaviors, "behavior trainer elo steps total_steps active_hours")
        scored = [b for b in behaviors if b.score_name or b.steady_score is not None]
        _show_section(
            "Scores",
            scored,
            "behavior steady_score steady_error steady_step best_score best_step score_name "
            "final_score score_curve score_direction",
        )
        for each in scored:
            if each.remark:
                say(f"  {each.remark}")
        if run.is_short:
            say("  It is too short to judge beside the other runs of its project.")
        _show_section(
            "Launches",
            found.launches,
            "behavior launch started_at ended_at first_step last_step changes",
        )
        saved = found.checkpoints
        steady = {(each.behavior, each.steady_step) for each in found.behaviors}
        shown = [
            c
            for at, c in enumerate(saved)
            if at >= len(saved) - _MOST_CHECKPOINTS or c.is_best or (c.behavior, c.step) in steady
        ]
        which = "step epoch file" if any("@#" in c.ref for c in shown) else "step"
        title = "Checkpoints"
        if len(shown) < len(saved):
            title += f" ({len(shown)} of {len(saved)})"
        _show_section(
            title,
            list(map(_with_marks, shown)),
            f"behavior {which} score steady_score is_best is_final is_stray on_disk is_kept size",
        )
        if text := _mark_legend([*scored, *shown]):
            say(f"  {text}")
    _show_section(
        "Parents",
        found.parents,
        "behavior parent_ref parent_step kind certainty reference evidence",
    )
    _show_section("Inputs", found.inputs, "kind ref location size")
    changes = [change for edge in found.parents for change in edge.changes]
    _show_section("Changed since the parent", changes, "key before after")
    _show_section("Children", found.children, "behavior child_ref parent_step kind certainty")
    for manifest in found.manifests:
        _show_heading("Manifest")
        _show_fields(manifest, "location checkpoint_ref policy_hash policy_strict policy_migration")
        _show_fields(manifest, "critic_strict optimizer_state_entries accelerator_precision")
        _show_fields(manifest, "noise_requested_std noise_frozen noise_units")
        _show_pairs(
            {"noise_dimensions": len(manifest.noise_after or manifest.noise_before) or None}
        )
    _show_section(
        "Optimizer groups",
        found.optimizer_groups,
        "step optimizer position name lr parameters parameters_exact",
    )
    if selected is None:
        _show_section(
            "Settings", [s for s in found.settings if s.value is not None], "behavior key value"
        )
        if metrics := sorted({name for behavior in found.behaviors for name in behavior.metrics}):
            _show_heading("Metrics")
            say(f"  {', '.join(metrics)}")
    _show_section(
        "Evaluations",
        found.evaluations,
        "ref benchmark value standard_error direction actor source",
    )
    _show_section("Aliases", found.aliases, "alias ref set_at actor")
    _show_section("Tags", found.tags, "text ref")
    _show_section("Notes", found.notes, "note_id created_at ref actor text")
    _show_section("Findings", found.findings, "severity rule message")
    _show_section("Files that were skipped", found.problems, "location cause")
    _show_section("Not read", found.unread, "location kind")


def _show_heading(title: str) -> None:
    click.secho(f"\n{title}", bold=True, underline=True)


def _show_fields(result: Any, names: str) -> None:
    """Print the named attributes of a result, one per line."""
    _show_pairs({name: getattr(result, name) for name in names.split()})


def _show_pairs(pairs: dict[str, Any]) -> None:
    """Print each name and its value on a line, skipping None."""
    for name, value in pairs.items():
        if value is not None:
            say(f"  {name:<24} {format_value(value)}")


def _show_section(title: str, rows: Sequence[Any], columns: str) -> None:
    """Print a titled table without its empty columns, or nothing if there are no rows."""
    names = [n for n in columns.split() if any(getattr(r, n) not in (None, ()) for r in rows)]
    if names:
        _show_heading(title)
        show_table(names, [[getattr(row, name) for name in names] for row in rows], "  ")
