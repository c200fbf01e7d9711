"""rsl_rl, in the layouts of Isaac Lab (`params/agent.yaml`) and legged_gym (often no config).

- `params/env.yaml` goes under `env.`. The status compares the iteration with `max_iterations`.
- Checkpoints are `model_N.pt` and `exported/`, scored by the mean reward.
- `load_run` and `load_checkpoint` name the parent, also as Isaac Lab's `latest` and `best`.
- The commit comes from `git/*.diff`. It is the project's, else Isaac Lab's, and never rsl_rl's own.

Without a config, a resume is only inferred from the first logged iteration. Version 1 restarts that
count when it loads a periodic checkpoint.
"""

import re
from collections.abc import Collection
from typing import Any

from registry.plugins import (
    Behavior,
    Folder,
    Model,
    Provenance,
    Reference,
    Run,
    RunFiles,
    Status,
    Traits,
    configs,
    layout,
    path_parts,
)
from registry.plugins.fields import flag, mapping, whole, words
from registry.plugins.launches import LoggedLaunch, event_launches, first_curve, marks
from registry.plugins.saves import gather, read_models, stated_step
from registry.plugins.signatures import signature

_AGENT = "params/agent.yaml"
_AGENT_SIGNATURE = signature("num_steps_per_env", within=65536)
_MODEL_SIGNATURE = signature(b"optimizer_state_dict", b"\0\0\0iter", b"\0\0\0infos", within=2**18)
_EVENTS_SIGNATURE = signature(b"Loss/surrogate", b"/total_fps", within=65536)
_NUMBERED = re.compile(r"model_(\d{1,18})\.pt")
_REWARDS = ("Train/mean_reward", "Training/mean_reward")
_ANY_RUN, _ANY_FILE = ".*", r"model_.*\.pt"
#: Isaac Lab takes either for the last checkpoint of the newest run that has one.
_SELECTORS = ("latest", "best")
#: legged_gym's name for a run that was given none.
_UNNAMED = re.compile(r"[A-Z][a-z]{2}\d\d_\d\d-\d\d-\d\d_")
_COMMIT = re.compile(rb"--- git commit ---\s+([0-9a-f]{40,64})\s")
#: People work inside a clone of Isaac Lab too, but rsl_rl's commit is never the project's.
_LIBRARY_RANKS = {"rsl_rl": 0, "rsl-rl": 0, "isaaclab": 1}


def _is_part(folder: Folder) -> bool:
    """Return whether a subfolder is a run's `git/` or `rank_N/`, and is no run itself."""
    is_named = folder.name == "git" or bool(re.fullmatch(r"rank_\d+", folder.name))
    return is_named and not layout.holds_results(folder)


class RslRl:
    name = "rsl_rl"
    version = 2
    traits = Traits(
        bookkeeping=("load_run", "/checkpoint", "runner.checkpoint"), resumes_beside=True
    )

    def claim(self, folder: Folder) -> Collection[str] | None:
        """Return the subfolders of the RSL-RL run in a folder, or None if it holds none."""
        params = folder.folders.get("params")
        if params and "agent.yaml" in params.files and params.peek("agent.yaml", _AGENT_SIGNATURE):
            return layout.all_parts(folder, _is_part)
        # More than one is tried, in case the first is damaged.
        numbered = sorted(filter(_NUMBERED.fullmatch, folder.files))[:3]
        if any(folder.peek(name, _MODEL_SIGNATURE) for name in numbered):
            return layout.parts(folder, _is_part)
        # Without settings and weights, there are the tags, or for a failed start the name.
        logs = folder.event_files()
        if logs and (_UNNAMED.fullmatch(folder.name) or folder.peek(logs[0], _EVENTS_SIGNATURE)):
            return layout.parts(folder, _is_part)
        return None

    def read(self, files: RunFiles) -> Run:
        """Read a run's settings, curves, checkpoints, parent and status."""
        launches = event_launches(files)
        saves = gather(read_models(files, files.paths), _step)
        found = configs.find_configs(files)
        if _AGENT in found:
            found = {_AGENT: found[_AGENT]} | found
        source, runner = _runner_settings(found)
        settings = configs.merged(found)
        behavior = Behavior(
            trainer=words(mapping(settings.get("algorithm")).get("class_name"))
            or words(runner.get("algorithm_class_name")),
            settings=settings,
            launches=[*launches],
            checkpoints=[save.checkpoint for save in saves],
            score_curve=first_curve(launches, _REWARDS),
            score_direction="max",
        )
        for launch in launches:
            if launch.first_logged_step is not None:
                steps = _loaded_steps(launch)
                launch.resumed = bool(steps)
                launch.start_step = None if len(steps) > 1 else max(steps, default=0)
        if launches:
            launches[-1].settings = settings
        _note_parent(behavior, launches, source, runner)
        status = _status(behavior, whole(runner.get("max_iterations")))
        return Run(
            framework=self.name,
            behaviors=[behavior],
            status=status,
            exited=status == "finished",
            marks=marks(launches),
            provenance=Provenance(git_commit=_commit(files)),
        )


def _parse_commit(data: bytes) -> str | None:
    """Return the commit hash at the top of a diff that RSL-RL saved in `git/`, or None."""
    found = _COMMIT.match(data)
    return found[1].decode() if found else None


