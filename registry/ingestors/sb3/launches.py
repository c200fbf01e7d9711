"""A run's launches, and what its monitor files and `evaluations.npz` add to their curves."""

import hashlib
import math
import re
from itertools import accumulate, pairwise
from typing import Any, NamedTuple, TypeAlias

from registry.ingestors.sb3.zips import began_at, first_step, is_best, learned_step, settings_of
from registry.plugins import (
    Curve,
    FormatError,
    Origin,
    RunFiles,
    Status,
    decode,
    read_csv,
    read_npz,
)
from registry.plugins.fields import moment, real, sequence, whole
from registry.plugins.launches import (
    LoggedLaunch,
    Row,
    add_curve,
    restarting_at_repeats,
    split_rows,
)
from registry.plugins.layout import base_name, folder_of
from registry.plugins.saves import Save

#: Seconds between a call to `learn` and the opening of its log.
_SOON = 60
MONITOR = "monitor.csv"
_NAME = "monitor/episode_reward"
_T_START = re.compile(r"t_start\W+([\d.]+)")
_ENV_ID = re.compile(r'env_id"+: "+([^"]+)"')
EVALUATIONS = "evaluations.npz"
REWARD = "eval/mean_reward"
#: The mean reward by step.
_Rewards: TypeAlias = dict[int, float]


def add_calls(launches: list[LoggedLaunch], zips: list[Save]) -> dict[float, LoggedLaunch]:
    """Match each call to `learn` that the zips record to a launch, and add any missing launch.

    Sets each launch's settings and steps. Returns the launches by the start time of the call.
    """
    calls: dict[float, list[Save]] = {}
    for save in zips:
        if (began := began_at(save)) is not None:
            calls.setdefault(began, []).append(save)
    logged = list(launches)
    found: dict[float, LoggedLaunch] = {}
    _date_table(logged, calls)
    for began, saves in calls.items():
        launch = _logging_at(logged, began)
        if launch is None:
            if logged and not _is_own(logged, began, saves):
                continue
            launch = LoggedLaunch(key=f"learn {began:.3f}", started_at=began)
            insert_launch(launches, launch)
        first = first_step(saves[-1])
        # A script may call `learn` in a loop, with one logger. The first call began the launch.
        is_first = launch not in found.values()
        if is_first and (first or 0) <= (launch.first_logged_step or first or 0):
            launch.start_step, launch.resumed = first, None if first is None else first > 0
        launch.settings = settings_of(saves[-1].values)
        launch.last_step = max(launch.last_step or 0, saves[-1].checkpoint.step or 0)
        found[began] = launch
    return found


def insert_launch(launches: list[LoggedLaunch], new: LoggedLaunch) -> None:
    """Insert a launch into a list that is ordered by start time."""
    earlier = [(launch.started_at or 0) <= (new.started_at or 0) for launch in launches]
    launches.insert(sum(earlier), new)


def _date_table(logged: list[LoggedLaunch], calls: dict[float, list[Save]]) -> None:
    """Give the launch of `progress.csv`, which has no times, the start of its call to `learn`."""
    if len(logged) == 1 and (launch := logged[0]).started_at is None:
        first = launch.first_logged_step or 0
        fitting = [began for began, saves in calls.items() if (first_step(saves[0]) or 0) <= first]
        launch.started_at = max(fitting, default=None)


def _logging_at(logged: list[LoggedLaunch], began: float) -> LoggedLaunch | None:
    """Return the launch whose log was open when `learn` was called at that time."""

    def seconds_apart(launch: LoggedLaunch) -> float:
        return abs((launch.started_at or 0) - began)

    def was_running(launch: LoggedLaunch) -> bool:
        return (launch.started_at or math.inf) + 1 < began <= (launch.ended_at or math.inf)

    soon = min(
        (launch for launch in logged if seconds_apart(launch) <= _SOON),
        key=seconds_apart,
        default=None,
    )
    return next(filter(was_running, reversed(logged)), soon)


def _is_own(logged: list[LoggedLaunch], began: float, saves: list[Save]) -> bool:
    """Return whether a call to `learn` was this run's. An older zip may be the parent's."""
    first = logged[0].started_at
    by_callback = any(is_best(save) or save.paths[0].endswith("_steps.zip") for save in saves)
    return first is not None and (began > first or by_callback)


