"""Writes tests/data/models/dcp with torch's own library: `python make_dcp.py OUT`.

Each folder holds the weights of `model.safetensors`. `truth.json` has what torch reads back.
"""

import json
import sys
import tempfile
from pathlib import Path

import torch
import torch.distributed as dist
import torch.distributed.checkpoint as dcp
from safetensors.torch import save_file
from torch import nn
from torch.distributed.checkpoint.format_utils import dcp_to_torch_save
from torch.distributed.checkpoint.state_dict import StateDictOptions, get_state_dict
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.tensor import Shard, distribute_tensor

RANKS = 4


def trained():
    torch.manual_seed(0)
    model = nn.Sequential(
        nn.Conv1d(3, 5, 3), nn.Flatten(), nn.Linear(30, 9), nn.BatchNorm1d(9), nn.Linear(9, 1)
    )
    groups = [
        {"params": [p for p in model.parameters() if p.ndim > 1], "weight_decay": 0.1},
        {"params": [p for p in model.parameters() if p.ndim < 2], "weight_decay": 0.0, "lr": 0.02},
    ]
    optimizer = torch.optim.AdamW(groups, lr=0.01)
    for _ in range(7):
        optimizer.zero_grad()
        model(torch.randn(4, 3, 8)).square().mean().backward()
        optimizer.step()
    return model, optimizer


def save_sharded(rank, out, store):
    """Save matrices cut by rows and by columns, unevenly, and vectors cut by rows."""
    dist.init_process_group("gloo", f"file://{store}", rank=rank, world_size=RANKS)
    mesh = init_device_mesh("cpu", (2, 2))

    def cut(node):
        if isinstance(node, dict):
            return {key: cut(value) for key, value in node.items()}
        if not isinstance(node, torch.Tensor) or not node.ndim:
            return node
        return distribute_tensor(node, mesh, [Shard(0), Shard(min(1, node.ndim - 1))])

    weights, state = get_state_dict(*trained())
    state["state"] = {"2.weight": state["state"]["2.weight"]}
    dcp.save(cut({"app": {"model": weights, "optim": state}}), checkpoint_id=out / "sharded")
    dist.destroy_process_group()


def main(out):
    out.mkdir(parents=True)
    model, optimizer = trained()
    save_file(model.state_dict(), out / "model.safetensors")
    plain = {"model": model.state_dict(), "optimizer": optimizer.state_dict(), "step": 7}
    dcp.save(plain, checkpoint_id=out / "plain")
    # As torchtitan saves: the weights at the top, and the optimizer flattened.
    options = StateDictOptions(flatten_optimizer_state_dict=True)
    weights, state = get_state_dict(model, optimizer, options=options)
    state = {k: v for k, v in state.items() if k.endswith(("lr", "t_decay", "step", "exp_avg"))}
    flat = {**weights, "optimizer": state, "train_state": {"step": torch.tensor(7)}}
    dcp.save(flat, storage_writer=dcp.FileSystemWriter(out / "flat", thread_count=2))
    with tempfile.TemporaryDirectory() as scratch:
        torch.multiprocessing.start_processes(
            save_sharded, (out, f"{scratch}/store"), RANKS, start_method="fork"
        )
        dcp_to_torch_save(out / "sharded", f"{scratch}/whole.pt")
        whole = torch.load(f"{scratch}/whole.pt")["app"]["model"]
    assert all(torch.equal(whole[name], value) for name, value in model.state_dict().items())
    truth = {
        "tensors": [
            [name, str(value.dtype).removeprefix("torch."), list(value.shape)]
            for name, value in sorted(whole.items())
        ],
        "groups": [
            [group["lr"], group["weight_decay"], sum(p.numel() for p in group["params"])]
            for group in optimizer.param_groups
        ],
    }
    (out / "truth.json").write_text(json.dumps(truth) + "\n")


if __name__ == "__main__":
    torch.set_num_threads(1)
    main(Path(sys.argv[1]))
