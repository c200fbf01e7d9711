"""The methods that ask about runs: listings, lineage, comparisons, findings and the report."""

import os
import time
from collections.abc import Iterator, Sequence
from typing import cast

from registry import results
from registry.api.core import Location, RegistryBase
from registry.api.operations import in_snapshot, on_target, reads
from registry.errors import InvalidInputError, import_optional
from registry.query import annotations, settings
from registry.query.checkpoints import (
    list_checkpoints,
    list_manifests,
    list_optimizer_groups,
    resolved,
)
from registry.query.curves import list_sparklines, load_curve
from registry.query.details import describe_run
from registry.query.diff import list_differences
from registry.query.fields import Fields
from registry.query.lineage import list_edges, suggested_parents
from registry.query.lookup import by_fingerprint, by_hash, similar_runs
from registry.query.refs import Ref, find
from registry.query.retention import list_reclaimable
from registry.query.runs import list_runs, select_behaviors
from registry.query.settings import SettingValue
from registry.results import Rows
from registry.store.tables import KeepRow
from registry.vault import keeps

#: How often a wait for changes looks at the database.
POLL_SECONDS = 0.2
#: One request waits no longer than this, since proxies drop a silent one after a minute or less.
_REQUEST_SECONDS = 25


class QueryMethods(RegistryBase):
    runs = reads("GET /runs")(in_snapshot(list_runs))
    show = reads("GET /runs/{ref:path}")(on_target(describe_run))
    resolve = reads("GET /resolve/{ref:path}")(on_target(resolved))
    checkpoints = reads("GET /checkpoints")(in_snapshot(list_checkpoints))
    manifests = reads("GET /manifests")(on_target(list_manifests))
    optimizer_groups = reads("GET /optimizer-groups")(on_target(list_optimizer_groups))
    curve = reads(on_target(load_curve))
    sparklines = reads("GET /sparklines?run_id={run_ids}")(in_snapshot(list_sparklines))
    _list_changes = reads(name="changes")(in_snapshot(annotations.list_changes))
    last_change = reads(in_snapshot(annotations.last_change))
    _find_by_fingerprint = reads(in_snapshot(by_fingerprint))
    find_hash = reads("GET /hashes/{digest}")(in_snapshot(by_hash))
    similar = reads("GET /similar")(on_target(similar_runs))
    diff = reads("GET /diff")(on_target(list_differences))
    lineage = reads("GET /lineage")(on_target(list_edges))
    suggested_parents = reads("GET /lineage/suggested")(on_target(suggested_parents))
    reclaimable = reads("GET /reclaimable?ref={refs}")(in_snapshot(list_reclaimable))

    def changes(
        self, after: int = 0, *, limit: int | None = None, wait: float = 0
    ) -> Rows[results.Change]:
        """List the changes with a sequence above `after`, waiting up to `wait` seconds for one.

        Polling with the last sequence misses none.
        """
        deadline = time.monotonic() + wait
        while True:
            found, left = self._list_changes(after, limit=limit), deadline - time.monotonic()
            if found or found.warnings or not left > 0:
                return found
            if self._server is None:
                time.sleep(min(left, POLL_SECONDS))
            else:
                seconds = min(left, _REQUEST_SECONDS)
                list(self._server.download(f"changes?after={after}&limit=1&wait={seconds:.3f}"))

    def follow(self, after: int = 0) -> Iterator[results.Change]:
        """Yield each change with a sequence above `after`, and then each new one as it is made."""
        while True:
            found = self.changes(after, limit=1000, wait=_REQUEST_SECONDS)
            if found.warnings:
                raise InvalidInputError(found.warnings[0])
            yield from found
            after = found[-1].sequence if found else after

    @reads("GET /setting-keys")
    def setting_keys(self) -> list[str]:
        """List the key of every setting that has been seen."""
        with self._database.read() as connection:
            return Fields(connection).keys

    def which(self, file: Location) -> Rows[results.Match]:
        """Find the checkpoints that a model file is a copy of: by hash, else by weights.

        Raises `SourceError` if it cannot be opened, and `FormatError` if it is no model.
        """
        from registry.api import local_files

        return self._find_by_fingerprint(local_files.fingerprint(os.fspath(file)))

    @reads("GET /compare?ref={refs}")
    def compare(
        self,
        *refs: Ref,
        where: str | None = None,
        metric: str | Sequence[str] | None = None,
        step: int | None = None,
        by: Sequence[str] = (),
        ignore: Sequence[str] = (),
    ) -> Rows[results.Group]:
        """Group runs with equal settings, and rank the groups by their mean over seeds.

        A `metric` is a curve, whose steady level is taken at `step` or a late one that most runs
        reach, or else a benchmark, a column or such as "max(val_acc)". The first one ranks, and
        the others are read at its step. `by` and `ignore` choose the settings that make a group.
        """
        from registry.analysis.compare import compare

        with self._database.read() as connection:
            return compare(connection, refs, where, metric or (), step, by, ignore)

    def plot(self, rows: Rows[results.Group] | Rows[results.Point], target: Location) -> None:
        """Draw the result of `compare` or `curve`, with seed bands, as x.png, x.svg or x.pdf.

        Raises `ExportError` if the target cannot be written, or is not a figure of ours.
        """
        import_optional("matplotlib", extra="plot")
        from registry.export import figures

        if not rows:
            raise InvalidInputError("There is nothing to draw.")
        if isinstance(rows[0], results.Group):
            figure = figures.of_groups(cast(Rows[results.Group], rows))
        else:
            points = cast(Rows[results.Point], rows)
            figure = figures.of_curve(points, self._seeds_of(points))
        figures.write(figure, os.fspath(target))

    def _seeds_of(self, points: Sequence[results.Point]) -> results.Group | None:
        """Return the group of runs that differ from a curve's run only in seed, or None if the
        curve includes parents."""
        last = points[-1]
        if points[0].run_id != last.run_id:
            return None
        project = self.show(last.run_id).run.project.replace("'", "''")
        groups = self.compare(where=f"project = '{project}'", metric=last.name, step=points[0].step)
        own = (group for group in groups if group.behavior == last.behavior and group.band)
        return next((g for g in own if any(m.run_id == last.run_id for m in g.measured)), None)

    @reads("GET /effects?ref={refs}")
    def effects(
        self,
        *refs: Ref,
        where: str | None = None,
        metric: str | None = None,
        step: int | None = None,
    ) -> Rows[results.Effect]:
        """Estimate how much each change of settings moved the steady score."""
        from registry.analysis import effects

        with self._database.read() as connection:
            behaviors = list(select_behaviors(connection, refs, where))
            return effects.effects(behaviors, metric, step, across_projects=bool(refs))

    def tried(self, config: Location) -> Rows[results.Trial]:
        """Find the runs that had a YAML or JSON file's settings, or else the nearest three.

        Raises `SourceError` if it cannot be opened, and `FormatError` if it cannot be parsed.
        """
        from registry.api import local_files

        wanted = local_files.config_settings(os.fspath(config))
        return self._runs_with_settings(list(wanted.items()))

    @reads
    def _runs_with_settings(
        self, wanted: list[tuple[str | None, dict[str, SettingValue]]]
    ) -> Rows[results.Trial]:
        """Find the runs that match a config file's settings, which are given by behavior."""
        with self._database.read() as connection:
            behaviors = select_behaviors(connection, (), None)
            return settings.runs_matching_config(behaviors, dict(wanted))

    @reads("GET /findings")
    def check(
        self,
        ref: Ref | None = None,
        *,
        severity: results.Severity = "info",
        rule: str | None = None,
        where: str | None = None,
        limit: int | None = None,
        cursor: str | None = None,
    ) -> Rows[results.Finding]:
        """List findings of at least this severity, worst first, of one run or all present ones."""
        from registry.derive.findings import RULES

        if rule not in (None, keeps.FILE_GONE, *RULES):
            known = ", ".join([*RULES, keeps.FILE_GONE])
            raise InvalidInputError(f"There is no rule '{rule}'. Try: {known}.")
        with self._database.read() as connection:
            target = None if ref is None else find(connection, ref)
            wanted = annotations.findings_query(connection, target, where, severity, rule)
            found = annotations.findings(connection, wanted, limit=limit, cursor=cursor)
            # The vault can change behind the registry's back, so it is looked at now.
            if cursor is None and rule in (None, keeps.FILE_GONE):
                tests = annotations.run_conditions(connection, KeepRow.run_id, target, where)
                found[:0] = keeps.lost_files(connection, self._vault_if_any(), *tests)
            return found

    @reads("GET /report")
    def report(self, project: str | None = None, *, where: str | None = None) -> results.Report:
        """Summarize a project, or else all: the models to consider, and what training took."""
        from registry.analysis.report import report

        with self._database.read() as connection:
            return report(connection, project, where)

    def export_report(
        self, target: Location, project: str | None = None, *, where: str | None = None
    ) -> results.Report:
        """Write the report as x.md, or as x.html, which needs no other file and no network.

        Raises `ExportError` if the target cannot be written, or is not a report.
        """
        from registry.export.report import writer

        write = writer(os.fspath(target))
        write(found := self.report(project, where=where))
        return found
