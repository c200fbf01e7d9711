"""DVCLive: `params.yaml`, `metrics.json`, and a table for each metric in `plots/metrics/`.

Checkpoints are the models in its folder and in `artifacts/`. No file gives the status.
"""

import re
from collections.abc import Collection

from registry.curves.metrics import is_evaluation
from registry.plugins import Folder, Run, RunFiles, configs, layout, tracking
from registry.plugins.fields import moment, whole
from registry.plugins.launches import (
    LoggedLaunch,
    Row,
    add_logs,
    add_rows,
    launch_key,
    note_resumes,
    numbers,
)
from registry.plugins.tables import TableLog

#: Before version 1, the tables were in `scalars/`, and before that at the top.
_TABLE = re.compile(r"(?:plots/metrics/|scalars/|(?!plots/|artifacts/))((?!\.).+)\.tsv")
_OWN_FILES = ("params.yaml", "metrics.json", "dvc.yaml", "report.html", "report.md")


def _has_tables(folder: Folder | None) -> bool:
    """Return whether there is a `.tsv` file in or below a folder."""
    return folder is not None and any(n.endswith(".tsv") for _, f in folder.walk() for n in f.files)


class DVCLive:
    name = "dvclive"
    version = 1

    def claim(self, folder: Folder) -> Collection[str] | None:
        """Claim a folder that has metric tables in `plots/metrics/`, or is named `dvclive`."""
        plots = folder.folders.get("plots")
        is_described = any(name in folder.files for name in _OWN_FILES)
        is_run = plots is not None and _has_tables(plots.folders.get("metrics"))
        if is_run or (folder.name == "dvclive" and (is_described or "scalars" in folder.folders)):
            return ["plots", "scalars", "artifacts", *layout.all_parts(folder)]
        is_flat = folder.name == "dvclive" and any(n.endswith(".tsv") for n in folder.files)
        return list(folder.folders) if is_flat else None

    def read(self, files: RunFiles) -> Run:
        """Read the metric tables, the last values in `metrics.json`, settings and models."""
        tables = {
            named[1]: table
            for named in filter(None, map(_TABLE.fullmatch, files.paths))
            if (table := TableLog(files, named[0], False, named[1])).is_log and table.launch_logs()
        }
        launches = _launches(tables)
        summary = numbers(configs.read_config(files, "metrics.json"))
        step = whole(summary.pop("step", None))
        if unplotted := {name: value for name, value in summary.items() if name not in tables}:
            add_rows(last := launches[-1:], [Row(step or 0, unplotted)])
            launches = launches or last
        settings = configs.read_config(files, "params.yaml")
        if launches:
            launches[-1].settings = settings
        behavior = tracking.tracked_behavior(files, launches, "params.yaml", settings)
        provenance = configs.stated_provenance(settings)
        return Run(framework=self.name, behaviors=[behavior], provenance=provenance)


def _launches(tables: dict[str, TableLog]) -> list[LoggedLaunch]:
    """Build a run's launches from its tables, of which each holds one metric.

    The table of a training metric with the most restarts decides where launches begin.
    """

    def training_log_first(name: str) -> tuple[bool, int, int]:
        parts = tables[name].launch_logs()
        return is_evaluation(name), -len(parts), -sum(sum(part.counts.values()) for part in parts)

    launches: list[LoggedLaunch] = []
    for table in (tables[name] for name in sorted(tables, key=training_log_first)):
        is_paired = not launches or len(table.launch_logs()) == len(launches)
        keys = [launch.key for launch in launches] or _keys(table)
        if not table.store_as(keys if is_paired else None):
            continue
        if is_paired:
            launches = launches or [LoggedLaunch(key=key) for key in _keys(table)]
            add_logs(launches, table.launch_logs())
            note_resumes(launches)
        else:
            add_rows(launches, _rows(table))
    for launch in launches:  # which steps are training's shows only with all the tables
        launch.first_logged_step = launch.last_step = None
        launch.cover(launch.steps)
    return launches


def _keys(table: TableLog) -> list[str]:
    """Return an identifying key for each launch in the table of one metric."""
    return [
        launch_key(Row(part.steps[name][0], {name: values[0]}, part.first_time), number)
        for number, part in enumerate(table.launch_logs())
        for name, values in part.first_values.items()
    ]


def _rows(table: TableLog) -> list[Row]:
    """Convert a fully read table of one metric into rows of step, value and time."""
    return [
        Row(
            int(step), {curve.name: value}, None if curve.times is None else moment(curve.times[at])
        )
        for part in table.launch_logs()
        for curve in part.curves
        for at, (step, value) in enumerate(zip(curve.steps, curve.values, strict=True))
    ]
