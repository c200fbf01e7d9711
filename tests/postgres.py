"""A real, throwaway PostgreSQL server for the tests."""

import glob
import os
import shutil
import subprocess
import tempfile
import uuid
from contextlib import contextmanager

import psycopg
import sqlalchemy as sa

from tests.command import free_port


def binaries():
    """The folder of initdb and pg_ctl. Debian keeps them off the PATH."""
    found = shutil.which("initdb") or max(glob.glob("/usr/lib/postgresql/*/bin/initdb"), default="")
    return os.path.dirname(found) or None


class Server:
    def __init__(self, durable=False):
        self._settings = "" if durable else "-c fsync=off -c full_page_writes=off"
        # PostgreSQL refuses to run as root.
        self._user = "nobody" if hasattr(os, "geteuid") and os.geteuid() == 0 else None
        self._folder = tempfile.mkdtemp(prefix="registry-postgres-")
        if self._user:
            shutil.chown(self._folder, self._user)
        self._port = free_port()
        self.url = f"postgresql://postgres@127.0.0.1:{self._port}/postgres"
        self._run("initdb", "-A", "trust", "-U", "postgres", "-E", "UTF8", "--no-sync")
        self.start()

    def start(self):
        options = (
            f"-p {self._port} -c listen_addresses=127.0.0.1 -c unix_socket_directories= "
            + self._settings
        )
        self._run("pg_ctl", "-w", "-l", f"{self._folder}/log", "-o", options, "start")

    def stop(self):
        self._run("pg_ctl", "-w", "-m", "immediate", "stop")

    def remove(self):
        self.stop()
        shutil.rmtree(self._folder)

    def _run(self, program, *arguments):
        command = [os.path.join(binaries(), program), "-D", f"{self._folder}/data", *arguments]
        subprocess.run(
            command, user=self._user, cwd=self._folder, check=True, stdout=subprocess.DEVNULL
        )


@contextmanager
def database(server_url, template=None):
    """The URL of a new database, which is dropped afterwards."""
    name = f"registry_test_{uuid.uuid4().hex[:12]}"
    source = f" TEMPLATE {sa.make_url(template).database}" if template else ""
    with psycopg.connect(server_url, autocommit=True) as connection:
        connection.execute(f"CREATE DATABASE {name}{source}")
    try:
        yield sa.make_url(server_url).set(database=name).render_as_string(hide_password=False)
    finally:
        with psycopg.connect(server_url, autocommit=True) as connection:
            connection.execute(f"DROP DATABASE {name} WITH (FORCE)")
