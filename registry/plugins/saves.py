"""Groups a run's model files into checkpoints.

One checkpoint can be shards with their index, the files of each rank, components such as `unet/`
and `text_encoder/`, networks such as `10_net_G_A.pth` and `10_net_D_A.pth`, or a folder such as
SpeechBrain's `CKPT+<time>/`. It is complete only with all of them.
"""

import re
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass, field, replace
from typing import Any

from registry.plugins import layout, roles, shards
from registry.plugins.fields import whole
from registry.plugins.files import Model, RunFiles
from registry.plugins.layout import base_name, folder_of
from registry.plugins.records import Checkpoint, File

_ENDING = re.compile(r"(\.[a-z]+)+$", re.IGNORECASE)
_EPOCH = re.compile(r"(?<![a-z])(?:epoch|ep)[_=-]?(\d{1,9})(?!\d)")
_NAMED_VALUE = re.compile(r"([a-zA-Z]+(?:_[a-zA-Z]+)*\d??)[=_-]?(\d{1,12}\.\d{1,17})")
_STATE_BYTES = 4096
_WEIGHTS_KEYS = ("state_dict", "model_state_dict", "model")
_NAMED_STEP = re.compile(
    r"(?<![a-z])(?:(?:global_?)?steps?|iter(?:ation)?s?)[_=-]?(\d{1,18})(?![\dkm])"
    r"|(?<![\d.])(\d{1,18})[_-]?steps(?![a-z])"
)


@dataclass(slots=True, eq=False)
class Save:
    """A checkpoint, with the values that its files hold."""

    checkpoint: Checkpoint
    values: dict[str, Any] = field(default_factory=dict)

    @property
    def epoch(self) -> int | None:
        """Return the epoch stored in the checkpoint's files, or else the one in their names."""
        epoch = whole(self.values.get("epoch"))
        if epoch is None:
            return self.named_epoch
        return epoch if epoch >= 0 else None

    @property
    def named_epoch(self) -> int | None:
        """Return the epoch in one of its file or folder names, such as `epoch=3`, or None."""
        named = (number for path in self.paths for number in _EPOCH.findall(path.lower()))
        return next(map(int, named), None)

    @property
    def named_values(self) -> dict[str, str]:
        """Return the values in a name such as `epoch=3-val_acc=0.91.pt`, as they are written."""
        return dict(pair for path in self.paths for pair in _NAMED_VALUE.findall(path))

    @property
    def paths(self) -> list[str]:
        return [file.path for file in self.checkpoint.files]

    def add(self, model: Model, *, is_copy: bool = False) -> None:
        """Add a model file and its shards to the checkpoint, with its optimizer groups.

        `is_copy` marks them as a duplicate, such as `latest.pt`, that the checkpoint can do
        without.
        """
        checkpoint = self.checkpoint
        checkpoint.files += [replace(file, is_copy=is_copy) for file in (model.file, *model.parts)]
        checkpoint.groups = checkpoint.groups or model.groups
        checkpoint.counters = model.counters | checkpoint.counters
        self.values = model.values | self.values

    def holds(self, file: File) -> bool:
        """Return whether one of the checkpoint's files has the same weights as `file`."""
        return any(
            (file.weights and own.weights == file.weights)
            or (file.sha256 and own.sha256 == file.sha256)
            for own in self.checkpoint.files
        )

    def is_named(self, word: str) -> bool:
        """Return whether a word such as "best" is in one of the checkpoint's paths."""
        return any(word in re.split(r"[^a-z]+", path.lower()) for path in self.paths)


def stem(path: str) -> str:
    """Return a path without its file ending."""
    return _ENDING.sub("", path)


def natural(path: str) -> list[tuple[int, str]]:
    """Return a sort key that puts `model_900` before `model_1000`, and `a.pt` before `a-v1`."""
    pieces = re.findall(r"(\d{0,18})(\D*)", path.replace(".", "\0"))
    return [(int(digits or -1), rest) for digits, rest in pieces]


def named_step(path: str) -> int | None:
    """Return the step in a path such as `step=32.ckpt`, `iter_500/` or `rl_model_512_steps`."""
    found = _NAMED_STEP.findall(path.lower())
    return int("".join(found[-1])) if found else None


def stated_step(model: Model) -> int | None:
    """Return the step that a model file holds, or else the one in its name."""
    return model.step if model.step is not None else named_step(model.file.path)


