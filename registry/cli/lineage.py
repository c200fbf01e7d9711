"""Commands that trace where a model came from: lineage, diff, which, similar and verify."""

import os
import re
from collections.abc import Sequence
from functools import partial
from itertools import groupby
from typing import TYPE_CHECKING, Any

import click

from registry.base.wording import counted, format_value, mermaid_label, printable
from registry.cli.common import FORMATS, format_choice, format_option, open_registry
from registry.cli.output import remark, show_rows, write_data
from registry.errors import AmbiguousError, NotFoundError

if TYPE_CHECKING:
    from registry.api import Registry
    from registry.results import Edge, Rows


def show_edges(edges: "Rows[Edge]", form: str, empty: str) -> None:
    """Print lineage edges, with their changes if they have any, and else their evidence."""
    names = "depth child_ref behavior parent_ref parent_step kind weight certainty"
    if any(edge.parent_run_id is None for edge in edges):
        names += " is_external reference"
    names += " parent_value parent_value_step child_value child_value_step"
    last = "changes" if any(edge.changes for edge in edges) else "evidence"
    minor = "parent_value_step child_value_step"
    show_rows(edges, form, f"{names} {last}", optional=minor, empty=empty)


@click.command()
@click.argument("ref")
@click.option("--descendants", is_flag=True, help="What came from it, in place of its ancestors.")
@click.option("--family", is_flag=True, help="Its ancestors, and all that came from them.")
@click.option(
    "--changes", is_flag=True, help="The settings and optimizer groups that each hop changed."
)
@click.option("--benchmark", help="Its last result before each fork, and in the child.")
@format_choice([*FORMATS, "dot", "mermaid"], "Rows, or a graph.")
def lineage(
    ref: str, descendants: bool, family: bool, changes: bool, benchmark: str | None, form: str
) -> None:
    """Show ancestors with their evidence. REF may be a stray model file."""
    if descendants and family:
        raise click.UsageError("Give --descendants or --family, not both.")
    registry = open_registry()
    direction: Any = "family" if family else "descendants" if descendants else "ancestors"
    walk = partial(registry.lineage, direction=direction, changes=changes, benchmark=benchmark)
    try:
        edges = walk(ref)
    except NotFoundError:
        if not os.path.isfile(ref):
            raise
        edges = walk(ref := _find_source_checkpoint(registry, ref))
    if not edges and os.path.isfile(ref) and _holds_only_models(registry, ref):
        if len(registry.which(ref)) > 1:
            edges = walk(ref := _find_source_checkpoint(registry, ref))
    if form in ("dot", "mermaid"):
        write_data(_as_dot(edges, ref) if form == "dot" else _as_mermaid(edges, ref))
    else:
        lacking = "descendants" if descendants else "parent"
        show_edges(edges, form, f"{ref} has no {lacking} on record.")
    if not descendants:
        _show_suggestions(registry, ref, benchmark)


def _show_suggestions(registry: "Registry", ref: str, benchmark: str | None) -> None:
    """Print the likely parents of each run where the lineage ends, with their commands."""
    for child, own in groupby(registry.suggested_parents(ref), lambda each: each.child_ref):
        remark(
            f"The parent of {child} is unknown. These have the nearest weights, which is no proof:"
        )
        for each in own:
            results = registry.evaluations(each.parent_ref) if benchmark else []
            values = [f", {benchmark} {r.value:g}" for r in results if r.benchmark == benchmark]
            remark(f"  {each.command}  # {each.distance:.2%} away{''.join(values[-1:])}")


def _holds_only_models(registry: "Registry", ref: str | int) -> bool:
    """Return whether a run has no launches and no settings, like a deployment folder."""
    found = registry.show(ref)
    return found.run.kind == "model" or not (found.launches or found.settings)


def _find_source_checkpoint(registry: "Registry", file: str) -> str:
    """Return the REF of the checkpoint that a model file was copied from."""
    found = registry.which(file)
    matches = [match for match in found if not _holds_only_models(registry, match.run_id)] or found
    if not matches:
        raise _no_match_error(file)
    if len({match.run_id for match in matches}) > 1:
        refs = [match.ref for match in matches]
        raise AmbiguousError(f"{file} matches {', '.join(refs)}. Give one of these.", refs)
    remark(f"{file} is {matches[0].ref}, by {matches[0].match}.")
    return matches[0].ref


def _no_match_error(file: str) -> NotFoundError:
    return NotFoundError(
        f"{file} matches no checkpoint, by hash or by weights. "
        "Ingest the folder that it came from, without --no-hash."
    )


Arrow = tuple[str, str, list[str], bool]  # from, to, the label's lines, and whether it is inferred


