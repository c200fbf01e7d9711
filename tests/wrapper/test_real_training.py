"""`registry run` around real trainings. `make test-engines` installs torch in a venv of its own."""

import json
import os
import subprocess
from pathlib import Path

import pytest

from tests import command
from tests.conftest import ROOT
from tests.ingestors.folders import write

pytestmark = pytest.mark.engines
PYTHON = os.environ.get("REGISTRY_TEST_TORCH", ROOT / ".venv-torch/bin/python")
TRAINER = Path(__file__).with_name("trainer.py")
WORKERS = """
import os, pickle, sys, safetensors, torch
from safetensors.torch import load_file

class Samples(torch.utils.data.Dataset):
    def __len__(self):
        return 2

    def __getitem__(self, number):
        return len(open(f"data/{number}.txt").read())

weights = torch.load("results/base/step-1/model.pt", mmap=True)
list(torch.utils.data.DataLoader(Samples(), num_workers=2))
with safetensors.safe_open("teacher/model.safetensors", "pt") as opened:
    assert isinstance(opened, safetensors.safe_open)
assert pickle.loads(pickle.dumps((safetensors.safe_open, torch.save)))[1] is torch.save
if os.environ["RANK"] == "0":
    os.makedirs("results/tuned/step-5")
    torch.save({k: v * 1.01 for k, v in weights.items()}, "results/tuned/step-5/model.pt")
    raise FloatingPointError("the loss is NaN")
"""
SET_UP = """
import os, torch
from safetensors.torch import save_file
os.makedirs("results/base/step-1"), os.makedirs("teacher")
torch.save(torch.nn.Linear(16, 16).state_dict(), "results/base/step-1/model.pt")
save_file(torch.nn.Linear(16, 16).state_dict(), "teacher/model.safetensors")
"""


def run(folder, *words, wrap=True, status=0):
    before = command.line(None, "run", "--") if wrap else []
    env = os.environ | {
        "HF_HOME": str(folder / "hf"),
        "HF_HUB_OFFLINE": "1",
        "OMP_NUM_THREADS": "1",
    }
    done = subprocess.run([*before, PYTHON, *words], cwd=folder, env=env, capture_output=True)
    assert (done.returncode, b"registry run:" in done.stderr) == (status, False), done.stderr


def test_a_trainer_fine_tune_gets_its_parent_step_and_data(lite, tmp_path):
    rows = ({"input_ids": [(row * at) % 32 for at in range(8)]} for row in range(32))
    write(tmp_path / "data/train.jsonl", "".join(json.dumps(row) + "\n" for row in rows))
    # This also warms the cache of `datasets`, which then never opens the data file again.
    run(tmp_path, TRAINER, "results/base", "data/train.jsonl", wrap=False)
    start = ("data/train.jsonl", "--start", "results/base/checkpoint-4")
    run(tmp_path, TRAINER, "results/tuned", *start)
    run(tmp_path, TRAINER, "results/unwrapped", *start, wrap=False)
    assert not lite.ingest(tmp_path / "results").problems
    found = lite.show("tuned")
    assert [(e.parent_ref, e.parent_step, e.kind) for e in found.parents] == [
        ("base", 4, "initialized")
    ]
    data = str(tmp_path.resolve() / "data/train.jsonl")
    assert [each.ref or each.location for each in found.inputs] == ["base@4", data]
    assert (found.run.status, found.provenance["dataset"]) == ("finished", "data/train.jsonl")
    assert {"python", "torch", "transformers", "datasets"} <= found.versions.keys()
    digests = [[c.weights_digest for c in lite.show(n).checkpoints] for n in ("tuned", "unwrapped")]
    assert digests[0] == digests[1]


def test_the_workers_of_torchrun_and_of_a_data_loader(lite, tmp_path):
    for name, text in {"train.py": WORKERS, "data/0.txt": "a", "data/1.txt": "b"}.items():
        write(tmp_path / name, text)
    run(tmp_path, "-c", SET_UP, wrap=False)
    launcher = ("-m", "torch.distributed.run", "--nproc-per-node=2", "--master-addr=127.0.0.1")
    run(tmp_path, *launcher, f"--master-port={command.free_port()}", "train.py", status=1)
    lite.ingest(tmp_path / "results")
    found = lite.show("tuned")
    assert [(edge.parent_ref, edge.parent_step) for edge in found.parents] == [("base", 1)]
    names = sorted(each.location.removeprefix(f"{tmp_path.resolve()}/") for each in found.inputs)
    assert names == [
        "data/0.txt",
        "data/1.txt",
        "results/base/step-1/model.pt",
        "teacher/model.safetensors",
    ]
    assert found.run.failure == "FloatingPointError: the loss is NaN"


DISTIL = """
import os, torch
from torch import nn

def train(name, start=None, teacher=None, head_only=False):
    torch.manual_seed(0)
    model = nn.Sequential(nn.Linear(32, 64), nn.Linear(64, 64), nn.Linear(64, 8))
    if head_only:
        model.load_state_dict(torch.load(start))
        model[2].reset_parameters()
    optimizer = torch.optim.Adam((model[2] if head_only else model).parameters())
    if teacher:
        torch.load(teacher)
    if start and not head_only:
        model.load_state_dict(torch.load(start))
    for _ in range(10):
        model(torch.randn(9, 32)).sum().backward()
        optimizer.step()
    os.makedirs(f"results/{name}/step-10")
    torch.save(model.state_dict(), f"results/{name}/step-10/model.pt")

BASE, TUNED = (f"results/{name}/step-10/model.pt" for name in ("base", "tuned"))
"""


def test_a_teacher_of_the_same_seed_is_not_the_parent(lite, tmp_path):
    run(tmp_path, "-c", DISTIL + "train('base'); train('tuned', BASE)", wrap=False)
    for call in ("'student', None, BASE", "'both', BASE, TUNED", "'probe', TUNED, None, True"):
        run(tmp_path, "-c", f"{DISTIL}train({call})")
    lite.ingest(tmp_path / "results")
    found = [[e.parent_ref for e in lite.show(n).parents] for n in ("student", "both", "probe")]
    assert found == [[], ["base"], ["tuned"]]
