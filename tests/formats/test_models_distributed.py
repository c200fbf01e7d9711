"""`torch.distributed.checkpoint`, on folders that torch wrote: see makers/make_dcp.py."""

import io
import json
import shutil
from pathlib import Path

import pytest

from registry.errors import FormatError
from registry.formats.models import NotAModel, distributed, read_model, tensor

DATA = Path(__file__).parents[1] / "data" / "models" / "dcp"
TRUTH = json.loads((DATA / "truth.json").read_text())
SAME = read_model(io.BytesIO((DATA / "model.safetensors").read_bytes()), "model.safetensors")


def files_of(name):
    return {path.name: path.read_bytes() for path in (DATA / name).iterdir()}


def read(files, **options):
    def sibling(name):
        if name not in files:
            raise FileNotFoundError(name)
        return io.BytesIO(files[name])

    return read_model(io.BytesIO(files[".metadata"]), ".metadata", sibling=sibling, **options)


@pytest.mark.parametrize("name", ["plain", "flat", "sharded"])
def test_the_weights_are_those_of_the_same_model_in_safetensors(name):
    model = read(files_of(name))
    assert sorted(map(list, model["tensors"])) == TRUTH["tensors"]
    assert (model["digest"], model["sketch"]) == (SAME["digest"], SAME["sketch"])
    assert model["counters"] == {"adam": 7, "batchnorm": 7}
    assert set(model["parts"]) == files_of(name).keys() - {".metadata"}
    assert read(files_of(name), hashing=False)["tensors"] == model["tensors"]


@pytest.mark.parametrize("name", ["plain", "flat"])
def test_the_step_and_the_optimizer_groups(name):
    model = read(files_of(name))
    groups = [[g["lr"], g["settings"]["weight_decay"], g["parameters"]] for g in model["groups"]]
    assert (model["step"], groups) == (7, TRUTH["groups"])


@pytest.mark.parametrize("size", [8, 40, 136])
def test_reads_that_end_inside_a_row_and_more_files_than_are_held_open(monkeypatch, size):
    expected = read(files_of("sharded"))
    monkeypatch.setattr(tensor, "CHUNK", size)
    monkeypatch.setattr(distributed, "_HASHED_AT_ONCE", 2)
    monkeypatch.setattr(distributed, "_OPEN_AT_ONCE", 2)
    assert read(files_of("sharded")) == expected


@pytest.mark.parametrize(
    ("name", "damage", "message"),
    [
        ("__2_0.distcp", None, "its part __2_0.distcp is missing"),
        ("__2_0.distcp", lambda data: data[:-9], "in its part __2_0.distcp, the file is cut off"),
        ("__1_0.distcp", lambda data: bytes(len(data)), "in its part __1_0.distcp, .* damaged"),
        (".metadata", lambda data: data[:900], "the pickle is cut off"),
        (".metadata", lambda data: data.replace(b"__3_0.", b"../_0."), "outside the model's"),
        (".metadata", lambda data: data.replace(b"float32", b"float64"), "is not the tensor"),
        (".metadata", lambda data: data.replace(b"float32", b"float33"), "is not known"),
        (".metadata", lambda data: data.replace(b"chunks", b"chunky"), "metadata is damaged"),
    ],
)
def test_damage_is_named(name, damage, message):
    files = files_of("sharded")
    whole = files.pop(name)
    if damage:
        files[name] = damage(whole)
    with pytest.raises(FormatError, match=message) as caught:
        read(files)
    assert not isinstance(caught.value, NotAModel)


def test_a_data_file_that_is_an_lfs_pointer_leaves_the_weights_unknown():
    pointer = f"version https://git-lfs.github.com/spec/v1\noid sha256:{'ab' * 32}\nsize 5\n"
    model = read(files_of("sharded") | {"__1_0.distcp": pointer.encode()})
    assert (model["pointer"], model["digest"], len(model["parts"])) == (True, None, 4)


def test_a_folder_is_one_checkpoint_that_is_kept_and_fetched_whole(owner, tmp_path):
    run = tmp_path / "results" / "run"
    shutil.copytree(DATA / "sharded", run / "checkpoint" / "step-7")
    (run / "config.json").write_text('{"lr": 0.01}')
    assert not owner.ingest(run.parent).unread
    (saved,) = owner.checkpoints()
    assert (saved.step, saved.is_resumable, saved.weights_digest) == (7, True, SAME["digest"])
    owner.keep("run@7")
    shutil.rmtree(run)
    owner.fetch("run@7", tmp_path / "out")
    fetched = {path.name: path.read_bytes() for path in (tmp_path / "out").iterdir()}
    assert fetched.items() >= files_of("sharded").items()


def test_a_checkpoint_that_lacks_a_rank_is_incomplete(lite, tmp_path):
    folder = shutil.copytree(DATA / "sharded", tmp_path / "run" / "step-7")
    (folder / "__3_0.distcp").unlink()
    (problem,) = lite.ingest(tmp_path).problems
    assert problem.cause == "its part __3_0.distcp is missing"
    assert [(c.step, c.is_complete) for c in lite.checkpoints()] == [(7, False)]


@pytest.mark.parametrize("content", ["# Flutter\nversion: 1\n", ""])
def test_another_tools_metadata_is_no_checkpoint(lite, tmp_path, content):
    shutil.copytree(DATA / "plain", tmp_path / "run" / "step-7")
    (tmp_path / "app").mkdir()
    for folder in ("app", "run"):
        (tmp_path / folder / ".metadata").write_text(content)
    assert not lite.ingest(tmp_path).problems
    assert [(c.run, c.step) for c in lite.checkpoints()] == [("run", 7)]


@pytest.mark.parametrize(("tree", "steps"), [("families", [20]), ("post-training", [10, 20, 30])])
def test_real_runs(lite, shared, tree, steps):
    report = lite.ingest(shared / "trained" / tree / "results" / "dcp-run")
    assert not report.problems + report.unread
    assert [(c.step, c.is_resumable) for c in lite.checkpoints()] == [(s, True) for s in steps]
    assert lite.show("dcp-run").optimizer_groups[0].parameters_exact
