"""Reads Ray's runs.

A trial of Ray Tune or RLlib has `params.json`, `result.json` and `checkpoint_*/`. Ray Train, from
its second version on, logs only what was reported with a checkpoint.

- Curves come from `result.json`, else from `progress.csv`, by timesteps or else by iteration.
- Each checkpoint has the result that it was saved after. Pickles are only hashed. The score is the
  mean return, `mean_accuracy` or `mean_loss`, else chosen by name, else `loss`.
- The status comes from `done` or from the settings that end the event file. An `error.txt` with no
  later result means a failure.

Limits:
- The tuner's objective, and cloning by population-based training, are not read.
- A function trial without a search space or an event file has no status.
- A Ray Train run has no settings and no status.
"""

import re
import sys
from collections.abc import Collection
from typing import Any, TypedDict

from registry.plugins import (
    Behavior,
    Checkpoint,
    Direction,
    Folder,
    FormatError,
    Mark,
    Run,
    RunFiles,
    Traits,
    configs,
    layout,
    read_csv,
    read_json,
    read_json_lines,
    tracking,
)
from registry.plugins.failures import cause_in, read_tail
from registry.plugins.fields import flag, mapping, moment, sequence, whole, words
from registry.plugins.launches import (
    LoggedLaunch,
    Row,
    add_rows,
    event_launches,
    first_curve,
    marks,
    numbers,
)
from registry.plugins.saves import Save, read_or_hash
from registry.plugins.scoring import choose_score
from registry.plugins.signatures import signature

_PARAMS, _RESULTS, _PROGRESS = "params.json", "result.json", "progress.csv"
_RESULTS_SIGNATURE = signature(b"iterations_since_restore", within=4 * 1024 * 1024)
_TRIAL = re.compile(r".+_[0-9a-f]{5}_\d{5}_\d+_.*")
#: The names to which Ray gives a meaning. What a tuner was told to optimize is not in the trial.
_SCORES: dict[str, Direction] = {
    "env_runners/episode_return_mean": "max",
    "episode_reward_mean": "max",
    "mean_accuracy": "max",
    "mean_loss": "min",
}
_ITERATION = "training_iteration"
_AXES = ("timesteps_total", "num_env_steps_sampled_lifetime", _ITERATION)
#: Settings, facts about the process, and RLlib's second copy of its results.
_NOT_METRIC = re.compile(
    r"(config|hist_stats|sampler_results)/.*|timestamp|pid|trial_id|experiment_(id|tag)|date"
    r"|hostname|node_ip"
)
_RLLIB_INFO = "rllib_checkpoint.json"
_HAS_ITERATION = re.compile(r".*\.tune_metadata|[^/]+/algorithm_state\.pkl")
_SNAPSHOT = "checkpoint_manager_snapshot.json"


class Ray:
    name = "ray"
    version = 2
    traits = Traits(bookkeeping=("/log_level", "/log_sys_usage", "/callbacks", "/logger_config"))

    def claim(self, folder: Folder) -> Collection[str] | None:
        """Claim the folder of a Ray Train run or of a trial, with its checkpoints."""
        if _SNAPSHOT in folder.files:
            return list(folder.folders)
        logs = [name for name in (_RESULTS, _PROGRESS) if name in folder.files]
        # A trial that failed at its start has settings, and no result.
        is_trial = _PARAMS in folder.files and (
            _TRIAL.fullmatch(folder.name)
            or {"params.pkl", "error.txt"} <= folder.files.keys()
            or (_RESULTS in logs and folder.files[_RESULTS][0] == 0)
        )
        if is_trial or any(folder.peek(name, _RESULTS_SIGNATURE) for name in logs):
            inner = folder.folders.items()
            return [
                n for n, each in inner if n.startswith("checkpoint") or _RLLIB_INFO in each.files
            ]
        return None

    def read(self, files: RunFiles) -> Run:
        """Read a trial's results, settings and checkpoints, or else a run of Ray Train."""
        if _SNAPSHOT in files:
            return _read_ray_train(files)
        log = files.read(_RESULTS, parse_trial_lines) or files.read(_PROGRESS, parse_trial_table)
        rows = [Row(*row) for row in log["rows"]] if log else []
        if log and log["damage"]:
            files.problem(_RESULTS, "; ".join(log["damage"]))
        launches, settings = _launches(files, rows), configs.read_config(files, _PARAMS)
        if launches:
            launches[-1].settings = settings
        behavior = Behavior(
            settings=settings,
            launches=[*launches],
            references=configs.named_parents(files, _PARAMS, settings),
        )
        _choose_score(behavior, launches)
        is_done = bool(log and (log["is_done"] or _has_returned(files, rows)))
        _add_checkpoints(behavior, files, rows, log["saves"] if log else {}, is_done)
        about = next(
            (path for path in files.paths if path.endswith(f"/{_RLLIB_INFO}")), _RLLIB_INFO
        )
        version = words(configs.read_config(files, about).get("ray_version"))
        failure = None if is_done else _failure(files, log["last_date"] if log else None)
        return Run(
            framework=self.name,
            behaviors=[behavior],
            status="finished" if is_done else "failed" if failure else "unknown",
            failure=failure,
            exited=is_done,
            versions={"ray": version} if version else {},
            marks=[Mark(key=f"ray {log['mark']}", at=rows[0].time)] if log else marks(launches),
            provenance=configs.stated_provenance(settings),
        )


