"""What a model's zip says: its settings, and the call to `learn` that saved it."""

import re
from typing import Any

from registry.plugins import layout
from registry.plugins.fields import mapping, moment, real, whole, words
from registry.plugins.layout import base_name
from registry.plugins.saves import Save

BEST = "best_model.zip"
ALGORITHM_FOLDER = re.compile(
    r"(A2C|DDPG|DQN|PPO|SAC|TD3|ARS|CrossQ|MaskablePPO|QRDQN|RecurrentPPO|TQC|TRPO)_\d+"
)
_ALGORITHMS = {
    "sac": "SAC",
    "dqn": "DQN",
    "tqc": "TQC",
    "qrdqn": "QRDQN",
    "ars": "ARS",
    "crossq": "CrossQ",
    "ppo_recurrent": "RecurrentPPO",
    "maskable": "MaskablePPO",
}
_STATE = ("num_timesteps", "start_time", "system_info", "pytorch_variables", "exploration_rate")
_CONSTANT = re.compile(r"ConstantSchedule\(val=([^)]+)\)")
_LIBRARY = re.compile(r"^(?:- )?(Python|PyTorch|Numpy|Gymnasium|(?:OpenAI )?Gym): (\S+)", re.M)
_LIBRARY_NAMES = {"pytorch": "torch", "openai gym": "gym"}
#: It differs in every process.
_ADDRESS = re.compile(r" at 0x[0-9a-fA-F]+")
_CLASS_NAME = re.compile(r"(\w+)'>")


def is_best(save: Save) -> bool:
    """Return whether one of a checkpoint's files is `best_model.zip`."""
    return BEST in map(base_name, save.paths)


def began_at(save: Save) -> float | None:
    """Return when the call to `learn` that saved this zip began."""
    return start_time(save.values)


def start_time(values: dict[str, Any]) -> float | None:
    """Return when `learn` was called. Old versions write seconds, and new ones nanoseconds."""
    return moment(values.get("start_time"))


def first_step(save: Save) -> int | None:
    """Return the step at which the call to `learn` that saved this zip began."""
    return whole(save.values.get("_num_timesteps_at_start"))


def learned_step(save: Save) -> int | None:
    """Return the step up to which the model had learned.

    A callback saves before its step's update.
    """
    total = whole(save.values.get("_total_timesteps"))
    remaining = real(save.values.get("_current_progress_remaining"))
    if total is None or remaining is None or not abs(remaining) < 1e6:
        return None
    return round((1 - remaining) * total)


def age(save: Save) -> tuple[float, int, int]:
    """Return a sort key that orders zips from the oldest to the newest."""
    return began_at(save) or 0, save.checkpoint.step or 0, learned_step(save) or 0


def settings_of(values: dict[str, Any]) -> dict[str, Any]:
    """Return the settings in a zip's `data`, with its schedules as numbers or text."""
    settings = {}
    for key, value in values.items():
        if key.startswith("_") or key in _STATE:
            continue
        if not isinstance(value, dict) or ":type:" not in value:
            settings[key] = value
        elif key.endswith("_kwargs"):
            settings[key] = {
                name: _ADDRESS.sub("", item) if isinstance(item, str) else item
                for name, item in value.items()
                if name != ":type:"
            }
        elif (schedule := _schedule(value)) is not None:
            settings[key] = schedule
        elif ":plain:" in value and key != "lr_schedule":
            settings[key] = value[":plain:"]
    total, first = (whole(values.get(k)) for k in ("_total_timesteps", "_num_timesteps_at_start"))
    return settings if total is None else settings | {"total_timesteps": total - (first or 0)}


def _schedule(value: dict[str, Any]) -> float | str | None:
    """Return a constant's number, or else a text that is the same for the same schedule."""
    if "value_schedule" in value:
        text = str(value["value_schedule"])
    elif (kind := _CLASS_NAME.search(str(value[":type:"]))) and kind[1].endswith("Schedule"):
        own = (f"{name}={item}" for name, item in value.items() if not name.startswith(":"))
        text = f"{kind[1]}({', '.join(own)})"
    else:
        return None
    if constant := _CONSTANT.fullmatch(text):
        return real(constant[1])
    # The name of a function does not tell the numbers that it encloses.
    digest = f" {value[':plain:']}" if _ADDRESS.search(text) and ":plain:" in value else ""
    return _ADDRESS.sub("", text) + digest


def algorithm_of(paths: list[str], values: dict[str, Any]) -> str | None:
    """Tell the algorithm by the log folder, the policy's module or the settings."""
    for path in paths:
        if named := ALGORITHM_FOLDER.fullmatch(base_name(layout.folder_of(path)[:-1])):
            return named[1]
    module = (words(mapping(values.get("policy_class")).get("__module__")) or "").split(".")
    if known := next((_ALGORITHMS[name] for name in module if name in _ALGORITHMS), None):
        return known
    if "td3" in module:
        is_ddpg = values.get("policy_delay") == 1 and values.get("target_noise_clip") == 0
        return "DDPG" if is_ddpg else "TD3"
    telling = {"clip_range": "PPO", "cg_max_steps": "TRPO", "vf_coef": "A2C"}
    return next((name for key, name in telling.items() if key in values), None)


def versions_of(values: dict[str, Any]) -> dict[str, str]:
    """Return the library versions that a zip records, by library."""
    found = _LIBRARY.findall(words(values.get("system_info")) or "")
    versions = {_LIBRARY_NAMES.get(name.lower(), name.lower()): number for name, number in found}
    own = words(values.get("_stable_baselines3_version"))
    return versions | ({"stable-baselines3": own} if own else {})