def _own_counters(save: Save) -> dict[str, int] | None:
    """Count the policy updates and optimizer steps of the call to `learn` that saved a zip.

    It can be told for PPO and A2C, without early stops.
    """
    values, first, learned = save.values, first_step(save), learned_step(save)
    rollout = (whole(values.get("n_steps")) or 0) * (whole(values.get("n_envs")) or 0)
    if "vf_coef" not in values or values.get("target_kl") is not None:
        return None
    if first is None or learned is None or rollout <= 0 or learned <= first:
        return None
    if (learned - first) % rollout or not 0 <= (save.checkpoint.step or 0) - learned <= rollout:
        return None
    updates = (learned - first) // rollout * (whole(values.get("n_epochs")) or 1)
    batches = math.ceil(rollout / (whole(values.get("batch_size")) or rollout))
    return {"updates": updates, "adam": updates * batches}


def find_origin(launches: list[LoggedLaunch], zips: list[Save]) -> Origin:
    """Return the step and the counters that the first launch took over from a parent."""
    origin, first, began = Origin(), first_step(zips[0]), began_at(zips[0])
    launch = launches[0] if launches else None
    if first is None or (launch is not None and launch.start_step != first):
        return origin  # the oldest zip is not from the first launch
    origin.resumed_between = (first, first) if first else None
    before: dict[str, set[int]] = {}
    for save in zips:
        if began_at(save) == began and (own := _own_counters(save)):
            for name in own.keys() & save.checkpoint.counters.keys():
                before.setdefault(name, set()).add(save.checkpoint.counters[name] - own[name])
    exact = {name: min(values) for name, values in sorted(before.items()) if len(values) == 1}
    origin.inherited = {name: value for name, value in exact.items() if value > 0}
    origin.cold = first == 0 and set(exact.values()) == {0}
    return origin


def find_status(launches: list[LoggedLaunch], zips: list[Save]) -> Status:
    """Tell whether the last launch reached its total, and mark the final checkpoint."""
    total = whole(zips[-1].values.get("_total_timesteps")) if zips else None
    last = launches[-1] if launches else None
    if total is None or (last is not None and last.started_at and not last.settings):
        return "unknown"  # the last launch has saved nothing
    newest = zips[-1]
    newest.checkpoint.is_final = (learned_step(newest) or 0) >= total
    reached = max(newest.checkpoint.step or 0, (last.last_step if last else 0) or 0)
    if reached >= total:
        return "finished"
    # The log can end a little short of the goal.
    gaps = [gap for name in last.steps if (gap := last.interval(name))] if last else []
    return "stopped" if gaps and reached + 2 * max(gaps) < total else "unknown"


class _Episode(NamedTuple):
    #: When it ended, if the clock began with the file's header.
    time: float
    length: int
    reward: float


def _parse_monitor(data: bytes) -> dict[str, Any]:
    """Return a monitor file's start time, environment and episodes."""
    head = decode(data)[:1000]
    stated, env = _T_START.search(head), _ENV_ID.search(head)
    began = stated and moment(stated[1])
    episodes = []
    for number, row in enumerate(read_csv(data), 1):
        cells = {name.lower(): cell for name, cell in row.items()}
        episode = real(cells.get("t")), whole(cells.get("l")), real(cells.get("r"))
        if None in episode:
            raise FormatError(f"episode {number} lacks a number for r, l or t")
        episodes.append(episode)
    if not began:
        raise FormatError("it lacks the header with t_start, by which episodes are put in order")
    return {"began": began, "env": env and env[1], "episodes": episodes}


def read_monitors(files: RunFiles) -> dict[str, dict[str, Any] | None]:
    """Read the monitor files of training, one for each environment. A damaged one is None."""
    chosen = [p for p in files.paths if p.endswith(MONITOR) and not re.search("(?i)eval|test", p)]
    return {path: files.read(path, _parse_monitor) for path in chosen}


def environment(monitors: dict[str, dict[str, Any] | None]) -> dict[str, str]:
    """Return the setting `env_id` if all monitor files name the same environment, or else {}."""
    names = {monitor["env"] for monitor in monitors.values() if monitor} - {None, "None"}
    return {"env_id": names.pop()} if len(names) == 1 else {}


