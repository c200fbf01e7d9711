"""Finds a run's logs in tables and history files, and adds their curves to its launches."""

import re
from collections import defaultdict
from collections.abc import Iterable
from typing import Any, BinaryIO

from registry.base import limits
from registry.curves.metrics import metric_key
from registry.errors import FormatError
from registry.formats.text import excerpt
from registry.plugins import histories, layout, logs
from registry.plugins.cache import LOG, Note
from registry.plugins.files import RunFiles, cache_of
from registry.plugins.folder import Probe
from registry.plugins.launches import LoggedLaunch, add_logs, logged_metrics
from registry.plugins.log_file import LogFile
from registry.plugins.logs import LaunchLog, LogNote

_EVALUATION = re.compile(r"val|test")
_CSV, _LINES = (".csv", ".tsv"), (".jsonl", ".ndjson")
#: These may hold JSON Lines, or anything else.
_LINES_BY_NAME = re.compile(r"log\.(txt|json)|(metrics|scalars|result|progress)\.json")


class TableLog(LogFile):
    """A table that may be a log. Of a long one, only the new points are at hand at first."""

    def __init__(
        self, files: RunFiles, path: str, is_json: bool | None, metric: str | None = None
    ) -> None:
        """Read what is new in a table. `is_json` is None for a file that is not named like a log.

        With `metric`, the table has that one metric, beside a `step` and maybe a `timestamp`.
        """
        self._is_json, self._metric = is_json, metric
        super().__init__(files, path)
        if self.is_log and self.damage:
            files.problem(path, "; ".join(self.damage))

    @property
    def is_log(self) -> bool:
        """Return whether the table could be read, and is named like a log or has rising steps."""
        if not self._cached.get("value"):
            return False
        spans = (span for log in self.launch_logs() for span in log.steps.values())
        return self._is_json is not None or any(first < last for first, last in spans)

    @property
    def counts_epochs(self) -> bool:
        """Return whether the column that gives its steps is the epoch."""
        return "epoch" in self._note["bookmark"]["axis"].lower()

    @property
    def damage(self) -> list[str]:
        """Return the first few faults of the log."""
        bookmark, cycles = self._note["bookmark"], []
        if self._note["cycles"]:
            cycles.append(f"{_describe_cycles(self._note)}, so it is one launch")
        return [*bookmark["bad_lines"], *cycles, *bookmark["bad_rows"]][:3]

    def _read(self, *, from_top: bool) -> Note:
        """Read the table, or what was appended to it, and return its cache entry."""

        def read_new_rows(stream: BinaryIO, earlier: Note) -> Note:
            from registry.plugins.table_reader import TableReader

            size, known = self._cache.entries[self.path][0], earlier.get("value")
            reader = TableReader(stream, size, self._is_json, self._metric)
            if not reader.may_be_log():
                return {"value": None}
            try:
                note, new = logs.follow_file(stream, size, reader.read, None if from_top else known)
                if note["value"]:
                    self._check(note["value"])
            except FormatError:
                if self._is_json is not None or reader.names_steps():
                    raise
                return {"value": None}
            self._points = new
            return note | {"stored_as": earlier.get("stored_as")}

        return self._cache.note(LOG, self.path, read_new_rows, again=from_top)

    def _check(self, note: LogNote) -> None:
        """Raise `FormatError` for too many curves, and for a table of something else."""
        names = [name for launch in note["launches"] for name in launch["curves"]]
        logs.check_curve_count(len(names))
        # Recorded episodes go round too, but have no loss.
        has_loss = any("loss" in name.lower() for name in names)
        if note["cycles"] and self._is_json is None and not has_loss:
            raise FormatError(_describe_cycles(note))


def _describe_cycles(note: LogNote) -> str:
    """Say that a log's step column goes back too often for those to be restarts."""
    often = f"{note['cycles']:,} times without getting further"
    if note["cycles"] >= limits.LOG_LAUNCHES:
        often = f"more often than the limit of {limits.LOG_LAUNCHES:,} launches allows"
    return f"the column {excerpt(note['bookmark']['axis'])} goes back {often}"


