"""Edges of really trained runs, against what their trainers did."""

import json
import shutil

from tests.ingestors.folders import rows

EDGES = """SELECT child_run, behavior, parent_run, parent_step FROM lineage_edges
    WHERE parent_run_id IS NOT NULL"""


def true_edges(folder, keep):
    edges = json.loads((folder / "truth.json").read_text())["edges"]
    return sorted(
        (e["child_run"], e["behavior"], e["parent_run"], e["parent_step"]) for e in edges if keep(e)
    )


def test_one_ingest_finds_every_parent_that_was_not_overwritten(registry, shared):
    folder = shared / "trained" / "ml-agents"
    registry.ingest(folder / "results")
    assert sorted(rows(registry, EDGES)) == true_edges(
        folder, lambda e: not e["parent_overwritten"]
    )


def test_an_earlier_ingest_keeps_the_overwritten_parents(registry, shared, tmp_path):
    folder, place = shared / "trained" / "ml-agents", tmp_path / "results"
    for tree in ("results_before", "results"):
        shutil.rmtree(place, ignore_errors=True)
        registry.ingest(shutil.copytree(folder / tree, place))
    assert sorted(rows(registry, EDGES)) == true_edges(folder, lambda e: True)
    for child in ("from_scratch", "bal_tuned"):
        assert registry.show(registry.lineage(child)[0].parent_run_id).run.presence == "superseded"


def test_edges_and_deployed_files_across_frameworks(registry, shared):
    root = shared / "trained" / "frameworks" / "results"
    registry.ingest(root)
    runs = {run.name for run in registry.runs()}
    truth = json.loads((root.parent / "truth.json").read_text())["edges"]
    # Nothing but similar weights ties this fine-tuning to its parent, so it gets no edge.
    between_runs = [e for e in truth if e["child"] in runs - {"hf/bert-topic-ft"}]
    assert sorted(rows(registry, EDGES)) == sorted(
        (e["child"], None, e["parent_run"], e["parent_step"]) for e in between_runs
    )
    assert "hf/bert-sentiment" in {relative.run for relative in registry.similar("bert-topic-ft")}
    deployed = [edge for edge in truth if edge["child"].startswith("deploy/")]
    assert len(deployed) == 2
    for edge in deployed:
        source = registry.which(root / edge["child"])[0]
        assert (source.run, source.step) == (edge["parent_run"], edge["parent_step"])
