"""The Trainer's `trainer_state.json`, and what it says of how a training ended."""

import hashlib
import json
import math
import re
from collections.abc import Collection, Iterable
from dataclasses import dataclass, field
from typing import Any, NamedTuple, TypedDict

from registry.curves.metrics import choose_score
from registry.plugins import Curve, Direction, FormatError, Status, path_parts, read_json
from registry.plugins.fields import mapping, real, sequence, whole, words
from registry.plugins.launches import LoggedLaunch

STATE = "trainer_state.json"
NUMBERED = re.compile(r"checkpoint-(\d{1,18})")
#: Logged when the training loop has returned, at its goal or not.
SUMMARY = "train_runtime"


class StateSummary(TypedDict):
    """All but the log, which every checkpoint repeats."""

    step: int
    digest: str | None
    #: Of the log's first entry, which tells one training from another.
    opening: str | None


def _state_document(data: bytes) -> tuple[dict[str, Any], int, list[dict[str, Any]]]:
    """Parse `trainer_state.json`, and check that it is one."""
    document = mapping(read_json(data))
    step = whole(document.get("global_step"))
    if step is None:
        raise FormatError("it has no global_step, so it is not a trainer's state")
    entries = []
    for entry in map(mapping, sequence(document.get("log_history"))):
        if (at := whole(entry.get("step"))) is not None:
            numbers = {k: number for k, v in entry.items() if (number := real(v)) is not None}
            entries.append(numbers | {"step": at})
    return document, step, entries


def parse_summary(data: bytes) -> StateSummary:
    """Parse `trainer_state.json` for its step, and digests of its log and of the first entry."""
    _, step, entries = _state_document(data)
    first = entries[0]["step"] if entries else step
    digests = State(step=step, entries=entries).digests([step])
    opening = State(step=step, entries=entries[:1]).digests([first])
    return StateSummary(step=step, digest=digests.get(step), opening=opening.get(first))


def parse_state(data: bytes) -> dict[str, Any]:
    """Return the fields of a `State` from `trainer_state.json`."""
    document, step, entries = _state_document(data)
    best = path_parts(words(document.get("best_model_checkpoint")) or "")
    numbered = NUMBERED.fullmatch(best[-1]) if best else None
    epoch, callbacks = real(document.get("epoch")), document.get("stateful_callbacks")
    return {
        "step": step,
        "entries": entries,
        "max_steps": whole(document.get("max_steps")),
        "save_steps": whole(document.get("save_steps")),
        "best_step": int(numbered[1]) if numbered else None,
        "best_metric": real(document.get("best_metric")),
        "has_all_epochs": 0 < (real(document.get("num_train_epochs")) or 0) <= (epoch or 0),
        "stopped_early": None if callbacks is None else _has_lost_patience(mapping(callbacks)),
    }


def _has_lost_patience(callbacks: dict[str, Any]) -> bool:
    """Return whether `EarlyStoppingCallback` has used up its patience."""
    stopper = mapping(callbacks.get("EarlyStoppingCallback"))
    patience = whole(mapping(stopper.get("args")).get("early_stopping_patience"))
    count = whole(mapping(stopper.get("attributes")).get("early_stopping_patience_counter"))
    return patience is not None and count is not None and count >= max(patience, 1)


def has_summary(keys: Collection[str]) -> bool:
    """Return whether a log entry with these keys is the summary that ends a training.

    A runtime alone does not tell: a Trainer that counts tokens logs one all along.
    """
    return SUMMARY in keys and ("total_flos" in keys or "num_input_tokens_seen" not in keys)


def logged_name(key: str) -> str:
    """Return a metric's name as the Trainer logs it to TensorBoard, such as `eval/loss`."""
    split, _, rest = key.partition("_")
    return f"{split}/{rest}" if split in ("eval", "test") and rest else f"train/{key}"


