"""A behavior's checkpoints: those that the status file lists, and those that are only on disk."""

import re
from dataclasses import replace

from registry.ingestors.mlagents.metadata import Listed
from registry.plugins import Checkpoint, File, Model, RunFiles, folded, path_parts

_NUMBERED = re.compile(r"-(\d{1,18})\.(pt|onnx|nn|ckpt\.index|ckpt\.data-\d+-of-\d+)")
_FORMATS = {"pt": "torch", "onnx": "onnx", "nn": "barracuda"}


def numbered_step(behavior: str, name: str) -> int | None:
    """Return the step in a name such as `Roller-1495.pt`."""
    # Versions before 0.18 call every TensorFlow checkpoint "model".
    prefix = "model" if name.startswith("model-") and ".ckpt." in name else behavior
    match = _NUMBERED.fullmatch(name, len(prefix)) if name.startswith(prefix) else None
    return int(match[1]) if match else None


def split_listed(behavior: str, written: str) -> tuple[str | None, str]:
    """Split a checkpoint's path from the status file into the run's name at that time and the path
    inside the run."""
    parts = path_parts(written)
    at_top = parts[-1].rpartition(".")[0] == behavior or parts[-2:-1] != [behavior]
    inside = 1 if at_top else 2
    return (parts[-inside - 1] if len(parts) > inside else None), "/".join(parts[-inside:])


class BehaviorCheckpoints:
    """Gathers the checkpoints of one behavior."""

    def __init__(self, behavior: str, files: RunFiles) -> None:
        self._behavior = behavior
        self._files = files
        self._on_disk = {} if files.is_loose else {folded(path): path for path in files.paths}
        self._by_step: dict[int, Checkpoint] = {}
        self._others: list[Checkpoint] = []

    def read(self, listed: list[Listed], final: Listed | None) -> list[Checkpoint]:
        """Return the checkpoints in the status file and those only on disk, in step order."""
        # A step that is listed twice was saved twice under one name, so the later entry counts.
        for entry in listed:
            checkpoint = self._at(entry["step"])
            self._describe(checkpoint, entry)
            for written in entry["paths"]:
                self._attach(checkpoint, self._find(written))
        for path in self._files.paths:
            folder, _, name = path.partition("/")
            if folder == self._behavior and (step := numbered_step(folder, name)) is not None:
                self._attach(self._at(step), path)
        self._add_final(final)
        self._add_latest()
        checkpoints = [self._by_step[step] for step in sorted(self._by_step)] + self._others
        for checkpoint in checkpoints:
            checkpoint.files.sort(key=lambda file: (not file.path.endswith(".pt"), file.is_copy))
        return checkpoints

    def _at(self, step: int | None) -> Checkpoint:
        """Return the checkpoint at a step, creating it if need be. None always gives a new one."""
        if step is None:
            self._others.append(Checkpoint())
            return self._others[-1]
        return self._by_step.setdefault(step, Checkpoint(step=step))

    def _find(self, written: str) -> str:
        """Return the run's file that a path in the status file means, whatever its letter case."""
        if self._files.is_loose:
            return "/".join(path_parts(written))
        inside = split_listed(self._behavior, written)[1]
        if inside in self._files:
            return inside
        elsewhere = f"{self._behavior}/{inside}" if "/" not in inside else inside.partition("/")[2]
        return self._on_disk.get(folded(inside)) or self._on_disk.get(folded(elsewhere), inside)

    @staticmethod
    def _describe(checkpoint: Checkpoint, entry: Listed) -> None:
        """Copy the time and the reward of an entry in the status file to its checkpoint."""
        checkpoint.created_at = entry["created_at"]
        # An entry without a reward only says that no episode ended since the last one.
        if entry["reward"] is not None:
            checkpoint.set_score("reward", entry["reward"], "max")

    def _add_final(self, final: Listed | None) -> None:
        """Mark the final checkpoint, and attach the exported model to the one it is a copy of."""
        exports = [f"{self._behavior}.{ending}" for ending in ("onnx", "nn")]
        declared = None
        if final is not None:
            declared = self._at(final["step"])
            declared.is_final = True
            if declared.created_at is None:
                self._describe(declared, final)
            paths = [self._find(written) for written in final["paths"]]
            for path in paths:
                if path not in exports:
                    self._attach(declared, path, is_copy=path == paths[0] and bool(declared.files))
            exports = [path for path in exports if path in paths or path in self._files]
        for path in exports:
            if declared is None and path not in self._files:
                continue
            digest = self._model(path).file.sha256
            twins = [
                checkpoint
                for checkpoint in self._by_step.values()
                if digest and any(file.sha256 == digest for file in checkpoint.files)
            ]
            owner = declared if declared and (declared in twins or not twins) else None
            owner = owner or (twins[-1] if twins else self._at(None))
            self._attach(owner, path, is_copy=bool(owner.files))

    def _add_latest(self) -> None:
        """Attach `checkpoint.pt` to the numbered checkpoint with the same weights, or a new one."""
        path = f"{self._behavior}/checkpoint.pt"
        if path not in self._files:
            return
        model = self._model(path)
        if model.step is not None:
            owner = self._at(model.step)
            known = {file.weights for file in owner.files if file.path.endswith(".pt")} - {None}
            if known and model.file.weights and model.file.weights not in known:
                owner = Checkpoint(step=model.step)
                self._others.append(owner)
        else:
            saved = sorted(self._by_step.values(), key=lambda c: (c.created_at or 0, c.step))
            owner = saved[-1] if saved and all(c.created_at for c in saved) else self._at(None)
        self._attach(owner, path, is_copy=bool(owner.files))

    def _model(self, path: str) -> Model:
        """Read a model file, or describe it as gone."""
        format = _FORMATS.get(path.rpartition(".")[2], "tensorflow" if ".ckpt" in path else None)
        if self._files.is_loose or path not in self._files:
            return Model(file=File(path=path, format=format, on_disk=False))
        if format not in ("torch", "onnx"):
            return Model(file=self._files.plain_file(path, format))
        model = self._files.model(path)
        if not model.recognised and not model.file.damaged:
            self._files.problem(path, f"not a {format} file")
            model.file = replace(self._files.plain_file(path), damaged=True)
        model.file.format = model.file.format or format
        return model

    def _attach(self, checkpoint: Checkpoint, path: str, *, is_copy: bool = False) -> None:
        """Add a file to a checkpoint, unless it has it. `is_copy` marks it as a duplicate."""
        if any(file.path == path for file in checkpoint.files):
            return
        model = self._model(path)
        checkpoint.files += [replace(file, is_copy=is_copy) for file in (model.file, *model.parts)]
        if path.endswith(".pt"):
            checkpoint.groups = checkpoint.groups or model.groups
            checkpoint.counters = checkpoint.counters or model.counters
