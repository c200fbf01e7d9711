"""The Trainer's checkpoints: `checkpoint-N` folders, those rotated away, and the saved model."""

from dataclasses import replace
from typing import Any

from registry.ingestors.huggingface.state import NUMBERED, STATE, StateSummary
from registry.plugins import Checkpoint, File, Model, RunFiles, layout, roles, shards
from registry.plugins.layout import base_name
from registry.plugins.saves import Save, has_weights, read_models

_WEIGHTS = (
    *("model.safetensors.index.json", "model.safetensors", "adapter_model.safetensors"),
    *("pytorch_model.bin.index.json", "pytorch_model.bin", "adapter_model.bin"),
)
_OPTIMIZERS = ("optimizer.pt", "optimizer.bin")
_RESUMABLE = (*_OPTIMIZERS, "scheduler.pt", "rng_state.pth")
_CONFIGS = ("config.json", "adapter_config.json")
#: Some versions save under this name first.
_UNRENAMED = "tmp-checkpoint-"
_UNFINISHED = "checkpoint-is-incomplete.txt"


def by_folder(files: RunFiles) -> dict[str, list[str]]:
    """Return the paths under each of the run's subfolders, as "name/", and its own under ""."""
    folders: dict[str, list[str]] = {"": []}
    for path in files.paths:
        top, slash, _ = path.partition("/")
        if not top.startswith(_UNRENAMED):
            folders.setdefault(top + slash if slash else "", []).append(path)
    return folders


class TrainerCheckpoints:
    """Gathers the checkpoints of one output folder."""

    def __init__(
        self, files: RunFiles, summaries: dict[str, StateSummary], arguments: dict[str, Any]
    ) -> None:
        self._files = files
        self._folders = by_folder(files)
        self._weights_name = _weights_name(self._folders, arguments)
        #: Whether the folder has a model at its top.
        self.has_export = any(path in _WEIGHTS for path in self._folders[""])
        _report_unrenamed(files)
        #: By folder: those that the Trainer saved in order to resume.
        self.saved: dict[str, Save] = {}
        for folder, paths in self._folders.items():
            numbered = NUMBERED.fullmatch(folder[:-1] or files.name)
            step = summaries[folder]["step"] if folder in summaries else None
            # A clone from the Hub repeats the newest checkpoint under this name.
            if folder == "last-checkpoint/" and f"checkpoint-{step}/" in self._folders:
                continue
            if numbered or any(folder + name in files for name in _RESUMABLE):
                step = int(numbered[1]) if step is None and numbered else step
                self.saved[folder] = self._read_checkpoint(folder, paths, step)
        self._saves = list(self.saved.values())

    def checkpoints(self) -> list[Checkpoint]:
        """Return the run's checkpoints in step order."""
        found = [save.checkpoint for save in self._saves]
        return sorted(found, key=lambda c: -1 if c.step is None else c.step)

    def at(self, step: int) -> Checkpoint:
        """Return the checkpoint at a step that is known to have been saved, adding it as gone if it
        is not on disk."""
        save = self._find(step)
        if save is None:
            save = Save(Checkpoint(step=step, files=[self._gone(f"checkpoint-{step}/")]))
            self._saves.append(save)
        return save.checkpoint

    def add_exports(self, step: int | None) -> None:
        """Add the models saved outside of `checkpoint-N` folders. `step` is that of the model in
        the run's top folder."""
        for folder, paths in self._folders.items():
            if folder in self.saved:
                continue
            for models in self._models_in(paths):
                path = models[0].file.path
                known = step if folder == "" and base_name(path) in _WEIGHTS else None
                owner = self._owner([model.file for model in models], known)
                is_copy = bool(owner.checkpoint.files)
                for model in models:
                    owner.add(model, is_copy=is_copy)
                for config in (layout.folder_of(path) + name for name in _CONFIGS):
                    if config in self._files and not any(config in s.paths for s in self._saves):
                        copy = replace(self._files.plain_file(config), is_copy=True)
                        owner.checkpoint.files.append(copy)

    def _models_in(self, paths: list[str]) -> list[list[Model]]:
        """Group a folder's weight files by model. A value head, say, is part of the main one."""
        groups: list[list[Model]] = []
        for model in filter(has_weights, self._read_weights(paths)):
            main = groups[0][0].file if groups else None
            is_part = main is not None and (
                base_name(main.path) in _WEIGHTS or shards.shard_of(main.path) is not None
            )
            if main and is_part and _goes_with(model.file, main):
                groups[0].append(model)
            else:
                groups.append([model])
        return groups

    def _read_weights(self, paths: list[str]) -> list[Model]:
        """Read the weight files among `paths`: those with the usual names, then any other."""
        paths = [path for path in paths if not roles.is_reference_adapter(path)]
        usual = [path for path in paths if base_name(path) in _WEIGHTS]
        others = [p for p in paths if p not in usual and _may_be_weights(p, has_main=bool(usual))]
        models = read_models(self._files, sorted(usual))
        models.sort(key=lambda model: model.file.path.count("/"))
        # Beside the usual files, one that we cannot open is hashed, and is not called damaged.
        if usual:
            others = [p for p in others if not shards.shard_of(p) and self._holds_tensors(p)]
        return models + read_models(self._files, others)

    def _holds_tensors(self, path: str) -> bool:
        """Return whether a file holds tensors, or is too damaged to tell."""
        file = self._files.model(path).file
        return file.layout is not None or file.damaged

    def _find(self, step: int | None) -> Save | None:
        """Return this training's checkpoint at a step, or None."""
        own = (save for save in self._saves if not save.checkpoint.is_stray)
        return next((s for s in own if step is not None and s.checkpoint.step == step), None)

    def _owner(self, files: list[File], step: int | None) -> Save:
        """Return the checkpoint that a saved model is a copy of, or else a new one."""
        expected = self._find(step)
        twins = [save for save in self._saves if all(map(save.holds, files))]
        if twins:
            return expected if expected and any(expected is s for s in twins) else twins[-1]
        if expected is not None:
            if not files[0].weights or not any(own.weights for own in expected.checkpoint.files):
                return expected
            step = None  # merged, converted or from another launch
        self._saves.append(Save(Checkpoint(step=step)))
        return self._saves[-1]

    def _gone(self, folder: str) -> File:
        """Describe the weights file that a checkpoint's folder should have, as not on disk."""
        format = "safetensors" if "safetensors" in self._weights_name else "torch"
        return File(path=folder + self._weights_name, format=format, on_disk=False)

    def _read_checkpoint(self, folder: str, paths: list[str], step: int | None) -> Save:
        """Read one `checkpoint-N` folder. Weights that it lacks are listed as gone."""
        save = Save(Checkpoint(step=step))
        for model in self._read_weights(paths):
            save.add(model)
        # DeepSpeed and FSDP keep the weights in a subfolder, in formats of their own.
        nested = [p for p in paths if p.count("/") > 1 and not roles.is_resume_state(p)]
        if not save.checkpoint.files and not (nested or any(map(shards.shard_of, paths))):
            save.checkpoint.files.append(self._gone(folder))
        for name in _OPTIMIZERS:
            if folder + name in self._files:
                save.add(self._files.model(folder + name))
        read = set(save.paths)
        # The run's own folder also holds logs and results, which belong to no checkpoint.
        rest = [p for p in paths if p not in read and (folder or p in _RESUMABLE + _CONFIGS)]
        save.checkpoint.files += map(self._files.plain_file, rest)
        for file in save.checkpoint.files:
            if base_name(file.path) == _UNFINISHED:
                self._files.problem(
                    file.path, "the Trainer was killed before it finished this save"
                )
                file.damaged = True
        return save