def _graph(edges: "Sequence[Edge]", ref: str) -> tuple[dict[str, str], list[Arrow]]:
    """Return each node's label by id, and the arrows. With no edges, `ref` is the only node."""
    nodes = {} if edges else {"n0": ref}
    has_several_behaviors = len({edge.behavior for edge in edges}) > 1
    arrows = []
    for edge in edges:
        child = f"n{edge.child_run_id}"
        parent = f"u{edge.edge_id}" if edge.parent_run_id is None else f"n{edge.parent_run_id}"
        absent = f"{edge.reference} ({'external' if edge.is_external else 'not found'})"
        nodes |= {parent: edge.parent_ref or absent, child: edge.child_ref}
        label = [edge.kind if edge.parent_step is None else f"{edge.kind} at {edge.parent_step}"]
        if edge.weight is not None:
            label.append(f"weight {edge.weight:.4g}")
        if has_several_behaviors and edge.behavior:
            label.append(edge.behavior)
        if edge.certainty != "declared":
            label.append(edge.certainty)
        if (edge.parent_value, edge.child_value) != (None, None):
            before, after = format_value(edge.parent_value), format_value(edge.child_value)
            label.append(f"{before or '?'} to {after or '?'}")
        label += map(format_value, edge.changes[:5])
        arrows.append((parent, child, label, edge.certainty == "inferred"))
    return nodes, arrows


def _as_dot(edges: "Sequence[Edge]", ref: str) -> str:
    """Return the edges as a Graphviz graph, with inferred edges dashed."""

    def quoted_label(*lines: str) -> str:
        escaped = (re.sub(r'["\\]', r"\\\g<0>", printable(s)).replace("&", "&amp;") for s in lines)
        return '"' + "\\n".join(escaped) + '"'

    nodes, arrows = _graph(edges, ref)
    lines = ["digraph lineage {", "  rankdir=LR;", "  node [shape=box];"]
    lines += [f"  {node} [label={quoted_label(name)}];" for node, name in nodes.items()]
    for parent, child, label, is_inferred in arrows:
        style = ", style=dashed" if is_inferred else ""
        lines.append(f"  {parent} -> {child} [label={quoted_label(*label)}{style}];")
    return "\n".join([*lines, "}", ""])


def _as_mermaid(edges: "Sequence[Edge]", ref: str) -> str:
    """Return the edges as a Mermaid flowchart, with inferred edges dotted."""

    def quoted_label(*lines: str) -> str:
        return '"' + "<br>".join(map(mermaid_label, lines)) + '"'

    nodes, arrows = _graph(edges, ref)
    lines = ["flowchart LR", *(f"  {node}[{quoted_label(name)}]" for node, name in nodes.items())]
    for parent, child, label, is_inferred in arrows:
        lines.append(
            f"  {parent} {'-.->' if is_inferred else '-->'}|{quoted_label(*label)}| {child}"
        )
    return "\n".join([*lines, ""])


@click.command()
@click.argument("ref")
@click.argument("other", required=False, metavar="[REF]")
@format_option
def diff(ref: str, other: str | None, form: str) -> None:
    """Compare settings, optimizer groups, tensors and versions. One REF: against its parent."""
    show_rows(open_registry().diff(ref, other), form, empty="Nothing on record differs.")


@click.command()
@click.argument("file")
@format_option
def which(file: str, form: str) -> None:
    """Find the checkpoint that a model file is a copy of, even renamed or converted."""
    matches = open_registry().which(file)
    if matches or form != "table":
        show_rows(matches, form, "ref match location", always=["on_disk"])
    if not matches:
        raise _no_match_error(file)
    if len({match.run_id for match in matches if match.match == "sha256"}) > 1:
        remark("Several runs hold it. Equal bytes don't say which one it was taken from.")


@click.command()
@click.argument("ref")
@click.option("--limit", type=click.IntRange(min=1), default=20, show_default=True, help="Rows.")
@format_option
def similar(ref: str, limit: int, form: str) -> None:
    """List runs with similar weights. That shows a family, and makes no edge."""
    found = open_registry().similar(ref, limit=limit)
    show_rows(found, form, "ref similarity distance relation", empty="No run has similar weights.")


@click.command()
@click.argument("ref")
@format_option
def verify(ref: str, form: str) -> None:
    """Hash the files of a checkpoint or a run. Exits with 1 unless they match the record."""
    files = open_registry().verify(ref)
    show_rows(files, form, "state location size sha256", empty=f"{ref} has no files on disk.")
    if not files:
        raise click.ClickException("It could not be verified.")
    if failed := sum(file.state not in ("ok", "kept") for file in files):
        raise click.ClickException(f"{counted(failed, 'file')} could not be verified.")


COMMANDS = [lineage, diff, which, similar, verify]
