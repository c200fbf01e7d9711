"""Training loops of one's own: any folder with checkpoints or logs, a study, or a lone manifest.

- The framework is `torch` with a checkpoint, `tensorboard` with only event files or with a config
  and a table, and `log` with only a printed log. A folder below `runs/`, `results/` or the like
  that has only a training's config is an empty run.
- Settings come from a config, else from what a log prints, else from `args` or `config` in a
  checkpoint. Curves come from event files and tables, else from printed logs.
- A run has failed if its log ends in an error, and is finished after its planned epochs.
- A file named `best` is the best, whichever metric chose it. An epoch is not a step, but orders
  checkpoints that have none.
- A study has a model or a manifest in `phase-N/` or `phase-N/training/`, or elsewhere a
  `checkpoint.pt` and a manifest. Its `phase` is a setting.
- Outside of any run, each load manifest is a run by itself. So is a loose model in a folder of
  runs.
"""

import re
from collections.abc import Callable, Collection

from registry.ingestors.models import describe_if_model
from registry.plugins import (
    Folder,
    Run,
    RunFiles,
    configs,
    layout,
    manifests,
    path_parts,
    read_run,
)
from registry.plugins.common import read_with_saves
from registry.plugins.manifests import might_be_report, probe_manifest
from registry.plugins.printed import finding

_PHASE = re.compile(r"phase[_-]?\d+([_-].*)?", re.IGNORECASE)


class Generic:
    name = "generic"
    version = 5

    def __init__(self, is_download: Callable[[str], bool] = lambda name: False) -> None:
        """Take a test for weights that a trainer downloads. Those do not make a folder a run."""
        self._is_download = is_download

    def claim(self, folder: Folder) -> Collection[str] | None:
        """Return the subfolders of any trainer's run in a folder, or None if it holds none.

        Downloaded pretrained weights alone do not make a run.
        """
        parts: Collection[str] | None = layout.claim_any(folder)
        inside = () if parts is None else layout.below(folder, parts)
        if any(self._is_download(name) for each in inside for name in each.files):
            own = folder.only(lambda path: not self._is_download(layout.base_name(path)))
            parts = layout.claim_any(own)
        if _is_run_by_its_log(folder) or (parts is None and _has_only_begun(folder)):
            parts = {*(layout.parts(folder) if parts is None else parts), *_model_folder(folder)}
        return parts and [name for name in parts if not _has_separate_logs(folder.folders[name])]

    def read(self, files: RunFiles) -> Run:
        """Read a run of an unknown trainer, leaving out downloaded pretrained weights."""
        run = read_run(files)
        for behavior in run.behaviors:
            behavior.checkpoints = [
                checkpoint
                for checkpoint in behavior.checkpoints
                if not all(self._is_download(layout.base_name(f.path)) for f in checkpoint.files)
            ]
        describe_if_model(run, files)
        return run


def _has_only_begun(folder: Folder) -> bool:
    """Return whether a folder such as `runs/a/` has nothing but the config of a training."""
    above = "".join(path_parts(folder.location)[-2:-1])
    is_alone = len(folder.files) == 1 and not folder.folders
    # A folder of `experiments/` is as often only a plan.
    if not is_alone or not layout.is_output(above) or "exp" in above.lower():
        return False
    return layout.has_config(folder) and _has_training_settings(folder)


def _has_training_settings(folder: Folder) -> bool:
    """Return whether a JSON or YAML file directly in a folder has the settings of a training."""
    names = [name for name in folder.files if name.endswith((".json", ".yaml", ".yml"))]
    return any(folder.peek(name, configs.probe_training_settings) for name in sorted(names)[:8])


def _is_run_by_its_log(folder: Folder) -> bool:
    """Return whether a folder is one run, going by its printed logs such as `train.log`.

    With models, or with settings beside them, dated logs are launches of one run.
    """
    has_config = layout.has_config(folder)
    if not has_config and not any(map(finding.has_usual_name, finding.possible_logs(folder))):
        return False  # which spares reading the logs in each folder above an ingested one
    logs = [name for name in finding.training_logs_in(folder) if not finding.is_capture(name)]
    if not logs and not has_config:
        return False
    inside = layout.below(folder, [*layout.parts(folder), *_model_folder(folder)])
    if not any(map(layout.has_models, inside)) and any(map(_has_dated_trainings, inside)):
        return False
    if has_config:
        return any(finding.training_logs_in(f) and not _has_separate_logs(f) for f in inside)
    if not all(map(finding.has_usual_name, logs)):
        return False
    # Above other runs, it may be the console of one of them.
    others = folder.folders.keys() - {*layout.parts(folder), *_model_folder(folder)}
    return not any(layout.holds_results(folder.folders[name]) for name in others)