def _report_unrenamed(files: RunFiles) -> None:
    """Report as a problem each checkpoint folder that still has its temporary `tmp-` name."""
    for path in files.paths:
        folder, _, name = path.partition("/")
        if folder.startswith(_UNRENAMED) and name in _WEIGHTS:
            meant = folder.removeprefix("tmp-")
            # The state is written last.
            kind = "a complete save" if f"{folder}/{STATE}" in files else "an unfinished save"
            files.problem(path, f"{folder} holds {kind} that was never renamed to {meant}")


def _weights_name(folders: dict[str, list[str]], arguments: dict[str, Any]) -> str:
    """Return what a checkpoint's weights are called, or would be if they were there."""
    paths = [path for folder in sorted(folders, reverse=True) for path in folders[folder]]
    if usual := [name for name in map(base_name, paths) if name in _WEIGHTS]:
        return usual[0]
    # Versions before 4.28 and from 5.0 on have no such setting.
    is_old = "evaluation_strategy" in arguments and "eval_strategy" not in arguments
    is_safe = arguments.get("save_safetensors", not is_old)
    if "adapter_config.json" in map(base_name, paths):
        return "adapter_model.safetensors" if is_safe else "adapter_model.bin"
    return "model.safetensors" if is_safe else "pytorch_model.bin"


def _may_be_weights(path: str, *, has_main: bool) -> bool:
    """Return whether a file's name suggests weights.

    The test is laxer with `has_main`, which says that a file such as `model.safetensors` is there.
    """
    name = base_name(path)
    if roles.is_partitioned(name) or layout.is_companion(name):
        return False
    if name == layout.DISTRIBUTED_INDEX or name.endswith(".distcp"):
        return not has_main and not roles.is_resume_state(path)  # FSDP saves the optimizer so too
    return layout.maybe_model(name) if has_main else layout.surely_model(name)


def _goes_with(file: File, main: File) -> bool:
    """Return whether a file is a further part of the model in `main`, and no other model."""
    own, theirs = shards.shard_of(file.path), shards.shard_of(main.path)
    if own and theirs:
        return own.model == theirs.model
    is_other_format = base_name(file.path) in _WEIGHTS or file.format == "onnx"
    return not is_other_format and file.layout != main.layout
