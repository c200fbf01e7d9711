"""What can be told of any folder with checkpoints or logs, whoever wrote it."""

import re
from itertools import pairwise
from typing import Any

from registry.plugins import configs, layout
from registry.plugins.configs import SETTINGS_KEYS, stated_provenance
from registry.plugins.fields import mapping
from registry.plugins.file_steps import are_epochs, save_number, steps_of
from registry.plugins.files import RunFiles
from registry.plugins.launches import (
    LoggedLaunch,
    event_launches,
    logged_metrics,
    marks,
    note_resumes,
)
from registry.plugins.logs import starts_afresh
from registry.plugins.printed import Printed, add_printed_logs, add_results
from registry.plugins.records import Behavior, Launch, Reference, Run
from registry.plugins.saves import Save, gather, mark_by_name, model_folders, read_models
from registry.plugins.scoring import left_behind, planned_epochs, score_loop
from registry.plugins.tables import add_tables

#: Where SpeechBrain keeps the scores of the checkpoint in a folder.
_SAVED_SCORES = "CKPT.yaml"
_OF_A_FOLD = re.compile(r"(fold|seed|trial|run)_\d+/")


def launches_from_logs(files: RunFiles) -> list[Launch]:
    """Return the launches that a run's event files and its logs in CSV or JSON Lines show."""
    launches = event_launches(files)
    add_tables(launches, files, files.paths)
    note_resumes(launches)
    return [*launches]


def read_run(files: RunFiles) -> Run:
    """Read a run's curves, settings, checkpoints and parents, without knowing its trainer."""
    return read_with_saves(files)[0]


def read_with_saves(files: RunFiles) -> tuple[Run, list[Save]]:
    """Read a run of any trainer, and also return each checkpoint with the values in its files."""
    paths = files.paths
    launches = event_launches(files)
    by_epoch = add_tables(launches, files, paths)
    is_only_printed = not launches
    printed = add_printed_logs(launches, files)
    by_epoch |= printed.by_epoch
    note_resumes(launches)
    _note_new_trainings(files, launches)
    models = read_models(files, paths)
    reached = max(filter(None, (launch.last_step for launch in launches)), default=None)
    epochs = max((epoch for launch in launches for epoch in launch.epoch_ends), default=0)
    steps = steps_of(models, reached, epochs)
    saves = gather(models, lambda model: steps[model.file.path], model_folders(files, models))
    for save in saves:
        save.checkpoint.number = save_number(save.paths[0])
        if folder := layout.save_folder(save.paths[0]):
            save.values = configs.read_config(files, folder + _SAVED_SCORES) | save.values
    numbered = [save for save in saves if save.checkpoint.number is not None]
    if are_epochs([save.checkpoint.number or 0 for save in numbered], reached, epochs):
        for save in numbered:
            save.values.setdefault("epoch", save.checkpoint.number)
            save.checkpoint.epoch = save.epoch
    found = configs.find_configs(files) or printed.settings
    behavior = Behavior(
        settings=configs.merged(found) or _saved_settings(saves),
        launches=[*launches],
        checkpoints=[save.checkpoint for save in saves],
        references=_references(files, found, saves, launches),
    )
    if launches:
        last = launches[-1]
        last.settings = behavior.settings = last.settings | behavior.settings
    mark_by_name(saves)
    score_loop(behavior, saves, launches, by_epoch)
    if stale := left_behind(behavior, saves):
        files.problem(
            stale.paths[0],
            "it is saved as the last model, but the log goes on far beyond it. The models may "
            "be of another training, so they get no score or result from the log",
        )
        for checkpoint in behavior.checkpoints:
            checkpoint.place_on_curve(None)
    add_results(printed, launches, [] if stale else behavior.checkpoints)
    logs = "log" if is_only_printed else "tensorboard"
    run = Run(
        framework="torch" if saves or not launches else logs,
        behaviors=[behavior],
        marks=marks(launches),
        provenance=stated_provenance(behavior.settings),
    )
    if printed.failure:
        run.status, run.exited = "stopped", True
        if printed.failure != "KeyboardInterrupt":
            run.status, run.failure = "failed", printed.failure
    elif _reached_its_end(launches, by_epoch, printed, behavior.settings):
        run.status = "finished"
    return run, saves


def _note_new_trainings(files: RunFiles, launches: list[LoggedLaunch]) -> None:
    """Mark the launches at which a text log begins again from the start, and report them.

    Such a training replaces all earlier points, also of steps and metrics that it lacks.
    """
    afresh = [
        launch
        for before, launch in pairwise(launches)
        if launch.counts and not launch.event_logs and starts_afresh(launch.steps, launch.counts)
        # Steps may count from 0 again while the epoch goes on.
        if min(launch.epoch_ends, default=0) <= max(before.epoch_ends, default=0)
    ]
    for launch in afresh:
        earlier = (each for old in launches[: launches.index(launch)] for each in old.steps.items())
        if any(name not in launch.steps or at[0] < launch.steps[name][0] for name, at in earlier):
            launch.start_step = 0
    if afresh and (path := afresh[-1].key.rsplit(" ", 2)[0]) in files:
        files.problem(
            path,
            f"the run has {len(afresh) + 1} trainings that each began at the start. Only the last "
            "one counts. The others are earlier launches, whose points are marked as abandoned",
        )


def _reached_its_end(
    launches: list[LoggedLaunch], by_epoch: set[str], printed: Printed, settings: dict[str, Any]
) -> bool:
    """Return whether the last launch has logged the last of the epochs that were planned."""
    # Where only batches are logged, the last epoch may have just begun.
    planned, is_mid_epoch = planned_epochs(settings), not by_epoch
    if printed.last and printed.last.has_curves:
        facts = printed.last.facts
        planned = max(facts["position"]["epoch_total"], 0) or planned
        is_mid_epoch = facts["is_mid_epoch"]
    has_folds = any(map(_OF_A_FOLD.match, logged_metrics(launches)))  # more may follow
    if not planned or not launches or is_mid_epoch or has_folds:
        return False
    epochs = [
        [*launch.epoch_ends, *(e for name in by_epoch for e in launch.steps.get(name, ()))]
        for launch in launches
    ]
    counts_from_zero = any(0 in each for each in epochs)
    return max(epochs[-1], default=-1) + counts_from_zero >= planned


def _saved_settings(saves: list[Save]) -> dict[str, Any]:
    """Return the settings stored inside the latest checkpoint that has any."""
    held = (mapping(save.values.get(key)) for save in reversed(saves) for key in SETTINGS_KEYS)
    return next(filter(None, held), {})


def _references(
    files: RunFiles,
    found: dict[str, dict[str, Any]],
    saves: list[Save],
    launches: list[LoggedLaunch],
) -> list[Reference]:
    """Return the parents that a run's configs, checkpoints and event files name."""
    sources = [*found.items(), *((save.paths[0], save.values) for save in saves)]
    sources += [(log.path, log.hparams) for launch in launches for log in launch.event_logs]
    references = configs.distinct(
        [each for path, values in sources for each in configs.named_parents(files, path, values)]
    )
    if len(launches) == 1:
        launch = launches[0]
        for reference in references:
            reference.launch, reference.at = launch.key, launch.started_at
            if launch.first_logged_step in (0, 1):
                reference.kind, reference.continues = "initialized", False
    return references
