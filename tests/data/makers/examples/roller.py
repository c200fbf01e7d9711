"""Runs the real `mlagents-learn` on a task in Python, which stands in for a Unity scene.

Usage: roller.py LEARNING_RATE HIDDEN_UNITS MAX_STEPS [arguments of mlagents-learn]
"""

import functools
import socket
import sys
from pathlib import Path

import numpy as np
import torch
import yaml
from mlagents.trainers import learn
from mlagents.trainers.simple_env_manager import SimpleEnvManager
from mlagents_envs import base_env as unity
from mlagents_envs.side_channel.environment_parameters_channel import EnvironmentParametersChannel

BALLS, MOVES = 16, 8


class Roller(unity.BaseEnv):
    """Each ball has eight moves to roll to its target. The nearer it ends, the more it earns."""

    def __init__(self, seed):
        self.chance = np.random.default_rng(seed)

    @property
    def behavior_specs(self):
        seen = unity.ObservationSpec(
            (2,), (unity.DimensionProperty.NONE,), unity.ObservationType.DEFAULT, "target"
        )
        spec = unity.BehaviorSpec([seen], unity.ActionSpec.create_continuous(2))
        return unity.BehaviorMapping({"Roller?team=0": spec})

    def reset(self):
        self.offset = self.chance.uniform(-1, 1, (BALLS, 2)).astype(np.float32)
        self.moves, self.ended = 0, unity.TerminalSteps.empty(self.behavior_specs["Roller?team=0"])

    def set_actions(self, behavior_name, action):
        self.push = action.continuous

    def step(self):
        self.offset, self.moves = self.offset - 0.3 * self.push, self.moves + 1
        self.ended = unity.TerminalSteps.empty(self.behavior_specs["Roller?team=0"])
        if self.moves == MOVES:
            last, none = self.offset, np.zeros(BALLS)
            reward = 1 / (1 + 2 * np.linalg.norm(last, axis=1))
            self.reset()
            self.ended = unity.TerminalSteps([last], reward, none > 0, np.arange(BALLS), none, none)

    def get_steps(self, behavior_name):
        none = np.zeros(BALLS)
        asking = unity.DecisionSteps([self.offset], none, np.arange(BALLS), None, none, none)
        return asking, self.ended

    def set_action_for_agent(self, behavior_name, agent_id, action):
        raise NotImplementedError("The trainer sets all actions at once.")

    def close(self):
        pass


rate, units, steps, *arguments = sys.argv[1:]
behavior = {
    "trainer_type": "ppo",
    "hyperparameters": {"batch_size": 128, "buffer_size": 1024, "learning_rate": float(rate)},
    "network_settings": {"hidden_units": int(units), "num_layers": 1},
    "max_steps": int(steps),
    "summary_freq": 800,
    "checkpoint_interval": 10_000,
}
behavior["hyperparameters"]["learning_rate_schedule"] = "constant"
Path("config.yaml").write_text(yaml.safe_dump({"behaviors": {"Roller": behavior}}))

socket.gethostname = lambda: "trainer"  # event files are named after the host
torch.onnx.export = functools.partial(torch.onnx.export, dynamo=False)  # as before torch 2.9
learn.SubprocessEnvManager = lambda _, options, __: SimpleEnvManager(
    Roller(options.env_settings.seed), EnvironmentParametersChannel()
)
sys.argv = ["mlagents-learn", "config.yaml", *arguments]
learn.main()