def _has_dated_trainings(folder: Folder) -> bool:
    """Return whether a folder without settings has dated logs of which several start afresh."""
    trainings = finding.dated_trainings(finding.training_logs_in(folder))
    return len(trainings) > 1 and not _has_training_settings(folder)


def _has_separate_logs(folder: Folder) -> bool:
    """Return whether a folder without models has the printed logs of several trainings."""
    logs = finding.separate_trainings(finding.training_logs_in(folder))
    return bool(logs) and not layout.holds_models(folder)


def _model_folder(folder: Folder) -> list[str]:
    """Return the subfolder of any name that holds nothing but models, if only one has models."""
    found = [name for name, inner in folder.folders.items() if layout.holds_models(inner)]
    names = (name for each in found for _, f in folder.folders[each].walk() for name in f.files)
    return found if len(found) == 1 and all(map(layout.maybe_model, names)) else []


class LooseLog:
    name = "log"
    version = 1

    def claim(self, folder: Folder) -> None:
        """Return None: this ingestor takes single files, and never a folder."""

    def claim_file(self, folder: Folder, name: str, in_run: bool) -> bool:
        """Return whether a file is a training's printed log that belongs to no other run."""
        if not finding.may_be_log(name) or layout.is_in_data(folder.name):
            return False
        if in_run:
            return name in finding.separate_trainings(finding.training_logs_in(folder))
        is_training = folder.files[name][0] > 0 and folder.peek(name, finding.probe_training)
        return bool(is_training) and self.files_with(folder, name)[0] == name

    def files_with(self, folder: Folder, name: str) -> list[str]:
        """Return all logs of the same training as this one, the earliest first."""
        if not finding.has_usual_name(name):
            return [name]
        trainings = finding.dated_trainings(finding.training_logs_in(folder))
        return next((names for names in trainings if name in names), [name])

    def read(self, files: RunFiles) -> Run:
        return read_run(files)


def _has_manifest(folder: Folder) -> bool:
    """Return whether a load manifest lies directly in a folder."""
    return any(
        might_be_report(name, size) and folder.peek(name, probe_manifest)
        for name, (size, _) in folder.files.items()
    )


def _is_phase(folder: Folder) -> bool:
    """Return whether a folder is named like `phase_2`, or is the `training/` in such a one."""
    place = path_parts(folder.location)[-2:] if folder.name == "training" else [folder.name]
    return any(map(_PHASE.fullmatch, place))


class Study:
    name = "study"
    version = 2

    def claim(self, folder: Folder) -> Collection[str] | None:
        """Return the subfolders of a run that is one phase of a study, or None for any other."""
        # The first phase has no manifest, and a phase that has just begun has no checkpoint.
        if _is_phase(folder):
            fits = layout.has_models(folder) or _has_manifest(folder)
        else:
            fits = "checkpoint.pt" in folder.files and _has_manifest(folder)
        return layout.parts(folder) if fits else None

    def read(self, files: RunFiles) -> Run:
        """Read a phase like any run, and add the `phase` in its last checkpoint as a setting."""
        run, saves = read_with_saves(files)
        run.framework = self.name
        if saves and "phase" in saves[-1].values:
            behavior = run.behaviors[0]
            behavior.settings = {"phase": saves[-1].values["phase"]} | behavior.settings
        return run


class LooseManifest:
    name = "manifest"
    version = 1

    def claim(self, folder: Folder) -> None:
        """Return None: this ingestor takes single files, and never a folder."""

    def claim_file(self, folder: Folder, name: str, in_run: bool) -> bool:
        """Return whether a file is a load manifest that lies outside any run."""
        is_named_so = manifests.named_like_manifest(name)
        return not in_run and manifests.is_report(
            folder, name, probe_manifest, "manifest", is_named_so=is_named_so
        )

    def read(self, files: RunFiles) -> Run:
        """Return an empty run. The registry itself adds the manifests of every run."""
        return Run(framework=self.name)