def read_models(files: RunFiles, paths: Iterable[str]) -> list[Model]:
    """Read the model files and their companions among `paths`. Shards come with their index."""
    paths = sorted(paths, key=natural)
    models, indexes = [], {_index_of(path) for path in paths if path.endswith(".distcp")}
    for path in paths:
        name = base_name(path)
        if not layout.maybe_model(name) or _index_of(path) in files:
            continue
        if name == layout.DISTRIBUTED_INDEX and path not in indexes:
            continue
        model = files.model(path)
        if not model.recognised and not model.file.damaged:
            if not layout.surely_model(name):
                continue
            model.file = _unknown_file(files, path)
        elif _is_hollow(model):
            files.problem(path, "it holds no tensors: the weights were not saved")
            model.file = replace(model.file, damaged=True)
        if model.file.damaged and (layout.is_index(name) or name == layout.DISTRIBUTED_INDEX):
            model.parts = [
                files.plain_file(each) for each in files.paths if _index_of(each) == path
            ]
        models.append(model)
    return models


def _unknown_file(files: RunFiles, path: str) -> File:
    """Hash a file that is named like a model, and is in no format that we know.

    It is damaged only if its ending names one format. Anything may be saved as `.ckpt` or `.pt`.
    """
    is_free = path.lower().endswith((".ckpt", ".pt", ".pth", ".bin", ".tar"))
    if is_free and layout.save_folder(path) and files.size(path) < _STATE_BYTES:
        if not layout.names_model(stem(base_name(path))):
            return files.plain_file(path, roles.STATE)
    files.problem(path, "not in a torch, safetensors, ONNX or Stable-Baselines3 format")
    file = files.plain_file(path)
    return file if is_free else replace(file, damaged=True)


def read_or_hash(files: RunFiles, path: str, format: str | None = None) -> Model:
    """Read a model file of any name, or hash it as `format` if it cannot be opened.

    Unlike `RunFiles.plain_file`, this knows a Git LFS pointer, an empty file and a cut-off zip.
    """
    model = files.model(path)
    if not model.recognised and not model.file.damaged:
        model.file = files.plain_file(path, format)
    elif format and model.file.layout is None:
        model.file = replace(model.file, format=format)
    return model


def _is_hollow(model: Model) -> bool:
    """Return whether a file that is meant to hold weights was read whole, and has none."""
    file, name = model.file, base_name(model.file.path)
    if file.damaged or file.layout is not None or not file.on_disk or not layout.surely_model(name):
        return False
    if any(model.values.get(key) == {} for key in _WEIGHTS_KEYS):
        return True
    is_named = layout.names_model(name) or layout.is_saves(stem(name))
    return is_named and not model.values and not model.groups


def _index_of(path: str) -> str:
    """Return the path of a shard's index, or "" for any other file."""
    shard = shards.shard_of(path)
    return (shard and shard.index) or ""


def has_weights(model: Model) -> bool:
    """Return whether a model file has tensors, or is damaged or gone and should have had them."""
    file, name = model.file, base_name(model.file.path)
    if layout.is_companion(name) or roles.is_resume_state(file.path):
        return False
    if file.damaged:
        return not name.lower().endswith((".zip", ".tar", ".pkl")) or layout.names_model(name)
    if not model.recognised and file.format is None and layout.surely_model(name):
        return True
    return file.layout is not None or not file.on_disk


def gather(
    models: list[Model],
    step_of: Callable[[Model], int | None] = stated_step,
    pipelines: Collection[str] = (),
) -> list[Save]:
    """Group model files into checkpoints, in the order of their steps; those with none first.

    Each of the folders `pipelines` holds the components of one model.
    """
    saves: list[Save] = []
    by_content: dict[str, list[Save]] = defaultdict(list)
    by_stem: dict[str, Save] = {}
    weighty = sorted(((step_of(m), m) for m in models if has_weights(m)), key=_precedence)
    for step, together in _saved_together(weighty, pipelines):
        main = together[0].file
        twins = by_content.get(main.weights or main.sha256 or "", [])
        # Weights that have stopped changing, or are all NaN, are equal at different steps.
        twins = [save for save in twins if step in (None, save.checkpoint.step)]
        owner = next((s for s in reversed(twins) if all(s.holds(m.file) for m in together)), None)
        if owner is None and main.path.endswith(".onnx"):
            owner = by_stem.get(stem(main.path))
        if owner is None:
            saves.append(owner := Save(Checkpoint(step=step)))
        for model in together:
            is_copy = owner.holds(model.file)
            owner.add(model, is_copy=is_copy)
            by_stem.setdefault(stem(model.file.path), owner)
            if not is_copy and (content := model.file.weights or model.file.sha256):
                by_content[content].append(owner)
    _add_companions(saves, [model for model in models if not has_weights(model)])
    for save in saves:
        save.checkpoint.epoch = save.epoch
    return sorted(saves, key=_progress)


