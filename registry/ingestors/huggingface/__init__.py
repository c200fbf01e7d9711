"""Hugging Face's Trainer, with or without PEFT: an output folder with `checkpoint-N` folders.

- Settings come from `training_args.bin`, a wrapper's config such as `args.json`, and each launch's
  text summary. `config.json` goes under `model.`, and `adapter_config.json` under `adapter.`. The
  model card gives the dataset.
- Curves come from event files, else from `log_history`, and a wrapper's JSON Lines log adds what
  those lack. Curves have their TensorBoard names (`eval/loss`), and scores the state's
  (`eval_loss`).
- The score is `metric_for_best_model`, else chosen by name. `best_model_checkpoint` is the best.
- A run is finished at `max_steps`, after all epochs or on early stopping, and stopped short of
  that. The status is unknown where training may have ended without a save.
- Parents come from `resume_from_checkpoint`, `base_model_name_or_path`, `_name_or_path` and an
  inherited `log_history`.

Limits:
- Without event files, which transformers 5 does not write by default, restarts do not show and the
  curves include inherited steps.
- From 4.50 on, `config.json` has no `_name_or_path`, so a full fine-tune names no base. Before that
  it gives an `inferred` edge, since a model that took only its architecture from there records it
  too.
- A rotated checkpoint is listed only if its step was evaluated.
- DeepSpeed's shards are hashed, and not opened.
"""

import json
import math
import re
from collections.abc import Collection
from typing import Any, BinaryIO

from registry.ingestors.huggingface.checkpoints import TrainerCheckpoints, by_folder
from registry.ingestors.huggingface.state import (
    NUMBERED,
    STATE,
    Ending,
    State,
    closing_step,
    find_ending,
    logged_name,
    parse_state,
    parse_summary,
)
from registry.ingestors.models import (
    CARD,
    base_models,
    model_reference,
    parse_card,
    without_private,
)
from registry.plugins import (
    Behavior,
    Curve,
    EventLog,
    Folder,
    History,
    Origin,
    Reference,
    Run,
    RunFiles,
    Traits,
    configs,
    layout,
    path_parts,
    roles,
)
from registry.plugins.fields import mapping, real, whole, words
from registry.plugins.launches import LoggedLaunch, add_curve, add_logs, event_launches, marks
from registry.plugins.layout import base_name
from registry.plugins.tables import find_tables

ARGUMENTS, ADAPTER, _CONFIG = "training_args.bin", "adapter_config.json", "config.json"
_OWN_FILES = (STATE, ARGUMENTS, ADAPTER)
#: Checkpoints, a saved adapter, its frozen copy, and the modules of a sentence-transformers model.
_PARTS = re.compile(r"(tmp-)?checkpoint-.*|((final|best|last|lora)[_-])?adapter|ref|\d_[A-Z]\w+")
_OUTPUT = re.compile(rb'"output_dir": *"([^"]*)"')


def _probe_output(stream: BinaryIO) -> str | None:
    """Return the last name in the `output_dir` of the Trainer that wrote an event file."""
    head = stream.read(8192)
    found = _OUTPUT.search(head) if b"args/text_summary" in head else None
    return "".join(path_parts(found[1].decode(errors="replace"))[-1:]) if found else None


def _has_own_files(folder: Folder) -> bool:
    """Return whether a folder directly holds the Trainer's state, arguments or adapter config."""
    return any(name in folder.files for name in _OWN_FILES)


def _has_checkpoints(folder: Folder) -> bool:
    """Return whether a folder has a `checkpoint-N` subfolder that the Trainer wrote."""
    return any(NUMBERED.fullmatch(n) and _has_own_files(c) for n, c in folder.folders.items())


def _has_just_begun(folder: Folder) -> bool:
    """Return whether a folder has only `runs/<date>_<host>/`, as before the first save."""
    runs = folder.folders.get("runs")
    if runs is None or len(folder.folders) > 1 or not runs.folders:
        return False
    if layout.holds_models(runs):
        return False
    logs = runs.folders.values()
    outputs = {log.peek(name, _probe_output) for log in logs for name in log.event_files()} - {None}
    # Several starts are this folder's only if they name it: `runs/` may be shared.
    return bool(outputs) if len(logs) == 1 else outputs == {folder.name}


