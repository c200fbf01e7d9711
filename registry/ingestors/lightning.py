"""PyTorch Lightning: `version_N/` with `hparams.yaml`, logs and `checkpoints/`.

- Settings come from `hparams.yaml` or a saved config, else from a checkpoint's `hyper_parameters`.
  Curves come from event files and `metrics.csv`. No file gives the status.
- Checkpoints are the `*.ckpt` files, and deleted ones that a callback lists. The first
  `ModelCheckpoint` that monitors a metric ranks them. Files with only weights go by `val_loss`.
- Parents come from `ckpt_path`, other usual settings, the first logged step and BatchNorm's
  counter.

Limits:
- Two loggers that number themselves split a run over two versions.
- Where the log counts epochs, or there are several optimizers, the log shows no resume.
"""

import re
from collections.abc import Collection
from dataclasses import dataclass
from typing import Any, BinaryIO

from registry.curves.metrics import Score, choose_score, counts_steps, is_evaluation
from registry.plugins import (
    Behavior,
    Checkpoint,
    Direction,
    EventLog,
    File,
    Folder,
    Origin,
    Reference,
    Run,
    RunFiles,
    Traits,
    configs,
    layout,
    path_parts,
)
from registry.plugins.configs import stated_provenance
from registry.plugins.fields import mapping, real, whole, words
from registry.plugins.launches import LoggedLaunch, event_launches, first_curve, marks
from registry.plugins.layout import base_name
from registry.plugins.saves import Save, gather, named_step, read_models
from registry.plugins.scoring import choose_curve, logs_epochs
from registry.plugins.tables import add_tables

_HPARAMS = "hparams.yaml"
_VERSION_KEY = "pytorch-lightning_version"
_VERSION = re.compile(r"version_\d+")
_MODE = re.compile(r"""['"]mode['"]: ['"](min|max)['"]""")


def _probe_checkpoint(stream: BinaryIO) -> str | None:
    """Return "yes" if Lightning saved a checkpoint."""
    return "yes" if _VERSION_KEY.encode() in stream.read(4096) else None


def _probe_events(stream: BinaryIO) -> str | None:
    """Return "yes" if an event file has Lightning's `hp_metric`."""
    return "yes" if b"hp_metric" in stream.read(65536) else None


def _is_version(folder: Folder) -> bool:
    """Return whether a folder is a `version_N`, even of a start that failed early."""
    if not _VERSION.fullmatch(folder.name):
        return False
    if _HPARAMS in folder.files or "metrics.csv" in folder.files:
        return True
    if path_parts(folder.location)[-2:-1] == ["lightning_logs"]:
        return layout.has_events(folder) or "config.yaml" in folder.files
    return any(folder.peek(name, _probe_events) for name in folder.event_files())


def _is_logger_folder(folder: Folder) -> bool:
    """Return whether a folder such as `csv/` holds the logs of a single version."""
    if len(folder.folders) != 1 or folder.files:
        return False
    [(name, child)] = folder.folders.items()
    return bool(_VERSION.fullmatch(name)) and not layout.holds_models(child)


