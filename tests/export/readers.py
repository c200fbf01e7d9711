"""Opens exports as an analyst does, behind the `sql` of a registry."""

from datetime import datetime

import duckdb

from registry import Table


class Duck:
    def __init__(self, path):
        is_folder = path.is_dir()
        self.connection = duckdb.connect(
            ":memory:" if is_folder else str(path), read_only=not is_folder
        )
        for folder in filter(lambda entry: entry.is_dir(), path.iterdir()) if is_folder else ():
            self.connection.execute(f"CREATE VIEW {folder.name} AS FROM '{folder}/**/*.parquet'")

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.connection.close()

    def sql(self, query):
        cursor = self.connection.execute(query)
        rows = [
            tuple(
                f"{v.isoformat(timespec='microseconds')}Z" if isinstance(v, datetime) else v
                for v in row
            )
            for row in cursor.fetchall()
        ]
        return Table(tuple(column[0] for column in cursor.description), rows)


def rounded(rows):
    """Engines add floats up in different orders."""
    return [tuple(float(f"{v:.9g}") if isinstance(v, float) else v for v in row) for row in rows]
