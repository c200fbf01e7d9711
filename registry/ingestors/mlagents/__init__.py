"""Unity ML-Agents: `results/<run>/`, with one subfolder for each behavior.

- Settings come from `configuration.yaml` and each launch's text summary, and curves from event
  files. The status compares the step with `max_steps`.
- Checkpoints are `<behavior>-<step>.pt` and `.onnx`, `checkpoint.pt`, and those that
  `training_status.json` lists. The listed reward is their score.
- `init_path` and `initialize_from` name the parent. After a resume has erased them, the first
  launch's event file still does.

Limits:
- Only files with the trainer's own names are checkpoints. `registry which` traces a renamed one.
- Old `.nn` and TensorFlow checkpoints are hashed, and not opened.
- An `--inference` launch is known as one only while `configuration.yaml` says so. Its curves go
  under `Inference/`.
"""

from collections.abc import Collection
from typing import Any, BinaryIO

from registry.ingestors.mlagents import metadata
from registry.ingestors.mlagents.behavior import BehaviorReader
from registry.ingestors.mlagents.checkpoints import numbered_step
from registry.ingestors.mlagents.metadata import Metadata
from registry.plugins import (
    Behavior,
    Folder,
    Run,
    RunFiles,
    Status,
    Traits,
    manifests,
)
from registry.plugins.fields import mapping
from registry.plugins.signatures import signature

FRAMEWORK = "ml-agents"
_CONFIG_SIGNATURE = signature("behaviors", "checkpoint_settings", within=1_000_000)
_EVENTS_SIGNATURE = signature(b"Hyperparameters", b"trainer_type", within=4096)
_DISPLAY_SETTINGS = ("width", "height", "quality_level", "target_frame_rate", "no_graphics*")


def _probe_torch(stream: BinaryIO) -> str | None:
    """Return "foreign" if a file is a PyTorch checkpoint that ML-Agents did not write."""
    head = stream.read(256 * 1024)
    return "foreign" if b"data.pkl" in head[:1024] and b"_GlobalSteps" not in head else None


def _is_behavior(folder: Folder) -> bool:
    """Return whether ML-Agents wrote a folder's checkpoints or event files."""
    numbered = [name for name in folder.files if numbered_step(folder.name, name) is not None]
    if any(name.endswith((".onnx", ".nn")) for name in numbered):
        return True
    if any(folder.peek(name, _EVENTS_SIGNATURE) for name in folder.event_files()):
        return True
    saved = sorted(name for name in numbered if name.endswith(".pt"))
    return bool(saved) and folder.peek(saved[0], _probe_torch) is None


def _has_metadata(folder: Folder) -> bool:
    """Return whether a folder has ML-Agents' status, timers or configuration file."""
    logs = folder.folders.get("run_logs")
    if logs is not None and ("training_status.json" in logs.files or "timers.json" in logs.files):
        return True
    if "configuration.yaml" in folder.files:
        return logs is not None or bool(folder.peek("configuration.yaml", _CONFIG_SIGNATURE))
    return False


def _could_be_behavior(folder: Folder) -> bool:
    """Return whether a folder has files named like a behavior's checkpoints or event files."""
    return any(
        "tfevents" in name or name == "checkpoint.pt" or name.startswith(f"{folder.name}-")
        for name in folder.files
    )