class Lightning:
    name = "lightning"
    id_prefixes = ("version_",)
    version = 2
    run_markers = (_HPARAMS,)
    traits = Traits(bookkeeping=("default_root_dir", "/ckpt_path"), resumes_beside=True)

    def claim(self, folder: Folder) -> Collection[str] | None:
        """Return the subfolders of the Lightning run in a folder, or None if it holds none."""
        if _is_version(folder):
            # A / in a monitored metric's name makes subfolders, and DeepSpeed saves folders.
            return layout.all_parts(folder, lambda inner: inner.name == "checkpoints")
        found = layout.parts(folder, _is_logger_folder)
        saved = [
            (each, name)
            for each in layout.below(folder, found)
            for name in each.files
            if name.endswith(".ckpt")
        ]
        if any(each.peek(name, _probe_checkpoint) for each, name in saved[:3]):
            return found
        logged = "metrics.csv" in folder.files or layout.has_events(folder)
        only_logs = _HPARAMS in folder.files and logged and not layout.holds_models(folder)
        return found if only_logs else None

    def read(self, files: RunFiles) -> Run:
        """Read a run's logs, settings and checkpoints, with `ModelCheckpoint`'s scores."""
        paths = files.paths
        launches = event_launches(files, trains=_trains)
        add_tables(launches, files, paths)
        saves = gather(read_models(files, paths))
        found = configs.find_configs(files)
        for path in paths:
            if base_name(path) == _HPARAMS and not any(base_name(p) == _HPARAMS for p in found):
                found[path] = configs.read_config(files, path)
        newest = next((save for save in reversed(saves) if _VERSION_KEY in save.values), None)
        saved = mapping(newest.values.get("hyper_parameters")) if newest else {}
        behavior = Behavior(
            settings=configs.merged(found) or saved,
            launches=[*launches],
            checkpoints=[save.checkpoint for save in saves],
        )
        if launches:
            last = launches[-1]
            last.settings = behavior.settings = behavior.settings or last.settings
        monitor = find_monitor(saves)
        if monitor is not None:
            rank(behavior, saves, monitor)
            behavior.score_curve = first_curve(launches, [monitor.name])
            behavior.score_direction = monitor.direction
        elif chosen := _likely_monitor(launches, saves) or choose_curve(launches):
            behavior.score_curve, behavior.score_direction = chosen
        if align(launches, saves, behavior.score_curve):
            behavior.origin = find_origin(launches, saves)
        sources = found | ({newest.paths[0]: saved} if newest else {})
        behavior.references = _named_parents(files, sources, launches)
        version = words(newest.values[_VERSION_KEY]) if newest else None
        data = mapping(newest.values.get("datamodule_hyper_parameters")) if newest else {}
        return Run(
            framework=self.name,
            behaviors=[behavior],
            versions={"lightning": version} if version else {},
            marks=marks(launches),
            provenance=stated_provenance({"data": data} | behavior.settings),
        )


def _trains(log: EventLog) -> bool:
    """Return whether an event file is of training. `trainer.test` opens one of its own."""
    return any(counts_steps(t) and t != "epoch" and not t.startswith("test") for t in log.steps)


def _named_parents(
    files: RunFiles, sources: dict[str, dict[str, Any]], launches: list[LoggedLaunch]
) -> list[Reference]:
    """Return the parents that a run's settings name."""
    references = []
    for path, settings in sources.items():
        # In the config of a whole run, as LightningCLI saves it, `ckpt_path` is the resume.
        if "trainer" in settings:
            for reference in configs.named_parents(
                files, path, {"resume": settings.get("ckpt_path")}
            ):
                reference.reason = "ckpt_path"
                references.append(reference)
        references += configs.named_parents(files, path, settings)
    if launches and launches[0].resumed:
        # A resume carries over the settings of its parent, with what that one loaded.
        references = [reference for reference in references if reference.continues]
    return configs.distinct(references)


@dataclass(slots=True)
class Monitor:
    """What a ModelCheckpoint callback knew when it last saved."""

    key: str
    name: str
    direction: Direction | None


def _callbacks(save: Save) -> dict[str, dict[str, Any]]:
    """Return the callback states in a checkpoint, by key."""
    return {key: mapping(state) for key, state in mapping(save.values.get("callbacks")).items()}


def find_monitor(saves: list[Save]) -> Monitor | None:
    """Return the first callback that ranks checkpoints by a metric."""
    for save in reversed(saves):
        for key, state in _callbacks(save).items():
            name = words(state.get("monitor"))
            # Monitoring the step is a way to keep the latest few.
            if "best_model_path" in state and name and name not in ("step", "epoch", "global_step"):
                return Monitor(key, name, _direction(key, state))
    return None


def _likely_monitor(launches: list[LoggedLaunch], saves: list[Save]) -> Score | None:
    """Guess the monitored metric of weights-only checkpoints: one in their names, or the loss."""
    if all("callbacks" in save.values for save in saves):
        return None
    named = [name for save in saves for name in save.named_values if is_evaluation(name)]
    monitor = first_curve(launches, [*named, "val_loss"])
    return choose_score([monitor]) if monitor else None


def _direction(key: str, state: dict[str, Any]) -> Direction | None:
    """Tell whether a `ModelCheckpoint` maximizes or minimizes, from its key or its scores."""
    if mode := _MODE.search(key):
        return "max" if mode[1] == "max" else "min"
    best, worst = real(state.get("best_model_score")), real(state.get("kth_value"))
    if best is None or worst is None or best == worst:
        return None
    return "max" if best > worst else "min"


