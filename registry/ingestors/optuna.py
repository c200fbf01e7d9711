"""Optuna's SQLite storage: a run for each trial that has started.

- Trial 7 is named `study/trial_7`. It is at `<file>#7`, or at `<file>#2.7` in the file's second
  study.
- Its parameters are settings. Its study, number, state and user attributes go under `optuna.`.
- The objective is one point at step 0, so that trials of any length can be compared. It is named
  `value`, or `value_0`, `value_1` and so on, unless the study names its metrics. The first is the
  score, and trials are ranked within their study.
- A pruned trial is stopped. It keeps its curve, `intermediate`, and has no score. A failed trial
  has a cause only in old versions, which store `fail_reason`.

Optuna writes times without a zone, and they are taken as UTC. Its journal files and database
servers are not read.
"""

import hashlib
import json
import math
from collections import defaultdict
from typing import TYPE_CHECKING, Any

from registry.plugins import (
    Behavior,
    Curve,
    Direction,
    Folder,
    FormatError,
    Launch,
    Mark,
    Run,
    RunFiles,
    Status,
    Ties,
    Traits,
    masked,
)
from registry.plugins.failures import cause_in
from registry.plugins.fields import mapping, real, sequence, utc_time, whole, words
from registry.plugins.tracking import table_names

if TYPE_CHECKING:
    from sqlite3 import Connection

#: The rows of each table that are about one trial or its study. Columns differ between versions.
_Tables = dict[str, list[dict[str, Any]]]
_OF_TRIAL = (
    *("trials", "trial_params", "trial_values", "trial_intermediate_values"),
    *("trial_user_attributes", "trial_system_attributes"),
)
_OF_STUDY = ("studies", "study_directions", "study_system_attributes")
_STATUSES: dict[str, Status] = {"COMPLETE": "finished", "PRUNED": "stopped", "FAIL": "failed"}
_DIRECTIONS: dict[str, Direction] = {"MINIMIZE": "min", "MAXIMIZE": "max"}
_INFINITIES = {"INF_POS": math.inf, "INF_NEG": -math.inf}


class Optuna:
    name = "optuna"
    version = 1
    # Each study has an objective of its own, so trials are ranked only within it.
    traits = Traits(bookkeeping=("/optuna.*",), tasks=("/optuna.study",))

    def claim(self, folder: Folder) -> None:
        """Claim no folder, since trials are rows."""

    def claim_rows(self, connection: "Connection", folder: str) -> list[tuple[Ties, str]]:
        """List each trial's id, with a digest of its rows. Empty if the file is not Optuna's."""
        if not {"studies", "trials", "trial_params", "version_info"} <= table_names(connection):
            return []
        studies, found = _load(connection, _OF_STUDY, "study_id"), []
        for tables in _load(connection, _OF_TRIAL, "trial_id").values():
            for trial in tables["trials"]:
                if trial.get("state") != "WAITING":
                    rows = ascii([tables, studies.get(trial.get("study_id"))])
                    stamp = hashlib.sha256(rows.encode()).hexdigest()[:16]
                    found.append((Ties(id=_row_id(trial)), stamp))
        return found

    def read(self, files: RunFiles) -> Run:
        """Read a trial's parameters, objectives, intermediate values and state."""
        tables = files.query(_load_trial)
        trial, study = tables["trials"][0], tables["studies"][0]
        state, name = str(trial.get("state")), masked(str(study.get("study_name")))
        number = whole(trial["number"])
        about = {"study": name, "number": number, "state": state}
        if attributes := _attributes(tables["trial_user_attributes"]):
            about["user_attrs"] = attributes
        settings = {str(row.get("param_name")): _parameter(row) for row in tables["trial_params"]}
        settings = masked(settings | {"optuna": about})
        launch = Launch(
            key=f"optuna {name} {number} {trial.get('datetime_start')}",
            started_at=utc_time(trial.get("datetime_start")),
            ended_at=utc_time(trial.get("datetime_complete")),
            settings=settings,
        )
        behavior = Behavior(settings=settings, launches=[launch])
        # A pruned trial's value is only its last report, and Optuna does not rank it either.
        if state == "COMPLETE" and (objectives := _objectives(tables)):
            launch.curves = objectives
            goals = {row.get("objective"): row for row in tables["study_directions"]}
            behavior.score_curve = objectives[0].name
            behavior.score_direction = _DIRECTIONS.get(str(goals.get(0, study).get("direction")))
        launch.curves += _intermediate_values(tables)
        reason = words(_attributes(tables["trial_system_attributes"]).get("fail_reason"))
        return Run(
            framework=self.name,
            name=f"{name}/trial_{number}".lstrip("/"),
            behaviors=[behavior],
            status=_STATUSES.get(state, "unknown"),
            failure=cause_in(reason or "Optuna marked it FAIL") if state == "FAIL" else None,
            exited=state in _STATUSES,
            marks=[Mark(key=launch.key, at=launch.started_at)],
        )