def _progress(save: Save) -> tuple[int, int]:
    """Return a checkpoint's step and epoch as a sort key, with -1 for unknown."""
    step, epoch = save.checkpoint.step, save.checkpoint.epoch
    return -1 if step is None else step, -1 if epoch is None else epoch


def mark_by_name(saves: list[Save]) -> None:
    """Mark a checkpoint as best or final if it is the only one with that word in its path."""
    best, final = ([s.checkpoint for s in saves if s.is_named(word)] for word in ("best", "final"))
    if len(best) == 1:
        best[0].declared_best = True
    if len(final) == 1:
        final[0].is_final = True


def _saved_together(
    models: list[tuple[int | None, Model]], pipelines: Collection[str]
) -> list[tuple[int | None, list[Model]]]:
    """Group the model files that were saved as one checkpoint, each group with its step."""
    groups: dict[object, list[tuple[int | None, Model]]] = defaultdict(list)
    named = filter(None, (shards.shard_of(model.file.path) for _, model in models))
    # `model_rank8.pt` is a shard only beside `model_rank0.pt`.
    sharded = {shard.model for shard in named if shard.siblings or shard.index or not shard.number}
    for step, model in models:
        path = model.file.path
        shard = shards.shard_of(path)
        if folder := layout.save_folder(path):
            key: object = folder, step
        elif inside := [folder for folder in pipelines if path.startswith(folder)]:
            key = max(inside, key=len), step
        elif shard and shard.model in sharded:
            key = shard.model, step
        else:
            key = layout.without_component(path), step
        groups[key].append((step, model))
    return [(group[0][0], [model for _, model in group]) for group in groups.values()]


def model_folders(files: RunFiles, models: list[Model]) -> list[str]:
    """Return the folders that hold one model in several components, such as `final/`.

    Two files with the same tensor shapes are taken for two models.
    """
    folders = [folder_of(p) for p in files.paths if base_name(p) in layout.PIPELINE_INDEXES]
    inside: dict[str, list[File]] = defaultdict(list)
    for model in filter(has_weights, models):
        if (folder := layout.result_folder(model.file.path)) is not None:
            inside[folder].append(model.file)
    for folder, found in inside.items():
        shapes = [file.layout for file in roles.weight_files(found)]
        if len(set(shapes)) == len(shapes):
            folders.append(folder)
    return folders


def add_absent(saves: list[Save], path: str, step: int | None) -> None:
    """Add to the checkpoint at `step` a file that the trainer wrote, and that is gone."""
    save = next((s for s in saves if step is not None and s.checkpoint.step == step), None)
    if save is None:
        saves.append(save := Save(Checkpoint(step=step)))
    save.checkpoint.files.append(File(path=path, format="torch", on_disk=False, is_copy=True))


def _precedence(entry: tuple[int | None, Model]) -> tuple[bool, bool, bool, bool, int]:
    """Return a sort key that puts first the model file that should stand for its checkpoint."""
    step, model = entry
    path = model.file.path
    numbered = any(map(str.isdigit, path))
    return path.endswith(".onnx"), step is None, not numbered, not model.groups, step or 0


def _add_companions(saves: list[Save], companions: list[Model]) -> None:
    """Give a file such as `optimizer_7.pt` to the one model beside it with that number."""

    def folder_and_numbers(path: str) -> tuple[str, tuple[int, ...]]:
        return folder_of(path), tuple(map(int, re.findall(r"\d{1,18}", base_name(path))))

    places: dict[object, dict[int, Save]] = {}
    for save in saves:
        for path in save.paths:
            for key in (folder_and_numbers(path), layout.save_folder(path)):
                places.setdefault(key, {})[id(save)] = save
    for model in companions:
        path = model.file.path
        is_state = model.file.format == roles.STATE
        is_state |= roles.is_resume_state(path)
        if not model.groups and not is_state and not layout.is_companion(base_name(path)):
            continue
        owners = places.get(folder_and_numbers(path), {})
        if not owners and (folder := layout.save_folder(path)):
            owners = places.get(folder, {})
        if len(owners) == 1:
            next(iter(owners.values())).add(model)
