"""Stable-Baselines3 and RL Zoo: model zips, `evaluations.npz`, monitor files and their logs.

- Settings come from a zip's `data`, and from RL Zoo's `args.yml` and `config.yml`. A schedule that
  is a function is stored as text with a hash of its bytes. `command.txt` gives the command.
- Curves come from event files, `progress.csv`, `evaluations.npz` and monitor files. The status
  compares the step with `total_timesteps`.
- The score is the mean evaluation reward, else the rollout's. `best_model.zip` is the best.
- Parents come from `trained_agent`, the starting step and update counters.

Limits:
- A model saved after the last update has no score, since other weights were evaluated.
- Update counters show a parent only for PPO and A2C without `target_kl`.
- `<ALGO>_<n>/` folders that share a log folder are runs of their own.
- With several environments, the steps of monitor episodes are approximate.
"""

import json
import re
from typing import Any, BinaryIO

from registry.ingestors.sb3.launches import (
    EVALUATIONS,
    MONITOR,
    REWARD,
    add_calls,
    add_episodes,
    add_evaluations,
    environment,
    find_origin,
    find_status,
    read_monitors,
)
from registry.ingestors.sb3.zips import (
    ALGORITHM_FOLDER,
    BEST,
    age,
    algorithm_of,
    is_best,
    settings_of,
    start_time,
    versions_of,
)
from registry.plugins import (
    Behavior,
    Folder,
    Origin,
    Provenance,
    Run,
    RunFiles,
    Traits,
    configs,
    decode,
    layout,
)
from registry.plugins.fields import mapping, whole, words
from registry.plugins.launches import event_launches, first_curve, marks
from registry.plugins.layout import base_name
from registry.plugins.saves import gather, read_models
from registry.plugins.signatures import signature
from registry.plugins.tables import add_tables

ZOO_CONFIGS = ("args.yml", "config.yml")
_ZOO_SIGNATURE = signature("trained_agent", within=65536)
_MONITOR_SIGNATURE = signature("t_start", within=1000)
#: How the names of the saves of `CheckpointCallback` end.
_PERIODIC = "_steps.zip"
_LOG_FOLDER = re.compile(r".+_\d+")
_LONGEST_DATA = 16 * 1024 * 1024


def _is_part(folder: Folder) -> bool:
    """Return whether a subfolder holds its run's monitor files, RL Zoo settings or logs."""
    is_monitors = "monitor" in folder.name.lower() and not layout.holds_results(folder)
    return is_monitors or _is_zoo_settings(folder) or _is_log_folder(folder)


def _is_zoo_settings(folder: Folder) -> bool:
    """Return whether a folder holds RL Zoo's settings, and maybe its event files."""
    return all(name in folder.files for name in ZOO_CONFIGS) and not layout.holds_models(folder)


def _is_of_zoo(run: Folder, settings: Folder) -> bool:
    """Return whether RL Zoo wrote these settings. Other trainers use the same two names."""
    is_named = run.name.startswith(f"{settings.name}_")
    return is_named or bool(settings.peek("args.yml", _ZOO_SIGNATURE))


def _is_log_folder(folder: Folder) -> bool:
    """Return whether a folder is named like SB3's TensorBoard folders, and has no models."""
    named = _LOG_FOLDER.fullmatch(folder.name) and not folder.folders
    return bool(named) and layout.has_events(folder) and not layout.has_models(folder)


def _without_other_models(folder: Folder, parts: list[str]) -> list[str]:
    """Leave out the subfolders with another algorithm's models. Those are other runs."""
    zips = {name: _first_zips([each for _, each in folder.folders[name].walk()]) for name in parts}
    own = _first_zips([folder])
    if len(own) + sum(map(len, zips.values())) < 2:
        return parts
    kinds = {name: _kinds(found) for name, found in zips.items()}
    expected = _kinds(own) or set().union(*kinds.values())
    return [name for name in parts if not kinds[name] or len(kinds[name] | expected) == 1]


def _first_zips(folders: list[Folder]) -> list[tuple[Folder, str]]:
    """Pick one zip from each folder that has any: `best_model.zip`, or else the first by name."""
    names = ((each, [name for name in each.files if name.endswith(".zip")]) for each in folders)
    return [(each, BEST if BEST in found else min(found)) for each, found in names if found]


def _kinds(zips: list[tuple[Folder, str]]) -> set[str]:
    """Return the distinct pairs of policy and observation shape among these model zips."""
    return {kind for each, name in zips if (kind := each.peek(name, _probe_kind))}


def _zip_data(stream: BinaryIO) -> dict[str, Any] | None:
    """Return the `data` member of a model's zip, or None if it has none."""
    import zipfile
    import zlib

    try:
        with zipfile.ZipFile(stream) as archive, archive.open("data") as member:
            return mapping(json.loads(member.read(_LONGEST_DATA)))
    except (zipfile.BadZipFile, zlib.error, EOFError, KeyError, RuntimeError, ValueError):
        return None


def probe_training(stream: BinaryIO) -> str | None:
    """Return when a zip's training began and where it logged to TensorBoard, as JSON."""
    data = _zip_data(stream) or {}
    began = start_time(data)
    return json.dumps([began, words(data.get("tensorboard_log"))]) if began else None