def _row_id(trial: dict[str, Any]) -> str:
    """Return a trial's number, after its study's id unless that is the first: `7` or `2.7`."""
    return f"{whole(trial.get('study_id'))}.{whole(trial.get('number'))}".removeprefix("1.")


def _load(
    connection: "Connection", names: tuple[str, ...], key: str, only: object = None
) -> dict[object, _Tables]:
    """Load the rows of these tables, grouped by the column `key`. With `only`, load just the rows
    with that value."""
    found: dict[object, _Tables] = defaultdict(lambda: {name: [] for name in names})
    where, arguments = ("", []) if only is None else (f"WHERE {key} = ?", [only])
    for name in table_names(connection).intersection(names):
        cursor = connection.execute(f"SELECT * FROM {name} {where} ORDER BY 1", arguments)
        columns = [column[0] for column in cursor.description]
        for row in (dict(zip(columns, cells, strict=True)) for cells in cursor):
            found[row.get(key)][name].append(row)
    return found


def _load_trial(connection: "Connection", _: str, row_id: str) -> _Tables:
    """Load the rows of one trial and of its study."""
    study_id, number = map(whole, f"1.{row_id}".split(".")[-2:])
    query = "SELECT trial_id FROM trials WHERE study_id = ? AND number = ?"
    trial = connection.execute(query, [study_id, number]).fetchone()
    study = _load(connection, _OF_STUDY, "study_id", study_id)[study_id]
    if trial is None or not study["studies"]:
        raise FormatError("the trial or its study is missing from the database")
    return study | _load(connection, _OF_TRIAL, "trial_id", trial[0])[trial[0]]


def _from_json(cell: object) -> Any:
    try:
        return json.loads(str(cell))
    except (ValueError, RecursionError):
        return None


def _attributes(rows: list[dict[str, Any]]) -> dict[str, Any]:
    """Turn rows of an Optuna attribute table into a dict, parsing each JSON value."""
    return {str(row.get("key")): _from_json(row.get("value_json")) for row in rows}


def _parameter(row: dict[str, Any]) -> Any:
    """Return a parameter as the trial got it. Each is stored as a float, a choice as its index."""
    distribution, value = mapping(_from_json(row.get("distribution_json"))), row.get("param_value")
    if choices := sequence(mapping(distribution.get("attributes")).get("choices")):
        return dict[int | None, Any](enumerate(choices)).get(whole(value))
    return whole(value) if str(distribution.get("name")).startswith("Int") else real(value)


def _number(row: dict[str, Any], column: str) -> float:
    """Return a value. One that is not finite is NULL, with its kind in another column."""
    value = real(row.get(column))
    return _INFINITIES.get(str(row.get(f"{column}_type")), math.nan) if value is None else value


def _objectives(tables: _Tables) -> list[Curve]:
    """Return each objective as one point at step 0, where all trials can be compared."""
    rows = [row for row in tables["trial_values"] if "objective" in row]
    rows.sort(key=lambda row: whole(row["objective"]) or 0)
    # Before Optuna 2.4 a trial had one value, in its own row.
    rows = rows or [row for row in tables["trials"] if "value" in row]
    names = sequence(_attributes(tables["study_system_attributes"]).get("study:metric_names"))
    if len(set(map(str, names))) != len(rows):
        names = [f"value_{at}" if rows[1:] else "value" for at in range(len(rows))]
    return [
        Curve(name=str(name), steps=[0], values=[_number(row, "value")])
        for name, row in zip(names, rows, strict=False)
    ]


def _intermediate_values(tables: _Tables) -> list[Curve]:
    """Return the curve of what the trial reported, if anything. Its table changed in Optuna 2.4."""
    points = {
        step: _number(row, "value" if "value" in row else "intermediate_value")
        for row in tables["trial_intermediate_values"] or tables["trial_values"]
        if (step := whole(row.get("step"))) is not None
    }
    steps = sorted(points)
    values = [points[step] for step in steps]
    return [Curve(name="intermediate", steps=steps, values=values)] if steps else []