def _scores(save: Save, monitor: Monitor) -> dict[str, float]:
    """Return the scores that `ModelCheckpoint` recorded in a checkpoint, by each kept file's path
    below its folder."""
    state = _callbacks(save).get(monitor.key, {})
    chosen = {words(state.get("best_model_path")) or "": state.get("best_model_score")}
    folder, scores = path_parts(words(state.get("dirpath")) or ""), {}
    for written, value in (chosen | mapping(state.get("best_k_models"))).items():
        parts, score = path_parts(written), real(value)
        # After a resume, the best path can still be one in the parent's folder.
        if parts[len(folder) :] and parts[: len(folder)] == folder and score is not None:
            scores["/".join(parts[len(folder) :] if folder else parts[-1:])] = score
    return scores


def _callback_folder(save: Save, names: list[str]) -> str:
    """Return the callback's folder in the run. A slash in a metric's name adds folders."""
    for path in save.paths:
        for name in sorted(names, key=len, reverse=True):
            if f"/{path}".endswith(f"/{name}"):
                return path.removesuffix(name)
    return layout.folder_of(save.paths[0])


def rank(behavior: Behavior, saves: list[Save], monitor: Monitor) -> None:
    """Give checkpoints the scores that `ModelCheckpoint` recorded, and mark its best one.

    Files that it lists but that are gone are added as absent.
    """
    lists = [(save, _scores(save, monitor)) for save in saves]
    by_path = {path: save.checkpoint for save in saves for path in save.paths}
    # A file that was renamed lists itself under the name that it had.
    renamed = {
        name: save.checkpoint
        for save, scores in lists
        for name in scores
        if save.checkpoint.step is not None and named_step(name) == save.checkpoint.step
    }
    choices = []
    for save, scores in lists:
        home = _callback_folder(save, list(scores))
        best = words(_callbacks(save).get(monitor.key, {}).get("best_model_path")) or ""
        for name, score in scores.items():
            checkpoint = by_path.get(home + name) or renamed.get(name) or _moved(by_path, name)
            if checkpoint is None:
                gone = File(path=home + name, format="torch", on_disk=False)
                checkpoint = by_path[gone.path] = Checkpoint(step=named_step(name), files=[gone])
                behavior.checkpoints.append(checkpoint)
            # A name that is used again holds a later state than the one that this list scored.
            if (checkpoint.step or 0) <= (save.checkpoint.step or 0):
                checkpoint.set_score(monitor.name, score, monitor.direction)
                if "/".join(["", *path_parts(best)]).endswith(f"/{name}"):
                    choices.append(checkpoint)
    # Each choice beats the one before, unless several trainings saved into one folder.
    sign = {"max": 1, "min": -1, None: 0}[monitor.direction]
    if choices:
        max(reversed(choices), key=lambda c: sign * (c.score or 0)).declared_best = True


def _moved(by_path: dict[str, Checkpoint], name: str) -> Checkpoint | None:
    """Return the only checkpoint with a file of this name, wherever it lies now."""
    found = [checkpoint for path, checkpoint in by_path.items() if f"/{path}".endswith(f"/{name}")]
    return found[0] if len(found) == 1 else None


def _fit_loop(save: Save, key: str) -> dict[str, Any]:
    """Return one entry of the fit loop's state in a checkpoint, or {}."""
    return mapping(mapping(mapping(save.values.get("loops")).get("fit_loop")).get(key))


def _logged_step(save: Save) -> int | None:
    """Return a checkpoint's step as the logs count it, which differs from `global_step` with
    several optimizers."""
    logged = whole(_fit_loop(save, "epoch_loop.state_dict").get("_batches_that_stepped"))
    return save.checkpoint.step if logged is None else logged


def _finished_epoch(save: Save) -> int | None:
    """Return the epoch that a checkpoint closes, or None if it was saved in mid-epoch."""
    if _fit_loop(save, "epoch_loop.batch_progress").get("is_last_batch") is False:
        return None
    started = whole(mapping(_fit_loop(save, "epoch_progress").get("total")).get("started"))
    return save.epoch if save.epoch is None or not started else min(save.epoch, started - 1)