def _probe_kind(stream: BinaryIO) -> str | None:
    """Return the policy's module and the shape of its observations, which no resume can change."""
    if (data := _zip_data(stream)) is None:
        return None
    policy, space = (mapping(data.get(key)) for key in ("policy_class", "observation_space"))
    return f"{policy.get('__module__')} {space.get('_shape', space.get('shape'))}"


class StableBaselines3:
    name = "sb3"
    version = 3
    traits = Traits(
        bookkeeping=("tensorboard_log", "/log_folder", "/trained_agent", "/wandb_*"),
        lengths=("n_timesteps",),
    )
    model_endings = (BEST, _PERIODIC)
    evaluation_endings = (".npz",)
    probe_training = staticmethod(probe_training)

    def claim(self, folder: Folder) -> list[str] | None:
        """Return the subfolders that are part of the run in a folder, or None if it holds none."""
        if ALGORITHM_FOLDER.fullmatch(folder.name) and _is_log_folder(folder):
            return []
        if any(
            _is_zoo_settings(child) and _is_of_zoo(folder, child)
            for child in folder.folders.values()
        ):
            return layout.all_parts(folder, _is_part)
        found = layout.parts(folder, _is_part)
        # A log folder that several trainings share is not part of any one of them.
        if sum(map(_is_log_folder, layout.below(folder, found)[1:])) > 1:
            found = layout.parts(folder, _is_zoo_settings)
        found = _without_other_models(folder, found)
        names = [(each, name) for each in layout.below(folder, found) for name in each.files]
        if any(name in (EVALUATIONS, BEST) or name.endswith(_PERIODIC) for _, name in names):
            return found
        zips = [(each, name) for each, name in names if name.endswith(".zip")]
        monitored = any(name.endswith(MONITOR) for _, name in names)
        others = any(layout.surely_model(name) for _, name in names)
        if any(each.peek(name, layout.probe_container) == "sb3" for each, name in zips):
            return found if monitored or not others else None
        logged = any(ALGORITHM_FOLDER.fullmatch(each.name) for each, _ in names)
        # Until the first save, there may be nothing but a monitor's header.
        has_begun = any(
            n.endswith(MONITOR) and folder.peek(n, _MONITOR_SIGNATURE) for n in folder.files
        )
        return found if (has_begun or (monitored and logged)) and not others else None

    def read(self, files: RunFiles) -> Run:
        """Read a run from its model zips, logs, monitor files and evaluations."""
        paths = files.paths
        saves = gather(read_models(files, paths))
        zips = sorted((s for s in saves if "num_timesteps" in s.values), key=age)
        for save in zips:
            if (updates := whole(save.values.get("_n_updates"))) is not None:
                save.checkpoint.counters = save.checkpoint.counters | {"updates": updates}
        launches = event_launches(files)
        add_tables(launches, files, [p for p in paths if not p.endswith(MONITOR)])
        # A zip with nothing beside it may be a copy, which has no history of its own.
        has_log = any(path.endswith((MONITOR, EVALUATIONS, "_steps.zip")) for path in paths)
        trained = bool(launches) or len(saves) > 1 or has_log
        calls = add_calls(launches, zips) if trained else {}
        monitors = read_monitors(files)
        add_episodes(files, monitors, launches)
        add_evaluations(files, launches, zips, calls)
        newest = zips[-1].values if zips else {}
        behavior = Behavior(
            settings=settings_of(newest),
            launches=[*launches],
            checkpoints=[save.checkpoint for save in saves],
            origin=find_origin(launches, zips) if trained and zips else Origin(),
            score_direction="max",
        )
        _add_configs(behavior, files)
        behavior.settings = environment(monitors) | behavior.settings
        named = words(behavior.settings.get("algo"))
        behavior.trainer = algorithm_of(paths, newest) or (named and named.upper())
        if not any(save.checkpoint.score_name for save in zips):
            behavior.score_curve = first_curve(launches, (REWARD, "rollout/ep_rew_mean"))
        if len(best := list(filter(is_best, saves))) == 1:
            best[0].checkpoint.declared_best = True
        return Run(
            framework=self.name,
            behaviors=[behavior],
            status=find_status(launches, zips) if trained else "unknown",
            exited=any(save.checkpoint.is_final for save in zips),
            versions=versions_of(newest),
            marks=marks(launches),
            provenance=_provenance(behavior, files),
        )


def _add_configs(behavior: Behavior, files: RunFiles) -> None:
    """Add the settings and the parents that the run's config files give."""
    found = configs.find_configs(files)
    found |= {p: configs.read_config(files, p) for p in files.paths if base_name(p) in ZOO_CONFIGS}
    if config := configs.merged(found):
        behavior.settings = config | behavior.settings
    references = [r for path, own in found.items() for r in configs.named_parents(files, path, own)]
    behavior.references = configs.distinct(references)
    if behavior.launches and (resumed := behavior.launches[0].resumed) is not None:
        for reference in behavior.references:
            reference.kind = "resumed" if resumed else "initialized"
            reference.continues = resumed


def _parse_command(data: bytes) -> str:
    return decode(data).strip() if data else ""


def _provenance(behavior: Behavior, files: RunFiles) -> Provenance:
    """Return the provenance, with the command that RL Zoo and Isaac Lab write down."""
    provenance = configs.stated_provenance(behavior.settings)
    written = (files.read(p, _parse_command) for p in files.paths if base_name(p) == "command.txt")
    provenance.command = next(filter(None, written), provenance.command)
    return provenance