def _launches(files: RunFiles, rows: list[Row]) -> list[LoggedLaunch]:
    """Build a trial's launches from its results, or else from their copy in its event file."""
    if not rows:
        return event_launches(files, [p for p in files.paths if "/" not in p and files.size(p)])
    launches: list[LoggedLaunch] = []
    add_rows(launches, rows)
    first, launch = rows[0].values, launches[0]
    launch.resumed = first.get("iterations_since_restore", 1) < first.get(_ITERATION, 1)
    launch.started_at = rows[0].time and rows[0].time - first.get("time_this_iter_s", 0)
    return launches


def _failure(files: RunFiles, last_date: str | None) -> str | None:
    """Return the last error of a trial, unless it was tried again and has reported since."""
    if "error.txt" not in files:
        return None
    text = files.stream("error.txt", read_tail) or ""
    # Both are in the machine's own time zone, and sort as text.
    dates = re.findall(r"\(occurred at ([\d_-]{19})\)", text)
    if dates and last_date and last_date > dates[-1]:
        return None
    return cause_in(text) or "Ray left an error.txt"


def _has_returned(files: RunFiles, rows: list[Row]) -> bool:
    """Return whether a function trial ran to its end, which no result says.

    Ray writes a trial's settings into its event file when the trial ends, with an error or not.
    """
    if "error.txt" in files:
        return False
    logs = files.event_logs(path for path in files.paths if "/" not in path and files.size(path))
    return any(log.hparams and (log.ended_at or 0) >= (rows[-1].time or 0) for log in logs[-1:])


def _choose_score(behavior: Behavior, launches: list[LoggedLaunch]) -> None:
    """Set the scoring curve, preferring the names to which Ray gives a meaning."""
    for name, direction in _SCORES.items():
        if logged := first_curve(launches, (name, f"ray/tune/{name}")):
            behavior.score_curve, behavior.score_direction = logged, direction
            return
    choose_score(behavior)
    # What a trial reports is what it is judged by, so a bare loss is no mere loss of training.
    if behavior.score_curve is None and (loss := first_curve(launches, ["loss"])):
        behavior.score_curve, behavior.score_direction = loss, "min"


def _add_checkpoints(
    behavior: Behavior, files: RunFiles, rows: list[Row], reported: dict[str, int], is_done: bool
) -> None:
    """Add a trial's checkpoints, each with the step and score of the result that it followed.

    If the trial `is_done`, the one at its last result is final.
    """
    score = behavior.score_curve
    for name, checkpoint in _read_checkpoints(files).items():
        behavior.checkpoints.append(checkpoint)
        row = rows[reported[name]] if name in reported else _result_saved_after(files, name, rows)
        if row:
            checkpoint.step, checkpoint.created_at = row.step, row.time
            checkpoint.is_final = is_done and row is rows[-1]
            if score and score in row.values:
                checkpoint.set_score(score, row.values[score], behavior.score_direction)
    # Before Ray 2.7, a trial's folder was also its working directory.
    loose = (p for p in files.paths if "/" not in p and p not in ("params.pkl", "error.pkl"))
    behavior.checkpoints += tracking.saved_models(files, loose)


class _TrialResults(TypedDict):
    rows: list[Row]
    #: The position of the row that reported each checkpoint.
    saves: dict[str, int]
    mark: str
    is_done: bool
    last_date: str | None
    damage: list[str]


def parse_trial_lines(data: bytes) -> _TrialResults | None:
    """Parse `result.json`."""
    return _trial_results(*read_json_lines(data, _without_settings)) if data else None


def parse_trial_table(data: bytes) -> _TrialResults | None:
    """Parse `progress.csv`, which is a copy of `result.json`."""
    return _trial_results(read_csv(data), []) if data else None


def _without_settings(result: dict[str, Any]) -> dict[str, Any]:
    """Keep a result's metrics and counters. Most of a line repeats the trial's settings."""
    facts = ("timestamp", "date", "pid", "trial_id", "done", "checkpoint_dir_name", *_AXES)
    metrics = {sys.intern(k): n for k, n in numbers(result).items() if not _NOT_METRIC.fullmatch(k)}
    return metrics | {name: result[name] for name in facts if name in result}