def _steps_are_epochs(launches: list[LoggedLaunch], saves: list[Save], name: str) -> bool:
    """Return whether a curve counts epochs, as when a module logs its epoch as `step`."""
    places = [(step, save.epoch or 0) for save in saves if (step := _logged_step(save))]
    step, epoch = max(places, default=(0, 0))
    return step > epoch + 2 and logs_epochs(launches, name, epoch, step)


def _was_passed_twice(launches: list[LoggedLaunch], step: int) -> bool:
    """Return whether two launches logged a step. Lightning overwrites no file of the first."""
    return sum((s.first_logged_step or 0) <= step <= (s.last_step or -1) for s in launches) > 1


def align(launches: list[LoggedLaunch], saves: list[Save], name: str | None) -> bool:
    """Set each checkpoint's step on the curve `name`, and return whether the logs count
    `global_step`."""
    in_epochs = name is not None and _steps_are_epochs(launches, saves, name)
    in_steps = all(abs((_logged_step(s) or 0) - (s.checkpoint.step or 0)) <= 1 for s in saves)
    places: list[int | None]
    if name is not None and in_epochs:
        first = next(launch for launch in launches if name in launch.steps)
        # The module may count from 1.
        shift = first.steps[name][0] == 1 and first.interval(name) in (1, None)
        places = [None if (e := _finished_epoch(save)) is None else e + shift for save in saves]
    else:
        places = [None if (step := _logged_step(save)) is None else step - 1 for save in saves]
    # A `validate` after `fit` logs at the last checkpoint's step, and may be of other weights.
    ends = {launch.steps[name][1] for launch in launches if name and name in launch.steps}
    epoch_ends = {end for launch in launches for end in launch.epoch_ends.values()}
    is_validated_again = any(
        save.checkpoint.step in ends and place in epoch_ends
        for save, place in zip(saves, places, strict=True)
    )
    sure = [None if at is None or _was_passed_twice(launches, at) else at for at in places]
    if in_epochs or not in_steps or is_validated_again or sure != places:
        for save, place in zip(saves, sure, strict=True):
            save.checkpoint.place_on_curve(place)
    return in_steps and not in_epochs


def _start_range(launch: LoggedLaunch) -> tuple[int, int] | None:
    """Return the lowest and highest step at which a launch can have begun, given how often its
    metrics are logged."""
    first = launch.first_logged_step
    if not first:
        return None if first is None else (0, 0)
    lows = [
        launch.steps[name][0] - int(interval) + 1
        for name in launch.steps
        if counts_steps(name) and name != "epoch" and launch.counts[name] > 2
        if (interval := launch.interval(name)) and interval.is_integer()
    ]
    # A metric that is first logged late says nothing about the start.
    lows = [low for low in lows if low <= first]
    if not lows:
        return None
    return (0, 0) if min(lows) <= 0 else (max(lows), first)


def find_origin(launches: list[LoggedLaunch], saves: list[Save]) -> Origin:
    """Set the step at which each launch began, and return the evidence that the run started from
    another model."""
    windows = [_start_range(launch) for launch in launches]
    for launch, window in zip(launches, windows, strict=True):
        if window is not None:
            launch.resumed = window[0] > 0
            launch.start_step = window[0] if window[0] == window[1] else None
    origin, window = Origin(), windows[0] if windows else None
    if window is None:
        return origin
    steps = [save.checkpoint.step for save in saves if save.checkpoint.step is not None]
    offsets = {_batchnorm_offset(save) for save in saves if "batchnorm" in save.checkpoint.counters}
    if window[0] > 0:
        origin.resumed_between = None if any(step <= window[1] for step in steps) else window
    elif len(offsets) == 1:
        [offset] = offsets
        origin.cold = offset == 0
        origin.inherited = {"batchnorm": offset} if offset else {}
    return origin


def _batchnorm_offset(save: Save) -> int | None:
    """Return how many batches the BatchNorm layers have seen beyond those of this training."""
    seen = save.checkpoint.counters.get("batchnorm")
    batches = whole(
        mapping(_fit_loop(save, "epoch_loop.batch_progress").get("total")).get("processed")
    )
    if seen is None or not batches or seen < batches:
        return None
    # A model that is called twice for each batch counts twice as fast.
    return None if seen > batches and seen % batches == 0 else seen - batches
