"""Real output of every framework against what its trainer knew while writing it."""

import json

import pytest


def test_runs_checkpoints_and_groups_match_the_truth(lite, shared):
    root = (shared / "trained" / "frameworks" / "results").resolve()
    truth = json.loads((root.parent / "truth.json").read_text())
    lite.ingest(root)
    runs = {row["name"]: row for row in lite.sql("SELECT * FROM runs").dicts()}
    assert {name: run["framework"] for name, run in runs.items()} == {
        "deploy": "torch",
        **{run["path"]: run["framework"] for run in truth["runs"]},
    }
    query = (
        "SELECT c.*, f.location FROM checkpoints c JOIN checkpoint_files f USING (checkpoint_id)"
    )
    by_path = {row["location"].removeprefix(f"{root}/"): row for row in lite.sql(query).dicts()}
    groups = lite.sql("SELECT * FROM optimizer_groups").dicts()

    identities = set()
    for saved in truth["checkpoints"]:
        found = by_path[saved["path"]]
        identities.add((found["run"], saved["weights_id"], found["checkpoint_id"]))
        if saved["step"] is not None:
            assert found["step"] == saved["step"], saved["path"]
        if saved["metric"]:
            name = found["score_name"].removesuffix(" (curve)")
            expected = saved["metric"]["name"], pytest.approx(saved["metric"]["value"])
            assert (name, found["score"]) == expected, saved["path"]
        elif "same_weights_as" not in saved:
            assert found["score"] is None, saved["path"]
        if saved["optimizer_groups"]:
            own = [g for g in groups if g["checkpoint_id"] == found["checkpoint_id"]]
            assert _groups(own, "parameters") == _groups(
                saved["optimizer_groups"], "elements_with_state"
            ), saved["path"]
    # Files are one checkpoint exactly if they are of one run and hold equal weights.
    assert len(identities) == len({i[:2] for i in identities}) == len({i[2] for i in identities})

    deleted = {saved["path"]: saved["step"] for saved in truth["deleted_checkpoints"]}
    gone = {path: row["step"] for path, row in by_path.items() if not row["on_disk"]}
    assert {p: s for p, s in deleted.items() if p.startswith("hf/")}.items() <= gone.items()
    assert gone.items() <= deleted.items()

    best = {row["run"]: row for row in by_path.values() if row["is_best"]}
    for run in truth["runs"]:
        expected, found = run["best"], best.get(run["path"])
        if expected is None:
            assert found is None, run["path"]
        else:
            assert found["weights_digest"] == by_path[expected["checkpoint"]]["weights_digest"]
            assert found["score_direction"] == expected["mode"], run["path"]
        if "finished" in run:
            assert (runs[run["path"]]["status"] == "finished") == run["finished"], run["path"]


def _groups(groups, count):
    return {(g["optimizer"], g["position"]): (g["name"], g["lr"], g[count] or 0) for g in groups}
