"""`Registry`, the Python API."""

import os

from registry.store.database import Database


class Registry:
    def __init__(self, database=None):
        self._database = Database(database)

    def close(self):
        self._database.close()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.close()

    def ingest(self, *paths, **options):
        from registry.ingest.pipeline import Options, ingest

        return ingest(self._database, [os.fspath(p) for p in paths], Options(**options))

    def sql(self, query, *, limit=None, timeout=None):
        from registry.store.readonly import run_query

        self._database.open()
        return run_query(self._database.address, query, limit, timeout)
