"""`Registry`, the Python API. Each module here has the methods for one subject."""

# What needs numpy, DuckDB or the readers of files is imported on use, since those are slow to load.

import os
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Literal

from registry import results
from registry.api.core import Location
from registry.api.curating import CurationMethods
from registry.api.database import DatabaseMethods
from registry.api.querying import QueryMethods
from registry.base.wording import as_sequence
from registry.errors import InvalidInputError

if TYPE_CHECKING:
    from registry.ingest.messages import Receiver


class Registry(CurationMethods, DatabaseMethods, QueryMethods):
    """A registry in a SQLite file, in PostgreSQL or at a server's URL. Threads can share one.

    Without `database`, it is REGISTRY_DB, else the one in registry.toml, else registry.db.
    `token` is for a server, and `vault` for a database. They default to REGISTRY_TOKEN and
    REGISTRY_VAULT.

    Any method can raise `DatabaseError`. Those that take a REF raise `NotFoundError` or
    `AmbiguousError` for it, and a bad argument raises `InvalidInputError`.
    """

    def ingest(
        self,
        *paths: Location,
        project: str | None = None,
        exclude: Sequence[str] = (),
        hashing: bool = True,
        dry_run: bool = False,
        reread: bool = False,
        keep: Literal["best"] | None = None,
        jobs: int | None = 1,
        scheduler: str | None = None,
        progress: Callable[[int, int], None] | None = None,
    ) -> results.IngestReport:
        """Read folders, files or URLs, and report what changed. Creates the database if need be.

        `jobs` above 1 starts processes, so the calling script needs a `__main__` guard; None
        chooses by the amount of work. `progress` gets the runs done and their total.
        `reread` reads and derives anew what is unchanged too, but hashes none of it again.
        `keep` puts each run's best checkpoint into the vault, in place of the one before.
        Raises `SourceError` if a path does not exist, or none holds a run.
        """
        from registry.ingest.reading.pipeline import Options, ingest

        if not paths or not all(map(os.fspath, paths)) or (jobs is not None and jobs < 1):
            raise InvalidInputError("An ingest needs at least one path, and at least one job.")
        if keep not in (None, "best") or (keep and not hashing):
            raise InvalidInputError('An ingest can keep "best", and needs hashes for that.')
        options = Options(
            project=project,
            exclude=as_sequence(exclude),
            hashing=hashing,
            dry_run=dry_run,
            reread=reread,
            jobs=jobs,
            scheduler=scheduler,
            progress=progress,
        )
        report = ingest(self._ingest_receiver(), [os.fspath(path) for path in paths], options)
        if (report.added or report.changed or report.moved) and not dry_run:
            self._pin_alias_files()
        if keep and not dry_run:
            self._keep_best_checkpoints(report)
        return report

    def explain(self, path: Location) -> results.Rows[results.Explanation]:
        """Say how a file or folder is read, or why it is not. It uses no database."""
        from registry.ingest.reading.explain import explain

        return results.Rows(results.Explanation, explain(os.fspath(path)))

    def _ingest_receiver(self) -> "Receiver":
        """Return what stores an ingest's results: the database, or a client of a server."""
        if self._server is not None:
            from registry.api.pushing import RemoteReceiver

            return RemoteReceiver(self._server)
        from registry.ingest.storing.receiver import DatabaseReceiver

        return DatabaseReceiver(self._database)
