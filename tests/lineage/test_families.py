"""The families that real tools made, against what is known of them."""

import json

import pytest

from registry import Registry

TREES = ["families", "post-training", "adapters"]


def true_edges(tree):
    """Each as child, parent folder, step or None, weight or None, and whether it can be found."""
    truth = json.loads((tree / "truth.json").read_text())
    if "edges" in truth:
        for edge in truth["edges"]:
            parent, _, step = edge["parent"].partition("/checkpoint-")
            is_traced = edge["recoverable_from"] in ("declared", "arithmetic")
            yield edge["child"], parent, int(step) if step else None, edge.get("weight"), is_traced
        return
    for child, model in truth["models"].items():
        for parent in model["parents"]:
            weight = 0.5 if parent["kind"] == "averaged 0.5" else None
            is_traced = parent["kind"] != "initialized" or child == "dpo-on-adapter"
            yield child, parent["folder"], parent["step"], weight, is_traced


def found_edges(registry, results):
    """Each as child, parent, step, weight, and whether that is the parent's last step."""
    query = """SELECT c.location, p.location, e.parent_step, e.weight, e.parent_step = s.steps
        FROM lineage_edges e JOIN runs c ON c.run_id = e.child_run_id
        JOIN runs p ON p.run_id = e.parent_run_id JOIN run_summary s ON s.run_id = p.run_id"""
    prefix = f"{results.resolve()}/"
    rows = registry.sql(query).rows
    return [(c.removeprefix(prefix), p.removeprefix(prefix), *rest) for c, p, *rest in rows]


def is_same(found, true):
    is_at_step = found[2] == true[2] or (true[2] is None and found[4])
    return found[:2] == true[:2] and is_at_step


@pytest.mark.parametrize("name", TREES)
def test_every_declared_and_arithmetic_edge_is_found_and_none_is_false(lite, shared, name):
    tree = shared / "trained" / name
    lite.ingest(tree / "results")
    found, truth = found_edges(lite, tree / "results"), list(true_edges(tree))
    for edge in found:
        assert any(is_same(edge, true) and edge[3] == true[3] for true in truth), edge
    for true in truth:
        assert not true[4] or any(is_same(edge, true) for edge in found), true


@pytest.mark.parametrize("name", TREES)
def test_no_edge_becomes_false_when_any_one_parent_is_removed(new_database, shared, name):
    tree = shared / "trained" / name
    truth = list(true_edges(tree))
    runs = {true[1] for true in truth if true[4]}
    saves = {f"{true[1]}/checkpoint-{true[2]}" for true in truth if true[4] and true[2]}
    for hidden in sorted(runs | saves):
        with Registry(new_database("sqlite")) as registry:
            registry.ingest(tree / "results", exclude=[hidden])
            assert hidden not in {run.name for run in registry.runs()}
            found = found_edges(registry, tree / "results")
        # A cast of the hidden model is also what that was computed from, cast.
        copies = {true[0] for true in truth if true[1] == hidden}
        skipping = [(copy, *true[1:]) for true in truth if true[0] == hidden for copy in copies]
        for edge in found:
            is_true = any(is_same(edge, true) for true in truth + skipping)
            is_run_only = edge[2] is None and any(edge[:2] == true[:2] for true in truth)
            assert is_true or is_run_only, (hidden, edge)


@pytest.mark.parametrize(
    ("name", "missed"),
    [("families", {"ft-math-seed2"}), ("post-training", set()), ("adapters", set())],
)
def test_the_true_parent_of_a_fine_tune_is_mostly_among_those_suggested(lite, shared, name, missed):
    results = shared / "trained" / name / "results"
    lite.ingest(results)
    unknown = {
        child: parent
        for child, parent, *_ in true_edges(results.parent)
        if (results / parent).exists() and not lite.lineage(results / child)
    }
    suggested = {
        child: {each.parent_ref.partition("@")[0] for each in lite.suggested_parents(child)}
        for child in unknown
    }
    assert unknown
    assert {child for child, parent in unknown.items() if parent not in suggested[child]} == missed