class MLAgents:
    name = FRAMEWORK
    version = 2
    run_markers = (metadata.CONFIGURATION, "run_logs")
    traits = Traits(
        bookkeeping=(
            *("/checkpoint_settings.*", "/torch_settings.*", "base_port", "init_path"),
            *(f"/engine_settings.{key}" for key in _DISPLAY_SETTINGS),
            *("initialize_from", "summary_freq"),
        ),
        unset_seed="-1",
        step_counter="normalizer",
        save_interval="checkpoint_interval",
        latest_file="checkpoint.pt",
        marks_have_names=True,
        lesson_metrics=("*Lesson*",),
        rating_metrics=("*ELO",),
        initial_rating=("self_play.initial_elo", 1200),
    )

    def claim(self, folder: Folder) -> Collection[str] | None:
        """Return the log and behavior folders of the run in a folder, or None if it holds none."""
        children = [child for child in folder.folders.values() if _could_be_behavior(child)]
        logs = ["run_logs"] if "run_logs" in folder.folders else []
        children = [child for child in children if not _has_metadata(child)]
        if _has_metadata(folder):
            return logs + [child.name for child in children]
        # A run that is killed or still training has made `run_logs`, but put nothing there yet.
        just_begun = bool(logs) and all(
            name.startswith("Player") for name in folder.folders["run_logs"].files
        )
        behaviors = [
            child.name
            for child in children
            if (just_begun and child.event_files()) or _is_behavior(child)
        ]
        return logs + behaviors if behaviors else None

    def claim_file(self, folder: Folder, name: str, in_run: bool) -> bool:
        """Claim a status file that is not in its run's folder."""
        if in_run and "status" not in name:
            return False
        probe, is_named_so = metadata.probe_status, "training_status" in name
        return manifests.is_report(folder, name, probe, "status", is_named_so=is_named_so)

    def read(self, files: RunFiles) -> Run:
        """Read a run's folder, or a status file that lies outside one."""
        return _read_status(files) if files.is_loose else _read_run(files, metadata.read(files))

    def split_config(self, config: dict[str, Any]) -> dict[str, list[dict[str, Any]]]:
        """Return a config's layers of settings for each behavior, the most general first."""
        shared = {k: v for k, v in config.items() if k not in ("behaviors", "default_settings")}
        defaults, behaviors = (
            mapping(config.get("default_settings")),
            mapping(config.get("behaviors")),
        )
        return {name: [shared, defaults, mapping(own)] for name, own in behaviors.items()}


def _read_status(files: RunFiles) -> Run:
    """Read a loose status file as a run of its own."""
    found = Metadata(status=files.read(files.paths[0], metadata.parse_status))
    run = _read_run(files, found)
    dated = sorted(run.marks, key=lambda mark: mark.at or 0)
    run.name = next((mark.run_name for mark in reversed(dated) if mark.run_name), None)
    return run


def _read_run(files: RunFiles, found: Metadata) -> Run:
    """Read all behaviors of a run, with what its metadata says of the whole."""
    folders = {path.partition("/")[0] for path in files.paths if "/" in path} - {"run_logs"}
    trained = sorted(folders | set(found.behaviors))
    readers = [BehaviorReader(name, files, found) for name in trained or sorted(found.configured)]
    starts = [log.started_at for reader in readers for log in reader.logs if log.started_at]
    exited = found.covers(max(starts, default=None))
    overwritten = bool(starts) and not found.covers(min(starts)) and found.written_at is not None
    overwritten = overwritten and not any(reader.goes_on_from_list() for reader in readers)
    behaviors = [reader.read(overwritten=overwritten) for reader in readers]
    run = Run(
        framework=FRAMEWORK,
        behaviors=behaviors,
        status=_status(behaviors, exited=exited),
        exited=exited,
        marks=[mark for reader in readers for mark in reader.marks],
    )
    if not overwritten:
        run.settings = found.run_settings()
        run.idle_behaviors = {
            name: mapping(settings)
            for name, settings in found.configured.items()
            if trained and name not in trained
        }
        run.versions = found.versions()
        run.provenance.command = found.command or None
        run.lessons = mapping((found.status or {}).get("lessons"))
    return run


def _status(behaviors: list[Behavior], *, exited: bool) -> Status:
    """Tell how a run ended by comparing its step with `max_steps`. No file says so."""
    verdicts: set[Status] = set()
    for behavior in behaviors:
        goal, every = (
            metadata.setting(behavior.settings, k) for k in ("max_steps", "summary_freq")
        )
        saved = [c.step for c in behavior.checkpoints if c.is_final and c.step is not None]
        logged = [launch.last_step or 0 for launch in behavior.launches[-1:]]
        reached = max(saved or logged, default=None)
        if goal is None or reached is None:
            verdicts.add("unknown")
        elif reached >= goal:
            verdicts.add("finished")
        elif saved or not exited:
            verdicts.add("stopped")
        else:
            # Old versions list no checkpoints, and the log can end a little short of the goal.
            has_log = any(launch.first_logged_step is not None for launch in behavior.launches)
            near = reached + (every or 0) > goal
            verdicts.add("stopped" if has_log and not near else "unknown")
    if "stopped" in verdicts or (exited and not behaviors):
        return "stopped"
    return "finished" if verdicts == {"finished"} else "unknown"
