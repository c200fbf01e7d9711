"""Write the models beside this script with the real writers, and `truth.json` as torch sees them.

python make.py    needs torch, safetensors, onnx and stable-baselines3
"""

import argparse
import copy
import enum
import io
import json
import zipfile
from pathlib import Path, PurePosixPath
from unittest import mock

import numpy as np
import onnx
import safetensors.torch
import torch
from stable_baselines3 import PPO
from torch import nn

HERE = Path(__file__).parent
LEGACY = {"_use_new_zipfile_serialization": False}
FLOATS = (
    *("float64", "float32", "float16", "bfloat16"),
    *("float8_e4m3fn", "float8_e4m3fnuz", "float8_e5m2", "float8_e5m2fnuz"),
)


class Mode(enum.Enum):
    FAST = "fast"


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.first = nn.Linear(12, 16)
        self.norm = nn.BatchNorm1d(16)
        self.second = nn.Linear(16, 8, bias=False)  # ONNX stores it transposed and renamed
        self.head = nn.Linear(8, 4)
        self.register_buffer("unsaved", torch.zeros(2), persistent=False)

    def forward(self, x):
        return self.head(self.second(self.norm(self.first(x).relu())).relu())


def save(value, name, **options):
    torch.save(value, HERE / name, **options)


def train(net, optimizer, steps):
    net.train()
    for _ in range(steps):
        optimizer.zero_grad()
        net(torch.randn(8, 12)).square().mean().backward()
        optimizer.step()
    net.zero_grad()
    net.eval()


def checkpoints(net):
    body = [*net.first.parameters(), *net.norm.parameters(), *net.second.parameters()]
    groups = [
        {"params": body, "name": "body"},
        {"params": net.head.parameters(), "lr": 0.005, "weight_decay": 0.0},
    ]
    optimizer = torch.optim.AdamW(groups, lr=0.001)
    train(net, optimizer, 7)
    checkpoint = {
        "model": net.state_dict(),
        "optimizer": optimizer.state_dict(),
        "global_step": 70,
        "args": argparse.Namespace(lr=0.001, mode=Mode.FAST, out=PurePosixPath("runs/a")),
        "loss": torch.tensor(0.25),
        "score": np.float32(1.5),
        "history": np.array([3, 2, 1]),
        "seen": {5},
    }
    save(checkpoint, "checkpoint.pt")
    save(checkpoint, "checkpoint_legacy.pt", **LEGACY)

    child = copy.deepcopy(net)
    child.first.requires_grad_(False)
    optimizer = torch.optim.SGD(child.parameters(), lr=0.05, momentum=0.9)
    train(child, optimizer, 5)
    save({"state_dict": child.state_dict(), "optimizer": optimizer.state_dict()}, "child.pt")


def containers(net):
    weights = net.state_dict()
    save(weights, "weights.pt")
    save(weights, "protocol5.pt", pickle_protocol=5)
    save(nn.DataParallel(net).state_dict(), "parallel.pt")
    save(net, "module.pt")
    # A legacy file and TorchScript's debug members would hold the paths of the source files.
    source = (["class Module: ...\n"], 1, "module.py")
    with mock.patch("torch.serialization.get_source_lines_and_file", return_value=source):
        save(net, "module_legacy.pt", **LEGACY)
    scripted = copy.deepcopy(net)
    del scripted.unsaved
    buffer = io.BytesIO()
    torch.jit.save(torch.jit.script(scripted), buffer)
    with zipfile.ZipFile(buffer) as old, zipfile.ZipFile(HERE / "script.pt", "w") as new:
        for member in old.infolist():
            if not member.filename.endswith(".debug_pkl"):
                new.writestr(member, old.read(member))

    safetensors.torch.save_file(weights, HERE / "weights.safetensors", {"step": "70"})
    places = {name: f"shard-{at % 2 + 1}.safetensors" for at, name in enumerate(weights)}
    for shard in set(places.values()):
        part = {name: weights[name] for name in weights if places[name] == shard}
        safetensors.torch.save_file(part, HERE / shard)
    (HERE / "model.safetensors.index.json").write_text(json.dumps({"weight_map": places}))

    torch.onnx.export(net, (torch.zeros(1, 12),), HERE / "export.onnx", dynamo=False)
    (HERE / "external.data").unlink(missing_ok=True)
    onnx.save(
        onnx.load(HERE / "export.onnx"),
        HERE / "external.onnx",
        save_as_external_data=True,
        location="external.data",
        size_threshold=256,
    )
    # Values as repeated fields, where exporters write raw bytes.
    arrays = {name: tensor.numpy() for name, tensor in weights.items()}
    initializers = [
        onnx.helper.make_tensor(name, onnx.helper.np_dtype_to_tensor_dtype(a.dtype), a.shape, a)
        for name, a in arrays.items()
    ]
    graph = onnx.helper.make_graph([], "weights", [], [], initializers)
    onnx.save(onnx.helper.make_model(graph), HERE / "fields.onnx")


