"""Checkpoints from real training, against what torch and the trainers said of them."""

import json
import math
import zipfile
from functools import cache

import pytest

from registry.errors import FormatError
from registry.formats.models import read_model, sketch


@cache
def read(path):
    with path.open("rb") as stream:
        return read_model(stream, path.name)


def elements(tensors):
    return sum(math.prod(shape) for *_, shape in tensors)


@pytest.fixture
def frameworks(shared):
    folder = shared / "trained" / "frameworks"
    return folder / "results", json.loads((folder / "truth.json").read_text())


def test_ml_agents_checkpoints_read_as_in_torch(shared):
    folder = shared / "trained" / "ml-agents"
    truth = json.loads((folder / "truth_pt.json").read_text())
    assert truth["checkpoints"]
    for true in truth["checkpoints"]:
        model = read(folder / truth["root"] / true["path"])
        policy = [tensor for tensor in model["tensors"] if tensor[0].startswith("Policy.")]
        steps = [step for saved in true["optimizers"].values() for step in saved["adam_steps"]]
        found = {
            "sha256": model["sha256"],
            "bytes": model["size"],
            "global_step": model["step"],
            "policy_tensor_count": len(policy),
            "policy_element_count": elements(policy),
            "normalization_steps": model["counters"].get("normalizer"),
        }
        assert found == {key: true[key] for key in found}, true["path"]
        assert model["counters"].get("adam") == max(steps, default=None), true["path"]
        assert [
            (g["optimizer"], g["position"], g["lr"], g["parameters"] or 0, g["parameters_exact"])
            for g in model["groups"]
        ] == [
            (
                *(name, g["position"], g["lr"], g["element_count"]),
                g["tensors_with_state"] == g["tensor_count"],
            )
            for name, saved in true["optimizers"].items()
            for g in saved["param_groups"]
        ], true["path"]


def test_checkpoints_of_other_frameworks_read_as_in_torch(frameworks):
    root, truth = frameworks
    assert truth["checkpoints"]
    for true in truth["checkpoints"]:
        model = read(root / true["path"])
        found = {
            "sha256": model["sha256"],
            "bytes": model["size"],
            "tensor_count": len(model["tensors"]),
            "element_count": elements(model["tensors"]),
        }
        if not true["path"].startswith("hf/"):  # the Trainer keeps the step in another file
            found["step"] = model["step"]
        assert found == {key: true[key] for key in found}, true["path"]
        assert model["finite"] == ("nonfinite_elements" not in true), true["path"]
        keys = ("optimizer", "position", "name", "lr")
        assert [
            (*map(g.get, keys), g["settings"]["weight_decay"], g["parameters"] or 0)
            for g in read(root / true.get("optimizer_file", true["path"]))["groups"]
        ] == [
            (*map(g.get, keys), g["weight_decay"], g["elements_with_state"])
            for g in true["optimizer_groups"]
        ], true["path"]


def test_digests_are_equal_exactly_where_weights_are(frameworks):
    root, truth = frameworks
    pairs = {(t["weights_id"], read(root / t["path"])["digest"]) for t in truth["checkpoints"]}
    ids, digests = zip(*pairs, strict=True)
    assert len(set(ids)) == len(set(digests)) == len(pairs) < len(truth["checkpoints"])


def test_the_only_relations_are_the_true_casts_and_exports(frameworks):
    root, truth = frameworks
    expected = {
        (edge["child"], parent): "cast"
        for edge in truth["edges"]
        if edge["how"] == "cast"
        for parent in (edge["parent_checkpoint"], *edge["equivalent_parents"])
    }
    for true in truth["checkpoints"]:
        if "exported_from" in true:
            expected[true["path"], true["exported_from"]] = "subset"
    models = {t["path"]: read(root / t["path"]) for t in truth["checkpoints"]}
    sketched = [(path, model) for path, model in models.items() if model["sketch"]]
    assert expected == {
        (first, second): relation
        for first, a in sketched
        for second, b in sketched
        if a["digest"] != b["digest"] and (relation := sketch.relation(a["sketch"], b["sketch"]))
    }


def test_the_checkpoint_that_was_cut_short(frameworks):
    root, _ = frameworks
    with pytest.raises(FormatError, match="cut off"):
        read(root / "scratch" / "mlp" / "epoch_4.pt")


def test_every_public_model_is_read_or_refused_with_a_true_cause(shared):
    paths = [path for path in (shared / "public").rglob("*") if path.suffix in (".pt", ".onnx")]
    assert paths
    for path in paths:
        data = path.read_bytes()
        if not data or (data.startswith(b"PK") and not zipfile.is_zipfile(path)):
            with pytest.raises(FormatError, match="cut off" if data else "empty"):
                read(path)
            continue
        model = read(path)
        assert model["pointer"] == data.startswith(b"version https://git-lfs"), path
        if model["pointer"]:
            assert f"sha256:{model['sha256']}".encode() in data, path
            continue
        assert model["tensors"], path
        assert model["finite"], path
        if path.suffix == ".pt" and path.stem != "checkpoint":
            assert model["step"] == int(path.stem.rpartition("-")[2]), path
            if (export := path.with_suffix(".onnx")).exists():
                assert sketch.relation(read(export)["sketch"], model["sketch"]) == "subset", path
