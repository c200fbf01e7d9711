"""Sacred's file observer: a numbered folder with `run.json`, `config.json` and `metrics.json`.

Without `metrics.json`, curves come from PyMARL's `info.json`. The result and event files add to
them, and the models among the artifacts are checkpoints. `run.json` gives the commit, remote and
command. `FAILED`, `INTERRUPTED` and `TIMEOUT` runs have failed, with the cause in `fail_trace`.
"""

import shlex
from collections.abc import Collection
from itertools import accumulate
from typing import Any

from registry.plugins import (
    Curve,
    Folder,
    FormatError,
    Launch,
    Mark,
    Run,
    RunFiles,
    Status,
    Traits,
    configs,
    layout,
    read_json,
    tracking,
)
from registry.plugins.failures import cause_in
from registry.plugins.fields import mapping, real, sequence, utc_time, whole, words
from registry.plugins.launches import launches_of, make_points
from registry.plugins.logs import split_log
from registry.plugins.signatures import signature

_RUN, _CONFIG = "run.json", "config.json"
_RUN_SIGNATURE = signature('"experiment"', '"base_dir"', within=65536)
_ENDINGS: dict[str | None, Status] = {
    "COMPLETED": "finished",
    **dict.fromkeys(("FAILED", "INTERRUPTED", "TIMEOUT"), "failed"),
}


def _number(value: object) -> float | None:
    """Return a logged number. One of NumPy's can be written as an object."""
    return real(mapping(value).get("value", mapping(value).get("values", value)))


def parse_sacred_metrics(data: bytes) -> dict[str, list[tuple[int, float, float]]]:
    """Parse `metrics.json` into the steps, values and times of each metric."""
    found = {}
    for name, metric in mapping(read_json(data)).items():
        steps, values, times = (
            sequence(mapping(metric).get(key)) for key in ("steps", "values", "timestamps")
        )
        if not len(steps) == len(values) == len(times) or not isinstance(metric, dict):
            raise FormatError(f"the metric {name[:40]!r} lacks some steps, values or timestamps")
        points = zip(map(_number, steps), map(_number, values), map(utc_time, times), strict=True)
        found[name] = [
            (step, value, time or 0)
            for number, value, time in points
            if (step := whole(number)) is not None and value is not None
        ]
    return found


def parse_sacred_info(data: bytes) -> dict[str, list[tuple[int, float, float]]]:
    """Parse the curves that PyMARL logs in `info.json`: values as `name`, steps as `name_T`."""
    info, found = mapping(read_json(data)), {}
    for name, values in info.items():
        pairs = zip(sequence(info.get(f"{name}_T")), sequence(values), strict=False)
        found[name] = [
            (step, value, 0.0)
            for when, what in pairs
            if (step := whole(_number(when))) is not None and (value := _number(what)) is not None
        ]
    return {name: points for name, points in found.items() if points}


class Sacred:
    name = "sacred"
    version = 3
    traits = Traits(bookkeeping=("__doc__",))

    def claim(self, folder: Folder) -> Collection[str] | None:
        """Return the subfolders of the Sacred run in a folder, or None if it holds none."""
        is_run = _RUN in folder.files and folder.peek(_RUN, _RUN_SIGNATURE)
        return layout.all_parts(folder) if is_run else None

    def read(self, files: RunFiles) -> Run:
        """Read a run's settings, curves, status, provenance and saved models."""
        about, settings = configs.read_config(files, _RUN), configs.read_config(files, _CONFIG)
        experiment = mapping(about.get("experiment"))
        start = Launch(
            key=f"sacred {experiment.get('name')} {about.get('start_time')}",
            started_at=utc_time(about.get("start_time")),
            ended_at=utc_time(about.get("stop_time") or about.get("heartbeat")),
            settings=settings,
        )
        metrics = files.read("metrics.json", parse_sacred_metrics)
        metrics = metrics or files.read("info.json", parse_sacred_info) or {}
        logged = {}
        for name in filter(metrics.get, sorted(metrics)):
            steps, values, times = zip(*metrics[name], strict=True)
            # Only their times tell in which order the points of different metrics came.
            order = list(accumulate((int(time * 1e6) for time in times), max))
            logged[name] = make_points(steps, values, times, order)
        launches = launches_of(start, split_log(logged)) if logged or start.started_at else []
        if launches:
            last = launches[-1]
            last.curves += [c for log in files.event_logs() for c in log.curves]
            if (result := _number(about.get("result"))) is not None and "result" not in logged:
                last.curves.append(
                    Curve(name="result", steps=[last.last_step or 0], values=[result])
                )
        behavior = tracking.tracked_behavior(files, launches, _CONFIG, settings)
        repository = mapping(next(iter(sequence(experiment.get("repositories"))), None))
        provenance = configs.stated_provenance(settings)
        provenance.git_commit = words(repository.get("commit"))
        provenance.git_remote = words(repository.get("url"))
        provenance.command = _command(about)
        libraries = (str(each).partition("==") for each in sequence(experiment.get("dependencies")))
        status = _ENDINGS.get(words(about.get("status")))
        return Run(
            framework=self.name,
            behaviors=[behavior],
            status=status or ("stopped" if start.started_at else "unknown"),
            failure=_failure(about) if status == "failed" else None,
            exited=status is not None,
            versions={name: version for name, _, version in libraries if version},
            marks=[Mark(key=start.key, at=start.started_at)] if start.started_at else [],
            provenance=provenance,
        )


def _failure(about: dict[str, Any]) -> str:
    """Return the exception that ended a run, or else Sacred's word for its end."""
    trace = "".join(map(str, sequence(about.get("fail_trace"))))
    return cause_in(trace) or f"Sacred marked it {about['status']}"


def _command(about: dict[str, Any]) -> str | None:
    """Rebuild the command line. A run that was started from Python has none."""
    script = words(mapping(about.get("experiment")).get("mainfile"))
    options = mapping(mapping(about.get("meta")).get("options"))
    if script is None or "UPDATE" not in options:
        return None
    updates = ["with", *sequence(options["UPDATE"])] if options["UPDATE"] else []
    return shlex.join(map(str, filter(None, [script, options.get("COMMAND"), *updates])))