def _is_part(folder: Folder) -> bool:
    """Return whether a subfolder holds its run's logs or saved models, and is no other run."""
    if folder.name == "runs":
        return not layout.holds_models(folder)
    named = bool(_PARTS.fullmatch(folder.name)) or layout.is_saves(folder.name)
    return named and not _has_checkpoints(folder) and "runs" not in folder.folders


class HuggingFace:
    name = "huggingface"
    version = 3
    traits = Traits(
        bookkeeping=("report_to", "hub_model_id", "save_total_limit"),
        lengths=("num_train_epochs",),
        history_file=STATE,
    )
    log_files = (STATE,)
    run_markers = (STATE, ARGUMENTS)
    model_configs = ("adapter_config.json", "config.json")

    def claim(self, folder: Folder) -> Collection[str] | None:
        """Return the subfolders of the Trainer's run in a folder, or None if it holds none."""
        if _has_own_files(folder) or _has_checkpoints(folder) or _has_just_begun(folder):
            return layout.all_parts(folder, _is_part)
        return None

    def read(self, files: RunFiles) -> Run:
        """Read a Trainer's output folder: its settings, curves, checkpoints and parents."""
        return TrainingReader(files).read()


def _trains(log: EventLog) -> bool:
    """Return whether an event file is of training. `evaluate` opens one of its own."""
    return any(tag.startswith("train/") and tag != "train/epoch" for tag in log.steps) or any(
        tag.startswith("args") for tag in log.texts
    )


def _logged(launch: LoggedLaunch, tag: str) -> dict[str, Any]:
    """Return the JSON object that a launch logged to TensorBoard as text under `tag`, or {}."""
    for log in launch.event_logs:
        try:
            return mapping(json.loads(log.texts.get(f"{tag}/text_summary") or log.texts[tag]))
        except (KeyError, TypeError, ValueError, RecursionError):
            continue
    return {}