def add_episodes(
    files: RunFiles, monitors: dict[str, dict[str, Any] | None], launches: list[LoggedLaunch]
) -> None:
    """Add the curve of episode rewards to the launches that played them."""
    read = list(filter(None, monitors.values()))
    if not read or len(read) != len(monitors):
        return
    opened = min(monitor["began"] for monitor in read)
    first, *appended = _episodes_by_job(read)
    launch = _first_launch(launches, opened, first)
    if not first:
        return
    base = _step_before(launch, first, len(read))
    if base is None:
        cause = "no zip tells the step at which its launch resumed, so its episodes have no steps"
        files.problem(next(iter(monitors)), cause)
        return
    own = launches[launches.index(launch) :]
    during = [s for s in own if s is launch or (s.started_at or 0) < first[-1].time]
    after = own[len(during) :]
    # One monitor can outlive several calls to `learn`, of which some count from 0 again.
    anew = [n for n, s in enumerate(during) if n == 0 or s.start_step == 0]
    for low, high in pairwise([*anew, len(during)]):
        since = (during[low].started_at or 0) if low else 0
        until = during[high].started_at if high < len(during) else None
        episodes = [e for e in first if since <= e.time and (until is None or e.time < until)]
        base = _add_episodes(during[low:high], episodes, 0 if low else base, is_dated=True)
    is_paired = len(after) == len(appended)
    for position, episodes in enumerate(appended):
        resumed = after[position].start_step if is_paired else None
        into = [after[position]] if is_paired else own
        base = _add_episodes(into, episodes, base if resumed is None else resumed, is_dated=False)


def _episodes_by_job(monitors: list[dict[str, Any]]) -> list[list[_Episode]]:
    """Split episodes by job. One that appends to a file starts its clock again."""
    jobs: list[list[_Episode]] = [[]]
    for monitor in monitors:
        job, clock = 0, 0.0
        for seconds, length, reward in monitor["episodes"]:
            job, clock = job + (seconds < clock), seconds
            if job == len(jobs):
                jobs.append([])
            jobs[job].append(_Episode(monitor["began"] + seconds, length, reward))
    return [sorted(job, key=lambda episode: episode.time) for job in jobs]


def _first_launch(
    launches: list[LoggedLaunch], opened: float, episodes: list[_Episode]
) -> LoggedLaunch:
    """Return the launch that opened the monitor files, and add one if none fits."""
    until = episodes[-1].time if episodes else float("inf")
    for launch in launches:
        if launch.started_at is None and launch is launches[-1]:
            return launch
        if launch.started_at and opened - 1 <= max(launch.started_at, launch.ended_at or 0):
            if launch.started_at <= until:
                return launch
    launch = LoggedLaunch(key=f"monitor {opened:.3f}", started_at=opened)
    if episodes or not launches:
        insert_launch(launches, launch)
    return launch


def _step_before(launch: LoggedLaunch, episodes: list[_Episode], environments: int) -> int | None:
    """Return the step at which a launch's first monitored episode began, or None if unknown."""
    if launch.start_step is not None or launch.last_step is None:
        return launch.start_step or 0
    unfinished = 2 * environments * max(episode.length for episode in episodes)
    return 0 if launch.last_step <= sum(e.length for e in episodes) + unfinished else None


def _add_episodes(
    launches: list[LoggedLaunch], episodes: list[_Episode], base: int, *, is_dated: bool
) -> int:
    """Add episodes that begin after the step `base`. Returns the step that they reach.

    Their times are used only if `is_dated`.
    """
    steps = list(accumulate((episode.length for episode in episodes), initial=base))
    curve = Curve(
        name=_NAME,
        steps=steps[1:],
        values=[episode.reward for episode in episodes],
        times=[episode.time for episode in episodes] if is_dated else None,
    )
    add_curve(launches, curve, counts_training=not any(each.event_logs for each in launches))
    return steps[-1]


