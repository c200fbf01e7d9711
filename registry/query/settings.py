"""Which settings were in force, and which of them define an experiment."""

import re
from collections.abc import Mapping
from functools import lru_cache
from typing import Any, Protocol

from registry.results import Difference
from registry.store.facts import Line
from registry.store.rows import CheckpointRow, LaunchParamRow, LaunchRow

_SEED = re.compile(r"(^|[._])(seed|random_state)$")
_BOOKKEEPING = re.compile(
    r"^(checkpoint_settings|torch_settings|wandb|hydra)\.|^(name|id|version|phase|timestamp)$"
    r"|^engine_settings\.(?!time_scale|capture)"
    r"|(^|\.)(command_line|base_port|debug|verbose|device|local_rank|force|report_to"
    r"|(run|exp|experiment|job)_(id|name)|tensorboard_log|hub_model_id"
    r"|(out|output|log|logging|save|results?|work|run|ckpt|checkpoint|default_root)_?dir"
    r"|(output|log|save)_path|init_path|initialize_from|init_from|load_run|load_checkpoint"
    r"|resume(_from(_checkpoint)?|_path)?|keep_checkpoints|checkpoint_interval|summary_freq"
    r"|save_(interval|steps|freq|total_limit)(?<!self_play\.save_steps)|logging_steps)$"
)


class Cell(Protocol):
    value: str | None
    number: float | None


def is_seed(key: str) -> bool:
    return bool(_SEED.search(key))


@lru_cache(maxsize=8192)
def is_bookkeeping(key: str) -> bool:
    """Names, folders, parents and logging: what differs between runs of one experiment."""
    return bool(_BOOKKEEPING.search(key))


def comparable(cell: Cell) -> Any:
    """3e-4 equals 0.0003. Whole numbers keep all their digits."""
    if cell.number is None or abs(cell.number) >= 2**53:
        return cell.value
    return cell.number


def launch_of(line: Line, checkpoint: CheckpointRow | None, step: int | None) -> LaunchRow | None:
    """The launch that saved a checkpoint or passed a step, where that can be told."""
    saved_at = checkpoint.created_at if checkpoint else None
    if saved_at and (before := [s for s in line.launches if 0 < (s.started_at or 0) <= saved_at]):
        return before[-1]
    if step is None:
        return None
    begun = [s for s in line.launches if (s.start_step or s.first_logged_step or 0) < step]
    return begun[-1] if begun else None


def of_launch(line: Line, launch: LaunchRow) -> dict[str, LaunchParamRow]:
    found = line.facts.of(LaunchParamRow, line.run_id)
    return {row.key: row for row in found if row.launch_id == launch.launch_id}


def is_whole(line: Line) -> bool:
    """A killed ML-Agents run has its behavior's settings on record, but not the run's."""
    return not line.behavior or any(not row.behavior for row in line.settings.values())


def in_force(line: Line, launch: LaunchRow | None) -> tuple[Mapping[str, Cell], bool]:
    """The settings, and whether they are all there: a later launch may have erased some."""
    if launch is None or launch is line.launches[-1] or not (own := of_launch(line, launch)):
        return line.settings, is_whole(line)
    return own, False


def differences(
    before: tuple[Mapping[str, Cell], bool], after: tuple[Mapping[str, Cell], bool]
) -> list[Difference]:
    """A setting that is merely not on record for one side is no difference."""
    (old, old_is_whole), (new, new_is_whole) = before, after
    found = []
    for key in sorted(old.keys() | new.keys()) if old and new else ():
        if (key not in old and not old_is_whole) or (key not in new and not new_is_whole):
            continue
        first, second = old.get(key), new.get(key)
        if (first and comparable(first)) != (second and comparable(second)):
            found.append(
                Difference(
                    section="settings",
                    key=key,
                    before=first.value if first else None,
                    after=second.value if second else None,
                )
            )
    return found