def add_tables(launches: list[LoggedLaunch], files: RunFiles, paths: Iterable[str]) -> set[str]:
    """Add the curves of the tables among `paths` that no event file has.

    Without event files, the first table gives the launches. Returns the names of the curves from
    tables that count epochs.
    """
    in_events = set(map(metric_key, logged_metrics(launches)))
    taken: dict[str, list[float]] = {}
    by_epoch: set[str] = set()
    for table in find_tables(files, paths):
        parts = table.launch_logs()
        names = _new_names(table.path, parts, in_events, taken)
        is_paired = len(parts) == len(launches) or not launches
        destination = [names, [launch.key for launch in launches]] if is_paired else None
        if not names or not table.store_as(destination):
            continue
        parts = table.launch_logs()
        for part in parts:
            part.rename(names)
        add_logs(launches, parts, counts_training=not (launches and _is_coarse(table)))
        if isinstance(table, histories.HistoryLog) and not table.axis:
            launches[-1].unnumbered.update(names.values())
        if table.counts_epochs:
            by_epoch.update(names.values())
    return by_epoch


def _is_coarse(table: TableLog | histories.HistoryLog) -> bool:
    """Return whether a log's x axis counts epochs or its own entries, and not training steps."""
    return table.counts_epochs or (isinstance(table, histories.HistoryLog) and not table.axis)


def peek(files: RunFiles, path: str, probe: Probe) -> str | None:
    """Call `probe` on a run's opened file, and cache its result until the file changes."""
    note = cache_of(files).note(probe.__name__, path, lambda stream, _: {"verdict": probe(stream)})
    return note.get("verdict")


def probe_files(files: RunFiles, paths: Iterable[str]) -> dict[str, str]:
    """Find the files that hold curves but are not CSV or JSON Lines, each with the kind that
    `probe_curves` found."""
    by_folder = defaultdict(list)
    for path in paths:
        by_folder[layout.folder_of(path)].append(layout.base_name(path))
    likely = (
        folder + name
        for folder, names in by_folder.items()
        if not layout.is_in_data(folder)
        for name in histories.worth_a_look(names, any_name=not layout.save_folder(folder + "_"))
        if not name.endswith(_CSV + _LINES) and files.size(folder + name) > 0
    )
    return {path: found for path in likely if (found := peek(files, path, histories.probe_curves))}


def find_tables(files: RunFiles, paths: Iterable[str]) -> list[TableLog | histories.HistoryLog]:
    """Read the logs among `paths`, and return them with the training log first."""
    paths = list(paths)
    verdicts = probe_files(files, paths)
    tables: list[TableLog | histories.HistoryLog] = []
    for path in paths:
        name = layout.base_name(path).lower()
        is_table = name.endswith(_CSV + _LINES)
        if path in verdicts:
            if not verdicts[path].startswith(histories.TABLE):
                continue
        elif name.startswith(".") or not (is_table or _LINES_BY_NAME.fullmatch(name)):
            continue
        is_named = is_table and layout.LOG_NAME.fullmatch(name)
        table = TableLog(files, path, name.endswith(_LINES) if is_named else None)
        if table.is_log:
            tables.append(table)
    tables += histories.read_histories(files, verdicts)
    return sorted(tables, key=lambda t: (bool(_EVALUATION.search(t.path.lower())), _is_coarse(t)))


def _new_names(
    path: str, parts: list[LaunchLog], in_events: set[str], taken: dict[str, list[float]]
) -> dict[str, str]:
    """Choose a curve name for each column that no earlier log has, and add those names to `taken`.

    `taken` has the first values of earlier tables' curves. Another table's `loss` with other
    values is another quantity, and gets the file's name in front.
    """
    values: dict[str, Any] = {}
    for part in parts:
        values = part.first_values | values
    names = {}
    for name, first in values.items():
        key = metric_key(name)
        is_repeat = repr(taken.get(key)) == repr(first)  # as text, since NaN equals nothing
        if key in in_events or is_repeat or (key == "epoch" and key in taken):
            continue
        names[name] = f"{path.rpartition('.')[0]}/{name}" if key in taken else name
    taken |= {metric_key(new): values[name] for name, new in names.items()}
    return dict(sorted(names.items()))