def _parse_evaluations(data: bytes) -> list[tuple[int, float]]:
    """Return each evaluation's step and mean reward."""
    arrays = read_npz(data)
    steps, results = arrays.get("timesteps"), arrays.get("results")
    if steps is None or results is None or len(steps) != len(results):
        raise FormatError("it lacks the arrays timesteps and results, of one length")
    points = []
    for step, row in zip(map(whole, steps), results, strict=True):
        rewards = [real(each[0] if sequence(each) else each) for each in sequence(row) or [row]]
        if step is not None and None not in rewards:
            points.append((step, sum(filter(None, rewards)) / len(rewards)))
    return points


def add_evaluations(
    files: RunFiles,
    launches: list[LoggedLaunch],
    zips: list[Save],
    calls: dict[float, LoggedLaunch],
) -> None:
    """Add the reward curve of `evaluations.npz`, and score the zips that were evaluated."""
    found = [path for path in files.paths if base_name(path) == EVALUATIONS]
    read = {path: points for path in found if (points := files.read(path, _parse_evaluations))}
    taken: set[float | None] = set()
    for path, points in read.items():
        *earlier, rewards = _by_training(points)
        writer = _last_evaluated(path, rewards, zips, is_alone=len(found) == 1)
        began = began_at(writer) if writer else None
        if len(found) > 1 and (writer is None or began in taken):
            files.problem(path, "one of several, and no best_model.zip beside it tells its launch")
            continue
        taken.add(began)
        if not launches:
            key = hashlib.sha256(repr(tuple(points[0])).encode()).hexdigest()[:16]
            launches.append(LoggedLaunch(key=f"{EVALUATIONS} {key}"))
        own = launches[: launches.index(calls[began]) + 1] if began in calls else launches
        _add_rewards(own, rewards)
        # A callback that is used again goes on with its list, even if the steps begin anew.
        for launch, stretch in zip(reversed(own[:-1]), reversed(earlier), strict=False):
            _add_rewards([launch], stretch)
        if len(earlier) >= len(own):
            files.problem(path, "its steps begin again, and the earlier trainings left no launch")
        if zips:
            _score_zips(zips, rewards, writer or zips[-1])


def _by_training(points: list[tuple[int, float]]) -> list[_Rewards]:
    """Split evaluation rewards into a dict per training, wherever the step does not rise."""
    rows = restarting_at_repeats([Row(step, {REWARD: reward}) for step, reward in points])
    return [{row.step: row.values[REWARD] for row in part} for part in split_rows(rows)]


def _last_evaluated(
    path: str, rewards: _Rewards, zips: list[Save], *, is_alone: bool
) -> Save | None:
    """Return a zip from the call to `learn` that last wrote this file of evaluations."""
    best = [save for save in zips if is_best(save) and save.checkpoint.step in rewards]
    beside = [save for save in best if folder_of(path) in map(folder_of, save.paths)]
    fitting = beside or (best if is_alone else [])
    if not fitting:
        return None
    # Later calls with the same callback go on from there, and need not find a better model.
    writer = fitting[-1]
    if is_alone:
        for save in zips[zips.index(writer) + 1 :]:
            if (writer.checkpoint.step or 0) <= (first_step(save) or 0) < max(rewards):
                writer = save
    return writer


def _add_rewards(launches: list[LoggedLaunch], rewards: _Rewards) -> None:
    """Add evaluations to the launches whose event files lack them."""
    logged = [launch.steps[REWARD] for launch in launches if REWARD in launch.steps]
    if REWARD in launches[-1].steps:
        return
    launch = launches[-1]
    begin = launch.first_logged_step if launch.start_step is None else launch.start_step
    steps = [
        step
        for step in rewards
        if (begin is not None and step > begin) or not any(a <= step <= b for a, b in logged)
    ]
    values = [rewards[step] for step in steps]
    add_curve(launches, Curve(name=REWARD, steps=steps, values=values))


def _score_zips(zips: list[Save], rewards: _Rewards, writer: Save) -> None:
    """Score the zips that hold the very weights that were evaluated."""
    for save in zips:
        checkpoint, step = save.checkpoint, save.checkpoint.step or 0
        is_before = (began_at(save) or 0) < (began_at(writer) or 0)
        is_own = began_at(save) == began_at(writer) or (
            is_before and step <= (first_step(writer) or 0)
        )
        if step in rewards and is_own and (is_best(save) or learned_step(save) != step):
            checkpoint.set_score(REWARD, rewards[step], "max")