def variants(net):
    save(copy.deepcopy(net).bfloat16().state_dict(), "bfloat16.pt")
    save(copy.deepcopy(net).half().state_dict(), "float16.pt")
    safetensors.torch.save_file(Net().state_dict(), HERE / "stranger.safetensors")
    diverged = copy.deepcopy(net).state_dict()
    diverged["second.weight"][3, 5] = torch.nan
    save({"model": diverged, "loss": float("nan")}, "diverged.pt")


def views():
    base = torch.randn(12, 10)
    tensors = {
        "embed.weight": base,
        "tied.weight": base,
        "transposed": base.T,
        "rows": base[3:8],
        "column": base[:, 4],
        "stepped": base[1::2, ::3],
        "permuted": base.view(3, 4, 10).permute(2, 0, 1),
        "expanded": base[2].expand(4, 10),
        "scalar": base[5, 5],
        "empty": base[:0],
    }
    save(tensors, "views.pt")
    save(tensors, "views_legacy.pt", **LEGACY)
    copies = {name: t.clone(memory_format=torch.contiguous_format) for name, t in tensors.items()}
    safetensors.torch.save_file(copies, HERE / "views.safetensors")


def dtypes():
    values = torch.tensor([0.0, 0.5, 1.0, 6.0])
    names = (*FLOATS, "int8", "int16", "int32", "int64", "uint8", "uint16", "bool", "complex64")
    tensors = {f"as.{name}": values.to(getattr(torch, name)) for name in names}
    save(tensors, "dtypes.pt")
    safetensors.torch.save_file(tensors, HERE / "dtypes.safetensors")


def stable_baselines():
    model = PPO("MlpPolicy", "CartPole-v1", n_steps=64, policy_kwargs={"net_arch": [8]}, seed=0)
    model.learn(128)
    with mock.patch(
        "stable_baselines3.common.save_util.get_system_info", return_value=({}, "- OS: Linux\n")
    ):
        model.save(HERE / "ppo.zip")
    safetensors.torch.save_file(model.policy.state_dict(), HERE / "ppo.safetensors")


def truth(net):
    codes = torch.arange(256, dtype=torch.uint8)
    facts = {
        "tensors": [
            [name, str(tensor.dtype).removeprefix("torch."), list(tensor.shape)]
            for name, tensor in net.state_dict().items()
        ],
        "float8": {
            name: " ".join(map(str, codes.view(getattr(torch, name)).float().tolist()))
            for name in FLOATS[4:]
        },
    }
    (HERE / "truth.json").write_text(json.dumps(facts) + "\n")


if __name__ == "__main__":
    torch.manual_seed(0)
    net = Net()
    for write in (checkpoints, containers, variants, truth):
        write(net)
    views()
    dtypes()
    stable_baselines()