def _commit(files: RunFiles) -> str | None:
    """Return the project's commit from `git/`, which has a file for each repository in use."""
    paths = [path for path in files.paths if path.startswith("git/") and path.endswith(".diff")]

    def library_rank(path: str) -> int:
        return _LIBRARY_RANKS.get(layout.base_name(path).removesuffix(".diff").lower(), 2)

    own = [path for path in paths if library_rank(path) == max(map(library_rank, paths)) > 0]
    return files.read(own[0], _parse_commit) if len(own) == 1 else None


def _step(model: Model) -> int | None:
    """Return a checkpoint's step from its file name, or else from its contents.

    The name comes first because version 1 saves the launch's first iteration as `iter`.
    """
    numbered = _NUMBERED.fullmatch(model.file.path)
    return int(numbered[1]) if numbered else stated_step(model)


def _runner_settings(found: dict[str, dict[str, Any]]) -> tuple[str, dict[str, Any]]:
    """Find the runner's section among the configs. Returns its file's path, and the section."""
    for path, config in found.items():
        for holder in (config, mapping(config.get("train_cfg"))):
            for section in (holder, mapping(holder.get("runner"))):
                if "max_iterations" in section or "load_run" in section:
                    return path, section
    return "", {}


def _loaded_steps(launch: LoggedLaunch) -> tuple[int, ...]:
    """Return the steps of the checkpoints that a launch may have resumed from.

    Version 3 logs the loaded step again, so it may be the first logged step or the one before.
    """
    first = launch.first_logged_step
    if not first:
        return ()
    if "Loss/value_function" in launch.steps:
        return (first,)
    return (first - 1,) if "Optimizer/learning_rate" in launch.steps else (first - 1, first)


def _note_parent(
    behavior: Behavior, launches: list[LoggedLaunch], source: str, runner: dict[str, Any]
) -> None:
    """Record the parent that the settings name, or else the step that the log resumed from."""
    resume, loaded = flag(runner.get("resume")), words(runner.get("load_checkpoint")) or ""
    went_on = bool(launches) and launches[-1].resumed
    # In newer versions of Isaac Lab, naming a checkpoint is enough.
    if loaded in _SELECTORS or ("/" in loaded and (resume is None or went_on)):
        resume = True
    # Isaac Lab loads the teacher of a distillation from the same two settings.
    if resume or (behavior.trainer == "Distillation" and "load_run" in runner):
        reference = _reference(source, runner)
        if launches:
            launch = launches[-1]
            reference.launch, reference.at = launch.key, launch.started_at
            reference.steps = _loaded_steps(launches[-1])
        if resume and not (launches and launches[-1].resumed is False):
            reference.kind, reference.continues = "resumed", True
        behavior.references.append(reference)
    elif launches and (steps := _loaded_steps(launches[0])):
        saved = [c.step for c in behavior.checkpoints if c.step is not None]
        if min(saved, default=steps[-1]) >= steps[-1]:
            behavior.origin.resumed_between = steps[0], steps[-1]
    else:
        behavior.origin.cold = resume is False and len(launches) <= 1


def _reference(source: str, runner: dict[str, Any]) -> Reference:
    """Return the checkpoint that the runner was told to load, which may be a pattern."""
    run = words(runner.get("load_run")) or _ANY_RUN
    if "load_checkpoint" in runner or "checkpoint" not in runner:
        reason = "resume, load_run and load_checkpoint"
        file = words(runner.get("load_checkpoint")) or _ANY_FILE
        run_pattern = run
        if file in _SELECTORS:
            selected = Reference(text=file, source=source, reason="load_checkpoint", sibling=True)
            selected.run_pattern, selected.file_pattern = _ANY_RUN, _ANY_FILE
            return selected
    else:
        # legged_gym takes a folder's name and a number, with -1 for the latest.
        reason = "resume, load_run and checkpoint"
        number = whole(runner["checkpoint"])
        file = _ANY_FILE if number in (None, -1) else f"model_{number}.pt"
        run = _ANY_RUN if run == "-1" else run
        run_pattern = run if run == _ANY_RUN else f"{re.escape(run)}$"
    if "/" in file or re.match(r"[A-Za-z]:\\", file):
        return Reference(text=file, source=source, reason=reason, maybe_external="://" in file)
    reference = Reference(text=f"{run}/{file}", source=source, reason=reason)
    if "/" in run:
        reference.path = reference.text if _NUMBERED.fullmatch(file) else "/".join(path_parts(run))
    else:
        reference.sibling = True
        reference.run_pattern, reference.file_pattern = run_pattern, file
    return reference


def _status(behavior: Behavior, iterations: int | None) -> Status:
    """Tell whether the last launch has run its `max_iterations`, and mark the final checkpoint."""
    launch = behavior.launches[-1] if behavior.launches else None
    first = launch.first_logged_step if launch else 0 if behavior.origin.cold else None
    if first is None or iterations is None:
        return "unknown"
    goal = first + iterations - 1
    final = [c for c in behavior.checkpoints if c.step in (goal, goal + 1)]
    if final:
        final[-1].is_final = True
    if final or (launch and (launch.last_step or 0) >= goal):
        return "finished"
    return "stopped" if launch else "unknown"