def _trial_results(results: list[dict[str, Any]], damage: list[str]) -> _TrialResults | None:
    """Turn results into rows over the best step counter that all of them have."""
    if not results:
        return None
    axis = next((a for a in _AXES if all(whole(r.get(a)) is not None for r in results)), None)
    if axis is None:
        raise FormatError(f"some results have no {_ITERATION}")
    rows, before = [], None
    for result in results:
        values = {name: n for name, n in numbers(result).items() if not _NOT_METRIC.fullmatch(name)}
        since = whole(result.get("iterations_since_restore"))
        restarts = since is not None and before is not None and since <= before
        rows.append(
            Row(whole(result[axis]) or 0, values, moment(result.get("timestamp")), restarts)
        )
        before = since
    names = (words(result.get("checkpoint_dir_name")) for result in results)
    return _TrialResults(
        rows=rows,
        saves={name: position for position, name in enumerate(names) if name},
        mark=" ".join(str(results[0].get(key)) for key in ("trial_id", "timestamp", "pid")),
        is_done=bool(flag(results[-1].get("done"))),
        last_date=words(results[-1].get("date")),
        damage=damage[:3],
    )


def parse_saved_iteration(data: bytes) -> int | None:
    """Find the training iteration in a pickle, by listing its instructions and running none."""
    import pickletools

    found, previous, memo = None, None, dict[object, object]()
    try:
        for code, argument, _ in pickletools.genops(data):
            if code.name in ("MEMOIZE", "BINPUT", "LONG_BINPUT"):
                memo[len(memo) if argument is None else argument] = previous
                continue
            if previous in (_ITERATION, "iteration") and code.name.startswith("BININT"):
                found = whole(argument)
            previous = memo.get(argument) if code.name.endswith("BINGET") else argument
    except ValueError:
        return None
    return found


def _result_saved_after(files: RunFiles, name: str, rows: list[Row]) -> Row | None:
    """Find the result after which a checkpoint was saved, by the iteration that it holds.

    Until Ray 2.7 RLlib named a checkpoint for its iteration. Now they are counted from 0.
    """
    paths = [path for path in files.paths if path.startswith(f"{name}/")]
    saved = (files.read(p, parse_saved_iteration) for p in paths if _HAS_ITERATION.fullmatch(p))
    iteration = next(filter(None, saved), None)
    if iteration is None:
        about = configs.read_config(files, f"{name}/{_RLLIB_INFO}")
        is_old = re.match(r"2\.[0-6]\.", str(about.get("ray_version"))) or any(
            re.fullmatch(r"checkpoint-\d+", layout.base_name(path)) for path in paths
        )
        numbered = re.findall(r"checkpoint_(\d{1,9})", f"{name} {about.get('state_file')}")
        iteration = int(numbered[0]) if is_old and numbered else None
    fitting = (row for row in reversed(rows) if row.values.get(_ITERATION) == iteration)
    return next(fitting, None) if iteration else None


def _read_checkpoints(files: RunFiles) -> dict[str, Checkpoint]:
    """Read each subfolder as a checkpoint, unless it has only markers or is still being written."""
    saves: dict[str, Save] = {}
    for path in files.paths:
        name, _, inside = path.partition("/")
        if not inside or "_tmp" in name or layout.base_name(path).startswith("."):
            continue
        save = saves.setdefault(name, Save(Checkpoint()))
        if path.endswith(".json") or not files.size(path):
            save.checkpoint.files.append(files.plain_file(path))
        else:
            save.add(read_or_hash(files, path, "pickle" if path.endswith(".pkl") else None))
    return {name: saves[name].checkpoint for name in sorted(saves)}


def parse_train_snapshot(data: bytes) -> list[tuple[str, int | None, dict[str, float]]]:
    """Parse Ray Train's list of checkpoints into each one's folder, report number and metrics."""
    state = mapping(read_json(data))
    if "checkpoint_results" not in state:
        raise FormatError("it has no checkpoint_results")
    indices = dict(enumerate(map(whole, sequence(state.get("checkpoint_report_indices")))))
    reports = []
    for position, result in enumerate(map(mapping, sequence(state["checkpoint_results"]))):
        if name := words(result.get("checkpoint_dir_name")):
            index, metrics = indices.get(position), numbers(mapping(result.get("metrics")))
            reports.append((name, None if index is None else index + 1, metrics))
    return reports


def _read_ray_train(files: RunFiles) -> Run:
    """Read a run of Ray Train from its list of checkpoints."""
    reports = files.read(_SNAPSHOT, parse_train_snapshot) or []
    steps = {name: step for name, step, _ in reports}
    rows = [Row(step, values) for _, step, values in reports if step is not None]
    launches: list[LoggedLaunch] = []
    add_rows(launches, sorted(rows, key=lambda row: row.step))
    for launch in launches:
        launch.key = _SNAPSHOT  # its first row goes when that checkpoint is pruned
        launch.resumed = None
    behavior = Behavior(launches=[*launches])
    # They are listed by time, unless the owner named a score. Then the best comes last.
    is_ranked = rows != sorted(rows, key=lambda row: row.step)
    for name, checkpoint in _read_checkpoints(files).items():
        checkpoint.step = steps.get(name)
        checkpoint.declared_best = is_ranked and name == reports[-1][0]
        behavior.checkpoints.append(checkpoint)
    choose_score(behavior)
    return Run(framework="ray", behaviors=[behavior])