class TrainingReader:
    def __init__(self, files: RunFiles) -> None:
        self._files = files
        self._launches = event_launches(files, trains=_trains)
        self._logged = [s for s in self._launches if s.first_logged_step is not None]
        self._summaries = {
            folder: summary
            for folder in by_folder(files)
            if (summary := files.read(folder + STATE, parse_summary)) is not None
        }
        self._reach = self._reach_after_restart()
        steps = {folder: summary["step"] for folder, summary in self._summaries.items()}
        own = [f for f, step in steps.items() if self._reach is None or step <= self._reach]
        own.sort(key=lambda folder: (-steps[folder], folder))
        opening = self._own_opening(own)
        #: The folders that hold a state of this training, newest first.
        self._newest = [f for f in own if self._summaries[f]["opening"] in (opening, None)]
        read = files.read(self._newest[0] + STATE, parse_state) if self._newest else None
        self._state = State(**read or {})
        self._arguments_path, self._arguments = self._document(ARGUMENTS)
        self._config_path, self._config = self._document(_CONFIG)
        self._adapter_path, self._adapter = self._document(ADAPTER)
        if self._launches:
            self._arguments = self._arguments | _logged(self._launches[-1], "args")
            self._config = self._config or _logged(self._launches[-1], "model_config")
        self._saves = TrainerCheckpoints(files, self._summaries, self._arguments)

    def read(self) -> Run:
        """Build the run from the Trainer's arguments, state, event files and checkpoints."""
        config, adapter = self._config, self._adapter
        sections = {"model": without_private(config)} if config else {}
        sections |= {"adapter": without_private(adapter)} if adapter else {}
        settings = without_private(self._wrapper_settings() | self._arguments) | sections
        for launch in self._launches:
            if arguments := _logged(launch, "args"):
                launch.settings = without_private(arguments) | sections
        self._mark_strays()
        origin = self._origin()
        origin.initial_weights = self._reference_adapter()
        if not self._logged:
            self._add_curves(settings)
            self._add_wrapper_log()
        last = self._launches[-1] if self._launches else None
        ending = find_ending(self._state, self._arguments, last, has_export=self._saves.has_export)
        behavior = Behavior(settings=settings, launches=list(self._launches), origin=origin)
        self._add_checkpoints(behavior, ending)
        behavior.references = self._references(origin)
        versions = {
            "transformers": config.get("transformers_version"),
            "peft": adapter.get("peft_version"),
        }
        provenance = configs.stated_provenance(self._arguments)
        card = self._files.read(CARD, parse_card) or {}
        provenance.dataset = provenance.dataset or ", ".join(card.get("datasets", ())) or None
        return Run(
            framework="peft" if self._adapter_path else "hf_trainer",
            behaviors=[behavior],
            status=ending.status,
            exited=ending.step is not None,
            versions={name: text for name, value in versions.items() if (text := words(value))},
            marks=marks(self._launches),
            provenance=provenance,
        )

    def _wrapper_settings(self) -> dict[str, Any]:
        """Return the config of a wrapper such as LLaMA-Factory, which has the Trainer's keys."""
        found = configs.find_configs(self._files, others=(_CONFIG, ADAPTER)).values()
        return next((each for each in found if each.keys() & {"output_dir", "learning_rate"}), {})

    def _document(self, name: str) -> tuple[str, dict[str, Any]]:
        """Return the path and contents of the newest readable file of this name in the run."""
        files = self._files
        paths = [folder + name for folder in self._newest if folder + name in files]
        paths += sorted((path for path in files.paths if base_name(path) == name), key=len)
        for path in paths:
            read = (
                files.model(path).values if name == ARGUMENTS else configs.read_config(files, path)
            )
            if read:
                return path, read
        return (paths[0] if paths else ""), {}

    def _reference_adapter(self) -> str | None:
        """Return the digest of the starting adapter, of which TRL saves a frozen copy."""
        paths = (p for p in self._files.paths if roles.is_reference_adapter(p))
        path = min((p for p in paths if layout.surely_model(base_name(p))), key=len, default=None)
        return self._files.model(path).file.weights if path else None

    def _own_opening(self, folders: list[str]) -> str | None:
        """Return a hash of the first log entry of the latest training in this folder.

        It tells this training's checkpoints from those that an earlier one left in the folder.
        """
        openings = {folder: self._summaries[folder]["opening"] for folder in folders}
        top = openings.pop("", None)
        # A later, longer training would have overwritten the checkpoints of the top state's.
        return top if top and top in openings.values() else next(iter(openings.values()), top)

    def _reach_after_restart(self) -> int | None:
        """Return the highest step that can have been saved since training began again from 0, or
        None if it never did."""
        reach = None
        for launch in self._logged[1:]:
            arguments = _logged(launch, "args")
            every = whole(arguments.get("logging_steps"))
            if arguments.get("logging_strategy") == "epoch":
                # A launch that logs no later than the first one did has begun again.
                every = self._logged[0].first_logged_step
            elif arguments.get("logging_strategy") != "steps":
                every = None
            if every is None:
                return None
            if reach is not None or (launch.first_logged_step or 0) <= every:
                ended = closing_step(launch) is not None
                reach = (launch.last_step or 0) + (0 if ended else every - 1)
        return reach

    def _mark_strays(self) -> None:
        """Mark the checkpoints that an earlier training left in this folder."""
        if self._reach is None:
            for folder, save in self._saves.saved.items():
                save.checkpoint.is_stray = folder in self._summaries and folder not in self._newest
            return
        digests = self._state.digests(summary["step"] for summary in self._summaries.values())
        for folder, save in self._saves.saved.items():
            step, summary = save.checkpoint.step or 0, self._summaries.get(folder)
            differs = summary is not None and summary["digest"] != digests.get(step)
            save.checkpoint.is_stray = step > self._reach or differs

    def _save_interval(self) -> int | None:
        """Return the steps between checkpoints, or None if they are not saved by steps."""
        every = self._state.save_steps or whole(self._arguments.get("save_steps"))
        is_by_steps = self._arguments.get("save_strategy") == "steps"
        return every if is_by_steps and every and every > 0 else None

    def _first_own_step(self, launch: LoggedLaunch) -> int:
        """Return a launch's first step. An evaluation on start has the step that was loaded."""
        first = launch.first_logged_step or 0
        return first + 1 if _logged(launch, "args").get("eval_on_start") else first

    def _start_range(self, launch: LoggedLaunch) -> tuple[int, int] | None:
        """Return the lowest and highest step at which a launch can have begun."""
        first, arguments = self._first_own_step(launch), _logged(launch, "args")
        earlier = [entry["step"] for entry in self._state.training if entry["step"] < first]
        every = whole(arguments.get("logging_steps"))
        if every and arguments.get("logging_strategy") == "steps":
            earlier.append((first - 1) // every * every)
        elif not self._state.training:
            return None
        low = max(earlier, default=0)
        if low <= 0:
            return 0, 0
        saves = self._save_interval()
        saved = range(low + -low % saves, first, saves) if saves else range(0)
        return (low, low) if len(saved) == 1 and saved[0] == low else (low, first - 1)

    def _origin(self) -> Origin:
        """Set each launch's start step, and return the hints in the log that it had a parent."""
        origin, state = Origin(), self._state
        on_disk = [c.step for c in self._saves.checkpoints() if c.step and not c.is_stray]
        for launch in self._logged:
            if (window := self._start_range(launch)) is not None:
                launch.resumed = window[0] > 0
                launch.start_step = window[0] if window[0] == window[1] else None
                inherited = window[0] > 0 and all(step > window[1] for step in on_disk)
                if launch is self._logged[0] and inherited and self._reach is None:
                    # The parent's last step was saved too, whatever the interval.
                    origin.resumed_between = window[0], self._first_own_step(launch) - 1
        steps = [*state.evaluated_steps(), *on_disk]
        if every := self._save_interval():
            steps += [entry["step"] for entry in state.training if entry["step"] % every == 0]
        first = self._first_own_step(self._logged[0]) if self._logged else None
        for step, digest in state.digests(s for s in steps if 0 < s <= (state.step or 0)).items():
            if first is not None:
                own: bool | None = step >= first
            else:
                own = True if on_disk and step >= on_disk[0] else None
            origin.history.append(History(step=step, digest=digest, own=own))
        return origin

    def _add_curves(self, settings: dict[str, Any]) -> None:
        """Add the curves of the state's log, for a run without event files."""
        entries = self._state.training
        if not entries:
            return
        if not self._launches:
            [digest] = self._state.digests([entries[0]["step"]]).values()
            self._launches.append(LoggedLaunch(key=f"{STATE} {digest}", settings=settings))
        for curve in self._state.curves():
            add_curve(self._launches[-1:], curve)
        launch = self._launches[-1]
        launch.last_step = max(launch.last_step or 0, self._state.step or 0)

    def _add_wrapper_log(self) -> None:
        """Add what a wrapper around the Trainer has logged in JSON Lines after the last state."""
        paths = [path for path in self._files.paths if path.endswith(".jsonl") and "/" not in path]
        for table in find_tables(self._files, paths):
            if table.counts_epochs or not table.store_as(None):
                continue
            parts, losses = table.launch_logs(), list(self._state.values("loss").values())
            if not parts or "loss" not in parts[0].steps:
                continue
            if not self._state.training:
                for part in parts:
                    part.rename({name: logged_name(name) for name in part.steps})
                add_logs(self._launches, parts)
                return
            first = parts[0].first_values["loss"][0]
            if len(parts) == 1 and losses and math.isclose(first, losses[0], rel_tol=1e-3):
                self._continue_curves(parts[0].curves)
                return

    def _continue_curves(self, curves: list[Curve]) -> None:
        """Add the points past the state's step to the state's curves."""
        launch, logged = self._launches[-1], {logged_name(curve.name): curve for curve in curves}
        launch.curves, launch.counts = [], {}
        for own in self._state.curves():
            points = list(zip(own.steps, own.values, strict=True))
            if more := logged.get(own.name):
                later = zip(more.steps, more.values, strict=True)
                points += [point for point in later if point[0] > (self._state.step or 0)]
            steps, values = zip(*points, strict=True)
            add_curve([launch], Curve(name=own.name, steps=steps, values=values))

    def _add_checkpoints(self, behavior: Behavior, ending: Ending) -> None:
        """Give a behavior its checkpoints, also those rotated away, with their scores."""
        state, saves, arguments = self._state, self._saves, self._arguments
        exported = end = ending.step
        if end is not None and arguments.get("load_best_model_at_end"):
            exported = state.best_step if state.step == end else None
        saves.add_exports(exported if arguments else None)
        every, evaluated = self._save_interval(), set(state.evaluated_steps())
        by_epoch = arguments.get("save_strategy") == "epoch" and "epoch" in (
            arguments.get("eval_strategy"),
            arguments.get("evaluation_strategy"),
        )
        for entry in behavior.origin.history:
            was_saved = by_epoch or (every is not None and entry.step % every == 0)
            if entry.own and was_saved and entry.step in evaluated:
                saves.at(entry.step)
        if state.best_step is not None:
            saves.at(state.best_step).declared_best = True
        name, direction = state.ranking(arguments)
        scores = state.values(name) if name else {}
        if state.best_step is not None and state.best_metric is not None:
            scores.setdefault(state.best_step, state.best_metric)
        if name is not None:
            behavior.score_curve, behavior.score_direction = logged_name(name), direction
        elif exported is not None and (loss := self._closing_loss()) is not None:
            name, direction, scores = "eval_loss", "min", {exported: loss}
        behavior.checkpoints = saves.checkpoints()
        # With `load_best_model_at_end`, the model that was saved afterwards is the best one.
        is_saved = any(
            c.step == exported and c.files[-1].is_copy for c in behavior.checkpoints if c.files
        )
        final = exported if exported is not None and (saves.has_export or is_saved) else end
        epochs = {entry["step"]: real(entry.get("epoch")) for entry in state.entries}
        for checkpoint in behavior.checkpoints:
            if checkpoint.step is None or checkpoint.is_stray:
                continue
            checkpoint.is_final = checkpoint.step == final and ending.status == "finished"
            checkpoint.epoch = whole(epochs.get(checkpoint.step))
            if name and checkpoint.step in scores:
                checkpoint.set_score(name, scores[checkpoint.step], direction)

    def _closing_loss(self) -> float | None:
        """Return the loss in `eval_results.json`, unless an earlier training left that file."""
        results = configs.read_config(self._files, "eval_results.json")
        is_own = any(e.get("epoch", -1) == results.get("epoch") for e in self._state.entries[-1:])
        return real(results.get("eval_loss")) if is_own else None

    def _references(self, origin: Origin) -> list[Reference]:
        """Return the parents that the settings, the config and the adapter's config name."""
        references = []
        if base := words(self._adapter.get("base_model_name_or_path")):
            references.append(model_reference(base, self._adapter_path, "base_model_name_or_path"))
            references[0].kind = "adapter"
        for launch in self._logged:
            source = launch.event_logs[0].path
            for reference in configs.named_parents(self._files, source, _logged(launch, "args")):
                if reference.continues:
                    reference.launch, reference.at = launch.key, launch.started_at
                references.append(reference)
        if self._arguments_path:
            references += configs.named_parents(self._files, self._arguments_path, self._arguments)
        resumed = origin.resumed_between or any(reference.continues for reference in references)
        if not base and not resumed:
            references += [each for each in base_models(self._files) if each.kind == "initialized"]
        loaded = words(self._config.get("_name_or_path"))
        if loaded and self._config_path and not base and not resumed:
            references.append(model_reference(loaded, self._config_path, "_name_or_path"))
            # A model that took only its architecture from there records the same name.
            references[-1].certain = False
        return configs.distinct([r for r in references if not self._is_own(r.text)])

    def _is_own(self, written: str) -> bool:
        """Return whether a path leads into the run's own folder, as an ordinary resume's does."""
        output = path_parts(words(self._arguments.get("output_dir")) or "")
        parts = path_parts(written)
        return bool(output) and output in (parts, parts[:-1])
