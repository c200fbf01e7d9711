"""Parses where a database is, a file or a PostgreSQL URL, and shows it without its password."""

import os
import re
from dataclasses import dataclass, field
from pathlib import Path

import sqlalchemy as sa

from registry.base.locations import is_server
from registry.errors import InvalidInputError

_URL = re.compile(r"([A-Za-z][\w.+-]+)://")
_POSTGRES = {"postgres", "postgresql", "postgresql+psycopg"}
_SECRET_OPTIONS = ("password", "sslpassword")


@dataclass(frozen=True)
class Address:
    url: sa.URL = field(repr=False)
    #: The SQLite file, or None for PostgreSQL.
    path: Path | None

    @classmethod
    def parse(cls, given: str | os.PathLike[str]) -> "Address":
        """Parse a file path or a database URL. Raises InvalidInputError for any other form."""
        written = os.fspath(given)
        scheme = _URL.match(written)
        if scheme is None:
            if re.search(r"(^|\s)(host|dbname|password)=", written):
                raise InvalidInputError("Write the database as postgresql://USER@HOST/DATABASE.")
            return cls._file(written)
        if scheme[1].split("+")[0] == "sqlite":
            return cls._file(sa.make_url(written).database or "")
        if scheme[1] not in _POSTGRES:
            raise InvalidInputError(
                f"{scheme[1]}:// is not supported. Give a file, or a postgresql:// URL."
            )
        try:
            url = sa.make_url(written)
            # An unescaped @ in a password would put the password's end into the host name.
            if "@" in f"{url.host}{url.database}":
                raise ValueError
        except (ValueError, sa.exc.ArgumentError):
            raise InvalidInputError(
                "The database URL is not of the form postgresql://USER:PASSWORD@HOST:PORT/DATABASE."
                " Write @ and / in a password as %40 and %2F."
            ) from None
        return cls(url.set(drivername="postgresql+psycopg"), None)

    @classmethod
    def _file(cls, written: str) -> "Address":
        """Make the address of a SQLite file from its path. Refuses an in-memory database."""
        if written in ("", ":memory:"):
            raise InvalidInputError("The database must be a file, or a postgresql:// URL.")
        path = Path(os.path.abspath(os.path.expanduser(written)))
        return cls(sa.URL.create("sqlite", database=str(path)), path)

    def is_named_by(self, given: str) -> bool:
        """Return whether a path or URL may mean this database, under any login.

        A registry server's URL may stand for any database.
        """
        if is_server(given):
            return True
        mine, other = self.url, Address.parse(given).url
        return (mine.host, mine.port, mine.database) == (other.host, other.port, other.database)

    def __str__(self) -> str:
        if self.path is not None:
            return str(self.path)
        url = self.url.set(drivername="postgresql").difference_update_query(_SECRET_OPTIONS)
        return url.render_as_string(hide_password=True)