@dataclass(slots=True, kw_only=True)
class State:
    step: int | None = None
    entries: list[dict[str, Any]] = field(default_factory=list)
    max_steps: int | None = None
    save_steps: int | None = None
    best_step: int | None = None
    best_metric: float | None = None
    has_all_epochs: bool = False
    #: None before version 4.41, which keeps no state of callbacks and does not save its last step.
    stopped_early: bool | None = None

    @property
    def ended(self) -> bool:
        """Return whether the log has the end-of-training summary at the state's step."""
        return any(has_summary(entry) and entry["step"] == self.step for entry in self.entries)

    @property
    def training(self) -> list[dict[str, Any]]:
        """Return the log without its closing summary and later evaluations of other weights."""
        closing = (
            n
            for n, entry in enumerate(self.entries)
            if has_summary(entry) and entry["step"] == self.step
        )
        return self.entries[: next(closing, None)]

    def evaluated_steps(self) -> list[int]:
        return [e["step"] for e in self.training if any(key.startswith("eval_") for key in e)]

    def digests(self, steps: Iterable[int]) -> dict[int, str]:
        """Return, for each of these steps, a hash of the log's entries up to it. A resumed run
        shares them with its parent."""
        running, found, done = hashlib.sha256(), {}, 0
        entries = self.training
        for step in sorted(set(steps)):
            while done < len(entries) and entries[done]["step"] <= step:
                running.update(json.dumps(entries[done], sort_keys=True).encode())
                done += 1
            if done:
                found[step] = running.hexdigest()[:32]
        return found

    def values(self, key: str) -> dict[int, float]:
        """Return one metric's logged values during training, by step."""
        return {e["step"]: e[key] for e in self.training if isinstance(e.get(key), float)}

    def curves(self) -> list[Curve]:
        """Return each metric of the log, under its TensorBoard name."""
        logged: dict[str, list[tuple[int, float]]] = {}
        for entry in self.entries:
            for key, value in entry.items():
                if key != "step" and isinstance(value, float):
                    logged.setdefault(logged_name(key), []).append((entry["step"], value))
        return [
            Curve(name=name, steps=[step for step, _ in points], values=[v for _, v in points])
            for name, points in logged.items()
        ]

    def ranking(self, arguments: dict[str, Any]) -> tuple[str | None, Direction | None]:
        """Return the metric that ranks checkpoints, and its direction as the Trainer was told."""
        if name := words(arguments.get("metric_for_best_model")):
            greater = arguments.get("greater_is_better")
            greater = not name.endswith("loss") if greater is None else greater
            return f"eval_{name.removeprefix('eval_')}", "max" if greater else "min"
        at_best = [entry for entry in self.training if entry["step"] == self.best_step]
        names = {
            key
            for entry in at_best
            for key, value in entry.items()
            if key.startswith("eval_") and value == self.best_metric
        }
        if len(names) == 1:
            name = names.pop()
            low, high = (pick(self.values(name).values()) for pick in (min, max))
            if low == high or self.best_metric not in (low, high):
                return name, None
            return name, "max" if self.best_metric == high else "min"
        # Without `eval_` in front, a metric is of training. Of those, only a reward is a score.
        logged = (pair for entry in self.training for pair in entry.items())
        keys = {key for key, value in logged if isinstance(value, float) and math.isfinite(value)}
        chosen = choose_score(key for key in keys if key.startswith("eval_") or key == "reward")
        return chosen or (None, None)


class Ending(NamedTuple):
    status: Status
    #: The step at which the training loop returned.
    step: int | None = None


def closing_step(launch: LoggedLaunch) -> int | None:
    """Return the step at which a launch logged its end-of-training summary, or None."""
    keys = [name.removeprefix("train/") for name in launch.steps]
    return launch.steps[logged_name(SUMMARY)][1] if has_summary(keys) else None


def find_ending(
    state: State, arguments: dict[str, Any], last: LoggedLaunch | None, *, has_export: bool
) -> Ending:
    """Return a training's status and last step. `has_export` says its folder has a saved model."""
    logged = last.last_step if last is not None and last.event_logs else None
    goal = state.max_steps or max(whole(arguments.get("max_steps")) or 0, 0)
    end = closing_step(last) if last is not None and last.event_logs else None
    # A later launch may have gone on from a training that had ended.
    if end is None and (logged or 0) <= (state.step or 0):
        is_done = state.ended or state.stopped_early or 0 < goal <= (state.step or 0)
        end = state.step if is_done else None
    if end is not None:
        is_done = end >= goal or _stopped_by_itself(state, arguments, end)
        return Ending("finished" if is_done else "stopped", end)
    if last is not None and last.event_logs:
        return Ending("stopped")
    if state.step is not None and not _may_have_ended_unseen(state, arguments, goal):
        return Ending("stopped")
    # With `push_to_hub`, every save is copied there.
    is_done = has_export and bool(arguments) and not arguments.get("push_to_hub")
    return Ending("finished" if is_done else "unknown")


def _stopped_by_itself(state: State, arguments: dict[str, Any], end: int) -> bool:
    """Return whether a training that ended short of `max_steps` did so of its own accord."""
    if state.step == end and (state.has_all_epochs or state.stopped_early):
        return True
    if state.stopped_early is not None and state.step == end:
        return False
    # Early stopping needs this setting, and acts on an evaluation that is not the best.
    is_past_best = state.best_step is not None and state.best_step < end
    stops = bool(arguments.get("load_best_model_at_end")) and is_past_best
    return stops and (state.step != end or end in state.evaluated_steps())


def _may_have_ended_unseen(state: State, arguments: dict[str, Any], goal: int) -> bool:
    """Return whether training can have gone on to its end, and left no later checkpoint."""
    keeps_best_alone = arguments.get("save_strategy") == "best" or (
        arguments.get("save_total_limit") == 1 and state.best_step == state.step
    )
    if keeps_best_alone or not goal:
        return True
    every = state.save_steps or whole(arguments.get("save_steps")) or 0
    by_steps = arguments.get("save_strategy", "steps") == "steps"
    is_last_save = by_steps and (state.step or 0) + every > goal
    return state.stopped_early is None and (
        is_last_save or _stopped_by_itself(state, arguments, state.step or 0)
    )
