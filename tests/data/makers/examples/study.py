"""Trains a reaching policy in three phases, each with farther targets and less action noise."""

import csv
import hashlib
import json
from pathlib import Path

import torch
from torch import nn

STUDY = Path("results/reach-pilot/training/scheduled")
PHASES = [(0.5, 0.3, 0.01), (1.0, 0.2, 0.005), (1.5, 0.1, 5e-4)]  # reach, noise, learning rate
ITERATIONS = 40


def network(outputs):
    return nn.Sequential(nn.Linear(2, 16), nn.Tanh(), nn.Linear(16, outputs))


def load(source, policy, critic, optimizer, noise):
    """Load the weights of the phase before, and return the manifest of that load."""
    saved = torch.load(source)
    policy.load_state_dict(saved["policy"])
    critic.load_state_dict(saved["critic"])
    weights = b"".join(tensor.numpy().tobytes() for tensor in saved["policy"].values())
    return {
        "checkpoint": str(source.relative_to("results")),
        "policy_hash": hashlib.sha256(weights).hexdigest(),
        "policy_strict": True,
        "policy_migration": "none",
        "critic_strict": True,
        "optimizer_state_entries": len(optimizer.state),
        "action_noise": {
            "requested_std": noise,
            "before": [saved["noise"]] * 2,
            "after": [noise] * 2,
            "frozen": True,
            "units": "normalized policy action",
        },
        "accelerator_precision": "no",
        "optimizer_groups": [
            {"name": g["name"], "lr": g["lr"], "parameters": sum(p.numel() for p in g["params"])}
            for g in optimizer.param_groups
        ],
    }


def improve(policy, critic, optimizer, reach, noise):
    """Take one actor-critic step on fresh targets. Returns the mean reward and the value loss."""
    target = (torch.rand(256, 2) * 2 - 1) * reach
    actions = torch.distributions.Normal(policy(target), noise)
    action = actions.sample()
    reward = torch.exp(-2 * (action - target - 0.3 * torch.sin(3 * target.flip(1))).norm(dim=1))
    advantage = reward - critic(target)[:, 0]
    value_loss = advantage.square().mean()
    optimizer.zero_grad()
    (value_loss - (actions.log_prob(action).sum(1) * advantage.detach()).mean()).backward()
    optimizer.step()
    return reward.mean().item(), value_loss.item()


torch.manual_seed(0)
source = None
for phase, (reach, noise, rate) in enumerate(PHASES, 1):
    folder = STUDY / f"phase-{phase}/training"
    folder.mkdir(parents=True)
    settings = {"reach": reach, "action_std": noise, "lr": rate, "iterations": ITERATIONS}
    (folder / "config.json").write_text(json.dumps(settings, indent=2))
    policy, critic = network(2), network(1)
    groups = [{"name": "actor", "params": policy.parameters()}]
    groups += [{"name": "critic", "params": critic.parameters()}]
    optimizer = torch.optim.Adam(groups, lr=rate)
    if source:
        manifest = load(source, policy, critic, optimizer, noise)
        (folder / "load_manifest.json").write_text(json.dumps(manifest, indent=2))
    with open(folder / "progress.csv", "w", newline="") as log:
        rows = csv.writer(log)
        rows.writerow(["iteration", "mean_reward", "value_loss"])
        for iteration in range(1, ITERATIONS + 1):
            for _ in range(3):
                reward, value_loss = improve(policy, critic, optimizer, reach, noise)
            rows.writerow([iteration, f"{reward:.4f}", f"{value_loss:.5f}"])
    parts = {"policy": policy, "critic": critic, "optimizer": optimizer}
    state = {name: part.state_dict() for name, part in parts.items()}
    source = folder / "checkpoint.pt"
    torch.save(state | {"iteration": ITERATIONS, "mean_reward": reward, "noise": noise}, source)
